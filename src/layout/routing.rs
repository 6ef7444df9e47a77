//! Length-matched waveguide bundles: around a fold, and between lanes and gratings.
//!
//! All waveguides of a bundle have the same number of hairpins, and so the same bends. Hairpin depth equalizes length.

use std::f64::consts::{FRAC_PI_2, PI};

use super::dimensions::LayoutDimensions;
use super::trace::Trace;
use crate::geometry::{Jog, MICRON, round_up};

/// The routing between a bundle of lanes and a column of gratings at the fibre pitch. The first lane is at the origin.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Fan {
    /// The y at which each lane leaves the gratings.
    pub(crate) starts: Vec<i64>,
    /// The maximum length that a lateral jog adds to a lane. Hairpins add the difference to the other lanes.
    max_detour: f64,
    /// The number of vertically stacked hairpins on each lane.
    hairpin_count: i64,
    /// The westward extent reserved for the hairpins and any adjacent structure.
    pub(crate) hairpin_extent: i64,
}

impl LayoutDimensions<'_> {
    /// Returns the distance that a fold extends beyond the ends of its lanes.
    pub(crate) fn compute_fold_extent(&self, lane_count: i64) -> i64 {
        self.compute_fold_hairpin_extent(lane_count) + (lane_count - 1) * self.bundle_pitch + self.bend_radius
    }

    /// Returns `lane` up to the middle of a right-hand fold. The last lane returns `gap` below itself.
    pub(crate) fn build_half_fold(&self, lane_count: i64, gap: i64, lane: i64) -> Trace {
        let inner_lane_count = lane_count - 1 - lane;
        self.add_hairpins(
            Trace::from_point(0, -lane * self.lane_pitch),
            (lane * (self.lane_pitch + self.bundle_pitch)) as f64,
            1,
        )
        .extend_to_x(self.compute_fold_hairpin_extent(lane_count) + inner_lane_count * self.bundle_pitch)
        .add_arc(self.bend_radius as f64, -FRAC_PI_2)
        .add_straight((inner_lane_count * self.lane_pitch + gap / 2 - 5 * self.bend_radius) as f64)
    }

    /// Returns length-matched fans, one for each entry of `starts`, that clear a structure extending
    /// `reserved_extent` west.
    pub(crate) fn build_fans(&self, starts: Vec<Vec<i64>>, reserved_extent: i64) -> Vec<Fan> {
        let size_hairpins = |hairpin_count: i64| {
            let compute_detour = |(lane, &start)| {
                self.build_vertical_jog(self.compute_rise(lane, start, hairpin_count)).compute_detour()
            };
            let list_detours = || starts.iter().flat_map(|starts| (0..).zip(starts).map(compute_detour));
            let max_detour = list_detours().fold(0.0, f64::max);
            let spread = (max_detour - list_detours().fold(f64::MAX, f64::min)) / hairpin_count as f64;
            (
                self.compute_hairpin_extent(spread.ceil() as i64).max(reserved_extent + self.bundle_pitch),
                hairpin_count,
                max_detour,
            )
        };
        // Bends add loss, so use a second hairpin only if it saves area beyond the fibre clearance, which is
        // unused anyway.
        let (single, free_extent) = (size_hairpins(1), self.process.grating.clearance.nm() - self.slot_length / 2);
        let needs_two_hairpins = single.0 > free_extent.max(reserved_extent + self.bundle_pitch)
            && self.lane_pitch >= 8 * self.bend_radius + self.bundle_pitch;
        let (hairpin_extent, hairpin_count, max_detour) = if needs_two_hairpins { size_hairpins(2) } else { single };
        starts.into_iter().map(|starts| Fan { starts, max_detour, hairpin_count, hairpin_extent }).collect()
    }

    /// Returns the distance west of the lanes at which `fan` starts.
    pub(crate) fn compute_fan_extent(&self, fan: &Fan) -> i64 {
        fan.hairpin_extent + 2 * self.bend_radius + (fan.starts.len() as i64 - 1) * self.bundle_pitch
    }

    /// Returns the trace of each lane of `fan`.
    pub(crate) fn build_fan_traces(&self, fan: &Fan) -> impl Iterator<Item = Trace> {
        (0..).zip(&fan.starts).map(move |(lane, &start)| {
            // The outermost waveguide in the direction of the jog turns first, so that no two cross.
            let rise = self.compute_rise(lane, start, fan.hairpin_count);
            let (rank, shift) =
                (if rise > 0 { lane } else { fan.starts.len() as i64 - 1 - lane }, self.build_vertical_jog(rise));
            let shifted_trace = Trace::from_point(-self.compute_fan_extent(fan), start)
                .add_straight((rank * self.bundle_pitch) as f64)
                .add_jog(shift);
            self.add_hairpins(
                shifted_trace.extend_to_x(-fan.hairpin_extent),
                fan.max_detour - shift.compute_detour(),
                fan.hairpin_count,
            )
            .extend_to_x(0)
        })
    }

    /// Returns the vertical distance from a lane's `start` to its first hairpin.
    fn compute_rise(&self, lane: i64, start: i64, hairpin_count: i64) -> i64 {
        4 * self.bend_radius * hairpin_count - lane * self.lane_pitch - start
    }

    fn build_vertical_jog(&self, rise: i64) -> Jog {
        Jog::new(rise, [self.bend_radius; 2], FRAC_PI_2)
    }

    /// Adds hairpins whose straights total `extra_length`. Each reverses twice, and heads east again four radii lower.
    fn add_hairpins(&self, trace: Trace, extra_length: f64, hairpin_count: i64) -> Trace {
        let (radius, depth) = (self.bend_radius as f64, extra_length / (2 * hairpin_count) as f64);
        (0..hairpin_count).fold(trace.add_straight(radius + self.bundle_pitch as f64), |trace, _| {
            trace.add_straight(depth).add_arc(radius, -PI).add_straight(depth).add_arc(radius, PI)
        })
    }

    fn compute_hairpin_extent(&self, extra_length: i64) -> i64 {
        round_up(extra_length / 2 + 2 * (self.bend_radius + self.bundle_pitch), MICRON)
    }

    fn compute_fold_hairpin_extent(&self, lane_count: i64) -> i64 {
        self.compute_hairpin_extent((lane_count - 1) * (self.lane_pitch + self.bundle_pitch))
    }
}
