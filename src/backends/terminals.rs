//! Reads `pads.csv` and `ports.csv`, which list the chip's electrical and optical terminals.

use std::path::Path;

use crate::base::error::Result;
use crate::base::table::{CsvTable, TableRow};
use crate::geometry::Point;

/// The net name of a return pad.
pub(crate) const RETURN_NET: &str = "gnd";

/// The pads and optical ports of a chip.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Terminals {
    pub(crate) pads: Vec<PadRecord>,
    pub(crate) ports: Vec<PortRecord>,
}

/// A row of `pads.csv`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PadRecord {
    pub(crate) name: String,
    /// The position in nanometres.
    pub(crate) position: Point,
    /// The name of the pad's heater, or [`RETURN_NET`], in lower case.
    pub(crate) net: String,
    /// The DAC channel that drives the pad.
    pub(crate) channel: Option<u64>,
}

/// A row of `ports.csv`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PortRecord {
    pub(crate) name: String,
    /// The position in nanometres.
    pub(crate) position: Point,
    /// The core index and mode index. The reference has no mode index, and a delay line has that of its first mode.
    /// `None` for a loop-back or a test structure.
    pub(crate) core_and_mode: Option<(usize, Option<usize>)>,
    pub(crate) is_input: bool,
}

impl Terminals {
    /// Reads both tables from `directory`.
    pub(crate) fn read_tables(directory: &Path) -> Result<Self> {
        let columns = ["pad", "x_um", "y_um", "heater", "channel"];
        let pads = read_rows(&directory.join("pads.csv"), columns, |row, [pad, x, y, net, channel]| {
            let channel = (!row.cell_text(channel).is_empty()).then(|| row.parse_integer(channel)).transpose()?;
            Ok(PadRecord {
                name: row.cell_text(pad).to_owned(),
                position: parse_position(row, [x, y])?,
                net: row.cell_text(net).to_lowercase(),
                channel,
            })
        })?;
        let columns = ["port", "x_um", "y_um", "core", "mode", "direction", "role"];
        let ports =
            read_rows(&directory.join("ports.csv"), columns, |row, [port, x, y, core, mode, direction, role]| {
                let parse_index = |column| row.parse_integer(column).map(|number| number as usize);
                let core_and_mode = match row.cell_text(role).to_lowercase().as_str() {
                    "mode" | "delay_line" => Some((parse_index(core)?, Some(parse_index(mode)?))),
                    "reference" => Some((parse_index(core)?, None)),
                    "loopback" | "test" => None,
                    role => {
                        return Err(row.make_error(format!(
                            "`{role}` is not one of: mode, delay_line, reference, loopback, test"
                        )));
                    }
                };
                let is_input = match row.cell_text(direction).to_lowercase().as_str() {
                    direction @ ("in" | "out") => direction == "in",
                    direction => return Err(row.make_error(format!("direction `{direction}` must be `in` or `out`"))),
                };
                Ok(PortRecord {
                    name: row.cell_text(port).to_owned(),
                    position: parse_position(row, [x, y])?,
                    core_and_mode,
                    is_input,
                })
            })?;
        Ok(Self { pads, ports })
    }
}

impl PadRecord {
    /// Formats the pad's name and net for a message.
    pub(crate) fn format_label(&self) -> String {
        format!("pad {} ({})", self.name, self.net)
    }
}

/// Parses each row of the table at `path` with `parse_row`, which receives the indices of `column_names`.
fn read_rows<T, const N: usize>(
    path: &Path,
    column_names: [&str; N],
    parse_row: impl Fn(&TableRow<'_>, [usize; N]) -> Result<T>,
) -> Result<Vec<T>> {
    let (mut table, mut columns, mut records) = (CsvTable::open(path, &column_names)?, [0; N], Vec::new());
    for (column, name) in columns.iter_mut().zip(column_names) {
        *column = table.find_column(name)?;
    }
    while let Some(row) = table.next_row()? {
        records.push(parse_row(&row, columns)?);
    }
    Ok(records)
}

/// Parses columns `x` and `y`, which are in micrometres, into a point in nanometres.
fn parse_position(row: &TableRow<'_>, [x, y]: [usize; 2]) -> Result<Point> {
    let micrometres = [row.parse_number(x)?, row.parse_number(y)?];
    if micrometres.iter().any(|coordinate| coordinate.abs() > 1e6) {
        return Err(row.make_error("the position is more than 1 m from the origin"));
    }
    Ok(Point::from_rounded(micrometres.map(|coordinate| coordinate * 1e3)))
}
