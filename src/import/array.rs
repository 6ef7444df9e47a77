//! Streaming readers of arrays in NumPy, IDX and MAT files.

mod archive;
mod container;
mod contents;
mod element;
mod matlab;

use std::io::{self, Read};
use std::path::Path;

use faer::Mat;
use num_complex::Complex64;

pub(crate) use self::archive::NpzArchive;
pub(crate) use self::container::{ArrayContainer, DataFileFormat};
pub(crate) use self::contents::ArrayContents;
pub(crate) use self::element::ArrayElementType;
pub(crate) use self::matlab::{MatArray, MatValue, read_mat};
use crate::base::error::{Error, InFile, Result, bail, ensure};
use crate::ir::count_elements;

/// The maximum number of values in an array that is loaded into memory at once.
pub(crate) const MAX_VALUES: usize = 1 << 28;
/// The number of bytes that are decoded at a time, small enough to stay in cache.
const CHUNK_BYTES: usize = 1 << 17;

/// Reads a real, integer or complex matrix from a `.npy`, `.npz` or MAT file.
/// Also returns the machine epsilon of the stored element type.
pub(crate) fn read_complex_matrix(path: &Path) -> Result<(Mat<Complex64>, f64)> {
    let array = match DataFileFormat::detect_from_file(path).in_file(path)? {
        DataFileFormat::Container(container) => select_matrix(container),
        DataFileFormat::Array | DataFileFormat::Text => ArrayStream::open(path),
    };
    array.and_then(read_matrix_from_stream).in_file(path)
}

/// Selects the only array in `container`, else the array `U`, else the only square matrix.
fn select_matrix(mut container: ArrayContainer<'_>) -> Result<ArrayStream> {
    let names = container.list_array_names();
    if let Some(name) = names.iter().find(|name| names.len() == 1 || *name == "U") {
        return container.take_array(name)?.into_numbers();
    }
    let arrays = names.iter().filter_map(|name| container.take_array(name).and_then(ArrayContents::into_numbers).ok());
    let mut square_matrices = arrays.filter(
        |array| matches!(array.shape[..], [row_count, column_count] if row_count == column_count && row_count > 1),
    );
    match (square_matrices.next(), square_matrices.next()) {
        (Some(matrix), None) => Ok(matrix),
        _ => Err(Error::new(format!("the arrays {names:?} do not include exactly one square matrix"))
            .hint("name the unitary `U`, or save it alone")),
    }
}

/// Like [`read_complex_matrix`], for row-major `values` without a header. `dtype` is a NumPy type, such as `<c16`.
#[cfg(feature = "python")]
pub(crate) fn decode_complex_matrix(
    dtype: &str,
    shape: Vec<usize>,
    values: Box<dyn Read + Send>,
) -> Result<(Mat<Complex64>, f64)> {
    read_matrix_from_stream(ArrayContents::from_raw_values(dtype, shape, values)?.into_numbers()?)
}

/// Reads a two-dimensional `array` as a complex matrix, and returns it with its element type's machine epsilon.
fn read_matrix_from_stream(mut array: ArrayStream) -> Result<(Mat<Complex64>, f64)> {
    let &[row_count, column_count] = &array.shape[..] else {
        bail!("the array has shape {:?}, where a matrix is needed", array.shape);
    };
    ensure!(row_count > 0 && column_count > 0, "the matrix is empty");
    let (is_complex, epsilon) = (array.element.is_complex(), array.element.epsilon());
    let components = array.read_all_in_stored_order(|value| value)?;
    let (row_stride, column_stride) = if array.is_fortran_order { (1, row_count) } else { (column_count, 1) };
    let get_entry = |index: usize| {
        if is_complex {
            Complex64::new(components[2 * index], components[2 * index + 1])
        } else {
            components[index].into()
        }
    };
    let mut matrix = Mat::zeros(row_count, column_count);
    // Copy 16 rows at a time, so that the transposition stays in cache.
    for first_row in (0..row_count).step_by(16) {
        for column in 0..column_count {
            let entries = matrix.col_as_slice_mut(column)[first_row..].iter_mut().take(16);
            entries
                .enumerate()
                .for_each(|(row, entry)| *entry = get_entry((first_row + row) * row_stride + column * column_stride));
        }
    }
    Ok((matrix, epsilon))
}

