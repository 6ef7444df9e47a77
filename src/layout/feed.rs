//! The section between a core's input gratings and its fan: a straight lead for one lane, or a delay line for several.
//!
//! Each lane has a row, at a multiple of the fibres' pitch. A line starts at a grating in the row of its first tap.
//! In each row a coupler passes light to the tap's waveguide, which runs east, and the line spirals below it to the
//! next row. The last tap is the end of the line. Every lead is as long as the path through a first tap.

use std::collections::BTreeMap;

use super::cell::{CellLibrary, LayoutCell};
use super::delay::DelayTraceBuilder;
use super::dimensions::LayoutDimensions;
use super::trace::Trace;
use crate::base::error::Violation;
use crate::geometry::{Jog, MICRON, Placement, round_up};
use crate::optics::{DelayLine, Element, Stage, Tap, unit_cell};

/// The distinct input feeds of a chip's cores. The first has no delay line.
pub(crate) struct InputFeeds {
    pub(crate) variants: Vec<InputFeed>,
    /// The feed index of each core that has delay lines.
    feed_index_by_core: BTreeMap<usize, usize>,
}

/// One arrangement of leads and delay lines. Distances are in nanometres from the port of the first lane's grating.
pub(crate) struct InputFeed {
    /// The taps of each line, by its first mode.
    pub(crate) lines: BTreeMap<usize, Vec<Tap>>,
    /// The downward offset of each lane's row.
    pub(crate) row_offsets: Vec<i64>,
    /// The eastward extent of the spirals.
    pub(crate) east_extent: i64,
}

impl InputFeeds {
    /// Validates `lines` and groups cores with identical lines. Each core has `mode_count` lanes and a reference lane.
    pub(crate) fn new(
        dimensions: &LayoutDimensions,
        mode_count: usize,
        core_count: usize,
        lines: &[DelayLine],
    ) -> Result<Self, Violation> {
        let delay = DelayTraceBuilder::new(dimensions);
        let mut lines_by_core = BTreeMap::<usize, BTreeMap<usize, Vec<Tap>>>::new();
        for line in lines {
            let existing_lines = lines_by_core.entry(line.core).or_default();
            if let Some(cause) = find_line_error(line, existing_lines, mode_count, core_count, &delay) {
                let message = format!("the delay line into mode {} of core {} {cause}", line.first_mode, line.core);
                return Err(Violation::new("layout", message));
            }
            existing_lines.insert(line.first_mode, line.taps.clone());
        }
        let mut feeds = Self::without_lines(dimensions, mode_count);
        for (core_index, lines) in lines_by_core {
            let feed_index = feeds.variants.iter().position(|feed| feed.lines == lines).unwrap_or(feeds.variants.len());
            if feed_index == feeds.variants.len() {
                feeds.variants.push(InputFeed::new(dimensions, mode_count, lines));
            }
            feeds.feed_index_by_core.insert(core_index, feed_index);
        }
        Ok(feeds)
    }

    /// Returns the feeds of a chip that has no delay lines.
    pub(crate) fn without_lines(dimensions: &LayoutDimensions, mode_count: usize) -> Self {
        Self {
            variants: vec![InputFeed::new(dimensions, mode_count, BTreeMap::new())],
            feed_index_by_core: BTreeMap::new(),
        }
    }

    /// Returns the index of the core's feed.
    pub(crate) fn feed_index(&self, core_index: usize) -> usize {
        self.feed_index_by_core.get(&core_index).copied().unwrap_or(0)
    }

    /// Returns whether any core has a delay line.
    pub(crate) fn has_lines(&self) -> bool {
        !self.feed_index_by_core.is_empty()
    }

    /// Returns the lead from a grating at the origin to the fan at `end_x`, length-matched to the path through
    /// a first tap.
    pub(crate) fn build_lead(&self, dimensions: &LayoutDimensions, end_x: i64) -> Trace {
        let delay = DelayTraceBuilder::new(dimensions);
        let detour = if self.has_lines() {
            build_entrance_jog(dimensions, delay.compute_line_offset(0.5)).compute_detour()
                + delay.model.compute_coupler_detour()
        } else {
            0.0
        };
        // Long enough that the meander's arcs have a larger radius than any bend.
        let run = (end_x as f64).min(16.0 * dimensions.bend_radius as f64);
        Trace::from_point(0, 0).add_meander(run, run + detour).extend_to_x(end_x)
    }
}

impl InputFeed {
    fn new(dimensions: &LayoutDimensions, mode_count: usize, lines: BTreeMap<usize, Vec<Tap>>) -> Self {
        let (delay, mut descents, mut east_extent) =
            (DelayTraceBuilder::new(dimensions), vec![dimensions.process.grating.pitch.nm(); mode_count], 0);
        for (&first_mode, taps) in &lines {
            for (descent, length) in descents[first_mode..].iter_mut().zip(compute_segment_lengths(taps)) {
                let (segment_height, segment_width) = delay.compute_row_size(length);
                (*descent, east_extent) = (
                    segment_height,
                    east_extent.max(
                        compute_row_start_x(dimensions) + segment_width + dimensions.process.delay_line.pitch.nm(),
                    ),
                );
            }
        }
        let rows = std::iter::once(0).chain(descents).scan(0, |row, descent| {
            *row += descent;
            Some(*row)
        });
        Self { lines, row_offsets: rows.collect(), east_extent: round_up(east_extent, MICRON) }
    }

