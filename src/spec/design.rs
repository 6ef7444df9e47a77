//! The design file: a model, and the settings for compiling it to hardware.

mod applicability;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::applicability::list_given_keys;
use super::check_range;
use super::data::DataSpec;
use super::diffractive::DiffractiveSpec;
pub use super::limits::Limits;
use super::mask_process::MAX_LEVEL_COUNT;
use super::network::NetworkSpec;
use super::optical_setup::Propagator;
use super::process::find_built_in_process;
use super::search::SearchSpec;
use super::signoff::{Budgets, Waiver};
pub use super::system::SystemSpec;
use super::train::TrainSpec;
use super::yaml::YamlDocument;
use crate::base::error::{Error, Result};
use crate::base::keyword::keywords;
use crate::base::text::has_extension;
use crate::base::units::{Loss, Size};
use crate::optics::MeshKind;
use crate::optics::core::MAX_MODES;

const MAX_CORE_COUNT: usize = 1 << 16;

/// A design file. Only `model` or `diffractive` is required. Paths in a design file are relative to that file.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DesignSpec {
    /// The design's name, which defaults to the file's.
    pub name: Option<String>,
    /// The trained model, as an ONNX file.
    pub model: Option<PathBuf>,
    /// A diffractive network to compile instead of `model`.
    pub diffractive: Option<DiffractiveSpec>,
    /// A built-in process or a process file.
    pub fab: Option<String>,
    /// The samples and their preprocessing.
    pub data: DataSpec,
    /// The core architecture.
    pub mesh: MeshKind,
    /// The number of modes of a core.
    pub tile: Option<usize>,
    /// Whether tiles share cores.
    pub mapping: Mapping,
    /// The number of cores of a shared design.
    pub cores: Option<usize>,
    /// The resolution of the heaters' DACs.
    pub phase_bits: Option<u32>,
    /// The resolution of the input DACs.
    pub input_bits: Option<u32>,
    /// The resolution of the ADCs.
    pub adc_bits: Option<u32>,
    /// How DAC codes or height levels are chosen.
    pub rounding: Rounding,
    /// The maximum number of height levels in a mask.
    pub levels: Option<usize>,
    /// The die file of the one chip to compile for.
    pub die: Option<PathBuf>,
    /// The available die size, in place of the process's.
    pub die_size: Option<Size>,
    /// Whether convolutions use optical delay lines or electronic buffers.
    pub delay: Delay,
    /// The largest excess loss of an optical delay line.
    pub max_delay_loss: Option<Loss>,
    /// The layers of the model that `train` builds.
    pub network: Option<NetworkSpec>,
    /// The settings of `train`.
    pub train: Option<TrainSpec>,
    /// The settings of `search`.
    pub search: Option<SearchSpec>,
    /// The limits that verification applies.
    pub limits: Limits,
    /// The laser and electronics around a chip.
    pub system: SystemSpec,
    /// The limits on a chip's cost.
    pub budgets: Budgets,
    /// The violations that are accepted.
    pub waivers: Vec<Waiver>,
    /// The keys that the file or a flag set, regardless of their values, as dotted paths such as `system.batch`.
    #[serde(skip)]
    pub given_keys: BTreeSet<String>,
}

keywords! {
    /// How tiles are assigned to cores.
    #[derive(Default)]
    pub enum Mapping {
        /// A few cores are reprogrammed tile by tile.
        #[default]
        Shared = "shared",
        /// Each tile has a core of its own.
        Unrolled = "unrolled",
    }
}

keywords! {
    /// How continuous values are rounded to DAC codes or height levels.
    #[derive(Default)]
    pub enum Rounding {
        /// Rounds each code or level independently.
        Nearest = "nearest",
        /// Chooses codes or levels jointly, to minimise the error.
        #[default]
        Best = "best",
    }
}

keywords! {
    /// How a convolution's delays are implemented.
    #[derive(Default)]
    pub enum Delay {
        /// Optical lines if they meet the budgets and add no programs, and otherwise electronic buffers.
        #[default]
        Auto = "auto",
        /// Optical lines for every convolution.
        Optical = "optical",
        /// Electronic buffers for every convolution.
        Electronic = "electronic",
    }
}

