//! Monte Carlo trials of a design, on dies or stacks that are sampled from its process's variation.

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde_json::{Map, Value};

use crate::base::cancellation;
use crate::base::error::{Error, InFile, Result};
use crate::base::progress::ProgressTask;
use crate::base::random::derive_seed;
use crate::import::data::{Dataset, SampleBatch};
use crate::ir::count_elements;
use crate::sim::trials::{RECORD_FORMAT, StudyParameters, TrialResult, YieldRecord};
use crate::sim::verify::{ClassificationRule, Verification, VerificationSums};
use crate::spec::data::Source;
use crate::spec::design::Limits;
use crate::spec::spreads::ProcessVariation;

/// The maximum number of trials in one request.
pub(crate) const MAX_TRIALS: usize = 1_000_000;
/// The maximum number of values in the test samples, which are held in memory.
const MAX_SAMPLE_VALUES: usize = 1 << 29;
/// Recorded errors are clamped to this value, because JSON has no infinity.
const MAX_RECORDED_ERROR: f64 = 1e9;

/// The parameters of a yield study.
pub struct YieldRequest<'a> {
    /// The test samples.
    pub test: &'a Source,
    /// The maximum number of test samples to use, from the first.
    pub max_sample_count: usize,
    /// The indices of the trials to run.
    pub trial_indices: Range<usize>,
    /// Each trial's seed is derived from this seed and the trial's index.
    pub seed: u64,
    /// `KEY=VALUE` overrides of the process's `variation`.
    pub variation_overrides: &'a [String],
    /// Whether each die gets corrected codes. `None` runs every case that the design supports.
    pub is_corrected: Option<bool>,
    /// The limits that take precedence over the design's own.
    pub limits: Limits,
}

/// A request, and the facts about its design that do not depend on the kind of hardware.
pub(super) struct TrialContext<'a> {
    pub request: &'a YieldRequest<'a>,
    pub design_name: &'a str,
    pub design_directory: &'a Path,
    /// The files that the study's fingerprint covers.
    pub design_files: Vec<PathBuf>,
    /// The limits that a trial must meet.
    pub limits: Limits,
    /// Whether the nominal design meets the budgets and limits that need no simulation.
    pub passes_system_checks: bool,
}

/// The dies or stacks that trials are sampled from. Outputs are returned for each batch, with one row per sample.
pub(super) trait Population: Sync {
    /// The standard deviations of the fabrication errors.
    type Variation: ProcessVariation;

    /// Returns the outputs of the trained model.
    fn compute_trained_outputs(&self, batches: &[SampleBatch]) -> Result<Vec<Vec<f32>>>;

    /// Returns the outputs of the die or stack that `seed` selects.
    fn simulate_trial(
        &self,
        batches: &[SampleBatch],
        variation: &Self::Variation,
        seed: u64,
        is_corrected: bool,
    ) -> Result<Vec<Vec<f32>>>;
}

/// Runs trials and compares each with the trained model.
pub(super) struct TrialEvaluator<'a> {
    pub context: TrialContext<'a>,
    /// The test samples.
    pub batches: Vec<SampleBatch>,
    /// The rule that converts a row of outputs to a class.
    pub classes: ClassificationRule,
    /// The number of values in each of the model's outputs. A row is their concatenation.
    pub output_sizes: Vec<usize>,
    /// Each trial is run once for each of these values of `is_corrected`.
    pub correction_cases: Vec<bool>,
}

