//! Conversion between a core's DAC codes and its phases. A level is a real-valued DAC code, before rounding.
//!
//! Each DAC drives its lead and heater into a return pad, and all return pads connect to one ground, so the currents
//! have a closed form. A heater's phase is offset + π / P_π · (its power + the crosstalk power from its neighbours).

use std::f64::consts::TAU;
use std::sync::Arc;

use super::wiring::HeaterCoupling;
use super::{DriveCost, HeaterDeviation, HeaterModel, PhaseShifterModel, mzi};
use crate::base::units::Power;

/// Crosstalk compensation has converged when no phase changes in a sweep by more than this value, in radians, or by
/// more than one code step if that is smaller.
const CONVERGENCE_TOLERANCE_RAD: f64 = 2e-3;
const MAX_SWEEPS: usize = 200;
/// A target phase that is less than this value below 2π is treated as 0, which needs no power.
const WRAP_TOLERANCE_RAD: f64 = 1e-9;

/// The electrical and thermal model of all heaters of one core: the thermal [`PhaseShifterModel`].
#[derive(Debug, Clone)]
pub(crate) struct HeaterDrive {
    coupling: Arc<HeaterCoupling>,
    volts_per_code: f64,
    /// The power of a nominal heater at code 1, without series resistance.
    nominal_unit_power: Power,
    max_code: u32,
    heaters: Vec<HeaterCircuit>,
    /// By return pad: the total conductance G of its heaters, and the factor 1 / (1 + G · bump resistance) by which the
    /// pad's bump reduces their current.
    return_pads: Vec<(f64, f64)>,
    has_full_phase_range: bool,
}

/// The parameters of one heater and its lead, in SI units.
#[derive(Debug, Clone, Copy)]
struct HeaterCircuit {
    /// The conductance of the heater in series with its lead, or 0 if the heater is dead.
    conductance: f64,
    resistance: f64,
    radians_per_watt: f64,
    offset: f64,
    /// The power at code 1.
    unit_power: f64,
    /// The power that shifts the phase by 2π.
    two_pi_power: f64,
}

impl HeaterDrive {
    /// Builds the drive of a core from the nominal `heater_model` and one entry of `deviations` per heater.
    pub(crate) fn new(
        heater_model: &HeaterModel,
        coupling: Arc<HeaterCoupling>,
        deviations: &[HeaterDeviation],
    ) -> Self {
        let (volts_per_code, mut return_pads) = (heater_model.compute_voltage(1).si(), Vec::new());
        let heaters = deviations.iter().zip(&coupling.wiring).map(|(heater, heater_wiring)| {
            let model = HeaterModel { p_pi: heater.p_pi.unwrap_or(heater_model.p_pi), ..*heater_model };
            let resistance = heater.resistance.unwrap_or(heater_model.resistance).si();
            let conductance =
                if heater.is_dead { 0.0 } else { (resistance + heater_wiring.lead_resistance.si()).recip() };
            return_pads.resize(return_pads.len().max(heater_wiring.return_pad_index + 1), 0.0);
            return_pads[heater_wiring.return_pad_index] += conductance;
            HeaterCircuit {
                conductance,
                resistance,
                radians_per_watt: model.compute_radians_per_watt(),
                offset: heater.offset,
                unit_power: resistance * (conductance * volts_per_code).powi(2),
                two_pi_power: model.compute_two_pi_power().si(),
            }
        });
        let heaters = heaters.collect();
        let return_pads = return_pads
            .iter()
            .map(|&conductance| (conductance, (1.0 + coupling.package.bump.si() * conductance).recip()))
            .collect();
        let mut drive = Self {
            volts_per_code,
            nominal_unit_power: heater_model.compute_power(1),
            max_code: heater_model.max_code(),
            heaters,
            return_pads,
            coupling,
            has_full_phase_range: false,
        };
        let full_scale_powers = drive.compute_powers(&vec![drive.max_code; deviations.len()]);
        drive.has_full_phase_range =
            full_scale_powers.iter().zip(&drive.heaters).all(|(&power, heater)| power >= heater.two_pi_power);
        drive
    }

    /// Returns whether every heater can shift its phase by 2π, even with all other heaters at full scale.
    pub(crate) fn has_full_phase_range(&self) -> bool {
        self.has_full_phase_range
    }

    pub(crate) fn max_code(&self) -> u32 {
        self.max_code
    }

