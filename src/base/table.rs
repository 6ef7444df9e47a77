//! A streaming reader for the CSV dialects that spreadsheets and scripts write.

mod cell;
mod columns;
mod header;
mod rows;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::path::Path;

use csv::StringRecord;

use self::cell::{has_digit_grouping, normalize_column_name, parse_number};
pub(crate) use self::cell::{is_missing_value, is_number};
use self::header::{TableLayout, open_rows};
use self::rows::RowReader;
use super::error::{Error, Result, ensure};

/// A table whose columns have names.
pub(crate) struct CsvTable {
    rows: RowReader,
    header: Vec<String>,
}

/// A rectangular table of numbers, with or without a header.
pub(crate) struct NumericTable {
    rows: RowReader,
    header: Vec<String>,
    column_count: usize,
    /// The number of leading columns to ignore: 1 for a data frame's unnamed index, otherwise 0.
    skipped_column_count: usize,
}

/// One row of a table, with its file and line for error messages.
#[derive(Clone, Copy)]
pub(crate) struct TableRow<'a> {
    rows: &'a RowReader,
    header: &'a [String],
    skipped_column_count: usize,
}

impl CsvTable {
    /// Opens the table at `path`. The header is the first row that has every `required` name, in any letter case.
    pub(crate) fn open(path: &Path, required: &[&str]) -> Result<Self> {
        let find_missing_names = |record: &StringRecord| -> Vec<&str> {
            let is_absent =
                |name: &&str| !record.iter().any(|cell| normalize_column_name(cell) == normalize_column_name(name));
            required.iter().copied().filter(is_absent).collect()
        };
        let mut missing_names = required.to_vec();
        let mut rows = RowReader::open(path, |head| {
            let fewest_missing = head.iter().map(find_missing_names).min_by_key(Vec::len).unwrap_or(required.to_vec());
            let found_count = required.len() - fewest_missing.len();
            if fewest_missing.len() < missing_names.len() {
                missing_names = fewest_missing;
            }
            found_count
        })?;
        let make_header_error = || {
            Error::new(format!("there is no column `{}`", missing_names.join("`, `")))
                .hint(format!("the header must name the columns {}", required.join(", ")))
                .in_file(path)
        };
        loop {
            if !missing_names.is_empty() || !rows.read_next_row()? {
                return Err(make_header_error());
            }
            if find_missing_names(&rows.record).is_empty() {
                break;
            }
        }
        let header: Vec<String> = rows.cells().map(normalize_column_name).collect();
        let mut seen_names = std::collections::HashSet::new();
        match header.iter().find(|name| !name.is_empty() && !seen_names.insert(*name)) {
            Some(name) => Err(rows.make_error(format!("there are two columns named `{name}`"))),
            None => Ok(Self { rows, header }),
        }
    }

    /// Returns the index of the column `name`, in any letter case, or an error if there is none.
    pub(crate) fn find_column(&self, name: &str) -> Result<usize> {
        let column_index = self.header.iter().position(|column| *column == normalize_column_name(name));
        column_index.ok_or_else(|| Error::new(format!("there is no column `{name}`")).in_file(&self.rows.path))
    }

    /// The columns' names, in lower case.
    pub(crate) fn header(&self) -> &[String] {
        &self.header
    }

    /// Returns the next non-blank row, or `None` at the end of the file.
    pub(crate) fn next_row(&mut self) -> Result<Option<TableRow<'_>>> {
        if !self.rows.read_next_row()? {
            return Ok(None);
        }
        // Extra cells mean that a value contains the separator, which has shifted the following cells.
        if self.rows.record.len() > self.header.len() && self.rows.cell_count() > self.header.len() {
            let cause =
                format!("the row has {} cells but the header has {}", self.rows.cell_count(), self.header.len());
            return Err(self.rows.make_error(cause));
        }
        Ok(Some(TableRow { rows: &self.rows, header: &self.header, skipped_column_count: 0 }))
    }
}

