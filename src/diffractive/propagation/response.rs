//! A stack's response matrix, which maps an image's terms to the field at the detector points.

use faer::linalg::matmul::matmul;
use faer::linalg::solvers::DenseSolveCore;
use faer::{Accum, Mat, MatRef, Par};
use num_complex::Complex32;
use rayon::prelude::*;

use super::convolution::ConvolutionWorkspace;
use super::field::OpticalField;
use super::stack::MaskStack;
use crate::spec::grid::Grid;
use crate::spec::optical_setup::InputPlane;

/// The maximum number of entries in a response matrix.
const MAX_MATRIX_ENTRIES: usize = 1 << 28;
/// The approximate cost of propagating one point of a field across one gap, in matrix entries multiplied per image.
const ENTRIES_PER_PROPAGATED_POINT: usize = 200;

/// A matrix with one column per term, which holds the real and imaginary part of the field at each detector point.
pub(crate) struct ResponseMatrix(Mat<f32>);

/// The real parts of the images' terms and, for a complex encoding, the imaginary parts. Each has one column per image.
pub(crate) struct TermMatrices(Vec<Mat<f32>>);

impl ResponseMatrix {
    /// Returns whether the matrix fits in memory, and building it in `pass_count` passes and multiplying `image_count`
    /// images by it is faster than one pass per image.
    pub(crate) fn is_faster_than_propagation(
        stack: &MaskStack,
        term_grid: Grid,
        pass_count: usize,
        image_count: usize,
    ) -> bool {
        let (entry_count, pass_cost) = (
            2 * stack.detector_point_count() * term_grid.pixel_count(),
            stack.grid().pixel_count() * (stack.masks.len() + 1),
        );
        entry_count <= MAX_MATRIX_ENTRIES
            && pass_count * pass_cost + image_count * (entry_count / ENTRIES_PER_PROPAGATED_POINT)
                < image_count * pass_cost
    }

    /// Builds the matrix column by column, with one forward pass per term.
    pub(crate) fn from_forward_passes(stack: &MaskStack, term_grid: Grid) -> Self {
        let allocate_scratch = || (OpticalField::zeros(stack.grid()), ConvolutionWorkspace::default());
        let columns = (0..term_grid.pixel_count()).into_par_iter().map_init(
            allocate_scratch,
            |(field, workspace), term_index| {
                let mut unit_terms = vec![Complex32::ZERO; term_grid.pixel_count()];
                unit_terms[term_index] = Complex32::ONE;
                stack.setup.input.write_input_field(&unit_terms, term_grid, stack.oversample(), field);
                stack.propagate_forward(field, workspace, |_, _| ());
                stack.sample_detector_points(field)
            },
        );
        Self(interleave_parts(&columns.collect::<Vec<_>>()))
    }

    /// Builds the matrix with one backward pass per detector point. Each point's list in `adjoint_fields`, unless it is
    /// empty, receives the adjoint field after each mask.
    pub(crate) fn from_backward_passes(
        stack: &MaskStack,
        term_grid: Grid,
        adjoint_fields: &mut [Vec<OpticalField>],
    ) -> Self {
        let allocate_scratch = || (OpticalField::zeros(stack.grid()), ConvolutionWorkspace::default());
        let rows = adjoint_fields.par_iter_mut().enumerate().map_init(
            allocate_scratch,
            |(field, workspace), (point_index, point_fields)| {
                stack.propagate_backward(
                    [(point_index, Complex32::ONE)],
                    field,
                    workspace,
                    |layer_index, adjoint_field| {
                        point_fields
                            .get_mut(layer_index)
                            .into_iter()
                            .for_each(|stored_field| stored_field.copy_from(adjoint_field));
                    },
                );
                stack.backpropagate_to_input(field, workspace);
                stack.setup.input.project_onto_terms(field, term_grid, stack.oversample())
            },
        );
        let rows: Vec<_> = rows.collect();
        Self(Mat::from_fn(2 * rows.len(), term_grid.pixel_count(), |row, term_index| {
            select_part(rows[row / 2][term_index], row % 2)
        }))
    }

    /// Returns, for each image, the field at each detector point.
    pub(crate) fn compute_detector_fields(&self, terms: &TermMatrices) -> impl Iterator<Item = Vec<Complex32>> {
        to_complex_columns(terms.0.iter().map(|part| multiply_matrices(self.0.as_ref(), part.as_ref())).collect())
    }
}

