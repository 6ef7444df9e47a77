//! A schedule's valid times in closed form, whose size does not depend on the image's.

use serde::{Deserialize, Serialize};

/// Every pair is (row, column). Output `position` is sampled in the period `first` + Σ over both axes of
/// (`position` mod `strip_outputs`) · `steps` + (`position` div `strip_outputs`) · `strip_step`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ValidTimeFormula {
    pub(crate) first: usize,
    /// The periods between neighbouring outputs of a strip.
    pub(crate) steps: [usize; 2],
    /// The rows and columns of outputs in one strip.
    pub(crate) strip_outputs: [std::num::NonZeroUsize; 2],
    /// The periods between the starts of two strips.
    pub(crate) strip_step: usize,
}

impl ValidTimeFormula {
    /// Returns the time of each output, row-major. The arithmetic saturates, because the formula may come from a file.
    pub(crate) fn compute_times(&self, [row_count, column_count]: [usize; 2]) -> Vec<usize> {
        let compute_offset = |axis: usize, position: usize| {
            let (strip, within_strip) = (position / self.strip_outputs[axis], position % self.strip_outputs[axis]);
            within_strip.saturating_mul(self.steps[axis]).saturating_add(strip.saturating_mul(self.strip_step))
        };
        let mut times = Vec::with_capacity(row_count * column_count);
        for row_start in (0..row_count).map(|row| self.first.saturating_add(compute_offset(0, row))) {
            times.extend((0..column_count).map(|column| row_start.saturating_add(compute_offset(1, column))));
        }
        times
    }
}
