//! Reduces a unitary to a diagonal matrix by Givens rotations of adjacent columns or rows.
//!
//! The matrix is stored with its rows reversed, as B[u][v] = U[N − 1 − u][v], so that sweep i nulls the
//! anti-diagonal u + v = i and a sweep of rows is a sweep of columns of the transpose. A sweep mixes
//! *lines* (columns or rows). A *lane* is a position along a line, and one SIMD vector holds eight lanes.
//! Step j of sweep i nulls lane j of line i − j by rotating that line with line i − j + 1.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use num_complex::Complex64;
use rayon::prelude::*;

use super::ordering::{RotationIndex, RotationSide, get_sweep_side};
use crate::optics::MeshTopology;

/// The maximum size of a matrix that fits in the cache, and is therefore swept on one thread without batching.
pub(crate) const MAX_UNBATCHED_SIZE: usize = 128;
/// The number of sweeps between updates of the part of a large matrix that does not yet determine any rotation.
const SWEEPS_PER_BATCH: usize = 16;
const LANE_COUNT: usize = 8;

/// The rotation [[c, s̄], [−s, c]] on two adjacent modes, with c ≥ 0.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct GivensRotation {
    pub(crate) c: f64,
    pub(crate) s: Complex64,
}

/// A decomposition of a unitary U such that output rotations · U · input rotations = `diagonal`.
pub(crate) struct GivensDecomposition {
    rotations: Vec<GivensRotation>,
    pub(crate) diagonal: Vec<Complex64>,
}

impl GivensDecomposition {
    /// Decomposes the `size` × `size` matrix with the entries `get_entry(row, column)` for a mesh of `topology`.
    /// Returns the deviation from unitarity as the error if it exceeds `tolerance`.
    pub(crate) fn new(
        topology: MeshTopology,
        size: usize,
        get_entry: impl Fn(usize, usize) -> Complex64 + Sync,
        tolerance: f64,
    ) -> Result<Self, f64> {
        let check_deviation = |squared_deviation: f64| {
            if squared_deviation <= tolerance * tolerance { Ok(()) } else { Err(squared_deviation.sqrt()) }
        };
        let compute_squared_deviation = |norm_squared: f64| ((norm_squared - 1.0) / 2.0).powi(2);
        // This check of the first column's norm rejects most non-unitary matrices before the O(N³) work.
        check_deviation(compute_squared_deviation((0..size).map(|row| get_entry(row, 0).norm_sqr()).sum()))?;

        let blocks_per_side = size.div_ceil(LANE_COUNT);
        let load_block = |index: usize| {
            MatrixBlock::from_entries(
                size,
                index / blocks_per_side * LANE_COUNT,
                index % blocks_per_side * LANE_COUNT,
                &get_entry,
            )
        };
        let mut rotations = vec![GivensRotation::default(); first_rotation_index(size - 1)];
        let mut blocks: Vec<MatrixBlock>;
        if size <= MAX_UNBATCHED_SIZE {
            blocks = (0..blocks_per_side * blocks_per_side).map(load_block).collect();
            compute_rotations(topology, &mut blocks.iter_mut().collect::<Vec<_>>(), 0..size - 1, &mut rotations);
        } else {
            blocks = (0..blocks_per_side * blocks_per_side).into_par_iter().map(load_block).collect();
            sweep_in_batches(topology, size, &mut blocks, &mut rotations);
        }

        // Rotations preserve unitarity, and a triangular unitary is diagonal.
        let mut diagonal = vec![Complex64::ZERO; size];
        for v in 0..size {
            let (block, line, lane) =
                blocks[(size - 1 - v) / LANE_COUNT * blocks_per_side + v / LANE_COUNT].locate_entry(size - 1 - v, v);
            let value =
                Complex64::new(std::mem::take(&mut block.re[line][lane]), std::mem::take(&mut block.im[line][lane]));
            check_deviation(compute_squared_deviation(value.norm_sqr()))?;
            diagonal[v] = value / value.norm_sqr().sqrt();
        }
        blocks.iter().try_for_each(|block| check_deviation(block.max_squared_magnitude()))?;
        Ok(Self { rotations, diagonal })
    }

    #[inline]
    pub(crate) fn rotation(&self, index: RotationIndex) -> GivensRotation {
        self.rotations[first_rotation_index(index.sweep) + index.step]
    }
}

/// Returns the index of the first rotation of `sweep` in the list of all rotations. Sweep i has i + 1 rotations.
fn first_rotation_index(sweep: usize) -> usize {
    sweep * (sweep + 1) / 2
}

