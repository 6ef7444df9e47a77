//! User-supplied text: small text files, file extensions, and names that are printed.

use std::io::Read;
use std::path::Path;

use super::error::{Error, InFile, Result};

/// Reads a text file of at most `max_bytes` bytes: UTF-8, or UTF-16 with a byte-order mark.
pub(crate) fn read_text_file(path: &Path, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes)).in_file(path)?;
    if bytes.len() as u64 > max_bytes {
        return Err(Error::new(format!("the file is larger than the limit of {max_bytes} bytes")).in_file(path));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Returns whether `path` has `extension`, ignoring letter case.
pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}

/// Replaces control characters with U+FFFD, so that a name from a model cannot move the terminal cursor.
pub(crate) fn replace_control_characters(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
