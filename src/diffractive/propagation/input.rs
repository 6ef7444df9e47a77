//! Converts an image to the field at the stack's input plane.

use std::f32::consts::{PI, TAU};

use num_complex::Complex32;

use super::field::OpticalField;
use crate::spec::grid::Grid;
use crate::spec::optical_setup::{Encoding, InputPlane, Resize};

impl InputPlane {
    /// Returns the grid of an image's *terms*, the values in which the stack is linear. The terms are the encoded
    /// pixels before resizing if those are fewer and resizing commutes with encoding, and otherwise after resizing.
    pub(crate) fn term_grid(&self, image_grid: Grid) -> Grid {
        let commutes = self.encoding == Encoding::Amplitude || self.resize == Resize::Nearest;
        if commutes && image_grid.pixel_count() < self.size.pixel_count() { image_grid } else { self.size }
    }

    /// Returns an image's terms, on [`InputPlane::term_grid`].
    pub(crate) fn encode_image(&self, pixels: &[f32], image_grid: Grid) -> Vec<Complex32> {
        let encode_pixel = |value: f32| match self.encoding {
            Encoding::Amplitude => value.into(),
            Encoding::Intensity => value.max(0.0).sqrt().into(),
            Encoding::Phase => Complex32::cis(TAU * value),
            Encoding::HalfPhase => Complex32::cis(PI * value),
            Encoding::NegativePhase => Complex32::cis(-TAU * value),
            Encoding::NegativeHalfPhase => Complex32::cis(-PI * value),
        };
        self.resample_values(pixels, image_grid, self.term_grid(image_grid)).into_iter().map(encode_pixel).collect()
    }

    /// Overwrites `field` with the input field of `terms`. Its grid is `oversample` times finer than the masks'.
    pub(crate) fn write_input_field(
        &self,
        terms: &[Complex32],
        term_grid: Grid,
        oversample: usize,
        field: &mut OpticalField,
    ) {
        let (values, [top, left]) =
            (self.resample_values(terms, term_grid, self.size), self.compute_top_left(field, oversample));
        field.clear();
        for (row, values) in
            values.chunks(self.size.columns).flat_map(|row| std::iter::repeat_n(row, oversample)).enumerate()
        {
            for (column, &value) in values.iter().flat_map(|value| std::iter::repeat_n(value, oversample)).enumerate() {
                field.set(top + row, left + column, value);
            }
        }
    }

    /// Applies the transpose of [`InputPlane::write_input_field`]: returns, for each term, the sum over all pixels of
    /// that term's unit input field times `field`.
    pub(crate) fn project_onto_terms(
        &self,
        field: &OpticalField,
        term_grid: Grid,
        oversample: usize,
    ) -> Vec<Complex32> {
        let (mut terms, [top, left]) =
            (vec![Complex32::ZERO; term_grid.pixel_count()], self.compute_top_left(field, oversample));
        let oversample_taps = |source_size, target_size| {
            self.compute_interpolation_taps(source_size, target_size)
                .into_iter()
                .flat_map(|tap| std::iter::repeat_n(tap, oversample))
        };
        let column_taps: Vec<_> = oversample_taps(term_grid.columns, self.size.columns).collect();
        let mut row_terms = vec![Complex32::ZERO; term_grid.columns];
        for (row, (above, below, row_weight)) in oversample_taps(term_grid.rows, self.size.rows).enumerate() {
            row_terms.fill(Complex32::ZERO);
            for (column, &(first_column, second_column, column_weight)) in column_taps.iter().enumerate() {
                let value = field.get(top + row, left + column);
                row_terms[first_column] += value * (1.0 - column_weight);
                row_terms[second_column] += value * column_weight;
            }
            for (row, weight) in [(above, 1.0 - row_weight), (below, row_weight)] {
                terms[row * row_terms.len()..]
                    .iter_mut()
                    .zip(&row_terms)
                    .for_each(|(term, value)| *term += value * weight);
            }
        }
        terms
    }

    /// Returns the row and column in `field` of the image's top left pixel.
    fn compute_top_left(&self, field: &OpticalField, oversample: usize) -> [usize; 2] {
        let compute_margin = |field_size: usize, size: usize| (field_size / oversample - size) / 2 * oversample;
        [compute_margin(field.grid().rows, self.size.rows), compute_margin(field.grid().columns, self.size.columns)]
    }

    /// Resizes row-major `values` from `source_grid` to `target_grid`.
    fn resample_values<T>(&self, values: &[T], source_grid: Grid, target_grid: Grid) -> Vec<T>
    where
        T: Copy + std::ops::Add<Output = T> + std::ops::Mul<f32, Output = T>,
    {
        if source_grid == target_grid {
            return values.to_vec();
        }
        let (row_taps, column_taps) = (
            self.compute_interpolation_taps(source_grid.rows, target_grid.rows),
            self.compute_interpolation_taps(source_grid.columns, target_grid.columns),
        );
        let mut resampled_image = Vec::with_capacity(target_grid.pixel_count());
        for (above, below, row_weight) in row_taps {
            resampled_image.extend(column_taps.iter().map(|&(left, right, column_weight)| {
                let interpolate_row = |row: usize| {
                    values[row * source_grid.columns + left] * (1.0 - column_weight)
                        + values[row * source_grid.columns + right] * column_weight
                };
                interpolate_row(above) * (1.0 - row_weight) + interpolate_row(below) * row_weight
            }));
        }
        resampled_image
    }

    /// Returns, for each target index, the two neighbouring source indices and the weight of the second.
    fn compute_interpolation_taps(&self, source_size: usize, target_size: usize) -> Vec<(usize, usize, f32)> {
        let scale = source_size as f32 / target_size as f32;
        let to_source_position = |index: usize| match self.resize {
            Resize::Nearest => (index as f32 * scale).floor(),
            Resize::Bilinear => ((index as f32 + 0.5) * scale - 0.5).max(0.0),
        };
        (0..target_size)
            .map(to_source_position)
            .map(|position| {
                (
                    (position as usize).min(source_size - 1),
                    (position as usize + 1).min(source_size - 1),
                    position.fract(),
                )
            })
            .collect()
    }
}
