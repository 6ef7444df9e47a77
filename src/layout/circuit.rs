//! Draws a complete core from grating to grating, and computes its path lengths.

use std::collections::HashMap;

use super::cell::{CellId, CellLibrary, LayoutCell};
use super::dimensions::{LayoutDimensions, StageKind};
use super::feed::InputFeeds;
use super::floorplan::{CoreFloorplan, compute_band_gap};
use super::routing::Fan;
use super::trace::Trace;
use crate::geometry::{Placement, Point};
use crate::optics::{Core, OpticalPaths, Stage};

/// A core with its floorplan, feeds and layout dimensions.
pub(crate) struct CoreLayout<'a> {
    pub(crate) dimensions: &'a LayoutDimensions<'a>,
    pub(crate) core: &'a Core,
    pub(crate) plan: &'a CoreFloorplan,
    pub(crate) feeds: &'a InputFeeds,
}

impl CoreLayout<'_> {
    /// Returns the cell that spans from the first stage to the output gratings.
    pub(crate) fn build_core_cell(&self, library: &mut CellLibrary) -> CellId {
        let Self { dimensions, plan, .. } = *self;
        library.get_or_draw_cell("core", |library, cell| {
            // Stages with the same kind and modes share a cell.
            let mut cell_indices = HashMap::new();
            for (stage, placement) in self.list_placed_stages() {
                let modes: Vec<_> = stage.elements.iter().map(|element| element.mode).collect();
                let next_index = cell_indices.len();
                let name = format!(
                    "stage_{}",
                    cell_indices.entry((StageKind::from_stage(stage), modes)).or_insert(next_index)
                );
                let id = library.get_or_draw_cell(&name, |library, cell| {
                    dimensions.draw_stage(library, cell, stage, plan.lane_count as usize)
                });
                cell.add_instance(id, placement);
            }
            for band in 0..plan.bands.len() {
                self.finish_band(library, cell, band);
            }
            cell.add_instance(
                self.build_fan_cell(library, &plan.output_fan),
                Placement::from_origin(plan.band_length, -plan.depth).rotated_180(),
            );
            let outputs = library.get_or_draw_cell("outputs", |library, cell| self.draw_output_array(library, cell));
            cell.add_instance(outputs, Placement::from_origin(plan.grating_column_x[1], self.locate_output_port(-1).y));
        })
    }

    /// Returns the cell that spans from the input gratings to the first stage, in the core's frame.
    pub(crate) fn build_feed_cell(&self, library: &mut CellLibrary, feed_index: usize) -> CellId {
        let Self { dimensions, plan, .. } = *self;
        library.get_or_draw_cell(&format!("feed_{feed_index}"), |library, cell| {
            let inputs = library.get_or_draw_cell(&format!("inputs_{feed_index}"), |library, cell| {
                self.draw_input_array(library, cell, feed_index)
            });
            cell.add_instance(
                inputs,
                Placement::from_origin(plan.grating_column_x[0], plan.input_fans[feed_index].starts[0]),
            );
            cell.add_instance(self.build_fan_cell(library, &plan.input_fans[feed_index]), self.trim_stage_placement());
            if self.feeds.has_lines() {
                let stage = self.feeds.variants[feed_index].build_trim_stage();
                let draw_trims = |library: &mut _, cell: &mut _| {
                    dimensions.draw_stage(library, cell, &stage, plan.lane_count as usize)
                };
                cell.add_instance(
                    library.get_or_draw_cell(&format!("trims_{feed_index}"), draw_trims),
                    self.trim_stage_placement(),
                );
            }
        })
    }

    /// Returns the optical paths. A delay line contributes the path through its first tap, without that tap's coupler.
    pub(crate) fn compute_paths(&self) -> OpticalPaths {
        let Self { dimensions, core, plan, feeds } = *self;
        let mut lengths: Vec<f64> = core
            .stages()
            .iter()
            .map(|stage| dimensions.build_lane_trace(StageKind::from_stage(stage), true).length())
            .collect();
        let measure_fan = |fan| dimensions.build_fan_traces(fan).next().map_or(0.0, |lane| lane.length());
        let trim_length =
            if feeds.has_lines() { dimensions.build_lane_trace(StageKind::Shifter, true).length() } else { 0.0 };
        lengths[0] += feeds.build_lead(dimensions, self.compute_lead_length()).length()
            + measure_fan(&plan.input_fans[0])
            + trim_length;
        for (band, stages) in plan.bands.iter().enumerate() {
            let exit_length = if band + 1 < plan.bands.len() {
                2.0 * dimensions.build_half_fold(plan.lane_count, compute_band_gap(dimensions, band + 1), 0).length()
            } else {
                measure_fan(&plan.output_fan) + self.build_output_lead().length()
            };
            lengths[stages.end - 1] += self.compute_band_slack(band) as f64 + exit_length;
        }
        let count_couplers = |stage: &Stage| {
            let kind = StageKind::from_stage(stage);
            let coupler_count = dimensions.compute_coupler_placements(kind).len() as u8;
            let mut couplers = vec![dimensions.dummy_coupler_count(kind) as u8; core.mode_count()];
            for element in &stage.elements {
                couplers[element.modes()].fill(coupler_count);
            }
            couplers
        };
        OpticalPaths {
            length_nm: lengths.into_iter().map(|length| vec![length.round() as i64; core.mode_count()]).collect(),
            couplers: core.stages().iter().map(count_couplers).collect(),
        }
    }

    /// Returns each stage with its placement in the core's frame.
    pub(crate) fn list_placed_stages(&self) -> impl Iterator<Item = (&Stage, Placement)> {
        self.plan.bands.iter().enumerate().flat_map(move |(band, stages)| {
            let band = self.plan.compute_band_placement(self.dimensions, band);
            self.core.stages()[stages.clone()].iter().scan(0, move |x, stage| {
                let placement = Placement::from_origin(*x, 0).compose_before(band);
                *x += StageKind::from_stage(stage).slot_count() * self.dimensions.slot_length;
                Some((stage, placement))
            })
        })
    }

    /// Returns the placement of the stage of trim heaters.
    pub(crate) fn trim_stage_placement(&self) -> Placement {
        Placement::from_origin(-self.plan.trim_stage_length, 0)
    }

    /// Returns the position of the input port of `lane`. Lanes -1 and `lane_count` are the loop-back.
    pub(crate) fn locate_input_port(&self, feed_index: usize, lane: i64) -> Point {
        let (plan, nearest_lane) = (self.plan, lane.clamp(0, self.plan.lane_count - 1));
        let loopback_offset = (lane - nearest_lane) * self.dimensions.process.grating.pitch.nm();
        Point::new(
            plan.grating_column_x[0],
            plan.input_fans[feed_index].starts[nearest_lane as usize] - loopback_offset,
        )
    }

    /// Like [`Self::locate_input_port`], for the output port.
    pub(crate) fn locate_output_port(&self, lane: i64) -> Point {
        let (plan, pitch) = (self.plan, self.dimensions.process.grating.pitch.nm());
        Point::new(
            plan.grating_column_x[1],
            plan.bypass_offset - plan.depth - plan.output_fan.starts[0] + (plan.lane_count - 1 - lane) * pitch,
        )
    }

    /// Returns the length of `band` that its stages do not fill.
    fn compute_band_slack(&self, band: usize) -> i64 {
        let stages = &self.core.stages()[self.plan.bands[band].clone()];
        self.plan.band_length
            - self.dimensions.slot_length
                * stages.iter().map(|stage| StageKind::from_stage(stage).slot_count()).sum::<i64>()
    }

    /// Extends a band's lanes to its end, and draws the fold to the next band.
    fn finish_band(&self, library: &mut CellLibrary, cell: &mut LayoutCell, band: usize) {
        let Self { dimensions, plan, .. } = *self;
        let (frame, slack) = (plan.compute_band_placement(dimensions, band), self.compute_band_slack(band));
        if slack > 0 {
            let straights =
                library.get_or_draw_cell(&format!("straight_{}", slack / dimensions.slot_length), |_, cell| {
                    (0..plan.lane_count).for_each(|lane| {
                        dimensions.draw_waveguide(
                            cell,
                            &Trace::from_point(0, -lane * dimensions.lane_pitch).extend_to_x(slack),
                        )
                    });
                });
            cell.add_instance(straights, Placement::from_origin(plan.band_length - slack, 0).compose_before(frame));
        }
        if band + 1 < plan.bands.len() {
            let (gap, band_height) =
                (compute_band_gap(dimensions, band + 1), (plan.lane_count - 1) * dimensions.lane_pitch);
            let half_fold = library.get_or_draw_cell(&format!("half_fold_{}", band % 2), |_, cell| {
                (0..plan.lane_count).for_each(|lane| {
                    dimensions.draw_waveguide(cell, &dimensions.build_half_fold(plan.lane_count, gap, lane))
                });
            });
            // A band that runs west turns left, which is the second half of a turn to the right.
            let top = if band.is_multiple_of(2) { 0 } else { band_height + gap };
            cell.add_instance(half_fold, Placement::from_origin(plan.band_length, top).compose_before(frame));
            cell.add_instance(
                half_fold,
                Placement::from_origin(plan.band_length, top - 2 * band_height - gap).mirrored().compose_before(frame),
            );
        }
    }

    /// Returns the cell of `fan`. Equal fans share a cell.
    fn build_fan_cell(&self, library: &mut CellLibrary, fan: &Fan) -> CellId {
        let index = self.plan.input_fans.iter().take_while(|input| *input != fan).count();
        library.get_or_draw_cell(&format!("fan_{index}"), |_, cell| {
            self.dimensions.build_fan_traces(fan).for_each(|lane| self.dimensions.draw_waveguide(cell, &lane));
        })
    }

    /// Returns the distance from the input gratings to their fan.
    fn compute_lead_length(&self) -> i64 {
        -self.plan.grating_column_x[0]
            - self.plan.trim_stage_length
            - self.dimensions.compute_fan_extent(&self.plan.input_fans[0])
    }

    /// Returns the trace from the fan to a grating at the origin. It passes below the grating and turns back into it,
    /// so that every grating on the chip faces the same direction.
    fn build_output_lead(&self) -> Trace {
        let Self { dimensions, plan, .. } = *self;
        let start = plan.band_length + dimensions.compute_fan_extent(&plan.output_fan) - plan.grating_column_x[1];
        Trace::from_point(start, -plan.bypass_offset)
            .extend_to_x(0)
            .add_u_turn(dimensions.bend_radius, plan.bypass_offset)
    }

    /// Draws the column of input gratings from the first lane down, between two loop-back gratings for fibre alignment.
    fn draw_input_array(&self, library: &mut CellLibrary, cell: &mut LayoutCell, feed_index: usize) {
        let Self { dimensions, plan, feeds, .. } = *self;
        let (feed, pitch, radius) =
            (&feeds.variants[feed_index], dimensions.process.grating.pitch.nm(), dimensions.bend_radius);
        let lead = library.get_or_draw_cell("lead_in", |_, cell| {
            dimensions.draw_waveguide(cell, &feeds.build_lead(dimensions, self.compute_lead_length()))
        });
        for lane in feed.list_grating_lanes() {
            let placement = Placement::from_origin(0, -feed.row_offsets[lane]);
            dimensions.place_grating(library, cell, placement);
            if feed.lines.contains_key(&lane) {
                feed.draw_line(dimensions, library, cell, lane, self.compute_lead_length());
            } else {
                cell.add_instance(lead, placement);
            }
        }
        for y in [pitch, -feed.height() - pitch] {
            dimensions.place_grating(library, cell, Placement::from_origin(0, y));
        }
        let loopback_top = Trace::from_point(0, pitch)
            .add_u_turn(radius, plan.bypass_offset)
            .extend_to_x(-dimensions.compute_grating_footprint().length);
        let loopback =
            loopback_top.add_u_turn(radius, feed.height() + 2 * pitch + 2 * plan.bypass_offset).extend_to_x(0);
        dimensions.draw_waveguide(cell, &loopback.add_u_turn(radius, plan.bypass_offset));
    }

    /// Draws the column of output gratings, from the first loop-back grating down.
    fn draw_output_array(&self, library: &mut CellLibrary, cell: &mut LayoutCell) {
        let Self { dimensions, plan, .. } = *self;
        let (pitch, radius) = (dimensions.process.grating.pitch.nm(), dimensions.bend_radius);
        let lead =
            library.get_or_draw_cell("lead_out", |_, cell| dimensions.draw_waveguide(cell, &self.build_output_lead()));
        for index in 0..plan.lane_count + 2 {
            dimensions.place_grating(library, cell, Placement::from_origin(0, -index * pitch));
            if (1..=plan.lane_count).contains(&index) {
                cell.add_instance(lead, Placement::from_origin(0, -index * pitch));
            }
        }
        let span = (plan.lane_count + 1) * pitch;
        dimensions.draw_waveguide(
            cell,
            &Trace::from_point(0, 0)
                .extend_to_x(radius + dimensions.bundle_pitch)
                .add_u_turn(radius, -span)
                .extend_to_x(0),
        );
    }
}
