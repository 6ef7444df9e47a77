//! Describes a silicon photonics process.

mod cells;
mod crossing;
mod delay_line;
mod layers;
pub(crate) mod mounting;
mod validate;
mod variation;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::cells::{CellPort, Cells, Facing, FoundryCell};
pub(crate) use self::crossing::Crossing;
pub(crate) use self::layers::{Density, Layer, Layers, LongSpace, Overhang, Rules};
pub(crate) use self::variation::Variation;
use crate::base::units::{Attenuation, Current, Length, Loss, Power, Resistance, Size, Time, Voltage};
use crate::optics::{Crosstalk, HeaterModel, Package};

/// The name prefix of every generated cell except the top cell.
pub(crate) const CELL_PREFIX: &str = "pw_";

/// The layers, design rules and device parameters of a silicon photonics process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChipProcess {
    pub(crate) name: String,
    pub(crate) wavelength: Length,
    /// The maximum die size.
    pub(crate) die: Size,
    pub(crate) outline: Outline,
    pub(crate) layers: Layers,
    pub(crate) rules: Rules,
    pub(crate) waveguide: Waveguide,
    pub(crate) delay_line: DelayWaveguide,
    pub(crate) coupler: Coupler,
    #[serde(default)]
    pub(crate) crossing: Crossing,
    pub(crate) terminator: Terminator,
    pub(crate) grating: Grating,
    pub(crate) heater: Heater,
    pub(crate) wire: Wire,
    pub(crate) pad: Pad,
    #[serde(default)]
    pub(crate) crosstalk: Crosstalk,
    #[serde(default)]
    pub(crate) package: Package,
    #[serde(default)]
    pub(crate) variation: Variation,
    #[serde(default, skip_serializing_if = "Cells::is_empty")]
    pub(crate) cells: Cells,
}

/// The requirements on the chip's outline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Outline {
    /// Whether the outline covers the full die, as on a multi-project wafer, or only the circuit.
    pub(crate) whole_die: bool,
    /// The width of the empty border inside the outline.
    pub(crate) margin: Length,
    /// The top cell's name, where the foundry prescribes one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) top_cell: Option<String>,
    /// The only outline sizes that the foundry accepts. Empty allows any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) sizes: Vec<Size>,
}

/// The single-mode waveguide.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Waveguide {
    pub(crate) effective_index: f64,
    pub(crate) group_index: f64,
    /// The refractive index of the cladding. The default is that of silica at 1550 nm.
    #[serde(default = "get_default_cladding_index")]
    pub(crate) cladding_index: f64,
    /// The change of the effective index per kelvin. The default is that of a silicon waveguide.
    #[serde(default = "get_default_thermo_optic_coefficient")]
    pub(crate) thermo_optic_coefficient: f64,
    pub(crate) loss: Attenuation,
    pub(crate) width: Length,
    /// The centre-line radius of all generated bends except those of a coupler.
    pub(crate) radius: Length,
    /// The minimum bend radius that the process allows.
    pub(crate) min_radius: Length,
    /// The centre-to-centre distance of parallel waveguides that must not couple.
    pub(crate) pitch: Length,
    /// The largest optical power in one waveguide. Absent means unlimited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) max_power: Option<Power>,
}

/// The wide waveguide in the straights of a delay line. The bends use the single-mode waveguide.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct DelayWaveguide {
    pub(crate) group_index: f64,
    /// The propagation loss, including scattering in the tapers.
    pub(crate) loss: Attenuation,
    pub(crate) width: Length,
    /// The length of the taper from the single-mode width to `width`.
    pub(crate) taper: Length,
    /// The centre-to-centre distance of a spiral's turns.
    pub(crate) pitch: Length,
    /// The maximum length of the straight section in the middle of a spiral.
    pub(crate) straight: Length,
}

/// The 50:50 directional coupler.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Coupler {
    /// The excess loss over a waveguide of the same length.
    pub(crate) loss: Loss,
    /// The distance between the waveguides' edges.
    pub(crate) gap: Length,
    /// The length of the straight section.
    pub(crate) length: Length,
    /// The radius of the bends that separate the waveguides. These bends also couple.
    pub(crate) radius: Length,
    /// The length of a straight section with the same coupling as the bends.
    pub(crate) bends: Length,
}

/// A taper that radiates unused light into the cladding.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Terminator {
    pub(crate) length: Length,
    pub(crate) tip: Length,
}

/// A grating coupler: a linear taper, then straight trenches on the `etch` layer if present, or else through the core.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Grating {
    /// The coupling loss between fibre and waveguide.
    pub(crate) loss: Loss,
    /// The pitch of the fibre array.
    pub(crate) pitch: Length,
    /// The distance along the chip between the centres of a fibre and the nearest pad.
    pub(crate) clearance: Length,
    pub(crate) taper: Length,
    pub(crate) width: Length,
    pub(crate) period: Length,
    pub(crate) trench: Length,
    pub(crate) periods: u16,
    /// The largest optical power from the fibre onto one grating. Absent means unlimited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) max_power: Option<Power>,
}

/// A resistive filament over a waveguide, with a tab at each end that extends laterally under the metal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Heater {
    pub(crate) p_pi: Power,
    pub(crate) resistance: Resistance,
    /// The DAC's full-scale voltage.
    pub(crate) max_voltage: Voltage,
    pub(crate) time_constant: Time,
    /// The length of the filament between the tabs.
    pub(crate) length: Length,
    pub(crate) width: Length,
    /// The side length of the square where a tab contacts the metal.
    pub(crate) contact: Length,
    /// The minimum distance from the heated waveguide to another waveguide, such as its MZI's other arm.
    pub(crate) spacing: Length,
    /// The largest current in the filament. Absent means unlimited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) max_current: Option<Current>,
}

/// A metal wire.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wire {
    pub(crate) width: Length,
    /// The resistance per square.
    pub(crate) sheet_resistance: Resistance,
    /// The maximum current in a wire of `width`. The limit of other wires is proportional to their width.
    pub(crate) max_current: Current,
}

/// A square pad in a grid of bumps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pad {
    pub(crate) size: Length,
    /// The distance from the pad's edge to the edge of its opening, if the process has an `opening` layer.
    pub(crate) rim: Length,
    /// The minimum distance between pad centres.
    pub(crate) pitch: Length,
    /// The maximum current in one bump.
    pub(crate) max_current: Current,
    /// The maximum number of pads on a chip, if the package sets a limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) max_count: Option<usize>,
}

impl ChipProcess {
    /// Builds the model of a heater driven by a DAC with `bit_count` bits.
    pub(crate) fn build_heater_model(&self, bit_count: u32) -> HeaterModel {
        let Heater { p_pi, resistance, max_voltage, .. } = self.heater;
        HeaterModel { bit_count, max_voltage, resistance, p_pi }
    }
}

/// Returns the value for process files and manifests without `waveguide.cladding_index`.
fn get_default_cladding_index() -> f64 {
    1.444
}

/// Returns the value for process files and manifests without `waveguide.thermo_optic_coefficient`.
fn get_default_thermo_optic_coefficient() -> f64 {
    1.8e-4
}
