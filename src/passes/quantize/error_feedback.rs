//! Chooses a layer's codes with error feedback between tiles, using the statistics of its calibration inputs.
//!
//! With the input covariance written as U·Uᵀ, U upper triangular, a weight error Δ gives an output error of variance
//! ‖Δ·U‖². A tile's columns of Δ·U depend on its error and on the errors of earlier tiles, so it can cancel the earlier
//! errors where the inputs are correlated. The mean output error is compensated in the bias.

use std::ops::Range;

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Col, Mat, Par, Side};
use rayon::prelude::*;

use super::layer::{LayerCodes, LayerQuantizer};
use super::objective::AdjointFields;
use super::search::TileCodes;
use crate::ir::ModeAssignments;
use crate::optics::BeamMatrix;

/// The maximum number of inputs across which errors propagate, which keeps time and memory linear in the layer size.
const MAX_PANEL_INPUTS: usize = 1024;
/// The fraction of the mean variance that is added to each variance, because inputs that are constant in the
/// calibration data may vary in other data.
const MIN_DAMPING: f64 = 0.003;
/// Additional damping for small samples: this value times the ratio of the input count to the vector count.
const SMALL_SAMPLE_DAMPING: f64 = 0.05;
/// The number of vectors that are accumulated in one matrix product.
const VECTORS_PER_BATCH: usize = 128;

/// Consecutive bands of tiles that feed the same outputs. A band's tiles all take the same inputs.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TilePanel {
    tile_range: Range<usize>,
    tiles_per_band: usize,
    /// The input index of each used mode of each band, in order.
    input_indices: Vec<u32>,
}

/// The accumulated first and second moments of a panel's input vectors.
#[derive(Debug, Clone)]
pub struct InputMoments {
    panel: TilePanel,
    vector_count: usize,
    sums: Col<f64>,
    /// The lower triangle of the sum of the vectors' outer products.
    outer_product_sums: Mat<f64>,
    /// The concatenated vectors that are not yet included in the sums.
    pending_vectors: Vec<f64>,
}

impl TilePanel {
    /// Partitions a layer's tiles into panels of at most [`MAX_PANEL_INPUTS`] inputs.
    pub(crate) fn partition_tiles(columns: &ModeAssignments, rows: &ModeAssignments) -> Vec<Self> {
        let get_outputs = |first_tile: usize, tile_count: usize| {
            &rows.indices[first_tile * rows.mode_count..][..tile_count * rows.mode_count]
        };
        let (tile_indices, mut panels): (Vec<usize>, Vec<Self>) = ((0..columns.tile_count()).collect(), Vec::new());
        for band in tile_indices.chunk_by(|&a, &b| columns.tile(a).0 == columns.tile(b).0) {
            let (first_tile, inputs) = (band[0], columns.tile(band[0]).0.iter().flatten().copied());
            match panels.last_mut() {
                Some(last_panel)
                    if get_outputs(last_panel.tile_range.start, last_panel.tiles_per_band)
                        == get_outputs(first_tile, band.len())
                        && last_panel.input_indices.len() + columns.mode_count <= MAX_PANEL_INPUTS =>
                {
                    last_panel.tile_range.end += band.len();
                    last_panel.input_indices.extend(inputs);
                }
                _ => panels.push(Self {
                    tile_range: first_tile..first_tile + band.len(),
                    tiles_per_band: band.len(),
                    input_indices: inputs.collect(),
                }),
            }
        }
        panels
    }
}

impl InputMoments {
    pub(crate) fn new(panel: TilePanel) -> Self {
        let input_count = panel.input_indices.len();
        Self {
            panel,
            vector_count: 0,
            sums: Col::zeros(input_count),
            outer_product_sums: Mat::zeros(input_count, input_count),
            pending_vectors: Vec::new(),
        }
    }

    /// Accumulates the panel's entries of `vector`, a complete input vector of the layer.
    pub(crate) fn add_vector(&mut self, vector: &[f32]) {
        self.pending_vectors.extend(self.panel.input_indices.iter().map(|&input| f64::from(vector[input as usize])));
        self.vector_count += 1;
        if self.vector_count.is_multiple_of(VECTORS_PER_BATCH) {
            self.flush_pending_vectors();
        }
    }

