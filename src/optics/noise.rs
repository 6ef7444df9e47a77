//! Shot and amplifier noise of a balanced receiver, homodyne or direct.

use crate::base::units::{CurrentNoise, Power, Rate};

/// The elementary charge, in coulombs.
const ELEMENTARY_CHARGE: f64 = 1.602_176_634e-19;

/// One output's photodiodes and amplifier, with a bandwidth of half the symbol rate.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Receiver {
    /// The optical power at the ADC's full scale: the entire laser power in one mode, minus the chip's loss.
    pub(crate) full_scale_power: Power,
    /// The local oscillator power, or zero for direct detection. Inputs are then modulated around half power, so the
    /// signal is at most half of `full_scale_power`.
    pub(crate) oscillator_power: Power,
    /// The photodiode responsivity, in A/W.
    pub(crate) responsivity: f64,
    pub(crate) amplifier_noise: CurrentNoise,
    pub(crate) symbol_rate: Rate,
}

impl Receiver {
    /// Returns the standard deviation of a reading on an ADC range of −1 to 1, with the shot noise of a full-scale
    /// signal.
    pub(crate) fn compute_noise(&self) -> f64 {
        let (signal_power, oscillator_power) = (self.full_scale_power.si(), self.oscillator_power.si());
        let shot_noise_density = 2.0 * ELEMENTARY_CHARGE * self.responsivity * (signal_power + oscillator_power);
        let noise_current =
            ((shot_noise_density + self.amplifier_noise.si().powi(2)) * self.symbol_rate.si() / 2.0).sqrt();
        let signal_swing =
            if oscillator_power > 0.0 { 2.0 * (signal_power * oscillator_power).sqrt() } else { signal_power / 2.0 };
        noise_current / (self.responsivity * signal_swing)
    }

    /// Returns the resolution, in bits, of the quantiser whose rms error (step / √12) equals the receiver noise.
    pub(crate) fn compute_effective_bits(&self) -> f64 {
        libm::log2(2.0 / (self.compute_noise() * 12f64.sqrt())).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shot_limited_noise_depends_on_photons_per_symbol() {
        // A perfect detector of 0.8 eV photons. Homodyne detection of n photons has an amplitude SNR of 2√n.
        let receiver = Receiver {
            full_scale_power: Power::from_si(1e-4),
            oscillator_power: Power::from_si(100.0),
            responsivity: 1.25,
            amplifier_noise: CurrentNoise::from_si(20e-12),
            symbol_rate: Rate::from_si(10e9),
        };
        let photon_count = 1e-4 / (0.8 * ELEMENTARY_CHARGE) / 10e9;
        assert!((receiver.compute_noise() * 2.0 * photon_count.sqrt() - 1.0).abs() < 1e-3);
        let quarter_power_receiver = Receiver { full_scale_power: Power::from_si(0.25e-4), ..receiver };
        assert!(
            (receiver.compute_effective_bits() - quarter_power_receiver.compute_effective_bits() - 1.0).abs() < 1e-3
        );

        // A count of n photons has a standard deviation of √n, and the signal swing is n / 2.
        let direct_receiver =
            Receiver { oscillator_power: Power::default(), amplifier_noise: CurrentNoise::default(), ..receiver };
        assert!((direct_receiver.compute_noise() * photon_count.sqrt() / 2.0 - 1.0).abs() < 1e-3);
    }
}