    pub(crate) fn is_dead(&self, heater_index: usize) -> bool {
        self.heaters[heater_index].conductance == 0.0
    }

    pub(crate) fn phase_offset(&self, heater_index: usize) -> f64 {
        self.heaters[heater_index].offset
    }

    /// Returns a heater's self-induced phase per squared code, ignoring the small voltage drop in the return path.
    pub(crate) fn phase_per_squared_code(&self, heater_index: usize) -> f64 {
        self.heaters[heater_index].unit_power * self.heaters[heater_index].radians_per_watt
    }

    /// Returns the levels that produce `phases` with the minimum power, limited to the DAC range. A phase of NaN turns
    /// its heater off.
    pub(crate) fn solve_levels(&self, phases: &[f64]) -> Vec<f64> {
        self.convert_powers_to_levels(&self.compensate_crosstalk(phases, false))
    }

    /// Like [`Self::solve_levels`], but leaves a heater off if that gives a smaller phase error than the nearest
    /// integer code at the target phase plus 2π.
    pub(crate) fn solve_levels_for_rounding(&self, phases: &[f64]) -> Vec<f64> {
        self.convert_powers_to_levels(&self.compensate_crosstalk(phases, true))
    }

    /// Returns the code whose square is nearest to `squared_level`. That code also has the nearest phase.
    #[inline]
    pub(crate) fn round_squared_level(&self, squared_level: f64) -> u32 {
        let lower_code = (squared_level.sqrt() as u32).min(self.max_code - 1);
        lower_code + u32::from(squared_level > f64::from(lower_code) * f64::from(lower_code + 1) + 0.5)
    }

    /// Returns the resistance of the ground plane that all return pads share, in ohms.
    fn ground_plane_resistance(&self) -> f64 {
        self.coupling.package.ground.si() / self.return_pads.len() as f64
    }

    /// Returns the power dissipated in each heater at `levels`, in watts, excluding its lead.
    fn compute_powers<T: Copy + Into<f64>>(&self, levels: &[T]) -> Vec<f64> {
        let (wiring, package) = (&self.coupling.wiring, self.coupling.package);
        let to_volts = |level: T| level.into() * self.volts_per_code;
        // The current that each return pad would carry if it were at 0 V.
        let mut currents = vec![0.0; self.return_pads.len()];
        for ((heater, heater_wiring), &level) in self.heaters.iter().zip(wiring).zip(levels) {
            currents[heater_wiring.return_pad_index] += heater.conductance * to_volts(level);
        }
        let (mut total_current, mut total_conductance) = (0.0, 0.0);
        for (current, (conductance, bump_factor)) in currents.iter().zip(&self.return_pads) {
            (total_current, total_conductance) =
                (total_current + current * bump_factor, total_conductance + conductance * bump_factor);
        }
        let ground_voltage =
            self.ground_plane_resistance() * total_current / (1.0 + self.ground_plane_resistance() * total_conductance);
        let compute_power = |((heater, heater_wiring), &level): ((&HeaterCircuit, &super::HeaterWiring), &T)| {
            let (conductance, bump_factor) = self.return_pads[heater_wiring.return_pad_index];
            let pad_voltage = ground_voltage
                + package.bump.si()
                    * (currents[heater_wiring.return_pad_index] - conductance * ground_voltage)
                    * bump_factor;
            let current = heater.conductance * (to_volts(level) - pad_voltage);
            heater.resistance * current * current
        };
        self.heaters.iter().zip(wiring).zip(levels).map(compute_power).collect()
    }

    /// Returns the levels that dissipate `powers`, limited to full scale. The inverse of [`Self::compute_powers`].
    fn convert_powers_to_levels(&self, powers: &[f64]) -> Vec<f64> {
        let (wiring, package) = (&self.coupling.wiring, self.coupling.package);
        // `levels` first holds the heater currents, which the loop below converts in place.
        let mut levels: Vec<f64> =
            powers.iter().zip(&self.heaters).map(|(power, heater)| (power / heater.resistance).sqrt()).collect();
        let mut currents = vec![0.0; self.return_pads.len()];
        levels
            .iter()
            .zip(wiring)
            .for_each(|(current, heater_wiring)| currents[heater_wiring.return_pad_index] += current);
        let ground_voltage = self.ground_plane_resistance() * currents.iter().sum::<f64>();
        for ((level, heater), heater_wiring) in
            levels.iter_mut().zip(&self.heaters).zip(wiring).filter(|((current, _), _)| **current > 0.0)
        {
            let volts = *level / heater.conductance
                + package.bump.si() * currents[heater_wiring.return_pad_index]
                + ground_voltage;
            *level = (volts / self.volts_per_code).min(self.max_code.into());
        }
        levels
    }

