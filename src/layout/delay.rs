//! Draws the taps and segments of delay lines, to the dimensions of the process's [`DelaySegmentModel`].

use super::dimensions::LayoutDimensions;
use super::spiral::append_spiral;
use super::trace::{Flare, Trace};
use crate::base::units::Length;
use crate::geometry::{compute_rounded_run, round_up};
use crate::optics::delay_segment::{DelaySegmentModel, TapDimensions};
use crate::spec::ChipProcess;

/// Builds the centre lines of a process's delay lines. Lengths are in nanometres, and `split` is the fraction of the
/// line's power that a tap couples out.
#[derive(Debug, Clone)]
pub(crate) struct DelayTraceBuilder<'a> {
    process: &'a ChipProcess,
    pub(crate) model: DelaySegmentModel,
}

impl<'a> DelayTraceBuilder<'a> {
    /// Returns the builder for the process and the foundry cells of `dimensions`.
    pub(crate) fn new(dimensions: &LayoutDimensions<'a>) -> Self {
        Self {
            process: dimensions.process,
            model: dimensions.process.build_delay_model_with_cells(&dimensions.foundry),
        }
    }

    /// Returns the distance from a tap's waveguide down to the line.
    pub(crate) fn compute_line_offset(&self, split: f64) -> i64 {
        self.model.tap.line_offset + self.compute_coupler_dimensions(split).1
    }

    /// Extends `trace`, in a row that starts at x = 0, through a tap's coupler: along the tap's waveguide if `is_tap`,
    /// and otherwise along the line.
    pub(crate) fn append_coupler(&self, trace: Trace, split: f64, is_tap: bool) -> Trace {
        let TapDimensions { terminator_x, approach, spiral_x, .. } = self.model.tap;
        let approach = if is_tap { approach } else { approach.mirrored() };
        let trace = trace.add_jog_ending_at(approach, terminator_x + compute_rounded_run(approach));
        trace
            .add_straight(self.compute_coupler_dimensions(split).0 as f64)
            .add_jog(approach.reversed())
            .extend_to_x(spiral_x)
    }

    /// Returns the height and the width of the row of a segment of `length`.
    pub(crate) fn compute_row_size(&self, length: i64) -> (i64, i64) {
        let spiral = self.model.select_spiral(length);
        let spiral_length = length as f64 - self.model.compute_connector_length(2 * spiral.radius);
        let middle_length = spiral.solve_middle_length(spiral_length, self.process.rules.grid.nm());
        (self.model.compute_row_height(spiral), self.model.tap.spiral_x + spiral.compute_width(middle_length))
    }

    /// Returns the centre line of a segment of `length`, from (0, `start_y`) to the next row at (0, `end_y`).
    pub(crate) fn build_segment_trace(&self, length: i64, split: f64, start_y: i64, end_y: i64) -> Trace {
        let (model, spiral) = (&self.model, self.model.select_spiral(length));
        let descent = start_y - spiral.compute_height() - end_y;
        let spiral_length = length as f64 - model.compute_connector_length(descent);
        let middle_length = spiral.solve_middle_length(spiral_length, self.process.rules.grid.nm());
        let trace =
            append_spiral(self.append_coupler(Trace::from_point(0, start_y), split, false), spiral, middle_length, 0);
        let flare = Flare {
            extra_width: (model.waveguides.wide.width - model.waveguides.narrow.width).nm() as f64,
            taper_length: model.taper_length as f64,
            narrow_fraction: model.waveguides.compute_taper_narrow_fraction(),
        };
        let wide_length = length as f64 - model.compute_narrow_length(length);
        trace.extend_to_x(0).add_u_turn(spiral.radius, descent).widen_straights(
            flare,
            model.tap.spiral_x as f64,
            wide_length,
        )
    }

    /// Returns the straight length and the gap increase of a tap's coupler, rounded up to the grid.
    fn compute_coupler_dimensions(&self, split: f64) -> (i64, i64) {
        let snap_to_grid = |length: Length| round_up(length.nm(), self.process.rules.grid.nm());
        self.process.build_tap_coupler().solve_dimensions(split).map(snap_to_grid).into()
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::load_processes;
    use super::*;
    use crate::base::units::{SPEED_OF_LIGHT, Time};
    use crate::geometry::{MICRON, Point};

    fn create_trace_builder(process: &ChipProcess) -> DelayTraceBuilder<'_> {
        DelayTraceBuilder { process, model: process.build_delay_model() }
    }

