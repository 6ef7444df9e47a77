//! The forward and backward passes of max and average pooling.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::batch_norm::load_vector;
use super::plan::{LANES, Volume};
use super::tape::{Tape, Tensor};
use crate::ir::Window;

pub(crate) struct Pool {
    input: Volume,
    /// For each output pixel, the offsets of its input pixels.
    windows: Vec<Vec<usize>>,
    is_max: bool,
}

impl Pool {
    pub(crate) fn new(input: Volume, window: Window, is_max: bool) -> Self {
        let list_sources = |axis: usize, position| {
            (0..window.kernel[axis]).filter_map(move |tap| window.find_source_index(axis, position, tap))
        };
        let [rows, columns] = window.output_size();
        let list_offsets = |output: usize| {
            let list_row_offsets = move |row| {
                list_sources(1, output % columns).map(move |column| (row * input.size[1] + column) * input.pitch)
            };
            list_sources(0, output / columns).flat_map(list_row_offsets).collect()
        };
        Self { input, windows: (0..rows * columns).map(list_offsets).collect(), is_max }
    }

    pub(crate) fn apply<'a>(&'a self, tape: &mut Tape<'a>, images: Tensor) -> Tensor {
        let values = images.values;
        let mut outputs = vec![0.0; values.len() / self.input.pixel_count() * self.windows.len()];
        dispatch!(Level::new(), simd => self.forward(simd, &values, &mut outputs));
        tape.record_operation([images.variable], outputs, move |gradient, _| {
            let mut sums = vec![0.0; values.len()];
            dispatch!(Level::new(), simd => self.backward(simd, &values, &gradient, &mut sums));
            [Some(sums.into())]
        })
    }

    #[inline(always)]
    fn forward<S: Simd>(&self, simd: S, images: &[f32], outputs: &mut [f32]) {
        let pitch = self.input.pitch;
        for (image, outputs) in
            images.chunks(self.input.element_count()).zip(outputs.chunks_mut(self.windows.len() * pitch))
        {
            for (window, outputs) in self.windows.iter().zip(outputs.chunks_mut(pitch)) {
                for lane in (0..pitch).step_by(LANES) {
                    self.reduce_window(simd, &image[lane..], window).store_slice(&mut outputs[lane..][..LANES]);
                }
            }
        }
    }

    #[inline(always)]
    fn reduce_window<S: Simd>(&self, simd: S, image: &[f32], window: &[usize]) -> f32x16<S> {
        let mut pooled_values = load_vector(simd, image, window[0]);
        for &offset in &window[1..] {
            pooled_values = if self.is_max {
                pooled_values.max(load_vector(simd, image, offset))
            } else {
                pooled_values + load_vector(simd, image, offset)
            };
        }
        if self.is_max { pooled_values } else { pooled_values * (window.len() as f32).recip() }
    }

    #[inline(always)]
    fn backward<S: Simd>(&self, simd: S, images: &[f32], gradient: &[f32], sums: &mut [f32]) {
        let pitch = self.input.pitch;
        let image_length = self.input.element_count();
        let zero = f32x16::splat(simd, 0.0);
        let gradients = gradient.chunks(self.windows.len() * pitch);
        for ((image, sums), gradient) in images.chunks(image_length).zip(sums.chunks_mut(image_length)).zip(gradients) {
            for (window, gradient) in self.windows.iter().zip(gradient.chunks(pitch)) {
                for lane in (0..pitch).step_by(LANES) {
                    let image = &image[lane..];
                    let sums = &mut sums[lane..];
                    let mut remaining = load_vector(simd, gradient, lane);
                    let maximum = if self.is_max { self.reduce_window(simd, image, window) } else { zero };
                    let mut input_gradient = remaining * (window.len() as f32).recip();
                    for &offset in window {
                        // If several inputs equal the maximum, the first receives the whole gradient.
                        if self.is_max {
                            input_gradient = load_vector(simd, image, offset).simd_eq(maximum).select(remaining, zero);
                            remaining -= input_gradient;
                        }
                        (load_vector(simd, sums, offset) + input_gradient).store_slice(&mut sums[offset..][..LANES]);
                    }
                }
            }
        }
    }
}
