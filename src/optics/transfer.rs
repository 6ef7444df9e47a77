//! Forward and backward propagation through a core. Plain f64 arithmetic in a fixed order gives bit-identical results
//! on every CPU.
//!
//! The core is reciprocal, so the derivative of its matrix M with respect to a heater's phase is i · b · fᵀ, where f
//! holds the forward fields at that heater and b the backward fields.

use fearless_simd::{Level, Simd, dispatch};
use nalgebra::Matrix2;
use num_complex::Complex64;

use super::{BeamMatrix, CellOperation, Core, CoreDeviations, Element, HeaterFields, PortDeviation, mzi};
use crate::base::units::Loss;

/// The loss imbalance of a core, in decibels, below which its effect is smaller than the rounding of 16-bit phases.
const LOSS_IMBALANCE_TOLERANCE_DB: f64 = 1e-3;

/// The passive parts of one core, from the modulators to the receivers.
#[derive(Debug, Clone)]
pub struct CoreOptics<'a> {
    core: &'a Core,
    /// The split ratios of the couplers before and after each heater.
    pub(super) splits: Vec<[f64; 2]>,
    /// The amplitude transmission of each heater's waveguide.
    pub(super) amplitudes: Vec<f64>,
    /// The amplitude transmission by stage and then mode. The loss common to all modes of a stage is in
    /// `output_factors`.
    pub(super) transmission: Vec<f64>,
    input_factors: Vec<Complex64>,
    output_factors: Vec<Complex64>,
    is_balanced: bool,
}

impl<'a> CoreOptics<'a> {
    /// Builds the optics of `core`. `losses` is ordered by stage and then mode, and `gain` is the receiver gain.
    pub(crate) fn new(core: &'a Core, losses: &[Loss], gain: Loss, deviations: &CoreDeviations) -> Self {
        let (mut transmission, mut common_loss, mut imbalance) = (Vec::new(), Loss::default() - gain, 0.0);
        for stage in losses.chunks(core.mode_count()) {
            let min_loss = Loss::from_si(stage.iter().map(|loss| loss.si()).fold(f64::MAX, f64::min));
            transmission.extend(stage.iter().map(|&loss| (loss - min_loss).amplitude_factor()));
            imbalance += stage.iter().map(|&loss| (loss - min_loss).si()).fold(0.0, f64::max);
            common_loss = common_loss + min_loss;
        }
        let CoreDeviations { heaters, inputs, outputs, .. } = deviations;
        let compute_port_factor = |port: &PortDeviation| mzi::compute_phasor(port.phase) * port.loss.amplitude_factor();
        Self {
            core,
            splits: heaters.iter().map(|heater| heater.splits).collect(),
            amplitudes: heaters.iter().map(|heater| heater.loss.amplitude_factor()).collect(),
            transmission,
            input_factors: inputs.iter().map(compute_port_factor).collect(),
            output_factors: outputs
                .iter()
                .map(|output| compute_port_factor(output) * common_loss.amplitude_factor())
                .collect(),
            is_balanced: imbalance < LOSS_IMBALANCE_TOLERANCE_DB
                && heaters.iter().all(|heater| heater.splits == mzi::EVEN_SPLITS && heater.loss.si() == 0.0)
                && inputs.iter().all(|port| port.loss.si() == 0.0),
        }
    }

    /// Builds the optics of `core` without losses or deviations.
    pub(crate) fn new_ideal(core: &'a Core) -> Self {
        let losses = vec![Loss::default(); core.stages().len() * core.mode_count()];
        Self::new(core, &losses, Loss::default(), &CoreDeviations::new_nominal(core))
    }

