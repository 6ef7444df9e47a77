//! Coordinate descent on the codes: changes one code at a time where that lowers the error. It builds no Jacobian, so
//! it scales to any core size.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::objective::{AdjointFields, Candidate, TileObjective};
use crate::optics::beams::FIELD_LANE_COUNT;

/// The number of sweeps over the heaters per linearisation.
const SWEEP_COUNT: usize = 2;
/// The maximum number of field values (heaters × padded beams) that are recorded at once.
const MAX_FIELDS: usize = 1 << 21;
/// Limits the step of a heater that mostly affects the imaginary part. Undamped, it would move beyond the valid range
/// of the linearisation for a small improvement.
const DAMPING: f32 = 0.01;

/// Runs `pass_count` passes over `movable_heaters`, which must be ascending, starting from the integer `levels`.
/// Returns the candidate with the lowest error, which is never worse than the initial one.
pub(crate) fn run_coordinate_descent(
    objective: &TileObjective<'_>,
    levels: Vec<f64>,
    movable_heaters: &[usize],
    pass_count: usize,
    adjoint_fields: &mut AdjointFields,
) -> Candidate {
    let windows = movable_heaters
        .chunks(MAX_FIELDS / objective.mode_count().next_multiple_of(FIELD_LANE_COUNT))
        .collect::<Vec<_>>()
        .repeat(pass_count);
    let evaluate_window =
        |levels, window_index: usize, adjoint_fields: &mut AdjointFields| match windows.get(window_index) {
            Some(heaters) => {
                objective.linearise_at_levels(levels, heaters[0]..heaters[heaters.len() - 1] + 1, adjoint_fields)
            }
            None => objective.evaluate_levels(levels),
        };
    let mut best = evaluate_window(levels, 0, adjoint_fields);
    let mut current = best.clone();
    for (window_index, heaters) in windows.iter().enumerate() {
        dispatch!(Level::new(), simd => sweep_heaters(simd, objective, &mut current, heaters, adjoint_fields));
        current = evaluate_window(current.levels, window_index + 1, adjoint_fields);
        if current.squared_error < best.squared_error {
            best.clone_from(&current);
        }
    }
    best
}

/// Sweeps [`SWEEP_COUNT`] times over `heaters`, moving each to the code that minimises the linearised error. Only the
/// `levels` of `candidate` are updated.
#[inline(always)]
fn sweep_heaters<S: Simd>(
    simd: S,
    objective: &TileObjective<'_>,
    candidate: &mut Candidate,
    heaters: &[usize],
    adjoint_fields: &AdjointFields,
) {
    let (drive, mode_count) = (&objective.core_model.drive, objective.mode_count());
    // A single-precision copy of the residual, indexed by block of beams and then mode.
    let mut residual = vec![[0.0f32; FIELD_LANE_COUNT]; mode_count.div_ceil(FIELD_LANE_COUNT) * mode_count];
    for (mode, row) in candidate.residual.chunks(mode_count).enumerate() {
        for (beam, &entry) in row.iter().enumerate() {
            residual[beam / FIELD_LANE_COUNT * mode_count + mode][beam % FIELD_LANE_COUNT] = entry as f32;
        }
    }
    let mut active_heaters = Vec::with_capacity(heaters.len());
    for &heater_index in heaters {
        let (forward_sums, backward_sums) = (
            compute_square_sums(simd, adjoint_fields.forward.get_components(heater_index, 0)),
            compute_square_sums(simd, adjoint_fields.backward.get_components(heater_index, 0)),
        );
        let (total_sensitivity, detected_sensitivity) = (
            forward_sums[0] * backward_sums[0],
            (forward_sums[0] * backward_sums[0] - forward_sums[1] * backward_sums[1]
                + forward_sums[2] * backward_sums[2])
                / 2.0,
        );
        if detected_sensitivity > DAMPING * total_sensitivity / 10.0 {
            active_heaters.push((
                heater_index,
                (f64::from(detected_sensitivity + DAMPING * total_sensitivity)
                    * drive.phase_per_squared_code(heater_index))
                .recip(),
            ));
        }
    }
    for _ in 0..SWEEP_COUNT {
        for &(heater_index, step_size) in &active_heaters {
            let ((f_re, f_im), (b_re, b_im)) = (
                adjoint_fields.forward.get_components(heater_index, 0),
                adjoint_fields.backward.get_components(heater_index, 0),
            );
            let beams = f_re.chunks_exact(FIELD_LANE_COUNT).zip(f_im.chunks_exact(FIELD_LANE_COUNT));
            let mut slope = f32x16::splat(simd, 0.0);
            for (rows, (f_re, f_im)) in residual.chunks_exact(mode_count).zip(beams.clone()) {
                let (mut re, mut im) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 0.0));
                for ((row, &b_re), &b_im) in rows.iter().zip(b_re).zip(b_im) {
                    let row = f32x16::from_slice(simd, row);
                    (re, im) = (re + row * b_re, im + row * b_im);
                }
                slope -= re * f32x16::from_slice(simd, f_im) + im * f32x16::from_slice(simd, f_re);
            }
            let level = candidate.levels[heater_index];
            let code = f64::from(
                drive.round_squared_level((level * level + f64::from(slope.reduce_sum()) * step_size).max(0.0)),
            );
            if code == level {
                continue;
            }
            candidate.levels[heater_index] = code;
            let phase_change = (drive.phase_per_squared_code(heater_index) * (code * code - level * level)) as f32;
            for (rows, (f_re, f_im)) in residual.chunks_exact_mut(mode_count).zip(beams) {
                let (f_re, f_im) =
                    (f32x16::from_slice(simd, f_re) * phase_change, f32x16::from_slice(simd, f_im) * phase_change);
                for ((row, &b_re), &b_im) in rows.iter_mut().zip(b_re).zip(b_im) {
                    (f32x16::from_slice(simd, row) + f_im * b_re + f_re * b_im).store_slice(row);
                }
            }
        }
    }
}

/// Returns Σ|z|², Re Σz² and Im Σz² for z = `re` + i · `im`.
#[inline(always)]
fn compute_square_sums<S: Simd>(simd: S, (re, im): (&[f32], &[f32])) -> [f32; 3] {
    let mut sums = [f32x16::splat(simd, 0.0); 3];
    for (re, im) in re.chunks_exact(FIELD_LANE_COUNT).zip(im.chunks_exact(FIELD_LANE_COUNT)) {
        let (re, im) = (f32x16::from_slice(simd, re), f32x16::from_slice(simd, im));
        sums = [sums[0] + re * re, sums[1] + im * im, sums[2] + re * im];
    }
    [(sums[0] + sums[1]).reduce_sum(), (sums[0] - sums[1]).reduce_sum(), 2.0 * sums[2].reduce_sum()]
}
