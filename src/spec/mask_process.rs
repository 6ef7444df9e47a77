//! Processes that make masks: printing, etching, or showing them on a spatial light modulator.

mod height_levels;
mod lookup;
mod medium;
mod validate;

use std::f64::consts::TAU;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::lookup::read_lookup;
pub(crate) use self::medium::{HeightLevels, Medium};
use super::check_range;
use super::grid::Grid;
use super::spreads::ProcessVariation;
use super::yaml::YamlDocument;
use crate::base::error::{Error, Result, bail, ensure};
use crate::base::keyword::keywords;
use crate::base::units::{Length, Size};

/// The maximum number of height levels in a mask, so that a level index fits in 16 bits.
pub(crate) const MAX_LEVEL_COUNT: usize = 1 << 16;

/// A process that makes masks. It has exactly one of `print`, `etch` and `slm`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MaskProcess {
    pub(crate) name: String,
    /// The optical constants, in ascending order of wavelength. They are interpolated, and never extrapolated.
    #[serde(default)]
    pub(crate) material: Vec<Material>,
    pub(crate) rules: Option<MaskRules>,
    #[serde(default)]
    pub(crate) variation: MaskVariation,
    print: Option<PrintSpec>,
    etch: Option<EtchSpec>,
    slm: Option<SlmSpec>,
}

/// The standard deviations of the fabrication errors.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MaskVariation {
    /// The height error of each pixel.
    pub(crate) height: Length,
    /// The refractive index error, which is common to all plates of a stack.
    pub(crate) index: f64,
    /// The lateral offset of each plate, along its rows and along its columns.
    pub(crate) misalignment: Length,
}

impl ProcessVariation for MaskVariation {
    fn validate(&self) -> Result<()> {
        let length_range = Length::default()..=Length::from_si(0.01);
        check_range("variation.height", self.height, length_range.clone())?;
        check_range("variation.index", self.index, 0.0..=0.5)?;
        check_range("variation.misalignment", self.misalignment, length_range)
    }
}

/// The fabrication method of a process, with its parameters.
#[derive(Debug, Clone, Copy)]
pub(crate) enum FabricationMethod<'a> {
    Print(&'a PrintSpec),
    Etch(&'a EtchSpec),
    Slm(&'a SlmSpec),
}

/// The refractive index and the extinction coefficient at one wavelength.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Material {
    pub(crate) wavelength: Length,
    pub(crate) index: f64,
    #[serde(default)]
    pub(crate) extinction: f64,
}

/// The design rules of a mask process.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MaskRules {
    /// The size of the build plate, write field or wafer area. A part may be rotated by 90° to fit.
    pub(crate) plate: Size,
    pub(crate) min_feature: Length,
    /// The maximum ratio of a wall's or a slot's height to its width.
    pub(crate) max_aspect: f64,
    pub(crate) min_thickness: Length,
    pub(crate) max_thickness: Length,
}

/// The parameters of a 3D printing process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PrintSpec {
    /// The thickness of one printed layer.
    pub(crate) layer: Length,
    /// The thickness under the thinnest pixel, rounded up to whole layers.
    pub(crate) base: Length,
    /// The width of the frame, or zero for none.
    pub(crate) frame: Length,
    /// The minimum height of the frame, which is also never lower than the relief.
    pub(crate) frame_thickness: Length,
    /// The maximum length of one spacer post, or zero if translation stages position the plates.
    pub(crate) longest_spacer: Length,
    /// The gap between adjacent tiles. At most half a pixel is applied.
    pub(crate) clearance: Length,
    /// The output formats. The first is simulated, and the others are checked against it.
    pub(crate) formats: Vec<PlateFormat>,
}

/// The parameters of an etching process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct EtchSpec {
    /// The thickness of the wafer.
    pub(crate) substrate: Length,
    /// N binary masks give 2^N levels.
    pub(crate) masks: u32,
    /// Etch depths are rounded to a multiple of this length.
    pub(crate) depth_step: Length,
    /// The width of the border that holds the alignment marks.
    pub(crate) frame: Length,
}

/// The parameters of a spatial light modulator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SlmSpec {
    pub(crate) pixels: Grid,
    pub(crate) pitch: Length,
    /// A CSV file of `grey,phase_rad`, measured at the design's wavelength, with greys up to 65535.
    /// Without one, 256 greys span a turn evenly.
    pub(crate) lookup: Option<PathBuf>,
    /// The phase of each grey up to the largest one in `lookup`, or `None` below the smallest.
    #[serde(skip)]
    pub(crate) response: Vec<Option<f64>>,
}

