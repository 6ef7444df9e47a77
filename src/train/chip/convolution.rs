//! The forward and backward passes of a convolution or dense layer, as indirect matrix products.

use std::borrow::Cow;

use super::matmul::{IndirectMatrix, accumulate_product};
use super::plan::{Linear, Volume};
use super::tape::{Tape, Tensor, Variable};

/// Images are processed in groups with about this many output pixels.
const GROUP_PIXEL_COUNT: usize = 512;
const MAX_GROUP_SIZE: usize = 64;

/// The offset tables of a layer's matrix products, for one group of images.
pub(crate) struct Convolution {
    input: Volume,
    output: Volume,
    group_size: usize,
    input_padding: ZeroPadding,
    gradient_padding: ZeroPadding,
    /// The offset of each window's first pixel in the padded input.
    window_offsets: Vec<u32>,
    /// For each row of the weight matrix, the offset of its input from the window's first pixel.
    tap_offsets: Vec<u32>,
    /// The multiples of the output's pitch.
    row_offsets: Vec<u32>,
    stride_phases: Vec<StridePhase>,
}

/// The input pixels whose coordinates are congruent modulo the strides. The same taps read all of them.
#[derive(Clone, Default)]
struct StridePhase {
    taps: Vec<usize>,
    /// For each pixel, the offset of its window in the padded output gradient.
    window_offsets: Vec<u32>,
    /// For each tap and output channel, the offset from the start of that window.
    tap_offsets: Vec<u32>,
    /// The offset of each pixel in the input gradient.
    pixel_offsets: Vec<u32>,
}

struct ZeroPadding {
    unpadded: Volume,
    padded: Volume,
    pads_before: [usize; 2],
}

/// A layer's weight matrix.
pub(crate) struct Filter<'a> {
    pub(crate) weights: Cow<'a, [f32]>,
    /// For each stride phase, the transposed weights of its taps. [`Convolution::prepare_backward`] fills it.
    transposed_weights: Vec<Vec<f32>>,
}

impl<'a> Filter<'a> {
    pub(crate) fn new(weights: Cow<'a, [f32]>) -> Self {
        Self { weights, transposed_weights: Vec::new() }
    }
}

impl Convolution {
    pub(crate) fn new(linear: &Linear) -> Self {
        let Linear { window, input, output, .. } = *linear;
        assert_eq!(window.dilations, [1; 2], "training does not support dilated convolutions");
        let strides = window.strides;
        let group_size = (GROUP_PIXEL_COUNT / output.pixel_count()).clamp(1, MAX_GROUP_SIZE);
        let input_padding = ZeroPadding::new(input, window.pads_before, window.padded_size());
        let locate_window = |(image, [row, column]): (usize, [usize; 2])| {
            input_padding.padded.offset(image, [row * strides[0], column * strides[1]])
        };
        let locate_channels = |volume: Volume, position| {
            (0..volume.channels as u32).map(move |channel| volume.offset(0, position) + channel)
        };

        // If a pixel's padded coordinate is q · stride + r, tap r + j · stride connects it to output q − j.
        let pads_before = [0, 1].map(|axis| (window.kernel[axis] - 1) / strides[axis]);
        let extent = [0, 1].map(|axis| (window.pads_before[axis] + input.size[axis] - 1) / strides[axis] + 1);
        let padded_size = [0, 1].map(|axis| pads_before[axis] + extent[axis].max(output.size[axis]));
        let gradient_padding = ZeroPadding::new(output, pads_before, padded_size);
        let find_phase = |[row, column]: [usize; 2]| row % strides[0] * strides[1] + column % strides[1];
        let mut stride_phases = vec![StridePhase::default(); strides[0] * strides[1]];
        for (tap, (_, position)) in enumerate_pixels(1, window.kernel).enumerate() {
            let phase = &mut stride_phases[find_phase(position)];
            let source = [0, 1].map(|axis| pads_before[axis] - position[axis] / strides[axis]);
            phase.taps.push(tap);
            phase.tap_offsets.extend(locate_channels(gradient_padding.padded, source));
        }
        for (image, position) in enumerate_pixels(group_size, input.size) {
            let padded_position = [0, 1].map(|axis| position[axis] + window.pads_before[axis]);
            let quotients = [0, 1].map(|axis| padded_position[axis] / strides[axis]);
            let phase = &mut stride_phases[find_phase(padded_position)];
            phase.window_offsets.push(gradient_padding.padded.offset(image, quotients));
            phase.pixel_offsets.push(input.offset(image, position));
        }
        stride_phases.retain(|phase| !phase.taps.is_empty());
        let max_row_count = linear.row_count().max(group_size * output.pixel_count());
        Self {
            window_offsets: enumerate_pixels(group_size, output.size).map(locate_window).collect(),
            tap_offsets: enumerate_pixels(1, window.kernel)
                .flat_map(|(_, position)| locate_channels(input_padding.padded, position))
                .collect(),
            row_offsets: (0..max_row_count).map(|row| (row * output.pitch) as u32).collect(),
            input_padding,
            gradient_padding,
            input,
            output,
            group_size,
            stride_phases,
        }
    }

