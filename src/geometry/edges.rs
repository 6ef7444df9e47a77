//! Directed edges, and exact integer predicates and spatial queries on them.

use std::ops::Deref;

use super::tree::PackedRTree;
use super::{Point, Rect};

/// A directed line segment. On a boundary, the interior is on its left.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Edge {
    pub(crate) from: Point,
    pub(crate) to: Point,
}

/// A side of a directed edge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EdgeSide {
    Left,
    Right,
}

/// A list of edges with a spatial index.
#[derive(Debug)]
pub(crate) struct IndexedEdges {
    edges: Vec<Edge>,
    tree: PackedRTree,
    pub(crate) bounds: Rect,
}

impl Edge {
    /// Returns the vector from `from` to `to`.
    pub(crate) fn vector(self) -> Point {
        self.to - self.from
    }

    /// Returns the bounding box.
    pub(crate) fn bounds(self) -> Rect {
        Rect::from_points([self.from, self.to])
    }

    pub(crate) fn translated(self, offset: Point) -> Self {
        Self { from: self.from + offset, to: self.to + offset }
    }

    pub(crate) fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }

    /// Returns the signed distance of `point` from the edge's line, positive on the left, times the edge's length.
    pub(crate) fn orientation(self, point: Point) -> i64 {
        self.vector().cross(point - self.from)
    }

    /// Returns the signed distance of `point` from `from` along the edge's direction, times the edge's length.
    pub(crate) fn project_point(self, point: Point) -> i64 {
        self.vector().dot(point - self.from)
    }

    /// Returns whether the edges share at least one point.
    pub(crate) fn intersects(self, other: Self) -> bool {
        self.bounds().intersects(other.bounds())
            && self.compare_endpoint_sides(other) <= 0
            && other.compare_endpoint_sides(self) <= 0
    }

    /// Returns whether the edges intersect at a single point that is interior to both.
    pub(crate) fn intersects_properly(self, other: Self) -> bool {
        self.compare_endpoint_sides(other) < 0 && other.compare_endpoint_sides(self) < 0
    }

    /// Subtracts `parts` from the edge and calls `visit` with each remaining segment.
    /// The parts lie on the edge and may overlap.
    pub(crate) fn subtract_segments(self, parts: &mut [Self], mut visit: impl FnMut(Self)) {
        parts.sort_unstable_by_key(|part| self.project_point(part.from));
        let mut from = self.from;
        for part in &*parts {
            if self.project_point(part.from) > self.project_point(from) {
                visit(Self { from, to: part.from });
            }
            if self.project_point(part.to) > self.project_point(from) {
                from = part.to;
            }
        }
        if from != self.to {
            visit(Self { from, to: self.to });
        }
    }

    /// Returns -1 if the endpoints of `other` are on opposite sides of the edge's line, 0 if one is on it, and else 1.
    fn compare_endpoint_sides(self, other: Self) -> i64 {
        self.orientation(other.from).signum() * self.orientation(other.to).signum()
    }

    /// Returns the point of this edge nearest to the intersection of its line with that of the non-parallel `other`.
    /// The point is rounded from the exact fraction, so the result is the same for both edges.
    pub(crate) fn compute_intersection(self, other: Self) -> Point {
        let determinant = self.vector().cross(other.vector());
        let (numerator, denominator) =
            ((other.from - self.from).cross(other.vector()) * determinant.signum(), determinant.abs());
        let (numerator, denominator) = (i128::from(numerator), i128::from(denominator));
        let scale_length =
            |length: i64| (2 * i128::from(length) * numerator + denominator).div_euclid(2 * denominator) as i64;
        match numerator {
            ..=0 => self.from,
            _ if numerator >= denominator => self.to,
            _ => self.from + Point::new(scale_length(self.vector().x), scale_length(self.vector().y)),
        }
    }
}

impl IndexedEdges {
    pub(crate) fn new(edges: Vec<Edge>) -> Self {
        let tree = PackedRTree::from_ordered(edges.iter().map(|edge| edge.bounds()).collect());
        Self { bounds: tree.bounds(), edges, tree }
    }

    /// Builds the edges of the closed ring through `points`.
    pub(crate) fn from_ring(points: &[Point]) -> Self {
        let next_points = points.iter().cycle().skip(1);
        Self::new(points.iter().zip(next_points).map(|(&from, &to)| Edge { from, to }).collect())
    }

