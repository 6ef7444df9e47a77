//! Samples dies from a process's variation.
//!
//! The random numbers depend only on the seed, so setting one standard deviation to zero leaves the other errors
//! unchanged.

use std::f64::consts::{FRAC_PI_4, TAU};

use fastrand::Rng;

use crate::base::random::{derive_seed, sample_normal};
use crate::optics::{Core, CoreDeviations, Die, HeaterDeviation, HeaterModel, PortDeviation, Role, mzi};
use crate::spec::chip::Variation;

/// Samples the deviations of a die that has `core_count` copies of `core`.
pub(crate) fn sample_die(
    variation: &Variation,
    core: &Core,
    core_count: usize,
    heater_model: &HeaterModel,
    seed: u64,
) -> Die {
    let sample_core = |core_index| {
        let rng = &mut Rng::with_seed(derive_seed(seed, [core_index]));
        let heaters =
            core.heaters().iter().map(|site| sample_heater(variation, site.role, heater_model, rng)).collect();
        let mut sample_port = |_| PortDeviation {
            phase: sample_phase(variation.port_phase, rng),
            loss: variation.port_loss * sample_normal(rng),
        };
        let [inputs, outputs] = [0; 2].map(|_| (0..core.mode_count()).map(&mut sample_port).collect());
        (core_index, CoreDeviations { heaters, inputs, outputs, fit: None })
    };
    (0..core_count).map(sample_core).collect()
}

/// Samples the deviations of one heater and of its adjacent couplers.
fn sample_heater(variation: &Variation, role: Role, heater_model: &HeaterModel, rng: &mut Rng) -> HeaterDeviation {
    let mut sample_split =
        || 0.5 * libm::sin(2.0 * (variation.coupler * sample_normal(rng)).clamp(-FRAC_PI_4, FRAC_PI_4)) + 0.5;
    HeaterDeviation {
        splits: role
            .has_adjacent_couplers()
            .map(|has_coupler| if has_coupler { sample_split() } else { mzi::EVEN_SPLITS[0] }),
        offset: sample_phase(variation.offset, rng),
        p_pi: Some(heater_model.p_pi * libm::exp(variation.p_pi * sample_normal(rng))),
        resistance: Some(heater_model.resistance * libm::exp(variation.resistance * sample_normal(rng))),
        loss: variation.loss * sample_normal(rng),
        is_dead: rng.f64() < variation.dead,
    }
}

/// Samples a Gaussian phase, or a uniform one if `standard_deviation` is at least 2π.
fn sample_phase(standard_deviation: f64, rng: &mut Rng) -> f64 {
    let (gaussian, uniform) = (standard_deviation * sample_normal(rng), TAU * rng.f64());
    if standard_deviation < TAU { gaussian } else { uniform }
}