impl TrialEvaluator<'_> {
    /// Runs the requested trials. Each is run with all sources of variation, and with one source in isolation, which
    /// cycles with the trial's index.
    pub(crate) fn run_study<P: Population>(
        &self,
        population: &P,
        process_variation: P::Variation,
    ) -> Result<YieldRecord> {
        let TrialContext { request, limits, .. } = &self.context;
        let variation = process_variation.with_overrides(request.variation_overrides)?;
        let trained_outputs = population.compute_trained_outputs(&self.batches)?;
        let nominal = population.simulate_trial(&self.batches, &P::Variation::default(), 0, false)?;
        let causes = variation.isolate_error_sources()?;
        let progress = ProgressTask::with_total("Trials", request.trial_indices.len());
        let run_case = |trial_index: usize, is_corrected: bool, cause: Option<&String>, variation: &P::Variation| {
            let seed = derive_seed(request.seed, [trial_index]);
            let outputs = population.simulate_trial(&self.batches, variation, seed, is_corrected)?;
            let verification = self.compare_outputs(&trained_outputs, &outputs)?;
            Ok::<_, Error>(TrialResult {
                trial: trial_index,
                corrected: is_corrected,
                alone: cause.cloned(),
                passed: verification.find_violations(limits).is_empty(),
                accuracy: verification.hardware_accuracy,
                agreement: verification.agreement,
                output_error: verification.output_error.min(MAX_RECORDED_ERROR),
                added_error: self.compare_outputs(&nominal, &outputs)?.output_error.min(MAX_RECORDED_ERROR),
            })
        };
        let run_trial = |trial_index: usize| -> Result<Vec<TrialResult>> {
            cancellation::check_cancellation()?;
            let mut runs = Vec::new();
            for &is_corrected in &self.correction_cases {
                runs.push(run_case(trial_index, is_corrected, None, &variation)?);
                if let Some((cause, isolated_variation)) = causes.get(trial_index % causes.len().max(1)) {
                    runs.push(run_case(trial_index, is_corrected, Some(cause), isolated_variation)?);
                }
            }
            progress.add_completed(1);
            Ok(runs)
        };
        let runs: Vec<Vec<TrialResult>> =
            request.trial_indices.clone().into_par_iter().with_max_len(1).map(run_trial).collect::<Result<_>>()?;
        let nominal_passes = self.context.passes_system_checks
            && self.compare_outputs(&trained_outputs, &nominal)?.find_violations(limits).is_empty();
        Ok(YieldRecord { study: self.describe_study(variation.to_fields(), nominal_passes)?, runs: runs.concat() })
    }

    /// Compares two sets of outputs as `verify` does: together and, if the model has several, one by one.
    fn compare_outputs(&self, expected: &[Vec<f32>], actual: &[Vec<f32>]) -> Result<Verification> {
        let row_length: usize = self.output_sizes.iter().sum();
        let mut total = VerificationSums::default();
        for ((batch, expected), actual) in self.batches.iter().zip(expected).zip(actual) {
            let mut tally =
                VerificationSums::new(expected, actual, batch.sample_count, self.classes, batch.labels.as_deref())?;
            let mut offset = 0;
            for &size in self.output_sizes.iter().filter(|_| self.output_sizes.len() > 1) {
                let extract_output = |rows: &[f32]| -> Vec<f32> {
                    rows.chunks(row_length).flat_map(|row| &row[offset..offset + size]).copied().collect()
                };
                tally.push_output(&extract_output(expected), &extract_output(actual))?;
                offset += size;
            }
            total.add_batch(tally);
        }
        Ok(total.to_verification([]))
    }

    /// Returns the study's description. Only records with equal descriptions can be merged.
    fn describe_study(&self, variation: Map<String, Value>, nominal_passes: bool) -> Result<StudyParameters> {
        let mut hash = flate2::CrcWriter::new(std::io::sink());
        // The report may contain its own path, and no result depends on it.
        let is_hashed = |path: &&PathBuf| path.is_file() && !path.ends_with(crate::report::REPORT_FILE);
        for path in self.context.design_files.iter().filter(is_hashed) {
            std::fs::File::open(path).and_then(|mut file| std::io::copy(&mut file, &mut hash)).in_file(path)?;
        }
        // Records without these terms were made without noise or without per-output limits, and must not be merged.
        hash.write_all(b"noise")?;
        if self.output_sizes.len() > 1 {
            hash.write_all(b"per-output")?;
        }
        for batch in &self.batches {
            let words = batch.values.iter().map(|value| value.to_bits()).chain(batch.labels.iter().flatten().copied());
            hash.write_all(&Vec::from_iter(words.flat_map(u32::to_le_bytes)))?;
        }
        Ok(StudyParameters {
            format: RECORD_FORMAT.to_owned(),
            name: self.context.design_name.to_owned(),
            fingerprint: format!("{:08x}", hash.crc().sum()),
            seed: self.context.request.seed,
            samples: self.batches.iter().map(|batch| batch.sample_count).sum(),
            limits: self.context.limits,
            variation,
            nominal_passes,
            corrected: self.correction_cases.clone(),
        })
    }
}

/// Reads the first `max_sample_count` samples of `data` into memory, in batches of `batch_size`.
pub(super) fn load_batches(data: &mut Dataset, max_sample_count: usize, batch_size: usize) -> Result<Vec<SampleBatch>> {
    let mut remaining_count = max_sample_count.min(data.sample_count());
    if remaining_count.saturating_mul(count_elements(&data.sample_shape())) > MAX_SAMPLE_VALUES {
        return Err(Error::new(format!("the samples are past the limit of {MAX_SAMPLE_VALUES} values"))
            .hint("use fewer, with --samples"));
    }
    let mut batches = Vec::new();
    while remaining_count > 0
        && let Some(batch) = data.next_batch(batch_size.min(remaining_count))?
    {
        remaining_count -= batch.sample_count;
        batches.push(batch);
    }
    Ok(batches)
}
