//! Selects the outputs that a design computes: all except a classifier's label, which follows from its scores.

use std::collections::{HashMap, HashSet};

use super::proto::{NodeProto, ValueInfo};
use super::value::ValueKind;
use crate::base::error::{Result, ensure};

/// The maximum number of nodes between a label output and the op that selects the class.
const MAX_LABEL_CHAIN_LENGTH: usize = 16;

/// The node that writes each tensor.
type Producers<'a> = HashMap<&'a String, &'a NodeProto>;

/// Returns the names of the `outputs` that are not labels.
/// A non-float output is a label only if it is the top class of scores that a float output also derives from.
pub(crate) fn select_outputs(outputs: &[ValueInfo], nodes: &[NodeProto]) -> Result<Vec<String>> {
    ensure!(!outputs.is_empty(), "the model has no output");
    let is_float = |output: &&ValueInfo| {
        output.tensor_type().is_none_or(|tensor| {
            tensor.elem_type == 0 || ValueKind::from_element_type(tensor.elem_type) == Ok(ValueKind::Float)
        })
    };
    let producers: Producers<'_> =
        nodes.iter().flat_map(|node| node.output.iter().map(move |name| (name, node))).collect();
    let scores = collect_scores(outputs.iter().filter(is_float).map(|output| &output.name).collect(), &producers);
    let is_computed = |output: &&ValueInfo| is_float(output) || !is_label(&output.name, &scores, &producers);
    Ok(outputs.iter().filter(is_computed).map(|output| output.name.clone()).collect())
}

/// Returns the tensors in `pending` and their ancestors, back to the results of the last layers.
fn collect_scores<'a>(mut pending: Vec<&'a String>, producers: &Producers<'a>) -> HashSet<&'a String> {
    let is_layer = |node: &NodeProto| {
        matches!(&*node.op_type, "Gemm" | "MatMul" | "Einsum" | "Conv" | "LinearClassifier" | "LinearRegressor")
    };
    let mut scores = HashSet::new();
    while let Some(name) = pending.pop() {
        if scores.insert(name) {
            pending.extend(producers.get(name).filter(|node| !is_layer(node)).into_iter().flat_map(|node| &node.input));
        }
    }
    scores
}

/// Returns whether the tensor `name` is the top class of one of `scores`, or the label of that class.
fn is_label<'a>(mut name: &'a String, scores: &HashSet<&String>, producers: &Producers<'a>) -> bool {
    let mut is_ranked = false;
    for _ in 0..MAX_LABEL_CHAIN_LENGTH {
        if is_ranked && scores.contains(name) {
            return true;
        }
        let Some(node) = producers.get(name) else { break };
        let operand_index = match &*node.op_type {
            op if op.ends_with("Classifier") => return node.output.get(1).is_some_and(|name| scores.contains(name)),
            "ArgMax" | "TopK" if !is_ranked => {
                is_ranked = true;
                0
            }
            // These look a class's index up in a table of labels.
            "ArrayFeatureExtractor" | "Gather" if !is_ranked => 1,
            "LabelEncoder" | "CategoryMapper" if !is_ranked => 0,
            "Softmax" | "LogSoftmax" | "Sigmoid" if is_ranked => 0,
            "Identity" | "Cast" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => 0,
            _ => break,
        };
        let Some(operand) = node.input.get(operand_index) else { break };
        name = operand;
    }
    false
}
