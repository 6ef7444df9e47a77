//! The complex fields of several beams on a core's modes, and a record of those fields at each heater.

use std::ops::Range;

use fearless_simd::{f64x8, prelude::*};
use nalgebra::Matrix2;
use num_complex::Complex64;

/// The fields recorded at a heater are padded with zeros to a multiple of this number of SIMD lanes.
pub(crate) const FIELD_LANE_COUNT: usize = 16;
/// The number of beams in a [`BeamBlock`].
const LANE_COUNT: usize = 8;

/// The complex fields of independent beams, as a modes × beams matrix.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct BeamMatrix {
    beam_count: usize,
    blocks: Vec<BeamBlock>,
}

/// The fields of the beams just after a range of heaters. Single precision is sufficient for derivatives.
#[derive(Debug, Clone, Default)]
pub(crate) struct HeaterFields {
    heater_range: Range<usize>,
    /// 1 to record only the heated waveguide, or 2 to record the other arm of its MZI too.
    arm_count: usize,
    /// The number of beams, rounded up to a multiple of [`FIELD_LANE_COUNT`].
    padded_beam_count: usize,
    values: Vec<f32>,
}

/// The fields of [`LANE_COUNT`] beams on one mode.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C, align(64))]
struct BeamBlock {
    re: [f64; LANE_COUNT],
    im: [f64; LANE_COUNT],
}

impl BeamMatrix {
    /// Builds the matrix with the entries `get_field(mode, beam)`.
    pub(crate) fn new(
        mode_count: usize,
        beam_count: usize,
        mut get_field: impl FnMut(usize, usize) -> Complex64,
    ) -> Self {
        let mut blocks = vec![BeamBlock::default(); mode_count * beam_count.div_ceil(LANE_COUNT)];
        for (mode, row) in blocks.chunks_mut(beam_count.div_ceil(LANE_COUNT)).enumerate() {
            for beam in 0..beam_count {
                let BeamBlock { re, im } = &mut row[beam / LANE_COUNT];
                Complex64 { re: re[beam % LANE_COUNT], im: im[beam % LANE_COUNT] } = get_field(mode, beam);
            }
        }
        Self { beam_count, blocks }
    }

    /// Returns one beam per mode, where beam k has the amplitude `amplitudes[k]` on mode k and 0 elsewhere.
    pub(crate) fn from_diagonal(amplitudes: &[f64]) -> Self {
        let get_amplitude = |mode, beam| if mode == beam { amplitudes[mode] } else { 0.0 };
        Self::new(amplitudes.len(), amplitudes.len(), |mode, beam| get_amplitude(mode, beam).into())
    }

    pub(crate) fn beam_count(&self) -> usize {
        self.beam_count
    }

    #[inline]
    pub(crate) fn field(&self, mode: usize, beam: usize) -> Complex64 {
        let BeamBlock { re, im } = &self.blocks[self.block_range(mode).start + beam / LANE_COUNT];
        Complex64::new(re[beam % LANE_COUNT], im[beam % LANE_COUNT])
    }

    /// Returns the real parts, which homodyne detection measures, in row-major order.
    pub(crate) fn to_real_parts(&self) -> Vec<f64> {
        let mut real_parts = Vec::with_capacity(self.blocks.len() * LANE_COUNT);
        for row in self.blocks.chunks(self.beam_count.div_ceil(LANE_COUNT)) {
            let end = real_parts.len() + self.beam_count;
            row.iter().for_each(|block| real_parts.extend_from_slice(&block.re));
            real_parts.truncate(end);
        }
        real_parts
    }

    /// Returns the range of `blocks` that holds the row of `mode`.
    #[inline(always)]
    fn block_range(&self, mode: usize) -> Range<usize> {
        let blocks_per_row = self.beam_count.div_ceil(LANE_COUNT);
        mode * blocks_per_row..(mode + 1) * blocks_per_row
    }

    /// Multiplies the rows `mode` and `mode` + 1 by `matrix`.
    #[inline(always)]
    pub(super) fn apply_matrix<S: Simd>(&mut self, simd: S, mode: usize, matrix: &Matrix2<Complex64>) {
        let row = self.block_range(mode);
        let (upper, lower) = self.blocks[row.start..][..2 * row.len()].split_at_mut(row.len());
        for (upper, lower) in upper.iter_mut().zip(lower) {
            (*upper, *lower) = (
                combine_blocks(simd, [matrix.m11, matrix.m12], upper, lower),
                combine_blocks(simd, [matrix.m21, matrix.m22], upper, lower),
            );
        }
    }

    /// Swaps the rows `mode` and `mode` + 1.
    #[inline(always)]
    pub(super) fn swap_modes(&mut self, mode: usize) {
        let row = self.block_range(mode);
        let (upper, lower) = self.blocks[row.start..][..2 * row.len()].split_at_mut(row.len());
        upper.swap_with_slice(lower);
    }

