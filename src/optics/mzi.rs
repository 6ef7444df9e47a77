//! The Mach–Zehnder interferometer, on modes (m, m + 1) with both of its shifters on m:
//!
//! T(θ, φ) = B · diag(e^(iθ), 1) · B · diag(e^(iφ), 1), where B = [[√(1 − s), i√s], [i√s, √(1 − s)]].

use std::f64::consts::{FRAC_PI_2, TAU};

use nalgebra::Matrix2;
use num_complex::Complex64;

/// The nominal split ratios s (the fraction of power that crosses) of an MZI's first and second coupler.
pub(crate) const EVEN_SPLITS: [f64; 2] = [0.5; 2];

/// Returns e^(i·`phase`), with bit-identical results on every CPU.
pub(crate) fn compute_phasor(phase: f64) -> Complex64 {
    let (sin, cos) = libm::sincos(phase);
    Complex64::new(cos, sin)
}

/// Returns `phase` wrapped into [0, 2π).
pub(crate) fn wrap_phase(phase: f64) -> f64 {
    Some(phase.rem_euclid(TAU)).filter(|&wrapped| wrapped < TAU).unwrap_or(0.0)
}

/// Returns the diagonal (bar) and off-diagonal (cross) entries of B for the split ratio `split`.
#[inline]
pub(crate) fn compute_coupler_coefficients(split: f64) -> (f64, Complex64) {
    ((1.0 - split).sqrt(), Complex64::new(0.0, split.sqrt()))
}

/// Returns the coupler matrix B for the split ratio `split`.
#[inline]
pub(crate) fn compute_coupler_matrix(split: f64) -> Matrix2<Complex64> {
    let (bar, cross) = compute_coupler_coefficients(split);
    Matrix2::new(bar.into(), cross, cross, bar.into())
}

/// Returns T(θ, 0), where `theta_phasor` is e^(iθ).
#[inline]
pub(crate) fn compute_transfer_matrix(theta_phasor: Complex64, splits: [f64; 2]) -> Matrix2<Complex64> {
    let [(bar_in, cross_in), (bar_out, cross_out)] =
        splits.map(compute_coupler_coefficients).map(|(bar, cross)| (bar, cross.im));
    // Each entry is the sum of the paths through the heated arm and the unheated arm.
    Matrix2::new(
        theta_phasor * (bar_out * bar_in) - cross_out * cross_in,
        (theta_phasor * (bar_out * cross_in) + cross_out * bar_in) * Complex64::I,
        (theta_phasor * (cross_out * bar_in) + bar_out * cross_in) * Complex64::I,
        bar_out * bar_in - theta_phasor * (cross_out * cross_in),
    )
}

/// Returns the θ at which |T₀₀| equals `magnitude`, and the phase of T₀₀ at that θ.
pub(crate) fn solve_attenuator_phase(magnitude: f64) -> (f64, f64) {
    let half_theta = libm::asin(magnitude);
    (2.0 * half_theta, FRAC_PI_2 + half_theta)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transfer_matrix_equals_coupler_shifter_coupler_product() {
        let build_coupler = |split: f64| {
            let (bar, cross) = ((1.0 - split).sqrt().into(), Complex64::I * split.sqrt());
            Matrix2::new(bar, cross, cross, bar)
        };
        let shifter = Matrix2::new(compute_phasor(1.1), 0.0.into(), 0.0.into(), 1.0.into());
        assert!(
            (compute_transfer_matrix(compute_phasor(1.1), [0.4, 0.55])
                - build_coupler(0.55) * shifter * build_coupler(0.4))
            .norm()
                < 1e-15
        );
    }

    #[test]
    fn attenuator_transmits_target_magnitude() {
        for magnitude in [0.0, 0.3, 1.0] {
            let (theta, phase) = solve_attenuator_phase(magnitude);
            assert!(
                (compute_transfer_matrix(compute_phasor(theta), EVEN_SPLITS).m11 - compute_phasor(phase) * magnitude)
                    .norm()
                    < 1e-15
            );
        }
    }
}