impl TermMatrices {
    /// Encodes the images in `pixels`, each on `image_grid`.
    pub(crate) fn new(input: &InputPlane, pixels: &[f32], image_grid: Grid) -> Self {
        let image_count = pixels.len() / image_grid.pixel_count();
        let mut parts = vec![
            Mat::zeros(input.term_grid(image_grid).pixel_count(), image_count);
            1 + usize::from(input.is_complex())
        ];
        for (sample_index, pixels) in pixels.chunks(image_grid.pixel_count()).enumerate() {
            let terms = input.encode_image(pixels, image_grid);
            for (part_index, matrix) in parts.iter_mut().enumerate() {
                matrix
                    .col_as_slice_mut(sample_index)
                    .iter_mut()
                    .zip(&terms)
                    .for_each(|(entry, &term)| *entry = select_part(term, part_index));
            }
        }
        Self(parts)
    }

    /// Returns, for each term and detector point, the sum over the images of the term times `weights[image][point]`.
    pub(crate) fn compute_weighted_sums(&self, weights: &[Vec<Complex32>]) -> Vec<Vec<Complex32>> {
        let weights = interleave_parts(weights);
        to_complex_columns(self.0.iter().map(|part| multiply_matrices(weights.as_ref(), part.transpose())).collect())
            .collect()
    }

    /// Returns (I + strength · M / v)⁻¹, where M is the real part of the terms' second moments and v is their mean
    /// variance. Returns `None` if the Cholesky factorisation fails.
    pub(crate) fn compute_whitening_matrix(&self, strength: f64) -> Option<Mat<f32>> {
        let (term_count, image_count) = self.0[0].shape();
        let moments = self
            .0
            .iter()
            .map(|part| multiply_matrices(part.as_ref(), part.transpose()))
            .reduce(|sum, next| sum + next)?;
        let square_row_sum = |row: faer::RowRef<'_, f32>| row.iter().copied().map(f64::from).sum::<f64>().powi(2);
        let squared_sums: f64 = self.0.iter().flat_map(|part| part.row_iter().map(square_row_sum)).sum();
        let power: f64 = (0..term_count).map(|term_index| f64::from(moments[(term_index, term_index)])).sum();
        let scale = strength * term_count as f64 / (power - squared_sums / image_count as f64).max(1e-3 * power);
        let regularised_matrix = Mat::from_fn(term_count, term_count, |a, b| {
            scale * f64::from(moments[(a, b)]) + f64::from(u8::from(a == b))
        });
        let inverse = regularised_matrix.llt(faer::Side::Lower).ok()?.inverse();
        Some(Mat::from_fn(term_count, term_count, |a, b| inverse[(a, b)] as f32))
    }
}

/// Multiplies `terms`, which is indexed by term and then by detector point, by a term-by-term `matrix`.
pub(crate) fn transform_terms(terms: &[Vec<Complex32>], matrix: &Mat<f32>) -> Vec<Vec<Complex32>> {
    to_complex_columns(vec![multiply_matrices(interleave_parts(terms).as_ref(), matrix.as_ref())]).collect()
}

/// Returns the real part of `value` for `part_index` 0, and otherwise the imaginary part.
fn select_part(value: Complex32, part_index: usize) -> f32 {
    if part_index == 0 { value.re } else { value.im }
}

/// Returns a real matrix whose rows alternate between the real and imaginary parts of `columns`.
fn interleave_parts(columns: &[Vec<Complex32>]) -> Mat<f32> {
    Mat::from_fn(2 * columns[0].len(), columns.len(), |row, column| select_part(columns[column][row / 2], row % 2))
}

/// Returns the columns of A + iB. `parts` holds A and, unless it is zero, B, in the form of [`interleave_parts`].
fn to_complex_columns(parts: Vec<Mat<f32>>) -> impl Iterator<Item = Vec<Complex32>> {
    (0..parts[0].ncols()).map(move |column| {
        let iter_pairs = |part_index: usize| parts[part_index].col_as_slice(column).as_chunks::<2>().0.iter();
        if parts.len() == 1 {
            iter_pairs(0).map(|&[re, im]| Complex32::new(re, im)).collect()
        } else {
            iter_pairs(0).zip(iter_pairs(1)).map(|([a, b], [c, d])| Complex32::new(a - d, b + c)).collect()
        }
    })
}

fn multiply_matrices(left: MatRef<'_, f32>, right: MatRef<'_, f32>) -> Mat<f32> {
    let mut product = Mat::zeros(left.nrows(), right.ncols());
    matmul(&mut product, Accum::Replace, left, right, 1.0, Par::Seq);
    product
}
