//! The model of a fabricated core with its imperfections, which the compiler inverts and the simulator evaluates.

use std::collections::BTreeMap;

use std::sync::Arc;

use super::wiring::HeaterCoupling;
use super::{Core, CoreDeviations, CoreOptics, Die, HeaterDrive, HeaterModel, PhaseShifterModel};

use crate::base::units::Loss;

/// The nominal parameters that all cores of a chip share.
#[derive(Debug, Clone)]
pub(crate) struct NominalCoreParameters<'a> {
    pub(crate) core: &'a Core,
    pub(crate) heater_model: HeaterModel,
    pub(crate) coupling: Arc<HeaterCoupling>,
    /// The path losses, by stage and then mode.
    pub(crate) losses: Vec<Loss>,
    pub(crate) receiver_gain: Loss,
}

/// The electrical and optical model of one physical core.
#[derive(Debug, Clone)]
pub(crate) struct CoreModel<'a> {
    pub(crate) drive: HeaterDrive,
    pub(crate) optics: CoreOptics<'a>,
}

/// The models of all cores of one chip.
#[derive(Debug, Clone)]
pub struct ChipModel<'a> {
    /// The model of every core that is not in `deviating_cores`.
    pub(crate) nominal: CoreModel<'a>,
    /// The models of the cores that have deviations, by core index.
    pub(crate) deviating_cores: BTreeMap<usize, CoreModel<'a>>,
}

impl<'a> NominalCoreParameters<'a> {
    /// Builds the model of a core with `deviations`.
    pub(crate) fn build_core_model(&self, deviations: &CoreDeviations) -> CoreModel<'a> {
        CoreModel {
            drive: HeaterDrive::new(&self.heater_model, self.coupling.clone(), &deviations.heaters),
            optics: CoreOptics::new(self.core, &self.losses, self.receiver_gain, deviations),
        }
    }

    /// Builds the model of a chip with the deviations in `die`.
    pub(crate) fn build_chip_model(&self, die: &Die) -> ChipModel<'a> {
        let deviating_cores =
            die.iter().map(|(&core_index, deviations)| (core_index, self.build_core_model(deviations))).collect();
        ChipModel { nominal: self.build_core_model(&CoreDeviations::new_nominal(self.core)), deviating_cores }
    }
}

impl CoreModel<'_> {
    /// Returns whether the phases computed for an ideal core may give a wrong matrix on this core, even without
    /// rounding.
    pub(crate) fn needs_correction(&self) -> bool {
        !(self.optics.is_balanced() && self.drive.has_full_phase_range())
    }

    /// Returns the real, row-major matrix that maps the input fields to the ADC inputs when the heaters are at `codes`.
    pub(crate) fn compute_detected_matrix(&self, codes: &[u32]) -> Vec<f64> {
        self.optics.compute_detected_matrix(&self.drive.compute_phases(codes))
    }
}

impl<'a> ChipModel<'a> {
    /// Returns the model of core `core_index`.
    pub(crate) fn get_core_model(&self, core_index: usize) -> &CoreModel<'a> {
        self.deviating_cores.get(&core_index).unwrap_or(&self.nominal)
    }
}
