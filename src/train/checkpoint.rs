//! The training state, from which an interrupted run resumes with identical results.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::adam::Adam;
use crate::base::error::{Error, Result};
use crate::base::{atomic, json};

/// The newest format that this release reads, and the one that it writes.
const CHECKPOINT_VERSION: u32 = 1;

/// The complete state of a training run, as a checkpoint stores it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TrainingState {
    version: u32,
    /// The settings that determine the run, by name.
    settings: Value,
    pub(crate) parameters: Vec<f32>,
    pub(crate) adam: Adam,
    /// The parameters at the curve's best point.
    pub(crate) best: Vec<f32>,
    pub(crate) curve: Vec<CurvePoint>,
    /// The batches' losses since the curve's last point.
    pub(crate) losses: Vec<f32>,
    /// The model's tracked parameters at each point of the curve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) history: Vec<Vec<f32>>,
    /// The checksum of the earlier result that this run is allowed to overwrite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) replaces: Option<u32>,
}

/// One point of the learning curve.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CurvePoint {
    pub(crate) step: usize,
    pub(crate) epoch: f64,
    /// The mean training loss since the previous point.
    pub(crate) loss: f64,
    pub(crate) validation_accuracy: f64,
}

impl TrainingState {
    /// Creates the state before the first step.
    pub(crate) fn new(settings: Value, parameters: Vec<f32>) -> Self {
        let (adam, best) = (Adam::new(parameters.len()), parameters.clone());
        Self {
            version: CHECKPOINT_VERSION,
            settings,
            parameters,
            adam,
            best,
            curve: Vec::new(),
            losses: Vec::new(),
            history: Vec::new(),
            replaces: None,
        }
    }

    /// Loads the checkpoint at `path`. Fails unless its settings and parameter count match those of this state.
    pub(crate) fn load_checkpoint(&self, path: &Path) -> Result<Self> {
        let hint = "start again with --overwrite";
        let saved_checkpoint: Self = json::read_json_file(path).map_err(|error| error.hint(hint))?;
        if saved_checkpoint.version > CHECKPOINT_VERSION {
            let cause = format!(
                "the checkpoint's format is {}, and this release reads up to {CHECKPOINT_VERSION}",
                saved_checkpoint.version
            );
            return Err(Error::new(cause).in_file(path).hint("use the release that wrote it, or a later one"));
        }
        // A run that failed at its first step has no progress to restore.
        if saved_checkpoint.step_count() == 0 {
            return Ok(Self { replaces: saved_checkpoint.replaces, ..self.clone() });
        }
        let sizes =
            [saved_checkpoint.parameters.len(), saved_checkpoint.adam.moments.len(), saved_checkpoint.best.len()];
        if !is_settings_subset(&saved_checkpoint.settings, &self.settings) || sizes != [self.parameters.len(); 3] {
            let error = Error::new("the checkpoint is of a run with other settings or data").in_file(path);
            return Err(error.hint(format!("restore those to resume it, or {hint}")));
        }
        Ok(saved_checkpoint)
    }

    /// Atomically writes the state to `path` as JSON.
    pub(crate) fn save_checkpoint(&self, path: &Path) -> Result<()> {
        atomic::replace_file(path, |writer| serde_json::to_writer(writer, self).map_err(Error::new))
    }

    /// Returns the number of completed steps.
    pub(crate) fn step_count(&self) -> usize {
        self.adam.steps as usize
    }

    /// Returns the point with the highest validation accuracy, or the last such point in a tie.
    pub(crate) fn find_best_point(&self) -> Option<&CurvePoint> {
        self.curve.iter().max_by(|a, b| a.validation_accuracy.total_cmp(&b.validation_accuracy))
    }
}

/// Returns whether every setting in `saved` has the same value in `current`.
/// Keys that only `current` has are ignored, since a later release may have added them.
fn is_settings_subset(saved: &Value, current: &Value) -> bool {
    match (saved, current) {
        (Value::Array(saved), Value::Array(current)) => {
            saved.len() == current.len() && saved.iter().zip(current).all(|(a, b)| is_settings_subset(a, b))
        }
        (Value::Object(entries), _) => entries.iter().all(|(key, value)| is_settings_subset(value, &current[key])),
        _ => saved == current,
    }
}
