//! Infers the ONNX element type of each tensor, which is more specific than its [`super::value::ValueKind`].

use std::collections::{HashMap, HashSet};

use super::proto::{NodeProto, TensorProto, ValueInfo, data_type};

/// The element types of a model's tensors.
#[derive(Debug)]
pub(crate) struct TensorTypes {
    element_types: HashMap<String, i32>,
    /// The names of the nodes, other than casts, with an operand that depends on the input's values
    /// and has a type that `f32` cannot hold.
    pub(crate) wide_nodes: HashSet<String>,
}

impl TensorTypes {
    /// Infers the types from `nodes`, in execution order. A malformed node gets no type; tracing rejects it later.
    pub(crate) fn from_nodes(inputs: &[ValueInfo], initializers: &[TensorProto], nodes: &[NodeProto]) -> Self {
        let input_types = inputs.iter().filter_map(|input| Some((input.name.clone(), input.tensor_type()?.elem_type)));
        let initializer_types = initializers.iter().map(|tensor| (tensor.name.clone(), tensor.data_type));
        let mut types =
            Self { element_types: input_types.chain(initializer_types).collect(), wide_nodes: HashSet::new() };
        let mut computed_names: HashSet<_> = inputs.iter().map(|input| &input.name).collect();
        initializers.iter().for_each(|tensor| _ = computed_names.remove(&tensor.name));
        for node in nodes {
            if let Some(element_type) = types.infer_output_type(node) {
                types.element_types.extend(node.output.iter().map(|name| (name.clone(), element_type)));
            }
            let operands: Vec<_> = node.input.iter().filter(|name| computed_names.contains(name)).collect();
            if operands.is_empty() || matches!(&*node.op_type, "Shape" | "Size") {
                continue;
            }
            computed_names.extend(&node.output);
            let is_wide = |name: &&String| {
                matches!(types.get(name), Some(data_type::DOUBLE | data_type::INT64 | data_type::INT32))
            };
            if node.op_type != "Cast" && operands.iter().any(is_wide) {
                types.wide_nodes.insert(node.name.clone());
            }
        }
        types
    }

    /// Returns the element type of `tensor`, if it is known.
    pub(crate) fn get(&self, tensor: &str) -> Option<i32> {
        self.element_types.get(tensor).copied()
    }

    fn infer_output_type(&self, node: &NodeProto) -> Option<i32> {
        let get_input_type = |index: usize| self.get(node.input.get(index)?);
        let get_attribute_type = |name: &str| i32::try_from(node.get_int(name).ok()??).ok();
        match &*node.op_type {
            "Cast" => get_attribute_type("to"),
            "CastLike" | "Where" | "DequantizeLinear" => get_input_type(1),
            "QuantizeLinear" => get_input_type(2).or(get_attribute_type("output_dtype")).or(Some(data_type::UINT8)),
            "Constant" | "ConstantOfShape" => Some(match node.get_tensor("value").ok()? {
                Some(tensor) => tensor.data_type,
                None if node.attribute.iter().any(|value| value.name.starts_with("value_int")) => data_type::INT64,
                None => data_type::FLOAT,
            }),
            "Shape" | "Size" => Some(data_type::INT64),
            "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "IsNaN" => Some(data_type::BOOL),
            "Scaler" | "Normalizer" | "LinearRegressor" | "LinearClassifier" => Some(data_type::FLOAT),
            _ => get_input_type(0),
        }
    }
}