    /// Transposes the weights of `filter`, as the input's gradient requires.
    pub(crate) fn prepare_backward(&self, filter: &mut Filter<'_>) {
        let tap_length = self.input.channels * self.output.pitch;
        let transpose_taps = |phase: &StridePhase| {
            let mut matrix = vec![0.0; phase.tap_offsets.len() * self.input.pitch];
            for (&tap, block) in phase.taps.iter().zip(matrix.chunks_mut(self.output.channels * self.input.pitch)) {
                let tap_weights = &filter.weights[tap * tap_length..][..tap_length];
                for (output, row) in block.chunks_mut(self.input.pitch).enumerate() {
                    let column = tap_weights[output..].iter().step_by(self.output.pitch);
                    row.iter_mut().zip(column).for_each(|(entry, weight)| *entry = *weight);
                }
            }
            matrix
        };
        filter.transposed_weights = self.stride_phases.iter().map(transpose_taps).collect();
    }

    /// `weights` is the variable that receives the gradient of `filter.weights`.
    pub(crate) fn apply<'a>(
        &'a self,
        tape: &mut Tape<'a>,
        images: Tensor,
        filter: &'a Filter<'a>,
        weights: Variable,
    ) -> Tensor {
        let outputs = self.compute_outputs(&images.values, &filter.weights);
        tape.record_operation([images.variable, weights], outputs, move |gradient, required| {
            [
                required[0].then(|| self.compute_input_gradient(&gradient, filter).into()),
                required[1].then(|| self.compute_weight_gradient(&images.values, &gradient).into()),
            ]
        })
    }

    fn compute_outputs(&self, images: &[f32], weights: &[f32]) -> Vec<f32> {
        let mut outputs = vec![0.0; images.len() / self.input.element_count() * self.output.element_count()];
        let mut scratch = Vec::new();
        let output_groups = outputs.chunks_mut(self.group_size * self.output.element_count());
        for (images, outputs) in images.chunks(self.group_size * self.input.element_count()).zip(output_groups) {
            let patches = IndirectMatrix {
                values: self.input_padding.pad_images(images, &mut scratch),
                row_offsets: &self.window_offsets[..outputs.len() / self.output.pitch],
                column_offsets: &self.tap_offsets,
            };
            accumulate_product(patches, weights, self.output.pitch, outputs, &self.row_offsets);
        }
        outputs
    }

    fn compute_weight_gradient(&self, images: &[f32], output_gradient: &[f32]) -> Vec<f32> {
        let mut sums = vec![0.0; self.tap_offsets.len() * self.output.pitch];
        let mut scratch = Vec::new();
        let gradient_groups = output_gradient.chunks(self.group_size * self.output.element_count());
        for (images, gradient) in images.chunks(self.group_size * self.input.element_count()).zip(gradient_groups) {
            let transposed_patches = IndirectMatrix {
                values: self.input_padding.pad_images(images, &mut scratch),
                row_offsets: &self.tap_offsets,
                column_offsets: &self.window_offsets[..gradient.len() / self.output.pitch],
            };
            accumulate_product(transposed_patches, gradient, self.output.pitch, &mut sums, &self.row_offsets);
        }
        sums
    }

    fn compute_input_gradient(&self, output_gradient: &[f32], filter: &Filter<'_>) -> Vec<f32> {
        assert!(!filter.transposed_weights.is_empty(), "`prepare_backward` was not called for `filter`");
        let mut sums = vec![0.0; output_gradient.len() / self.output.element_count() * self.input.element_count()];
        let mut scratch = Vec::new();
        let gradient_groups = output_gradient.chunks(self.group_size * self.output.element_count());
        for (sums, gradient) in sums.chunks_mut(self.group_size * self.input.element_count()).zip(gradient_groups) {
            let values = self.gradient_padding.pad_images(gradient, &mut scratch);
            let image_count = gradient.len() / self.output.element_count();
            for (phase, weights) in self.stride_phases.iter().zip(&filter.transposed_weights) {
                let row_offsets = &phase.window_offsets[..phase.window_offsets.len() / self.group_size * image_count];
                let patches = IndirectMatrix { values, row_offsets, column_offsets: &phase.tap_offsets };
                accumulate_product(patches, weights, self.input.pitch, sums, &phase.pixel_offsets);
            }
        }
        sums
    }
}

impl ZeroPadding {
    fn new(unpadded: Volume, pads_before: [usize; 2], padded_size: [usize; 2]) -> Self {
        Self { unpadded, padded: Volume { size: padded_size, ..unpadded }, pads_before }
    }

    /// `scratch` must be empty or used by this padding only, so that its border is zero.
    fn pad_images<'a>(&self, images: &'a [f32], scratch: &'a mut Vec<f32>) -> &'a [f32] {
        if self.unpadded == self.padded {
            return images;
        }
        let Volume { size: [height, width], pitch, .. } = self.unpadded;
        scratch.resize(images.len() / self.unpadded.element_count() * self.padded.element_count(), 0.0);
        for (index, row) in images.chunks(width * pitch).enumerate() {
            let start = self.padded.offset(index / height, [self.pads_before[0] + index % height, self.pads_before[1]]);
            scratch[start as usize..][..row.len()].copy_from_slice(row);
        }
        scratch
    }
}

impl Volume {
    fn offset(&self, image: usize, [row, column]: [usize; 2]) -> u32 {
        (((image * self.size[0] + row) * self.size[1] + column) * self.pitch) as u32
    }
}

/// Yields the image index and the position of every pixel, in storage order.
fn enumerate_pixels(image_count: usize, [height, width]: [usize; 2]) -> impl Iterator<Item = (usize, [usize; 2])> {
    (0..image_count * height * width)
        .map(move |index| (index / (height * width), [index / width % height, index % width]))
}
