//! Partitions each linear layer into K×K tiles.
//!
//! Assumes that convolutions are scheduled, and accepts any weights. Replaces the layer with `modulate`, `tiles`,
//! `detect`, where weight = row gain · tile entry · column gain, every used row of a tile is a unit vector, and no
//! mode is assigned to a row or column of zeros. Small groups of a convolution share tiles. After optical delay
//! lines, a tile takes all taps of each of its channels, in the order of the line's taps.

use std::ops::Range;

use faer::MatRef;
use rayon::prelude::*;

use crate::base::error::{Result, ensure};
use crate::ir::{Graph, ModeAssignments, Op, PerTile, Schedule};

/// The mode count of a core when the design specifies none and the model has a layer at least this large.
pub(crate) const DEFAULT_MODE_COUNT: usize = 16;

/// The maximum total number of entries in the tiles of a design, including padding.
pub(crate) const MAX_ENTRIES: usize = 1 << 28;

/// The error message for a model without a linear layer.
pub(crate) const NO_OPTICAL_LAYER_MESSAGE: &str =
    "the model has no dense or convolutional layer, so nothing would run optically";

/// A view of a linear layer as an outputs × inputs matrix, which is block-diagonal with one block per group.
#[derive(Clone, Copy)]
pub(crate) struct LayerWeights<'a> {
    /// The diagonal blocks, stacked vertically.
    blocks: MatRef<'a, f64>,
    group_count: usize,
    bias: &'a [f64],
}

/// Returns the smallest mode count that fits the largest layer in one tile, limited to [`DEFAULT_MODE_COUNT`].
pub(crate) fn default_mode_count(graph: &Graph) -> usize {
    let layers = graph.topological_order().into_iter().filter_map(|node_id| LayerWeights::from_op(&graph[node_id].op));
    layers.map(|layer| layer.input_count().max(layer.bias.len())).max().unwrap_or(1).min(DEFAULT_MODE_COUNT)
}

/// Returns how many of a core's `mode_count` modes complete delay lines of `tap_count` taps can feed.
pub(crate) fn delay_line_mode_count(mode_count: usize, tap_count: usize) -> usize {
    mode_count - mode_count % tap_count
}

/// Replaces every dense or convolutional layer in `graph` with tiles of `mode_count` × `mode_count` entries.
pub fn run(graph: &mut Graph, mode_count: usize) -> Result<()> {
    let mut entry_count = 0usize;
    for node_id in graph.topological_order() {
        let Some(weights) = LayerWeights::from_op(&graph[node_id].op) else { continue };
        let schedule = match &graph[graph.operands(node_id)[0]].op {
            Op::Delay(schedule) => Some(&**schedule),
            _ => None,
        };
        let optical_schedule = schedule.filter(|schedule| schedule.line.is_some());
        let band_width =
            optical_schedule.map_or(mode_count, |schedule| delay_line_mode_count(mode_count, schedule.delays.len()));
        ensure!(band_width > 0, "layer `{}` has more taps than the core's {mode_count} modes", graph[node_id].name);
        accumulate_entry_count(&mut entry_count, weights.max_tile_count(band_width, mode_count), mode_count)?;
        let input_bands = match (optical_schedule, schedule.map_or(1, |schedule| schedule.delays.len())) {
            (Some(optical_schedule), _) => build_delay_line_bands(weights, band_width, optical_schedule),
            (None, tap_count) if (weights.blocks.ncols() / tap_count).is_multiple_of(band_width) => {
                build_bands_by_tap(weights, band_width, tap_count)
            }
            (None, _) => build_bands(weights.compute_channel_norms(1), band_width),
        };
        let ops = build_tiles(weights, &input_bands, mode_count).into_ops(weights);
        graph.expand_node(node_id, ops)?;
    }
    ensure!(entry_count > 0, "{NO_OPTICAL_LAYER_MESSAGE}");
    Ok(())
}

/// Adds the entries of `tile_count` tiles to `entry_count`. Returns an error if the sum exceeds [`MAX_ENTRIES`].
pub(super) fn accumulate_entry_count(entry_count: &mut usize, tile_count: usize, mode_count: usize) -> Result<()> {
    *entry_count = entry_count.saturating_add(tile_count.saturating_mul(mode_count * mode_count));
    ensure!(*entry_count <= MAX_ENTRIES, "the model's tiles hold more than the limit of {MAX_ENTRIES} weights");
    Ok(())
}

