//! Inlines a model's local functions.

use std::collections::HashMap;

use prost::Message;

use super::proto::{Attribute, FunctionProto, NodeProto};
use crate::base::error::{Result, ensure};

/// The maximum number of nodes in a model after its functions are inlined.
pub(crate) const MAX_NODES: usize = 100_000;
const MAX_DEPTH: usize = 64;
/// The limit on the total size of inlined bodies. Without it, a small file could allocate any amount of memory.
const MAX_COPIED_BYTES: usize = 1 << 30;

/// Returns `nodes` with each call replaced by its function's body. Every node gets a name.
pub(crate) fn inline_functions(nodes: Vec<NodeProto>, functions: &[FunctionProto]) -> Result<Vec<NodeProto>> {
    let functions: HashMap<_, _> = functions
        .iter()
        .map(|function| ((&*function.domain, &*function.name, &*function.overload), function))
        .collect();
    let mut pending: Vec<_> =
        nodes.into_iter().enumerate().map(|(index, node)| (normalize_node(node, index), 0)).rev().collect();
    let (mut flat_nodes, mut call_count, mut copied_bytes) = (Vec::new(), 0, 0);
    while let Some((node, depth)) = pending.pop() {
        ensure!(
            flat_nodes.len() + pending.len() + call_count < MAX_NODES,
            "the model is past the limit of {MAX_NODES} nodes"
        );
        let Some(function) = functions.get(&(&*node.domain, &*node.op_type, &*node.overload)).copied() else {
            flat_nodes.push(node);
            continue;
        };
        ensure!(depth < MAX_DEPTH, "function `{}` calls itself or nests too deeply", function.name.escape_debug());
        call_count += 1;
        for body_node in instantiate_body(function, &node, call_count).rev() {
            copied_bytes +=
                body_node.encoded_len() + size_of::<Attribute>() * (body_node.attribute.len() + body_node.input.len());
            ensure!(
                copied_bytes <= MAX_COPIED_BYTES,
                "the model's functions inline past the limit of {MAX_COPIED_BYTES} bytes"
            );
            pending.push((body_node, depth + 1));
        }
    }
    Ok(flat_nodes)
}

/// Names an unnamed `node` after its op and `index`, and replaces the domain `ai.onnx` with the empty default.
fn normalize_node(mut node: NodeProto, index: usize) -> NodeProto {
    if node.name.is_empty() {
        node.name = format!("{}_{index}", node.op_type);
    }
    if node.domain == "ai.onnx" {
        node.domain.clear();
    }
    node
}

/// Returns the nodes of `function` with the tensors and attributes of `call` substituted.
/// Local tensors get the suffix `@{call_number}`, which makes them unique to the call.
fn instantiate_body<'a>(
    function: &'a FunctionProto,
    call: &'a NodeProto,
    call_number: usize,
) -> impl DoubleEndedIterator<Item = NodeProto> + 'a {
    let arguments = call.input.iter().map(String::as_str).chain(std::iter::repeat(""));
    let results =
        function.output.iter().zip(call.output.iter().map(String::as_str)).filter(|(_, name)| !name.is_empty());
    let bindings: HashMap<_, _> = function.input.iter().zip(arguments).chain(results).collect();
    let bind_attribute = |attribute: &Attribute| {
        if attribute.ref_attr_name.is_empty() {
            return Some(attribute.clone());
        }
        let mut candidates = call.attribute.iter().chain(&function.attribute_proto);
        let value = candidates.find(|candidate| candidate.name == attribute.ref_attr_name)?;
        Some(Attribute { name: attribute.name.clone(), ..value.clone() })
    };
    function.node.iter().enumerate().map(move |(index, node)| {
        let mut body_node = normalize_node(node.clone(), index);
        body_node.name = format!("{}/{}", call.name, body_node.name);
        body_node.attribute = node.attribute.iter().filter_map(bind_attribute).collect();
        for name in body_node.input.iter_mut().chain(&mut body_node.output).filter(|name| !name.is_empty()) {
            *name = bindings.get(name).map_or_else(|| format!("{name}@{call_number}"), |&actual| actual.to_owned());
        }
        body_node
    })
}