/// Computes all `rotations` of a large matrix in parallel batches of sweeps.
///
/// Sweep i depends only on the square u, v ≤ i + 1. While one thread processes that square, the other threads apply
/// the previous batch to the strips outside it. Each strip stays in the cache for the entire batch.
fn sweep_in_batches(topology: MeshTopology, size: usize, blocks: &mut [MatrixBlock], rotations: &mut [GivensRotation]) {
    let blocks_per_side = size.div_ceil(LANE_COUNT);
    let (mut previous_sweeps, mut previous_square_size) = (0..0, 0);
    while previous_sweeps.end < size - 1 {
        let sweeps = previous_sweeps.end
            ..(size - 1).min((previous_sweeps.end + 1) / SWEEPS_PER_BATCH * SWEEPS_PER_BATCH + SWEEPS_PER_BATCH - 1);
        let square_size = (sweeps.end + 1).div_ceil(LANE_COUNT);
        let (known_rotations, new_rotations) = rotations.split_at_mut(first_rotation_index(sweeps.start));

        let mut square = Vec::with_capacity(square_size * square_size);
        let mut strips: Vec<[Vec<&mut MatrixBlock>; 2]> =
            (square_size..blocks_per_side).map(|_| Default::default()).collect();
        for (index, block) in blocks.iter_mut().enumerate() {
            match (index / blocks_per_side, index % blocks_per_side) {
                (u, v) if u < square_size && v < square_size => square.push(block),
                (u, v) if v < previous_square_size => strips[u - square_size][0].push(block),
                (u, v) if u < previous_square_size => strips[v - square_size][1].push(block),
                _ => {}
            }
        }
        let apply_previous_batch = |blocks: &mut [&mut MatrixBlock], strip| {
            apply_rotations(topology, blocks, strip, previous_sweeps.clone(), known_rotations)
        };
        rayon::join(
            || {
                for strip_index in previous_square_size..square_size {
                    apply_previous_batch(
                        &mut square,
                        BlockStrip::from_square(RotationSide::Input, square_size, strip_index),
                    );
                    apply_previous_batch(
                        &mut square,
                        BlockStrip::from_square(RotationSide::Output, square_size, strip_index),
                    );
                }
                compute_rotations(topology, &mut square, sweeps.clone(), new_rotations);
            },
            || {
                strips.par_iter_mut().for_each(|[input_strip, output_strip]| {
                    apply_previous_batch(input_strip, BlockStrip { side: RotationSide::Input, start: 0, stride: 1 });
                    apply_previous_batch(output_strip, BlockStrip { side: RotationSide::Output, start: 0, stride: 1 });
                });
            },
        );
        (previous_sweeps, previous_square_size) = (sweeps, square_size);
    }
}

/// Computes the rotations of `sweeps`, applies them to the blocks in `square` and stores them in `rotations`.
fn compute_rotations(
    topology: MeshTopology,
    square: &mut [&mut MatrixBlock],
    sweeps: Range<usize>,
    rotations: &mut [GivensRotation],
) {
    dispatch!(Level::new(), simd => compute_rotations_simd(simd, topology, square, sweeps, rotations));
}

#[inline(always)]
fn compute_rotations_simd<S: Simd>(
    simd: S,
    topology: MeshTopology,
    square: &mut [&mut MatrixBlock],
    sweeps: Range<usize>,
    batch_rotations: &mut [GivensRotation],
) {
    let blocks_per_side = square.len().isqrt();
    for sweep in sweeps.clone() {
        let rotations =
            &mut batch_rotations[first_rotation_index(sweep) - first_rotation_index(sweeps.start)..][..=sweep];
        for strip_index in 0..blocks_per_side {
            let strip = BlockStrip::from_square(get_sweep_side(topology, sweep), blocks_per_side, strip_index);
            let (known_rotations, new_rotations) = rotations.split_at_mut((strip_index * LANE_COUNT).min(sweep + 1));
            let new_count = new_rotations.len().min(LANE_COUNT);
            strip.apply_sweep(simd, square, sweep, known_rotations, &mut new_rotations[..new_count]);
        }
    }
}

/// Applies to `strip` the previously computed rotations of those `sweeps` that act on its side.
fn apply_rotations(
    topology: MeshTopology,
    blocks: &mut [&mut MatrixBlock],
    strip: BlockStrip,
    sweeps: Range<usize>,
    rotations: &[GivensRotation],
) {
    for sweep in sweeps.filter(|&sweep| get_sweep_side(topology, sweep) == strip.side) {
        let known_rotations = &rotations[first_rotation_index(sweep)..][..=sweep];
        dispatch!(Level::new(), simd => strip.apply_sweep(simd, blocks, sweep, known_rotations, &mut []));
    }
}

