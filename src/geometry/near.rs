//! Finds edges that face each other: those closer than a design rule allows, and parallel ones, as in a coupler.

use petgraph::unionfind::UnionFind;

use super::edges::{Edge, EdgePair};
use super::region::LayerRegion;
use super::region::pairs::{PairCase, evaluate_nearby_pairs};
use super::tree::PackedRTree;
use super::work_budget::{WORK_PER_STORED_ITEM, WorkBudget};
use super::{Point, Rect};
use crate::base::error::Result;

/// The maximum number of markers that are collected for one rule.
const MAX_MARKERS: usize = 1_000_000;

/// The side of a boundary from which a distance is measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MeasurementSide {
    Inward,
    Outward,
}

/// A minimum width or spacing. Two edges violate it if their Euclidean distance is less than `distance_nm`, they do
/// not form a corner, and no other edge lies entirely between them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DistanceLimit {
    pub(crate) distance_nm: i64,
    /// Edges that enclose at least this angle form a corner.
    pub(crate) corner_degrees: f64,
}

/// A contiguous series of edge pairs that violate a [`DistanceLimit`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct DistanceMarker {
    /// The location of the closest unshielded edge pair, whose distance is `distance_nm`.
    pub(crate) position: Point,
    pub(crate) distance_nm: f64,
    pub(crate) net_indices: [usize; 2],
    /// The bounding box of the entire series.
    pub(crate) bounds: Rect,
    /// The total length of the series.
    pub(crate) length_nm: f64,
}

/// Two parallel boundary segments that face each other across a gap.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ParallelRun {
    pub(crate) net_indices: [usize; 2],
    /// The segment of each net's boundary.
    pub(crate) edges: [Edge; 2],
}

/// The area between the segments of two edges that violate a [`DistanceLimit`].
struct EdgePairViolation {
    /// The line from the first edge to the second at each end of the area.
    connectors: [Edge; 2],
    distance_nm: f64,
    /// The length of the second edge's segment, projected onto the first edge.
    length_nm: f64,
}

impl LayerRegion {
    /// Returns a marker for each location where edges of `self` and `other` violate `limit`. `sides` gives the side
    /// to measure from in each region. Within one region, inward measures width and outward measures spacing.
    pub(crate) fn find_distance_violations(
        &self,
        other: &Self,
        sides: [MeasurementSide; 2],
        limit: DistanceLimit,
    ) -> Result<Vec<DistanceMarker>> {
        let (is_same_region, cos_corner) = (std::ptr::eq(self, other), libm::cos(limit.corner_degrees.to_radians()));
        let limit = limit.distance_nm;
        let evaluate_case = |case: PairCase, budget: &WorkBudget| {
            let mut groups: Vec<Vec<EdgePairViolation>> = Vec::new();
            let mut violation_count = 0;
            self.visit_edge_pairs(other, case, limit, budget, |[a, b]| {
                let orient_edge =
                    |edge: Edge, side| if side == MeasurementSide::Inward { edge } else { edge.reversed() };
                let (a, b) = (orient_edge(a, sides[0]), orient_edge(b, sides[1]));
                let Some(violation) =
                    find_edge_pair_violation(a, b, limit, cos_corner).filter(|_| violation_count < MAX_MARKERS)
                else {
                    return;
                };
                violation_count += 1;
                // A curve yields one violation per edge, so adjacent violations are grouped into one marker.
                let is_adjacent = |previous: &EdgePairViolation| previous.bounds().intersects(violation.bounds());
                match groups.iter_mut().rev().take(4).find(|group| group.last().is_some_and(is_adjacent)) {
                    Some(group) => group.push(violation),
                    None => groups.push(vec![violation]),
                }
            })?;
            budget.consume(WORK_PER_STORED_ITEM * violation_count as u64)?;
            groups.iter_mut().for_each(|group| group.sort_by(|a, b| a.distance_nm.total_cmp(&b.distance_nm)));
            Ok((!groups.is_empty()).then_some(groups))
        };
        let (mut markers, budget) = (Vec::new(), WorkBudget::for_items(self.instances.len() + other.instances.len()));
        let record_markers = |[a, b]: [usize; 2], _, groups: &Vec<Vec<EdgePairViolation>>| {
            let (a, b) = (&self.instances[a], &other.instances[b]);
            let is_width = is_same_region && sides[0] == MeasurementSide::Inward;
            if (is_width && a.net_index != b.net_index) || markers.len() >= MAX_MARKERS {
                return Ok(());
            }
            for group in groups {
                for &EdgePairViolation { connectors, distance_nm, .. } in group {
                    let connectors = connectors.map(|connector| connector.translated(a.position));
                    if !(self.has_shielding_edge(connectors, &budget)?
                        || (!is_same_region && other.has_shielding_edge(connectors, &budget)?))
                    {
                        let coordinate_sum =
                            connectors[0].from + connectors[0].to + connectors[1].from + connectors[1].to;
                        let position =
                            Point::from_rounded(coordinate_sum.to_f64().map(|coordinate_sum| coordinate_sum / 4.0));
                        let bounds = group
                            .iter()
                            .map(EdgePairViolation::bounds)
                            .fold(Rect::EMPTY, Rect::union)
                            .translated(a.position);
                        let length_nm = group.iter().map(|violation| violation.length_nm).sum();
                        let net_indices = [a.net_index as usize, b.net_index as usize];
                        markers.push(DistanceMarker { position, distance_nm, net_indices, bounds, length_nm });
                        break;
                    }
                }
            }
            Ok(())
        };
        if limit > 0 {
            evaluate_nearby_pairs(
                [self, other],
                limit,
                |instance| instance.outline_index,
                evaluate_case,
                record_markers,
            )?;
        }
        Ok(markers)
    }

