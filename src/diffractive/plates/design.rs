//! A diffractive design, as read back from its fabrication files.

use std::path::Path;

use super::assembly::{self, Assembly, DISTANCES_FILE};
use super::files::TRAINED_PHASES_FILE;
use super::hardware::MaskHardware;
use super::plane::{MeasuredPlane, Plane, PlatePart};
use super::printing::PrintFiles;
use super::shapes::Spacer;
use super::{slm, taps};
use crate::backends::manifest;
use crate::base::error::{InFile, Result, Violation};
use crate::base::units::Length;
use crate::diffractive::import::read_phases;
use crate::diffractive::propagation::FabricatedStack;
use crate::ir::diffractive::ExpresswayTap;
use crate::spec::mask_process::{FabricationMethod, HeightLevels};
use crate::spec::optical_setup::OpticalSetup;

/// A design as its files describe it.
#[derive(Debug, Clone)]
pub(crate) struct MaskDesign {
    pub(crate) hardware: MaskHardware,
    pub(crate) height_levels: HeightLevels,
    pub(crate) fabricated_stack: FabricatedStack,
    /// The distance from each plane's flat side to that of the next.
    pub(crate) distances: Vec<Length>,
    /// The spacer of each gap, if it has one.
    pub(crate) spacers: Vec<Option<Spacer>>,
    pub(crate) spacer_parts: Vec<PlatePart>,
    /// The heights of the aperture plate, then of each object.
    pub(crate) accessory_heights: Vec<Vec<f32>>,
    /// For each plane of [`Hardware::planes`], the files that its heights were read from.
    pub(crate) parts: Vec<Vec<PlatePart>>,
}

impl MaskDesign {
    /// Reads the fabrication files in `directory`, which `hardware` describes.
    pub(crate) fn read(directory: &Path, mut hardware: MaskHardware) -> Result<Self> {
        hardware.validate().in_file(directory.join(manifest::FILE))?;
        hardware.process.load_lookup(&directory.join(slm::LOOKUP_FILE))?;
        hardware.trained.phases = read_phases(&directory.join(TRAINED_PHASES_FILE), &hardware.setup)?;
        let (height_levels, layer_count) =
            (hardware.resolve_height_levels().in_file(directory.join(manifest::FILE))?, hardware.setup.layer_count());
        let measured_planes = hardware
            .map_planes(&hardware.list_planes(), |&plane| hardware.read_plane(directory, &height_levels, plane, 0))?;
        let (mut heights, parts): (Vec<_>, _) =
            measured_planes.into_iter().map(|MeasuredPlane { heights, parts }| (heights, parts)).unzip();
        let accessory_heights = heights.split_off(layer_count);
        let mut assembly = Assembly::read_table(directory, &hardware, &height_levels)?;
        let spacer_parts = match hardware.process.method() {
            FabricationMethod::Print(print) => PrintFiles { hardware: &hardware, print, height_levels: &height_levels }
                .read_spacers(directory, &mut assembly)?,
            _ => Vec::new(),
        };
        let gaps =
            assembly.compute_air_gaps(&hardware, &height_levels, &heights).in_file(directory.join(DISTANCES_FILE))?;
        let Assembly { distances, spacers } = assembly;
        let mut taps =
            if hardware.trained.expressway.is_some() { taps::read_table(directory, layer_count)? } else { Vec::new() };
        if hardware.is_thickness_corrected {
            taps = assembly::rephase_taps(&taps, &hardware.setup, &distances, &gaps);
        }
        let fabricated_stack = FabricatedStack {
            setup: OpticalSetup { gaps, ..hardware.setup.clone() },
            medium: height_levels.medium,
            heights,
            shifts: vec![[Length::default(); 2]; layer_count],
            taps,
            oversample: hardware.oversample,
        };
        Ok(Self {
            hardware,
            height_levels,
            fabricated_stack,
            distances,
            spacers,
            spacer_parts,
            accessory_heights,
            parts,
        })
    }

    /// Returns the taps as `expressway.csv` lists them, for the distances as built. The simulated taps are for the air
    /// gaps.
    pub(crate) fn compute_built_taps(&self) -> Vec<ExpresswayTap> {
        let FabricatedStack { taps, setup, .. } = &self.fabricated_stack;
        let built_gaps = if self.hardware.is_thickness_corrected { &self.distances } else { &setup.gaps };
        assembly::rephase_taps(taps, setup, &setup.gaps, built_gaps)
    }

    /// Returns the violations that prevent simulation: a plate whose mesh is not closed has no defined thickness.
    pub(crate) fn list_fatal_violations(&self) -> Vec<Violation> {
        let parts = self.parts[..self.hardware.setup.layer_count()].iter().flatten();
        parts.flat_map(|part| &part.violations).filter(|violation| violation.rule == "solid").cloned().collect()
    }

    /// Returns all violations by which the files differ from the simulated setup.
    pub(crate) fn list_violations(&self) -> Vec<Violation> {
        let mut aperture_pixels = self.hardware.compute_aperture_stencil().into_iter().zip(&self.accessory_heights[0]);
        let aperture_mismatch =
            aperture_pixels.position(|(is_open, &height)| is_open != self.is_open(height)).map(|pixel| {
                let message = format!("the openings of {} are not the detectors", Plane::Aperture);
                Violation::new("aperture", message).at_um(self.hardware.setup.pixel_centre_um(pixel))
            });
        let overlap = self.hardware.check_detector_overlap();
        let parts = self.parts.iter().flatten().chain(&self.spacer_parts);
        parts.flat_map(|part| part.violations.clone()).chain(aperture_mismatch).chain(overlap).collect()
    }

    /// Returns whether a stencil pixel of this `height`, in metres, transmits light.
    pub(crate) fn is_open(&self, height: f32) -> bool {
        let FabricationMethod::Print(print) = self.hardware.process.method() else { return height <= 0.0 };
        f64::from(height)
            < (self.height_levels.min_height() + print.compute_frame_height(&self.height_levels).si()) / 2.0
    }
}
