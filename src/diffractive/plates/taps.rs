//! `expressway.csv`: the splitters and the combiner that an expressway needs beside its plates.

use std::io::Write;
use std::path::Path;

use crate::base::atomic;
use crate::base::error::{Error, Result};
use crate::base::table::CsvTable;
use crate::ir::diffractive::ExpresswayTap;

const TAPS_FILE: &str = "expressway.csv";
const COLUMNS: [&str; 4] = ["layer", "split", "combine", "phase_rad"];

/// Writes one row for each layer's tap.
pub(crate) fn write_table(directory: &Path, taps: &[ExpresswayTap]) -> Result<()> {
    atomic::write_staged_file(&directory.join(TAPS_FILE), |writer| {
        writeln!(writer, "{},optics", COLUMNS.join(","))?;
        let mut rows = taps.iter().zip(1..);
        Ok(rows.try_for_each(|(tap, layer)| {
            writeln!(writer, "{layer},{},{},{},idealised", tap.split_ratio, tap.combine_ratio, tap.phase)
        })?)
    })
}

/// Reads one tap for each layer, and checks that the splitters and the combiner are passive.
pub(crate) fn read_table(directory: &Path, layer_count: usize) -> Result<Vec<ExpresswayTap>> {
    let path = directory.join(TAPS_FILE);
    let (mut table, mut taps) = (CsvTable::open_exact(&path, &COLUMNS, &["optics"])?, vec![None; layer_count]);
    let [layer, split, combine, phase] = COLUMNS.map(|name| table.find_column(name));
    let [layer, split, combine, phase] = [layer?, split?, combine?, phase?];
    while let Some(row) = table.next_row()? {
        let tap = ExpresswayTap {
            split_ratio: row.parse_number(split)?,
            combine_ratio: row.parse_number(combine)?,
            phase: row.parse_number(phase)?,
        };
        match taps.get_mut((row.parse_integer(layer)? as usize).wrapping_sub(1)) {
            Some(slot @ None) if tap.is_passive() => *slot = Some(tap),
            Some(None) => return Err(row.make_error("`split` and `combine` are shares of power, from 0 to 1")),
            _ => return Err(row.make_error(format!("each layer must be from 1 to {layer_count}, and listed once"))),
        }
    }
    let make_error = |cause: String| Error::new(cause).in_file(&path);
    let taps: Vec<ExpresswayTap> = taps
        .into_iter()
        .collect::<Option<_>>()
        .ok_or_else(|| make_error(format!("each of the {layer_count} layers needs a row")))?;
    // The margin allows for a table that a spreadsheet has rounded.
    if taps.iter().map(|tap| tap.combine_ratio).sum::<f64>() > 1.001 {
        return Err(make_error(
            "the `combine` shares add up to more than 1, which no passive combiner gives".to_owned(),
        ));
    }
    Ok(taps)
}
