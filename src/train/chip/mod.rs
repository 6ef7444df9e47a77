//! An on-chip network as a trainable [`Model`].
//!
//! A batch is split into shards of a fixed size. Each shard runs on one thread and uses its own moments for batch
//! normalisation. The shards' gradients are summed in order, so the result does not depend on the thread count.

mod batch_norm;
mod convolution;
mod elementwise;
mod export;
mod forward;
mod layers;
mod loss;
mod matmul;
mod modes;
mod noise;
#[cfg(test)]
mod operation_tests;
mod plan;
mod pool;
mod samples;
pub(crate) mod search;
mod tape;
#[cfg(test)]
mod tests;

use fastrand::Rng;
use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use self::batch_norm::Moments;
use self::forward::{ForwardOutput, ForwardPass, GradientTarget};
use self::layers::LayerWeights;
pub(crate) use self::layers::Layers;
pub(crate) use self::modes::Mode;
pub(crate) use self::noise::HardwareNoise;
pub(crate) use self::plan::{Cells, Plan};
pub(crate) use self::samples::Samples;
use super::TrainableModel;
use crate::base::adam::PARALLEL_CHUNK_LENGTH;
use crate::base::argmax::find_top_class;
use crate::base::error::{Error, Result};
use crate::base::random::derive_seed;
use crate::spec::train::TrainSpec;

const SHARD_SIZE: usize = 32;
/// A dense layer uses each weight once per sample, so with smaller shards summing their gradients would dominate.
const DENSE_SHARD_SIZE: usize = 64;
const MIN_BATCH_SIZE: usize = 8;
/// The number of training samples whose moments are folded into the exported weights.
const FOLDING_SAMPLE_COUNT: usize = 1024;

/// A network's layers, with its training settings and samples.
pub(crate) struct Network<'a> {
    layers: &'a Layers,
    settings: &'a TrainSpec,
    samples: &'a Samples,
    noise: Option<HardwareNoise>,
    folding_indices: Vec<usize>,
}

/// Returns the default batch size and learning rate. Phases get a higher rate, since the weights are less sensitive
/// to them.
pub(crate) fn choose_batch_size_and_rate(mode: &Mode, sample_count: usize) -> (usize, f64) {
    ((sample_count / 50).clamp(MIN_BATCH_SIZE, 128), if matches!(mode, Mode::Phase(_)) { 0.01 } else { 0.005 })
}

impl<'a> Network<'a> {
    /// `training_indices` lists the samples of the training split, in random order.
    pub(crate) fn new(
        layers: &'a Layers,
        settings: &'a TrainSpec,
        samples: &'a Samples,
        training_indices: &[usize],
        noise: Option<HardwareNoise>,
    ) -> Result<Self> {
        if layers.plan.has_batch_norm()
            && settings.batch.unwrap_or(SHARD_SIZE).min(training_indices.len()) < MIN_BATCH_SIZE
        {
            let error = Error::new(format!("batch normalisation needs a batch of at least {MIN_BATCH_SIZE} samples"));
            return Err(error.hint("give more data or a larger `train.batch`, or set `network.batch_norm` to false"));
        }
        let folding_indices = training_indices[..training_indices.len().min(FOLDING_SAMPLE_COUNT)].to_vec();
        Ok(Self { layers, settings, samples, noise, folding_indices })
    }

    /// Serialises the model as ONNX, with batch normalisation folded into its weights.
    pub(crate) fn export_onnx(&self, parameters: &[f32]) -> Vec<u8> {
        export::write_onnx(&self.layers.plan, &self.build_folded_weights(parameters, &[]))
    }

    /// Returns the mean loss and its gradient with respect to `parameters` or `mixing_weights`, as `target` selects.
    fn compute_gradient(
        &self,
        parameters: &[f32],
        mixing_weights: &[f32],
        target: GradientTarget,
        sample_indices: &[usize],
        rng: &mut Rng,
    ) -> (f32, Vec<f32>) {
        let layers = self.layers;
        let seed = rng.u64(..);
        let weights = &layers.build_training_weights(parameters, self.noise, seed);
        let pass = ForwardPass { layers, weights, mixing_weights, uses_batch_norm: true, target, noise: self.noise };
        let run_shard = |&(shard_index, shard): &(usize, &[usize])| {
            let mut rng = Rng::with_seed(derive_seed(seed, [shard_index, 0]));
            let images = self.samples.gather_images(shard, layers.plan.volumes[0], Some((self.settings, &mut rng)));
            let labels = Vec::from_iter(shard.iter().map(|&sample| self.samples.labels[sample]));
            let scale = 1.0 / sample_indices.len() as f32;
            pass.run(images, rng.u64(..)).backpropagate_loss(&labels, self.settings.smoothing, scale)
        };
        let mut loss = 0.0;
        let mut sums = Vec::new();
        // A large batch runs in groups of shards, which bounds the number of gradients in memory.
        let shards = Vec::from_iter(self.split_into_shards(sample_indices).enumerate());
        for group in shards.chunks(4 * rayon::current_num_threads()) {
            for (shard_loss, gradients) in group.par_iter().map(run_shard).collect::<Vec<_>>() {
                loss += shard_loss;
                accumulate_gradients(&mut sums, gradients);
            }
        }
        match target {
            GradientTarget::MixingWeights => {
                (loss, sums.into_iter().map(|sum| sum.map_or(0.0, |sum| sum[0])).collect())
            }
            _ => (loss, layers.compute_parameter_gradient(parameters, sums)),
        }
    }

