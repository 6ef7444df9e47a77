//! The ops that rten lacks, transcribed from the formulas in the ONNX operator documentation.
//!
//! The importer lowers the same ops by other code and, where there is a choice, by another formula.

use super::super::proto::{Attribute, NodeProto};
use super::super::steps::ExpansionBuilder;
use crate::base::error::{Result, bail};

/// Emits the definition of `node`, or nothing if rten implements its op.
/// The importer has accepted the node, so its inputs and attributes are well formed.
pub(crate) fn expand_definition(builder: &mut ExpansionBuilder<'_>, node: &NodeProto) -> Result<()> {
    let Some(x) = node.input.first() else { return Ok(()) };
    let get_parameter = |name: &str, default: f32| node.get_float(name).map(|value| value.unwrap_or(default));
    match &*node.qualified_op_name() {
        // gamma · (alpha · e^x − alpha) for x ≤ 0, and gamma · x for x > 0
        "Selu" => {
            let (alpha, gamma) = (get_parameter("alpha", 1.673_263_2)?, get_parameter("gamma", 1.050_701)?);
            let exponential_branch = scale_exp_minus_one(builder, x, alpha);
            let is_positive = builder.emit_with_constant("Greater", x, &[0.0]);
            let unscaled_tensor = builder.emit_op("Where", &[&is_positive, x, &exponential_branch], []);
            builder.emit_with_constant("Mul", &unscaled_tensor, &[gamma])
        }
        // max(0, x) + min(0, alpha · (e^(x / alpha) − 1)).
        // The specification's function body, alpha · Elu(x / alpha), equals this only for alpha > 0.
        "Celu" => {
            let alpha = get_parameter("alpha", 1.0)?;
            let exponent = builder.emit_with_constant("Div", x, &[alpha]);
            builder.export_as_step(&exponent, 1);
            let exponential_branch = scale_exp_minus_one(builder, &exponent, alpha);
            let (positive, negative) = (
                builder.emit_with_constant("Max", x, &[0.0]),
                builder.emit_with_constant("Min", &exponential_branch, &[0.0]),
            );
            builder.emit_op("Add", &[&positive, &negative], [])
        }
        // x · tanh(softplus(x))
        "Mish" => {
            let gate = ["Softplus", "Tanh"].iter().fold(x.clone(), |value, op| builder.emit_op(op, &[&value], []));
            builder.emit_op("Mul", &[&gate, x], [])
        }
        // x for x > alpha, and otherwise 0
        "ThresholdedRelu" => {
            let is_below_threshold = builder.emit_with_constant("LessOrEqual", x, &[get_parameter("alpha", 1.0)?]);
            let zero = builder.emit_floats(&[], &[0.0]);
            builder.emit_op("Where", &[&is_below_threshold, &zero, x], [])
        }
        "LpNormalization" => {
            let norm = if node.get_int("p")? == Some(1) { "L1" } else { "L2" };
            divide_by_norm(builder, x, norm, node.get_int("axis")?.unwrap_or(-1))
        }
        "ai.onnx.ml.Normalizer" => {
            let x = builder.cast_to_float(x);
            divide_by_norm(builder, &x, node.get_string("norm")?.unwrap_or("MAX"), -1)
        }
        "ai.onnx.ml.ZipMap" => builder.emit_op("Identity", &[x], []),
        // (x − offset) · scale
        "ai.onnx.ml.Scaler" => {
            let mut value = builder.cast_to_float(x);
            if let Some(offset) = node.get_floats("offset")? {
                value = builder.emit_with_constant("Sub", &value, offset);
            }
            builder.export_as_step(&value, 2);
            builder.emit_with_constant("Mul", &value, node.get_floats("scale")?.unwrap_or(&[1.0]))
        }
        "ai.onnx.ml.Imputer" => {
            let is_missing = match get_parameter("replaced_value_float", 0.0)? {
                marker if marker.is_nan() => builder.emit_op("IsNaN", &[x], []),
                marker => builder.emit_with_constant("Equal", x, &[marker]),
            };
            let replacements = node.get_floats("imputed_value_floats")?.unwrap_or_default();
            let replacements = builder.emit_floats(&[replacements.len()], replacements);
            builder.emit_op("Where", &[&is_missing, &replacements, x], [])
        }
        "ai.onnx.ml.ArrayFeatureExtractor" => {
            let columns = builder.emit_reshape(&node.input[1], &[-1]);
            builder.emit_op("Gather", &[x, &columns], [Attribute::from_int("axis", -1)])
        }
        "ai.onnx.ml.LinearRegressor" => expand_linear_model(builder, x, node.get_int("targets")?.unwrap_or(1))?,
        "ai.onnx.ml.LinearClassifier" => {
            expand_linear_model(builder, x, node.get_floats("intercepts")?.unwrap_or_default().len() as i64)?
        }
        _ => return Ok(()),
    };
    Ok(())
}

