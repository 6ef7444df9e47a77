//! `manifest.json`, which identifies a design directory, states its format version, and holds the settings that the
//! simulator needs in addition to the fabrication files.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, InFile, Result};
use crate::base::{atomic, json};
use crate::spec::data::Preprocessing;
use crate::spec::design::Limits;
use crate::spec::signoff::{Budgets, Waiver};

/// The manifest's file name.
pub(crate) const FILE: &str = "manifest.json";
/// The newest format that this release reads, and the one that it writes.
pub(crate) const VERSION: u32 = 2;
const FORMAT: &str = "phasewright-design";

/// The contents of `manifest.json`. `H` is the type of its `hardware` section, which `flow` defines.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Manifest<H> {
    format: String,
    version: u32,
    pub(crate) generator: String,
    pub(crate) name: String,
    /// The files that the compiler wrote. Any other file in the directory belongs to the user.
    pub(crate) files: Vec<String>,
    pub(crate) preprocessing: Preprocessing,
    pub(crate) limits: Limits,
    #[serde(default)]
    pub(crate) budgets: Budgets,
    #[serde(default)]
    pub(crate) waivers: Vec<Waiver>,
    pub(crate) hardware: H,
}

/// The fields that every version of the format has.
#[derive(Deserialize)]
struct ManifestHeader {
    format: String,
    version: u32,
    files: BTreeSet<String>,
}

impl<H: Serialize + DeserializeOwned> Manifest<H> {
    /// Returns a manifest of the current format version, with no files, budgets or waivers.
    pub(crate) fn new(name: &str, preprocessing: Preprocessing, limits: Limits, hardware: H) -> Self {
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            generator: concat!("phasewright ", env!("CARGO_PKG_VERSION")).to_owned(),
            name: name.to_owned(),
            files: Vec::new(),
            preprocessing,
            limits,
            budgets: Budgets::default(),
            waivers: Vec::new(),
            hardware,
        }
    }

    /// Reads and validates the manifest in `directory`.
    pub(crate) fn read_from_directory(directory: &Path) -> Result<Self> {
        let path = directory.join(FILE);
        if !path.is_file() {
            let cause =
                if directory.exists() { "the path is not a design directory" } else { "there is no such directory" };
            return Err(Error::new(cause)
                .in_file(directory)
                .hint(format!("`compile` writes a directory with a {FILE}")));
        }
        let ManifestHeader { format, version, .. } = json::read_json_file(&path)?;
        if format != FORMAT || version > VERSION {
            let cause =
                format!("the format is `{format}` {version}, and this release reads `{FORMAT}` up to {VERSION}");
            return Err(Error::new(cause).in_file(path).hint("use the release that wrote it, or a later one"));
        }
        let manifest: Self = json::read_json_file(&path)?;
        manifest.limits.validate().and(manifest.budgets.validate()).in_file(&path)?;
        Waiver::validate_all(&manifest.waivers).in_file(&path)?;
        Ok(manifest)
    }

    /// Writes the manifest in `directory`.
    pub(crate) fn write_to_directory(&self, directory: &Path) -> Result<()> {
        atomic::write_staged_file(&directory.join(FILE), |writer| {
            serde_json::to_writer_pretty(&mut *writer, self).map_err(Error::new)?;
            Ok(writeln!(writer)?)
        })
    }
}

/// Returns the files that the compiler wrote in `directory`, if it is a design directory of any format version.
pub(super) fn read_file_list(directory: &Path) -> Option<BTreeSet<String>> {
    json::read_json_file::<ManifestHeader>(&directory.join(FILE))
        .ok()
        .filter(|header| header.format == FORMAT)
        .map(|header| header.files)
}
