//! The size of a plane of pixels.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The size of a plane in pixels, written `[rows, columns]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "[usize; 2]", into = "[usize; 2]")]
pub(crate) struct Grid {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl Grid {
    pub(crate) fn pixel_count(self) -> usize {
        self.rows.saturating_mul(self.columns)
    }

    /// Returns the grid with each pixel subdivided into `factor` × `factor` pixels.
    pub(crate) fn oversampled(self, factor: usize) -> Self {
        Self { rows: self.rows * factor, columns: self.columns * factor }
    }

    /// Iterates over every (row, column) in row-major order.
    pub(crate) fn iter_positions(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.rows).flat_map(move |row| (0..self.columns).map(move |column| (row, column)))
    }
}

impl From<[usize; 2]> for Grid {
    fn from([rows, columns]: [usize; 2]) -> Self {
        Self { rows, columns }
    }
}

impl From<Grid> for [usize; 2] {
    fn from(grid: Grid) -> Self {
        [grid.rows, grid.columns]
    }
}

impl std::fmt::Display for Grid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}×{}", self.rows, self.columns)
    }
}
