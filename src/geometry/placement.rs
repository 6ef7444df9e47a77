//! Exact transforms of the integer grid, with which generated layouts place their cells.

use super::point::Point;

/// A mirror about the x axis, then an anticlockwise rotation, then a translation to `origin`, as in GDSII.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    pub(crate) is_mirrored: bool,
    pub(crate) quarter_turn_count: u8,
    pub(crate) origin: Point,
}

impl Placement {
    /// Returns the translation to (`x`, `y`).
    pub(crate) fn from_origin(x: i64, y: i64) -> Self {
        Self { origin: Point { x, y }, ..Self::default() }
    }

    /// Returns this placement rotated by 180° about its `origin`.
    pub(crate) fn rotated_180(self) -> Self {
        Self { quarter_turn_count: (self.quarter_turn_count + 2) % 4, ..self }
    }

    /// Returns this placement with the mirror about the cell's x axis toggled.
    pub(crate) fn mirrored(self) -> Self {
        Self { is_mirrored: !self.is_mirrored, ..self }
    }

    /// Converts `point` from the cell's coordinates to its parent's.
    pub(crate) fn transform_point(self, point: Point) -> Point {
        let (x, y) = (point.x, if self.is_mirrored { -point.y } else { point.y });
        let (x, y) = match self.quarter_turn_count % 4 {
            0 => (x, y),
            1 => (-y, x),
            2 => (-x, -y),
            _ => (y, -x),
        };
        Point::new(x + self.origin.x, y + self.origin.y)
    }

    /// Returns the placement that applies `self` and then `outer`.
    pub(crate) fn compose_before(self, outer: Self) -> Self {
        let inner_turn_count = if outer.is_mirrored { 4 - self.quarter_turn_count } else { self.quarter_turn_count };
        Self {
            is_mirrored: self.is_mirrored != outer.is_mirrored,
            quarter_turn_count: (inner_turn_count + outer.quarter_turn_count) % 4,
            origin: outer.transform_point(self.origin),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn composition_equals_sequential_application() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let [inner, outer, probe] = [(); 3].map(|()| Placement {
                is_mirrored: rng.bool(),
                quarter_turn_count: rng.u8(0..4),
                origin: Point::new(rng.i64(-99..99), rng.i64(-99..99)),
            });
            assert_eq!(
                inner.compose_before(outer).transform_point(probe.origin),
                outer.transform_point(inner.transform_point(probe.origin))
            );
        }
    }
}
