//! Builds the physical model that a design's files describe.

use super::{ChipHardware, MeshDesign};
use crate::base::error::Result;
use crate::base::units::{Loss, Power, Time};
use crate::optics::{
    ChipModel, Core, CoreDeviations, HeaterCoupling, HeaterDrive, HeaterWiring, NominalCoreParameters, OpticalPaths,
    Receiver,
};

impl ChipHardware {
    /// Builds the nominal parameters of `core`, with the heater coupling that results from `wiring`.
    pub(crate) fn build_nominal_parameters<'a>(
        &self,
        core: &'a Core,
        wiring: &[HeaterWiring],
    ) -> Result<NominalCoreParameters<'a>> {
        let coupling = HeaterCoupling::new(wiring, &self.process.crosstalk, self.process.package)?.into();
        Ok(NominalCoreParameters {
            core,
            heater_model: self.build_heater_model(),
            coupling,
            losses: self.compute_path_losses(&self.paths),
            receiver_gain: self.receiver_gain,
        })
    }

    /// Returns the delay after a program is loaded. Designs of format version 1 use ln(2^bits) time constants.
    pub(crate) fn settling_time(&self) -> Time {
        let version_1_time_constants = std::f64::consts::LN_2 * f64::from(self.converters.phase_bits);
        self.settling_time.unwrap_or(self.process.heater.time_constant * version_1_time_constants)
    }

    /// Returns the fraction of a phase step that remains after the settling time, for a first-order heater.
    pub(crate) fn compute_settling_residual(&self) -> f64 {
        let time_constant = self.process.heater.time_constant;
        if time_constant.si() > 0.0 { libm::exp(-(self.settling_time() / time_constant)) } else { 0.0 }
    }

    /// Returns whether a fabricated die has phase offsets that the codes do not compensate.
    pub(crate) fn has_unknown_offsets(&self) -> bool {
        !self.for_one_die && self.process.variation.offset > 0.0
    }

    /// Returns the total optical power of one core: its inputs and, for homodyne detection, the pilot tone, which has
    /// the power of one input, and a local oscillator for each mode.
    pub(crate) fn compute_optical_power_per_core(&self) -> Power {
        let (system, mode_count) = (&self.system, self.modes as f64);
        let reference_power = system.laser_power * mode_count.recip() + system.oscillator_power * mode_count;
        system.laser_power + if self.mesh.is_coherent() { reference_power } else { Power::default() }
    }

    /// Returns the noise of one reading, on an ADC range of −1 to 1, with an additional `feed_loss` before the core.
    pub(crate) fn compute_reading_noise(&self, feed_loss: Loss) -> f64 {
        self.build_receiver(self.receiver_gain + self.compute_fixed_loss() + feed_loss).compute_noise()
    }

    /// Builds the receiver model for a chip whose total optical loss is `loss`.
    pub(crate) fn build_receiver(&self, loss: Loss) -> Receiver {
        let homodyne = self.system.build_receiver(loss);
        if self.mesh.is_coherent() { homodyne } else { Receiver { oscillator_power: Power::default(), ..homodyne } }
    }

    /// Returns the loss common to all paths in gratings, crossings and fan-out, excluding waveguides and couplers.
    /// An attenuator core has on-chip detectors, so its paths include only one grating.
    pub(crate) fn compute_fixed_loss(&self) -> Loss {
        let grating_loss = self.process.grating.loss * if self.mesh.is_coherent() { 2.0 } else { 1.0 };
        grating_loss
            + self.process.crossing.loss * self.mesh.architecture().path_crossing_count(self.modes) as f64
            + self.mesh.compute_fan_out_loss(self.modes)
    }

    /// Returns the waveguide and coupler losses of `paths`.
    fn compute_path_losses(&self, paths: &OpticalPaths) -> Vec<Loss> {
        paths.compute_losses(self.process.waveguide.loss, self.process.coupler.loss).collect()
    }
}

impl MeshDesign {
    /// Builds the nominal parameters of the design's core.
    pub(crate) fn build_nominal_parameters(&self) -> Result<NominalCoreParameters<'_>> {
        self.hardware.build_nominal_parameters(&self.core, &self.wiring)
    }

    /// Builds the phase shifter model of a core without deviations.
    pub(crate) fn build_nominal_shifters(&self) -> Result<HeaterDrive> {
        let NominalCoreParameters { heater_model, coupling, .. } = self.build_nominal_parameters()?;
        Ok(HeaterDrive::new(&heater_model, coupling, &CoreDeviations::new_nominal(&self.core).heaters))
    }

    /// Builds the model of all cores, including the paths extracted from the layout and the die's deviations.
    pub fn build_chip_model(&self) -> Result<ChipModel<'_>> {
        let mut parameters = self.build_nominal_parameters()?;
        let mut chip = parameters.build_chip_model(&self.die);
        for (core_index, extracted) in self.extracted_paths.iter().enumerate() {
            let mut deviations =
                self.die.get(&core_index).cloned().unwrap_or_else(|| CoreDeviations::new_nominal(&self.core));
            deviations
                .heaters
                .iter_mut()
                .zip(&extracted.arm_phases)
                .for_each(|(heater, arm_phase)| heater.offset += arm_phase);
            parameters.losses = self.hardware.compute_path_losses(&extracted.paths);
            chip.deviating_cores.insert(core_index, parameters.build_core_model(&deviations));
        }
        Ok(chip)
    }
}
