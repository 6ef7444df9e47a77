//! The files of a printed design: solids as STL or 3MF, and heights as 16-bit images.

use std::path::Path;

use super::assembly::Assembly;
use super::hardware::MaskHardware;
use super::plane::{Artwork, MASKS_DIRECTORY, MeasuredPlane, Plane, PlatePart};
use super::shapes::{PlateShapes, Spacer};
use super::solid::Solid;
use super::{stl, three_mf};
use crate::backends::picture;
use crate::base::atomic;
use crate::base::error::{InFile, Result, Violation, ensure};
use crate::base::units::Length;
use crate::spec::grid::Grid;
use crate::spec::mask_process::HeightLevels;
use crate::spec::mask_process::{PlateFormat, PrintSpec};
use crate::spec::optical_setup::OpticalSetup;

/// The maximum width of the ramp at a pixel's edge, as a fraction of the pitch.
const MAX_RAMP_FRACTION: f32 = 0.02;
/// The absolute tolerance of a spacer's length in metres, and the relative one for single-precision coordinates.
const SPACER_TOLERANCE: [f64; 2] = [1e-6, 1e-5];

/// Writes and reads the files of a printed design.
pub(crate) struct PrintFiles<'a> {
    pub(crate) hardware: &'a MaskHardware,
    pub(crate) print: &'a PrintSpec,
    pub(crate) height_levels: &'a HeightLevels,
}

impl PrintFiles<'_> {
    /// Writes the files of `plane` in each of the process's formats.
    pub(crate) fn write_plane(&self, directory: &Path, plane: Plane, artwork: &Artwork<'_>) -> Result<()> {
        let (shapes, grid) = (self.build_shapes(), self.hardware.setup.grid);
        // A stencil's openings are holes, unless holes would disconnect a piece: then they keep a thin floor.
        let get_height = |pixel: usize, opening_height: f32| match artwork {
            Artwork::Relief(height_levels, levels) => {
                (1e3 * height_levels.levels[usize::from(levels[pixel])].height) as f32
            }
            Artwork::Stencil(open_pixels) => {
                if open_pixels[pixel] {
                    opening_height
                } else {
                    shapes.frame_height
                }
            }
        };
        // The floor must have the same thickness in every tile.
        let tiles = self.hardware.seams.tile_grid();
        let is_invalid_with_holes =
            |tile| shapes.build_tile(tile, plane, |pixel| get_height(pixel, 0.0)).find_defect().is_some();
        let opening_height =
            if matches!(artwork, Artwork::Stencil(_)) && tiles.iter_positions().any(is_invalid_with_holes) {
                shapes.base_height
            } else {
                0.0
            };
        if self.print.formats.contains(&PlateFormat::Png) {
            let scale = 65535.0 / shapes.frame_height;
            let greys: Vec<u16> = (0..grid.pixel_count())
                .map(|pixel| (get_height(pixel, opening_height) * scale).round() as u16)
                .collect();
            let description = format!("Thickness: black is 0 mm and white is {} mm", shapes.frame_height);
            let path = directory.join(self.list_plane_files(plane, PlateFormat::Png).remove(0));
            atomic::write_staged_file(&path, |writer| {
                picture::write_16_bit(writer, grid, &greys, self.hardware.setup.pitch, &description)
            })?;
        }
        for (index, tile) in tiles.iter_positions().enumerate().filter(|_| self.iter_solid_formats().count() > 0) {
            let solid = shapes.build_tile(tile, plane, |pixel| get_height(pixel, opening_height));
            self.iter_solid_formats().try_for_each(|format| {
                write_solid(&directory.join(&self.list_plane_files(plane, format)[index]), format, &solid)
            })?;
        }
        Ok(())
    }

    /// Writes the solid of each gap's spacer in each solid format.
    pub(crate) fn write_spacers(&self, directory: &Path, assembly: &Assembly) -> Result<()> {
        self.list_spacer_files(assembly).into_iter().try_for_each(|(_, file, format, spacer)| {
            write_solid(&directory.join(file), format, &self.build_shapes().build_post(spacer.length))
        })
    }

    /// Reads the files of `plane` in `format`, measures each pixel's height and records the violations.
    pub(crate) fn read_plane(&self, directory: &Path, plane: Plane, format: PlateFormat) -> Result<MeasuredPlane> {
        let (setup, files) = (&self.hardware.setup, self.list_plane_files(plane, format));
        if format == PlateFormat::Png {
            let (path, scale) =
                (directory.join(&files[0]), self.print.compute_frame_height(self.height_levels).si() / 65535.0);
            let heights =
                picture::read_grey(&path, setup.grid)?.iter().map(|&grey| (f64::from(grey) * scale) as f32).collect();
            return Ok(MeasuredPlane { heights, parts: vec![PlatePart::new(&files[0], [0.0; 3])] });
        }
        let (mut heights, mut parts) = (vec![0.0; setup.grid.pixel_count()], Vec::new());
        for (file, tile) in files.into_iter().zip(self.hardware.seams.tile_grid().iter_positions()) {
            let solid = read_solid(directory, &file, format)?;
            let measure_heights = || solid.add_thickness(setup.grid, setup.pitch.mm(), &mut heights);
            let (mut part, (measurement, mounting_error)) = rayon::join(
                || inspect_solid(&solid, &file),
                || rayon::join(measure_heights, || self.build_shapes().find_mounting_error(tile, &solid)),
            );
            measurement.in_file(directory.join(&file))?;
            if let Some(position) = find_subpixel_vertex(&solid, setup, &heights).filter(|_| part.violations.is_empty())
            {
                part.violations.push(make_violation(
                    "feature",
                    format!("{file} has relief finer than its pixels"),
                    position,
                ));
            }
            if let Some((cause, position)) = mounting_error.filter(|_| part.violations.is_empty()) {
                part.violations.push(make_violation("frame", format!("{file} will not mount: {cause}"), position));
            }
            parts.push(part);
        }
        heights.iter_mut().for_each(|height| *height /= 1e3);
        Ok(MeasuredPlane { heights, parts })
    }

    /// Reads the spacers. One of the wrong length is a violation and, in the simulated format, also changes its
    /// distance in `assembly`.
    pub(crate) fn read_spacers(&self, directory: &Path, assembly: &mut Assembly) -> Result<Vec<PlatePart>> {
        let mut parts = Vec::new();
        for (gap, file, format, expected) in self.list_spacer_files(assembly) {
            let mut part = inspect_solid(&read_solid(directory, &file, format)?, &file);
            let length = Length::from_si(part.size[2]);
            if (length - expected.length).si().abs() > SPACER_TOLERANCE[0] + SPACER_TOLERANCE[1] * length.si() {
                let message = format!("{file} is {length:.5} long, but its gap needs {:.5}", expected.length);
                part.violations.push(Violation::new("gap", message));
                if self.iter_solid_formats().next() == Some(format) {
                    assembly.distances[gap] =
                        Spacer { length, ..expected }.compute_plate_distance(self.print, self.height_levels);
                }
            }
            parts.push(part);
        }
        Ok(parts)
    }

    /// Returns the paths of the files of `plane` in `format`: one image for the plate, or one solid for each tile.
    fn list_plane_files(&self, plane: Plane, format: PlateFormat) -> Vec<String> {
        let tiles = if format == PlateFormat::Png { [1, 1].into() } else { self.hardware.seams.tile_grid() };
        let format_path = |(row, column): (usize, usize)| match tiles.pixel_count() {
            1 => format!("{plane}.{format}"),
            _ => format!("{plane}_r{}_c{}.{format}", row + 1, column + 1),
        };
        tiles.iter_positions().map(format_path).collect()
    }

    /// Returns the gap index, path, format and dimensions of each spacer file.
    fn list_spacer_files(&self, assembly: &Assembly) -> Vec<(usize, String, PlateFormat, Spacer)> {
        let spacers = assembly.spacers.iter().enumerate().filter_map(|(gap, &spacer)| Some((gap, spacer?)));
        let list_files = |(gap, spacer)| {
            self.iter_solid_formats()
                .map(move |format| (gap, format!("{MASKS_DIRECTORY}/spacer_{gap:02}.{format}"), format, spacer))
        };
        spacers.flat_map(list_files).collect()
    }

    /// Iterates over the process's formats that store solids.
    fn iter_solid_formats(&self) -> impl Iterator<Item = PlateFormat> {
        self.print.formats.iter().copied().filter(|&format| format != PlateFormat::Png)
    }

    fn build_shapes(&self) -> PlateShapes<'_> {
        PlateShapes::new(&self.hardware.setup, self.print, self.height_levels, &self.hardware.seams)
    }
}

