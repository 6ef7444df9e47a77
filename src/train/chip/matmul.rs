//! The matrix product of a convolution and of both of its gradients.
//!
//! The left operand is never materialised. Each entry is read from an image at the sum of a row offset and a column
//! offset, so swapping the two offset tables transposes it.

use std::slice::ChunksExact;

use fearless_simd::{Level, dispatch, prelude::*};

/// The maximum rows and columns in a block of the left operand, which then fits in the L1 cache.
const BLOCK_SIZE: usize = 192;

/// The matrix of `values[row_offsets[i] + column_offsets[k]]`.
#[derive(Clone, Copy)]
pub(crate) struct IndirectMatrix<'a> {
    pub(crate) values: &'a [f32],
    pub(crate) row_offsets: &'a [u32],
    pub(crate) column_offsets: &'a [u32],
}

/// Adds row i of `left` · `right` to `sums` at `output_offsets[i]`. `right` is row-major, and `width` is a multiple of 16.
pub(crate) fn accumulate_product(
    left: IndirectMatrix<'_>,
    right: &[f32],
    width: usize,
    sums: &mut [f32],
    output_offsets: &[u32],
) {
    dispatch!(Level::new(), simd => accumulate_blocks(simd, left, right, width, sums, output_offsets));
}

#[inline(always)]
fn accumulate_blocks<S: Simd>(
    simd: S,
    left: IndirectMatrix<'_>,
    right: &[f32],
    width: usize,
    sums: &mut [f32],
    output_offsets: &[u32],
) {
    let lane_count = S::f32s::LEN;
    let depth = left.column_offsets.len().div_ceil(left.column_offsets.len().div_ceil(BLOCK_SIZE));
    for (row_offsets, output_offsets) in
        left.row_offsets.chunks(BLOCK_SIZE).zip(output_offsets[..left.row_offsets.len()].chunks(BLOCK_SIZE))
    {
        for (column_offsets, right) in left.column_offsets.chunks(depth).zip(right.chunks(depth * width)) {
            let left = IndirectMatrix { row_offsets, column_offsets, ..left };
            for first_column in (0..width).step_by(2 * lane_count) {
                let right = (right.chunks_exact(width), first_column);
                let sums = &mut sums[first_column..];
                // Only instruction sets with 512-bit vectors are guaranteed to have 32 registers.
                match (width - first_column > lane_count, lane_count) {
                    (false, _) => accumulate_panel::<S, 8, 1>(simd, left, right, sums, output_offsets),
                    (true, 16) => accumulate_panel::<S, 8, 2>(simd, left, right, sums, output_offsets),
                    (true, _) => accumulate_panel::<S, 6, 2>(simd, left, right, sums, output_offsets),
                }
            }
        }
    }
}

/// Accumulates a panel of `VECTORS` SIMD vectors of columns, starting at `first_column` of `right`.
#[inline(always)]
fn accumulate_panel<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    left: IndirectMatrix<'_>,
    (right, first_column): (ChunksExact<'_, f32>, usize),
    sums: &mut [f32],
    output_offsets: &[u32],
) {
    let lane_count = S::f32s::LEN;
    let row_span = left.column_offsets.iter().fold(0, |maximum, &column| maximum.max(column as usize)) + 1;
    for (row_offsets, output_offsets) in left.row_offsets.chunks(ROWS).zip(output_offsets.chunks(ROWS)) {
        // Slices of equal length share one bounds check. Excess rows repeat the last row, and are not stored.
        let mut left_rows = [left.values; ROWS];
        for (row, left_row) in left_rows.iter_mut().enumerate() {
            *left_row = &left.values[row_offsets[row.min(row_offsets.len() - 1)] as usize..][..row_span];
        }
        let mut accumulators = [[S::f32s::splat(simd, 0.0); VECTORS]; ROWS];
        for (&column, right) in left.column_offsets.iter().zip(right.clone()) {
            let right = &right[first_column..][..VECTORS * lane_count];
            for (accumulators, left_row) in accumulators.iter_mut().zip(left_rows) {
                let entry = S::f32s::splat(simd, left_row[column as usize]);
                for (accumulator, right) in accumulators.iter_mut().zip(right.chunks_exact(lane_count)) {
                    *accumulator = entry.mul_add(S::f32s::from_slice(simd, right), *accumulator);
                }
            }
        }
        for (row, accumulators) in accumulators.into_iter().enumerate() {
            let Some(&offset) = output_offsets.get(row) else { break };
            let sums = &mut sums[offset as usize..][..VECTORS * lane_count];
            for (accumulator, sums) in accumulators.into_iter().zip(sums.chunks_exact_mut(lane_count)) {
                (S::f32s::from_slice(simd, sums) + accumulator).store_slice(sums);
            }
        }
    }
}
