//! Measurements on the flattened shapes of one foundry cell.

use crate::base::error::Result;
use crate::geometry::gds::{GdsLayer, Library};
use crate::geometry::{FlatPolygon, Point, Rect, Transform, flatten_cell};
use crate::spec::chip::CellPort;

/// The limit on the vertices and placements of one foundry cell.
const MAX_ELEMENT_COUNT: usize = 1 << 20;
/// The number of intervals into which a coupler is divided in order to follow its waveguides.
const INTERVAL_COUNT: usize = 400;

/// The polygons of a flattened cell, in nanometres.
pub(crate) struct CellShapes(Vec<FlatPolygon>);

impl CellShapes {
    /// Flattens the cell at `cell_index` of `library`.
    pub(crate) fn from_cell(library: &Library, cell_index: usize) -> Result<Self> {
        flatten_cell(library, cell_index, MAX_ELEMENT_COUNT).map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the bounding box of the shapes on `layer`, or of all shapes if `layer` is `None`.
    pub(crate) fn compute_bounds(&self, layer: Option<GdsLayer>) -> Rect {
        let polygons = self.0.iter().filter(|polygon| layer.is_none_or(|layer| layer == polygon.layer));
        Rect::from_points(polygons.flat_map(|polygon| &polygon.points).map(|&point| Point::from_rounded(point)))
    }

    /// Returns the shapes on `layer`.
    pub(crate) fn select_layer(&self, layer: GdsLayer) -> Self {
        Self(self.0.iter().filter(|polygon| polygon.layer == layer).cloned().collect())
    }

    /// Returns the shapes in the frame of `port`: the port is at the origin, and x points into the cell.
    pub(crate) fn to_port_frame(&self, port: &CellPort) -> Self {
        let transform = build_port_transform(port);
        let transform_polygon = |polygon: &FlatPolygon| FlatPolygon {
            layer: polygon.layer,
            points: polygon.points.iter().map(|&point| transform.transform_point(point)).collect(),
        };
        Self(self.0.iter().map(transform_polygon).collect())
    }

    /// Returns the disjoint intervals of y that the shapes cover at `x`, in ascending order.
    pub(crate) fn compute_cross_section(&self, x: f64) -> Vec<[f64; 2]> {
        let mut intervals: Vec<_> = self.0.iter().flat_map(|polygon| polygon.compute_cross_section(x)).collect();
        intervals.sort_by(|a, b| a[0].total_cmp(&b[0]));
        intervals.dedup_by(|next, previous| {
            let is_overlapping = next[0] <= previous[1];
            previous[1] = if is_overlapping { previous[1].max(next[1]) } else { previous[1] };
            is_overlapping
        });
        intervals
    }

    /// Returns the mean length of the two waveguides that extend from x = 0 to `end_x`. Where a cross-section does
    /// not have exactly two intervals, as inside a multimode coupler, light is assumed to travel along x.
    pub(crate) fn measure_coupler_length(&self, end_x: f64) -> f64 {
        let step = end_x / INTERVAL_COUNT as f64;
        let find_centres =
            |index: usize| match self.compute_cross_section((index as f64 * step).max(0.5).min(end_x - 0.5))[..] {
                [lower, upper] => Some([lower, upper].map(|[bottom, top]| (bottom + top) / 2.0)),
                _ => None,
            };
        let compute_step_length = |pair: &[Option<[f64; 2]>]| match *pair {
            [Some(a), Some(b)] => (libm::hypot(step, b[0] - a[0]) + libm::hypot(step, b[1] - a[1])) / 2.0,
            _ => step,
        };
        (0..=INTERVAL_COUNT).map(find_centres).collect::<Vec<_>>().windows(2).map(compute_step_length).sum()
    }
}

/// Returns the x coordinate of `far_port` in the frame of `port`.
pub(crate) fn compute_port_depth(port: &CellPort, far_port: &CellPort) -> f64 {
    build_port_transform(port).transform_point(clamp_port_position(far_port).to_f64())[0]
}

/// Returns the transform from cell coordinates to the frame of `port`.
fn build_port_transform(port: &CellPort) -> Transform {
    let translation = Transform::new(false, 1.0, 0.0).translated(-clamp_port_position(port));
    Transform::new(false, 1.0, 180.0 - 90.0 * f64::from(port.facing as u8)).compose_after(&translation)
}

/// Returns the position of `port`, clamped to GDSII's coordinate range so that negating it cannot overflow.
fn clamp_port_position(port: &CellPort) -> Point {
    let [x, y] = [port.x, port.y].map(|value| value.nm().clamp(i32::MIN.into(), i32::MAX.into()));
    Point::new(x, y)
}
