//! The union of a layer's shapes: its boundary, and its connected nets.

pub(crate) mod pairs;

use petgraph::unionfind::UnionFind;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::pairs::evaluate_nearby_pairs;
use super::edges::{Edge, EdgeSide, IndexedEdges};
use super::flatten::{CanonicalRing, RingInstance, flatten_layer};
use super::gds::GdsLayer;
use super::gds::Library;
use super::shape::{BoundarySegments, LayerShape};
use super::tree::PackedRTree;
use super::work_budget::{WORK_PER_STORED_ITEM, WorkBudget};
use super::{Point, Rect};
use crate::base::error::Result;

/// The merged geometry of one layer, stored as instances of distinct shapes.
#[derive(Default)]
pub(crate) struct LayerRegion {
    pub(super) shapes: Vec<LayerShape>,
    /// The distinct shape boundaries that remain after removing the segments that neighbouring shapes cover.
    pub(super) outlines: Vec<IndexedEdges>,
    pub(super) instances: Vec<ShapeInstance>,
    /// The spatial index of the instances' bounding boxes.
    pub(super) tree: PackedRTree,
    net_count: usize,
}

/// A shape at one position in the layout.
pub(super) struct ShapeInstance {
    pub(crate) shape_index: u32,
    pub(crate) outline_index: u32,
    pub(crate) net_index: u32,
    pub(crate) position: Point,
}

/// The bounding box of an area that two nets on different layers share.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NetOverlap {
    pub(crate) net_indices: [usize; 2],
    pub(crate) bounds: Rect,
}

impl LayerRegion {
    /// Flattens and merges `layer` of the largest top cell.
    pub(crate) fn from_layer(library: &Library, layer: GdsLayer) -> Result<Self> {
        let (rings, instances) = flatten_layer(library, layer)?;
        Self::new(&rings, &instances).map_err(|error| error.at(format!("layer {layer}")))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.instances.is_empty()
    }

    pub(crate) fn bounds(&self) -> Rect {
        self.tree.bounds()
    }

    /// Returns the number of nets. Shapes that share a point belong to one net, and net indices start at 0.
    pub(crate) fn net_count(&self) -> usize {
        self.net_count
    }

    /// Returns the index of the net that contains `point`, boundary included.
    pub(crate) fn find_net_at(&self, point: Point) -> Option<usize> {
        let mut net_index = None;
        self.tree.visit_intersecting(Rect::from_points([point]), |index| {
            let instance = &self.instances[index];
            let (ring, local_point) = (&self.shape(instance).ring, point - instance.position);
            let mut contains_point = ring
                .has_interior_on_side(Edge { from: local_point, to: local_point + Point::new(1, 0) }, EdgeSide::Left);
            ring.visit_intersecting(Rect::from_points([local_point]), |_, edge| {
                contains_point |= edge.orientation(local_point) == 0
            });
            net_index = net_index.or(contains_point.then_some(instance.net_index as usize));
        });
        net_index
    }

    /// Returns one self-intersection point for each self-intersecting polygon.
    pub(crate) fn find_self_intersections(&self) -> impl Iterator<Item = Point> {
        self.instances.iter().filter_map(|instance| Some(self.shape(instance).self_intersection? + instance.position))
    }

    /// Returns one overlap for each pair of overlapping shapes of `self` and `other`.
    pub(crate) fn find_overlaps(&self, other: &Self) -> Result<Vec<NetOverlap>> {
        let mut overlaps = Vec::new();
        evaluate_nearby_pairs(
            [self, other],
            0,
            |instance| instance.shape_index,
            |(a, b, offset), budget| self.shapes[a].compute_overlap_bounds(&other.shapes[b], offset, budget),
            |[a, b], _, shared_bounds| {
                let (a, b) = (&self.instances[a], &other.instances[b]);
                overlaps.push(NetOverlap {
                    net_indices: [a.net_index as usize, b.net_index as usize],
                    bounds: shared_bounds.translated(a.position),
                });
                Ok(())
            },
        )?;
        Ok(overlaps)
    }

