//! Writes and reads the heaters' DAC codes: `phases.csv`, or `codes.npy` and `heaters.csv` above [`MAX_ROWS`] codes.

mod derived;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use rayon::prelude::*;

pub(crate) use self::derived::find_mismatches;
use super::programs::ProgramEntry;
use super::{ChipHardware, MeshDesign};
use crate::backends::{npy, rows};
use crate::base::atomic;
use crate::base::error::{Error, InFile, Result, ensure};
use crate::base::table::{CsvTable, TableRow};
use crate::import::array;
use crate::ir::{OpticalLayer, PerTile};
use crate::optics::{Core, Heater, HeaterModel};

/// The maximum number of rows in `phases.csv`.
const MAX_ROWS: usize = 5_000_000;
/// The maximum number of codes in a design that is read.
const MAX_CODES: usize = 1 << 30;

const TABLE_FILE: &str = "phases.csv";
const ARRAY_FILE: &str = "codes.npy";
const COLUMNS: [&str; 8] = ["program", "core", "heater", "section", "column", "mode", "role", "code"];
/// The columns that are computed from `code`.
const DERIVED_COLUMNS: [&str; 3] = ["volts", "milliwatts", "phase_rad"];
/// The placeholder for a heater that has no row in the table.
const UNSET: u32 = u32::MAX;

/// Writes the codes of all programs in `layers` to `directory`.
pub(crate) fn write_codes(directory: &Path, design: &MeshDesign, layers: &[OpticalLayer<'_>]) -> Result<()> {
    let (program_count, heaters) = (layers.iter().map(OpticalLayer::tile_count).sum::<usize>(), design.core.heaters());
    if program_count * heaters.len() <= MAX_ROWS {
        return atomic::write_staged_file(&directory.join(TABLE_FILE), |writer| write_table(writer, design, layers));
    }
    atomic::write_staged_file(&directory.join("heaters.csv"), |writer| {
        writeln!(writer, "index,section,column,mode,role")?;
        Ok(heaters
            .iter()
            .enumerate()
            .try_for_each(|(index, heater)| writeln!(writer, "{index},{}", format_location(heater)))?)
    })?;
    atomic::write_staged_file(&directory.join(ARRAY_FILE), |writer| {
        npy::write_npy_array(writer, &[program_count, heaters.len()], |write_values| {
            layers.iter().try_for_each(|layer| write_values(&layer.codes.values))
        })
    })
}

/// Reads the codes of `programs` from `directory`. Fails if a code is missing or exceeds the DAC's range.
pub(crate) fn read_codes(
    directory: &Path,
    hardware: &ChipHardware,
    core: &Core,
    programs: &[ProgramEntry<'_>],
) -> Result<PerTile<u32>> {
    let (heater_count, max_code) = (core.heaters().len(), hardware.build_heater_model().max_code());
    let is_array = programs.len() * heater_count > MAX_ROWS;
    let path = directory.join(if is_array { ARRAY_FILE } else { TABLE_FILE });
    let read_and_validate = || {
        ensure!(programs.len() * heater_count <= MAX_CODES, "the design is past the limit of {MAX_CODES} codes");
        let values = if is_array {
            let (shape, values) = array::read_codes(&path)?;
            ensure!(
                shape == [programs.len(), heater_count],
                "the array's shape is {shape:?}, not [{}, {heater_count}]",
                programs.len()
            );
            values
        } else {
            let canonical_codes = read_canonical_table(&path, core, programs, max_code);
            canonical_codes.map_or_else(|| read_table(&path, core, programs, max_code), Ok)?
        };
        let Some(invalid_index) = values.iter().position(|&code| code > max_code) else {
            return Ok(PerTile { width: heater_count, values });
        };
        let (program, code) = (&programs[invalid_index / heater_count], values[invalid_index]);
        let cause =
            if is_array { format!("code {code} is above {max_code}") } else { "the table has no row".to_owned() };
        let heater = core.heaters()[invalid_index % heater_count].format_name(program.core as usize);
        Err(Error::new(cause).at(format!("program {}, heater {heater}", program.program)))
    };
    read_and_validate().in_file(&path)
}

/// Writes the header and all rows of `phases.csv`.
fn write_table(writer: atomic::FileWriter<'_>, design: &MeshDesign, layers: &[OpticalLayer<'_>]) -> Result<()> {
    writer.write_all(format_header().as_bytes())?;
    let (programs, format_rows) = build_row_formatter(design, layers);
    rows::write_rows(writer, &programs, design.core.heaters().len(), format_rows)
}

/// A layer and the index of one of its tiles.
type LayerTile<'a> = (&'a OpticalLayer<'a>, usize);

/// Returns all programs, and a function that appends the rows of one program to a string.
fn build_row_formatter<'a>(
    design: &MeshDesign,
    layers: &'a [OpticalLayer<'a>],
) -> (Vec<LayerTile<'a>>, impl Fn(&LayerTile<'a>, &mut String) + Sync) {
    let (heaters, heater_model) = (design.core.heaters(), design.hardware.build_heater_model());
    let programs: Vec<_> =
        layers.iter().flat_map(|layer| (0..layer.tile_count()).map(move |tile_index| (layer, tile_index))).collect();
    let labels_by_core: Vec<_> =
        (0..design.hardware.cores).map(|core_index| format_heater_labels(&design.core, core_index)).collect();
    // Formatting dominates the run time and most codes repeat, so the text of each code is cached.
    let cached_code_count = (heater_model.max_code() as usize + 1).min(programs.len() * heaters.len());
    let cached_suffixes: Vec<String> =
        (0..cached_code_count as u32).into_par_iter().map(|code| format_row_suffix(&heater_model, code)).collect();
    let format_rows = move |&(layer, tile_index): &LayerTile<'a>, text: &mut String| {
        let program = (layer.first_program + tile_index).to_string();
        for (label, &code) in labels_by_core[layer.cores[tile_index] as usize].iter().zip(layer.codes.tile(tile_index))
        {
            text.push_str(&program);
            text.push_str(label);
            match cached_suffixes.get(code as usize) {
                Some(suffix) => text.push_str(suffix),
                None => text.push_str(&format_row_suffix(&heater_model, code)),
            }
        }
    };
    (programs, format_rows)
}

