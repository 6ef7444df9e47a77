//! Measures the lengths, widths and bends of a waveguide from its outline alone.
//!
//! The outline runs out along one side and back along the other, and the centre line is as long as the mean of the
//! two. Edge lengths are rounded to integer picometres, so mirror images are exactly equal on every CPU.

use crate::geometry::{Edge, IndexedEdges, NetBoundaries, Point, Rect, compute_segment_distance, find_facing_segments};
use crate::spec::ChipProcess;

pub(crate) const PM_PER_NM: i64 = 1000;
/// The maximum number of tight bends reported for one segment.
const MAX_REPORTED_BENDS: usize = 100;

/// The outer boundary of one waveguide. An offset is a distance along this boundary in picometres.
pub(crate) struct WaveguideOutline {
    ring: IndexedEdges,
    /// The offset of the start of each edge, followed by the perimeter.
    edge_offsets_pm: Vec<i64>,
    /// One point on each hole in the waveguide.
    pub(crate) holes: Vec<Point>,
    nominal_width_nm: i64,
    /// The result of [`compute_curve_tolerance`].
    curve_tolerance_nm: f64,
}

/// A cross-section of the waveguide, as the offsets of its two ends in ascending order.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CrossSection([i64; 2]);

/// The part of a waveguide between two cross-sections.
pub(crate) struct WaveguideSegment<'a> {
    outline: &'a WaveguideOutline,
    /// An offset before the first cross-section, from which relative offsets are measured.
    origin_offset_pm: i64,
    ends: [CrossSection; 2],
}

/// An edge of a waveguide's side, with the waveguide's width in nanometres at its two ends.
pub(crate) struct SidewallEdge {
    pub(crate) edge: Edge,
    pub(crate) widths: [f64; 2],
}

/// The closest approach of two waveguides. Lengths are in nanometres.
pub(crate) struct ClosestApproach {
    /// The point on each waveguide's centre line.
    pub(crate) centres: [Point; 2],
    pub(crate) gap: f64,
    /// The length over which the waveguides run parallel at `gap`.
    pub(crate) length: f64,
}

impl WaveguideOutline {
    /// Returns the outline of `net`, or `None` if the net has no boundary.
    pub(crate) fn new(rings: &NetBoundaries<'_>, net: usize, process: &ChipProcess) -> Option<Self> {
        let mut rings = rings.assemble_rings(net);
        // The lexicographically smallest point of a net lies on its outer ring.
        let outer_index =
            if rings.len() == 1 { 0 } else { (0..rings.len()).min_by_key(|&index| rings[index].iter().min())? };
        let ring = IndexedEdges::from_ring(&rings.swap_remove(outer_index));
        Some(Self::from_ring(ring, rings.iter().map(|hole| hole[0]).collect(), process))
    }

    /// Creates an outline from its outer `ring` and one point on each hole.
    pub(crate) fn from_ring(ring: IndexedEdges, holes: Vec<Point>, process: &ChipProcess) -> Self {
        let mut edge_offsets = vec![0];
        edge_offsets.extend(ring.iter().scan(0, |sum, edge| {
            *sum += nm_to_pm(edge.vector().length());
            Some(*sum)
        }));
        Self {
            ring,
            edge_offsets_pm: edge_offsets,
            holes,
            nominal_width_nm: process.waveguide.width.nm(),
            curve_tolerance_nm: compute_curve_tolerance(process),
        }
    }

