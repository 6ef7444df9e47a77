//! Reads the arrays of a mask file in any supported format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;

use super::array::{DecodedArray, MAX_FILE_BYTES, NamedArray};
use super::{matlab, pytorch};
use crate::base::error::{Error, Result, bail, ensure};
use crate::base::table::NumericTable;
use crate::import::array::{ArrayElementType, ArrayStream, MAX_VALUES, NpzArchive};

/// Reads all arrays of the file at `path`, whose format is detected from its first bytes.
pub(crate) fn read_arrays(path: &Path) -> Result<Vec<NamedArray>> {
    let (file, mut signature) = (File::open(path)?, Vec::new());
    ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, "the file is larger than the limit of {MAX_FILE_BYTES} bytes");
    file.take(16).read_to_end(&mut signature)?;
    let read_stream =
        |mut stream: ArrayStream| Ok(DecodedArray { values: stream.read_all(|value| value)?, shape: stream.shape });
    match signature[..] {
        [b'P', b'K', 3, 4, ..] => {
            let mut archive = NpzArchive::open(path)?;
            let arrays: Vec<NamedArray> = archive
                .list_array_names()
                .into_iter()
                .map(|name| (name.clone(), archive.open_array(&name).and_then(read_stream)))
                .collect();
            if arrays.is_empty() { pytorch::read_archive(path) } else { Ok(arrays) }
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => parse_safetensors(&std::fs::read(path)?),
        [0x80, 2..=5, ..] => pytorch::read_legacy(&std::fs::read(path)?),
        _ if signature.starts_with(b"MATLAB") => matlab::read_numeric_arrays(&std::fs::read(path)?),
        _ if signature.starts_with(b"\x89HDF") => bail!("HDF5 files are not read: save the masks as .npz"),
        _ if ArrayStream::has_known_signature(&signature) => {
            Ok(vec![(String::new(), ArrayStream::open(path).and_then(read_stream))])
        }
        _ => Ok(vec![(String::new(), read_csv(path))]),
    }
}

/// Reads a CSV table of numbers as a two-dimensional array.
fn read_csv(path: &Path) -> Result<DecodedArray> {
    let (mut rows, mut values) = (NumericTable::open(path)?, Vec::new());
    let column_count = rows.column_count();
    while let Some(row) = rows.next_row()? {
        ensure!(values.len() < MAX_VALUES, "the table exceeds the limit of {MAX_VALUES} values");
        (0..column_count).try_for_each(|column| row.parse_number(column).map(|value| values.push(value)))?;
    }
    Ok(DecodedArray { shape: vec![values.len() / column_count, column_count], values })
}

/// Parses a safetensors file: the length of a JSON header, the header, then the little-endian data that it indexes.
fn parse_safetensors(bytes: &[u8]) -> Result<Vec<NamedArray>> {
    #[derive(Deserialize)]
    struct SafetensorsEntry {
        dtype: String,
        shape: Vec<usize>,
        data_offsets: [usize; 2],
    }
    let parts = bytes
        .split_first_chunk()
        .and_then(|(length, rest)| rest.split_at_checked(u64::from_le_bytes(*length) as usize));
    let Some((header, data)) = parts else { bail!("the file ends inside its header") };
    let mut entries: BTreeMap<String, serde_json::Value> = serde_json::from_slice(header).map_err(Error::new)?;
    entries.remove("__metadata__");
    let decode_entry = |entry| {
        let SafetensorsEntry { dtype, shape, data_offsets: [start, end] } =
            serde_json::from_value(entry).map_err(Error::new)?;
        let (kind, bit_count) = match dtype.as_bytes() {
            b"BF16" => (b'B', 16),
            [kind @ (b'F' | b'I' | b'U' | b'C'), ..] => (kind.to_ascii_lowercase(), dtype[1..].parse().unwrap_or(0)),
            _ => bail!("the type `{dtype}` is not supported"),
        };
        let Some(tensor_bytes) = data.get(start..end) else { bail!("the file ends before its array does") };
        DecodedArray::decode(shape, ArrayElementType::new(kind, bit_count / 8, false)?, tensor_bytes)
    };
    Ok(entries.into_iter().map(|(name, entry)| (name, decode_entry(entry))).collect())
}
