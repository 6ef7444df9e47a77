//! Local error correction: sets each element, in propagation order, to match its ideal counterpart.
//!
//! A fabricated MZI can match the split ratio of an ideal one within the range that its couplers allow, but only up to
//! a phase on each output. The residual output phases propagate to the next element, and a standalone phase shifter
//! cancels them (Bandyopadhyay, Hamerly and Englund, arXiv:2103.04993).

use std::f64::consts::{PI, TAU};

use num_complex::Complex64;

use crate::optics::{CellOperation, CoreModel, Element, Stage, mzi};

/// The cost of each radian by which a target phase is outside a heater's range, in radians of heater phase.
const OUT_OF_RANGE_PENALTY: f64 = 1e3;
/// The phase of an idle shifter above its offset. It exceeds the crosstalk, and leaves a margin for adjustment.
const IDLE_PHASE_MARGIN_RAD: f64 = 0.6;
/// The squared magnitude below which the phase of an MZI's matrix entry is treated as undefined.
const MIN_SQUARED_MAGNITUDE: f64 = 1e-20;

/// Returns `phases` adjusted to cancel the phases of the core's ports, assuming ideal couplers.
pub(crate) fn cancel_port_phases(core_model: &CoreModel<'_>, phases: &[f64]) -> Vec<f64> {
    propagate_residual_phases(core_model, phases, false, 0.0)
}

/// Returns `phases` adjusted for the port phases and the couplers' split ratios. Selects the lower-power option of each
/// MZI's two settings and of each output's two signs.
///
/// If the matrix is real, a phase outside an MZI affects only the imaginary part, which is not detected. `bias_phase`
/// is added to even modes and subtracted from odd modes at the first standalone shifters. That scales the real part by
/// cos(`bias_phase`), and lets all of those heaters adjust it finely.
pub(crate) fn correct_phases(core_model: &CoreModel<'_>, phases: &[f64], bias_phase: f64) -> Vec<f64> {
    propagate_residual_phases(core_model, phases, true, bias_phase)
}

/// Adjusts `phases` stage by stage while tracking each mode's residual phase. Unless `is_correcting`, it assumes ideal
/// couplers and does not minimise power.
fn propagate_residual_phases(
    CoreModel { drive, optics }: &CoreModel<'_>,
    phases: &[f64],
    is_correcting: bool,
    mut bias_phase: f64,
) -> Vec<f64> {
    let compute_cost = |heater_index: usize, phase: f64| {
        let (thermal_phase, max_phase) = (
            mzi::wrap_phase(phase - drive.phase_offset(heater_index)),
            drive.phase_per_squared_code(heater_index) * f64::from(drive.max_code()).powi(2),
        );
        if thermal_phase <= max_phase {
            thermal_phase
        } else {
            OUT_OF_RANGE_PENALTY * (thermal_phase - max_phase).min(TAU - thermal_phase)
        }
    };
    let get_splits = |heater_index| if is_correcting { optics.splits(heater_index) } else { mzi::EVEN_SPLITS };
    let ([inputs, outputs], stages) = (optics.port_factors(), optics.core().stages());
    let (mut residual_phases, mut corrected_phases): (Vec<f64>, _) =
        (inputs.iter().map(|port| port.arg()).collect(), phases.to_vec());

    // If the last stage has a shifter on every mode, earlier shifters can stay idle and pass on their residual phases.
    let count_shifters = |stage: &Stage| {
        stage
            .elements
            .iter()
            .filter(|element| matches!(element.cell.operations(), [CellOperation::Shifter { .. }]))
            .count()
    };
    let has_output_shifters = stages.last().map(count_shifters) == Some(outputs.len());
    for (stage_index, stage) in stages.iter().enumerate() {
        let is_last_stage = stage_index + 1 == stages.len();
        for &Element { cell, mode, first_heater } in &stage.elements {
            match *cell.operations() {
                [CellOperation::Shifter { heater }] => {
                    let heater_index = first_heater + heater;
                    let signed_bias = if mode % 2 == 0 { bias_phase } else { -bias_phase };
                    let target_phase = phases[heater_index] + signed_bias
                        - residual_phases[mode]
                        - if is_last_stage { outputs[mode].arg() } else { 0.0 };
                    // The row gain absorbs a change of sign.
                    let is_sign_flipped = is_correcting
                        && is_last_stage
                        && compute_cost(heater_index, target_phase + PI) < compute_cost(heater_index, target_phase);
                    (corrected_phases[heater_index], residual_phases[mode]) =
                        if is_correcting && !is_last_stage && (has_output_shifters || drive.is_dead(heater_index)) {
                            let idle_phase = drive.phase_offset(heater_index)
                                + if drive.is_dead(heater_index) { 0.0 } else { IDLE_PHASE_MARGIN_RAD };
                            (idle_phase, idle_phase - target_phase)
                        } else {
                            (if is_sign_flipped { target_phase + PI } else { target_phase }, 0.0)
                        };
                }
                [CellOperation::ShiftedCoupler { heater }] => {
                    let phi = first_heater + heater;
                    corrected_phases[phi] = phases[phi] + residual_phases[mode + 1] - residual_phases[mode];
                    residual_phases[mode] = residual_phases[mode + 1];
                }
                [CellOperation::Swap] => residual_phases.swap(mode, mode + 1),
                [CellOperation::Interferometer { heater }] if cell.mode_count() == 1 => {
                    let theta = first_heater + heater;
                    let candidates = solve_mzi_settings(phases[theta], get_splits(theta));
                    let selected_candidate = candidates[usize::from(
                        is_correcting
                            && compute_cost(theta, candidates[1].theta) < compute_cost(theta, candidates[0].theta),
                    )];
                    corrected_phases[theta] = selected_candidate.theta;
                    residual_phases[mode] += selected_candidate.input_phase + selected_candidate.output_phases[0];
                }
                [CellOperation::Shifter { heater: phi }, CellOperation::Interferometer { heater: theta }] => {
                    let (phi, theta) = (first_heater + phi, first_heater + theta);
                    let compute_phi = |setting: &MziSetting| {
                        phases[phi] - setting.input_phase + residual_phases[mode + 1] - residual_phases[mode]
                    };
                    let compute_total_cost = |setting: &MziSetting| {
                        compute_cost(theta, setting.theta) + compute_cost(phi, compute_phi(setting))
                    };
                    let candidates = solve_mzi_settings(phases[theta], get_splits(theta));
                    let selected_candidate = candidates[usize::from(
                        is_correcting && compute_total_cost(&candidates[1]) < compute_total_cost(&candidates[0]),
                    )];
                    (corrected_phases[phi], corrected_phases[theta]) =
                        (compute_phi(&selected_candidate), selected_candidate.theta);
                    [residual_phases[mode], residual_phases[mode + 1]] =
                        selected_candidate.output_phases.map(|output| output + residual_phases[mode + 1]);
                }
                _ => unreachable!("the unit cell {cell:?} has no local correction"),
            }
        }
        if count_shifters(stage) > 0 {
            bias_phase = 0.0;
        }
    }
    corrected_phases
}

