//! The error of each optical layer, predicted from the design's files without any samples.
//!
//! Every prediction is a relative error, ‖error‖ / ‖output‖, for independent Gaussian inputs of equal variance.

use std::f64::consts::TAU;

use rayon::prelude::*;

use super::optical::arithmetic::TileArithmetic;
use crate::backends::mesh::MeshDesign;
use crate::base::error::Result;
use crate::base::units::Loss;
use crate::ir::{OpticalLayer, TappedDelayLine};
use crate::optics::{ChipModel, Core};

/// The number of tiles of a layer whose matrices are evaluated.
const SAMPLED_TILE_COUNT: usize = 16;

/// The relative errors of one layer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct LayerErrors {
    /// From shot and amplifier noise, if each symbol is sent once.
    pub(crate) single_symbol_noise: f64,
    /// From the rounding of the input DACs and the ADCs.
    pub(crate) quantization: f64,
}

/// Returns the errors of the design's optical layers, in order.
pub(crate) fn predict_layer_errors(design: &MeshDesign) -> Result<Vec<LayerErrors>> {
    let chip = design.build_chip_model()?;
    Ok(design.graph.optical_layers()?.par_iter().map(|layer| predict_errors(design, &chip, layer)).collect())
}

/// Returns the output error that receiver noise and the residual of the heaters' settling give together.
pub(crate) fn predict_noise_error(design: &MeshDesign) -> Result<f64> {
    let layers = design.graph.optical_layers()?;
    let receiver_error = sum_layer_noise(&layers, &predict_layer_errors(design)?) * get_noise_amplification(design);
    let settling_error =
        design.hardware.compute_settling_residual() * compute_settling_sensitivity(&design.core, &layers);
    Ok(receiver_error.hypot(settling_error))
}

/// Returns the noise gain, but at least 1, since real samples may attenuate noise less than the probe's did.
pub(crate) fn get_noise_amplification(design: &MeshDesign) -> f64 {
    design.hardware.noise_gain.unwrap_or(1.0).max(1.0)
}

/// Returns the output error that the rounding of the input DACs and the ADCs gives.
pub(crate) fn predict_converter_error(design: &MeshDesign) -> Result<f64> {
    let errors = Vec::from_iter(predict_layer_errors(design)?.iter().map(|layer| layer.quantization));
    Ok(accumulate_rounding_errors(design, &errors))
}

/// Adds the layers' rounding errors in quadrature, with any attenuation that the network showed for noise. The result
/// is at least the worst layer's error. Rounding errors scale with the signal, so amplification does not apply.
pub(crate) fn accumulate_rounding_errors(design: &MeshDesign, layer_errors: &[f64]) -> f64 {
    let attenuation = design.hardware.noise_gain.unwrap_or(1.0).min(1.0);
    let total_error = layer_errors.iter().map(|error| error * error).sum::<f64>().sqrt();
    layer_errors.iter().copied().fold(attenuation * total_error, f64::max)
}