    pub(crate) fn core(&self) -> &'a Core {
        self.core
    }

    pub(crate) fn splits(&self, heater_index: usize) -> [f64; 2] {
        self.splits[heater_index]
    }

    /// Returns the complex field factors of the input ports and of the output ports.
    pub(crate) fn port_factors(&self) -> [&[Complex64]; 2] {
        [&self.input_factors, &self.output_factors]
    }

    /// Returns whether the splits and losses are balanced, so that phases and output gains alone make the core ideal.
    pub(crate) fn is_balanced(&self) -> bool {
        self.is_balanced
    }

    /// Returns the complex factor, including loss, that each heater's waveguide applies to a field at `phases`.
    pub(crate) fn compute_phasors(&self, phases: &[f64]) -> Vec<Complex64> {
        phases.iter().zip(&self.amplitudes).map(|(&phase, amplitude)| mzi::compute_phasor(phase) * amplitude).collect()
    }

    /// Returns the real, row-major matrix that maps the inputs to the ADC inputs when the heaters are at `phases`.
    pub(crate) fn compute_detected_matrix(&self, phases: &[f64]) -> Vec<f64> {
        if !self.core.kind().is_coherent() {
            return self.compute_balanced_matrix(&self.compute_phasors(phases));
        }
        let mut beams = BeamMatrix::from_diagonal(&vec![1.0; self.core.mode_count()]);
        self.propagate_forward(&self.compute_phasors(phases), &mut beams, &mut HeaterFields::default());
        beams.to_real_parts()
    }

    /// Multiplies `beams` by M, and records the fields at the heaters selected in `fields`.
    pub(crate) fn propagate_forward(&self, phasors: &[Complex64], beams: &mut BeamMatrix, fields: &mut HeaterFields) {
        dispatch!(Level::new(), simd => self.propagate_forward_simd(simd, phasors, beams, fields));
    }

    /// Multiplies `beams` by the transpose of M, and records the fields at the heaters selected in `fields`.
    pub(crate) fn propagate_backward(&self, phasors: &[Complex64], beams: &mut BeamMatrix, fields: &mut HeaterFields) {
        dispatch!(Level::new(), simd => self.propagate_backward_simd(simd, phasors, beams, fields));
    }

    #[inline(always)]
    fn propagate_forward_simd<S: Simd>(
        &self,
        simd: S,
        phasors: &[Complex64],
        beams: &mut BeamMatrix,
        fields: &mut HeaterFields,
    ) {
        if !self.core.kind().is_coherent() {
            return self.propagate_powers(simd, phasors, false, beams, fields);
        }
        // Single-mode factors accumulate here until the next MZI applies them, which saves a pass over the mode's row.
        let mut pending_factors = self.input_factors.clone();
        for (stage, transmission) in self.core.stages().iter().zip(self.transmission.chunks(self.core.mode_count())) {
            for &Element { cell, mode, first_heater } in &stage.elements {
                let modes = [mode, mode + cell.mode_count() - 1];
                for operation in cell.operations() {
                    match *operation {
                        CellOperation::Shifter { heater } => {
                            let heater_index = first_heater + heater;
                            pending_factors[mode] *= phasors[heater_index];
                            let factors = [pending_factors[mode], Complex64::ZERO];
                            fields.record_fields(simd, (heater_index, 0), beams, [mode; 2], factors);
                        }
                        CellOperation::ShiftedCoupler { heater } => {
                            let heater_index = first_heater + heater;
                            pending_factors[mode] *= phasors[heater_index];
                            record_arms(simd, fields, heater_index, beams, &pending_factors, mode);
                            let matrix = mzi::compute_coupler_matrix(self.splits[heater_index][1]);
                            apply_element(simd, beams, &mut pending_factors, modes, &matrix);
                        }
                        CellOperation::Interferometer { heater } => {
                            let heater_index = first_heater + heater;
                            let (phasor, splits) = (phasors[heater_index], self.splits[heater_index]);
                            let [upper, lower] = get_arm_factors(&pending_factors, modes);
                            let (bar, cross) = mzi::compute_coupler_coefficients(splits[0]);
                            let heated_arm_factors = [upper * bar * phasor, lower * cross * phasor];
                            fields.record_fields(simd, (heater_index, 0), beams, modes, heated_arm_factors);
                            fields.record_fields(simd, (heater_index, 1), beams, modes, [upper * cross, lower * bar]);
                            let matrix = mzi::compute_transfer_matrix(phasor, splits);
                            apply_element(simd, beams, &mut pending_factors, modes, &matrix);
                        }
                        CellOperation::Swap => apply_crossing(beams, &mut pending_factors, mode),
                    }
                }
            }
            pending_factors.iter_mut().zip(transmission).for_each(|(factor, transmission)| *factor *= transmission);
        }
        for (mode, (factor, port)) in pending_factors.into_iter().zip(&self.output_factors).enumerate() {
            beams.scale_mode(simd, mode, factor * port);
        }
    }

    #[inline(always)]
    fn propagate_backward_simd<S: Simd>(
        &self,
        simd: S,
        phasors: &[Complex64],
        beams: &mut BeamMatrix,
        fields: &mut HeaterFields,
    ) {
        if !self.core.kind().is_coherent() {
            return self.propagate_powers(simd, phasors, true, beams, fields);
        }
        let mut pending_factors = self.output_factors.clone();
        for (stage, transmission) in
            self.core.stages().iter().zip(self.transmission.chunks(self.core.mode_count())).rev()
        {
            pending_factors.iter_mut().zip(transmission).for_each(|(factor, transmission)| *factor *= transmission);
            for &Element { cell, mode, first_heater } in &stage.elements {
                let modes = [mode, mode + cell.mode_count() - 1];
                for operation in cell.operations().iter().rev() {
                    match *operation {
                        CellOperation::Shifter { heater } => {
                            let (heater_index, factors) =
                                (first_heater + heater, [pending_factors[mode], Complex64::ZERO]);
                            fields.record_fields(simd, (heater_index, 0), beams, [mode; 2], factors);
                            pending_factors[mode] *= phasors[heater_index];
                        }
                        CellOperation::ShiftedCoupler { heater } => {
                            let heater_index = first_heater + heater;
                            let matrix = mzi::compute_coupler_matrix(self.splits[heater_index][1]);
                            apply_element(simd, beams, &mut pending_factors, modes, &matrix);
                            record_arms(simd, fields, heater_index, beams, &pending_factors, mode);
                            pending_factors[mode] *= phasors[heater_index];
                        }
                        CellOperation::Interferometer { heater } => {
                            let heater_index = first_heater + heater;
                            let (phasor, splits) = (phasors[heater_index], self.splits[heater_index]);
                            let [upper, lower] = get_arm_factors(&pending_factors, modes);
                            let (bar, cross) = mzi::compute_coupler_coefficients(splits[1]);
                            fields.record_fields(simd, (heater_index, 0), beams, modes, [upper * bar, lower * cross]);
                            fields.record_fields(simd, (heater_index, 1), beams, modes, [upper * cross, lower * bar]);
                            let matrix = mzi::compute_transfer_matrix(phasor, splits).transpose();
                            apply_element(simd, beams, &mut pending_factors, modes, &matrix);
                        }
                        CellOperation::Swap => apply_crossing(beams, &mut pending_factors, mode),
                    }
                }
            }
        }
        for (mode, (factor, port)) in pending_factors.into_iter().zip(&self.input_factors).enumerate() {
            beams.scale_mode(simd, mode, factor * port);
        }
    }
}

