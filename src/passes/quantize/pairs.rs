//! Computes initial codes for the balanced pairs of an attenuator core by inverting each attenuator's response.
//!
//! The primary attenuator is the one that matches the weight's sign. The secondary attenuator is biased slightly above
//! zero transmission, where code steps are fine and the phase exceeds the crosstalk. It cancels the primary's
//! rounding error.

use std::f64::consts::PI;

use super::inputs::{DESCENT_PASS_COUNT, InitialCodes, MIN_FINE_BIT_COUNT, SearchInputs};
use super::objective::TileObjective;
use crate::optics::{CoreModel, PhaseShifterModel, mzi};

/// The minimum and maximum bias of a secondary attenuator, as fractions of its transmission range.
const BIAS_FRACTION_LIMITS: [f64; 2] = [0.02, 0.2];
/// The minimum factor by which a row is scaled to fit its most limited pair, since the row gain then amplifies noise.
const MIN_ROW_SCALE: f64 = 0.3;

/// Returns the codes from which coordinate descent starts for an attenuator core.
pub(crate) fn compute_initial_codes(objective: &TileObjective<'_>, inputs: &SearchInputs<'_>) -> InitialCodes {
    let (CoreModel { drive, optics }, mode_count) = (objective.core_model, objective.mode_count());
    let target_weights = inputs.intended_optics.compute_detected_matrix(inputs.phases);
    // The bias is half of the largest change in transmission that one code step causes.
    let bias_fraction = (drive.phase_per_squared_code(0) * PI / 2.0)
        .sqrt()
        .clamp(2.0 * BIAS_FRACTION_LIMITS[0], 2.0 * BIAS_FRACTION_LIMITS[1])
        / 2.0;
    let solve_low_power_phase = |heater_index: usize, transmission: f64| {
        let theta = optics.compute_attenuator_response(heater_index).solve_theta(transmission);
        let compute_thermal_phase = |phase: f64| mzi::wrap_phase(phase - drive.phase_offset(heater_index));
        if compute_thermal_phase(theta) <= compute_thermal_phase(-theta) { theta } else { -theta }
    };
    let compute_usable_range = |heater_index: usize| {
        [bias_fraction, 1.0 - bias_fraction].map(|transmission| {
            optics
                .compute_attenuator_response(heater_index)
                .compute_transmission(mzi::solve_attenuator_phase(transmission.sqrt()).0)
        })
    };

    // For each used weight: the primary heater, the secondary heater and the required difference in transmission.
    let mut pairs = Vec::new();
    for row in (0..mode_count).filter(|&row| inputs.mode_indices[1][row].is_some()) {
        let row_start = pairs.len();
        for entry_index in
            (0..mode_count).filter(|&mode| inputs.mode_indices[0][mode].is_some()).map(|mode| row * mode_count + mode)
        {
            let primary = 2 * entry_index + usize::from(target_weights[entry_index] < 0.0);
            pairs.push((primary, primary ^ 1, target_weights[entry_index].abs()));
        }
        let compute_max_scale = |&(primary, secondary, magnitude): &(usize, usize, f64)| {
            (compute_usable_range(primary)[1] - compute_usable_range(secondary)[0]) / magnitude
        };
        let scale = pairs[row_start..].iter().map(compute_max_scale).fold(1.0, f64::min).max(MIN_ROW_SCALE);
        pairs[row_start..].iter_mut().for_each(|pair| pair.2 *= scale);
    }

    let mut phases = vec![f64::NAN; objective.heater_count()];
    for &(primary, secondary, magnitude) in &pairs {
        let bias_transmission = match drive.is_dead(secondary) {
            true => optics.compute_attenuator_response(secondary).compute_transmission(drive.phase_offset(secondary)),
            false => compute_usable_range(secondary)[0].max(compute_usable_range(primary)[0] - magnitude),
        };
        (phases[primary], phases[secondary]) = (
            solve_low_power_phase(primary, bias_transmission + magnitude),
            solve_low_power_phase(secondary, bias_transmission),
        );
    }
    let actual_phases = drive.compute_phases(&drive.solve_codes(&phases));
    for &(primary, secondary, magnitude) in &pairs {
        phases[primary] = actual_phases[primary];
        phases[secondary] = solve_low_power_phase(
            secondary,
            optics.compute_attenuator_response(primary).compute_transmission(actual_phases[primary]) - magnitude,
        );
    }
    let codes = drive.solve_codes(&phases);

    let movable_heaters = (0..phases.len())
        .filter(|&heater_index| !phases[heater_index].is_nan() && !drive.is_dead(heater_index))
        .collect();
    let is_coarse = drive.max_code().count_ones() < MIN_FINE_BIT_COUNT;
    InitialCodes {
        codes,
        movable_heaters,
        pass_count: if is_coarse || objective.core_model.needs_correction() { DESCENT_PASS_COUNT } else { 1 },
    }
}
