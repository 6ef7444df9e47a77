//! Free-space propagation between two planes, as a convolution kernel.
//!
//! Every propagator is converted to its exact kernel on the masks' grid, so one FFT convolution runs any of them on any
//! grid.

use std::f64::consts::{PI, TAU};

use faer::Mat;
use num_complex::{Complex32, Complex64};
use rayon::prelude::*;

use super::convolution::FftConvolution;
use crate::base::units::Length;
use crate::spec::grid::Grid;
use crate::spec::optical_setup::{Boundary, Propagator};

/// A flat pixel diffracts negligible power beyond this diffraction order.
const MAX_DIFFRACTION_ORDER: f64 = 4.0;
/// If the diffraction order at a pixel's own edge exceeds this value, the pixel is projected without diffraction.
const GEOMETRIC_LIMIT_ORDER: f64 = 200.0;
/// Four-point Gauss–Legendre nodes and weights on [0, 1].
const GAUSS_LEGENDRE_POINTS: [(f64, f64); 4] = [
    (0.069_431_844_202_973_7, 0.173_927_422_568_726_9),
    (0.330_009_478_207_571_9, 0.326_072_577_431_273_1),
    (0.669_990_521_792_428_1, 0.326_072_577_431_273_1),
    (0.930_568_155_797_026_3, 0.173_927_422_568_726_9),
];

/// The propagation model for the gaps between planes of one grid.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct PropagationModel {
    pub(crate) propagator: Propagator,
    pub(crate) boundary: Boundary,
    pub(crate) grid: Grid,
    pub(crate) pitch: Length,
    pub(crate) wavelength: Length,
}

impl PropagationModel {
    /// Builds the convolution that propagates a field across `gap`, which must be positive.
    pub(crate) fn build_convolution(&self, gap: Length) -> FftConvolution {
        // All lengths below are in pixels.
        let (z, wavelength, Grid { rows: row_count, columns: column_count }) =
            (gap / self.pitch, self.wavelength / self.pitch, self.grid);
        let kernel = match self.propagator {
            Propagator::Physical => compute_flat_pixel_kernel(self.grid, z, wavelength),
            Propagator::RayleighSommerfeld => Mat::from_fn(row_count, column_count, |y, x| {
                compute_impulse_response(x as f64, y as f64, z, wavelength)
            }),
            _ => self.compute_spectral_kernel(z, wavelength),
        };
        let is_periodic = self.boundary == Boundary::Periodic;
        FftConvolution::new(self.grid, is_periodic, |y, x| {
            let value =
                if is_periodic { kernel[(y.min(row_count - y), x.min(column_count - x))] } else { kernel[(y, x)] };
            Complex32::new(value.re as f32, value.im as f32)
        })
    }

    /// Returns the inverse Fourier transform of the propagator's transfer function. The function is even, so the
    /// transform is a cosine sum along each axis.
    fn compute_spectral_kernel(&self, z: f64, wavelength: f64) -> Mat<Complex64> {
        let window = self.grid.oversampled(if self.boundary == Boundary::Open { 2 } else { 1 });
        // Above this frequency, the phase changes by more than π between adjacent samples.
        let compute_band_limit = |size: usize| 1.0 / (wavelength * (2.0 * z / size as f64).hypot(1.0));
        let transfer = Mat::from_fn(window.rows / 2 + 1, window.columns / 2 + 1, |row, column| {
            let (fy, fx) = (row as f64 / window.rows as f64, column as f64 / window.columns as f64);
            let squared_frequency = fx * fx + fy * fy;
            match self.propagator {
                Propagator::Fresnel => Complex64::cis(TAU * z / wavelength - PI * wavelength * z * squared_frequency),
                Propagator::BandLimited
                    if fy > compute_band_limit(window.rows) || fx > compute_band_limit(window.columns) =>
                {
                    Complex64::ZERO
                }
                _ => (Complex64::I * TAU * z * Complex64::from(wavelength.powi(-2) - squared_frequency).sqrt()).exp(),
            }
        });
        let build_cosine_matrix = |size: usize, period: usize| {
            Mat::from_fn(size, period / 2 + 1, |position, k| {
                let multiplicity = if k == 0 || 2 * k == period { 1.0 } else { 2.0 };
                multiplicity * (TAU * (position * k % period) as f64 / period as f64).cos() / period as f64
            })
        };
        let (row_cosines, column_cosines) =
            (build_cosine_matrix(self.grid.rows, window.rows), build_cosine_matrix(self.grid.columns, window.columns));
        let transform_part = |select_part: fn(Complex64) -> f64| {
            &row_cosines
                * Mat::from_fn(transfer.nrows(), transfer.ncols(), |y, x| select_part(transfer[(y, x)]))
                * column_cosines.transpose()
        };
        let (re, im) = (transform_part(|value| value.re), transform_part(|value| value.im));
        Mat::from_fn(self.grid.rows, self.grid.columns, |y, x| Complex64::new(re[(y, x)], im[(y, x)]))
    }
}

