//! A tapped optical delay line, which converts a stream of pixels into patches, and the physics of its waveguides.

use std::f64::consts::{FRAC_PI_4, TAU};

use serde::{Deserialize, Serialize};

use crate::base::units::{Attenuation, Length, Loss, SPEED_OF_LIGHT, Time};
use crate::geometry::MICRON;

/// The phase error between taps, in radians, that stability figures are given for.
pub(crate) const PHASE_TOLERANCE: f64 = 0.02;
/// The maximum increase of a weak tap's gap, in nanometres. It reduces the coupled power by a factor of 10¹³.
pub(crate) const MAX_GAP_INCREASE: i64 = 2 * MICRON;

/// A tapped waveguide that one grating feeds. Tap k feeds mode `first_mode` + k of the core.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DelayLine {
    pub(crate) core: usize,
    pub(crate) first_mode: usize,
    /// The taps in propagation order, and therefore by increasing delay. There are at least two.
    pub(crate) taps: Vec<Tap>,
}

/// One output of a [`DelayLine`].
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tap {
    /// The path length from the grating to the core through this tap, minus that through the first tap.
    pub(crate) length: Length,
    /// The delay relative to the first tap that the schedule requires.
    pub(crate) delay: Time,
    /// The fraction of the power in the line that this tap couples out. It is 1 for the last tap.
    pub(crate) split: f64,
}

/// The fundamental mode of a waveguide of one width.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WaveguideMode {
    pub(crate) width: Length,
    pub(crate) group_index: f64,
    pub(crate) loss: Attenuation,
}

/// The two waveguides of a delay line. A group index exceeds that of the slab by a term in 1/width², so a waveguide
/// of intermediate width acts as a weighted sum of the two.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DelayWaveguides {
    /// The single-mode waveguide of the bends and couplers.
    pub(crate) narrow: WaveguideMode,
    /// The low-loss waveguide of the straights.
    pub(crate) wide: WaveguideMode,
}

/// A directional coupler that transfers sin²(κ · length) of the power. κ falls with the gap as the evanescent field does.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TapCoupler {
    /// The gap of the 50:50 coupler.
    pub(crate) nominal_gap: Length,
    /// The straight length of the 50:50 coupler.
    pub(crate) nominal_length: Length,
    /// The straight length that couples as much as the bends at both ends do.
    pub(crate) bend_length: Length,
    /// The distance in the cladding over which the field falls by a factor of e.
    pub(crate) decay_length: Length,
}

impl DelayWaveguides {
    /// Returns the group delay of a path with `narrow_length` of narrow and `wide_length` of wide waveguide.
    pub(crate) fn compute_delay(&self, narrow_length: Length, wide_length: Length) -> Time {
        let group_length = narrow_length * self.narrow.group_index + wide_length * self.wide.group_index;
        Time::from_si(group_length.si() / SPEED_OF_LIGHT)
    }

    /// Returns the loss of a path with `narrow_length` of narrow and `wide_length` of wide waveguide.
    pub(crate) fn compute_loss(&self, narrow_length: Length, wide_length: Length) -> Loss {
        self.narrow.loss * narrow_length + self.wide.loss * wide_length
    }

    /// Returns the fraction of a linear taper from the narrow to the wide width that acts as narrow waveguide.
    pub(crate) fn compute_taper_narrow_fraction(&self) -> f64 {
        self.narrow.width / (self.narrow.width + self.wide.width)
    }

    /// Returns the fraction that acts as wide waveguide in a linear taper between two widths, in nanometres.
    /// The mean of 1/width² along the taper is 1/(`start_width` · `end_width`).
    pub(crate) fn compute_wide_fraction(&self, [start_width, end_width]: [f64; 2]) -> f64 {
        let [narrow, wide] = [self.narrow, self.wide].map(|mode| (mode.width.nm() as f64).powi(-2));
        if narrow > wide { ((narrow - 1.0 / (start_width * end_width)) / (narrow - wide)).clamp(0.0, 1.0) } else { 1.0 }
    }
}

impl TapCoupler {
    /// Returns the largest gap of any tap, in nanometres.
    pub(crate) fn max_gap(&self) -> i64 {
        self.nominal_gap.nm() + MAX_GAP_INCREASE
    }

    /// Returns the fraction of the power that crosses a coupler with `straight_length` and `gap`, in nanometres.
    pub(crate) fn compute_split(&self, straight_length: f64, gap: f64) -> f64 {
        let gap_factor = libm::exp((self.nominal_gap.nm() as f64 - gap) / self.decay_length.si() * 1e-9);
        let relative_length = (straight_length + self.bend_length.nm() as f64) * gap_factor
            / (self.nominal_length + self.bend_length).nm() as f64;
        libm::sin(FRAC_PI_4 * relative_length).powi(2)
    }

    /// Returns the straight length and the gap increase that give `split`. The gap increases only if the bends alone
    /// would couple too much.
    pub(crate) fn solve_dimensions(&self, split: f64) -> [Length; 2] {
        let coupling_length = (self.nominal_length + self.bend_length) * (libm::asin(split.sqrt()) / FRAC_PI_4);
        if coupling_length >= self.bend_length {
            return [coupling_length - self.bend_length, Length::default()];
        }
        let gap_increase = self.decay_length * libm::log(self.bend_length / coupling_length);
        [Length::default(), Length::from_nm(gap_increase.nm().min(MAX_GAP_INCREASE))]
    }
}

