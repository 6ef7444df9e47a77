//! The forward pass of one shard through a network, recorded on its own tape.

use super::batch_norm::{self, Moments};
use super::layers::{LayerWeights, Layers};
use super::loss::compute_cross_entropy;
use super::noise::HardwareNoise;
use super::plan::{PlanStep, Volume};
use super::tape::{Tape, Tensor, Variable};
use crate::spec::network::Activation;

/// The inputs of a forward pass that all shards of a batch have in common.
#[derive(Clone, Copy)]
pub(crate) struct ForwardPass<'a> {
    pub(crate) layers: &'a Layers,
    pub(crate) weights: &'a [LayerWeights<'a>],
    /// The weights of the candidate operations in mixed cells.
    pub(crate) mixing_weights: &'a [f32],
    /// Whether batch normalisation runs, with the shard's moments. It is false once that is folded into `weights`.
    pub(crate) uses_batch_norm: bool,
    pub(crate) target: GradientTarget,
    pub(crate) noise: Option<HardwareNoise>,
}

/// The variables with respect to which the loss is differentiated.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GradientTarget {
    None,
    LayerWeights,
    MixingWeights,
}

pub(crate) struct ForwardOutput<'a> {
    tape: Tape<'a>,
    logits: Tensor,
    volume: Volume,
    /// The variables of the gradient target: each layer's weights, gains and biases in turn, or the mixing weights.
    leaves: Vec<Variable>,
    /// One entry for each layer, which is `None` without batch normalisation.
    pub(crate) moments: Vec<Option<Moments>>,
}

impl<'a> ForwardPass<'a> {
    /// `images` has the layout of the plan's first volume. `noise_seed` seeds the hardware noise.
    pub(crate) fn run(&self, images: Vec<f32>, noise_seed: u64) -> ForwardOutput<'a> {
        let Layers { plan, convolutions, pools, .. } = self.layers;
        let trains_layers = self.target == GradientTarget::LayerWeights;
        let trains_mixing = self.target == GradientTarget::MixingWeights;
        let mut tape = Tape::default();
        let mixing_weights =
            Vec::from_iter(self.mixing_weights.iter().map(|&weight| tape.add_leaf(vec![weight], trains_mixing)));
        let mut values = vec![Tensor::constant(images)];
        let mut leaves = Vec::new();
        let mut moments = Vec::new();
        for (step, pool) in plan.steps.iter().zip(pools) {
            let value = match *step {
                PlanStep::Linear { input, layer, shortcut, has_activation } => {
                    let linear = &plan.linears[layer];
                    let LayerWeights { filter, gains, biases } = &self.weights[layer];
                    let trains_affine = trains_layers && !linear.is_candidate;
                    let weights = tape.add_variable(trains_layers);
                    let gains = tape.add_leaf(gains.clone(), trains_affine && linear.has_batch_norm);
                    let biases = tape.add_leaf(biases.clone(), trains_affine);
                    leaves.extend([weights, gains.variable, biases.variable]);

                    let input = &values[input];
                    let mut value = convolutions[layer].apply(&mut tape, input.clone(), filter, weights);
                    if let Some(noise) = self.noise {
                        let errors =
                            noise.sample_output_errors(linear, &filter.weights, &input.values, noise_seed, layer);
                        value = tape.add_tensors(value, Tensor::constant(errors));
                    }
                    let layer_moments = (self.uses_batch_norm && linear.has_batch_norm)
                        .then(|| Moments::from_values(&value.values, linear.output.pitch));
                    let fuses_relu = has_activation && shortcut.is_none() && plan.activation == Activation::Relu;
                    value = batch_norm::apply(&mut tape, [value, gains, biases], layer_moments.as_ref(), fuses_relu);
                    moments.push(layer_moments);
                    if let Some(shortcut) = shortcut {
                        value = tape.add_tensors(value, values[shortcut].clone());
                    }
                    if has_activation && !fuses_relu { tape.apply_activation(plan.activation, value) } else { value }
                }
                PlanStep::Pool { input, .. } => {
                    pool.iter().fold(values[input].clone(), |images, pool| pool.apply(&mut tape, images))
                }
                PlanStep::Sum(ref terms) => sum_terms(&mut tape, terms, &values, &mixing_weights),
            };
            values.push(value);
        }
        if trains_mixing {
            leaves = mixing_weights.iter().map(|weight| weight.variable).collect();
        }
        ForwardOutput { tape, logits: values.swap_remove(plan.steps.len()), volume: plan.output(), leaves, moments }
    }
}

impl ForwardOutput<'_> {
    /// The logits of each sample, without padding.
    pub(crate) fn logits(&self) -> impl Iterator<Item = &[f32]> {
        self.logits.values.chunks(self.volume.pitch).map(|row| &row[..self.volume.channels])
    }

    /// Returns `scale` times the summed cross-entropy, and its gradient with respect to each variable of the target.
    pub(crate) fn backpropagate_loss(self, labels: &[u32], smoothing: f32, scale: f32) -> (f32, Vec<Option<Vec<f32>>>) {
        let (loss, logit_gradient) = compute_cross_entropy(&self.logits.values, self.volume, labels, smoothing, scale);
        let mut gradients = self.tape.backpropagate(self.logits.variable, logit_gradient);
        (loss, self.leaves.into_iter().map(|leaf| gradients.take(leaf)).collect())
    }
}

/// Evaluates a [`PlanStep::Sum`].
fn sum_terms(
    tape: &mut Tape<'_>,
    terms: &[(usize, Option<usize>)],
    values: &[Tensor],
    mixing_weights: &[Tensor],
) -> Tensor {
    let (mut sum, remaining_terms) = match terms[0] {
        (value_index, None) => (values[value_index].clone(), &terms[1..]),
        (value_index, Some(_)) => (Tensor::constant(vec![0.0; values[value_index].values.len()]), terms),
    };
    for &(value_index, weight_index) in remaining_terms {
        let term = values[value_index].clone();
        sum = match weight_index {
            Some(weight_index) => tape.add_scaled(sum, term, &mixing_weights[weight_index]),
            None => tape.add_tensors(sum, term),
        };
    }
    sum
}