    /// Multiplies the row of `mode` by `factor`.
    #[inline(always)]
    pub(super) fn scale_mode<S: Simd>(&mut self, simd: S, mode: usize, factor: Complex64) {
        let row = self.block_range(mode);
        for block in &mut self.blocks[row] {
            let [re, im] = multiply_block(simd, factor, block);
            *block = BeamBlock { re: re.to_array(), im: im.to_array() };
        }
    }
}

impl HeaterFields {
    /// Selects the heaters to record, and allocates `arm_count` × `beam_count` fields for each.
    pub(crate) fn select_heaters(&mut self, heater_range: Range<usize>, arm_count: usize, beam_count: usize) {
        let padded_beam_count = beam_count.next_multiple_of(FIELD_LANE_COUNT);
        // Lanes after the last block of beams are never written, so they must be reset to zero.
        if beam_count.next_multiple_of(LANE_COUNT) < padded_beam_count {
            self.values.clear();
        }
        self.values.resize(heater_range.len() * arm_count * 2 * padded_beam_count, 0.0);
        (self.heater_range, self.arm_count, self.padded_beam_count) = (heater_range, arm_count, padded_beam_count);
    }

    /// Returns the real and the imaginary parts of the fields on one arm at a heater, by beam.
    #[inline(always)]
    pub(crate) fn get_components(&self, heater_index: usize, arm_index: usize) -> (&[f32], &[f32]) {
        self.values[self.start_index(heater_index, arm_index)..][..2 * self.padded_beam_count]
            .split_at(self.padded_beam_count)
    }

    /// Returns the sum over beams of the field on arm `arms[0]` times the field of `other` on arm `arms[1]`, without
    /// conjugation.
    pub(crate) fn compute_overlap(&self, other: &Self, heater_index: usize, arms: [usize; 2]) -> Complex64 {
        let ((a, b), (c, d)) =
            (self.get_components(heater_index, arms[0]), other.get_components(heater_index, arms[1]));
        let mut sums = [[0.0; 4]; 2];
        let [a, b, c, d] = [a, b, c, d].map(|part| part.as_chunks::<4>().0);
        for (((a, b), c), d) in a.iter().zip(b).zip(c).zip(d) {
            for lane in 0..4 {
                sums[0][lane] += a[lane] * c[lane] - b[lane] * d[lane];
                sums[1][lane] += a[lane] * d[lane] + b[lane] * c[lane];
            }
        }
        let [re, im] = sums.map(|sums| f64::from(sums.iter().sum::<f32>()));
        Complex64::new(re, im)
    }

    /// Returns the index in `values` at which the fields on one arm at a heater start.
    #[inline(always)]
    fn start_index(&self, heater_index: usize, arm_index: usize) -> usize {
        ((heater_index - self.heater_range.start) * self.arm_count + arm_index) * 2 * self.padded_beam_count
    }

    /// Records the sum of the rows `modes` of `beams`, weighted by `factors`, if the heater and the arm are selected.
    #[inline(always)]
    pub(super) fn record_fields<S: Simd>(
        &mut self,
        simd: S,
        (heater_index, arm_index): (usize, usize),
        beams: &BeamMatrix,
        modes: [usize; 2],
        factors: [Complex64; 2],
    ) {
        if arm_index >= self.arm_count || !self.heater_range.contains(&heater_index) {
            return;
        }
        let start = self.start_index(heater_index, arm_index);
        let (re, im) = self.values[start..][..2 * self.padded_beam_count].split_at_mut(self.padded_beam_count);
        let slots = re.as_chunks_mut::<LANE_COUNT>().0.iter_mut().zip(im.as_chunks_mut::<LANE_COUNT>().0);
        let rows = beams.blocks[beams.block_range(modes[0])].iter().zip(&beams.blocks[beams.block_range(modes[1])]);
        for ((re, im), (upper, lower)) in slots.zip(rows) {
            let sum = combine_blocks(simd, factors, upper, lower);
            for lane in 0..LANE_COUNT {
                (re[lane], im[lane]) = (sum.re[lane] as f32, sum.im[lane] as f32);
            }
        }
    }
}

/// Returns the real and imaginary parts of `factor` · `block`. It avoids fused multiply-add, which would round
/// differently on a CPU without that instruction.
#[inline(always)]
fn multiply_block<S: Simd>(simd: S, factor: Complex64, block: &BeamBlock) -> [f64x8<S>; 2] {
    let (re, im) = (f64x8::from_slice(simd, &block.re), f64x8::from_slice(simd, &block.im));
    [re * factor.re - im * factor.im, re * factor.im + im * factor.re]
}

/// Returns `factors[0]` · `upper` + `factors[1]` · `lower`.
#[inline(always)]
fn combine_blocks<S: Simd>(simd: S, factors: [Complex64; 2], upper: &BeamBlock, lower: &BeamBlock) -> BeamBlock {
    let (upper, lower) = (multiply_block(simd, factors[0], upper), multiply_block(simd, factors[1], lower));
    BeamBlock { re: (upper[0] + lower[0]).to_array(), im: (upper[1] + lower[1]).to_array() }
}
