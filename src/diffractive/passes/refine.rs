//! Chooses levels by gradient descent through the physical model.
//!
//! Pixels start at their trained phases, as continuous variables. Those nearest to a level are gradually frozen at
//! that level, while the others are trained to compensate for this and for any other difference between the printed
//! and the trained stack. The result is accepted only if its loss on held-out samples is below that of rounding.

use std::f32::consts::TAU;
use std::sync::Arc;

use num_complex::Complex32;
use rayon::prelude::*;

use super::levels;
use super::target::MaskTarget;
use crate::base::adam::Adam;
use crate::base::error::{Result, ensure};
use crate::diffractive::propagation::{AdjointSolver, ClassificationObjective, ImageSet, MaskStack};
use crate::ir::Graph;
use crate::ir::diffractive::ExpresswayTap;
use crate::ir::diffractive::Surface;
use crate::spec::mask_process::HeightLevels;

const MIN_SAMPLE_COUNT: usize = 10;
const MAX_HOLDOUT_COUNT: usize = 400;
const BATCH_SIZE: usize = 32;
const EPOCH_COUNT: usize = 4;
/// The minimum and maximum number of optimiser steps.
const STEP_COUNT_BOUNDS: [usize; 2] = [100, 600];
/// Adam's initial learning rate, in radians. It decays linearly to half this value.
const INITIAL_LEARNING_RATE: f64 = 0.05;
/// The fraction of the steps before the first pixel is frozen.
const WARM_UP_FRACTION: f64 = 0.1;
/// The logits are scaled so that the trained model's top logit exceeds its mean logit by this much, on average.
const MEAN_LOGIT_MARGIN: f32 = 6.0;
/// The weight of the label in a sample's target distribution.
const LABEL_WEIGHT: f32 = 0.5;

/// The state of one mask during refinement.
struct PlateRefinement {
    height_levels: HeightLevels,
    /// The complex transmission of each level.
    transmissions: Vec<Complex32>,
    /// The phase of each pixel, relative to that of the lowest level.
    phases: Vec<f32>,
    /// The index of each pixel's nearest level, and the pixel's offset from it in turns.
    nearest_levels: Vec<(u16, f32)>,
    /// The pixels that are not frozen yet.
    free_pixels: Vec<usize>,
    adam: Adam,
}

/// Refines the levels of the quantized masks in `graph` on `data`. Returns whether the result was accepted.
pub(crate) fn run(graph: &mut Graph, target: &MaskTarget<'_>, data: &ImageSet) -> Result<bool> {
    ensure!(data.image_count() >= MIN_SAMPLE_COUNT, "refinement needs at least {MIN_SAMPLE_COUNT} calibration samples");
    let (objective, targets) = build_distillation_targets(target, data);
    let (mut order, mut rng) = ((0..data.image_count()).collect::<Vec<_>>(), fastrand::Rng::with_seed(1));
    rng.shuffle(&mut order);
    let holdout_indices = order.split_off(order.len() - (order.len() / 10).min(MAX_HOLDOUT_COUNT));

    let mut stack = MaskStack::with_physical_propagator(target.setup, target.oversample);
    stack.set_expressway(
        target.trained.expressway.as_ref().map(|_| ExpresswayTap::compute_weights(&graph.collect_taps())),
    );
    let (mut plates, mut rounded_levels) = (Vec::new(), Vec::new());
    for (layer, mask) in graph.collect_masks().into_iter().enumerate() {
        let ((height_levels, levels), offset) =
            (mask.require_levels()?, levels::compute_mean_transmission_ratio(mask, target.trained, layer)?.arg());
        plates.push(PlateRefinement::new(&target.trained.phases[layer], offset as f32, height_levels));
        rounded_levels.push(levels.to_vec());
    }

    let step_count = (EPOCH_COUNT * order.len() / BATCH_SIZE).clamp(STEP_COUNT_BOUNDS[0], STEP_COUNT_BOUNDS[1]);
    let (mut queue, mut adjoint) = (Vec::<usize>::new(), AdjointSolver::default());
    let progress_task = crate::base::progress::ProgressTask::with_total("Refining levels", step_count);
    for step in 1..=step_count {
        progress_task.set_completed(step - 1);
        crate::base::cancellation::check_cancellation()?;
        while queue.len() < BATCH_SIZE {
            rng.shuffle(&mut order);
            queue.extend(&order);
        }
        let samples = queue.split_off(queue.len() - BATCH_SIZE);
        stack = stack.with_masks(|layer, pixel| {
            // A free pixel absorbs as its nearest level does.
            let (level, turns) = plates[layer].nearest_levels[pixel];
            let transmission = plates[layer].transmissions[usize::from(level)];
            if turns == 0.0 { transmission } else { transmission * Complex32::cis(TAU * turns) }
        });
        let compute_loss =
            |batch_index: usize, readings: &[f32]| objective.compute_loss(readings, &targets[samples[batch_index]]);
        let gradients = adjoint.compute_gradient(&stack, &data.select_images(&samples), compute_loss).1;
        let progress = step as f64 / step_count as f64;
        let learning_rate = INITIAL_LEARNING_RATE * (1.0 - progress / 2.0);
        let free_fraction = ((1.0 - progress) / (1.0 - WARM_UP_FRACTION)).min(1.0).powi(2);
        plates.par_iter_mut().zip(gradients).enumerate().for_each(|(layer, (plate, gradient))| {
            let phase_gradient: Vec<f32> =
                stack.to_log_transmission_gradient(layer, gradient).iter().map(|derivative| -derivative.im).collect();
            plate.adam.update_parameters(&mut plate.phases, &phase_gradient, learning_rate as f32);
            plate.update_nearest_levels();
            plate.freeze_pixels(free_fraction);
        });
    }

    let refined_levels: Vec<Vec<u16>> =
        plates.iter().map(|plate| plate.nearest_levels.iter().map(|nearest| nearest.0).collect()).collect();
    let compute_loss = |levels: &[Vec<u16>]| {
        let stack =
            stack.clone().with_masks(|layer, pixel| plates[layer].transmissions[usize::from(levels[layer][pixel])]);
        let readings = data.select_images(&holdout_indices).compute_readings(&stack);
        readings
            .iter()
            .zip(&holdout_indices)
            .map(|(readings, &sample)| objective.compute_loss(readings, &targets[sample]).0)
            .sum::<f32>()
    };
    let is_accepted = compute_loss(&refined_levels) < compute_loss(&rounded_levels);
    if is_accepted {
        for ((mask, levels), plate) in graph.collect_masks_mut().into_iter().zip(refined_levels).zip(plates) {
            mask.surface = Surface::Levels(Arc::new(plate.height_levels), levels);
        }
    }
    Ok(is_accepted)
}

