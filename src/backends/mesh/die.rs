//! A die file: the measured deviations of one chip, with a row per heater or port. Missing values are nominal.

use std::collections::{HashMap, HashSet};
use std::f64::consts::TAU;
use std::io::Write;
use std::path::Path;

use crate::base::atomic::FileWriter;
use crate::base::error::{Error, InFile, Result, bail, ensure};

use crate::base::table::{CsvTable, TableRow};
use crate::base::units::{Loss, Power, Resistance};
use crate::optics::{Core, CoreDeviations, Die, FitResult, HeaterDeviation, HeaterModel, PortDeviation, Role, mzi};

/// The name of the die file in the directory of a design that was compiled for one die.
pub(crate) const FILE_NAME: &str = "measured-die.csv";

/// The names of the columns that hold measured values.
const VALUE_COLUMNS: [&str; 7] =
    ["offset_rad", "p_pi_mw", "resistance_ohm", "split_in", "split_out", "loss_db", "dead"];
/// The fit columns. Every row of a fitted core repeats them, so they survive sorting and filtering in a spreadsheet.
const FIT_STATUS_COLUMN: &str = "fit_status";
const FIT_ERROR_COLUMN: &str = "fit_error";
/// For each value column, the words that identify a misnamed version of it.
const COLUMN_KEYWORDS: [&[&str]; VALUE_COLUMNS.len()] = [
    &["offset", "offsets", "phase", "rad", "deg", "degrees"],
    &["pi", "ppi", "mw", "w"],
    &["resistance", "ohm", "ohms", "kohm"],
    &["split", "splitin"],
    &["split", "splitout"],
    &["loss", "db"],
    &["dead", "open", "broken"],
];
// Indices into `VALUE_COLUMNS`.
const OFFSET_INDEX: usize = 0;
const LOSS_INDEX: usize = 5;
const DEAD_INDEX: usize = 6;
/// A value that differs from the nominal value by more than this factor is assumed to be in the wrong unit.
const MAX_DEVIATION_FACTOR: f64 = 30.0;
/// The accepted loss range. More gain would clip the ADCs, and is probably a loss written with a minus sign.
const LOSS_RANGE_DB: [f64; 2] = [-4.0, 60.0];
/// An offset of larger magnitude is assumed to be in degrees, and is rejected.
const MAX_OFFSET_RAD: f64 = 4.0 * TAU;

/// Writes `die` as CSV, with a row for each heater and port of each of its cores.
pub(crate) fn write_die(writer: FileWriter<'_>, core: &Core, die: &Die) -> Result<()> {
    let has_fit = die.values().any(|deviations| deviations.fit.is_some());
    let fit_header = if has_fit { format!(",{FIT_STATUS_COLUMN},{FIT_ERROR_COLUMN}") } else { String::new() };
    writeln!(writer, "heater,{}{fit_header}", VALUE_COLUMNS.join(","))?;
    let format_cell = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
    for (&core_index, CoreDeviations { heaters, inputs, outputs, fit }) in die {
        let fit_cells = match fit {
            Some(FitResult::Passed { error }) => format!(",passed,{error}"),
            Some(FitResult::Failed) => ",failed,".to_owned(),
            None if has_fit => ",,".to_owned(),
            None => String::new(),
        };
        for (heater, deviation) in core.heaters().iter().zip(heaters) {
            let [split_in, split_out] = [0, 1].map(|coupler_index| {
                heater.role.has_adjacent_couplers()[coupler_index].then_some(deviation.splits[coupler_index])
            });
            let values = [
                deviation.p_pi.map(|power| power.si() * 1e3),
                deviation.resistance.map(Resistance::si),
                split_in,
                split_out,
            ];
            let (name, values) = (heater.format_name(core_index), values.map(format_cell).join(","));
            writeln!(
                writer,
                "{name},{},{values},{},{}{fit_cells}",
                deviation.offset % TAU,
                deviation.loss.si(),
                u8::from(deviation.is_dead)
            )?;
        }
        for (side, ports) in [("in", inputs), ("out", outputs)] {
            for (mode, port) in ports.iter().enumerate() {
                writeln!(
                    writer,
                    "c{core_index}_{side}_m{mode},{},,,,,{},{fit_cells}",
                    port.phase % TAU,
                    port.loss.si()
                )?;
            }
        }
    }
    Ok(())
}