/// Formats the header line of `phases.csv`.
fn format_header() -> String {
    format!("{},{}\n", COLUMNS.join(","), DERIVED_COLUMNS.join(","))
}

/// Formats, for each heater of core `core_index`, the columns between `program` and `code`.
fn format_heater_labels(core: &Core, core_index: usize) -> Vec<String> {
    core.heaters()
        .iter()
        .map(|heater| format!(",{core_index},{},{},", heater.format_name(core_index), format_location(heater)))
        .collect()
}

/// Formats a heater's `section`, `column`, `mode` and `role` columns.
fn format_location(Heater { section, column, mode, role }: &Heater) -> String {
    format!("{section},{column},{mode},{role}")
}

/// Returns the values of [`DERIVED_COLUMNS`] for `code`.
fn compute_derived_values(heater_model: &HeaterModel, code: u32) -> [f64; 3] {
    [
        heater_model.compute_voltage(code).si(),
        heater_model.compute_power(code).si() * 1e3,
        heater_model.compute_phase(code),
    ]
}

/// Formats the end of a row: `code`, then its derived values rounded to six significant digits.
fn format_row_suffix(heater_model: &HeaterModel, code: u32) -> String {
    let [volts, milliwatts, phase] =
        compute_derived_values(heater_model, code).map(|value| format!("{value:.5e}").parse().unwrap_or(value));
    format!("{code},{volts},{milliwatts},{phase}\n")
}