/// Reads the shape and row-major values of a `.npy` file of integers from 0 to 2³² − 1.
pub(crate) fn read_codes(path: &Path) -> Result<(Vec<usize>, Vec<u32>)> {
    let read_array = || {
        let mut array = ArrayStream::open(path)?;
        ensure!(array.element.is_integer(), "the array must hold integers");
        let mut has_out_of_range_value = false;
        let codes = array.read_all(|value| {
            has_out_of_range_value |= !(0.0..=f64::from(u32::MAX)).contains(&value);
            value as u32
        })?;
        ensure!(!has_out_of_range_value, "the array holds a value below 0 or above {}", u32::MAX);
        Ok((array.shape, codes))
    };
    read_array().in_file(path)
}

/// An array whose header has been read and whose values are read on demand.
pub(crate) struct ArrayStream {
    pub(crate) shape: Vec<usize>,
    pub(crate) element: ArrayElementType,
    /// Whether the values are column-major: the first axis varies fastest.
    pub(crate) is_fortran_order: bool,
    /// The encoded values, positioned after the header.
    pub(crate) source: Box<dyn Read + Send>,
}

impl ArrayStream {
    /// Opens a `.npy` or IDX file, which may be gzipped.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        ArrayContents::open(path)?.into_numbers()
    }

    /// Returns whether `prefix`, the first bytes of a file, is the signature of a `.npy`, gzip or IDX file.
    pub(crate) fn has_known_signature(prefix: &[u8]) -> bool {
        matches!(prefix, [0x93, b'N', ..] | [0x1f, 0x8b, ..] | [0, 0, 8..=14, ..])
    }

    /// Appends the next `count` values to `output`, each passed through `convert`.
    pub(crate) fn read_values<T>(
        &mut self,
        count: usize,
        output: &mut Vec<T>,
        mut convert: impl FnMut(f64) -> T,
    ) -> Result<()> {
        let mut remaining_bytes = count.saturating_mul(self.element.byte_count());
        let mut chunk = vec![0; remaining_bytes.min(CHUNK_BYTES)];
        while remaining_bytes > 0 {
            let chunk = &mut chunk[..remaining_bytes.min(CHUNK_BYTES)];
            self.source.read_exact(chunk).map_err(convert_read_error)?;
            self.element.decode_values(chunk, output, &mut convert);
            remaining_bytes -= chunk.len();
        }
        Ok(())
    }

    /// Reads past the last value, which makes a compressed stream verify its checksum.
    pub(crate) fn verify_checksum(&mut self) -> Result<()> {
        self.source.read(&mut [0]).map(drop).map_err(convert_read_error)
    }

    /// Reads all values in row-major order.
    pub(crate) fn read_all<T: Copy>(&mut self, convert: impl FnMut(f64) -> T) -> Result<Vec<T>> {
        let values = self.read_all_in_stored_order(convert)?;
        Ok(if self.is_fortran_order { to_row_major(&values, &self.shape) } else { values })
    }

    /// Reads all values in their stored order.
    fn read_all_in_stored_order<T>(&mut self, convert: impl FnMut(f64) -> T) -> Result<Vec<T>> {
        let value_count = count_elements(&self.shape);
        ensure!(
            value_count <= MAX_VALUES,
            "the array of shape {:?} is past the limit of {MAX_VALUES} values",
            self.shape
        );
        // The initial capacity is capped, because the size in the header is untrusted.
        let mut values = Vec::with_capacity((value_count << usize::from(self.element.is_complex())).min(1 << 24));
        self.read_values(value_count, &mut values, convert)?;
        self.verify_checksum()?;
        Ok(values)
    }
}

/// Reorders column-major `values` to row-major. An element may span several items, as a complex number does.
pub(crate) fn to_row_major<T: Copy>(values: &[T], shape: &[usize]) -> Vec<T> {
    let items_per_element = values.len() / count_elements(shape).max(1);
    let (mut output, mut index, mut source_offset) = (Vec::with_capacity(values.len()), vec![0; shape.len()], 0);
    let strides: Vec<usize> = (0..shape.len()).map(|axis| items_per_element * count_elements(&shape[..axis])).collect();
    while output.len() < values.len() {
        output.extend(values[source_offset..source_offset + items_per_element].iter().copied());
        for axis in (0..shape.len()).rev() {
            (index[axis], source_offset) = (index[axis] + 1, source_offset + strides[axis]);
            if index[axis] < shape[axis] {
                break;
            }
            (index[axis], source_offset) = (0, source_offset - strides[axis] * shape[axis]);
        }
    }
    output
}

/// Converts an I/O error, and reports an unexpected end of file as a truncated array.
pub(crate) fn convert_read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::new("the file ends before its array does"),
        _ => error.into(),
    }
}