/// A fabricated MZI at `theta` equals diag(e^(i·output_phases)) · the ideal MZI · diag(e^(i·input_phase), 1).
#[derive(Clone, Copy)]
struct MziSetting {
    theta: f64,
    input_phase: f64,
    output_phases: [f64; 2],
}

/// Returns the two settings at which an MZI with `splits` best matches the split ratio of an ideal MZI at `theta`.
fn solve_mzi_settings(theta: f64, splits: [f64; 2]) -> [MziSetting; 2] {
    if splits == mzi::EVEN_SPLITS {
        let mirrored_setting = MziSetting { theta: -theta, input_phase: PI, output_phases: [-theta, PI - theta] };
        return [MziSetting { theta, input_phase: 0.0, output_phases: [0.0; 2] }, mirrored_setting];
    }
    let ideal = mzi::compute_transfer_matrix(mzi::compute_phasor(theta), mzi::EVEN_SPLITS);
    let [(bar_in, cross_in), (bar_out, cross_out)] = splits.map(mzi::compute_coupler_coefficients);
    let (bar_product, cross_product) = (bar_in * bar_out, cross_in.im * cross_out.im);
    let cosine = (bar_product * bar_product + cross_product * cross_product - ideal.m11.norm_sqr())
        / (2.0 * bar_product * cross_product).max(MIN_SQUARED_MAGNITUDE);
    let matched_theta = libm::acos(cosine.clamp(-1.0, 1.0));
    [matched_theta, -matched_theta].map(|theta| {
        // Each entry is shifted by its row's output phase, and in the first column also by the input phase.
        let phase_differences = mzi::compute_transfer_matrix(mzi::compute_phasor(theta), splits)
            .zip_map(&ideal, |actual, ideal| actual * ideal.conj());
        let row_product: Complex64 = phase_differences.m11 * phase_differences.m12.conj();
        let input_phase = if row_product.norm_sqr() > MIN_SQUARED_MAGNITUDE { row_product.arg() } else { 0.0 };
        let inverse_input_phasor = mzi::compute_phasor(-input_phase);
        MziSetting {
            theta,
            input_phase,
            output_phases: [
                (phase_differences.m11 * inverse_input_phasor + phase_differences.m12).arg(),
                (phase_differences.m21 * inverse_input_phasor + phase_differences.m22).arg(),
            ],
        }
    })
}

#[cfg(test)]
mod tests {
    use nalgebra::{Matrix2, Vector2};

    use super::*;

    #[test]
    fn both_settings_match_an_ideal_mzi_up_to_phases() {
        let mut rng = fastrand::Rng::with_seed(1);
        let build_phase_matrix =
            |phases: [f64; 2]| Matrix2::from_diagonal(&Vector2::from(phases.map(mzi::compute_phasor)));
        for case in 0..200 {
            let splits = if case % 2 == 0 { mzi::EVEN_SPLITS } else { [0; 2].map(|_| 0.45 + 0.1 * rng.f64()) };
            let theta = 0.3 + 2.5 * rng.f64() + PI * f64::from(rng.bool());
            let ideal = mzi::compute_transfer_matrix(mzi::compute_phasor(theta), mzi::EVEN_SPLITS);
            for MziSetting { theta, input_phase, output_phases } in solve_mzi_settings(theta, splits) {
                let actual = mzi::compute_transfer_matrix(mzi::compute_phasor(theta), splits);
                assert!(
                    (actual - build_phase_matrix(output_phases) * ideal * build_phase_matrix([input_phase, 0.0]))
                        .norm()
                        < 1e-12
                );
            }
        }
    }
}
