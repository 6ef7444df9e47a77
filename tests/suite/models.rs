//! Writes small ONNX models. The field numbers are those of onnx.proto.

use crate::harness::generate_random_values;

/// Builds an encoded `GraphProto` with the input `x` and the output `y`.
#[derive(Default)]
pub struct OnnxGraphBuilder(Vec<u8>);

impl OnnxGraphBuilder {
    /// Adds a node that is named after its `output`. An attribute with one value is an `INT`, and any other is `INTS`.
    pub fn with_node(self, op: &str, inputs: &[&str], output: &str, attributes: &[(&str, &[usize])]) -> Self {
        self.with_named_node(output, op, inputs, output, attributes)
    }

    /// Adds a node called `name`.
    pub fn with_named_node(
        mut self,
        name: &str,
        op: &str,
        inputs: &[&str],
        output: &str,
        attributes: &[(&str, &[usize])],
    ) -> Self {
        let mut node: Vec<_> = inputs.iter().map(|input| encode_bytes_field(1, *input)).collect();
        node.extend([encode_bytes_field(2, output), encode_bytes_field(3, name), encode_bytes_field(4, op)]);
        for (name, values) in attributes {
            let (field_number, attribute_type) = if values.len() == 1 { (3, 2) } else { (8, 7) };
            let encoded_values = values.iter().flat_map(|&value| encode_varint_field(field_number, value)).collect();
            node.push(encode_bytes_field(
                5,
                [encode_bytes_field(1, *name), encoded_values, encode_varint_field(20, attribute_type)].concat(),
            ));
        }
        self.0.extend(encode_bytes_field(1, node.concat()));
        self
    }

    /// Adds a float initializer.
    pub fn with_weights(mut self, name: &str, shape: &[usize], values: &[f32]) -> Self {
        let raw_data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        let dimensions = shape.iter().flat_map(|&size| encode_varint_field(1, size)).collect();
        self.0.extend(encode_bytes_field(
            5,
            [dimensions, encode_varint_field(2, 1), encode_bytes_field(8, name), encode_bytes_field(9, raw_data)]
                .concat(),
        ));
        self
    }

    /// Adds a `Conv` node with random weights of `shape`.
    pub fn with_conv(self, input: &str, output: &str, shape: [usize; 4], attributes: &[(&str, &[usize])]) -> Self {
        let (name, seed) = (format!("{output}.weight"), self.0.len() as u64);
        self.with_weights(&name, &shape, &generate_random_values(shape.iter().product(), seed)).with_node(
            "Conv",
            &[input, &name],
            output,
            attributes,
        )
    }

    /// Makes the tensor `name` an output of the model, before `y`.
    pub fn with_output(mut self, name: &str) -> Self {
        self.0.extend(encode_bytes_field(
            12,
            [encode_bytes_field(1, name), encode_bytes_field(2, encode_bytes_field(1, encode_varint_field(1, 1)))]
                .concat(),
        ));
        self
    }

    /// Encodes the `ModelProto`, whose input has a batch axis followed by `sample_shape`.
    pub fn encode_model(self, sample_shape: &[usize]) -> Vec<u8> {
        let dimensions =
            sample_shape.iter().flat_map(|&size| encode_bytes_field(1, encode_varint_field(1, size))).collect();
        let shape = encode_bytes_field(2, [encode_bytes_field(1, encode_bytes_field(2, "batch")), dimensions].concat());
        let encode_value_info = |name, shape| {
            [
                encode_bytes_field(1, name),
                encode_bytes_field(2, encode_bytes_field(1, [encode_varint_field(1, 1), shape].concat())),
            ]
            .concat()
        };
        let graph = [
            self.0,
            encode_bytes_field(11, encode_value_info("x", shape)),
            encode_bytes_field(12, encode_value_info("y", Vec::new())),
        ]
        .concat();
        [encode_varint_field(1, 8), encode_bytes_field(7, graph), encode_bytes_field(8, encode_varint_field(2, 17))]
            .concat()
    }
}

/// Encodes a protobuf varint field.
pub fn encode_varint_field(field_number: u32, value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::uint64::encode(field_number, &(value as u64), &mut bytes);
    bytes
}

/// Encodes a protobuf length-delimited field.
pub fn encode_bytes_field(field_number: u32, value: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(field_number, &value.into(), &mut bytes);
    bytes
}
