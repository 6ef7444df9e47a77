//! The solids of a printed design: plates, whole or as tiles, and the spacers between them.

use super::extrude::{Band, HeightRun, extrude_bands};
use super::frame::{self, FrameRect, HOLE_DIAMETER_FRACTION, PlateFrame, UNITS_PER_PIXEL};
use super::plane::Plane;
use super::solid::Solid;
use crate::base::units::Length;
use crate::ir::diffractive::Seams;
use crate::spec::grid::Grid;
use crate::spec::mask_process::HeightLevels;
use crate::spec::mask_process::PrintSpec;
use crate::spec::optical_setup::OpticalSetup;

/// Builds solids from the dimensions that all plates of a design share. Heights are in mm.
pub(crate) struct PlateShapes<'a> {
    pub(crate) frame: PlateFrame,
    pub(crate) base_height: f32,
    /// The height of the frame, which no pixel exceeds.
    pub(crate) frame_height: f32,
    grid: Grid,
    seams: &'a Seams,
    /// The distance from a tile's edge to the seam, in units.
    setback: i64,
    /// The length of one coordinate unit.
    mm_per_unit: f64,
}

/// The posts that separate two plates: `piece_count` posts of `length` on each of the four rods.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Spacer {
    pub(crate) length: Length,
    pub(crate) piece_count: usize,
}

impl<'a> PlateShapes<'a> {
    pub(crate) fn new(setup: &OpticalSetup, print: &PrintSpec, height_levels: &HeightLevels, seams: &'a Seams) -> Self {
        Self {
            frame: PlateFrame::new(setup, print.frame),
            base_height: (1e3 * height_levels.min_height()) as f32,
            frame_height: print.compute_frame_height(height_levels).mm() as f32,
            grid: setup.grid,
            seams,
            setback: frame::convert_to_units(print.clearance * 0.5, setup).min(UNITS_PER_PIXEL / 4),
            mm_per_unit: setup.pitch.mm() / UNITS_PER_PIXEL as f64,
        }
    }

    /// Builds the solid of the tile at `(row, column)`. `get_height` maps a pixel's row-major index to its height, or
    /// to zero for a hole.
    pub(crate) fn build_tile(&self, tile: (usize, usize), plane: Plane, get_height: impl Fn(usize) -> f32) -> Solid {
        let (Grid { rows, columns }, Seams { rows: row_cuts, columns: column_cuts, key }) = (self.grid, self.seams);
        let compute_range = |cuts: &[usize], index: usize, size: usize| {
            let start = index.checked_sub(1).map_or(0, |previous| cuts[previous]);
            start..cuts.get(index).map_or(size, |cut| (cut + key).min(size))
        };
        let (tile_rows, tile_columns) =
            (compute_range(row_cuts, tile.0, rows), compute_range(column_cuts, tile.1, columns));
        let key_pattern = if let Plane::Layer(layer) = plane { layer + 1 } else { 0 };
        // Outside the pixel array, the frame belongs to the tile of the nearest pixel.
        let is_in_tile = |row: usize, row_offset: isize, column: usize, column_offset: isize| {
            let clamp_index =
                |index: usize, offset: isize, size: usize| index.saturating_add_signed(offset).min(size - 1);
            self.seams.find_tile(
                self.grid,
                key_pattern,
                clamp_index(row, row_offset, rows),
                clamp_index(column, column_offset, columns),
            ) == tile
        };
        let is_single_tile = self.seams.tile_grid().pixel_count() == 1;
        // Returns the runs of the part of `row` that borders the row at `row_offset`.
        let build_runs = |row: usize, row_offset: isize| {
            let mut runs = Vec::with_capacity(tile_columns.len() + 2);
            for column in tile_columns.clone() {
                let is_included = |column_offset| {
                    is_single_tile
                        || (is_in_tile(row, 0, column, column_offset)
                            && is_in_tile(row, row_offset, column, column_offset))
                };
                if !is_included(0) {
                    continue;
                }
                let [left, right] =
                    [-1, 1].map(|column_offset| if is_included(column_offset) { 0 } else { self.setback });
                let (x, border) = (column as i64 * UNITS_PER_PIXEL, self.frame.width);
                let make_run = |left, right, height: f32| {
                    (left < right && height > 0.0).then_some(HeightRun { left, right, height })
                };
                runs.extend(make_run(-border, 0, self.frame_height).filter(|_| column == 0));
                runs.extend(make_run(x + left, x + UNITS_PER_PIXEL - right, get_height(row * columns + column)));
                runs.extend(
                    make_run(x + UNITS_PER_PIXEL, x + UNITS_PER_PIXEL + border, self.frame_height)
                        .filter(|_| column == columns - 1),
                );
            }
            runs
        };
        let pixel_bands = tile_rows.clone().rev().flat_map(|row| {
            let (bottom, runs) = ((rows - 1 - row) as i64 * UNITS_PER_PIXEL, build_runs(row, 0));
            let mut bands = vec![Band { bottom, top: bottom + UNITS_PER_PIXEL, runs }];
            let build_edge_runs =
                |row_offset| (!is_single_tile && self.setback > 0).then(|| build_runs(row, row_offset));
            if let Some(runs) = build_edge_runs(-1).filter(|runs| *runs != bands[0].runs) {
                bands[0].top -= self.setback;
                bands.push(Band { bottom: bands[0].top, top: bottom + UNITS_PER_PIXEL, runs });
            }
            if let Some(runs) = build_edge_runs(1).filter(|runs| *runs != bands[0].runs) {
                bands[0].bottom += self.setback;
                bands.insert(0, Band { bottom, top: bottom + self.setback, runs });
            }
            bands
        });
        let [left, bottom, right, top] = self.frame.outline();
        let get_seam_x = |index: Option<usize>| Some(*column_cuts.get(index?)? as i64 * UNITS_PER_PIXEL);
        let left = get_seam_x(tile.1.checked_sub(1)).map_or(left, |seam_x| seam_x + self.setback);
        let right = get_seam_x(Some(tile.1)).map_or(right, |seam_x| seam_x - self.setback);
        // The label is below the pixels in the last row of tiles, and otherwise above them, clear of the rod hole.
        let is_label_above = tile.0 < row_cuts.len();
        let label_max_x = right.min(self.frame.size[0]);
        let border = self.draw_border(self.frame.draw_label(
            &plane.label(),
            [left.max(if is_label_above { self.frame.width } else { 0 }).min(label_max_x), label_max_x],
            is_label_above,
        ));
        let build_frame_bands = |is_present: bool, low, high| {
            if is_present { frame::flatten_to_bands(&border, [left, low, right, high]) } else { Vec::new() }
        };
        let (bottom_bands, top_bands) = (
            build_frame_bands(tile.0 == row_cuts.len(), bottom, 0),
            build_frame_bands(tile.0 == 0, self.frame.size[1], top),
        );
        extrude_bands(bottom_bands.into_iter().chain(pixel_bands).chain(top_bands), self.mm_per_unit)
    }

