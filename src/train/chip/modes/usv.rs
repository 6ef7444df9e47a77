//! Tiles as the products U·Σ·V. The parameters are every tile's U, then every V, then every Σ's diagonal.
//!
//! All matrices are row-major, so a column-major view of one is its transpose.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use fastrand::Rng;
use rayon::prelude::*;

use super::sample_orthogonal_matrix;

/// The minimum number of matrix entries in a parallel task.
const MIN_TASK_ENTRY_COUNT: usize = 4096;

/// Returns the parameters of tiles whose entries have the standard deviation `deviation`.
pub(crate) fn initialise_parameters(size: usize, tile_count: usize, deviation: f64, rng: &mut Rng) -> Vec<f64> {
    let mut parameters = Vec::new();
    for _ in 0..2 * tile_count {
        parameters.extend(sample_orthogonal_matrix(size, rng).col_iter().flat_map(|column| column.iter().copied()));
    }
    parameters.resize(parameters.len() + tile_count * size, deviation * (size as f64).sqrt());
    parameters
}

pub(crate) fn compute_tiles(size: usize, parameters: &[f32]) -> Vec<f32> {
    let area = size * size;
    let mut tiles = vec![0.0; count_tiles(size, parameters) * area];
    let tasks = tiles.par_chunks_mut(area).enumerate().with_min_len(MIN_TASK_ENTRY_COUNT / area);
    tasks.for_each_init(Vec::new, |u_sigma, (index, tile)| {
        let [u, v, sigma] = select_factors(size, parameters, index);
        u_sigma.clear();
        u_sigma.extend_from_slice(u);
        scale_columns(u_sigma, sigma);
        multiply_into(tile, view_transposed(v, size), view_transposed(u_sigma, size));
    });
    tiles
}

/// With G a tile's gradient and A = G·Vᵀ, the gradients are A·Σ for U, (U·Σ)ᵀ·G for V, and diag(Uᵀ·A) for Σ.
pub(crate) fn backpropagate(size: usize, parameters: &[f32], tile_gradients: &[f32]) -> Vec<f32> {
    let area = size * size;
    let mut gradient = vec![0.0; parameters.len()];
    let (u_gradients, remainder) = gradient.split_at_mut(tile_gradients.len());
    let (v_gradients, sigma_gradients) = remainder.split_at_mut(tile_gradients.len());
    let tasks =
        (u_gradients.par_chunks_mut(area), v_gradients.par_chunks_mut(area), sigma_gradients.par_chunks_mut(size));
    let tasks = tasks.into_par_iter().enumerate().with_min_len(MIN_TASK_ENTRY_COUNT / area);
    tasks.for_each(|(index, (u_gradient, v_gradient, sigma_gradient))| {
        let [u, v, sigma] = select_factors(size, parameters, index);
        let g_transposed = view_transposed(&tile_gradients[index * area..][..area], size);
        // `u_gradient` holds U·Σ, then A, and then its final value.
        u_gradient.copy_from_slice(u);
        scale_columns(u_gradient, sigma);
        multiply_into(v_gradient, g_transposed, view_transposed(u_gradient, size).transpose());
        multiply_into(u_gradient, view_transposed(v, size).transpose(), g_transposed);
        for (a_row, u_row) in u_gradient.chunks(size).zip(u.chunks(size)) {
            sigma_gradient.iter_mut().zip(a_row).zip(u_row).for_each(|((sum, a), u)| *sum += a * u);
        }
        scale_columns(u_gradient, sigma);
    });
    gradient
}

/// Orthonormalises each factor's rows by the Gram–Schmidt process, which works for any size of optimiser step.
pub(crate) fn orthogonalise_factors(size: usize, factors: &mut [f32]) {
    factors.par_chunks_mut(size * size).with_min_len(16).for_each(|factor| {
        for row_index in 0..size {
            let (previous_rows, remaining_rows) = factor.split_at_mut(row_index * size);
            let row = &mut remaining_rows[..size];
            for previous_row in previous_rows.chunks(size) {
                let projection: f32 = row.iter().zip(previous_row).map(|(a, b)| a * b).sum();
                row.iter_mut().zip(previous_row).for_each(|(entry, previous)| *entry -= projection * previous);
            }
            let norm = row.iter().map(|entry| entry * entry).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
            row.iter_mut().for_each(|entry| *entry /= norm);
        }
    });
}

fn count_tiles(size: usize, parameters: &[f32]) -> usize {
    parameters.len() / ((2 * size + 1) * size)
}

/// Returns the U, V and diagonal of Σ of one tile.
fn select_factors(size: usize, parameters: &[f32], tile_index: usize) -> [&[f32]; 3] {
    let area = size * size;
    let tile_count = count_tiles(size, parameters);
    [
        &parameters[tile_index * area..][..area],
        &parameters[(tile_count + tile_index) * area..][..area],
        &parameters[2 * tile_count * area + tile_index * size..][..size],
    ]
}

fn scale_columns(matrix: &mut [f32], factors: &[f32]) {
    for row in matrix.chunks_mut(factors.len()) {
        row.iter_mut().zip(factors).for_each(|(entry, factor)| *entry *= factor);
    }
}

fn view_transposed(matrix: &[f32], size: usize) -> MatRef<'_, f32> {
    MatRef::from_column_major_slice(matrix, size, size)
}

/// Stores the transpose of `left · right` in the row-major `product`.
fn multiply_into(product: &mut [f32], left: MatRef<'_, f32>, right: MatRef<'_, f32>) {
    let product = MatMut::from_column_major_slice_mut(product, left.nrows(), right.ncols());
    matmul(product, Accum::Replace, left, right, 1.0, Par::Seq);
}
