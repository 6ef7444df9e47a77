//! Convolves a field with a fixed kernel that is even along both axes.
//!
//! An open boundary needs transforms of twice the field's length, with half of the input zero and half of the output
//! unused. The even frequencies of such a transform are the unpadded transform, and the odd frequencies are the
//! transform of the field times a phase ramp of π. Each axis therefore takes two transforms of the field's own length,
//! which fit in cache.

use fearless_simd::{Level, Simd, dispatch};
use num_complex::Complex32;

use super::fft::{self, ComplexVector, Fft};
use super::field::{ComplexLanes, LANE_COUNT, OpticalField};
use crate::spec::grid::Grid;

/// An FFT convolution on a fixed grid. An even kernel is its own transpose, so it also backpropagates gradients.
#[derive(Debug)]
pub(crate) struct FftConvolution {
    grid: Grid,
    vertical_axis: AxisTransform,
    horizontal_axis: AxisTransform,
    /// The transfer function, ordered by row parity, band of 16 row frequencies, column parity and column frequency.
    transfer_function: Vec<ComplexLanes>,
    simd_level: Level,
}

/// Scratch buffers that are reused between convolutions.
#[derive(Debug, Default)]
pub(crate) struct ConvolutionWorkspace {
    /// Bands of 16 row frequencies, each from left to right.
    bands: Vec<ComplexLanes>,
    line: Vec<ComplexLanes>,
    sum: Vec<ComplexLanes>,
    result: Vec<ComplexLanes>,
}

/// The transform along one axis of the grid.
#[derive(Debug)]
struct AxisTransform {
    fft: Fft,
    length: usize,
    /// The phase ramps that multiply the field for its even frequencies and, unless the axis is periodic, its odd ones.
    phase_ramps: Vec<Vec<Complex32>>,
}

impl FftConvolution {
    /// Precomputes the transfer function of `kernel`, which maps a distance in rows and in columns to a value.
    /// If `is_periodic`, the kernel must have the period of `grid`.
    pub(crate) fn new(grid: Grid, is_periodic: bool, kernel: impl Fn(usize, usize) -> Complex32) -> Self {
        let (vertical_axis, horizontal_axis) =
            (AxisTransform::new(grid.rows, is_periodic), AxisTransform::new(grid.columns, is_periodic));
        let padded_grid = Grid { rows: vertical_axis.length, columns: horizontal_axis.length };
        let scale = 1.0
            / (padded_grid.pixel_count() * vertical_axis.phase_ramps.len() * horizontal_axis.phase_ramps.len()) as f32;
        let transfer_function = vec![
            ComplexLanes::default();
            vertical_axis.phase_ramps.len()
                * vertical_axis.band_count()
                * horizontal_axis.phase_ramps.len()
                * horizontal_axis.length
        ];
        let mut convolution =
            Self { grid, vertical_axis, horizontal_axis, transfer_function, simd_level: Level::new() };
        let mut workspace = ConvolutionWorkspace::default();
        for (row_parity, column_parity) in (Grid {
            rows: convolution.vertical_axis.phase_ramps.len(),
            columns: convolution.horizontal_axis.phase_ramps.len(),
        })
        .iter_positions()
        {
            let folded_kernel = OpticalField::from_fn(padded_grid, |row, column| {
                let mut sum = Complex32::ZERO;
                for (row_distance, row_sign) in convolution.vertical_axis.list_aliases(row, row_parity, grid.rows) {
                    for (column_distance, column_sign) in
                        convolution.horizontal_axis.list_aliases(column, column_parity, grid.columns)
                    {
                        sum += kernel(row_distance, column_distance) * (row_sign * column_sign);
                    }
                }
                sum * scale
            });
            dispatch!(convolution.simd_level, simd => {
                convolution.store_transfer_function(simd, &folded_kernel, row_parity, column_parity, &mut workspace)
            });
        }
        convolution
    }

    /// Convolves `field` in place.
    pub(crate) fn convolve_field(&self, field: &mut OpticalField, workspace: &mut ConvolutionWorkspace) {
        assert_eq!(field.grid(), self.grid, "the field is not on the convolution's grid");
        dispatch!(self.simd_level, simd => self.convolve_simd(simd, field, workspace));
    }

    /// Transforms `folded_kernel` and stores it as the transfer function's part for `row_parity` and `column_parity`.
    #[inline(always)]
    fn store_transfer_function<S: Simd>(
        &mut self,
        simd: S,
        folded_kernel: &OpticalField,
        row_parity: usize,
        column_parity: usize,
        workspace: &mut ConvolutionWorkspace,
    ) {
        let width = self.transform_columns(simd, folded_kernel, row_parity, workspace);
        let (length, parity_count) = (self.horizontal_axis.length, self.horizontal_axis.phase_ramps.len());
        for (band_index, band) in workspace.bands.chunks_exact(width).enumerate() {
            let line = &mut self.transfer_function[((row_parity * self.vertical_axis.band_count() + band_index)
                * parity_count
                + column_parity)
                * length..];
            self.horizontal_axis.transform_forward(simd, column_parity, &band[..length], &mut line[..length]);
        }
    }