/// Returns the pending factors of a cell's two arms. If both modes are equal, the lower arm is terminated and dark.
#[inline(always)]
fn get_arm_factors(pending_factors: &[Complex64], [mode, second_mode]: [usize; 2]) -> [Complex64; 2] {
    [pending_factors[mode], if second_mode == mode { Complex64::ZERO } else { pending_factors[second_mode] }]
}

/// Records the fields on `mode` and `mode` + 1 as the two arms at heater `heater_index`.
#[inline(always)]
fn record_arms<S: Simd>(
    simd: S,
    fields: &mut HeaterFields,
    heater_index: usize,
    beams: &BeamMatrix,
    pending_factors: &[Complex64],
    mode: usize,
) {
    for arm_index in 0..2 {
        fields.record_fields(
            simd,
            (heater_index, arm_index),
            beams,
            [mode + arm_index; 2],
            [pending_factors[mode + arm_index], Complex64::ZERO],
        );
    }
}

/// Swaps `mode` and `mode` + 1 in `beams` and in `pending_factors`.
#[inline(always)]
fn apply_crossing(beams: &mut BeamMatrix, pending_factors: &mut [Complex64], mode: usize) {
    beams.swap_modes(mode);
    pending_factors.swap(mode, mode + 1);
}

/// Applies the `matrix` of an MZI or a coupler, together with the pending factors, to two modes. If both modes are
/// equal, the element is an attenuator and only the pending factor changes.
#[inline(always)]
fn apply_element<S: Simd>(
    simd: S,
    beams: &mut BeamMatrix,
    pending_factors: &mut [Complex64],
    [mode, second_mode]: [usize; 2],
    matrix: &Matrix2<Complex64>,
) {
    if mode == second_mode {
        pending_factors[mode] *= matrix.m11;
        return;
    }
    let (upper, lower) = (pending_factors[mode], pending_factors[second_mode]);
    beams.apply_matrix(
        simd,
        mode,
        &Matrix2::new(matrix.m11 * upper, matrix.m12 * lower, matrix.m21 * upper, matrix.m22 * lower),
    );
    (pending_factors[mode], pending_factors[second_mode]) = (Complex64::ONE, Complex64::ONE);
}

