//! Complex amplitudes on a plane, in a memory layout for SIMD instructions.

use fearless_simd::{Level, dispatch};
use num_complex::Complex32;

use crate::spec::grid::Grid;

pub(super) const LANE_COUNT: usize = 16;

/// A complex field, stored as strips of 16 columns, each from top to bottom, so that a column transform processes a
/// whole strip at once. The lanes past the last column are zero.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct OpticalField {
    grid: Grid,
    pub(super) cells: Vec<ComplexLanes>,
}

/// Sixteen complex numbers in memory, with separate real and imaginary parts.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C, align(64))]
pub(super) struct ComplexLanes {
    pub(crate) re: [f32; LANE_COUNT],
    pub(crate) im: [f32; LANE_COUNT],
}

impl OpticalField {
    /// Returns a field that is zero everywhere.
    pub(crate) fn zeros(grid: Grid) -> Self {
        Self { grid, cells: vec![ComplexLanes::default(); grid.rows * grid.columns.div_ceil(LANE_COUNT)] }
    }

    /// Builds a field from a function of the row and column.
    pub(crate) fn from_fn(grid: Grid, mut compute_value: impl FnMut(usize, usize) -> Complex32) -> Self {
        let mut field = Self::zeros(grid);
        grid.iter_positions().for_each(|(row, column)| field.set(row, column, compute_value(row, column)));
        field
    }

    pub(crate) fn grid(&self) -> Grid {
        self.grid
    }

    #[inline]
    pub(crate) fn get(&self, row: usize, column: usize) -> Complex32 {
        let cell = &self.cells[column / LANE_COUNT * self.grid.rows + row];
        Complex32::new(cell.re[column % LANE_COUNT], cell.im[column % LANE_COUNT])
    }

    #[inline]
    pub(crate) fn set(&mut self, row: usize, column: usize, value: Complex32) {
        let cell = &mut self.cells[column / LANE_COUNT * self.grid.rows + row];
        (cell.re[column % LANE_COUNT], cell.im[column % LANE_COUNT]) = (value.re, value.im);
    }

    pub(crate) fn clear(&mut self) {
        self.cells.fill(ComplexLanes::default());
    }

    /// Returns the sum of |value|² over all pixels.
    pub(crate) fn total_power(&self) -> f64 {
        self.cells
            .iter()
            .map(|cell| f64::from(cell.re.iter().chain(&cell.im).map(|part| part * part).sum::<f32>()))
            .sum()
    }

    /// self ← self · other, pixel by pixel.
    pub(crate) fn multiply(&mut self, other: &Self) {
        self.update_pixels(other, other, |value, other, _| value * other);
    }

    /// self ← self + weight · other.
    pub(crate) fn add_scaled(&mut self, weight: Complex32, other: &Self) {
        self.update_pixels(other, other, |value, other, _| value + weight * other);
    }

    /// self ← self + weight · a · b, pixel by pixel.
    pub(crate) fn add_weighted_product(&mut self, weight: Complex32, a: &Self, b: &Self) {
        self.update_pixels(a, b, |value, a, b| value + weight * (a * b));
    }

    /// Copies the values of `other` without allocating.
    pub(crate) fn copy_from(&mut self, other: &Self) {
        self.cells.copy_from_slice(&other.cells);
    }

    /// Returns the field translated by a fractional number of rows and columns, with bilinear interpolation.
    /// Translation by the opposite offset is the transpose of this operation.
    pub(crate) fn translated(&self, [row_shift, column_shift]: [f64; 2]) -> Self {
        let split_shift = |shift: f64| {
            let (integer_part, fraction) = (shift.floor(), (shift - shift.floor()) as f32);
            [(integer_part as isize, 1.0 - fraction), ((integer_part as isize).saturating_add(1), fraction)]
        };
        let (row_taps, column_taps) = (split_shift(row_shift), split_shift(column_shift));
        Self::from_fn(self.grid, |row, column| {
            let mut sum = Complex32::ZERO;
            for (row_shift, row_weight) in row_taps {
                for (column_shift, column_weight) in column_taps {
                    let (row, column) =
                        (row.wrapping_sub(row_shift as usize), column.wrapping_sub(column_shift as usize));
                    if row < self.grid.rows && column < self.grid.columns {
                        sum += self.get(row, column) * (row_weight * column_weight);
                    }
                }
            }
            sum
        })
    }

    /// Sets each pixel to `operation` of its own value and those of `a` and `b`.
    #[inline(always)]
    fn update_pixels(&mut self, a: &Self, b: &Self, operation: impl Fn(Complex32, Complex32, Complex32) -> Complex32) {
        assert!(self.grid == a.grid && self.grid == b.grid, "fields on different grids");
        dispatch!(Level::new(), _simd => {
            for ((output, a), b) in self.cells.iter_mut().zip(&a.cells).zip(&b.cells) {
                let (previous, a, b) = (*output, *a, *b);
                for lane in 0..LANE_COUNT {
                    let read_lane = |cell: &ComplexLanes| Complex32::new(cell.re[lane], cell.im[lane]);
                    let value = operation(read_lane(&previous), read_lane(&a), read_lane(&b));
                    (output.re[lane], output.im[lane]) = (value.re, value.im);
                }
            }
        });
    }
}