/// Reads a table in exactly the format of [`write_table`], ten times faster than [`read_table`]. Returns `None` for
/// any other format and for any error, so that the caller falls back to [`read_table`].
fn read_canonical_table(path: &Path, core: &Core, programs: &[ProgramEntry<'_>], max_code: u32) -> Option<Vec<u32>> {
    let (mut file, mut line) = (BufReader::with_capacity(1 << 16, File::open(path).ok()?), Vec::new());
    file.read_until(b'\n', &mut line).ok().filter(|_| line == format_header().as_bytes())?;
    let (mut codes, mut labels_by_core) = (Vec::with_capacity(programs.len() * core.heaters().len()), BTreeMap::new());
    for program in programs {
        let program_text = program.program.to_string();
        for label in
            labels_by_core.entry(program.core).or_insert_with(|| format_heater_labels(core, program.core as usize))
        {
            line.clear();
            file.read_until(b'\n', &mut line).ok()?;
            let suffix = line.strip_prefix(program_text.as_bytes())?.strip_prefix(label.as_bytes())?;
            let (digits, derived_text) =
                suffix.split_at(suffix.iter().take(9).take_while(|byte| byte.is_ascii_digit()).count());
            let code = digits.iter().fold(0, |code, digit| 10 * code + u32::from(digit - b'0'));
            // A comma scores 1 and a lower ASCII byte, such as a quote, scores 8. Three commas and a newline give 11.
            let delimiter_score =
                derived_text.iter().map(|&byte| u32::from(byte == b',') + 8 * u32::from(byte < b',')).sum::<u32>();
            let is_canonical = !digits.is_empty()
                && derived_text.starts_with(b",")
                && derived_text.ends_with(b"\n")
                && delimiter_score == 11;
            codes.push((is_canonical && code <= max_code).then_some(code)?);
        }
    }
    file.fill_buf().ok()?.is_empty().then_some(codes)
}

/// Parses a table whose rows may be in any order. The code of a heater without a row is [`UNSET`].
fn read_table(path: &Path, core: &Core, programs: &[ProgramEntry<'_>], max_code: u32) -> Result<Vec<u32>> {
    let mut table = CsvTable::open(path, &COLUMNS)?;
    let mut columns = [0; COLUMNS.len()];
    for (column, name) in columns.iter_mut().zip(COLUMNS) {
        *column = table.find_column(name)?;
    }
    let [program_column, core_column, name_column, location_columns @ .., code_column] = columns;

    let heaters = core.heaters();
    let indices: HashMap<_, _> = heaters.iter().zip(0..).collect();
    let mut names_by_core: BTreeMap<u32, Vec<String>> = BTreeMap::new();
    let (mut codes, mut next_index) = (vec![UNSET; programs.len() * heaters.len()], 0);
    while let Some(row) = table.next_row()? {
        let (program_index, heater) =
            (row.parse_integer(program_column)? as usize, parse_location(&row, location_columns)?);
        let program = programs
            .get(program_index)
            .ok_or_else(|| row.make_error(format!("there is no program {program_index}")))?;
        let index =
            if heaters.get(next_index) == Some(&heater) { Some(next_index) } else { indices.get(&heater).copied() };
        let index =
            index.ok_or_else(|| row.make_error(format!("the core has no heater at {}", format_location(&heater))))?;
        next_index = index + 1;
        let format_names = || heaters.iter().map(|heater| heater.format_name(program.core as usize)).collect();
        let name = &names_by_core.entry(program.core).or_insert_with(format_names)[index];
        if row.parse_integer(core_column)? != u64::from(program.core)
            || !row.cell_text(name_column).eq_ignore_ascii_case(name)
        {
            return Err(row.make_error(format!(
                "the row's program and heater location identify {name} on core {}",
                program.core
            )));
        }
        let code = row.parse_integer(code_column)?;
        if code > u64::from(max_code) {
            return Err(row.make_error(format!("code {code} is above the DAC's largest, {max_code}")));
        }
        if std::mem::replace(&mut codes[program_index * heaters.len() + index], code as u32) != UNSET {
            return Err(row.make_error(format!("there is a second row for {name} in program {program_index}")));
        }
    }
    Ok(codes)
}

/// Parses a heater's location from the given columns of `row`.
fn parse_location(row: &TableRow<'_>, [section, column, mode, role]: [usize; 4]) -> Result<Heater> {
    Ok(Heater {
        section: row.cell_text(section).parse().map_err(|error| row.make_error(error))?,
        column: row.parse_integer(column)? as usize,
        mode: row.parse_integer(mode)? as usize,
        role: row.cell_text(role).parse().map_err(|error| row.make_error(error))?,
    })
}