    /// Returns the length of a strip and its integral of the group index, which is linear in 1/width².
    fn measure_strip(polygons: &[Vec<Point>], process: &ChipProcess) -> (f64, f64) {
        let [narrow, wide] =
            [process.waveguide.width, process.delay_line.width].map(|width| (width.nm() as f64).powi(-2));
        let slope = (process.waveguide.group_index - process.delay_line.group_index) / (narrow - wide);
        let (mut length, mut group_length) = (0.0, 0.0);
        for points in polygons {
            let cross_sections: Vec<_> = points.iter().zip(points.iter().rev()).take(points.len() / 2).collect();
            for pair in cross_sections.windows(2) {
                let [start, end] = [pair[0], pair[1]].map(|(&a, &b)| a + b);
                let width_product = (*pair[0].0 - *pair[0].1).length() * (*pair[1].0 - *pair[1].1).length();
                let step = (end - start).length() / 2.0;
                length += step;
                group_length += step * (process.delay_line.group_index + slope * (1.0 / width_product - wide));
            }
        }
        (length, group_length)
    }

    #[test]
    fn drawn_segment_matches_modelled_length_and_delay() {
        let mut rng = fastrand::Rng::with_seed(5);
        for process in load_processes() {
            let (builder, model) = (create_trace_builder(&process), process.build_delay_model());
            let min_length = model.compute_length_limits()[0].nm();
            let capacities = [0, 1].map(|turn_count| model.compute_capacity(turn_count) as i64);
            let thresholds = [min_length, model.compute_max_all_narrow_length()].into_iter().chain(capacities);
            let random_lengths: Vec<_> = (0..40).map(|_| (min_length as f64 * 500f64.powf(rng.f64())) as i64).collect();
            for length in thresholds.flat_map(|threshold| [threshold, threshold + 1]).chain(random_lengths) {
                let (split, (row_height, row_width)) = (rng.f64().powi(4), builder.compute_row_size(length));
                let end_y = -row_height - if rng.bool() { 0 } else { builder.compute_line_offset(1e-12) };
                let trace = builder.build_segment_trace(length, split, -builder.compute_line_offset(split), end_y);
                assert_eq!(trace.end(), Point::new(0, end_y));
                let polygons = trace.to_polygons(process.waveguide.width.nm(), 1, 4000);
                assert!(polygons.iter().flatten().all(|point| point.x <= row_width + MICRON));
                let (drawn_length, group_length) = measure_strip(&polygons, &process);
                let expected = model.compute_segment(Length::from_nm(length)).delay.si() * SPEED_OF_LIGHT * 1e9;
                assert!((drawn_length - length as f64).abs() < 500.0, "{length} nm is drawn as {drawn_length}");
                assert!((group_length - expected).abs() < 2000.0, "{length} nm: {group_length}, not {expected}");
            }
        }
    }

    #[test]
    fn every_delay_has_a_segment_length() {
        for process in load_processes() {
            let model = process.build_delay_model();
            for delay in (0..600).map(|step| 5e-12 * 1.012f64.powi(step)) {
                let length = model.solve_tap_lengths(&[Time::from_si(delay)])[0];
                assert!((model.compute_segment(length).delay.si() - delay).abs() < 2e-17, "{delay}");
            }
        }
    }

    #[test]
    fn tap_length_matches_measured_couplers() {
        let process = &load_processes()[0];
        // The S-parameters of ebeam_dc_te1550 at 1550 nm, in siepic-ebeam-pdk 0.4.53.
        for (through, cross, length_um) in [(0.9045, 0.0763, 5.0), (0.7672, 0.216, 10.0), (0.2042, 0.753, 25.0)] {
            let (length, gap_increase) =
                create_trace_builder(process).compute_coupler_dimensions(cross / (through + cross));
            assert!((length as f64 / 1e3 - length_um).abs() < 0.2 && gap_increase == 0);
        }
    }
}
