//! The files of an etched design: a GDSII file for each plate with a layer for each binary mask, and their depths.
//!
//! Drawn areas are etched. A pixel's depth is the sum of the depths of all masks that cover it.

use std::io::Write;
use std::path::Path;

use gds21::{GdsBoundary, GdsPoint, GdsStruct};

use super::frame::{FrameRect, PlateFrame, UNITS_PER_PIXEL};
use super::plane::{Artwork, MeasuredPlane, Plane, PlatePart};
use crate::base::atomic;
use crate::base::error::{Error, Result, Violation, ensure};
use crate::base::table::CsvTable;
use crate::geometry::gds;
use crate::geometry::gds::Library;
use crate::geometry::{Point, Transform, visit_cell_tree};
use crate::spec::grid::Grid;
use crate::spec::mask_process::EtchSpec;
use crate::spec::mask_process::HeightLevels;
use crate::spec::optical_setup::OpticalSetup;

/// The path of the etch depth table within the design directory.
pub(crate) const DEPTHS_FILE: &str = "masks/etch.csv";
const MAX_MASK_COUNT: usize = 8;
/// The GDSII layer of a stencil's openings in an opaque film.
pub(crate) const OPENINGS_LAYER: i16 = 20;
const RECTS_PER_CHUNK: usize = 1 << 12;
/// The total size of the ENDSTR and ENDLIB records.
const TRAILER_BYTES: usize = 8;

/// The GDSII layer of each mask, and its depth in metres.
pub(crate) type EtchDepths = Vec<(i16, f64)>;

/// Writes the table of each binary mask's GDSII layer and etch depth.
pub(crate) fn write_depths(directory: &Path, etch: &EtchSpec, height_levels: &HeightLevels) -> Result<()> {
    atomic::write_staged_file(&directory.join(DEPTHS_FILE), |writer| {
        writeln!(writer, "gds_layer,depth_nm")?;
        let compute_depth_nm = |bit| {
            (1e12 * etch.compute_depth(height_levels.medium.turn_height(), height_levels.levels.len() as u32, bit))
                .round()
                / 1e3
        };
        Ok((0..count_binary_masks(height_levels))
            .try_for_each(|bit| writeln!(writer, "{},{}", bit + 1, compute_depth_nm(bit)))?)
    })
}

/// Reads the table of etch depths.
pub(crate) fn read_depths(directory: &Path) -> Result<EtchDepths> {
    let (mut table, mut depths) =
        (CsvTable::open_exact(&directory.join(DEPTHS_FILE), &["gds_layer", "depth_nm"], &[])?, EtchDepths::new());
    let (layer_column, depth_column) = (table.find_column("gds_layer")?, table.find_column("depth_nm")?);
    while let Some(row) = table.next_row()? {
        match (i16::try_from(row.parse_integer(layer_column)?), row.parse_number(depth_column)? / 1e9) {
            (Ok(layer), depth @ 0.0..1.0)
                if depths.len() < MAX_MASK_COUNT && depths.iter().all(|entry| entry.0 != layer) =>
            {
                depths.push((layer, depth));
            }
            _ => {
                return Err(row.make_error(format!(
                    "each of up to {MAX_MASK_COUNT} masks needs a layer of its own, and a depth from 0"
                )));
            }
        }
    }
    Ok(depths)
}

