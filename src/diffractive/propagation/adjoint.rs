//! The gradient of a loss with respect to every mask over a batch of images, by the adjoint method.
//!
//! The gradient at a mask is the incident field times the backpropagated error field, summed over the images. Both
//! fields are linear, so the sum can run over the detector points instead: each point backpropagates a unit field, and
//! propagates one image, the sum of the batch weighted by that point's errors. With few detector points, a batch of
//! any size then costs a few passes.

use faer::Mat;
use num_complex::Complex32;
use rayon::prelude::*;

use super::convolution::ConvolutionWorkspace;
use super::field::OpticalField;
use super::response::{ResponseMatrix, TermMatrices, transform_terms};
use super::scorer::ImageSet;
use super::stack::MaskStack;
use crate::spec::optical_setup::InputPlane;

/// Passes are summed in at most this many fixed groups, so that the result does not depend on the thread count.
const MAX_GROUP_COUNT: usize = 16;
const PASSES_PER_GROUP: usize = 4;
const IMAGES_PER_PRODUCT: usize = 512;
const MAX_WHITENED_TERMS: usize = 4096;
/// The maximum total number of points, at eight bytes each, in the fields that are stored at once.
const MAX_STORED_POINTS: usize = 1 << 27;

/// Computes mask gradients, and reuses its buffers from one batch to the next.
#[derive(Default)]
pub(crate) struct AdjointSolver {
    /// For each detector point, its adjoint field after each mask.
    adjoint_fields: Vec<Vec<OpticalField>>,
    /// For each group of passes, the gradient of each mask.
    group_gradients: Vec<Vec<OpticalField>>,
    whitening: Option<Mat<f32>>,
}

impl AdjointSolver {
    /// Returns a solver that whitens the input. The variance of `images` is far higher in some directions than in
    /// others, which slows gradient descent. When the sum runs over the detector points, this solver damps those
    /// directions by `strength`, so its result is a preconditioned gradient.
    pub(crate) fn with_whitening(input: &InputPlane, images: &ImageSet, strength: f64) -> Self {
        let should_whiten = strength > 0.0 && input.term_grid(images.grid).pixel_count() <= MAX_WHITENED_TERMS;
        let whitening = should_whiten
            .then(|| TermMatrices::new(input, &images.pixels, images.grid).compute_whitening_matrix(strength))
            .flatten();
        Self { whitening, ..Self::default() }
    }

    /// Returns the summed loss and, for each mask's transmission t, the field g for which dL = Re Σ g · dt.
    /// `compute_loss` maps an image's index and readings to its loss and the loss's gradient by those readings.
    pub(crate) fn compute_gradient(
        &mut self,
        stack: &MaskStack,
        images: &ImageSet,
        compute_loss: impl Fn(usize, &[f32]) -> (f32, Vec<f32>) + Sync,
    ) -> (f32, Vec<OpticalField>) {
        let (readout, oversample) = (&stack.setup.readout, stack.oversample());
        let compute_field_error = |sample_index: usize, detector_field: &[Complex32]| {
            let (loss, reading_gradient) =
                compute_loss(sample_index, &readout.compute_readings(detector_field, oversample));
            (loss, readout.compute_field_gradient(detector_field, oversample, &reading_gradient))
        };
        let term_grid = stack.setup.input.term_grid(images.grid);
        if ResponseMatrix::is_faster_than_propagation(
            stack,
            term_grid,
            stack.detector_point_count(),
            images.image_count(),
        ) && stack.detector_point_count() <= max_field_set_count(stack)
        {
            return self.compute_gradient_per_point(stack, images, compute_field_error);
        }
        accumulate_passes(
            &mut self.group_gradients,
            stack,
            images.image_count(),
            |sample_index, field, workspace, gradients, incident_fields| {
                incident_fields.resize_with(stack.masks.len(), || OpticalField::zeros(stack.grid()));
                stack.write_input_field(images.get(sample_index), images.grid, field);
                stack.propagate_forward(field, workspace, |layer_index, field| {
                    incident_fields[layer_index].copy_from(field)
                });
                let (loss, point_errors) = compute_field_error(sample_index, &stack.sample_detector_points(field));
                stack.propagate_backward(
                    point_errors.into_iter().enumerate(),
                    field,
                    workspace,
                    |layer_index, adjoint_field| {
                        gradients[layer_index].add_weighted_product(
                            Complex32::ONE,
                            adjoint_field,
                            &incident_fields[layer_index],
                        );
                    },
                );
                loss
            },
        )
    }

