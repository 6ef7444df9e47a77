//! Samples in a MATLAB array, whose sample axis may be the first or the last.

use crate::base::error::{Error, Result};
use crate::import::array::{ArrayElementType, ArrayStream, to_row_major};
use crate::ir::count_elements;
use crate::ir::scalar::Real;
use crate::spec::data::AxisEnd;

/// A column-major array in memory.
pub(crate) struct MatSamples {
    shape: Vec<usize>,
    element: ArrayElementType,
    bytes: Vec<u8>,
    /// The axis that counts samples, once the labels or the model have determined it.
    pub(crate) sample_axis: Option<AxisEnd>,
}

impl MatSamples {
    /// Loads all of `stream` into memory.
    pub(crate) fn new(mut stream: ArrayStream) -> Result<Self> {
        let mut bytes = Vec::new();
        stream.source.read_to_end(&mut bytes)?;
        Ok(Self { shape: stream.shape, element: stream.element, bytes, sample_axis: None })
    }

    /// Returns the sample count and the shape of one sample if `axis` is the sample axis.
    pub(crate) fn split_shape(&self, axis: AxisEnd) -> (usize, Vec<usize>) {
        let parts = if axis == AxisEnd::First { self.shape.split_first() } else { self.shape.split_last() };
        parts.map_or((0, Vec::new()), |(&sample_count, shape)| (sample_count, shape.to_vec()))
    }

    /// Selects the sample axis if `is_valid(sample_count, sample_shape)` holds for exactly one end.
    /// Returns `true` if it holds for both, which leaves the axis ambiguous.
    pub(crate) fn select_axis(&mut self, is_valid: impl Fn(usize, &[usize]) -> bool) -> bool {
        let [first, last] = [AxisEnd::First, AxisEnd::Last].map(|axis| self.split_shape(axis));
        match (is_valid(first.0, &first.1), is_valid(last.0, &last.1)) {
            (true, true) if count_elements(&self.shape) > 1 => return true,
            (true, _) => self.sample_axis = Some(AxisEnd::First),
            (false, true) => self.sample_axis = Some(AxisEnd::Last),
            (false, false) => {}
        }
        false
    }

    pub(crate) fn build_ambiguous_axis_error(&self) -> Error {
        Error::new(format!("either the first or the last axis of the shape {:?} could count the samples", self.shape))
            .hint("add labels, use another number of samples, or save a .npz file, whose first axis counts samples")
    }

    /// Appends `read_count` row-major samples to `values`, starting at `first_index`.
    pub(crate) fn read_samples<T: Real>(&self, first_index: usize, read_count: usize, values: &mut Vec<T>) {
        let axis = self.sample_axis.unwrap_or(AxisEnd::First);
        let (sample_count, shape) = self.split_shape(axis);
        let (sample_size, element_bytes) = (count_elements(&shape), self.element.byte_count());
        let (sample_stride, value_stride) = if axis == AxisEnd::First { (1, sample_count) } else { (sample_size, 1) };
        let offsets = to_row_major(&Vec::from_iter((0..sample_size).map(|index| index * value_stride)), &shape);
        let mut bytes = Vec::with_capacity(sample_size * element_bytes);
        for sample_index in first_index..first_index + read_count {
            bytes.clear();
            for offset in &offsets {
                bytes.extend_from_slice(
                    &self.bytes[(sample_index * sample_stride + offset) * element_bytes..][..element_bytes],
                );
            }
            self.element.decode_values(&bytes, values, T::from_f64_rounded);
        }
    }
}
