//! `phasewright train` and `phasewright search`

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;

use super::{OutputFlags, options};
use crate::base::error::{Error, Result};
use crate::flow::{self, TrainingOptions, TrainingOutcome};
use crate::report::search::{SEARCH_PAGE_FILE, SearchReport};
use crate::spec::DesignSpec;
use crate::spec::data::Source;
use crate::spec::network::NasCell;
use crate::spec::train::TrainingMode;
use crate::train::CurvePoint;

#[derive(clap::Args)]
pub(crate) struct TrainArguments {
    #[command(flatten)]
    run: TrainingFlags,
    /// Parameterization of an on-chip network: weight, usv or phase [default: `train.mode`, or weight]
    #[arg(long, value_name = "MODE")]
    mode: Option<TrainingMode>,
    /// The network's cell, in NAS-Bench-201's string form [default: `network.cell`]
    #[arg(long, value_name = "CELL")]
    cell: Option<NasCell>,
}

#[derive(clap::Args)]
pub(crate) struct SearchArguments {
    #[command(flatten)]
    run: TrainingFlags,
    /// The directory for the result, its report and the checkpoint [default: out/<name>-search]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(clap::Args)]
struct TrainingFlags {
    /// A design file that describes the network
    #[arg(value_name = "DESIGN.yaml")]
    input: PathBuf,
    /// Labelled training samples, of which some are held out for validation [default: `data.train`]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Labels of the samples, if they are in a separate file
    #[arg(long, value_name = "FILE", requires = "data")]
    labels: Option<PathBuf>,
    /// Passes over the training data [default: the design file's]
    #[arg(long, value_name = "N")]
    epochs: Option<f64>,
    /// Random seed [default: `train.seed`, or 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Stop at a checkpoint after this many steps; the same command resumes from it
    #[arg(long, value_name = "STEPS")]
    stop_after: Option<usize>,
    /// Replace an existing result, and a checkpoint of other settings or data
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    printing: OutputFlags,
}

/// Trains the network or masks of the design file and prints the outcome.
pub(crate) fn run(TrainArguments { run: flags, mode, cell }: TrainArguments) -> Result<bool> {
    let mut spec = flags.load_spec()?;
    if let Some(settings) = &mut spec.train {
        (settings.epochs, settings.mode) = (flags.epochs.unwrap_or(settings.epochs), mode.unwrap_or(settings.mode));
    }
    if cell.is_some() {
        spec.network.as_mut().ok_or_else(|| Error::new("only a `network` has cells").at("--cell"))?.cell = cell;
    }
    let mask_paths = spec.diffractive.iter().flat_map(|network| &network.masks);
    for output_path in mask_paths.chain(spec.model.iter().filter(|_| spec.network.is_some())) {
        let sources = [&spec.data.train, &spec.data.test, &spec.data.calibration].into_iter().flatten();
        let data_files = sources.flat_map(|source| source.labels.iter().chain([&source.samples]));
        options::check_output_path(output_path, data_files.chain([&flags.input]).cloned())?;
    }
    let outcome = flags.run_with_logging(|session| flow::train_design(&spec, session))?;
    let text = match outcome.best.filter(|_| outcome.finished) {
        Some(best) => format!(
            "Wrote {} parameters to {}: {:.2}% on validation at epoch {:.2}, {:.0} images/s\nLearning curve: {}\n",
            outcome.parameters,
            outcome.output.display(),
            100.0 * best.validation_accuracy,
            best.epoch,
            outcome.images_per_s,
            outcome.curve.display()
        ),
        None => format_stop_message(&outcome),
    };
    flags.printing.print_result(text, &outcome).map(|()| true)
}

/// Searches for the best network cell and prints the outcome.
pub(crate) fn run_search(SearchArguments { run: flags, out: output_directory }: SearchArguments) -> Result<bool> {
    #[derive(Serialize)]
    struct SearchOutput {
        #[serde(flatten)]
        outcome: TrainingOutcome,
        #[serde(flatten)]
        found: Option<SearchReport>,
    }
    let mut spec = flags.load_spec()?;
    let settings = spec.search.get_or_insert_default();
    settings.epochs = flags.epochs.unwrap_or(settings.epochs);
    let output_directory = output_directory.unwrap_or_else(|| Path::new("out").join(format!("{}-search", spec.name())));
    let (outcome, search_result) =
        flags.run_with_logging(|session| flow::search_cell(&spec, &output_directory, session))?;
    let text = search_result.as_ref().map_or(format_stop_message(&outcome), |search_result| {
        let (report_path, design_path) = (output_directory.join(SEARCH_PAGE_FILE), flags.input.display());
        let next_step =
            format!("set it as `network.cell` in {design_path}, or give it to `phasewright train` with --cell");
        format!("{}\nReport: {}\nTo train it, {next_step}\n", search_result.format_text(), report_path.display())
    });
    flags.printing.print_result(text, &SearchOutput { outcome, found: search_result }).map(|()| true)
}

impl TrainingFlags {
    /// Loads the design specification and applies `--data`, `--labels` and `--seed` to it.
    fn load_spec(&self) -> Result<DesignSpec> {
        let mut spec = DesignSpec::load(&self.input)?;
        let data_override = self.data.clone().map(|samples| Source::new(samples, self.labels.clone()));
        spec.data.train = data_override.or(spec.data.train);
        spec.train = spec.train.or_else(|| spec.network.as_ref().map(|_| Default::default()));
        spec.train.iter_mut().for_each(|settings| settings.seed = self.seed.unwrap_or(settings.seed));
        Ok(spec)
    }

    /// Runs `task` with a session that logs each point of the learning curve.
    fn run_with_logging<T>(&self, task: impl FnOnce(TrainingOptions<'_>) -> Result<T>) -> Result<T> {
        let start_time = Instant::now();
        let progress = &mut |point: &CurvePoint, step_count: usize| {
            let (CurvePoint { step, epoch, loss, .. }, accuracy) = (point, 100.0 * point.validation_accuracy);
            let seconds = start_time.elapsed().as_secs();
            super::progress::log_line(format_args!(
                "step {step} of {step_count}, epoch {epoch:.2}: loss {loss:.4}, validation {accuracy:.2}%, {seconds} s"
            ));
        };
        task(TrainingOptions { overwrite: self.overwrite, max_step_count: self.stop_after, report_progress: progress })
    }
}

/// Returns the message for a run that stopped at a checkpoint.
fn format_stop_message(TrainingOutcome { step, steps, output, .. }: &TrainingOutcome) -> String {
    format!("Stopped at step {step} of {steps}. The same command resumes from {}\n", output.display())
}