    /// Returns one point on each net that is not entirely inside `outer`.
    pub(crate) fn find_unenclosed_points(&self, outer: &Self) -> Result<Vec<Point>> {
        let budget = WorkBudget::for_items(self.instances.len() + outer.instances.len() + self.distinct_edge_count());
        let find_outside_point = |instance: &ShapeInstance| {
            let shape = self.shape(instance);
            let Some(first_edge) = shape.boundary().first() else { return Ok(None) };
            // A shape is inside if part of its first edge is inside and the outer boundary does not pass through it.
            let (mut starts_inside, mut crossing_segment, mut work_units) = (false, None, 0);
            outer.tree.visit_intersecting(self.instance_bounds(instance), |index| {
                let outer_instance = &outer.instances[index];
                let offset = instance.position - outer_instance.position;
                work_units += outer.shape(outer_instance).ring.visit_adjacent_segments(
                    first_edge.translated(offset),
                    EdgeSide::Left,
                    |_| starts_inside = true,
                );
                outer.outline(outer_instance).visit_intersecting(shape.ring.bounds.translated(offset), |_, edge| {
                    if crossing_segment.is_none() {
                        work_units +=
                            shape.ring.visit_adjacent_segments(edge.translated(-offset), EdgeSide::Right, |segment| {
                                crossing_segment = Some(segment)
                            });
                    }
                });
            });
            budget.consume(work_units)?;
            let outside_edge = crossing_segment.or((!starts_inside).then_some(*first_edge));
            Ok(outside_edge.map(|edge| (instance.net_index, edge.bounds().centre() + instance.position)))
        };
        let outside_points = self
            .instances
            .par_iter()
            .with_min_len(1024)
            .filter_map(|instance| find_outside_point(instance).transpose());
        let mut outside_points: Vec<_> = outside_points.collect::<Result<_>>()?;
        outside_points.sort_unstable();
        outside_points.dedup_by_key(|&mut (net_index, _)| net_index);
        Ok(outside_points.into_iter().map(|(_, point)| point).collect())
    }

    /// Returns the horizontal and vertical edges of `length` of the shapes as drawn, before merging.
    pub(crate) fn find_drawn_edges(&self, length: i64) -> Vec<Edge> {
        let is_match = |edge: &&Edge| {
            edge.vector().x * edge.vector().y == 0 && (edge.vector().x + edge.vector().y).abs() == length
        };
        let edges_by_shape: Vec<Vec<_>> =
            self.shapes.iter().map(|shape| shape.ring.iter().filter(is_match).collect()).collect();
        self.instances
            .iter()
            .flat_map(|instance| {
                edges_by_shape[instance.shape_index as usize].iter().map(|edge| edge.translated(instance.position))
            })
            .collect()
    }

    /// Returns a copy without the shapes that are entirely inside a rectangle of `cleared`, and with the rectangles
    /// `added`.
    pub(crate) fn with_replaced_shapes(&self, cleared: &[Rect], added: &[Rect]) -> Result<Self> {
        let build_ring = |points| CanonicalRing { points, is_from_path: false };
        let collect_points = |shape: &LayerShape| shape.ring.iter().map(|edge| edge.from).collect();
        let mut rings: Vec<_> = self.shapes.iter().map(collect_points).map(build_ring).collect();
        let (tree, mut instances, mut ring_indices_by_size) =
            (PackedRTree::new(cleared), Vec::new(), FxHashMap::default());
        for instance in &self.instances {
            let (bounds, mut is_cleared) = (self.instance_bounds(instance), false);
            tree.visit_intersecting(bounds, |index| is_cleared |= cleared[index].contains(bounds));
            instances.extend((!is_cleared).then_some((instance.shape_index, instance.position)));
        }
        for rect in added {
            let ring_index = ring_indices_by_size.entry(rect.size()).or_insert_with(|| {
                rings.push(build_ring(rect.translated(-rect.min).corners().to_vec()));
                rings.len() as u32 - 1
            });
            instances.push((*ring_index, rect.min));
        }
        instances.sort_unstable();
        instances.dedup();
        Self::new(&rings, &instances)
    }

    fn new(rings: &[CanonicalRing], ring_instances: &[RingInstance]) -> Result<Self> {
        let budget = WorkBudget::for_items(rings.iter().map(|ring| ring.points.len()).sum());
        let shapes = rings.par_iter().map(|ring| LayerShape::new(ring, &budget)).collect::<Result<_>>()?;
        let instances = ring_instances
            .iter()
            .map(|&(shape_index, position)| ShapeInstance { shape_index, outline_index: 0, net_index: 0, position })
            .collect();
        let mut region = Self { shapes, instances, ..Self::default() };
        region.tree = PackedRTree::new(
            &region.instances.iter().map(|instance| region.instance_bounds(instance)).collect::<Vec<_>>(),
        );
        region.merge_instances()?;
        Ok(region)
    }