/// The first Rayleigh–Sommerfeld kernel: (z / r²) · (1 / 2πr − i / λ) · e^(2πi·r / λ).
pub(super) fn compute_impulse_response(x: f64, y: f64, z: f64, wavelength: f64) -> Complex64 {
    let r = (x * x + y * y + z * z).sqrt();
    Complex64::new(1.0 / (TAU * r), -1.0 / wavelength) * Complex64::cis(TAU * (r / wavelength).fract()) * (z / (r * r))
}

/// Returns the kernel averaged over the source and target pixels, which weights it by a triangle function two pixels
/// wide. Each square between four pixel centres is integrated once, and contributes to each of those four pixels.
fn compute_flat_pixel_kernel(grid: Grid, z: f64, wavelength: f64) -> Mat<Complex64> {
    let mut kernel = Mat::zeros(grid.rows, grid.columns);
    if 1.0 / (wavelength * z.hypot(1.0)) > GEOMETRIC_LIMIT_ORDER || z < 1e-6 {
        kernel[(0, 0)] = Complex64::cis(TAU * (z / wavelength).fract());
        return kernel;
    }
    let is_significant = |y: usize, x: usize| {
        let (max_offset, r) = (y.max(x) as f64, ((x * x + y * y) as f64 + z * z).sqrt());
        max_offset < 3.0 || max_offset / (r * wavelength) < MAX_DIFFRACTION_ORDER
    };
    let integrate_square = |index: usize| {
        let (y, x, mut contributions) = (index / grid.columns, index % grid.columns, [[Complex64::ZERO; 2]; 2]);
        is_significant(y, x).then(|| {
            integrate_kernel([x as f64, y as f64], [1.0, 1.0], z, wavelength, &mut |u, v, value| {
                let (u, v) = (u - x as f64, v - y as f64);
                for (contributions, weight) in contributions.iter_mut().zip([1.0 - v, v]) {
                    contributions[0] += value * (weight * (1.0 - u));
                    contributions[1] += value * (weight * u);
                }
            });
            contributions
        })
    };
    let squares: Vec<_> = (0..grid.pixel_count()).into_par_iter().map(integrate_square).collect();
    // By symmetry, square -1 is the mirror image of square 0.
    let list_adjacent_squares =
        |coordinate: usize| [(coordinate, 0), if coordinate == 0 { (0, 0) } else { (coordinate - 1, 1) }];
    for (y, x) in grid.iter_positions() {
        let adjacent_squares =
            list_adjacent_squares(y).into_iter().flat_map(|row| list_adjacent_squares(x).map(|column| (row, column)));
        let contributions = adjacent_squares.map(|((y, corner_row), (x, corner_column))| {
            Some(squares[y * grid.columns + x].as_ref()?[corner_row][corner_column])
        });
        kernel[(y, x)] = contributions.sum::<Option<Complex64>>().unwrap_or_default();
    }
    kernel
}

/// Calls `accumulate` with each quadrature point of a rectangle and its weighted kernel value. Bisects the rectangle
/// where the kernel's phase or magnitude varies too fast.
fn integrate_kernel(
    corner: [f64; 2],
    size: [f64; 2],
    z: f64,
    wavelength: f64,
    accumulate: &mut impl FnMut(f64, f64, Complex64),
) {
    let r = (corner[0].powi(2) + corner[1].powi(2) + z * z).sqrt();
    let estimate_cycles = |axis: usize| size[axis] * ((corner[axis] + size[axis]) / r).min(1.0) / wavelength;
    if let Some(axis) = (0..2).find(|&axis| estimate_cycles(axis) > 0.6 || size[axis] > 0.7 * r) {
        let (mut half_size, mut second_corner) = (size, corner);
        half_size[axis] /= 2.0;
        second_corner[axis] += half_size[axis];
        integrate_kernel(corner, half_size, z, wavelength, accumulate);
        return integrate_kernel(second_corner, half_size, z, wavelength, accumulate);
    }
    for (v, y_weight) in GAUSS_LEGENDRE_POINTS {
        for (u, x_weight) in GAUSS_LEGENDRE_POINTS {
            let (x, y) = (corner[0] + u * size[0], corner[1] + v * size[1]);
            accumulate(x, y, compute_impulse_response(x, y, z, wavelength) * (y_weight * x_weight * size[0] * size[1]));
        }
    }
}
