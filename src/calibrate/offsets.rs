//! Estimates arbitrary heater phase offsets from power readings alone.
//!
//! With one wrong offset, a coherent model predicts the wrong speckle pattern, and its gradient is noise. So here a
//! heater multiplies by z · e^(i·phase), where arg z estimates its offset and |z| ≤ 1 is the confidence. The light is
//! a coherence matrix that a low-confidence heater dephases. From z = 0, where powers add incoherently, the fit
//! determines the heaters near the ports first, and then progressively deeper ones.

use std::f64::consts::TAU;

use fastrand::Rng;
use fearless_simd::{Level, dispatch, f32x16, prelude::*};
use num_complex::Complex32;
use rayon::prelude::*;

use super::ReadingGroup;
use crate::base::adam::Adam;
use crate::optics::{
    CellOperation, Core, CoreDeviations, Element, HeaterDeviation, NominalCoreParameters, PhaseShifterModel, mzi,
};

const LANES: usize = 16;
/// The initial |z|.
const INITIAL_CONFIDENCE: f32 = 0.1;
/// A heater whose |z| stays below this value is tested for being dead.
const LOW_CONFIDENCE: f32 = 0.6;
/// The |z| that a tested heater must reach, when modelled as dead, to be classified as dead.
const HIGH_CONFIDENCE: f32 = 0.8;
/// The number of reading groups in one Adam step.
const BATCH_SIZE: usize = 16;
const MIN_UPDATE_COUNT: usize = 600;
const MIN_EPOCH_COUNT: usize = 16;
const LEARNING_RATE: f32 = 0.05;
/// The decay of z toward 0, which prevents noise alone from raising a heater's confidence.
const CONFIDENCE_DECAY: f32 = 0.3;
/// The offset added to the predicted power that divides each residual, as a fraction of the mean power. It bounds the
/// weight of dim outputs.
const POWER_FLOOR: f32 = 0.3;

/// An operation on the coherence matrix. Each is its own adjoint, so the same operations backpropagate the gradient.
#[derive(Clone, Copy)]
enum CoherenceOperation {
    /// A phase shift, with its mode and heater indices. The input phases are indexed as heaters after the real ones.
    Shift(usize, usize),
    /// An attenuator, with its mode and heater indices.
    Attenuate(usize, usize),
    /// A 50:50 coupler between a mode and the next.
    Couple(usize),
    /// A swap of a mode and the next.
    Cross(usize),
}

/// A complex number for each of 16 beams.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct ComplexLanes([f32; LANES], [f32; LANES]);

