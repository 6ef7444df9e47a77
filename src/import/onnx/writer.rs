//! Writes a classifier with one input, one output and a dynamic batch size.

use prost::Message;

pub(crate) use super::proto::Attribute;
use super::proto::{
    Dimension, GraphProto, ModelProto, NodeProto, Opset, TensorProto, TensorShape, TensorType, TypeProto, ValueInfo,
    data_type,
};

/// The IR version of ONNX 1.8, which every runtime in use can read.
const IR_VERSION: i64 = 7;
const OPSET: i64 = 13;
const OUTPUT_NAME: &str = "scores";

/// Builds an ONNX model node by node.
#[derive(Default)]
pub(crate) struct OnnxWriter(GraphProto);

impl OnnxWriter {
    /// The name of the model's input tensor.
    pub(crate) const INPUT_NAME: &str = "input";

    /// Adds a float initializer, and returns `name`.
    pub(crate) fn add_constant(&mut self, name: String, shape: &[usize], float_data: Vec<f32>) -> String {
        let (dims, data_type) = (shape.iter().map(|&size| size as i64).collect(), data_type::FLOAT);
        self.0.initializer.push(TensorProto {
            name: name.clone(),
            dims,
            data_type,
            float_data,
            ..TensorProto::default()
        });
        name
    }

    /// Adds a node, and returns `name`, which also names its output tensor.
    pub(crate) fn add_node(&mut self, op: &str, name: String, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        self.0.node.push(NodeProto { name: name.clone(), ..NodeProto::new(op, inputs, &name, attributes) });
        name
    }

    /// Encodes the model. The last node's output becomes the `class_count` scores.
    pub(crate) fn into_model_bytes(mut self, sample_shape: &[usize], class_count: usize) -> Vec<u8> {
        if let Some(last_node) = self.0.node.last_mut() {
            last_node.output = vec![OUTPUT_NAME.to_owned()];
        }
        let (input, output) = (
            vec![declare_batched_tensor(Self::INPUT_NAME, sample_shape)],
            vec![declare_batched_tensor(OUTPUT_NAME, &[class_count])],
        );
        let model = ModelProto {
            ir_version: IR_VERSION,
            producer_name: env!("CARGO_PKG_NAME").into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: Some(GraphProto { name: "network".into(), input, output, ..self.0 }),
            opset_import: vec![Opset { domain: String::new(), version: OPSET }],
            ..ModelProto::default()
        };
        model.encode_to_vec()
    }
}

/// Declares the float tensor `name` with a dynamic batch axis followed by `shape`.
fn declare_batched_tensor(name: &str, shape: &[usize]) -> ValueInfo {
    let sizes = shape.iter().map(|&size| Dimension { dim_value: Some(size as i64), dim_param: None });
    let dim = [Dimension { dim_value: None, dim_param: Some("batch".to_owned()) }].into_iter().chain(sizes).collect();
    let tensor = TensorType { elem_type: data_type::FLOAT, shape: Some(TensorShape { dim }) };
    ValueInfo { name: name.to_owned(), value_type: Some(TypeProto { tensor_type: Some(tensor), sequence_type: None }) }
}
