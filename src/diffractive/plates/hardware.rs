//! The manifest's description of a diffractive design.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::plane::Plane;
use crate::base::error::{Result, Violation, ensure};
use crate::diffractive::propagation::TrainedMasks;
use crate::ir::diffractive::Seams;
use crate::spec::MaskProcess;
use crate::spec::grid::Grid;
use crate::spec::mask_process::{FabricationMethod, HeightLevels};
use crate::spec::optical_setup::OpticalSetup;

/// The approximate maximum total pixel count of the planes that are processed in parallel. It bounds memory use.
const MAX_PARALLEL_PIXEL_COUNT: usize = 1 << 22;

/// The manifest's description of a diffractive design: everything except the plates' heights.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MaskHardware {
    pub(crate) setup: OpticalSetup,
    pub(crate) trained: TrainedMasks,
    /// The required size of a sample, or `None` if any size is accepted.
    pub(crate) image: Option<Grid>,
    pub(crate) oversample: usize,
    /// The maximum number of height levels in a mask.
    pub(crate) levels: Option<usize>,
    pub(crate) seams: Seams,
    pub(crate) objects: Vec<InputObject>,
    pub(crate) process: MaskProcess,
    /// Whether printed spacers compensate for the plates' thickness, and expressway phases for the distances as built.
    /// It is false in format version 1.
    #[serde(default)]
    pub(crate) is_thickness_corrected: bool,
}

/// The test sample from which an input object was made.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct InputObject {
    pub(crate) sample: usize,
    pub(crate) label: Option<u32>,
}

impl MaskHardware {
    /// Returns the height levels that the process can fabricate for this design.
    pub(crate) fn resolve_height_levels(&self) -> Result<HeightLevels> {
        self.process.resolve_height_levels(self.setup.wavelength, self.levels)
    }

    /// Returns the layers, the aperture, then the input objects.
    pub(crate) fn list_planes(&self) -> Vec<Plane> {
        let objects = self.objects.iter().map(|object| Plane::Object(object.sample));
        (0..self.setup.layer_count()).map(Plane::Layer).chain([Plane::Aperture]).chain(objects).collect()
    }

    /// Returns whether each pixel of the aperture plate is open, in row-major order.
    pub(crate) fn compute_aperture_stencil(&self) -> Vec<bool> {
        let (grid, mut open_pixels) = (self.setup.grid, vec![false; self.setup.grid.pixel_count()]);
        self.setup
            .readout
            .list_points(1)
            .into_iter()
            .for_each(|(row, column)| open_pixels[row * grid.columns + column] = true);
        open_pixels
    }

    /// Returns the number of formats in which each plane is written.
    pub(crate) fn format_count(&self) -> usize {
        if let FabricationMethod::Print(print) = self.process.method() { print.formats.len() } else { 1 }
    }

    /// Applies `operation` to each of `planes`, in parallel as far as the memory bound allows.
    pub(crate) fn map_planes<T: Sync, R: Send>(
        &self,
        planes: &[T],
        operation: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let groups = planes.chunks((MAX_PARALLEL_PIXEL_COUNT / self.setup.grid.pixel_count()).max(1));
        groups.flat_map(|planes| planes.par_iter().with_max_len(1).map(&operation).collect::<Vec<_>>()).collect()
    }

    /// Returns a violation if two detectors overlap, since they then share one opening of the aperture plate.
    pub(crate) fn check_detector_overlap(&self) -> Option<Violation> {
        let (pixel_index, [first, second]) = self.setup.readout.find_overlap(self.setup.grid)?;
        let message = format!(
            "the detectors {first:?} and {second:?} overlap, so they share one opening, and light cannot be \
             counted by both: move them apart, or waive `aperture` if a camera reads the plane"
        );
        Some(Violation::new("aperture", message).at_um(self.setup.pixel_centre_um(pixel_index)))
    }

    /// Checks a description that was read from a manifest.
    pub(super) fn validate(&self) -> Result<()> {
        self.process
            .validate()
            .and(self.setup.check_limits(self.oversample))
            .and(self.seams.validate_cuts(self.setup.grid))?;
        let weight_count = self.trained.expressway.as_ref().map_or(self.setup.layer_count(), Vec::len);
        ensure!(weight_count == self.setup.layer_count(), "the expressway needs a weight for each layer");
        Ok(())
    }
}