keywords! {
    /// A file format for printed plates.
    pub(crate) enum PlateFormat { Stl = "stl", ThreeMf = "3mf", Png = "png" }
}

impl MaskProcess {
    /// Returns whether `document` has one of the sections that identify a mask process.
    pub(super) fn is_mask_process(document: &YamlDocument) -> bool {
        ["print", "etch", "slm"].iter().any(|key| document.has_key(key))
    }

    /// Deserializes and validates `document`. `slm.lookup` is relative to the process file `path`.
    pub(super) fn new(document: &YamlDocument, path: &Path) -> Result<Self> {
        let mut process: Self = document.deserialize()?;
        process.validate().map_err(|error| document.locate_error(error))?;
        if let Some(slm) = &mut process.slm {
            let relief_keys = [("material", !process.material.is_empty()), ("rules", process.rules.is_some())];
            if let Some((key, _)) = relief_keys.into_iter().find(|(_, is_set)| *is_set) {
                let error = Error::new("the key would have no effect: a modulator has no relief").at(key);
                return Err(document.locate_error(error.hint("remove it; `slm.lookup` gives the modulator's response")));
            }
            slm.response = match slm.lookup.take() {
                Some(file) => read_lookup(&path.with_file_name("").join(file))?,
                None => (0..256).map(|grey| Some(TAU * f64::from(grey) / 256.0)).collect(),
            };
        }
        Ok(process)
    }

    /// Returns the fabrication method. Panics if the process has none, which validation rejects.
    pub(crate) fn method(&self) -> FabricationMethod<'_> {
        let methods =
            (self.print.as_ref().map(FabricationMethod::Print), self.etch.as_ref().map(FabricationMethod::Etch));
        methods
            .0
            .or(methods.1)
            .or(self.slm.as_ref().map(FabricationMethod::Slm))
            .expect("a validated process has a method")
    }

    /// Reads a modulator's response from the lookup table at `path`. Has no effect on other processes.
    pub(crate) fn load_lookup(&mut self, path: &Path) -> Result<()> {
        self.slm.iter_mut().try_for_each(|slm| read_lookup(path).map(|response| slm.response = response))
    }

    /// Replaces the output formats of a printing process.
    pub(crate) fn set_formats(&mut self, formats: &[PlateFormat]) -> Result<()> {
        let Some(print) = &mut self.print else {
            bail!("the process `{}` does not print, so it has one format", self.name)
        };
        print.formats = formats.to_vec();
        self.validate()
    }
}

impl PrintSpec {
    /// Returns the frame's height: a whole number of layers, and at least the height of the relief.
    pub(crate) fn compute_frame_height(&self, height_levels: &HeightLevels) -> Length {
        self.layer
            * f64::from(
                self.count_layers(self.frame_thickness)
                    .max(self.count_layers(Length::from_si(height_levels.max_height()))),
            )
    }

    /// Returns the minimum number of layers that reach `height`.
    pub(crate) fn count_layers(&self, height: Length) -> u32 {
        (height / self.layer - 1e-6).ceil() as u32
    }
}

impl EtchSpec {
    /// Returns the etch depth in metres of the mask for `bit`, when `level_count` levels span `turn_height`.
    pub(crate) fn compute_depth(&self, turn_height: f64, level_count: u32, bit: u32) -> f64 {
        (turn_height * f64::from(1u32 << bit) / f64::from(level_count) / self.depth_step.si()).round()
            * self.depth_step.si()
    }
}

impl SlmSpec {
    /// Returns whether the greys need 16-bit images.
    pub(crate) fn is_16_bit(&self) -> bool {
        self.response.len() > 256
    }

    /// Returns the number of panel pixels along a mask pixel's side, and the first row and column of the centred mask.
    pub(crate) fn compute_placement(&self, grid: Grid, pitch: Length) -> Result<(usize, usize, usize)> {
        let scale = (pitch / self.pitch).round().clamp(1.0, 1e6);
        ensure!(
            (pitch / self.pitch / scale - 1.0).abs() < 1e-4,
            "a pitch of {pitch} is not a whole number of the modulator's {} pixels",
            self.pitch
        );
        let (required_grid, panel) = (grid.oversampled(scale as usize), self.pixels);
        ensure!(
            required_grid.rows <= panel.rows && required_grid.columns <= panel.columns,
            "a mask takes {required_grid} pixels, but the modulator has {panel}"
        );
        Ok((scale as usize, (panel.rows - required_grid.rows) / 2, (panel.columns - required_grid.columns) / 2))
    }
}
