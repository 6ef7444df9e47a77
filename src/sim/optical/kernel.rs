//! The SIMD implementation of [`TileArithmetic`], on blocks of 64 vectors.
//!
//! Each SIMD lane holds one vector, not one mode, so computing a vector's scale needs no reduction across lanes and
//! every tile size uses the full SIMD width.

use fearless_simd::{Level, dispatch, prelude::*};

use super::addresses::{BLOCK_SIZE, BlockRow, VectorAddresses};
use super::arithmetic::{MIN_SCALE, TileArithmetic};
use super::noise::NoiseSeed;
use super::{BandColumns, InputConversion, PreparedLayer, TileBand};
use crate::base::random::sample_approximate_normal;

/// The number of weight rows that share each load of input codes.
pub(crate) const ROWS_PER_GROUP: usize = 2;
/// The number of SIMD registers that share each load of a weight.
const REGISTERS_PER_GROUP: usize = 4;

/// Adding 1.5 · 2²³ rounds an f32 to an integer, which is then in the low bits in two's complement.
const ROUNDING_OFFSET: f32 = 12_582_912.0;

/// Returns the number of rows in the DAC output for `mode_count` modes: one row of scales, then one row per pair of
/// modes, with both 16-bit codes packed into the bits of each float.
pub(crate) fn code_row_count(mode_count: usize) -> usize {
    1 + mode_count.div_ceil(2)
}

/// Computes the `outputs` of `layer`, and returns whether all of them are finite. `scales` is empty, or holds the
/// minimum scale for each band and sample, in band-major order.
pub(crate) fn compute_layer_outputs(
    level: Level,
    layer: &PreparedLayer,
    inputs: &[f32],
    scales: &[f32],
    outputs: &mut [f32],
    sample_count: usize,
    noise: Option<NoiseSeed>,
) -> bool {
    dispatch!(level, simd => compute_layer_outputs_simd(simd, layer, inputs, scales, outputs, sample_count, noise))
}

/// Converts each of the `channel_sets` of `images` to its [`code_row_count`] planes of scales and DAC codes.
pub(crate) fn convert_images(
    level: Level,
    arithmetic: &TileArithmetic,
    channel_sets: &[BandColumns],
    plane_size: usize,
    images: &[f32],
    sample_count: usize,
) -> Vec<f32> {
    dispatch!(level, simd => convert_images_simd(simd, arithmetic, channel_sets, plane_size, images, sample_count))
}

#[inline(always)]
fn compute_layer_outputs_simd<S: Simd>(
    simd: S,
    layer: &PreparedLayer,
    inputs: &[f32],
    scales: &[f32],
    outputs: &mut [f32],
    sample_count: usize,
    noise: Option<NoiseSeed>,
) -> bool {
    let mode_count = layer.bands.iter().map(|band| band.mode_count).max().unwrap_or(0);
    // The extra row of `sums` receives the results of the padding rows.
    let [values, codes, sums] = &mut [mode_count + 1, code_row_count(mode_count), layer.bias.len() + 1]
        .map(|row_count| vec![BlockRow::splat(0.0); row_count]);
    let (mut input_cursor, mut output_cursor, mut max_magnitude_bits) =
        (layer.input_addresses.iter_blocks(sample_count), layer.output_addresses.iter_blocks(sample_count), 0);
    let mut variances = vec![[0.0f64; BLOCK_SIZE]; if noise.is_some() { sums.len() } else { 0 }];
    let mut first_vector_index = 0;
    while let Some(vector_count) = input_cursor.next_block().and(output_cursor.next_block()) {
        for (sums, &bias) in sums.iter_mut().zip(&layer.bias) {
            sums.0[..BLOCK_SIZE].fill(bias);
        }
        for (band_index, band) in layer.bands.iter().enumerate() {
            if let InputConversion::Pixel(_) = layer.input_conversion {
                input_cursor.gather_rows(simd, inputs, &band.columns.offsets, codes);
            } else {
                input_cursor.gather_rows(simd, inputs, &band.columns.offsets, values);
                codes[0] = BlockRow::splat(MIN_SCALE);
                for run in input_cursor.runs.iter().filter(|_| !scales.is_empty()) {
                    let scale =
                        scales[band_index * sample_count + run.start_offset / layer.input_addresses.sample_stride];
                    codes[0].0[run.first_lane..][..run.length].fill(scale.max(MIN_SCALE));
                }
                compute_dac_codes(simd, &layer.arithmetic, &band.columns.gains, values, codes);
            }
            match &band.packed_weights {
                Some(pairs) => multiply_band_i16(simd, &layer.arithmetic, band, pairs, codes, sums),
                None => multiply_band_f64(&layer.arithmetic, band, codes, sums),
            }
            if noise.is_some() {
                add_variances(band, &codes[0], &mut variances);
            }
        }
        if let Some(noise) = noise {
            add_noise(layer, noise, first_vector_index, &mut variances, sums);
        }
        first_vector_index += vector_count;
        let sums = &mut sums[..layer.bias.len()];
        for sums in sums.iter_mut() {
            if vector_count < BLOCK_SIZE {
                sums.0[vector_count..].fill(0.0);
            }
            for sum in &sums.0[..BLOCK_SIZE] {
                max_magnitude_bits = max_magnitude_bits.max(sum.abs().to_bits());
            }
        }
        output_cursor.scatter_rows(simd, sums, outputs, layer.output_stride);
    }
    f32::from_bits(max_magnitude_bits).is_finite()
}

