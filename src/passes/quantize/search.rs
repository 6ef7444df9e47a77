//! Chooses one tile's codes, selecting the optimisation stages by DAC resolution, core size and core imperfections.

use std::borrow::Cow;

use num_complex::Complex64;

use super::inputs::{DESCENT_PASS_COUNT, InitialCodes, MIN_FINE_BIT_COUNT, SearchInputs};
use super::objective::{AdjointFields, Candidate, TileObjective};
use super::{descent, lattice, local_correction, pairs, refine};
use crate::optics::{BeamMatrix, CoreModel, HeaterFields, PhaseShifterModel, mzi};

/// The maximum mode count for which the full Jacobian is factored.
const MAX_JACOBIAN_MODES: usize = 32;
/// The `bias_phase` of the local correction. A larger value makes the fine adjustments coarser, and a smaller value
/// reduces their range.
const BIAS_PHASE_RAD: f64 = 0.2;
/// A field amplitude below this value is treated as zero.
const MIN_FIELD_AMPLITUDE: f32 = 1e-7;

/// The result of the search for one tile.
pub(crate) struct TileCodes {
    pub(crate) codes: Vec<u32>,
    /// The factor by which to multiply each row's gain.
    pub(crate) gain_factors: Vec<f64>,
}

/// Returns each heater's nearest code for `phases`. Port phases are cancelled like offsets, but other optical
/// deviations are not corrected.
pub(crate) fn find_nearest_codes(core_model: &CoreModel<'_>, phases: &[f64]) -> Vec<u32> {
    let has_port_phases =
        core_model.optics.port_factors().iter().any(|ports| ports.iter().any(|port| port.im != 0.0 || port.re < 0.0));
    core_model.drive.solve_codes(&if has_port_phases {
        local_correction::cancel_port_phases(core_model, phases).into()
    } else {
        Cow::from(phases)
    })
}

/// Returns the optimised codes for `objective`, or the nearest codes if those have a lower error.
pub(crate) fn find_best_codes(
    objective: &TileObjective<'_>,
    inputs: &SearchInputs<'_>,
    adjoint_fields: &mut AdjointFields,
) -> TileCodes {
    let to_levels = |codes: Vec<u32>| codes.into_iter().map(f64::from).collect();
    let nearest_candidate =
        objective.evaluate_levels(to_levels(find_nearest_codes(objective.core_model, inputs.phases)));
    let InitialCodes { codes, movable_heaters, pass_count } = if inputs.intended_optics.core().kind().is_coherent() {
        compute_initial_codes(objective, inputs, adjoint_fields)
    } else {
        pairs::compute_initial_codes(objective, inputs)
    };
    let optimised_candidate =
        descent::run_coordinate_descent(objective, to_levels(codes), &movable_heaters, pass_count, adjoint_fields);

    let is_no_worse = |gains| {
        objective.compute_weight_error(&optimised_candidate, gains)
            <= objective.compute_weight_error(&nearest_candidate, gains)
    };
    let is_improved =
        optimised_candidate.squared_error <= nearest_candidate.squared_error && inputs.gains.is_none_or(is_no_worse);
    let Candidate { levels, gain_factors, .. } = if is_improved { optimised_candidate } else { nearest_candidate };
    TileCodes { codes: levels.into_iter().map(|level| level as u32).collect(), gain_factors }
}