    /// Returns the fewest shards within the size limit. Their sizes differ by at most one.
    fn split_into_shards<'s>(&self, indices: &'s [usize]) -> impl Iterator<Item = &'s [usize]> + use<'s> {
        let max_size = if self.layers.plan.linears[0].is_dense { DENSE_SHARD_SIZE } else { SHARD_SIZE };
        let count = indices.len().div_ceil(max_size);
        (0..count).map(move |shard| &indices[shard * indices.len() / count..(shard + 1) * indices.len() / count])
    }

    /// Returns the layers' weights with batch normalisation folded in.
    fn build_folded_weights<'p>(&self, parameters: &'p [f32], mixing_weights: &[f32]) -> Vec<LayerWeights<'p>> {
        let mut weights = self.layers.build_weights(parameters);
        if !self.layers.plan.has_batch_norm() {
            return weights;
        }
        let pass = self.prepare_inference(&weights, mixing_weights, true);
        let shard_moments = self.map_shards(&pass, &self.folding_indices, |output, _| output.moments);
        for (layer, weights) in weights.iter_mut().enumerate() {
            let moments: Option<Vec<_>> = shard_moments.iter().map(|shard| shard[layer].as_ref()).collect();
            if let Some(moments) = moments {
                weights.fold_batch_norm(&Moments::from_batches(&moments));
            }
        }
        weights
    }

    /// Returns the top-1 accuracy of the exported model, with any output noise.
    fn compute_accuracy(&self, parameters: &[f32], mixing_weights: &[f32], sample_indices: &[usize]) -> f64 {
        let weights = self.build_folded_weights(parameters, mixing_weights);
        let pass = self.prepare_inference(&weights, mixing_weights, false);
        let correct_counts = self.map_shards(&pass, sample_indices, |output, shard| {
            let is_correct =
                |&(logits, &sample): &(&[f32], &usize)| find_top_class(logits) == self.samples.labels[sample];
            output.logits().zip(shard).filter(is_correct).count()
        });
        correct_counts.into_iter().sum::<usize>() as f64 / sample_indices.len() as f64
    }

    fn prepare_inference<'p>(
        &'p self,
        weights: &'p [LayerWeights<'p>],
        mixing_weights: &'p [f32],
        uses_batch_norm: bool,
    ) -> ForwardPass<'p> {
        let target = GradientTarget::None;
        ForwardPass { layers: self.layers, weights, mixing_weights, uses_batch_norm, target, noise: self.noise }
    }

    /// Runs `pass` on each shard without augmentation, and calls `function` with its output and its sample indices.
    fn map_shards<T: Send>(
        &self,
        pass: &ForwardPass<'_>,
        sample_indices: &[usize],
        function: impl Fn(ForwardOutput<'_>, &[usize]) -> T + Sync,
    ) -> Vec<T> {
        let run_shard = |shard: &[usize]| {
            let images = self.samples.gather_images(shard, self.layers.plan.volumes[0], None);
            function(pass.run(images, shard[0] as u64), shard)
        };
        Vec::from_iter(self.split_into_shards(sample_indices)).into_par_iter().map(run_shard).collect()
    }
}

impl TrainableModel for Network<'_> {
    fn compute_loss_and_gradient(&mut self, parameters: &[f32], samples: &[usize], rng: &mut Rng) -> (f32, Vec<f32>) {
        self.compute_gradient(parameters, &[], GradientTarget::LayerWeights, samples, rng)
    }

    fn compute_accuracy(&self, parameters: &[f32], samples: &[usize]) -> f64 {
        self.compute_accuracy(parameters, &[], samples)
    }

    fn finish_step(&mut self, parameters: &mut [f32], rate: f32) {
        self.layers.decay_and_project(parameters, (-rate * self.settings.decay).exp());
    }
}

/// Adds one shard's gradients to `sums`, variable by variable.
fn accumulate_gradients(sums: &mut Vec<Option<Vec<f32>>>, gradients: Vec<Option<Vec<f32>>>) {
    let add_chunk = |(sums, terms): (&mut [f32], &[f32])| {
        dispatch!(Level::new(), _simd => for (sum, term) in sums.iter_mut().zip(terms) {
            *sum += term;
        })
    };
    sums.resize(gradients.len(), None);
    for (sum, gradient) in sums.iter_mut().zip(gradients) {
        match (sum.as_mut(), gradient) {
            (Some(sum), Some(gradient)) => sum
                .par_chunks_mut(PARALLEL_CHUNK_LENGTH)
                .zip(gradient.par_chunks(PARALLEL_CHUNK_LENGTH))
                .for_each(add_chunk),
            (Some(_), None) => {}
            (None, gradient) => *sum = gradient,
        }
    }
}
