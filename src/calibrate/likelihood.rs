//! Fits every parameter of a core by least squares, once its offsets are approximately known.
//!
//! Many parameter changes cancel, such as a loss on every mode of one column and a gain on the next. Weak regularisation
//! toward the nominal values resolves them, so the fitted die behaves like the real one but its parameters may differ.

use std::f64::consts::{FRAC_PI_2, LN_10, PI};

use faer::Col;
use nalgebra::{Matrix2, Vector2};
use num_complex::Complex64;
use rayon::prelude::*;

use super::{ReadingGroup, lbfgs};
use crate::backends::mesh::measurements::Detector;
use crate::base::error::{Result, ensure};
use crate::base::units::Loss;
use crate::optics::{
    BeamMatrix, CoreDeviations, CoreModel, HeaterFields, NominalCoreParameters, PhaseShifterModel, PortDeviation, mzi,
};

/// The number of parameters per device. A heater uses all five, a port the first two, and an output's photodiode has
/// its gain in the third. All are changes from the initial deviations, in units that change a field about as much as
/// one radian does.
const PARAMETERS_PER_DEVICE: usize = 5;
const PHASE_INDEX: usize = 0;
/// The index of the field gain, in nepers.
const GAIN_INDEX: usize = 1;
/// The index of the slope of phase against heater power, about the middle of the range.
const SLOPE_INDEX: usize = 2;
const PHOTODIODE_INDEX: usize = 2;
/// The index of twice the first coupler's angle. The second coupler's follows it.
const FIRST_COUPLER_INDEX: usize = 3;
const RADIANS_PER_SLOPE: f64 = 1.8;
/// The L2 weight on all parameters but phases and photodiode gains: about (reading noise / parameter spread)².
const REGULARISATION_WEIGHT: f64 = 0.1;
/// The receivers restore the loss that all outputs share, so a larger median gain error indicates a wrong unit.
const MAX_COMMON_DB: f64 = 2.0;
/// The number of reading groups that one parallel task sums.
const GROUPS_PER_TASK: usize = 8;

/// The least-squares model of one core, parameterised by changes from its initial deviations.
pub(super) struct LeastSquaresModel<'a> {
    nominal: &'a NominalCoreParameters<'a>,
    initial: CoreDeviations,
    changes: Col<f64>,
    /// The factor from |field|² to the normalised powers, for identical photodiodes.
    power_scale: f64,
}

impl<'a> LeastSquaresModel<'a> {
    pub(crate) fn new(nominal: &'a NominalCoreParameters<'a>, initial: CoreDeviations) -> Self {
        let changes = Col::zeros(PARAMETERS_PER_DEVICE * (initial.heaters.len() + 2 * initial.inputs.len()));
        Self { nominal, initial, changes, power_scale: f64::NAN }
    }

    /// Returns the deviations at the current parameters.
    pub(crate) fn compute_deviations(&self) -> CoreDeviations {
        self.apply_changes(&self.changes)
    }

    /// Minimises the loss on `groups` with at most `max_iterations` L-BFGS iterations.
    pub(crate) fn minimise_loss(&mut self, groups: &[&ReadingGroup<'_>], max_iterations: usize) {
        if self.power_scale.is_nan() {
            let core_model = self.nominal.build_core_model(&self.initial);
            let sum_power = |group: &&ReadingGroup<'_>| {
                iter_readings(group, &predict_outputs(&core_model, group))
                    .map(|(_, field, _)| field.norm_sqr())
                    .sum::<f64>()
            };
            self.power_scale = groups.iter().map(|group| group.values.len()).sum::<usize>() as f64
                / groups.iter().map(sum_power).sum::<f64>();
        }
        self.changes =
            lbfgs::find_minimum(self.changes.clone(), max_iterations, |changes| self.compute_loss(changes, groups));
    }