/// The blocks that hold the same eight lanes of every line, as a start index and a stride in a list of blocks.
#[derive(Clone, Copy)]
struct BlockStrip {
    side: RotationSide,
    start: usize,
    stride: usize,
}

impl BlockStrip {
    /// Returns strip `strip_index` of a row-major square of blocks, for sweeps on `side`.
    fn from_square(side: RotationSide, blocks_per_side: usize, strip_index: usize) -> Self {
        match side {
            RotationSide::Input => Self { side, start: strip_index * blocks_per_side, stride: 1 },
            RotationSide::Output => Self { side, start: strip_index, stride: blocks_per_side },
        }
    }

    /// Applies `known_rotations`, then computes and applies `new_rotations`, one per lane. The line that a rotation
    /// nulls is an operand of the next rotation, so it stays in registers.
    #[inline(always)]
    fn apply_sweep<S: Simd>(
        self,
        simd: S,
        blocks: &mut [&mut MatrixBlock],
        sweep: usize,
        known_rotations: &[GivensRotation],
        new_rotations: &mut [GivensRotation],
    ) {
        let mut line = sweep + 1;
        let mut block = &mut *blocks[self.start + line / LANE_COUNT * self.stride];
        block.set_side(simd, self.side);
        let mut carried_line = block.load_line(simd, line);
        let mut step = 0;
        while step < known_rotations.len() + new_rotations.len() {
            // Fast path for a full block of known rotations, which accounts for nearly all of the work.
            if line.is_multiple_of(LANE_COUNT) && step + LANE_COUNT <= known_rotations.len() {
                let [current_block, preceding_block] = self.get_block_pair(blocks, line / LANE_COUNT);
                preceding_block.set_side(simd, self.side);
                let rotations = &known_rotations[step..step + LANE_COUNT];
                current_block.store_line(
                    0,
                    rotations[0].rotate_lines(preceding_block.load_line(simd, LANE_COUNT - 1), &mut carried_line),
                );
                for (offset, rotation) in rotations.iter().enumerate().skip(1) {
                    preceding_block.store_line(
                        LANE_COUNT - offset,
                        rotation
                            .rotate_lines(preceding_block.load_line(simd, LANE_COUNT - 1 - offset), &mut carried_line),
                    );
                }
                (block, line, step) = (preceding_block, line - LANE_COUNT, step + LANE_COUNT);
                continue;
            }
            let preceding_block = &mut *blocks[self.start + (line - 1) / LANE_COUNT * self.stride];
            preceding_block.set_side(simd, self.side);
            let line_to_null = preceding_block.load_line(simd, line - 1);
            let rotation = match step.checked_sub(known_rotations.len()) {
                None => known_rotations[step],
                Some(lane) => {
                    new_rotations[lane] = GivensRotation::new_nulling(line_to_null.lane(lane), carried_line.lane(lane));
                    new_rotations[lane]
                }
            };
            blocks[self.start + line / LANE_COUNT * self.stride]
                .store_line(line, rotation.rotate_lines(line_to_null, &mut carried_line));
            (line, step) = (line - 1, step + 1);
            block = &mut *blocks[self.start + line / LANE_COUNT * self.stride];
        }
        block.store_line(line, carried_line);
    }

    /// Returns the strip's blocks `block_index` and `block_index` − 1.
    #[inline(always)]
    fn get_block_pair<'a>(self, blocks: &'a mut [&mut MatrixBlock], block_index: usize) -> [&'a mut MatrixBlock; 2] {
        let (head, tail) = blocks.split_at_mut(self.start + block_index * self.stride);
        [&mut *tail[0], &mut *head[self.start + (block_index - 1) * self.stride]]
    }
}

impl GivensRotation {
    /// Returns the rotation that nulls `a` by mixing it with `b`.
    #[inline(always)]
    fn new_nulling(a: Complex64, b: Complex64) -> Self {
        let (a_squared, b_squared) = (a.norm_sqr(), b.norm_sqr());
        if a_squared < 1e-36 {
            Self { c: 1.0, s: Complex64::ZERO }
        } else if b_squared < 1e-100 {
            Self { c: 0.0, s: Complex64::ONE }
        } else {
            let scale = 1.0 / (b_squared * (a_squared + b_squared)).sqrt();
            Self { c: b_squared * scale, s: a * b.conj() * scale }
        }
    }

