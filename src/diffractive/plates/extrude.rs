//! Extrudes strips of flat-topped material into one closed triangle mesh.
//!
//! Vertical walls would meet in a non-manifold edge wherever four pixels form a saddle. Each flat top is therefore
//! inset by one unit, and joined to its neighbours by steep ramps.

use super::solid::Solid;

/// A strip of material between two values of y. Coordinates are integer units, and every run and band is at least
/// three units wide.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Band {
    pub(crate) bottom: i64,
    pub(crate) top: i64,
    /// Ordered from left to right.
    pub(crate) runs: Vec<HeightRun>,
}

/// An interval of x within a band that has a constant height.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct HeightRun {
    pub(crate) left: i64,
    pub(crate) right: i64,
    /// In mm.
    pub(crate) height: f32,
}

/// The left and right x of an interval.
type Span = (i64, i64);
/// The x coordinate and the index of each vertex, in ascending order of x.
type VertexChain = Vec<(i64, u32)>;

/// A band's cross-section in the x-z plane.
#[derive(Default)]
struct BandProfile {
    /// The x and the height of each end of each flat top.
    corners: Vec<(i64, f32)>,
    /// The intervals of x that contain material.
    spans: Vec<Span>,
}

/// The vertices along one side of a band.
#[derive(Default)]
struct BandEdge {
    top: VertexChain,
    floor: VertexChain,
}

/// Accumulates the vertices and triangles of a solid.
struct SolidBuilder {
    solid: Solid,
    mm_per_unit: f64,
}

/// Returns the closed mesh of `bands`, which must be in ascending order of y.
pub(crate) fn extrude_bands(bands: impl IntoIterator<Item = Band>, mm_per_unit: f64) -> Solid {
    let mut builder = SolidBuilder { solid: Solid::default(), mm_per_unit };
    let mut bands = bands.into_iter().map(|band| (band.bottom, band.top, BandProfile::new(&band.runs))).peekable();
    let (mut far_edge, mut joints) = (BandEdge::default(), Vec::new());
    while let Some((bottom, top, profile)) = bands.next() {
        let near_edge = builder.add_edge(&profile, bottom + 1, &joints, false);
        builder.connect_edges(&far_edge, &near_edge, &joints);
        let next = bands.peek().filter(|next| next.0 == top);
        joints = next.map_or(Vec::new(), |next| intersect_spans(&profile.spans, &next.2.spans));
        far_edge = builder.add_edge(&profile, top - 1, &joints, true);
        builder.connect_edges(&near_edge, &far_edge, &profile.spans);
    }
    builder.solid
}

impl BandProfile {
    fn new(runs: &[HeightRun]) -> Self {
        let mut profile = Self::default();
        for span in runs.chunk_by(|a, b| a.right == b.left) {
            profile.spans.push((span[0].left + 1, span[span.len() - 1].right - 1));
            for flat_top in span.chunk_by(|a, b| a.height == b.height) {
                let (first, last) = (flat_top[0], flat_top[flat_top.len() - 1]);
                profile.corners.extend([(first.left + 1, first.height), (last.right - 1, last.height)]);
            }
        }
        profile
    }
}

impl SolidBuilder {
    /// Adds the vertices of one side of a band at `y`, and its wall, except along the `joints` with the adjacent band.
    fn add_edge(&mut self, profile: &BandProfile, y: i64, joints: &[Span], faces_up: bool) -> BandEdge {
        let (mut edge, ends) = (BandEdge::default(), joints.iter().flat_map(|&(left, right)| [left, right]));
        let (mut ends, mut is_in_joint) = (ends.peekable(), false);
        let mut add_corner = |x: i64, z: f32, has_wall: bool| {
            edge.top.push((x, self.add_vertex(x, y, z)));
            if has_wall {
                edge.floor.push((x, self.add_vertex(x, y, 0.0)));
            }
        };
        for &(x, z) in &profile.corners {
            while let Some(end) = ends.next_if(|&end| end < x) {
                add_corner(end, z, true);
                is_in_joint = !is_in_joint;
            }
            let is_joint_end = ends.next_if_eq(&x).is_some();
            add_corner(x, z, is_joint_end || !is_in_joint);
            is_in_joint ^= is_joint_end;
        }
        for &(left, right) in &profile.spans {
            let span_joints = &joints
                [joints.partition_point(|joint| joint.0 < left)..joints.partition_point(|joint| joint.0 < right)];
            let starts = [left].into_iter().chain(span_joints.iter().map(|joint| joint.1));
            for wall in starts.zip(span_joints.iter().map(|joint| joint.0).chain([right])) {
                let (top, floor) = (slice_chain(&edge.top, wall), slice_chain(&edge.floor, wall));
                if faces_up { self.triangulate_strip(top, floor) } else { self.triangulate_strip(floor, top) }
            }
        }
        edge
    }

    /// Adds the top, the floor and the end walls between the edges `near` and `far`, over each of `spans`.
    fn connect_edges(&mut self, near: &BandEdge, far: &BandEdge, spans: &[Span]) {
        for &span in spans {
            let chains = [&near.top, &far.top, &far.floor, &near.floor].map(|chain| slice_chain(chain, span));
            self.triangulate_strip(chains[0], chains[1]);
            self.triangulate_strip(chains[2], chains[3]);
            let [a, b, c, d] = chains.map(|chain| chain[0].1);
            self.solid.triangles.extend([[d, a, b], [d, b, c]]);
            let [a, b, c, d] = chains.map(|chain| chain[chain.len() - 1].1);
            self.solid.triangles.extend([[d, b, a], [d, c, b]]);
        }
    }

    /// Triangulates the strip between two chains. It faces a viewer who sees `lower` below `upper`, running rightwards.
    fn triangulate_strip<'a>(&mut self, mut lower: &'a [(i64, u32)], mut upper: &'a [(i64, u32)]) {
        while lower.len() > 1 || upper.len() > 1 {
            let (first, last) = (lower[0].1, upper[0].1);
            let advances_lower = upper.len() == 1 || (lower.len() > 1 && lower[1].0 <= upper[1].0);
            let chain = if advances_lower { &mut lower } else { &mut upper };
            *chain = &chain[1..];
            self.solid.triangles.push([first, chain[0].1, last]);
        }
    }

    /// Adds a vertex, with `x` and `y` in units and `z` in mm, and returns its index.
    fn add_vertex(&mut self, x: i64, y: i64, z: f32) -> u32 {
        self.solid.vertices.push([(x as f64 * self.mm_per_unit) as f32, (y as f64 * self.mm_per_unit) as f32, z]);
        self.solid.vertices.len() as u32 - 1
    }
}

/// Returns the vertices of `chain` whose x is from `left` to `right`, inclusive.
fn slice_chain(chain: &[(i64, u32)], (left, right): Span) -> &[(i64, u32)] {
    &chain[chain.partition_point(|vertex| vertex.0 < left)..chain.partition_point(|vertex| vertex.0 <= right)]
}

/// Returns the intersections of two sorted lists of spans.
fn intersect_spans(mut lower: &[Span], mut upper: &[Span]) -> Vec<Span> {
    let mut intersections = Vec::new();
    while let (Some(&a), Some(&b)) = (lower.first(), upper.first()) {
        intersections.extend(Some((a.0.max(b.0), a.1.min(b.1))).filter(|(left, right)| left < right));
        if a.1 < b.1 { lower = &lower[1..] } else { upper = &upper[1..] }
    }
    intersections
}
