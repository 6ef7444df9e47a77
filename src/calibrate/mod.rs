//! Estimates a die's deviations from measurements: plans random heater settings, then fits the model that the compiler
//! inverts.

mod bench;
mod lbfgs;
mod likelihood;
mod offsets;
mod plan;

use std::collections::BTreeMap;

use serde::Serialize;

pub(crate) use self::bench::simulate_readings;
use self::likelihood::LeastSquaresModel;
pub(crate) use self::plan::{build_measurement_plan, compute_default_setting_count};
use crate::backends::mesh::measurements::{Detector, MeasurementPlan};
use crate::base::error::{Error, Result, ensure};
use crate::optics::{BeamMatrix, Core, CoreDeviations, FitResult, NominalCoreParameters};

/// The largest core that can be calibrated. The cost of a fit grows as about the sixth power of the mode count.
pub(crate) const MAX_MODES: usize = 32;
/// One setting in this many is excluded from the fit and used to validate it.
const HOLDOUT_INTERVAL: usize = 10;
/// The fit restarts if the relative residual of the power readings exceeds this value, which indicates a local minimum.
const RESTART_RESIDUAL_THRESHOLD: f64 = 0.25;
const MAX_ATTEMPTS: u64 = 3;
/// The L-BFGS iteration limit of the first fit, to the power readings only.
const INITIAL_FIT_ITERATIONS: usize = 60;
/// The L-BFGS iteration limit of the final fit, to all readings.
const FINAL_FIT_ITERATIONS: usize = 800;

/// The accuracy of a core's fit on the held-out measurements. Errors are ‖predicted − measured‖ / ‖measured‖.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FitQuality {
    /// The number of measurements in the fit.
    pub(crate) fitted: usize,
    /// The number of held-out measurements.
    pub(crate) held_apart: usize,
    pub(crate) power_error: f64,
    /// Absent without homodyne readings. The outputs' phases and losses are then unknown.
    pub(crate) homodyne_error: Option<f64>,
}

/// The measurements of one setting with one kind of detector.
struct ReadingGroup<'a> {
    levels: &'a [f64],
    detector: Detector,
    inputs: BeamMatrix,
    /// The readings, indexed by mode and then by beam.
    values: Vec<f64>,
}

impl FitQuality {
    /// Returns the result that the die file records.
    pub(crate) fn to_result(&self, max_error: f64) -> FitResult {
        match self.describe_failure(max_error) {
            Some(_) => FitResult::Failed,
            None => FitResult::Passed { error: self.power_error.max(self.homodyne_error.unwrap_or(0.0)) },
        }
    }

    /// Returns the reason why the fit must not be used for compilation, or `None` if it passes.
    pub(crate) fn describe_failure(&self, max_error: f64) -> Option<String> {
        if !self.homodyne_error.into_iter().chain([self.power_error]).all(|error| error <= max_error) {
            return Some(format!(
                "has a fit error above {:.2}%: check the measurement setup, or measure more settings",
                100.0 * max_error
            ));
        }
        self.homodyne_error
            .is_none()
            .then(|| "needs homodyne readings too: powers leave its outputs' phases unknown".to_owned())
    }
}

/// Returns an error if `core` is incoherent or has more than [`MAX_MODES`] modes.
pub(crate) fn check_core_supported(core: &Core) -> Result<()> {
    if !core.kind().is_coherent() {
        let error = Error::new("calibration fits interfering fields, and an attenuator core adds powers");
        return Err(error.hint("sweep each attenuator alone, and write its offset, P_π and splits into a die file"));
    }
    ensure!(
        core.mode_count() <= MAX_MODES,
        "cores of up to {MAX_MODES} modes can be calibrated, but the design's cores have {}",
        core.mode_count()
    );
    Ok(())
}

