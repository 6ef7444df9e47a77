//! Lowers reductions, softmax and normalisation.

use super::{OperatorCall, TracedValue, Tracer, align_to_axis, apply_unidirectional_binary, resolve_distinct_axes};
use crate::base::error::{Error, Result, ensure};
use crate::ir::{Binary, Digital, Reduction, Unary};

/// Reduces `x` with `op`, following the `axes` and `keepdims` of `call`.
pub(crate) fn lower_reduction(
    tracer: &mut Tracer,
    call: &OperatorCall<'_>,
    op: Reduction,
    x: &TracedValue,
) -> Result<TracedValue> {
    let axes = get_reduced_axes(call)?;
    let reduced_value = tracer.apply_reduction(op, x, &axes)?;
    if call.node.get_int("keepdims")? != Some(0) {
        return Ok(reduced_value);
    }
    reduced_value.reshape((0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.dims[axis]).collect())
}

pub(crate) fn lower_reduce_l1(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let magnitudes = tracer.apply_unary(Unary::Abs, call.get_float_input(0)?)?;
    lower_reduction(tracer, call, Reduction::Sum, &magnitudes)
}

pub(crate) fn lower_reduce_sum_square(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let squares = tracer.apply_binary(Binary::Mul, call.get_float_input(0)?, call.get_float_input(0)?)?;
    lower_reduction(tracer, call, Reduction::Sum, &squares)
}

pub(crate) fn lower_reduce_log_sum_exp(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (maximum, exponentials) =
        compute_shifted_exponentials(tracer, call.get_float_input(0)?, &get_reduced_axes(call)?)?;
    let sums = lower_reduction(tracer, call, Reduction::Sum, &exponentials)?;
    let logs = tracer.apply_unary(Unary::Log, &sums)?;
    tracer.apply_binary(Binary::Add, &logs, &maximum.reshape(logs.dims.clone())?)
}

/// Lowers Softmax or LogSoftmax. Before opset 13, it normalises over all the axes from `axis` on.
pub(crate) fn lower_softmax(tracer: &mut Tracer, call: &OperatorCall<'_>, is_log: bool) -> Result<TracedValue> {
    let (x, is_before_opset_13) = (call.get_float_input(0)?, call.opset < 13);
    let axis = call.get_axis(if is_before_opset_13 { 1 } else { -1 })?;
    let rows = if is_before_opset_13 { x.merge_axes_from(axis)? } else { x.clone() };
    let result = if rows.as_constant().is_none() {
        tracer.apply_along_axis(&rows, axis, rows.dims[axis], |axis| Digital::Softmax { axis, log: is_log })?
    } else {
        let (_, exponentials) = compute_shifted_exponentials(tracer, &rows, &[axis])?;
        let sums = tracer.apply_reduction(Reduction::Sum, &exponentials, &[axis])?;
        let probabilities = tracer.apply_binary(Binary::Div, &exponentials, &sums)?;
        if is_log { tracer.apply_unary(Unary::Log, &probabilities)? } else { probabilities }
    };
    result.reshape(x.dims.clone())
}

pub(crate) fn lower_batch_norm(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    if call.node.get_flag("training_mode")? || call.node.output.iter().skip(1).any(|name| !name.is_empty()) {
        return Err(build_training_mode_error());
    }
    call.require_default_attribute("spatial", 1)?;
    let x = call.get_float_input(0)?;
    let [scale, bias, mean, variance] =
        [1, 2, 3, 4].map(|input_index| align_to_axis(call.get_float_input(input_index)?, x, x.resolve_axis(1)?));
    let deviation = compute_stabilized_sqrt(tracer, call, &variance?)?;
    let gain = tracer.apply_binary(Binary::Div, &scale?, &deviation)?;
    let is_finite = gain.require_constant("parameters")?.iter().all(|gain| gain.is_finite());
    ensure!(is_finite, "the variance plus epsilon is not positive, so the scale is not finite");
    let scaled_mean = tracer.apply_binary(Binary::Mul, &mean?, &gain)?;
    let shift = tracer.apply_binary(Binary::Sub, &bias?, &scaled_mean)?;
    apply_affine(tracer, x, &gain, Some(&shift))
}

