//! The lengths and losses of the optical paths through a core.

use serde::{Deserialize, Serialize};

use super::core::Core;
use super::unit_cell::Primitive;
use crate::base::units::{Attenuation, Length, Loss};

/// The path segments of a core, by stage and then mode. A segment runs from the start of its stage to the start of the
/// next. Those of the first stage begin at the input grating, and those of the last stage end at the output grating.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OpticalPaths {
    pub(crate) length_nm: Vec<Vec<i64>>,
    /// The number of couplers whose loss applies to each segment, including the dummy couplers on an idle path.
    pub(crate) couplers: Vec<Vec<u8>>,
}

/// The optical properties of one core, as extracted from its layout.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CorePathGeometry {
    pub(crate) paths: OpticalPaths,
    /// The length of the core's longest waveguide.
    pub(crate) length: Length,
    /// By heater: the phase of its arm that results from the length difference to the other arm of its MZI.
    pub(crate) arm_phases: Vec<f64>,
}

impl OpticalPaths {
    /// Returns the loss of each segment, by stage and then mode. `coupler_loss` is the loss of one coupler.
    pub(crate) fn compute_losses(&self, attenuation: Attenuation, coupler_loss: Loss) -> impl Iterator<Item = Loss> {
        let segments = self.length_nm.iter().flatten().zip(self.couplers.iter().flatten());
        segments.map(move |(&length, &coupler_count)| {
            attenuation * Length::from_nm(length) + coupler_loss * f64::from(coupler_count)
        })
    }

    /// Returns the maximum grating-to-grating loss over all paths, where a path may change modes at each coupler.
    /// The crossing and fan-out losses, which are equal for all paths, are excluded.
    pub(crate) fn compute_max_loss(&self, core: &Core, attenuation: Attenuation, coupler_loss: Loss) -> Loss {
        let (mut losses, mut cumulative_losses) =
            (self.compute_losses(attenuation, coupler_loss), vec![0.0f64; core.mode_count()]);
        for stage in core.stages() {
            for element in &stage.elements {
                let (mode, Some(lower_mode)) = (element.mode, element.lower_mode()) else { continue };
                for primitive in element.cell.primitives() {
                    match primitive {
                        Primitive::Coupler { .. } => {
                            let max_loss = cumulative_losses[mode].max(cumulative_losses[lower_mode]);
                            cumulative_losses[element.modes()].fill(max_loss);
                        }
                        Primitive::Crossing => cumulative_losses.swap(mode, lower_mode),
                        Primitive::PhaseShifter { .. } => {}
                    }
                }
            }
            cumulative_losses.iter_mut().zip(losses.by_ref()).for_each(|(sum, loss)| *sum += loss.si());
        }
        Loss::from_si(cumulative_losses.into_iter().fold(0.0, f64::max))
    }

    /// Returns the grating-to-grating length, as the sum of the longest segment of every stage.
    pub(crate) fn compute_length(&self) -> Length {
        Length::from_nm(
            self.length_nm.iter().filter_map(|stage| stage.iter().max()).fold(0, |sum, &nm| nm.saturating_add(sum)),
        )
    }
}