impl<'a> LayerWeights<'a> {
    /// Returns the weights of a dense or convolutional `op`, or `None` for any other op.
    pub(crate) fn from_op(op: &'a Op) -> Option<Self> {
        match op {
            Op::Dense(dense) => Some(Self { blocks: dense.weights.as_ref(), group_count: 1, bias: &dense.bias }),
            Op::Conv(conv) => {
                Some(Self { blocks: conv.weights.as_ref(), group_count: conv.group_count, bias: &conv.bias })
            }
            _ => None,
        }
    }

    pub(crate) fn input_count(&self) -> usize {
        self.blocks.ncols() * self.group_count
    }

    /// Returns the number of tiles if no weight is zero and each tile takes `band_width` inputs.
    pub(crate) fn max_tile_count(&self, band_width: usize, mode_count: usize) -> usize {
        let count_band_tiles = |first_input: usize| {
            let last_input = (first_input + band_width).min(self.input_count()) - 1;
            (self.output_range(last_input).end - self.output_range(first_input).start).div_ceil(mode_count)
        };
        (0..self.input_count()).step_by(band_width).map(count_band_tiles).sum()
    }

    pub(super) fn bias(&self) -> &[f64] {
        self.bias
    }

    /// Returns the range of outputs in the same group as `input_index`.
    pub(super) fn output_range(&self, input_index: usize) -> Range<usize> {
        let (group_index, rows_per_group) = (input_index / self.blocks.ncols(), self.blocks.nrows() / self.group_count);
        group_index * rows_per_group..(group_index + 1) * rows_per_group
    }

    /// Returns a function that maps an output index to its weight for `input_index`.
    pub(super) fn get_column(self, input_index: usize) -> impl Fn(usize) -> f64 {
        let (outputs, column) = (self.output_range(input_index), self.blocks.col(input_index % self.blocks.ncols()));
        move |output| if outputs.contains(&output) { column[output] } else { 0.0 }
    }

    /// Returns the Euclidean norm of the weights of each channel, which is `tap_count` consecutive inputs.
    fn compute_channel_norms(self, tap_count: usize) -> Vec<f64> {
        let sum_squares =
            |input| self.output_range(input).map(self.get_column(input)).map(|weight| weight * weight).sum::<f64>();
        let compute_norm =
            |channel: usize| (channel * tap_count..(channel + 1) * tap_count).map(sum_squares).sum::<f64>().sqrt();
        (0..self.input_count() / tap_count).into_par_iter().with_min_len(64).map(compute_norm).collect()
    }
}

/// The inputs that are modulated together, as pairs of input index and column gain.
type InputBand = Vec<(usize, f64)>;

/// The tiles of one layer: their matrices, and the input and output assigned to each of their modes.
pub(super) struct LayerTiles {
    pub(crate) columns: ModeAssignments,
    pub(crate) matrices: PerTile<f64>,
    pub(crate) rows: ModeAssignments,
}

/// Builds bands for channels that fill tiles exactly. Each band takes one tap of `band_width` channels, so a pixel has
/// the same DAC codes at every tap.
fn build_bands_by_tap(weights: LayerWeights<'_>, band_width: usize, tap_count: usize) -> Vec<InputBand> {
    let select_tap =
        |band: &InputBand, tap| band.iter().map(|&(channel, gain)| (channel * tap_count + tap, gain)).collect();
    build_bands(weights.compute_channel_norms(tap_count), band_width)
        .iter()
        .flat_map(|band| (0..tap_count).map(|tap| select_tap(band, tap)))
        .collect()
}

/// Builds bands for modulators that feed delay lines. Each channel has one gain, which is multiplied by the field
/// amplitude of each tap.
fn build_delay_line_bands(weights: LayerWeights<'_>, band_width: usize, schedule: &Schedule) -> Vec<InputBand> {
    let (tap_order, tap_amplitudes) =
        (schedule.stream.sort_taps_by_delay(), schedule.line.iter().flat_map(|line| &line.fields));

    let expand_taps = |&(channel, gain): &(usize, f64)| {
        let first_input = channel * tap_order.len();
        tap_order.iter().zip(tap_amplitudes.clone()).map(move |(tap, amplitude)| (first_input + tap, gain * amplitude))
    };
    build_bands(weights.compute_channel_norms(tap_order.len()), band_width / tap_order.len())
        .iter()
        .map(|band| band.iter().flat_map(expand_taps).collect())
        .collect()
}

/// Groups the inputs with nonzero `norms` into bands of at most `band_width` inputs, and assigns their column gains.
fn build_bands(norms: Vec<f64>, band_width: usize) -> Vec<InputBand> {
    let nonzero_inputs: Vec<_> = norms.into_iter().enumerate().filter(|input| input.1 > 0.0).collect();
    let build_band = |inputs: &[(usize, f64)]| {
        let max_norm = inputs.iter().map(|input| input.1).fold(0.0, f64::max);

        inputs.iter().map(|&(input, norm)| (input, compute_column_gain(norm / max_norm))).collect()
    };
    nonzero_inputs.chunks(band_width).map(build_band).collect()
}

