//! The nominal model of a delay line's segment, which is the waveguide from one tap to the next.
//!
//! Straights are wide, for low loss, and bends are narrow, to keep the light in one mode. Their group indices differ
//! by about 10%, so a segment's delay is not proportional to its length. This model specifies the narrow length as a
//! function of the total length alone, so a segment has the same delay and loss wherever it is placed.
//! The scheduler and the simulator evaluate the model, and the layout draws to it. The checker does not use it: it
//! measures the polygons.

use std::f64::consts::PI;

use super::delay::{DelayWaveguides, MAX_GAP_INCREASE};
use super::spiral::Spiral;
use crate::base::units::{Length, Loss, SPEED_OF_LIGHT, Time};
use crate::geometry::{Jog, MICRON, round_up};

/// The maximum length of one segment, in nanometres.
const MAX_SEGMENT_LENGTH: i64 = 10_000_000_000;

/// The length, delay and propagation loss of one segment. The loss excludes the tap's coupler.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct DelaySegment {
    pub(crate) length: Length,
    pub(crate) delay: Time,
    pub(crate) loss: Loss,
}

/// The dimensions of a tap, in nanometres. Each tap and the segment after it occupy one row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TapDimensions {
    /// The distance from the start of the row to the port of the tap's terminator.
    pub(crate) terminator_x: i64,
    /// The distance from the tap's waveguide down to the line, at the nominal coupler gap.
    pub(crate) line_offset: i64,
    /// The S-bend from the tap's waveguide down to its coupler.
    pub(crate) approach: Jog,
    /// The distance from the start of the row to the start of the spiral.
    pub(crate) spiral_x: i64,
}

/// The parameters of a process's delay segments. Integer lengths are in nanometres.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DelaySegmentModel {
    pub(crate) waveguides: DelayWaveguides,
    /// The excess loss of a tap's coupler, in both outputs.
    pub(crate) coupler_loss: Loss,
    pub(crate) tap: TapDimensions,
    pub(crate) bend_radius: i64,
    /// The distance between neighbouring straights of a spiral.
    pub(crate) spiral_pitch: i64,
    /// The length of the taper between the narrow and the wide waveguide.
    pub(crate) taper_length: i64,
    /// The maximum length of a spiral's middle straight.
    pub(crate) max_middle_length: i64,
    /// The pitch of the fibre array. Rows start at multiples of it, so that any row can start at a grating.
    pub(crate) row_pitch: i64,
}

impl DelaySegmentModel {
    /// Returns the minimum and the maximum length of a segment that can be drawn.
    pub(crate) fn compute_length_limits(&self) -> [Length; 2] {
        let hairpin = self.build_spiral(0);
        let descent = self.compute_row_height(hairpin) - hairpin.compute_height() + MAX_GAP_INCREASE;
        let min_length = round_up((self.compute_connector_length(descent) + hairpin.compute_length(0)) as i64, MICRON);
        [min_length, MAX_SEGMENT_LENGTH].map(Length::from_nm)
    }

    /// Returns the segment of `length`. Outside [`Self::compute_length_limits`], its delay and loss are estimates.
    pub(crate) fn compute_segment(&self, length: Length) -> DelaySegment {
        let clamped_length = length.nm().clamp(1, MAX_SEGMENT_LENGTH);
        let narrow_length = length * (self.compute_narrow_length(clamped_length) / clamped_length as f64);
        DelaySegment {
            length,
            delay: self.waveguides.compute_delay(narrow_length, length - narrow_length),
            loss: self.waveguides.compute_loss(narrow_length, length - narrow_length),
        }
    }

    /// Returns the path length to each tap from the first, for taps with the ascending `delays`.
    pub(crate) fn solve_tap_lengths(&self, delays: &[Time]) -> Vec<Length> {
        let (mut previous_delay, mut total_length) = (Time::default(), 0);
        let add_segment = |&delay: &Time| {
            total_length += self.solve_segment_length(delay - previous_delay).nm();
            previous_delay = delay;
            Length::from_nm(total_length)
        };
        delays.iter().map(add_segment).collect()
    }

    /// Returns the loss to each tap from the previous one, for taps at the path `lengths`. It includes the tap's
    /// coupler, which every tap except the last has.
    pub(crate) fn compute_tap_losses(&self, lengths: &[Length]) -> Vec<Loss> {
        let compute_loss = |(tap_index, &length): (usize, &Length)| {
            let coupler_loss = if tap_index + 1 < lengths.len() { self.coupler_loss } else { Loss::default() };
            coupler_loss + self.compute_segment(length - lengths[tap_index.saturating_sub(1)]).loss
        };
        lengths.iter().enumerate().map(compute_loss).collect()
    }

