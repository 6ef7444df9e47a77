//! Converts Givens rotations to MZI phases.
//!
//! An MZI equals a rotation only up to a residual phase on each output. In propagation order, each MZI absorbs the
//! residual phases at its inputs, and the `out` shifters implement those that remain after the last column.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI, SQRT_2, TAU};

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use num_complex::Complex64;

use super::nulling::{GivensDecomposition, GivensRotation};
use super::ordering::{RotationSide, locate_rotation};
use crate::optics::MeshTopology;

/// Fills `phases` with the N² shifter phases that implement `decomposition` on a mesh of `topology`.
pub(crate) fn compute_mesh_phases(topology: MeshTopology, decomposition: &GivensDecomposition, mut phases: &mut [f64]) {
    let mode_count = decomposition.diagonal.len();
    let mut residual_phasors = vec![Complex64::ONE; mode_count];
    // The diagonal lies between the input-side and output-side MZIs, where it is multiplied into the residual phasors.
    let mut diagonal = decomposition.diagonal.clone();
    let mut absorb_diagonal =
        |residual: &mut Complex64, mode: usize| *residual *= std::mem::replace(&mut diagonal[mode], 1.0.into());
    let mut phasors = vec![Complex64::ONE; mode_count.next_multiple_of(8)];

    for column in 0..=topology.mzi_column_count(mode_count) {
        if column < topology.mzi_column_count(mode_count) {
            for (mode, phasors) in topology.iter_mzi_modes(mode_count, column).zip(phasors.chunks_exact_mut(2)) {
                let rotation_index = locate_rotation(topology, mode_count, column, mode);
                if rotation_index.side == RotationSide::Output {
                    absorb_diagonal(&mut residual_phasors[mode], mode);
                    absorb_diagonal(&mut residual_phasors[mode + 1], mode + 1);
                }
                [phasors[0], phasors[1], residual_phasors[mode], residual_phasors[mode + 1]] = solve_mzi_phasors(
                    decomposition.rotation(rotation_index),
                    residual_phasors[mode],
                    residual_phasors[mode + 1],
                );
            }
        } else {
            for (mode, residual) in residual_phasors.iter_mut().enumerate() {
                absorb_diagonal(residual, mode);
                phasors[mode] = *residual;
            }
        }
        let (column_phases, remaining_phases) = phases.split_at_mut(topology.column_shifter_count(mode_count, column));
        dispatch!(Level::new(), simd => compute_arguments(simd, &phasors, column_phases));
        phases = remaining_phases;
    }
}

/// Solves rotation† · diag(upper, lower) = diag(upper′, lower′) · T(θ, φ), where
/// T = g · [[e^(iφ)·sin, cos], [e^(iφ)·cos, −sin]] with sin and cos of θ/2, and g = i·e^(iθ/2).
/// Returns e^(iφ), e^(iθ), upper′ and lower′.
#[inline]
fn solve_mzi_phasors(rotation: GivensRotation, upper: Complex64, lower: Complex64) -> [Complex64; 4] {
    let half_theta_phasor = Complex64::new(rotation.s.norm_sqr().sqrt(), rotation.c);
    // If the MZI is in the bar state, φ is arbitrary, and 0 needs no heater power.
    let direction =
        if half_theta_phasor.re > 0.0 { rotation.s * half_theta_phasor.re.recip() } else { -lower * upper.conj() };
    let lower_output = lower * Complex64::new(half_theta_phasor.im, half_theta_phasor.re);
    let phi = if half_theta_phasor.re > 0.0 { -direction * upper * lower.conj() } else { Complex64::ONE };
    let upper_output = direction.conj() * lower_output;
    // The bar state multiplies three residual phasors, which would triple their magnitude error, so renormalise.
    let upper_output =
        if half_theta_phasor.re > 0.0 { upper_output } else { upper_output / upper_output.norm_sqr().sqrt() };
    [phi, half_theta_phasor * half_theta_phasor, upper_output, lower_output]
}

/// Fills `angles` with the arguments, in [0, 2π), of the first `angles.len()` entries of `phasors`, whose length is a
/// multiple of 8.
#[inline(always)]
fn compute_arguments<S: Simd>(simd: S, phasors: &[Complex64], angles: &mut [f64]) {
    for (phasors, angles) in phasors.as_chunks::<8>().0.iter().zip(angles.chunks_mut(8)) {
        let (x, y) = (f64x8::from_fn(simd, |k| phasors[k].re), f64x8::from_fn(simd, |k| phasors[k].im));
        let (min_component, max_component) = (x.abs().min(y.abs()), x.abs().max(y.abs()));
        let splat = |value: f64| f64x8::splat(simd, value);

        // Range reduction by π/4 gives |t| ≤ tan(π/8), where 20 terms of the Taylor series of atan are accurate to
        // 1e-17.
        let is_reduced = min_component.simd_gt(max_component * (SQRT_2 - 1.0));
        let t = is_reduced.select(min_component - max_component, min_component)
            / is_reduced.select(min_component + max_component, max_component);
        let (t_squared, t_fourth) = (t * t, t * t * (t * t));
        let (mut even_terms, mut odd_terms) = (splat(0.0), splat(0.0));
        for term in (0..10).rev() {
            even_terms = even_terms.mul_add(t_fourth, 1.0 / f64::from(4 * term + 1));
            odd_terms = odd_terms.mul_add(t_fourth, -1.0 / f64::from(4 * term + 3));
        }
        let angle =
            odd_terms.mul_add(t_squared, even_terms).mul_add(t, is_reduced.select(splat(FRAC_PI_4), splat(0.0)));

        let angle = y.abs().simd_gt(x.abs()).select(splat(FRAC_PI_2) - angle, angle);
        let angle = x.simd_lt(0.0).select(splat(PI) - angle, angle);
        let angle = y.simd_lt(0.0).select(splat(TAU) - angle, angle);
        let angle = angle.simd_ge(TAU).select(splat(0.0), angle);
        angles.iter_mut().zip(angle.to_array()).for_each(|(output, angle)| *output = angle);
    }
}