/// Reads a die file for `core_count` cores. Rejects a failed fit, and a fitted file in which a heater has no offset.
pub(crate) fn read_die(path: &Path, core: &Core, core_count: usize, heater_model: &HeaterModel) -> Result<Die> {
    let (die, offset_counts) = parse_file(path, core, core_count, heater_model)?;
    if let Some((core_index, _)) = die.iter().find(|(_, deviations)| deviations.fit == Some(FitResult::Failed)) {
        let error = Error::new(format!("the fit of core {core_index} failed, so the file does not describe the chip"));
        return Err(error.in_file(path).hint("correct what `calibrate fit` reported, and repeat the fit"));
    }
    let missing_count = core_count * core.heaters().len() - offset_counts.values().sum::<usize>();
    if missing_count > 0 && die.values().any(|deviations| deviations.fit.is_some()) {
        let error = Error::new(format!("the fitted die has no `offset_rad` for {missing_count} of the chip's heaters"));
        return Err(error
            .in_file(path)
            .hint(format!("restore the missing rows, or fit all {core_count} cores of this design")));
    }
    Ok(die)
}

/// Returns whether the fit passed, for each row with a fit status in the die file of any chip.
/// A missing or unreadable file has no such row.
pub(crate) fn read_fit_statuses(path: &Path) -> Vec<bool> {
    let read_statuses = || -> Result<Vec<bool>> {
        let (mut table, mut statuses) = (CsvTable::open(path, &[FIT_STATUS_COLUMN])?, Vec::new());
        let column = table.find_column(FIT_STATUS_COLUMN)?;
        while let Some(row) = table.next_row()? {
            let status = row.cell_text(column);
            statuses.extend((!status.is_empty()).then(|| status.eq_ignore_ascii_case("passed")));
        }
        Ok(statuses)
    };
    if path.is_file() { read_statuses().unwrap_or_default() } else { Vec::new() }
}

/// Reads a die file as the starting point of a fit. Accepts a failed fit, and marks an incomplete fit as failed.
pub(crate) fn read_prior_die(path: &Path, core: &Core, core_count: usize, heater_model: &HeaterModel) -> Result<Die> {
    let (mut die, offset_counts) = parse_file(path, core, core_count, heater_model)?;
    for (core_index, deviations) in die.iter_mut().filter(|(_, deviations)| deviations.fit.is_some()) {
        if offset_counts.get(core_index) != Some(&core.heaters().len()) {
            deviations.fit = Some(FitResult::Failed);
        }
    }
    Ok(die)
}

