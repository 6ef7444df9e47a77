//! The memory addresses of vectors, and the gather and scatter of a block of vectors to and from the kernel's lanes.

use fearless_simd::{f32x16, prelude::*};

/// The number of vectors that the kernel processes at once.
pub(crate) const BLOCK_SIZE: usize = 64;
/// The number of floats that one SIMD move copies.
const MAX_RUN_LENGTH: usize = 16;

/// One value for each vector of a block, followed by padding that a full-width move may overwrite.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct BlockRow(pub(crate) [f32; BLOCK_SIZE + MAX_RUN_LENGTH]);

/// The start offsets of the vectors in a batch.
pub(crate) struct VectorAddresses {
    /// The number of floats per sample.
    pub(crate) sample_stride: usize,
    /// The runs of vectors with consecutive start offsets in a sample, as (first offset, vector count).
    runs: Vec<(usize, usize)>,
}

/// At most [`MAX_RUN_LENGTH`] lanes that are contiguous in memory.
#[derive(Clone, Copy)]
pub(crate) struct LaneRun {
    pub(crate) first_lane: usize,
    pub(crate) start_offset: usize,
    pub(crate) length: usize,
}

/// A cursor over the blocks of a batch.
pub(crate) struct BlockCursor<'a> {
    addresses: &'a VectorAddresses,
    sample_count: usize,
    sample_index: usize,
    run_index: usize,
    /// The number of vectors of run `run_index` that have already been assigned to lanes.
    consumed_count: usize,
    /// The runs of the current block. The last block of a batch may not fill all lanes.
    pub(crate) runs: Vec<LaneRun>,
}

impl BlockRow {
    pub(crate) const fn splat(value: f32) -> Self {
        Self([value; BLOCK_SIZE + MAX_RUN_LENGTH])
    }
}

impl VectorAddresses {
    /// Merges the `start_offsets` of one sample's vectors into runs.
    pub(crate) fn new(sample_stride: usize, start_offsets: impl IntoIterator<Item = usize>) -> Self {
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for start in start_offsets {
            match runs.last_mut() {
                Some((first_offset, vector_count)) if *first_offset + *vector_count == start => *vector_count += 1,
                _ => runs.push((start, 1)),
            }
        }
        Self { sample_stride, runs }
    }

    /// Returns a cursor that is positioned before the first block of a batch of `sample_count` samples.
    pub(crate) fn iter_blocks(&self, sample_count: usize) -> BlockCursor<'_> {
        BlockCursor {
            addresses: self,
            sample_count,
            sample_index: 0,
            run_index: 0,
            consumed_count: 0,
            runs: Vec::with_capacity(BLOCK_SIZE),
        }
    }
}

impl BlockCursor<'_> {
    /// Advances to the next block and returns its vector count, or `None` at the end of the batch.
    #[inline(always)]
    pub(crate) fn next_block(&mut self) -> Option<usize> {
        let (VectorAddresses { sample_stride, runs }, mut lane) = (self.addresses, 0);
        self.runs.clear();
        while lane < BLOCK_SIZE && self.sample_index < self.sample_count {
            let (first_offset, vector_count) = runs[self.run_index];
            let length = (vector_count - self.consumed_count).min(MAX_RUN_LENGTH).min(BLOCK_SIZE - lane);
            self.runs.push(LaneRun {
                first_lane: lane,
                start_offset: self.sample_index * sample_stride + first_offset + self.consumed_count,
                length,
            });
            (lane, self.consumed_count) = (lane + length, self.consumed_count + length);
            if self.consumed_count == vector_count {
                (self.consumed_count, self.run_index) = (0, self.run_index + 1);
                if self.run_index == runs.len() {
                    (self.run_index, self.sample_index) = (0, self.sample_index + 1);
                }
            }
        }
        (lane > 0).then_some(lane)
    }

    /// Loads one row per offset from `memory`. Each run is copied with one full-width move, which may write past its
    /// end because the next run overwrites those lanes.
    #[inline(always)]
    pub(crate) fn gather_rows<S: Simd>(&self, simd: S, memory: &[f32], offsets: &[usize], rows: &mut [BlockRow]) {
        for &LaneRun { first_lane: lane, start_offset: start, length } in &self.runs {
            let (lane, memory) = (lane % BLOCK_SIZE, &memory[start..]);
            if length == 1 {
                rows.iter_mut().zip(offsets).for_each(|(row, &offset)| row.0[lane] = memory[offset]);
                continue;
            }
            for (row, &offset) in rows.iter_mut().zip(offsets) {
                match memory.get(offset..offset + MAX_RUN_LENGTH) {
                    Some(run) => f32x16::from_slice(simd, run).store_slice(&mut row.0[lane..][..MAX_RUN_LENGTH]),
                    None => copy_exact_length(&memory[offset..][..length], &mut row.0[lane..]),
                }
            }
        }
    }

    /// Stores `rows` in `memory`, with consecutive rows `stride` floats apart.
    #[inline(always)]
    pub(crate) fn scatter_rows<S: Simd>(&self, simd: S, rows: &[BlockRow], memory: &mut [f32], stride: usize) {
        for &LaneRun { first_lane: lane, start_offset: start, length } in &self.runs {
            let rows =
                rows.iter().map(|row| &row.0[lane % BLOCK_SIZE..][..MAX_RUN_LENGTH]).zip((start..).step_by(stride));
            match length {
                1 => rows.for_each(|(lanes, start)| memory[start] = lanes[0]),
                MAX_RUN_LENGTH => {
                    for (lanes, start) in rows {
                        f32x16::from_slice(simd, lanes).store_slice(&mut memory[start..][..MAX_RUN_LENGTH]);
                    }
                }
                8.. => rows.for_each(|(lanes, start)| copy_in_two_moves::<8>(&lanes[..length], &mut memory[start..])),
                4.. => rows.for_each(|(lanes, start)| copy_in_two_moves::<4>(&lanes[..length], &mut memory[start..])),
                _ => rows.for_each(|(lanes, start)| copy_in_two_moves::<2>(&lanes[..length], &mut memory[start..])),
            }
        }
    }
}

/// Copies `N` to 2·`N` floats with two overlapping moves of `N` floats.
#[inline(always)]
pub(crate) fn copy_in_two_moves<const N: usize>(source: &[f32], destination: &mut [f32]) {
    let tail_offset = source.len() - N;
    destination[..N].copy_from_slice(&source[..N]);
    destination[tail_offset..][..N].copy_from_slice(&source[tail_offset..][..N]);
}

/// Copies exactly `source.len()` floats. It is not inlined, because the compiler would merge it with the SIMD move in
/// the other branch into one `memcpy` call.
#[inline(never)]
fn copy_exact_length(source: &[f32], destination: &mut [f32]) {
    destination[..source.len()].copy_from_slice(source);
}