#[inline(always)]
fn convert_images_simd<S: Simd>(
    simd: S,
    arithmetic: &TileArithmetic,
    channel_sets: &[BandColumns],
    plane_size: usize,
    images: &[f32],
    sample_count: usize,
) -> Vec<f32> {
    let mode_counts = channel_sets.iter().map(|set| set.gains.len());
    let (max_mode_count, sample_stride) =
        (mode_counts.clone().max().unwrap_or(0), plane_size * mode_counts.map(code_row_count).sum::<usize>());
    let [values, codes] = &mut [max_mode_count + 1, code_row_count(max_mode_count)]
        .map(|row_count| vec![BlockRow::splat(0.0); row_count]);
    let addresses = [images.len() / sample_count, sample_stride]
        .map(|sample_stride| VectorAddresses::new(sample_stride, 0..plane_size));
    let [mut input_cursor, mut output_cursor] =
        addresses.each_ref().map(|addresses| addresses.iter_blocks(sample_count));
    let mut converted_codes = vec![0.0; sample_count * sample_stride];
    while input_cursor.next_block().and(output_cursor.next_block()).is_some() {
        let mut memory = &mut converted_codes[..];
        for BandColumns { offsets, gains } in channel_sets {
            input_cursor.gather_rows(simd, images, offsets, values);
            codes[0] = BlockRow::splat(MIN_SCALE);
            compute_dac_codes(simd, arithmetic, gains, values, codes);
            output_cursor.scatter_rows(simd, &codes[..code_row_count(gains.len())], memory, plane_size);
            memory = &mut memory[code_row_count(gains.len()) * plane_size..];
        }
    }
    converted_codes
}

/// Adds the variances of the readings of `band` to `variances`, for a noise standard deviation of one ADC step.
#[inline(always)]
fn add_variances(band: &TileBand, scale: &BlockRow, variances: &mut [[f64; BLOCK_SIZE]]) {
    for row in &band.rows {
        for (variance, scale) in variances[row.output_index].iter_mut().zip(scale.0) {
            *variance += f64::from(scale * row.gain) * f64::from(scale * row.gain);
        }
    }
}

/// Adds noise to the `sums` of the block that starts at the batch's `first_vector_index`, and clears `variances`.
#[inline(always)]
fn add_noise(
    layer: &PreparedLayer,
    noise: NoiseSeed,
    first_vector_index: usize,
    variances: &mut [[f64; BLOCK_SIZE]],
    sums: &mut [BlockRow],
) {
    let first_vector_index = noise.first_sample_index * layer.vector_count + first_vector_index;
    for (output_index, (variances, sums)) in variances.iter_mut().zip(sums).enumerate() {
        let stream_seed = noise.derive_stream_seed(layer.first_program_index, output_index);
        for (lane, (variance, sum)) in variances.iter_mut().zip(&mut sums.0).enumerate() {
            *sum += layer.noise_sigma
                * std::mem::take(variance).sqrt() as f32
                * sample_approximate_normal(stream_seed, first_vector_index + lane);
        }
    }
}