    /// Returns the power of each heater that produces `phases` despite crosstalk, by Gauss–Seidel sweeps.
    ///
    /// Power cannot be negative, so 2π is added to the target of a heater whose crosstalk already exceeds that target,
    /// unless leaving it off gives the smaller phase error. With `will_round`, the comparison includes rounding error.
    fn compensate_crosstalk(&self, phases: &[f64], will_round: bool) -> Vec<f64> {
        let (max_level, tolerance) =
            (f64::from(self.max_code), CONVERGENCE_TOLERANCE_RAD.min(TAU / f64::from(self.max_code)));
        let compute_initial_target = |(phase, heater): (&f64, &HeaterCircuit)| {
            mzi::wrap_phase(phase - heater.offset) / TAU * heater.two_pi_power - heater.two_pi_power
        };
        let mut target_powers: Vec<f64> = phases.iter().zip(&self.heaters).map(compute_initial_target).collect();
        let mut powers = vec![0.0; phases.len()];
        for _ in 0..if self.coupling.has_crosstalk() { MAX_SWEEPS } else { 1 } {
            let mut max_phase_change = 0.0f64;
            for (index, heater) in self.heaters.iter().enumerate() {
                if phases[index].is_nan() || heater.unit_power == 0.0 {
                    continue;
                }
                let (mut required_power, max_power) = (
                    target_powers[index] - self.coupling.compute_crosstalk_power(index, &powers),
                    heater.unit_power * max_level * max_level,
                );
                let estimate_power_error = |power: f64| match power - max_power {
                    deficit if deficit > 0.0 => deficit,
                    _ if will_round && heater.two_pi_power - power < heater.unit_power * max_level => (power
                        - heater.unit_power * f64::from(self.round_squared_level(power / heater.unit_power)).powi(2))
                    .abs(),
                    _ => WRAP_TOLERANCE_RAD / TAU * heater.two_pi_power,
                };
                while required_power < 0.0
                    && -required_power > estimate_power_error(required_power + heater.two_pi_power)
                {
                    (required_power, target_powers[index]) =
                        (required_power + heater.two_pi_power, target_powers[index] + heater.two_pi_power);
                }
                let power = required_power.max(0.0).min(max_power);
                max_phase_change = max_phase_change.max((power - powers[index]).abs() * heater.radians_per_watt);
                powers[index] = power;
            }
            if max_phase_change < tolerance {
                break;
            }
        }
        powers
    }
}

impl PhaseShifterModel for HeaterDrive {
    fn compute_phases<T: Copy + Into<f64>>(&self, levels: &[T]) -> Vec<f64> {
        let powers = self.compute_powers(levels);
        let compute_phase = |(index, heater): (usize, &HeaterCircuit)| {
            heater.offset
                + heater.radians_per_watt * (powers[index] + self.coupling.compute_crosstalk_power(index, &powers))
        };
        self.heaters.iter().enumerate().map(compute_phase).collect()
    }

    fn solve_codes(&self, phases: &[f64]) -> Vec<u32> {
        self.solve_levels_for_rounding(phases)
            .into_iter()
            .map(|level| self.round_squared_level(level * level))
            .collect()
    }

    fn estimate_cost(&self, codes: &[u32]) -> DriveCost {
        let squared_code_sum: f64 = codes.iter().map(|&code| f64::from(code).powi(2)).sum();
        DriveCost { static_power: self.nominal_unit_power * squared_code_sum }
    }
}

#[cfg(test)]
mod tests {
    use faer::linalg::solvers::Solve;
    use faer::{Col, Mat};

    use super::*;
    use crate::base::units::{Length, Resistance, Voltage};
    use crate::optics::{Crosstalk, HeaterWiring, Package};

    const HEATER_COUNT: usize = 40;

    fn build_heater_model(bit_count: u32) -> HeaterModel {
        let (max_voltage, resistance) = (Voltage::from_si(5.0), Resistance::from_si(400.0));
        HeaterModel { bit_count, max_voltage, resistance, p_pi: Power::from_si(0.025) }
    }

