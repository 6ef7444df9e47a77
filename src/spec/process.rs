//! Finds a process by name or path, and follows its `extends`.

mod inheritance;

use std::path::Path;

use super::chip::{Cells, ChipProcess};
use super::mask_process::MaskProcess;
use super::yaml::YamlDocument;
use crate::base::error::{Error, Result, ensure};
use crate::base::keyword;

/// The processes embedded in the binary, by name.
pub(crate) const BUILT_IN_PROCESSES: &[(&str, &str)] = &[
    ("siepic-ebeam", include_str!("../../specs/siepic-ebeam.yaml")),
    ("ideal", include_str!("../../specs/ideal.yaml")),
    ("cornerstone-soi220", include_str!("../../specs/cornerstone-soi220.yaml")),
    ("polyjet-thz", include_str!("../../specs/polyjet-thz.yaml")),
    ("resin-thz", include_str!("../../specs/resin-thz.yaml")),
    ("two-photon", include_str!("../../specs/two-photon.yaml")),
    ("etched-silica", include_str!("../../specs/etched-silica.yaml")),
    ("slm", include_str!("../../specs/slm.yaml")),
];

const MAX_EXTENDS_DEPTH: usize = 16;

/// A fabrication process for chips or for masks.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub(crate) enum Process {
    Chip(Box<ChipProcess>),
    Masks(Box<MaskProcess>),
}

impl Process {
    /// Loads and validates the process `fab`, which is a built-in name or a path relative to `directory`.
    pub(crate) fn load(fab: &str, directory: &Path) -> Result<Self> {
        let document = load_process_document(fab, directory, 0)?;
        if MaskProcess::is_mask_process(&document) {
            return Ok(Self::Masks(Box::new(MaskProcess::new(&document, &directory.join(fab))?)));
        }
        let process: ChipProcess = document.deserialize()?;
        process.validate().map_err(|error| document.locate_error(error))?;
        if find_built_in_process(fab).is_none() {
            inheritance::check_copied_devices(&process).map_err(|error| document.locate_error(error))?;
        }
        Ok(Self::Chip(Box::new(process)))
    }

    /// Returns the chip process, or an error for a mask process.
    pub(crate) fn into_chip_process(self) -> Result<ChipProcess> {
        match self {
            Self::Chip(process) => Ok(*process),
            Self::Masks(process) => Err(Error::new(format!("the process `{}` makes masks, not chips", process.name))
                .hint("masks need a design file with a `diffractive` section")),
        }
    }

    /// Returns the mask process, or an error for a chip process.
    pub(crate) fn into_mask_process(self) -> Result<MaskProcess> {
        match self {
            Self::Masks(process) => Ok(*process),
            Self::Chip(process) => Err(Error::new(format!("the process `{}` makes chips, not masks", process.name))
                .hint("choose polyjet-thz, resin-thz, two-photon, etched-silica or slm")),
        }
    }
}

/// Returns the canonical name and the YAML text of the built-in process `fab`, ignoring letter case.
pub(crate) fn find_built_in_process(fab: &str) -> Option<(&'static str, &'static str)> {
    BUILT_IN_PROCESSES.iter().copied().find(|(name, _)| name.eq_ignore_ascii_case(fab))
}

/// Loads the process file `fab` and merges it over those that it extends. `depth` counts the `extends` followed so far.
fn load_process_document(fab: &str, directory: &Path, depth: usize) -> Result<YamlDocument> {
    ensure!(depth <= MAX_EXTENDS_DEPTH, "`extends` forms a cycle, or a chain of more than {MAX_EXTENDS_DEPTH} files");
    let path = directory.join(fab);
    let mut document = match find_built_in_process(fab) {
        Some((name, text)) => YamlDocument::parse(Path::new(name), text.to_owned())?,
        None if path.exists() => YamlDocument::read(&path)?,
        None => return Err(make_unknown_process_error(fab, &path)),
    };
    for key in Cells::KEYS {
        document.resolve_path(&["cells", key, "file"], path.parent().unwrap_or(directory));
    }
    let Some(base) = document.take_value::<String>("extends")? else {
        return Ok(document);
    };
    let locate_error = |error: Error| {
        if error.diagnostic().file.is_some() { error } else { document.locate_error(error.at("extends")) }
    };
    let mut base =
        self::load_process_document(&base, path.parent().unwrap_or(directory), depth + 1).map_err(locate_error)?;
    inheritance::check_overrides(&document, &base).map_err(|error| document.locate_error(error))?;
    // A modified process must not inherit the name of its base.
    base.take_value::<String>("name")?;
    let name = serde_yaml::to_string(&path.file_stem().unwrap_or_default().to_string_lossy()).map_err(Error::new)?;
    Ok(document.merge_over(base.merge_over(YamlDocument::parse(&path, format!("name: {name}"))?)))
}

/// Returns the error for a `fab` that is neither built in nor a file, with the closest built-in name as a hint.
fn make_unknown_process_error(fab: &str, path: &Path) -> Error {
    let iter_names = || BUILT_IN_PROCESSES.iter().map(|(name, _)| *name);
    let nearest = keyword::find_closest_match(fab, iter_names()).unwrap_or_default();
    Error::new(format!("`{fab}` is not a built-in process, and there is no file {}", path.display())).hint(format!(
        "the nearest built-in process is `{nearest}`, of: {}",
        iter_names().collect::<Vec<_>>().join(", ")
    ))
}
