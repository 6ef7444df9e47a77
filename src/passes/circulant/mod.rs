//! Partitions each linear layer into circulant tiles for a butterfly core.
//!
//! The matrix of a dense layer, or of each tap of a convolution, is partitioned into K×K blocks from index 0. Assumes
//! that delays are electronic, and rejects a layer with a block that is not a circulant with a scale on each row.
//! Replaces each layer with `modulate`, `tiles`, `detect`, where every tile is a full circulant in bit-reversed order.

mod fit;

use rayon::prelude::*;

use self::fit::{CirculantFit, WeightBlock};
use super::tile::{DEFAULT_MODE_COUNT, LayerTiles, LayerWeights, NO_OPTICAL_LAYER_MESSAGE, accumulate_entry_count};
use crate::base::error::{Error, Result, ensure};
use crate::base::text::replace_control_characters;
use crate::ir::{Graph, NodeId, Op};
use crate::optics::core::MAX_MODES;
use crate::optics::cores::butterfly;

/// The maximum fit error of a block's row, relative to the row's norm. It admits weights rounded to 16-bit floats,
/// and is less than the quantisation error of the codes.
const RELATIVE_FIT_TOLERANCE: f64 = 1e-3;
/// A row with a smaller sum of squares has lost its precision to underflow, and is treated as zeros.
const MIN_ROW_SQUARED_NORM: f64 = 1e-64;
/// A narrow block can be a scaled circulant by chance, with entries that span many orders of magnitude. If its error
/// amplification exceeds this value, each of its columns gets a separate tile.
const MAX_ERROR_AMPLIFICATION: f64 = 4.0;

/// A linear layer, viewed as blocks of `block_size` × `block_size` weights for each tap.
#[derive(Clone, Copy)]
struct BlockedLayer<'a> {
    weights: LayerWeights<'a>,
    tap_count: usize,
    block_size: usize,
}

/// The sums of squares, over a layer, of its weights and of the residuals of its unscaled and scaled circulant fits.
#[derive(Default, Clone, Copy)]
struct CirculantFitErrors {
    squared_norm: f64,
    unscaled_error: f64,
    scaled_error: f64,
}

/// Returns the smallest power of two that fits every layer's channels and outputs, limited to [`DEFAULT_MODE_COUNT`].
pub(crate) fn default_mode_count(graph: &Graph) -> usize {
    let dimensions = iter_layers(graph, 1).map(|(_, layer)| layer.channel_count().max(layer.weights.bias().len()));
    dimensions.max().unwrap_or(1).min(DEFAULT_MODE_COUNT).next_power_of_two()
}

