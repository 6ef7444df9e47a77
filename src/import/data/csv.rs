//! The columns of a CSV file of samples: inputs, a label and a row identifier.

use std::path::Path;

use super::labels::{Label, Labels, are_fractional};
use crate::base::error::{Error, Result, bail, ensure};
use crate::base::table::{NumericTable, TableRow, is_missing_value};
use crate::ir::scalar::Real;

/// The names of a label column, in order of preference.
const LABEL_COLUMNS: [&str; 5] = ["target", "class", "labels", "label", "y"];
/// The names of an identifier column. pandas gives the second to an index that it has read back.
const ID_COLUMNS: [&str; 2] = ["id", "unnamed:_0"];
/// These, and names that end in `id`, are identifiers if their column increases by 1 in every row.
const COUNTER_COLUMNS: [&str; 7] = ["index", "idx", "row", "sample", "no", "no.", "number"];

/// A reader of the samples in a CSV file, one per row.
pub(crate) struct CsvSamples {
    rows: NumericTable,
    input_columns: Vec<usize>,
    /// The values of the first and last input columns, kept while either may turn out to hold the labels.
    end_columns: Option<[Vec<Label>; 2]>,
}

impl CsvSamples {
    /// Opens the file at `path`, and returns the reader, the sample count and the labels.
    pub(crate) fn open(path: &Path, label_column: Option<&str>) -> Result<(Self, usize, Option<Labels>)> {
        let known_names = Vec::from_iter(LABEL_COLUMNS.into_iter().chain(ID_COLUMNS).chain(label_column));
        let open_table = || NumericTable::open_with_names(path, &known_names);
        let (mut rows, requested_column) = (open_table()?, label_column.map(str::to_lowercase));
        let id_column = find_id_column(open_table()?)?;
        let mut columns = Vec::from_iter((0..rows.column_count()).filter(|&column| Some(column) != id_column));
        let label_index = match requested_column.as_deref() {
            None => match find_label_column(&rows) {
                None => find_text_column(open_table()?, &columns)?,
                named_column => named_column,
            },
            Some("none") => None,
            Some("first") => columns.first().copied(),
            Some("last") => columns.last().copied(),
            Some(name) => {
                Some(rows.find_column(name).ok_or_else(|| Error::new(format!("there is no column `{name}`")))?)
            }
        };
        columns.retain(|&column| Some(column) != label_index);
        let (Some(&first_column), Some(&last_column)) = (columns.first(), columns.last()) else {
            bail!("there is no input column")
        };
        let mut end_values = [Vec::new(), Vec::new()];
        while let Some(row) = rows.next_row()? {
            // Such a row would otherwise be reported as an invalid label.
            if end_values[0].is_empty()
                && let Some(&column) = columns.iter().find(|&&column| is_text(row.cell_text(column)))
            {
                row.parse_number(column).map_err(|error| error.hint("if this row is not a sample, remove it"))?;
            }
            end_values[0].push(read_label(row, label_index.unwrap_or(first_column)));
            end_values[1].push(read_label(row, last_column));
        }
        let (sample_count, labels) =
            (end_values[0].len(), label_index.map(|_| Labels::Scalars(std::mem::take(&mut end_values[0]))));
        let end_columns = (label_index.is_none() && requested_column.is_none()).then_some(end_values);
        Ok((Self { rows: open_table()?, input_columns: columns, end_columns }, sample_count, labels))
    }

    pub(crate) fn input_count(&self) -> usize {
        self.input_columns.len()
    }

    /// If there are `input_count + 1` columns, removes the label column and returns its labels.
    /// The label column is whichever of the first and last columns holds varying integers; exactly one must.
    pub(crate) fn take_extra_label_column(&mut self, input_count: usize) -> Result<Option<Labels>> {
        let has_extra_column = self.input_columns.len() == input_count + 1;
        let Some(end_values) = self.end_columns.take_if(|_| has_extra_column) else { return Ok(None) };
        let are_classes =
            |labels: &Vec<Label>| !are_fractional(labels) && labels.iter().any(|label| *label != labels[0]);
        let (index, labels) = match end_values.map(|labels| Some(labels).filter(are_classes)) {
            [Some(labels), None] => (0, labels),
            [None, Some(labels)] => (input_count, labels),
            _ => {
                let cause = format!("a row has {} values but the model takes {input_count}", input_count + 1);
                let hint = "if one is a label, head its column `label`, or set `data.label_column`";
                return Err(Error::new(cause).hint(hint));
            }
        };
        self.input_columns.remove(index);
        Ok(Some(Labels::Scalars(labels)))
    }

