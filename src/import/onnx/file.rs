//! Reads a model file and its external data files.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use prost::Message;
use prost::bytes::Bytes;
use prost::encoding::{self, DecodeContext, WireType};

use super::proto::{ModelProto, TensorProto};
use crate::base::error::{Error, Result, bail, ensure};

/// The maximum size of a model with its external data. It is below protobuf's limit of 2 GiB, so one file holds it.
pub(crate) const MAX_BYTES: u64 = 2_000_000_000;

/// The maximum number of length-delimited fields. They are counted before decoding, because an empty message takes
/// two bytes in the file and a hundred times that in memory.
const MAX_FIELD_COUNT: usize = 5_000_000;

/// Reads the model at `path` and inlines its external data. Also returns the encoding of the self-contained model.
pub(crate) fn read_model(path: &Path) -> Result<(ModelProto, Bytes)> {
    let file = File::open(path)?;
    let mut bytes = Vec::with_capacity(check_model_size(file.metadata()?.len())?);
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    let mut total_bytes = check_model_size(bytes.len() as u64)? as u64;
    let bytes = Bytes::from(bytes);
    let mut field_count = 0;
    count_fields(&bytes, MessageType::Model, &mut field_count);
    ensure!(
        field_count <= MAX_FIELD_COUNT,
        "the model is past the limit of {MAX_FIELD_COUNT} names, nodes and attributes"
    );
    let mut model = decode_model(&bytes)?;

    let function_nodes = model.functions.iter_mut().flat_map(|function| &mut function.node);
    let Some(graph) = &mut model.graph else { return Err(build_invalid_model_error(&bytes, "the file has no graph")) };
    let attributes = graph.node.iter_mut().chain(function_nodes).flat_map(|node| &mut node.attribute);
    let tensors = graph.initializer.iter_mut().chain(attributes.filter_map(|attribute| attribute.t.as_deref_mut()));
    let mut external_tensors = tensors.filter(|tensor| tensor.data_location != 0).peekable();
    if external_tensors.peek().is_none() {
        return Ok((model, bytes));
    }
    for tensor in external_tensors {
        inline_external_data(tensor, path, &mut total_bytes)
            .map_err(|error| error.at(format!("tensor `{}`", tensor.name.escape_debug())))?;
    }
    // Decoded again so that the tensors share these bytes and the weights are held once.
    let bytes = Bytes::from(model.encode_to_vec());
    Ok((decode_model(&bytes)?, bytes))
}

/// Decodes a model, whose tensors share the memory of `bytes`.
pub(crate) fn decode_model(bytes: &Bytes) -> Result<ModelProto> {
    ModelProto::decode(bytes.clone())
        .map_err(|_| build_invalid_model_error(bytes, "the file is truncated, damaged or in another format"))
}

/// The types of the [`super::proto`] messages that contain other messages. `Leaf` is any other type.
#[derive(Clone, Copy)]
enum MessageType {
    Model,
    Graph,
    Function,
    Node,
    Attribute,
    Value,
    Type,
    TensorType,
    Leaf,
}

/// Adds the number of length-delimited fields in `bytes`, recursively, to `field_count`.
/// Stops at malformed data, which decoding then reports.
fn count_fields(mut bytes: &[u8], message_type: MessageType, field_count: &mut usize) -> Option<()> {
    while *field_count <= MAX_FIELD_COUNT {
        let (tag, wire_type) = encoding::decode_key(&mut bytes).ok()?;
        if wire_type != WireType::LengthDelimited {
            encoding::skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()?;
            continue;
        }
        let length = prost::decode_length_delimiter(&mut bytes).ok()?;
        let field = bytes.split_off(..length)?;
        *field_count += 1;
        let nested_type = match (message_type, tag) {
            (MessageType::Model, 7) => MessageType::Graph,
            (MessageType::Model, 25) => MessageType::Function,
            (MessageType::Graph, 1) | (MessageType::Function, 7) => MessageType::Node,
            (MessageType::Node, 5) | (MessageType::Function, 11) => MessageType::Attribute,
            (MessageType::Graph, 11 | 12) => MessageType::Value,
            (MessageType::Value, 2) => MessageType::Type,
            (MessageType::Type, 1) => MessageType::TensorType,
            (MessageType::Graph | MessageType::Attribute, 5) | (MessageType::TensorType, 2) => MessageType::Leaf,
            _ => continue,
        };
        count_fields(field, nested_type, field_count);
    }
    None
}

/// Builds the error for a file that is not ONNX, with a hint if `bytes` has a known signature.
fn build_invalid_model_error(bytes: &[u8], reason: &str) -> Error {
    let error = Error::new(format!("not an ONNX model: {reason}"));
    match bytes {
        [b'P', b'K', 3, 4, ..] | [0x89, b'H', b'D', b'F', ..] | [0x80, 2..=5, ..] => {
            error.hint("the file looks like a framework's own file; export the model to ONNX")
        }
        _ if bytes.starts_with(b"version https://git-lfs") => {
            error.hint("the file is a Git LFS pointer; run `git lfs pull`")
        }
        _ => error,
    }
}

fn check_model_size(byte_count: u64) -> Result<usize> {
    ensure!(byte_count <= MAX_BYTES, "the model, with its external data, is past the limit of {MAX_BYTES} bytes");
    Ok(byte_count as usize)
}

/// Loads the external data of `tensor` into its `raw_data`, and adds the size to `total_bytes`.
fn inline_external_data(tensor: &mut TensorProto, model_path: &Path, total_bytes: &mut u64) -> Result<()> {
    let find_entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let parse_integer = |key: &str| {
        let parse_result = find_entry(key).map(|text| text.parse::<u64>()).transpose();
        parse_result.map_err(|_| Error::new(format!("the {key} of the external data is not a whole number")))
    };
    let Some(location) = find_entry("location") else { bail!("the external data has no location") };
    let mut file = open_external_data(model_path, location)?;
    let (file_size, offset) = (file.metadata()?.len(), parse_integer("offset")?.unwrap_or(0));
    let length = parse_integer("length")?.unwrap_or(file_size.saturating_sub(offset));
    let end = offset.saturating_add(length);
    ensure!(end <= file_size, "the external data ends at byte {end} of {location:?}, which has only {file_size}");
    *total_bytes = check_model_size(total_bytes.saturating_add(length))? as u64;
    let mut data = vec![0; length as usize];
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut data)?;
    (tensor.raw_data, tensor.external_data, tensor.data_location) = (data.into(), Vec::new(), 0);
    Ok(())
}

/// Opens the external data file `location`, which must be inside the directory of `model_path`.
/// Otherwise a model could copy any of the user's files into a design.
fn open_external_data(model_path: &Path, location: &str) -> Result<File> {
    let build_outside_error =
        || Error::new(format!("the external data {location:?} lies outside the model's directory"));
    if !Path::new(location).components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
    {
        return Err(build_outside_error());
    }
    let to_read_error = |error: std::io::Error| {
        Error::new(format!("cannot read the external data {location:?}: {error}"))
            .hint("keep that file, under that name, beside the model")
    };
    let path = model_path.with_file_name(location).canonicalize().map_err(to_read_error)?;
    // Download caches symlink a model and its data to files in one directory of blobs.
    let allowed_directories =
        [model_path.with_file_name(".").canonicalize()?, model_path.canonicalize()?.with_file_name("")];
    if !allowed_directories.iter().any(|directory| path.starts_with(directory)) {
        return Err(build_outside_error());
    }
    ensure!(path.is_file(), "the external data {location:?} is not a file");
    File::open(path).map_err(to_read_error)
}
