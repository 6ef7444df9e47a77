//! The design file's `system:` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check_range;
use crate::base::error::Result;
use crate::base::units::{CurrentNoise, Energy, Loss, Power, Rate};
use crate::optics::Receiver;

/// The maximum number of repeats of a symbol. Longer averaging is assumed to be limited by drift and 1/f noise,
/// which are not modelled.
pub(crate) const MAX_SYMBOL_REPEATS: u32 = 4096;

/// The electronics and the laser around the chip. They set its speed, energy and noise.
///
/// One laser feeds a core's modulators, its reference waveguide and its receivers' local oscillators. The oscillators
/// bypass the chip in fibre, and are phase-locked to the pilot tone that passes the reference waveguide.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SystemSpec {
    /// The rate of the modulators and receivers.
    pub symbol_rate: Rate,
    /// How many times each symbol is sent. If absent, the compiler chooses it for each layer from the link budget.
    pub symbol_repeats: Option<u32>,
    /// The total optical power in a core's input fibres, with every modulator at full scale.
    pub laser_power: Power,
    /// The number of samples that are processed with one program before the next is loaded.
    pub batch: u32,
    /// The energy of a DAC and its modulator per symbol.
    pub dac_energy: Energy,
    /// The energy of an ADC and its receiver per symbol.
    pub adc_energy: Energy,
    /// The power of the local oscillator at each receiver.
    pub oscillator_power: Power,
    /// The maximum oscillator power at which a receiver's photodiodes do not saturate.
    pub max_oscillator_power: Power,
    /// The responsivity of the photodiodes, in A/W.
    pub responsivity: f64,
    /// The input-referred noise of each receiver's amplifier.
    pub amplifier_noise: CurrentNoise,
}

impl SystemSpec {
    /// Returns the receiver model for a chip with the fibre-to-fibre `loss`.
    pub(crate) fn build_receiver(&self, loss: Loss) -> Receiver {
        let Self { symbol_rate, oscillator_power: oscillator, responsivity, amplifier_noise, .. } = *self;
        let full_scale = self.laser_power * loss.amplitude_factor().powi(2);
        Receiver {
            full_scale_power: full_scale,
            oscillator_power: oscillator,
            responsivity,
            amplifier_noise,
            symbol_rate,
        }
    }

    /// Checks the range of each setting. An error is located at the invalid key.
    pub(crate) fn validate(&self) -> Result<()> {
        check_range("system.symbol_rate", self.symbol_rate, Rate::from_si(1.0)..=Rate::from_si(1e12))?;
        check_range("system.laser_power", self.laser_power, Power::from_si(1e-9)..=Power::from_si(1e3))?;
        check_range("system.oscillator_power", self.oscillator_power, Power::from_si(1e-9)..=Power::from_si(1e3))?;
        check_range(
            "system.max_oscillator_power",
            self.max_oscillator_power,
            Power::from_si(1e-9)..=Power::from_si(1e3),
        )?;
        self.symbol_repeats
            .map_or(Ok(()), |count| check_range("system.symbol_repeats", count, 1..=MAX_SYMBOL_REPEATS))?;
        check_range("system.responsivity", self.responsivity, 1e-3..=1e3)?;
        check_range(
            "system.amplifier_noise",
            self.amplifier_noise,
            CurrentNoise::default()..=CurrentNoise::from_si(1e-6),
        )?;
        check_range("system.batch", self.batch, 1..=u32::MAX)?;
        let energy_range = Energy::from_si(0.0)..=Energy::from_si(1.0);
        check_range("system.dac_energy", self.dac_energy, energy_range.clone())?;
        check_range("system.adc_energy", self.adc_energy, energy_range)
    }
}

impl Default for SystemSpec {
    fn default() -> Self {
        Self {
            symbol_rate: Rate::from_si(10e9),
            symbol_repeats: None,
            laser_power: Power::from_si(0.1),
            batch: 1000,
            dac_energy: Energy::from_si(2e-12),
            adc_energy: Energy::from_si(10e-12),
            oscillator_power: Power::from_si(1e-3),
            max_oscillator_power: Power::from_si(20e-3),
            responsivity: 0.8,
            amplifier_noise: CurrentNoise::from_si(20e-12),
        }
    }
}
