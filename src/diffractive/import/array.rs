//! The decoded arrays that every mask file format produces.

use crate::base::error::{Error, Result, ensure};
use crate::import::array::{ArrayElementType, MAX_VALUES};
use crate::ir::count_elements;

/// The maximum size of a mask file, and of a decompressed archive entry.
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 31;

/// A decoded array in row-major order. A complex array has two values for each element.
pub(crate) struct DecodedArray {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Vec<f64>,
}

/// An array's name and decoding result. A decoding error is reported only if the array is selected.
/// The name is empty in formats that store a single array.
pub(crate) type NamedArray = (String, Result<DecodedArray>);

impl DecodedArray {
    /// Decodes row-major `bytes` of the type `element`. Fails unless their length matches `shape`.
    pub(crate) fn decode(shape: Vec<usize>, element: ArrayElementType, bytes: &[u8]) -> Result<Self> {
        ensure!(
            count_elements(&shape).checked_mul(element.byte_count()) == Some(bytes.len()),
            "the array's data does not fill its shape {shape:?}"
        );
        ensure!(count_elements(&shape) <= MAX_VALUES, "the array exceeds the limit of {MAX_VALUES} values");
        let mut values = Vec::new();
        element.decode_values(bytes, &mut values, |value| value);
        Ok(Self { shape, values })
    }
}

/// Removes the first `count` bytes from `bytes` and returns them.
pub(crate) fn take_bytes<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    bytes.split_off(..count).ok_or_else(|| Error::new("the file is truncated or damaged"))
}