impl NumericTable {
    /// Opens the table at `path` and detects its header and first data row.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::open_with_names(path, &[])
    }

    /// Opens the table at `path`. A row with one of `known_names` is the header, even if its other names are numbers.
    pub(crate) fn open_with_names(path: &Path, known_names: &[&str]) -> Result<Self> {
        Self::new(path, TableLayout::detect_from_content(path, known_names)?)
    }

    /// Opens a file of labels. The expected `row_count` determines whether the first row is a header.
    pub(crate) fn open_with_row_count(path: &Path, known_names: &[&str], row_count: usize) -> Result<Self> {
        Self::new(path, TableLayout::detect_by_row_count(path, known_names, row_count)?)
    }

    fn new(path: &Path, TableLayout { preamble_row_count, mut header, column_count }: TableLayout) -> Result<Self> {
        let mut rows = open_rows(path)?;
        (0..preamble_row_count).try_for_each(|_| rows.read_next_row().map(drop))?;
        let skipped_column_count =
            usize::from(column_count > 1 && rows.separator != b' ' && header.first().is_some_and(String::is_empty));
        header.drain(..skipped_column_count);
        Ok(Self { rows, header, column_count: column_count - skipped_column_count, skipped_column_count })
    }

    /// The columns' names in lower case; empty where there is no header.
    pub(crate) fn header(&self) -> &[String] {
        &self.header
    }

    /// Returns the index of the column `name`, in any letter case.
    pub(crate) fn find_column(&self, name: &str) -> Option<usize> {
        self.header.iter().position(|column| *column == normalize_column_name(name))
    }

    /// The number of data columns.
    pub(crate) fn column_count(&self) -> usize {
        self.column_count
    }

    /// Returns the next non-blank row, or `None` at the end of the file.
    pub(crate) fn next_row(&mut self) -> Result<Option<TableRow<'_>>> {
        if !self.rows.read_next_row()? {
            return Ok(None);
        }
        let (cell_count, expected_count) = (self.rows.cell_count(), self.column_count + self.skipped_column_count);
        if cell_count != expected_count {
            return Err(self
                .rows
                .make_error(format!("the row has {cell_count} cells but the table has {expected_count}")));
        }
        Ok(Some(TableRow { rows: &self.rows, header: &self.header, skipped_column_count: self.skipped_column_count }))
    }
}

impl<'a> TableRow<'a> {
    /// Returns the trimmed text of the cell, or an empty string if `column_index` is past the end of the row.
    pub(crate) fn cell_text(&self, column_index: usize) -> &'a str {
        self.rows.record.get(column_index + self.skipped_column_count).unwrap_or_default().trim()
    }

    /// Parses the cell as a finite number.
    pub(crate) fn parse_number(&self, column_index: usize) -> Result<f64> {
        // Fast path for short integers such as pixels and codes, which are most of the cells in a large file.
        let digits =
            self.rows.record.as_byte_record().get(column_index + self.skipped_column_count).unwrap_or_default();
        if (1..10).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) {
            return Ok(digits.iter().fold(0, |value, digit| 10 * value + u32::from(digit - b'0')).into());
        }
        let check_finite = |value: f64| {
            ensure!(value.is_finite(), "`{}` is not a finite number", self.cell_text(column_index));
            Ok(value)
        };
        parse_number(self.cell_text(column_index), self.rows.has_decimal_comma)
            .and_then(check_finite)
            .map_err(|error| self.locate_error(error, column_index))
    }

    /// Parses the cell as a non-negative integer, which may be written as `12.0`.
    pub(crate) fn parse_integer(&self, column_index: usize) -> Result<u64> {
        let text = self.cell_text(column_index);
        text.parse().or_else(|_| {
            let value = self.parse_number(column_index)?;
            let cause = if value < 0.0 || value.fract() != 0.0 || value > 2f64.powi(53) {
                "is not a whole number from 0"
            } else if has_digit_grouping(text, '.') || has_digit_grouping(text, ',') {
                "may have a thousands separator: write it with digits alone"
            } else {
                return Ok(value as u64);
            };
            Err(self.locate_error(Error::new(format!("`{text}` {cause}")), column_index))
        })
    }

    /// Creates an error that is located at this row's file and line.
    pub(crate) fn make_error(&self, cause: impl Display) -> Error {
        self.rows.make_error(cause)
    }

    /// Adds this row's file and line and the column's name to `error`.
    fn locate_error(&self, error: Error, column_index: usize) -> Error {
        let name = self
            .header
            .get(column_index)
            .map_or((column_index + self.skipped_column_count + 1).to_string(), |name| format!("`{name}`"));
        error.at(format!("column {name}")).on_line(self.rows.line_number()).in_file(&self.rows.path)
    }
}