    /// Adds the pending vectors to the sums and clears them.
    fn flush_pending_vectors(&mut self) {
        let input_count = self.panel.input_indices.len();
        let vectors = faer::MatRef::from_column_major_slice(
            &self.pending_vectors,
            input_count,
            self.pending_vectors.len() / input_count.max(1),
        );
        vectors.col_iter().for_each(|vector| self.sums += vector);
        let (lower, rectangular) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
        matmul(
            self.outer_product_sums.as_mut(),
            lower,
            Accum::Add,
            vectors,
            rectangular,
            vectors.transpose(),
            rectangular,
            1.0,
            Par::Seq,
        );
        self.pending_vectors.clear();
    }

    /// Returns the mean and the upper triangular factor U of the damped covariance. The column `gains` scale the inputs
    /// to the DAC range, in which the damping is uniform.
    fn factor_covariance(mut self, gains: &[f64]) -> (Col<f64>, Mat<f64>) {
        self.flush_pending_vectors();
        let (input_count, vector_count) = (gains.len(), self.vector_count.max(1) as f64);
        let mean = &self.sums / vector_count;
        let get_covariance =
            |i: usize, j: usize| self.outer_product_sums[(i.max(j), i.min(j))] / vector_count - mean[i] * mean[j];
        let compute_weighted_mean = |get_value: &dyn Fn(usize) -> f64| {
            (0..input_count).map(|k| get_value(k) * gains[k] * gains[k]).sum::<f64>() / input_count as f64
        };
        let variance =
            compute_weighted_mean(&|k| get_covariance(k, k)).max(1e-6 * compute_weighted_mean(&|k| mean[k] * mean[k]));
        let damping = (MIN_DAMPING + SMALL_SAMPLE_DAMPING * input_count as f64 / vector_count) * variance;
        let reverse_index = |k: usize| input_count - 1 - k;
        let get_damped_covariance =
            |i: usize, j: usize| get_covariance(i, j) + if i == j { damping / (gains[i] * gains[i]) } else { 0.0 };
        // Reversing the Cholesky factor of the reversed matrix gives an upper triangular factor. If all inputs are 0,
        // the factorisation fails and a diagonal matrix is used.
        let upper_factor = match Mat::from_fn(input_count, input_count, |i, j| {
            get_damped_covariance(reverse_index(i), reverse_index(j))
        })
        .llt(Side::Lower)
        {
            Ok(factors) => Mat::from_fn(input_count, input_count, |i, j| {
                if i <= j { factors.L()[(reverse_index(i), reverse_index(j))] } else { 0.0 }
            }),
            Err(_) => Mat::from_fn(input_count, input_count, |i, j| if i == j { gains[i].recip() } else { 0.0 }),
        };
        (mean, upper_factor)
    }
}

/// Chooses the codes, row gains and bias shifts of `layer`, given the input `moments` of each of its panels.
pub(super) fn choose_codes(layer: &LayerQuantizer<'_>, moments: &[InputMoments]) -> LayerCodes {
    let strip_results = moments.par_iter().flat_map(|moments| {
        let TilePanel { tile_range, tiles_per_band, .. } = moments.panel.clone();
        let gains: Vec<f64> = tile_range
            .clone()
            .step_by(tiles_per_band)
            .flat_map(|tile_index| list_used_modes(layer.columns, tile_index))
            .map(|(_, gain)| gain)
            .collect();
        let (mean, upper_factor) = moments.clone().factor_covariance(&gains);
        (0..tiles_per_band).into_par_iter().with_max_len(1).map(move |index_in_band| {
            choose_strip_codes(
                layer,
                tile_range.clone().skip(index_in_band).step_by(tiles_per_band),
                &mean,
                &upper_factor,
            )
        })
    });
    let (mut layer_codes, mode_count) = (layer.allocate_codes(), layer.rows.mode_count);
    for (tile_index, tile_codes, shifts) in strip_results.collect::<Vec<_>>().into_iter().flatten() {
        let heater_count = layer_codes.codes.width;
        tile_codes.write_codes_and_gains(
            &mut layer_codes.codes.values[tile_index * heater_count..][..heater_count],
            &mut layer_codes.row_gains[tile_index * mode_count..][..mode_count],
        );
        for (output, shift) in layer
            .rows
            .tile(tile_index)
            .0
            .iter()
            .zip(shifts.iter())
            .filter_map(|(output, shift)| Some(((*output)?, shift)))
        {
            layer_codes.bias_shifts[output as usize] += shift;
        }
    }
    layer_codes
}

