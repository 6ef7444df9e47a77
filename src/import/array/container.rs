//! Files of named arrays, and detection of a file's format from its first bytes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::matlab::{MAX_BYTES, MatValue, read_mat};
use super::{ArrayContents, ArrayStream, NpzArchive};
use crate::base::error::{Error, Result, ensure};
use crate::base::text::has_extension;

/// The format of a data file.
pub(crate) enum DataFileFormat<'a> {
    Container(ArrayContainer<'a>),
    /// A `.npy` or IDX file.
    Array,
    /// Any other file, which is read as CSV.
    Text,
}

/// A `.npz` or MAT file.
pub(crate) enum ArrayContainer<'a> {
    Npz(NpzArchive<'a>),
    Mat(Vec<(String, Result<MatValue>)>),
}

impl<'a> DataFileFormat<'a> {
    /// Detects the format of the file at `path`, and opens the file if it is a container.
    pub(crate) fn detect_from_file(path: &'a Path) -> Result<Self> {
        let (file, mut prefix) = (File::open(path)?, Vec::new());
        let file_size = file.metadata()?.len();
        file.take(19).read_to_end(&mut prefix)?;
        if prefix.starts_with(b"PK\x03\x04") || prefix.starts_with(b"PK\x05\x06") {
            let archive = NpzArchive::open(path)?;
            if archive.list_array_names().is_empty() {
                let error = Error::new("the file is a workbook or another ZIP file, with no NumPy array in it");
                return Err(error.hint("save a sheet as CSV, or extract the archive"));
            }
            Ok(Self::Container(ArrayContainer::Npz(archive)))
        } else if prefix.starts_with(b"MATLAB") && prefix.ends_with(b"MAT-file") {
            ensure!(file_size <= MAX_BYTES, "the MAT file is larger than the limit of {MAX_BYTES} bytes");
            Ok(Self::Container(ArrayContainer::Mat(read_mat(&std::fs::read(path)?)?)))
        } else if prefix.starts_with(b"\x89HDF") {
            Err(Error::new("HDF5 files are not read").hint("save the arrays with numpy.savez"))
        } else if ArrayStream::has_known_signature(&prefix) || has_extension(path, "npy") || has_extension(path, "npz")
        {
            Ok(Self::Array)
        } else {
            Ok(Self::Text)
        }
    }
}

impl ArrayContainer<'_> {
    /// Returns the names of the arrays.
    pub(crate) fn list_array_names(&self) -> Vec<String> {
        match self {
            Self::Npz(archive) => archive.list_array_names(),
            // MATLAB stores the data of objects in a variable without a name.
            Self::Mat(variables) => {
                variables.iter().map(|(name, _)| name.clone()).filter(|name| !name.is_empty()).collect()
            }
        }
    }

    pub(crate) fn is_mat(&self) -> bool {
        matches!(self, Self::Mat(_))
    }

    /// Opens the array `name`. Each array can be taken at most once.
    pub(crate) fn take_array(&mut self, name: &str) -> Result<ArrayContents> {
        let variables = match self {
            Self::Npz(archive) => return archive.read_contents(name),
            Self::Mat(variables) => variables,
        };
        let index = variables.iter().position(|(candidate, _)| candidate == name);
        let value =
            index.map_or_else(|| Err(Error::new("the variable does not exist")), |index| variables.remove(index).1);
        let contents = value.and_then(|value| match value {
            MatValue::Numbers(array) => Ok(ArrayContents::Numbers(array.into())),
            MatValue::Text(strings) => Ok(ArrayContents::Text(strings)),
            MatValue::Unsupported => Err(Error::new("a sparse matrix or an object is not read")
                .hint("convert it with full(), double(), cellstr() or table2array()")),
        });
        contents.map_err(|error| error.at(format!("array `{name}`")))
    }
}
