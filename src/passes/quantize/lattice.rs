//! Babai's nearest-plane rounding: rounds one heater at a time, while the unrounded heaters compensate for its error.
//!
//! The error that remains from rounding a heater is its code step times the component of its effect that later heaters
//! cannot reproduce. The order minimises that error for the last heaters, which nothing compensates. Compensating for
//! one code takes changes of several codes, so the tile is linearised again after each batch.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Col, Mat, Par};

use super::jacobian::{TileJacobian, add_gram_matrix};
use super::objective::{AdjointFields, TileObjective};

/// When at most this many heaters remain, all are rounded in one batch.
const FINAL_BATCH_SIZE: usize = 24;
/// A batch is a tenth of the remaining heaters, or a quarter if the tile has more movable heaters than this value.
const LARGE_HEATER_COUNT: usize = 1000;
/// The penalty on phase changes, which keeps them nearly linear. Divided by the maximum code, it is a fraction of the
/// mean diagonal entry of the heaters in the normal matrix.
const DAMPING: f64 = 0.13;
/// The minimum of that fraction. A smaller value would be lost to single-precision rounding.
const MIN_DAMPING: f64 = 2e-4;
/// The number of columns that are factored before the trailing submatrix is updated.
const CHOLESKY_BLOCK_SIZE: usize = 32;

/// Rounds the `levels` of `movable_heaters` to the codes that approximately minimise `objective`, and returns all
/// codes.
pub(crate) fn round_levels(
    objective: &TileObjective<'_>,
    mut levels: Vec<f64>,
    movable_heaters: &[usize],
    adjoint_fields: &mut AdjointFields,
) -> Vec<u32> {
    let (drive, mode_count) = (&objective.core_model.drive, objective.mode_count());
    let max_level = f64::from(drive.max_code());
    let (mut unrounded_heaters, mut damping) = (movable_heaters.to_vec(), None);
    let unrounded_fraction = if unrounded_heaters.len() <= LARGE_HEATER_COUNT { 0.9 } else { 0.75 };
    while !unrounded_heaters.is_empty() {
        let candidate = objective.linearise_at_levels(levels, 0..objective.heater_count(), adjoint_fields);
        let TileJacobian { matrix, residual } =
            TileJacobian::new(objective, &candidate, adjoint_fields, &unrounded_heaters);
        levels = candidate.levels;
        let mut normal_matrix = Mat::zeros(matrix.ncols(), matrix.ncols());
        add_gram_matrix(normal_matrix.as_mut(), matrix.transpose(), 1.0);
        let mut diagonal = normal_matrix.diagonal_mut().column_vector_mut();
        let damping = *damping.get_or_insert_with(|| {
            let mean = diagonal.rb().iter().skip(mode_count).sum::<f32>() / unrounded_heaters.len() as f32;
            mean.max(1e-20) * (DAMPING / max_level).max(MIN_DAMPING) as f32
        });
        diagonal.rb_mut().iter_mut().for_each(|entry| *entry += damping);

        // A heater near a limit of its range cannot move in both directions, so it gets a large step and is rounded
        // early.
        // Compensating updates are about half a step at 6 bits, and scale with the square root of the step.
        let compute_squared_step = |&heater_index: &usize| {
            let (phase_per_squared_code, level) = (drive.phase_per_squared_code(heater_index), levels[heater_index]);
            let phase_margin = phase_per_squared_code * (level * level).min(max_level * max_level - level * level);
            (phase_per_squared_code * (2.0 * level + 1.0))
                .max(2.0 * (phase_per_squared_code * max_level * (max_level / 63.0).sqrt() - phase_margin))
                .powi(2) as f32
        };
        let order = factor_pivoted_cholesky(
            &mut normal_matrix,
            std::iter::repeat_n(0.0, mode_count).chain(unrounded_heaters.iter().map(compute_squared_step)).collect(),
        );
        let gradient = matrix.transpose() * residual;
        let mut updates = Col::from_fn(order.len(), |position| gradient[order[position]]);
        solve_lower_triangular_in_place(normal_matrix.as_ref(), updates.as_mat_mut(), Par::Seq);

        let batch_start = mode_count
            + if unrounded_heaters.len() > FINAL_BATCH_SIZE {
                (unrounded_fraction * unrounded_heaters.len() as f64) as usize
            } else {
                0
            };
        for position in (mode_count..order.len()).rev() {
            let subdiagonal = normal_matrix.col(position).subrows(position + 1, order.len() - position - 1);
            let optimal_update = (updates[position]
                - subdiagonal.transpose() * updates.subrows(position + 1, subdiagonal.nrows()))
                / normal_matrix[(position, position)];
            let heater_index = unrounded_heaters[order[position] - mode_count];
            let (phase_per_squared_code, old_squared_level) =
                (drive.phase_per_squared_code(heater_index), levels[heater_index].powi(2));
            let squared_level = (old_squared_level + f64::from(optimal_update) / phase_per_squared_code)
                .max(0.0)
                .min(max_level * max_level);
            levels[heater_index] = if position < batch_start {
                squared_level.sqrt()
            } else {
                drive.round_squared_level(squared_level).into()
            };
            updates[position] = (phase_per_squared_code * (levels[heater_index].powi(2) - old_squared_level)) as f32;
        }
        unrounded_heaters =
            order[mode_count..batch_start].iter().map(|column| unrounded_heaters[column - mode_count]).collect();
    }
    levels.into_iter().map(|level| level as u32).collect()
}

