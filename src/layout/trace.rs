//! A waveguide's centre line: straights and tangent arcs, whose length is known exactly.

use std::f64::consts::{FRAC_PI_2, PI};

use crate::geometry::{Jog, Point};

/// The maximum distance between a chord and its arc.
const MAX_SAGITTA_NM: f64 = 2.0;
/// The minimum edge length. Grid snapping would give a shorter edge an arbitrary direction.
const MIN_EDGE_LENGTH_NM: f64 = 60.0;

/// A waveguide's centre line. Lengths are in nanometres, and a positive angle turns left.
#[derive(Debug, Clone)]
pub(crate) struct Trace {
    start: Pose,
    end: Pose,
    segments: Vec<TraceSegment>,
}

/// The parameters for widening a straight section between two tapers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Flare {
    pub(crate) extra_width: f64,
    pub(crate) taper_length: f64,
    /// The fraction of a taper's length that counts as narrow waveguide.
    pub(crate) narrow_fraction: f64,
}

/// A position and direction on a trace.
#[derive(Debug, Clone, Copy)]
struct Pose {
    x: f64,
    y: f64,
    heading: f64,
    /// The width in addition to the trace's nominal width.
    extra_width: f64,
}

/// One piece of a trace. `run` is the distance between its ends, and a taper's `to` is its final extra width.
#[derive(Debug, Clone, Copy)]
enum TraceSegment {
    Straight(f64),
    Arc { radius: f64, angle: f64 },
    Gap { run: f64, length: f64 },
    Taper { run: f64, to: f64 },
}

impl Trace {
    /// Starts a trace at (`x`, `y`), heading east.
    pub(crate) fn from_point(x: i64, y: i64) -> Self {
        let start = Pose { x: x as f64, y: y as f64, heading: 0.0, extra_width: 0.0 };
        Self { start, end: start, segments: Vec::new() }
    }

    /// Returns the length of the centre line.
    pub(crate) fn length(&self) -> f64 {
        let measure_segment = |segment: &TraceSegment| match *segment {
            TraceSegment::Straight(length)
            | TraceSegment::Gap { length, .. }
            | TraceSegment::Taper { run: length, .. } => length,
            TraceSegment::Arc { radius, angle } => radius * angle.abs(),
        };
        self.segments.iter().map(measure_segment).sum()
    }

    /// Returns the end point, rounded to a nanometre.
    pub(crate) fn end(&self) -> Point {
        Point::new(self.end.x.round() as i64, self.end.y.round() as i64)
    }

    /// Returns the trace translated by (`x`, `y`).
    pub(crate) fn translated(mut self, x: i64, y: i64) -> Self {
        for pose in [&mut self.start, &mut self.end] {
            (pose.x, pose.y) = (pose.x + x as f64, pose.y + y as f64);
        }
        self
    }

    /// Adds a straight of `length`, merging it with a preceding straight.
    pub(crate) fn add_straight(mut self, length: f64) -> Self {
        debug_assert!(length > -1e-3, "a waveguide runs backward by {length} nm");
        if let Some(TraceSegment::Straight(last)) = self.segments.last_mut() {
            *last += length;
            self.end = self.end.advance_by(TraceSegment::Straight(length));
            return self;
        }
        self.add_segment(TraceSegment::Straight(length))
    }

    /// Continues straight to `x`. The trace must head east or west.
    pub(crate) fn extend_to_x(self, x: i64) -> Self {
        let length = (x as f64 - self.end.x) * libm::cos(self.end.heading);
        self.add_straight(length)
    }

    /// Adds an arc of `radius` through `angle` radians.
    pub(crate) fn add_arc(self, radius: f64, angle: f64) -> Self {
        self.add_segment(TraceSegment::Arc { radius, angle })
    }

    /// Reverses direction, ending `offset` to the left (right if negative). `offset` is at least two radii in
    /// magnitude.
    pub(crate) fn add_u_turn(self, radius: i64, offset: i64) -> Self {
        let (radius, angle) = (radius as f64, FRAC_PI_2.copysign(offset as f64));
        self.add_arc(radius, angle).add_straight(offset.abs() as f64 - 2.0 * radius).add_arc(radius, angle)
    }

    /// Adds a lateral offset: an arc, a straight and an opposite arc.
    pub(crate) fn add_jog(self, Jog { radii, angle, straight_length: straight }: Jog) -> Self {
        self.add_arc(radii[0], angle).add_straight(straight).add_arc(radii[1], -angle)
    }

