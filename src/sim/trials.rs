//! The record of a Monte Carlo study and its yield statistics. Records of different trial ranges can be merged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::error::{Result, ensure};
use crate::spec::design::Limits;

/// The format identifier of a record.
pub(crate) const RECORD_FORMAT: &str = "phasewright-yield-1";
/// The two-sided 95% quantile of the standard normal distribution.
const Z_95: f64 = 1.959_963_984_540_054;
const MAX_BIN_COUNT: usize = 12;

/// The parameters of a study and the result of each of its trials.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct YieldRecord {
    pub(crate) study: StudyParameters,
    /// The results, in trial order.
    pub(crate) runs: Vec<TrialResult>,
}

/// Everything that a trial depends on, other than its index.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StudyParameters {
    pub(crate) format: String,
    pub(crate) name: String,
    /// A hash of the design's files and of the samples.
    pub(crate) fingerprint: String,
    pub(crate) seed: u64,
    pub(crate) samples: usize,
    pub(crate) limits: Limits,
    pub(crate) variation: serde_json::Map<String, serde_json::Value>,
    /// Whether the hardware passes with no variation at all.
    pub(crate) nominal_passes: bool,
    /// Whether each group of runs is corrected. The last group determines whether the study passes.
    pub(crate) corrected: Vec<bool>,
}

/// The result for one die or stack, with all sources of variation or with a single one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TrialResult {
    pub(crate) trial: usize,
    pub(crate) corrected: bool,
    /// The only source of variation that is applied, or `None` if all are.
    pub(crate) alone: Option<String>,
    pub(crate) passed: bool,
    pub(crate) accuracy: Option<f64>,
    pub(crate) agreement: f64,
    pub(crate) output_error: f64,
    /// The relative output error against the nominal hardware instead of the trained model.
    pub(crate) added_error: f64,
}

/// The statistics of either the corrected or the uncorrected trials.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct YieldEstimate {
    pub(crate) corrected: bool,
    pub(crate) trials: usize,
    pub(crate) passing: usize,
    #[serde(rename = "yield")]
    pub(crate) share: f64,
    /// The 95% Wilson score interval of the yield.
    pub(crate) interval: [f64; 2],
    pub(crate) histograms: Vec<Histogram>,
    /// The sources of variation, in descending order of added error.
    pub(crate) causes: Vec<CauseStatistics>,
}

/// The distribution over the trials of the metric that `of` names.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Histogram {
    pub(crate) of: &'static str,
    pub(crate) bins: Vec<HistogramBin>,
}

/// The number of trials, and of passing trials, in one interval of a histogram.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct HistogramBin {
    pub(crate) from: f64,
    pub(crate) to: f64,
    pub(crate) trials: usize,
    pub(crate) passing: usize,
}

/// The statistics of the trials that were repeated with a single source of variation.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct CauseStatistics {
    pub(crate) cause: String,
    pub(crate) trials: usize,
    pub(crate) passing: usize,
    /// The root mean square of the trials' added errors.
    pub(crate) added_error: f64,
}

impl YieldRecord {
    /// Adds the trials of `other`, which must be of the same study. A trial that is in both records counts once.
    pub(crate) fn merge_record(&mut self, other: Self) -> Result<()> {
        let [parameters, other_parameters] =
            [&self.study, &other.study].map(|study| serde_json::to_value(study).unwrap_or_default());
        let mismatch =
            parameters.as_object().into_iter().flatten().find(|(key, value)| other_parameters[key] != **value);
        ensure!(
            mismatch.is_none(),
            "the record is of another study: its `{}` differs",
            mismatch.map_or("", |(key, _)| key)
        );
        let get_sort_key = |run: &TrialResult| (run.trial, run.corrected, run.alone.clone());
        self.runs.extend(other.runs);
        self.runs.sort_by_key(get_sort_key);
        self.runs.dedup_by_key(|run| get_sort_key(run));
        Ok(())
    }

