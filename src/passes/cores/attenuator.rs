//! Lowers layers to the phases of an attenuator core's balanced pairs.
//!
//! The `balance` pass replaces each `tiles` op, which must feed `detect`, with a `mesh` op. It moves the largest
//! magnitude of each row into the row's gain. In each pair, the attenuator that matches the weight's sign has a power
//! transmission of |weight|, and the other has 0.

use rayon::prelude::*;

use super::lowering::{CoreLowering, PassRunner};
use crate::base::error::Result;
use crate::ir::{Graph, Op, PerTile};
use crate::optics::{MeshKind, mzi};
use crate::passes::svd::{get_row_gains_mut, normalise_into_gains};
use crate::passes::tile;

/// The lowering for attenuator cores.
pub(crate) struct AttenuatorLowering;

impl CoreLowering for AttenuatorLowering {
    fn lower_layers(&self, kind: MeshKind, mode_count: usize, apply_pass: PassRunner<'_>) -> Result<()> {
        apply_pass("tile", &|graph| tile::run(graph, mode_count))?;
        apply_pass("balance", &|graph| balance_tiles(graph, kind))
    }
}

/// Lowers every `tiles` op in `graph` to the phases of an attenuator core.
fn balance_tiles(graph: &mut Graph, kind: MeshKind) -> Result<()> {
    for node_id in graph.topological_order() {
        let Op::Tiles(matrices) = &mut graph[node_id].op else { continue };
        let PerTile { width, values: mut weights } = std::mem::take(matrices);
        normalise_into_gains(&mut weights, width.isqrt(), get_row_gains_mut(graph, node_id)?, 1);
        let compute_pair_phases = |weight: f64| {
            [weight, -weight].map(|transmission| mzi::solve_attenuator_phase(transmission.max(0.0).sqrt()).0)
        };
        let values = weights.into_par_iter().map(compute_pair_phases).collect::<Vec<_>>().into_flattened();
        graph[node_id].op = Op::Mesh(kind, PerTile { width: 2 * width, values });
    }
    Ok(())
}