    /// Builds the drive of a row of heaters, where each pair shares a return pad.
    fn build_drive(bit_count: u32, crosstalk_fraction: f64, ohms: f64, deviations: &[HeaterDeviation]) -> HeaterDrive {
        let pitch = Length::from_si(1e-4);
        let build_wiring = |k: usize| HeaterWiring {
            position: [pitch * k as f64, pitch],
            lead_resistance: Resistance::from_si(ohms),
            return_pad_index: k / 2,
        };
        let package = Package { bump: Resistance::from_si(ohms / 2.0), ground: Resistance::from_si(ohms) };
        let crosstalk = Crosstalk { share: crosstalk_fraction, at: pitch, decay: pitch };
        let coupling =
            HeaterCoupling::new(&(0..HEATER_COUNT).map(build_wiring).collect::<Vec<_>>(), &crosstalk, package).unwrap();
        HeaterDrive::new(&build_heater_model(bit_count), coupling.into(), deviations)
    }

    /// Returns the distance between the phasors of the phases `a` and `b`.
    fn compute_phase_distance(a: f64, b: f64) -> f64 {
        2.0 * ((a - b) / 2.0).sin().abs()
    }

    #[test]
    fn nearest_code_minimizes_phase_error_within_first_period() {
        let mut rng = fastrand::Rng::with_seed(2);
        for bit_count in [2, 3, 6, 10].repeat(8) {
            let mut phases: Vec<f64> = (0..HEATER_COUNT).map(|_| rng.f64() * TAU).collect();
            (phases[0], phases[1]) = (0.0, TAU - 1e-12);
            let (heater_model, codes) = (
                build_heater_model(bit_count),
                build_drive(bit_count, 0.0, 0.0, &[HeaterDeviation::NOMINAL; HEATER_COUNT]).solve_codes(&phases),
            );
            for (phase, code) in phases.into_iter().zip(codes) {
                let mut candidate_phases = (0..=heater_model.max_code())
                    .map(|code| heater_model.compute_phase(code))
                    .filter(|&candidate| candidate < TAU);
                assert!(
                    candidate_phases.all(|candidate| compute_phase_distance(heater_model.compute_phase(code), phase)
                        <= compute_phase_distance(candidate, phase) + 1e-12)
                );
            }
        }
    }

    #[test]
    fn powers_satisfy_kirchhoffs_laws() {
        let (mut rng, drive) =
            (fastrand::Rng::with_seed(3), build_drive(8, 0.0, 10.0, &[HeaterDeviation::NOMINAL; HEATER_COUNT]));
        let codes: Vec<u32> = (0..HEATER_COUNT).map(|_| rng.u32(0..256)).collect();
        // The resistance matrix of the loops from each DAC to ground.
        let resistances = Mat::from_fn(HEATER_COUNT, HEATER_COUNT, |i, j| {
            410.0 * f64::from(i == j) + 5.0 * f64::from(i / 2 == j / 2) + 0.5
        });
        let currents =
            resistances.partial_piv_lu().solve(Col::from_fn(HEATER_COUNT, |k| f64::from(codes[k]) / 255.0 * 5.0));
        for (power, current) in drive.compute_powers(&codes).into_iter().zip(currents.iter()) {
            assert!((power - 400.0 * current * current).abs() < 1e-14);
        }
    }

    #[test]
    fn crosstalk_compensation_produces_target_phases() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..20 {
            let sample_deviation = |_| HeaterDeviation {
                offset: rng.f64() * TAU,
                p_pi: Some(Power::from_si(0.024 + 0.002 * rng.f64())),
                resistance: Some(Resistance::from_si(390.0 + 20.0 * rng.f64())),
                ..HeaterDeviation::NOMINAL
            };
            let drive = build_drive(20, 0.05, 2.0, &std::array::from_fn::<_, HEATER_COUNT, _>(sample_deviation));
            let phases: Vec<f64> = (0..HEATER_COUNT).map(|_| rng.f64() * TAU).collect();
            let actual_phases = drive.compute_phases(&drive.solve_codes(&phases));
            assert!(
                actual_phases
                    .into_iter()
                    .zip(phases)
                    .all(|(actual, phase)| compute_phase_distance(actual, phase) < 2e-5)
            );
        }
    }
}
