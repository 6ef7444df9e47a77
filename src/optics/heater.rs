//! The arithmetic of a single heater: voltage, current, power and phase. No other file repeats these formulas.

use std::f64::consts::PI;

use crate::base::units::{Current, Power, Resistance, Voltage};

/// A resistive heater on a voltage DAC. The phase is proportional to the power, and so to the square of the code.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct HeaterModel {
    pub(crate) bit_count: u32,
    pub(crate) max_voltage: Voltage,
    pub(crate) resistance: Resistance,
    /// The power that shifts the phase by π.
    pub(crate) p_pi: Power,
}

impl HeaterModel {
    pub(crate) fn max_code(&self) -> u32 {
        (1 << self.bit_count) - 1
    }

    /// Returns the DAC's output voltage at `code`.
    pub(crate) fn compute_voltage(&self, code: u32) -> Voltage {
        self.max_voltage * (f64::from(code) / f64::from(self.max_code()))
    }

    /// Returns the power that the heater dissipates at `code`.
    pub(crate) fn compute_power(&self, code: u32) -> Power {
        let volts = self.compute_voltage(code).si();
        Power::from_si(volts * volts / self.resistance.si())
    }

    /// Returns the unwrapped phase at `code`, in radians.
    pub(crate) fn compute_phase(&self, code: u32) -> f64 {
        PI * (self.compute_power(code) / self.p_pi)
    }

    /// Returns the real-valued code that shifts the phase by `phase` radians.
    pub(crate) fn solve_level(&self, phase: f64) -> f64 {
        (phase / self.compute_phase(1)).sqrt()
    }

    /// Returns the voltage across the heater that shifts the phase by `phase` radians.
    pub(crate) fn solve_voltage(&self, phase: f64) -> Voltage {
        self.max_voltage * (phase / self.compute_full_scale_phase()).sqrt()
    }

    /// Returns the unwrapped phase at the maximum code, in radians.
    pub(crate) fn compute_full_scale_phase(&self) -> f64 {
        self.compute_phase(self.max_code())
    }

    /// Returns the current at the maximum code, without series resistance.
    pub(crate) fn compute_full_scale_current(&self) -> Current {
        Current::from_si(self.max_voltage.si() / self.resistance.si())
    }

    /// Returns the phase shift per watt, in radians.
    pub(crate) fn compute_radians_per_watt(&self) -> f64 {
        PI / self.p_pi.si()
    }

    /// Returns the power that shifts the phase by 2π.
    pub(crate) fn compute_two_pi_power(&self) -> Power {
        self.p_pi * 2.0
    }

    /// Returns the DAC voltage that shifts the phase by 2π through the series resistances of the package and the wires.
    pub(crate) fn compute_two_pi_voltage(
        &self,
        package_resistance: Resistance,
        wire_resistance: Resistance,
    ) -> Voltage {
        let current = (self.compute_two_pi_power().si() / self.resistance.si()).sqrt();
        Voltage::from_si(current * (self.resistance + package_resistance + wire_resistance).si())
    }

    /// Returns the mean total power of `heater_count` heaters whose phases are uniformly distributed over 2π.
    pub(crate) fn compute_mean_power(&self, heater_count: usize) -> Power {
        self.p_pi * heater_count as f64
    }

    /// Returns the standard deviation of that total power. Each heater's power is uniform from 0 to 2·P_π, with a
    /// variance of P_π²/3. `scale` multiplies the result, for phases with less spread.
    pub(crate) fn compute_power_deviation(&self, heater_count: usize, scale: f64) -> Power {
        self.p_pi * (scale * (heater_count as f64 / 3.0).sqrt())
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    #[test]
    fn heater_formulas_match_closed_form_values() {
        let (max_voltage, resistance) = (Voltage::from_si(5.0), Resistance::from_si(400.0));
        let model = HeaterModel { bit_count: 8, max_voltage, resistance, p_pi: Power::from_si(0.02) };
        for (actual, expected) in [
            (model.compute_full_scale_current().si(), 0.0125),
            (model.compute_full_scale_phase(), 3.125 * PI),
            (model.solve_voltage(TAU).si(), 4.0),
            (model.solve_level(TAU), 204.0),
            (model.compute_two_pi_voltage(resistance * 0.1, resistance * 0.15).si(), 5.0),
        ] {
            assert!((actual - expected).abs() < 1e-12, "{actual} is not {expected}");
        }
    }
}
