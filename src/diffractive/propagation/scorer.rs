//! Detector readings for many images.
//!
//! The stack is linear in an image's terms. If there are more images than terms or detector points, each term or point
//! is propagated once, and the images are evaluated by a matrix product.

use rayon::prelude::*;

use super::convolution::ConvolutionWorkspace;
use super::field::OpticalField;
use super::response::{ResponseMatrix, TermMatrices};
use super::stack::MaskStack;
use crate::spec::grid::Grid;

/// Greyscale images of one size, held in memory.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ImageSet {
    pub(crate) grid: Grid,
    pub(crate) pixels: Vec<f32>,
    /// One label per image, or empty.
    pub(crate) labels: Vec<u32>,
}

/// Evaluates images on a stack, with its response matrix where that is faster than propagating each image.
pub(crate) struct ImageScorer<'a> {
    stack: &'a MaskStack,
    image_grid: Grid,
    response: Option<ResponseMatrix>,
}

impl ImageSet {
    pub(crate) fn image_count(&self) -> usize {
        self.pixels.len() / self.grid.pixel_count()
    }

    /// Returns the pixels of the image at `index`.
    pub(crate) fn get(&self, index: usize) -> &[f32] {
        &self.pixels[index * self.grid.pixel_count()..][..self.grid.pixel_count()]
    }

    /// Returns the images at `indices`, with their labels.
    pub(crate) fn select_images(&self, indices: &[usize]) -> Self {
        let pixels = indices.iter().map(|&index| self.get(index)).collect::<Vec<_>>().concat();
        let labels = indices.iter().filter_map(|&index| self.labels.get(index).copied()).collect();
        Self { grid: self.grid, pixels, labels }
    }

    /// Returns the first images, at most `max_count` of them.
    pub(crate) fn take_first(&self, max_count: usize) -> Self {
        self.select_images(&(0..max_count.min(self.image_count())).collect::<Vec<_>>())
    }

    /// Computes each image's detector readings in parallel.
    pub(crate) fn compute_readings(&self, stack: &MaskStack) -> Vec<Vec<f32>> {
        let scorer = ImageScorer::new(stack, self.grid, self.image_count());
        let batches = self.pixels.par_chunks(scorer.batch_size() * self.grid.pixel_count());
        batches.flat_map_iter(|images| scorer.compute_readings(images)).collect()
    }

    /// Returns each image's top-1 class.
    pub(crate) fn predict_classes(&self, stack: &MaskStack) -> Vec<u32> {
        self.compute_readings(stack).iter().map(|readings| stack.setup.readout.predict_class(readings)).collect()
    }

    /// Returns the fraction of images whose top-1 class equals their label.
    pub(crate) fn compute_accuracy(&self, stack: &MaskStack) -> f64 {
        let correct =
            self.predict_classes(stack).into_iter().zip(&self.labels).filter(|(class, label)| class == *label);
        correct.count() as f64 / self.image_count() as f64
    }
}

impl<'a> ImageScorer<'a> {
    /// Chooses the faster method for `image_count` images on `image_grid`, and builds the response matrix if needed.
    pub(crate) fn new(stack: &'a MaskStack, image_grid: Grid, image_count: usize) -> Self {
        let term_grid = stack.setup.input.term_grid(image_grid);
        let response = ResponseMatrix::is_faster_than_propagation(
            stack,
            term_grid,
            term_grid.pixel_count().min(stack.detector_point_count()),
            image_count,
        )
        .then(|| {
            if term_grid.pixel_count() <= stack.detector_point_count() {
                ResponseMatrix::from_forward_passes(stack, term_grid)
            } else {
                ResponseMatrix::from_backward_passes(
                    stack,
                    term_grid,
                    &mut vec![Vec::new(); stack.detector_point_count()],
                )
            }
        });
        Self { stack, image_grid, response }
    }

    /// Returns the number of images to pass to each call of [`ImageScorer::compute_readings`].
    pub(crate) fn batch_size(&self) -> usize {
        let term_count = self.stack.setup.input.term_grid(self.image_grid).pixel_count();
        let max_values_per_image = self.stack.detector_point_count().max(self.image_grid.pixel_count()).max(term_count);
        if self.response.is_some() { ((1 << 22) / max_values_per_image).clamp(1, 256) } else { 4 }
    }

    /// Returns the class scores of all images, in image-major order.
    pub(crate) fn compute_scores(&self, images: &[f32]) -> Vec<f32> {
        self.compute_readings(images)
            .iter()
            .flat_map(|readings| self.stack.setup.readout.compute_scores(readings))
            .collect()
    }

    /// Returns each image's detector readings.
    pub(crate) fn compute_readings(&self, images: &[f32]) -> Vec<Vec<f32>> {
        let stack = self.stack;
        let read_detectors =
            |detector_field: Vec<_>| stack.setup.readout.compute_readings(&detector_field, stack.oversample());
        if let Some(response) = &self.response {
            return response
                .compute_detector_fields(&TermMatrices::new(&stack.setup.input, images, self.image_grid))
                .map(read_detectors)
                .collect();
        }
        let (mut field, mut workspace) = (OpticalField::zeros(stack.grid()), ConvolutionWorkspace::default());
        let propagate_image = |image| {
            stack.write_input_field(image, self.image_grid, &mut field);
            stack.propagate_forward(&mut field, &mut workspace, |_, _| ());
            read_detectors(stack.sample_detector_points(&field))
        };
        images.chunks(self.image_grid.pixel_count()).map(propagate_image).collect()
    }
}
