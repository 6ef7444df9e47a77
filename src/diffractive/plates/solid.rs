//! An indexed triangle mesh, with measurements and validity checks.

use petgraph::unionfind::UnionFind;

use crate::base::error::{Result, ensure};
use crate::spec::grid::Grid;

/// The maximum number of triangles in a file that is read.
pub(crate) const MAX_TRIANGLE_COUNT: usize = 1 << 28;
/// The position within a pixel at which thickness is measured: near the centre, but off the diagonals of its top.
const RAY_OFFSET: [f64; 2] = [0.4871, 0.5213];
/// The number of ray tests allowed in addition to a fixed number per triangle and pixel.
const BASE_RAY_BUDGET: usize = 1 << 30;

/// An indexed triangle mesh in mm. A triangle's vertices are ordered anticlockwise as seen from outside.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Solid {
    pub(crate) vertices: Vec<[f32; 3]>,
    pub(crate) triangles: Vec<[u32; 3]>,
}

impl Solid {
    /// Returns the coordinates of the three vertices of `triangle`.
    pub(crate) fn get_corners(&self, triangle: &[u32; 3]) -> [[f32; 3]; 3] {
        triangle.map(|vertex| self.vertices[vertex as usize])
    }

    /// Returns the size of the bounding box along each axis.
    pub(crate) fn compute_size(&self) -> [f64; 3] {
        let start = [(f32::MAX, f32::MIN); 3];
        let bounds = self.vertices.iter().fold(start, |bounds, vertex| {
            std::array::from_fn(|axis| (bounds[axis].0.min(vertex[axis]), bounds[axis].1.max(vertex[axis])))
        });
        bounds.map(|(low, high)| f64::from(high - low).max(0.0))
    }

