//! The only choice between chips and masks: by the design file for a new design, and by the manifest for a stored one.

use std::path::Path;

use super::design::{CompiledHardware, LayoutTracing};
use super::masks::{self, DiffractiveTarget};
use super::mesh::{self, ChipTarget};
use super::stored_hardware::StoredHardware;
use super::target::Target;
use crate::base::error::{Result, Violation};
use crate::spec::DesignSpec;

/// Returns the target that `spec` describes.
pub(super) fn select_target(spec: &DesignSpec) -> Box<dyn Target + '_> {
    match &spec.diffractive {
        Some(network) => Box::new(DiffractiveTarget { spec, network }),
        None => Box::new(ChipTarget { spec }),
    }
}

/// Reads the fabrication files in `directory`. Also returns the faults that prevent their simulation.
pub(super) fn read_hardware(
    directory: &Path,
    hardware: &StoredHardware,
    tracing: LayoutTracing,
) -> Result<(Box<dyn CompiledHardware>, Vec<Violation>)> {
    match hardware {
        StoredHardware::Mesh(hardware) => mesh::read_chip(directory, hardware, tracing),
        StoredHardware::Masks(hardware) => masks::read_plates(directory, hardware),
    }
}
