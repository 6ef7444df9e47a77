//! The three steps of a calibration: plan, measure and fit.

use std::path::{Path, PathBuf};

use crate::backends::mesh::measurements::{self, MAX_VOLTAGE_COUNT, MeasurementPlan, Readings};
use crate::backends::mesh::{MeshDesign, die};
use crate::backends::output::{self, OutputKind};
use crate::base::error::{Error, InFile, Result, Violation};
use crate::base::random::derive_seed;
use crate::calibrate::{self, FitQuality};
use crate::optics::{CoreDeviations, Die, FitResult};
use crate::report::Summary;
use crate::spec::check_range;
use crate::spec::design::Limits;
use crate::spec::limits::DEFAULT_MAX_OUTPUT_ERROR;

const FIT_RULE: &str = "die-fit";

/// Writes a plan of `setting_count` heater settings, and the inputs to measure with each, in `plan_directory`.
pub fn write_plan(
    design: &MeshDesign,
    setting_count: Option<usize>,
    seed: u64,
    plan_directory: &Path,
) -> Result<MeasurementPlan> {
    let (core, heater_model) = (&design.core, design.hardware.build_heater_model());
    ensure_calibratable(design)?;
    let setting_count = setting_count.unwrap_or_else(|| calibrate::compute_default_setting_count(core));
    check_range("--settings", setting_count, 20..=(MAX_VOLTAGE_COUNT / 2 / core.heaters().len()).min(100_000))?;
    let plan = calibrate::build_measurement_plan(core, &heater_model, setting_count, seed);
    plan.write_files(plan_directory, core, &heater_model).map(|()| plan)
}

/// Simulates the plan's measurements on every core of the design's die, with the relative error `noise`.
/// Writes them to `output_path`, and returns the number of rows.
pub fn simulate_measurements(
    design: &MeshDesign,
    plan: &Path,
    noise: f64,
    seed: u64,
    output_path: &Path,
) -> Result<usize> {
    ensure_calibratable(design).and(check_range("--noise", noise, 0.0..=1.0))?;
    let (plan, chip) = (
        MeasurementPlan::read_files(plan, &design.core, &design.hardware.build_heater_model())?,
        design.build_chip_model()?,
    );
    let measure_core = |core| {
        (
            core,
            calibrate::simulate_readings(
                chip.get_core_model(core),
                &plan,
                noise,
                derive_seed(seed, [usize::MAX, core]),
            ),
        )
    };
    let readings: Readings = (0..design.hardware.cores).map(measure_core).collect();
    output::write_file(output_path, OutputKind::SimulatedReadings, |writer| {
        measurements::write_readings(writer, &design.core, &readings)
    })?;
    Ok(readings.len() * plan.measurements.len())
}

/// Reads the die parameters that are known before a fit. Unlike any other die file, `path` may hold a failed fit.
pub fn read_prior_die(design: &MeshDesign, path: &Path) -> Result<Die> {
    die::read_prior_die(path, &design.core, design.hardware.cores, &design.hardware.build_heater_model())
}

/// Fits each core that has readings. The others stay as in `die`, which also gives resistances and dead heaters.
/// A core is marked as failed if its error exceeds `max_error`, or if it has neither readings nor all its offsets.
pub fn fit_die(
    design: &MeshDesign,
    plan: &Path,
    readings_path: &Path,
    die: &mut Die,
    max_error: f64,
) -> Result<Vec<(usize, FitQuality)>> {
    ensure_calibratable(design)?;
    let (plan, nominal_parameters) = (
        MeasurementPlan::read_files(plan, &design.core, &design.hardware.build_heater_model())?,
        design.build_nominal_parameters()?,
    );
    let mut rows_by_core = measurements::read_readings(readings_path, &design.core, design.hardware.cores, &plan)?;
    let mut fits = Vec::new();
    for core in 0..design.hardware.cores {
        let deviations = die.entry(core).or_insert_with(|| CoreDeviations::new_nominal(&design.core));
        if let Some(rows) = rows_by_core.remove(&core) {
            let fit_result = calibrate::fit_core(&nominal_parameters, deviations, &plan, &rows);
            let (fitted_deviations, quality) =
                fit_result.map_err(|error| error.at(format!("core {core}"))).in_file(readings_path)?;
            *deviations = CoreDeviations { fit: Some(quality.to_result(max_error)), ..fitted_deviations };
            fits.push((core, quality));
        } else if deviations.fit.is_none() && deviations.offset_count() < deviations.heaters.len() {
            deviations.fit = Some(FitResult::Failed);
        }
    }
    Ok(fits)
}