#[cfg(test)]
mod tests {
    use std::f64::consts::{PI, TAU};

    use super::*;
    use crate::optics::{MeshKind, Section};

    /// Returns every valid core with 1 to 9 modes.
    fn build_test_cores() -> impl Iterator<Item = Core> {
        MeshKind::ALL.iter().flat_map(|&kind| (1..10).filter_map(move |mode_count| Core::new(kind, mode_count).ok()))
    }

    #[test]
    fn power_is_conserved_except_for_specified_loss() {
        let mut rng = fastrand::Rng::with_seed(4);
        for core in build_test_cores().filter(|core| core.kind().is_coherent()) {
            let choose_phase = |section| if section == Section::S { PI } else { rng.f64() * TAU };
            let phases: Vec<_> = core.heaters().iter().map(|heater| heater.section).map(choose_phase).collect();
            let (mode_count, stage_count) = (core.mode_count(), core.stages().len());
            let losses = vec![Loss::from_si(1.0); stage_count * mode_count];
            let optics = CoreOptics::new(&core, &losses, Loss::from_si(2.0), &CoreDeviations::new_nominal(&core));
            let mut beams = BeamMatrix::from_diagonal(&vec![1.0; mode_count]);
            optics.propagate_forward(&optics.compute_phasors(&phases), &mut beams, &mut HeaterFields::default());
            for input in 0..mode_count {
                let power: f64 = (0..mode_count).map(|mode| beams.field(mode, input).norm_sqr()).sum();
                assert!((10.0 * power.log10() + stage_count as f64 - 2.0).abs() < 1e-12);
            }
        }
    }

    #[test]
    fn recorded_fields_match_finite_difference_derivative() {
        let mut rng = fastrand::Rng::with_seed(5);
        for core in build_test_cores() {
            let (mode_count, heater_count, mut deviations) =
                (core.mode_count(), core.heaters().len(), CoreDeviations::new_nominal(&core));
            for heater in &mut deviations.heaters {
                (heater.splits, heater.loss) = ([0.4, 0.4 + 0.2 * rng.f64()], Loss::from_si(rng.f64()));
            }
            deviations.inputs.iter_mut().chain(&mut deviations.outputs).for_each(|port| port.phase = rng.f64());
            let losses: Vec<_> =
                (0..core.stages().len() * mode_count).map(|_| Loss::from_si(0.3 * rng.f64())).collect();
            let optics = CoreOptics::new(&core, &losses, Loss::default(), &deviations);
            let phases: Vec<_> = (0..heater_count).map(|_| rng.f64() * TAU).collect();
            let (beams, mut forward) = (BeamMatrix::from_diagonal(&vec![1.0; mode_count]), HeaterFields::default());
            forward.select_heaters(0..heater_count, 1, mode_count);
            let mut backward = forward.clone();
            optics.propagate_forward(&optics.compute_phasors(&phases), &mut beams.clone(), &mut forward);
            optics.propagate_backward(&optics.compute_phasors(&phases), &mut beams.clone(), &mut backward);
            for heater_index in 0..heater_count {
                let mut perturbed_phases = phases.clone();
                perturbed_phases[heater_index] += 1e-7;
                let ((f_re, f_im), (b_re, b_im)) =
                    (forward.get_components(heater_index, 0), backward.get_components(heater_index, 0));
                for (k, (perturbed, unperturbed)) in optics
                    .compute_detected_matrix(&perturbed_phases)
                    .into_iter()
                    .zip(optics.compute_detected_matrix(&phases))
                    .enumerate()
                {
                    let slope =
                        -(b_re[k / mode_count] * f_im[k % mode_count] + b_im[k / mode_count] * f_re[k % mode_count]);
                    assert!(((perturbed - unperturbed) / 1e-7 - f64::from(slope)).abs() < 1e-5);
                }
            }
        }
    }
}
