//! The area that a region covers in each window of a grid, for density rules.

use super::edges::Edge;
use super::region::LayerRegion;
use super::{Point, Rect};
use crate::base::error::{Result, ensure};

const MAX_WINDOWS: i64 = 1_000_000;

/// The covered area of each window of a grid.
pub(crate) struct WindowCoverage {
    /// The areas in nm², in row-major order.
    pub(crate) areas: Vec<f64>,
    origin: Point,
    window_size: Point,
    column_count: usize,
}

impl WindowCoverage {
    /// Computes the area of `region` in each window. The windows tile `bounds` from its lower left corner.
    pub(crate) fn new(region: &LayerRegion, bounds: Rect, window_size: Point) -> Result<Self> {
        let count_windows = |extent: i64, window_extent: i64| (extent + window_extent - 1) / window_extent;
        let (column_count, row_count) =
            (count_windows(bounds.size().x, window_size.x), count_windows(bounds.size().y, window_size.y));
        ensure!(
            column_count * row_count <= MAX_WINDOWS,
            "a density rule has more than {MAX_WINDOWS} windows on this layout"
        );
        let areas = vec![0.0; (column_count * row_count) as usize];
        let mut coverage = Self { areas, origin: bounds.min, window_size, column_count: column_count as usize };
        // By Green's theorem, an edge contributes the strip on its left. The windows that the strips span fully are
        // accumulated after this loop.
        let mut strip_heights = vec![0.0; (row_count * (column_count + 1)) as usize];
        for instance in &region.instances {
            for edge in region.outline(instance).iter().filter(|edge| edge.from.y != edge.to.y) {
                coverage.accumulate_edge(edge.translated(instance.position - bounds.min), &mut strip_heights);
            }
        }
        for (areas, strip_heights) in
            coverage.areas.chunks_mut(coverage.column_count).zip(strip_heights.chunks(coverage.column_count + 1))
        {
            let mut height = 0.0;
            for (area, strip_height) in areas.iter_mut().zip(&strip_heights[1..]).rev() {
                height += strip_height;
                *area += height * window_size.x as f64;
            }
        }
        Ok(coverage)
    }

    /// Returns the bounds of the window with row-major `index`.
    pub(crate) fn window_bounds(&self, index: usize) -> Rect {
        let (row, column) = ((index / self.column_count) as i64, (index % self.column_count) as i64);
        Rect { min: Point::default(), max: self.window_size }
            .translated(self.origin + Point::new(column * self.window_size.x, row * self.window_size.y))
    }

    /// Adds the contribution of a non-horizontal `edge` to the windows that it crosses, and its signed height in each
    /// of them to `strip_heights`.
    fn accumulate_edge(&mut self, edge: Edge, strip_heights: &mut [f64]) {
        let ([width, height], [x, y], [dx, dy]) =
            (self.window_size.to_f64(), edge.from.to_f64(), edge.vector().to_f64());
        let (row_count, bounds) = (self.areas.len() / self.column_count, edge.bounds());
        let locate_window = |coordinate: f64, window_extent: f64, max_index: usize| {
            ((coordinate / window_extent) as usize).min(max_index)
        };
        for row in locate_window(bounds.min.y as f64, height, row_count - 1)
            ..=locate_window(bounds.max.y as f64, height, row_count - 1)
        {
            let clamped_ys = [y, y + dy].map(|y| y.clamp(row as f64 * height, (row + 1) as f64 * height));
            let [a, b] = clamped_ys.map(|end| x + (end - y) * dx / dy);
            let (left, right, signed_height) = (a.min(b), a.max(b), clamped_ys[1] - clamped_ys[0]);
            // Column `column_count` represents the half-plane to the right of the grid.
            for column in locate_window(left, width, self.column_count)..=locate_window(right, width, self.column_count)
            {
                let start = column as f64 * width;
                let end = if column == self.column_count { f64::INFINITY } else { start + width };
                let [from, to] = [left, right].map(|x| x.clamp(start, end));
                let fraction = if right > left { (to - from) / (right - left) } else { f64::from(left >= 0.0) };
                strip_heights[row * (self.column_count + 1) + column] += signed_height * fraction;
                if column < self.column_count {
                    self.areas[row * self.column_count + column] +=
                        signed_height * fraction * ((from + to) / 2.0 - start);
                }
            }
        }
    }
}
