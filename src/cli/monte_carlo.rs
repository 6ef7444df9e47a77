//! `phasewright yield`

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::OutputFlags;
use super::options::{self, LimitFlags, VariationFlags};
use crate::backends::output::{self, OutputKind};
use crate::base::error::{Error, InFile, Result};
use crate::base::json;
use crate::flow::Design;
use crate::flow::monte_carlo::{MAX_TRIALS, YieldRequest};
use crate::report::trials::YieldSummary;
use crate::sim::trials::YieldRecord;
use crate::spec::check_range;
use crate::spec::data::Source;

#[derive(clap::Args)]
pub(crate) struct YieldArguments {
    /// A design directory
    #[arg(value_name = "DIR", required_unless_present = "merge", requires = "data")]
    design: Option<PathBuf>,
    /// Test samples: .npz, .npy, IDX or CSV
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Labels of the samples, if they are in a separate file
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Use only the first N samples [default: all]
    #[arg(long, value_name = "N")]
    samples: Option<NonZeroUsize>,
    /// Number of dies or stacks to sample
    #[arg(long, value_name = "N", default_value_t = 100)]
    trials: usize,
    /// Index of the first trial, so that ranges of trials can run separately
    #[arg(long, value_name = "N", default_value_t)]
    first: u32,
    /// Whether codes are corrected for each die [default: both settings for a chip]
    #[arg(long, value_enum, ignore_case = true)]
    correction: Option<Correction>,
    #[command(flatten)]
    variation: VariationFlags,
    /// Merge the records of several runs instead of running trials
    #[arg(long, value_name = "FILE.json", num_args = 1..)]
    #[arg(conflicts_with_all = ["design", "data", "labels", "samples", "trials", "first", "correction", "VariationFlags", "LimitFlags"])]
    merge: Vec<PathBuf>,
    /// Fail if a smaller fraction passes; applies to the corrected trials if there are any
    #[arg(long, value_name = "FRACTION")]
    min_yield: Option<f64>,
    /// Where to write the record of every trial
    #[arg(long, value_name = "FILE.json")]
    output: Option<PathBuf>,
    /// Where to write an HTML report with histograms
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    printing: OutputFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Correction {
    None,
    PerDie,
}

/// Runs or merges yield trials and writes the requested files. Returns whether the study passed.
pub(crate) fn run(flags: YieldArguments) -> Result<bool> {
    flags.min_yield.map_or(Ok(()), |min_yield| check_range("--min-yield", min_yield, 0.0..=1.0))?;
    check_range("--trials", flags.trials, 1..=MAX_TRIALS)?;
    options::check_outputs_differ(flags.output.as_deref(), flags.report.as_deref())?;
    let design = flags.design.as_deref().map(Design::open).transpose()?;
    for (path, kind) in [(&flags.output, OutputKind::YieldRecord), (&flags.report, OutputKind::Report)] {
        let Some(path) = path else { continue };
        let inputs = flags.data.iter().chain(&flags.labels).chain(&flags.merge).cloned();
        options::check_output_path(path, inputs.chain(design.iter().flat_map(Design::list_files)))?;
        output::check_target(path, kind)?;
    }
    let record = match design.zip(flags.data) {
        Some((design, samples)) => {
            let first_trial = flags.first as usize;
            design.run_monte_carlo(&YieldRequest {
                test: &Source::new(samples, flags.labels),
                max_sample_count: flags.samples.map_or(usize::MAX, NonZeroUsize::get),
                trial_indices: first_trial..first_trial + flags.trials,
                seed: flags.variation.seed,
                variation_overrides: &flags.variation.vary,
                is_corrected: flags.correction.map(|correction| correction == Correction::PerDie),
                limits: flags.limits.into(),
            })?
        }
        None => merge_records(&flags.merge)?,
    };
    let summary = YieldSummary::new(&record, flags.min_yield)?;
    flags.printing.print_result(summary.format_text(), &summary)?;
    if let Some(path) = &flags.output {
        output::write_file(path, OutputKind::YieldRecord, |writer| {
            serde_json::to_writer(writer, &record).map_err(Error::new)
        })?;
    }
    flags.report.as_deref().map_or(Ok(()), |path| summary.write_page(path))?;
    Ok(summary.passed)
}

/// Reads the records at `paths`, which must not be empty, and merges them.
fn merge_records(paths: &[PathBuf]) -> Result<YieldRecord> {
    let read_record = |path: &Path| {
        json::read_json_file::<YieldRecord>(path)
            .map_err(|error| error.hint("a record is what `yield --output` writes"))
    };
    let mut record = YieldRecord { runs: Vec::new(), ..read_record(&paths[0])? };
    paths.iter().try_for_each(|path| record.merge_record(read_record(path)?).in_file(path))?;
    Ok(record)
}
