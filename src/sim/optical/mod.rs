//! An optical layer, from DAC codes to ADC codes.
//!
//! Each program's transfer matrix is computed once and stored in fixed point.

mod addresses;
pub(crate) mod arithmetic;
mod kernel;
pub(crate) mod noise;
mod stream;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use fearless_simd::Level;
use rayon::prelude::*;

pub(crate) use self::addresses::BLOCK_SIZE;
use self::addresses::VectorAddresses;
use self::arithmetic::TileArithmetic;
use self::kernel::ROWS_PER_GROUP;
use self::noise::NoiseSeed;
use self::stream::StreamLayout;
use crate::backends::mesh::ChipHardware;
use crate::base::error::Result;
use crate::base::units::Loss;
use crate::ir::{OpticalLayer, TappedDelayLine};
use crate::optics::{ChipModel, PhaseShifterModel, delay};

/// An optical layer with precomputed weights and addresses, ready for the kernel.
pub(crate) struct PreparedLayer {
    arithmetic: TileArithmetic,
    bands: Vec<TileBand>,
    bias: Vec<f32>,
    input_addresses: VectorAddresses,
    output_addresses: VectorAddresses,
    /// The distance in elements between consecutive outputs of one vector.
    output_stride: usize,
    /// The memory layout of the pixel stream, for a convolution.
    stream_layout: Option<StreamLayout>,
    input_conversion: InputConversion,
    first_program_index: usize,
    /// The standard deviation of a reading's noise, in ADC steps.
    noise_sigma: f32,
    /// The number of vectors per sample.
    vector_count: usize,
}

/// How the inputs of a layer's bands are converted to DAC codes.
enum InputConversion {
    /// Each band converts each of its vectors with a separate scale.
    Vector,
    /// Each band converts its vectors with one scale for the entire sample, as optical delay lines require.
    Stream,
    /// Each band takes one tap of a set of channels, so every pixel is converted once, before it is streamed.
    /// Each set of channels produces a plane of scales, followed by one plane for each pair of codes.
    Pixel(Vec<BandColumns>),
}

/// Computes the effective weights of a layer's programs on their cores.
pub(crate) struct LayerTiles<'a> {
    layer: &'a OpticalLayer<'a>,
    chip: &'a ChipModel<'a>,
    arithmetic: TileArithmetic,
    /// The standard deviation of a reading's noise, in ADC steps.
    noise_sigma: f32,
    /// The amplitude transmission of each delay-line tap, with the receiver gain. A single 1 without optical lines.
    tap_amplitudes: Vec<f64>,
    /// `None` if the heaters are assumed to have settled completely.
    settling: Option<HeaterSettling<'a>>,
}

/// The incomplete settling of the heaters from the previous program's phases.
pub(crate) struct HeaterSettling<'a> {
    /// The fraction of each phase step that remains when the program starts to compute.
    pub(crate) residual: f64,
    /// For each tile, the codes of the previous program on its core.
    pub(crate) previous_codes: &'a [&'a [u32]],
}

/// The DAC and ADC codes of each mode, for one vector on one program.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Conversion {
    pub(crate) program_index: usize,
    pub(crate) vector_index: usize,
    pub(crate) scale: f32,
    pub(crate) dac_codes: Vec<i32>,
    pub(crate) adc_codes: Vec<i32>,
}

/// Consecutive tiles that take the same inputs, without their unused modes.
struct TileBand {
    /// The inputs that the band gathers.
    columns: BandColumns,
    mode_count: usize,
    /// The used output rows, padded to a multiple of [`ROWS_PER_GROUP`].
    rows: Vec<BandRow>,
    /// The fixed-point weights in row-major order. Empty if `packed_weights` is set.
    weights: Vec<i32>,
    /// The 16-bit weights of two columns in each entry, ordered by row group and then by column pair.
    packed_weights: Option<Vec<[i32; ROWS_PER_GROUP]>>,
}

/// The input offset and digital gain of each used mode of a band.
#[derive(PartialEq)]
struct BandColumns {
    /// The offset of each input from the start of its vector.
    offsets: Vec<usize>,
    gains: Vec<f32>,
}

/// The layer output that one row of a band adds to, and the row's digital gain.
struct BandRow {
    output_index: usize,
    gain: f32,
}

