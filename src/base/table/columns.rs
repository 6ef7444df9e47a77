//! Tables that reject unknown columns.

use std::path::Path;

use super::CsvTable;
use super::cell::normalize_column_name;
use crate::base::error::{Error, Result};

/// Free-text columns, which are always accepted and ignored.
const ANNOTATION_COLUMNS: [&str; 4] = ["note", "notes", "comment", "comments"];

impl CsvTable {
    /// Like [`CsvTable::open`], but rejects a named column that is neither `required` nor `optional`.
    pub(crate) fn open_exact(path: &Path, required: &[&str], optional: &[&str]) -> Result<Self> {
        let table = Self::open(path, required)?;
        let known_names = || required.iter().chain(optional).chain(&ANNOTATION_COLUMNS);
        let is_unknown = |name: &&String| {
            !name.is_empty() && !known_names().any(|known_name| normalize_column_name(known_name) == **name)
        };
        match table.header().iter().find(is_unknown) {
            Some(name) => Err(Error::new(format!("the column `{name}` would have no effect"))
                .hint(format!("remove the column: only {} are used", required.join(", ")))
                .in_file(path)),
            None => Ok(table),
        }
    }
}
