//! One-sided Jacobi SVD (Hestenes) of eight small matrices at once, one in each SIMD lane.
//!
//! Pairs of rows are rotated until all are orthogonal: Uᵀ · A = diag(s) · Vᵀ. For a 16×16 matrix, a general routine is
//! limited by the latency of sequential square roots, which the SIMD lanes compute in parallel.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};

/// The number of matrices that are factored together.
pub(crate) const LANE_COUNT: usize = 8;
/// The maximum matrix size. Above it, the rows no longer fit in the cache and bidiagonalisation is cheaper.
pub(crate) const MAX_MODES: usize = 32;

const MAX_SWEEPS: usize = 16;
/// The squared cosine below which two rows are treated as orthogonal.
const ORTHOGONALITY_TOLERANCE: f64 = 1e-29;
/// The squared norm below which a row's direction is numerically unreliable. The rows of a tile are unit vectors.
const MIN_ROW_SQUARED_NORM: f64 = 1e-20;

/// The result of the Jacobi rotations for a batch of matrices.
pub(crate) struct JacobiSvdBatch {
    mode_count: usize,
    /// Each row of Uᵀ · A followed by the same row of Uᵀ, with one matrix per lane.
    rows: Vec<[f64; LANE_COUNT]>,
    /// By lane: 0 if the last sweep applied no rotation, and 1 otherwise.
    unconverged_mask: [f64; LANE_COUNT],
}

impl JacobiSvdBatch {
    /// Orthogonalises up to [`LANE_COUNT`] concatenated row-major `matrices` of `mode_count` × `mode_count` entries.
    pub(crate) fn new(matrices: &[f64], mode_count: usize) -> Self {
        let mut rows = vec![[0.0; LANE_COUNT]; 2 * mode_count * mode_count];
        for (row_index, row) in rows.chunks_mut(2 * mode_count).enumerate() {
            for (lane, matrix) in matrices.chunks(mode_count * mode_count).enumerate() {
                row.iter_mut()
                    .zip(&matrix[row_index * mode_count..][..mode_count])
                    .for_each(|(entry, &value)| entry[lane] = value);
            }
            row[mode_count + row_index] = [1.0; LANE_COUNT];
        }
        let unconverged_mask = dispatch!(Level::new(), simd => orthogonalise_rows(simd, &mut rows, mode_count));
        Self { mode_count, rows, unconverged_mask }
    }

    /// Writes Vᵀ, the descending singular values and U of the matrix in `lane` to `v`, `s` and `u`. Returns false if
    /// the iteration did not converge or the matrix is rank-deficient, which leaves V undetermined.
    pub(crate) fn write_factors(&self, lane: usize, v: &mut [f64], s: &mut [f64], u: &mut [f64]) -> bool {
        let compute_squared_norm =
            |row: &[[f64; LANE_COUNT]]| row[..self.mode_count].iter().map(|entry| entry[lane].powi(2)).sum::<f64>();
        let mut rows: Vec<_> =
            self.rows.chunks(2 * self.mode_count).map(|row| (compute_squared_norm(row), row)).collect();
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (row_index, (squared_norm, row)) in rows.iter().enumerate() {
            s[row_index] = squared_norm.sqrt();
            let (inverse, (scaled_v_row, u_column)) = (s[row_index].recip(), row.split_at(self.mode_count));
            v[row_index * self.mode_count..]
                .iter_mut()
                .zip(scaled_v_row)
                .for_each(|(value, entry)| *value = entry[lane] * inverse);
            u[row_index..]
                .iter_mut()
                .step_by(self.mode_count)
                .zip(u_column)
                .for_each(|(value, entry)| *value = entry[lane]);
        }
        self.unconverged_mask[lane] == 0.0 && rows.iter().all(|row| row.0 > MIN_ROW_SQUARED_NORM)
    }
}

