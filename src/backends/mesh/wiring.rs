//! `wiring.csv`: each heater's position and leads, which determine thermal crosstalk and the wires' voltage drop.

use std::io::Write;
use std::path::Path;

use crate::base::atomic;
use crate::base::error::{InFile, Result, ensure};
use crate::base::table::CsvTable;
use crate::base::units::{Length, Resistance};
use crate::optics::{Core, HeaterWiring};

const FILE_NAME: &str = "wiring.csv";
const COLUMNS: [&str; 5] = ["heater", "x_um", "y_um", "lead_ohm", "return_pad"];

/// Writes `wiring`, which has one entry per heater of `core`, to `wiring.csv` in `directory`.
pub(crate) fn write_wiring(directory: &Path, core: &Core, wiring: &[HeaterWiring]) -> Result<()> {
    atomic::write_staged_file(&directory.join(FILE_NAME), |writer| {
        writeln!(writer, "{}", COLUMNS.join(","))?;
        for (heater, HeaterWiring { position, lead_resistance, return_pad_index }) in core.heaters().iter().zip(wiring)
        {
            let [x, y] = position.map(|coordinate| coordinate.nm() as f64 / 1e3);
            writeln!(writer, "{heater},{x},{y},{},{return_pad_index}", lead_resistance.si())?;
        }
        Ok(())
    })
}

/// Reads `wiring.csv` in `directory`, which must have exactly one row for each heater of `core`.
pub(crate) fn read_wiring(directory: &Path, core: &Core) -> Result<Vec<HeaterWiring>> {
    let (path, heater_indices) = (directory.join(FILE_NAME), core.index_heaters_by_name());
    let parse_table = || {
        let (mut table, mut wiring) = (CsvTable::open(&path, &COLUMNS)?, vec![None; heater_indices.len()]);
        let [name_column, x_column, y_column, lead_column, pad_column] = COLUMNS.map(|name| table.find_column(name));
        let (name_column, x_column, y_column, lead_column, pad_column) =
            (name_column?, x_column?, y_column?, lead_column?, pad_column?);
        while let Some(row) = table.next_row()? {
            let Some(&heater_index) = heater_indices.get(&row.cell_text(name_column).to_ascii_lowercase()) else {
                return Err(row.make_error(format!("the core has no heater `{}`", row.cell_text(name_column))));
            };
            let position = [row.parse_number(x_column)?, row.parse_number(y_column)?]
                .map(|microns| Length::from_nm((microns * 1e3).round() as i64));
            let heater_wiring = HeaterWiring {
                position,
                lead_resistance: Resistance::from_si(row.parse_number(lead_column)?),
                return_pad_index: row.parse_integer(pad_column)? as usize,
            };
            if heater_wiring.lead_resistance.si() < 0.0 || heater_wiring.return_pad_index >= wiring.len() {
                return Err(row
                    .make_error("`lead_ohm` cannot be negative, and `return_pad` must be less than the heater count"));
            }
            if wiring[heater_index].replace(heater_wiring).is_some() {
                return Err(row.make_error(format!("there is a second row for {}", row.cell_text(name_column))));
            }
        }
        let missing_heater = core.heaters().iter().zip(&wiring).find(|(_, heater_wiring)| heater_wiring.is_none());
        ensure!(
            missing_heater.is_none(),
            "heater {} has no row",
            missing_heater.map(|(heater, _)| heater.to_string()).unwrap_or_default()
        );
        Ok(wiring.into_iter().flatten().collect())
    };
    parse_table().in_file(&path)
}