/// Returns the root sum of squares of the noise that each layer's symbol repeats leave.
pub(crate) fn sum_layer_noise(layers: &[OpticalLayer<'_>], errors: &[LayerErrors]) -> f64 {
    let variances = errors
        .iter()
        .zip(layers)
        .map(|(errors, layer)| errors.single_symbol_noise.powi(2) / f64::from(layer.symbol_repeats));
    variances.sum::<f64>().sqrt()
}

/// Returns the output error per unit of settling residual, which is the fraction of each phase step that remains.
///
/// Each heater carries 1/K of the light, so independent phase errors δ give a layer an error of δ·√(heaters / K).
/// A step between two uniformly distributed phases has a standard deviation of 2π/√6.
pub(crate) fn compute_settling_sensitivity(core: &Core, layers: &[OpticalLayer<'_>]) -> f64 {
    let program_counts = crate::ir::count_programs_by_core(layers);
    let is_reprogrammed = |layer: &&OpticalLayer<'_>| layer.cores.iter().any(|core| program_counts[core] > 1);
    let reprogrammed_layer_count = layers.iter().filter(is_reprogrammed).count();
    let heaters_per_mode = core.heaters().len() as f64 / core.mode_count() as f64;
    TAU / 6f64.sqrt() * (heaters_per_mode * reprogrammed_layer_count as f64).sqrt()
}

fn predict_errors(design: &MeshDesign, chip: &ChipModel<'_>, layer: &OpticalLayer<'_>) -> LayerErrors {
    let arithmetic =
        TileArithmetic::for_core(design.core.kind(), design.core.mode_count(), &design.hardware.converters);
    // With optical delay lines, one input scale applies to a whole stream. Otherwise each vector has its own.
    let vectors_per_scale = if layer.line().is_some() { layer.vector_count } else { 1 };
    // Sums over the sampled outputs: of the signal's variance, and of the squares of one ADC and one DAC step.
    let mut signal_variance = 0.0;
    let mut adc_step_squares = 0.0;
    let mut dac_step_squares = 0.0;
    for tile in layer.sample_tiles(SAMPLED_TILE_COUNT.min(layer.tile_count())) {
        let (input_indices, column_gains) = layer.columns.tile(tile);
        let used_columns = Vec::from_iter((0..input_indices.len()).filter(|&mode| input_indices[mode].is_some()));
        let largest_gain = used_columns.iter().map(|&mode| column_gains[mode].abs()).fold(0.0, f64::max);
        let scale = largest_gain * estimate_crest_factor(used_columns.len() * vectors_per_scale);

        let matrix = chip.get_core_model(layer.cores[tile] as usize).compute_detected_matrix(layer.codes.tile(tile));
        let (output_indices, row_gains) = layer.rows.tile(tile);
        let rows = matrix.chunks(input_indices.len()).zip(row_gains).zip(output_indices);
        for ((row, &row_gain), _) in rows.filter(|(_, output_index)| output_index.is_some()) {
            adc_step_squares += (scale * f64::from(arithmetic.compute_output_gain(1.0)) * row_gain).powi(2);
            for &mode in &used_columns {
                signal_variance += (row_gain * row[mode] * column_gains[mode]).powi(2);
                dac_step_squares += (row_gain * row[mode] * scale / f64::from(arithmetic.input_max)).powi(2);
            }
        }
    }
    let to_relative_error = |variance: f64| if variance > 0.0 { (variance / signal_variance).sqrt() } else { 0.0 };
    let line_loss = layer.line().map_or(Loss::default(), TappedDelayLine::excess_loss);
    let noise_in_adc_steps = design.hardware.compute_reading_noise(line_loss) * f64::from(arithmetic.adc_max);
    LayerErrors {
        single_symbol_noise: to_relative_error(adc_step_squares * noise_in_adc_steps.powi(2)),
        quantization: to_relative_error((adc_step_squares + dac_step_squares) / 12.0),
    }
}

/// Approximates the root mean square of the largest magnitude among `sample_count` standard normal numbers.
fn estimate_crest_factor(sample_count: usize) -> f64 {
    let log_count = libm::log(sample_count.max(1) as f64);
    (1.0 + 2.0 * log_count - libm::log1p(2.0 * log_count)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::sample_normal;

    #[test]
    fn the_crest_factor_matches_sampled_maxima() {
        let random = &mut fastrand::Rng::with_seed(1);
        for sample_count in [1, 4, 16, 1000] {
            let mut draw_squared_peak =
                |_| (0..sample_count).map(|_| sample_normal(random).powi(2)).fold(0.0, f64::max);
            let draw_count = 100_000 / sample_count;
            let sampled_crest_factor =
                ((0..draw_count).map(&mut draw_squared_peak).sum::<f64>() / draw_count as f64).sqrt();
            assert!(
                (estimate_crest_factor(sample_count) / sampled_crest_factor - 1.0).abs() < 0.1,
                "{sample_count}: {sampled_crest_factor}"
            );
        }
    }
}
