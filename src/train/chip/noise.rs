//! A chip's quantisation and noise, modelled as Gaussian errors of the size that the bit-accurate simulator measures.

use fearless_simd::{Level, dispatch};

use super::plan::Linear;
use crate::base::random::{derive_seed, sample_approximate_normal};

/// Each field is the RMS error of an output, relative to the norm of that output's weights times the inputs' RMS.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub(crate) struct HardwareNoise {
    /// From the heater codes and the optics. It is sampled once per batch.
    #[serde(rename = "weights")]
    pub(crate) weight_error: f32,
    /// From the input DACs, the receivers and the ADCs. It is sampled for each output.
    #[serde(rename = "readings")]
    pub(crate) output_error: f32,
}

impl HardwareNoise {
    pub(super) fn perturb_weights(&self, linear: &Linear, weights: &mut [f32], seed: u64, layer: usize) {
        let deviations = compute_column_norms(linear, weights, self.weight_error / (linear.row_count() as f32).sqrt());
        let errors = sample_errors(&deviations, linear.row_count(), derive_seed(seed, [layer]));
        weights.iter_mut().zip(errors).for_each(|(weight, error)| *weight += error);
    }

    /// Returns the errors to add to the product of `inputs` and `weights`.
    pub(super) fn sample_output_errors(
        &self,
        linear: &Linear,
        weights: &[f32],
        inputs: &[f32],
        seed: u64,
        layer: usize,
    ) -> Vec<f32> {
        let Linear { input, output, .. } = linear;
        let sum_of_squares: f32 =
            inputs.chunks(input.pitch).map(|pixel| pixel[..input.channels].iter().map(|x| x * x).sum::<f32>()).sum();
        let rms = (sum_of_squares / (inputs.len() / input.pitch * input.channels) as f32).sqrt();
        let deviations = compute_column_norms(linear, weights, self.output_error * rms);
        sample_errors(
            &deviations,
            inputs.len() / input.element_count() * output.pixel_count(),
            derive_seed(seed, [layer]),
        )
    }
}

/// Returns `factor` times the norm of each output's weights.
fn compute_column_norms(linear: &Linear, weights: &[f32], factor: f32) -> Vec<f32> {
    let mut sums = vec![0.0; linear.output.pitch];
    for row in weights.chunks(sums.len()) {
        sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += weight * weight);
    }
    sums.into_iter().map(|sum: f32| factor * sum.sqrt()).collect()
}

/// Returns a row-major Gaussian matrix whose columns have the standard deviations `deviations`.
fn sample_errors(deviations: &[f32], row_count: usize, stream: u64) -> Vec<f32> {
    let mut errors = deviations.repeat(row_count);
    dispatch!(Level::new(), _simd => for (index, error) in errors.iter_mut().enumerate() {
        *error *= sample_approximate_normal(stream, index);
    });
    errors
}
