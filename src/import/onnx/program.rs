//! The part of a model that computes its scores, as a flat list of supported nodes in execution order.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::proto::{self, NodeProto, TensorProto, ValueInfo};
use super::types::TensorTypes;
use super::value::ValueKind;
use super::{composite, functions, ops, outputs};
use crate::base::error::{Error, Result, bail, ensure};
use crate::ir::array::MAX_RANK;

const MIN_OPSET: i64 = 7;

/// A model after function inlining, dead-node removal and the expansion of composite ops.
#[derive(Debug)]
pub(crate) struct FlatModel {
    /// The version of the standard operator set.
    pub(crate) opset: i64,
    pub(crate) input: ModelInput,
    pub(crate) constants: HashMap<String, TensorProto>,
    /// The names are unique, except that the nodes of one composite op's expansion share its name.
    pub(crate) nodes: Vec<NodeProto>,
    pub(crate) outputs: Vec<String>,
    pub(crate) types: TensorTypes,
}

/// The declaration of the model's only input.
#[derive(Debug)]
pub(crate) struct ModelInput {
    pub(crate) name: String,
    pub(crate) kind: ValueKind,
    /// The shape, including the batch axis. `None` is a dynamic size.
    pub(crate) dims: Vec<Option<usize>>,
    /// The index of the batch axis, if the input has one.
    pub(crate) batch_axis: usize,
}

impl FlatModel {
    /// Flattens `model`. Fails if it has unsupported ops or not exactly one input.
    pub(crate) fn new(model: proto::ModelProto) -> Result<Self> {
        let imports =
            model.opset_import.iter().chain(model.functions.iter().flat_map(|function| &function.opset_import));
        let mut standard_opsets = imports.filter(|opset| matches!(&*opset.domain, "" | "ai.onnx"));
        let opset = standard_opsets.next().map_or(MIN_OPSET, |opset| opset.version);
        if opset < MIN_OPSET {
            let cause = format!("the model uses opset {opset}, and the oldest supported is {MIN_OPSET}");
            return Err(Error::new(cause).hint("export it again, or convert it with onnx.version_converter"));
        }
        let graph = model.graph.unwrap_or_default();
        let nodes = functions::inline_functions(graph.node, &model.functions)?;
        let outputs = outputs::select_outputs(&graph.output, &nodes)?;
        let mut nodes = select_required_nodes(nodes, &outputs)?;
        deduplicate_node_names(&mut nodes);
        let types = TensorTypes::from_nodes(&graph.input, &graph.initializer, &nodes);
        let nodes = composite::expand_composite_ops(nodes)?;
        reject_unsupported_ops(&nodes)?;

        let used_names: HashSet<&String> = nodes.iter().flat_map(|node| &node.input).chain(&outputs).collect();
        let is_used = |name: &String| !name.is_empty() && used_names.contains(name);
        let constants = graph.initializer.into_iter().filter(|tensor| is_used(&tensor.name));
        let constants: HashMap<_, _> = constants.map(|tensor| (tensor.name.clone(), tensor)).collect();
        let inputs: Vec<_> =
            graph.input.iter().filter(|input| is_used(&input.name) && !constants.contains_key(&input.name)).collect();
        let input = match inputs[..] {
            [input] => {
                ModelInput::new(input).map_err(|error| error.at(format!("input `{}`", input.name.escape_debug())))?
            }
            [] => bail!("the model's outputs depend on no input"),
            _ => {
                let names: Vec<_> = inputs.iter().take(8).map(|input| &input.name).collect();
                let cause = format!("the model has {} inputs, {names:?}, and only one is supported", inputs.len());
                return Err(Error::new(cause).hint("export it with one input that it splits itself"));
            }
        };
        Ok(Self { opset, input, constants, nodes, outputs, types })
    }
}