/// Computes a pivoted Cholesky factorisation of the lower triangle of `matrix` in place. Each step selects the first
/// column with the smallest product of pivot and weight. Returns the column indices in the order of selection.
fn factor_pivoted_cholesky(matrix: &mut Mat<f32>, mut weights: Vec<f32>) -> Vec<usize> {
    let size = matrix.nrows();
    let mut order: Vec<usize> = (0..size).collect();
    let mut pivots: Vec<f32> = (0..size).map(|position| matrix[(position, position)]).collect();
    // Rounding error must not make a pivot zero or negative, which could also order it before a column of weight 0.
    let min_pivot = (pivots.iter().copied().fold(f32::MAX, f32::min) * 1e-3).max(f32::MIN_POSITIVE);
    for start in (0..size).step_by(CHOLESKY_BLOCK_SIZE) {
        let end = size.min(start + CHOLESKY_BLOCK_SIZE);
        for position in start..end {
            let costs =
                pivots[position..].iter().zip(&weights[position..]).map(|(pivot, weight)| (pivot * weight).to_bits());
            let min_cost = costs.clone().min();
            let pivot_index = position + costs.take_while(|&cost| Some(cost) != min_cost).count();
            order.swap(position, pivot_index);
            pivots.swap(position, pivot_index);
            weights.swap(position, pivot_index);
            swap_rows_and_columns(matrix, position, pivot_index);

            let (factored, trailing) = matrix.as_mut().split_at_col_mut(position);
            let (factored, column) = (factored.rb().get(position.., start..), trailing.get_mut(position + 1.., ..1));
            matmul(column, Accum::Add, factored.get(1.., ..), factored.get(..1, ..).transpose(), -1.0, Par::Seq);
            let (pivot_root, column) = (pivots[position].sqrt(), &mut matrix.col_as_slice_mut(position)[position..]);
            column[0] = pivot_root;
            for (entry, pivot) in column[1..].iter_mut().zip(&mut pivots[position + 1..]) {
                *entry *= pivot_root.recip();
                *pivot = (*pivot - *entry * *entry).max(min_pivot);
            }
        }
        let (factored, trailing) = matrix.as_mut().split_at_col_mut(end);
        add_gram_matrix(trailing.get_mut(end.., ..), factored.rb().get(end.., start..), -1.0);
    }
    order
}

/// Swaps the rows and columns `first_index` ≤ `second_index` of a symmetric `matrix`, below the diagonal only.
fn swap_rows_and_columns(matrix: &mut Mat<f32>, first_index: usize, second_index: usize) {
    if first_index == second_index {
        return;
    }
    let (leading_columns, columns_from_first) = matrix.as_mut().split_at_col_mut(first_index);
    let (first_row, second_row) = leading_columns.two_rows_mut(first_index, second_index);
    faer::perm::swap_rows(first_row, second_row);
    let (column, trailing_columns) = columns_from_first.split_at_col_mut(1);
    let (middle_rows, bottom_rows) =
        column.col_mut(0).get_mut(first_index + 1..).split_at_row_mut(second_index - first_index - 1);
    let (middle_columns, columns_from_second) = trailing_columns.split_at_col_mut(second_index - first_index - 1);
    faer::perm::swap_cols(middle_rows, middle_columns.row_mut(second_index).transpose_mut());
    faer::perm::swap_cols(bottom_rows.get_mut(1..), columns_from_second.col_mut(0).get_mut(second_index + 1..));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pivoted_cholesky_factor_reconstructs_permuted_matrix() {
        let mut rng = fastrand::Rng::with_seed(1);
        for size in [1, 2, 7, CHOLESKY_BLOCK_SIZE, 2 * CHOLESKY_BLOCK_SIZE + 5] {
            let columns = Mat::from_fn(size + 9, size, |_, _| rng.f32() - 0.5);
            let (matrix, weights) = (columns.transpose() * &columns, Vec::from_iter((0..size).map(|_| rng.f32())));
            let mut factor = matrix.clone();
            let order = factor_pivoted_cholesky(&mut factor, weights.clone());
            let lower = Mat::from_fn(size, size, |i, j| if i >= j { factor[(i, j)] } else { 0.0 });
            let permuted_matrix = Mat::from_fn(size, size, |i, j| matrix[(order[i], order[j])]);
            assert!((&lower * lower.transpose() - permuted_matrix).norm_max() < 1e-4);
            assert!((0..size).all(|k| matrix[(k, k)] * weights[k] >= matrix[(order[0], order[0])] * weights[order[0]]));
        }
    }
}
