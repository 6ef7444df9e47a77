//! Opens a design directory.

use std::path::Path;

use super::design::{Design, LayoutTracing};
use super::dispatch::read_hardware;
use super::stored_hardware::DesignManifest;
use crate::base::error::Result;
use crate::base::progress::ProgressTask;

impl Design {
    /// Reads the design in `directory`, ready for simulation.
    pub fn open(directory: &Path) -> Result<Self> {
        Self::read_directory(directory, LayoutTracing::Trace)
    }

    /// Opens a design to be simulated on the measured die in `die_path`, and with the receiver noise of `noise_seed`.
    /// Either option requires a chip.
    pub fn open_with_conditions(directory: &Path, die_path: Option<&Path>, noise_seed: Option<u64>) -> Result<Self> {
        let mut design = Self::open(directory)?;
        if let Some(die_path) = die_path {
            design.load_die(die_path)?;
        }
        if noise_seed.is_some() {
            design.require_mesh()?;
            design.noise_seed = noise_seed;
        }
        Ok(design)
    }

    /// Reads the manifest and the fabrication files in `directory`.
    pub(super) fn read_directory(directory: &Path, tracing: LayoutTracing) -> Result<Self> {
        let manifest = DesignManifest::read_from_directory(directory)?;
        let _task = ProgressTask::new("Reading the design");
        let (hardware, faults) = read_hardware(directory, &manifest.hardware, tracing)?;
        Ok(Self { directory: directory.to_owned(), manifest, hardware, faults, noise_seed: None })
    }
}
