//! A net's boundary as closed rings.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Point;
use super::edges::{Edge, simplify_ring};
use super::region::LayerRegion;

/// Assembles the boundary of one net at a time, so that only that boundary is in memory.
pub(crate) struct NetBoundaries<'a> {
    region: &'a LayerRegion,
    /// The instance indices of each net.
    net_instances: Vec<Vec<u32>>,
    /// For each outline, the index ranges of its chains of consecutively connected edges.
    chains: Vec<Vec<Range<usize>>>,
}

impl<'a> NetBoundaries<'a> {
    pub(crate) fn new(region: &'a LayerRegion) -> Self {
        let mut net_instances = vec![Vec::new(); region.net_count()];
        (0..)
            .zip(&region.instances)
            .for_each(|(index, instance)| net_instances[instance.net_index as usize].push(index));
        let find_chains = |outline: &[Edge]| {
            let lengths = outline.chunk_by(|a, b| a.to == b.from).map(<[_]>::len);
            lengths.scan(0, |start, length| Some(std::mem::replace(start, *start + length)..*start)).collect()
        };
        Self { region, net_instances, chains: region.outlines.iter().map(|outline| find_chains(outline)).collect() }
    }

    /// Returns the closed rings that bound a net. They have the interior on the left and no redundant vertex, so they
    /// do not depend on how the net is divided into shapes.
    pub(crate) fn assemble_rings(&self, net_index: usize) -> Vec<Vec<Point>> {
        let instances = self.net_instances[net_index].iter().map(|&index| &self.region.instances[index as usize]);
        let chains: Vec<(&[Edge], Point)> = instances
            .flat_map(|instance| {
                let ranges = self.chains[instance.outline_index as usize].iter();
                ranges.map(|range| (&self.region.outline(instance)[range.clone()], instance.position))
            })
            .collect();
        // Chains that start at one point form a linked list.
        let mut chain_by_start = FxHashMap::default();
        let next_chain_indices: Vec<_> = (0..)
            .zip(&chains)
            .map(|(index, (edges, position))| chain_by_start.insert(edges[0].from + *position, index))
            .collect();
        let mut pop_chain = |point: Point| {
            let index: usize = chain_by_start.remove(&point)?;
            chain_by_start.extend(next_chain_indices[index].map(|next_index| (point, next_index)));
            Some(chains[index])
        };
        let mut rings = Vec::new();
        for (edges, position) in &chains {
            let (mut ring, mut end) = (Vec::new(), edges[0].from + *position);
            while let Some((edges, position)) = pop_chain(end) {
                ring.extend(edges.iter().map(|edge| edge.from + position));
                end = edges[edges.len() - 1].to + position;
            }
            simplify_ring(&mut ring);
            rings.extend((ring.len() >= 3).then_some(ring));
        }
        rings
    }
}
