//! Lowers the ops whose results do not depend on the input's values.

use super::super::value::parse_shape;
use super::{OperatorCall, TracedValue, Tracer, ValueKind, get_signed_input};
use crate::base::error::{Result, bail, ensure};
use crate::ir::count_elements;

pub(crate) fn lower_constant(_: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let node = call.node;
    ensure!(node.attribute.len() == 1, "the node must have exactly one value");
    let build_vector = |kind, values: Vec<f64>| TracedValue::from_constant(vec![values.len()], kind, values);
    Ok(if let Some(tensor) = node.get_tensor("value")? {
        TracedValue::from_tensor(tensor)?
    } else if let Some(value) = node.get_float("value_float")? {
        TracedValue::from_scalar(value)
    } else if let Some(value) = node.get_int("value_int")? {
        TracedValue::from_scalar(value as f64).with_kind(ValueKind::Int)
    } else if let Some(values) = node.get_floats("value_floats")? {
        build_vector(ValueKind::Float, values.iter().map(|&value| value.into()).collect())
    } else if let Some(values) = node.get_ints("value_ints")? {
        build_vector(ValueKind::Int, values.iter().map(|&value| value as f64).collect())
    } else {
        bail!("the node's value is empty")
    })
}

pub(crate) fn lower_constant_of_shape(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let dims = parse_shape(&call.get_required_int_list("shape", 0)?)?;
    let fill = call.node.get_tensor("value")?.map_or(Ok(TracedValue::from_scalar(0)), TracedValue::from_tensor)?;
    tracer.consume_budget(&dims)?;
    let values = vec![fill.require_constant_scalar("value")?; count_elements(&dims)];
    Ok(TracedValue::from_constant(dims, fill.kind, values))
}

pub(crate) fn lower_range(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (inputs, kind) = (call.get_same_kind_inputs(0)?, get_signed_input(call)?.kind);
    let (start, limit) = (inputs[0].require_constant_scalar("start")?, inputs[1].require_constant_scalar("limit")?);
    let delta = inputs[2].require_constant_scalar("delta")?;
    ensure!(delta != 0.0, "the delta is zero");
    let value_count = (((limit - start) / delta) as f32).ceil() as usize;
    tracer.consume_budget(&[value_count])?;
    Ok(TracedValue::from_constant(
        vec![value_count],
        kind,
        (0..value_count).map(|index| start + index as f64 * delta).collect(),
    ))
}

pub(crate) fn lower_shape(_: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let dims = &call.get_input(0)?.dims;
    let rank = dims.len() as i64;
    let clamp_axis = |index: i64| (if index < 0 { index + rank } else { index }).clamp(0, rank) as usize;
    let (start, end) =
        (clamp_axis(call.node.get_int("start")?.unwrap_or(0)), clamp_axis(call.node.get_int("end")?.unwrap_or(rank)));
    let values: Vec<_> = dims[start.min(end)..end].iter().map(|&size| size as f64).collect();
    Ok(TracedValue::from_constant(vec![values.len()], ValueKind::Int, values))
}

pub(crate) fn lower_size(_: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    Ok(TracedValue::from_scalar(count_elements(&call.get_input(0)?.dims) as f64).with_kind(ValueKind::Int))
}