    /// Returns ‖predicted − measured‖ / ‖measured‖ over `groups`.
    pub(crate) fn compute_relative_error(&self, groups: &[ReadingGroup<'_>]) -> f64 {
        let (core_model, mut sums) = (self.nominal.build_core_model(&self.compute_deviations()), [0.0; 2]);
        for group in groups {
            for (mode, field, measured) in iter_readings(group, &predict_outputs(&core_model, group)) {
                let predicted_reading = self.predict_reading(&self.changes, group.detector, mode, field).0;
                sums = [sums[0] + (predicted_reading - measured).powi(2), sums[1] + measured * measured];
            }
        }
        (sums[0] / sums[1]).sqrt()
    }

    /// Estimates each output's phase and loss from homodyne readings, since power readings do not determine them.
    pub(crate) fn align_outputs(&mut self, groups: &[ReadingGroup<'_>]) -> Result<()> {
        let (core_model, mode_count) =
            (self.nominal.build_core_model(&self.compute_deviations()), self.initial.outputs.len());
        let mut sums = vec![(Matrix2::zeros(), Vector2::zeros()); if groups.is_empty() { 0 } else { mode_count }];
        for group in groups {
            for (mode, field, measured) in iter_readings(group, &predict_outputs(&core_model, group)) {
                let row = Vector2::new(field.re, -field.im);
                sums[mode] = (sums[mode].0 + row * row.transpose(), sums[mode].1 + row * measured);
            }
        }
        let mut gains = Vec::new();
        for (mode, (normal_matrix, sum)) in sums.into_iter().enumerate() {
            let solution = normal_matrix.try_inverse().unwrap_or_default() * sum;
            let (magnitude, phase) = Complex64::new(solution.x, solution.y).to_polar();
            let (first_index, port) = (self.locate_output(mode), &mut self.initial.outputs[mode]);
            // A failed fit explains almost none of the readings' variance, whatever their unit.
            let explained_fraction = solution.dot(&sum)
                / groups
                    .iter()
                    .flat_map(|group| group.values.chunks(group.inputs.beam_count()).nth(mode))
                    .flatten()
                    .map(|measured| measured * measured)
                    .sum::<f64>();
            if explained_fraction > 0.5 {
                gains.push(magnitude);
                *port = PortDeviation { phase, loss: nepers_to_loss(magnitude.ln()) };
                self.changes[first_index + PHOTODIODE_INDEX] -= magnitude.ln();
            }
        }
        gains.sort_by(f64::total_cmp);
        let median_gain = gains.get(gains.len() / 2).copied().unwrap_or(1.0);
        ensure!(
            (20.0 * median_gain.log10()).abs() <= MAX_COMMON_DB,
            "homodyne readings are {median_gain:.3} times the model's: scale them so that a full input through an open path reads 1"
        );
        Ok(())
    }

    /// Returns the index of the first parameter of output `mode`. The order is heaters, inputs, outputs.
    fn locate_output(&self, mode: usize) -> usize {
        PARAMETERS_PER_DEVICE * (self.initial.heaters.len() + self.initial.inputs.len() + mode)
    }

    /// Returns the initial deviations with `changes` applied.
    fn apply_changes(&self, changes: &Col<f64>) -> CoreDeviations {
        let (mut deviations, heater_model) = (self.initial.clone(), self.nominal.heater_model);
        let mut changes =
            (0..).map(|device: usize| changes.subrows(PARAMETERS_PER_DEVICE * device, PARAMETERS_PER_DEVICE));
        for (heater, change) in deviations.heaters.iter_mut().zip(changes.by_ref()) {
            let slope = (change[SLOPE_INDEX] / RADIANS_PER_SLOPE).exp();
            heater.offset = mzi::wrap_phase(heater.offset + change[PHASE_INDEX] - PI * (slope - 1.0));
            (heater.p_pi, heater.loss) =
                (Some(heater.p_pi.unwrap_or(heater_model.p_pi) * slope.recip()), nepers_to_loss(change[GAIN_INDEX]));
            heater.splits = [0, 1].map(|coupler_index| {
                0.5 + 0.5 * change[FIRST_COUPLER_INDEX + coupler_index].clamp(-FRAC_PI_2, FRAC_PI_2).sin()
            });
        }
        for (port, change) in deviations.inputs.iter_mut().chain(&mut deviations.outputs).zip(changes) {
            *port = PortDeviation {
                phase: mzi::wrap_phase(port.phase + change[PHASE_INDEX]),
                loss: port.loss + nepers_to_loss(change[GAIN_INDEX]),
            };
        }
        deviations
    }

    /// Returns the predicted reading of `field`, and the s for which d(reading) = Re(s · d(field)).
    fn predict_reading(
        &self,
        changes: &Col<f64>,
        detector: Detector,
        mode: usize,
        field: Complex64,
    ) -> (f64, Complex64) {
        match detector {
            Detector::Homodyne => (field.re, Complex64::ONE),
            Detector::Power => {
                let scale = self.power_scale * (2.0 * changes[self.locate_output(mode) + PHOTODIODE_INDEX]).exp();
                (scale * field.norm_sqr(), 2.0 * scale * field.conj())
            }
        }
    }

    /// Returns the regularised loss on `groups` and its gradient with respect to `changes`.
    fn compute_loss(&self, changes: &Col<f64>, groups: &[&ReadingGroup<'_>]) -> (f64, Col<f64>) {
        let deviations = self.apply_changes(changes);
        let core_model = self.nominal.build_core_model(&deviations);
        let sum_chunk = |groups: &[&ReadingGroup<'_>]| {
            let (mut fields, mut gradient) =
                ([HeaterFields::default(), HeaterFields::default()], Col::zeros(changes.nrows()));
            let accumulate = |group: &&ReadingGroup<'_>| {
                self.accumulate_group(changes, (&core_model, &deviations), group, &mut fields, &mut gradient)
            };
            (groups.iter().map(accumulate).sum::<f64>(), gradient)
        };

        let is_regularised = |index: usize| {
            index % PARAMETERS_PER_DEVICE != PHASE_INDEX
                && (index < self.locate_output(0) || index % PARAMETERS_PER_DEVICE != PHOTODIODE_INDEX)
        };
        let penalty_gradient = Col::from_fn(changes.nrows(), |index| {
            if is_regularised(index) { REGULARISATION_WEIGHT * changes[index] } else { 0.0 }
        });
        let partial_sums: Vec<_> = groups.par_chunks(GROUPS_PER_TASK).map(sum_chunk).collect();
        partial_sums.into_iter().fold((penalty_gradient.transpose() * changes / 2.0, penalty_gradient), |sum, term| {
            (sum.0 + term.0, sum.1 + term.1)
        })
    }

    /// Adds the gradient of the loss on `group` to `gradient`, and returns that loss.
    fn accumulate_group(
        &self,
        changes: &Col<f64>,
        (CoreModel { drive, optics }, deviations): (&CoreModel<'_>, &CoreDeviations),
        group: &ReadingGroup<'_>,
        [forward, backward]: &mut [HeaterFields; 2],
        gradient: &mut Col<f64>,
    ) -> f64 {
        let (heaters, mode_count, beam_count) =
            (optics.core().heaters(), optics.core().mode_count(), group.inputs.beam_count());
        let (phases, mut output_fields, mut loss) = (drive.compute_phases(group.levels), group.inputs.clone(), 0.0);
        let phasors = optics.compute_phasors(&phases);
        forward.select_heaters(0..heaters.len(), 2, beam_count);
        backward.select_heaters(0..heaters.len(), 2, beam_count);
        optics.propagate_forward(&phasors, &mut output_fields, forward);
        // A factor e^(gain + i·phase) on a field changes the loss by Re(field_overlap · (gain + i·phase)).
        let add_overlap = |gradient: &mut Col<f64>, first_index: usize, field_overlap: Complex64| {
            gradient[first_index + PHASE_INDEX] -= field_overlap.im;
            gradient[first_index + GAIN_INDEX] += field_overlap.re;
        };
        let mut adjoint_fields = BeamMatrix::new(mode_count, beam_count, |mode, beam| {
            let (field, measured) = (output_fields.field(mode, beam), group.values[mode * beam_count + beam]);
            let (predicted, slope) = self.predict_reading(changes, group.detector, mode, field);
            // Bright outputs are noisier, so they get a lower weight. Fields are scaled to match the powers.
            let weight =
                if group.detector == Detector::Power { (1.0 + measured.abs()).recip() } else { 2.0 * self.power_scale };
            let adjoint = slope * weight * (predicted - measured);
            loss += weight * (predicted - measured).powi(2) / 2.0;
            add_overlap(gradient, self.locate_output(mode), adjoint * field);
            if group.detector == Detector::Power {
                gradient[self.locate_output(mode) + PHOTODIODE_INDEX] += (adjoint * field).re;
            }
            adjoint
        });
        optics.propagate_backward(&phasors, &mut adjoint_fields, backward);
        for mode in 0..mode_count {
            add_overlap(
                gradient,
                PARAMETERS_PER_DEVICE * (heaters.len() + mode),
                (0..beam_count).map(|beam| group.inputs.field(mode, beam) * adjoint_fields.field(mode, beam)).sum(),
            );
        }
        for (heater, (location, deviation)) in heaters.iter().zip(&deviations.heaters).enumerate() {
            let (first_index, compute_overlap) =
                (PARAMETERS_PER_DEVICE * heater, |from, to| forward.compute_overlap(backward, heater, [from, to]));
            let (self_overlap, slope) =
                (compute_overlap(0, 0), (changes[first_index + SLOPE_INDEX] / RADIANS_PER_SLOPE).exp());
            add_overlap(gradient, first_index, self_overlap);
            gradient[first_index + SLOPE_INDEX] -=
                self_overlap.im * (phases[heater] - deviation.offset - PI * slope) / RADIANS_PER_SLOPE;
            if let [has_coupler_before, true] = location.role.has_adjacent_couplers() {
                // A change of a coupler's angle transfers light between the arms, before or after the heater.
                let (overlap_01, overlap_10) = (compute_overlap(0, 1), compute_overlap(1, 0));
                if has_coupler_before {
                    gradient[first_index + FIRST_COUPLER_INDEX] -=
                        (overlap_01 / phasors[heater] + overlap_10 * phasors[heater]).im / 2.0;
                }
                gradient[first_index + FIRST_COUPLER_INDEX + 1] -= (overlap_01 + overlap_10).im / 2.0;
            }
        }
        loss
    }
}

fn nepers_to_loss(nepers: f64) -> Loss {
    Loss::from_si(-20.0 / LN_10 * nepers)
}

/// Returns the output fields that the model predicts for `group`.
fn predict_outputs(CoreModel { drive, optics }: &CoreModel<'_>, group: &ReadingGroup<'_>) -> BeamMatrix {
    let mut output_fields = group.inputs.clone();
    optics.propagate_forward(
        &optics.compute_phasors(&drive.compute_phases(group.levels)),
        &mut output_fields,
        &mut HeaterFields::default(),
    );
    output_fields
}

/// Iterates over each reading's mode, predicted field and measured value.
fn iter_readings<'a>(
    group: &'a ReadingGroup<'_>,
    output_fields: &'a BeamMatrix,
) -> impl Iterator<Item = (usize, Complex64, f64)> + 'a {
    let build_entry = |(index, &measured): (usize, &f64)| {
        (
            index / output_fields.beam_count(),
            output_fields.field(index / output_fields.beam_count(), index % output_fields.beam_count()),
            measured,
        )
    };
    group.values.iter().enumerate().map(build_entry)
}