    /// Computes the gradient with one backward and one forward pass per detector point, instead of per image.
    /// `compute_field_error` maps an image's index and detector field to its loss and the gradient by that field.
    fn compute_gradient_per_point(
        &mut self,
        stack: &MaskStack,
        images: &ImageSet,
        compute_field_error: impl Fn(usize, &[Complex32]) -> (f32, Vec<Complex32>) + Sync,
    ) -> (f32, Vec<OpticalField>) {
        let (input, term_grid) = (&stack.setup.input, stack.setup.input.term_grid(images.grid));
        self.adjoint_fields.resize_with(stack.detector_point_count(), || allocate_mask_fields(stack));
        let response = ResponseMatrix::from_backward_passes(stack, term_grid, &mut self.adjoint_fields);
        let batches = images.pixels.par_chunks(IMAGES_PER_PRODUCT * images.grid.pixel_count()).enumerate();
        let batches = batches.map(|(batch_index, pixels)| {
            let terms = TermMatrices::new(input, pixels, images.grid);
            let errors = response
                .compute_detector_fields(&terms)
                .zip(batch_index * IMAGES_PER_PRODUCT..)
                .map(|(detector_field, image_index)| compute_field_error(image_index, &detector_field));
            let (losses, weights): (Vec<f32>, Vec<_>) = errors.unzip();
            (losses.iter().sum::<f32>(), terms.compute_weighted_sums(&weights))
        });
        let (losses, weighted_terms): (Vec<f32>, Vec<_>) = batches.unzip();
        let sum_batches = |term_index: usize| {
            (0..stack.detector_point_count())
                .map(|point_index| weighted_terms.iter().map(|batch| batch[term_index][point_index]).sum())
                .collect()
        };
        let terms: Vec<Vec<Complex32>> = (0..term_grid.pixel_count()).map(sum_batches).collect();
        let terms = self.whitening.as_ref().map(|whitening| transform_terms(&terms, whitening)).unwrap_or(terms);
        let (_, gradients) = accumulate_passes(
            &mut self.group_gradients,
            stack,
            stack.detector_point_count(),
            |point_index, field, workspace, gradients, _| {
                input.write_input_field(
                    &terms.iter().map(|term| term[point_index]).collect::<Vec<_>>(),
                    term_grid,
                    stack.oversample(),
                    field,
                );
                stack.propagate_to_last_mask(field, workspace, |layer_index, incident_field| {
                    gradients[layer_index].add_weighted_product(
                        Complex32::ONE,
                        &self.adjoint_fields[point_index][layer_index],
                        incident_field,
                    );
                });
                0.0
            },
        );
        (losses.iter().sum(), gradients)
    }
}

/// Calls `run_pass` for each of `pass_count` passes, with scratch buffers and its group's gradients to add to.
/// Returns the sum of the returned losses and the summed gradient of each mask.
fn accumulate_passes(
    group_gradients: &mut Vec<Vec<OpticalField>>,
    stack: &MaskStack,
    pass_count: usize,
    run_pass: impl Fn(
        usize,
        &mut OpticalField,
        &mut ConvolutionWorkspace,
        &mut [OpticalField],
        &mut Vec<OpticalField>,
    ) -> f32
    + Sync,
) -> (f32, Vec<OpticalField>) {
    let group_count = (pass_count / PASSES_PER_GROUP).min(max_field_set_count(stack)).clamp(1, MAX_GROUP_COUNT);
    group_gradients.resize_with(group_count, || allocate_mask_fields(stack));
    let allocate_scratch = || (OpticalField::zeros(stack.grid()), ConvolutionWorkspace::default(), Vec::new());
    let group_losses = group_gradients.par_iter_mut().enumerate().map_init(
        allocate_scratch,
        |(field, workspace, incident_fields), (group_index, gradients)| {
            gradients.iter_mut().for_each(OpticalField::clear);
            (group_index..pass_count)
                .step_by(group_count)
                .map(|pass_index| run_pass(pass_index, field, workspace, gradients, incident_fields))
                .sum::<f32>()
        },
    );
    let total_loss = group_losses.collect::<Vec<_>>().iter().sum();
    let sum_groups = |layer_index: usize| {
        let mut gradient = group_gradients[0][layer_index].clone();
        group_gradients[1..].iter().for_each(|group| gradient.add_scaled(Complex32::ONE, &group[layer_index]));
        gradient
    };
    (total_loss, (0..stack.masks.len()).into_par_iter().map(sum_groups).collect())
}

/// Returns how many sets of one field per mask fit within [`MAX_STORED_POINTS`].
fn max_field_set_count(stack: &MaskStack) -> usize {
    MAX_STORED_POINTS / (stack.masks.len() * stack.grid().pixel_count())
}

/// Returns one zero field per mask.
fn allocate_mask_fields(stack: &MaskStack) -> Vec<OpticalField> {
    vec![OpticalField::zeros(stack.grid()); stack.masks.len()]
}
