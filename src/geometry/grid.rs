//! Rounding of lengths in integer nanometres.

/// One micrometre, in nanometres.
pub(crate) const MICRON: i64 = 1000;

/// Returns the smallest multiple of `step` that is at least `value`.
pub(crate) fn round_up(value: i64, step: i64) -> i64 {
    (value + step - 1).div_euclid(step) * step
}
