//! Imports ONNX models. `docs/chips/models.md` lists what is supported.
//!
//! A file becomes a flat [`FlatModel`], which is then traced at a known input shape: everything that does not
//! depend on the input's values is constant-folded, and the rest becomes the graph of one sample.

mod class_labels;
mod composite;
mod file;
mod functions;
mod ops;
mod outputs;
mod perturbation;
mod precision;
mod program;
mod proto;
mod runnable;
mod steps;
mod trace;
mod tracer;
mod types;
mod value;
pub(crate) mod writer;

use std::path::{Path, PathBuf};

use prost::bytes::Bytes;

pub(crate) use self::class_labels::read_class_labels;
pub(crate) use self::precision::WideInput;
use self::program::FlatModel;
pub(crate) use self::runnable::{ModelSegment, RunnableModel, TensorPort};
use self::trace::ModelTrace;
use crate::base::error::{InFile, Result, bail, ensure};
use crate::ir::Graph;

/// The file name of the trained model in a design directory.
pub(crate) const FILE_NAME: &str = "model.onnx";

/// The batch size used to track a dynamic batch axis. It is prime, so few reshapes are compatible by chance.
const PROBE_BATCH_SIZE: usize = 7;
const MAX_FIXED_BATCH_SIZE: usize = 1 << 20;

/// A trained ONNX model whose ops are all supported.
#[derive(Debug)]
pub struct Model {
    path: PathBuf,
    /// The encoded model, with its external data inlined.
    bytes: Bytes,
    program: FlatModel,
}

impl Model {
    /// Reads a model and its external data. One error lists all of its unsupported ops.
    pub fn read(path: &Path) -> Result<Self> {
        let (model, bytes) = file::read_model(path).in_file(path)?;
        Ok(Self { path: path.to_owned(), bytes, program: FlatModel::new(model).in_file(path)? })
    }

    /// Decodes a model that is already in memory. Errors refer to it by `path`.
    pub fn from_bytes(bytes: Vec<u8>, path: &Path) -> Result<Self> {
        let bytes = Bytes::from(bytes);
        let program = file::decode_model(&bytes).and_then(FlatModel::new).in_file(path)?;
        Ok(Self { path: path.to_owned(), bytes, program })
    }

    /// Writes the model into `directory` as [`FILE_NAME`], with any external data inlined.
    pub(crate) fn save_to_directory(&self, directory: &Path) -> Result<()> {
        let path = directory.join(FILE_NAME);
        std::fs::write(&path, &self.bytes).in_file(&path)
    }

    /// Returns the shape of one sample, without the batch axis. `None` is a dynamic size.
    pub fn input_shape(&self) -> Result<Vec<Option<usize>>> {
        let input = &self.program.input;
        if matches!(input.dims[..], [] | [Some(_)]) {
            return Ok(input.dims.clone());
        }
        let mut sample_dims = input.dims.clone();
        let batch_size = sample_dims.remove(input.batch_axis);
        // A fixed first axis along which the model combines values is part of the sample, not a batch axis.
        if let (Some(2..), Some(shape)) = (batch_size, sample_dims.iter().copied().collect::<Option<Vec<_>>>())
            && self.trace_graph(&shape).is_err_and(|error| value::is_batch_mixing_error(&error))
        {
            return Ok(input.dims.clone());
        }
        Ok(sample_dims)
    }

    /// Returns the verified model-level graph for one sample of `sample_shape`.
    pub fn to_graph(&self, sample_shape: &[usize]) -> Result<Graph> {
        let graph = self.trace_graph(sample_shape).in_file(&self.path)?.0.graph;
        graph.verify().in_file(&self.path)?;
        Ok(graph)
    }

    /// Converts the model to the form that rten loads, with `tensor_names` as its outputs.
    pub(crate) fn to_runnable(&self, sample_shape: &[usize], tensor_names: &[String]) -> Result<RunnableModel> {
        let (trace, fixed_batch_size) = self.trace_graph(sample_shape).in_file(&self.path)?;
        let source = file::decode_model(&self.bytes).in_file(&self.path)?;
        RunnableModel::new(source, &self.program, &trace, fixed_batch_size, tensor_names).in_file(&self.path)
    }

    /// Returns `None` unless the model computes on its input in a type that `f32` cannot represent exactly.
    pub(crate) fn detect_wide_input(&self) -> Option<WideInput> {
        WideInput::from_model(&self.program)
    }

    /// Returns a copy whose float64 constants are each one `f32` step away. `variant` selects the directions.
    pub(crate) fn perturb_constants(&self, input: WideInput, variant: usize) -> Result<Self> {
        let mut source = file::decode_model(&self.bytes).in_file(&self.path)?;
        perturbation::perturb_constants(&mut source, input, variant);
        Self::from_bytes(prost::Message::encode_to_vec(&source), &self.path)
    }

    /// Rejects a constant offset so large that only samples can show whether `f32` resolves the values around it.
    /// `graph` is the result of [`Model::to_graph`].
    pub(crate) fn check_offsets(&self, graph: &Graph) -> Result<()> {
        precision::check_offsets(graph, &self.program.types).in_file(&self.path)
    }

    /// The path by which errors refer to the model.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Traces the model for `sample_shape`. Also returns the batch size that the model requires, if any.
    fn trace_graph(&self, sample_shape: &[usize]) -> Result<(ModelTrace, Option<usize>)> {
        let input = &self.program.input;
        let trace_with_batch_size = |batch_size: usize| {
            let mut dims = sample_shape.to_vec();
            if dims.len() + 1 == input.dims.len() {
                dims.insert(input.batch_axis, batch_size);
            }
            let matches_declared = |(&size, declared_sizes): (&usize, &Option<usize>)| {
                declared_sizes.is_none_or(|declared_sizes| declared_sizes == size)
            };
            if dims.len() != input.dims.len() || !dims.iter().zip(&input.dims).all(matches_declared) {
                let declared_sizes: Vec<_> =
                    input.dims.iter().map(|size| size.map_or("?".into(), |size| size.to_string())).collect();
                bail!(
                    "a sample of shape {sample_shape:?} does not fit the model's input [{}]",
                    declared_sizes.join(", ")
                );
            }
            ensure!(
                batch_size <= MAX_FIXED_BATCH_SIZE,
                "the model's fixed batch of {batch_size} is past the limit of {MAX_FIXED_BATCH_SIZE}"
            );
            ModelTrace::new(&self.program, sample_shape, dims, batch_size)
        };
        let has_batch = sample_shape.len() + 1 == input.dims.len();
        if let Some(batch_size) = if has_batch { input.dims[input.batch_axis] } else { Some(1) } {
            return Ok((trace_with_batch_size(batch_size)?, Some(batch_size)));
        }
        // Many exports declare a dynamic batch size and then reshape to a batch of one. Those run one sample at a time.
        let single_sample_trace = trace_with_batch_size(1)?;
        match trace_with_batch_size(PROBE_BATCH_SIZE) {
            Ok(batched_trace) if batched_trace.has_same_graph(&single_sample_trace) => Ok((batched_trace, None)),
            Err(error) if value::is_batch_mixing_error(&error) => Err(error),
            _ => Ok((single_sample_trace, Some(1))),
        }
    }
}
