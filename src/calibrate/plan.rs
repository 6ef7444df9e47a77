//! Generates the measurement plan.

use std::f64::consts::TAU;

use fastrand::Rng;

use crate::backends::mesh::measurements::{Detector, Measurement, MeasurementPlan};
use crate::base::random::derive_seed;
use crate::optics::{Core, HeaterModel};

/// The number of settings for homodyne detection, in addition to the settings for power readings.
const HOMODYNE_SETTING_COUNT: usize = 24;
/// One setting in this many drives pairs of inputs, whose interference gives their relative phase.
const PAIRED_INPUT_INTERVAL: usize = 4;
/// The field amplitude of each input of a pair. The pair carries about the power of one full-scale input.
const PAIRED_FIELD: f64 = 0.7;

/// Returns a number of power settings that suffices to estimate arbitrary offsets, with a margin.
pub(crate) fn compute_default_setting_count(core: &Core) -> usize {
    (core.heaters().len() * 3 / 4).max(200).next_multiple_of(100)
}

/// Builds a plan in which each setting gives every heater a random phase and is measured with one input per mode.
pub(crate) fn build_measurement_plan(
    core: &Core,
    heater_model: &HeaterModel,
    power_setting_count: usize,
    seed: u64,
) -> MeasurementPlan {
    let (mut rng, mode_count) = (Rng::with_seed(derive_seed(seed, [])), core.mode_count());
    let sample_code =
        |rng: &mut Rng| heater_model.solve_level(TAU * rng.f64()).round().min(heater_model.max_code().into());
    let setting_count = power_setting_count + HOMODYNE_SETTING_COUNT;
    let settings = (0..setting_count).map(|_| core.heaters().iter().map(|_| sample_code(&mut rng)).collect()).collect();
    let build_measurement = |(setting, input_mode): (usize, usize)| {
        let mut inputs = vec![0.0; mode_count];
        inputs[input_mode] = 1.0;
        if setting % PAIRED_INPUT_INTERVAL == 0 && mode_count > 1 {
            (inputs[input_mode], inputs[(input_mode + 1) % mode_count]) = (PAIRED_FIELD, PAIRED_FIELD);
        }
        Measurement {
            setting_index: setting,
            detector: if setting < power_setting_count { Detector::Power } else { Detector::Homodyne },
            inputs,
        }
    };
    let measurements = (0..setting_count)
        .flat_map(|setting| (0..mode_count).map(move |input_mode| (setting, input_mode)))
        .map(build_measurement)
        .collect();
    MeasurementPlan { settings, measurements }
}