/// Returns the codes from which coordinate descent starts for a coherent core. It applies local correction, then
/// refinement and lattice rounding where they are needed, for at most [`MAX_JACOBIAN_MODES`] modes.
fn compute_initial_codes(
    objective: &TileObjective<'_>,
    inputs: &SearchInputs<'_>,
    adjoint_fields: &mut AdjointFields,
) -> InitialCodes {
    let (drive, heater_count) = (&objective.core_model.drive, objective.heater_count());
    let (bit_count, has_dead_heater) =
        (drive.max_code().count_ones(), (0..heater_count).any(|heater_index| drive.is_dead(heater_index)));

    let (is_coarse, needs_correction, uses_jacobian) = (
        bit_count < MIN_FINE_BIT_COUNT,
        objective.core_model.needs_correction(),
        objective.mode_count() <= MAX_JACOBIAN_MODES,
    );
    // A butterfly's first standalone shifters act on its spectrum, which is not real, so it gets no bias phase.
    let is_universal = inputs.intended_optics.core().kind().is_universal();
    let bias_phase = if is_universal && uses_jacobian && (is_coarse || needs_correction) && inputs.is_real() {
        BIAS_PHASE_RAD
    } else {
        0.0
    };
    let mut phases = local_correction::correct_phases(objective.core_model, inputs.phases, bias_phase);
    // Idle heaters are turned off to save power, unless the unused modes are needed to compensate for a dead heater.
    if !has_dead_heater {
        inputs.find_idle_heaters(adjoint_fields).into_iter().for_each(|heater_index| phases[heater_index] = f64::NAN);
    }
    let movable_heaters: Vec<usize> = (0..heater_count)
        .filter(|&heater_index| !phases[heater_index].is_nan() && !drive.is_dead(heater_index))
        .collect();

    if uses_jacobian && needs_correction {
        phases = refine::refine_phases(objective, phases, &movable_heaters, adjoint_fields);
    }
    let codes = if uses_jacobian && is_coarse {
        lattice::round_levels(objective, drive.solve_levels_for_rounding(&phases), &movable_heaters, adjoint_fields)
    } else {
        drive.solve_codes(&phases)
    };
    let pass_count = match (is_coarse || needs_correction, uses_jacobian) {
        (true, _) => DESCENT_PASS_COUNT,
        (false, true) => 1,
        (false, false) => 0,
    };
    InitialCodes { codes, movable_heaters, pass_count }
}

impl TileCodes {
    /// Copies the codes into `codes`, and multiplies `row_gains` by the gain factors.
    pub(crate) fn write_codes_and_gains(&self, codes: &mut [u32], row_gains: &mut [f64]) {
        codes.copy_from_slice(&self.codes);
        row_gains.iter_mut().zip(&self.gain_factors).for_each(|(gain, factor)| *gain *= factor);
    }
}

impl SearchInputs<'_> {
    /// Returns one beam on the used input (`side` 0) or output (`side` 1) modes. Its irregular amplitudes avoid
    /// accidental cancellation.
    fn build_probe_beam(&self, side: usize) -> BeamMatrix {
        let compute_amplitude = |mode: usize| {
            self.mode_indices[side][mode].map_or(0.0, |_| 1.5 + mzi::compute_phasor((mode * mode + 1) as f64).im)
        };
        BeamMatrix::new(self.mode_indices[side].len(), 1, |mode, _| Complex64::from(compute_amplitude(mode)))
    }

    /// Returns whether the intended matrix is nearly real: the probe beam's imaginary power is at most 2% of its real
    /// power.
    fn is_real(&self) -> bool {
        let mut beam = self.build_probe_beam(0);
        self.intended_optics.propagate_forward(
            &self.intended_optics.compute_phasors(self.phases),
            &mut beam,
            &mut HeaterFields::default(),
        );
        let sum_squares = |get_component: fn(Complex64) -> f64| {
            (0..self.mode_indices[1].len()).map(|mode| get_component(beam.field(mode, 0)).powi(2)).sum::<f64>()
        };
        sum_squares(|field| field.im) <= 0.02 * sum_squares(|field| field.re)
    }

    /// Returns the heaters that no used input reaches, or those that reach no used output, whichever saves more power.
    /// The phases of either set may change freely, but not those of both.
    fn find_idle_heaters(&self, AdjointFields { forward, backward }: &mut AdjointFields) -> Vec<usize> {
        if self.mode_indices.iter().all(|side| side.iter().all(Option::is_some)) {
            return Vec::new();
        }
        let (phasors, heater_range) = (self.intended_optics.compute_phasors(self.phases), 0..self.phases.len());
        forward.select_heaters(heater_range.clone(), 1, 1);
        backward.select_heaters(heater_range.clone(), 1, 1);
        self.intended_optics.propagate_forward(&phasors, &mut self.build_probe_beam(0), forward);
        self.intended_optics.propagate_backward(&phasors, &mut self.build_probe_beam(1), backward);
        let [unreached_heaters, undetected_heaters]: [Vec<usize>; 2] = [forward, backward].map(|fields| {
            heater_range
                .clone()
                .filter(|&heater_index| {
                    fields.get_components(heater_index, 0).0[0].abs()
                        + fields.get_components(heater_index, 0).1[0].abs()
                        < MIN_FIELD_AMPLITUDE
                })
                .collect()
        });
        let estimate_power_saving =
            |heaters: &[usize]| heaters.iter().map(|&heater_index| 1.0 + self.phases[heater_index]).sum::<f64>();
        if estimate_power_saving(&unreached_heaters) >= estimate_power_saving(&undetected_heaters) {
            unreached_heaters
        } else {
            undetected_heaters
        }
    }
}
