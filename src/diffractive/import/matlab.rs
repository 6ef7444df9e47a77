//! Reads masks from MATLAB's MAT files.

use super::array::{DecodedArray, NamedArray};
use crate::base::error::Result;
use crate::import::array::{MatArray, MatValue, read_mat, to_row_major};

/// Decodes the numeric arrays of a MAT file, and skips its other variables.
pub(crate) fn read_numeric_arrays(bytes: &[u8]) -> Result<Vec<NamedArray>> {
    let decode_array = |array: MatArray| {
        DecodedArray::decode(array.shape.clone(), array.element, &to_row_major(&array.bytes, &array.shape))
    };
    let numeric_arrays = read_mat(bytes)?.into_iter().filter_map(|(name, value)| match value {
        Ok(MatValue::Text(_) | MatValue::Unsupported) => None,
        Ok(MatValue::Numbers(array)) => Some((name, decode_array(array))),
        Err(error) => Some((name, Err(error))),
    });
    Ok(numeric_arrays.collect())
}
