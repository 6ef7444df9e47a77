//! Describes a waveguide crossing.

use serde::{Deserialize, Serialize};

use super::ChipProcess;
use crate::base::units::{Length, Loss};

/// Default lengths are rounded up to a multiple of this value, half of which lies on every supported grid.
const ROUNDING_STEP_NM: i64 = 20;

/// Two perpendicular multimode sections. Each images its input onto the centre, where the light is unguided.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Crossing {
    /// The excess loss over a waveguide of the same length.
    pub(crate) loss: Loss,
    /// The width of the multimode section. The default is 2.4 waveguide widths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) width: Option<Length>,
    /// The length of the multimode section. The default is two self-imaging lengths, 2 · n · width² / λ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) length: Option<Length>,
    /// The length of each taper. The default is six waveguide widths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) taper: Option<Length>,
}

impl Default for Crossing {
    fn default() -> Self {
        Self { loss: Loss::from_si(0.15), width: None, length: None, taper: None }
    }
}

impl ChipProcess {
    /// Returns the vertices of one side of a crossing's arm, from the inner corner to the taper's narrow end. Each is
    /// an axial and a lateral offset from the centre, in nanometres.
    pub(crate) fn compute_crossing_side(&self) -> [[i64; 2]; 3] {
        let (Crossing { width, length, taper, .. }, waveguide_width) = (self.crossing, self.waveguide.width.nm());
        let resolve_length = |specified: Option<Length>, default_nm: f64| {
            specified
                .map_or((default_nm.min(1e7) / ROUNDING_STEP_NM as f64).ceil() as i64 * ROUNDING_STEP_NM, Length::nm)
        };
        let width = resolve_length(width, (12 * waveguide_width) as f64 / 5.0);
        let imaging_length =
            2.0 * self.waveguide.effective_index * (width as f64).powi(2) / (self.wavelength.si() * 1e9);
        let (length, taper) = (
            resolve_length(length, imaging_length.max(2.0 * width as f64)),
            resolve_length(taper, 6.0 * waveguide_width as f64),
        );
        [[width / 2, width / 2], [length / 2, width / 2], [length / 2 + taper, waveguide_width / 2]]
    }
}
