//! Builds the models of delay lines from a process's parameters.

use std::f64::consts::FRAC_PI_3;

use super::mounting::MountedCells;
use super::{ChipProcess, DelayWaveguide, Waveguide};
use crate::geometry::{Jog, MICRON, compute_rounded_run, round_up};
use crate::optics::delay::{DelayWaveguides, TapCoupler, WaveguideMode, compute_decay_length};
use crate::optics::delay_segment::{DelaySegmentModel, TapDimensions};

impl ChipProcess {
    /// Returns the physical parameters of the two waveguides in a delay line.
    pub(crate) fn delay_waveguides(&self) -> DelayWaveguides {
        let Waveguide { width, group_index, loss, .. } = self.waveguide;
        let narrow = WaveguideMode { width, group_index, loss };
        let DelayWaveguide { width, group_index, loss, .. } = self.delay_line;
        DelayWaveguides { narrow, wide: WaveguideMode { width, group_index, loss } }
    }

    /// Returns the physical model of a tap's directional coupler.
    pub(crate) fn build_tap_coupler(&self) -> TapCoupler {
        let Self { waveguide, coupler, .. } = self;
        TapCoupler {
            nominal_gap: coupler.gap,
            nominal_length: coupler.length,
            bend_length: coupler.bends,
            decay_length: compute_decay_length(self.wavelength, waveguide.effective_index, waveguide.cladding_index),
        }
    }

    /// Returns the nominal model of a delay segment. If the process's foundry cells cannot be used, the model is for
    /// generated cells.
    pub(crate) fn build_delay_model(&self) -> DelaySegmentModel {
        self.build_delay_model_with_cells(&MountedCells::new(self).unwrap_or_default())
    }

    /// Returns the nominal model of a delay segment whose taps leave space for the cells in `foundry`.
    pub(crate) fn build_delay_model_with_cells(&self, foundry: &MountedCells) -> DelaySegmentModel {
        let Self { waveguide, coupler, delay_line, .. } = self;
        let clearance = self.compute_port_offset(foundry).max(waveguide.pitch.nm());
        let line_offset = round_up((2 * clearance).max(delay_line.pitch.nm()), 2 * MICRON);
        let approach_offset = ((waveguide.width + coupler.gap).nm() - line_offset) / 2;
        let approach = Jog::new(approach_offset, [waveguide.radius.nm(), coupler.radius.nm()], FRAC_PI_3);
        let terminator_x = round_up(self.get_terminator_length(foundry), MICRON);
        let spiral_x = terminator_x
            + 2 * compute_rounded_run(approach)
            + round_up((coupler.length * 2.0 + coupler.bends).nm(), MICRON);
        DelaySegmentModel {
            waveguides: self.delay_waveguides(),
            coupler_loss: coupler.loss,
            tap: TapDimensions { terminator_x, line_offset, approach, spiral_x },
            bend_radius: waveguide.radius.nm(),
            spiral_pitch: delay_line.pitch.nm(),
            taper_length: delay_line.taper.nm(),
            max_middle_length: delay_line.straight.nm(),
            row_pitch: self.grating.pitch.nm(),
        }
    }

    /// Returns the distance, in nanometres, from a coupler's axis to a port whose terminator clears the coupler.
    pub(crate) fn compute_port_offset(&self, foundry: &MountedCells) -> i64 {
        let coupler_extent = match &foundry.coupler {
            Some(cell) => cell.mounted.lateral_extent.max(cell.half_pitch),
            None => (self.waveguide.width + self.coupler.gap).nm() / 2,
        };
        let terminator_extent = foundry.terminator.as_ref().map_or(0, |cell| cell.lateral_extent);
        round_up(coupler_extent + self.waveguide.pitch.nm() / 2 + terminator_extent, MICRON)
    }

    /// Returns the length of the foundry's terminator, or else of the generated one, in nanometres.
    pub(crate) fn get_terminator_length(&self, foundry: &MountedCells) -> i64 {
        foundry.terminator.as_ref().map_or(self.terminator.length.nm(), |cell| cell.west_extent)
    }
}
