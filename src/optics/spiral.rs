//! The dimensions of a double spiral with straight sides and rounded corners.

use std::f64::consts::PI;

/// A waveguide that winds inward and out again. It starts eastward at its top left corner and returns westward along
/// its bottom. Lengths are in nanometres.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spiral {
    /// The radius of every corner.
    pub(crate) radius: i64,
    /// The distance between neighbouring straights, which run in opposite directions.
    pub(crate) pitch: i64,
    /// The number of half turns on the inward path. With 0, the spiral is a single hairpin.
    pub(crate) turn_count: i64,
}

impl Spiral {
    /// Returns the number of east-west straights. Each grows with the length of the middle straight.
    pub(crate) fn straight_count(self) -> i64 {
        2 * self.turn_count + 2
    }

    /// Returns the distance from the first straight down to the last.
    pub(crate) fn compute_height(self) -> i64 {
        2 * self.radius + if self.turn_count == 0 { 0 } else { 4 * self.radius + 2 * self.wrap_count() * self.pitch }
    }

    /// Returns the width for a middle straight of `middle_length`.
    pub(crate) fn compute_width(self, middle_length: i64) -> i64 {
        self.compute_lead_length() + middle_length + self.wrap_count() * self.pitch + self.radius
    }

    /// Returns the path length for a middle straight of `middle_length`.
    pub(crate) fn compute_length(self, middle_length: i64) -> f64 {
        let wrap_count = self.wrap_count();
        let side_length =
            2 * self.compute_lead_length() + wrap_count * (4 * self.radius + (2 + 4 * wrap_count) * self.pitch);
        (side_length + self.straight_count() * middle_length) as f64
            + (self.straight_count() - 1) as f64 * PI * self.radius as f64
    }

    /// Returns the length of the middle straight, a multiple of `grid`, that gives the path length nearest to `length`.
    pub(crate) fn solve_middle_length(self, length: f64, grid: i64) -> i64 {
        ((length - self.compute_length(0)) / (self.straight_count() * grid) as f64).round() as i64 * grid
    }

    /// Returns the lengths of the north-south straights, innermost first. The spiral has two of each.
    pub(crate) fn iter_leg_lengths(self) -> impl DoubleEndedIterator<Item = i64> {
        (0..self.turn_count).map(move |turn| if turn == 0 { 0 } else { 2 * self.radius + (2 * turn - 1) * self.pitch })
    }

    /// Returns the distance from the start to the west end of the middle straight.
    pub(crate) fn compute_lead_length(self) -> i64 {
        if self.turn_count == 0 { 0 } else { self.wrap_count() * self.pitch + self.radius }
    }

    /// Returns the number of half turns around the innermost one.
    fn wrap_count(self) -> i64 {
        (self.turn_count - 1).max(0)
    }
}
