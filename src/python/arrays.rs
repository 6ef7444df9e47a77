//! Samples from Python: a file, or an array that is read in chunks so that it is never copied entirely.

use std::io::{self, Cursor, Read};
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::spec::data::{InMemoryArray, Source};

/// The samples and their optional labels.
#[derive(FromPyObject)]
pub(crate) struct PythonSamples(PythonInput, Option<PythonInput>);

/// A Python `Array` object or a file path.
#[derive(FromPyObject)]
enum PythonInput {
    /// `read_chunk(n)` returns the n-th chunk of the array's bytes in row-major order, or no bytes past the end.
    Array {
        name: String,
        dtype: String,
        shape: Vec<usize>,
        address: usize,
        read_chunk: Py<PyAny>,
    },
    File(PathBuf),
}

/// Reads a Python array as a byte stream by calling its `read_chunk` method.
struct ChunkReader {
    read_chunk: Arc<Py<PyAny>>,
    next_index: usize,
    current_chunk: Option<Cursor<PyBackedBytes>>,
}

impl From<PythonSamples> for Source {
    fn from(PythonSamples(samples, labels): PythonSamples) -> Self {
        let (samples, sample_array) = samples.into_path_and_array();
        let (labels, label_array) = labels.map(PythonInput::into_path_and_array).unzip();
        Self { in_memory: [sample_array, label_array.flatten()], ..Self::new(samples, labels) }
    }
}

impl PythonInput {
    /// Returns the file path, or the placeholder path `<name>` and the in-memory array.
    fn into_path_and_array(self) -> (PathBuf, Option<InMemoryArray>) {
        match self {
            Self::File(path) => (path, None),
            Self::Array { name, dtype, shape, address, read_chunk } => {
                let read_chunk = Arc::new(read_chunk);
                let open = move || {
                    Box::new(ChunkReader { read_chunk: read_chunk.clone(), next_index: 0, current_chunk: None }) as _
                };
                (format!("<{name}>").into(), Some(InMemoryArray { dtype, shape, address, open_reader: Arc::new(open) }))
            }
        }
    }
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(byte_count @ 1..) = self.current_chunk.as_mut().map(|chunk| chunk.read(buffer)).transpose()? {
            return Ok(byte_count);
        }
        let bytes = Python::attach(|py| -> PyResult<PyBackedBytes> {
            self.current_chunk = None;
            Ok(self.read_chunk.bind(py).call1((self.next_index,))?.extract()?)
        })?;
        self.next_index += 1;
        self.current_chunk.insert(Cursor::new(bytes)).read(buffer)
    }
}
