//! Lowers layers to butterflies. The `fourier` pass factors each circulant tile as an inverse FFT, its spectrum and an
//! FFT.
//!
//! Assumes that `tiles` feeds `detect`, and holds circulants with rows and columns in bit-reversed order. Replaces
//! `tiles` with `mesh`, `attenuator`, `mesh`. The spectrum's phases are added to the first mesh's output shifters, and
//! its largest magnitude is moved into the row gains.

use num_complex::Complex64;
use rayon::prelude::*;

use super::lowering::{CoreLowering, PassRunner};
use crate::base::error::Result;
use crate::ir::{Graph, Op, PerTile};
use crate::optics::cores::butterfly;
use crate::optics::{MeshKind, mzi};
use crate::passes::circulant;
use crate::passes::svd::{get_row_gains_mut, normalise_into_gains};

/// The lowering for butterfly cores.
pub(crate) struct ButterflyLowering;

impl CoreLowering for ButterflyLowering {
    fn default_mode_count(&self, graph: &Graph) -> usize {
        circulant::default_mode_count(graph)
    }

    fn lower_layers(&self, kind: MeshKind, mode_count: usize, apply_pass: PassRunner<'_>) -> Result<()> {
        apply_pass("circulant", &|graph| circulant::run(graph, mode_count))?;
        apply_pass("fourier", &|graph| factor_circulants(graph, kind))
    }
}

/// Lowers every `tiles` op in `graph` to two butterflies and a column of attenuators.
fn factor_circulants(graph: &mut Graph, kind: MeshKind) -> Result<()> {
    for node_id in graph.topological_order() {
        let Op::Tiles(matrices) = &graph[node_id].op else { continue };
        let (tile_count, mode_count) = (matrices.tile_count(), matrices.width.isqrt());
        butterfly::validate_mode_count(mode_count)?;
        let [mut v, u] = [false, true].map(|is_inverse| {
            let phases = butterfly::compute_phases(mode_count, is_inverse);
            PerTile { width: phases.len(), values: phases.repeat(tile_count) }
        });
        let mut s = PerTile::filled(tile_count, mode_count, 0.0);
        let compute_twiddle =
            |step: usize| mzi::compute_phasor(-std::f64::consts::TAU * step as f64 / mode_count as f64);
        let (twiddles, reversed_indices): (Vec<_>, Vec<_>) =
            (0..mode_count).map(|k| (compute_twiddle(k), butterfly::reverse_bits(k, mode_count))).unzip();
        let factor_tile = |(matrix, phases, magnitudes): (&[f64], &mut [f64], &mut [f64])| {
            let output_phases = phases.iter_mut().rev().take(mode_count).rev();
            for ((output_phase, magnitude), frequency) in output_phases.zip(magnitudes).zip(&reversed_indices) {
                let first_column = matrix.iter().step_by(mode_count).zip(&reversed_indices);
                let eigenvalue: Complex64 =
                    first_column.map(|(entry, row)| twiddles[frequency * row % mode_count] * entry).sum();
                (*output_phase, *magnitude) = (
                    mzi::wrap_phase(*output_phase + libm::atan2(eigenvalue.im, eigenvalue.re)),
                    eigenvalue.norm_sqr().sqrt(),
                );
            }
        };
        (matrices.values.par_chunks(matrices.width), v.par_tiles_mut(), s.par_tiles_mut())
            .into_par_iter()
            .for_each(factor_tile);
        normalise_into_gains(&mut s.values, mode_count, get_row_gains_mut(graph, node_id)?, mode_count);
        graph.expand_node(node_id, [Op::Mesh(kind, v), Op::Attenuator(s), Op::Mesh(kind, u)])?;
    }
    Ok(())
}