/// Returns each used mode of tile `tile_index` with its gain.
fn list_used_modes(assignments: &ModeAssignments, tile_index: usize) -> Vec<(usize, f64)> {
    let (indices, gains) = assignments.tile(tile_index);
    (0..assignments.mode_count).filter(|&mode| indices[mode].is_some()).map(|mode| (mode, gains[mode])).collect()
}

/// Chooses codes for a strip: the tiles of a panel that feed one set of outputs. Each tile compensates for the errors
/// of the tiles before it. Returns each tile's index, its codes and the bias shift of each of its rows.
fn choose_strip_codes(
    layer: &LayerQuantizer<'_>,
    tile_indices: impl Iterator<Item = usize>,
    mean: &Col<f64>,
    upper_factor: &Mat<f64>,
) -> Vec<(usize, TileCodes, Col<f64>)> {
    let (mode_count, mut next_input, mut adjoint_fields) = (layer.rows.mode_count, 0, AdjointFields::default());
    let mut accumulated_error = Mat::<f64>::zeros(mode_count, upper_factor.ncols());
    let choose_tile_codes = |tile_index| {
        let (columns, row_gains) = (list_used_modes(layer.columns, tile_index), layer.rows.tile(tile_index).1);
        let (tile_inputs, later_inputs) =
            (next_input..next_input + columns.len(), next_input + columns.len()..upper_factor.ncols());
        next_input = tile_inputs.end;
        let to_layer_weights = |matrix: &[f64], factors: &[f64]| {
            Mat::from_fn(mode_count, columns.len(), |i, j| {
                row_gains[i] * factors[i] * matrix[i * mode_count + columns[j].0] * columns[j].1
            })
        };
        let (target_weights, diagonal_block) = (
            to_layer_weights(&layer.compute_target_matrix(tile_index), &vec![1.0; mode_count]),
            upper_factor.get(tile_inputs.clone(), tile_inputs.clone()),
        );
        let mut beams = Mat::<f64>::zeros(mode_count, mode_count);
        for (position, &(mode, gain)) in columns.iter().enumerate() {
            beams.get_mut(mode, ..columns.len()).copy_from(diagonal_block.row(position) * gain);
        }
        let (target, scale) = (
            &target_weights * diagonal_block + accumulated_error.get(.., tile_inputs.clone()),
            beams.norm_max().max(f64::MIN_POSITIVE),
        );
        let compute_target_entry = |(i, j): (usize, usize)| {
            if j < columns.len() && row_gains[i] != 0.0 { target[(i, j)] / row_gains[i] / scale } else { 0.0 }
        };
        let target =
            (0..mode_count * mode_count).map(|k| compute_target_entry((k / mode_count, k % mode_count))).collect();
        let objective = layer.build_objective(
            tile_index,
            BeamMatrix::new(mode_count, mode_count, |mode, beam| (beams[(mode, beam)] / scale).into()),
            target,
        );

        let tile_codes = layer.search_tile_codes(tile_index, &objective, None, &mut adjoint_fields);
        let error = target_weights
            - to_layer_weights(
                &layer.get_core_model(tile_index).compute_detected_matrix(&tile_codes.codes),
                &tile_codes.gain_factors,
            );
        let mut later_error = accumulated_error.get_mut(.., later_inputs.clone());
        later_error += &error * upper_factor.get(tile_inputs.clone(), later_inputs);
        (tile_index, tile_codes, error * mean.get(tile_inputs))
    };
    tile_indices.map(choose_tile_codes).collect()
}
