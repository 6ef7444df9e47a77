//! The table of supported ops. Their semantics follow the ONNX operator specification.

mod arithmetic;
mod constants;
mod linear;
mod movement;
mod statistics;
mod windows;

use std::ops::RangeInclusive;

use self::{arithmetic::*, constants::*, linear::*, movement::*, statistics::*, windows::*};
use super::proto::NodeProto;
use super::tracer::Tracer;
use super::value::{TracedValue, ValueKind};
use crate::base::error::{Error, Result, bail, ensure};
use crate::ir::{Binary, Reduction, Unary};

/// The signature and lowering function of a supported ONNX op.
pub(crate) struct Operator {
    name: &'static str,
    input_count_range: RangeInclusive<usize>,
    /// The supported attribute names, separated by spaces. Any other might change the semantics, so it is rejected.
    attributes: &'static str,
    pub(crate) lower: LoweringFunction,
}

/// Converts one output of a node to IR nodes or to a constant.
type LoweringFunction = fn(&mut Tracer, &OperatorCall<'_>) -> Result<TracedValue>;

/// A node with its resolved operands, and the output to compute.
pub(crate) struct OperatorCall<'a> {
    pub(crate) node: &'a NodeProto,
    pub(crate) inputs: Vec<Option<TracedValue>>,
    pub(crate) opset: i64,
    /// The ONNX element type of the first output, where the model determines it.
    pub(crate) output_type: Option<i32>,
    pub(crate) output_index: usize,
}

/// Returns the table entry for `node`, or `None` if its op is unsupported.
pub(crate) fn find_operator(node: &NodeProto) -> Option<&'static Operator> {
    OPERATORS.iter().find(|op| node.domain.is_empty() && op.name == node.op_type)
}

impl Operator {
    /// Checks the input count of `node`, and that its attributes are supported and distinct.
    pub(crate) fn verify_node(&self, node: &NodeProto) -> Result<()> {
        ensure!(self.input_count_range.contains(&node.input.len()), "the op cannot take {} inputs", node.input.len());
        for (index, attribute) in node.attribute.iter().enumerate() {
            let name = &attribute.name;
            let is_supported = self.attributes.split_whitespace().any(|supported| supported == name);
            ensure!(is_supported, "attribute `{}` is not supported", name.escape_debug());
            ensure!(
                node.attribute[..index].iter().all(|earlier| earlier.name != *name),
                "attribute `{name}` is repeated"
            );
        }
        Ok(())
    }

    /// Returns whether the op may take an infinite constant: it treats one as "no bound", or passes it on.
    pub(crate) fn accepts_infinity(&self) -> bool {
        matches!(self.name, "Clip" | "Max" | "Min" | "Pad" | "Cast" | "CastLike" | "Identity")
    }
}