    /// Builds a round spacer post as wide as the frame, so that it covers no pixel at any rotation about its rod.
    pub(crate) fn build_post(&self, length: Length) -> Solid {
        let (frame, width) = (self.frame, self.frame.width);
        let draw_disc = |diameter, height| frame.draw_disc([width / 2; 2], diameter).map(move |rect| (rect, height));
        let rects: Vec<_> = draw_disc(1.0, length.mm() as f32).chain(draw_disc(HOLE_DIAMETER_FRACTION, 0.0)).collect();
        extrude_bands(frame::flatten_to_bands(&rects, [0, 0, width, width]), self.mm_per_unit)
    }

    /// Returns the cause and the position of the first defect that would keep `solid` from mounting as designed.
    pub(crate) fn find_mounting_error(
        &self,
        (row, column): (usize, usize),
        solid: &Solid,
    ) -> Option<(&'static str, [f32; 3])> {
        let (frame, tiles, to_mm) =
            (self.frame, self.seams.tile_grid(), |units: f64| (units * self.mm_per_unit) as f32);
        if let Some(position) = solid.find_overhang(to_mm(UNITS_PER_PIXEL as f64 / 10.0)) {
            return Some(("the flat side is not the bottom", position));
        }
        if frame.width == 0 || ((1..tiles.rows - 1).contains(&row) && (1..tiles.columns - 1).contains(&column)) {
            return None;
        }
        if (solid.compute_size()[2] as f32 / self.frame_height - 1.0).abs() > 1e-3 {
            return Some(("the frame is not as high as the gaps allow for", [0.0; 3]));
        }
        // Each rod hole is probed at its centre and at eight points near its rim.
        let probe_offset = 0.27 * HOLE_DIAMETER_FRACTION * frame.width as f64;
        let list_probe_points = |[x, y]: [i64; 2]| {
            Grid::from([3, 3]).iter_positions().map(move |(i, j)| {
                [(x, i), (y, j)].map(|(coordinate, step)| to_mm(coordinate as f64 + probe_offset * (step as f64 - 1.0)))
            })
        };
        let probe_points: Vec<[f32; 2]> =
            frame.compute_hole_centres().into_iter().flat_map(list_probe_points).collect();
        solid
            .find_covered_point(&probe_points, [0.0, to_mm(frame.size[1] as f64)])
            .map(|[x, y]| ("a hole for a rod is missing or out of place", [x, y, 0.0]))
    }

    /// Returns the frame's rectangles and their heights in drawing order: outline, `label`, then holes.
    fn draw_border(&self, label: Vec<FrameRect>) -> Vec<(FrameRect, f32)> {
        let frame = self.frame;
        let holes = frame
            .compute_hole_centres()
            .into_iter()
            .flat_map(|centre| frame.draw_disc(centre, HOLE_DIAMETER_FRACTION))
            .chain(frame.draw_chamfer());
        // The label is recessed to the base height or, if the frame is no higher than that, to half of it.
        let label_height = if self.frame_height > self.base_height { self.base_height } else { self.base_height / 2.0 };
        let label = label.into_iter().map(|rect| (rect, label_height));
        [(frame.outline(), self.frame_height)].into_iter().chain(label).chain(holes.map(|rect| (rect, 0.0))).collect()
    }
}

impl Spacer {
    /// Returns the spacer, in whole print layers, that best approximates `distance`.
    /// Returns `None` if the process makes no spacers or the frame already fills the distance.
    pub(super) fn for_distance(distance: Length, print: &PrintSpec, height_levels: &HeightLevels) -> Option<Self> {
        let total_length = distance - print.compute_frame_height(height_levels);
        (print.frame.si() > 0.0 && print.longest_spacer.si() > 0.0 && total_length > print.layer * 0.5).then(|| {
            let piece_count = (total_length / print.longest_spacer).ceil();
            Self {
                length: print.layer * (total_length / print.layer / piece_count).round().max(1.0),
                piece_count: piece_count as usize,
            }
        })
    }

    /// Returns the distance between two plates' flat sides: the frame's height plus that of the posts.
    pub(super) fn compute_plate_distance(&self, print: &PrintSpec, height_levels: &HeightLevels) -> Length {
        print.compute_frame_height(height_levels) + self.length * self.piece_count as f64
    }
}
