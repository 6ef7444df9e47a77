//! Writes and reads each plane's files with the fabrication method of the design's process.

use std::path::Path;

use super::assembly::{self, Assembly};
use super::hardware::MaskHardware;
use super::plane::{Artwork, MASKS_DIRECTORY, MeasuredPlane, Plane, PlatePart};
use super::printing::PrintFiles;
use super::{etching, slm, taps};
use crate::backends::npy;
use crate::base::atomic;
use crate::base::error::{InFile, Result};
use crate::ir::diffractive::ExpresswayTap;
use crate::spec::mask_process::{FabricationMethod, HeightLevels, PlateFormat};

/// The file that holds the trained phases.
pub(super) const TRAINED_PHASES_FILE: &str = "trained_phases.npy";

impl MaskHardware {
    /// Writes all files of the design directory except the manifest and the report.
    pub(crate) fn write_files(
        &self,
        directory: &Path,
        planes: &[(Plane, Artwork<'_>)],
        taps: &[ExpresswayTap],
        assembly: &Assembly,
    ) -> Result<()> {
        let (setup, height_levels) = (&self.setup, &self.resolve_height_levels()?);
        std::fs::create_dir(directory.join(MASKS_DIRECTORY)).in_file(directory)?;
        let shape = [setup.layer_count(), setup.grid.rows, setup.grid.columns];
        atomic::write_staged_file(&directory.join(TRAINED_PHASES_FILE), |writer| {
            npy::write_npy_array(writer, &shape, |write_values| {
                self.trained.phases.iter().try_for_each(|layer| write_values(layer))
            })
        })?;
        if !taps.is_empty() {
            taps::write_table(directory, &assembly::rephase_taps(taps, setup, &setup.gaps, &assembly.distances))?;
        }
        assembly.write_table(directory, self)?;
        match self.process.method() {
            FabricationMethod::Print(print) => {
                PrintFiles { hardware: self, print, height_levels }.write_spacers(directory, assembly)
            }
            FabricationMethod::Etch(etch) => etching::write_depths(directory, etch, height_levels),
            FabricationMethod::Slm(slm) => slm::write_lookup(directory, slm),
        }?;
        let write_plane = |(plane, artwork): &(Plane, Artwork<'_>)| match self.process.method() {
            FabricationMethod::Print(print) => {
                PrintFiles { hardware: self, print, height_levels }.write_plane(directory, *plane, artwork)
            }
            FabricationMethod::Etch(etch) => etching::write_plane(directory, *plane, artwork, setup, etch),
            FabricationMethod::Slm(slm) => slm::write_plane(directory, *plane, artwork, setup, slm),
        };
        self.map_planes(planes, write_plane).map(drop)
    }

    /// Reads the files of `plane` in the format `format_index`. Format 0 is the one that is simulated.
    pub(crate) fn read_plane(
        &self,
        directory: &Path,
        height_levels: &HeightLevels,
        plane: Plane,
        format_index: usize,
    ) -> Result<MeasuredPlane> {
        let is_stencil =
            plane == Plane::Aperture || (matches!(plane, Plane::Object(_)) && !self.setup.input.is_complex());
        match self.process.method() {
            FabricationMethod::Print(print) => PrintFiles { hardware: self, print, height_levels }.read_plane(
                directory,
                plane,
                print.formats[format_index],
            ),
            FabricationMethod::Etch(etch) if is_stencil => etching::read_plane(
                directory,
                plane,
                &self.setup,
                etch,
                &vec![(etching::OPENINGS_LAYER, etch.substrate.si())],
            ),
            FabricationMethod::Etch(etch) => {
                etching::read_plane(directory, plane, &self.setup, etch, &etching::read_depths(directory)?)
            }
            FabricationMethod::Slm(slm) => slm::read_plane(directory, plane, &self.setup, slm, is_stencil),
        }
    }

    /// Returns the size that the files of `plane` will have, without writing them. A dimension that no rule limits is
    /// zero: an image has no size, and a printed plate is cut into tiles that fit the printer.
    pub(crate) fn plan_part(&self, plane: Plane, height_levels: &HeightLevels) -> PlatePart {
        match self.process.method() {
            FabricationMethod::Print(print) if print.formats.iter().any(|&format| format != PlateFormat::Png) => {
                PlatePart::new(&plane.to_string(), [0.0, 0.0, print.compute_frame_height(height_levels).si()])
            }
            FabricationMethod::Etch(etch) => etching::plan_part(plane, &self.setup, etch),
            FabricationMethod::Print(_) | FabricationMethod::Slm(_) => PlatePart::new(&plane.to_string(), [0.0; 3]),
        }
    }
}
