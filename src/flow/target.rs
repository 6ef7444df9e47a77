//! The jobs that start from a design file, as each kind of hardware implements them.

use std::path::Path;

use super::design::BuildArtifacts;
use super::stored_hardware::StoredHardware;
use super::training_run::{TrainingOptions, TrainingOutcome};
use crate::base::error::Result;
use crate::passes::PassObserver;
use crate::report::inspection::Inspection;

/// A validated design file, together with the kind of hardware that it is compiled for.
pub(super) trait Target {
    /// Imports the trained network and runs the passes. Writes no file.
    fn build_design(&self, observer: PassObserver<'_>) -> Result<Box<dyn BuiltDesign>>;

    /// Returns the layers, the estimated cost and the violations that are known before any file is written.
    fn inspect_design(&self) -> Result<Inspection>;

    /// Trains the network, and writes the model or the masks that the design file names.
    fn train_network(&self, session: TrainingOptions<'_>) -> Result<TrainingOutcome>;

    /// Returns the files of the trained network, which compilation must not replace.
    fn list_source_files(&self) -> Vec<&Path>;

    /// Returns the design file's keys that a sweep can vary.
    fn sweep_keys(&self) -> &'static [&'static str];
}

/// A design in memory that is ready to be written.
pub(super) trait BuiltDesign {
    /// Returns the progress label that is shown while the files are written.
    fn progress_label(&self) -> &'static str;

    /// Writes all files except the manifest and the report, and returns the data that those two need.
    fn write_files(self: Box<Self>, directory: &Path) -> Result<(StoredHardware, BuildArtifacts)>;
}
