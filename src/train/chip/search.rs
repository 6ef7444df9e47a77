//! First-order DARTS (Liu et al., ICLR 2019). Each edge of the cell is a weighted sum of all operations, whose mixing
//! weights are trained on other samples than the layers' weights.
//!
//! Unregularised DARTS converges to parameter-free operations, above all identities, because they propagate the
//! gradient best early in training. So only the layers train during a warm-up, and a cell with too many
//! parameter-free edges is penalised like one that exceeds a budget, and never selected.

use std::ops::Range;

use fastrand::Rng;

use super::Network;
use super::forward::GradientTarget;
use crate::base::random::mix_bits;
use crate::spec::network::{CellOperation, EDGES, NasCell};
use crate::spec::search::SearchSpec;
use crate::train::TrainableModel;

const OPERATION_COUNT: usize = CellOperation::ALL.len();
/// Also the number of architecture parameters, which follow the network's in the parameter vector.
pub(crate) const MIXING_WEIGHT_COUNT: usize = EDGES.len() * OPERATION_COUNT;

/// A network of mixed cells, trained together with its architecture parameters.
pub(crate) struct Search<'a> {
    network: Network<'a>,
    settings: &'a SearchSpec,
    /// Every cell, with its relative excess over the budgets.
    cells: Vec<(NasCell, f32)>,
    /// The ratio of a logit to its architecture parameter, which gives those parameters their own learning rate.
    logit_scale: f32,
    progress: f64,
}

/// Whether `cell` has a convolution, no dead edge, and at most `settings.max_weightless` parameter-free edges.
pub(crate) fn is_admissible(cell: NasCell, settings: &SearchSpec) -> bool {
    let convolution_count = cell.count_operation(CellOperation::Conv1) + cell.count_operation(CellOperation::Conv3);
    let weightless_count = cell.count_operation(CellOperation::Identity) + cell.count_operation(CellOperation::Pool);
    cell.prune_edges() == cell && convolution_count > 0 && weightless_count <= settings.max_weightless
}

/// Three quarters of the samples train the layers. The others train the architecture parameters.
pub(super) fn is_layer_sample(sample_index: usize) -> bool {
    !mix_bits(sample_index as u64).is_multiple_of(4)
}

impl<'a> Search<'a> {
    /// `compute_excess` returns the sum of a cell's relative excesses over the budgets. `layer_rate` is the learning
    /// rate of the layers.
    pub(crate) fn new(
        network: Network<'a>,
        settings: &'a SearchSpec,
        layer_rate: f64,
        compute_excess: impl Fn(NasCell) -> f64,
    ) -> Self {
        let pair_with_excess = |cell: NasCell| {
            (
                cell,
                if is_admissible(cell.prune_edges(), settings) {
                    compute_excess(cell.prune_edges()) as f32
                } else {
                    1.0
                },
            )
        };
        Self {
            network,
            settings,
            cells: NasCell::iter_all().map(pair_with_excess).collect(),
            logit_scale: (settings.rate / layer_rate) as f32,
            progress: 0.0,
        }
    }

    /// Returns the softmax over each edge's architecture parameters, ordered by edge and then by operation.
    pub(crate) fn compute_mixing_weights(&self, architecture: &[f32]) -> Vec<f32> {
        let softmax = |edge: &[f32]| {
            let maximum = edge.iter().copied().fold(f32::MIN, f32::max);
            let weights = Vec::from_iter(edge.iter().map(|parameter| ((parameter - maximum) * self.logit_scale).exp()));
            let total: f32 = weights.iter().sum();
            weights.into_iter().map(move |weight| weight / total)
        };
        architecture.chunks(OPERATION_COUNT).flat_map(softmax).collect()
    }

