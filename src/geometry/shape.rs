//! A single polygon, and the segments of its boundary that another polygon covers.

use super::edges::{Edge, EdgeSide, IndexedEdges};
use super::flatten::CanonicalRing;
use super::work_budget::{WORK_PER_STORED_ITEM, WorkBudget};
use super::{Point, Rect};
use crate::base::error::Result;

/// A distinct polygon of a layer, with its bounding box at the origin.
pub(crate) struct LayerShape {
    /// The ring as drawn. The interior is the area with a non-zero winding number.
    pub(crate) ring: IndexedEdges,
    /// The true boundary, if the ring touches itself (for example, along a cut line to a hole).
    resolved_boundary: Option<IndexedEdges>,
    /// A point where the polygon crosses itself. Layout tools fill such polygons in different ways.
    pub(crate) self_intersection: Option<Point>,
    /// The bounding box after [`rotate_45_degrees`], which is tight for a diagonal wire.
    pub(crate) rotated_bounds: Rect,
}

/// Segments of a shape's boundary, each with the index of its edge.
pub(crate) type BoundarySegments = Vec<(usize, Edge)>;

impl LayerShape {
    /// Indexes the edges of `drawn_ring` and resolves any self-contact.
    pub(crate) fn new(drawn_ring: &CanonicalRing, budget: &WorkBudget) -> Result<Self> {
        let ring = IndexedEdges::from_ring(&drawn_ring.points);
        let (mut touches_itself, mut self_intersection) = (false, None);
        budget.consume(ring.visit_nearby_pairs(&ring, Point::default(), 0, budget.remaining(), |pair| {
            let ([first_index, second_index], [a, b]) = (pair.indices, pair.edges);
            if second_index == (first_index + 1) % ring.len() {
                touches_itself |= a.vector().cross(b.vector()) == 0;
            } else if first_index < second_index && (second_index + 1) % ring.len() != first_index && a.intersects(b) {
                touches_itself = true;
                self_intersection = self_intersection
                    .or((a.intersects_properly(b) && !drawn_ring.is_from_path).then(|| a.compute_intersection(b)));
            }
        }))?;
        let resolved_boundary = touches_itself.then(|| resolve_boundary(&ring, budget)).transpose()?;
        Ok(Self {
            ring,
            resolved_boundary,
            self_intersection,
            rotated_bounds: Rect::from_points(drawn_ring.points.iter().copied().map(rotate_45_degrees)),
        })
    }

    /// Returns the edges that separate the interior from the exterior.
    pub(crate) fn boundary(&self) -> &IndexedEdges {
        self.resolved_boundary.as_ref().unwrap_or(&self.ring)
    }

    /// Returns whether `self` and `other`, translated by `offset`, share a point.
    pub(crate) fn intersects(&self, other: &Self, offset: Point, budget: &WorkBudget) -> Result<bool> {
        let (boundary, other_boundary) = (self.boundary(), other.boundary());
        let mut boundaries_intersect = false;
        budget.consume(boundary.visit_nearby_pairs(other_boundary, offset, 0, budget.remaining(), |pair| {
            boundaries_intersect |= pair.edges[0].intersects(pair.edges[1])
        }))?;
        let is_within = |inner: &IndexedEdges, outer: &IndexedEdges, offset| {
            outer.bounds.contains(inner.bounds.translated(offset))
                && inner.first().is_some_and(|edge| outer.has_interior_on_side(edge.translated(offset), EdgeSide::Left))
        };
        Ok(boundaries_intersect
            || is_within(other_boundary, &self.ring, offset)
            || is_within(boundary, &other.ring, -offset))
    }

