//! Finds where the data of a table of numbers starts, and its header.
//!
//! The data starts at the first row with a number, or with only missing values. The first row above it that is as wide
//! as the data is the header. Other rows above it are titles, comments or units.

use std::path::Path;

use csv::StringRecord;

use super::cell::{is_missing_value, is_number, normalize_column_name};
use super::rows::RowReader;
use crate::base::error::{Error, Result};

/// The data's width is the most common one among this many rows.
const SAMPLED_ROW_COUNT: usize = 16;
/// A row 0, 1, 2, … with more values than this is assumed to be a header, not a sample.
const MAX_INDEX_SEQUENCE_SAMPLE_WIDTH: usize = 16;
const MAX_PREAMBLE_ROW_COUNT: usize = 4096;

/// The header, column count and first data row of a numeric table.
pub(crate) struct TableLayout {
    /// The number of non-blank rows before the data.
    pub(crate) preamble_row_count: usize,
    /// The normalised column names, or empty if there is no header.
    pub(crate) header: Vec<String>,
    pub(crate) column_count: usize,
}

/// A non-blank row without its trailing empty cells.
struct SampledRow {
    cells: Vec<String>,
    line_number: usize,
}

/// Opens the file at `path` with the separator that yields the most numbers in well-formed rows.
pub(crate) fn open_rows(path: &Path) -> Result<RowReader> {
    // Only well-formed rows count, so that one malformed cell cannot favour splitting at decimal commas.
    let is_name = |cell: &str| cell.contains(char::is_alphabetic) && !cell.contains([',', ';', '\t', '|']);
    let is_well_formed = |record: &&StringRecord| {
        record.iter().map(str::trim).all(|cell| is_number(cell) || is_missing_value(cell) || is_name(cell))
    };
    let count_numbers = |record: &StringRecord| record.iter().filter(|cell| is_number(cell.trim())).count();
    RowReader::open(path, |head| head.iter().filter(is_well_formed).map(count_numbers).sum())
}

impl TableLayout {
    /// Detects the layout of the file. A row with one of `known_names` is a header even if its other names are numbers.
    pub(crate) fn detect_from_content(path: &Path, known_names: &[&str]) -> Result<Self> {
        let (mut rows, mut lines, mut numeric_count) = (open_rows(path)?, Vec::new(), 0);
        while numeric_count < SAMPLED_ROW_COUNT && lines.len() < MAX_PREAMBLE_ROW_COUNT && rows.read_next_row()? {
            let line = SampledRow::from_current_row(&rows);
            numeric_count += usize::from(!line.is_text());
            lines.push(line);
        }
        let widths = Vec::from_iter(lines.iter().filter(|line| !line.is_text()).map(|line| line.cells.len()));
        let count_occurrences = |width: usize| widths.iter().filter(|&&row_width| row_width == width).count();
        let Some(width) = widths.iter().copied().max_by_key(|&width| (count_occurrences(width), width)) else {
            return Err(Error::new("there is no row of numbers").in_file(path));
        };
        let is_named = |line: &SampledRow| line.has_name(known_names);
        let is_header = |line: &SampledRow| line.cells.len() == width && (line.is_text() || is_named(line));
        let first_numeric = lines.iter().find(|line| !line.is_text() && line.cells.len() == width);
        let (mut data_start, mut header) = (0, None::<&SampledRow>);
        while let Some(line) = lines.get(data_start) {
            let has_header = header.is_some_and(|header| !header.is_comment());
            let follows_header =
                has_header && header.is_some_and(|header| header.line_number == lines[data_start - 1].line_number);
            if (data_start == 0 && line.is_scikit_learn_summary(width))
                || (follows_header && lines.get(data_start + 1).is_some_and(|next| line.is_units_row(next)))
            {
                data_start += 1;
                continue;
            }
            let is_data = if line.is_text() {
                !is_named(line) && first_numeric.is_some_and(|sample| line.has_only_class_name(sample))
            } else if has_header && line.cells.len() == width {
                true
            } else if line.cells.len() != width {
                has_header || !line.is_title(lines.get(data_start + 1).is_some_and(is_header))
            } else {
                !is_named(line)
                    && !line.is_default_header(&lines[data_start + 1..]).map_err(|error| error.in_file(path))?
            };
            if is_data {
                break;
            }
            let is_better_header = |header: &SampledRow| !is_named(header) && (is_named(line) || header.is_comment());
            if line.cells.len() == width && header.is_none_or(is_better_header) {
                header = Some(line);
            }
            data_start += 1;
        }
        // A header of another width would otherwise be treated as a title, and its label column as an input.
        let is_misaligned = |line: &&SampledRow| line.cells.len() > 1 && !line.is_comment() && is_named(line);
        if let Some(line) = lines[..data_start].iter().find(is_misaligned).filter(|_| !header.is_some_and(is_named)) {
            let cause = format!("the header has {} names but the rows have {width} cells", line.cells.len());
            return Err(Error::new(cause).on_line(line.line_number).in_file(path));
        }
        Ok(Self {
            preamble_row_count: data_start,
            header: header.map(SampledRow::normalize_names).unwrap_or_default(),
            column_count: width,
        })
    }