    /// Returns the admissible cells within the budgets, in descending order of probability.
    pub(crate) fn rank_cells(&self, mixing_weights: &[f32]) -> Vec<NasCell> {
        let feasible = self.cells.iter().filter(|(cell, excess)| *excess == 0.0 && cell.prune_edges() == *cell);
        let compute_log_probability = |cell: NasCell| {
            list_weight_indices(cell).into_iter().map(|index| f64::from(mixing_weights[index]).ln()).sum::<f64>()
        };
        let mut cells: Vec<_> = feasible.map(|&(cell, _)| (cell, compute_log_probability(cell))).collect();
        cells.sort_by(|a, b| b.1.total_cmp(&a.1));
        cells.into_iter().map(|(cell, _)| cell).collect()
    }

    /// Returns the expected penalty of a cell sampled with `mixing_weights` as probabilities, and its gradient.
    fn compute_penalty(&self, mixing_weights: &[f32]) -> (f32, Vec<f32>) {
        let mut expected_penalty = 0.0;
        let mut gradient = vec![0.0; MIXING_WEIGHT_COUNT];
        for &(cell, excess) in self.cells.iter().filter(|(_, excess)| *excess > 0.0) {
            let indices = list_weight_indices(cell);
            let penalty = self.settings.penalty as f32 * excess;
            let multiply_except = |excluded| {
                let included_indices = indices.iter().filter(|&&index| Some(index) != excluded);
                included_indices.map(|&index| mixing_weights[index]).product::<f32>()
            };
            expected_penalty += penalty * multiply_except(None);
            indices.iter().for_each(|&index| gradient[index] += penalty * multiply_except(Some(index)));
        }
        (expected_penalty, gradient)
    }
}

impl TrainableModel for Search<'_> {
    fn compute_loss_and_gradient(&mut self, parameters: &[f32], samples: &[usize], rng: &mut Rng) -> (f32, Vec<f32>) {
        let (layer_parameters, architecture) = parameters.split_at(self.tracked_parameter_range().start);
        let mixing_weights = self.compute_mixing_weights(architecture);
        let (penalty, penalty_gradient) = self.compute_penalty(&mixing_weights);
        let (layer_samples, architecture_samples): (Vec<usize>, Vec<usize>) =
            samples.iter().partition(|&&index| is_layer_sample(index));
        let mut differentiate = |target, samples: &[usize]| {
            self.network.compute_gradient(layer_parameters, &mixing_weights, target, samples, rng)
        };
        let (loss, mut gradient) = differentiate(GradientTarget::LayerWeights, &layer_samples);
        if self.progress >= self.settings.warm_up {
            let (_, mut mixing_gradient) = differentiate(GradientTarget::MixingWeights, &architecture_samples);
            mixing_gradient.resize(MIXING_WEIGHT_COUNT, 0.0);
            mixing_gradient.iter_mut().zip(penalty_gradient).for_each(|(sum, term)| *sum += term);
            // Backpropagate through each edge's softmax.
            for (weights, partials) in
                mixing_weights.chunks(OPERATION_COUNT).zip(mixing_gradient.chunks(OPERATION_COUNT))
            {
                let pairs = weights.iter().zip(partials);
                let mean: f32 = pairs.clone().map(|(weight, partial)| weight * partial).sum();
                gradient.extend(pairs.map(|(weight, partial)| self.logit_scale * weight * (partial - mean)));
            }
        }
        gradient.resize(parameters.len(), 0.0);
        (loss + penalty, gradient)
    }

    fn compute_accuracy(&self, parameters: &[f32], samples: &[usize]) -> f64 {
        let (layer_parameters, architecture) = parameters.split_at(self.tracked_parameter_range().start);
        self.network.compute_accuracy(layer_parameters, &self.compute_mixing_weights(architecture), samples)
    }

    fn begin_step(&mut self, progress: f64) {
        self.progress = progress;
    }

    fn finish_step(&mut self, parameters: &mut [f32], rate: f32) {
        self.network.finish_step(parameters, rate);
    }

    fn tracked_parameter_range(&self) -> Range<usize> {
        let start = self.network.layers.padded_parameter_count();
        start..start + MIXING_WEIGHT_COUNT
    }
}

/// Returns the index of the mixing weight of each of the cell's operations.
fn list_weight_indices(cell: NasCell) -> [usize; EDGES.len()] {
    std::array::from_fn(|edge| edge * OPERATION_COUNT + cell.0[edge] as usize)
}
