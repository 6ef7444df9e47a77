//! The frame around a plate's pixels: rod holes, a chamfered corner and a label, all drawn as rectangles.

use super::extrude::{Band, HeightRun};
use crate::base::units::Length;
use crate::spec::optical_setup::OpticalSetup;

/// The number of integer coordinate units along a pixel's side.
pub(crate) const UNITS_PER_PIXEL: i64 = 400;
/// Every coordinate is a multiple of this, so that nothing is too narrow to extrude.
const SNAP_STEP: i64 = 4;
/// The diameter of a rod hole, as a fraction of the frame's width.
pub(crate) const HOLE_DIAMETER_FRACTION: f64 = 0.4;
/// The number of rectangles that approximate a circle or a chamfer.
const SLICE_COUNT: i64 = 40;
/// A bitmap font with five rows of three cells per character, starting at the top left.
const GLYPHS: [(char, u16); 13] = [
    ('0', 0o75557),
    ('1', 0o26227),
    ('2', 0o71747),
    ('3', 0o71717),
    ('4', 0o55711),
    ('5', 0o74717),
    ('6', 0o74757),
    ('7', 0o71111),
    ('8', 0o75757),
    ('9', 0o75717),
    ('L', 0o44447),
    ('d', 0o11757),
    ('P', 0o75744),
];

/// Left, bottom, right and top, in units from the pixel array's corner.
pub(crate) type FrameRect = [i64; 4];

/// The dimensions of a plate's frame, in units.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlateFrame {
    /// The width and height of the pixel array.
    pub(crate) size: [i64; 2],
    pub(crate) width: i64,
}

/// Converts `length` to coordinate units, snapped to the grid.
pub(crate) fn convert_to_units(length: Length, setup: &OpticalSetup) -> i64 {
    snap_to_grid(length / setup.pitch * UNITS_PER_PIXEL as f64)
}

impl PlateFrame {
    pub(crate) fn new(setup: &OpticalSetup, width: Length) -> Self {
        Self {
            size: [setup.grid.columns, setup.grid.rows].map(|pixel_count| pixel_count as i64 * UNITS_PER_PIXEL),
            width: convert_to_units(width, setup),
        }
    }

    /// Returns the outer rectangle of the frame.
    pub(crate) fn outline(&self) -> FrameRect {
        [-self.width, -self.width, self.size[0] + self.width, self.size[1] + self.width]
    }

    /// Returns the centres of the rod holes. One is offset, so that a plate fits its rods in only one orientation.
    pub(crate) fn compute_hole_centres(&self) -> [[i64; 2]; 4] {
        let ([right, top], half_width) = (self.size, self.width / 2);
        [
            [-half_width, -half_width],
            [right + half_width, -half_width],
            [right + half_width, top + half_width],
            [half_width.min((right - half_width) / 2), top + half_width],
        ]
    }

    /// Returns the rectangles of a disc centred at `[x, y]`. `diameter` is a fraction of the frame's width.
    pub(crate) fn draw_disc(&self, [x, y]: [i64; 2], diameter: f64) -> impl Iterator<Item = FrameRect> + use<> {
        let radius = diameter * self.width as f64 / 2.0;
        (0..SLICE_COUNT).map(move |slice| {
            let [low, high] = [slice, slice + 1].map(|slice| radius * (2.0 * slice as f64 / SLICE_COUNT as f64 - 1.0));
            // The rectangles circumscribe the circle.
            let half_chord = (radius * radius - low.abs().min(high.abs()).powi(2)).sqrt();
            [x as f64 - half_chord, y as f64 + low, x as f64 + half_chord, y as f64 + high].map(snap_to_grid)
        })
    }

    /// Returns the rectangles to remove for the chamfer at the corner next to row 0, column 0.
    pub(crate) fn draw_chamfer(&self) -> impl Iterator<Item = FrameRect> + use<> {
        let ([left, _, _, top], step) = (self.outline(), self.width as f64 / 2.0 / SLICE_COUNT as f64);
        (0..SLICE_COUNT).map(move |slice| {
            let compute_depth = |slice_count: i64| snap_to_grid(slice_count as f64 * step);
            [
                left,
                top - compute_depth(slice + 1),
                left + compute_depth(SLICE_COUNT - slice),
                top - compute_depth(slice),
            ]
        })
    }

    /// Returns the rectangles of `text`, centred between `min_x` and `max_x`: above the first row if `is_above`, and
    /// otherwise below the last. The text reads left to right from the relief side.
    pub(crate) fn draw_label(&self, text: &str, [min_x, max_x]: [i64; 2], is_above: bool) -> Vec<FrameRect> {
        let (width, column_count) = (self.width as f64, 4 * text.len() as i64);
        let cell_size = snap_to_grid((width / 8.0).min(((max_x - min_x) as f64 + 0.2 * width) / column_count as f64));
        let left = snap_to_grid((min_x + max_x - (column_count - 1) * cell_size) as f64 / 2.0);
        let top = snap_to_grid((5 * cell_size - self.width) as f64 / 2.0)
            + if is_above { self.size[1] + self.width } else { 0 };
        let glyphs = text.chars().filter_map(|letter| GLYPHS.iter().find(|glyph| glyph.0 == letter));
        let cells = glyphs.zip(0..).flat_map(|(&(_, bits), glyph_index)| {
            (0..15).filter(move |bit| bits >> (14 - bit) & 1 == 1).map(move |bit| (4 * glyph_index + bit % 3, bit / 3))
        });
        cells
            .map(|(x, y)| {
                [left + x * cell_size, top - (y + 1) * cell_size, left + (x + 1) * cell_size, top - y * cell_size]
            })
            .collect()
    }
}

/// Flattens the part of `rects` inside `window` into bands. Later rectangles cover earlier ones, and a height of
/// zero is a hole.
pub(crate) fn flatten_to_bands(rects: &[(FrameRect, f32)], window: FrameRect) -> Vec<Band> {
    let list_breakpoints = |axis: usize, rects: &[(FrameRect, f32)]| {
        let sides = rects.iter().flat_map(|(rect, _)| [rect[axis], rect[axis + 2]]);
        let mut breakpoints: Vec<i64> =
            sides.map(|coordinate| coordinate.clamp(window[axis], window[axis + 2])).collect();
        breakpoints.sort_unstable();
        breakpoints.dedup();
        breakpoints
    };
    let build_band = |&[bottom, top]: &[i64; 2]| {
        let band_rects: Vec<_> =
            rects.iter().copied().filter(|(rect, _)| rect[1] <= bottom && top <= rect[3]).collect();
        let build_run = |&[left, right]: &[i64; 2]| {
            let &(_, height) = band_rects.iter().rfind(|(rect, _)| rect[0] <= left && right <= rect[2])?;
            (height > 0.0).then_some(HeightRun { left, right, height })
        };
        Band { bottom, top, runs: list_breakpoints(0, &band_rects).array_windows().filter_map(build_run).collect() }
    };
    list_breakpoints(1, rects).array_windows().map(build_band).collect()
}

/// Rounds `units` to the nearest valid coordinate.
fn snap_to_grid(units: f64) -> i64 {
    (units / SNAP_STEP as f64).round() as i64 * SNAP_STEP
}
