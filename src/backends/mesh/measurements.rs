//! The calibration tables: heater settings, optical inputs and detector readings.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::backends::output::{OutputKind, PendingOutput};
use crate::base::atomic::FileWriter;
use crate::base::error::{InFile, Result, ensure};
use crate::base::keyword::keywords;
use crate::base::table::{CsvTable, TableRow};
use crate::optics::{Core, HeaterModel};

const SETTINGS_FILE_NAME: &str = "settings.csv";
const MEASUREMENTS_FILE_NAME: &str = "measurements.csv";
/// The maximum total number of voltages in all settings.
pub(crate) const MAX_VOLTAGE_COUNT: usize = 1 << 26;

/// The measurements of a calibration. The plan is the same for every core.
#[derive(Debug, Clone, PartialEq)]
pub struct MeasurementPlan {
    /// For each setting, the drive level of each heater.
    pub(crate) settings: Vec<Vec<f64>>,
    pub(crate) measurements: Vec<Measurement>,
}

/// One measurement of all outputs, for one heater setting and input vector.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Measurement {
    /// The index into the plan's `settings`.
    pub(crate) setting_index: usize,
    pub(crate) detector: Detector,
    /// A signed field per mode, with 1 for a modulator's full scale.
    pub(crate) inputs: Vec<f64>,
}

keywords! {
    /// The quantity that a measurement reads at each output.
    pub(crate) enum Detector {
        /// Optical power, in any consistent unit.
        Power = "power",
        /// The real part of the field, with 1 for a full-scale input that an open path brings to the receiver.
        Homodyne = "homodyne",
    }
}

/// For each core index, the index of each measurement that was made and its value at each output.
pub(crate) type Readings = BTreeMap<usize, Vec<(usize, Vec<f64>)>>;

impl MeasurementPlan {
    /// Returns the paths of the settings file and the measurements file in `directory`.
    pub(crate) fn list_file_paths(directory: &Path) -> [PathBuf; 2] {
        [SETTINGS_FILE_NAME, MEASUREMENTS_FILE_NAME].map(|name| directory.join(name))
    }

    /// Writes both files to `directory`, or neither if one would replace a file with different contents.
    pub(crate) fn write_files(&self, directory: &Path, core: &Core, heater_model: &HeaterModel) -> Result<()> {
        let [settings, measurements] = Self::list_file_paths(directory);
        let settings = PendingOutput::new(&settings, OutputKind::CalibrationPlan, |writer| {
            writeln!(writer, "setting{}", format_cells(core.heaters()))?;
            let compute_volts = |level: &f64| (heater_model.compute_voltage(1).si() * level) as f32;
            let mut rows = self.settings.iter().enumerate();
            Ok(rows.try_for_each(|(setting_index, levels)| {
                writeln!(writer, "{setting_index}{}", format_cells(levels.iter().map(compute_volts)))
            })?)
        })?;
        let measurements = PendingOutput::new(&measurements, OutputKind::CalibrationPlan, |writer| {
            writeln!(writer, "measurement,setting,detector{}", format_cells(list_mode_columns("in", core)))?;
            for (measurement_index, Measurement { setting_index: setting, detector, inputs }) in
                self.measurements.iter().enumerate()
            {
                writeln!(writer, "{measurement_index},{setting},{detector}{}", format_cells(inputs))?;
            }
            Ok(())
        })?;
        settings.commit().and_then(|()| measurements.commit())
    }

    /// Reads and validates the plan in `directory`.
    pub(crate) fn read_files(directory: &Path, core: &Core, heater_model: &HeaterModel) -> Result<Self> {
        let ([settings_path, measurements_path], mut plan) =
            (Self::list_file_paths(directory), Self { settings: Vec::new(), measurements: Vec::new() });
        let heater_names = core.heaters().iter().map(ToString::to_string).collect();
        read_rows(&settings_path, ["setting"], heater_names, |row, [index_column], volts| {
            check_row_index(row, index_column, plan.settings.len())?;
            if volts.iter().any(|volts| !(0.0..=1.001 * heater_model.max_voltage.si()).contains(volts)) {
                return Err(row.make_error(format!("a voltage is outside 0 to {}", heater_model.max_voltage)));
            }
            plan.settings.push(volts.iter().map(|volts| volts / heater_model.compute_voltage(1).si()).collect());
            ensure!(
                plan.settings.len() * volts.len() <= MAX_VOLTAGE_COUNT,
                "the plan exceeds the limit of {MAX_VOLTAGE_COUNT} voltages"
            );
            Ok(())
        })?;
        let key_names = ["measurement", "setting", "detector"];
        read_rows(
            &measurements_path,
            key_names,
            list_mode_columns("in", core),
            |row, [index_column, setting, detector], inputs| {
                check_row_index(row, index_column, plan.measurements.len())?;
                let (setting, detector) = (
                    row.parse_integer(setting)? as usize,
                    row.cell_text(detector).parse().map_err(|error| row.make_error(error))?,
                );
                if setting >= plan.settings.len() {
                    return Err(row.make_error(format!("there is no setting {setting}")));
                }
                if inputs.iter().any(|field| field.abs() > 1.0) {
                    return Err(row.make_error("an input is outside −1 to 1"));
                }
                plan.measurements.push(Measurement { setting_index: setting, detector, inputs });
                Ok(())
            },
        )?;
        Ok(plan)
    }
}