pub(crate) fn lower_instance_norm(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let x = call.get_float_input(0)?;
    let standardized_value = standardize_input(tracer, call, x.resolve_axis(2)?)?;
    apply_affine(
        tracer,
        &standardized_value,
        &align_to_axis(call.get_float_input(1)?, x, 1)?,
        Some(&align_to_axis(call.get_float_input(2)?, x, 1)?),
    )
}

pub(crate) fn lower_layer_norm(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let standardized_value = standardize_input(tracer, call, call.get_axis(-1)?)?;
    apply_affine(tracer, &standardized_value, call.get_float_input(1)?, call.get_optional_float_input(2)?)
}

pub(crate) fn lower_rms_norm(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let x = call.get_float_input(0)?;
    let squares = tracer.apply_binary(Binary::Mul, x, x)?;
    let mean_square =
        tracer.apply_reduction(Reduction::Mean, &squares, &(call.get_axis(-1)?..x.rank()).collect::<Vec<_>>())?;
    let rms = compute_stabilized_sqrt(tracer, call, &mean_square)?;
    let scaled_value = tracer.apply_binary(Binary::Div, x, &rms)?;
    apply_affine(tracer, &scaled_value, call.get_float_input(1)?, None)
}

pub(crate) fn lower_dropout(_: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    match call.get_optional_input(2).map(|training| training.require_constant_scalar("training mode")).transpose()? {
        None | Some(0.0) => call.get_input(0).cloned(),
        Some(_) => Err(build_training_mode_error()),
    }
}

fn build_training_mode_error() -> Error {
    Error::new("the node is in training mode").hint("export the model for inference, as after PyTorch's `model.eval()`")
}

fn get_reduced_axes(call: &OperatorCall<'_>) -> Result<Vec<usize>> {
    let rank = call.get_input(0)?.rank();
    let axes = resolve_distinct_axes(&call.get_int_list("axes", 1)?.unwrap_or_default(), rank)?;
    Ok(if axes.is_empty() && !call.node.get_flag("noop_with_empty_axes")? { (0..rank).collect() } else { axes })
}

/// Returns the maximum of `x` along `axes`, and e^(x − maximum), which cannot overflow.
fn compute_shifted_exponentials(
    tracer: &mut Tracer,
    x: &TracedValue,
    axes: &[usize],
) -> Result<(TracedValue, TracedValue)> {
    let maximum = tracer.apply_reduction(Reduction::Max, x, axes)?;
    let shifted_value = tracer.apply_binary(Binary::Sub, x, &maximum)?;
    Ok((maximum, tracer.apply_unary(Unary::Exp, &shifted_value)?))
}

/// Standardises the first input over all the axes from `first_axis` on.
fn standardize_input(tracer: &mut Tracer, call: &OperatorCall<'_>, first_axis: usize) -> Result<TracedValue> {
    let (x, epsilon) = (call.get_float_input(0)?, call.get_float_attribute("epsilon", 1e-5)?);
    let rows = x.merge_axes_from(first_axis)?;
    tracer
        .apply_along_axis(&rows, first_axis, rows.dims[first_axis], |axis| Digital::Standardize { axis, epsilon })?
        .reshape(x.dims.clone())
}

/// Returns √(x + epsilon), with the `epsilon` attribute of `call`.
fn compute_stabilized_sqrt(tracer: &mut Tracer, call: &OperatorCall<'_>, x: &TracedValue) -> Result<TracedValue> {
    let stabilized_value =
        tracer.apply_binary(Binary::Add, x, &TracedValue::from_scalar(call.get_float_attribute("epsilon", 1e-5)?))?;
    tracer.apply_unary(Unary::Sqrt, &stabilized_value)
}

/// Returns x · gain + shift.
fn apply_affine(
    tracer: &mut Tracer,
    x: &TracedValue,
    gain: &TracedValue,
    shift: Option<&TracedValue>,
) -> Result<TracedValue> {
    let scaled_value = apply_unidirectional_binary(tracer, Binary::Mul, x, gain)?;
    shift.map_or(Ok(scaled_value.clone()), |shift| {
        apply_unidirectional_binary(tracer, Binary::Add, &scaled_value, shift)
    })
}
