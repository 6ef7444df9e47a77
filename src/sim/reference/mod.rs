//! The trained model, run by rten. No op is computed by this crate's importer or simulator.

mod precision;

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use rten::{ModelOptions, RunOptions, ThreadPool, Value};

pub(crate) use self::precision::PrecisionCheck;
use crate::base::error::{Error, InFile, Result, ensure};
use crate::import::onnx::{Model, ModelSegment, RunnableModel, TensorPort};
use crate::ir::array;

/// The approximate number of elements in the largest tensor of one run, chosen so that the tensor stays in cache.
const ELEMENTS_PER_RUN: usize = 1 << 18;

/// The live tensors of a run, by name.
type Tensors<'a> = HashMap<&'a str, Rc<Value>>;

/// The trained model, loaded into rten.
pub struct ReferenceModel {
    path: PathBuf,
    /// The model's segments in execution order. Each segment's bytes have been moved into its loaded model.
    segments: Vec<(ModelSegment, rten::Model)>,
    input: TensorPort,
    outputs: Vec<TensorPort>,
    samples_per_run: usize,
    is_batch_fixed: bool,
    /// Idle single-thread pools. rten always runs in a pool, so each caller borrows one to use exactly one core.
    idle_pools: Mutex<Vec<Arc<ThreadPool>>>,
}

impl ReferenceModel {
    /// Prepares to compute the named tensors of the model.
    pub fn new(model: &Model, sample_shape: &[usize], tensor_names: &[String]) -> Result<Self> {
        let RunnableModel {
            segments,
            input,
            outputs,
            fixed_batch_size: fixed_batch,
            max_elements_per_sample: max_element_count,
        } = model.to_runnable(sample_shape, tensor_names)?;
        let path = model.path();
        let load_segment = |mut segment: ModelSegment| {
            let runtime =
                ModelOptions::with_all_ops().load(std::mem::take(&mut segment.bytes)).map_err(make_runtime_error)?;
            Ok((segment, runtime))
        };
        Ok(Self {
            path: path.to_owned(),
            segments: run_on_new_thread(|| segments.into_iter().map(load_segment).collect()).in_file(path)?,
            input,
            outputs,
            samples_per_run: fixed_batch.unwrap_or(ELEMENTS_PER_RUN.div_ceil(max_element_count)),
            is_batch_fixed: fixed_batch.is_some(),
            idle_pools: Mutex::default(),
        })
    }

    /// Returns the sample-major values of each requested tensor. Any number of threads may call this concurrently.
    pub fn compute_tensors(&self, inputs: &[f32], sample_count: usize) -> Result<Vec<Vec<f32>>> {
        let values_per_sample = self.input.outer_size * self.input.inner_size;
        ensure!(
            inputs.len() == sample_count * values_per_sample,
            "{} numbers are not {sample_count} samples of {values_per_sample}",
            inputs.len()
        );
        let pool = self.idle_pools.lock().ok().and_then(|mut idle_pools| idle_pools.pop());
        let pool = pool.unwrap_or_else(|| Arc::new(ThreadPool::with_num_threads(1)));
        let mut results = vec![Vec::new(); self.outputs.len()];
        let mut batches = inputs.chunks(self.samples_per_run * values_per_sample);
        let status =
            run_on_new_thread(|| pool.run(|| batches.try_for_each(|batch| self.run_batch(batch, &pool, &mut results))));
        if let Ok(mut idle_pools) = self.idle_pools.lock() {
            idle_pools.push(pool);
        }
        status.map(|()| results).in_file(&self.path)
    }