/// Emits alpha · (e^x − 1) as alpha · tanh(x / 2) · (e^x + 1), which avoids cancellation near 0.
fn scale_exp_minus_one(builder: &mut ExpansionBuilder<'_>, x: &str, alpha: f32) -> String {
    let (half_x, exponential) = (builder.emit_with_constant("Mul", x, &[0.5]), builder.emit_op("Exp", &[x], []));
    let (tanh, sum) =
        (builder.emit_op("Tanh", &[&half_x], []), builder.emit_with_constant("Add", &exponential, &[1.0]));
    let product = builder.emit_op("Mul", &[&tanh, &sum], []);
    builder.emit_with_constant("Mul", &product, &[alpha])
}

/// Emits `x` divided by its `norm` (`L1`, `L2` or `MAX`) along `axis`. A vector whose norm is zero is unchanged.
fn divide_by_norm(builder: &mut ExpansionBuilder<'_>, x: &str, norm: &str, axis: i64) -> String {
    let build_axes_attribute = || [Attribute::from_ints("axes", [axis])];
    let divisor = match norm {
        "L1" => {
            let magnitudes = builder.emit_op("Abs", &[x], []);
            builder.emit_op("ReduceSum", &[&magnitudes], build_axes_attribute())
        }
        "L2" => {
            let sum = builder.emit_op("ReduceSumSquare", &[x], build_axes_attribute());
            builder.emit_op("Sqrt", &[&sum], [])
        }
        _ => builder.emit_op("ReduceMax", &[x], build_axes_attribute()),
    };
    let (is_zero, quotient) =
        (builder.emit_with_constant("Equal", &divisor, &[0.0]), builder.emit_op("Div", &[x, &divisor], []));
    builder.emit_op("Where", &[&is_zero, x, &quotient], [])
}

/// Emits a linear model. The coefficients of each of the `score_count` scores are contiguous.
fn expand_linear_model(builder: &mut ExpansionBuilder<'_>, x: &str, score_count: i64) -> Result<String> {
    let node = builder.node;
    let coefficients = node.get_floats("coefficients")?.unwrap_or_default();
    let coefficients = builder.emit_floats(&[coefficients.len()], coefficients);
    let rows = builder.emit_reshape(&coefficients, &[score_count, -1]);
    let (x, columns) = (builder.cast_to_float(x), builder.emit_op("Transpose", &[&rows], []));
    let mut scores = builder.emit_op("MatMul", &[&x, &columns], []);
    let intercepts = node.get_floats("intercepts")?;
    if let Some(intercepts) = intercepts {
        scores = builder.emit_with_constant("Add", &scores, intercepts);
    }
    builder.export_as_step(&scores, 2 + usize::from(intercepts.is_some()));
    Ok(match node.get_string("post_transform")?.unwrap_or("NONE") {
        "NONE" => builder.emit_op("Identity", &[&scores], []),
        "LOGISTIC" => builder.emit_op("Sigmoid", &[&scores], []),
        "SOFTMAX" => builder.emit_op("Softmax", &[&scores], [Attribute::from_int("axis", -1)]),
        transform => bail!("the reference has no definition of post_transform {transform:?}"),
    })
}
