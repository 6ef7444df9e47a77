//! A material's optical constants at one wavelength, and the height levels that a process can fabricate in it.

use num_complex::Complex64;

use crate::base::units::Length;

/// A material at one wavelength. Heights are in metres.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Medium {
    /// The complex refractive index, n + iκ.
    pub(crate) index: Complex64,
    pub(crate) wavelength: Length,
}

/// The discrete heights that a pixel may have.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct HeightLevels {
    pub(crate) medium: Medium,
    /// The levels in ascending order of height, all within one turn of phase.
    pub(crate) levels: Vec<HeightLevel>,
}

/// One height in metres, with its fabrication code.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct HeightLevel {
    pub(crate) height: f64,
    /// The number of printed layers, the bit mask of etch steps, or the grey value that produces the height.
    pub(crate) code: u32,
}

impl Medium {
    /// Returns the height that delays light by 2π relative to air: λ / Δn.
    pub(crate) fn turn_height(&self) -> f64 {
        self.wavelength.si() / (self.index.re - 1.0)
    }
}

impl HeightLevels {
    /// Returns the height of the lowest level.
    pub(crate) fn min_height(&self) -> f64 {
        self.levels[0].height
    }

    /// Returns the height of the highest level.
    pub(crate) fn max_height(&self) -> f64 {
        self.levels[self.levels.len() - 1].height
    }

    /// Returns the index of the level nearest in phase to `height`, and the offset of `height` from it in turns.
    pub(crate) fn find_nearest_level(&self, height: f64) -> (u16, f64) {
        let (turn_height, level_count) = (self.medium.turn_height(), self.levels.len());
        let height = height - ((height - self.min_height()) / turn_height).floor() * turn_height;
        let upper_index = self.levels.partition_point(|level| level.height <= height).max(1);
        let lower_offset = height - self.levels[upper_index - 1].height;
        let upper_offset =
            height - self.levels.get(upper_index).map_or(self.min_height() + turn_height, |level| level.height);
        if lower_offset <= -upper_offset {
            ((upper_index - 1) as u16, lower_offset / turn_height)
        } else {
            ((upper_index % level_count) as u16, upper_offset / turn_height)
        }
    }
}