/// Rotates pairs of `rows` until they are orthogonal, for at most [`MAX_SWEEPS`] sweeps. Returns 1 in each lane that
/// has not converged, and 0 in the others.
#[inline(always)]
fn orthogonalise_rows<S: Simd>(simd: S, rows: &mut [[f64; LANE_COUNT]], mode_count: usize) -> [f64; LANE_COUNT] {
    let (zero, one) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 1.0));
    let (mut unconverged_mask, mut rotations) = (one, Vec::with_capacity(mode_count));
    for _ in 0..MAX_SWEEPS {
        unconverged_mask = zero;
        // The pairs in a round are disjoint, so the CPU can pipeline their square roots.
        for round in 0..mode_count {
            rotations.clear();
            for (p, q) in (0..mode_count).map(|p| (p, (round + mode_count - p) % mode_count)).filter(|(p, q)| p < q) {
                let (mut p_squared_norm, mut q_squared_norm, mut dot_product) = (zero, zero, zero);
                for (a, b) in
                    rows[2 * mode_count * p..][..mode_count].iter().zip(&rows[2 * mode_count * q..][..mode_count])
                {
                    let (a, b) = (f64x8::from_slice(simd, a), f64x8::from_slice(simd, b));
                    (p_squared_norm, q_squared_norm, dot_product) =
                        (a.mul_add(a, p_squared_norm), b.mul_add(b, q_squared_norm), a.mul_add(b, dot_product));
                }
                let needs_rotation = (dot_product * dot_product)
                    .simd_gt(p_squared_norm * q_squared_norm * ORTHOGONALITY_TOLERANCE)
                    & p_squared_norm.min(q_squared_norm).simd_gt(MIN_ROW_SQUARED_NORM);
                if needs_rotation.any_true() {
                    let half_difference = (q_squared_norm - p_squared_norm) * 0.5;
                    let tangent = needs_rotation.select(
                        dot_product
                            / (half_difference
                                + half_difference
                                    .mul_add(half_difference, dot_product * dot_product)
                                    .sqrt()
                                    .copysign(half_difference)),
                        zero,
                    );
                    let cosine = one / tangent.mul_add(tangent, one).sqrt();
                    rotations.push((p, q, cosine, cosine * tangent));
                    unconverged_mask = needs_rotation.select(one, unconverged_mask);
                }
            }
            for &(p, q, cosine, sine) in &rotations {
                let (head, tail) = rows.split_at_mut(2 * mode_count * q);
                for (p_entry, q_entry) in head[2 * mode_count * p..][..2 * mode_count].iter_mut().zip(tail) {
                    let (a, b) = (f64x8::from_slice(simd, p_entry), f64x8::from_slice(simd, q_entry));
                    a.mul_add(cosine, -(b * sine)).store_slice(p_entry);
                    b.mul_add(cosine, a * sine).store_slice(q_entry);
                }
            }
        }
        if !unconverged_mask.simd_gt(zero).any_true() {
            break;
        }
    }
    unconverged_mask.to_array()
}

#[cfg(test)]
mod tests {
    use faer::{Mat, MatRef};

    use super::*;

    #[test]
    fn factors_are_orthogonal_and_agree_with_faer() {
        let mut rng = fastrand::Rng::with_seed(9);
        for mode_count in [1, 2, 3, 7, 16, MAX_MODES] {
            let mut matrices: Vec<f64> = (0..5 * mode_count * mode_count).map(|_| rng.f64() - 0.5).collect();
            matrices[..mode_count].fill(0.0);
            let batch = JacobiSvdBatch::new(&matrices, mode_count);
            for (lane, matrix) in matrices.chunks(mode_count * mode_count).enumerate() {
                let [mut v, mut s, mut u] =
                    [mode_count * mode_count, mode_count, mode_count * mode_count].map(|size| vec![0.0; size]);
                assert_eq!(
                    batch.write_factors(lane, &mut v, &mut s, &mut u),
                    lane > 0,
                    "only the matrix in lane 0 has a row of zeros"
                );
                if lane == 0 {
                    continue;
                }
                let [matrix, v, u] =
                    [matrix, &v, &u].map(|values| MatRef::from_row_major_slice(values, mode_count, mode_count));
                assert!(
                    s.iter()
                        .zip(matrix.singular_values().unwrap())
                        .all(|(actual, expected)| (actual - expected).abs() < 1e-13)
                );
                let (identity, diagonal) = (
                    Mat::<f64>::identity(mode_count, mode_count),
                    Mat::from_fn(mode_count, mode_count, |i, j| s[i] * f64::from(i == j)),
                );
                for residual in
                    [v * v.transpose() - &identity, u * u.transpose() - &identity, u * diagonal * v - matrix]
                {
                    assert!(residual.norm_max() < 1e-13);
                }
            }
        }
    }
}