/// Replaces every linear layer in `graph` with circulant tiles of `mode_count` × `mode_count` entries.
pub(crate) fn run(graph: &mut Graph, mode_count: usize) -> Result<()> {
    butterfly::validate_mode_count(mode_count)?;
    let mut entry_count = 0;
    iter_layers(graph, mode_count)
        .try_for_each(|(_, layer)| accumulate_entry_count(&mut entry_count, layer.max_tile_count(), mode_count))?;
    ensure!(entry_count > 0, "{NO_OPTICAL_LAYER_MESSAGE}");
    let lower_layer =
        |(node_id, layer): (NodeId, BlockedLayer<'_>)| Some((node_id, layer.build_tiles()?.into_ops(layer.weights)));
    let Some(lowered_layers) = iter_layers(graph, mode_count).map(lower_layer).collect::<Option<Vec<_>>>() else {
        return Err(build_non_circulant_error(graph, mode_count));
    };
    lowered_layers.into_iter().try_for_each(|(node_id, ops)| graph.expand_node(node_id, ops))
}

/// Returns the linear layers of `graph`, in execution order.
fn iter_layers(graph: &Graph, block_size: usize) -> impl Iterator<Item = (NodeId, BlockedLayer<'_>)> {
    graph.topological_order().into_iter().filter_map(move |node_id| {
        let tap_count = if let Op::Conv(conv) = &graph[node_id].op { conv.window.tap_count() } else { 1 };
        Some((node_id, BlockedLayer { weights: LayerWeights::from_op(&graph[node_id].op)?, tap_count, block_size }))
    })
}

/// Builds the error for a model that is not block-circulant. It gives the fit error of each failing layer, and suggests
/// another block size if one fits every layer.
fn build_non_circulant_error(graph: &Graph, mode_count: usize) -> Error {
    let format_percent = |fraction: f64| format!("{:.*}%", if fraction < 1e-3 { 4 } else { 2 }, 100.0 * fraction);
    let describe_layer = |(node_id, layer): (NodeId, BlockedLayer<'_>)| {
        let CirculantFitErrors { squared_norm, unscaled_error, scaled_error } = layer.compute_fit_errors();
        let [unscaled_error, scaled_error] =
            [unscaled_error, scaled_error].map(|squared_error| format_percent((squared_error / squared_norm).sqrt()));
        let name = replace_control_characters(&graph[node_id].name);
        format!("\n  layer `{name}` is {unscaled_error} from the nearest, or {scaled_error} with a scale on each row")
    };
    let layer_descriptions: String =
        iter_layers(graph, mode_count).filter(|(_, layer)| !layer.is_block_circulant()).map(describe_layer).collect();
    let candidate_sizes =
        (1..=MAX_MODES.ilog2()).rev().map(|exponent| 1 << exponent).filter(|&block_size| block_size != mode_count);
    // A block size above that of the largest layer cannot fit any further layer.
    let max_layer_size =
        iter_layers(graph, 1).map(|(_, layer)| layer.channel_count() + layer.weights.bias().len()).max().unwrap_or(1);
    let mut candidate_sizes = candidate_sizes.filter(|&block_size| block_size <= max_layer_size.next_power_of_two());
    let hint = match candidate_sizes
        .find(|&block_size| iter_layers(graph, block_size).all(|(_, layer)| layer.is_block_circulant()))
    {
        Some(block_size) => {
            format!("every layer is block-circulant in blocks of {block_size}: use --tile {block_size}. ")
        }
        None => String::new(),
    };
    let cause =
        format!("a butterfly needs layers that are block-circulant, here in blocks of {mode_count}×{mode_count}");
    Error::new(format!("{cause}:{layer_descriptions}")).hint(format!(
        "{hint}`train` with `mesh: butterfly` keeps layers block-circulant, and other core kinds accept any weights"
    ))
}

impl BlockedLayer<'_> {
    fn channel_count(&self) -> usize {
        self.weights.input_count() / self.tap_count
    }

    /// Returns the bands, which are the input indices that are modulated together: one per tap and block of channels.
    fn iter_bands(&self) -> impl IndexedParallelIterator<Item = Vec<usize>> {
        (0..self.channel_count().div_ceil(self.block_size) * self.tap_count).into_par_iter().map(|band_index| {
            let (first_channel, tap) = (band_index / self.tap_count * self.block_size, band_index % self.tap_count);
            (first_channel..self.channel_count().min(first_channel + self.block_size))
                .map(|channel| channel * self.tap_count + tap)
                .collect()
        })
    }

    /// Returns the first output index of each block that the inputs in `band` are connected to.
    fn iter_block_starts(&self, band: &[usize]) -> impl Iterator<Item = usize> + use<> {
        let [first_range, last_range] = [band[0], band[band.len() - 1]].map(|input| self.weights.output_range(input));
        (first_range.start - first_range.start % self.block_size..last_range.end).step_by(self.block_size)
    }

    /// Returns the number of tiles if no block is zero or split into columns.
    fn max_tile_count(&self) -> usize {
        self.iter_bands().map(|band| self.iter_block_starts(&band).count()).sum()
    }

    /// Returns the block with the inputs in `band` and the outputs from `first_output`, with underflowed rows set to 0.
    fn extract_block(&self, first_output: usize, band: &[usize]) -> WeightBlock {
        let columns: Vec<_> = band.iter().map(|&input| self.weights.get_column(input)).collect();
        let outputs = first_output..self.weights.bias().len().min(first_output + self.block_size);
        let mut entries: Vec<f64> =
            outputs.flat_map(|output| columns.iter().map(move |get_weight| get_weight(output))).collect();
        let has_underflowed =
            |row: &&mut [f64]| row.iter().map(|entry| entry * entry).sum::<f64>() < MIN_ROW_SQUARED_NORM;
        entries.chunks_mut(band.len()).filter(has_underflowed).for_each(|row| row.fill(0.0));
        WeightBlock { size: self.block_size, column_count: band.len(), entries }
    }

    /// Returns whether every block is a scaled circulant within [`RELATIVE_FIT_TOLERANCE`].
    fn is_block_circulant(&self) -> bool {
        self.iter_bands().all(|band| {
            self.iter_block_starts(&band)
                .all(|first_output| find_exact_fit(&self.extract_block(first_output, &band)).is_some())
        })
    }

    /// Sums the squared weights and the squared fit errors over all blocks.
    fn compute_fit_errors(&self) -> CirculantFitErrors {
        let measure_block = |block: WeightBlock| {
            let compute_squared_error = |fit: CirculantFit| {
                (0..block.row_count()).map(|row| block.compute_row_squared_error(&fit, row)).sum::<f64>()
            };
            let (squared_norm, unscaled_error) = (
                (0..block.row_count()).map(|row| block.compute_row_squared_norm(row)).sum(),
                compute_squared_error(block.fit_unscaled_circulant()),
            );
            CirculantFitErrors {
                squared_norm,
                unscaled_error,
                scaled_error: compute_squared_error(block.fit_scaled_circulant()).min(unscaled_error),
            }
        };
        let measure_band = |band: Vec<usize>| {
            Vec::from_iter(
                self.iter_block_starts(&band)
                    .map(|first_output| measure_block(self.extract_block(first_output, &band))),
            )
        };
        self.iter_bands().flat_map_iter(measure_band).collect::<Vec<_>>().iter().fold(
            CirculantFitErrors::default(),
            |sum, errors| CirculantFitErrors {
                squared_norm: sum.squared_norm + errors.squared_norm,
                unscaled_error: sum.unscaled_error + errors.unscaled_error,
                scaled_error: sum.scaled_error + errors.scaled_error,
            },
        )
    }

    /// Builds the layer's tiles, or returns `None` if a block is not a scaled circulant.
    fn build_tiles(&self) -> Option<LayerTiles> {
        let build_band_tiles = |band: Vec<usize>| {
            let mut tiles = LayerTiles::new(self.block_size);
            for first_output in self.iter_block_starts(&band) {
                let block = self.extract_block(first_output, &band);
                let fit = find_exact_fit(&block)?;
                if block.compute_error_amplification(&fit) > MAX_ERROR_AMPLIFICATION {
                    band.chunks(1).for_each(|single_input| {
                        push_circulant_tile(
                            &mut tiles,
                            first_output,
                            single_input,
                            self.extract_block(first_output, single_input).fit_scaled_circulant(),
                        )
                    });
                } else {
                    push_circulant_tile(&mut tiles, first_output, &band, fit);
                }
            }
            Some(tiles)
        };
        let mut tiles = LayerTiles::new(self.block_size);
        self.iter_bands()
            .map(build_band_tiles)
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .for_each(|band_tiles| tiles.append(band_tiles));
        Some(tiles)
    }
}

