//! The geometry, input plane and propagation settings of a diffractive network, as design files and manifests state them.

use serde::{Deserialize, Serialize};

use super::grid::Grid;
use super::readout::Readout;
use crate::base::error::{Error, Result};
use crate::base::keyword::keywords;
use crate::base::units::Length;

/// The maximum number of masks in a stack.
pub(crate) const MAX_LAYERS: usize = 99;
/// The maximum number of points in one plane, after oversampling.
pub(crate) const MAX_PIXELS: usize = 1 << 24;
const MAX_SIDE_PIXELS: usize = 8192;

/// The description of a diffractive network, except for its masks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpticalSetup {
    pub(crate) wavelength: Length,
    pub(crate) pitch: Length,
    pub(crate) grid: Grid,
    /// The distances from the input to the first mask, between masks, and from the last mask to the detectors.
    pub(crate) gaps: Vec<Length>,
    pub(crate) input: InputPlane,
    pub(crate) readout: Readout,
}

impl OpticalSetup {
    /// Returns the number of masks.
    pub(crate) fn layer_count(&self) -> usize {
        self.gaps.len().saturating_sub(1)
    }

    /// Returns the (x, y) of a pixel's centre on its plate in µm, rounded to 1 nm. Row 0 has the largest y.
    pub(crate) fn pixel_centre_um(&self, pixel_index: usize) -> [f64; 2] {
        let grid_position = [pixel_index % self.grid.columns, self.grid.rows - 1 - pixel_index / self.grid.columns];
        grid_position.map(|coordinate| (1e3 * (coordinate as f64 + 0.5) * self.pitch.um()).round() / 1e3)
    }

    /// Checks the setup and `oversample` against their limits. An error names the design file's key.
    pub(crate) fn check_limits(&self, oversample: usize) -> Result<()> {
        let reject_key = |key: &str, cause: String| Err(Error::new(cause).at(format!("diffractive.{key}")));
        let (grid, size) = (self.grid, self.input.size);
        if !(1..=MAX_LAYERS).contains(&self.layer_count()) {
            return reject_key(
                "gaps",
                format!("the number of masks must be 1 to {MAX_LAYERS}, and the number of gaps one more"),
            );
        }
        if !(1..=MAX_PIXELS).contains(&grid.pixel_count()) || grid.rows.max(grid.columns) > MAX_SIDE_PIXELS {
            return reject_key(
                "masks",
                format!(
                    "a mask of {grid} is empty, or past the limit of {MAX_PIXELS} pixels or {MAX_SIDE_PIXELS} a side"
                ),
            );
        }
        if !(1..=16).contains(&oversample) || grid.oversampled(oversample).pixel_count() > MAX_PIXELS {
            return reject_key(
                "oversample",
                format!("must be from 1 to 16, and give at most {MAX_PIXELS} points in a plane"),
            );
        }
        for (key, length) in [("wavelength", self.wavelength), ("pitch", self.pitch)] {
            if !(1e-9..=1.0).contains(&length.si()) {
                return reject_key(key, format!("{length} is not between 1 nm and 1 m"));
            }
        }
        if let Some(gap) = self.gaps.iter().find(|gap| !(0.0..=1e3).contains(&gap.si())) {
            return reject_key("gaps", format!("{gap} is not between 0 and 1000 m"));
        }
        if size.pixel_count() == 0 || size.rows > grid.rows || size.columns > grid.columns {
            return reject_key("input.size", format!("an input of {size} is empty or larger than the masks' {grid}"));
        }
        self.readout.validate_detectors(grid).map_err(|error| error.at("diffractive.detectors"))
    }
}

/// The input plane: an image is resized, encoded, and centred on the masks' grid. The field around it is zero.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct InputPlane {
    pub(crate) size: Grid,
    pub(crate) resize: Resize,
    pub(crate) encoding: Encoding,
}

keywords! {
    /// The interpolation that resizes an image, as in PyTorch's `interpolate` with its default options.
    #[derive(Default)]
    pub(crate) enum Resize {
        #[default]
        Bilinear = "bilinear",
        Nearest = "nearest",
    }
}

keywords! {
    /// The field that encodes a pixel of value x.
    #[derive(Default)]
    pub(crate) enum Encoding {
        /// x
        #[default]
        Amplitude = "amplitude",
        /// √x
        Intensity = "intensity",
        /// e^(2πi·x)
        Phase = "phase",
        /// e^(πi·x), which distinguishes 0 from 1
        HalfPhase = "half-phase",
        /// e^(−2πi·x), the phase convention of training code that propagates with e^(−ikz)
        NegativePhase = "negative-phase",
        /// e^(−πi·x)
        NegativeHalfPhase = "negative-half-phase",
    }
}

impl Encoding {
    /// Returns the phase encoding of the opposite sign, or `None` if the encoding is real.
    pub(crate) fn conjugate(self) -> Option<Self> {
        match self {
            Self::Amplitude | Self::Intensity => None,
            Self::Phase => Some(Self::NegativePhase),
            Self::HalfPhase => Some(Self::NegativeHalfPhase),
            Self::NegativePhase => Some(Self::Phase),
            Self::NegativeHalfPhase => Some(Self::HalfPhase),
        }
    }
}

impl InputPlane {
    /// Returns whether the encoding produces terms with an imaginary part.
    pub(crate) fn is_complex(&self) -> bool {
        self.encoding.conjugate().is_some()
    }
}

keywords! {
    /// The model of free-space propagation between planes.
    #[derive(Default)]
    pub(crate) enum Propagator {
        /// The exact transfer function, sampled.
        #[default]
        AngularSpectrum = "angular-spectrum",
        /// The exact transfer function, without the frequencies at which its samples alias.
        BandLimited = "band-limited",
        /// The paraxial transfer function.
        Fresnel = "fresnel",
        /// The first Rayleigh–Sommerfeld kernel, sampled at pixel centres.
        RayleighSommerfeld = "rayleigh-sommerfeld",
        /// The Rayleigh–Sommerfeld kernel of a flat source pixel, averaged over the target pixel.
        Physical = "physical",
    }
}

keywords! {
    /// The boundary condition at the edges of the grid.
    #[derive(Default)]
    pub(crate) enum Boundary {
        /// Transforms are padded to twice the grid.
        #[default]
        Open = "open",
        Periodic = "periodic",
    }
}
