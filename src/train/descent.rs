//! The training loop. All randomness derives from the seed and the step, so resuming does not change the result.

use std::f64::consts::PI;
use std::ops::Range;

use fastrand::Rng;

use super::{CurvePoint, TrainingState};
use crate::base::error::{Error, Result, ensure};
use crate::spec::train::{LearningRateSchedule, TrainSpec};

/// The number of points on the learning curve.
const CURVE_POINT_COUNT: usize = 25;
/// The fraction of a cosine schedule during which the learning rate rises.
const WARM_UP_FRACTION: f64 = 0.03;

/// A network and its labelled samples.
pub(crate) trait TrainableModel {
    /// Returns the mean loss over the sample indices `samples`, and its gradient with respect to `parameters`.
    fn compute_loss_and_gradient(&mut self, parameters: &[f32], samples: &[usize], rng: &mut Rng) -> (f32, Vec<f32>);

    /// Returns the fraction of `samples` that the model classifies correctly.
    fn compute_accuracy(&self, parameters: &[f32], samples: &[usize]) -> f64;

    /// Called before each step, with the fraction of the steps that are complete.
    fn begin_step(&mut self, _progress: f64) {}

    /// Called after each optimiser update, with the step's learning rate. It may adjust the parameters.
    fn finish_step(&mut self, _parameters: &mut [f32], _rate: f32) {}

    /// Returns the indices of the parameters that are recorded at each point of the curve.
    fn tracked_parameter_range(&self) -> Range<usize> {
        0..0
    }
}

/// Runs mini-batch gradient descent: selects the samples and the learning rate of each step.
pub(crate) struct GradientDescent<'a> {
    pub(crate) training_indices: Vec<usize>,
    pub(crate) validation_indices: Vec<usize>,
    pub(crate) batch_size: usize,
    pub(crate) step_count: usize,
    pub(crate) peak_learning_rate: f64,
    /// The index of the current epoch, and its shuffled sample indices.
    epoch_order: Option<(usize, Vec<usize>)>,
    settings: &'a TrainSpec,
}

impl<'a> GradientDescent<'a> {
    /// Splits `sample_count` samples into a training and a validation set.
    /// `batch_size` and `learning_rate` are the defaults for values that `settings` omits.
    pub(crate) fn new(
        settings: &'a TrainSpec,
        sample_count: usize,
        (batch_size, learning_rate): (usize, f64),
    ) -> Result<Self> {
        ensure!(sample_count > 1, "training needs at least two samples");
        let mut training_indices: Vec<usize> = (0..sample_count).collect();
        Rng::with_seed(settings.seed).shuffle(&mut training_indices);
        let holdout_count = ((settings.validation * sample_count as f64).round() as usize).clamp(1, sample_count - 1);
        let validation_indices = training_indices.split_off(sample_count - holdout_count);
        let batch_size = settings.batch.unwrap_or(batch_size).min(training_indices.len());
        let step_count = (settings.epochs * training_indices.len() as f64 / batch_size as f64).ceil();
        ensure!(step_count <= 1e9, "`train.epochs` and `train.batch` make more than the limit of 10⁹ steps");
        Ok(Self {
            training_indices,
            validation_indices,
            batch_size,
            step_count: step_count as usize,
            peak_learning_rate: settings.rate.unwrap_or(learning_rate),
            epoch_order: None,
            settings,
        })
    }

    /// Runs the next step, and returns the point that it adds to the curve, if any.
    pub(crate) fn run_step(
        &mut self,
        model: &mut impl TrainableModel,
        state: &mut TrainingState,
    ) -> Result<Option<CurvePoint>> {
        let step = state.step_count();
        model.begin_step(step as f64 / self.step_count as f64);
        let (loss, gradient) = model.compute_loss_and_gradient(
            &state.parameters,
            &self.select_batch(step),
            &mut self.create_rng(2 * step + 1),
        );
        // Folded without a branch, so that the test is vectorised.
        if !gradient
            .iter()
            .fold(loss.is_finite(), |is_finite, derivative| is_finite & (derivative * derivative).is_finite())
        {
            return Err(Error::new(format!("the loss or its gradient is not finite at step {}", step + 1))
                .hint("check that `data.scale` brings the samples near 1"));
        }
        state.adam.update_parameters(&mut state.parameters, &gradient, self.compute_learning_rate(step) as f32);
        model.finish_step(&mut state.parameters, self.compute_learning_rate(step) as f32);
        state.losses.push(loss);
        if (step + 1) * CURVE_POINT_COUNT / self.step_count == step * CURVE_POINT_COUNT / self.step_count {
            return Ok(None);
        }
        let losses = std::mem::take(&mut state.losses);
        let point = CurvePoint {
            step: step + 1,
            epoch: ((step + 1) * self.batch_size) as f64 / self.training_indices.len() as f64,
            loss: losses.iter().copied().map(f64::from).sum::<f64>() / losses.len() as f64,
            validation_accuracy: model.compute_accuracy(&state.parameters, &self.validation_indices),
        };
        state.curve.push(point);
        state.history.extend(
            Some(state.parameters[model.tracked_parameter_range()].to_vec()).filter(|tracked| !tracked.is_empty()),
        );
        if state.find_best_point() == Some(&point) {
            state.best.clone_from(&state.parameters);
        }
        Ok(Some(point))
    }

    /// Returns the sample indices of `step`. Each epoch has its own order, and drops its incomplete last batch.
    fn select_batch(&mut self, step: usize) -> Vec<usize> {
        let batch_count = self.training_indices.len() / self.batch_size;
        let (_, order) =
            self.epoch_order.take().filter(|(epoch, _)| *epoch == step / batch_count).unwrap_or_else(|| {
                let mut order = self.training_indices.clone();
                self.create_rng(2 * (step / batch_count)).shuffle(&mut order);
                (step / batch_count, order)
            });
        self.epoch_order.insert((step / batch_count, order)).1[step % batch_count * self.batch_size..]
            [..self.batch_size]
            .to_vec()
    }

    /// Returns the learning rate of `step` under the configured schedule.
    fn compute_learning_rate(&self, step: usize) -> f64 {
        let progress = (step as f64 + 0.5) / self.step_count as f64;
        match self.settings.schedule {
            LearningRateSchedule::Constant => self.peak_learning_rate,
            LearningRateSchedule::Cosine => {
                self.peak_learning_rate * (progress / WARM_UP_FRACTION).min(1.0) * (1.0 + (PI * progress).cos()) / 2.0
            }
        }
    }

    /// Returns a generator that depends only on the seed and `stream`.
    fn create_rng(&self, stream: usize) -> Rng {
        Rng::with_seed(Rng::with_seed(self.settings.seed).u64(..).wrapping_add(stream as u64)).fork()
    }
}
