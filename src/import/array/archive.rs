//! NumPy's `.npz` archives.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use super::{ArrayContents, ArrayStream};
use crate::base::error::{Error, Result};

/// The arrays of a `.npz` file.
pub(crate) struct NpzArchive<'a> {
    path: &'a Path,
    zip: zip::ZipArchive<BufReader<File>>,
}

impl<'a> NpzArchive<'a> {
    /// Opens the archive at `path` and reads its index.
    pub(crate) fn open(path: &'a Path) -> Result<Self> {
        Ok(Self { path, zip: zip::ZipArchive::new(BufReader::new(File::open(path)?)).map_err(Error::new)? })
    }

    /// Returns the names of the arrays, in the order in which they were saved.
    pub(crate) fn list_array_names(&self) -> Vec<String> {
        self.zip.file_names().flatten().filter_map(|name| Some(name.strip_suffix(".npy")?.to_owned())).collect()
    }

    /// Opens the numeric array `name`. The stream has its own file handle, so it can outlive the archive.
    pub(crate) fn open_array(&mut self, name: &str) -> Result<ArrayStream> {
        self.read_contents(name)?.into_numbers().map_err(|error| error.at(format!("array `{name}`")))
    }

    /// Opens the array `name`, which may hold numbers or strings.
    pub(crate) fn read_contents(&mut self, name: &str) -> Result<ArrayContents> {
        let mut open_entry = || {
            let entry = self.zip.by_name(&format!("{name}.npy")).map_err(Error::new)?;
            let mut file = File::open(self.path)?;
            file.seek(SeekFrom::Start(entry.data_start().unwrap_or_default()))?;
            let entry_reader = file.take(entry.compressed_size());
            let source: Box<dyn Read + Send> = match entry.compression() {
                zip::CompressionMethod::Stored => Box::new(entry_reader),
                _ => Box::new(flate2::read::DeflateDecoder::new(entry_reader)),
            };
            ArrayContents::new(Box::new(ChecksumReader(flate2::CrcReader::new(source), entry.crc32())))
        };
        open_entry().map_err(|error| error.at(format!("array `{name}`")))
    }
}

/// A reader of a zip entry that compares its CRC-32 with the expected value at the end of the data.
struct ChecksumReader(flate2::CrcReader<Box<dyn Read + Send>>, u32);

impl Read for ChecksumReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.crc().sum() != self.1 => {
                Err(io::Error::other("the file is damaged: the CRC-32 checksum does not match"))
            }
            byte_count => Ok(byte_count),
        }
    }
}