/// Writes the GDSII file of one plane, with alignment marks and a label in its frame.
pub(crate) fn write_plane(
    directory: &Path,
    plane: Plane,
    artwork: &Artwork<'_>,
    setup: &OpticalSetup,
    etch: &EtchSpec,
) -> Result<()> {
    let (Grid { rows, columns }, frame) = (setup.grid, PlateFrame::new(setup, etch.frame));
    let nm_per_unit = setup.pitch.si() * 1e9 / UNITS_PER_PIXEL as f64;
    let is_in_range = frame.outline().iter().all(|&side| (side as f64 * nm_per_unit).abs() < f64::from(i32::MAX));
    ensure!(is_in_range, "a plate of more than 2 m cannot be written as GDSII");
    let layers: Vec<i16> = match artwork {
        Artwork::Relief(height_levels, _) => (1..=count_binary_masks(height_levels) as i16).collect(),
        Artwork::Stencil(_) => vec![OPENINGS_LAYER],
    };
    let is_drawn = |layer: i16, pixel: usize| match artwork {
        Artwork::Relief(height_levels, levels) => {
            height_levels.levels[usize::from(levels[pixel])].code >> (layer - 1) & 1 == 1
        }
        Artwork::Stencil(open_pixels) => open_pixels[pixel],
    };
    let marks = build_marks(&frame, plane);
    let build_row_rects = |layer: i16, row: usize| {
        let (row_pixels, y) = (
            (0..columns).map(|column| is_drawn(layer, row * columns + column)),
            (rows - 1 - row) as i64 * UNITS_PER_PIXEL,
        );
        let (mut rects, mut x) = (Vec::new(), 0);
        for run in row_pixels.collect::<Vec<_>>().chunk_by(|a, b| a == b) {
            let right = x + run.len() as i64 * UNITS_PER_PIXEL;
            rects.extend(run[0].then_some([x, y, right, y + UNITS_PER_PIXEL]));
            x = right;
        }
        rects
    };
    let mut boundaries = layers.iter().flat_map(|&layer| {
        (0..rows).flat_map(move |row| build_row_rects(layer, row)).chain(marks.iter().copied()).map(move |rect| {
            let [left, bottom, right, top] = rect.map(|units| (units as f64 * nm_per_unit).round() as i32);
            let xy = GdsPoint::vec(&[(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]);
            GdsBoundary { layer, datatype: 0, xy, ..Default::default() }.into()
        })
    });
    let encode_library =
        |elements| gds::encode(vec![GdsStruct { elems: elements, ..GdsStruct::new(plane.file_stem().to_uppercase()) }]);
    // gds21 holds an entire library in memory, so the cell is encoded in chunks.
    atomic::write_staged_file(&directory.join(format!("{plane}.gds")), |writer| {
        let empty_library = encode_library(Vec::new())?;
        let (header, trailer) = empty_library.split_at(empty_library.len() - TRAILER_BYTES);
        writer.write_all(header)?;
        loop {
            let chunk = encode_library(boundaries.by_ref().take(RECTS_PER_CHUNK).collect())?;
            if chunk.len() == empty_library.len() {
                return Ok(writer.write_all(trailer)?);
            }
            writer.write_all(&chunk[header.len()..chunk.len() - TRAILER_BYTES])?;
        }
    })
}

/// Reads the GDSII file of one plane, and computes each pixel's height from the masks that cover it.
pub(crate) fn read_plane(
    directory: &Path,
    plane: Plane,
    setup: &OpticalSetup,
    etch: &EtchSpec,
    depths: &EtchDepths,
) -> Result<MeasuredPlane> {
    let file = format!("{plane}.gds");
    let path = directory.join(&file);
    let library = Library::read_file(&path)?;
    let (mut mask_bits, mut bounds) = (vec![0u8; setup.grid.pixel_count()], crate::geometry::Rect::EMPTY);
    let pitch = setup.pitch.si() * 1e9 / library.unit_nm;
    let mut part = PlatePart::new(&file, [0.0; 3]);
    if library.top_cell_indices.len() > 1 {
        return Err(Error::new("a mask set must have one top cell").in_file(path));
    }
    visit_cell_tree(
        &library,
        library.top_cell_indices[0],
        &Transform::new(false, 1.0, 0.0),
        &mut |cell_index, placement| {
            let cell = &library.cells[cell_index];
            let find_mask = |layer: i16| depths.iter().position(|entry| entry.0 == layer);
            if cell.paths.iter().any(|path| find_mask(path.layer.number).is_some()) {
                return Err(Error::new("a mask holds a path").in_file(&path).hint("convert it to polygons"));
            }
            for polygon in &cell.polygons {
                let corners: Vec<[f64; 2]> =
                    polygon.points.iter().map(|point| placement.transform_point(point.to_f64())).collect();
                bounds =
                    bounds.union(crate::geometry::Rect::from_points(corners.iter().copied().map(Point::from_rounded)));
                let Some(mask) = find_mask(polygon.layer.number) else { continue };
                let corners: Vec<[f64; 2]> =
                    corners.iter().map(|corner| corner.map(|coordinate| coordinate / pitch)).collect();
                rasterize_polygon(&corners, setup.grid, |pixel| mask_bits[pixel] |= 1 << mask);
                if let Some(corner) = find_off_grid_corner(&corners, setup.grid).filter(|_| part.violations.is_empty())
                {
                    let violation = Violation::new("feature", format!("{file} has detail finer than its pixels"));
                    part.violations.push(violation.at_um(corner.map(|coordinate| coordinate * setup.pitch.um())));
                }
            }
            Ok(true)
        },
    )?;
    let [width, height] = bounds.size().to_f64().map(|side| side.max(0.0) * library.unit_nm / 1e9);
    part.size = [width, height, etch.substrate.si()];
    let compute_etch_depth = |bits: u8| {
        depths.iter().enumerate().filter(|(mask, _)| bits >> mask & 1 == 1).map(|(_, entry)| entry.1).sum::<f64>()
    };
    let heights = mask_bits.into_iter().map(|bits| (etch.substrate.si() - compute_etch_depth(bits)) as f32).collect();
    Ok(MeasuredPlane { heights, parts: vec![part] })
}

/// Returns the number of binary masks that encode `height_levels`.
fn count_binary_masks(height_levels: &HeightLevels) -> u32 {
    height_levels.levels.iter().map(|level| level.code).max().unwrap_or(1).max(1).ilog2() + 1
}

/// Calls `visit` with the index of each pixel whose centre lies inside the polygon. `corners` are in pixels.
fn rasterize_polygon(corners: &[[f64; 2]], grid: Grid, mut visit: impl FnMut(usize)) {
    let find_first_pixel = |coordinate: f64, size: usize| ((coordinate + 0.5) as usize).min(size);
    let mut crossings = Vec::new();
    for (a, b) in corners.iter().zip(corners.iter().cycle().skip(1)) {
        for y in find_first_pixel(a[1].min(b[1]), grid.rows)..find_first_pixel(a[1].max(b[1]), grid.rows) {
            let x = a[0] + (b[0] - a[0]) * (y as f64 + 0.5 - a[1]) / (b[1] - a[1]);
            crossings.push((grid.rows - 1 - y) * grid.columns + find_first_pixel(x, grid.columns));
        }
    }
    crossings.sort_unstable();
    crossings.as_chunks().0.iter().for_each(|&[start, end]| (start..end).for_each(&mut visit));
}

/// Returns the first of `corners` that lies inside the pixel array but not on a pixel's corner.
fn find_off_grid_corner(corners: &[[f64; 2]], grid: Grid) -> Option<[f64; 2]> {
    let is_inside = |[x, y]: [f64; 2]| (0.0..grid.columns as f64).contains(&x) && (0.0..grid.rows as f64).contains(&y);
    corners.iter().copied().find(|&corner| {
        is_inside(corner) && corner.iter().any(|coordinate| (coordinate - coordinate.round()).abs() > 0.02)
    })
}

/// Returns the file name and the size in metres that the wafer of `plane` will have: the extent of its pixels and marks.
pub(crate) fn plan_part(plane: Plane, setup: &OpticalSetup, etch: &EtchSpec) -> PlatePart {
    let frame = PlateFrame::new(setup, etch.frame);
    let marks = build_marks(&frame, plane);
    let [width, height] = [0, 1].map(|axis| {
        let start = marks.iter().map(|mark| mark[axis]).fold(0, i64::min);
        let end = marks.iter().map(|mark| mark[axis + 2]).fold(frame.size[axis], i64::max);
        (end - start) as f64 * setup.pitch.si() / UNITS_PER_PIXEL as f64
    });
    PlatePart::new(&format!("{plane}.gds"), [width, height, etch.substrate.si()])
}

/// Returns the alignment crosses and the label of `plane`. Every etch mask has the same marks, so that each can be
/// aligned to those etched before it.
fn build_marks(frame: &PlateFrame, plane: Plane) -> Vec<FrameRect> {
    let (arm_length, half_width) = (frame.width * 3 / 10, frame.width / 20);
    let crosses = frame.compute_hole_centres().into_iter().flat_map(|[x, y]| {
        [
            [x - arm_length, y - half_width, x + arm_length, y + half_width],
            [x - half_width, y - arm_length, x + half_width, y - half_width],
            [x - half_width, y + half_width, x + half_width, y + arm_length],
        ]
    });

    crosses.chain(frame.draw_label(&plane.label(), [0, frame.size[0]], false)).filter(|_| frame.width > 0).collect()
}
