//! The training loop with its checkpoints and learning curve, shared by masks, on-chip networks and cell search.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::backends::output::{self, OutputKind};
use crate::base::error::{Error, InFile, Result, ensure};
use crate::base::progress::ProgressTask;
use crate::import::array::MAX_VALUES;
use crate::import::data::Dataset;
use crate::spec::DesignSpec;
use crate::spec::data::Source;
use crate::train::{CurvePoint, GradientDescent, TrainableModel, TrainingState, curve};

/// The extension that replaces the output file's to give the checkpoint's path.
const CHECKPOINT_EXTENSION: &str = "checkpoint";
/// The extensions of the learning curve's plot and table.
const CURVE_EXTENSIONS: [&str; 2] = ["curve.svg", "curve.csv"];
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

/// The caller's options for one training run.
pub struct TrainingOptions<'a> {
    /// Replace any result, and any checkpoint that cannot be resumed.
    pub overwrite: bool,
    /// Stop at a checkpoint after this many steps.
    pub max_step_count: Option<usize>,
    /// Called with each point of the learning curve and the total number of steps.
    pub report_progress: &'a mut dyn FnMut(&CurvePoint, usize),
}

/// The result of a training run.
#[derive(Debug, Serialize)]
pub struct TrainingOutcome {
    /// Whether the last step was reached.
    pub finished: bool,
    /// The path of the trained network or, if the run is unfinished, of the checkpoint.
    pub output: PathBuf,
    /// The path of the learning curve's plot.
    pub curve: PathBuf,
    /// The number of trained parameters.
    pub parameters: usize,
    /// The number of completed steps.
    pub step: usize,
    /// The total number of steps.
    pub steps: usize,
    /// The point of the learning curve whose parameters are kept.
    pub best: Option<CurvePoint>,
    /// The training throughput, in samples per second.
    pub images_per_s: f64,
}

/// Returns whether a run that writes `output` has left a checkpoint.
pub(super) fn has_unfinished_run(output: &Path) -> bool {
    output.with_extension(CHECKPOINT_EXTENSION).exists()
}

/// One training run. Its checkpoint and learning curve are stored beside its output file.
pub(super) struct TrainingRun<'a> {
    output: PathBuf,
    checkpoint: PathBuf,
    /// For the error that the output exists: the start of the message, and the alternative that the hint suggests.
    conflict_phrases: [&'static str; 2],
    options: TrainingOptions<'a>,
}

