//! The design file's `diffractive:` section.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::grid::Grid;
use super::mask_process::PlateFormat;
use super::optical_setup::{Boundary, Encoding, InputPlane, OpticalSetup, Propagator, Resize};
use super::readout::{DetectorRegion, Pool, Readout, Score};
use super::shorthand::{OneOrMore, deserialize_grid, deserialize_one_or_more};
use crate::base::error::{Error, Result, ensure};
use crate::base::keyword::keywords;
use crate::base::units::Length;

/// The name of the array in a mask file that holds the ring centres.
pub(crate) const CENTRES_ARRAY_NAME: &str = "centres";
/// The fraction of the plane's side that automatically arranged detectors span.
const DETECTOR_SPAN_FRACTION: f64 = 0.4;

/// A diffractive network: its masks, optical setup and detectors.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiffractiveSpec {
    /// One mask file, or one for each layer. A `*` in a file name matches any text.
    #[serde(deserialize_with = "deserialize_one_or_more")]
    #[schemars(with = "OneOrMore<PathBuf>")]
    pub(crate) masks: Vec<PathBuf>,
    /// The names of the arrays to read from the mask files. A `*` matches any text.
    #[serde(default, deserialize_with = "deserialize_one_or_more")]
    #[schemars(with = "OneOrMore<String>")]
    pub(crate) arrays: Vec<String>,
    #[serde(default)]
    pub(crate) values: Values,
    #[serde(default)]
    pub(crate) sign: Sign,
    /// The order of the stored axes; by default layer, row, column.
    #[serde(default)]
    pub(crate) axes: Vec<Axis>,
    /// The axes that are stored backwards.
    #[serde(default, deserialize_with = "deserialize_one_or_more")]
    #[schemars(with = "OneOrMore<Axis>")]
    pub(crate) flip: Vec<Axis>,
    pub(crate) rings: Option<Rings>,
    pub(crate) expressway: Option<Expressway>,

    pub(crate) wavelength: Length,
    pub(crate) pitch: Length,
    pub(crate) gaps: Vec<Length>,
    pub(crate) propagator: Option<Propagator>,
    #[serde(default)]
    pub(crate) boundary: Boundary,
    /// The masks were trained through the process's absorption, with each phase as relief above the base.
    #[serde(default)]
    pub(crate) absorbing: bool,
    #[serde(default)]
    pub(crate) input: InputSpec,
    pub(crate) detectors: Detectors,
    #[serde(default)]
    pub(crate) negative_detectors: Vec<DetectorRegion>,
    #[serde(default)]
    pub(crate) pool: Pool,
    #[serde(default)]
    pub(crate) score: Score,

    /// The number of simulation points along each side of a pixel of the fabricated design.
    pub(crate) oversample: Option<usize>,
    /// The file formats to write, overriding those of the process.
    #[serde(default, deserialize_with = "deserialize_one_or_more")]
    #[schemars(with = "OneOrMore<PlateFormat>")]
    pub(crate) formats: Vec<PlateFormat>,
    /// The indices of the test samples to fabricate as input objects, counted from 0.
    #[serde(default, deserialize_with = "deserialize_one_or_more")]
    #[schemars(with = "OneOrMore<usize>")]
    pub(crate) objects: Vec<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct InputSpec {
    #[serde(deserialize_with = "deserialize_grid")]
    #[schemars(with = "OneOrMore<usize>")]
    pub(crate) size: Option<Grid>,
    pub(crate) resize: Resize,
    pub(crate) encoding: Encoding,
}

#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(untagged)]
pub(crate) enum Detectors {
    Placed(Vec<DetectorRegion>),
    Arranged(Arrangement),
}

/// Square detectors in centred rows, the positive ones first.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arrangement {
    pub(crate) classes: u16,
    /// The side length of a detector in pixels; by default 2.
    pub(crate) size: Option<u16>,
    /// The distance between the centres of adjacent detectors, in pixels.
    pub(crate) spacing: Option<u16>,
    #[serde(default)]
    pub(crate) differential: bool,
}

/// Masks given as a phase for each ring about a centre.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rings {
    #[serde(deserialize_with = "deserialize_grid")]
    #[schemars(with = "OneOrMore<usize>")]
    pub(crate) grid: Option<Grid>,
    /// The row and column of each layer's centre; by default the array `centres` in the mask file.
    pub(crate) centres: Option<Vec<[f64; 2]>>,
    #[serde(default)]
    pub(crate) distance: Distance,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a weight for each layer, or the name of an array beside the masks")]
pub(crate) enum Expressway {
    Weights(Vec<f64>),
    Array(String),
}

keywords! {
    /// The conversion from a stored value x to a phase.
    #[derive(Default)]
    pub(crate) enum Values {
        #[default]
        Radians = "radians",
        Degrees = "degrees",
        /// 2π·x
        Turns = "turns",
        /// 2π·sigmoid(x)
        Sigmoid = "sigmoid",
        /// No phase: x is the amplitude transmission, which no supported process can fabricate.
        Amplitude = "amplitude",
    }
}

keywords! {
    /// The training code multiplied the field by e^(sign·i·phase), in the convention where propagation gives e^(+i·kz).
    #[derive(Default)]
    pub(crate) enum Sign {
        #[default]
        Plus = "1",
        Minus = "-1",
    }
}

