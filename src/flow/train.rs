//! Trains the masks or the on-chip network of a design file.

use super::dispatch::select_target;
use super::training_run::{TrainingOptions, TrainingOutcome};
use crate::base::error::Result;
use crate::spec::DesignSpec;

/// Writes the masks or the model that `spec` names. Resumes from a checkpoint of the same settings and data.
pub fn train_design(spec: &DesignSpec, session: TrainingOptions<'_>) -> Result<TrainingOutcome> {
    spec.validate()?;
    select_target(spec).train_network(session)
}
