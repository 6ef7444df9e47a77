//! Factors each tile as U · diag(s) · Vᵀ.
//!
//! Assumes that `tiles` feeds `detect`. Replaces `tiles` with `unitary`, `attenuator`, `unitary`, and moves the
//! largest singular value into the row gains so that no attenuator needs gain.

mod jacobi;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::svd::{ComputeSvdVectors::Full, svd, svd_scratch};
use faer::{ColMut, MatMut, MatRef, Par};
use rayon::prelude::*;

use self::jacobi::{JacobiSvdBatch, LANE_COUNT};
use crate::base::error::{Error, Result, bail};
use crate::ir::{Graph, NodeId, Op, PerTile};

/// Replaces every `tiles` op in `graph` with its singular value decomposition.
pub fn run(graph: &mut Graph) -> Result<()> {
    for node_id in graph.topological_order() {
        let Op::Tiles(matrices) = &graph[node_id].op else { continue };
        let (tile_count, width, mode_count) = (matrices.tile_count(), matrices.width, matrices.width.isqrt());
        let [mut v, mut s, mut u] = [width, mode_count, width].map(|width| PerTile::filled(tile_count, width, 0.0));
        let allocate_scratch =
            || MemBuffer::new(svd_scratch::<f64>(mode_count, mode_count, Full, Full, Par::Seq, Default::default()));
        let [v_groups, s_groups, u_groups] =
            [&mut v, &mut s, &mut u].map(|factors| factors.values.par_chunks_mut(LANE_COUNT * factors.width));
        (matrices.values.par_chunks(LANE_COUNT * width), v_groups, s_groups, u_groups)
            .into_par_iter()
            .try_for_each_init(allocate_scratch, |scratch, (group, v, s, u)| {
                factor_group(group, [v, s, u], mode_count, MemStack::new(scratch))
            })
            .map_err(|error| error.at(format!("node `{}`", graph[node_id].name)))?;

        normalise_into_gains(&mut s.values, mode_count, get_row_gains_mut(graph, node_id)?, mode_count);
        graph.expand_node(node_id, [Op::Unitary(v), Op::Attenuator(s), Op::Unitary(u)])?;
    }
    Ok(())
}

/// Returns the row gains of the `detect` op that the `tiles` op at `tiles_id` feeds.
pub(super) fn get_row_gains_mut(graph: &mut Graph, tiles_id: NodeId) -> Result<&mut [f64]> {
    match graph.find_single_user(tiles_id).map(|detect_id| &mut graph[detect_id].op) {
        Some(Op::Detect { rows, .. }) => Ok(&mut rows.gains),
        _ => bail!("`tiles` must feed `detect`"),
    }
}

/// Divides each chunk of `values_per_chunk` values by its largest magnitude, and multiplies the corresponding chunk of
/// `gains_per_chunk` gains by that magnitude.
pub(super) fn normalise_into_gains(
    values: &mut [f64],
    values_per_chunk: usize,
    gains: &mut [f64],
    gains_per_chunk: usize,
) {
    for (values, gains) in values.chunks_mut(values_per_chunk).zip(gains.chunks_mut(gains_per_chunk)) {
        let max_magnitude = values.iter().map(|value| value.abs()).fold(f64::MIN_POSITIVE, f64::max);
        values.iter_mut().for_each(|value| *value /= max_magnitude);
        gains.iter_mut().for_each(|gain| *gain *= max_magnitude);
    }
}

/// Factors up to [`LANE_COUNT`] tiles. Small full-rank tiles use the batched Jacobi SVD, and all others use faer.
fn factor_group(matrices: &[f64], [v, s, u]: [&mut [f64]; 3], mode_count: usize, stack: &mut MemStack) -> Result<()> {
    let (entry_count, batch) =
        (mode_count * mode_count, (mode_count <= jacobi::MAX_MODES).then(|| JacobiSvdBatch::new(matrices, mode_count)));
    let factors = v.chunks_mut(entry_count).zip(s.chunks_mut(mode_count)).zip(u.chunks_mut(entry_count));
    for (lane, (matrix, ((v, s), u))) in matrices.chunks(entry_count).zip(factors).enumerate() {
        if !batch.as_ref().is_some_and(|batch| batch.write_factors(lane, v, s, u)) {
            factor_matrix(matrix, v, s, u, stack)?;
        }
    }
    Ok(())
}

/// Factors `matrix` with faer. Fills `s` with the singular values, `v` with Vᵀ and `u` with U, all matrices row-major.
fn factor_matrix(matrix: &[f64], v: &mut [f64], s: &mut [f64], u: &mut [f64], stack: &mut MemStack) -> Result<()> {
    let mode_count = s.len();
    let mut perturbed_matrix = matrix.to_vec();
    // The iteration can stall on exactly degenerate matrices, so retry with a perturbation far below any DAC step.
    for attempt in 0..4 {
        let result = svd(
            MatRef::from_row_major_slice(&perturbed_matrix, mode_count, mode_count),
            ColMut::from_slice_mut(s).as_diagonal_mut(),
            Some(MatMut::from_row_major_slice_mut(u, mode_count, mode_count)),
            Some(MatMut::from_column_major_slice_mut(v, mode_count, mode_count)),
            Par::Seq,
            stack,
            Default::default(),
        );
        if result.is_ok() && is_accurate_factorisation(matrix, v, s, u) {
            return Ok(());
        }
        for (k, entry) in perturbed_matrix.iter_mut().enumerate() {
            *entry += 1e-12 * libm::sin((k * k + attempt) as f64);
        }
    }
    Err(Error::new("a tile's singular value decomposition does not converge").hint("try another tile size"))
}

/// Returns whether U · diag(`s`) · Vᵀ equals `matrix` within 1e-10 in every entry.
fn is_accurate_factorisation(matrix: &[f64], v: &[f64], s: &[f64], u: &[f64]) -> bool {
    let mut residual = vec![0.0; s.len()];
    matrix.chunks(s.len()).zip(u.chunks(s.len())).all(|(row, u)| {
        residual.copy_from_slice(row);
        for ((u, s), v) in u.iter().zip(s).zip(v.chunks(s.len())) {
            residual.iter_mut().zip(v).for_each(|(entry, v)| *entry -= u * s * v);
        }
        residual.iter().all(|entry| entry.abs() < 1e-10)
    })
}