    /// Returns the segment between two points on the centre line.
    pub(crate) fn find_segment(&self, from: Point, to: Point) -> Option<WaveguideSegment<'_>> {
        let ends = [self.find_cross_section(from)?, self.find_cross_section(to)?];
        let [CrossSection([low, high]), CrossSection([end_offset, _])] = ends;
        let origin_offset = (low + high) / 2 + if (low..high).contains(&end_offset) { self.perimeter() / 2 } else { 0 };
        Some(WaveguideSegment { outline: self, origin_offset_pm: origin_offset, ends })
    }

    /// Returns the end of the waveguide that is farther from `from`.
    pub(crate) fn find_far_end(&self, from: Point) -> Option<Point> {
        let (CrossSection([low, high]), half_perimeter) = (self.find_cross_section(from)?, self.perimeter() / 2);
        let offset =
            ((low + high) / 2 + if high - low > half_perimeter { 0 } else { half_perimeter }) % self.perimeter();
        Some(Point::from_rounded(self.interpolate_point(self.find_edge_index(offset), offset)))
    }

    /// Returns the cross-section through `point`, from the nearest edge and the nearest edge that runs opposite to it.
    fn find_cross_section(&self, point: Point) -> Option<CrossSection> {
        let mut nearby_edges = Vec::new();
        self.ring.visit_intersecting(Rect::from_points([point]).expanded(self.nominal_width_nm), |index, edge| {
            nearby_edges
                .extend((edge.orientation(point) > 0).then(|| {
                    (compute_segment_distance(point.to_f64(), [edge.from.to_f64(), edge.to.to_f64()]), index)
                }));
        });
        nearby_edges.sort_by(|a, b| a.0.total_cmp(&b.0));
        let &(_, first) = nearby_edges.first()?;
        let &(_, second) =
            nearby_edges.iter().find(|&&(_, index)| self.ring[index].vector().dot(self.ring[first].vector()) < 0)?;
        let [a, b] = [first, second].map(|index| {
            let edge: Edge = self.ring[index];
            let offset = self.edge_offsets_pm[index]
                + nm_to_pm(edge.project_point(point).max(0) as f64 / edge.vector().length());
            offset.min(self.edge_offsets_pm[index + 1])
        });
        Some(CrossSection([a.min(b), a.max(b)]))
    }

    fn find_edge_index(&self, offset: i64) -> usize {
        self.edge_offsets_pm.partition_point(|&start| start <= offset.rem_euclid(self.perimeter())) - 1
    }

    /// Measures the width from `point` on `side` to the opposite side, up to `max_width`. The search starts at edge
    /// `opposite_index`, which is updated to the edge found.
    fn measure_width(&self, point: Point, side: Edge, opposite_index: &mut usize, max_width: i64) -> f64 {
        let distance_to = |edge: Edge| compute_segment_distance(point.to_f64(), [edge.from.to_f64(), edge.to.to_f64()]);
        for _ in 0..2 {
            if (distance_to(self.ring[*opposite_index]) - self.nominal_width_nm as f64).abs() <= self.curve_tolerance_nm
            {
                return self.nominal_width_nm as f64;
            }
            *opposite_index = opposite_index.checked_sub(1).unwrap_or(self.ring.len() - 1);
        }
        let mut width = max_width as f64;
        self.ring.visit_intersecting(Rect::from_points([point]).expanded(max_width), |index, edge| {
            if edge.vector().dot(side.vector()) < 0 && edge.orientation(point) > 0 && distance_to(edge) < width {
                (width, *opposite_index) = (distance_to(edge), index);
            }
        });
        if (width - self.nominal_width_nm as f64).abs() <= self.curve_tolerance_nm {
            self.nominal_width_nm as f64
        } else {
            width
        }
    }

    fn perimeter(&self) -> i64 {
        self.edge_offsets_pm[self.ring.len()]
    }

    /// Returns the point at `offset`, which lies on the edge with index `edge_index`.
    fn interpolate_point(&self, edge_index: usize, offset: i64) -> [f64; 2] {
        let fraction = (offset - self.edge_offsets_pm[edge_index]) as f64
            / (self.edge_offsets_pm[edge_index + 1] - self.edge_offsets_pm[edge_index]) as f64;
        let ([x, y], [dx, dy]) = (self.ring[edge_index].from.to_f64(), self.ring[edge_index].vector().to_f64());
        [x + fraction * dx, y + fraction * dy]
    }

    /// Returns the point at `offset`, advancing `edge_index` to the edge that contains it.
    fn advance_to_offset(&self, edge_index: &mut usize, offset: i64) -> [f64; 2] {
        let offset = if offset < 0 { offset + self.perimeter() } else { offset % self.perimeter() };
        while !(self.edge_offsets_pm[*edge_index]..self.edge_offsets_pm[*edge_index + 1]).contains(&offset) {
            *edge_index = if *edge_index + 1 == self.ring.len() { 0 } else { *edge_index + 1 };
        }
        self.interpolate_point(*edge_index, offset)
    }
}

