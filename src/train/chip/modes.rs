//! The parameterisations of a layer's weight matrix: the weights, each tile's U, Σ and V, a core's phases, or
//! circulant blocks.

mod phase;
mod usv;

use std::borrow::Cow;
use std::sync::Arc;

use faer::Mat;
use fastrand::Rng;

use super::plan::Linear;
use crate::base::error::Result;
use crate::base::random::sample_normal;
use crate::optics::Core;

#[derive(Clone)]
pub(crate) enum Mode {
    Weight,
    /// Circulant blocks of this size.
    Circulant(usize),
    /// Tiles of this size, whose factors U and V stay orthogonal.
    Usv(usize),
    /// A tile is a gain times the real part of this core's transfer matrix.
    Phase(Arc<Core>),
}

/// A mode applied to one layer.
pub(crate) struct Parameterisation {
    mode: Mode,
    linear: Linear,
    tile_count: usize,
    /// For each weight that is not padding, its index in the weight matrix and its index in the tiles' entries.
    index_pairs: Vec<[u32; 2]>,
}

impl Parameterisation {
    pub(crate) fn new(mode: &Mode, linear: &Linear) -> Self {
        let size = match mode {
            Mode::Weight => {
                return Self { mode: Mode::Weight, linear: linear.clone(), tile_count: 0, index_pairs: Vec::new() };
            }
            Mode::Circulant(size) | Mode::Usv(size) => *size,
            Mode::Phase(core) => core.mode_count(),
        };
        let row_count = linear.row_count();
        let input_channels = linear.input.channels;
        let output_count = linear.output.channels;
        let is_circulant = matches!(mode, Mode::Circulant(_));
        // A convolution is block-circulant for each tap, and a dense layer in the order of its flattened input.
        let find_input_index = |row: usize| match (linear.is_dense, is_circulant) {
            (true, _) => linear.onnx_input_index(row),
            (false, true) => row / input_channels * input_channels.next_multiple_of(size) + row % input_channels,
            (false, false) => row,
        };
        let build_pair = |row: usize, output: usize| {
            let input = find_input_index(row);
            let tile = input / size * output_count.div_ceil(size) + output / size;
            let (i, j) = (output % size, input % size);
            let entry = if is_circulant { tile * size + (size + i - j) % size } else { (tile * size + i) * size + j };
            [(row * linear.output.pitch + output) as u32, entry as u32]
        };
        let index_pairs =
            (0..row_count * output_count).map(|index| build_pair(index / output_count, index % output_count)).collect();
        let tile_count = (find_input_index(row_count - 1) / size + 1) * output_count.div_ceil(size);
        Self { mode: mode.clone(), linear: linear.clone(), tile_count, index_pairs }
    }

    pub(crate) fn padded_parameter_count(&self) -> usize {
        match &self.mode {
            Mode::Weight => self.linear.entry_count(),
            Mode::Circulant(size) => self.tile_count * size,
            Mode::Usv(size) => self.tile_count * (2 * size + 1) * size,
            Mode::Phase(core) => self.tile_count * phase::count_tile_parameters(core),
        }
    }

    /// The number of parameters, without the weights of padding channels.
    pub(crate) fn parameter_count(&self) -> usize {
        match self.mode {
            Mode::Weight => self.linear.row_count() * self.linear.output.channels,
            _ => self.padded_parameter_count(),
        }
    }

    /// Returns parameters whose weights have a variance of 2 / fan-in (He et al., ICCV 2015).
    pub(crate) fn initialise_parameters(&self, rng: &mut Rng) -> Result<Vec<f32>> {
        let deviation = (2.0 / self.linear.row_count() as f64).sqrt();
        let indices = 0..self.padded_parameter_count();
        let parameters = match &self.mode {
            Mode::Weight => {
                let is_padding = |index: usize| index % self.linear.output.pitch >= self.linear.output.channels;
                indices.map(|index| if is_padding(index) { 0.0 } else { deviation * sample_normal(rng) }).collect()
            }
            Mode::Circulant(_) => indices.map(|_| deviation * sample_normal(rng)).collect(),
            Mode::Usv(size) => usv::initialise_parameters(*size, self.tile_count, deviation, rng),
            Mode::Phase(core) => phase::initialise_parameters(core, self.tile_count, deviation, rng)?,
        };
        Ok(parameters.into_iter().map(|parameter| parameter as f32).collect())
    }

    /// Returns the weight matrix, in the layout that [`Linear`] describes.
    pub(crate) fn compute_weights<'p>(&self, parameters: &'p [f32]) -> Cow<'p, [f32]> {
        let tiles: Cow<'_, [f32]> = match &self.mode {
            Mode::Weight => return parameters.into(),
            Mode::Circulant(_) => parameters.into(),
            Mode::Usv(size) => usv::compute_tiles(*size, parameters).into(),
            Mode::Phase(core) => phase::compute_tiles(core, parameters).into(),
        };
        let mut weights = vec![0.0; self.linear.entry_count()];
        self.index_pairs.iter().for_each(|&[weight, entry]| weights[weight as usize] = tiles[entry as usize]);
        weights.into()
    }

    /// Converts the gradient of the weight matrix to the gradient of `parameters`.
    pub(crate) fn backpropagate(&self, parameters: &[f32], weight_gradient: Vec<f32>) -> Vec<f32> {
        let scatter_gradient = |entries_per_tile: usize| {
            let mut tile_gradient = vec![0.0; self.tile_count * entries_per_tile];
            for &[weight, entry] in &self.index_pairs {
                tile_gradient[entry as usize] += weight_gradient[weight as usize];
            }
            tile_gradient
        };
        match &self.mode {
            Mode::Weight => weight_gradient,
            Mode::Circulant(size) => scatter_gradient(*size),
            Mode::Usv(size) => usv::backpropagate(*size, parameters, &scatter_gradient(size.pow(2))),
            Mode::Phase(core) => phase::backpropagate(core, parameters, &scatter_gradient(core.mode_count().pow(2))),
        }
    }

    /// Multiplies the weight matrix by `decay_factor`, and makes U and V orthogonal again after an optimiser step.
    pub(crate) fn decay_and_project(&self, parameters: &mut [f32], decay_factor: f32) {
        let decay = |parameter: &mut f32| *parameter *= decay_factor;
        match &self.mode {
            Mode::Weight | Mode::Circulant(_) => parameters.iter_mut().for_each(decay),
            &Mode::Usv(size) => {
                let (factors, singular_values) = parameters.split_at_mut(2 * self.tile_count * size * size);
                usv::orthogonalise_factors(size, factors);
                singular_values.iter_mut().for_each(decay);
            }
            Mode::Phase(core) => {
                parameters.chunks_mut(phase::count_tile_parameters(core)).filter_map(<[_]>::last_mut).for_each(decay)
            }
        }
    }
}

fn sample_orthogonal_matrix(size: usize, rng: &mut Rng) -> Mat<f64> {
    let mut matrix = Mat::from_fn(size, size, |_, _| sample_normal(rng)).qr().compute_Q();
    // Random column signs remove the bias that Householder reflections give the diagonal.
    for column in matrix.col_iter_mut().filter(|_| rng.bool()) {
        column.iter_mut().for_each(|entry| *entry = -*entry);
    }
    matrix
}
