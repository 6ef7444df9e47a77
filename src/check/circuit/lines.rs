//! Traces each delay line from its grating to its taps, and compares the result with the schedule.
//!
//! Delay and loss come from the traced polygons and the process's physical parameters, never from the model that
//! dimensioned the spirals. The lane of a tapped mode starts at its trim heater; this module traces the path before it.

use super::MAX_TIMING_ERROR;
use super::extractor::{COUPLER_LENGTH_TOLERANCE, CircuitExtractor, TracedWaveguide, WaveguideRoute};
use super::waveguide_outline::{ClosestApproach, PM_PER_NM, WaveguideOutline, WaveguideSegment};
use crate::backends::mesh::MeshDesign;
use crate::base::error::{Result, Violation};
use crate::base::units::{Length, Loss, Rate};
use crate::check::create_violation;
use crate::geometry::Point;
use crate::optics::DelayLine;
use crate::optics::delay::infer_propagation_losses;

/// The allowed difference between the traced loss to a tap and the loss that the weights compensate, in decibels.
const LOSS_TOLERANCE_DB: f64 = 0.1;

/// The measured length of a waveguide path, in picometres.
#[derive(Debug, Clone, Copy, Default)]
struct TracedPath {
    length: i64,
    /// The part of `length` that acts as the wide waveguide of a spiral.
    wide_length: f64,
}

/// Traces and checks one delay line.
pub(crate) struct DelayLineTracer<'a> {
    pub(crate) extractor: &'a CircuitExtractor<'a>,
    pub(crate) line: &'a DelayLine,
    /// The relative field amplitude at each tap, which the weights compensate.
    pub(crate) tap_fields: &'a [f64],
    /// The position of the line's grating port.
    pub(crate) input: Point,
    /// The routes of the modes that the line feeds.
    pub(crate) routes: &'a [WaveguideRoute<'a>],
    /// The symbol rate.
    pub(crate) symbol_rate: Rate,
}

/// Returns the scheduled tap fields of each line, in the order of [`MeshDesign::delay_lines`].
pub(crate) fn collect_tap_fields(design: &MeshDesign) -> Result<Vec<Vec<f64>>> {
    let layers = design.graph.optical_layers()?;
    let fields_by_layer =
        layers.iter().filter_map(|layer| Some(vec![layer.line()?.fields.clone(); layer.build_delay_lines().len()]));
    Ok(fields_by_layer.flatten().collect())
}