    /// Returns the spiral with the fewest turns that holds a segment of `length`.
    pub(crate) fn select_spiral(&self, length: i64) -> Spiral {
        self.build_spiral((0..).find(|&turn_count| self.compute_capacity(turn_count) >= length as f64).unwrap_or(0))
    }

    /// Returns the distance from the row that holds `spiral` down to the next row.
    pub(crate) fn compute_row_height(&self, spiral: Spiral) -> i64 {
        round_up(self.tap.line_offset + MAX_GAP_INCREASE + spiral.compute_height() + 2 * spiral.radius, self.row_pitch)
    }

    /// Returns the length of a segment outside its spiral: the coupler, the return path beside it, and the U-turn
    /// that drops by `descent` into the next row.
    pub(crate) fn compute_connector_length(&self, descent: i64) -> f64 {
        (2 * self.tap.spiral_x + descent - 2 * self.bend_radius) as f64
            + self.compute_coupler_detour()
            + PI * self.bend_radius as f64
    }

    /// Returns the length that the two S-bends of a tap's coupler add to a waveguide.
    pub(crate) fn compute_coupler_detour(&self) -> f64 {
        2.0 * self.tap.approach.compute_detour()
    }

    /// Returns the length that acts as narrow waveguide in a segment of `length`. It interpolates between the
    /// requirements of successive turn counts, so the delay is continuous and every delay has a length.
    pub(crate) fn compute_narrow_length(&self, length: i64) -> f64 {
        if length <= self.compute_max_all_narrow_length() {
            return length as f64;
        }
        let turn_count = self.select_spiral(length).turn_count;
        let [min_length, max_length] = [turn_count - 1, turn_count].map(|count| self.compute_capacity(count));
        let [min_narrow, max_narrow] = [turn_count, turn_count + 1].map(|count| self.bound_narrow_length(count));
        min_narrow + (max_narrow - min_narrow) * (length as f64 - min_length) / (max_length - min_length)
    }

    /// Returns the length of the longest segment that is narrow throughout.
    pub(crate) fn compute_max_all_narrow_length(&self) -> i64 {
        self.compute_length_limits()[0].nm().max(self.bound_narrow_length(1) as i64) + 6 * self.taper_length
    }

    /// Returns the length of the longest segment whose spiral has `turn_count` half turns.
    pub(crate) fn compute_capacity(&self, turn_count: i64) -> f64 {
        if turn_count < 0 { 0.0 } else { self.build_spiral(turn_count).compute_length(self.max_middle_length) }
    }

    /// Returns the length of the segment with `delay`, to the nanometre, by bisection.
    fn solve_segment_length(&self, delay: Time) -> Length {
        let [narrow_length, wide_length] = [self.waveguides.narrow, self.waveguides.wide]
            .map(|waveguide| Length::from_si(delay.si() * SPEED_OF_LIGHT / waveguide.group_index).nm());
        if narrow_length <= self.compute_max_all_narrow_length() {
            return Length::from_nm(narrow_length);
        }
        let (mut lower, mut upper) = (narrow_length.min(wide_length), narrow_length.max(wide_length));
        while upper - lower > 1 {
            let middle = lower.midpoint(upper);
            *(if self.compute_segment(Length::from_nm(middle)).delay < delay { &mut lower } else { &mut upper }) =
                middle;
        }
        Length::from_nm(upper)
    }

    fn build_spiral(&self, turn_count: i64) -> Spiral {
        Spiral { radius: self.bend_radius, pitch: self.spiral_pitch, turn_count }
    }

    /// Returns an upper bound on the length that must be narrow in a segment with `turn_count` half turns. A straight
    /// that is shorter than two tapers is narrow throughout.
    fn bound_narrow_length(&self, turn_count: i64) -> f64 {
        let (spiral, taper_pair_length) = (self.build_spiral(turn_count), 2.0 * self.taper_length as f64);
        let narrow_in_tapers = taper_pair_length * self.waveguides.compute_taper_narrow_fraction();
        let narrow_in_legs: f64 = (spiral.iter_leg_lengths())
            .map(
                |leg_length| if (leg_length as f64) < taper_pair_length { leg_length as f64 } else { narrow_in_tapers },
            )
            .sum();
        let narrow_in_corners = spiral.straight_count() as f64 * (PI * spiral.radius as f64 + narrow_in_tapers);
        self.tap.spiral_x as f64
            + self.compute_coupler_detour()
            + narrow_in_corners
            + 2.0 * narrow_in_legs
            + taper_pair_length
    }
}