    /// Returns the cause and a vertex of the first defect, unless the mesh is one closed, outward-facing body.
    pub(crate) fn find_defect(&self) -> Option<(String, [f32; 3])> {
        let Some(first) = self.triangles.first() else { return Some(("the mesh has no triangles".into(), [0.0; 3])) };
        if let Some((cause, vertex)) = self.find_non_manifold_edge() {
            return Some((cause.into(), self.vertices[vertex]));
        }
        let mut bodies = UnionFind::<u32>::new(self.vertices.len());
        for &[a, b, c] in &self.triangles {
            bodies.union(a, b);
            bodies.union(a, c);
        }
        let body = bodies.find_mut(first[0]);
        if let Some(disconnected) = self.triangles.iter().find(|triangle| bodies.find_mut(triangle[0]) != body) {
            return Some(("the mesh is more than one body".into(), self.get_corners(disconnected)[0]));
        }
        let compute_prism_volume = |triangle| {
            let [a, b, c] = self.get_corners(triangle).map(|corner| corner.map(f64::from));
            ((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])) * (a[2] + b[2] + c[2])
        };
        let volume: f64 = self.triangles.iter().map(compute_prism_volume).sum();
        (volume <= 0.0).then(|| ("the mesh is inside out, as after mirroring".into(), self.get_corners(first)[0]))
    }

    /// Adds to `thickness` the length of material along a vertical ray through each pixel, in mm.
    /// Row 0 lies at the largest y.
    pub(crate) fn add_thickness(&self, grid: Grid, pitch: f64, thickness: &mut [f32]) -> Result<()> {
        let mut budget = BASE_RAY_BUDGET + 16 * (self.triangles.len() + grid.pixel_count());
        let scale = 1.0 / pitch;
        for triangle in &self.triangles {
            let corners = self.get_corners(triangle);
            let positions = corners.map(|corner| [0, 1].map(|axis| f64::from(corner[axis]) * scale - RAY_OFFSET[axis]));
            // Casts truncate and saturate at zero, and are much faster than `ceil`.
            let compute_ray_range = |axis: usize, count: usize| {
                let [a, b, c] = positions.map(|position| position[axis]);
                ((a.min(b).min(c) + (1.0 - 1e-9)) as usize)..((a.max(b).max(c) + 1.0) as usize).min(count)
            };
            let rows = compute_ray_range(1, grid.rows);
            if rows.is_empty() {
                continue;
            }
            let columns = compute_ray_range(0, grid.columns);
            ensure!(
                budget >= rows.len() * columns.len(),
                "the mesh has too many long, overlapping triangles to measure"
            );
            budget -= rows.len() * columns.len();
            for (y, x) in rows.flat_map(|y| columns.clone().map(move |x| (y, x))) {
                let relative_corners = positions.map(|position| [position[0] - x as f64, position[1] - y as f64]);
                thickness[(grid.rows - 1 - y) * grid.columns + x] +=
                    compute_signed_crossing_height(relative_corners, corners.map(|corner| corner[2]));
            }
        }
        Ok(())
    }

    /// Returns a corner of a downward-facing triangle that is above the floor and wider than about `min_width`.
    pub(crate) fn find_overhang(&self, min_width: f32) -> Option<[f32; 3]> {
        let floor = self.compute_floor_height() + 1e-3 * min_width;
        let is_overhang = |[a, b, c]: &[[f32; 3]; 3]| {
            (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]) < -min_width * min_width
                && a[2].min(b[2]).min(c[2]) > floor
        };
        self.triangles.iter().map(|triangle| self.get_corners(triangle)).find(is_overhang).map(|corners| corners[0])
    }

    /// Returns one of `points` that a triangle covers. No point may have a y between `low` and `high`.
    pub(crate) fn find_covered_point(&self, points: &[[f32; 2]], [low, high]: [f32; 2]) -> Option<[f32; 2]> {
        let corners = self.triangles.iter().map(|triangle| self.get_corners(triangle));
        corners.filter(|corners| corners.iter().any(|corner| corner[1] < low || corner[1] > high)).find_map(|corners| {
            let translate_corners =
                |point: &[f32; 2]| corners.map(|corner| [0, 1].map(|axis| f64::from(corner[axis] - point[axis])));
            points
                .iter()
                .copied()
                .find(|point| compute_signed_crossing_height(translate_corners(point), [1.0; 3]) != 0.0)
        })
    }

    /// Returns the minimum z of all vertices.
    pub(crate) fn compute_floor_height(&self) -> f32 {
        self.vertices.iter().map(|vertex| vertex[2]).fold(f32::MAX, f32::min)
    }

    /// Returns the cause and a vertex index of the first edge that is not traversed exactly once in each direction.
    fn find_non_manifold_edge(&self) -> Option<(&'static str, usize)> {
        let iter_edges = || self.triangles.iter().flat_map(|&[a, b, c]| [(a, b), (b, c), (c, a)]);
        let mut starts = vec![0u32; self.vertices.len() + 1];
        iter_edges().for_each(|(a, b)| starts[a.min(b) as usize] += 1);
        (1..starts.len()).for_each(|vertex| starts[vertex] += starts[vertex - 1]);
        // Each edge is listed under its lower vertex index, as twice the higher index, plus one if it starts there.
        let mut ends = vec![0u32; 3 * self.triangles.len()];
        for (a, b) in iter_edges() {
            let start = &mut starts[a.min(b) as usize];
            *start -= 1;
            ends[*start as usize] = 2 * a.max(b) + u32::from(b < a);
        }
        (0..self.vertices.len()).find_map(|vertex| {
            let ends = &mut ends[starts[vertex] as usize..starts[vertex + 1] as usize];
            ends.sort_unstable();
            ends.chunk_by(|a, b| a / 2 == b / 2).find_map(|half_edges| match half_edges {
                [forward, backward] if forward != backward => None,
                [_] => Some(("the surface has a hole", vertex)),
                [_, _] => Some(("two neighbouring triangles face opposite ways", vertex)),
                _ => Some(("more than two triangles share an edge", vertex)),
            })
        })
    }
}

/// Returns the height at which a triangle crosses the z axis, negated if it faces down, or zero if it misses.
/// An edge through the axis belongs to exactly one of its two adjacent triangles.
fn compute_signed_crossing_height(corners: [[f64; 2]; 3], heights: [f32; 3]) -> f32 {
    let classify_side = |opposite_corner: usize| {
        let (a, b) = (corners[(opposite_corner + 1) % 3], corners[(opposite_corner + 2) % 3]);
        let area = a[0] * b[1] - a[1] * b[0];
        (area, area > 0.0 || (area == 0.0 && a < b))
    };
    let sides = [classify_side(0), classify_side(1), classify_side(2)];
    let total_area = sides[0].0 + sides[1].0 + sides[2].0;
    if sides[0].1 != sides[1].1 || sides[0].1 != sides[2].1 || total_area == 0.0 {
        return 0.0;
    }
    (sides.iter().zip(heights).map(|(side, height)| side.0 * f64::from(height)).sum::<f64>() / total_area.abs()) as f32
}
