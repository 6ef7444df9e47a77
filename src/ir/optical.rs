//! The data of optical ops: flat arrays with one contiguous slice per tile.

use std::f64::consts::TAU;

use rayon::prelude::*;

use crate::base::error::{Result, ensure};
use crate::optics::{Core, MeshKind};

/// A flat array with `width` values for each tile.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct PerTile<T> {
    /// The number of values per tile.
    pub(crate) width: usize,
    /// The values, ordered by tile.
    pub(crate) values: Vec<T>,
}

/// For each mode of each tile, the layer's input or output that it carries, and its digital gain.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ModeAssignments {
    /// The number of modes per tile.
    pub(crate) mode_count: usize,
    /// The index of the layer's input or output, by tile and then mode. An unused mode has `None`.
    pub(crate) indices: Vec<Option<u32>>,
    /// The digital gain, by tile and then mode.
    pub(crate) gains: Vec<f64>,
}

/// The core programs of one layer, one per tile.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct LayerPrograms {
    /// The architecture of the cores.
    pub(crate) kind: MeshKind,
    /// The index of the core that runs each tile.
    pub(crate) cores: Vec<u32>,
    /// The heater settings of each tile.
    pub(crate) settings: HeaterSettings,
    /// The number of times that each symbol is sent. The readings are averaged.
    pub(crate) symbol_repeats: u32,
}

/// A value per heater, in the order of [`Core::heaters`].
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum HeaterSettings {
    /// Phases in radians, in [0, 2π).
    Phases(PerTile<f64>),
    /// Codes for DACs with a resolution of `bits`.
    Codes { bits: u32, codes: PerTile<u32> },
}

impl<T: Copy> PerTile<T> {
    /// Returns an array of `tile_count` × `width` copies of `value`.
    pub(crate) fn filled(tile_count: usize, width: usize, value: T) -> Self {
        Self { width, values: vec![value; tile_count * width] }
    }

    /// Returns the number of tiles.
    pub(crate) fn tile_count(&self) -> usize {
        self.values.len() / self.width.max(1)
    }

    /// Returns the values of tile `tile_index`.
    pub(crate) fn tile(&self, tile_index: usize) -> &[T] {
        &self.values[tile_index * self.width..][..self.width]
    }

    /// Returns a parallel iterator over the mutable values of each tile.
    pub(crate) fn par_tiles_mut(&mut self) -> rayon::slice::ChunksMut<'_, T>
    where
        T: Send,
    {
        self.values.par_chunks_mut(self.width)
    }

    /// Returns an error unless there are `tile_count` tiles of `width` values that all satisfy `is_allowed`.
    pub(super) fn verify(&self, tile_count: usize, width: usize, is_allowed: impl Fn(T) -> bool) -> Result<()> {
        let has_expected_size = self.width == width && self.values.len() == tile_count * width;
        ensure!(
            has_expected_size,
            "the op holds {} values, but {tile_count} tiles need {width} each",
            self.values.len()
        );
        ensure!(self.values.iter().all(|&value| is_allowed(value)), "the op holds a value outside the valid range");
        Ok(())
    }
}

impl ModeAssignments {
    /// Returns the number of tiles.
    pub(crate) fn tile_count(&self) -> usize {
        self.indices.len() / self.mode_count.max(1)
    }

    /// Returns the indices and the gains of tile `tile_index`, by mode.
    pub(crate) fn tile(&self, tile_index: usize) -> (&[Option<u32>], &[f64]) {
        let range = tile_index * self.mode_count..(tile_index + 1) * self.mode_count;
        (&self.indices[range.clone()], &self.gains[range])
    }

    /// Returns the assignments of only the tiles in `tile_indices`.
    pub(crate) fn select_tiles(&self, tile_indices: &[usize]) -> Self {
        let indices = tile_indices.iter().flat_map(|&tile_index| self.tile(tile_index).0).copied().collect();
        let gains = tile_indices.iter().flat_map(|&tile_index| self.tile(tile_index).1).copied().collect();
        Self { mode_count: self.mode_count, indices, gains }
    }

    /// Returns an error unless every tile is complete, every index is less than `size` and every gain is finite.
    pub(super) fn verify(&self, size: usize) -> Result<()> {
        let is_complete = self.mode_count > 0
            && self.indices.len().is_multiple_of(self.mode_count)
            && self.gains.len() == self.indices.len();
        ensure!(is_complete, "every tile needs an index and a gain for each of its {} modes", self.mode_count);
        let invalid_index = self.indices.iter().flatten().find(|&&index| index as usize >= size);
        ensure!(
            invalid_index.is_none(),
            "index {} is outside the layer's {size}",
            invalid_index.copied().unwrap_or_default()
        );
        ensure!(self.gains.iter().all(|&gain| (gain as f32).is_finite()), "a gain is not finite as a 32-bit float");
        Ok(())
    }
}

impl LayerPrograms {
    /// Returns an error unless there is a valid program for each of `tile_count` tiles on cores of `mode_count` modes.
    pub(super) fn verify(&self, tile_count: usize, mode_count: usize) -> Result<()> {
        ensure!(self.cores.len() == tile_count, "the op maps {} tiles to cores, not {tile_count}", self.cores.len());
        ensure!(self.symbol_repeats > 0, "`symbol_repeats` must be at least 1");
        let heater_count = Core::new(self.kind, mode_count)?.heaters().len();
        match &self.settings {
            HeaterSettings::Phases(phases) => phases.verify(tile_count, heater_count, is_wrapped),
            HeaterSettings::Codes { bits, codes } => {
                codes.verify(tile_count, heater_count, |code| code.unbounded_shr(*bits) == 0)
            }
        }
    }
}

/// Returns whether `phase` is in [0, 2π).
pub(super) fn is_wrapped(phase: f64) -> bool {
    (0.0..TAU).contains(&phase)
}
