//! The linearisation of a tile's residual with respect to selected heater phases and the row gains.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Col, Mat, MatRef, Par};

use super::objective::{AdjointFields, Candidate, TileObjective};

/// The residual of a candidate, and the derivatives of the tile's weighted outputs.
pub(crate) struct TileJacobian {
    /// One row per residual entry. One column per row gain (for its relative change), then one column per heater.
    pub(crate) matrix: Mat<f32>,
    pub(crate) residual: Col<f32>,
}

impl TileJacobian {
    /// Builds the Jacobian for `heaters` from the `adjoint_fields` that were recorded at `candidate`.
    pub(crate) fn new(
        objective: &TileObjective<'_>,
        candidate: &Candidate,
        adjoint_fields: &AdjointFields,
        heaters: &[usize],
    ) -> Self {
        let mode_count = objective.mode_count();
        let mut matrix = Mat::zeros(mode_count * mode_count, mode_count + heaters.len());
        for (mode, residual) in candidate.residual.chunks(mode_count).enumerate() {
            let entries = matrix.col_as_slice_mut(mode)[mode * mode_count..]
                .iter_mut()
                .zip(objective.iter_target_row(mode))
                .zip(residual);
            entries.for_each(|((entry, target), residual)| *entry = (target - residual) as f32);
        }
        for (column, &heater_index) in (mode_count..).zip(heaters) {
            let ((f_re, f_im), (b_re, b_im)) = (
                adjoint_fields.forward.get_components(heater_index, 0),
                adjoint_fields.backward.get_components(heater_index, 0),
            );
            for ((row, b_re), b_im) in matrix.col_as_slice_mut(column).chunks_exact_mut(mode_count).zip(b_re).zip(b_im)
            {
                row.iter_mut()
                    .zip(f_re)
                    .zip(f_im)
                    .for_each(|((entry, f_re), f_im)| *entry = -(b_re * f_im + b_im * f_re));
            }
        }
        Self {
            matrix,
            residual: Col::from_fn(mode_count * mode_count, |entry_index| candidate.residual[entry_index] as f32),
        }
    }
}

/// Adds the Gram matrix `factor` · `rows` · `rows`ᵀ to the lower triangle of `lower_triangle`.
pub(crate) fn add_gram_matrix(lower_triangle: faer::MatMut<'_, f32>, rows: MatRef<'_, f32>, factor: f32) {
    let rectangular = BlockStructure::Rectangular;
    matmul(
        lower_triangle,
        BlockStructure::TriangularLower,
        Accum::Add,
        rows,
        rectangular,
        rows.transpose(),
        rectangular,
        factor,
        Par::Seq,
    );
}