/// Returns the scaled circulant fit of `block` if every row is within [`RELATIVE_FIT_TOLERANCE`].
fn find_exact_fit(block: &WeightBlock) -> Option<CirculantFit> {
    let is_exact = |fit: &CirculantFit| {
        (0..block.row_count()).all(|row| {
            block.compute_row_squared_error(fit, row)
                <= RELATIVE_FIT_TOLERANCE.powi(2) * block.compute_row_squared_norm(row)
        })
    };
    Some(block.fit_scaled_circulant()).filter(is_exact)
}

/// Appends a tile whose outputs start at `first_output`, unless all of its entries are zero.
fn push_circulant_tile(
    tiles: &mut LayerTiles,
    first_output: usize,
    band: &[usize],
    CirculantFit { scales, first_column }: CirculantFit,
) {
    let (size, norm) = (first_column.len(), first_column.iter().map(|entry| entry * entry).sum::<f64>().sqrt());
    if norm == 0.0 {
        return;
    }
    let iter_reversed_indices = || (0..size).map(|mode| butterfly::reverse_bits(mode, size));
    for index in iter_reversed_indices() {
        let scale = scales.get(index).filter(|&&scale| scale != 0.0);
        tiles.rows.indices.push(scale.map(|_| (first_output + index) as u32));
        tiles.rows.gains.push(scale.map_or(0.0, |scale| scale * norm));
        tiles.columns.indices.push(band.get(index).map(|&input| input as u32));
        tiles.columns.gains.push((index < band.len()).into());
        tiles
            .matrices
            .values
            .extend(iter_reversed_indices().map(|column| first_column[(index + size - column) % size] / norm));
    }
}