impl PreparedLayer {
    /// Groups `tiles` into bands, and precomputes their weights and the input and output addresses.
    pub(crate) fn new(tiles: &LayerTiles<'_>) -> Self {
        let (layer, arithmetic) = (tiles.layer, tiles.arithmetic);
        let (stream_layout, tile_indices) =
            (layer.schedule.map(StreamLayout::new), Vec::from_iter(0..layer.tile_count()));
        let bands: Vec<_> = tile_indices.chunk_by(|&a, &b| layer.columns.tile(a) == layer.columns.tile(b)).collect();
        let mut bands: Vec<_> = bands
            .into_par_iter()
            .filter_map(|tile_indices| TileBand::new(tiles, tile_indices, stream_layout.as_ref()))
            .collect();
        let input_conversion = match &stream_layout {
            Some(_) if layer.line().is_some() => InputConversion::Stream,
            Some(stream_layout) => stream_layout.share_dac_conversions(&mut bands),
            None => InputConversion::Vector,
        };
        let build_dense_addresses =
            |size| VectorAddresses::new(layer.vector_count * size, (0..layer.vector_count).map(|vector| vector * size));
        let (input_addresses, output_addresses, output_stride) = match layer.schedule.zip(stream_layout.as_ref()) {
            Some((schedule, stream_layout)) => {
                let positions = schedule.sort_outputs_by_time();
                let input_addresses = stream_layout.compute_patch_addresses(
                    layer.input_count,
                    &input_conversion,
                    positions.iter().map(|&output_index| schedule.valid_times[output_index]),
                );
                (
                    input_addresses,
                    VectorAddresses::new(layer.vector_count * layer.bias.len(), positions),
                    layer.vector_count,
                )
            }
            None => (build_dense_addresses(layer.input_count), build_dense_addresses(layer.bias.len()), 1),
        };
        let (bias, noise_sigma, &OpticalLayer { first_program: first_program_index, vector_count, .. }) =
            (layer.bias.to_vec(), tiles.noise_sigma, layer);
        Self {
            arithmetic,
            bands,
            bias,
            input_addresses,
            output_addresses,
            output_stride,
            stream_layout,
            input_conversion,
            first_program_index,
            noise_sigma,
            vector_count,
        }
    }

    /// Returns the layer's outputs for `sample_count` samples, or `None` if an output is not finite.
    pub(crate) fn compute_outputs(
        &self,
        level: Level,
        inputs: &[f32],
        sample_count: usize,
        noise: Option<NoiseSeed>,
    ) -> Option<Vec<f32>> {
        let mut outputs = vec![0.0; sample_count * self.output_addresses.sample_stride];
        let (mut scales, mut arranged_inputs) = (Vec::new(), Cow::Borrowed(inputs));
        if let Some(stream_layout) = &self.stream_layout {
            match &self.input_conversion {
                InputConversion::Vector => {}
                InputConversion::Stream => {
                    let peaks: Vec<f32> = inputs
                        .chunks(stream_layout.plane_size())
                        .map(|plane| find_peak_magnitude(plane.iter().copied()))
                        .collect();
                    let compute_scale = |band: &TileBand, peaks: &[f32]| {
                        let BandColumns { offsets, gains } = &band.columns;
                        find_peak_magnitude(
                            offsets
                                .iter()
                                .zip(gains)
                                .map(|(&offset, gain)| peaks[stream_layout.track_index(offset)] * gain),
                        )
                    };
                    let compute_sample_scales =
                        |band| peaks.chunks(peaks.len() / sample_count).map(move |peaks| compute_scale(band, peaks));
                    scales = self.bands.iter().flat_map(compute_sample_scales).collect();
                }
                InputConversion::Pixel(channel_sets) => {
                    arranged_inputs = kernel::convert_images(
                        level,
                        &self.arithmetic,
                        channel_sets,
                        stream_layout.plane_size(),
                        inputs,
                        sample_count,
                    )
                    .into()
                }
            }
            arranged_inputs = stream_layout.arrange_images(arranged_inputs);
        }
        kernel::compute_layer_outputs(level, self, &arranged_inputs, &scales, &mut outputs, sample_count, noise)
            .then_some(outputs)
    }
}

