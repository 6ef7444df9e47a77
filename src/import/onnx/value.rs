//! The value of an ONNX tensor during tracing: a constant, or a node of the graph.

use std::rc::Rc;

use super::proto::{TensorProto, data_type};
use crate::base::error::{Error, Result, bail, ensure};
use crate::ir::array::{self, MAX_RANK};
use crate::ir::{MAX_ELEMENTS, NodeId, Shape, count_elements};

/// An ONNX tensor during tracing.
#[derive(Debug, Clone)]
pub(crate) struct TracedValue {
    /// The ONNX shape, for the whole batch.
    pub(crate) dims: Shape,
    pub(crate) kind: ValueKind,
    pub(crate) data: ValueData,
}

/// The source of a tensor's elements.
#[derive(Debug, Clone)]
pub(crate) enum ValueData {
    Constant(Rc<Vec<f64>>),
    /// The node holds one sample's elements in the same order, though possibly in another shape.
    /// The layout is `None` in a batch of one sample.
    Node(NodeId, Option<BatchLayout>),
}

/// The position of the samples in a tensor. If a reshape has merged other axes into `axis`, then `axis` is
/// laid out as [outer, `sample_count`, `inner_size`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BatchLayout {
    pub(crate) sample_count: usize,
    pub(crate) axis: usize,
    pub(crate) inner_size: usize,
}

/// A class of ONNX element types that are traced identically.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ValueKind {
    Float,
    Int,
    Int8,
    Uint8,
    Bool,
}

const BATCH_MIXING_MESSAGE: &str = "the op mixes the samples of a batch, or treats them differently";

/// Builds the error for an op whose result for one sample depends on the others, or on its index in the batch.
pub(crate) fn build_batch_mixing_error() -> Error {
    Error::new(BATCH_MIXING_MESSAGE)
        .hint("a chip runs one sample at a time; check the op's axis, and export the model in eval mode")
}

pub(crate) fn is_batch_mixing_error(error: &Error) -> bool {
    error.diagnostic().cause == BATCH_MIXING_MESSAGE
}

impl TracedValue {
    pub(crate) fn from_constant(dims: Shape, kind: ValueKind, values: Vec<f64>) -> Self {
        Self { dims, kind, data: ValueData::Constant(Rc::new(values)) }
    }

    pub(crate) fn from_scalar(value: impl Into<f64>) -> Self {
        Self::from_constant(Vec::new(), ValueKind::Float, vec![value.into()])
    }

    /// Decodes a stored `tensor` into a constant.
    pub(crate) fn from_tensor(tensor: &TensorProto) -> Result<Self> {
        /// Decodes `raw_data` or, if that is empty, the typed field `typed_values`.
        fn decode_values<T: Copy, const N: usize>(
            raw_data: &[u8],
            parse_bytes: impl Fn([u8; N]) -> f64,
            typed_values: &[T],
            widen: impl Fn(T) -> f64,
        ) -> Vec<f64> {
            match raw_data.as_chunks() {
                ([], []) => typed_values.iter().map(|&value| widen(value)).collect(),
                (chunks, []) => chunks.iter().map(|&chunk| parse_bytes(chunk)).collect(),
                _ => Vec::new(),
            }
        }
        let kind = ValueKind::from_element_type(tensor.data_type)?;
        let dims = parse_shape(&tensor.dims)?;
        ensure!(
            count_elements(&dims) <= MAX_ELEMENTS,
            "the shape {dims:?} is past the limit of {MAX_ELEMENTS} numbers"
        );
        let (raw_data, int32_data) = (&tensor.raw_data[..], &tensor.int32_data[..]);
        let decode_float16 = |bits: u16| half::f16::from_bits(bits).to_f64();
        let decode_bfloat16 = |bits: u16| half::bf16::from_bits(bits).to_f64();
        let values = match tensor.data_type {
            data_type::FLOAT => {
                decode_values(raw_data, |bytes| f32::from_le_bytes(bytes).into(), &tensor.float_data, f64::from)
            }
            data_type::DOUBLE => decode_values(raw_data, f64::from_le_bytes, &tensor.double_data, f64::from),
            data_type::FLOAT16 => decode_values(
                raw_data,
                |bytes| decode_float16(u16::from_le_bytes(bytes)),
                int32_data,
                |bits| decode_float16(bits as u16),
            ),
            data_type::BFLOAT16 => decode_values(
                raw_data,
                |bytes| decode_bfloat16(u16::from_le_bytes(bytes)),
                int32_data,
                |bits| decode_bfloat16(bits as u16),
            ),
            data_type::INT64 => {
                decode_values(raw_data, |bytes| i64::from_le_bytes(bytes) as f64, &tensor.int64_data, |int| int as f64)
            }
            data_type::INT32 => {
                decode_values(raw_data, |bytes| i32::from_le_bytes(bytes).into(), int32_data, f64::from)
            }
            data_type::INT8 => {
                decode_values(raw_data, |[byte]| (byte as i8).into(), int32_data, |int| (int as i8).into())
            }
            data_type::UINT8 => decode_values(raw_data, |[byte]| byte.into(), int32_data, |int| (int as u8).into()),
            _ => decode_values(raw_data, |[byte]| (byte != 0).into(), int32_data, |int| (int != 0).into()),
        };
        ensure!(values.len() == count_elements(&dims), "the tensor's data does not fill its shape {dims:?}");
        Ok(Self::from_constant(dims, kind, values))
    }

