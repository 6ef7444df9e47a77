//! Traces a flat model at one batch size, and builds the graph of one sample.

use std::collections::HashMap;

use prost::Message;

use super::ops::{self, OperatorCall};
use super::program::FlatModel;
use super::proto::NodeProto;
use super::tracer::{Tracer, count_skipped_axes};
use super::value::{BatchLayout, TracedValue, ValueData, parse_shape, verify_dims};
use crate::base::error::{Error, Result, bail, ensure};
use crate::ir::{Graph, Shape};

/// The number of constant elements that any model may create and read, and the additional number per model byte.
const BASE_BUDGET: usize = 1 << 26;
const BUDGET_PER_BYTE: usize = 16;

/// The graph of one sample, with the shapes of the model's tensors.
pub(crate) struct ModelTrace {
    pub(crate) graph: Graph,
    /// Every tensor's shape, for the whole batch.
    pub(crate) dims: HashMap<String, Shape>,
    /// The batch layout of each tensor that depends on the input.
    pub(crate) batch_layouts: HashMap<String, Option<BatchLayout>>,
}

/// The value of each tensor that has been traced so far.
struct TraceScope<'a> {
    program: &'a FlatModel,
    tracer: Tracer,
    values: HashMap<&'a str, TracedValue>,
}

impl ModelTrace {
    /// Traces `program`. `dims` is the full input shape, whose batch axis has `sample_count` entries unless that is 1.
    pub(crate) fn new(program: &FlatModel, sample_shape: &[usize], dims: Shape, sample_count: usize) -> Result<Self> {
        let input = &program.input;
        let graph = Graph::new(&input.name, sample_shape.to_vec())?;
        verify_dims(&dims)?;
        let batch = (sample_count > 1).then_some(BatchLayout { sample_count, axis: input.batch_axis, inner_size: 1 });
        let value = TracedValue { dims, kind: input.kind, data: ValueData::Node(graph.input(), batch) };
        let encoded_sizes =
            program.constants.values().map(Message::encoded_len).chain(program.nodes.iter().map(Message::encoded_len));
        let tracer = Tracer {
            graph,
            node_name: String::new(),
            remaining_element_budget: BASE_BUDGET + BUDGET_PER_BYTE * encoded_sizes.sum::<usize>(),
        };
        let mut scope = TraceScope { program, tracer, values: HashMap::new() };
        scope.bind_tensor(&input.name, value)?;
        for node in &program.nodes {
            scope.lower_node(node).map_err(|error| error.at(node.format_location()))?;
        }
        scope.into_trace()
    }

    /// Returns whether both traces have the same graph.
    pub(crate) fn has_same_graph(&self, other: &Self) -> bool {
        let (graph, other_graph) = (&self.graph, &other.graph);
        let is_same_node = |&id: &_| graph[id] == other_graph[id] && graph.operands(id) == other_graph.operands(id);
        graph.topological_order() == other_graph.topological_order()
            && graph.topological_order().iter().all(is_same_node)
    }
}

impl<'a> TraceScope<'a> {
    /// Lowers `node`, and binds its outputs to the resulting values.
    fn lower_node(&mut self, node: &'a NodeProto) -> Result<()> {
        let Some(op) = ops::find_operator(node) else { bail!("the op is not supported") };
        op.verify_node(node)?;
        let inputs = node
            .input
            .iter()
            .map(|name| (!name.is_empty()).then(|| self.read_tensor(name, op.accepts_infinity())).transpose());
        let inputs = inputs.collect::<Result<_>>()?;
        let output_type = node.output.first().and_then(|name| self.program.types.get(name));
        let mut call = OperatorCall { node, inputs, opset: self.program.opset, output_type, output_index: 0 };
        self.tracer.node_name.clone_from(&node.name);
        let output_count = if node.op_type == "Split" { node.output.len() } else { 1 };
        for (output_index, name) in
            node.output.iter().enumerate().take(output_count).filter(|(_, name)| !name.is_empty())
        {
            call.output_index = output_index;
            let value = (op.lower)(&mut self.tracer, &call)?;
            self.bind_tensor(name, value)?;
        }
        Ok(())
    }

    /// Returns the value of the tensor `name`. A constant must be finite, unless `accepts_infinity` allows infinities.
    fn read_tensor(&mut self, name: &str, accepts_infinity: bool) -> Result<TracedValue> {
        let escaped_name = name.escape_debug();
        let value = match (self.values.get(name), self.program.constants.get(name)) {
            (Some(value), _) => value.clone(),
            (None, Some(tensor)) => {
                TracedValue::from_tensor(tensor).map_err(|error| error.at(format!("tensor `{escaped_name}`")))?
            }
            (None, None) => {
                let mut producers = self.program.nodes.iter().map(|node| (node, node.output.iter().skip(1)));
                match producers.find_map(|(node, mut secondary_outputs)| {
                    secondary_outputs.any(|output| output == name).then_some(node)
                }) {
                    Some(node) => {
                        bail!(
                            "the node needs `{escaped_name}`, but only the first output of {} is supported",
                            node.format_location()
                        )
                    }
                    None => bail!("the node needs tensor `{escaped_name}`, which no earlier node produces"),
                }
            }
        };
        let Some(numbers) = value.as_constant() else { return Ok(value) };
        self.tracer.consume_budget(&value.dims)?;
        let is_valid = |&number: &f64| (number as f32).is_finite() || (accepts_infinity && !number.is_nan());
        let are_valid = numbers.iter().all(is_valid);
        ensure!(are_valid, "tensor `{escaped_name}` holds a number that is not finite (NaN or infinity)");
        Ok(value)
    }

    /// Defines the tensor `name` as `value`. A second definition is an error.
    fn bind_tensor(&mut self, name: &'a str, value: TracedValue) -> Result<()> {
        if let ValueData::Node(id, _) = value.data {
            self.tracer.graph[id].tensor_name.get_or_insert_with(|| name.to_owned());
        }
        let is_new = !self.program.constants.contains_key(name) && self.values.insert(name, value).is_none();
        ensure!(is_new, "tensor `{}` is written twice", name.escape_debug());
        Ok(())
    }

    /// Sets the graph's outputs, removes unused nodes, and collects the tensors' shapes.
    fn into_trace(mut self) -> Result<ModelTrace> {
        let mut outputs = Vec::new();
        for name in &self.program.outputs {
            let add_output_context = |error: Error| error.at(format!("output `{}`", name.escape_debug()));
            let value = self.read_tensor(name, true).map_err(add_output_context)?;
            if value.as_constant().is_some() {
                return Err(add_output_context(Error::new("the output does not depend on the input")));
            }
            let shape = value.sample_dims();
            self.tracer.node_name.clone_from(name);
            outputs.push(self.tracer.materialize_node(
                &value,
                if shape.is_empty() { &[1] } else { &shape[count_skipped_axes(&shape)..] },
            )?);
        }
        let mut graph = self.tracer.graph;
        graph.set_outputs(outputs);
        graph.remove_unused_nodes();
        let initializer_dims = self
            .program
            .constants
            .iter()
            .filter_map(|(name, tensor)| Some((name.clone(), parse_shape(&tensor.dims).ok()?)));
        let dims = self
            .values
            .iter()
            .map(|(&name, value)| (name.to_owned(), value.dims.clone()))
            .chain(initializer_dims)
            .collect();
        let computed_values = self.values.into_iter().filter(|(_, value)| value.as_constant().is_none());
        Ok(ModelTrace {
            graph,
            dims,
            batch_layouts: computed_values.map(|(name, value)| (name.to_owned(), value.batch_layout())).collect(),
        })
    }
}