keywords! {
    pub(crate) enum Axis { Layer = "layer", Row = "row", Column = "column" }
}

keywords! {
    /// The metric of the distance from a ring mask's centre, which is rounded to an integer number of pixels.
    #[derive(Default)]
    pub(crate) enum Distance {
        #[default]
        Euclidean = "euclidean",
        Manhattan = "manhattan",
    }
}

impl DiffractiveSpec {
    /// Resolves the relative mask paths against `directory`.
    pub(crate) fn resolve_paths(&mut self, directory: &Path) {
        self.masks.iter_mut().for_each(|path| *path = directory.join(&path));
    }

    /// Returns the number of simulation points along each side of a pixel.
    pub(crate) fn oversample(&self) -> usize {
        self.oversample.unwrap_or(1)
    }

    /// Builds and validates the optical setup for masks on `grid`. An error names the design file's key.
    pub(crate) fn build_setup(&self, grid: Grid) -> Result<OpticalSetup> {
        let (InputSpec { size, resize, encoding }, mut negative) = (self.input, self.negative_detectors.clone());
        let detectors = match &self.detectors {
            Detectors::Placed(regions) => regions.clone(),
            Detectors::Arranged(arrangement) => {
                let mut regions =
                    arrangement.compute_regions(grid).map_err(|error| error.at("diffractive.detectors"))?;
                negative.extend(regions.drain(usize::from(arrangement.classes)..));
                regions
            }
        };
        let setup = OpticalSetup {
            wavelength: self.wavelength,
            pitch: self.pitch,
            grid,
            gaps: self.gaps.clone(),
            input: InputPlane { size: size.unwrap_or(grid), resize, encoding },
            readout: Readout { detectors, negative, pool: self.pool, score: self.score },
        };
        setup.check_limits(self.oversample()).map(|()| setup)
    }
}

impl Values {
    /// Converts a stored `value` to a phase in cycles.
    pub(crate) fn to_turns(self, value: f64) -> f64 {
        match self {
            Self::Degrees => value / 360.0,
            Self::Turns => value,
            Self::Sigmoid => 1.0 / (1.0 + (-value).exp()),
            Self::Radians | Self::Amplitude => value / std::f64::consts::TAU,
        }
    }
}

impl Arrangement {
    /// Returns the region of each detector on `grid`.
    fn compute_regions(&self, grid: Grid) -> Result<Vec<DetectorRegion>> {
        let (detector_count, size) =
            (usize::from(self.classes) << u8::from(self.differential), usize::from(self.size.unwrap_or(2)));
        let column_count = detector_count.saturating_sub(1).isqrt() + 1;
        let default_spacing =
            (DETECTOR_SPAN_FRACTION * grid.rows.min(grid.columns) as f64 / column_count as f64) as usize;
        let (row_count, spacing) =
            (detector_count.div_ceil(column_count), self.spacing.map_or(default_spacing.max(size + 1), usize::from));
        let compute_extent = |detector_count: usize| detector_count.saturating_sub(1) * spacing + size;
        let is_inside = compute_extent(row_count) <= grid.rows && compute_extent(column_count) <= grid.columns;
        ensure!(
            spacing >= size && is_inside,
            "{detector_count} detectors of {size} pixels, one every {spacing}, overlap or do not fit the {grid} grid"
        );
        let compute_region = |index: usize| {
            let (row, column) = (index / column_count, index % column_count);
            let left = (grid.columns - compute_extent(column_count.min(detector_count - row * column_count))) / 2;
            [(grid.rows - compute_extent(row_count)) / 2 + row * spacing, left + column * spacing, size, size]
        };
        Ok((0..detector_count).map(compute_region).collect())
    }
}

impl Rings {
    /// Returns the index of the ring that contains a pixel, which is an integer if `centre` is finite.
    pub(crate) fn compute_ring_index(&self, centre: [f64; 2], (row, column): (usize, usize)) -> f64 {
        let (row_distance, column_distance) = ((row as f64 - centre[0]).abs(), (column as f64 - centre[1]).abs());
        if self.distance == Distance::Euclidean {
            row_distance.hypot(column_distance)
        } else {
            row_distance + column_distance
        }
        .round()
    }
}

impl Expressway {
    /// Checks that `weights` holds `layer_count` bounded values that are not all zero.
    pub(crate) fn validate_weights(weights: &[f64], layer_count: usize) -> Result<()> {
        if weights.len() == layer_count
            && weights.iter().all(|weight| weight.abs() < 1e6)
            && weights.iter().any(|&weight| weight != 0.0)
        {
            return Ok(());
        }
        Err(Error::new(format!("must give or name {layer_count} real weights under 10⁶, not all zero"))
            .at("diffractive.expressway"))
    }
}

/// Unlike an untagged enum, this preserves each form's error messages.
impl<'de> Deserialize<'de> for Detectors {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_yaml::Value::deserialize(deserializer)? {
            value @ serde_yaml::Value::Mapping(_) => serde_yaml::from_value(value).map(Self::Arranged),
            value => serde_yaml::from_value(value).map(Self::Placed),
        }
        .map_err(de::Error::custom)
    }
}