    pub(crate) fn rank(&self) -> usize {
        self.dims.len()
    }

    /// Converts `axis`, which may be negative, to an index into `dims`.
    pub(crate) fn resolve_axis(&self, axis: i64) -> Result<usize> {
        normalize_index(axis, self.rank())
            .ok_or_else(|| Error::new(format!("shape {:?} has no axis {axis}", self.dims)))
    }

    /// Returns the elements of a constant, or `None` for a computed value.
    pub(crate) fn as_constant(&self) -> Option<&[f64]> {
        match &self.data {
            ValueData::Constant(values) => Some(values),
            ValueData::Node(..) => None,
        }
    }

    /// Returns the elements of an operand that must be constant. `role` names the operand in the error.
    pub(crate) fn require_constant(&self, role: &str) -> Result<&[f64]> {
        self.as_constant()
            .ok_or_else(|| Error::new(format!("the {role} must be constant, not computed from the input")))
    }

    pub(crate) fn require_constant_ints(&self, role: &str) -> Result<Vec<i64>> {
        ensure!(self.kind == ValueKind::Int, "the {role} must be integers");
        Ok(self.require_constant(role)?.iter().map(|&value| value as i64).collect())
    }

    pub(crate) fn require_constant_scalar(&self, role: &str) -> Result<f64> {
        let &[value] = self.require_constant(role)? else { bail!("the {role} must be one number") };
        Ok(value)
    }

    pub(crate) fn with_kind(&self, kind: ValueKind) -> Self {
        Self { kind, ..self.clone() }
    }

    pub(crate) fn batch_layout(&self) -> Option<BatchLayout> {
        match self.data {
            ValueData::Node(_, batch) => batch,
            ValueData::Constant(_) => None,
        }
    }

    /// The shape in a batch of one.
    pub(crate) fn sample_dims(&self) -> Shape {
        to_sample_dims(&self.dims, self.batch_layout())
    }

    /// Returns an error if `axis` is the batch axis.
    pub(crate) fn ensure_not_batch_axis(&self, axis: usize) -> Result<()> {
        if self.batch_layout().is_some_and(|batch| batch.axis == axis) {
            Err(build_batch_mixing_error())
        } else {
            Ok(())
        }
    }

    /// Returns the same elements with the shape `dims`, and updates the batch layout. This adds no node.
    pub(crate) fn reshape(&self, dims: Shape) -> Result<Self> {
        verify_dims(&dims)?;
        ensure!(count_elements(&dims) == count_elements(&self.dims), "cannot reshape {:?} to {dims:?}", self.dims);
        let mut data = self.data.clone();
        if let ValueData::Node(_, Some(batch)) = &mut data {
            let [size_before_samples, _, size_after_samples] = batch.split_dims(&self.dims);
            let contains_batch = |&axis: &usize| {
                let [outer_size, _, inner_size] = array::split_shape_at_axis(&dims, axis);
                size_before_samples.is_multiple_of(outer_size) && size_after_samples.is_multiple_of(inner_size)
            };
            batch.axis = (0..dims.len()).find(contains_batch).ok_or_else(build_batch_mixing_error)?;
            batch.inner_size = size_after_samples / count_elements(&dims[batch.axis + 1..]);
        }
        Ok(Self { dims, kind: self.kind, data })
    }

    /// Prepends axes of size 1 until the value has `rank` axes.
    pub(crate) fn pad_to_rank(&self, rank: usize) -> Result<Self> {
        self.reshape(array::pad_shape_to_rank(&self.dims, rank))
    }

    /// Merges the axes from `first_axis` on into one.
    pub(crate) fn merge_axes_from(&self, first_axis: usize) -> Result<Self> {
        self.reshape([&self.dims[..first_axis], &[count_elements(&self.dims[first_axis..])]].concat())
    }

