//! Trains a diffractive network, with gradients from the adjoint of the simulator's propagation.

mod layers;
#[cfg(test)]
mod tests;

use fastrand::Rng;
use rayon::prelude::*;

pub(crate) use self::layers::MaskParameterization;
use super::propagation::{AdjointSolver, ClassificationObjective, ImageSet, MaskStack, OpticalField};
use crate::base::random::sample_normal;
use crate::base::units::Length;
use crate::spec::diffractive::DiffractiveSpec;
use crate::spec::optical_setup::OpticalSetup;
use crate::spec::readout::Score;
use crate::spec::train::TrainSpec;
use crate::train::TrainableModel;
use crate::train::augment::augment_image;

/// The number of stacks with axial errors. They are sampled once, because a gap's kernel is slow to compute.
const PERTURBED_STACK_COUNT: usize = 16;
/// With no more detector points than this, a large batch costs little more than a small one.
const LARGE_BATCH_MAX_POINT_COUNT: usize = 256;
/// The maximum number of images from which the covariance is estimated.
const WHITENING_SAMPLE_COUNT: usize = 8192;

/// A diffractive network with its labelled images, as the training loop uses it.
pub(crate) struct TrainableMaskNetwork<'a> {
    parameterization: &'a MaskParameterization,
    settings: &'a TrainSpec,
    images: &'a ImageSet,
    aligned_stack: MaskStack,
    /// Stacks with random errors in their gaps.
    perturbed_stacks: Vec<MaskStack>,
    adjoint: AdjointSolver,
}

/// Returns the default batch size and learning rate. Ring masks have few parameters, so they use a higher rate.
pub(crate) fn select_default_hyperparameters(spec: &DiffractiveSpec, setup: &OpticalSetup) -> (usize, f64) {
    let has_few_points = setup.readout.list_points(spec.oversample()).len() <= LARGE_BATCH_MAX_POINT_COUNT;
    (if has_few_points { 1000 } else { 32 }, if spec.rings.is_some() { 0.3 } else { 0.05 })
}

impl<'a> TrainableMaskNetwork<'a> {
    /// `training_indices` selects the images that may be used for training.
    pub(crate) fn new(
        spec: &DiffractiveSpec,
        setup: &OpticalSetup,
        parameterization: &'a MaskParameterization,
        settings: &'a TrainSpec,
        images: &'a ImageSet,
        training_indices: &[usize],
    ) -> Self {
        let build_stack = |setup: &OpticalSetup| {
            MaskStack::new(setup, spec.propagator.unwrap_or_default(), spec.boundary, spec.oversample())
        };
        let (axial_sigma, mut rng) = (settings.misalignment.axial, Rng::with_seed(settings.seed).fork());
        let build_perturbed_stack = |_| {
            // A gap of zero remains zero.
            let perturb_gap = |&gap: &Length| {
                Length::from_si(if gap.si() > 0.0 {
                    (gap + axial_sigma * sample_normal(&mut rng)).si().abs()
                } else {
                    0.0
                })
            };
            build_stack(&OpticalSetup { gaps: setup.gaps.iter().map(perturb_gap).collect(), ..setup.clone() })
        };
        let perturbed_stacks =
            (0..if axial_sigma.si() > 0.0 { PERTURBED_STACK_COUNT } else { 0 }).map(build_perturbed_stack).collect();
        let whitening_images =
            images.select_images(&training_indices[..training_indices.len().min(WHITENING_SAMPLE_COUNT)]);
        let adjoint = AdjointSolver::with_whitening(&setup.input, &whitening_images, settings.whitening);
        Self { parameterization, settings, images, aligned_stack: build_stack(setup), perturbed_stacks, adjoint }
    }

    /// Returns a copy of `stack` with the masks and expressway weights that `parameters` define.
    fn apply_parameters(&self, stack: &MaskStack, parameters: &[f32]) -> MaskStack {
        let transmissions = self.parameterization.compute_transmissions(parameters);
        let mut stack = stack
            .clone()
            .with_masks(|layer, pixel| transmissions[self.parameterization.get_parameter_index(layer, pixel)]);
        stack.set_expressway(
            self.parameterization
                .compute_weights(parameters)
                .map(|weights| weights.into_iter().map(Into::into).collect()),
        );
        stack
    }
}

impl TrainableModel for TrainableMaskNetwork<'_> {
    fn compute_loss_and_gradient(&mut self, parameters: &[f32], samples: &[usize], rng: &mut Rng) -> (f32, Vec<f32>) {
        let TrainSpec { sharpness, brightness, misalignment, .. } = *self.settings;
        let unshifted_stack =
            self.apply_parameters(rng.choice(&self.perturbed_stacks).unwrap_or(&self.aligned_stack), parameters);
        let (setup, mut stack) = (&unshifted_stack.setup, unshifted_stack.clone());
        let lateral_sigma = misalignment.lateral / setup.pitch * stack.oversample() as f64;
        let shifts: Vec<[f64; 2]> =
            stack.masks.iter().map(|_| [(); 2].map(|()| lateral_sigma * sample_normal(rng))).collect();
        let translate_fields = |fields: Vec<OpticalField>, sign: f64| -> Vec<OpticalField> {
            let translate_field = |(field, shift): (OpticalField, &[f64; 2])| {
                if lateral_sigma > 0.0 { field.translated(shift.map(|offset| sign * offset)) } else { field }
            };
            fields.into_par_iter().zip(&shifts).map(translate_field).collect()
        };
        stack.masks = translate_fields(stack.masks, 1.0);

        let mut images = self.images.select_images(samples);
        let grid = images.grid;
        images
            .pixels
            .chunks_mut(grid.pixel_count())
            .for_each(|image| augment_image(image, [grid.rows, grid.columns], self.settings, rng));
        let sharpness = sharpness.unwrap_or(if setup.readout.score == Score::Contrast { 10.0 } else { 30.0 });
        let objective = ClassificationObjective {
            readout: &setup.readout,
            logit_scale: sharpness,
            power_reward_weight: brightness,
        };
        let compute_loss = |sample: usize, readings: &[f32]| {
            let mut target = vec![0.0; setup.readout.class_count()];
            target[images.labels[sample] as usize] = 1.0;
            objective.compute_loss(readings, &target)
        };
        let (loss, gradients) = self.adjoint.compute_gradient(&stack, &images, compute_loss);
        let gradients = translate_fields(gradients, -1.0).into_par_iter().enumerate();
        let log_gradients: Vec<_> =
            gradients.map(|(layer, gradient)| unshifted_stack.to_log_transmission_gradient(layer, gradient)).collect();
        let sample_count = samples.len() as f32;
        (
            loss / sample_count,
            self.parameterization
                .compute_parameter_gradient(&log_gradients)
                .into_iter()
                .map(|derivative| derivative / sample_count)
                .collect(),
        )
    }

    fn compute_accuracy(&self, parameters: &[f32], samples: &[usize]) -> f64 {
        self.images.select_images(samples).compute_accuracy(&self.apply_parameters(&self.aligned_stack, parameters))
    }
}