impl ModelInput {
    fn new(info: &ValueInfo) -> Result<Self> {
        let Some(tensor) = info.tensor_type() else { bail!("the input is not a tensor") };
        let Some(shape) = &tensor.shape else { bail!("the input declares no shape") };
        ensure!(shape.dim.len() <= MAX_RANK, "the input has {} axes, past the limit of {MAX_RANK}", shape.dim.len());
        // Exporters write a dynamic size as a name, as no value, as 0 or as −1.
        let parse_size = |dim: &proto::Dimension| usize::try_from(dim.dim_value?).ok().filter(|&size| size > 0);
        let dims: Vec<_> = shape.dim.iter().map(parse_size).collect();
        let is_batch_axis = |dim: &proto::Dimension| {
            let name = dim.dim_param.as_deref().unwrap_or_default().to_lowercase();
            name.contains("batch") || name == "n"
        };
        let batch_axis = match dims[..] {
            [Some(2..), None] => 1,
            [Some(2..), ..] => shape.dim.iter().position(is_batch_axis).unwrap_or(0),
            _ => 0,
        };
        Ok(Self { name: info.name.clone(), kind: ValueKind::from_element_type(tensor.elem_type)?, dims, batch_axis })
    }
}

/// Returns the `nodes` that `outputs` depend on, in topological order and otherwise in the file's order.
pub(crate) fn select_required_nodes(nodes: Vec<NodeProto>, outputs: &[String]) -> Result<Vec<NodeProto>> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(producers.insert(name, index).is_none(), "tensor `{}` is written twice", name.escape_debug());
        }
    }
    let mut dag = petgraph::graph::DiGraph::<(), ()>::new();
    let ids: Vec<_> = nodes.iter().map(|_| dag.add_node(())).collect();
    for (node, &id) in nodes.iter().zip(&ids) {
        dag.extend_with_edges(
            node.input.iter().filter_map(|name| producers.get(name)).map(|&producer| (id, ids[producer])),
        );
    }
    let mut reachability = petgraph::visit::Dfs::empty(&dag);
    reachability.stack.extend(outputs.iter().filter_map(|name| producers.get(name)).map(|&producer| ids[producer]));
    while reachability.next(&dag).is_some() {}

    // A cycle has no topological order. Tracing reports it as a tensor that is read before it is written.
    let (mut search, mut order) = (petgraph::visit::DfsPostOrder::empty(&dag), Vec::new());
    for id in reachability.discovered.ones() {
        search.move_to(ids[id]);
        order.extend(std::iter::from_fn(|| search.next(&dag)));
    }
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(|id| nodes[id.index()].take()).collect())
}

/// Appends its index to each node name that an earlier node already has.
fn deduplicate_node_names(nodes: &mut [NodeProto]) {
    let mut used_names = HashSet::new();
    for (index, node) in nodes.iter_mut().enumerate() {
        while !used_names.insert(node.name.clone()) {
            node.name = format!("{}_{index}", node.name);
        }
    }
}

/// Returns one error that lists every unsupported op in `nodes`.
fn reject_unsupported_ops(nodes: &[NodeProto]) -> Result<()> {
    const MAX_LISTED_NODES: usize = 10;
    let mut nodes_by_op: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| ops::find_operator(node).is_none()) {
        nodes_by_op.entry(node.qualified_op_name()).or_default().push(format!("`{}`", node.name.escape_debug()));
    }
    if nodes_by_op.is_empty() {
        return Ok(());
    }
    let lines = nodes_by_op.iter().map(|(op, nodes)| {
        let overflow_note = if nodes.len() > MAX_LISTED_NODES {
            format!(" and {} more", nodes.len() - MAX_LISTED_NODES)
        } else {
            String::new()
        };
        format!(
            "\n    {} at {}{overflow_note}",
            op.escape_debug(),
            nodes[..nodes.len().min(MAX_LISTED_NODES)].join(", ")
        )
    });
    let hint = if nodes_by_op.keys().any(|op| op.contains("Integer") || op.contains("QLinear")) {
        "compile the float model, or one quantized to QuantizeLinear and DequantizeLinear pairs"
    } else if nodes_by_op.contains_key("ArgMax") {
        "a design gives scores, so export those as an output; docs/chips/models.md lists the supported ops"
    } else {
        "docs/chips/models.md lists the supported ops"
    };
    Err(Error::new(format!("the model uses unsupported ops:{}", lines.collect::<String>())).hint(hint))
}