/// Fits a core's deviations to `readings`, each of which is a measurement index in `plan` with one value per output.
///
/// `prior` gives the resistances, which optical readings cannot distinguish from P_π, and the known dead heaters.
pub(crate) fn fit_core(
    nominal: &NominalCoreParameters<'_>,
    prior: &CoreDeviations,
    plan: &MeasurementPlan,
    readings: &[(usize, Vec<f64>)],
) -> Result<(CoreDeviations, FitQuality)> {
    let [mut powers, mut fields] =
        [Detector::Power, Detector::Homodyne].map(|detector| group_readings(plan, readings, detector));
    ensure!(
        powers.len() >= HOLDOUT_INTERVAL,
        "a fit needs powers from at least {HOLDOUT_INTERVAL} settings, and has {}",
        powers.len()
    );
    ensure!(!(1..4).contains(&fields.len()), "homodyne readings must come from at least 4 settings, or none");
    normalise_powers(&mut powers, nominal.core.mode_count())?;
    let (holdout_powers, holdout_fields) = (extract_holdout(&mut powers), extract_holdout(&mut fields));

    let run_attempt = |seed| {
        let _progress = crate::base::progress::ProgressTask::new("Searching for the offsets");
        let mut model = LeastSquaresModel::new(nominal, offsets::estimate_offsets(nominal, prior, &powers, seed));
        model.minimise_loss(&Vec::from_iter(&powers), INITIAL_FIT_ITERATIONS);
        (model.compute_relative_error(&powers), model)
    };
    let keep_best = |best: (f64, _), seed| match (best.0 > RESTART_RESIDUAL_THRESHOLD).then(|| run_attempt(seed)) {
        Some(next) if next.0 < best.0 => next,
        _ => best,
    };
    let (_, mut model) = (1..MAX_ATTEMPTS).fold(run_attempt(0), keep_best);
    model.align_outputs(&fields)?;
    model.minimise_loss(&Vec::from_iter(powers.iter().chain(&fields)), FINAL_FIT_ITERATIONS);

    let count_measurements =
        |groups: [&[ReadingGroup<'_>]; 2]| groups.into_iter().flatten().map(|group| group.inputs.beam_count()).sum();
    let quality = FitQuality {
        fitted: count_measurements([&powers, &fields]),
        held_apart: count_measurements([&holdout_powers, &holdout_fields]),
        power_error: model.compute_relative_error(&holdout_powers),
        homodyne_error: (!holdout_fields.is_empty()).then(|| model.compute_relative_error(&holdout_fields)),
    };
    Ok((model.compute_deviations(), quality))
}

/// Groups the readings of `detector` by heater setting.
fn group_readings<'a>(
    plan: &'a MeasurementPlan,
    readings: &[(usize, Vec<f64>)],
    detector: Detector,
) -> Vec<ReadingGroup<'a>> {
    let mut by_setting: BTreeMap<usize, Vec<[&[f64]; 2]>> = BTreeMap::new();
    for (measurement, values) in
        readings.iter().map(|(measurement_index, values)| (&plan.measurements[*measurement_index], values))
    {
        if measurement.detector == detector {
            by_setting.entry(measurement.setting_index).or_default().push([&measurement.inputs, values]);
        }
    }
    let build_group = |(setting, beams): (usize, Vec<[&[f64]; 2]>)| {
        let mode_count = beams[0][0].len();
        let values = (0..mode_count).flat_map(|mode| beams.iter().map(move |beam| beam[1][mode])).collect();
        let inputs = BeamMatrix::new(mode_count, beams.len(), |mode, beam| beams[beam][0][mode].into());
        ReadingGroup { levels: &plan.settings[setting], detector, inputs, values }
    };
    by_setting.into_iter().map(build_group).collect()
}

/// Scales each output's mean power to 1, which removes the unit and the differences between photodiodes.
fn normalise_powers(powers: &mut [ReadingGroup<'_>], mode_count: usize) -> Result<()> {
    let measurement_count: usize = powers.iter().map(|group| group.inputs.beam_count()).sum();
    for mode in 0..mode_count {
        let get_row_range =
            |group: &ReadingGroup<'_>| mode * group.inputs.beam_count()..(mode + 1) * group.inputs.beam_count();
        let mean =
            powers.iter().flat_map(|group| &group.values[get_row_range(group)]).sum::<f64>() / measurement_count as f64;
        ensure!(
            mean.is_normal() && mean > 0.0,
            "output {mode} has a mean power of {mean}: powers are linear, not in dBm"
        );
        for group in powers.iter_mut() {
            let row = get_row_range(group);
            group.values[row].iter_mut().for_each(|value| *value /= mean);
        }
    }
    Ok(())
}

/// Removes one group in every `HOLDOUT_INTERVAL` from `groups`, and returns the removed ones.
fn extract_holdout<'a>(groups: &mut Vec<ReadingGroup<'a>>) -> Vec<ReadingGroup<'a>> {
    let mut indices = 0..;
    groups.extract_if(.., |_| indices.next().is_some_and(|index| index % HOLDOUT_INTERVAL == 1)).collect()
}