/// Parses a die file. Returns the die and, for each core, the number of heaters with an `offset_rad`.
fn parse_file(
    path: &Path,
    core: &Core,
    core_count: usize,
    heater_model: &HeaterModel,
) -> Result<(Die, HashMap<usize, usize>)> {
    let parse_table = || {
        let mut table = CsvTable::open(path, &["heater"])?;
        let (name_column, columns) = (table.find_column("heater")?, find_value_columns(table.header())?);
        let (heater_indices, mut die, mut seen_keys) = (core.index_heaters_by_name(), Die::new(), HashSet::new());
        let fit_columns = [FIT_STATUS_COLUMN, FIT_ERROR_COLUMN].map(|name| table.find_column(name).ok());
        let mut offset_counts = HashMap::new();
        while let Some(row) = table.next_row()? {
            let name = row.cell_text(name_column).to_ascii_lowercase();
            let make_unknown_name_error = || {
                let (kind, mode_count, example) = (core.kind(), core.mode_count(), core.heaters()[0].format_name(0));
                let hint = format!(
                    "cores: {core_count}, {kind}, of {mode_count} modes; names are like {example} and c0_in_m0"
                );
                row.make_error(format!("the chip has no heater or port `{name}`")).hint(hint)
            };
            let (core_index, local_name) = name
                .strip_prefix('c')
                .and_then(|remainder| remainder.split_once('_'))
                .ok_or_else(make_unknown_name_error)?;
            let core_index = core_index
                .parse()
                .ok()
                .filter(|&core_index| core_index < core_count)
                .ok_or_else(make_unknown_name_error)?;
            let CoreDeviations { heaters, inputs, outputs, fit } =
                die.entry(core_index).or_insert_with(|| CoreDeviations::new_nominal(core));
            *fit = fit.take().into_iter().chain(parse_fit(row, fit_columns)?).reduce(FitResult::worse);
            let cells = DieRow {
                row,
                columns: columns.map(|column| column.filter(|&column_index| !row.cell_text(column_index).is_empty())),
            };
            let parse_mode =
                |side| local_name.strip_prefix(side)?.parse().ok().filter(|&mode: &usize| mode < core.mode_count());
            let key = match (heater_indices.get(local_name), parse_mode("in_m"), parse_mode("out_m")) {
                (Some(&heater_index), ..) => {
                    heaters[heater_index] = cells.parse_heater(core.heaters()[heater_index].role, heater_model)?;
                    *offset_counts.entry(core_index).or_default() += usize::from(cells.columns[OFFSET_INDEX].is_some());
                    ("heater", heater_index)
                }
                (_, Some(mode), _) => {
                    inputs[mode] = cells.parse_port()?;
                    ("in", mode)
                }
                (.., Some(mode)) => {
                    outputs[mode] = cells.parse_port()?;
                    ("out", mode)
                }
                _ => return Err(make_unknown_name_error()),
            };
            if !seen_keys.insert((core_index, key)) {
                return Err(row.make_error(format!("there is a second row for {name}")));
            }
        }
        Ok((die, offset_counts))
    };
    parse_table().in_file(path)
}

/// Parses the fit columns of `row`. Returns `None` if both are absent or empty.
fn parse_fit(row: TableRow<'_>, [status_column, error_column]: [Option<usize>; 2]) -> Result<Option<FitResult>> {
    let error = error_column.filter(|&column| !row.cell_text(column).is_empty()).map(|column| row.parse_number(column));
    let status = status_column.map_or("", |column| row.cell_text(column)).to_ascii_lowercase();
    match (status.as_str(), error.transpose()?) {
        ("failed", _) => Ok(Some(FitResult::Failed)),
        ("passed" | "", Some(error)) if error >= 0.0 => Ok(Some(FitResult::Passed { error })),
        ("", None) => Ok(None),
        ("passed" | "", _) => {
            Err(row.make_error("a passed fit needs a relative error of 0 or more").at(FIT_ERROR_COLUMN))
        }
        (invalid_status, _) => Err(row
            .make_error(format!("must be `passed`, `failed` or empty, not `{invalid_status}`"))
            .at(FIT_STATUS_COLUMN)),
    }
}

/// Returns the index in `header` of each value column. Other columns are ignored as notes, but one whose name
/// resembles a missing value column is an error.
fn find_value_columns(header: &[String]) -> Result<[Option<usize>; VALUE_COLUMNS.len()]> {
    let columns = VALUE_COLUMNS.map(|column_name| header.iter().position(|name| name == column_name));
    let unknown_names: Vec<&String> = header
        .iter()
        .filter(|name| !name.is_empty() && *name != "heater" && !VALUE_COLUMNS.contains(&name.as_str()))
        .collect();
    for ((column_name, keywords), _) in
        VALUE_COLUMNS.into_iter().zip(COLUMN_KEYWORDS).zip(columns).filter(|(_, column)| column.is_none())
    {
        let is_similar = |name: &&&String| {
            name.split(|letter: char| !letter.is_alphanumeric()).any(|word| keywords.contains(&word))
                || strsim::damerau_levenshtein(name, column_name) <= column_name.len() / 4
        };
        if let Some(name) = unknown_names.iter().find(is_similar) {
            bail!("there is no column `{name}`: the nearest is `{column_name}`");
        }
    }
    ensure!(
        unknown_names.is_empty() || columns.iter().any(Option::is_some),
        "a die file needs one of the columns {}",
        VALUE_COLUMNS.join(", ")
    );
    Ok(columns)
}

