//! The reference model's independent inliner of local functions: a recursive traversal with one scope per call.

use std::collections::HashMap;

use super::super::proto::{Attribute, FunctionProto, NodeProto};

struct Inliner<'a> {
    /// The functions by domain, name and overload.
    functions: HashMap<[&'a str; 3], &'a FunctionProto>,
    call_count: usize,
    flat_nodes: Vec<NodeProto>,
}

/// Returns `nodes` with each call replaced by its function's body.
/// The importer has accepted the model, which bounds the depth of calls and the size of the result.
pub(crate) fn inline_calls(nodes: Vec<NodeProto>, functions: &[FunctionProto]) -> Vec<NodeProto> {
    let functions =
        functions.iter().map(|function| ([&*function.domain, &function.name, &function.overload], function));
    let mut inliner = Inliner { functions: functions.collect(), call_count: 0, flat_nodes: Vec::new() };
    nodes.into_iter().for_each(|node| inliner.emit_node(node));
    inliner.flat_nodes
}

impl Inliner<'_> {
    /// Appends `node` to `flat_nodes` or, if it calls a function, that function's inlined body.
    fn emit_node(&mut self, mut node: NodeProto) {
        if node.domain == "ai.onnx" {
            node.domain.clear();
        }
        let key = [&*node.domain, &node.op_type, &node.overload];
        let Some(function) = self.functions.get(&key).copied() else { return self.flat_nodes.push(node) };
        self.call_count += 1;
        let call_number = self.call_count;
        let mut scope = HashMap::new();
        for (index, formal) in function.input.iter().enumerate() {
            scope.insert(formal, node.input.get(index).cloned().unwrap_or_default());
        }
        for (formal, actual) in function.output.iter().zip(&node.output).filter(|(_, actual)| !actual.is_empty()) {
            scope.insert(formal, actual.clone());
        }
        // Designs store a local tensor's name in this form.
        let resolve_name = |name: &String| match scope.get(name) {
            _ if name.is_empty() => String::new(),
            Some(actual) => actual.clone(),
            None => format!("{name}@{call_number}"),
        };
        let resolve_attribute = |attribute: &Attribute| {
            let is_referenced = |candidate: &&Attribute| candidate.name == attribute.ref_attr_name;
            let value = match &*attribute.ref_attr_name {
                "" => attribute,
                _ => {
                    node.attribute.iter().find(is_referenced).or(function.attribute_proto.iter().find(is_referenced))?
                }
            };
            Some(Attribute { name: attribute.name.clone(), ..value.clone() })
        };
        for body_node in &function.node {
            self.emit_node(NodeProto {
                input: body_node.input.iter().map(resolve_name).collect(),
                output: body_node.output.iter().map(resolve_name).collect(),
                attribute: body_node.attribute.iter().filter_map(resolve_attribute).collect(),
                ..body_node.clone()
            });
        }
    }
}
