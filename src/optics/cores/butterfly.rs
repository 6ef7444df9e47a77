//! An optical fast Fourier transform (Gu et al., ASP-DAC 2020), by decimation in time.
//!
//! A transform of n modes consists of two parallel transforms of n/2 modes, crossings that interleave their outputs,
//! and a column of couplers that combines those in pairs. Mode p carries the sample with index [`reverse_bits`]`(p)`
//! at the input, and the frequency with that index at the output.

use std::f64::consts::TAU;

use super::architecture::{Capabilities, CoreArchitecture, CoreDescription};
use super::universal::build_factored_netlist;
use crate::base::error::{Error, Result};
use crate::optics::netlist::{CoreNetlist, Role};
use crate::optics::unit_cell;

/// The architecture of an FFT, a column of attenuators and an inverse FFT. It implements any circulant matrix with
/// singular values of at most 1.
pub(crate) struct Butterfly;

impl CoreArchitecture for Butterfly {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_coherent: true,
            universal_topology: None,
            requires_circulant_tiles: true,
            has_crossings: true,
            supports_delay_lines: false,
            default_adc_bits: 12,
        }
    }

    fn description(&self) -> CoreDescription {
        CoreDescription {
            device_label: "Couplers",
            phase_map_caption: "Light runs left to right, with mode 0 at the top: FFT, diagonal, inverse FFT. \
                Crossings lie between the columns of couplers.",
        }
    }

    fn validate_mode_count(&self, mode_count: usize) -> Result<()> {
        validate_mode_count(mode_count)
    }

    fn build_netlist(&self, mode_count: usize) -> CoreNetlist {
        build_factored_netlist(mode_count, |netlist, section| {
            for (column, devices) in build_columns(mode_count).into_iter().enumerate() {
                match devices {
                    ButterflyColumn::Couplers { modes, .. } => {
                        netlist.push_stage((section, column), &unit_cell::SHIFTED_COUPLER, &[Role::Twiddle], modes);
                    }
                    ButterflyColumn::Crossings(modes) => {
                        netlist.push_stage((section, column), &unit_cell::CROSSING, &[], modes);
                    }
                }
            }
            mode_count - 1
        })
    }

    fn phase_count(&self, mode_count: usize) -> usize {
        mode_count * mode_count.max(1).ilog2() as usize / 2 + mode_count
    }

    fn path_crossing_count(&self, mode_count: usize) -> usize {
        2 * (mode_count.max(1) - 1 - mode_count.max(1).ilog2() as usize)
    }
}

/// One column of a butterfly. Each variant lists the first mode m of each device on modes (m, m + 1).
#[derive(Debug, Clone, PartialEq, Eq)]
enum ButterflyColumn {
    /// Couplers that complete transforms of `transform_size` modes. Each is preceded by a phase shifter on mode m.
    Couplers {
        transform_size: usize,
        modes: Vec<usize>,
    },
    Crossings(Vec<usize>),
}

/// Returns an error unless `mode_count` is a power of two.
pub(crate) fn validate_mode_count(mode_count: usize) -> Result<()> {
    if mode_count.is_power_of_two() {
        return Ok(());
    }
    let lower_count = 1usize << mode_count.max(1).ilog2();
    let error = Error::new(format!("a butterfly's size is a power of two, not {mode_count}"));
    Err(error.hint(format!("use {lower_count} or {}", lower_count.saturating_mul(2))))
}

/// Returns the K − 1 columns of a transform of K = `mode_count` modes, a power of two. The column of standalone
/// phase shifters that follows them is not included.
fn build_columns(mode_count: usize) -> Vec<ButterflyColumn> {
    let mut columns = Vec::new();
    for transform_size in (1..=mode_count.ilog2()).map(|exponent| 1 << exponent) {
        // The crossings that interleave the two halves of a block form a triangle, which widens with each `step`.
        let list_crossing_modes = |step: usize| {
            let block_starts = (0..mode_count).step_by(transform_size);
            block_starts
                .flat_map(|block_start| {
                    (block_start + transform_size / 2 - step..block_start + transform_size / 2 + step).step_by(2)
                })
                .collect()
        };
        columns.extend((1..transform_size / 2).map(list_crossing_modes).map(ButterflyColumn::Crossings));
        columns.push(ButterflyColumn::Couplers { transform_size, modes: (0..mode_count).step_by(2).collect() });
    }
    columns
}