    /// Continues east, and then adds `jog` so that it ends at `x`.
    pub(crate) fn add_jog_ending_at(self, jog: Jog, x: i64) -> Self {
        let lead_length = x as f64 - jog.compute_run() - self.end.x;
        self.add_straight(lead_length).add_jog(jog)
    }

    /// Adds four arcs that deviate left and return, of total `length` over a `run` that is at most a third shorter.
    pub(crate) fn add_meander(self, run: f64, length: f64) -> Self {
        if length - run < 0.5 {
            return self.add_straight(run);
        }
        let (mut low, mut high) = (0.0, FRAC_PI_2);
        for _ in 0..60 {
            let angle = (low + high) / 2.0;
            *(if angle / libm::sin(angle) < length / run { &mut low } else { &mut high }) = angle;
        }
        let radius = run / (4.0 * libm::sin(high));
        self.add_arc(radius, high).add_arc(radius, -2.0 * high).add_arc(radius, high)
    }

    /// Skips `run` without drawing, for a cell that draws its own waveguide of `length`.
    pub(crate) fn add_gap(self, run: f64, length: f64) -> Self {
        self.add_segment(TraceSegment::Gap { run, length })
    }

    /// Widens the straights after x = `start_x`, until `wide_length` of the trace counts as wide. Every straight that
    /// is long enough for two tapers is widened, the first ones over only part of their length.
    pub(crate) fn widen_straights(
        self,
        Flare { extra_width, taper_length, narrow_fraction }: Flare,
        start_x: f64,
        wide_length: f64,
    ) -> Self {
        if wide_length <= 0.0 {
            return self;
        }
        // A straight that can be widened becomes `Ok` of its lengths before and after `start_x`; any other
        // segment, `Err`.
        let (mut segments, mut pose, mut is_past_start) = (Vec::new(), self.start, false);
        for &segment in &self.segments {
            let next_pose = pose.advance_by(segment);
            let lead_length = if is_past_start { 0.0 } else { start_x - pose.x };
            is_past_start |= next_pose.x > start_x - 0.5;
            segments.push(match segment {
                TraceSegment::Straight(length) if is_past_start && length - lead_length >= 2.0 * taper_length => {
                    Ok((lead_length, length - lead_length))
                }
                _ => Err(segment),
            });
            pose = next_pose;
        }
        let max_wide_length: f64 =
            segments.iter().flatten().map(|(_, length)| length - 2.0 * taper_length * narrow_fraction).sum();
        let (mut surplus_length, mut trace) =
            ((max_wide_length - wide_length).max(0.0), Self { end: self.start, segments: Vec::new(), ..self });
        for segment in segments {
            trace = match segment {
                Ok((lead_length, length)) => {
                    let narrow_length = surplus_length.min(length - 2.0 * taper_length);
                    surplus_length -= narrow_length;
                    let widened_trace = trace
                        .add_straight(lead_length + narrow_length)
                        .add_segment(TraceSegment::Taper { run: taper_length, to: extra_width });
                    widened_trace
                        .add_straight(length - narrow_length - 2.0 * taper_length)
                        .add_segment(TraceSegment::Taper { run: taper_length, to: 0.0 })
                }
                Err(segment) => trace.add_segment(segment),
            };
        }
        trace
    }

    /// Returns abutting polygons on the `grid`, each with fewer than `max_vertices` vertices.
    pub(crate) fn to_polygons(&self, width: i64, grid: i64, max_vertices: usize) -> Vec<Vec<Point>> {
        let compute_vertex = |pose: &Pose, side: f64| {
            let (sin, cos) = libm::sincos(pose.heading);
            let snap_to_grid = |value: f64| (value / grid as f64).round() as i64 * grid;
            let lateral_offset = side * (width as f64 + pose.extra_width) / 2.0;
            Point::new(snap_to_grid(pose.x - lateral_offset * sin), snap_to_grid(pose.y + lateral_offset * cos))
        };
        // GDSII repeats the first vertex, and some rules count it.
        let vertices_per_side = (max_vertices - 1) / 2;
        let mut polygons = Vec::new();
        for poses in self.sample_poses() {
            for first_index in (0..poses.len() - 1).step_by(vertices_per_side - 1) {
                let piece = &poses[first_index..poses.len().min(first_index + vertices_per_side)];
                let (right, left) = (piece.iter().map(|pose| compute_vertex(pose, -1.0)), piece.iter().rev());
                polygons.push(right.chain(left.map(|pose| compute_vertex(pose, 1.0))).collect());
            }
        }
        polygons
    }

