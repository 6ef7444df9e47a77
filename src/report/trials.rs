//! A Monte Carlo study, as JSON, as text and as a page.

use std::fmt;
use std::path::Path;

use askama::Template;
use serde::Serialize;

use super::{format_count, format_percent};
use crate::base::error::Result;
use crate::base::text::replace_control_characters;
use crate::sim::trials::{Histogram, HistogramBin, StudyParameters, YieldEstimate, YieldRecord};

/// The number of characters in the longest histogram bar.
const MAX_BAR_LENGTH: usize = 40;

/// The yields of a study, and their verdict against `min_yield`.
#[derive(Serialize, Template)]
#[template(path = "yield.html")]
pub(crate) struct YieldSummary<'a> {
    pub(crate) passed: bool,
    min_yield: Option<f64>,
    #[serde(flatten)]
    study: &'a StudyParameters,
    results: Vec<YieldEstimate>,
}

impl<'a> YieldSummary<'a> {
    pub(crate) fn new(record: &'a YieldRecord, min_yield: Option<f64>) -> Result<Self> {
        let results = record.estimate_yields()?;
        let is_passing = record.study.nominal_passes
            && results.last().zip(min_yield).is_none_or(|(last, limit)| last.share >= limit);
        Ok(Self { passed: is_passing, min_yield, study: &record.study, results })
    }

    pub(crate) fn write_page(&self, path: &Path) -> Result<()> {
        super::write_standalone_page(path, self)
    }

    /// Formats the study for a terminal.
    pub(crate) fn format_text(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            writeln!(f, "{}: {}", replace_control_characters(&self.study.name), self.describe_conditions())?;
            for result in &self.results {
                writeln!(f, "\n{}: {}", get_heading(result), format_yield(result))?;
                for histogram in result.histograms.iter().take(1) {
                    writeln!(f, "\n  Trials by {}; # passes and - fails", histogram.of)?;
                    for bin in &histogram.bins {
                        let [passing_length, failing_length] = [bin.passing, bin.trials - bin.passing]
                            .map(|trial_count| (MAX_BAR_LENGTH * trial_count).div_ceil(find_max_bin_count(histogram)));
                        let (lower_edge, upper_edge, bar) = (
                            format_percent(bin.from),
                            format_percent(bin.to),
                            "#".repeat(passing_length) + &"-".repeat(failing_length),
                        );
                        writeln!(
                            f,
                            "{}",
                            format!("  {lower_edge:>8} to {upper_edge:>8} {:>7} {bar}", format_count(bin.trials))
                                .trim_end()
                        )?;
                    }
                }
                if !result.causes.is_empty() {
                    writeln!(f, "\n  {:<14}{:>12}   Passing", "Cause alone", "Added error")?;
                }
                for cause in &result.causes {
                    writeln!(
                        f,
                        "  {:<14}{:>12}   {} of {}",
                        replace_control_characters(&cause.cause),
                        format_percent(cause.added_error),
                        cause.passing,
                        cause.trials
                    )?;
                }
            }
            self.format_verdict().map_or(Ok(()), |verdict| writeln!(f, "\n{verdict}"))
        })
    }

    fn describe_conditions(&self) -> String {
        let trial_count = self.results.first().map_or(0, |result| result.trials);
        let nominal_note = if self.study.nominal_passes { "" } else { ", on which even the nominal hardware fails" };
        format!(
            "{} trials of seed {}, each on {} samples{nominal_note}",
            format_count(trial_count),
            self.study.seed,
            format_count(self.study.samples)
        )
    }

    fn format_verdict(&self) -> Option<String> {
        if !self.study.nominal_passes {
            return Some("FAILED: the nominal hardware fails; `verify` lists the violations".to_owned());
        }
        let (status, judged_yield, min_yield) =
            (if self.passed { "PASSED" } else { "FAILED" }, self.results.last()?, self.min_yield?);
        let kind = if judged_yield.corrected { "corrected" } else { "uncorrected" };
        Some(format!(
            "{status}: {} of {} {kind} trials pass; the limit is {}",
            format_count(judged_yield.passing),
            format_count(judged_yield.trials),
            format_percent(min_yield)
        ))
    }

    /// Formats the variation of `cause` as the process file states it.
    fn format_variation(&self, cause: &str) -> String {
        self.study.variation.get(cause).map(|value| value.to_string().replace('"', "")).unwrap_or_default()
    }
}

fn get_heading(result: &YieldEstimate) -> &'static str {
    if result.corrected { "Each die corrected" } else { "Uncorrected" }
}

fn format_yield(result: &YieldEstimate) -> String {
    let [lower_bound, upper_bound] = result.interval.map(format_percent);
    format!("{} pass, {lower_bound} to {upper_bound} at 95% confidence", format_percent(result.share))
}

fn find_max_bin_count(histogram: &Histogram) -> usize {
    histogram.bins.iter().map(|bin| bin.trials).fold(1, usize::max)
}

/// Formats the bar heights of the passing and the failing trials, as percentages of the largest bin.
fn format_bar_heights(histogram: &Histogram, bin: &HistogramBin) -> [String; 2] {
    [bin.passing, bin.trials - bin.passing]
        .map(|trial_count| format!("{:.1}", 100.0 * trial_count as f64 / find_max_bin_count(histogram) as f64))
}

/// Formats `fraction` as a percentage. Templates pass their arguments by reference.
fn format_fraction(fraction: &f64) -> String {
    format_percent(*fraction)
}
