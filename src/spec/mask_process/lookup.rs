//! A modulator's lookup table.

use std::path::Path;

use super::MAX_LEVEL_COUNT;
use crate::base::error::{Error, Result};
use crate::base::table::CsvTable;

/// A phase of at least this magnitude is assumed to be in degrees, and is rejected.
const MAX_PHASE_RAD: f64 = 60.0;

/// Returns the phase of each grey up to the largest listed one, interpolated linearly between the table's rows.
pub(crate) fn read_lookup(path: &Path) -> Result<Vec<Option<f64>>> {
    let mut table = CsvTable::open_exact(path, &["grey", "phase_rad"], &[])?;
    let (grey_column, phase_column, mut response) =
        (table.find_column("grey")?, table.find_column("phase_rad")?, vec![None; MAX_LEVEL_COUNT]);
    while let Some(row) = table.next_row()? {
        match response.get_mut(row.parse_integer(grey_column)? as usize) {
            Some(slot @ None) => *slot = Some(row.parse_number(phase_column)?),
            _ => {
                return Err(
                    row.make_error(format!("each grey must be from 0 to {}, and listed once", MAX_LEVEL_COUNT - 1))
                );
            }
        }
    }
    let entries: Vec<(usize, f64)> =
        response.iter().enumerate().filter_map(|(grey, phase)| Some((grey, (*phase)?))).collect();
    if entries.len() < 2 || entries.iter().any(|(_, phase)| phase.abs() >= MAX_PHASE_RAD) {
        return Err(Error::new("there must be two rows or more, with phases in radians").in_file(path));
    }
    for &[(low_grey, low_phase), (high_grey, high_phase)] in entries.array_windows() {
        (low_grey..high_grey).for_each(|grey| {
            response[grey] =
                Some(low_phase + (high_phase - low_phase) * (grey - low_grey) as f64 / (high_grey - low_grey) as f64)
        });
    }
    response.truncate(entries[entries.len() - 1].0 + 1);
    Ok(response)
}