/// Returns `mode` with its lowest log₂(`mode_count`) bits in reverse order.
pub(crate) fn reverse_bits(mode: usize, mode_count: usize) -> usize {
    mode.reverse_bits().unbounded_shr(usize::BITS - mode_count.ilog2())
}

/// Returns the shifter phases, in propagation order, that implement the unitary transform e^(∓2πi·jk/K) / √K,
/// where K = `mode_count`. The sign is + if `is_inverse` is true.
pub(crate) fn compute_phases(mode_count: usize, is_inverse: bool) -> Vec<f64> {
    // Angles are integer multiples of 2π / `period`, so a phase of 0 has no rounding error.
    let (quarter_period, period) = (mode_count as i64, 4 * mode_count as i64);
    // A coupler outputs the sum and difference of its inputs, each with a residual phase that the next shifter cancels.
    let (mut residual_phases, mut phases) = (vec![0; mode_count], Vec::new());
    for column in build_columns(mode_count) {
        match column {
            ButterflyColumn::Crossings(modes) => {
                modes.into_iter().for_each(|mode| residual_phases.swap(mode, mode + 1))
            }
            ButterflyColumn::Couplers { transform_size, modes } => {
                for mode in modes {
                    let twiddle = reverse_bits(mode % transform_size / 2, transform_size / 2) as i64 * period
                        / transform_size as i64;
                    let phi = quarter_period + residual_phases[mode + 1] - residual_phases[mode]
                        + if is_inverse { -twiddle } else { twiddle };
                    (residual_phases[mode], residual_phases[mode + 1]) =
                        (residual_phases[mode] + phi, residual_phases[mode] + phi + quarter_period);
                    phases.push(phi);
                }
            }
        }
    }
    phases.extend(residual_phases.into_iter().map(|residual_phase| -residual_phase));
    phases.into_iter().map(|steps| steps.rem_euclid(period) as f64 / period as f64 * TAU).collect()
}

#[cfg(test)]
mod tests {
    use std::f64::consts::PI;

    use super::*;
    use crate::optics::{BeamMatrix, Core, CoreOptics, HeaterFields, MeshKind, mzi};

    #[test]
    fn coupler_count_scales_as_k_log_k() {
        for (mode_count, coupler_count, heater_count, crossing_count) in
            [(1, 2, 3, 0), (4, 16, 20, 2), (16, 96, 112, 88)]
        {
            let core = Core::new(MeshKind::Butterfly, mode_count).unwrap();
            assert_eq!(
                (core.coupler_count(), core.heaters().len(), core.crossing_count()),
                (coupler_count, heater_count, crossing_count)
            );
            let crossing_stages = core.stages().iter().filter(|stage| stage.has_crossings());
            assert_eq!(crossing_stages.count(), Butterfly.path_crossing_count(mode_count));
        }
        assert!(Core::new(MeshKind::Butterfly, 12).unwrap_err().to_string().contains("power of two"));
    }

    #[test]
    fn single_open_attenuator_transmits_one_frequency() {
        for mode_count in [1, 2, 4, 8, 32] {
            let core = Core::new(MeshKind::Butterfly, mode_count).unwrap();
            let optics = CoreOptics::new_ideal(&core);
            for open_mode in 0..mode_count {
                let thetas = (0..mode_count).map(|mode| if mode == open_mode { PI } else { 0.0 }).collect();
                let phases = [compute_phases(mode_count, false), thetas, compute_phases(mode_count, true)].concat();
                let mut beams = BeamMatrix::from_diagonal(&vec![1.0; mode_count]);
                optics.propagate_forward(&optics.compute_phasors(&phases), &mut beams, &mut HeaterFields::default());
                for (row, column) in
                    (0..mode_count * mode_count).map(|entry_index| (entry_index / mode_count, entry_index % mode_count))
                {
                    let [i, j, k] = [row, column, open_mode].map(|mode| reverse_bits(mode, mode_count) as f64);
                    // A fully transmitting attenuator shifts the phase by π.
                    let expected = mzi::compute_phasor(PI + TAU * k * (i - j) / mode_count as f64) / mode_count as f64;
                    assert!((beams.field(row, column) - expected).norm() < 1e-12, "{mode_count} modes");
                }
            }
        }
    }
}