impl WaveguideSegment<'_> {
    /// Returns the length of the centre line in picometres.
    pub(crate) fn length_pm(&self) -> i64 {
        self.measure_distance(self.ends[1])
    }

    /// Returns the distance in picometres from the start to `point` on the centre line, or `None` outside the segment.
    pub(crate) fn find_position(&self, point: Point) -> Option<i64> {
        Some(self.measure_distance(self.outline.find_cross_section(point)?))
            .filter(|position| (0..=self.length_pm()).contains(position))
    }

    /// Returns the edges of both sides along which the width is not nominal. Widths are measured up to `max_width`.
    pub(crate) fn find_off_nominal_edges(&self, max_width: i64) -> Vec<SidewallEdge> {
        let (outline, nominal, mut sidewall_edges) = (self.outline, self.outline.nominal_width_nm as f64, Vec::new());
        let [[out_from, back_to], [out_to, back_from]] =
            self.ends.map(|cross_section| self.to_relative_offsets(cross_section));
        for (from, to, opposite) in [(out_from, out_to, back_to), (back_from, back_to, out_to)] {
            let [first, last, mut opposite_index] = [from, to - 1, opposite]
                .map(|relative_offset| outline.find_edge_index(self.origin_offset_pm + relative_offset));
            let (edge_count, mut start_width) = (outline.ring.len(), nominal);
            for index in (first..=last + if last < first { edge_count } else { 0 }).map(|index| index % edge_count) {
                let edge = outline.ring[index];
                let end_width = if index == last {
                    nominal
                } else {
                    outline.measure_width(edge.to, edge, &mut opposite_index, max_width)
                };
                sidewall_edges.extend(
                    (start_width != nominal || end_width != nominal)
                        .then_some(SidewallEdge { edge, widths: [start_width, end_width] }),
                );
                start_width = end_width;
            }
        }
        sidewall_edges
    }

    /// Returns the closest approach to `other` of the waveguide before this segment, if the gap is at most `max_gap`.
    pub(crate) fn find_closest_approach(&self, other: &WaveguideOutline, max_gap: i64) -> Option<ClosestApproach> {
        let (outline, [out_from, back_to]) = (self.outline, self.to_relative_offsets(self.ends[0]));
        let preceding_edges = outline
            .ring
            .iter()
            .zip(&outline.edge_offsets_pm)
            .filter(|entry| !(out_from..back_to).contains(&self.to_relative_offset(*entry.1)));
        let mut pairs = Vec::new();
        for (&own_edge, _) in preceding_edges {
            other
                .ring
                .visit_intersecting(own_edge.bounds().expanded(max_gap + 1), |_, edge| pairs.push([own_edge, edge]));
        }
        let vertex_pairs = pairs.iter().map(|&[own_edge, edge]| [own_edge.from, edge.from]);
        let measure_gap = |[own_edge, edge]: &[Edge; 2]| {
            let distance_to = |point: Point, edge: &Edge| {
                compute_segment_distance(point.to_f64(), [edge.from.to_f64(), edge.to.to_f64()])
            };
            distance_to(own_edge.from, edge).min(distance_to(edge.from, own_edge))
        };
        let gap = pairs.iter().map(measure_gap).min_by(f64::total_cmp).filter(|&gap| gap <= max_gap as f64 + 1.0)?;
        let runs = pairs.iter().filter_map(|&[own_edge, edge]| find_facing_segments(own_edge, edge, gap as i64 + 1));
        let (sides, length) = match runs.max_by_key(|run| run[0].vector().dot(run[0].vector())) {
            Some(run) => (run.map(|edge| edge.bounds().centre()), run[0].vector().length()),
            None => (vertex_pairs.min_by(|a, b| (a[1] - a[0]).length().total_cmp(&(b[1] - b[0]).length()))?, 0.0),
        };
        Some(ClosestApproach { centres: compute_centre_points(sides, outline.nominal_width_nm), gap, length })
    }

    /// Returns the location and radius in nanometres of each bend with a radius below `min_radius`.
    pub(crate) fn find_tight_bends(&self, min_radius: i64) -> Vec<(Point, f64)> {
        let (outline, arc_length, half_width) =
            (self.outline, min_radius as f64 / 3.0, self.outline.nominal_width_nm as f64 / 2.0);
        // The sagitta is a vertex's distance from the chord between the points `arc_length` before and after it.
        let compute_sagitta =
            |radius: f64| radius * (1.0 - libm::cos(arc_length / radius)) + outline.curve_tolerance_nm;
        let (max_outer_sagitta, max_inner_sagitta, arc_length_pm) = (
            compute_sagitta(min_radius as f64 + half_width),
            compute_sagitta(min_radius as f64 - half_width),
            nm_to_pm(arc_length),
        );
        let [[out_from, back_to], [out_to, back_from]] =
            self.ends.map(|cross_section| self.to_relative_offsets(cross_section));
        let (mut bends, mut edge_indices) = (Vec::<(Point, f64)>::new(), [0; 2]);
        for (edge, &offset) in outline.ring.iter().zip(&outline.edge_offsets_pm) {
            let relative_offset = self.to_relative_offset(offset);
            let is_within = |from: i64, to: i64| (from + arc_length_pm..to - arc_length_pm).contains(&relative_offset);
            if !is_within(out_from, out_to) && !is_within(back_from, back_to) {
                continue;
            }
            let ([ax, ay], [bx, by]) = (
                outline.advance_to_offset(&mut edge_indices[0], offset - arc_length_pm),
                outline.advance_to_offset(&mut edge_indices[1], offset + arc_length_pm),
            );
            let ([x, y], chord) = (edge.from.to_f64(), ((bx - ax).powi(2) + (by - ay).powi(2)).sqrt());
            let sagitta = ((x - ax) * (by - ay) - (y - ay) * (bx - ax)) / chord.max(1.0);
            if (-max_inner_sagitta..=max_outer_sagitta).contains(&sagitta) && chord > arc_length {
                continue;
            }
            let radius = ((chord * chord / 4.0 + sagitta * sagitta) / (2.0 * sagitta.abs())
                - half_width.copysign(sagitta))
            .max(0.0);
            let is_full = bends.len() == MAX_REPORTED_BENDS;
            match bends.iter_mut().find(|(point, _)| (*point - edge.from).length() < 2.0 * min_radius as f64) {
                Some(nearby_bend) => nearby_bend.1 = nearby_bend.1.min(radius),
                None if is_full => break,
                None => bends.push((edge.from, radius)),
            }
        }
        bends
    }

    /// Returns the centre-line distance in picometres from the start to `cross_section`.
    fn measure_distance(&self, cross_section: CrossSection) -> i64 {
        let ([start_out, start_back], [out, back]) =
            (self.to_relative_offsets(self.ends[0]), self.to_relative_offsets(cross_section));
        (out - start_out + start_back - back) / 2
    }

    /// Returns the relative offsets at which a cross-section meets the outward side and the return side.
    fn to_relative_offsets(&self, CrossSection(offsets): CrossSection) -> [i64; 2] {
        let [a, b] = offsets.map(|offset| self.to_relative_offset(offset));
        [a.min(b), a.max(b)]
    }

    fn to_relative_offset(&self, offset: i64) -> i64 {
        (offset - self.origin_offset_pm).rem_euclid(self.outline.perimeter())
    }
}

/// Returns the maximum deviation of a drawn curve in nanometres: a chord's sagitta plus grid snapping on each side.
pub(crate) fn compute_curve_tolerance(process: &ChipProcess) -> f64 {
    3.0 + 2.0 * process.rules.grid.nm() as f64
}

/// Returns the centre-line points of two waveguides of `width`, given points on their facing sides.
pub(crate) fn compute_centre_points([first, second]: [Point; 2], width: i64) -> [Point; 2] {
    let separation = second - first;
    let inward = Point::from_rounded(
        separation.to_f64().map(|component| component * width as f64 / 2.0 / separation.length().max(1.0)),
    );
    [first - inward, second + inward]
}

/// Rounds `picometres` to the nearest nanometre.
pub(crate) fn pm_to_nm(picometres: i64) -> i64 {
    (picometres + PM_PER_NM / 2).div_euclid(PM_PER_NM)
}

fn nm_to_pm(nanometres: f64) -> i64 {
    (nanometres * PM_PER_NM as f64 + 0.5) as i64
}