    fn add_segment(mut self, segment: TraceSegment) -> Self {
        self.end = self.end.advance_by(segment);
        self.segments.push(segment);
        self
    }

    /// Returns the sampled poses of each continuous section between gaps.
    fn sample_poses(&self) -> Vec<Vec<Pose>> {
        let (mut runs, mut poses, mut pose) = (Vec::new(), vec![self.start], self.start);
        for &segment in &self.segments {
            let next_pose = pose.advance_by(segment);
            if let TraceSegment::Gap { .. } = segment {
                runs.push(std::mem::take(&mut poses));
            }
            if let TraceSegment::Arc { radius, angle } = segment {
                let chord_count = (angle.abs() / (8.0 * MAX_SAGITTA_NM / radius).sqrt().min(PI / 16.0)).ceil();
                // Moving the vertices slightly outside the arc makes the chords' total length equal to the arc's.
                let radial_offset = (radius * (angle / chord_count).powi(2) / 24.0).copysign(angle);
                poses.extend((1..chord_count as usize).map(|chord| {
                    let arc_pose =
                        pose.advance_by(TraceSegment::Arc { radius, angle: angle * chord as f64 / chord_count });
                    let (sin, cos) = libm::sincos(arc_pose.heading);
                    Pose { x: arc_pose.x + radial_offset * sin, y: arc_pose.y - radial_offset * cos, ..arc_pose }
                }));
            }
            poses.push(next_pose);
            pose = next_pose;
        }
        runs.push(poses);
        runs.into_iter().map(remove_close_poses).collect()
    }
}

impl Pose {
    fn advance_by(self, segment: TraceSegment) -> Self {
        let (chord, turn) = match segment {
            TraceSegment::Straight(run) | TraceSegment::Gap { run, .. } | TraceSegment::Taper { run, .. } => (run, 0.0),
            TraceSegment::Arc { radius, angle } => (2.0 * radius * libm::sin(angle.abs() / 2.0), angle),
        };
        let (sin, cos) = libm::sincos(self.heading + turn / 2.0);
        let extra_width = if let TraceSegment::Taper { to, .. } = segment { to } else { self.extra_width };
        Self { x: self.x + chord * cos, y: self.y + chord * sin, heading: self.heading + turn, extra_width }
    }
}

/// Removes poses within `MIN_EDGE_LENGTH_NM` of the previous one, but keeps both ends of a section of nonzero length.
fn remove_close_poses(mut poses: Vec<Pose>) -> Vec<Pose> {
    let measure_distance = |a: &Pose, b: &Pose| libm::hypot(a.x - b.x, a.y - b.y);
    let last = poses[poses.len() - 1];
    poses.dedup_by(|next, kept| measure_distance(next, kept) < MIN_EDGE_LENGTH_NM);
    if poses.len() > 1 {
        poses.pop();
    } else if measure_distance(&poses[0], &last) < 0.5 {
        return poses;
    }
    poses.push(last);
    poses
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Returns the total length of strips of `width`, computed from their area.
    pub(crate) fn measure_strip_length(polygons: &[Vec<Point>], width: i64) -> f64 {
        let compute_doubled_area = |points: &Vec<Point>| -> i64 {
            points.iter().zip(points.iter().cycle().skip(1)).map(|(a, b)| a.x * b.y - b.x * a.y).sum()
        };
        polygons.iter().map(compute_doubled_area).sum::<i64>() as f64 / (2 * width) as f64
    }

    #[test]
    fn jog_ends_at_offset_and_polygon_length_matches_trace() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            let offset = random.i64(-60_000..60_000) >> random.u32(0..16);
            let jog = Jog::new(offset, [5_000, 10_000], FRAC_PI_2 * (0.5 + random.f64() / 2.0));
            let trace = Trace::from_point(0, 0).add_jog_ending_at(jog, 90_000).add_meander(70_000.0, 71_000.0);
            assert_eq!(trace.end(), Point::new(160_000, offset));
            let polygons = trace.to_polygons(500, 1, 16);
            assert!(polygons.iter().all(|points| points.len() < 16));
            assert!((measure_strip_length(&polygons, 500) / trace.length() - 1.0).abs() < 1e-3);
        }
    }
}
