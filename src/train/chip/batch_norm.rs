//! Batch normalisation, gain, bias and ReLU, fused to minimise the passes over memory.

use std::rc::Rc;

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::plan::LANES;
use super::tape::{Buffer, Tape, Tensor};

const EPSILON: f32 = 1e-5;
/// The number of pixels in a block, which stays in the L1 cache while its channels are processed.
const BLOCK_PIXEL_COUNT: usize = 32;

/// The mean and variance of each channel over a batch.
#[derive(Debug, Clone)]
pub(crate) struct Moments {
    pub(crate) means: Vec<f32>,
    pub(crate) variances: Vec<f32>,
}

/// Maps x to (x − mean) · scale + bias in each channel, where scale is the gain divided by the standard deviation.
struct Affine {
    means: Vec<f32>,
    scales: Vec<f32>,
    biases: Buffer,
    /// Outputs are clamped to this value: 0 for a ReLU, and otherwise −∞.
    lower_bound: f32,
}

impl Moments {
    /// The moments for which normalisation is the identity.
    pub(crate) fn identity(channels: usize) -> Self {
        Self { means: vec![0.0; channels], variances: vec![1.0 - EPSILON; channels] }
    }

    pub(crate) fn from_values(inputs: &[f32], pitch: usize) -> Self {
        let origins = &inputs[..pitch];
        let pixel_count = (inputs.len() / pitch) as f32;
        let [first, second] = dispatch!(Level::new(), simd => sum_powers(simd, inputs, origins));
        Self {
            means: origins.iter().zip(&first).map(|(origin, first)| origin + first / pixel_count).collect(),
            variances: first
                .iter()
                .zip(second)
                .map(|(first, second)| (second / pixel_count - (first / pixel_count).powi(2)).max(0.0))
                .collect(),
        }
    }

    /// Combines the moments of batches of about equal size.
    pub(crate) fn from_batches(batches: &[&Self]) -> Self {
        let mean = |statistic: &dyn Fn(&Self) -> f32| {
            batches.iter().map(|batch| statistic(batch)).sum::<f32>() / batches.len() as f32
        };
        let means: Vec<f32> = (0..batches[0].means.len()).map(|channel| mean(&|batch| batch.means[channel])).collect();
        let variance = |(channel, overall_mean): (usize, &f32)| {
            mean(&|batch| batch.variances[channel] + (batch.means[channel] - overall_mean).powi(2))
        };
        Self { variances: means.iter().enumerate().map(variance).collect(), means }
    }

    /// Divides each gain by its channel's standard deviation.
    pub(crate) fn compute_scales(&self, gains: &[f32]) -> Vec<f32> {
        gains.iter().zip(&self.variances).map(|(gain, variance)| gain / (variance + EPSILON).sqrt()).collect()
    }
}

/// Normalises `inputs`, applies the gains and biases, and then a ReLU if `fuses_relu` is true.
///
/// `moments` must be those of `inputs`, since the gradient propagates through them. With `None`, nothing is normalised.
pub(crate) fn apply(
    tape: &mut Tape<'_>,
    [inputs, gains, biases]: [Tensor; 3],
    moments: Option<&Moments>,
    fuses_relu: bool,
) -> Tensor {
    let variables = [inputs.variable, gains.variable, biases.variable];
    let inputs = inputs.values;
    let pitch = gains.values.len();
    let moment_weight = if moments.is_some() { pitch as f32 / inputs.len() as f32 } else { 0.0 };
    let moments = moments.cloned().unwrap_or_else(|| Moments::identity(pitch));
    let scales = moments.compute_scales(&gains.values);
    let inverse_deviations = moments.compute_scales(&vec![1.0; pitch]);
    let lower_bound = if fuses_relu { 0.0 } else { f32::NEG_INFINITY };
    let affine = Affine { means: moments.means, scales, biases: biases.values, lower_bound };
    let mut outputs = vec![0.0; inputs.len()];
    dispatch!(Level::new(), simd => affine.forward(simd, &inputs, &mut outputs));
    tape.record_operation(variables, outputs, move |gradient, _| {
        let mut gradient = Rc::unwrap_or_clone(gradient);
        let [bias_gradient, mut gain_gradient] =
            dispatch!(Level::new(), simd => affine.mask_and_reduce(simd, &inputs, &mut gradient));
        gain_gradient.iter_mut().zip(&inverse_deviations).for_each(|(partial, inverse)| *partial *= inverse);
        // Ioffe and Szegedy, ICML 2015: subtract the gradient's mean and its projection onto the centred inputs.
        let offsets = Vec::from_iter(bias_gradient.iter().map(|partial| partial * moment_weight));
        let projections = gain_gradient.iter().zip(&inverse_deviations);
        let projections = Vec::from_iter(projections.map(|(partial, inverse)| partial * inverse * moment_weight));
        dispatch!(Level::new(), simd => affine.backward(simd, &inputs, [&offsets, &projections], &mut gradient));
        [gradient, gain_gradient, bias_gradient].map(|gradient| Some(gradient.into()))
    })
}

