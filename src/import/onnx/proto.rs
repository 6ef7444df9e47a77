//! The messages of `onnx.proto`, with its field numbers. Fields that are only passed through stay as bytes.

use prost::Message;
use prost::bytes::Bytes;

use crate::base::error::{Error, Result};

/// `TensorProto.DataType`.
pub(crate) mod data_type {
    pub(crate) const FLOAT: i32 = 1;
    pub(crate) const UINT8: i32 = 2;
    pub(crate) const INT8: i32 = 3;
    pub(crate) const INT32: i32 = 6;
    pub(crate) const INT64: i32 = 7;
    pub(crate) const BOOL: i32 = 9;
    pub(crate) const FLOAT16: i32 = 10;
    pub(crate) const DOUBLE: i32 = 11;
    pub(crate) const BFLOAT16: i32 = 16;
}

/// `AttributeProto.AttributeType`.
mod attribute_type {
    pub(crate) const FLOAT: i32 = 1;
    pub(crate) const INT: i32 = 2;
    pub(crate) const STRING: i32 = 3;
    pub(crate) const TENSOR: i32 = 4;
    pub(crate) const FLOATS: i32 = 6;
    pub(crate) const INTS: i32 = 7;
}

#[derive(Clone, Message)]
pub(crate) struct ModelProto {
    #[prost(int64, tag = "1")]
    pub(crate) ir_version: i64,
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) producer_name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub(crate) producer_version: Bytes,
    #[prost(message, optional, tag = "7")]
    pub(crate) graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "8")]
    pub(crate) opset_import: Vec<Opset>,
    #[prost(bytes = "bytes", repeated, tag = "14")]
    pub(crate) metadata_props: Vec<Bytes>,
    #[prost(message, repeated, tag = "25")]
    pub(crate) functions: Vec<FunctionProto>,
}

#[derive(Clone, Message)]
pub(crate) struct Opset {
    #[prost(string, tag = "1")]
    pub(crate) domain: String,
    #[prost(int64, tag = "2")]
    pub(crate) version: i64,
}

#[derive(Clone, Message)]
pub(crate) struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    pub(crate) node: Vec<NodeProto>,
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) name: Bytes,
    #[prost(message, repeated, tag = "5")]
    pub(crate) initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    pub(crate) input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub(crate) output: Vec<ValueInfo>,
}

#[derive(Clone, Message)]
pub(crate) struct FunctionProto {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, repeated, tag = "4")]
    pub(crate) input: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub(crate) output: Vec<String>,
    #[prost(string, repeated, tag = "6")]
    pub(crate) attribute: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub(crate) node: Vec<NodeProto>,
    #[prost(message, repeated, tag = "9")]
    pub(crate) opset_import: Vec<Opset>,
    #[prost(string, tag = "10")]
    pub(crate) domain: String,
    /// The attributes that have defaults.
    #[prost(message, repeated, tag = "11")]
    pub(crate) attribute_proto: Vec<Attribute>,
    #[prost(string, tag = "13")]
    pub(crate) overload: String,
}

#[derive(Clone, Message)]
pub(crate) struct NodeProto {
    /// An empty name is an omitted optional input.
    #[prost(string, repeated, tag = "1")]
    pub(crate) input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub(crate) output: Vec<String>,
    #[prost(string, tag = "3")]
    pub(crate) name: String,
    #[prost(string, tag = "4")]
    pub(crate) op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub(crate) attribute: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub(crate) domain: String,
    #[prost(string, tag = "8")]
    pub(crate) overload: String,
}

#[derive(Clone, Message)]
pub(crate) struct Attribute {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(float, optional, tag = "2")]
    pub(crate) f: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub(crate) i: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub(crate) s: Option<Bytes>,
    #[prost(message, optional, boxed, tag = "5")]
    pub(crate) t: Option<Box<TensorProto>>,
    #[prost(bytes = "bytes", optional, tag = "6")]
    pub(crate) g: Option<Bytes>,
    #[prost(float, repeated, packed = "false", tag = "7")]
    pub(crate) floats: Vec<f32>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    pub(crate) ints: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "9")]
    pub(crate) strings: Vec<Bytes>,
    #[prost(int32, tag = "20")]
    pub(crate) kind: i32,
    /// In a function's body, the name of the caller's attribute that supplies the value.
    #[prost(string, tag = "21")]
    pub(crate) ref_attr_name: String,
}

#[derive(Clone, Message)]
pub(crate) struct TensorProto {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    pub(crate) dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub(crate) data_type: i32,
    #[prost(float, repeated, tag = "4")]
    pub(crate) float_data: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub(crate) int32_data: Vec<i32>,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub(crate) string_data: Vec<Bytes>,
    #[prost(int64, repeated, tag = "7")]
    pub(crate) int64_data: Vec<i64>,
    #[prost(string, tag = "8")]
    pub(crate) name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub(crate) raw_data: Bytes,
    #[prost(double, repeated, tag = "10")]
    pub(crate) double_data: Vec<f64>,
    #[prost(message, repeated, tag = "13")]
    pub(crate) external_data: Vec<StringEntryProto>,
    /// 1 if the data is in an external file.
    #[prost(int32, tag = "14")]
    pub(crate) data_location: i32,
}