    /// Detects the layout of a table that must have `row_count` data rows, which may contain no numbers.
    pub(crate) fn detect_by_row_count(path: &Path, known_names: &[&str], row_count: usize) -> Result<Self> {
        let (mut rows, mut lines, mut total_row_count) = (open_rows(path)?, Vec::new(), 0);
        while rows.read_next_row()? {
            lines.extend((total_row_count < 2).then(|| SampledRow::from_current_row(&rows)));
            total_row_count += 1;
        }
        let is_named = |line: &SampledRow| line.has_name(known_names);
        let is_header = |line: &SampledRow| line.is_text() || line.is_index_sequence();
        match &lines[..] {
            [first, ..] if total_row_count == row_count && !is_named(first) && !first.is_comment() => {
                Ok(Self { preamble_row_count: 0, header: Vec::new(), column_count: first.cells.len() })
            }
            [first, second]
                if total_row_count == row_count + 1 && is_header(first) && first.cells.len() == second.cells.len() =>
            {
                Ok(Self { preamble_row_count: 1, header: first.normalize_names(), column_count: first.cells.len() })
            }
            _ if total_row_count <= row_count || lines.iter().all(|line| !line.is_text()) => {
                let label_count = total_row_count - usize::from(lines.first().is_some_and(is_named));
                Err(Error::new(format!("there are {label_count} labels for {row_count} samples")).in_file(path))
            }
            _ => Self::detect_from_content(path, known_names),
        }
    }
}

impl SampledRow {
    fn from_current_row(rows: &RowReader) -> Self {
        Self {
            cells: rows.cells().take(rows.cell_count()).map(str::to_owned).collect(),
            line_number: rows.line_number(),
        }
    }

    fn normalize_names(&self) -> Vec<String> {
        self.cells.iter().map(|cell| normalize_column_name(cell)).collect()
    }

    /// Returns whether a cell equals one of `names` after normalisation.
    fn has_name(&self, names: &[&str]) -> bool {
        // A one-letter class name, such as `Y`, does not make its row a header.
        let is_distinctive = |name: &&&str| name.len() > 1 || self.is_text() && self.cells.len() > 1;
        let cell_names = self.normalize_names();
        names.iter().filter(is_distinctive).any(|name| cell_names.contains(&normalize_column_name(name)))
    }

    fn count_numbers(&self) -> usize {
        self.cells.iter().filter(|cell| is_number(cell)).count()
    }

    fn count_words(&self) -> usize {
        self.cells.iter().filter(|cell| !is_number(cell) && !is_missing_value(cell)).count()
    }

    fn is_comment(&self) -> bool {
        self.cells[0].starts_with(['#', '%']) && !is_missing_value(&self.cells[0])
    }

    /// Returns whether the row is a comment, or has words and no numbers.
    fn is_text(&self) -> bool {
        self.is_comment() || (self.count_numbers() == 0 && self.count_words() > 0)
    }

    /// Returns whether the row has the width of `sample` and a missing value wherever `sample` has a number.
    fn has_only_class_name(&self, sample: &Self) -> bool {
        let is_missing_or_text =
            |(cell, sample_cell): (&String, &String)| !is_number(sample_cell) || is_missing_value(cell);
        self.cells.len() == sample.cells.len()
            && sample.count_numbers() > 0
            && self.cells.iter().zip(&sample.cells).all(is_missing_or_text)
    }

    /// Returns whether a row with numbers and another width than the data is a title, such as `Phase of layer 1`.
    fn is_title(&self, precedes_header: bool) -> bool {
        let starts_with_word = !is_number(&self.cells[0]) && !is_missing_value(&self.cells[0]);
        starts_with_word && (precedes_header || self.count_words() > self.count_numbers())
    }

    /// Returns whether it is the first row of a scikit-learn data file of `width` columns: the sample count, the
    /// feature count and the class names.
    fn is_scikit_learn_summary(&self, width: usize) -> bool {
        let [sample_count, feature_count, class_names @ ..] = &self.cells[..] else { return false };
        sample_count.parse::<usize>().is_ok()
            && feature_count.parse() == Ok(width - 1)
            && class_names.len() > 1
            && self.count_words() == class_names.len()
    }

    /// Returns whether it holds units, with `1` for a dimensionless column, above the numbers of the row `next`.
    fn is_units_row(&self, next: &Self) -> bool {
        let is_unit =
            |(cell, below): &(&String, &String)| !is_number(cell) && !is_missing_value(cell) && is_number(below);
        self.cells.iter().all(|cell| cell == "1" || !is_number(cell))
            && self.cells.iter().zip(&next.cells).filter(is_unit).count() > 1
            && self.count_numbers() > 0
    }

    /// Returns whether the row's numbers are exactly `0`, `1`, `2`, ….
    fn is_index_sequence(&self) -> bool {
        let numbers = self.cells.iter().filter(|cell| is_number(cell));
        self.count_numbers() > 0 && numbers.zip(0usize..).all(|(cell, index)| *cell == index.to_string())
    }

    /// Returns whether the row is the header that pandas writes for unnamed columns, or an error if that is ambiguous.
    fn is_default_header(&self, following_rows: &[Self]) -> Result<bool> {
        let (number_count, Some(next_row)) = (self.count_numbers(), following_rows.first()) else { return Ok(false) };
        if !self.is_index_sequence() {
            return Ok(false);
        }
        let has_index_column = self.cells[0].is_empty() && next_row.cells[0].parse::<u64>().is_ok();
        let has_name_above_number = self
            .cells
            .iter()
            .zip(&next_row.cells)
            .any(|(cell, cell_below)| !is_number(cell) && !is_missing_value(cell) && is_number(cell_below));
        let mut cells_below = following_rows.iter().flat_map(|line| &line.cells);
        let has_floats = cells_below.any(|cell| is_number(cell) && cell.parse::<i64>().is_err());
        if has_index_column
            || has_name_above_number
            || number_count > MAX_INDEX_SEQUENCE_SAMPLE_WIDTH
            || has_floats && number_count > 2
        {
            return Ok(true);
        }
        if number_count == 1 && !has_floats {
            return Ok(false);
        }
        let error = Error::new(format!("the row `{}` may be data or pandas' default header", self.cells.join(",")));
        Err(error.on_line(self.line_number).hint("replace a header with column names, or put column names above data"))
    }
}