impl Affine {
    #[inline(always)]
    fn forward<S: Simd>(&self, simd: S, inputs: &[f32], outputs: &mut [f32]) {
        let pitch = self.means.len();
        for (inputs, outputs) in
            inputs.chunks(BLOCK_PIXEL_COUNT * pitch).zip(outputs.chunks_mut(BLOCK_PIXEL_COUNT * pitch))
        {
            for lane in (0..pitch).step_by(LANES) {
                let mean = load_vector(simd, &self.means, lane);
                let scale = load_vector(simd, &self.scales, lane);
                let bias = load_vector(simd, &self.biases, lane);
                let lower_bound = f32x16::splat(simd, self.lower_bound);
                for index in (lane..inputs.len()).step_by(pitch) {
                    lower_bound
                        .max((load_vector(simd, inputs, index) - mean).mul_add(scale, bias))
                        .store_slice(&mut outputs[index..][..LANES]);
                }
            }
        }
    }

    /// Zeroes `gradient` where the output was clamped. Returns each channel's sums of it and of gradient · (x − mean).
    #[inline(always)]
    fn mask_and_reduce<S: Simd>(&self, simd: S, inputs: &[f32], gradient: &mut [f32]) -> [Vec<f32>; 2] {
        let pitch = self.means.len();
        let zero = f32x16::splat(simd, 0.0);
        let mut totals = [vec![0.0; pitch], vec![0.0; pitch]];
        for (inputs, gradient) in
            inputs.chunks(BLOCK_PIXEL_COUNT * pitch).zip(gradient.chunks_mut(BLOCK_PIXEL_COUNT * pitch))
        {
            for lane in (0..pitch).step_by(LANES) {
                let mean = load_vector(simd, &self.means, lane);
                let scale = load_vector(simd, &self.scales, lane);
                let bias = load_vector(simd, &self.biases, lane);
                let mut partial_sums = [zero; 2];
                for index in (lane..inputs.len()).step_by(pitch) {
                    let centred_inputs = load_vector(simd, inputs, index) - mean;
                    let is_active = centred_inputs.mul_add(scale, bias).simd_gt(self.lower_bound);
                    let masked_gradient = is_active.select(load_vector(simd, gradient, index), zero);
                    masked_gradient.store_slice(&mut gradient[index..][..LANES]);
                    partial_sums =
                        [partial_sums[0] + masked_gradient, masked_gradient.mul_add(centred_inputs, partial_sums[1])];
                }
                accumulate_totals(simd, &mut totals, lane, partial_sums);
            }
        }
        totals
    }

    #[inline(always)]
    fn backward<S: Simd>(&self, simd: S, inputs: &[f32], [offsets, projections]: [&[f32]; 2], gradient: &mut [f32]) {
        let pitch = self.means.len();
        for (inputs, gradient) in
            inputs.chunks(BLOCK_PIXEL_COUNT * pitch).zip(gradient.chunks_mut(BLOCK_PIXEL_COUNT * pitch))
        {
            for lane in (0..pitch).step_by(LANES) {
                let mean = load_vector(simd, &self.means, lane);
                let scale = load_vector(simd, &self.scales, lane);
                let offset = load_vector(simd, offsets, lane);
                let projection = load_vector(simd, projections, lane);
                for index in (lane..inputs.len()).step_by(pitch) {
                    let correction = (load_vector(simd, inputs, index) - mean).mul_add(projection, offset);
                    ((load_vector(simd, gradient, index) - correction) * scale)
                        .store_slice(&mut gradient[index..][..LANES]);
                }
            }
        }
    }
}

/// Returns each channel's sums of x − origin and of its square. An origin near the mean avoids cancellation.
#[inline(always)]
fn sum_powers<S: Simd>(simd: S, inputs: &[f32], origins: &[f32]) -> [Vec<f32>; 2] {
    let pitch = origins.len();
    let mut totals = [vec![0.0; pitch], vec![0.0; pitch]];
    for inputs in inputs.chunks(BLOCK_PIXEL_COUNT * pitch) {
        for lane in (0..pitch).step_by(LANES) {
            let origin = load_vector(simd, origins, lane);
            let mut partial_sums = [f32x16::splat(simd, 0.0); 2];
            for index in (lane..inputs.len()).step_by(pitch) {
                let centred_inputs = load_vector(simd, inputs, index) - origin;
                partial_sums =
                    [partial_sums[0] + centred_inputs, centred_inputs.mul_add(centred_inputs, partial_sums[1])];
            }
            accumulate_totals(simd, &mut totals, lane, partial_sums);
        }
    }
    totals
}

#[inline(always)]
fn accumulate_totals<S: Simd>(simd: S, totals: &mut [Vec<f32>; 2], lane: usize, partial_sums: [f32x16<S>; 2]) {
    for (totals, partial_sum) in totals.iter_mut().zip(partial_sums) {
        (load_vector(simd, totals, lane) + partial_sum).store_slice(&mut totals[lane..][..LANES]);
    }
}

#[inline(always)]
pub(super) fn load_vector<S: Simd>(simd: S, values: &[f32], index: usize) -> f32x16<S> {
    f32x16::from_slice(simd, &values[index..][..LANES])
}