/// Returns the gain of a column whose norm is `norm_ratio` times the largest in its tile.
///
/// For inputs of similar magnitude, √`norm_ratio` makes the best use of the DAC range. A column with a very small norm
/// is assumed to have proportionally larger inputs, so its gain is `norm_ratio`, which normalises it fully.
fn compute_column_gain(norm_ratio: f64) -> f64 {
    (4.0 * norm_ratio).powi(2).clamp(norm_ratio, norm_ratio.sqrt())
}

/// Builds the tiles of all `bands`. The tiles of a band are consecutive, so the simulator converts their inputs once.
fn build_tiles(weights: LayerWeights<'_>, bands: &[InputBand], mode_count: usize) -> LayerTiles {
    let tiles_by_band: Vec<LayerTiles> =
        bands.par_iter().map(|columns| build_band_tiles(weights, columns, mode_count)).collect();
    let mut tiles = LayerTiles::new(mode_count);
    tiles_by_band.into_iter().for_each(|band_tiles| tiles.append(band_tiles));
    tiles
}

/// Builds the tiles that take the inputs in `columns`, omitting rows of zeros.
fn build_band_tiles(weights: LayerWeights<'_>, columns: &InputBand, mode_count: usize) -> LayerTiles {
    let column_weights: Vec<_> = columns.iter().map(|&(input, gain)| (weights.get_column(input), gain)).collect();
    let get_entry = |output, mode: usize| column_weights[mode].0(output) / column_weights[mode].1;
    let compute_row_norm = |output| (0..columns.len()).map(|mode| get_entry(output, mode).powi(2)).sum::<f64>().sqrt();
    let outputs = weights.output_range(columns[0].0).start..weights.output_range(columns[columns.len() - 1].0).end;
    let rows: Vec<_> = outputs.map(|output| (output, compute_row_norm(output))).filter(|row| row.1 > 0.0).collect();
    let mut tiles = LayerTiles::new(mode_count);
    rows.chunks(mode_count).for_each(|rows| tiles.push_tile(rows, columns, get_entry));
    tiles
}

impl LayerTiles {
    /// Converts the tiles and the bias of `weights` to the ops `modulate`, `tiles` and `detect`.
    pub(super) fn into_ops(mut self, weights: LayerWeights<'_>) -> [Op; 3] {
        if self.matrices.values.is_empty() {
            // Every layer needs at least one program, even if all of its weights are zero.
            self.push_tile(&[], &[], |_, _| 0.0);
        }
        let bias = weights.bias.iter().map(|&bias| bias as f32).collect();
        [Op::Modulate(self.columns), Op::Tiles(self.matrices), Op::Detect { rows: self.rows, bias }]
    }

    pub(super) fn new(mode_count: usize) -> Self {
        let assignments = ModeAssignments { mode_count, ..ModeAssignments::default() };
        Self {
            columns: assignments.clone(),
            matrices: PerTile::filled(0, mode_count * mode_count, 0.0),
            rows: assignments,
        }
    }

    /// Appends one tile. `rows` and `columns` hold pairs of index and gain. `get_entry(output, mode)` returns the entry
    /// before division by the row gain.
    fn push_tile(&mut self, rows: &[(usize, f64)], columns: &[(usize, f64)], get_entry: impl Fn(usize, usize) -> f64) {
        let mode_count = self.rows.mode_count;
        for (assignments, used_modes) in [(&mut self.rows, rows), (&mut self.columns, columns)] {
            assignments
                .indices
                .extend((0..mode_count).map(|mode| used_modes.get(mode).map(|assignment| assignment.0 as u32)));
            assignments
                .gains
                .extend((0..mode_count).map(|mode| used_modes.get(mode).map_or(0.0, |assignment| assignment.1)));
        }
        let start = self.matrices.values.len();
        self.matrices.values.resize(start + mode_count * mode_count, 0.0);
        for (entries, &(output, row_gain)) in self.matrices.values[start..].chunks_mut(mode_count).zip(rows) {
            for (mode, value) in entries[..columns.len()].iter_mut().enumerate() {
                *value = get_entry(output, mode) / row_gain;
            }
        }
    }

    /// Appends all tiles of `other`.
    pub(super) fn append(&mut self, mut other: Self) {
        for (assignments, appended) in [(&mut self.rows, &mut other.rows), (&mut self.columns, &mut other.columns)] {
            assignments.indices.append(&mut appended.indices);
            assignments.gains.append(&mut appended.gains);
        }
        self.matrices.values.append(&mut other.matrices.values);
    }
}
