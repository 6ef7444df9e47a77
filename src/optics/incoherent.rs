//! Incoherent propagation through an attenuator core, where a [`BeamMatrix`] holds powers and photocurrents.
//!
//! Every attenuator ends in a separate photodiode, so there is no interference between attenuators. The equal split
//! of each input ([`super::MeshKind::compute_fan_out_loss`]) is omitted, because the receiver gain compensates for it.

use fearless_simd::Simd;
use num_complex::Complex64;

use super::{BeamMatrix, CoreOptics, HeaterFields, mzi};

/// The power transmission of an attenuator: `mean` − `swing` · cos θ.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct AttenuatorResponse {
    pub(crate) mean: f64,
    pub(crate) swing: f64,
}

impl AttenuatorResponse {
    /// Returns the fraction of power transmitted at the phase `theta`.
    pub(crate) fn compute_transmission(self, theta: f64) -> f64 {
        self.mean - self.swing * libm::cos(theta)
    }

    /// Returns the θ in [0, π] whose power transmission is nearest to `transmission`.
    pub(crate) fn solve_theta(self, transmission: f64) -> f64 {
        libm::acos(((self.mean - transmission) / self.swing.max(f64::MIN_POSITIVE)).clamp(-1.0, 1.0))
    }
}

impl CoreOptics<'_> {
    /// Returns the response of the attenuator with heater `heater_index`, from the core's input to the receiver.
    pub(crate) fn compute_attenuator_response(&self, heater_index: usize) -> AttenuatorResponse {
        let [(bar_in, cross_in), (bar_out, cross_out)] =
            self.splits[heater_index].map(mzi::compute_coupler_coefficients);
        let (heated_arm, unheated_arm) = (bar_in * bar_out * self.amplitudes[heater_index], cross_in.im * cross_out.im);
        let path_transmission = self.compute_path_transmission(heater_index);
        AttenuatorResponse {
            mean: path_transmission * (heated_arm * heated_arm + unheated_arm * unheated_arm),
            swing: path_transmission * 2.0 * heated_arm * unheated_arm,
        }
    }

    /// Returns the row-major matrix that maps the input powers to the balanced photocurrents.
    pub(super) fn compute_balanced_matrix(&self, phasors: &[Complex64]) -> Vec<f64> {
        let compute_transmission = |heater_index| {
            self.compute_path_transmission(heater_index)
                * mzi::compute_transfer_matrix(phasors[heater_index], self.splits[heater_index]).m11.norm_sqr()
        };
        self.iter_balanced_pairs()
            .map(|(_, _, [plus, minus])| compute_transmission(plus) - compute_transmission(minus))
            .collect()
    }

    /// Multiplies `beams` by the balanced matrix, or by its transpose if `is_backward`. The values recorded in `fields`
    /// give the derivatives by the same formula as for a coherent core.
    pub(super) fn propagate_powers<S: Simd>(
        &self,
        simd: S,
        phasors: &[Complex64],
        is_backward: bool,
        beams: &mut BeamMatrix,
        fields: &mut HeaterFields,
    ) {
        for (row, mode, pair) in self.iter_balanced_pairs() {
            for (heater_index, sign) in pair.into_iter().zip([1.0, -1.0]) {
                let slope = sign * self.compute_attenuator_response(heater_index).swing * phasors[heater_index].im
                    / self.amplitudes[heater_index];
                let (recorded_mode, factor) =
                    if is_backward { (row, Complex64::ONE) } else { (mode, -Complex64::I * slope) };
                fields.record_fields(simd, (heater_index, 0), beams, [recorded_mode; 2], [factor, Complex64::ZERO]);
            }
        }
        let (matrix, mode_count) = (self.compute_balanced_matrix(phasors), self.core().mode_count());
        let get_entry = |output: usize, input: usize| {
            matrix[if is_backward { input * mode_count + output } else { output * mode_count + input }]
        };
        let compute_output =
            |output, beam| (0..mode_count).map(|input| beams.field(input, beam) * get_entry(output, input)).sum();
        *beams = BeamMatrix::new(mode_count, beams.beam_count(), compute_output);
    }

    /// Returns the row, mode and two heater indices of each weight, in row-major order.
    fn iter_balanced_pairs(&self) -> impl Iterator<Item = (usize, usize, [usize; 2])> {
        let plus_heaters = self.core().heaters().iter().enumerate().step_by(2);
        plus_heaters.map(|(heater_index, heater)| (heater.column, heater.mode, [heater_index, heater_index + 1]))
    }

    /// Returns the power transmission of the path from the input to the receiver, excluding the attenuator itself.
    fn compute_path_transmission(&self, heater_index: usize) -> f64 {
        let ([inputs, outputs], location) = (self.port_factors(), self.core().heaters()[heater_index]);
        (inputs[location.mode] * self.transmission[location.mode] * outputs[location.column]).norm_sqr()
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::base::units::Loss;
    use crate::optics::{Core, CoreDeviations, MeshKind};

    #[test]
    fn weights_ignore_port_phases_and_include_port_losses() {
        let (mut rng, core) = (fastrand::Rng::with_seed(1), Core::new(MeshKind::Attenuator, 3).unwrap());
        let phases: Vec<f64> = core.heaters().iter().map(|_| rng.f64() * TAU).collect();
        let mut deviations = CoreDeviations::new_nominal(&core);
        deviations.inputs.iter_mut().for_each(|port| port.phase = rng.f64() * TAU);
        deviations.inputs[1].loss = Loss::from_si(10.0);
        let optics = CoreOptics::new(&core, &[Loss::default(); 3], Loss::default(), &deviations);
        for (entry_index, (weight, pair)) in
            optics.compute_detected_matrix(&phases).into_iter().zip(phases.chunks(2)).enumerate()
        {
            let ideal = (pair[0] / 2.0).sin().powi(2) - (pair[1] / 2.0).sin().powi(2);
            assert!((weight - ideal * if entry_index % 3 == 1 { 0.1 } else { 1.0 }).abs() < 1e-12);
        }
        let response = optics.compute_attenuator_response(0);
        assert!((response.compute_transmission(response.solve_theta(0.3)) - 0.3).abs() < 1e-12);
        assert!((core.kind().compute_fan_out_loss(3).amplitude_factor().powi(2) - 1.0 / 6.0).abs() < 1e-12);
    }
}
