//! The passive optics that add a weighted copy of every layer's field to the output.

use num_complex::{Complex32, Complex64};

use crate::ir::diffractive::ExpresswayTap;

impl ExpresswayTap {
    /// Returns the taps that realise `weights`, up to a common factor, with minimum loss.
    ///
    /// With amplitudes a at the taps and c in the combiner, Σa² = Σc² = 1 and a·c must be proportional to |w|. By
    /// Cauchy–Schwarz the common factor is largest, 1 / Σ|w|, where a² = c² = |w| / Σ|w|.
    pub(crate) fn realise_weights(weights: &[Complex64]) -> Vec<Self> {
        let sum_magnitudes_from = |layer_index: usize| {
            weights[layer_index..].iter().map(|weight| weight.norm()).sum::<f64>().max(f64::MIN_POSITIVE)
        };
        let build_tap = |(layer_index, weight): (usize, &Complex64)| Self {
            split_ratio: weight.norm() / sum_magnitudes_from(layer_index),
            combine_ratio: weight.norm() / sum_magnitudes_from(0),
            phase: weight.arg().rem_euclid(std::f64::consts::TAU),
        };
        weights.iter().enumerate().map(build_tap).collect()
    }

    /// Returns the weight of each layer's field, relative to the field that the layer would have with no earlier taps.
    pub(crate) fn compute_weights(taps: &[Self]) -> Vec<Complex32> {
        let compute_weight = |remaining_power: &mut f64, tap: &Self| {
            let power = *remaining_power * tap.split_ratio * tap.combine_ratio;
            *remaining_power *= 1.0 - tap.split_ratio;
            Some(Complex32::from_polar(power.sqrt() as f32, tap.phase as f32))
        };
        taps.iter().scan(1.0, compute_weight).collect()
    }
}
