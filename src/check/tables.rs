//! Reads back the files that a lab uses beside the layout: derived columns, tables, netlists and the schedule.

use std::collections::HashMap;
use std::path::Path;

use rayon::prelude::*;
use serde_json::Value;

use super::RuleResult;
use crate::backends::mesh::{MeshDesign, find_derived_column_mismatches};
use crate::backends::snapshot;
use crate::base::error::{Error, InFile, Result, Violation};
use crate::base::json;
use crate::base::table::CsvTable;

pub(super) const RULE: &str = "table";
/// A spreadsheet keeps about ten significant digits of a number.
const TOLERANCE: f64 = 1e-8;

/// Without `has_snapshot`, as in a design of format version 1, only `phases.csv` is checked here.
pub(crate) fn check_tables(directory: &Path, design: &MeshDesign, has_snapshot: bool) -> Result<RuleResult> {
    let compare_files = || -> Result<Vec<Violation>> {
        let files = if has_snapshot { snapshot::read_snapshot(directory)? } else { Vec::new() };
        let results: Vec<_> =
            files.par_iter().map(|(name, compiled)| compare_file(directory, name, compiled)).collect();
        Ok(results.into_iter().collect::<Result<Vec<_>>>()?.concat())
    };
    let (mismatches, differences) = rayon::join(|| find_derived_column_mismatches(directory, design), compare_files);
    let mismatches = mismatches?.into_iter().map(|message| Violation::new(RULE, message));
    Ok(RuleResult { name: RULE.to_owned(), violations: mismatches.chain(differences?).collect() })
}

/// Compares content, so a file that another tool saved again with equal values has no difference.
fn compare_file(directory: &Path, name: &str, compiled: &str) -> Result<Vec<Violation>> {
    let path = directory.join(name);
    if !path.exists() {
        return Ok(vec![Violation::new(RULE, format!("{name} is missing"))]);
    }
    let has_same_size = path.metadata().in_file(&path)?.len() == compiled.len() as u64;
    if has_same_size && std::fs::read(&path).in_file(&path)? == compiled.as_bytes() {
        return Ok(Vec::new());
    }
    if name.ends_with(".csv") {
        return compare_table(&path, name, compiled);
    }
    let expected = serde_json::from_str(compiled).map_err(Error::new).in_file(directory.join(snapshot::FILE_NAME))?;
    let difference = find_json_difference(&json::read_json_file(&path)?, &expected);
    Ok(Vec::from_iter(difference.map(|(pointer, cause)| Violation::new(RULE, format!("{name}: `{pointer}` {cause}")))))
}

/// The first column identifies a row. Order, letter case and added columns are ignored.
fn compare_table(path: &Path, name: &str, compiled: &str) -> Result<Vec<Violation>> {
    let mut lines = compiled.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = lines.next().unwrap_or_else(|| vec![""]);
    let expected_rows: Vec<_> = lines.collect();
    let mut unmatched_rows: HashMap<_, _> =
        expected_rows.iter().map(|cells| (cells[0].to_lowercase(), cells)).collect();
    let build_violation = |cells: &[&str], message: String| {
        let read_cell = |column| cells.get(header.iter().position(|name| *name == column)?)?.parse::<f64>().ok();
        // Only pads and ports are in chip coordinates.
        let is_on_chip = ["pad", "port"].contains(&header[0]);
        let [x_um, y_um] = ["x_um", "y_um"].map(|column| read_cell(column).filter(|_| is_on_chip));
        Violation { x_um, y_um, ..Violation::new(RULE, format!("{name}: {} {message}", header[0])) }
    };

    let (mut table, mut violations) = (CsvTable::open(path, &header)?, Vec::new());
    let columns = header.iter().map(|name| table.find_column(name)).collect::<Result<Vec<_>>>()?;
    while let Some(row) = table.next_row()? {
        let key = row
            .parse_integer(columns[0])
            .map_or_else(|_| row.cell_text(columns[0]).to_owned(), |index| index.to_string());
        let Some(cells) = unmatched_rows.remove(&key.to_lowercase()) else {
            violations.push(build_violation(&[], format!("`{key:.60}` is listed twice or was not compiled")));
            continue;
        };
        for ((&column, column_name), expected) in columns.iter().zip(&header).zip(cells) {
            let actual = row.cell_text(column);
            let is_equal_number = || {
                expected.parse().is_ok_and(|expected_value| {
                    row.parse_number(column).is_ok_and(|actual_value| is_close(actual_value, expected_value))
                })
            };
            if !actual.eq_ignore_ascii_case(expected) && !is_equal_number() {
                let message = format!("`{key}` has {column_name} `{actual:.60}`, but was compiled with `{expected}`");
                violations.push(build_violation(cells, message));
            }
        }
    }
    let missing_rows = expected_rows.iter().filter(|cells| unmatched_rows.contains_key(&cells[0].to_lowercase()));
    violations.extend(missing_rows.map(|cells| build_violation(cells, format!("`{}` has no row", cells[0]))));
    Ok(violations)
}

/// Returns the JSON pointer and a description of the first difference.
fn find_json_difference(actual: &Value, expected: &Value) -> Option<(String, String)> {
    let compare_member =
        |key: &dyn std::fmt::Display, actual: Option<&Value>, expected: Option<&Value>| match (actual, expected) {
            (Some(actual), Some(expected)) => {
                find_json_difference(actual, expected).map(|(pointer, cause)| (format!("/{key}{pointer}"), cause))
            }
            (None, _) => Some((format!("/{key}"), "is missing".to_owned())),
            (_, None) => Some((format!("/{key}"), "was not compiled".to_owned())),
        };
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            let added_keys = actual.keys().filter(|key| !expected.contains_key(*key));
            expected.keys().chain(added_keys).find_map(|key| compare_member(key, actual.get(key), expected.get(key)))
        }
        (Value::Array(actual), Value::Array(expected)) => (0..actual.len().max(expected.len()))
            .find_map(|index| compare_member(&index, actual.get(index), expected.get(index))),
        _ if actual == expected => None,
        _ if actual.as_f64().zip(expected.as_f64()).is_some_and(|(actual, expected)| is_close(actual, expected)) => {
            None
        }
        _ => {
            let [actual, expected] = [actual, expected].map(Value::to_string);
            Some((String::new(), format!("is {actual:.60}, but was compiled as {expected:.60}")))
        }
    }
}

fn is_close(actual: f64, expected: f64) -> bool {
    (actual - expected).abs() <= TOLERANCE * expected.abs().max(1.0)
}
