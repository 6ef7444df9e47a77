//! A chip's files: the GDSII, its layer colours, the tables of pads and ports, and the netlist.

mod foundry;
mod gdsii;
mod netlist;
mod rendering;
mod shapes;
mod tables;

use std::path::Path;

pub(crate) use self::foundry::measure_cells;
pub(crate) use self::rendering::render_svg;
use crate::base::error::{InFile, Result};
use crate::layout::ChipLayout;
use crate::optics::{Core, OpticalPaths};
use crate::spec::ChipProcess;

/// Writes `chip.gds` and its copy, `chip.lyp`, `pads.csv`, `ports.csv` and the netlists.
pub fn write_chip_files(chip: &ChipLayout, process: &ChipProcess, directory: &Path) -> Result<()> {
    let layout = gdsii::encode(chip, process)?;
    let files = [
        (crate::backends::compiled_layout::FILE_NAME, crate::backends::compiled_layout::compress_layout(&layout)?),
        ("chip.gds", layout),
        ("chip.lyp", rendering::format_layer_properties(process).into_bytes()),
        ("pads.csv", tables::format_pad_table(chip).into_bytes()),
        ("ports.csv", tables::format_port_table(chip).into_bytes()),
    ];
    let files = files.into_iter().map(|(name, bytes)| (name.to_owned(), bytes));
    write_files(directory, files.chain(netlist::encode_chip_netlists(chip, process)?))
}

/// Writes the netlists of an attenuator core, which has no layout.
pub(crate) fn write_array_netlist(
    core: &Core,
    paths: &OpticalPaths,
    process: &ChipProcess,
    directory: &Path,
) -> Result<()> {
    write_files(directory, netlist::encode_array_netlists(core, paths, process)?)
}

fn write_files(directory: &Path, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<()> {
    (files.into_iter().map(|(name, bytes)| (directory.join(name), bytes)))
        .try_for_each(|(path, bytes)| std::fs::write(&path, bytes).in_file(path))
}