    /// Returns the segments of this boundary that have the interior of `other`, translated by `offset`, on one of
    /// `sides`.
    pub(crate) fn find_adjacent_segments(
        &self,
        other: &Self,
        offset: Point,
        sides: &[EdgeSide],
        budget: &WorkBudget,
    ) -> Result<BoundarySegments> {
        let (mut segments, mut budget_result) = (Vec::new(), Ok(()));
        self.boundary().visit_intersecting(other.ring.bounds.translated(offset), |index, edge| {
            for &side in sides {
                if budget_result.is_ok() {
                    let push_segment = |segment: Edge| segments.push((index, segment.translated(offset)));
                    budget_result = budget.consume(
                        WORK_PER_INTERSECTION
                            * other.ring.visit_adjacent_segments(edge.translated(-offset), side, push_segment),
                    );
                }
            }
        });
        budget_result.and_then(|()| budget.consume(WORK_PER_STORED_ITEM * segments.len() as u64)).map(|()| segments)
    }

    /// Returns the bounding box of the area that `self` shares with `other`, translated by `offset`, if any.
    pub(crate) fn compute_overlap_bounds(
        &self,
        other: &Self,
        offset: Point,
        budget: &WorkBudget,
    ) -> Result<Option<Rect>> {
        if !self.intersects(other, offset, budget)? {
            return Ok(None);
        }
        let compute_bounds = |segments: BoundarySegments| {
            segments.iter().fold(Rect::EMPTY, |rect, (_, segment)| rect.union(segment.bounds()))
        };
        let bounds = compute_bounds(self.find_adjacent_segments(other, offset, &[EdgeSide::Left], budget)?);
        let other_bounds = compute_bounds(other.find_adjacent_segments(self, -offset, &[EdgeSide::Left], budget)?);
        Ok(Some(bounds.union(other_bounds.translated(offset)))
            .filter(|rect| rect.max.x > rect.min.x && rect.max.y > rect.min.y))
    }

    /// Returns the boundary without the `hidden` segments.
    pub(crate) fn build_outline(&self, mut hidden: BoundarySegments) -> IndexedEdges {
        hidden.sort_unstable_by_key(|&(index, _)| index);
        let (mut hidden, mut segments, mut outline) = (hidden.into_iter().peekable(), Vec::new(), Vec::new());
        for (index, edge) in self.boundary().iter().enumerate() {
            segments.clear();
            segments.extend(
                std::iter::from_fn(|| hidden.next_if(|segment| segment.0 == index)).map(|(_, segment)| segment),
            );
            edge.subtract_segments(&mut segments, |segment| outline.push(segment));
        }
        IndexedEdges::new(outline)
    }
}

/// Rotates `point` clockwise by 45° about the origin and scales it by √2, so that its coordinates stay integers.
pub(crate) fn rotate_45_degrees(point: Point) -> Point {
    Point::new(point.x + point.y, point.y - point.x)
}

/// The cost of computing an intersection point, in edge intersection tests.
const WORK_PER_INTERSECTION: u64 = 8;

/// Returns the segments of `ring`, in either direction, that have interior on the left and none on the right.
fn resolve_boundary(ring: &IndexedEdges, budget: &WorkBudget) -> Result<IndexedEdges> {
    let (mut boundary, mut seen) = (Vec::new(), rustc_hash::FxHashSet::default());
    for edge in ring.iter().copied().chain(ring.iter().rev().map(|edge| edge.reversed())) {
        let (mut filled, mut hidden) = (Vec::new(), Vec::new());
        let examined_count = ring.visit_adjacent_segments(edge, EdgeSide::Left, |segment| filled.push(segment));
        budget.consume(
            WORK_PER_INTERSECTION
                * (examined_count
                    + ring.visit_adjacent_segments(edge, EdgeSide::Right, |segment| hidden.push(segment))),
        )?;
        edge.subtract_segments(&mut filled, |unfilled_segment| hidden.push(unfilled_segment));
        edge.subtract_segments(&mut hidden, |segment| boundary.extend(seen.insert(segment).then_some(segment)));
    }
    Ok(IndexedEdges::new(boundary))
}