    /// Returns the gaps that are narrower than `limit` and longer than `length_nm`, regardless of how their sides are
    /// divided into shapes.
    pub(crate) fn find_long_gaps(&self, limit: DistanceLimit, length_nm: i64) -> Result<Vec<DistanceMarker>> {
        let mut markers = self.find_distance_violations(self, [MeasurementSide::Outward; 2], limit)?;
        markers.iter_mut().for_each(|marker| marker.net_indices.sort_unstable());
        let tree = PackedRTree::new(&Vec::from_iter(markers.iter().map(|marker| marker.bounds)));
        let (mut gaps, budget) = (UnionFind::<usize>::new(markers.len()), WorkBudget::for_items(markers.len()));
        for (index, marker) in markers.iter().enumerate() {
            let mut candidate_count = 0;
            tree.visit_intersecting(marker.bounds, |other_index| {
                candidate_count += 1;
                if markers[other_index].net_indices == marker.net_indices {
                    gaps.union(index, other_index);
                }
            });
            budget.consume(candidate_count)?;
        }
        let mut lengths = vec![0.0; markers.len()];
        markers.iter().enumerate().for_each(|(index, marker)| lengths[gaps.find_mut(index)] += marker.length_nm);
        let merged_markers =
            markers.into_iter().zip(lengths).map(|(marker, length_nm)| DistanceMarker { length_nm, ..marker });
        Ok(merged_markers.filter(|gap| gap.length_nm.round() > length_nm as f64).collect())
    }

    /// Returns the parallel runs across gaps of at most `max_gap` nanometres whose two net indices satisfy
    /// `predicate`. The indices may be equal.
    pub(crate) fn find_matching_parallel_runs(
        &self,
        max_gap: i64,
        predicate: impl Fn([usize; 2]) -> bool,
    ) -> Result<Vec<ParallelRun>> {
        let evaluate_case = |case: PairCase, budget: &WorkBudget| {
            let mut runs = Vec::new();
            self.visit_edge_pairs(self, case, max_gap, budget, |[a, b]| {
                runs.extend(find_facing_segments(a, b, max_gap))
            })?;
            Ok((!runs.is_empty()).then_some(runs))
        };
        let mut runs = Vec::new();
        let record_runs = |pair: [usize; 2], _, edge_pairs: &Vec<[Edge; 2]>| {
            let (net_indices, position) =
                (pair.map(|index| self.instances[index].net_index as usize), self.instances[pair[0]].position);
            if predicate(net_indices) {
                runs.extend(
                    edge_pairs
                        .iter()
                        .map(|edges| ParallelRun { net_indices, edges: edges.map(|edge| edge.translated(position)) }),
                );
            }
            Ok(())
        };
        evaluate_nearby_pairs([self, self], max_gap, |instance| instance.outline_index, evaluate_case, record_runs)?;
        Ok(runs)
    }

