//! Splits the core layer into separate waveguides (strands) at crossings.
//!
//! Crossings merge waveguides into one net, whose outline turns inward at each of a crossing's four corners. Continuing
//! straight at these corners instead splits the outline into one ring per waveguide, as if on different layers.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::CROSSING_RULE;
use super::waveguide_outline::WaveguideOutline;
use crate::base::error::Violation;
use crate::check::create_violation;
use crate::geometry::{Edge, EdgeSide, IndexedEdges, LayerRegion, NetBoundaries, Point, Rect};
use crate::spec::ChipProcess;

/// The nets of the core layer. Indices cover the region's nets first, and then the strands of the nets that are split.
pub(crate) struct WaveguideNets<'a> {
    pub(crate) region: &'a LayerRegion,
    rings: NetBoundaries<'a>,
    /// The range of strand indices of each net that is split.
    strand_ranges: BTreeMap<usize, Range<usize>>,
    strands: Vec<Strand>,
    pub(crate) faults: Vec<Violation>,
}

/// One waveguide of a net that contains crossings.
struct Strand {
    ring: IndexedEdges,
    /// One point on each hole in the strand.
    holes: Vec<Point>,
    /// The centre of each crossing that it passes, and the strand that it crosses there.
    crossings: Vec<(Point, Option<usize>)>,
}

/// An inner corner of a crossing, at index `vertex` of a ring.
#[derive(Clone, Copy)]
struct CrossingCorner {
    vertex: usize,
    centre: Point,
    /// The direction in which the ring arrives at the corner, where it turns 90 degrees to the right.
    heading: Point,
}

impl<'a> WaveguideNets<'a> {
    /// Splits the nets that contain `port_locations` into strands.
    pub(crate) fn new(
        region: &'a LayerRegion,
        port_locations: impl Iterator<Item = Point>,
        process: &ChipProcess,
    ) -> Self {
        let mut nets: Vec<usize> = port_locations.filter_map(|point| region.find_net_at(point)).collect();
        nets.sort_unstable();
        nets.dedup();
        let rings = NetBoundaries::new(region);
        let split_nets: Vec<_> = nets
            .par_iter()
            .map(|&net| split_net(&rings.assemble_rings(net), process.compute_crossing_side()))
            .collect();
        let mut silicon =
            Self { region, rings, strand_ranges: BTreeMap::new(), strands: Vec::new(), faults: Vec::new() };
        for (net, (mut strands, malformed_centres)) in nets.into_iter().zip(split_nets) {
            let (first_strand_index, first_net_index) = (silicon.strands.len(), silicon.net_count());
            let crossings = strands.iter_mut().flat_map(|strand| &mut strand.crossings);
            crossings.for_each(|(_, crossed_net)| {
                *crossed_net = crossed_net.map(|crossed_net| crossed_net + first_net_index)
            });
            silicon.strands.append(&mut strands);
            silicon.strand_ranges.insert(net, first_strand_index..silicon.strands.len());
            silicon.faults.extend(
                malformed_centres.into_iter().map(|point| {
                    create_violation(CROSSING_RULE, point, "the crossing differs from the process's shape")
                }),
            );
        }
        silicon
    }

    /// Returns the number of nets, including strands.
    pub(crate) fn net_count(&self) -> usize {
        self.region.net_count() + self.strands.len()
    }

    /// Returns whether `net` is split into strands.
    pub(crate) fn is_split(&self, net: usize) -> bool {
        self.strand_ranges.contains_key(&net)
    }

    /// Returns the net or strand that contains `point`.
    pub(crate) fn find_net_at(&self, point: Point) -> Option<usize> {
        self.region.find_net_at(point).map(|net| self.find_strand_at(net, point))
    }

    /// Returns the strand of the region's `net` that contains `point`, or `net` itself if it is not split.
    pub(crate) fn find_strand_at(&self, net: usize, point: Point) -> usize {
        let mut strands = self.strand_ranges.get(&net).cloned().unwrap_or_default();
        strands
            .find(|&strand| contains_point(&self.strands[strand].ring, point))
            .map_or(net, |strand| self.region.net_count() + strand)
    }

    /// Returns the outline of a net or strand.
    pub(crate) fn build_outline(&self, net: usize, process: &ChipProcess) -> Option<WaveguideOutline> {
        match self.strand(net) {
            Some(Strand { ring, holes, .. }) => {
                Some(WaveguideOutline::from_ring(IndexedEdges::new(ring.to_vec()), holes.clone(), process))
            }
            None => WaveguideOutline::new(&self.rings, net, process),
        }
    }

    /// The centre of each crossing on a net, and the net that it crosses there.
    pub(crate) fn crossings(&self, net: usize) -> &[(Point, Option<usize>)] {
        self.strand(net).map_or(&[], |strand| &strand.crossings)
    }

    fn strand(&self, net: usize) -> Option<&Strand> {
        self.strands.get(net.checked_sub(self.region.net_count())?)
    }
}

