//! The detectors of a diffractive network.

use serde::{Deserialize, Serialize};

use super::grid::Grid;
use crate::base::error::{Result, ensure};
use crate::base::keyword::keywords;

/// Row, column, height and width, in mask pixels.
pub(crate) type DetectorRegion = [usize; 4];

keywords! {
    /// The reduction over the pixels that a detector covers.
    #[derive(Default)]
    pub(crate) enum Pool {
        /// The total power.
        #[default]
        Sum = "sum",
        /// The largest intensity.
        Max = "max",
        /// The largest |field|.
        MaxAmplitude = "max-amplitude",
    }
}

keywords! {
    /// A class's score from its positive reading a and its negative reading b.
    #[derive(Default)]
    pub(crate) enum Score {
        /// a − b
        #[default]
        Difference = "difference",
        /// (a − b) / (a + b)
        Contrast = "contrast",
    }
}

/// The detectors, and the rule that converts their readings to class scores.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Readout {
    /// The positive detector of each class.
    pub(crate) detectors: Vec<DetectorRegion>,
    /// The negative detector of each class, or empty.
    pub(crate) negative: Vec<DetectorRegion>,
    pub(crate) pool: Pool,
    pub(crate) score: Score,
}

impl Readout {
    /// Checks that the detectors are consistent and inside `grid`.
    pub(crate) fn validate_detectors(&self, grid: Grid) -> Result<()> {
        ensure!(self.class_count() > 0, "at least one detector is required");
        let is_differential = self.negative.len() == self.class_count();
        ensure!(
            is_differential || self.negative.is_empty(),
            "there are {} detectors but {} negative ones",
            self.class_count(),
            self.negative.len()
        );
        ensure!(
            is_differential || self.score == Score::Difference,
            "a contrast needs a negative detector for each class"
        );
        for region @ &[row, column, height, width] in self.iter_regions() {
            let is_inside = row.saturating_add(height) <= grid.rows && column.saturating_add(width) <= grid.columns;
            ensure!(
                is_inside && height > 0 && width > 0,
                "the detector {region:?} (row, column, height, width) is empty or outside the {grid} grid"
            );
        }
        let covered_pixel_count: usize = self.iter_regions().map(|region| region[2] * region[3]).sum();
        ensure!(
            covered_pixel_count <= 16 * grid.pixel_count(),
            "the detectors cover the grid more than the limit of 16 times"
        );
        Ok(())
    }

    /// Returns the number of classes.
    pub(crate) fn class_count(&self) -> usize {
        self.detectors.len()
    }

    /// Iterates over the positive detectors, then the negative ones.
    pub(crate) fn iter_regions(&self) -> impl Iterator<Item = &DetectorRegion> {
        self.detectors.iter().chain(&self.negative)
    }

    /// Returns the row-major index of a pixel that two detectors share, and those two detectors.
    pub(crate) fn find_overlap(&self, grid: Grid) -> Option<(usize, [DetectorRegion; 2])> {
        let mut is_covered = vec![false; grid.pixel_count()];
        let mut points = self.list_points(1).into_iter();
        let (row, column) =
            points.find(|(row, column)| std::mem::replace(&mut is_covered[row * grid.columns + column], true))?;
        let mut covering = self.iter_regions().filter(|&&[top, left, height, width]| {
            (top..top + height).contains(&row) && (left..left + width).contains(&column)
        });
        Some((row * grid.columns + column, [*covering.next()?, *covering.next()?]))
    }

    /// Returns the row and column of every point on each detector in turn, on a grid `oversample` times finer.
    pub(crate) fn list_points(&self, oversample: usize) -> Vec<(usize, usize)> {
        let oversampled_regions = self.iter_regions().map(|region| region.map(|pixels| pixels * oversample));
        oversampled_regions
            .flat_map(|[top, left, rows, columns]| {
                Grid { rows, columns }.iter_positions().map(move |(row, column)| (top + row, left + column))
            })
            .collect()
    }
}
