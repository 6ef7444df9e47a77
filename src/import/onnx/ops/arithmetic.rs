//! Lowers elementwise ops.

use super::super::proto::data_type;
use super::{OperatorCall, TracedValue, Tracer, ValueKind};
use crate::base::error::{Error, Result, bail, ensure};
use crate::ir::{Binary, Unary, array};

/// Lowers a variadic op by combining all inputs with `op`, from left to right.
pub(crate) fn lower_arithmetic(tracer: &mut Tracer, call: &OperatorCall<'_>, op: Binary) -> Result<TracedValue> {
    let mut result = get_signed_input(call)?.clone();
    for operand in &call.get_same_kind_inputs(0)?[1..] {
        result = match op {
            Binary::Max | Binary::Min => {
                let (left, right) = (clamp_to_finite(tracer, &result)?, clamp_to_finite(tracer, operand)?);
                tracer.apply_binary(op, &left, &right)?
            }
            _ => tracer.apply_binary(op, &result, operand)?,
        };
    }
    if result.kind == ValueKind::Int { truncate_constant(&result) } else { Ok(result) }
}

pub(crate) fn lower_mean(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    call.get_float_input(0)?;
    let sum = lower_arithmetic(tracer, call, Binary::Add)?;
    tracer.apply_binary(Binary::Div, &sum, &TracedValue::from_scalar(call.inputs.len() as f64))
}

/// Lowers Mod, for constants only. Exporters use it to compute shapes.
pub(crate) fn lower_mod(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (operands, kind, is_fmod) =
        (call.get_same_kind_inputs(0)?, get_signed_input(call)?.kind, call.node.get_flag("fmod")?);
    let dims = array::broadcast_shapes(&operands[0].dims, &operands[1].dims)?;
    tracer.consume_budget(&dims)?;
    let (dividends, divisors) = (operands[0].require_constant("dividend")?, operands[1].require_constant("divisor")?);
    ensure!(!divisors.contains(&0.0), "the op divides by zero");
    let compute_remainder = |a: f64, b: f64| if is_fmod { a % b } else { a - b * (a / b).floor() };
    let values =
        array::zip_broadcast((dividends, &operands[0].dims), (divisors, &operands[1].dims), &dims, compute_remainder);
    Ok(TracedValue::from_constant(dims, kind, values))
}

/// Lowers a comparison of the inputs at `left_index` and `right_index`.
pub(crate) fn lower_comparison(
    tracer: &mut Tracer,
    call: &OperatorCall<'_>,
    op: Binary,
    [left_index, right_index]: [usize; 2],
) -> Result<TracedValue> {
    let operands = call.get_same_kind_inputs(0)?;
    ensure!(!matches!(operands[0].kind, ValueKind::Int8 | ValueKind::Uint8), "the op does not take 8-bit integers");
    Ok(tracer.apply_binary(op, operands[left_index], operands[right_index])?.with_kind(ValueKind::Bool))
}

pub(crate) fn lower_is_nan(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let is_number = tracer.apply_binary(Binary::Equal, call.get_float_input(0)?, call.get_float_input(0)?)?;
    compare_with_zero(tracer, &is_number)
}

/// Returns the boolean tensor `x == 0`.
pub(crate) fn compare_with_zero(tracer: &mut Tracer, x: &TracedValue) -> Result<TracedValue> {
    Ok(tracer.apply_binary(Binary::Equal, x, &TracedValue::from_scalar(0))?.with_kind(ValueKind::Bool))
}

pub(crate) fn lower_leaky_relu(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    tracer.apply_binary(
        Binary::Prelu,
        call.get_float_input(0)?,
        &TracedValue::from_scalar(call.get_float_attribute("alpha", 0.01)?),
    )
}

pub(crate) fn lower_prelu(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    apply_unidirectional_binary(tracer, Binary::Prelu, call.get_float_input(0)?, call.get_float_input(1)?)
}

pub(crate) fn lower_celu(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let alpha = call.get_float_attribute("alpha", 1.0)?;
    ensure!(alpha != 0.0, "`alpha` must not be zero");
    tracer.apply_unary(Unary::Celu { alpha }, call.get_float_input(0)?)
}

pub(crate) fn lower_clip(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let read_bound = |name, input_index, default: f32| -> Result<f32> {
        Ok(call.get_scalar(name, input_index)?.map_or(default, |bound| (bound as f32).clamp(f32::MIN, f32::MAX)))
    };
    tracer.apply_unary(
        Unary::Clip { min: read_bound("min", 1, f32::MIN)?, max: read_bound("max", 2, f32::MAX)? },
        get_signed_input(call)?,
    )
}