    /// Returns s̄·a + c·b, and stores c·a − s·b in `b`.
    #[inline(always)]
    fn rotate_lines<S: Simd>(&self, a: LineSegment<S>, b: &mut LineSegment<S>) -> LineSegment<S> {
        let (c, re, im) = (self.c, self.s.re, self.s.im);
        let result = LineSegment {
            re: b.re.mul_add(c, a.im.mul_add(im, a.re * re)),
            im: b.im.mul_add(c, a.im.mul_sub(re, a.re * im)),
        };
        *b = LineSegment {
            re: b.im.mul_add(im, (-b.re).mul_add(re, a.re * c)),
            im: (-b.im).mul_add(re, (-b.re).mul_add(im, a.im * c)),
        };
        result
    }
}

/// Eight consecutive complex entries of one row or column.
#[derive(Clone, Copy)]
struct LineSegment<S: Simd> {
    re: f64x8<S>,
    im: f64x8<S>,
}

impl<S: Simd> LineSegment<S> {
    #[inline(always)]
    fn lane(&self, lane: usize) -> Complex64 {
        Complex64::new(self.re[lane], self.im[lane])
    }
}

/// An 8×8 submatrix, indexed by line and then lane. It is transposed in place when a sweep acts on the other side.
#[repr(C, align(64))]
struct MatrixBlock {
    re: [[f64; LANE_COUNT]; LANE_COUNT],
    im: [[f64; LANE_COUNT]; LANE_COUNT],
    side: RotationSide,
}

impl MatrixBlock {
    /// Loads the block whose first entry is at row `u` and column `v` of B, padded with zeros beyond `size`.
    fn from_entries(size: usize, u: usize, v: usize, get_entry: impl Fn(usize, usize) -> Complex64) -> Self {
        let mut block = Self { re: Default::default(), im: Default::default(), side: RotationSide::Input };
        for line in 0..LANE_COUNT.min(size - v) {
            for lane in 0..LANE_COUNT.min(size - u) {
                Complex64 { re: block.re[line][lane], im: block.im[line][lane] } =
                    get_entry(size - 1 - u - lane, v + line);
            }
        }
        block
    }

    /// Returns the block with the line and lane indices of the entry at row `u` and column `v` of B.
    fn locate_entry(&mut self, u: usize, v: usize) -> (&mut Self, usize, usize) {
        let (line, lane) = if self.side == RotationSide::Input { (v, u) } else { (u, v) };
        (self, line % LANE_COUNT, lane % LANE_COUNT)
    }

    /// Returns the largest squared magnitude of the entries, or infinity if an entry is NaN.
    fn max_squared_magnitude(&self) -> f64 {
        let parts = self.re.as_flattened().iter().zip(self.im.as_flattened());
        let bits = parts.map(|(re, im)| (re * re + im * im).abs().to_bits()).fold(0, u64::max);
        f64::from_bits(bits.min(f64::INFINITY.to_bits()))
    }

    /// Transposes the block if it is not already laid out for sweeps on `side`.
    #[inline(always)]
    fn set_side<S: Simd>(&mut self, simd: S, side: RotationSide) {
        if self.side != side {
            self.side = side;
            transpose_lines(simd, &mut self.re);
            transpose_lines(simd, &mut self.im);
        }
    }

    #[inline(always)]
    fn load_line<S: Simd>(&self, simd: S, line: usize) -> LineSegment<S> {
        LineSegment {
            re: f64x8::load_array(simd, self.re[line % LANE_COUNT]),
            im: f64x8::load_array(simd, self.im[line % LANE_COUNT]),
        }
    }

    #[inline(always)]
    fn store_line<S: Simd>(&mut self, line: usize, values: LineSegment<S>) {
        (self.re[line % LANE_COUNT], self.im[line % LANE_COUNT]) = (values.re.to_array(), values.im.to_array());
    }
}

/// Transposes an 8×8 matrix in place with three perfect shuffles.
#[inline(always)]
fn transpose_lines<S: Simd>(simd: S, lines: &mut [[f64; LANE_COUNT]; LANE_COUNT]) {
    let mut vectors = [f64x8::splat(simd, 0.0); LANE_COUNT];
    for (vector, line) in vectors.iter_mut().zip(&*lines) {
        *vector = f64x8::load_array(simd, *line);
    }
    for _ in 0..3 {
        let previous_vectors = vectors;
        for k in 0..LANE_COUNT / 2 {
            (vectors[2 * k], vectors[2 * k + 1]) = previous_vectors[k].interleave(previous_vectors[k + LANE_COUNT / 2]);
        }
    }
    for (vector, line) in vectors.iter().zip(lines) {
        *line = vector.to_array();
    }
}
