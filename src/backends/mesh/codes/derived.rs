//! Verifies the columns of `phases.csv` that are derived from `code`. The simulator ignores them, but a DAC driver
//! may use them.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use super::{
    COLUMNS, DERIVED_COLUMNS, MAX_ROWS, TABLE_FILE, build_row_formatter, compute_derived_values, format_header,
};
use crate::backends::mesh::MeshDesign;
use crate::base::error::{InFile, Result};
use crate::base::table::CsvTable;
use crate::ir::OpticalLayer;

/// Twice the rounding error of six significant digits.
const RELATIVE_TOLERANCE: f64 = 1e-5;
/// A spreadsheet may save a small value with nine decimal places.
const ABSOLUTE_TOLERANCE: f64 = 1e-9;

/// Returns a message for each derived column that is missing or disagrees with `code`. `design` must have been read
/// from `directory`.
pub(crate) fn find_mismatches(directory: &Path, design: &MeshDesign) -> Result<Vec<String>> {
    let (path, layers) = (directory.join(TABLE_FILE), design.graph.optical_layers()?);
    let row_count = layers.iter().map(OpticalLayer::tile_count).sum::<usize>() * design.core.heaters().len();
    if row_count > MAX_ROWS || equals_written_table(&path, design, &layers).in_file(&path)? {
        return Ok(Vec::new());
    }
    let (mut table, heater_model) = (CsvTable::open(&path, &COLUMNS)?, design.hardware.build_heater_model());
    let (program_column, heater_column, code_column) =
        (table.find_column("program")?, table.find_column("heater")?, table.find_column("code")?);
    let columns = DERIVED_COLUMNS.map(|name| table.find_column(name).ok());
    let mut mismatches = DERIVED_COLUMNS.map(|_| (0, String::new()));
    while let Some(row) = table.next_row()? {
        let expected_values = compute_derived_values(&heater_model, row.parse_integer(code_column)? as u32);
        for ((column, expected), (mismatch_count, first_mismatch)) in
            columns.into_iter().zip(expected_values).zip(&mut mismatches)
        {
            let is_close = |value: f64| (value - expected).abs() <= RELATIVE_TOLERANCE * expected + ABSOLUTE_TOLERANCE;
            let Some(column) = column.filter(|&column| !row.parse_number(column).is_ok_and(is_close)) else { continue };
            *mismatch_count += 1;
            if *mismatch_count == 1 {
                let [program, heater, code, actual] =
                    [program_column, heater_column, code_column, column].map(|column| row.cell_text(column));
                *first_mismatch =
                    format!("program {program}, {heater} has `{actual:.40}`, but code {code} gives {expected:.5e}");
            }
        }
    }
    let format_mismatch =
        |((name, column), (mismatch_count, first_mismatch)): ((&str, Option<usize>), (usize, String))| match column {
            None => Some(format!("{TABLE_FILE} has no column `{name}`")),
            Some(_) if mismatch_count == 0 => None,
            Some(_) => Some(format!(
                "{TABLE_FILE}: `{name}` disagrees with `code` in {mismatch_count} of {row_count} rows: {first_mismatch}"
            )),
        };
    Ok(DERIVED_COLUMNS.into_iter().zip(columns).zip(mismatches).filter_map(format_mismatch).collect())
}

/// Returns whether the file equals, byte for byte, the table formatted from `layers`. This is faster than parsing it.
fn equals_written_table(path: &Path, design: &MeshDesign, layers: &[OpticalLayer<'_>]) -> Result<bool> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
    let (programs, format_rows) = build_row_formatter(design, layers);
    let (mut expected, mut actual) = (format_header(), Vec::new());
    for program in &programs {
        format_rows(program, &mut expected);
        actual.resize(expected.len(), 0);
        if file.read_exact(&mut actual).is_err() || actual != expected.as_bytes() {
            return Ok(false);
        }
        expected.clear();
    }
    Ok(file.fill_buf()?.is_empty())
}