impl<'a> TrainingRun<'a> {
    /// Prepares a run that writes `output`. Returns an error if it would replace a file that it must keep.
    pub(crate) fn new(
        output: &Path,
        conflict_phrases: [&'static str; 2],
        session: TrainingOptions<'a>,
    ) -> Result<Self> {
        let run = Self {
            output: output.to_owned(),
            checkpoint: output.with_extension(CHECKPOINT_EXTENSION),
            conflict_phrases,
            options: session,
        };
        if !run.checkpoint.exists() {
            run.check_replaceable(None)?;
        }
        for path in CURVE_EXTENSIONS.map(|extension| output.with_extension(extension)) {
            run.check_secondary_output(&path, OutputKind::LearningCurve)?;
        }
        Ok(run)
    }

    /// Checks that `path` may be written. A resumed run may replace a file that has no provenance record, as after a
    /// copy to another machine.
    pub(crate) fn check_secondary_output(&self, path: &Path, kind: OutputKind) -> Result<()> {
        if self.options.overwrite || (self.checkpoint.exists() && !output::is_recorded(path)) {
            output::allow_replacement(path, kind)?;
        }
        output::check_target(path, kind)
    }

    /// Returns the checkpoint's state if its settings match `initial_state`, and otherwise `initial_state`.
    pub(crate) fn resume_state(&self, initial_state: TrainingState) -> Result<TrainingState> {
        let mut state = match self.checkpoint.exists().then(|| initial_state.load_checkpoint(&self.checkpoint)) {
            Some(Ok(saved_state)) => saved_state,
            Some(Err(error)) if !self.options.overwrite => return Err(error),
            _ => initial_state,
        };
        state.replaces = self.check_replaceable(state.replaces)?;
        // Saving now detects an unwritable directory before any training.
        state.save_checkpoint(&self.checkpoint).map(|()| state)
    }

    /// Returns the checksum of the existing output file, if any. Returns an error unless that checksum is
    /// `allowed_checksum` or `overwrite` is set.
    fn check_replaceable(&self, allowed_checksum: Option<u32>) -> Result<Option<u32>> {
        if !self.output.exists() {
            return Ok(None);
        }
        let (mut crc, [conflict, alternative]) = (flate2::Crc::new(), self.conflict_phrases);
        crc.update(&std::fs::read(&self.output).in_file(&self.output)?);
        if allowed_checksum != Some(crc.sum()) && !self.options.overwrite {
            let error = Error::new(format!("{conflict} already")).in_file(&self.output);
            return Err(error.hint(format!("name {alternative}, or replace this with --overwrite")));
        }
        Ok(Some(crc.sum()))
    }

    /// Trains `model` from `state`, with periodic checkpoints. Calls `write_result` after the last step.
    pub(crate) fn run_descent<M: TrainableModel>(
        self,
        mut descent: GradientDescent<'_>,
        mut model: M,
        mut state: TrainingState,
        write_result: impl FnOnce(&M, &TrainingState) -> Result<()>,
    ) -> Result<TrainingOutcome> {
        let (output, checkpoint) = (self.output.clone(), self.checkpoint.clone());
        let [plot_path, table_path] = CURVE_EXTENSIONS.map(|extension| output.with_extension(extension));
        let (first_step, start_time, mut last_save_time) = (state.step_count(), Instant::now(), Instant::now());
        let last_step = self
            .options
            .max_step_count
            .map_or(descent.step_count, |steps| first_step.saturating_add(steps).min(descent.step_count));
        let progress = ProgressTask::with_total("Training", last_step);
        while state.step_count() < last_step {
            progress.set_completed(state.step_count());
            if let Some(point) = descent.run_step(&mut model, &mut state)? {
                (self.options.report_progress)(&point, descent.step_count);
                curve::write_plot(&plot_path, &state.curve)
                    .and_then(|()| curve::write_table(&table_path, &state.curve))?;
            }
            if last_save_time.elapsed() > CHECKPOINT_INTERVAL {
                state.save_checkpoint(&checkpoint)?;
                last_save_time = Instant::now();
            }
        }
        let (step, steps, finished) =
            (state.step_count(), descent.step_count, state.step_count() >= descent.step_count);
        let images_per_s = ((step - first_step) * descent.batch_size) as f64 / start_time.elapsed().as_secs_f64();
        state.save_checkpoint(&checkpoint)?;
        if finished {
            self.check_replaceable(state.replaces).and_then(|_| write_result(&model, &state))?;
            std::fs::remove_file(&checkpoint).in_file(&checkpoint)?;
        }
        let (output, best) = (if finished { output } else { checkpoint }, state.find_best_point().copied());
        Ok(TrainingOutcome {
            finished,
            output,
            curve: plot_path,
            parameters: state.parameters.len(),
            step,
            steps,
            best,
            images_per_s,
        })
    }
}

/// Returns the source of the training data.
pub(super) fn require_training_source(spec: &DesignSpec) -> Result<Source> {
    let build_error = || Error::new("there is no training data").hint("give it with --data, or as `data.train`");
    spec.data.train_source().ok_or_else(build_error)
}

/// Checks that `data`, with `sample_size` values in each sample, has labels and fits in memory.
pub(super) fn validate_training_data(data: &Dataset, sample_size: usize) -> Result<()> {
    ensure!(
        data.has_labels(),
        "training data needs labels: `y` in the file, a file of them with --labels, or a CSV column as `data.label_column`"
    );
    ensure!(
        data.sample_count().saturating_mul(sample_size) <= MAX_VALUES,
        "training data is limited to {MAX_VALUES} pixels in all"
    );
    Ok(())
}

/// Returns the CRC-32 of the training data, which identifies it in a checkpoint.
pub(super) fn compute_data_checksum(values: &[f32], labels: &[u32]) -> u32 {
    let mut crc = flate2::Crc::new();
    for values in values.chunks(1 << 12) {
        crc.update(Vec::from_iter(values.iter().map(|value| value.to_le_bytes())).as_flattened());
    }
    labels.iter().for_each(|label| crc.update(&label.to_le_bytes()));
    crc.sum()
}
