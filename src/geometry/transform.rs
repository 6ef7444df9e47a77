//! General affine transforms, which GDSII files from other tools may contain.

use super::point::Point;

/// An affine transform. Rotations by multiples of 90° and integer offsets are exact.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Transform {
    /// The 2 × 2 linear part, in row-major order.
    pub(crate) matrix: [f64; 4],
    pub(crate) offset: [f64; 2],
}

impl Transform {
    /// Returns the transform that mirrors about the x axis if `is_mirrored`, scales by `magnification`, and then
    /// rotates anticlockwise by `degrees`.
    pub(crate) fn new(is_mirrored: bool, magnification: f64, degrees: f64) -> Self {
        let (sin, cos) = libm::sincos((degrees % 360.0).to_radians());
        let snap_to_integer = |value: f64| if (value - value.round()).abs() < 1e-12 { value.round() } else { value };
        let (sin, cos) = (snap_to_integer(sin) * magnification, snap_to_integer(cos) * magnification);
        let y_sign = if is_mirrored { -1.0 } else { 1.0 };
        Self { matrix: [cos, -sin * y_sign, sin, cos * y_sign], offset: [0.0; 2] }
    }

    /// Returns this transform followed by a translation by `translation`.
    pub(crate) fn translated(self, translation: Point) -> Self {
        Self { offset: [self.offset[0] + translation.x as f64, self.offset[1] + translation.y as f64], ..self }
    }

    /// Returns the image of the point (`x`, `y`).
    pub(crate) fn transform_point(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let [xx, xy, yx, yy] = self.matrix;
        [xx * x + xy * y + self.offset[0], yx * x + yy * y + self.offset[1]]
    }

    /// Returns the transform that applies `inner` and then `self`.
    pub(crate) fn compose_after(&self, inner: &Self) -> Self {
        let ([a, b, c, d], [e, f, g, h]) = (self.matrix, inner.matrix);
        // Adding zero turns −0 into 0, so that equal maps have equal bits.
        let matrix = [a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h].map(|entry| entry + 0.0);
        Self { matrix, offset: self.transform_point(inner.offset) }
    }
}