    /// Returns the distance from the first row to the last.
    pub(crate) fn height(&self) -> i64 {
        self.row_offsets[self.row_offsets.len() - 1]
    }

    /// Returns the modes that delay lines feed, in ascending order.
    fn list_tapped_modes(&self) -> impl Iterator<Item = usize> {
        self.lines.iter().flat_map(|(&first_mode, taps)| first_mode..first_mode + taps.len())
    }

    /// Returns the lanes that start at a grating.
    pub(crate) fn list_grating_lanes(&self) -> impl Iterator<Item = usize> {
        let is_tapped = |lane| {
            self.lines.range(..lane).next_back().is_some_and(|(first_mode, taps)| lane < first_mode + taps.len())
        };
        (0..self.row_offsets.len()).filter(move |&lane| !is_tapped(lane))
    }

    /// Returns a stage with a trim heater on each tapped mode. The heater index equals the mode index.
    pub(crate) fn build_trim_stage(&self) -> Stage {
        let elements = self
            .list_tapped_modes()
            .map(|mode| Element { cell: &unit_cell::PHASE_SHIFTER, mode, first_heater: mode })
            .collect();
        Stage::new_standalone(elements)
    }

    /// Draws the delay line that starts in the row of `first_mode`, with its taps' waveguides extended to `end_x`.
    pub(crate) fn draw_line(
        &self,
        dimensions: &LayoutDimensions,
        library: &mut CellLibrary,
        cell: &mut LayoutCell,
        first_mode: usize,
        end_x: i64,
    ) {
        let (delay, taps, start) =
            (DelayTraceBuilder::new(dimensions), &self.lines[&first_mode], compute_row_start_x(dimensions));
        let (last_tap, compute_row_y) = (taps.len() - 1, |tap: usize| -self.row_offsets[first_mode + tap]);
        let compute_line_y = |tap: usize| {
            compute_row_y(tap) - if tap == last_tap { 0 } else { delay.compute_line_offset(taps[tap].split) }
        };
        dimensions.draw_waveguide(
            cell,
            &Trace::from_point(0, compute_row_y(0))
                .add_jog_ending_at(build_entrance_jog(dimensions, compute_row_y(0) - compute_line_y(0)), start),
        );
        for (tap, length) in compute_segment_lengths(taps).enumerate() {
            let split = taps[tap].split;
            dimensions.draw_waveguide(
                cell,
                &delay
                    .build_segment_trace(length, split, compute_line_y(tap), compute_line_y(tap + 1))
                    .translated(start, 0),
            );
            dimensions.place_terminator(
                library,
                cell,
                Placement::from_origin(start + delay.model.tap.terminator_x, compute_row_y(tap)),
            );
            let waveguide =
                delay.append_coupler(Trace::from_point(delay.model.tap.terminator_x, compute_row_y(tap)), split, true);
            dimensions.draw_waveguide(cell, &waveguide.translated(start, 0).extend_to_x(end_x));
        }
        dimensions.draw_waveguide(
            cell,
            &delay
                .append_coupler(Trace::from_point(0, compute_row_y(last_tap)), 0.5, true)
                .translated(start, 0)
                .extend_to_x(end_x),
        );
    }
}

/// Returns the reason if `line` is invalid, or overlaps the `existing_lines` of its core.
fn find_line_error(
    line: &DelayLine,
    existing_lines: &BTreeMap<usize, Vec<Tap>>,
    mode_count: usize,
    core_count: usize,
    delay: &DelayTraceBuilder,
) -> Option<String> {
    let (first_mode, end_mode) = (line.first_mode, line.first_mode.saturating_add(line.taps.len()));
    let [min_length, max_length] = delay.model.compute_length_limits();
    if line.taps.len() < 2 || end_mode > mode_count || line.core >= core_count {
        Some(format!("needs two taps or more, within {core_count} cores of {mode_count} modes"))
    } else if existing_lines
        .iter()
        .any(|(&other_first_mode, taps)| other_first_mode < end_mode && first_mode < other_first_mode + taps.len())
    {
        Some("shares a mode with another".into())
    } else if !line.taps.iter().rev().skip(1).all(|tap| tap.split > 0.0 && tap.split < 1.0) {
        Some("has a tap whose split is not between 0 and 1".into())
    } else {
        let mut lengths = line.taps.windows(2).map(|pair| pair[1].length - pair[0].length);
        let length = lengths.find(|length| !(min_length.nm()..=max_length.nm()).contains(&length.nm()))?;
        Some(format!("has {length:.4} between two taps, where {min_length:.4} to {max_length} can be drawn"))
    }
}

/// Returns the length in nanometres between each pair of consecutive taps.
fn compute_segment_lengths(taps: &[Tap]) -> impl Iterator<Item = i64> {
    taps.windows(2).map(|pair| (pair[1].length - pair[0].length).nm())
}

/// Returns the x at which rows start. The line enters each row from the west.
fn compute_row_start_x(dimensions: &LayoutDimensions) -> i64 {
    round_up(2 * dimensions.bend_radius + dimensions.bundle_pitch, MICRON)
}

/// Returns the jog from a grating down to the line, `descent` below it.
fn build_entrance_jog(dimensions: &LayoutDimensions, descent: i64) -> Jog {
    Jog::new(-descent, [dimensions.bend_radius; 2], std::f64::consts::FRAC_PI_2)
}