    #[inline(always)]
    fn convolve_simd<S: Simd>(&self, simd: S, field: &mut OpticalField, workspace: &mut ConvolutionWorkspace) {
        let (Grid { rows: row_count, columns: column_count }, length) = (self.grid, self.horizontal_axis.length);
        workspace.result.resize(field.cells.len(), ComplexLanes::default());
        workspace.sum.resize(column_count, ComplexLanes::default());
        let mut transfer = self.transfer_function.chunks_exact(length);
        for row_parity in 0..self.vertical_axis.phase_ramps.len() {
            let width = self.transform_columns(simd, field, row_parity, workspace);
            for band in workspace.bands.chunks_exact_mut(width) {
                let line = &mut workspace.line[..length];
                for (column_parity, factors) in (0..self.horizontal_axis.phase_ramps.len()).zip(&mut transfer) {
                    self.horizontal_axis.transform_forward(simd, column_parity, &band[..column_count], line);
                    for (value, factor) in line.iter_mut().zip(factors) {
                        *value =
                            (ComplexVector::load(simd, value) * ComplexVector::load(simd, factor)).swapped().store();
                    }
                    self.horizontal_axis.transform_inverse(simd, column_parity, line, &mut workspace.sum);
                }
                band[..column_count].copy_from_slice(&workspace.sum);
            }
            // The real and imaginary parts stay swapped from the multiplication until the copy into `field`.
            for (strip_index, result) in workspace.result.chunks_exact_mut(row_count).enumerate() {
                for (band, block) in workspace.bands.chunks_exact(width).zip(workspace.line.as_chunks_mut().0) {
                    fft::transpose_block(simd, &band.as_chunks().0[strip_index], block);
                }
                self.vertical_axis.transform_inverse(
                    simd,
                    row_parity,
                    &mut workspace.line[..self.vertical_axis.length],
                    result,
                );
            }
        }
        for (cell, result) in field.cells.iter_mut().zip(&workspace.result) {
            *cell = ComplexVector::load(simd, result).swapped().store();
        }
    }

    /// Transforms the columns of `field` into `workspace.bands`, and returns the length of a band.
    #[inline(always)]
    fn transform_columns<S: Simd>(
        &self,
        simd: S,
        field: &OpticalField,
        parity: usize,
        workspace: &mut ConvolutionWorkspace,
    ) -> usize {
        let (width, height) =
            (field.grid().columns.next_multiple_of(LANE_COUNT), self.vertical_axis.band_count() * LANE_COUNT);
        workspace.bands.resize(self.vertical_axis.band_count() * width, ComplexLanes::default());
        workspace.line.resize(height.max(self.horizontal_axis.length), ComplexLanes::default());
        workspace.line[self.vertical_axis.length..height].fill(ComplexLanes::default());
        for (strip_index, strip) in field.cells.chunks_exact(field.grid().rows).enumerate() {
            self.vertical_axis.transform_forward(simd, parity, strip, &mut workspace.line[..self.vertical_axis.length]);
            for (band, block) in workspace.bands.chunks_exact_mut(width).zip(workspace.line.as_chunks().0) {
                fft::transpose_block(simd, block, &mut band.as_chunks_mut().0[strip_index]);
            }
        }
        width
    }
}

impl AxisTransform {
    fn new(size: usize, is_periodic: bool) -> Self {
        let length = fft::find_supported_length(size);
        let parity_count = if is_periodic && length == size { 1 } else { 2 };
        let phase_ramps = (0..parity_count)
            .map(|parity| (0..length).map(|index| fft::compute_root_of_unity(parity * index, 2 * length)).collect());
        Self { fft: Fft::new(length), length, phase_ramps: phase_ramps.collect() }
    }

    fn band_count(&self) -> usize {
        self.length.div_ceil(LANE_COUNT)
    }

    /// Returns the distances below `size` that alias to `index` of the unpadded transform, each with its sign.
    fn list_aliases(&self, index: usize, parity: usize, size: usize) -> impl Iterator<Item = (usize, f32)> {
        let candidates = [(index, 1.0), (self.length - index, if parity == 0 { 1.0 } else { -1.0 })];
        candidates.into_iter().take(self.phase_ramps.len()).filter(move |&(distance, _)| distance < size)
    }

    /// Computes the frequencies of `parity` (0 for even, 1 for odd) of the zero-padded `source` into `line`.
    #[inline(always)]
    fn transform_forward<S: Simd>(&self, simd: S, parity: usize, source: &[ComplexLanes], line: &mut [ComplexLanes]) {
        let (values, padding) = line.split_at_mut(source.len());
        if parity == 0 {
            values.copy_from_slice(source);
        } else {
            for ((value, source_value), &ramp) in values.iter_mut().zip(source).zip(&self.phase_ramps[parity]) {
                *value = (ComplexVector::load(simd, source_value) * ramp).store();
            }
        }
        padding.fill(ComplexLanes::default());
        self.fft.transform_forward(simd, line);
    }

    /// Inverts [`AxisTransform::transform_forward`] on values whose real and imaginary parts are swapped.
    /// Parity 0 overwrites `sum`, and parity 1 adds to it.
    #[inline(always)]
    fn transform_inverse<S: Simd>(&self, simd: S, parity: usize, line: &mut [ComplexLanes], sum: &mut [ComplexLanes]) {
        self.fft.transform_transposed(simd, line);
        if parity == 0 {
            sum.copy_from_slice(&line[..sum.len()]);
        } else {
            for ((sum, value), &ramp) in sum.iter_mut().zip(line).zip(&self.phase_ramps[parity]) {
                *sum = (ComplexVector::load(simd, sum) + ComplexVector::load(simd, value) * ramp).store();
            }
        }
    }
}