impl OperatorCall<'_> {
    fn get_optional_input(&self, input_index: usize) -> Option<&TracedValue> {
        self.inputs.get(input_index)?.as_ref()
    }

    fn get_input(&self, input_index: usize) -> Result<&TracedValue> {
        self.get_optional_input(input_index).ok_or_else(|| Error::new(format!("input {} is missing", input_index + 1)))
    }

    fn get_float_input(&self, input_index: usize) -> Result<&TracedValue> {
        let value = self.get_input(input_index)?;
        ensure!(value.kind == ValueKind::Float, "input {} must hold floats", input_index + 1);
        Ok(value)
    }

    fn get_optional_float_input(&self, input_index: usize) -> Result<Option<&TracedValue>> {
        self.get_optional_input(input_index).map(|_| self.get_float_input(input_index)).transpose()
    }

    /// Returns the inputs from `first_index` on, which must all have the same kind.
    fn get_same_kind_inputs(&self, first_index: usize) -> Result<Vec<&TracedValue>> {
        let values = (first_index..self.inputs.len())
            .map(|input_index| self.get_input(input_index))
            .collect::<Result<Vec<_>>>()?;
        ensure!(values.iter().all(|value| value.kind == values[0].kind), "the inputs are of different types");
        Ok(values)
    }

    /// Returns the integer list that old opsets give as the attribute `name` and new ones as the input `input_index`.
    fn get_int_list(&self, name: &str, input_index: usize) -> Result<Option<Vec<i64>>> {
        match (self.node.get_ints(name)?, self.get_optional_input(input_index)) {
            (Some(_), Some(_)) => bail!("`{name}` is both an attribute and an input"),
            (None, Some(value)) => {
                ensure!(value.rank() == 1, "the {name} must be a list");
                value.require_constant_ints(name).map(Some)
            }
            (attribute, None) => Ok(attribute.map(<[i64]>::to_vec)),
        }
    }

    fn get_required_int_list(&self, name: &str, input_index: usize) -> Result<Vec<i64>> {
        self.get_int_list(name, input_index)?.ok_or_else(|| Error::new(format!("the node has no {name}")))
    }

    /// Returns the scalar that old opsets give as the attribute `name` and new ones as the input `input_index`,
    /// which must have the same kind as the first input.
    fn get_scalar(&self, name: &str, input_index: usize) -> Result<Option<f64>> {
        match (self.node.get_float(name)?, self.get_optional_input(input_index)) {
            (Some(_), Some(_)) => bail!("`{name}` is both an attribute and an input"),
            (None, Some(value)) => {
                ensure!(value.kind == self.get_input(0)?.kind, "the inputs are of different types");
                value.require_constant_scalar(name).map(Some)
            }
            (attribute, None) => Ok(attribute.map(f64::from)),
        }
    }

    fn get_float_attribute(&self, name: &str, default: f32) -> Result<f32> {
        Ok(self.node.get_float(name)?.unwrap_or(default))
    }

    /// Returns the `axis` attribute, or `default`, as a non-negative axis of the first input.
    fn get_axis(&self, default: i64) -> Result<usize> {
        self.get_input(0)?.resolve_axis(self.node.get_int("axis")?.unwrap_or(default))
    }

    /// Rejects any value of the attribute `name` other than `default`.
    fn require_default_attribute(&self, name: &str, default: i64) -> Result<()> {
        let value = self.node.get_int(name)?.unwrap_or(default);
        ensure!(value == default, "`{name}` = {value} is not supported");
        Ok(())
    }
}

/// Converts `axes`, which may be negative, to indices below `rank`. A repeated axis is an error.
fn resolve_distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut distinct = Vec::new();
    for &axis in axes {
        match super::value::normalize_index(axis, rank) {
            Some(axis) if !distinct.contains(&axis) => distinct.push(axis),
            _ => bail!("axis {axis} is repeated, or is not one of {rank} axes"),
        }
    }
    Ok(distinct)
}

const fn define_operator(
    name: &'static str,
    inputs: RangeInclusive<usize>,
    attributes: &'static str,
    lower: LoweringFunction,
) -> Operator {
    Operator { name, input_count_range: inputs, attributes, lower }
}

const ONE_INPUT: RangeInclusive<usize> = 1..=1;
const TWO_INPUTS: RangeInclusive<usize> = 2..=2;
const VARIADIC: RangeInclusive<usize> = 1..=4096;
const REDUCE_ATTRIBUTES: &str = "axes keepdims noop_with_empty_axes";