#[derive(Clone, Message)]
pub(crate) struct StringEntryProto {
    #[prost(string, tag = "1")]
    pub(crate) key: String,
    #[prost(string, tag = "2")]
    pub(crate) value: String,
}

#[derive(Clone, Message)]
pub(crate) struct ValueInfo {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, optional, tag = "2")]
    pub(crate) value_type: Option<TypeProto>,
}

#[derive(Clone, Message)]
pub(crate) struct TypeProto {
    #[prost(message, optional, tag = "1")]
    pub(crate) tensor_type: Option<TensorType>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub(crate) sequence_type: Option<Bytes>,
}

#[derive(Clone, Message)]
pub(crate) struct TensorType {
    #[prost(int32, tag = "1")]
    pub(crate) elem_type: i32,
    #[prost(message, optional, tag = "2")]
    pub(crate) shape: Option<TensorShape>,
}

#[derive(Clone, Message)]
pub(crate) struct TensorShape {
    #[prost(message, repeated, tag = "1")]
    pub(crate) dim: Vec<Dimension>,
}

#[derive(Clone, Message)]
pub(crate) struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub(crate) dim_value: Option<i64>,
    #[prost(string, optional, tag = "2")]
    pub(crate) dim_param: Option<String>,
}

impl ValueInfo {
    pub(crate) fn tensor_type(&self) -> Option<&TensorType> {
        self.value_type.as_ref()?.tensor_type.as_ref()
    }
}

/// Each attribute getter returns `None` or `false` for an absent attribute, and an error for one of another type.
impl NodeProto {
    pub(crate) fn new(op: &str, inputs: &[&str], output: &str, attribute: Vec<Attribute>) -> Self {
        let input = inputs.iter().map(|&name| name.to_owned()).collect();
        Self { input, output: vec![output.to_owned()], op_type: op.to_owned(), attribute, ..Self::default() }
    }

    pub(crate) fn get_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.find_typed_attribute(name, attribute_type::INT)?.map(|matched| matched.i.unwrap_or_default()))
    }

    pub(crate) fn get_flag(&self, name: &str) -> Result<bool> {
        Ok(self.get_int(name)?.is_some_and(|value| value != 0))
    }

    pub(crate) fn get_float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.find_typed_attribute(name, attribute_type::FLOAT)?.map(|matched| matched.f.unwrap_or_default()))
    }

    pub(crate) fn get_string(&self, name: &str) -> Result<Option<&str>> {
        let bytes = self
            .find_typed_attribute(name, attribute_type::STRING)?
            .map(|matched| matched.s.as_deref().unwrap_or_default());
        bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| Error::new(format!("`{name}` is not text")))).transpose()
    }

    pub(crate) fn get_ints(&self, name: &str) -> Result<Option<&[i64]>> {
        Ok(self.find_typed_attribute(name, attribute_type::INTS)?.map(|matched| &matched.ints[..]))
    }

    pub(crate) fn get_floats(&self, name: &str) -> Result<Option<&[f32]>> {
        Ok(self.find_typed_attribute(name, attribute_type::FLOATS)?.map(|matched| &matched.floats[..]))
    }

    pub(crate) fn get_tensor(&self, name: &str) -> Result<Option<&TensorProto>> {
        Ok(self.find_typed_attribute(name, attribute_type::TENSOR)?.and_then(|matched| matched.t.as_deref()))
    }

    /// Returns the op's name, prefixed with its domain unless that is the standard one.
    pub(crate) fn qualified_op_name(&self) -> String {
        if self.domain.is_empty() { self.op_type.clone() } else { format!("{}.{}", self.domain, self.op_type) }
    }

    /// Returns the node's name and op, as the location of an error.
    pub(crate) fn format_location(&self) -> String {
        format!("node `{}` ({})", self.name.escape_debug(), self.qualified_op_name().escape_debug())
    }

    /// Sets `attribute`, replacing any attribute of the same name.
    pub(crate) fn set_attribute(&mut self, attribute: Attribute) {
        self.attribute.retain(|existing| existing.name != attribute.name);
        self.attribute.push(attribute);
    }

    fn find_typed_attribute(&self, name: &str, expected_type: i32) -> Result<Option<&Attribute>> {
        match self.attribute.iter().find(|attribute| attribute.name == name) {
            Some(matched) if matched.kind != expected_type => {
                Err(Error::new(format!("attribute `{name}` has the wrong type")))
            }
            matched => Ok(matched),
        }
    }
}

impl Attribute {
    pub(crate) fn from_int(name: &str, value: i64) -> Self {
        Self { i: Some(value), ..Self::with_type(name, attribute_type::INT) }
    }

    pub(crate) fn from_float(name: &str, value: f32) -> Self {
        Self { f: Some(value), ..Self::with_type(name, attribute_type::FLOAT) }
    }

    pub(crate) fn from_ints(name: &str, values: impl IntoIterator<Item = i64>) -> Self {
        Self { ints: values.into_iter().collect(), ..Self::with_type(name, attribute_type::INTS) }
    }

    pub(crate) fn from_tensor(name: &str, value: TensorProto) -> Self {
        Self { t: Some(Box::new(value)), ..Self::with_type(name, attribute_type::TENSOR) }
    }

    fn with_type(name: &str, kind: i32) -> Self {
        Self { name: name.to_owned(), kind, ..Self::default() }
    }
}
