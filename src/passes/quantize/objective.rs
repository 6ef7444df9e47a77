//! The objective that a tile's codes minimise: the squared error of the real part of its outputs for a set of input
//! beams, with a freely fitted gain on each row.

use std::ops::Range;

use num_complex::Complex64;

use crate::optics::{BeamMatrix, CoreModel, HeaterFields, PhaseShifterModel};

/// The maximum magnitude of the factor on a row gain, which is limited because the gain also amplifies noise.
const MAX_GAIN_FACTOR: f64 = 4.0;

/// The weighted least-squares objective of one tile on one physical core.
pub(crate) struct TileObjective<'a> {
    pub(crate) core_model: &'a CoreModel<'a>,
    beams: BeamMatrix,
    /// The target outputs, as a row-major modes × beams matrix.
    target: Vec<f64>,
    /// The weight of each output mode's error, at most 1.
    row_weights: Vec<f64>,
}

/// A set of heater levels and the objective's evaluation at those levels.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub(crate) levels: Vec<f64>,
    pub(crate) phases: Vec<f64>,
    /// The least-squares factor on each row's gain.
    pub(crate) gain_factors: Vec<f64>,
    /// The weighted difference between the target and the output, with the shape of the target.
    pub(crate) residual: Vec<f64>,
    /// The sum of the squared entries of `residual`.
    pub(crate) squared_error: f64,
    phasors: Vec<Complex64>,
}

/// The forward and backward fields at the heaters, from which the residual's derivatives are computed.
#[derive(Default)]
pub(crate) struct AdjointFields {
    pub(crate) forward: HeaterFields,
    pub(crate) backward: HeaterFields,
}

impl<'a> TileObjective<'a> {
    /// Builds the objective, normalising `row_weights` to a maximum of 1.
    pub(crate) fn new(
        core_model: &'a CoreModel<'a>,
        beams: BeamMatrix,
        target: Vec<f64>,
        mut row_weights: Vec<f64>,
    ) -> Self {
        let max_weight = row_weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        row_weights.iter_mut().for_each(|weight| *weight /= max_weight);
        Self { core_model, beams, target, row_weights }
    }

    pub(crate) fn mode_count(&self) -> usize {
        self.row_weights.len()
    }

    pub(crate) fn heater_count(&self) -> usize {
        self.core_model.optics.core().heaters().len()
    }

    /// Returns the squared norm of the weighted target, which is the squared error of an all-zero output.
    pub(crate) fn compute_target_squared_norm(&self) -> f64 {
        (0..self.mode_count()).map(|mode| self.iter_target_row(mode).map(|entry| entry * entry).sum::<f64>()).sum()
    }

    /// Returns row `mode` of the weighted target.
    pub(crate) fn iter_target_row(&self, mode: usize) -> impl Iterator<Item = f64> {
        self.target[mode * self.mode_count()..][..self.mode_count()]
            .iter()
            .map(move |entry| entry * self.row_weights[mode])
    }

    /// Returns the unweighted squared error of the tile's weights, in the layer's units. The beams must be unit
    /// vectors.
    pub(crate) fn compute_weight_error(&self, candidate: &Candidate, [row_gains, column_gains]: [&[f64]; 2]) -> f64 {
        let rows = candidate
            .residual
            .chunks(self.mode_count())
            .zip(row_gains)
            .zip(&self.row_weights)
            .filter(|row| *row.1 > 0.0);
        let entries = rows.flat_map(|((row, gain), weight)| {
            row.iter().zip(column_gains).map(move |(residual, column_gain)| residual / weight * gain * column_gain)
        });
        entries.map(|entry| entry * entry).sum()
    }

    /// Evaluates the objective at `levels`.
    pub(crate) fn evaluate_levels(&self, levels: Vec<f64>) -> Candidate {
        self.compute_candidate(levels, &mut HeaterFields::default())
    }

    /// Evaluates the objective at `levels`, and records the fields of the heaters in `heater_range` in
    /// `adjoint_fields`.
    pub(crate) fn linearise_at_levels(
        &self,
        levels: Vec<f64>,
        heater_range: Range<usize>,
        adjoint_fields: &mut AdjointFields,
    ) -> Candidate {
        adjoint_fields.forward.select_heaters(heater_range.clone(), 1, self.mode_count());
        adjoint_fields.backward.select_heaters(heater_range, 1, self.mode_count());
        let candidate = self.compute_candidate(levels, &mut adjoint_fields.forward);
        let factors: Vec<f64> =
            self.row_weights.iter().zip(&candidate.gain_factors).map(|(weight, gain)| weight * gain).collect();
        self.core_model.optics.propagate_backward(
            &candidate.phasors,
            &mut BeamMatrix::from_diagonal(&factors),
            &mut adjoint_fields.backward,
        );
        candidate
    }

    /// Propagates the beams forward at `levels`, recording into `fields`, then fits the row gains and computes the
    /// residual.
    fn compute_candidate(&self, levels: Vec<f64>, fields: &mut HeaterFields) -> Candidate {
        let (CoreModel { drive, optics }, mut beams) = (self.core_model, self.beams.clone());
        let phases = drive.compute_phases(&levels);
        let phasors = optics.compute_phasors(&phases);
        optics.propagate_forward(&phasors, &mut beams, fields);
        let (mut residual, mut gain_factors, mut squared_error) =
            (beams.to_real_parts(), Vec::with_capacity(self.mode_count()), 0.0);
        let rows = residual.chunks_mut(self.mode_count()).zip(self.target.chunks(self.mode_count()));
        for ((output_row, target), &weight) in rows.zip(&self.row_weights) {
            let (dot_product, squared_norm) = output_row
                .iter()
                .zip(target)
                .fold((0.0, 0.0), |sums, (output, target)| (sums.0 + output * target, sums.1 + output * output));
            let gain = if squared_norm > 0.0 && weight > 0.0 {
                (dot_product / squared_norm).clamp(-MAX_GAIN_FACTOR, MAX_GAIN_FACTOR)
            } else {
                1.0
            };
            output_row.iter_mut().zip(target).for_each(|(output, target)| *output = weight * (target - gain * *output));
            squared_error += output_row.iter().map(|entry| entry * entry).sum::<f64>();
            gain_factors.push(gain);
        }
        Candidate { levels, phases, gain_factors, residual, squared_error, phasors }
    }
}
