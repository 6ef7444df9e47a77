//! Estimates the heater power of fabricated dies, whose random phase offsets the nominal codes do not include.

use std::f64::consts::TAU;

use crate::backends::mesh::{HeaterPower, MeshDesign};
use crate::base::error::Result;
use crate::base::units::Power;
use crate::ir::OpticalLayer;
use crate::passes::quantize::recompute_codes;
use crate::sim::cost::estimate_program_powers;
use crate::sim::variation;
use crate::spec::chip::Variation;
use crate::spec::design::Rounding;

/// A layer's sample holds about this many heaters, which gives its mean power a standard error of 1.3%.
const SAMPLED_HEATER_COUNT: usize = 2048;
const MAX_DIE_COUNT: usize = 64;
/// A layer of several tiles is sampled at up to this many, since partly used tiles draw less.
const SAMPLED_TILE_COUNT: usize = 8;
/// The peak lies this many standard deviations of one program's power above the hottest sampled program.
const PEAK_DEVIATION_COUNT: f64 = 3.0;

/// Returns each layer's power after calibration: a sample of its tiles gets new codes, each for a die of its own.
/// The result is empty where the design's own codes are those that the chip will get.
pub(crate) fn estimate_die_power(design: &MeshDesign, rounding: Rounding) -> Result<Vec<HeaterPower>> {
    let hardware = &design.hardware;
    if !hardware.has_unknown_offsets() {
        return Ok(Vec::new());
    }
    let heater_count = design.core.heaters().len();
    let min_sample_count = SAMPLED_HEATER_COUNT.div_ceil(heater_count).min(MAX_DIE_COUNT);
    let count_samples = |layer: &OpticalLayer<'_>| layer.tile_count().min(SAMPLED_TILE_COUNT).max(min_sample_count);
    let layers = design.graph.optical_layers()?;
    let die_count = layers.iter().map(count_samples).max().unwrap_or(0);
    let offsets = Variation { offset: hardware.process.variation.offset, ..Variation::default() };
    let dies = design.build_nominal_parameters()?.build_chip_model(&variation::sample_die(
        &offsets,
        &design.core,
        die_count,
        &hardware.build_heater_model(),
        0,
    ));

    let spread = (offsets.offset / TAU).min(1.0).sqrt();
    let deviation = hardware.build_heater_model().compute_power_deviation(heater_count, spread);
    let estimate_power = |layer: &OpticalLayer<'_>| {
        let tiles = Vec::from_iter(layer.sample_tiles(count_samples(layer)));
        let powers = estimate_program_powers(&dies.nominal.drive, &recompute_codes(layer, &tiles, &dies, rounding));
        let mean = Power::from_si(powers.iter().map(|power| power.si()).sum::<f64>() / powers.len() as f64);
        let hottest = Power::from_si(powers.into_iter().map(Power::si).fold(0.0, f64::max));
        HeaterPower { mean, peak: hottest + deviation * PEAK_DEVIATION_COUNT }
    };
    Ok(layers.iter().map(estimate_power).collect())
}