    /// Returns whether one boundary edge crosses both `connectors`, and so shields the two edges that they connect.
    fn has_shielding_edge(&self, connectors: [Edge; 2], budget: &WorkBudget) -> Result<bool> {
        let (mut is_shielded, mut work_units) = (false, 0);
        self.tree.visit_intersecting(connectors[0].bounds(), |index| {
            let instance = &self.instances[index];
            let connectors = connectors.map(|connector| connector.translated(-instance.position));
            work_units += 1;
            self.outline(instance).visit_intersecting(connectors[0].bounds(), |_, edge| {
                work_units += 1;
                // Connectors are rounded, so they may extend slightly past the edges that they start from.
                let is_off_edge = |point: Point| edge.orientation(point).abs() as f64 > edge.vector().length();
                is_shielded |= connectors.iter().all(|&connector| edge.intersects(connector))
                    && connectors.iter().any(|connector| is_off_edge(connector.from))
                    && connectors.iter().any(|connector| is_off_edge(connector.to));
            });
        });
        budget.consume(work_units).map(|()| is_shielded)
    }

    /// Visits each pair of edges within `max_distance`, from outline `a` of `self` and outline `b` of `other`
    /// translated by `offset`. If these are the same instance, each unordered pair of distinct edges is visited once.
    fn visit_edge_pairs(
        &self,
        other: &Self,
        (a, b, offset): PairCase,
        max_distance: i64,
        budget: &WorkBudget,
        mut visit: impl FnMut([Edge; 2]),
    ) -> Result<()> {
        let is_same_instance = std::ptr::eq(self, other) && a == b && offset == Point::default();
        budget.consume(self.outlines[a].visit_nearby_pairs(
            &other.outlines[b],
            offset,
            max_distance,
            budget.remaining(),
            |EdgePair { indices, edges }| {
                if !is_same_instance || indices[0] < indices[1] {
                    visit(edges);
                }
            },
        ))
    }
}

impl EdgePairViolation {
    fn bounds(&self) -> Rect {
        self.connectors[0].bounds().union(self.connectors[1].bounds())
    }
}

/// Returns the violation between `a` and `b`, if they are closer than `limit` as measured from the left of each.
/// `cos_corner` is the cosine of the smallest enclosed angle that counts as a corner.
fn find_edge_pair_violation(a: Edge, b: Edge, limit: i64, cos_corner: f64) -> Option<EdgePairViolation> {
    let negated_dot = -a.vector().dot(b.vector());
    if negated_dot <= 0 || negated_dot as f64 <= cos_corner * a.vector().length() * b.vector().length() {
        return None;
    }
    let ([b0, b1], [a0, a1]) = (clip_to_neighbourhood(a, b, limit)?, clip_to_neighbourhood(b, a, limit)?);
    let point_segment_pairs = [(a0, [b0, b1]), (a1, [b0, b1]), (b0, [a0, a1]), (b1, [a0, a1])];
    let min_distance = point_segment_pairs
        .map(|(point, segment)| compute_segment_distance(point, segment))
        .into_iter()
        .fold(f64::INFINITY, f64::min);
    let connectors =
        [(a0, b1), (a1, b0)].map(|(from, to)| Edge { from: Point::from_rounded(from), to: Point::from_rounded(to) });
    let ([x, y], [dx, dy], length) = (a.from.to_f64(), a.vector().to_f64(), a.vector().length());
    let [start, end] = [b0, b1].map(|[u, v]| (((u - x) * dx + (v - y) * dy) / length).clamp(0.0, length));
    Some(EdgePairViolation {
        connectors,
        distance_nm: if a.intersects(b) { 0.0 } else { min_distance },
        length_nm: (end - start).abs(),
    })
}