/// The resolution of the heater DACs, the input DACs and the ADCs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Converters {
    pub(crate) phase_bits: u32,
    pub(crate) input_bits: u32,
    pub(crate) adc_bits: u32,
}

impl DesignSpec {
    /// Reads a design file, or takes an ONNX model with default settings.
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_with_overrides(Some(path), &YamlDocument::parse(path, "{}".to_owned())?)
    }

    /// Like [`Self::load`], with `overrides` taking precedence. Without `path`, reads only `overrides`.
    /// Paths in `overrides` are relative to the working directory.
    pub(crate) fn load_with_overrides(path: Option<&Path>, overrides: &YamlDocument) -> Result<Self> {
        let read_overrides = || Self::from_document(overrides, Path::new(""), overrides);
        let Some(path) = path else { return read_overrides() };
        if Self::is_design_file(path) {
            let document = overrides.clone().merge_over(YamlDocument::read(path)?);
            Ok(Self::from_document(&document, path.parent().unwrap_or(Path::new("")), overrides)?
                .with_default_name(path))
        } else {
            Ok(Self { model: Self::load_model(path)?.model, ..read_overrides()? }.with_default_name(path))
        }
    }

    /// Returns a design with default settings for the ONNX model at `path`.
    pub fn load_model(path: &Path) -> Result<Self> {
        if !has_extension(path, "onnx") {
            let cause = match Self::is_design_file(path) {
                true => "the file is a design file, where a model (.onnx) is needed",
                false => "the file is neither a model (.onnx) nor a design file (.yaml)",
            };
            return Err(Error::new(cause)
                .in_file(path)
                .hint("export a trained network to ONNX, or name trained masks in a design file"));
        }
        Ok(Self { model: Some(path.to_owned()), ..Self::default() }.with_default_name(path))
    }

    /// Returns whether `path` has the extension of a design file.
    pub(crate) fn is_design_file(path: &Path) -> bool {
        has_extension(path, "yaml") || has_extension(path, "yml")
    }

    /// Derives the design's name from `path`, unless it has one.
    fn with_default_name(self, path: &Path) -> Self {
        Self { name: self.name.or_else(|| Some(derive_design_name(path))), ..self }
    }

    /// Returns the design directory that is used if the user gives none.
    pub(crate) fn default_output_directory(&self) -> PathBuf {
        Path::new("out").join(self.name())
    }

    /// Returns `name`, or its default.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("design")
    }

    /// Returns `max_delay_loss`, or its default.
    pub(crate) fn max_delay_loss(&self) -> Loss {
        self.max_delay_loss.unwrap_or(Loss::from_si(6.0))
    }

    /// Returns the converter resolutions, with defaults for those that are absent.
    pub(crate) fn converters(&self) -> Converters {
        Converters {
            phase_bits: self.phase_bits.unwrap_or(12),
            input_bits: self.input_bits.unwrap_or(8),
            adc_bits: self.adc_bits.unwrap_or(self.mesh.capabilities().default_adc_bits),
        }
    }

    /// Checks the range of each key and the consistency of all keys. An error is located at the invalid key.
    pub fn validate(&self) -> Result<()> {
        let name = self.name();
        if name.trim_matches(['.', ' ']).is_empty() || name.len() > 200 || name.contains(['/', '\\', '\0']) {
            return Err(Error::new("must be a directory name of 1 to 200 bytes with no slash").at("name"));
        }
        self.tile.map_or(Ok(()), |tile| check_range("tile", tile, 1..=MAX_MODES))?;
        self.validate_core()?;
        self.cores.map_or(Ok(()), |core_count| check_range("cores", core_count, 1..=MAX_CORE_COUNT))?;
        if self.mapping == Mapping::Unrolled && self.cores.is_some() {
            return Err(Error::new("an unrolled design has a core per tile, so their number cannot be set").at("cores"));
        }
        check_range("max_delay_loss", self.max_delay_loss(), Loss::default()..=Loss::from_si(60.0))?;
        self.levels.map_or(Ok(()), |level_count| check_range("levels", level_count, 2..=MAX_LEVEL_COUNT))?;
        if self.diffractive.is_some() && self.model.is_some() {
            return Err(Error::new("a design is a model or a diffractive network, not both").at("model"));
        }
        self.reject_unused_keys()?;
        self.network.as_ref().map_or(Ok(()), NetworkSpec::validate)?;
        self.train.as_ref().map_or(Ok(()), TrainSpec::validate)?;
        self.search.as_ref().map_or(Ok(()), SearchSpec::validate)?;
        self.converters().validate()?;
        self.limits.validate()?;
        self.budgets.validate()?;
        Waiver::validate_all(&self.waivers)?;
        self.system.validate()
    }

    /// Checks that `tile` and `delay` are valid for `mesh`.
    fn validate_core(&self) -> Result<()> {
        if let Some(tile) = self.tile {
            self.mesh.architecture().validate_mode_count(tile).map_err(|error| error.at("tile"))?;
        }
        if self.delay == Delay::Optical {
            let hint = "leave it out, and convolutions are buffered electronically";
            self.mesh.check_delay_line_support().map_err(|error| error.at("delay").hint(hint))?;
        }
        Ok(())
    }

    /// Deserializes and validates `document`. Resolves paths against `directory`, except those from `overrides`.
    fn from_document(document: &YamlDocument, directory: &Path, overrides: &YamlDocument) -> Result<Self> {
        let mut spec: Self = document.deserialize().map_err(add_section_hint)?;
        if spec.mapping == Mapping::Unrolled && overrides.has_key("mapping") && !overrides.has_key("cores") {
            spec.cores = None;
        }
        spec.given_keys = list_given_keys(document)?;
        spec.record_overrides(list_given_keys(overrides)?);
        spec.validate().map_err(|error| document.locate_error(error))?;
        let get_base_directory = |keys: &[&str]| if overrides.has_key_path(keys) { Path::new("") } else { directory };
        spec.model = spec.model.map(|model| get_base_directory(&["model"]).join(model));
        spec.die = spec.die.map(|die| get_base_directory(&["die"]).join(die));
        spec.data.resolve_paths(directory);
        if let Some(network) = &mut spec.diffractive {
            network.resolve_paths(get_base_directory(&["diffractive", "masks"]));
            // A network that `train` produces defaults to the physical propagator, which models the fabricated stack.
            network.propagator = network.propagator.or(spec.train.as_ref().map(|_| Propagator::Physical));
        }
        if let Some(fab) = spec.fab.as_mut().filter(|fab| find_built_in_process(fab).is_none()) {
            *fab = get_base_directory(&["fab"]).join(&fab).to_string_lossy().into_owned();
        }
        Ok(spec)
    }
}