/// Estimates the heater offsets and the input phases. Keeps the resistances, P_π and dead heaters of `prior`.
pub(super) fn estimate_offsets(
    nominal: &NominalCoreParameters<'_>,
    prior: &CoreDeviations,
    groups: &[ReadingGroup<'_>],
    seed: u64,
) -> CoreDeviations {
    let (core, mut deviations, mut rng) =
        (nominal.core, CoreDeviations::new_nominal(nominal.core), Rng::with_seed(seed));
    for (heater, &HeaterDeviation { p_pi, resistance, is_dead, .. }) in
        deviations.heaters.iter_mut().zip(&prior.heaters)
    {
        *heater = HeaterDeviation { p_pi, resistance, is_dead, ..*heater };
    }
    let mut estimates: Vec<_> = (0..core.heaters().len() + core.mode_count())
        .map(|_| to_phasor(TAU * rng.f64()) * INITIAL_CONFIDENCE)
        .collect();
    let is_observable = optimise_estimates(nominal, &deviations, groups, &mut estimates, &mut rng);

    // An observable heater whose confidence stays low may not respond to its DAC.
    let is_suspect = |&heater: &usize| {
        is_observable[heater] && estimates[heater].norm() < LOW_CONFIDENCE && !deviations.heaters[heater].is_dead
    };
    let suspects: Vec<usize> = (0..deviations.heaters.len()).filter(is_suspect).collect();
    if !suspects.is_empty() {
        let mut trial_estimates = estimates.clone();
        suspects.iter().for_each(|&heater| deviations.heaters[heater].is_dead = true);
        optimise_estimates(nominal, &deviations, groups, &mut trial_estimates, &mut rng);
        for &heater in
            suspects.iter().filter(|&&heater| trial_estimates[heater].norm() < HIGH_CONFIDENCE).collect::<Vec<_>>()
        {
            (deviations.heaters[heater].is_dead, trial_estimates[heater]) = (false, estimates[heater]);
        }
        estimates = trial_estimates;
    }
    deviations.heaters.iter_mut().zip(&estimates).for_each(|(heater, estimate)| heater.offset = estimate.arg().into());
    deviations
        .inputs
        .iter_mut()
        .zip(&estimates[core.heaters().len()..])
        .for_each(|(port, estimate)| port.phase = estimate.arg().into());
    deviations
}

/// Optimises each z in `estimates` with Adam, and returns for each whether the powers depend on it.
fn optimise_estimates(
    nominal: &NominalCoreParameters<'_>,
    deviations: &CoreDeviations,
    groups: &[ReadingGroup<'_>],
    estimates: &mut [Complex32],
    rng: &mut Rng,
) -> Vec<bool> {
    let (drive, operations, mode_count) =
        (nominal.build_core_model(deviations).drive, list_operations(nominal.core), nominal.core.mode_count());
    let compute_phasors = |group: &ReadingGroup<'_>| {
        drive.compute_phases(group.levels).into_iter().chain(vec![0.0; mode_count]).map(to_phasor).collect()
    };
    let phasors: Vec<Vec<Complex32>> = groups.par_iter().map(compute_phasors).collect();
    // On average, each attenuator transmits half of a mode's power.
    let attenuator_count =
        operations.iter().filter(|operation| matches!(operation, CoherenceOperation::Attenuate(0, _))).count();
    let gain = mode_count as f32 * 2f32.powi(attenuator_count as i32);

    let (mut adam, mut order) = (Adam::new(2 * estimates.len()), Vec::from_iter(0..groups.len()));
    let epoch_count = (MIN_UPDATE_COUNT * BATCH_SIZE / groups.len()).max(MIN_EPOCH_COUNT);
    for epoch in 0..epoch_count {
        rng.shuffle(&mut order);
        let rate = LEARNING_RATE * (3.0 - 3.0 * epoch as f32 / epoch_count as f32).clamp(0.2, 1.0);
        for batch in order.chunks(BATCH_SIZE) {
            let differentiate_group = |&group: &usize| {
                let factors: Vec<_> =
                    estimates.iter().zip(&phasors[group]).map(|(estimate, phasor)| estimate * phasor).collect();
                dispatch!(Level::new(), simd => compute_factor_gradient(simd, &operations, &factors, &groups[group], mode_count, gain))
            };
            let gradients: Vec<Vec<Complex32>> = batch.par_iter().map(differentiate_group).collect();
            let gradient = (0..estimates.len()).flat_map(|heater| {
                let partial: Complex32 = batch
                    .iter()
                    .zip(&gradients)
                    .map(|(&group, gradients)| gradients[heater] * phasors[group][heater])
                    .sum();
                [partial.re, -partial.im]
            });
            let mut updates = vec![0.0; 2 * estimates.len()];
            adam.update_parameters(&mut updates, &Vec::from_iter(gradient), rate);
            for (estimate, updates) in estimates.iter_mut().zip(updates.chunks(2)) {
                *estimate = *estimate * (1.0 - CONFIDENCE_DECAY * rate) + Complex32::new(updates[0], updates[1]);
                *estimate /= estimate.norm().max(1.0);
            }
        }
    }
    adam.moments.chunks(2).map(|moments| moments[0][1] + moments[1][1] > 0.0).collect()
}

fn to_phasor(phase: f64) -> Complex32 {
    let phasor = mzi::compute_phasor(phase);
    Complex32::new(phasor.re as f32, phasor.im as f32)
}

/// Lists the operations of `core` in propagation order, after one phase shift per input.
fn list_operations(core: &Core) -> Vec<CoherenceOperation> {
    let inputs = (0..core.mode_count()).map(|mode| CoherenceOperation::Shift(mode, core.heaters().len() + mode));
    let mut operations = Vec::from_iter(inputs);
    for &Element { cell, mode, first_heater } in core.stages().iter().flat_map(|stage| &stage.elements) {
        let build_shift = |heater: usize| CoherenceOperation::Shift(mode, first_heater + heater);
        for operation in cell.operations() {
            match *operation {
                CellOperation::Shifter { heater } => operations.push(build_shift(heater)),
                CellOperation::ShiftedCoupler { heater } => {
                    operations.extend([build_shift(heater), CoherenceOperation::Couple(mode)])
                }
                CellOperation::Interferometer { heater } if cell.mode_count() == 1 => {
                    operations.push(CoherenceOperation::Attenuate(mode, first_heater + heater));
                }
                CellOperation::Interferometer { heater } => {
                    operations.extend([
                        CoherenceOperation::Couple(mode),
                        build_shift(heater),
                        CoherenceOperation::Couple(mode),
                    ]);
                }
                CellOperation::Swap => operations.push(CoherenceOperation::Cross(mode)),
            }
        }
    }
    operations
}

/// Returns the gradient of one reading group's loss with respect to each heater's factor.
#[inline(always)]
fn compute_factor_gradient<S: Simd>(
    simd: S,
    operations: &[CoherenceOperation],
    factors: &[Complex32],
    group: &ReadingGroup<'_>,
    mode_count: usize,
    gain: f32,
) -> Vec<Complex32> {
    let (mut gradient, beam_count) = (vec![Complex32::ZERO; factors.len()], group.inputs.beam_count());
    let (mut matrix, mut saved_rows) =
        (vec![ComplexLanes::default(); mode_count * mode_count], Vec::with_capacity(factors.len() * mode_count));

    for first_beam in (0..beam_count).step_by(LANES) {
        let iter_lanes = || (0..LANES).zip(first_beam..beam_count);
        matrix.fill(ComplexLanes::default());
        for (index, entry) in matrix.iter_mut().enumerate() {
            let get_field = |mode, beam| group.inputs.field(mode, beam).re as f32;
            iter_lanes().for_each(|(lane, beam)| {
                entry.0[lane] = gain * get_field(index / mode_count, beam) * get_field(index % mode_count, beam)
            });
        }
        for &operation in operations {
            if let CoherenceOperation::Shift(mode, _) | CoherenceOperation::Attenuate(mode, _) = operation {
                saved_rows.extend_from_slice(&matrix[mode * mode_count..][..mode_count]);
            }
            apply_operation(simd, operation, factors, &mut matrix, mode_count);
        }
        for (index, entry) in matrix.iter_mut().enumerate() {
            let (predicted, mode) = (std::mem::take(entry).0, index / mode_count);
            // Speckle fluctuations are proportional to the mean power, so bright outputs get a lower weight.
            for (lane, beam) in iter_lanes().filter(|_| mode == index % mode_count) {
                entry.0[lane] =
                    (predicted[lane] - group.values[mode * beam_count + beam] as f32) / (predicted[lane] + POWER_FLOOR);
            }
        }
        for &operation in operations.iter().rev() {
            if let CoherenceOperation::Shift(mode, heater) | CoherenceOperation::Attenuate(mode, heater) = operation {
                let (before, after) =
                    (&saved_rows[saved_rows.len() - mode_count..], &matrix[mode * mode_count..][..mode_count]);
                let mut sum = [f32x16::splat(simd, 0.0); 2];
                for (other_mode, (before, after)) in before.iter().zip(after).enumerate() {
                    if other_mode != mode {
                        let ([a, b], [c, d]) = (before.load(simd), after.load(simd));
                        sum = [sum[0] + a * c - b * d, sum[1] + a * d + b * c];
                    }
                }
                let off_diagonal_sum = Complex32::new(sum[0].reduce_sum(), sum[1].reduce_sum());
                gradient[heater] += match operation {
                    CoherenceOperation::Attenuate(..) => {
                        off_diagonal_sum - (before[mode].load(simd)[0] * after[mode].load(simd)[0]).reduce_sum() / 2.0
                    }
                    _ => off_diagonal_sum * 2.0,
                };
                saved_rows.truncate(saved_rows.len() - mode_count);
            }
            apply_operation(simd, operation, factors, &mut matrix, mode_count);
        }
    }
    gradient
}

/// Applies `operation` to the coherence matrix `matrix`.
#[inline(always)]
fn apply_operation<S: Simd>(
    simd: S,
    operation: CoherenceOperation,
    factors: &[Complex32],
    matrix: &mut [ComplexLanes],
    mode_count: usize,
) {
    let (mode, factor, power) = match operation {
        CoherenceOperation::Shift(mode, heater) => (mode, factors[heater], 1.0),
        CoherenceOperation::Attenuate(mode, heater) => {
            (mode, (factors[heater] - 1.0) / 2.0, (1.0 - factors[heater].re) / 2.0)
        }
        CoherenceOperation::Cross(mode) => {
            (0..mode_count).for_each(|other_mode| {
                matrix.swap(mode * mode_count + other_mode, (mode + 1) * mode_count + other_mode)
            });
            return matrix.chunks_mut(mode_count).for_each(|row| row.swap(mode, mode + 1));
        }
        CoherenceOperation::Couple(mode) => {
            // Multiply by the coupler matrix on the left and by its conjugate on the right.
            for (sign, mode_stride, element_stride) in [(1.0, mode_count, 1), (-1.0, 1, mode_count)] {
                for other_mode in 0..mode_count {
                    let (index, amplitude) =
                        (mode * mode_stride + other_mode * element_stride, std::f32::consts::FRAC_1_SQRT_2);
                    let ([a, b], [c, d]) = (matrix[index].load(simd), matrix[index + mode_stride].load(simd));
                    let (bar, cross) = (amplitude, amplitude * sign);
                    matrix[index] = ComplexLanes::new(a * bar - d * cross, b * bar + c * cross);
                    matrix[index + mode_stride] = ComplexLanes::new(c * bar - b * cross, d * bar + a * cross);
                }
            }
            return;
        }
    };
    let diagonal = matrix[mode * mode_count + mode].load(simd);
    for other_mode in 0..mode_count {
        let [re, im] = matrix[mode * mode_count + other_mode].load(simd);
        let (re, im) = (re * factor.re - im * factor.im, re * factor.im + im * factor.re);
        (matrix[mode * mode_count + other_mode], matrix[other_mode * mode_count + mode]) =
            (ComplexLanes::new(re, im), ComplexLanes::new(re, -im));
    }
    matrix[mode * mode_count + mode] = ComplexLanes::new(diagonal[0] * power, diagonal[1]);
}

impl ComplexLanes {
    #[inline(always)]
    fn new<S: Simd>(re: f32x16<S>, im: f32x16<S>) -> Self {
        Self(re.to_array(), im.to_array())
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S) -> [f32x16<S>; 2] {
        [f32x16::from_slice(simd, &self.0), f32x16::from_slice(simd, &self.1)]
    }
}
