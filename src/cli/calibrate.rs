//! `phasewright calibrate`

use std::path::PathBuf;

use serde_json::json;

use super::OutputFlags;
use super::options::{self, VariationFlags};
use crate::backends::mesh::MeshDesign;
use crate::backends::mesh::measurements::MeasurementPlan;
use crate::backends::output::{self, OutputKind};
use crate::base::error::Result;
use crate::flow::{Design, calibrate};
use crate::optics::Die;
use crate::report::calibration::FitSummary;
use crate::sim::variation;
use crate::spec::check_range;
use crate::spec::spreads::ProcessVariation;

#[derive(clap::Subcommand)]
pub(crate) enum CalibrateCommand {
    /// Write the heater settings and inputs to measure
    Plan(PlanFlags),
    /// Measure a simulated die, to try calibration without hardware
    Simulate(SimulatedMeasurementFlags),
    /// Fit a die file to the readings
    Fit(FitFlags),
}

#[derive(clap::Args)]
pub(crate) struct PlanFlags {
    /// A design directory
    #[arg(value_name = "DIR")]
    design: PathBuf,
    /// The directory to write settings.csv and measurements.csv in
    #[arg(long, value_name = "PLAN")]
    out: PathBuf,
    /// Number of heater settings to measure [default: three for every four heaters, and at least 200]
    #[arg(long, value_name = "N")]
    settings: Option<usize>,
    /// Random seed of the settings
    #[arg(long, value_name = "N", default_value_t)]
    seed: u64,
    #[command(flatten)]
    printing: OutputFlags,
}

#[derive(clap::Args)]
pub(crate) struct SimulatedMeasurementFlags {
    #[command(flatten)]
    planned: PlanInputFlags,
    /// Where to write the readings
    #[arg(long, value_name = "READINGS.csv")]
    output: PathBuf,
    /// The die to measure [default: one sampled from the process's variation]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["vary", "save_die"])]
    die: Option<PathBuf>,
    /// Where to write the sampled die
    #[arg(long, value_name = "FILE")]
    save_die: Option<PathBuf>,
    /// Relative noise of each reading
    #[arg(long, value_name = "FRACTION", default_value_t = 0.01)]
    noise: f64,
    #[command(flatten)]
    variation: VariationFlags,
}

#[derive(clap::Args)]
pub(crate) struct FitFlags {
    #[command(flatten)]
    planned: PlanInputFlags,
    /// The measured readings
    #[arg(long, value_name = "READINGS.csv")]
    readings: PathBuf,
    /// Where to write the die file
    #[arg(long, value_name = "DIE.csv")]
    output: PathBuf,
    /// A die file with known values: resistances, dead heaters and other cores
    #[arg(long, value_name = "FILE")]
    die: Option<PathBuf>,
    /// Maximum error on the held-out measurements
    #[arg(long, value_name = "FRACTION", default_value_t = 0.05)]
    max_error: f64,
}

#[derive(clap::Args)]
struct PlanInputFlags {
    /// A design directory
    #[arg(value_name = "DIR")]
    design: PathBuf,
    /// The directory that `calibrate plan` wrote
    #[arg(long, value_name = "PLAN")]
    plan: PathBuf,
    #[command(flatten)]
    printing: OutputFlags,
}

/// Runs one `calibrate` subcommand. Returns `false` only if a fit fails its limit.
pub(crate) fn run(command: CalibrateCommand) -> Result<bool> {
    match command {
        CalibrateCommand::Plan(flags) => write_plan(&flags).map(|()| true),
        CalibrateCommand::Simulate(flags) => simulate_readings(&flags).map(|()| true),
        CalibrateCommand::Fit(flags) => fit_die(&flags),
    }
}

/// Writes the measurement plan for the design.
fn write_plan(PlanFlags { design, out: output_directory, settings, seed, printing }: &PlanFlags) -> Result<()> {
    let plan = calibrate::write_plan(Design::open(design)?.require_mesh()?, *settings, *seed, output_directory)?;
    let (setting_count, measurement_count) = (plan.settings.len(), plan.measurements.len());
    printing.print_result(
        format_args!("Wrote {measurement_count} measurements in {setting_count} settings, for each core, to {}\n", output_directory.display()),
        &json!({ "settings": setting_count, "measurements": measurement_count, "plan": output_directory.to_string_lossy() }),
    )
}

/// Writes the readings that the plan gives on a given or randomly sampled die.
fn simulate_readings(flags: &SimulatedMeasurementFlags) -> Result<()> {
    let (SimulatedMeasurementFlags { planned: plan_inputs, output, save_die, .. }, seed) =
        (flags, flags.variation.seed);
    options::check_outputs_differ(Some(output), save_die.as_deref())?;
    let outputs = save_die.iter().map(|path| (path, OutputKind::SimulatedDie));
    let mut design =
        plan_inputs.open_design(outputs.chain([(output, OutputKind::SimulatedReadings)]), flags.die.iter())?;
    let (hardware, spreads) =
        (&design.hardware, design.hardware.process.variation.with_overrides(&flags.variation.vary)?);
    design.die = match &flags.die {
        Some(path) => design.read_die(path)?,
        None => variation::sample_die(&spreads, &design.core, hardware.cores, &hardware.build_heater_model(), seed),
    };
    let reading_count = calibrate::simulate_measurements(&design, &plan_inputs.plan, flags.noise, seed, output)?;
    if let Some(path) = save_die {
        calibrate::write_die(&design, &design.die, OutputKind::SimulatedDie, path)?;
    }
    plan_inputs.printing.print_result(
        format_args!("Wrote {reading_count} readings to {}\n", output.display()),
        &json!({ "readings": reading_count, "output": output.to_string_lossy() }),
    )
}

/// Fits a die to the readings and writes its die file. Returns whether the fit is within `max_error`.
fn fit_die(FitFlags { planned: plan_inputs, readings, output, die, max_error }: &FitFlags) -> Result<bool> {
    check_range("--max-error", *max_error, 0.0..=1.0)?;
    let design = plan_inputs.open_design([(output, OutputKind::FittedDie)], die.iter().chain([readings]))?;
    let mut fitted_die = die.as_ref().map_or(Ok(Die::new()), |path| calibrate::read_prior_die(&design, path))?;
    let fits = calibrate::fit_die(&design, &plan_inputs.plan, readings, &mut fitted_die, *max_error)?;

    let summary = FitSummary::new(&design, &fitted_die, fits, *max_error);
    let files = calibrate::write_fitted_die(&design, &fitted_die, summary.passed, output)?;
    if let Some(path) = &files.previous_path {
        super::progress::log_line(format_args!("note: the previous fit is kept as {}", path.display()));
    }
    plan_inputs.printing.print_result(format_args!("{summary}Die file: {}\n", files.die_path.display()), &summary)?;
    Ok(summary.passed)
}

impl PlanInputFlags {
    /// Opens the design, and checks that none of `outputs` would replace an input or a file that cannot be regenerated.
    fn open_design<'a>(
        &self,
        outputs: impl IntoIterator<Item = (&'a PathBuf, OutputKind)>,
        inputs: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<MeshDesign> {
        let design = Design::open(&self.design)?;
        let inputs: Vec<PathBuf> =
            design.list_files().chain(MeasurementPlan::list_file_paths(&self.plan)).chain(inputs.cloned()).collect();
        for (path, kind) in outputs {
            options::check_output_path(path, inputs.clone())?;
            output::check_target(path, kind)?;
        }
        design.require_mesh().cloned()
    }
}