impl<'a> LayerTiles<'a> {
    /// Computes the tap amplitudes and the noise level of `layer` on `chip`.
    pub(crate) fn new(
        layer: &'a OpticalLayer<'a>,
        chip: &'a ChipModel<'a>,
        arithmetic: TileArithmetic,
        hardware: &ChipHardware,
        settling: Option<HeaterSettling<'a>>,
    ) -> Self {
        let line = layer.line();
        let tap_amplitudes = line.map_or(vec![1.0], |line| {
            let losses = hardware.process.build_delay_model().compute_tap_losses(&line.lengths);
            let powers = delay::compute_tap_powers(&line.splits, &losses);
            powers.iter().map(|power| power.sqrt() / line.receiver_gain.amplitude_factor()).collect()
        });
        let noise = hardware.compute_reading_noise(line.map_or(Loss::default(), TappedDelayLine::excess_loss))
            * f64::from(arithmetic.adc_max);
        let averaged_noise = noise / f64::from(layer.symbol_repeats).sqrt();
        Self { layer, chip, arithmetic, noise_sigma: averaged_noise as f32, tap_amplitudes, settling }
    }

    /// Calls `visit` with each conversion of one sample in program order, using the scalar reference arithmetic.
    pub(crate) fn for_each_conversion(
        &self,
        sample: &[f32],
        mut visit: impl FnMut(Conversion) -> Result<()>,
    ) -> Result<()> {
        let (Self { layer, arithmetic, .. }, vectors) = (self, self.layer.extract_input_vectors(sample));
        for tile_index in 0..layer.tile_count() {
            let (weights, gains, columns) = (
                self.compute_weights(tile_index),
                self.compute_drive_gains(tile_index),
                layer.columns.tile(tile_index).0,
            );
            let iter_used_inputs =
                || columns.iter().zip(&gains).filter_map(|(column, &gain)| Some(((*column)? as usize, gain)));
            let streamed_values =
                iter_used_inputs().filter(|_| layer.line().is_some()).flat_map(|(input_index, gain)| {
                    let plane_size = sample.len() / (layer.input_count / self.tap_amplitudes.len());
                    sample[input_index / self.tap_amplitudes.len() * plane_size..][..plane_size]
                        .iter()
                        .map(move |value| value * gain)
                });
            let min_scale = find_peak_magnitude(streamed_values);
            for (vector_index, inputs) in vectors.chunks(layer.input_count).enumerate() {
                let compute_input = |(column, gain): (&Option<u32>, &f32)| {
                    column.map_or(0.0, |input_index| inputs[input_index as usize] * gain)
                };
                let (dac_codes, scale) = arithmetic
                    .compute_dac_codes(&Vec::from_iter(columns.iter().zip(&gains).map(compute_input)), min_scale);
                let adc_codes =
                    weights.chunks(columns.len()).map(|row| arithmetic.compute_adc_code(row, &dac_codes)).collect();
                visit(Conversion {
                    program_index: layer.first_program + tile_index,
                    vector_index,
                    scale,
                    dac_codes,
                    adc_codes,
                })?;
            }
        }
        Ok(())
    }

    /// Returns the gain before each mode's DAC. The taps of a delay line share one DAC, which uses their largest gain.
    fn compute_drive_gains(&self, tile_index: usize) -> Vec<f32> {
        let find_max_gain = |line_gains: &[f64]| line_gains.iter().copied().fold(f64::MIN, f64::max) as f32;
        let gains_by_line = self.layer.columns.tile(tile_index).1.chunks(self.tap_amplitudes.len());
        gains_by_line.flat_map(|line_gains| std::iter::repeat_n(find_max_gain(line_gains), line_gains.len())).collect()
    }

    /// Returns the row-major fixed-point matrix of one tile, including tap amplitudes and any settling residual.
    fn compute_weights(&self, tile_index: usize) -> Vec<i32> {
        let core = self.chip.get_core_model(self.layer.cores[tile_index] as usize);
        let mut phases = core.drive.compute_phases(self.layer.codes.tile(tile_index));
        if let Some(HeaterSettling { residual, previous_codes }) = self.settling {
            for (phase, previous_phase) in phases.iter_mut().zip(core.drive.compute_phases(previous_codes[tile_index]))
            {
                *phase += residual * (previous_phase - *phase);
            }
        }
        let matrix = core.optics.compute_detected_matrix(&phases);
        let entries = matrix
            .chunks(self.layer.columns.mode_count)
            .flat_map(|row| row.iter().zip(self.tap_amplitudes.iter().cycle()));
        entries.map(|(real, tap)| self.arithmetic.quantize_weight(real * tap)).collect()
    }
}