    /// Appends the next `sample_count` samples to `values`.
    pub(crate) fn read_samples<T: Real>(&mut self, sample_count: usize, values: &mut Vec<T>) -> Result<()> {
        for _ in 0..sample_count {
            let Some(row) = self.rows.next_row()? else { bail!("the file changed while it was being read") };
            for &column in &self.input_columns {
                values.push(T::from_f64_rounded(row.parse_number(column)?));
            }
        }
        Ok(())
    }
}

/// Reads a file of labels: one column, which may follow an identifier, or one-hot rows.
pub(crate) fn read_label_file(path: &Path, sample_count: usize) -> Result<Labels> {
    let known_names = Vec::from_iter(LABEL_COLUMNS.into_iter().chain(ID_COLUMNS));
    let open_table = || NumericTable::open_with_row_count(path, &known_names, sample_count);
    let (mut rows, id_column) = (open_table()?, find_id_column(open_table()?)?);
    let non_id_columns = (0..rows.column_count()).filter(|&column| Some(column) != id_column);
    let columns = find_label_column(&rows).map_or_else(|| non_id_columns.collect(), |column| vec![column]);
    ensure!(!columns.is_empty(), "there is no label column");
    let (mut labels, mut values) = (Vec::new(), Vec::new());
    while let Some(row) = rows.next_row()? {
        match columns[..] {
            [column] => labels.push(read_label(row, column)),
            _ => columns
                .iter()
                .try_for_each(|&column| row.parse_number(column).map(|value| values.push(value as f32)))?,
        }
    }
    Ok(if columns.len() == 1 { Labels::Scalars(labels) } else { Labels::Rows { values, width: columns.len() } })
}

fn read_label(row: TableRow<'_>, column: usize) -> Label {
    match row.cell_text(column) {
        text if is_text(text) => Label::parse(text),
        _ => Label::Number(row.parse_number(column).unwrap_or(f64::NAN)),
    }
}

fn is_text(cell: &str) -> bool {
    !is_missing_value(cell) && !crate::base::table::is_number(cell)
}

fn find_label_column(rows: &NumericTable) -> Option<usize> {
    // Beside `x`, a column `y` is a coordinate.
    let is_coordinate = |name: &&str| *name == "y" && rows.find_column("x").is_some();
    LABEL_COLUMNS.into_iter().filter(|name| !is_coordinate(name)).find_map(|name| rows.find_column(name))
}

/// Returns the column of row identifiers: one named in [`ID_COLUMNS`], or a first column that counts the rows.
fn find_id_column(mut rows: NumericTable) -> Result<Option<usize>> {
    let named_column = ID_COLUMNS.iter().find_map(|name| rows.find_column(name));
    let is_counter_name = |name: &String| name.ends_with("id") || COUNTER_COLUMNS.contains(&&**name);
    if named_column.is_some() || rows.column_count() == 1 || !rows.header().first().is_some_and(is_counter_name) {
        return Ok(named_column);
    }
    // A column of text identifiers is not an input either.
    let mut previous = None;
    while let Some(row) = rows.next_row()? {
        let number = row.parse_integer(0).ok();
        if !is_text(row.cell_text(0))
            && (number.is_none() || previous.is_some_and(|previous| number != Some(previous + 1)))
        {
            return Ok(None);
        }
        previous = number.filter(|&number| number < u64::MAX);
    }
    Ok(Some(0))
}

/// Returns the column of class names, if exactly one of `columns` has text in some row and a number in none.
fn find_text_column(mut rows: NumericTable, columns: &[usize]) -> Result<Option<usize>> {
    let (mut candidates, mut has_text) = (columns.to_vec(), vec![false; rows.column_count()]);
    while !candidates.is_empty()
        && let Some(row) = rows.next_row()?
    {
        candidates.retain(|&column| !crate::base::table::is_number(row.cell_text(column)));
        candidates.iter().for_each(|&column| has_text[column] |= is_text(row.cell_text(column)));
    }
    candidates.retain(|&column| has_text[column]);
    Ok(candidates.first().copied().filter(|_| candidates.len() == 1))
}
