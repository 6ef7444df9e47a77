//! Assigns each tile to a physical core.
//!
//! Assumes that each optical segment holds `mesh`, `attenuator`, `mesh`, or a single `mesh`. Replaces those ops with
//! one `core` op, which holds the phase of every heater.

use std::collections::HashMap;
use std::ops::Range;

use rayon::prelude::*;

use crate::base::error::{Error, Result, bail};
use crate::ir::{Graph, HeaterSettings, LayerPrograms, NodeId, Op, OpticalSegment, PerTile};
use crate::optics::mzi;

/// One layer's demand for cores.
#[derive(Debug, Clone, Copy)]
pub(super) struct CoreRequest {
    /// The number of tiles in the layer.
    pub(crate) tile_count: usize,
    /// Whether optical delay lines feed the layer.
    pub(crate) has_delay_lines: bool,
}

/// The cores to which a layer's tiles are assigned round-robin.
pub(super) struct CoreAllocation {
    /// The indices of the cores.
    pub(crate) cores: Range<usize>,
    /// The number of tiles of earlier layers that were assigned to `cores`.
    tile_offset: usize,
}

/// Maps every tile to a core. If `core_count` is `None`, each tile has a dedicated core. Otherwise each layer with
/// optical delay lines has one of the first cores to itself, and all other tiles share the remaining cores round-robin.
pub fn run(graph: &mut Graph, core_count: Option<usize>) -> Result<()> {
    // Cores are allocated in the topological order of the segments' first meshes.
    let segments = graph.find_optical_segments();
    let segments_by_first_stage: HashMap<NodeId, &OpticalSegment> =
        segments.iter().filter_map(|segment| Some((*segment.stages.first()?, segment))).collect();
    let build_request = |node_id: NodeId| {
        let (segment, Op::Mesh(_, phases)) = (*segments_by_first_stage.get(&node_id)?, &graph[node_id].op) else {
            return None;
        };
        Some((
            segment,
            CoreRequest {
                tile_count: phases.tile_count(),
                has_delay_lines: graph[segment.get_feed(graph)].op.is_delay_line(),
            },
        ))
    };
    let (segments, requests): (Vec<_>, Vec<_>) =
        graph.topological_order().into_iter().filter_map(build_request).unzip();
    let allocations = allocate_cores(&requests, core_count)
        .ok_or_else(|| Error::new("delay lines leave no core for the other layers"))?;
    for (OpticalSegment { modulate, stages, .. }, CoreAllocation { cores, tile_offset }) in
        segments.into_iter().zip(allocations)
    {
        let (kind, phases) = match Vec::from_iter(stages.iter().map(|&stage| &graph[stage].op))[..] {
            [Op::Mesh(kind, phases)] => (*kind, phases.clone()),
            [Op::Mesh(kind, v), Op::Attenuator(s), Op::Mesh(_, u)] => (*kind, assemble_heater_phases(v, s, u)),
            _ => bail!("an attenuator must lie between two meshes"),
        };
        let last_stage = stages[stages.len() - 1];
        let cores = (tile_offset..tile_offset + phases.tile_count())
            .map(|position| (cores.start + position % cores.len()) as u32)
            .collect();
        let programs = LayerPrograms { kind, cores, settings: HeaterSettings::Phases(phases), symbol_repeats: 1 };
        let core = graph.add_node(&graph[last_stage].name.clone(), Op::Core(programs), &[*modulate])?;
        graph.replace_node(last_stage, core);
    }
    graph.remove_unused_nodes();
    Ok(())
}

/// Returns the cores of each layer, as [`run`] assigns them, or `None` if delay lines leave no core for some layer.
pub(super) fn allocate_cores(
    requests: &[CoreRequest],
    shared_core_count: Option<usize>,
) -> Option<Vec<CoreAllocation>> {
    let reserved_core_count = requests.iter().filter(|request| request.has_delay_lines).count();
    let pooled_tile_count: usize =
        requests.iter().filter(|request| !request.has_delay_lines).map(|request| request.tile_count).sum();
    let (mut dedicated_core_count, mut tile_offset) = (0, 0);
    let allocate_layer = |request: &CoreRequest| match shared_core_count {
        Some(core_count) if !request.has_delay_lines => {
            let pool = reserved_core_count..core_count.min(reserved_core_count + pooled_tile_count);
            tile_offset += request.tile_count;
            (!pool.is_empty()).then_some(CoreAllocation { cores: pool, tile_offset: tile_offset - request.tile_count })
        }
        _ => {
            let first_core = dedicated_core_count;
            dedicated_core_count += if shared_core_count.is_some() { 1 } else { request.tile_count };
            Some(CoreAllocation { cores: first_core..dedicated_core_count, tile_offset: 0 })
        }
    };
    requests.iter().map(allocate_layer).collect()
}

/// Returns the phases of all heaters of a core, from the meshes `v` and `u` and the attenuator magnitudes `s`.
fn assemble_heater_phases(v: &PerTile<f64>, s: &PerTile<f64>, u: &PerTile<f64>) -> PerTile<f64> {
    let mut phases = PerTile::filled(s.tile_count(), v.width + s.width + u.width, 0.0);
    phases.par_tiles_mut().enumerate().for_each(|(tile_index, phases)| {
        let (v_phases, remaining_phases) = phases.split_at_mut(v.width);
        let (thetas, u_phases) = remaining_phases.split_at_mut(s.width);
        v_phases.copy_from_slice(v.tile(tile_index));
        u_phases.copy_from_slice(u.tile(tile_index));
        // An attenuator also shifts the phase, which the preceding `out` shifter cancels.
        for ((output_phase, theta), &magnitude) in
            v_phases[v.width - s.width..].iter_mut().zip(thetas).zip(s.tile(tile_index))
        {
            let (attenuator_theta, phase_shift) = mzi::solve_attenuator_phase(magnitude);
            (*theta, *output_phase) = (attenuator_theta, mzi::wrap_phase(*output_phase - phase_shift));
        }
    });
    phases
}