    /// Visits each edge whose bounding box intersects `rect`, with its index.
    pub(crate) fn visit_intersecting(&self, rect: Rect, mut visit: impl FnMut(usize, Edge)) {
        self.tree.visit_intersecting(rect, |index| visit(index, self.edges[index]));
    }

    /// Visits each pair of an edge of `self` and an edge of `other`, translated by `offset`, whose bounding boxes are
    /// within `max_distance`. Returns the number of edges and pairs visited, and stops once that exceeds `visit_limit`.
    pub(crate) fn visit_nearby_pairs(
        &self,
        other: &Self,
        offset: Point,
        max_distance: i64,
        visit_limit: u64,
        mut visit: impl FnMut(EdgePair),
    ) -> u64 {
        let mut visit_count = 0;
        self.visit_intersecting(other.bounds.translated(offset).expanded(max_distance), |first_index, a| {
            if visit_count <= visit_limit {
                visit_count += 1;
                other.visit_intersecting(a.bounds().translated(-offset).expanded(max_distance), |second_index, b| {
                    visit_count += 1;
                    visit(EdgePair { indices: [first_index, second_index], edges: [a, b.translated(offset)] });
                });
            }
        });
        visit_count
    }

    /// Visits the segments of `edge` that have this ring's interior directly on `side`, by the non-zero winding rule.
    /// Returns the work done: one plus the number of ring edges examined.
    pub(crate) fn visit_adjacent_segments(&self, edge: Edge, side: EdgeSide, mut visit: impl FnMut(Edge)) -> u64 {
        // The line is shifted infinitesimally toward `side`, so that no vertex lies on it.
        let is_left = |point| edge.orientation(point) >= i64::from(side == EdgeSide::Left);
        let intersects_line = |rect: Rect| {
            let sides = rect.corners().map(is_left);
            sides.contains(&true) && sides.contains(&false)
        };
        let (mut winding_number, mut crossings, mut examined_count) = (0, Vec::new(), 1);
        self.tree.visit_matching(intersects_line, |index| {
            examined_count += 1;
            let ring_edge = self.edges[index];
            let winding_delta = i32::from(is_left(ring_edge.from)) - i32::from(is_left(ring_edge.to));
            match (winding_delta != 0).then(|| edge.compute_intersection(ring_edge)) {
                Some(point) if point == edge.from => winding_number += winding_delta,
                Some(point) if point != edge.to => crossings.push((point, winding_delta)),
                _ => {}
            }
        });
        crossings.sort_unstable_by_key(|&(point, _)| edge.project_point(point));
        let mut from = edge.from;
        for (to, winding_delta) in crossings.into_iter().chain([(edge.to, 0)]) {
            if winding_number != 0 && to != from {
                visit(Edge { from, to });
            }
            (from, winding_number) = (to, winding_number + winding_delta);
        }
        examined_count
    }

    /// Returns whether any segment of `edge` has this ring's interior directly on `side`.
    pub(crate) fn has_interior_on_side(&self, edge: Edge, side: EdgeSide) -> bool {
        let mut has_segment = false;
        self.visit_adjacent_segments(edge, side, |_| has_segment = true);
        has_segment
    }
}

/// Two edges, each with its index in its own list.
pub(crate) struct EdgePair {
    pub(crate) indices: [usize; 2],
    pub(crate) edges: [Edge; 2],
}

impl Deref for IndexedEdges {
    type Target = [Edge];
    fn deref(&self) -> &[Edge] {
        &self.edges
    }
}

/// Removes a ring's duplicate vertices and the vertices in the middle of straight segments.
pub(crate) fn simplify_ring(points: &mut Vec<Point>) {
    let is_redundant = |previous: Point, point: Point, next: Point| {
        (point - previous).cross(next - point) == 0 && (point - previous).dot(next - point) >= 0
    };
    let mut kept_count = 0;
    for index in 0..points.len() {
        let point = points[index];
        if kept_count >= 2 && is_redundant(points[kept_count - 2], points[kept_count - 1], point)
            || kept_count == 1 && points[0] == point
        {
            kept_count -= 1;
        }
        points[kept_count] = point;
        kept_count += 1;
    }
    points.truncate(kept_count);
    while let [first, .., previous, last] = points[..]
        && is_redundant(previous, last, first)
    {
        points.pop();
    }
    if let [first, second, .., last] = points[..]
        && is_redundant(last, first, second)
    {
        points.remove(0);
    }
}
