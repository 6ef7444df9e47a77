//! Detects a file's encoding, separator and line terminator, and splits the file into rows.

use std::fmt::Display;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use csv::StringRecord;

use super::cell::parse_number;
use crate::base::error::{Error, InFile, Result};

const SEPARATORS: [u8; 5] = *b",;\t| ";
/// The separator and the header are detected within this many lines, or bytes, from the start of the file.
const HEAD_LINE_COUNT: usize = 32;
const MAX_HEAD_BYTES: usize = 16 << 20;

/// A reader of a file's rows that detects the encoding, separator and line terminator.
pub(crate) struct RowReader {
    reader: csv::Reader<Box<dyn Read + Send>>,
    /// The current row.
    pub(crate) record: StringRecord,
    pub(crate) path: PathBuf,
    pub(crate) separator: u8,
    /// Whether a comma in a number is the decimal separator in this file.
    pub(crate) has_decimal_comma: bool,
}

impl RowReader {
    /// Opens the file at `path` with the first separator that maximizes `score_rows` on the leading rows.
    pub(crate) fn open(path: &Path, mut score_rows: impl FnMut(&[StringRecord]) -> usize) -> Result<Self> {
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let mut text =
            decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(File::open(path).in_file(path)?);
        let (mut head, mut line_count) = (Vec::new(), 0);
        while line_count < HEAD_LINE_COUNT && head.len() < MAX_HEAD_BYTES {
            let byte_count = text.by_ref().take(1 << 16).read_to_end(&mut head).in_file(path)?;
            line_count += head[head.len() - byte_count..].iter().filter(|byte| b"\r\n".contains(byte)).count();
            if byte_count == 0 {
                break;
            }
        }
        if head.contains(&0) || (line_count == 0 && head.len() >= MAX_HEAD_BYTES) {
            return Err(Error::new("the file is not a text file of rows").hint("save it as CSV").in_file(path));
        }
        // A single-byte terminator keeps the reader's line count correct. A preceding CR is trimmed with the cell.
        let terminator = if head.contains(&b'\n') || !head.contains(&b'\r') { b'\n' } else { b'\r' };
        let make_builder = |separator| {
            let mut builder = csv::ReaderBuilder::new();
            builder.has_headers(false).flexible(true).delimiter(separator).terminator(csv::Terminator::Any(terminator));
            builder.buffer_capacity(1 << 16);
            builder
        };
        let parse_head = |separator| -> Vec<StringRecord> {
            make_builder(separator).from_reader(&head[..]).records().flatten().take(HEAD_LINE_COUNT).collect()
        };
        let separator =
            SEPARATORS.into_iter().rev().max_by_key(|&separator| score_rows(&parse_head(separator))).unwrap_or(b',');
        let is_unambiguous_decimal = |cell: &str| cell.contains(',') && parse_number(cell.trim(), false).is_ok();
        let has_decimal_comma = separator == b';' || parse_head(separator).iter().flatten().any(is_unambiguous_decimal);
        let stream: Box<dyn Read + Send> = Box::new(Cursor::new(head).chain(text).chain(Cursor::new([terminator])));
        let reader = make_builder(separator).from_reader(stream);
        Ok(Self { reader, record: StringRecord::new(), path: path.to_owned(), separator, has_decimal_comma })
    }

    /// Reads the next non-blank row into `record`. Returns `false` at the end of the file.
    pub(crate) fn read_next_row(&mut self) -> Result<bool> {
        while self.reader.read_record(&mut self.record).map_err(|error| Error::new(error).in_file(&self.path))? {
            if self.separator == b' ' {
                self.record = self.cells().filter(|cell| !cell.is_empty()).collect();
            }
            if self.cells().any(|cell| !cell.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the trimmed cells of the current row.
    pub(crate) fn cells(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.record.iter().map(str::trim)
    }

    /// Returns the number of cells in the current row, excluding trailing empty cells.
    pub(crate) fn cell_count(&self) -> usize {
        self.record.len() - self.cells().rev().take_while(|cell| cell.is_empty()).count()
    }

    /// Returns the one-based line number of the current row.
    pub(crate) fn line_number(&self) -> usize {
        let position = self.reader.position();
        (position.line() - 1).max(position.record()) as usize
    }

    /// Creates an error that is located at the current row's file and line.
    pub(crate) fn make_error(&self, cause: impl Display) -> Error {
        Error::new(cause).on_line(self.line_number()).in_file(&self.path)
    }
}