fn write_solid(path: &Path, format: PlateFormat, solid: &Solid) -> Result<()> {
    atomic::write_staged_file(path, |writer| {
        if format == PlateFormat::Stl { stl::write_mesh(writer, solid) } else { three_mf::write_mesh(writer, solid) }
    })
}

fn read_solid(directory: &Path, file: &str, format: PlateFormat) -> Result<Solid> {
    let path = directory.join(file);
    let read_checked = || {
        let solid = if format == PlateFormat::Stl { stl::read_mesh(&path) } else { three_mf::read_mesh(&path) }?;
        ensure!(
            solid.vertices.as_flattened().iter().all(|value| value.abs() < 1e9),
            "a coordinate is NaN or too large"
        );
        Ok(solid)
    };
    read_checked().in_file(&path)
}

/// Returns the size of `solid`, with a violation unless it is one closed body.
fn inspect_solid(solid: &Solid, file: &str) -> PlatePart {
    let mut part = PlatePart::new(file, solid.compute_size().map(|size| size / 1e3));
    part.violations.extend(
        solid
            .find_defect()
            .map(|(cause, position)| make_violation("solid", format!("{file} is not one solid: {cause}"), position)),
    );
    part
}

/// Returns a vertex in a pixel's interior that is on neither its floor nor its top.
fn find_subpixel_vertex(solid: &Solid, setup: &OpticalSetup, heights: &[f32]) -> Option<[f32; 3]> {
    let (Grid { rows, columns }, scale) = (setup.grid, 1.0 / setup.pitch.mm() as f32);
    let floor = solid.compute_floor_height();
    solid.vertices.iter().copied().find(|&[x, y, z]| {
        let find_interior_pixel = |coordinate: f32, size: usize| {
            let pixel = (coordinate * scale) as usize;
            (pixel < size
                && (MAX_RAMP_FRACTION..1.0 - MAX_RAMP_FRACTION).contains(&(coordinate * scale - pixel as f32)))
            .then_some(pixel)
        };
        find_interior_pixel(x, columns).zip(find_interior_pixel(y, rows)).is_some_and(|(column, row_from_bottom)| {
            let height = heights[(rows - 1 - row_from_bottom) * columns + column];
            (z - floor).min((z - floor - height).abs()) > 1e-3 * height
        })
    })
}

/// Returns a violation of `rule` at a vertex, whose coordinates are in mm.
fn make_violation(rule: &str, message: String, [x, y, _]: [f32; 3]) -> Violation {
    Violation::new(rule, message).at_um([x, y].map(|mm| (f64::from(mm) * 1e6).round() / 1e3))
}