impl DelayLine {
    /// Returns the name of the heater that trims the phase of tap `tap_index`, such as `c0_d_m3_trim`.
    pub(crate) fn format_trim_name(&self, tap_index: usize) -> String {
        Self::format_trim_name_for_mode(self.core, self.first_mode + tap_index)
    }

    /// Returns the name of the trim heater of the tap that feeds `mode` of core `core_index`.
    pub(crate) fn format_trim_name_for_mode(core_index: usize, mode: usize) -> String {
        format!("c{core_index}_d_m{mode}_trim")
    }

    /// Returns `line_count` identical lines that feed consecutive modes of a core, starting at mode 0.
    pub(crate) fn build_parallel_lines(
        core_index: usize,
        line_count: usize,
        taps: &[Tap],
    ) -> impl Iterator<Item = Self> {
        (0..line_count).map(move |line_index| Self {
            core: core_index,
            first_mode: line_index * taps.len(),
            taps: taps.to_vec(),
        })
    }
}

/// Returns the fraction of a line's input power that leaves through each tap. `losses[k]` is the loss on the path
/// to tap k from the previous tap.
pub(crate) fn compute_tap_powers(splits: &[f64], losses: &[Loss]) -> Vec<f64> {
    let mut power = 1.0;
    let extract_tap_power = |(split, loss): (&f64, &Loss)| {
        power *= loss.amplitude_factor().powi(2);
        let tap_power = power * split;
        power -= tap_power;
        tap_power
    };
    splits.iter().zip(losses).map(extract_tap_power).collect()
}

/// Returns the propagation loss to each tap, relative to the first, that gives the taps the relative amplitudes
/// `fields`. It excludes splitting and `coupler_loss`, which every tap except the last has.
pub(crate) fn infer_propagation_losses(taps: &[Tap], fields: &[f64], coupler_loss: Loss) -> Vec<Loss> {
    let splits: Vec<f64> = taps.iter().map(|tap| tap.split).collect();
    let mut coupler_losses = vec![coupler_loss; taps.len() - 1];
    coupler_losses.push(Loss::default());
    let powers = compute_tap_powers(&splits, &coupler_losses);
    let compute_decibels = |index: usize| 10.0 * libm::log10(powers[index]) - 20.0 * libm::log10(fields[index]);
    (0..taps.len()).map(|index| Loss::from_si(compute_decibels(index) - compute_decibels(0))).collect()
}

/// Returns the distance over which a mode with `effective_index` decays by a factor of e in the cladding.
pub(crate) fn compute_decay_length(wavelength: Length, effective_index: f64, cladding_index: f64) -> Length {
    let index_contrast = (effective_index.powi(2) - cladding_index.powi(2)).max(0.01);
    wavelength * (TAU * index_contrast.sqrt()).recip()
}

/// Returns the split ratios, rounded to integer percentages, that give every tap the same power.
pub(crate) fn compute_equal_power_splits(losses: &[Loss]) -> Vec<f64> {
    // Iterate from the last tap. `required_power` is the input that gives each remaining tap a power of 1.
    let (mut splits, mut required_power) = (vec![1.0; losses.len()], 1.0);
    for tap_index in (1..losses.len()).rev() {
        required_power = 1.0 + required_power / losses[tap_index].amplitude_factor().powi(2);
        splits[tap_index - 1] = (100.0 / required_power).round().max(1.0) / 100.0;
    }
    splits
}

/// Returns the temperature drift, in kelvin, that shifts the phase of a line of `length` by [`PHASE_TOLERANCE`].
/// `thermo_optic_coefficient` is the change of the waveguide's index per kelvin.
pub(crate) fn compute_temperature_tolerance(length: Length, wavelength: Length, thermo_optic_coefficient: f64) -> f64 {
    PHASE_TOLERANCE / (TAU * thermo_optic_coefficient.abs() * (length / wavelength))
}

/// Returns the laser linewidth, in hertz, that causes an rms phase error of [`PHASE_TOLERANCE`] over `delay`.
pub(crate) fn compute_linewidth_tolerance(delay: Time) -> f64 {
    PHASE_TOLERANCE * PHASE_TOLERANCE / (TAU * delay.si())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inferred_losses_invert_tap_powers() {
        let splits = [0.2, 0.3, 0.45, 1.0];
        let losses = [0.14, 0.44, 1.64, 0.3].map(Loss::from_si);
        let fields: Vec<f64> = compute_tap_powers(&splits, &losses).iter().map(|power| 2.0 * power.sqrt()).collect();
        let taps = splits.map(|split| Tap { length: Length::default(), delay: Time::default(), split });
        let inferred_losses = infer_propagation_losses(&taps, &fields, Loss::from_si(0.14));
        for (actual, expected) in inferred_losses.into_iter().zip([0.0, 0.3, 1.8, 2.1]) {
            assert!((actual.si() - expected).abs() < 1e-12, "{actual}");
        }
    }

    #[test]
    fn splits_equalize_tap_powers_and_conserve_energy() {
        for scale in [0.0, 1.0, 3.0] {
            let losses = [0.1, 0.3, 0.3, 1.5, 0.3].map(|decibels| Loss::from_si(scale * decibels));
            let powers = compute_tap_powers(&compute_equal_power_splits(&losses), &losses);
            assert!(powers.iter().all(|power| (power / powers[4] - 1.0).abs() < 0.12), "{powers:?}");
            let input_power = powers.iter().zip(losses).rfold(0.0, |downstream_power, (power, loss)| {
                (downstream_power + power) / loss.amplitude_factor().powi(2)
            });
            assert!((input_power - 1.0).abs() < 1e-12);
        }
    }
}
