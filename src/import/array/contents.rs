//! The headers of `.npy` and IDX files, and arrays of strings.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use super::{ArrayElementType, ArrayStream, MAX_VALUES, convert_read_error};
use crate::base::error::{Error, Result, bail, ensure};
use crate::ir::count_elements;

const MAX_HEADER_BYTES: usize = 4096;

/// An array of numbers or of strings.
pub(crate) enum ArrayContents {
    Numbers(ArrayStream),
    Text(Vec<String>),
}

impl ArrayContents {
    /// Opens a `.npy` or IDX file, which may be gzipped.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        if file.fill_buf()?.starts_with(b"\x1f\x8b") {
            return Self::new(Box::new(flate2::bufread::MultiGzDecoder::new(file)));
        }
        Self::new(Box::new(file))
    }

    /// Wraps row-major values without a header. `dtype` is a NumPy type, such as `<f4` or `<U7`.
    pub(crate) fn from_raw_values(dtype: &str, shape: Vec<usize>, source: Box<dyn Read + Send>) -> Result<Self> {
        let (&[byte_order, type_code, ..], Some(Ok(item_size))) = (dtype.as_bytes(), dtype.get(2..).map(str::parse))
        else {
            bail!("the array's type `{dtype}` is not a number");
        };
        if let b'U' | b'S' = type_code {
            return read_strings(type_code, item_size, byte_order == b'>', &shape, source).map(Self::Text);
        }
        Ok(Self::Numbers(ArrayStream {
            shape,
            element: ArrayElementType::new(type_code, item_size, byte_order == b'>')?,
            is_fortran_order: false,
            source,
        }))
    }

    /// Returns the numeric stream, or an error if the array holds strings.
    pub(crate) fn into_numbers(self) -> Result<ArrayStream> {
        match self {
            Self::Numbers(stream) => Ok(stream),
            Self::Text(_) => bail!("the array holds strings, and its type is not a number"),
        }
    }

    /// Parses the `.npy` or IDX header at the start of `source`.
    pub(crate) fn new(mut source: Box<dyn Read + Send>) -> Result<Self> {
        let mut read_bytes = |count: usize| {
            let mut bytes = vec![0; count];
            source.read_exact(&mut bytes).map(|()| bytes).map_err(convert_read_error)
        };
        let mut header = read_bytes(4)?;
        if let [0, 0, type_code @ (8 | 9 | 11..=14), axis_count] = header[..] {
            let dtype = [">u1", ">i1", "", ">i2", ">i4", ">f4", ">f8"][type_code as usize - 8];
            let sizes = read_bytes(4 * axis_count as usize)?;
            let shape = sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
            return Self::from_raw_values(dtype, shape, source);
        }
        ensure!(header == b"\x93NUM", "the file is not a NumPy .npy file or an IDX file");
        header.extend(read_bytes(4)?);
        header.extend(read_bytes(if header[6] == 1 { 2 } else { 4 })?);
        let length = header[8..].iter().rev().fold(0, |length, &byte| length << 8 | byte as usize);
        ensure!(length <= MAX_HEADER_BYTES, "the array's header is past the limit of {MAX_HEADER_BYTES} bytes");
        let mut header_text = read_bytes(length)?;
        blank_python2_markers(&mut header_text);
        // npyz multiplies the sizes unchecked, and its parser takes exponential time over nested brackets.
        let sizes =
            header_text.split(|&byte| byte == b'(').skip(1).flat_map(|rest| rest.split(|byte| !byte.is_ascii_digit()));
        let sizes: Vec<usize> = sizes
            .filter(|digits| !digits.is_empty())
            .map(|digits| String::from_utf8_lossy(digits).parse().unwrap_or(usize::MAX).max(1))
            .collect();
        let bracket_count = header_text.iter().filter(|byte| b"([{".contains(byte)).count();
        ensure!(bracket_count <= 2, "the array holds records, where plain numbers are needed");
        ensure!(count_elements(&sizes) < usize::MAX / 16, "the array's header claims an impossible size");
        let header = npyz::NpyHeader::from_reader(header.chain(&header_text[..]))?;
        let npyz::DType::Plain(stored_type) = header.dtype() else { bail!("the array does not hold plain numbers") };
        if header.uses_pickled_array() {
            let error = Error::new("the array holds pickled objects, which are never loaded");
            return Err(error.hint("save numbers with astype(float), or class names with astype(str)"));
        }
        let shape = header.shape().iter().map(|&size| size as usize).collect();
        let mut contents = Self::from_raw_values(&stored_type.to_string(), shape, source)?;
        if let Self::Numbers(stream) = &mut contents {
            stream.is_fortran_order = header.order() == npyz::Order::Fortran;
        }
        Ok(contents)
    }
}

/// Replaces Python 2's literal markers with spaces: the `L` of `3L` and the `u` of `u'descr'`.
fn blank_python2_markers(header: &mut [u8]) {
    for index in 1..header.len() {
        match header[index - 1..] {
            [b'0'..=b'9', b'L', ..] | [b'{' | b' ' | b',' | b':', b'u', b'\'' | b'"', ..] => header[index] = b' ',
            _ => {}
        }
    }
}

/// Reads a vector of NumPy's zero-padded strings of `length` characters: UTF-32 for type `U`, bytes for `S`.
fn read_strings(
    type_code: u8,
    length: usize,
    is_big_endian: bool,
    shape: &[usize],
    source: impl Read,
) -> Result<Vec<String>> {
    let is_vector = shape.iter().filter(|&&size| size != 1).count() <= 1;
    ensure!(is_vector, "the array of shape {shape:?} has a string type, which is not a number");
    let character_count = count_elements(shape).saturating_mul(length);
    ensure!(length > 0 && character_count <= MAX_VALUES, "the strings must have 1 to {MAX_VALUES} characters in total");
    let (unit_bytes, mut bytes) = (if type_code == b'U' { 4 } else { 1 }, Vec::new());
    // Requesting one extra byte reaches the end, where a compressed stream verifies its checksum.
    source.take((character_count * unit_bytes) as u64 + 1).read_to_end(&mut bytes)?;
    let Some(bytes) = bytes.get(..character_count * unit_bytes) else { bail!("the file ends before its array does") };
    let to_code_point = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    let decode_string = |string: &[u8]| {
        let text: String = match type_code {
            b'U' => string.as_chunks().0.iter().filter_map(|&unit| char::from_u32(to_code_point(unit))).collect(),
            _ => String::from_utf8_lossy(string).into_owned(),
        };
        text.trim_end_matches('\0').to_owned()
    };
    Ok(bytes.chunks(length * unit_bytes).map(decode_string).collect())
}
