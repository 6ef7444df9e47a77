//! Expands the ops that the ONNX specification defines by a formula into simpler ops. Only the importer uses this.

use super::proto::{Attribute, NodeProto};
use super::steps::{ExpansionBuilder, rewrite_nodes};
use crate::base::error::{Result, bail, ensure};

/// Marks the intermediate tensors of the importer's expansions.
const SEPARATOR: char = '#';

/// Replaces each composite node with its expansion.
pub(crate) fn expand_composite_ops(nodes: Vec<NodeProto>) -> Result<Vec<NodeProto>> {
    rewrite_nodes(nodes, SEPARATOR, expand_node)
}

impl ExpansionBuilder<'_> {
    /// Emits `x` divided by its `reduction` along `axis`, or by 1 where the reduction is zero.
    fn emit_normalization(&mut self, x: &str, reduction: &str, axis: i64) -> String {
        let norm = self.emit_op(reduction, &[x], [Attribute::from_ints("axes", [axis])]);
        let is_zero = self.emit_with_constant("Equal", &norm, &[0.0]);
        let one_if_zero = self.cast_to_float(&is_zero);
        let divisor = self.emit_op("Add", &[&norm, &one_if_zero], []);
        self.emit_op("Div", &[x, &divisor], [])
    }

    /// Emits the Gemm and the `post_transform` of a linear model with `output_count` scores.
    fn emit_linear_model(&mut self, x: &str, output_count: usize) -> Result<String> {
        let weights = self.node.get_floats("coefficients")?.unwrap_or_default();
        let is_divisible = !weights.is_empty() && weights.len().is_multiple_of(output_count);
        ensure!(is_divisible, "{} coefficients do not make {output_count} rows", weights.len());
        let input_count = weights.len() / output_count;
        let (x, weights) = (self.cast_to_float(x), self.emit_floats(&[output_count, input_count], weights));
        let bias = self.node.get_floats("intercepts")?.map(|bias| self.emit_floats(&[bias.len()], bias));
        let operands: Vec<&str> = [&*x, &*weights].into_iter().chain(bias.as_deref()).collect();
        let scores = self.emit_op("Gemm", &operands, [Attribute::from_int("transB", 1)]);
        Ok(match self.node.get_string("post_transform")?.unwrap_or("NONE") {
            "NONE" => scores,
            "LOGISTIC" if output_count > 1 => self.emit_op("Sigmoid", &[&scores], []),
            "SOFTMAX" if output_count > 1 => self.emit_op("Softmax", &[&scores], [Attribute::from_int("axis", 1)]),
            transform => bail!("post_transform {transform:?} of {output_count} scores is not supported"),
        })
    }
}

/// Emits the expansion of `node`, or nothing if it is not a composite op.
fn expand_node(builder: &mut ExpansionBuilder<'_>, node: &NodeProto) -> Result<()> {
    let get_input = |index: usize| node.input.get(index).map_or("", String::as_str);
    let (x, get_alpha) = (get_input(0), |default: f32| node.get_float("alpha").map(|alpha| alpha.unwrap_or(default)));
    match &*node.qualified_op_name() {
        "Selu" => {
            let elu = builder.emit_op("Elu", &[x], [Attribute::from_float("alpha", get_alpha(1.673_263_2)?)]);
            builder.emit_with_constant("Mul", &elu, &[node.get_float("gamma")?.unwrap_or(1.050_701)])
        }
        "Mish" => {
            let softplus = builder.emit_op("Softplus", &[x], []);
            let gate = builder.emit_op("Tanh", &[&softplus], []);
            builder.emit_op("Mul", &[x, &gate], [])
        }
        "ThresholdedRelu" => {
            let (is_above, zero) =
                (builder.emit_with_constant("Greater", x, &[get_alpha(1.0)?]), builder.emit_floats(&[], &[0.0]));
            builder.emit_op("Where", &[&is_above, x, &zero], [])
        }
        "LpNormalization" => {
            let p = node.get_int("p")?.unwrap_or(2);
            ensure!(p == 1 || p == 2, "p is {p}, not 1 or 2");
            builder.emit_normalization(x, &format!("ReduceL{p}"), node.get_int("axis")?.unwrap_or(-1))
        }
        "ai.onnx.ml.ZipMap" => builder.emit_op("Identity", &[x], []),
        "ai.onnx.ml.Scaler" => {
            let x = builder.cast_to_float(x);
            let centred_tensor = builder.emit_with_constant("Sub", &x, node.get_floats("offset")?.unwrap_or(&[0.0]));
            builder.emit_with_constant("Mul", &centred_tensor, node.get_floats("scale")?.unwrap_or(&[1.0]))
        }
        "ai.onnx.ml.Imputer" => {
            let Some(values) = node.get_floats("imputed_value_floats")? else {
                bail!("attribute `imputed_value_floats` is missing")
            };
            let is_present = match node.get_float("replaced_value_float")?.unwrap_or(0.0) {
                missing_marker if missing_marker.is_nan() => builder.emit_op("Equal", &[x, x], []),
                missing_marker => {
                    let is_missing = builder.emit_with_constant("Equal", x, &[missing_marker]);
                    builder.emit_op("Not", &[&is_missing], [])
                }
            };
            let values = builder.emit_floats(&[values.len()], values);
            builder.emit_op("Where", &[&is_present, x, &values], [])
        }
        "ai.onnx.ml.Normalizer" => {
            let reduction = match node.get_string("norm")?.unwrap_or("MAX") {
                "MAX" => "ReduceMax",
                "L1" => "ReduceL1",
                "L2" => "ReduceL2",
                norm => bail!("norm {norm:?} is not MAX, L1 or L2"),
            };
            let x = builder.cast_to_float(x);
            builder.emit_normalization(&x, reduction, -1)
        }
        "ai.onnx.ml.ArrayFeatureExtractor" => {
            let indices = builder.emit_reshape(get_input(1), &[-1]);
            builder.emit_op("Gather", &[x, &indices], [Attribute::from_int("axis", -1)])
        }
        "ai.onnx.ml.LinearRegressor" => {
            builder.emit_linear_model(x, usize::try_from(node.get_int("targets")?.unwrap_or(1)).unwrap_or(0))?
        }
        "ai.onnx.ml.LinearClassifier" => {
            let class_count = node.get_floats("intercepts")?.unwrap_or_default().len();
            ensure!(
                class_count > 1,
                "only a classifier with coefficients and an intercept for each class is supported"
            );
            builder.emit_linear_model(x, class_count)?
        }
        _ => return Ok(()),
    };
    Ok(())
}
