//! Converts a model for rten. Nodes and weights are unchanged, except where rten deviates from the specification.
//!
//! It is built from the file, and shares none of the importer's inlining, expansions or window arithmetic, so a fault
//! in those fails verification. It takes only tensors' shapes and element types from the importer.

mod adapt;
mod calls;
mod definitions;
mod segments;
mod windows;

use std::collections::{HashMap, HashSet};

pub(crate) use self::segments::ModelSegment;
use super::program::{FlatModel, select_required_nodes};
use super::proto::{self, Attribute, NodeProto, TensorProto, data_type};
use super::steps::rewrite_nodes;
use super::trace::ModelTrace;
use super::value::{ValueKind, to_sample_dims};
use crate::base::error::{Error, Result};
use crate::ir::{Shape, count_elements};

/// A model in the form that rten loads.
#[derive(Debug)]
pub(crate) struct RunnableModel {
    /// The segments in execution order.
    pub(crate) segments: Vec<ModelSegment>,
    /// The input, which takes 32-bit floats.
    pub(crate) input: TensorPort,
    pub(crate) outputs: Vec<TensorPort>,
    /// The batch size that the model requires, if any.
    pub(crate) fixed_batch_size: Option<usize>,
    /// The maximum number of elements per sample in any tensor.
    pub(crate) max_elements_per_sample: usize,
}

/// An input or output tensor, whose row-major layout is [`outer_size`, samples, `inner_size`].
#[derive(Debug)]
pub(crate) struct TensorPort {
    pub(crate) name: String,
    pub(crate) outer_size: usize,
    pub(crate) inner_size: usize,
    /// The shape in a batch of one.
    dims: Shape,
    batch_axis: Option<usize>,
}

impl RunnableModel {
    /// Converts `source`, with `tensor_names` as the outputs.
    pub(super) fn new(
        source: proto::ModelProto,
        program: &FlatModel,
        trace: &ModelTrace,
        fixed_batch_size: Option<usize>,
        tensor_names: &[String],
    ) -> Result<Self> {
        let graph = source.graph.unwrap_or_default();
        let nodes = select_required_nodes(calls::inline_calls(graph.node, &source.functions), &program.outputs)?;
        let nodes = rewrite_nodes(nodes, '~', definitions::expand_definition)?;
        let mut nodes =
            rewrite_nodes(nodes, '^', |builder, node| adapt::adapt_for_rten(builder, node, program, trace))?;

        let input = TensorPort::new(format!("{}#input", program.input.name), &program.input.name, trace)?;
        let is_integer = program.input.kind == ValueKind::Int;
        // rten's integers saturate at 32 bits, so they are avoided where the model only converts them to floats.
        let kind = if is_integer && is_only_cast_to_float(&program.input.name, &nodes) {
            ValueKind::Float
        } else {
            program.input.kind
        };
        nodes.insert(0, build_cast_node(&input.name, &program.input.name, kind.to_element_type()));
        let outputs = tensor_names.iter().map(|name| {
            let port = TensorPort::new(name.clone(), name, trace);
            // Designs of format version 1 may name the value x / alpha inside a Celu, which has the Celu's shape.
            port.or_else(|error| {
                name.strip_suffix("#Celu1")
                    .map_or(Err(error), |celu_output| TensorPort::new(name.clone(), celu_output, trace))
            })
        });
        let outputs = outputs.collect::<Result<Vec<_>>>()?;

        let mut nodes = select_required_nodes(nodes, tensor_names)?;
        let mut initializers = graph.initializer;
        let attributes = nodes.iter_mut().flat_map(|node| &mut node.attribute);
        attributes.filter_map(|attribute| attribute.t.as_deref_mut()).chain(&mut initializers).for_each(widen_bfloat16);
        let initializers: HashMap<_, _> =
            initializers.into_iter().map(|tensor| (tensor.name.clone(), tensor)).collect();
        let segments = segments::split_into_segments(nodes, &initializers, tensor_names, program.opset);
        let sizes =
            trace.batch_layouts.iter().map(|(name, &batch)| count_elements(&to_sample_dims(&trace.dims[name], batch)));
        Ok(Self { segments, input, outputs, fixed_batch_size, max_elements_per_sample: sizes.max().unwrap_or(1) })
    }
}

impl TensorPort {
    /// Returns the tensor's shape in a batch of `sample_count` samples.
    pub(crate) fn compute_batch_shape(&self, sample_count: usize) -> Shape {
        let mut dims = self.dims.clone();
        if let Some(axis) = self.batch_axis {
            dims[axis] *= sample_count;
        }
        dims
    }

    fn new(name: String, tensor: &str, trace: &ModelTrace) -> Result<Self> {
        let build_missing_error = || Error::new(format!("the model computes no tensor `{}`", tensor.escape_debug()));
        let batch = trace.batch_layouts.get(tensor).ok_or_else(build_missing_error)?;
        let dims = &trace.dims[tensor];
        let [outer_size, _, inner_size] = batch.map_or([1, 1, count_elements(dims)], |batch| batch.split_dims(dims));
        Ok(Self {
            name,
            outer_size,
            inner_size,
            dims: to_sample_dims(dims, *batch),
            batch_axis: batch.map(|batch| batch.axis),
        })
    }
}

fn build_cast_node(input_name: &str, output_name: &str, element_type: i32) -> NodeProto {
    NodeProto::new("Cast", &[input_name], output_name, vec![Attribute::from_int("to", element_type.into())])
}

/// Returns whether every use of `tensor` reaches a cast to a float type through ops that only rearrange values.
fn is_only_cast_to_float(tensor: &str, nodes: &[NodeProto]) -> bool {
    const MOVEMENT_OPS: &str = "Identity Reshape Flatten Squeeze Unsqueeze Transpose Split Slice Gather Tile Expand";
    let mut derived_tensors = HashSet::from([tensor]);
    for node in nodes {
        if !node.input.iter().any(|name| derived_tensors.contains(&**name)) {
            continue;
        }
        match &*node.op_type {
            "Shape" | "Size" => {}
            "Cast" if matches!(node.get_int("to"), Ok(Some(to)) if ValueKind::from_element_type(to as i32) == Ok(ValueKind::Float)) =>
                {}
            op if MOVEMENT_OPS.split(' ').any(|name| name == op) => {
                derived_tensors.extend(node.output.iter().map(String::as_str))
            }
            _ => return false,
        }
    }
    true
}

/// Converts a bfloat16 `tensor`, which rten cannot read, to float32. A bfloat16 is the upper half of a float32.
fn widen_bfloat16(tensor: &mut TensorProto) {
    if tensor.data_type == data_type::BFLOAT16 {
        let raw = tensor.raw_data.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes));
        let bits = raw.chain(tensor.int32_data.iter().map(|&bits| bits as u16));
        let float_data = bits.map(|bits| f32::from_bits(u32::from(bits) << 16)).collect();
        let (name, dims) = (tensor.name.clone(), tensor.dims.clone());
        *tensor = TensorProto { name, dims, data_type: data_type::FLOAT, float_data, ..TensorProto::default() };
    }
}