pub(crate) fn lower_gelu(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    match call.node.get_string("approximate")?.unwrap_or("none") {
        "none" => tracer.apply_unary(Unary::Gelu, call.get_float_input(0)?),
        "tanh" => tracer.apply_unary(Unary::GeluTanh, call.get_float_input(0)?),
        approximation => bail!("`approximate` = {approximation:?} is not supported"),
    }
}

pub(crate) fn lower_swish(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let scaled_value = tracer.apply_binary(
        Binary::Mul,
        call.get_float_input(0)?,
        &TracedValue::from_scalar(call.get_float_attribute("alpha", 1.0)?),
    )?;
    let gate = tracer.apply_unary(Unary::Sigmoid, &scaled_value)?;
    tracer.apply_binary(Binary::Mul, call.get_float_input(0)?, &gate)
}

pub(crate) fn lower_hard_sigmoid(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (alpha, beta) = (call.get_float_attribute("alpha", 0.2)?, call.get_float_attribute("beta", 0.5)?);
    tracer.apply_unary(Unary::HardSigmoid { alpha, beta }, call.get_float_input(0)?)
}

/// Lowers Cast and CastLike. Computed values are `f32` and constants are `f64`, so a cast to a narrower float
/// type must round them.
pub(crate) fn lower_cast(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let x = call.get_input(0)?;
    let kind = match call.get_optional_input(1) {
        Some(target) => target.kind,
        None => read_type_attribute(call, "to")?.ok_or_else(|| Error::new("attribute `to` names no type"))?,
    };
    if let Some(values) = x.as_constant() {
        tracer.consume_budget(&x.dims)?;
        if call.output_type == Some(data_type::INT32) {
            let overflow = values.iter().find(|value| !(f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(value));
            overflow.map_or(Ok(()), |value| Err(Error::new(format!("the constant {value} does not fit int32"))))?;
        } else if call.output_type == Some(data_type::FLOAT) {
            let rounded_values = values.iter().map(|&value| f64::from(value as f32)).collect();
            return Ok(TracedValue::from_constant(x.dims.clone(), kind, rounded_values));
        }
    }
    match call.output_type {
        Some(data_type::FLOAT16) => return tracer.apply_unary(Unary::RoundToFloat16, &x.with_kind(kind)),
        Some(data_type::BFLOAT16) => return tracer.apply_unary(Unary::RoundToBfloat16, &x.with_kind(kind)),
        _ => {}
    }
    if kind == ValueKind::Float || kind == x.kind || (kind == ValueKind::Int && x.kind != ValueKind::Float) {
        return Ok(x.with_kind(kind));
    }
    if kind == ValueKind::Bool && call.node.op_type == "Cast" {
        return compare_with_zero(tracer, x).and_then(|zero| compare_with_zero(tracer, &zero));
    }
    let Some(values) = x.as_constant().filter(|_| kind != ValueKind::Bool) else {
        bail!("a cast of a computed value to integers is not supported")
    };
    let [min, max] = kind.value_range();
    ensure!(values.iter().all(|value| (min..=max).contains(value)), "a constant does not fit its new type");
    truncate_constant(&x.with_kind(kind))
}

/// Lowers QuantizeLinear: round(x / scale) + zero point, saturated. The integers are stored exactly in floats.
pub(crate) fn lower_quantize_linear(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    call.require_default_attribute("precision", 0)?;
    let declared_kind = read_type_attribute(call, "output_dtype")?;
    let kind =
        call.get_optional_input(2).map(|zero_point| zero_point.kind).or(declared_kind).unwrap_or(ValueKind::Uint8);
    let is_supported = matches!(kind, ValueKind::Int8 | ValueKind::Uint8)
        && declared_kind.is_none_or(|declared_kind| declared_kind == kind);
    ensure!(is_supported, "only int8 and uint8 are supported");
    let (scale, zero_point) = read_quantization_parameters(call)?;
    let levels = tracer.apply_binary(Binary::Div, call.get_float_input(0)?, &scale)?;
    let rounded_levels = tracer.apply_unary(Unary::Round, &levels)?;
    let shifted_levels = tracer.apply_binary(Binary::Add, &rounded_levels, &zero_point)?;
    let [min, max] = kind.value_range().map(|bound| bound as f32);
    Ok(tracer.apply_unary(Unary::Clip { min, max }, &shifted_levels)?.with_kind(kind))
}

pub(crate) fn lower_dequantize_linear(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    call.require_default_attribute("output_dtype", 0)?;
    let x = call.get_input(0)?;
    let is_integer = matches!(x.kind, ValueKind::Int8 | ValueKind::Uint8 | ValueKind::Int);
    ensure!(
        is_integer && call.get_optional_input(2).is_none_or(|zero_point| zero_point.kind == x.kind),
        "the op takes integers of one type"
    );
    let (scale, zero_point) = read_quantization_parameters(call)?;
    let levels = tracer.apply_binary(Binary::Sub, &x.with_kind(ValueKind::Float), &zero_point)?;
    tracer.apply_binary(Binary::Mul, &levels, &scale)
}

/// Applies `op` with unidirectional broadcasting: `right` may broadcast to the shape of `x`, but not the reverse.
pub(crate) fn apply_unidirectional_binary(
    tracer: &mut Tracer,
    op: Binary,
    x: &TracedValue,
    right: &TracedValue,
) -> Result<TracedValue> {
    ensure!(
        array::broadcast_shapes(&x.dims, &right.dims)? == x.dims,
        "{:?} does not broadcast to {:?}",
        right.dims,
        x.dims
    );
    tracer.apply_binary(op, x, right)
}

/// Reshapes `vector`, which has one value per index of `axis` of `x`, so that it broadcasts along that axis.
pub(crate) fn align_to_axis(vector: &TracedValue, x: &TracedValue, axis: usize) -> Result<TracedValue> {
    ensure!(
        vector.dims == [x.dims[axis]],
        "a parameter of shape {:?} does not match axis {axis} of {:?}",
        vector.dims,
        x.dims
    );
    vector.reshape((axis..x.rank()).map(|result_axis| if result_axis == axis { x.dims[axis] } else { 1 }).collect())
}

/// Returns the first input, which must hold floats or constant integers, such as those of a shape.
pub(crate) fn get_signed_input<'a>(call: &'a OperatorCall<'_>) -> Result<&'a TracedValue> {
    match call.get_input(0)? {
        x if x.kind == ValueKind::Int && x.as_constant().is_some() => Ok(x),
        _ => call.get_float_input(0),
    }
}

/// Returns the input at `index`, which must hold booleans.
pub(crate) fn get_boolean_input<'a>(call: &'a OperatorCall<'_>, index: usize) -> Result<&'a TracedValue> {
    let value = call.get_input(index)?;
    ensure!(value.kind == ValueKind::Bool, "input {} must hold booleans", index + 1);
    Ok(value)
}

/// Rounds the constant `x` toward zero, as integer division and casts do.
fn truncate_constant(x: &TracedValue) -> Result<TracedValue> {
    let values = x.require_constant("integer operands")?;
    ensure!(values.iter().all(|value| value.is_finite()), "an integer is divided by zero or is not finite");
    Ok(TracedValue::from_constant(x.dims.clone(), x.kind, values.iter().map(|value| value.trunc()).collect()))
}

/// Clamps the infinite values of a constant `x` to the finite range of `f32`, which a manifest can store.
fn clamp_to_finite(tracer: &mut Tracer, x: &TracedValue) -> Result<TracedValue> {
    let has_infinity = x.as_constant().unwrap_or_default().iter().any(|&value| (value as f32).is_infinite());
    if has_infinity { tracer.apply_unary(Unary::Clip { min: f32::MIN, max: f32::MAX }, x) } else { Ok(x.clone()) }
}

fn read_type_attribute(call: &OperatorCall<'_>, name: &str) -> Result<Option<ValueKind>> {
    call.node
        .get_int(name)?
        .filter(|&code| code != 0)
        .map(|code| ValueKind::from_element_type(i32::try_from(code).unwrap_or(0)))
        .transpose()
}

/// Returns the scale and the zero point, per tensor or per axis, shaped to broadcast against the first input.
fn read_quantization_parameters(call: &OperatorCall<'_>) -> Result<(TracedValue, TracedValue)> {
    call.require_default_attribute("block_size", 0)?;
    let align_parameter = |parameter: &TracedValue| match parameter.require_constant("scale and zero point")? {
        [_] => parameter.reshape(Vec::new()),
        _ => align_to_axis(parameter, call.get_input(0)?, call.get_axis(1)?),
    };
    Ok((
        align_parameter(call.get_float_input(1)?)?,
        call.get_optional_input(2).map_or(Ok(TracedValue::from_scalar(0)), align_parameter)?,
    ))
}
