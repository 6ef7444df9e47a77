//! `programs.json`: which part of which layer each program computes, and its digital gains.

use std::borrow::Cow;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::ChipHardware;
use crate::base::error::{InFile, Result, ensure};
use crate::base::{atomic, json};
use crate::ir::OpticalLayer;

/// The name of the file in a design directory.
pub(crate) const FILE_NAME: &str = "programs.json";

/// One entry of `programs.json`. Each list has one entry per mode.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ProgramEntry<'a> {
    pub(crate) program: usize,
    pub(crate) core: u32,
    pub(crate) layer: Cow<'a, str>,
    pub(crate) rows: Cow<'a, [Option<u32>]>,
    pub(crate) columns: Cow<'a, [Option<u32>]>,
    pub(crate) row_gain: Cow<'a, [f64]>,
    pub(crate) column_gain: Cow<'a, [f64]>,
}

/// Writes one entry for each tile of `layers` to `programs.json` in `directory`.
pub(crate) fn write_programs(directory: &Path, layers: &[OpticalLayer<'_>]) -> Result<()> {
    let tiles = layers.iter().flat_map(|layer| (0..layer.tile_count()).map(move |tile_index| (layer, tile_index)));
    let programs = tiles.map(|(layer, tile_index)| {
        let ((rows, row_gain), (columns, column_gain)) = (layer.rows.tile(tile_index), layer.columns.tile(tile_index));
        ProgramEntry {
            program: layer.first_program + tile_index,
            core: layer.cores[tile_index],
            layer: layer.name.into(),
            rows: rows.into(),
            columns: columns.into(),
            row_gain: row_gain.into(),
            column_gain: column_gain.into(),
        }
    });
    atomic::write_staged_file(&directory.join(FILE_NAME), |writer| json::write_array(writer, programs))
}

/// Reads and validates `programs.json` in `directory`. Returns the programs sorted by index.
pub(crate) fn read_programs(directory: &Path, hardware: &ChipHardware) -> Result<Vec<ProgramEntry<'static>>> {
    let path = directory.join(FILE_NAME);
    let mut programs: Vec<ProgramEntry<'_>> = json::read_json_file(&path)?;
    programs.sort_by_key(|program| program.program);
    programs
        .iter()
        .enumerate()
        .try_for_each(|(program_index, program)| program.validate_entry(program_index, hardware))
        .in_file(path)?;
    Ok(programs)
}

impl ProgramEntry<'_> {
    /// Checks that this entry is program `program_index` and fits the hardware.
    fn validate_entry(
        &self,
        program_index: usize,
        &ChipHardware { modes: mode_count, cores: core_count, .. }: &ChipHardware,
    ) -> Result<()> {
        ensure!(self.program >= program_index, "program {} is listed twice", self.program);
        ensure!(self.program == program_index, "program {program_index} is missing");
        ensure!(
            (self.core as usize) < core_count,
            "program {program_index} is on core {}, but the chip has {core_count}",
            self.core
        );
        let lengths = [self.rows.len(), self.columns.len(), self.row_gain.len(), self.column_gain.len()];
        ensure!(
            lengths == [mode_count; 4],
            "each list of program {program_index} needs an entry for each of {mode_count} modes"
        );
        Ok(())
    }
}
