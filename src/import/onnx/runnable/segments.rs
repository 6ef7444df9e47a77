//! Splits a graph into models of bounded size.
//!
//! rten plans a run by recursion over a graph's depth, and in time that is quadratic in its outputs.

use std::collections::{BTreeSet, HashMap, HashSet};

use prost::Message;

use super::super::proto::{GraphProto, ModelProto, NodeProto, Opset, TensorProto, ValueInfo};

/// The maximum number of nodes in a segment, excluding Constant nodes, which are copied into each that reads them.
const MAX_SEGMENT_NODES: usize = 512;

/// An ONNX model that computes some tensors from the model's input and earlier segments' outputs.
#[derive(Debug)]
pub(crate) struct ModelSegment {
    /// The encoded model.
    pub(crate) bytes: Vec<u8>,
    /// The names of the inputs, in the encoded model's order.
    pub(crate) input_names: Vec<String>,
    /// The names of the outputs, in the encoded model's order.
    pub(crate) output_names: Vec<String>,
    /// The inputs that are neither read by a later segment nor requested.
    pub(crate) released_names: Vec<String>,
}

/// Splits `nodes`, which are in execution order, into segments that together output `requested_names`.
pub(crate) fn split_into_segments(
    mut nodes: Vec<NodeProto>,
    initializers: &HashMap<String, TensorProto>,
    requested_names: &[String],
    opset: i64,
) -> Vec<ModelSegment> {
    // rten has one namespace for nodes and tensors.
    nodes.iter_mut().for_each(|node| node.name.clear());
    let (constants, nodes): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.op_type == "Constant");
    let constants: HashMap<_, _> =
        constants.into_iter().filter_map(|node| Some((node.output.first()?, node))).collect();

    let mut live_names: HashSet<&String> = requested_names.iter().collect();
    let mut segments = Vec::new();
    for chunk in nodes.chunks(MAX_SEGMENT_NODES).rev() {
        let written_names: BTreeSet<_> = chunk.iter().flat_map(|node| &node.output).collect();
        let read_names: BTreeSet<_> =
            chunk.iter().flat_map(|node| &node.input).filter(|name| !name.is_empty()).collect();
        let output_names: Vec<_> =
            written_names.iter().filter(|name| live_names.contains(**name)).map(|&name| name.clone()).collect();
        let (mut graph, mut input_names, mut released_names) = (GraphProto::default(), Vec::new(), Vec::new());
        for &name in read_names.difference(&written_names) {
            if let Some(&node) = constants.get(name) {
                graph.node.push(node.clone());
            } else if let Some(tensor) = initializers.get(name) {
                graph.initializer.push(tensor.clone());
            } else {
                input_names.push(name.clone());
                released_names.extend(live_names.insert(name).then(|| name.clone()));
            }
        }
        graph.node.extend(chunk.iter().map(|&node| node.clone()));
        let to_value_info = |name: &String| ValueInfo { name: name.clone(), value_type: None };
        graph.input = input_names.iter().map(to_value_info).collect();
        graph.output = output_names.iter().map(to_value_info).collect();
        let opset_import = vec![Opset { domain: String::new(), version: opset }];
        let model = ModelProto { ir_version: 8, opset_import, graph: Some(graph), ..ModelProto::default() };
        segments.push(ModelSegment { bytes: model.encode_to_vec(), input_names, output_names, released_names });
    }
    segments.reverse();
    segments
}
