//! The coupling between a core's heaters: thermal crosstalk and shared wiring resistance.

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::units::{Length, Resistance};

/// Crosstalk fractions below this value are ignored, which keeps the coupling sparse.
const MIN_CROSSTALK_FRACTION: f64 = 2e-4;
/// The limit on the sum of a heater's crosstalk fractions. Above it, the heater has too little control of its phase.
const MAX_TOTAL_CROSSTALK: f64 = 0.8;

/// A heater's position and leads in the layout. They are identical in every core of a chip.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct HeaterWiring {
    /// The heater's centre, relative to the core's origin.
    pub(crate) position: [Length; 2],
    /// The resistance in series with only this heater: both of its wires and the bump on its signal pad.
    pub(crate) lead_resistance: Resistance,
    /// The index of the heater's return pad, which other heaters may share. It is less than the number of heaters.
    pub(crate) return_pad_index: usize,
}

/// Thermal crosstalk: a heater induces `share` · e^((`at` − d) / `decay`) of its phase in a heater at distance d.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Crosstalk {
    pub(crate) share: f64,
    pub(crate) at: Length,
    pub(crate) decay: Length,
}

/// The resistances in the current path from the chip to the DACs' ground.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Package {
    /// The resistance of the joint on one pad.
    pub(crate) bump: Resistance,
    /// The resistance of the ground plane under one return pad. A core's n pads share one plane of 1/n of this value.
    pub(crate) ground: Resistance,
}

/// The wiring, the package and the sparse crosstalk matrix of a core's heaters.
#[derive(Debug, Clone)]
pub(crate) struct HeaterCoupling {
    pub(super) wiring: Vec<HeaterWiring>,
    pub(super) package: Package,
    /// Neighbour indices and crosstalk fractions. Those of heater k are at `row_offsets[k]..row_offsets[k + 1]`.
    neighbours: Vec<(u32, f64)>,
    row_offsets: Vec<usize>,
}

impl HeaterCoupling {
    /// Computes the crosstalk between the heaters in `wiring`, using a spatial grid to find neighbours.
    /// Returns an error if the total for any heater exceeds [`MAX_TOTAL_CROSSTALK`].
    pub(crate) fn new(wiring: &[HeaterWiring], crosstalk: &Crosstalk, package: Package) -> Result<Self> {
        let mut coupling = Self { wiring: wiring.to_vec(), package, neighbours: Vec::new(), row_offsets: vec![0] };
        let cutoff_distance =
            crosstalk.at.si() + crosstalk.decay.si() * libm::log(crosstalk.share / MIN_CROSSTALK_FRACTION);
        if crosstalk.share == 0.0 || cutoff_distance <= 0.0 {
            coupling.row_offsets.resize(wiring.len() + 1, 0);
            return Ok(coupling);
        }
        let find_grid_cell = |heater: &HeaterWiring| {
            heater.position.map(|coordinate| (coordinate.si() / cutoff_distance).floor() as i32 as i64)
        };
        let mut grid: FxHashMap<_, Vec<u32>> = FxHashMap::default();
        wiring.iter().zip(0..).for_each(|(heater, index)| grid.entry(find_grid_cell(heater)).or_default().push(index));
        for (heater, index) in wiring.iter().zip(0..) {
            let ([x, y], mut total_fraction) = (find_grid_cell(heater), 0.0);
            let nearby_cells = (x - 1..=x + 1).flat_map(|x| (y - 1..=y + 1).map(move |y| [x, y]));
            for &neighbour_index in nearby_cells.filter_map(|key| grid.get(&key)).flatten() {
                let [dx, dy] =
                    [0, 1].map(|axis| (heater.position[axis] - wiring[neighbour_index as usize].position[axis]).si());
                let distance = (dx * dx + dy * dy).sqrt();
                if neighbour_index != index && distance < cutoff_distance {
                    let fraction = crosstalk.share * libm::exp((crosstalk.at.si() - distance) / crosstalk.decay.si());
                    coupling.neighbours.push((neighbour_index, fraction));
                    total_fraction += fraction;
                }
            }
            if total_fraction > MAX_TOTAL_CROSSTALK {
                let cause = format!(
                    "a heater's total crosstalk from its neighbours is {total_fraction:.2}, too much to compensate"
                );
                return Err(Error::new(cause)
                    .at("crosstalk")
                    .hint("lower `share` or `decay`, or space the pads wider"));
            }
            coupling.row_offsets.push(coupling.neighbours.len());
        }
        Ok(coupling)
    }

    /// Returns whether any two heaters are thermally coupled.
    pub(super) fn has_crosstalk(&self) -> bool {
        !self.neighbours.is_empty()
    }

    /// Returns the index and crosstalk fraction of each heater coupled to `heater_index`. The coupling is symmetric.
    #[inline]
    pub(crate) fn neighbours(&self, heater_index: usize) -> &[(u32, f64)] {
        &self.neighbours[self.row_offsets[heater_index]..self.row_offsets[heater_index + 1]]
    }

    /// Returns the power in heater `heater_index` that is equivalent to the crosstalk from its neighbours at `powers`.
    #[inline]
    pub(super) fn compute_crosstalk_power(&self, heater_index: usize, powers: &[f64]) -> f64 {
        self.neighbours(heater_index)
            .iter()
            .map(|&(neighbour_index, fraction)| fraction * powers[neighbour_index as usize])
            .sum()
    }
}
