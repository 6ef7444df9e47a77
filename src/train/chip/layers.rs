//! A plan's parameter vector: each layer's ranges in it, and the weights that they define.

use std::ops::Range;

use fastrand::Rng;

use super::batch_norm::Moments;
use super::convolution::{Convolution, Filter};
use super::modes::{Mode, Parameterisation};
use super::noise::HardwareNoise;
use super::plan::{Plan, PlanStep};
use super::pool::Pool;
use crate::base::error::Result;

pub(crate) struct Layers {
    pub(crate) plan: Plan,
    pub(super) convolutions: Vec<Convolution>,
    /// One entry for each step of the plan.
    pub(super) pools: Vec<Option<Pool>>,
    parameterisations: Vec<Parameterisation>,
    /// The ranges of each layer's matrix parameters, gains and biases in the parameter vector.
    ranges: Vec<[Range<usize>; 3]>,
}

/// One layer's weights at one training step. `'a` is the lifetime of the parameter vector.
pub(crate) struct LayerWeights<'a> {
    pub(crate) filter: Filter<'a>,
    pub(crate) gains: Vec<f32>,
    pub(crate) biases: Vec<f32>,
}

impl Layers {
    pub(crate) fn new(plan: Plan, mode: &Mode) -> Self {
        let parameterisations = Vec::from_iter(plan.linears.iter().map(|linear| Parameterisation::new(mode, linear)));
        let mut end = 0;
        let mut allocate_range = |length: usize| {
            end += length;
            end - length..end
        };
        let lengths = plan.linears.iter().zip(&parameterisations).map(|(linear, parameterisation)| {
            [parameterisation.padded_parameter_count(), linear.output.pitch, linear.output.pitch]
        });
        let build_pool = |step: &PlanStep| match *step {
            PlanStep::Pool { input, window, is_max } => Some(Pool::new(plan.volumes[input], window, is_max)),
            _ => None,
        };
        Self {
            ranges: lengths.map(|lengths| lengths.map(&mut allocate_range)).collect(),
            convolutions: plan.linears.iter().map(Convolution::new).collect(),
            pools: plan.steps.iter().map(build_pool).collect(),
            parameterisations,
            plan,
        }
    }

    /// The length of the parameter vector.
    pub(crate) fn padded_parameter_count(&self) -> usize {
        self.ranges.last().map_or(0, |[.., biases]| biases.end)
    }

    /// The number of trainable parameters, which excludes padding.
    pub(crate) fn parameter_count(&self) -> usize {
        let layers = self.plan.linears.iter().zip(&self.parameterisations);
        let counts = layers.map(|(linear, parameterisation)| {
            parameterisation.parameter_count() + linear.output.channels * (1 + usize::from(linear.has_batch_norm))
        });
        counts.sum()
    }

    pub(crate) fn initialise_parameters(&self, rng: &mut Rng) -> Result<Vec<f32>> {
        let mut parameters = vec![0.0; self.padded_parameter_count()];
        for (parameterisation, [matrix, gains, _]) in self.parameterisations.iter().zip(self.ranges.iter().cloned()) {
            parameters[matrix].copy_from_slice(&parameterisation.initialise_parameters(rng)?);
            parameters[gains].fill(1.0);
        }
        Ok(parameters)
    }

    /// Returns each layer's weights for a pass without gradients.
    pub(super) fn build_weights<'p>(&self, parameters: &'p [f32]) -> Vec<LayerWeights<'p>> {
        let build_layer = |layer: usize| {
            let [matrix, gains, biases] = self.ranges[layer].clone().map(|range| &parameters[range]);
            LayerWeights {
                filter: Filter::new(self.parameterisations[layer].compute_weights(matrix)),
                gains: if self.plan.linears[layer].has_batch_norm { gains.to_vec() } else { vec![1.0; gains.len()] },
                biases: biases.to_vec(),
            }
        };
        (0..self.ranges.len()).map(build_layer).collect()
    }

    /// Returns each layer's weights for backpropagation. Any `noise` is added to them, and treated as a constant.
    pub(super) fn build_training_weights<'p>(
        &self,
        parameters: &'p [f32],
        noise: Option<HardwareNoise>,
        noise_seed: u64,
    ) -> Vec<LayerWeights<'p>> {
        let mut weights = self.build_weights(parameters);
        for (layer, LayerWeights { filter, .. }) in weights.iter_mut().enumerate() {
            if let Some(noise) = noise {
                noise.perturb_weights(&self.plan.linears[layer], filter.weights.to_mut(), noise_seed, layer);
            }
            // The first layer's input depends on no parameter, so it needs no gradient.
            if layer > 0 {
                self.convolutions[layer].prepare_backward(filter);
            }
        }
        weights
    }

    /// Converts the gradients of each layer's weights, gains and biases, in turn, to that of the parameter vector.
    /// A missing gradient is zero.
    pub(super) fn compute_parameter_gradient(&self, parameters: &[f32], gradients: Vec<Option<Vec<f32>>>) -> Vec<f32> {
        let mut parameter_gradient = Vec::with_capacity(self.padded_parameter_count());
        let parameterisations = self.parameterisations.iter().flat_map(|matrix| [Some(matrix), None, None]);
        let variables = self.ranges.as_flattened().iter().zip(parameterisations);
        for (gradient, (range, parameterisation)) in gradients.into_iter().zip(variables) {
            let Some(mut gradient) = gradient else { continue };
            if let Some(parameterisation) = parameterisation {
                gradient = parameterisation.backpropagate(&parameters[range.clone()], gradient);
            }
            parameter_gradient.resize(range.start, 0.0);
            parameter_gradient.extend_from_slice(&gradient);
        }
        parameter_gradient.resize(self.padded_parameter_count(), 0.0);
        parameter_gradient
    }

    /// Multiplies each weight matrix by `decay_factor` and restores its parameters' constraints.
    pub(super) fn decay_and_project(&self, parameters: &mut [f32], decay_factor: f32) {
        for (parameterisation, [matrix, ..]) in self.parameterisations.iter().zip(&self.ranges) {
            parameterisation.decay_and_project(&mut parameters[matrix.clone()], decay_factor);
        }
    }
}

impl LayerWeights<'_> {
    /// Folds normalisation by `moments` and the gains into the weights and biases, and sets the gains to 1.
    pub(crate) fn fold_batch_norm(&mut self, moments: &Moments) {
        let scales = moments.compute_scales(&self.gains);
        for row in self.filter.weights.to_mut().chunks_mut(scales.len()) {
            row.iter_mut().zip(&scales).for_each(|(weight, scale)| *weight *= scale);
        }
        for ((bias, scale), mean) in self.biases.iter_mut().zip(&scales).zip(&moments.means) {
            *bias -= mean * scale;
        }
        self.gains.fill(1.0);
    }
}