    /// Runs one batch, zero-padded if the model's batch size is fixed, and appends each output to `results`.
    fn run_batch(&self, batch: &[f32], pool: &Arc<ThreadPool>, results: &mut [Vec<f32>]) -> Result<()> {
        let port = &self.input;
        let input_sample_count = batch.len() / (port.outer_size * port.inner_size);
        let sample_count = if self.is_batch_fixed { self.samples_per_run } else { input_sample_count };
        let mut values = batch.to_vec();
        values.resize(sample_count * port.outer_size * port.inner_size, 0.0);
        let values = swap_outer_axes(values, [sample_count, port.outer_size, port.inner_size]);
        let input = Value::from_shape(port.compute_batch_shape(sample_count), values).map_err(make_runtime_error)?;
        let mut tensors = Tensors::from([(&*port.name, Rc::new(input))]);
        for (segment, runtime) in &self.segments {
            run_segment(segment, runtime, &mut tensors, pool)?;
        }
        for (port, result) in self.outputs.iter().zip(results) {
            let values = convert_to_floats(get_tensor(&tensors, &port.name)?)?;
            let values_per_sample = port.outer_size * port.inner_size;
            ensure!(
                values.len() == sample_count * values_per_sample,
                "rten and the importer disagree on the size of `{}`",
                port.name
            );
            result.extend_from_slice(
                &swap_outer_axes(values, [port.outer_size, sample_count, port.inner_size])
                    [..input_sample_count * values_per_sample],
            );
        }
        Ok(())
    }
}

/// Runs `segment`, adds its outputs to `tensors`, and removes the tensors that no later segment uses.
fn run_segment<'a>(
    segment: &'a ModelSegment,
    runtime: &rten::Model,
    tensors: &mut Tensors<'a>,
    pool: &Arc<ThreadPool>,
) -> Result<()> {
    let inputs = runtime.input_ids().iter().zip(&segment.input_names);
    let inputs = inputs.map(|(&id, name)| Ok((id, get_tensor(tensors, name)?.into()))).collect::<Result<_>>()?;
    // rten's optimizer merges equal constant outputs, and its planner refuses a repeated id.
    let mut output_ids = runtime.output_ids().to_vec();
    output_ids.sort();
    output_ids.dedup();
    let options = RunOptions::default().with_thread_pool(Some(pool.clone()));
    let values = runtime.run(inputs, &output_ids, Some(options)).map_err(make_runtime_error)?;
    let values: HashMap<_, _> = output_ids.iter().zip(values.into_iter().map(Rc::new)).collect();
    segment.released_names.iter().for_each(|name| _ = tensors.remove(&**name));
    tensors
        .extend(segment.output_names.iter().zip(runtime.output_ids()).map(|(name, id)| (&**name, values[id].clone())));
    Ok(())
}

fn get_tensor<'a>(tensors: &'a Tensors<'_>, name: &str) -> Result<&'a Value> {
    tensors
        .get(name)
        .map(Rc::as_ref)
        .ok_or_else(|| make_runtime_error(format!("there is no tensor `{}`", name.escape_debug())))
}

/// Returns the elements of the tensor `value` as `f32`, in row-major order.
fn convert_to_floats(value: &Value) -> Result<Vec<f32>> {
    Ok(match value.clone() {
        Value::FloatTensor(tensor) => tensor.into_data(),
        Value::Int32Tensor(tensor) => tensor.into_data().into_iter().map(|value| value as f32).collect(),
        Value::Int8Tensor(tensor) => tensor.into_data().into_iter().map(f32::from).collect(),
        Value::UInt8Tensor(tensor) => tensor.into_data().into_iter().map(f32::from).collect(),
        _ => return Err(make_runtime_error("an output is not a tensor")),
    })
}

/// Swaps the first two axes of an array of shape `sizes`.
fn swap_outer_axes(values: Vec<f32>, sizes: [usize; 3]) -> Vec<f32> {
    if sizes[..2].contains(&1) { values } else { array::transpose_values(&values, &sizes, &[1, 0, 2]) }
}

/// Runs `job` on a new thread and waits for it. A rayon worker that waits on another pool steals more of its own
/// pool's jobs, and so holds an unbounded number of batches. A worker that waits on a plain thread blocks.
fn run_on_new_thread<T: Send>(job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .spawn_scoped(scope, job)?
            .join()
            .unwrap_or_else(|_| Err(make_runtime_error("the worker thread panicked")))
    })
}

fn make_runtime_error(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("the reference runtime cannot run the model: {cause}"))
}
