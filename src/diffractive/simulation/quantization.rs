//! Estimates, without samples, the output error that rounding phases to levels causes.

use std::f64::consts::TAU;

use num_complex::Complex64;

use crate::base::error::Violation;
use crate::diffractive::plates::MaskDesign;
use crate::spec::design::Limits;

/// The limit on the scattered power fraction if `limits.max_output_error` is not given. For uniformly
/// distributed phases, a plate of 16 levels scatters 1.3%, one of 8 levels 5%, and one of 4 levels 19%.
const DEFAULT_MAX_SCATTERED_FRACTION: f64 = 0.1;

/// Fails a design whose levels scatter too large a fraction of the power out of the trained field. The scores lose
/// that fraction, and receive the scattered light as speckle. Absorption does not count.
pub(crate) fn check_level_error(design: &MaskDesign, limits: &Limits) -> Option<Violation> {
    let radians_per_metre = TAU / design.fabricated_stack.medium.turn_height();
    let layers = design.fabricated_stack.heights.iter().zip(&design.hardware.trained.phases);
    let efficiencies =
        layers.map(|(heights, phases)| compute_diffraction_efficiency(heights, phases, radians_per_metre));
    let scattered_fraction = 1.0 - efficiencies.product::<f64>();
    let limit = limits.max_output_error.unwrap_or(DEFAULT_MAX_SCATTERED_FRACTION);
    (scattered_fraction > limit).then(|| {
        let message = format!(
            "rounding the phases to levels scatters {:.2}% of the light; the limit is {:.2}%. Use more levels, or \
             measure the effect on accuracy with --data",
            100.0 * scattered_fraction,
            100.0 * limit
        );
        Violation::new("level-error", message)
    })
}

/// Returns |mean of e^(i · phase error)|² over one plate, which a phase common to all pixels does not change.
fn compute_diffraction_efficiency(heights: &[f32], trained_phases: &[f32], radians_per_metre: f64) -> f64 {
    let compute_phasor =
        |(&height, &phase): (&f32, &f32)| Complex64::cis(f64::from(height) * radians_per_metre - f64::from(phase));
    (heights.iter().zip(trained_phases).map(compute_phasor).sum::<Complex64>() / heights.len() as f64).norm_sqr()
}