impl DelayLineTracer<'_> {
    /// Checks the line, and extends each of `lanes` back to the grating by the path through the first tap.
    pub(crate) fn trace_line(&self, lanes: &mut [TracedWaveguide]) -> Result<(), Violation> {
        let (extractor, last_index) = (self.extractor, self.routes.len() - 1);
        let (net, guide) =
            extractor.find_connecting_net(&self.format_name(), [self.input, self.routes[last_index].start])?;
        let (mut start, mut line_path, mut tap_paths) = (self.input, TracedPath::default(), Vec::new());
        for (tap_index, (route, lane)) in self.routes.iter().zip(&mut *lanes).enumerate() {
            let (tap_position, branch_path) = if tap_index == last_index {
                (route.start, TracedPath::default())
            } else {
                self.trace_branch(tap_index, &guide, &mut lane.tolerance_violations)?
            };
            line_path = line_path.add_path(self.measure_path(
                net,
                &guide,
                [start, tap_position],
                &mut lane.tolerance_violations,
            )?);
            let lane_path = TracedPath { length: lane.length_pm, wide_length: 0.0 };
            tap_paths.push((tap_position, line_path.add_path(branch_path).add_path(lane_path)));
            start = tap_position;
        }
        self.check_against_schedule(&tap_paths)?;
        lanes.iter_mut().for_each(|lane| lane.extend_to_length(tap_paths[0].1.length));
        Ok(())
    }

    /// Checks the split ratio of a tap. Returns the position where the tap leaves `line_guide`, and the path from
    /// there to its trim heater.
    fn trace_branch(
        &self,
        tap_index: usize,
        line_guide: &WaveguideOutline,
        tolerance_violations: &mut Vec<Violation>,
    ) -> Result<(Point, TracedPath), Violation> {
        let (extractor, route, expected_split) =
            (self.extractor, &self.routes[tap_index], self.line.taps[tap_index].split);
        let (name, ends) = (format!("tap {tap_index} of {}", self.format_name()), [route.start, route.output.position]);
        let ((net, guide), coupler) =
            (extractor.find_connecting_net(&name, ends)?, extractor.process.build_tap_coupler());
        let Some(ClosestApproach { centres, gap, length }) =
            extractor.extract_segment(&name, &guide, ends)?.find_closest_approach(line_guide, coupler.max_gap())
        else {
            let position = guide.find_far_end(route.output.position).unwrap_or(route.start);
            return Err(create_violation("open", position, format!("{name} does not reach the line")));
        };
        let length_tolerance = COUPLER_LENGTH_TOLERANCE * length + extractor.compute_coupler_rounding();
        let gap_tolerance = extractor.process.rules.grid.nm() as f64;
        let [min_split, split, max_split] = [-1.0, 0.0, 1.0]
            .map(|sign| coupler.compute_split(length + sign * length_tolerance, gap - sign * gap_tolerance));
        if !(min_split..=max_split).contains(&expected_split) {
            let message =
                format!("{name} takes {:.1}% of the light, not {:.1}%", 100.0 * split, 100.0 * expected_split);
            return Err(create_violation("coupler", centres[0], message));
        }
        Ok((centres[1], self.measure_path(net, &guide, [centres[0], route.start], tolerance_violations)?))
    }

    /// Measures `guide` between `ends`. Returns a violation if it passes a coupler other than those at its ends.
    fn measure_path(
        &self,
        net: usize,
        guide: &WaveguideOutline,
        ends: [Point; 2],
        tolerance_violations: &mut Vec<Violation>,
    ) -> Result<TracedPath, Violation> {
        let (extractor, name) = (self.extractor, self.format_name());
        let segment = extractor.extract_segment(&name, guide, ends)?;
        if let Some(position) = self.find_unintended_coupler(net, &segment) {
            let message = format!("{name} runs close enough to another waveguide to couple");
            return Err(create_violation("coupler", position, message));
        }
        let (waveguides, wide_width) = (extractor.process.delay_waveguides(), extractor.process.delay_line.width.nm());
        let off_nominal_edges = segment.find_off_nominal_edges(2 * wide_width);
        tolerance_violations.extend(extractor.check_widths_and_bends(
            &name,
            &segment,
            &off_nominal_edges,
            wide_width,
        )?);
        let wide_edge_length: f64 = (off_nominal_edges.iter())
            .map(|off_nominal| {
                off_nominal.edge.vector().length() * waveguides.compute_wide_fraction(off_nominal.widths)
            })
            .sum();
        Ok(TracedPath { length: segment.length_pm(), wide_length: wide_edge_length / 2.0 * PM_PER_NM as f64 })
    }

    /// Returns the centre of a coupler on `segment` that is more than a bend radius from both of its ends.
    fn find_unintended_coupler(&self, net: usize, segment: &WaveguideSegment<'_>) -> Option<Point> {
        let (extractor, margin) = (self.extractor, self.extractor.process.coupler.radius.nm() * PM_PER_NM);
        let mut centres = extractor.couplers_by_net[net]
            .iter()
            .map(|&(index, side)| extractor.couplers.instances[index].centres[side]);
        centres.find(|&centre| {
            segment
                .find_position(centre)
                .is_some_and(|position| (margin..segment.length_pm() - margin).contains(&position))
        })
    }

    /// Compares each tap's delay, loss and length, relative to the first tap, with the schedule. `tap_paths` holds
    /// each tap's position and its path from the grating to the output.
    fn check_against_schedule(&self, tap_paths: &[(Point, TracedPath)]) -> Result<(), Violation> {
        let (process, taps) = (self.extractor.process, &self.line.taps);
        let (waveguides, first_lengths) = (process.delay_waveguides(), tap_paths[0].1.split_by_width());
        let compensated_losses = infer_propagation_losses(taps, self.tap_fields, process.coupler.loss);
        for (tap_index, &(position, path)) in tap_paths.iter().enumerate().skip(1) {
            let report_fault = |cause| {
                Err(create_violation("delay", position, format!("tap {tap_index} of {} {cause}", self.format_name())))
            };
            let [narrow_length, wide_length] = [0, 1].map(|index| path.split_by_width()[index] - first_lengths[index]);
            let delays = [waveguides.compute_delay(narrow_length, wide_length), taps[tap_index].delay - taps[0].delay];
            let [actual, expected] = delays.map(|delay| delay.si() * self.symbol_rate.si());
            if (actual - expected).abs() > MAX_TIMING_ERROR {
                return report_fault(format!("is delayed by {actual:.3} symbol periods, not {expected:.3}"));
            }
            let loss = waveguides.compute_loss(narrow_length, wide_length);
            let is_mismatch = |other_loss: Loss| (loss - other_loss).si().abs() > LOSS_TOLERANCE_DB;
            let expected = compensated_losses[tap_index];
            if is_mismatch(expected) {
                return report_fault(format!(
                    "loses {loss:.3} in its spirals, where the weights allow for {expected:.3}"
                ));
            }
            // The simulator derives the loss from the scheduled length, so that length must agree too.
            let (actual, expected) = (narrow_length + wide_length, taps[tap_index].length - taps[0].length);
            if is_mismatch(loss * (expected / actual)) {
                return report_fault(format!("has a path of {actual:.4}, but the schedule lists {expected:.4}"));
            }
        }
        Ok(())
    }

    fn format_name(&self) -> String {
        format!("the delay line into {}", self.routes[0].format_name())
    }
}

impl TracedPath {
    /// Returns this path followed by `next`.
    fn add_path(self, next: Self) -> Self {
        Self { length: self.length + next.length, wide_length: self.wide_length + next.wide_length }
    }

    /// Returns the lengths that act as narrow and as wide waveguide.
    fn split_by_width(self) -> [Length; 2] {
        [self.length as f64 - self.wide_length, self.wide_length].map(|length| Length::from_si(length * 1e-12))
    }
}
