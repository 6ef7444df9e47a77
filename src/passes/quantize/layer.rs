//! Chooses the codes of one layer's tiles.

use rayon::prelude::*;

use super::inputs::SearchInputs;
use super::objective::{AdjointFields, TileObjective};
use super::search::{self, TileCodes};
use crate::base::cancellation;
use crate::base::progress::ProgressTask;
use crate::ir::{ModeAssignments, PerTile};
use crate::optics::{BeamMatrix, ChipModel, CoreModel, CoreOptics};
use crate::spec::design::Rounding;

/// The tiles of one layer, with the hardware and the settings for which their codes are chosen.
pub(super) struct LayerQuantizer<'a> {
    pub(crate) chip: &'a ChipModel<'a>,
    pub(crate) intended_optics: &'a CoreOptics<'a>,
    pub(crate) rounding: Rounding,
    pub(crate) columns: &'a ModeAssignments,
    pub(crate) rows: &'a ModeAssignments,
    pub(crate) cores: &'a [u32],
    pub(crate) phases: &'a PerTile<f64>,
    /// The weight of each output's error in the objective.
    pub(crate) output_weights: Vec<f64>,
    pub(crate) progress: &'a ProgressTask,
}

/// The codes of one layer, with the digital corrections that accompany them.
pub(super) struct LayerCodes {
    pub(crate) codes: PerTile<u32>,
    pub(crate) row_gains: Vec<f64>,
    /// The amount to add to each output's bias.
    pub(crate) bias_shifts: Vec<f64>,
}

/// Returns the weight of each output's error, which is the inverse square root of the norm of its row gains.
/// That is the geometric mean of absolute and relative weighting, since a weak output may or may not be negligible.
pub(super) fn compute_output_weights(rows: &ModeAssignments, output_count: usize) -> Vec<f64> {
    let mut squared_norms = vec![0.0; output_count];
    for (output, gain) in rows.indices.iter().zip(&rows.gains).filter_map(|(output, gain)| Some(((*output)?, gain))) {
        squared_norms[output as usize] += gain * gain;
    }
    squared_norms
        .into_iter()
        .map(|squared_norm: f64| if squared_norm > 0.0 { squared_norm.sqrt().sqrt().recip() } else { 0.0 })
        .collect()
}

impl LayerQuantizer<'_> {
    /// Returns zero codes, with unchanged row gains and biases.
    pub(crate) fn allocate_codes(&self) -> LayerCodes {
        LayerCodes {
            codes: PerTile::filled(self.cores.len(), self.phases.width, 0),
            row_gains: self.rows.gains.clone(),
            bias_shifts: vec![0.0; self.output_weights.len()],
        }
    }

    /// Chooses the codes of every tile independently, in parallel.
    pub(crate) fn choose_independent_codes(&self) -> LayerCodes {
        let mut layer_codes = self.allocate_codes();
        let tiles = layer_codes
            .codes
            .par_tiles_mut()
            .zip(layer_codes.row_gains.par_chunks_mut(self.rows.mode_count))
            .enumerate();
        tiles.for_each_init(AdjointFields::default, |adjoint_fields, (tile_index, (codes, gains))| {
            if cancellation::check_cancellation().is_err() {
                return;
            }
            if self.rounding == Rounding::Nearest {
                self.progress.add_completed(1);
                return codes.copy_from_slice(&search::find_nearest_codes(
                    self.get_core_model(tile_index),
                    self.phases.tile(tile_index),
                ));
            }
            let (columns, column_gains) = self.columns.tile(tile_index);
            let input_mask: Vec<f64> = columns.iter().map(|column| column.is_some().into()).collect();
            let mut target_matrix = self.compute_target_matrix(tile_index);
            target_matrix.iter_mut().zip(input_mask.iter().cycle()).for_each(|(entry, factor)| *entry *= factor);
            let objective = self.build_objective(tile_index, BeamMatrix::from_diagonal(&input_mask), target_matrix);
            self.search_tile_codes(tile_index, &objective, Some(column_gains), adjoint_fields)
                .write_codes_and_gains(codes, gains);
        });
        layer_codes
    }

    /// Returns the model of the core that runs tile `tile_index`.
    pub(crate) fn get_core_model(&self, tile_index: usize) -> &CoreModel<'_> {
        self.chip.get_core_model(self.cores[tile_index] as usize)
    }

    /// Returns the target value of Re(M) for tile `tile_index`, in row-major order.
    pub(crate) fn compute_target_matrix(&self, tile_index: usize) -> Vec<f64> {
        self.intended_optics.compute_detected_matrix(self.phases.tile(tile_index))
    }

    /// Builds the objective that compares the outputs of tile `tile_index` for the inputs `beams` with `target`.
    pub(crate) fn build_objective(&self, tile_index: usize, beams: BeamMatrix, target: Vec<f64>) -> TileObjective<'_> {
        let (outputs, gains) = self.rows.tile(tile_index);
        let compute_row_weight = |(output, gain): (&Option<u32>, &f64)| {
            output.map_or(0.0, |output_index| gain.abs() * self.output_weights[output_index as usize])
        };
        TileObjective::new(
            self.get_core_model(tile_index),
            beams,
            target,
            outputs.iter().zip(gains).map(compute_row_weight).collect(),
        )
    }

    /// Returns the codes that minimise `objective`. Given `column_gains`, the unweighted weight error is also at most
    /// that of the nearest codes.
    pub(crate) fn search_tile_codes(
        &self,
        tile_index: usize,
        objective: &TileObjective<'_>,
        column_gains: Option<&[f64]>,
        adjoint_fields: &mut AdjointFields,
    ) -> TileCodes {
        self.progress.add_completed(1);
        let mode_indices = [self.columns, self.rows].map(|assignments| assignments.tile(tile_index).0);
        let gains = column_gains.map(|columns| [self.rows.tile(tile_index).1, columns]);
        search::find_best_codes(
            objective,
            &SearchInputs {
                intended_optics: self.intended_optics,
                phases: self.phases.tile(tile_index),
                mode_indices,
                gains,
            },
            adjoint_fields,
        )
    }
}
