//! JSON files.

use std::io::Write;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::atomic::FileWriter;
use super::error::{Error, Result};
use super::text;

const MAX_BYTES: u64 = 1 << 30;

/// Reads and deserializes the JSON file at `path`.
pub(crate) fn read_json_file<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&text::read_text_file(path, MAX_BYTES)?).map_err(|error| Error::new(error).in_file(path))
}

/// Writes `items` as a JSON array with one item per line, so that `grep` and `diff` work on the file.
pub(crate) fn write_array<T: Serialize>(writer: FileWriter<'_>, items: impl IntoIterator<Item = T>) -> Result<()> {
    writer.write_all(b"[")?;
    for (index, item) in items.into_iter().enumerate() {
        writer.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut *writer, &item).map_err(Error::new)?;
    }
    Ok(writer.write_all(b"\n]\n")?)
}