/// Each row is an op's name, input count, attributes and lowering function. `t` is the tracer.
#[rustfmt::skip]
static OPERATORS: &[Operator] = &[
    define_operator("Gemm", 2..=3, "alpha beta transA transB", lower_gemm),
    define_operator("MatMul", TWO_INPUTS, "", lower_mat_mul),
    define_operator("Einsum", TWO_INPUTS, "equation", lower_einsum),
    define_operator("Conv", 2..=3, "auto_pad dilations group kernel_shape pads strides", lower_conv),
    define_operator("MaxPool", ONE_INPUT, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", lower_pool),
    define_operator("AveragePool", ONE_INPUT, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", lower_pool),
    define_operator("GlobalMaxPool", ONE_INPUT, "", |t, call| lower_global_pool(t, call, Reduction::Max)),
    define_operator("GlobalAveragePool", ONE_INPUT, "", |t, call| lower_global_pool(t, call, Reduction::Mean)),

    define_operator("Add", TWO_INPUTS, "", |t, call| lower_arithmetic(t, call, Binary::Add)),
    define_operator("Sub", TWO_INPUTS, "", |t, call| lower_arithmetic(t, call, Binary::Sub)),
    define_operator("Mul", TWO_INPUTS, "", |t, call| lower_arithmetic(t, call, Binary::Mul)),
    define_operator("Div", TWO_INPUTS, "", |t, call| lower_arithmetic(t, call, Binary::Div)),
    define_operator("Sum", VARIADIC, "", |t, call| lower_arithmetic(t, call, Binary::Add)),
    define_operator("Max", VARIADIC, "", |t, call| lower_arithmetic(t, call, Binary::Max)),
    define_operator("Min", VARIADIC, "", |t, call| lower_arithmetic(t, call, Binary::Min)),
    define_operator("Mean", VARIADIC, "", lower_mean),
    define_operator("Pow", TWO_INPUTS, "", |t, call| t.apply_binary(Binary::Pow, call.get_float_input(0)?, call.get_input(1)?)),
    define_operator("Mod", TWO_INPUTS, "fmod", lower_mod),
    define_operator("Equal", TWO_INPUTS, "", |t, call| lower_comparison(t, call, Binary::Equal, [0, 1])),
    define_operator("Less", TWO_INPUTS, "", |t, call| lower_comparison(t, call, Binary::Less, [0, 1])),
    define_operator("LessOrEqual", TWO_INPUTS, "", |t, call| lower_comparison(t, call, Binary::LessOrEqual, [0, 1])),
    define_operator("Greater", TWO_INPUTS, "", |t, call| lower_comparison(t, call, Binary::Less, [1, 0])),
    define_operator("GreaterOrEqual", TWO_INPUTS, "", |t, call| lower_comparison(t, call, Binary::LessOrEqual, [1, 0])),
    define_operator("And", TWO_INPUTS, "", |t, call| t.apply_binary(Binary::Min, get_boolean_input(call, 0)?, get_boolean_input(call, 1)?)),
    define_operator("Or", TWO_INPUTS, "", |t, call| t.apply_binary(Binary::Max, get_boolean_input(call, 0)?, get_boolean_input(call, 1)?)),
    define_operator("Not", ONE_INPUT, "", |t, call| compare_with_zero(t, get_boolean_input(call, 0)?)),
    define_operator("IsNaN", ONE_INPUT, "", lower_is_nan),
    define_operator("Where", 3..=3, "", |t, call| t.apply_select(get_boolean_input(call, 0)?, call.get_same_kind_inputs(1)?[0], call.get_input(2)?)),

    define_operator("Relu", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Relu, call.get_float_input(0)?)),
    define_operator("LeakyRelu", ONE_INPUT, "alpha", lower_leaky_relu),
    define_operator("PRelu", TWO_INPUTS, "", lower_prelu),
    define_operator("Elu", ONE_INPUT, "alpha", |t, call| t.apply_unary(Unary::Elu { alpha: call.get_float_attribute("alpha", 1.0)? }, call.get_float_input(0)?)),
    define_operator("Celu", ONE_INPUT, "alpha", lower_celu),
    define_operator("Clip", 1..=3, "min max", lower_clip),
    define_operator("Gelu", ONE_INPUT, "approximate", lower_gelu),
    define_operator("Swish", ONE_INPUT, "alpha", lower_swish),
    define_operator("HardSigmoid", ONE_INPUT, "alpha beta", lower_hard_sigmoid),
    define_operator("HardSwish", ONE_INPUT, "", |t, call| t.apply_unary(Unary::HardSwish, call.get_float_input(0)?)),
    define_operator("Sigmoid", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Sigmoid, call.get_float_input(0)?)),
    define_operator("Tanh", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Tanh, call.get_float_input(0)?)),
    define_operator("Softplus", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Softplus, call.get_float_input(0)?)),
    define_operator("Softsign", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Softsign, call.get_float_input(0)?)),
    define_operator("Abs", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Abs, get_signed_input(call)?)),
    define_operator("Neg", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Neg, get_signed_input(call)?)),
    define_operator("Sign", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Sign, get_signed_input(call)?)),
    define_operator("Sqrt", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Sqrt, call.get_float_input(0)?)),
    define_operator("Reciprocal", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Reciprocal, call.get_float_input(0)?)),
    define_operator("Exp", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Exp, call.get_float_input(0)?)),
    define_operator("Log", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Log, call.get_float_input(0)?)),
    define_operator("Erf", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Erf, call.get_float_input(0)?)),
    define_operator("Sin", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Sin, call.get_float_input(0)?)),
    define_operator("Cos", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Cos, call.get_float_input(0)?)),
    define_operator("Floor", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Floor, call.get_float_input(0)?)),
    define_operator("Ceil", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Ceil, call.get_float_input(0)?)),
    define_operator("Round", ONE_INPUT, "", |t, call| t.apply_unary(Unary::Round, call.get_float_input(0)?)),

    define_operator("Softmax", ONE_INPUT, "axis", |t, call| lower_softmax(t, call, false)),
    define_operator("LogSoftmax", ONE_INPUT, "axis", |t, call| lower_softmax(t, call, true)),
    define_operator("BatchNormalization", 5..=5, "epsilon momentum spatial training_mode", lower_batch_norm),
    define_operator("InstanceNormalization", 3..=3, "epsilon", lower_instance_norm),
    define_operator("LayerNormalization", 2..=3, "axis epsilon stash_type", lower_layer_norm),
    define_operator("RMSNormalization", TWO_INPUTS, "axis epsilon stash_type", lower_rms_norm),
    define_operator("ReduceSum", 1..=2, REDUCE_ATTRIBUTES, |t, call| lower_reduction(t, call, Reduction::Sum, get_signed_input(call)?)),
    define_operator("ReduceMean", 1..=2, REDUCE_ATTRIBUTES, |t, call| lower_reduction(t, call, Reduction::Mean, call.get_float_input(0)?)),
    define_operator("ReduceProd", 1..=2, REDUCE_ATTRIBUTES, |t, call| lower_reduction(t, call, Reduction::Product, get_signed_input(call)?)),
    define_operator("ReduceMax", 1..=2, REDUCE_ATTRIBUTES, |t, call| lower_reduction(t, call, Reduction::Max, get_signed_input(call)?)),
    define_operator("ReduceMin", 1..=2, REDUCE_ATTRIBUTES, |t, call| lower_reduction(t, call, Reduction::Min, get_signed_input(call)?)),
    define_operator("ReduceL1", 1..=2, REDUCE_ATTRIBUTES, lower_reduce_l1),
    define_operator("ReduceSumSquare", 1..=2, REDUCE_ATTRIBUTES, lower_reduce_sum_square),
    define_operator("ReduceLogSumExp", 1..=2, REDUCE_ATTRIBUTES, lower_reduce_log_sum_exp),
    define_operator("ReduceL2", 1..=2, REDUCE_ATTRIBUTES, |t, call| lower_reduce_sum_square(t, call).and_then(|sum| t.apply_unary(Unary::Sqrt, &sum))),

    define_operator("Identity", ONE_INPUT, "", |_, call| call.get_input(0).cloned()),
    define_operator("Dropout", 1..=3, "ratio seed", lower_dropout),
    define_operator("Reshape", TWO_INPUTS, "allowzero", lower_reshape),
    define_operator("Flatten", ONE_INPUT, "axis", lower_flatten),
    define_operator("Squeeze", 1..=2, "axes", lower_squeeze),
    define_operator("Unsqueeze", 1..=2, "axes", lower_unsqueeze),
    define_operator("Transpose", ONE_INPUT, "perm", lower_transpose),
    define_operator("Concat", VARIADIC, "axis", lower_concat),
    define_operator("Split", 1..=2, "axis num_outputs split", lower_split),
    define_operator("Slice", 1..=5, "axes ends starts", lower_slice),
    define_operator("Gather", TWO_INPUTS, "axis", lower_gather),
    define_operator("Pad", 1..=4, "mode pads value", lower_pad),
    define_operator("Tile", TWO_INPUTS, "", lower_tile),
    define_operator("Expand", TWO_INPUTS, "", lower_expand),

    define_operator("Constant", 0..=0, "value value_float value_floats value_int value_ints", lower_constant),
    define_operator("ConstantOfShape", ONE_INPUT, "value", lower_constant_of_shape),
    define_operator("Range", 3..=3, "", lower_range),
    define_operator("Shape", ONE_INPUT, "start end", lower_shape),
    define_operator("Size", ONE_INPUT, "", lower_size),
    define_operator("Cast", ONE_INPUT, "to saturate round_mode", lower_cast),
    define_operator("CastLike", TWO_INPUTS, "saturate round_mode", lower_cast),
    define_operator("QuantizeLinear", 2..=3, "axis block_size output_dtype precision saturate", lower_quantize_linear),
    define_operator("DequantizeLinear", 2..=3, "axis block_size output_dtype", lower_dequantize_linear),
];