/// Quantizes `values` times `gains` into `codes`. Row 0 of `codes` holds each vector's minimum scale on entry, and is
/// raised to the vector's largest magnitude.
#[inline(always)]
fn compute_dac_codes<S: Simd>(
    simd: S,
    arithmetic: &TileArithmetic,
    gains: &[f32],
    values: &[BlockRow],
    codes: &mut [BlockRow],
) {
    let (width, (scales, pairs)) = (S::f32s::LEN, codes.split_at_mut(1));
    for lane in (0..BLOCK_SIZE).step_by(width) {
        let lanes = lane..lane + width;
        // Compared as integer bits, a NaN is the maximum on every CPU, so it propagates to the output.
        let mut max_magnitude_bits: S::i32s = S::f32s::from_slice(simd, &scales[0].0[lanes.clone()]).bitcast();
        for (values, &gain) in values.iter().zip(gains) {
            let scaled_values = S::f32s::from_slice(simd, &values.0[lanes.clone()]) * gain;
            max_magnitude_bits = max_magnitude_bits.max(scaled_values.abs().bitcast::<S::i32s>());
        }
        let scale: S::f32s = max_magnitude_bits.bitcast();
        scale.store_slice(&mut scales[0].0[lanes.clone()]);
        let factor = S::f32s::splat(simd, arithmetic.input_max as f32) / scale;
        // With an odd mode count, the last mode is paired with an arbitrary value whose weight is zero.
        for (([low, high], gains), pairs) in values.as_chunks::<2>().0.iter().zip(gains.chunks(2)).zip(&mut *pairs) {
            let [low_gain, high_gain] = [gains[0], gains[gains.len() - 1]];
            let low: S::i32s =
                (S::f32s::from_slice(simd, &low.0[lanes.clone()]) * low_gain * factor + ROUNDING_OFFSET).bitcast();
            let high: S::i32s =
                (S::f32s::from_slice(simd, &high.0[lanes.clone()]) * high_gain * factor + ROUNDING_OFFSET).bitcast();
            ((low & 0xffff) | (high << 16)).bitcast::<S::f32s>().store_slice(&mut pairs.0[lanes.clone()]);
        }
    }
}

/// Adds the product of `band` and `codes` to `outputs`, for 16-bit weights whose sums can neither overflow nor clip.
#[inline(always)]
fn multiply_band_i16<S: Simd>(
    simd: S,
    arithmetic: &TileArithmetic,
    band: &TileBand,
    weights: &[[i32; ROWS_PER_GROUP]],
    codes: &[BlockRow],
    outputs: &mut [BlockRow],
) {
    let (width, pair_count, (scales, codes)) = (S::f32s::LEN, band.mode_count.div_ceil(2), (&codes[0].0, &codes[1..]));
    let rounding_bias = S::i32s::splat(simd, 1 << (arithmetic.fraction_bits - 1));
    let shift = S::i32s::splat(simd, arithmetic.fraction_bits as i32);
    for (rows, weights) in band.rows.as_chunks::<ROWS_PER_GROUP>().0.iter().zip(weights.chunks_exact(pair_count)) {
        for lane in (0..BLOCK_SIZE).step_by(REGISTERS_PER_GROUP * width) {
            let mut sums = [[rounding_bias; REGISTERS_PER_GROUP]; ROWS_PER_GROUP];
            for (codes, weights) in codes.iter().zip(weights) {
                let codes = &codes.0[lane..][..REGISTERS_PER_GROUP * width];
                for (sums, &weights) in sums.iter_mut().zip(weights) {
                    let weights: S::i16s = S::i32s::splat(simd, weights).bitcast();
                    for (sum, codes) in sums.iter_mut().zip(codes.chunks_exact(width)) {
                        *sum += weights.pairwise_dot_product(S::f32s::from_slice(simd, codes).bitcast::<S::i16s>());
                    }
                }
            }
            for (row, sums) in rows.iter().zip(sums) {
                let outputs = &mut outputs[row.output_index].0;
                for (register_index, sum) in sums.into_iter().enumerate() {
                    let lanes = lane + register_index * width..lane + (register_index + 1) * width;
                    let scale = S::f32s::from_slice(simd, &scales[lanes.clone()]);
                    let contribution = (sum >> shift).to_float::<S::f32s>() * scale * row.gain;
                    (S::f32s::from_slice(simd, &outputs[lanes.clone()]) + contribution)
                        .store_slice(&mut outputs[lanes]);
                }
            }
        }
    }
}

/// Adds the product of `band` and `codes` to `outputs` for any weights, using f64 values as exact 53-bit integers.
#[inline(always)]
fn multiply_band_f64(arithmetic: &TileArithmetic, band: &TileBand, codes: &[BlockRow], outputs: &mut [BlockRow]) {
    let (fixed_point_scale, adc_max) = (f64::from(1 << arithmetic.fraction_bits), f64::from(arithmetic.adc_max));
    for (row, weights) in band.rows.iter().zip(band.weights.chunks_exact(band.mode_count)) {
        let mut sums = [0.0; BLOCK_SIZE];
        for (pairs, weights) in codes[1..].iter().zip(weights.chunks(2)) {
            let (low, high) = (f64::from(weights[0]), weights.get(1).map_or(0.0, |&weight| weight.into()));
            for (sum, pair) in sums.iter_mut().zip(pairs.0.map(|pair| pair.to_bits() as i32)) {
                *sum += low * f64::from(pair << 16 >> 16) + high * f64::from(pair >> 16);
            }
        }
        for ((output, sum), scale) in outputs[row.output_index].0.iter_mut().zip(sums).zip(codes[0].0) {
            let code = (sum * fixed_point_scale.recip() + 0.5).floor().clamp(-adc_max, adc_max);
            *output += code as f32 * scale * row.gain;
        }
    }
}
