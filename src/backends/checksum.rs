//! Detects changes to a file.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The size and CRC-32 of a file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    bytes: u64,
    crc32: u32,
}

impl Checksum {
    /// Computes the checksum of the file at `path`.
    pub(crate) fn from_file(path: &Path) -> io::Result<Self> {
        let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
        let mut writer = flate2::CrcWriter::new(io::sink());
        let byte_count = io::copy(&mut reader, &mut writer)?;
        Ok(Self { bytes: byte_count, crc32: writer.crc().sum() })
    }

    /// Returns whether `path` is a regular file with this checksum. Reads the file only if its size matches.
    pub(crate) fn matches_file(self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == self.bytes)
            && Self::from_file(path).is_ok_and(|checksum| checksum == self)
    }
}
