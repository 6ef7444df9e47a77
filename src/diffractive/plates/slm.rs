//! The files of a design for a spatial light modulator: a full-panel image for each plane, and a lookup table.

use std::f64::consts::TAU;
use std::io::Write;
use std::path::Path;

use super::plane::{Artwork, MeasuredPlane, Plane, PlatePart};
use crate::backends::picture;
use crate::base::atomic;
use crate::base::error::{Error, Result, Violation};
use crate::spec::grid::Grid;
use crate::spec::mask_process::SlmSpec;
use crate::spec::optical_setup::OpticalSetup;

/// The path of the lookup table within the design directory.
pub(crate) const LOOKUP_FILE: &str = "masks/lookup.csv";

/// Writes the phase of each grey level that has one.
pub(crate) fn write_lookup(directory: &Path, slm: &SlmSpec) -> Result<()> {
    atomic::write_staged_file(&directory.join(LOOKUP_FILE), |writer| {
        writeln!(writer, "grey,phase_rad")?;
        let mut entries = slm.response.iter().enumerate().filter_map(|(grey, phase)| Some((grey, (*phase)?)));
        Ok(entries.try_for_each(|(grey, phase)| writeln!(writer, "{grey},{phase}"))?)
    })
}

/// Writes the panel image of `plane`. The panel is black around the mask, and a stencil is white where it is open.
/// A lookup table with greys above 255 needs a 16-bit image, whose values are the table's greys, unscaled.
pub(crate) fn write_plane(
    directory: &Path,
    plane: Plane,
    artwork: &Artwork<'_>,
    setup: &OpticalSetup,
    slm: &SlmSpec,
) -> Result<()> {
    let mut greys = vec![0; slm.pixels.pixel_count()];
    for (pixel, panel_index) in iter_covered_pixels(setup, slm)? {
        greys[panel_index] = match artwork {
            Artwork::Relief(height_levels, levels) => height_levels.levels[usize::from(levels[pixel])].code as u16,
            Artwork::Stencil(open_pixels) => 255 * u16::from(open_pixels[pixel]),
        };
    }
    atomic::write_staged_file(&directory.join(format!("{plane}.png")), |writer| match artwork {
        Artwork::Relief(..) if slm.is_16_bit() => {
            let description = format!("Unscaled greys from 0 to {}", slm.response.len() - 1);
            picture::write_16_bit(writer, slm.pixels, &greys, slm.pitch, &description)
        }
        _ => picture::write_8_bit(writer, slm.pixels, &Vec::from_iter(greys.iter().map(|&grey| grey as u8)), None),
    })
}

/// Reads the panel image of `plane`, and converts each pixel's grey to an optical path length.
pub(crate) fn read_plane(
    directory: &Path,
    plane: Plane,
    setup: &OpticalSetup,
    slm: &SlmSpec,
    is_stencil: bool,
) -> Result<MeasuredPlane> {
    let file = format!("{plane}.png");
    let (panel_greys, mut part) =
        (picture::read_grey(&directory.join(&file), slm.pixels)?, PlatePart::new(&file, [0.0; 3]));
    let mut greys = vec![None; setup.grid.pixel_count()];
    for (pixel, panel_index) in iter_covered_pixels(setup, slm)? {
        let grey =
            if slm.is_16_bit() && !is_stencil { panel_greys[panel_index] } else { panel_greys[panel_index] >> 8 };
        if *greys[pixel].get_or_insert(grey) != grey && part.violations.is_empty() {
            let violation = Violation::new("feature", format!("{file} has detail finer than the mask's pixels"));
            part.violations.push(violation.at_um(setup.pixel_centre_um(pixel)));
        }
    }
    let compute_height = |grey: u16| {
        let make_error =
            || Error::new(format!("{LOOKUP_FILE} has no phase for the grey {grey}")).in_file(directory.join(&file));
        let phase = slm.response.get(usize::from(grey)).copied().flatten().ok_or_else(make_error)?;
        Ok((phase / TAU * setup.wavelength.si()) as f32)
    };
    let compute_height = |grey: u16| {
        if is_stencil { Ok(f32::from(grey < 128) * setup.wavelength.si() as f32) } else { compute_height(grey) }
    };
    let heights = greys.into_iter().flatten().map(compute_height).collect::<Result<_>>()?;
    Ok(MeasuredPlane { heights, parts: vec![part] })
}

/// Iterates over the panel pixels that the mask covers, as pairs of a mask pixel's index and a panel pixel's index.
fn iter_covered_pixels(setup: &OpticalSetup, slm: &SlmSpec) -> Result<impl Iterator<Item = (usize, usize)> + use<>> {
    let ((scale, top, left), Grid { columns, .. }) = (slm.compute_placement(setup.grid, setup.pitch)?, setup.grid);
    let panel_width = slm.pixels.columns;
    let compute_indices =
        move |(row, column)| (row / scale * columns + column / scale, (top + row) * panel_width + left + column);
    Ok(setup.grid.oversampled(scale).iter_positions().map(compute_indices))
}