/// Returns the largest magnitude in `values`. The comparison is on bits, so a NaN is the largest on every CPU.
fn find_peak_magnitude(values: impl Iterator<Item = f32>) -> f32 {
    f32::from_bits(values.map(|value| value.abs().to_bits()).max().unwrap_or(0))
}

impl TileBand {
    /// Builds the band of the tiles at `tile_indices`, or returns `None` if they take no input.
    fn new(layer_tiles: &LayerTiles<'_>, tile_indices: &[usize], stream_layout: Option<&StreamLayout>) -> Option<Self> {
        let (layer, arithmetic) = (layer_tiles.layer, &layer_tiles.arithmetic);
        let input_indices = layer.columns.tile(tile_indices[0]).0;
        let used_inputs = input_indices
            .iter()
            .zip(layer_tiles.compute_drive_gains(tile_indices[0]))
            .filter_map(|(index, gain)| Some(((*index)? as usize, gain)));
        let (offsets, gains): (Vec<_>, _) = used_inputs
            .map(|(input, gain)| (stream_layout.map_or(input, |layout| layout.compute_input_offset(input)), gain))
            .unzip();
        if offsets.is_empty() {
            return None;
        }
        let matrices: Vec<_> =
            tile_indices.par_iter().map(|&tile_index| layer_tiles.compute_weights(tile_index)).collect();
        let mut band = Self {
            mode_count: offsets.len(),
            columns: BandColumns { offsets, gains },
            rows: Vec::new(),
            weights: Vec::new(),
            packed_weights: None,
        };
        for (&tile_index, matrix) in tile_indices.iter().zip(matrices) {
            let (outputs, gains) = layer.rows.tile(tile_index);
            for ((output, &gain), row) in outputs.iter().zip(gains).zip(matrix.chunks(input_indices.len())) {
                let Some(output) = output else { continue };
                band.rows.push(BandRow { output_index: *output as usize, gain: arithmetic.compute_output_gain(gain) });
                band.weights.extend(
                    row.iter().zip(input_indices).filter(|(_, index)| index.is_some()).map(|(weight, _)| weight),
                );
            }
        }
        band.rows.resize_with(band.rows.len().next_multiple_of(ROWS_PER_GROUP), || BandRow {
            output_index: layer.bias.len(),
            gain: 0.0,
        });
        band.weights.resize(band.rows.len() * band.mode_count, 0);
        band.pack_weights(arithmetic);
        Some(band)
    }

    /// Packs the weights into 16 bits if no input can make a sum overflow or an ADC clip.
    fn pack_weights(&mut self, arithmetic: &TileArithmetic) {
        let rounding_offset = 1i64 << (arithmetic.fraction_bits - 1);
        let accumulator_limit = ((i64::from(arithmetic.adc_max) << arithmetic.fraction_bits) + rounding_offset)
            .min(i64::from(i32::MAX) - rounding_offset);
        let width = self.mode_count;
        let is_packable = |row: &[i32]| {
            let max_sum =
                row.iter().map(|&weight| i64::from(weight).abs()).sum::<i64>() * i64::from(arithmetic.input_max);
            max_sum < accumulator_limit && row.iter().all(|weight| weight.abs() <= i16::MAX.into())
        };
        if !self.weights.chunks(width).all(is_packable) {
            return;
        }
        let weights = std::mem::take(&mut self.weights);
        let pack_pair = |row: &[i32], first_column: usize| {
            (row[first_column] & 0xffff) | (row.get(first_column + 1).unwrap_or(&0) << 16)
        };
        let pairs = weights.chunks(ROWS_PER_GROUP * width).flat_map(|rows| {
            (0..width).step_by(2).map(move |first_column| {
                std::array::from_fn(|row| pack_pair(&rows[row * width..][..width], first_column))
            })
        });
        self.packed_weights = Some(pairs.collect());
    }
}
