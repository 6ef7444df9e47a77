//! Encodes a chip as a GDSII file.

use super::foundry;
use crate::base::error::Result;
use crate::geometry::gds::{self, CellEncoder};
use crate::layout::ChipLayout;
use crate::layout::cell::LayoutCell;
use crate::spec::ChipProcess;

/// Returns the GDSII file of `chip`: the generated cells, then the foundry's cells, copied unchanged.
pub(crate) fn encode(chip: &ChipLayout, process: &ChipProcess) -> Result<Vec<u8>> {
    let cells = chip.library.cells();
    let generated_cells = cells.iter().filter(|cell| cell.foundry.is_none());
    let encoders = generated_cells.map(|cell| encode_cell(cell, cells, process));
    gds::encode_library(encoders, &foundry::collect_cell_records(chip, process)?)
}

/// Encodes the polygons, instances and labels of `cell`. Its instances index `cells`.
fn encode_cell(cell: &LayoutCell, cells: &[LayoutCell], process: &ChipProcess) -> CellEncoder {
    let mut encoder = CellEncoder::new(&cell.name);
    cell.polygons.iter().for_each(|(layer, points)| encoder.add_polygon(*layer, points));
    cell.instances.iter().for_each(|&(id, placement)| encoder.add_instance(&cells[id.0].name, placement));
    cell.labels.iter().for_each(|(position, label)| encoder.add_text(process.layers.text.gds, *position, label));
    encoder
}