/// Returns the objective and each sample's target distribution: the trained model's class probabilities, mixed with
/// the label if there is one.
fn build_distillation_targets<'a>(
    target: &MaskTarget<'a>,
    data: &ImageSet,
) -> (ClassificationObjective<'a>, Vec<Vec<f32>>) {
    let trained_readings = data.compute_readings(&target.trained.build_stack(target.setup));
    let mut objective =
        ClassificationObjective { readout: &target.setup.readout, logit_scale: 1.0, power_reward_weight: 0.0 };
    let compute_logit_margin = |readings: &Vec<f32>| {
        let logits = objective.compute_logits(readings);
        logits.iter().copied().fold(f32::MIN, f32::max) - logits.iter().sum::<f32>() / logits.len() as f32
    };
    objective.logit_scale = MEAN_LOGIT_MARGIN * trained_readings.len() as f32
        / trained_readings.iter().map(compute_logit_margin).sum::<f32>().max(1e-6);
    let mut targets: Vec<Vec<f32>> =
        trained_readings.iter().map(|readings| objective.compute_class_probabilities(readings)).collect();
    for (target, &label) in targets.iter_mut().zip(&data.labels) {
        target.iter_mut().for_each(|probability| *probability *= 1.0 - LABEL_WEIGHT);
        target[label as usize] += LABEL_WEIGHT;
    }
    (objective, targets)
}

impl PlateRefinement {
    /// Starts with all pixels free, at `trained_phases` plus `offset`.
    fn new(trained_phases: &[f32], offset: f32, height_levels: &HeightLevels) -> Self {
        let (transmissions, pixel_count) = (height_levels.compute_transmissions(), trained_phases.len());
        let phases = trained_phases.iter().map(|phase| phase + offset - transmissions[0].arg()).collect();
        let (nearest, free) = (vec![(0, 0.0); pixel_count], (0..pixel_count).collect());
        let mut plate = Self {
            height_levels: height_levels.clone(),
            transmissions,
            phases,
            nearest_levels: nearest,
            free_pixels: free,
            adam: Adam::new(pixel_count),
        };
        plate.update_nearest_levels();
        plate
    }

    /// Recomputes the nearest level of each free pixel.
    fn update_nearest_levels(&mut self) {
        for &pixel in &self.free_pixels {
            let (level, turns) = self.height_levels.find_level_for_phase(self.phases[pixel]);
            self.nearest_levels[pixel] = (level, turns as f32);
        }
    }

    /// Freezes the pixels that are nearest to their levels, until at most `free_fraction` of all pixels are free.
    fn freeze_pixels(&mut self, free_fraction: f64) {
        let (free_count, nearest) = ((free_fraction * self.phases.len() as f64) as usize, &mut self.nearest_levels);
        if self.free_pixels.len() > free_count {
            self.free_pixels
                .select_nth_unstable_by(free_count, |&a, &b| nearest[b].1.abs().total_cmp(&nearest[a].1.abs()));
            self.free_pixels.drain(free_count..).for_each(|pixel| nearest[pixel].1 = 0.0);
        }
    }
}