    pub(super) fn shape(&self, instance: &ShapeInstance) -> &LayerShape {
        &self.shapes[instance.shape_index as usize]
    }

    pub(super) fn outline(&self, instance: &ShapeInstance) -> &IndexedEdges {
        &self.outlines[instance.outline_index as usize]
    }

    /// Returns the bounding box of `instance` in chip coordinates.
    pub(super) fn instance_bounds(&self, instance: &ShapeInstance) -> Rect {
        self.shape(instance).ring.bounds.translated(instance.position)
    }

    /// Returns the total number of edges of the distinct shapes.
    pub(super) fn distinct_edge_count(&self) -> usize {
        self.shapes.iter().map(|shape| shape.ring.len()).sum()
    }

    /// Assigns each instance its net and its outline.
    fn merge_instances(&mut self) -> Result<()> {
        let find_hidden_segments = |(a, b, offset), budget: &WorkBudget| -> Result<Option<[BoundarySegments; 2]>> {
            let [first, second]: [&LayerShape; 2] = [&self.shapes[a], &self.shapes[b]];
            if (a == b && offset == Point::default()) || !first.intersects(second, offset, budget)? {
                return Ok(None);
            }
            // Where two edges coincide and have the same direction, the first shape's edge is kept.
            let first_segments = first.find_adjacent_segments(second, offset, &[EdgeSide::Right], budget)?;
            Ok(Some([
                first_segments,
                second.find_adjacent_segments(first, -offset, &[EdgeSide::Right, EdgeSide::Left], budget)?,
            ]))
        };
        let (mut nets, mut contacts) = (UnionFind::<u32>::new(self.instances.len()), Vec::new());
        let record_contact = |[a, b]: [usize; 2], segment_list_index: usize, _: &_| {
            nets.union(a as u32, b as u32);
            contacts.extend([(a as u32, 2 * segment_list_index as u32), (b as u32, 2 * segment_list_index as u32 + 1)]);
            Ok(())
        };
        let hidden_segments = evaluate_nearby_pairs(
            [self, self],
            0,
            |instance| instance.shape_index,
            find_hidden_segments,
            record_contact,
        )?
        .into_flattened();

        // Equal segment lists share one index. Different neighbours often hide the same segments: for example, straight
        // waveguides of any length at the end of a bend.
        let mut first_indices = FxHashMap::default();
        let canonical_indices: Vec<u32> = (0..)
            .zip(&hidden_segments)
            .map(|(list_index, segments)| *first_indices.entry(segments).or_insert(list_index))
            .collect();
        contacts
            .iter_mut()
            .for_each(|(_, segment_list_index)| *segment_list_index = canonical_indices[*segment_list_index as usize]);
        contacts.par_sort_unstable();
        contacts.dedup();
        let (instance_indices, segment_list_indices): (Vec<u32>, Vec<u32>) = contacts.into_iter().unzip();
        let (mut outline_indices, mut cases, mut net_indices) =
            (FxHashMap::default(), Vec::new(), vec![None; self.instances.len()]);
        let mut start = 0;
        for (index, instance) in (0..).zip(&mut self.instances) {
            let end =
                start + instance_indices[start..].iter().take_while(|&&instance_index| instance_index == index).count();
            let case = (instance.shape_index, &segment_list_indices[start..end]);
            instance.outline_index = *outline_indices.entry(case).or_insert_with(|| {
                cases.push(case);
                cases.len() as u32 - 1
            });
            instance.net_index = *net_indices[nets.find_mut(index) as usize].get_or_insert_with(|| {
                self.net_count += 1;
                self.net_count as u32 - 1
            });
            start = end;
        }
        let edge_count: usize =
            cases.iter().map(|&(shape_index, _)| self.shapes[shape_index as usize].boundary().len()).sum();
        WorkBudget::for_items(self.distinct_edge_count()).consume(WORK_PER_STORED_ITEM / 4 * edge_count as u64)?;
        let build_outline = |&(shape_index, segment_list_indices): &(u32, &[u32])| {
            let segments = segment_list_indices
                .iter()
                .flat_map(|&segment_list_index| &hidden_segments[segment_list_index as usize]);
            self.shapes[shape_index as usize].build_outline(segments.copied().collect())
        };
        self.outlines = cases.par_iter().map(build_outline).collect();
        Ok(())
    }
}
