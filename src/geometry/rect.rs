//! Axis-aligned rectangles in integer nanometres.

use super::point::Point;

/// A closed axis-aligned rectangle, which includes its boundary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Rect {
    pub(crate) min: Point,
    pub(crate) max: Point,
}

impl Rect {
    /// The rectangle that contains no point. It is the identity of [`Self::union`].
    pub(crate) const EMPTY: Self = Self { min: Point::new(1 << 60, 1 << 60), max: Point::new(-(1 << 60), -(1 << 60)) };

    /// Returns the bounding box of `points`.
    pub(crate) fn from_points(points: impl IntoIterator<Item = Point>) -> Self {
        points.into_iter().fold(Self::EMPTY, |rect, point| rect.union(Self { min: point, max: point }))
    }

    pub(crate) fn is_empty(self) -> bool {
        self.min.x > self.max.x || self.min.y > self.max.y
    }

    /// Returns the bounding box of both rectangles.
    pub(crate) fn union(self, other: Self) -> Self {
        let min = Point::new(self.min.x.min(other.min.x), self.min.y.min(other.min.y));
        Self { min, max: Point::new(self.max.x.max(other.max.x), self.max.y.max(other.max.y)) }
    }

    /// Returns whether the rectangles share at least one point.
    pub(crate) fn intersects(self, other: Self) -> bool {
        (self.min.x <= other.max.x)
            & (other.min.x <= self.max.x)
            & (self.min.y <= other.max.y)
            & (other.min.y <= self.max.y)
    }

    /// Returns whether `other` is entirely inside this rectangle.
    pub(crate) fn contains(self, other: Self) -> bool {
        self.union(other) == self
    }

    /// Returns the rectangle enlarged by `margin` on every side.
    pub(crate) fn expanded(self, margin: i64) -> Self {
        Self { min: self.min - Point::new(margin, margin), max: self.max + Point::new(margin, margin) }
    }

    /// Returns the rectangle translated by `offset`.
    pub(crate) fn translated(self, offset: Point) -> Self {
        Self { min: self.min + offset, max: self.max + offset }
    }

    /// Returns the width and the height, as x and y.
    pub(crate) fn size(self) -> Point {
        self.max - self.min
    }

    /// Returns the centre, rounded down to the grid.
    pub(crate) fn centre(self) -> Point {
        Point::new((self.min.x + self.max.x) >> 1, (self.min.y + self.max.y) >> 1)
    }

    /// Returns the corners in anticlockwise order, starting at `min`.
    pub(crate) fn corners(self) -> [Point; 4] {
        [self.min, Point::new(self.max.x, self.min.y), self.max, Point::new(self.min.x, self.max.y)]
    }
}