/// Returns the strands of the net bounded by `rings`, and the centres of crossings with fewer than four corners.
fn split_net(rings: &[Vec<Point>], side: [[i64; 2]; 3]) -> (Vec<Strand>, Vec<Point>) {
    let mut corners: Vec<Vec<CrossingCorner>> = rings
        .iter()
        .map(|ring| (0..ring.len()).filter_map(|vertex| match_crossing_corner(ring, vertex, side)).collect())
        .collect();
    let mut corner_counts = BTreeMap::<Point, usize>::new();
    corners.iter().flatten().for_each(|corner| *corner_counts.entry(corner.centre).or_default() += 1);
    corners.iter_mut().for_each(|corners| corners.retain(|corner| corner_counts[&corner.centre] == 4));

    // A piece of outline runs from one corner to the next. Its key is the first corner's centre and exit direction.
    let (mut pieces, mut closed_rings) = (BTreeMap::new(), Vec::new());
    for (ring, corners) in rings.iter().zip(&corners) {
        closed_rings.extend(corners.is_empty().then(|| (ring.clone(), Vec::new())));
        for (from, to) in corners.iter().zip(corners.iter().cycle().skip(1)) {
            pieces.insert((from.centre, -rotate_left(from.heading)), (ring, from.vertex, *to));
        }
    }
    while let Some((&(mut key), _)) = pieces.first_key_value() {
        let (mut points, mut crossing_keys) = (Vec::new(), Vec::new());
        while let Some((ring, from, to)) = pieces.remove(&key) {
            // Without the corners and the wide parts beside them, the waveguide keeps its width.
            let vertex_count = (to.vertex + ring.len() - from - 1) % ring.len();
            points.extend((2..vertex_count).map(|step| ring[(from + step) % ring.len()]));
            key = (to.centre, to.heading);
            crossing_keys.extend((to.heading.x + to.heading.y > 0).then_some(key));
        }
        closed_rings.push((points, crossing_keys));
    }

    let (outer_rings, holes): (Vec<_>, Vec<_>) =
        closed_rings.into_iter().partition(|(points, _)| compute_doubled_area(points) > 0);
    let strand_by_crossing = outer_rings
        .iter()
        .enumerate()
        .flat_map(|(strand, (_, crossing_keys))| crossing_keys.iter().map(move |&key| (key, strand)));
    let strand_by_crossing: FxHashMap<_, _> = strand_by_crossing.collect();
    let build_strand = |(points, crossing_keys): &(Vec<Point>, Vec<(Point, Point)>)| {
        let ring = IndexedEdges::from_ring(points);
        let holes = holes
            .iter()
            .filter_map(|hole| hole.0.first().copied())
            .filter(|&point| contains_point(&ring, point))
            .collect();
        let find_crossed_strand = |&(centre, Point { x, y }): &(Point, Point)| {
            (centre, strand_by_crossing.get(&(centre, Point::new(y, x))).copied())
        };
        Strand { ring, holes, crossings: crossing_keys.iter().map(find_crossed_strand).collect() }
    };
    let malformed_centres = corner_counts.into_iter().filter(|&(_, count)| count != 4).map(|(centre, _)| centre);
    (outer_rings.iter().map(build_strand).collect(), malformed_centres.collect())
}

/// Returns the crossing corner at `vertex`, if the ring matches `side` ([`ChipProcess::crossing_side`]) there.
/// The material lies to the ring's left.
fn match_crossing_corner(ring: &[Point], vertex: usize, side: [[i64; 2]; 3]) -> Option<CrossingCorner> {
    let get_vertex = |step: isize| ring[(vertex as isize + step).rem_euclid(ring.len() as isize) as usize];
    let step = get_vertex(0) - get_vertex(-1);
    let heading = Some(Point::new(step.x.signum(), step.y.signum())).filter(|unit| unit.dot(*unit) == 1)?;
    let to_offset = |[back, right]: [i64; 2]| {
        let lateral = rotate_left(heading);
        Point::new(-back * heading.x - right * lateral.x, -back * heading.y - right * lateral.y)
    };
    let centre = get_vertex(0) - to_offset(side[0]);
    let matches_profile = |(step, [along, lateral]): (isize, [i64; 2])| {
        get_vertex(-step) == centre + to_offset([along, lateral])
            && get_vertex(step) == centre + to_offset([lateral, along])
    };
    (0..).zip(side).all(matches_profile).then_some(CrossingCorner { vertex, centre, heading })
}

fn rotate_left(heading: Point) -> Point {
    Point::new(-heading.y, heading.x)
}

fn compute_doubled_area(points: &[Point]) -> i128 {
    points.iter().zip(points.iter().cycle().skip(1)).map(|(a, b)| i128::from(a.cross(*b))).sum()
}

fn contains_point(ring: &IndexedEdges, point: Point) -> bool {
    ring.bounds.contains(Rect::from_points([point]))
        && ring.has_interior_on_side(Edge { from: point, to: point + Point::new(1, 0) }, EdgeSide::Left)
}