impl Converters {
    /// Checks the range of each resolution.
    pub(crate) fn validate(&self) -> Result<()> {
        check_range("phase_bits", self.phase_bits, 2..=24)?;
        check_range("input_bits", self.input_bits, 2..=16)?;
        check_range("adc_bits", self.adc_bits, 2..=24)
    }
}

/// Adds a hint to an error about a top-level key that belongs in a section, such as `max_output_error`, whose flag
/// does not name the section.
fn add_section_hint(error: Error) -> Error {
    let sections = [
        ("limits", json!(Limits::default())),
        ("system", json!(SystemSpec::default())),
        ("budgets", json!(Budgets::default())),
    ];
    let key = error.diagnostic().place.clone().unwrap_or_default();
    match sections.iter().find(|(_, keys)| keys.get(&key).is_some()) {
        Some((section, _)) => error.with_hint(format!("the key belongs under `{section}:`")),
        None => error,
    }
}

/// Returns the file's stem or, if the stem is `design`, the name of its directory.
fn derive_design_name(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default();
    let absolute_path = std::path::absolute(path).ok().filter(|_| stem.eq_ignore_ascii_case("design"));
    absolute_path.as_deref().and_then(|path| path.parent()?.file_name()).unwrap_or(stem).to_string_lossy().into_owned()
}
