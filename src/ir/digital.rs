//! The ops that run in electronics. Their serialised form is stored in a design's manifest.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::array::{self, MAX_RANK};
use super::scalar::{Binary, Reduction, Unary};
use super::value_type::{Shape, count_elements};
use super::window::Window;
use crate::base::error::{Result, bail, ensure};

/// An op that runs in electronics. An `axis` indexes the shape of one sample.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Digital {
    /// A value that is the same for every sample.
    Constant(Constant),
    Unary(Unary),
    /// Two operands, which broadcast.
    Binary(Binary),
    /// One operand and a constant, which broadcast.
    WithConstant {
        op: Binary,
        constant: Constant,
        constant_first: bool,
    },
    /// Takes three operands of one shape, and gives the second where the first is non-zero and the third elsewhere.
    Select,
    /// Reduces `axis` to size 1.
    Reduce {
        op: Reduction,
        axis: usize,
    },
    Softmax {
        axis: usize,
        log: bool,
    },
    /// (x − mean) / √(variance + epsilon) along an axis.
    Standardize {
        axis: usize,
        epsilon: f32,
    },
    /// Pools an operand of shape [channels, height, width]. Padding is ignored.
    MaxPool(Window),
    /// Pools an operand of shape [channels, height, width]. Padding is not counted.
    AveragePool(Window),
    Reshape(Shape),
    /// Axis `i` of the result is axis `permutation[i]` of the operand.
    Transpose(Vec<usize>),
    /// Gathers `indices` along `axis`, with `fill` for `None`. Implements slicing, padding, gathering and tiling.
    Take {
        axis: usize,
        indices: Vec<Option<u32>>,
        fill: f32,
    },
    Concat {
        axis: usize,
    },
}

/// A row-major constant array.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Constant {
    pub(crate) shape: Shape,
    pub(crate) values: Vec<f32>,
}

impl Digital {
    /// Returns the result's shape for the shapes `operands`, or an error if the op is invalid for them.
    pub(super) fn infer_shape(&self, operands: &[&[usize]]) -> Result<Shape> {
        let shape = match (self, operands) {
            (Self::Constant(constant), []) => constant.verify_and_get_shape()?.to_vec(),
            (Self::Unary(op), [shape]) => ensure_finite(&op.parameters()).map(|()| shape.to_vec())?,
            (Self::Binary(_), [left, right]) => array::broadcast_shapes(left, right)?,
            (Self::WithConstant { constant, .. }, [shape]) => {
                array::broadcast_shapes(shape, constant.verify_and_get_shape()?)?
            }
            (Self::Select, [condition, if_true, if_false]) => {
                ensure!(condition == if_true && if_true == if_false, "shapes {operands:?} are not all the same");
                if_true.to_vec()
            }
            (Self::Reduce { axis, .. }, [shape]) => resize_axis(shape, *axis, |_| 1)?,
            (Self::Softmax { axis, .. }, [shape]) => resize_axis(shape, *axis, |size| size)?,
            (Self::Standardize { axis, epsilon }, [shape]) => {
                ensure!((0.0..f32::INFINITY).contains(epsilon), "epsilon is {epsilon}, not a finite number from 0 up");
                resize_axis(shape, *axis, |size| size)?
            }
            (Self::MaxPool(window) | Self::AveragePool(window), [shape]) => {
                let channel_count = window.verify_and_count_channels(shape)?;
                ensure!(window.always_overlaps_image(), "a window of the pool could lie wholly in its padding");
                [&[channel_count], &window.output_size()[..]].concat()
            }
            (Self::Reshape(new_shape), [old_shape]) => {
                ensure!(
                    count_elements(new_shape) == count_elements(old_shape),
                    "cannot reshape {old_shape:?} to {new_shape:?}"
                );
                new_shape.clone()
            }
            (Self::Transpose(permutation), [shape]) => {
                array::verify_permutation(permutation, shape.len())?;
                array::permute_shape(shape, permutation)
            }
            (Self::Take { axis, indices, fill }, [shape]) => {
                ensure_finite(&[*fill])?;
                let result_shape = resize_axis(shape, *axis, |_| indices.len())?;
                let are_in_range = indices.iter().flatten().all(|&index| (index as usize) < shape[*axis]);
                ensure!(are_in_range, "an index is outside axis {axis} of {shape:?}");
                result_shape
            }
            (Self::Concat { axis }, _) => array::concat_shapes(operands, *axis)?,
            _ => bail!("the op cannot take these {} operands", operands.len()),
        };
        ensure!(shape.len() <= MAX_RANK, "the result has {} axes, past the limit of {MAX_RANK}", shape.len());
        Ok(shape)
    }
}

impl Constant {
    /// Returns the shape, after checking that it matches the number of values and that all values are finite.
    fn verify_and_get_shape(&self) -> Result<&[usize]> {
        let Self { shape, values } = self;
        ensure!(values.len() == count_elements(shape), "a constant of shape {shape:?} holds {} numbers", values.len());
        ensure_finite(values).map(|()| &shape[..])
    }
}

impl fmt::Display for Digital {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(constant) => write!(f, "constant({constant})"),
            Self::Unary(op) => match op.parameters().iter().map(|value| format!("{value:?}")).collect::<Vec<_>>() {
                parameters if parameters.is_empty() => f.write_str(&get_variant_name(op)),
                parameters => write!(f, "{}({})", get_variant_name(op), parameters.join(", ")),
            },
            Self::Binary(op) => f.write_str(&get_variant_name(op)),
            Self::WithConstant { op, constant, constant_first: true } => {
                write!(f, "{}({constant}, _)", get_variant_name(op))
            }
            Self::WithConstant { op, constant, .. } => write!(f, "{}(_, {constant})", get_variant_name(op)),
            Self::Select => f.write_str("select"),
            Self::Reduce { op, axis } => write!(f, "{}(axis {axis})", get_variant_name(op)),
            Self::Softmax { axis, log } => write!(f, "{}softmax(axis {axis})", if *log { "log_" } else { "" }),
            Self::Standardize { axis, .. } => write!(f, "standardize(axis {axis})"),
            Self::MaxPool(window) => write!(f, "max_pool({window})"),
            Self::AveragePool(window) => write!(f, "average_pool({window})"),
            Self::Reshape(_) => f.write_str("reshape"),
            Self::Transpose(permutation) => write!(f, "transpose({permutation:?})"),
            Self::Take { axis, .. } => write!(f, "take(axis {axis})"),
            Self::Concat { axis } => write!(f, "concat(axis {axis})"),
        }
    }
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.values[..] {
            [value] => write!(f, "{value:?}"),
            _ => write!(f, "{:?}", self.shape),
        }
    }
}

/// Returns the name of `variant` as the manifest serialises it.
fn get_variant_name(variant: &impl Serialize) -> String {
    let json = serde_json::to_string(variant).unwrap_or_default();
    json.split('"').nth(1).unwrap_or_default().to_owned()
}

/// Returns `shape` with `map_size` applied to the size of `axis`.
fn resize_axis(shape: &[usize], axis: usize, map_size: impl Fn(usize) -> usize) -> Result<Shape> {
    ensure!(axis < shape.len(), "shape {shape:?} has no axis {axis}");
    let mut shape = shape.to_vec();
    shape[axis] = map_size(shape[axis]);
    Ok(shape)
}

fn ensure_finite(values: &[f32]) -> Result<()> {
    ensure!(values.iter().all(|value| value.is_finite()), "a constant is not finite (NaN or infinity)");
    Ok(())
}
