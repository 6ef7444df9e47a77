//! Reduces each layer to a sample of its tiles, so that a design's power can be estimated without choosing all codes.
//!
//! Assumes `core` ops that hold phases. After restoring, every tile has codes, but only the sampled tiles' are correct.

use std::collections::BTreeMap;

use crate::base::error::{Result, bail};
use crate::base::random::derive_seed;
use crate::ir::{Graph, HeaterSettings, LayerPrograms, ModeAssignments, NodeId, Op, PerTile, ValueType};

/// The maximum sample size among a layer's tiles with equal counts of used rows and columns, and so of idle heaters.
const MAX_SAMPLES_PER_SHAPE: usize = 8;

/// The tiles that sampling removed from a graph, by layer.
pub(crate) struct RemovedTiles(Vec<SavedLayer>);

/// The complete tile assignment of one layer, saved before sampling.
struct SavedLayer {
    /// The layer's `modulate`, `core` and `detect` ops.
    nodes: [NodeId; 3],
    columns: ModeAssignments,
    rows: ModeAssignments,
    cores: Vec<u32>,
    /// For each tile, the index within the sample of the tile that represents it.
    representative_indices: Vec<usize>,
}

/// Removes all but the sampled tiles from `graph`, and returns what is needed to restore them.
pub(crate) fn retain_sampled_tiles(graph: &mut Graph) -> Result<RemovedTiles> {
    let save_layer = |layer: &crate::ir::OpticalLayer<'_>| {
        let (sampled_tiles, representative_indices) = choose_sampled_tiles(layer.rows, layer.columns);
        let nodes = [layer.modulate, layer.core, layer.detect];
        let (columns, rows, cores) = (layer.columns.clone(), layer.rows.clone(), layer.cores.to_vec());
        (SavedLayer { nodes, columns, rows, cores, representative_indices }, sampled_tiles)
    };
    let layers = Vec::from_iter(graph.mapped_layers()?.iter().map(save_layer));
    for (SavedLayer { nodes, columns, rows, cores, .. }, sampled_tiles) in &layers {
        replace_tiles(
            graph,
            *nodes,
            [columns, rows].map(|assignments| assignments.select_tiles(sampled_tiles)),
            gather_tile_values(cores, 1, sampled_tiles),
            sampled_tiles,
        )?;
    }
    Ok(RemovedTiles(layers.into_iter().map(|(layer, _)| layer).collect()))
}

impl RemovedTiles {
    /// Restores every tile, with the codes of its representative.
    pub(crate) fn restore_tiles(self, graph: &mut Graph) -> Result<()> {
        self.0.into_iter().try_for_each(|layer| {
            replace_tiles(graph, layer.nodes, [layer.columns, layer.rows], layer.cores, &layer.representative_indices)
        })
    }
}

/// Returns the indices of the sampled tiles and, for every tile, the index within the sample of its representative.
fn choose_sampled_tiles(rows: &ModeAssignments, columns: &ModeAssignments) -> (Vec<usize>, Vec<usize>) {
    let mut tiles_by_shape = BTreeMap::<_, Vec<usize>>::new();
    for tile_index in 0..rows.tile_count() {
        tiles_by_shape
            .entry([rows, columns].map(|assignments| assignments.tile(tile_index).0.iter().flatten().count()))
            .or_default()
            .push(tile_index);
    }
    let (mut sampled_tiles, mut representative_indices) = (Vec::new(), vec![0; rows.tile_count()]);
    for mut tiles in tiles_by_shape.into_values() {
        tiles.sort_by_cached_key(|&tile_index| derive_seed(0, [tile_index]));
        (0..).zip(&tiles).for_each(|(rank, &tile_index)| {
            representative_indices[tile_index] = sampled_tiles.len() + rank % MAX_SAMPLES_PER_SHAPE
        });
        sampled_tiles.extend(tiles.into_iter().take(MAX_SAMPLES_PER_SHAPE));
    }
    (sampled_tiles, representative_indices)
}

/// Replaces the tiles of the layer with the ops `nodes`. New tile k copies the settings of current tile `sources[k]`.
fn replace_tiles(
    graph: &mut Graph,
    nodes: [NodeId; 3],
    assignments: [ModeAssignments; 2],
    cores: Vec<u32>,
    sources: &[usize],
) -> Result<()> {
    let ([modulate, core, detect], [columns, new_rows]) = (nodes, assignments);
    let Op::Core(LayerPrograms { cores: old_cores, settings, .. }) = &mut graph[core].op else {
        bail!("a `core` must lie between `modulate` and `detect`");
    };
    match settings {
        HeaterSettings::Phases(PerTile { width, values }) => *values = gather_tile_values(values, *width, sources),
        HeaterSettings::Codes { codes: PerTile { width, values }, .. } => {
            *values = gather_tile_values(values, *width, sources)
        }
    }
    *old_cores = cores;
    graph[modulate].op = Op::Modulate(columns);
    if let Op::Detect { rows, .. } = &mut graph[detect].op {
        *rows = new_rows;
    }
    for node_id in [modulate, core] {
        if let ValueType::Light { tile_count, .. } = &mut graph[node_id].value_type {
            *tile_count = sources.len();
        }
    }
    Ok(())
}

/// Returns the concatenation of the `width` entries of `values` that belong to each of `tile_indices`.
fn gather_tile_values<T: Copy>(values: &[T], width: usize, tile_indices: &[usize]) -> Vec<T> {
    Vec::from_iter(tile_indices.iter().map(|tile_index| &values[tile_index * width..][..width])).concat()
}
