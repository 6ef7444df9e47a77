//! The phase delay and absorption of a thickness of material.

use std::f64::consts::TAU;

use num_complex::Complex32;

use crate::spec::mask_process::{HeightLevels, Medium};

impl Medium {
    /// Returns the field's loss in nepers for each radian of phase.
    pub(crate) fn compute_absorption(&self) -> f64 {
        self.index.im / (self.index.re - 1.0)
    }

    /// Returns the complex transmission of `height` metres of the material. Phase and absorption increase with `height`.
    pub(crate) fn compute_transmission(&self, height: f64) -> Complex32 {
        let loss = TAU * self.index.im * height / self.wavelength.si();
        Complex32::from_polar((-loss).exp() as f32, (TAU * (height / self.turn_height()).fract()) as f32)
    }
}

impl HeightLevels {
    /// Returns the complex transmission of each level.
    pub(crate) fn compute_transmissions(&self) -> Vec<Complex32> {
        self.levels.iter().map(|level| self.medium.compute_transmission(level.height)).collect()
    }

    /// Returns the index of the level nearest to `phase`, in radians above the lowest level, and the residual in cycles.
    pub(crate) fn find_level_for_phase(&self, phase: f32) -> (u16, f64) {
        self.find_nearest_level(self.min_height() + f64::from(phase) / TAU * self.medium.turn_height())
    }
}
