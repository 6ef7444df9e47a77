//! Rewrites the nodes for which rten deviates from the ONNX specification.

use super::super::program::FlatModel;
use super::super::proto::{Attribute, NodeProto, data_type};
use super::super::steps::ExpansionBuilder;
use super::super::trace::ModelTrace;
use super::windows;
use crate::base::error::Result;

/// The spacing of subnormal float16 values, 2⁻²⁴.
const FLOAT16_SUBNORMAL_STEP: f32 = 1.0 / 16_777_216.0;

/// Emits an equivalent of `node` that rten runs correctly, or nothing if `node` needs no rewrite.
/// Tracing has accepted the node, so its required inputs are present.
pub(crate) fn adapt_for_rten(
    builder: &mut ExpansionBuilder<'_>,
    node: &NodeProto,
    program: &FlatModel,
    trace: &ModelTrace,
) -> Result<()> {
    let output_type = node.output.first().and_then(|name| program.types.get(name)).unwrap_or_default();
    let inputs: Vec<&str> = node.input.iter().map(String::as_str).collect();
    let (op, has_input) = (&*node.op_type, |index: usize| inputs.get(index).is_some_and(|name| !name.is_empty()));
    match op {
        "Dropout" => builder.emit_op("Identity", &inputs[..1], []),
        "Softmax" | "LogSoftmax" if program.opset < 13 => {
            let rows =
                builder.emit_op("Flatten", &inputs, [Attribute::from_int("axis", node.get_int("axis")?.unwrap_or(1))]);
            let (result, shape) = (builder.emit_op(op, &[&rows], []), builder.emit_op("Shape", &inputs, []));
            builder.emit_op("Reshape", &[&result, &shape], [])
        }
        // rten's Softplus overflows where e^x does, so use relu(x) + softplus(−|x|).
        "Softplus" => {
            let magnitude = builder.emit_op("Abs", &inputs, []);
            let negated_magnitude = builder.emit_op("Neg", &[&magnitude], []);
            let (nonlinear_term, linear_term) =
                (builder.emit_op(op, &[&negated_magnitude], []), builder.emit_op("Relu", &inputs, []));
            builder.emit_op("Add", &[&nonlinear_term, &linear_term], [])
        }
        // rten's Sign returns 1 for 0.
        "Sign" => {
            let (sign, magnitude) = (builder.emit_op(op, &inputs, []), builder.emit_op("Abs", &inputs, []));
            let zero = builder.emit_op("Sub", &[&magnitude, &magnitude], []);
            let is_zero = builder.emit_op("Equal", &[&magnitude, &zero], []);
            builder.emit_op("Where", &[&is_zero, &zero, &sign], [])
        }
        // rten's cast to bool keeps any integer, without normalising it to 0 or 1.
        "Cast" if node.get_int("to")? == Some(data_type::BOOL.into()) => {
            let x = builder.cast_to_float(inputs[0]);
            let is_zero = builder.emit_with_constant("Equal", &x, &[0.0]);
            builder.emit_op("Not", &[&is_zero], [])
        }
        "Cast" | "CastLike" if matches!(output_type, data_type::FLOAT16 | data_type::BFLOAT16) => {
            let x = builder.cast_to_float(inputs[0]);
            round_to_16_bits(builder, &x, output_type)
        }
        "Pow" => {
            let exponent = builder.cast_to_float(inputs[1]);
            builder.emit_op(op, &[inputs[0], &exponent], [])
        }
        "Pad" if has_input(3) => {
            let rank = trace.dims[inputs[0]].len();
            let (pads, axes) = (
                builder.emit_reshape(inputs[1], &[2, -1]),
                builder.emit_op("Concat", &[inputs[3]; 2], [Attribute::from_int("axis", 0)]),
            );
            let (zeros, axes) = (builder.emit_ints(&vec![0; 2 * rank]), builder.emit_reshape(&axes, &[2, -1]));
            let zeros = builder.emit_reshape(&zeros, &[2, -1]);
            let full_pads =
                builder.emit_op("ScatterElements", &[&zeros, &axes, &pads], [Attribute::from_int("axis", 1)]);
            let full_pads = builder.emit_reshape(&full_pads, &[-1]);
            builder.emit_op(op, &[inputs[0], &full_pads, inputs[2]], node.attribute.clone())
        }
        "QuantizeLinear" => {
            let mut updated_node = node.clone();
            updated_node.set_attribute(Attribute::from_int("axis", node.get_int("axis")?.unwrap_or(1)));
            if !has_input(2) && !node.get_flag("output_dtype")? {
                updated_node.set_attribute(Attribute::from_int("output_dtype", data_type::UINT8.into()));
            }
            builder.emit_op(op, &inputs, updated_node.attribute)
        }
        "Conv" => windows::rewrite_conv(builder, &trace.dims[inputs[0]], &trace.dims[inputs[1]][2..])?,
        "MaxPool" | "AveragePool" => windows::rewrite_pool(builder, &trace.dims[inputs[0]])?,
        // This drops the outputs after the first, which nothing reads.
        _ if node.output.len() > 1 && op != "Split" => builder.emit_op(op, &inputs, node.attribute.clone()),
        _ => return Ok(()),
    };
    Ok(())
}

/// Rounds the `f32` tensor `x` to the 16-bit float type `element_type`, which rten does not support.
fn round_to_16_bits(builder: &mut ExpansionBuilder<'_>, x: &str, element_type: i32) -> String {
    // Veltkamp's splitting: with c = (2^s + 1)·x, c − (c − x) is x rounded to 24 − s significant bits.
    let dropped_bit_count = if element_type == data_type::FLOAT16 { 13 } else { 16 };
    let scaled_tensor = builder.emit_with_constant("Mul", x, &[((1 << dropped_bit_count) + 1) as f32]);
    let excess = builder.emit_op("Sub", &[&scaled_tensor, x], []);
    let mut rounded_tensor = builder.emit_op("Sub", &[&scaled_tensor, &excess], []);
    let magnitude = builder.emit_op("Abs", &[x], []);
    if element_type == data_type::FLOAT16 {
        let step_count = builder.emit_with_constant("Div", x, &[FLOAT16_SUBNORMAL_STEP]);
        let step_count = builder.emit_op("Round", &[&step_count], []);
        let subnormal = builder.emit_with_constant("Mul", &step_count, &[FLOAT16_SUBNORMAL_STEP]);
        let is_subnormal = builder.emit_with_constant("Less", &magnitude, &[1024.0 * FLOAT16_SUBNORMAL_STEP]);
        rounded_tensor = builder.emit_op("Where", &[&is_subnormal, &subnormal, &rounded_tensor], []);
    }
    // From `limit` on, float16 overflows to infinity. For bfloat16, the splitting itself would.
    let (limit, factor) = if element_type == data_type::FLOAT16 { (65520.0, f32::INFINITY) } else { (1e33, 1.0) };
    let (is_in_range, overflowed) =
        (builder.emit_with_constant("Less", &magnitude, &[limit]), builder.emit_with_constant("Mul", x, &[factor]));
    builder.emit_op("Where", &[&is_in_range, &rounded_tensor, &overflowed], [])
}
