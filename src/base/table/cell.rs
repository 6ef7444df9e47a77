//! Parses the text of one cell as a column name or a number.

use crate::base::error::{Result, bail, ensure};

/// The markers that spreadsheets, R, pandas and MATLAB write for a missing value.
const MISSING_VALUES: [&str; 14] =
    ["", "?", "NA", "N/A", "NaN", "null", "<NA>", "#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];

/// Returns whether `cell` is empty or a missing-value marker, ignoring letter case.
pub(crate) fn is_missing_value(cell: &str) -> bool {
    MISSING_VALUES.iter().any(|marker| cell.eq_ignore_ascii_case(marker))
}

/// Returns whether `cell` is a number other than NaN, with a decimal point or a decimal comma.
pub(crate) fn is_number(cell: &str) -> bool {
    parse_number(cell, true).is_ok_and(|value| !value.is_nan())
}

/// Normalises a header cell to lower-case snake case: `X (µm)` becomes `x_um`.
pub(crate) fn normalize_column_name(cell: &str) -> String {
    let name = cell.trim().trim_start_matches(['#', ' ']).to_lowercase().replace(['µ', 'μ'], "u");
    name.replace(['(', ')', '[', ']'], " ").split_whitespace().collect::<Vec<_>>().join("_").replace('-', "_")
}

/// Parses `text` as a number. An ambiguous comma, as in `1,234`, is an error unless `has_decimal_comma` is set.
pub(crate) fn parse_number(text: &str, has_decimal_comma: bool) -> Result<f64> {
    if let Ok(value) = text.parse() {
        return Ok(value);
    }
    ensure!(!text.is_empty(), "the cell is empty where a number is needed");
    ensure!(
        has_decimal_comma || !has_digit_grouping(text, ','),
        "the comma in `{text}` may mark thousands or decimals: use a point for decimals, and no thousands separator"
    );
    match text.replace(',', ".").replace('−', "-").parse() {
        Ok(value) => Ok(value),
        Err(_)
            if text.chars().all(|character| {
                character.is_ascii_digit() || character.is_whitespace() || "+-.,'".contains(character)
            }) =>
        {
            bail!("`{text:.60}` is not a number: write it with no thousands separator, and any sign first")
        }
        Err(_) => bail!("`{text:.60}` is not a number"),
    }
}

/// Returns whether `separator` could be a thousands separator in `text`, as in 1,234.
pub(crate) fn has_digit_grouping(text: &str, separator: char) -> bool {
    let parts = text.trim_start_matches(['-', '+']).split_once(separator);
    parts.is_some_and(|(leading_digits, trailing_digits)| {
        (1..=3).contains(&leading_digits.len())
            && !leading_digits.starts_with('0')
            && trailing_digits.len() == 3
            && trailing_digits.bytes().all(|byte| byte.is_ascii_digit())
    })
}
