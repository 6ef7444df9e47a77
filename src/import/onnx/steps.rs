//! A builder of the nodes that replace one node. It is independent of any op's semantics.

use super::proto::{Attribute, NodeProto, TensorProto, data_type};
use crate::base::error::Result;

/// Builds the nodes that replace `node`. They keep its name.
pub(crate) struct ExpansionBuilder<'a> {
    pub(crate) node: &'a NodeProto,
    separator: char,
    emitted_nodes: Vec<NodeProto>,
}

/// Replaces each of `nodes` with the nodes that `rule` emits for it, if any. The last of those gives the result.
/// `separator` is part of each intermediate tensor's name, which keeps different rewrites' names distinct.
pub(crate) fn rewrite_nodes(
    nodes: Vec<NodeProto>,
    separator: char,
    rule: impl Fn(&mut ExpansionBuilder<'_>, &NodeProto) -> Result<()>,
) -> Result<Vec<NodeProto>> {
    let mut rewritten = Vec::with_capacity(nodes.len());
    for node in nodes {
        let mut builder = ExpansionBuilder { node: &node, separator, emitted_nodes: Vec::new() };
        rule(&mut builder, &node).map_err(|error| error.at(node.format_location()))?;
        let (result_name, mut replacements) = (builder.result_name().to_owned(), builder.emitted_nodes);
        match replacements.last_mut() {
            Some(last) => last.output = vec![result_name],
            None => replacements.push(node),
        }
        rewritten.append(&mut replacements);
    }
    Ok(rewritten)
}

impl ExpansionBuilder<'_> {
    /// Emits a node, and returns the name of its output.
    pub(crate) fn emit_op(&mut self, op: &str, inputs: &[&str], attributes: impl Into<Vec<Attribute>>) -> String {
        let output =
            format!("{}{}{}{}", self.result_name(), self.separator, self.node.op_type, self.emitted_nodes.len());
        self.emitted_nodes
            .push(NodeProto { name: self.node.name.clone(), ..NodeProto::new(op, inputs, &output, attributes.into()) });
        output
    }

    /// Also exposes `value` under the name that the importer's expansion gives to its step `step_index`.
    /// A design stores that name if a layer's error is measured there.
    pub(crate) fn export_as_step(&mut self, value: &str, step_index: usize) {
        let name = format!("{}#{}{step_index}", self.result_name(), self.node.op_type);
        self.emitted_nodes.push(NodeProto::new("Identity", &[value], &name, Vec::new()));
    }

    /// Emits a float constant of shape `dims`.
    pub(crate) fn emit_floats(&mut self, dims: &[usize], values: &[f32]) -> String {
        let dims = dims.iter().map(|&size| size as i64).collect();
        self.emit_constant(TensorProto {
            dims,
            data_type: data_type::FLOAT,
            float_data: values.to_vec(),
            ..TensorProto::default()
        })
    }

    /// Emits a constant vector of int64.
    pub(crate) fn emit_ints(&mut self, values: &[i64]) -> String {
        let (dims, int64_data) = (vec![values.len() as i64], values.to_vec());
        self.emit_constant(TensorProto { dims, data_type: data_type::INT64, int64_data, ..TensorProto::default() })
    }

    pub(crate) fn emit_reshape(&mut self, x: &str, shape: &[i64]) -> String {
        let shape = self.emit_ints(shape);
        self.emit_op("Reshape", &[x, &shape], [])
    }

    pub(crate) fn cast_to_float(&mut self, x: &str) -> String {
        self.emit_op("Cast", &[x], [Attribute::from_int("to", data_type::FLOAT.into())])
    }

    /// Emits the binary `op` of `x` and the constant `values`, a scalar or a vector along the last axis.
    pub(crate) fn emit_with_constant(&mut self, op: &str, x: &str, values: &[f32]) -> String {
        let dims = if values.len() == 1 { &[][..] } else { &[values.len()] };
        let constant = self.emit_floats(dims, values);
        self.emit_op(op, &[x, &constant], [])
    }

    fn emit_constant(&mut self, tensor: TensorProto) -> String {
        self.emit_op("Constant", &[], [Attribute::from_tensor("value", tensor)])
    }

    /// Returns the name of the node's result: its first output, or the second (the scores) for a LinearClassifier.
    fn result_name(&self) -> &str {
        self.node.output.get(usize::from(self.node.op_type == "LinearClassifier")).map_or("", String::as_str)
    }
}
