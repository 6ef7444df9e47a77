//! Points and vectors on the integer grid.

use std::ops::{Add, Neg, Sub};

/// A position or a displacement in the plane, in integer nanometres.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Point {
    pub(crate) x: i64,
    pub(crate) y: i64,
}

impl Point {
    pub(crate) const fn new(x: i64, y: i64) -> Self {
        Self { x, y }
    }

    /// Rounds to the nearest grid point. Ties round up, so that translation by integers commutes with rounding.
    pub(crate) fn from_rounded([x, y]: [f64; 2]) -> Self {
        Self::new((x + 0.5).floor() as i64, (y + 0.5).floor() as i64)
    }

    /// Returns the coordinates as floating-point numbers.
    pub(crate) fn to_f64(self) -> [f64; 2] {
        [self.x as f64, self.y as f64]
    }

    /// Returns the dot product.
    pub(crate) fn dot(self, other: Self) -> i64 {
        self.x * other.x + self.y * other.y
    }

    /// Returns the cross product, which is positive if `other` points to the left of `self`.
    pub(crate) fn cross(self, other: Self) -> i64 {
        self.x * other.y - self.y * other.x
    }

    /// Returns the Euclidean length.
    pub(crate) fn length(self) -> f64 {
        let [x, y] = self.to_f64();
        (x * x + y * y).sqrt()
    }
}

impl Add for Point {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::new(self.x + other.x, self.y + other.y)
    }
}

impl Sub for Point {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self::new(self.x - other.x, self.y - other.y)
    }
}

impl Neg for Point {
    type Output = Self;
    fn neg(self) -> Self {
        Self::new(-self.x, -self.y)
    }
}
