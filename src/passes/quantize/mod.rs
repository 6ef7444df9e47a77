//! Converts phases to DAC codes, for the modelled imperfections of each core.
//!
//! Assumes `core` ops that hold phases. Replaces the phases with codes that compensate for crosstalk, wire resistance
//! and a measured die. `best` rounding also refits the row gains and, given calibration data, the biases.

mod descent;
mod error_feedback;
mod inputs;
mod jacobian;
mod lattice;
mod layer;
mod local_correction;
mod objective;
mod pairs;
mod refine;
mod search;

use std::collections::HashMap;

use rayon::prelude::*;

pub use self::error_feedback::InputMoments;
pub(crate) use self::error_feedback::TilePanel;
use self::layer::{LayerCodes, LayerQuantizer, compute_output_weights};
use crate::base::cancellation;
use crate::base::error::{Result, bail};
use crate::base::progress::ProgressTask;
use crate::ir::{Graph, HeaterSettings, LayerPrograms, NodeId, Op, OpticalLayer, OpticalSegment, PerTile};
use crate::optics::{ChipModel, CoreOptics, PhaseShifterModel, mzi};
use crate::spec::design::Rounding;

/// The statistics of each layer's inputs, by its `detect` op.
pub(crate) type CalibrationMoments = HashMap<NodeId, Vec<InputMoments>>;

/// The target hardware and the settings of the `quantize` pass.
#[derive(Clone, Copy)]
pub struct Quantizer<'a> {
    /// The models of the cores that the codes will drive.
    pub chip: &'a ChipModel<'a>,
    /// The optics on which the phases give the target weights.
    pub intended_optics: &'a CoreOptics<'a>,
    /// The rounding algorithm.
    pub rounding: Rounding,
    /// The input statistics, which enable error feedback between tiles.
    pub calibration: Option<&'a CalibrationMoments>,
}

/// Replaces the phases of every `core` op in `graph` with DAC codes.
pub fn run(graph: &mut Graph, quantizer: &Quantizer<'_>) -> Result<()> {
    let Quantizer { chip, intended_optics: intended, rounding, calibration } = *quantizer;
    let bit_count = chip.nominal.drive.max_code().count_ones();
    let progress =
        &ProgressTask::with_total("Choosing codes", graph.mapped_layers()?.iter().map(OpticalLayer::tile_count).sum());
    for OpticalSegment { modulate, stages, detect } in graph.find_optical_segments() {
        let [core_node] = stages[..] else { continue };
        let Op::Core(LayerPrograms { cores, settings: HeaterSettings::Phases(phases), .. }) = &graph[core_node].op
        else {
            continue;
        };
        let (Op::Modulate(columns), Op::Detect { rows, bias }) = (&graph[modulate].op, &graph[detect].op) else {
            bail!("a `core` must lie between `modulate` and `detect`");
        };
        let layer = LayerQuantizer {
            chip,
            intended_optics: intended,
            rounding,
            columns,
            rows,
            cores,
            phases,
            output_weights: compute_output_weights(rows, bias.len()),
            progress,
        };
        let LayerCodes { codes, row_gains, bias_shifts } =
            match calibration.and_then(|moments_by_layer| moments_by_layer.get(&detect)) {
                Some(moments) if rounding == Rounding::Best => error_feedback::choose_codes(&layer, moments),
                _ => layer.choose_independent_codes(),
            };
        cancellation::check_cancellation()?;
        if let Op::Core(programs) = &mut graph[core_node].op {
            programs.settings = HeaterSettings::Codes { bits: bit_count, codes };
        }
        if let Op::Detect { rows, bias } = &mut graph[detect].op {
            rows.gains = row_gains;
            bias.iter_mut().zip(bias_shifts).for_each(|(bias, shift)| *bias = (f64::from(*bias) + shift) as f32);
        }
    }
    Ok(())
}

/// Returns codes for the tiles `tile_indices` of a `layer` that has nominal codes. The tile at position n is programmed
/// on core n of `chip`, and targets the weights that its nominal codes give on the nominal core.
pub(crate) fn recompute_codes(
    layer: &OpticalLayer<'_>,
    tile_indices: &[usize],
    chip: &ChipModel<'_>,
    rounding: Rounding,
) -> PerTile<u32> {
    let phases = tile_indices
        .iter()
        .flat_map(|&tile_index| chip.nominal.drive.compute_phases(layer.codes.tile(tile_index)))
        .map(mzi::wrap_phase);
    let rows = &layer.rows.select_tiles(tile_indices);
    let selection = LayerQuantizer {
        chip,
        intended_optics: &chip.nominal.optics,
        rounding,
        columns: &layer.columns.select_tiles(tile_indices),
        rows,
        cores: &Vec::from_iter(0..tile_indices.len() as u32),
        phases: &PerTile { width: layer.codes.width, values: phases.collect() },
        output_weights: compute_output_weights(rows, layer.bias.len()),
        progress: &ProgressTask::with_total("Estimating heater power", tile_indices.len()),
    };
    selection.choose_independent_codes().codes
}

/// Returns the maximum over layers of the relative weight error ‖actual − target‖ / ‖target‖, where `phase_graph`
/// gives the target weights and its quantised form `code_graph` gives the actual weights.
pub(crate) fn compute_weight_error(phase_graph: &Graph, code_graph: &Graph, quantizer: &Quantizer<'_>) -> Result<f64> {
    let compute_layer_error = |(phase_layer, code_layer): (&OpticalLayer<'_>, &OpticalLayer<'_>)| {
        let Op::Core(LayerPrograms { settings: HeaterSettings::Phases(phases), .. }) =
            &phase_graph[phase_layer.core].op
        else {
            return 0.0;
        };
        let sum_tile_squares = |tile_index| {
            let target = quantizer.intended_optics.compute_detected_matrix(phases.tile(tile_index));
            let actual = quantizer
                .chip
                .get_core_model(code_layer.cores[tile_index] as usize)
                .compute_detected_matrix(code_layer.codes.tile(tile_index));
            let (column_gains, row_gains) = (
                code_layer.columns.tile(tile_index).1,
                [phase_layer, code_layer].map(|layer| layer.rows.tile(tile_index).1),
            );
            target.iter().zip(actual).enumerate().fold(
                [0.0; 2],
                |[squared_error, squared_norm], (k, (target, actual))| {
                    let (row, column_gain) = (k / column_gains.len(), column_gains[k % column_gains.len()]);
                    let (target, actual) =
                        (row_gains[0][row] * target * column_gain, row_gains[1][row] * actual * column_gain);
                    [squared_error + (actual - target).powi(2), squared_norm + target * target]
                },
            )
        };
        let tile_sums: Vec<[f64; 2]> = (0..code_layer.tile_count()).into_par_iter().map(sum_tile_squares).collect();
        let [squared_error, squared_norm] = [0, 1].map(|part| tile_sums.iter().map(|sums| sums[part]).sum::<f64>());
        if squared_norm > 0.0 { (squared_error / squared_norm).sqrt() } else { 0.0 }
    };
    let (phase_layers, code_layers) = (phase_graph.mapped_layers()?, code_graph.optical_layers()?);
    Ok(phase_layers.iter().zip(&code_layers).map(compute_layer_error).fold(0.0, f64::max))
}
