//! The class labels that a classifier declares for its scores.

use std::collections::HashMap;
use std::path::Path;

use prost::bytes::Bytes;

use super::proto::{GraphProto, NodeProto, TensorProto, data_type};
use crate::base::error::{InFile, Result};

/// Returns the label of each score of the model at `path`, or an empty list if the model declares none.
pub(crate) fn read_class_labels(path: &Path) -> Result<Vec<String>> {
    let graph = super::file::read_model(path).in_file(path)?.0.graph.unwrap_or_default();
    // The last classifier of a pipeline gives the model's scores.
    Ok(graph
        .node
        .iter()
        .rev()
        .find_map(find_labels_in_attributes)
        .or_else(|| find_lookup_table(&graph))
        .unwrap_or_default())
}

/// Returns the labels in the attributes of a ZipMap or an `ai.onnx.ml` classifier.
fn find_labels_in_attributes(node: &NodeProto) -> Option<Vec<String>> {
    let labels = node.attribute.iter().map(|attribute| match &*attribute.name {
        "classlabels_ints" | "classlabels_int64s" => format_values(attribute.ints.iter()),
        "classlabels_strings" => decode_strings(&attribute.strings),
        _ => Vec::new(),
    });
    labels.into_iter().find(|labels| !labels.is_empty())
}

/// Returns the labels in a constant that an ArgMax indexes, as skl2onnx emits for MLPClassifier.
fn find_lookup_table(graph: &GraphProto) -> Option<Vec<String>> {
    let producers: HashMap<&String, &NodeProto> =
        graph.node.iter().filter_map(|node| Some((node.output.first()?, node))).collect();
    let is_argmax_result = |name: &String| {
        let chain = std::iter::successors(producers.get(name), |node| producers.get(node.input.first()?));
        let mut operators = chain.take(8).map(|node| &*node.op_type);
        operators.find(|operator| !["Cast", "Identity", "Reshape", "Flatten", "Squeeze"].contains(operator))
            == Some("ArgMax")
    };
    graph.node.iter().rev().find_map(|node| match (&*node.op_type, &node.input[..]) {
        ("ArrayFeatureExtractor" | "Gather", [table, index]) if is_argmax_result(index) => {
            let initializer = graph.initializer.iter().find(|tensor| tensor.name == *table);
            decode_tensor(initializer.or_else(|| producers.get(table)?.get_tensor("value").ok()?)?)
        }
        _ => None,
    })
}

/// Returns the elements of a one-dimensional `tensor` as labels.
fn decode_tensor(tensor: &TensorProto) -> Option<Vec<String>> {
    let raw_data = &tensor.raw_data;
    let labels = match tensor.data_type {
        _ if tensor.dims.iter().filter(|&&size| size != 1).count() != 1 => return None,
        data_type::INT64 if raw_data.is_empty() => format_values(tensor.int64_data.iter()),
        data_type::INT64 => format_values(raw_data.as_chunks().0.iter().copied().map(i64::from_le_bytes)),
        data_type::INT32 if raw_data.is_empty() => format_values(tensor.int32_data.iter()),
        data_type::INT32 => format_values(raw_data.as_chunks().0.iter().copied().map(i32::from_le_bytes)),
        data_type::FLOAT if raw_data.is_empty() => format_values(tensor.float_data.iter()),
        data_type::FLOAT => format_values(raw_data.as_chunks().0.iter().copied().map(f32::from_le_bytes)),
        _ => decode_strings(&tensor.string_data),
    };
    (!labels.is_empty()).then_some(labels)
}

fn format_values(values: impl Iterator<Item: ToString>) -> Vec<String> {
    values.map(|value| value.to_string()).collect()
}

fn decode_strings(strings: &[Bytes]) -> Vec<String> {
    format_values(strings.iter().map(|bytes| String::from_utf8_lossy(bytes)))
}
