//! Writes NumPy arrays.

use std::io::Write;

use npyz::{AutoSerialize, WriteOptions, WriterBuilder};

use crate::base::atomic::FileWriter;
use crate::base::error::{Error, Result};

/// Writes a row-major `.npy` array. `write_values` passes the values in order to its callback, in chunks of any size.
pub(crate) fn write_npy_array<T: AutoSerialize>(
    writer: &mut impl Write,
    shape: &[usize],
    write_values: impl FnOnce(&mut dyn FnMut(&[T]) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let shape: Vec<u64> = shape.iter().map(|&size| size as u64).collect();
    let mut array = WriteOptions::new().default_dtype().shape(&shape).writer(writer).begin_nd()?;
    write_values(&mut |values| Ok(values.iter().try_for_each(|value| array.push(value))?))?;
    Ok(array.finish()?)
}

/// Writes a compressed `.npz` file. Each of `arrays` is a name, a shape and the values.
pub(crate) fn write_archive(writer: FileWriter<'_>, arrays: &[(String, Vec<usize>, &[f32])]) -> Result<()> {
    let mut zip = zip::ZipWriter::new(writer);
    for (name, shape, values) in arrays {
        let options = zip::write::SimpleFileOptions::default().last_modified_time(zip::DateTime::default());
        zip.start_file(format!("{name}.npy"), options).map_err(Error::new)?;
        let mut bytes = Vec::new();
        write_npy_array(&mut bytes, shape, |write_chunk| write_chunk(values))?;
        zip.write_all(&bytes)?;
    }
    zip.finish().map(drop).map_err(Error::new)
}
