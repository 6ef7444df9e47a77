//! Processes a data set in parallel batches without holding all of it in memory.

use rayon::prelude::*;

use crate::base::error::Result;
use crate::base::progress::ProgressTask;
use crate::import::data::{Dataset, SampleBatch};

/// The number of input values to read ahead. At least one batch per thread is read.
const READ_AHEAD_VALUE_COUNT: usize = 1 << 21;
const MAX_BATCHES_PER_THREAD: usize = 64;

/// Runs `process_batch` in parallel on batches of `batch_size` samples, and passes the results to `consume_result` in
/// the data set's order.
pub(crate) fn for_each_batch<T: Send>(
    data: &mut Dataset,
    batch_size: usize,
    process_batch: impl Fn(&SampleBatch) -> Result<T> + Sync,
    mut consume_result: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (thread_count, progress) =
        (rayon::current_num_threads(), ProgressTask::with_total("Samples", data.sample_count()));
    let process_batch =
        |batch: &SampleBatch| process_batch(batch).inspect(|_| progress.add_completed(batch.sample_count));
    let mut read_batches = || {
        let (mut batches, mut value_count) = (Vec::new(), 0);
        while batches.len() % thread_count != 0
            || (value_count < READ_AHEAD_VALUE_COUNT && batches.len() < MAX_BATCHES_PER_THREAD * thread_count)
        {
            let Some(batch) = data.next_batch(batch_size)? else { break };
            value_count += batch.values.len();
            batches.push(batch);
        }
        Ok(batches)
    };
    let mut batches = read_batches()?;
    while !batches.is_empty() {
        let (next_batches, results): (Result<_>, Vec<_>) =
            rayon::join(&mut read_batches, || batches.par_iter().with_max_len(1).map(process_batch).collect());
        results.into_iter().try_for_each(|result| consume_result(result?))?;
        batches = next_batches?;
    }
    Ok(())
}

/// Concatenates several sample-major `outputs` into one row per sample.
pub(crate) fn concatenate_outputs(mut outputs: Vec<Vec<f32>>, sample_count: usize) -> Vec<f32> {
    if outputs.len() == 1 {
        return outputs.remove(0);
    }
    let iter_row = |sample_index| {
        outputs.iter().flat_map(move |values| {
            &values[sample_index * (values.len() / sample_count)..][..values.len() / sample_count]
        })
    };
    (0..sample_count).flat_map(iter_row).copied().collect()
}
