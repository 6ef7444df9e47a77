//! A stage of crossings. Every lane passes through one crossing, and all lanes have the same length.
//!
//! In a pair's frame, the upper lane descends vertically through the crossing, and the lower lane rises in two jogs with
//! the crossing between them. An idle lane takes the first jog, passes a dummy crossing whose other waveguide is
//! terminated, and jogs back.

use std::f64::consts::{FRAC_PI_2, PI};

use super::cell::{CellId, CellLibrary, LayoutCell};
use super::dimensions::LayoutDimensions;
use super::trace::Trace;
use crate::geometry::{Jog, MICRON, Placement, round_up};

impl LayoutDimensions<'_> {
    /// Returns the minimum lane pitch that fits a crossing and its dummy.
    pub(crate) fn min_crossing_lane_pitch(&self) -> i64 {
        2 * (self.crossing_half_size() + self.bend_radius.max(self.terminator_length()) + self.bundle_pitch)
    }

    /// Returns the minimum length of a stage of crossings.
    pub(crate) fn min_crossing_stage_length(&self) -> i64 {
        2 * self.crossing_centre_x() + 4 * self.bend_radius
    }

    /// Returns the cell of two lanes that cross, or of the lower lane alone if `is_idle`.
    pub(crate) fn build_crossing_cell(&self, library: &mut CellLibrary, is_idle: bool) -> CellId {
        library.get_or_draw_cell(if is_idle { "cross_idle" } else { "cross" }, |library, cell| {
            let (centre_x, half_size) = (self.crossing_centre_x(), self.crossing_half_size());
            cell.add_instance(
                library.get_or_draw_cell("crossing", |_, cell| self.draw_crossing_body(cell)),
                Placement::from_origin(centre_x, 0),
            );
            self.draw_waveguide(cell, &self.build_lower_crossing_lane(is_idle));
            if is_idle {
                for (y, quarter_turns) in [(-half_size, 1), (half_size, 3)] {
                    self.place_terminator(
                        library,
                        cell,
                        Placement { quarter_turn_count: quarter_turns, ..Placement::from_origin(centre_x, y) },
                    );
                }
            } else {
                self.draw_waveguide(cell, &self.build_upper_crossing_lane());
            }
        })
    }

    /// Returns the lower lane of a pair. Its meander equalizes its length with the upper lane's.
    pub(crate) fn build_lower_crossing_lane(&self, is_idle: bool) -> Trace {
        let (jog, half_size) =
            (Jog::new(self.lane_pitch / 2, [self.bend_radius; 2], FRAC_PI_2), self.crossing_half_size());
        let (crossing_size, radius) = (2.0 * half_size as f64, self.bend_radius as f64);
        Trace::from_point(0, -self.lane_pitch / 2)
            .add_jog_ending_at(jog, self.crossing_centre_x() - half_size)
            .add_gap(crossing_size, crossing_size)
            .add_jog(if is_idle { jog.mirrored() } else { jog })
            .add_meander(4.0 * radius, (8.0 - PI) * radius)
            .extend_to_x(self.slot_length)
    }

    fn build_upper_crossing_lane(&self) -> Trace {
        let (half_size, radius) = (self.crossing_half_size(), self.bend_radius as f64);
        let (lead_length, crossing_size) =
            ((self.lane_pitch / 2 - self.bend_radius - half_size) as f64, 2.0 * half_size as f64);
        let descending = Trace::from_point(0, self.lane_pitch / 2)
            .extend_to_x(self.crossing_centre_x() - self.bend_radius)
            .add_arc(radius, -FRAC_PI_2);
        descending
            .add_straight(lead_length)
            .add_gap(crossing_size, crossing_size)
            .add_straight(lead_length)
            .add_arc(radius, FRAC_PI_2)
            .extend_to_x(self.slot_length)
    }

    /// Draws a horizontal bar centred on the origin, with an arm on each side. Each end is a short straight.
    fn draw_crossing_body(&self, cell: &mut LayoutCell) {
        let ([corner, wide, narrow], layer) = (self.process.compute_crossing_side(), self.process.layers.core.gds);
        let side = [corner, wide, narrow, [self.crossing_half_size(), narrow[1]]];
        let arm = [side.map(|[x, y]| (x, -y)), std::array::from_fn(|k| side[3 - k].into())].concat();
        let end = &arm[1..arm.len() - 1];
        cell.add_polygon(layer, end.iter().copied().chain(end.iter().map(|&(x, y)| (-x, -y))));
        for sign in [1, -1] {
            cell.add_polygon(layer, arm.iter().map(|&(x, y)| (-sign * y, sign * x)));
        }
    }

    /// Returns the distance from a crossing's centre to its ports.
    fn crossing_half_size(&self) -> i64 {
        round_up(self.process.compute_crossing_side()[2][0] + MICRON / 2, MICRON)
    }

    /// Returns the distance from the stage's start to a crossing's centre.
    fn crossing_centre_x(&self) -> i64 {
        round_up(self.bundle_pitch + 2 * self.bend_radius, MICRON) + self.crossing_half_size()
    }
}