/// A row, and the index of each value column that is not empty in it.
struct DieRow<'a> {
    row: TableRow<'a>,
    columns: [Option<usize>; VALUE_COLUMNS.len()],
}

impl DieRow<'_> {
    /// Parses the cell of `VALUE_COLUMNS[value_index]`, which must be in `min..=max`. Returns `None` if it is empty.
    fn parse_value(&self, value_index: usize, min: f64, max: f64) -> Result<Option<f64>> {
        match self.columns[value_index].map(|column| self.row.parse_number(column)).transpose()? {
            Some(value) if !(min..=max).contains(&value) => Err(self
                .row
                .make_error(format!("must be from {min:.3} to {max:.3}, not {value}"))
                .at(VALUE_COLUMNS[value_index])),
            value => Ok(value),
        }
    }

    fn parse_phase_and_loss(&self) -> Result<PortDeviation> {
        let loss = self
            .parse_value(LOSS_INDEX, LOSS_RANGE_DB[0], LOSS_RANGE_DB[1])
            .map_err(|error| error.hint("a loss is positive, and a gain negative"))?
            .unwrap_or(0.0);
        Ok(PortDeviation {
            phase: self
                .parse_value(OFFSET_INDEX, -MAX_OFFSET_RAD, MAX_OFFSET_RAD)
                .map_err(|error| error.hint("offsets are in radians, not degrees"))?
                .unwrap_or(0.0),
            loss: Loss::from_si(loss),
        })
    }

    fn parse_dead_flag(&self) -> Result<bool> {
        match self.columns[DEAD_INDEX].map_or("0", |column| self.row.cell_text(column)).to_ascii_lowercase().as_str() {
            "1" | "1.0" | "true" | "yes" => Ok(true),
            "0" | "0.0" | "false" | "no" => Ok(false),
            text => Err(self.row.make_error(format!("must be 1 or 0, not `{text}`")).at(VALUE_COLUMNS[DEAD_INDEX])),
        }
    }

    /// Parses the row of a port, which must have no heater values.
    fn parse_port(&self) -> Result<PortDeviation> {
        match (OFFSET_INDEX + 1..LOSS_INDEX)
            .find(|&value_index| self.columns[value_index].is_some())
            .or(self.parse_dead_flag()?.then_some(DEAD_INDEX))
        {
            Some(value_index) => {
                Err(self.row.make_error("a port has only `offset_rad` and `loss_db`").at(VALUE_COLUMNS[value_index]))
            }
            None => self.parse_phase_and_loss(),
        }
    }

    /// Parses the row of a heater with `role`.
    fn parse_heater(&self, role: Role, heater_model: &HeaterModel) -> Result<HeaterDeviation> {
        let parse_near_nominal = |value_index, nominal: f64| {
            self.parse_value(value_index, nominal / MAX_DEVIATION_FACTOR, nominal * MAX_DEVIATION_FACTOR)
        };
        let splits = [self.parse_value(3, 0.0, 1.0)?, self.parse_value(4, 0.0, 1.0)?].map(|split| split.unwrap_or(0.5));
        if (0..2).any(|coupler_index| {
            !role.has_adjacent_couplers()[coupler_index] && splits[coupler_index] != mzi::EVEN_SPLITS[coupler_index]
        }) {
            return Err(self.row.make_error(match role.has_adjacent_couplers() {
                [false, true] => format!("a `{role}` heater has one coupler, after it, whose split is `split_out`"),
                _ => "an MZI's splits go on the row of its `theta` heater".to_owned(),
            }));
        }
        let is_dead = self.parse_dead_flag()?;
        let PortDeviation { phase: offset, loss } = self.parse_phase_and_loss()?;
        let p_pi =
            parse_near_nominal(1, heater_model.p_pi.si() * 1e3)?.map(|milliwatts| Power::from_si(milliwatts / 1e3));
        let resistance =
            if is_dead { None } else { parse_near_nominal(2, heater_model.resistance.si())?.map(Resistance::from_si) };
        Ok(HeaterDeviation { offset, p_pi, resistance, splits, loss, is_dead })
    }
}
