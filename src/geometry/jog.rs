//! The S-bend that connects two parallel straights.

use super::grid::{MICRON, round_up};

/// An S-bend between parallel straights: an arc, a straight if the arcs reach their maximum angle, and an arc in the
/// opposite direction. Lengths are in nanometres.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Jog {
    /// The radii of the first and the second arc.
    pub(crate) radii: [f64; 2],
    /// The angle of the first arc, in radians. A positive angle turns left.
    pub(crate) angle: f64,
    /// The length of the straight between the arcs.
    pub(crate) straight_length: f64,
}

impl Jog {
    /// Builds the S-bend that moves `offset` to the left. No part is steeper than `max_angle`, which is at most π/2.
    pub(crate) fn new(offset: i64, radii: [i64; 2], max_angle: f64) -> Self {
        let (rise, radius_sum) = (offset.abs() as f64, (radii[0] + radii[1]) as f64);
        let max_arc_rise = radius_sum * (1.0 - libm::cos(max_angle));
        let (angle, straight) = if rise <= max_arc_rise {
            (libm::acos(1.0 - rise / radius_sum), 0.0)
        } else {
            (max_angle, (rise - max_arc_rise) / libm::sin(max_angle))
        };
        Self {
            radii: radii.map(|radius| radius as f64),
            angle: angle.copysign(offset as f64),
            straight_length: straight,
        }
    }

    /// Returns the extent of the S-bend along the direction of the straights.
    pub(crate) fn compute_run(self) -> f64 {
        let (sin, cos) = libm::sincos(self.angle.abs());
        (self.radii[0] + self.radii[1]) * sin + self.straight_length * cos
    }

    /// Returns the path length minus the run.
    pub(crate) fn compute_detour(self) -> f64 {
        self.radii[0] * self.angle.abs() + self.straight_length + self.radii[1] * self.angle.abs() - self.compute_run()
    }

    /// Returns the S-bend with the opposite offset.
    pub(crate) fn mirrored(self) -> Self {
        Self { angle: -self.angle, ..self }
    }

    /// Returns the same curve traversed in reverse, which undoes the offset.
    pub(crate) fn reversed(self) -> Self {
        Self { radii: [self.radii[1], self.radii[0]], angle: -self.angle, ..self }
    }
}

/// Returns the run of `jog` in nanometres, rounded up to an integer number of micrometres.
pub(crate) fn compute_rounded_run(jog: Jog) -> i64 {
    round_up(jog.compute_run().ceil() as i64, MICRON)
}
