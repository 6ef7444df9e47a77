//! Compares two regions, regardless of how each is divided into shapes.

use std::hash::{BuildHasher, RandomState};

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::edges::Edge;
use super::near::compute_segment_distance;
use super::region::{LayerRegion, ShapeInstance};
use super::{Point, Rect};

/// The tolerance for vertices that another tool created and rounded when it merged or split polygons.
const ROUNDING_TOLERANCE_NM: f64 = 1.5;

impl LayerRegion {
    /// Returns a point on each boundary edge that satisfies `is_relevant` and deviates from the boundary of `other`.
    /// Each edge is sampled at its midpoint and its end points.
    pub(crate) fn find_boundary_deviations(
        &self,
        other: &Self,
        is_relevant: impl Fn(Edge) -> bool + Sync,
    ) -> Vec<Point> {
        let hasher = RandomState::new();
        let [outline_hashes, other_outline_hashes] =
            [self, other].map(|region| Vec::from_iter(region.outlines.iter().map(|edges| hasher.hash_one(&edges[..]))));
        let other_instance_keys: FxHashSet<_> = other
            .instances
            .iter()
            .map(|instance| (other_outline_hashes[instance.outline_index as usize], instance.position))
            .collect();
        let find_deviation = |edge: Edge| {
            let ([x, y], [dx, dy]) = (edge.from.to_f64(), edge.vector().to_f64());
            let deviating_point = [0.5, 0.0, 1.0]
                .map(|t| [x + t * dx, y + t * dy])
                .into_iter()
                .find(|&point| !other.is_on_boundary(point));
            deviating_point.filter(|_| is_relevant(edge)).map(Point::from_rounded)
        };
        let is_unmatched = |instance: &&ShapeInstance| {
            !other_instance_keys.contains(&(outline_hashes[instance.outline_index as usize], instance.position))
        };
        let unmatched_instances = self.instances.par_iter().filter(is_unmatched);
        unmatched_instances
            .flat_map_iter(|instance| {
                self.outline(instance).iter().filter_map(|edge| find_deviation(edge.translated(instance.position)))
            })
            .collect()
    }

    /// Returns whether `edge` is inside the region, or less than `max_distance` from it.
    pub(crate) fn is_near_edge(&self, edge: Edge, max_distance: i64) -> bool {
        let to_segment = |edge: Edge| [edge.from.to_f64(), edge.to.to_f64()];
        let has_near_endpoint = |a: Edge, b: Edge| {
            to_segment(a)
                .into_iter()
                .any(|endpoint| compute_segment_distance(endpoint, to_segment(b)) < max_distance as f64)
        };
        self.has_matching_edge(edge.bounds().expanded(max_distance), |boundary_edge| {
            boundary_edge.intersects(edge)
                || has_near_endpoint(boundary_edge, edge)
                || has_near_endpoint(edge, boundary_edge)
        }) || self.find_net_at(edge.from).is_some()
    }

    /// Returns a point on each net whose vertices and edge midpoints are all in `other` or within `margin_nm` of it.
    pub(crate) fn find_nets_within(&self, other: &Self, margin_nm: i64) -> Vec<Point> {
        let is_within = |point: Point| {
            let is_near = |edge: Edge| {
                compute_segment_distance(point.to_f64(), [edge.from.to_f64(), edge.to.to_f64()]) <= margin_nm as f64
            };
            other.has_matching_edge(Rect::from_points([point]).expanded(margin_nm), is_near)
                || other.find_net_at(point).is_some()
        };
        let (mut extends_outside, mut points) = (vec![false; self.net_count()], vec![None; self.net_count()]);
        for instance in &self.instances {
            let (net_index, edges) = (
                instance.net_index as usize,
                self.outline(instance).iter().map(|edge| edge.translated(instance.position)),
            );
            let mut samples = edges.flat_map(|edge| [edge.from, edge.bounds().centre()]).peekable();
            points[net_index] = points[net_index].or(samples.peek().copied());
            extends_outside[net_index] = extends_outside[net_index] || !samples.all(is_within);
        }
        points
            .into_iter()
            .zip(extends_outside)
            .filter_map(|(point, extends_outside)| point.filter(|_| !extends_outside))
            .collect()
    }

    /// Returns one vertex of each shape instance.
    pub(crate) fn iter_sample_vertices(&self) -> impl Iterator<Item = Point> {
        self.instances.iter().map(|instance| self.shape(instance).ring[0].from + instance.position)
    }

    /// Returns whether `point` is within [`ROUNDING_TOLERANCE_NM`] of the boundary.
    fn is_on_boundary(&self, point: [f64; 2]) -> bool {
        let search_bounds =
            Rect::from_points([Point::from_rounded(point)]).expanded(ROUNDING_TOLERANCE_NM.ceil() as i64 + 1);
        self.has_matching_edge(search_bounds, |edge| {
            compute_segment_distance(point, [edge.from.to_f64(), edge.to.to_f64()]) <= ROUNDING_TOLERANCE_NM
        })
    }

    /// Returns whether a boundary edge whose bounding box intersects `search_bounds` satisfies `predicate`.
    fn has_matching_edge(&self, search_bounds: Rect, predicate: impl Fn(Edge) -> bool) -> bool {
        let mut has_match = false;
        self.tree.visit_intersecting(search_bounds, |index| {
            let instance = &self.instances[index];
            if !has_match {
                let test_edge = |_, edge: Edge| has_match = has_match || predicate(edge.translated(instance.position));
                self.outline(instance).visit_intersecting(search_bounds.translated(-instance.position), test_edge);
            }
        });
        has_match
    }
}