/// Writes `die` as a die file at `path`.
pub fn write_die(design: &MeshDesign, die: &Die, kind: OutputKind, path: &Path) -> Result<()> {
    output::write_file(path, kind, |writer| die::write_die(writer, &design.core, die))
}

/// The files that [`write_fitted_die`] wrote.
pub struct FittedDieFiles {
    /// The new fit.
    pub die_path: PathBuf,
    /// The previous fit, if it was kept.
    pub previous_path: Option<PathBuf>,
}

/// Writes the result of a fit without losing an earlier one that passed, whose readings may be gone.
/// A failed fit goes to `STEM.failed.csv` if `path` holds a passed fit. Otherwise passed cores in `path` get a backup.
pub fn write_fitted_die(design: &MeshDesign, die: &Die, has_passed: bool, path: &Path) -> Result<FittedDieFiles> {
    let (old_statuses, kind) = (die::read_fit_statuses(path), OutputKind::FittedDie);
    let (die_path, previous_path) = if !old_statuses.contains(&true) {
        write_die(design, die, kind, path)?;
        (path.to_owned(), None)
    } else if has_passed || old_statuses.contains(&false) {
        (path.to_owned(), output::write_file_with_backup(path, kind, |out| die::write_die(out, &design.core, die))?)
    } else {
        let failed_path = output::insert_suffix(path, "failed");
        write_die(design, die, kind, &failed_path)?;
        (failed_path, Some(path.to_owned()))
    };
    Ok(FittedDieFiles { die_path, previous_path })
}

/// A simulation takes a fitted die as exact, so the fit's own error is added in quadrature to the largest output error
/// in `summary`, and the sum is held to `max_output_error`.
pub(super) fn check_fit_error(design: &MeshDesign, summary: &Summary, limits: &Limits) -> Option<Violation> {
    let fits = design.die.values().filter_map(|deviations| deviations.fit);
    let FitResult::Passed { error: fit_error } = fits.reduce(FitResult::worse)? else {
        return Some(Violation::new(FIT_RULE, "the die's fit failed"));
    };
    let verifications = summary.verification.iter().chain(&summary.with_noise);
    let output_error = verifications.map(|verification| verification.output_error).fold(0.0, f64::max);
    let (total, limit) = (fit_error.hypot(output_error), limits.max_output_error.unwrap_or(DEFAULT_MAX_OUTPUT_ERROR));
    // An output error above the limit is a violation of its own.
    (total > limit && output_error <= limit).then(|| {
        let [fit_error, total, limit] = [fit_error, total, limit].map(|fraction| 100.0 * fraction);
        let message = format!(
            "with the die's `fit_error` of {fit_error:.2}% the output error is {total:.2}%; the limit is {limit:.2}%: \
             calibrate with less noise or more settings"
        );
        Violation::new(FIT_RULE, message)
    })
}

/// Returns an error if the design has delay lines, or if its cores are too large to fit.
fn ensure_calibratable(design: &MeshDesign) -> Result<()> {
    if !design.list_delay_lines()?.is_empty() {
        let error =
            Error::new("calibration lights each mode on its own, and here delay lines feed several from one grating");
        return Err(error.hint("only a chip that is compiled with --delay electronic can be calibrated"));
    }
    calibrate::check_core_supported(&design.core)
}
