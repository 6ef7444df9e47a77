//! The sliding window of a convolution or a pool.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::value_type::{MAX_ELEMENTS, count_elements};
use crate::base::error::{Result, ensure};

/// A sliding window over an image. Every pair is (vertical, horizontal). A one-dimensional window has height 1.
///
/// All methods other than [`Window::verify`] require a verified window.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// The image's size before padding.
    pub input: [usize; 2],
    /// The kernel size, as rows and columns.
    pub kernel: [usize; 2],
    /// The step between outputs, along each axis.
    pub strides: [usize; 2],
    /// The step between kernel taps, along each axis.
    pub dilations: [usize; 2],
    /// The padding above and to the left of the image.
    pub pads_before: [usize; 2],
    /// The padding below and to the right of the image.
    pub pads_after: [usize; 2],
}

impl Window {
    /// Creates a window with no padding, and with strides and dilations of 1.
    pub(crate) fn new(input: [usize; 2], kernel: [usize; 2]) -> Self {
        Self { input, kernel, strides: [1; 2], dilations: [1; 2], pads_before: [0; 2], pads_after: [0; 2] }
    }

    /// Checks that the kernel fits the padded image and that no size can overflow.
    pub(crate) fn verify(&self) -> Result<()> {
        let positive_sizes = [self.input, self.kernel, self.strides, self.dilations];
        ensure!(!positive_sizes.as_flattened().contains(&0), "sizes, strides and dilations must be at least 1");
        let mut sizes = positive_sizes.iter().chain([&self.pads_before, &self.pads_after]).flatten();
        let is_within_limit =
            sizes.all(|&size| size <= MAX_ELEMENTS) && count_elements(&self.padded_size()) <= MAX_ELEMENTS;
        ensure!(is_within_limit, "the window or its padded image is past the limit of {MAX_ELEMENTS} pixels");
        let ([span_height, span_width], [height, width]) = (self.span(), self.padded_size());
        ensure!(
            span_height <= height && span_width <= width,
            "the kernel spans {span_height}×{span_width} pixels but the padded image has only {height}×{width}"
        );
        Ok(())
    }

    /// The size of the image with its padding.
    pub(crate) fn padded_size(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.pads_before[axis] + self.input[axis] + self.pads_after[axis])
    }

    /// The number of pixels from the kernel's first tap to its last, inclusive.
    pub(crate) fn span(&self) -> [usize; 2] {
        [0, 1].map(|axis| (self.kernel[axis] - 1) * self.dilations[axis] + 1)
    }

    /// The size of the output image.
    pub(crate) fn output_size(&self) -> [usize; 2] {
        [0, 1].map(|axis| (self.padded_size()[axis] - self.span()[axis]) / self.strides[axis] + 1)
    }

    /// The number of taps in the kernel.
    pub(crate) fn tap_count(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// Returns the image index along `axis` that `tap` reads for the output `position`, or `None` in the padding.
    pub(crate) fn find_source_index(&self, axis: usize, position: usize, tap: usize) -> Option<usize> {
        let padded_index = position * self.strides[axis] + tap * self.dilations[axis];
        padded_index.checked_sub(self.pads_before[axis]).filter(|&index| index < self.input[axis])
    }

    /// Returns the output positions along `axis` at which `tap` reads the image and not the padding.
    pub(crate) fn find_unpadded_range(&self, axis: usize, tap: usize) -> Range<usize> {
        let find_first_position_from =
            |edge: usize| edge.saturating_sub(tap * self.dilations[axis]).div_ceil(self.strides[axis]);
        let end = find_first_position_from(self.pads_before[axis] + self.input[axis]).min(self.output_size()[axis]);
        find_first_position_from(self.pads_before[axis]).min(end)..end
    }

    /// Returns whether every window position is guaranteed to cover at least one image pixel.
    pub(super) fn always_overlaps_image(&self) -> bool {
        (0..2).all(|axis| {
            let can_skip_image = self.kernel[axis] > 1 && self.dilations[axis] > self.input[axis];
            self.pads_before[axis].max(self.pads_after[axis]) < self.span()[axis] && !can_skip_image
        })
    }

    /// Verifies the window, checks that `shape` is [channels, height, width] for it, and returns the channel count.
    pub(super) fn verify_and_count_channels(&self, shape: &[usize]) -> Result<usize> {
        self.verify()?;
        let [height, width] = self.input;
        ensure!(shape.get(1..) == Some(&self.input), "the op takes [channels, {height}, {width}], not {shape:?}");
        Ok(shape[0])
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {}×{}", self.kernel[0], self.kernel[1])?;
        for (name, [vertical, horizontal]) in [("stride", self.strides), ("dilation", self.dilations)] {
            if [vertical, horizontal] != [1, 1] {
                write!(f, ", {name} {vertical}×{horizontal}")?;
            }
        }
        if self.padded_size() != self.input {
            write!(f, ", pads {:?} {:?}", self.pads_before, self.pads_after)?;
        }
        Ok(())
    }
}