/// Returns the segment of `other` that is to the left of `edge` and less than `limit` from it.
fn clip_to_neighbourhood(edge: Edge, other: Edge, limit: i64) -> Option<[[f64; 2]; 2]> {
    let orientations = [other.from, other.to].map(|point| edge.orientation(point));
    // Collinear edges count only if they intersect, as where two corners touch at a point.
    if orientations[0].max(orientations[1]) <= 0 && !(orientations == [0, 0] && edge.intersects(other)) {
        return None;
    }
    // In the frame of `edge`, `other` is (u + t·du, v + t·dv), and the neighbourhood is a slab and two discs.
    let (length, radius) = (edge.vector().length(), limit as f64 - 1e-4);
    let (u, du) = (edge.project_point(other.from) as f64 / length, edge.vector().dot(other.vector()) as f64 / length);
    let (v, dv) = (orientations[0] as f64 / length, edge.vector().cross(other.vector()) as f64 / length);
    let slab_interval =
        intersect_intervals(solve_linear_interval(u, du, 0.0, length), solve_linear_interval(v, dv, -radius, radius));
    let disc_intervals = [u, u - length].map(|u| {
        let squared_length = du * du + dv * dv;
        let (nearest_t, cross_product) = (-(u * du + v * dv) / squared_length, u * dv - v * du);
        let half_range = (radius * radius * squared_length - cross_product * cross_product).sqrt() / squared_length;
        [nearest_t - half_range, nearest_t + half_range]
    });
    let intervals = [slab_interval, disc_intervals[0], disc_intervals[1]].into_iter().filter(|[low, high]| low <= high);
    let near_interval = intervals.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])?;
    let [low, high] = intersect_intervals(
        intersect_intervals(near_interval, [0.0, 1.0]),
        solve_linear_interval(v, dv, 0.0, f64::INFINITY),
    );
    let ([x, y], [dx, dy]) = (other.from.to_f64(), other.vector().to_f64());
    (low <= high).then(|| [low, high].map(|t| [x + t * dx, y + t * dy]))
}

/// Returns the interval of t for which `start + t · slope` is in `low..=high`. An empty interval has reversed bounds.
fn solve_linear_interval(start: f64, slope: f64, low: f64, high: f64) -> [f64; 2] {
    match slope {
        0.0 if (low..=high).contains(&start) => [f64::NEG_INFINITY, f64::INFINITY],
        0.0 => [f64::INFINITY, f64::NEG_INFINITY],
        ..0.0 => [(high - start) / slope, (low - start) / slope],
        _ => [(low - start) / slope, (high - start) / slope],
    }
}

/// Returns the intersection of the intervals `a` and `b`, which has reversed bounds if it is empty.
fn intersect_intervals(a: [f64; 2], b: [f64; 2]) -> [f64; 2] {
    [a[0].max(b[0]), a[1].min(b[1])]
}

/// Returns the distance from `point` to the segment between `from` and `to`.
pub(crate) fn compute_segment_distance(point: [f64; 2], [from, to]: [[f64; 2]; 2]) -> f64 {
    let ([x, y], [dx, dy]) = ([point[0] - from[0], point[1] - from[1]], [to[0] - from[0], to[1] - from[1]]);
    let t = ((x * dx + y * dy) / (dx * dx + dy * dy).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
    ((x - t * dx).powi(2) + (y - t * dy).powi(2)).sqrt()
}

/// Returns the segments of `a` and `b` that face each other, if the edges are antiparallel and `b` is on the right of
/// `a`, at most `max_gap` from it.
pub(crate) fn find_facing_segments(a: Edge, b: Edge, max_gap: i64) -> Option<[Edge; 2]> {
    if a.vector().cross(b.vector()) != 0 || a.vector().dot(b.vector()) >= 0 {
        return None;
    }
    let length = a.vector().length();
    let gap = -a.orientation(b.from) as f64 / length;
    let [dx, dy] = a.vector().to_f64();
    let gap_vector = Point::from_rounded([dy * gap / length, -dx * gap / length]);
    let from = if a.project_point(b.to) > 0 { b.to - gap_vector } else { a.from };
    let to = if a.project_point(b.from) < a.project_point(a.to) { b.from - gap_vector } else { a.to };
    let segment = Edge { from, to };
    (gap > 0.0 && gap <= max_gap as f64 && a.project_point(to) > a.project_point(from))
        .then(|| [segment, segment.reversed().translated(gap_vector)])
}
