//! Levenberg–Marquardt optimisation of all of a tile's phases, before rounding.
//!
//! Only the real part is detected, so there are two heaters for each weight. The extra degrees of freedom compensate
//! for split ratios outside the couplers' range, for loss imbalance and for dead heaters.

use faer::linalg::solvers::Solve;
use faer::{Mat, Side};

use super::jacobian::{TileJacobian, add_gram_matrix};
use super::objective::{AdjointFields, TileObjective};

const MAX_ITERATIONS: usize = 60;
/// The minimum damping, relative to the mean diagonal entry of the normal matrix. A smaller value would be lost to
/// single-precision rounding.
const MIN_DAMPING: f32 = 1e-5;
/// The relative damping above which the optimisation stops.
const MAX_DAMPING: f32 = 1e2;

/// Returns `phases` with those of `movable_heaters` optimised for `objective`. Phases that are NaN remain NaN.
pub(crate) fn refine_phases(
    objective: &TileObjective<'_>,
    mut phases: Vec<f64>,
    movable_heaters: &[usize],
    adjoint_fields: &mut AdjointFields,
) -> Vec<f64> {
    let (drive, heater_range) = (&objective.core_model.drive, 0..objective.heater_count());
    // The tolerance is about a fifth of the squared error that rounding will add.
    let error_tolerance = objective.compute_target_squared_norm() * f64::from(drive.max_code()).powi(-2);
    let mut current = objective.linearise_at_levels(drive.solve_levels(&phases), heater_range.clone(), adjoint_fields);
    let (mut damping, mut stall_count) =
        (((current.squared_error / objective.compute_target_squared_norm()).sqrt() as f32).max(MIN_DAMPING), 0);
    for _ in 0..MAX_ITERATIONS {
        if current.squared_error <= error_tolerance || stall_count == 3 {
            break;
        }
        let unsaturated_heaters: Vec<usize> = movable_heaters
            .iter()
            .copied()
            .filter(|&heater_index| current.levels[heater_index] < drive.max_code().into())
            .collect();
        let TileJacobian { matrix, residual } =
            TileJacobian::new(objective, &current, adjoint_fields, &unsaturated_heaters);
        // There are fewer weights than heaters, so the dual form J·Jᵀ is the smaller system.
        let mut normal_matrix = Mat::zeros(matrix.nrows(), matrix.nrows());
        add_gram_matrix(normal_matrix.as_mut(), matrix.as_ref(), 1.0);
        let mean_diagonal = normal_matrix.diagonal().column_vector().sum() / normal_matrix.nrows() as f32;
        loop {
            let mut damped_matrix = normal_matrix.clone();
            damped_matrix
                .diagonal_mut()
                .column_vector_mut()
                .iter_mut()
                .for_each(|entry| *entry += damping * mean_diagonal);
            if let Ok(factors) = damped_matrix.llt(Side::Lower) {
                let (updates, mut trial_phases) = (matrix.transpose() * factors.solve(&residual), phases.clone());
                for (&heater_index, &step) in
                    unsaturated_heaters.iter().zip(updates.iter().skip(objective.mode_count()))
                {
                    trial_phases[heater_index] = current.phases[heater_index] + f64::from(step);
                }
                let trial = objective.linearise_at_levels(
                    drive.solve_levels(&trial_phases),
                    heater_range.clone(),
                    adjoint_fields,
                );
                if trial.squared_error < current.squared_error {
                    stall_count = if trial.squared_error > 0.95 * current.squared_error { stall_count + 1 } else { 0 };
                    (phases, current, damping) = (trial_phases, trial, (damping / 6.0).max(MIN_DAMPING));
                    break;
                }
            }
            damping *= 4.0;
            if damping > MAX_DAMPING {
                return phases;
            }
        }
    }
    phases
}