    /// Returns the yield estimate of each group in `study.corrected`.
    pub(crate) fn estimate_yields(&self) -> Result<Vec<YieldEstimate>> {
        let estimate_group = |&corrected: &bool| {
            let (mut combined_runs, mut runs_by_cause) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
            for run in self.runs.iter().filter(|run| run.corrected == corrected) {
                run.alone
                    .as_ref()
                    .map_or(&mut combined_runs, |cause| runs_by_cause.entry(cause).or_default())
                    .push(run);
            }
            ensure!(!combined_runs.is_empty(), "the record holds no trials");
            let summarize_cause = |(cause, runs): (&String, Vec<&TrialResult>)| {
                let mean_square = runs.iter().map(|run| run.added_error.powi(2)).sum::<f64>() / runs.len() as f64;
                CauseStatistics {
                    cause: cause.clone(),
                    trials: runs.len(),
                    passing: count_passing_runs(&runs),
                    added_error: mean_square.sqrt(),
                }
            };
            let mut causes: Vec<CauseStatistics> = runs_by_cause.into_iter().map(summarize_cause).collect();
            causes.sort_by(|a, b| b.added_error.total_cmp(&a.added_error));
            let accuracy = combined_runs[0]
                .accuracy
                .map(|_| build_histogram("accuracy", &combined_runs, |run| run.accuracy.unwrap_or(0.0), false));
            let histograms = accuracy.into_iter().chain([build_histogram(
                "output error",
                &combined_runs,
                |run| run.output_error,
                true,
            )]);
            let (trial_count, pass_count) = (combined_runs.len(), count_passing_runs(&combined_runs));
            let (yield_fraction, interval) =
                (pass_count as f64 / trial_count as f64, compute_wilson_interval(pass_count, trial_count));
            Ok(YieldEstimate {
                corrected,
                trials: trial_count,
                passing: pass_count,
                share: yield_fraction,
                interval,
                histograms: histograms.collect(),
                causes,
            })
        };
        ensure!(
            self.study.format == RECORD_FORMAT && !self.study.corrected.is_empty(),
            "the file is not a record of `{RECORD_FORMAT}`"
        );
        self.study.corrected.iter().map(estimate_group).collect()
    }
}

fn count_passing_runs(runs: &[&TrialResult]) -> usize {
    runs.iter().filter(|run| run.passed).count()
}

/// Returns the 95% Wilson score interval for `pass_count` successes in `trial_count` trials.
fn compute_wilson_interval(pass_count: usize, trial_count: usize) -> [f64; 2] {
    let (pass_count, trial_count) = (pass_count as f64, trial_count as f64);
    let margin = Z_95 * (pass_count * (trial_count - pass_count) / trial_count + Z_95 * Z_95 / 4.0).sqrt();
    [-margin, margin]
        .map(|margin| ((pass_count + Z_95 * Z_95 / 2.0 + margin) / (trial_count + Z_95 * Z_95)).clamp(0.0, 1.0))
}

/// Builds the histogram of `get_value` over `runs`. Bins have equal widths or, if `is_logarithmic`, equal ratios.
fn build_histogram(
    metric: &'static str,
    runs: &[&TrialResult],
    get_value: impl Fn(&TrialResult) -> f64,
    is_logarithmic: bool,
) -> Histogram {
    let get_scaled_value =
        |run: &TrialResult| if is_logarithmic { libm::log(get_value(run).max(1e-9)) } else { get_value(run) };
    let mut values: Vec<f64> = runs.iter().map(|run| get_scaled_value(run)).collect();
    values.sort_by(f64::total_cmp);
    values.dedup();
    let (min, bin_count) = (values[0], values.len().min(MAX_BIN_COUNT));
    let width = (values[values.len() - 1] - min) / bin_count as f64;
    let compute_edge = |bin_index: usize| {
        if is_logarithmic { libm::exp(min + width * bin_index as f64) } else { min + width * bin_index as f64 }
    };
    let mut bins: Vec<HistogramBin> = (0..bin_count)
        .map(|bin_index| HistogramBin {
            from: compute_edge(bin_index),
            to: compute_edge(bin_index + 1),
            trials: 0,
            passing: 0,
        })
        .collect();
    for run in runs {
        let bin = &mut bins[(((get_scaled_value(run) - min) / width) as usize).min(bin_count - 1)];
        (bin.trials, bin.passing) = (bin.trials + 1, bin.passing + usize::from(run.passed));
    }
    Histogram { of: metric, bins }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wilson_interval_bounds_solve_the_score_equation() {
        for (pass_count, trial_count) in [(0, 10), (81, 263), (20, 20), (1, 1000)] {
            for bound in compute_wilson_interval(pass_count, trial_count) {
                let deviation = pass_count as f64 - bound * trial_count as f64;
                assert!(
                    (deviation * deviation - Z_95 * Z_95 * trial_count as f64 * bound * (1.0 - bound)).abs() < 1e-9
                );
            }
        }
    }
}