/// Writes `readings` as CSV, with a row per core and measurement.
pub(crate) fn write_readings(writer: FileWriter<'_>, core: &Core, readings: &Readings) -> Result<()> {
    writeln!(writer, "core,measurement{}", format_cells(list_mode_columns("out", core)))?;
    for (core_index, (measurement_index, values)) in
        readings.iter().flat_map(|(core_index, rows)| rows.iter().map(move |row| (core_index, row)))
    {
        writeln!(writer, "{core_index},{measurement_index}{}", format_cells(values.iter().map(|&value| value as f32)))?;
    }
    Ok(())
}

/// Reads the readings of `plan` on a chip of `core_count` cores. Rows may be in any order, and may be omitted.
pub(crate) fn read_readings(path: &Path, core: &Core, core_count: usize, plan: &MeasurementPlan) -> Result<Readings> {
    let (mut readings, mut seen_keys) = (Readings::new(), HashSet::new());
    read_rows(
        path,
        ["core", "measurement"],
        list_mode_columns("out", core),
        |row, [core_column, measurement_column], values| {
            let (core_index, measurement_index) =
                (row.parse_integer(core_column)? as usize, row.parse_integer(measurement_column)? as usize);
            let cause = match () {
                () if core_index >= core_count => {
                    format!("there is no core {core_index}: the chip has {core_count}, counted from 0")
                }
                () if measurement_index >= plan.measurements.len() => {
                    format!("the plan has no measurement {measurement_index}")
                }
                () if !seen_keys.insert((core_index, measurement_index)) => {
                    format!("there is a second row for measurement {measurement_index}")
                }
                () => {
                    readings.entry(core_index).or_default().push((measurement_index, values));
                    return Ok(());
                }
            };
            Err(row.make_error(cause))
        },
    )?;
    readings.values_mut().for_each(|rows| rows.sort_by_key(|row| row.0));
    Ok(readings)
}

/// Returns the column name of each mode of `core` on `side`, such as `in_m0`.
fn list_mode_columns(side: &str, core: &Core) -> Vec<String> {
    (0..core.mode_count()).map(|mode| format!("{side}_m{mode}")).collect()
}

/// Formats `values` as CSV cells, each preceded by a comma.
fn format_cells<T: ToString>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().flat_map(|value| [",".to_owned(), value.to_string()]).collect()
}

/// Returns an error unless the cell at `column_index` equals `expected_index`.
fn check_row_index(row: &TableRow<'_>, column_index: usize, expected_index: usize) -> Result<()> {
    let row_index = row.parse_integer(column_index)?;
    if row_index == expected_index as u64 {
        Ok(())
    } else {
        Err(row.make_error(format!("rows count up from 0, so the index must be {expected_index}, not {row_index}")))
    }
}

/// Calls `visit_row` with each row, the column indices of `key_names`, and the numbers in the columns `value_names`.
fn read_rows<const KEY_COUNT: usize>(
    path: &Path,
    key_names: [&str; KEY_COUNT],
    value_names: Vec<String>,
    mut visit_row: impl FnMut(&TableRow<'_>, [usize; KEY_COUNT], Vec<f64>) -> Result<()>,
) -> Result<()> {
    let mut parse_table = || {
        let mut table = CsvTable::open(path, &key_names)?;
        let mut unused_columns: HashMap<String, usize> = table.header().iter().cloned().zip(0..).collect();
        let key_columns = key_names.map(|key| unused_columns.remove(key).unwrap_or_default());
        let take_column_index = |name: &String| unused_columns.remove(name).map_or_else(|| table.find_column(name), Ok);
        let columns = value_names
            .iter()
            .map(take_column_index)
            .collect::<Result<Vec<_>>>()
            .map_err(|error| error.hint("the table may be for another chip"))?;
        let extra_column = unused_columns.keys().filter(|name| name.contains("_m")).min();
        ensure!(
            extra_column.is_none(),
            "the chip has no `{}`, so the table is for another chip",
            extra_column.map_or("", String::as_str)
        );
        let mut row_count = 0;
        while let Some(row) = table.next_row()? {
            visit_row(
                &row,
                key_columns,
                columns.iter().map(|&column| row.parse_number(column)).collect::<Result<_>>()?,
            )?;
            row_count += 1;
        }
        ensure!(row_count > 0, "the table has no rows");
        Ok(())
    };
    parse_table().in_file(path)
}
