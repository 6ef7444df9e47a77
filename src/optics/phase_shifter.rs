//! The interface between a phase shifter technology and the compiler, the simulator and calibration.

use crate::base::units::Power;

/// Converts between the DAC codes and the phases of all phase shifters of one core.
///
/// Every method takes a whole core, with one entry per shifter, because crosstalk makes each phase depend on all
/// codes. A call is dispatched statically, and the loop over shifters is inside the implementation.
/// [`HeaterDrive`](super::HeaterDrive) is the thermal implementation.
pub(crate) trait PhaseShifterModel {
    /// Returns the unwrapped phase of each shifter in radians, including offsets and crosstalk. A level is a DAC code,
    /// or a real number between codes.
    fn compute_phases<T: Copy + Into<f64>>(&self, levels: &[T]) -> Vec<f64>;

    /// Returns each shifter's nearest code for `phases`, modulo 2π, after compensating for offsets and crosstalk.
    /// A phase of NaN turns its shifter off.
    fn solve_codes(&self, phases: &[f64]) -> Vec<u32>;

    /// Estimates the cost of driving the core at `codes`, from the nominal device parameters.
    fn estimate_cost(&self, codes: &[u32]) -> DriveCost;
}

/// The cost of driving one core with one program.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct DriveCost {
    /// The power that the shifters dissipate while they hold the program.
    pub(crate) static_power: Power,
}