    /// Returns the slice of a constant that one sample uses when it broadcasts against a value of the same rank with
    /// the layout `batch`. All samples' slices must be equal. A computed value is returned unchanged.
    pub(crate) fn restrict_to_one_sample(&self, batch: Option<BatchLayout>) -> Result<Self> {
        let (Some(values), Some(batch)) = (self.as_constant(), batch) else { return Ok(self.clone()) };
        if self.dims[batch.axis] <= 1 {
            return Ok(self.clone());
        }
        let sizes = batch.split_dims(&self.dims);
        let slice_sample =
            |sample_index: usize| array::take_along_axis(values, sizes, &[Some(sample_index as u32)], 0.0);
        let first_slice = slice_sample(0);
        if (1..batch.sample_count).any(|sample_index| slice_sample(sample_index) != first_slice) {
            return Err(build_batch_mixing_error());
        }
        Ok(Self::from_constant(to_sample_dims(&self.dims, Some(batch)), self.kind, first_slice))
    }
}

impl BatchLayout {
    /// Factors `dims` into the three sizes [outer, samples, inner].
    pub(crate) fn split_dims(self, dims: &[usize]) -> [usize; 3] {
        let [outer_size, size, inner_size] = array::split_shape_at_axis(dims, self.axis);
        [outer_size * (size / (self.sample_count * self.inner_size)), self.sample_count, self.inner_size * inner_size]
    }
}

impl ValueKind {
    /// Returns the kind of the ONNX element type `code`.
    pub(crate) fn from_element_type(code: i32) -> Result<Self> {
        Ok(match code {
            data_type::FLOAT | data_type::FLOAT16 | data_type::BFLOAT16 | data_type::DOUBLE => Self::Float,
            data_type::INT32 | data_type::INT64 => Self::Int,
            data_type::INT8 => Self::Int8,
            data_type::UINT8 => Self::Uint8,
            data_type::BOOL => Self::Bool,
            _ => {
                let error = Error::new(format!("ONNX element type {code} is not supported"));
                return Err(
                    error.hint("the types are float16, bfloat16, float32, float64, int8, uint8, int32, int64 and bool")
                );
            }
        })
    }

    /// Returns the widest ONNX element type of this kind that rten computes in.
    pub(crate) fn to_element_type(self) -> i32 {
        match self {
            Self::Float => data_type::FLOAT,
            Self::Int | Self::Bool => data_type::INT32,
            Self::Int8 => data_type::INT8,
            Self::Uint8 => data_type::UINT8,
        }
    }

    /// Returns the minimum and maximum value.
    pub(crate) fn value_range(self) -> [f64; 2] {
        match self {
            Self::Float | Self::Int => [f64::NEG_INFINITY, f64::INFINITY],
            Self::Int8 => [-128.0, 127.0],
            Self::Uint8 => [0.0, 255.0],
            Self::Bool => [0.0, 1.0],
        }
    }
}

/// Returns the shape that a tensor of shape `dims` has in a batch of one.
pub(crate) fn to_sample_dims(dims: &[usize], batch: Option<BatchLayout>) -> Shape {
    let mut dims = dims.to_vec();
    if let Some(batch) = batch {
        dims[batch.axis] /= batch.sample_count;
    }
    dims
}

/// Converts `index`, which counts from the end if negative, to an index below `size`, or `None` if out of range.
pub(crate) fn normalize_index(index: i64, size: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + size as i64 } else { index }).ok().filter(|&index| index < size)
}

/// Converts ONNX `dims` to a verified shape. A negative size is an error.
pub(crate) fn parse_shape(dims: &[i64]) -> Result<Shape> {
    let shape =
        dims.iter().map(|&size| usize::try_from(size).map_err(|_| Error::new(format!("size {size} is negative"))));
    let shape = shape.collect::<Result<Shape>>()?;
    verify_dims(&shape).map(|()| shape)
}

/// Checks the rank of `dims`, and that no product of its sizes overflows `i32`, in which rten computes shapes.
pub(crate) fn verify_dims(dims: &[usize]) -> Result<()> {
    ensure!(dims.len() <= MAX_RANK, "a shape has {} axes, past the limit of {MAX_RANK}", dims.len());
    ensure!(
        multiply_nonzero_sizes(dims) <= i32::MAX as usize,
        "shape {dims:?} is past the limit of {} numbers",
        i32::MAX
    );
    Ok(())
}

/// Returns the saturating product of the sizes in `dims`, counting a size of 0 as 1.
pub(crate) fn multiply_nonzero_sizes(dims: &[usize]) -> usize {
    dims.iter().fold(1, |product, &size| product.saturating_mul(size.max(1)))
}
