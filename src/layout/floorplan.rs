//! Chooses how a core is folded and how cores are arranged on the die, from dimensions alone.
//!
//! A core is an odd number of bands that run alternately east and west, so light enters at a column of gratings
//! in the west and leaves at one in the east. A core's origin is where mode 0 enters its first stage.

use std::ops::Range;

use super::dimensions::{LayoutDimensions, StageKind};
use super::feed::InputFeeds;
use super::routing::Fan;
use crate::geometry::{MICRON, Placement, Point, round_up};
use crate::optics::Core;

/// A fold adds optical loss, so it must save this fraction of the area.
const FOLD_COST: f64 = 0.1;
/// The maximum die side. GDSII coordinates overflow at 2.1 m.
const MAX_DIE_SIDE_NM: i64 = 1_000_000_000;

/// The floorplan of one core, in nanometres.
#[derive(Debug, Clone)]
pub(crate) struct CoreFloorplan {
    /// The number of modes, plus one for the reference.
    pub(crate) lane_count: i64,
    /// The stages of each band.
    pub(crate) bands: Vec<Range<usize>>,
    /// The length of every band.
    pub(crate) band_length: i64,
    /// The length west of the first stage that holds the delay lines' trim heaters.
    pub(crate) trim_stage_length: i64,
    /// One fan for each distinct feed. Each ends where the trim stage starts.
    pub(crate) input_fans: Vec<Fan>,
    /// The output fan, rotated by 180 degrees so that its first lane is the core's last.
    pub(crate) output_fan: Fan,
    /// The x of the ports of the input gratings and of the output ones.
    pub(crate) grating_column_x: [i64; 2],
    /// The lateral offset at which a waveguide passes a grating.
    pub(crate) bypass_offset: i64,
    /// The distance from the first lane of the first band down to the last lane of the last band.
    pub(crate) depth: i64,
    /// The lower left corner of the core's bounding box.
    pub(crate) min_corner: Point,
    pub(crate) max_corner: Point,
}

/// The grid of cores on a die, in nanometres.
#[derive(Debug, Clone)]
pub(crate) struct Floorplan {
    pub(crate) core: CoreFloorplan,
    pub(crate) column_count: i64,
    pub(crate) row_count: i64,
    /// The horizontal and vertical distance from one core to the next.
    pub(crate) core_pitch: Point,
    /// The total size, including margins.
    pub(crate) size: Point,
}

impl Floorplan {
    /// Returns the lowest-cost floorplan that fits the die or, if none fits, the one that exceeds it least.
    pub(crate) fn new(dimensions: &LayoutDimensions, core: &Core, core_count: usize, feeds: &InputFeeds) -> Self {
        let slot_counts: Vec<i64> =
            core.stages().iter().map(|stage| StageKind::from_stage(stage).slot_count()).collect();
        // No band is shorter than the longest stage, so none is empty.
        let max_band_count = slot_counts.iter().sum::<i64>() / StageKind::Attenuator.slot_count();
        let (core_count, die) = (core_count.clamp(1, u32::MAX as usize) as i64, compute_die_size(dimensions));
        let compute_cost = |plan: &Self| {
            let (width, height, fold_count) =
                (plan.size.x as f64, plan.size.y as f64, plan.core.bands.len() as f64 - 1.0);
            let overflow = (width / die.x as f64).max(height / die.y as f64).max(1.0);
            // With `whole_die`, a smaller area saves nothing, so fold only when necessary.
            let fold_cost = if dimensions.process.outline.whole_die { 1e6 } else { FOLD_COST };
            (overflow, width * height * (1.0 + fold_cost * fold_count))
        };
        let plan_with_bands = |band_count: i64| {
            let mut plan = Self::from_core(
                dimensions,
                CoreFloorplan::new(dimensions, core.mode_count() as i64 + 1, &slot_counts, band_count, feeds),
            );
            let column_candidates =
                (1..=core_count.isqrt() + 1).flat_map(|side| [side, (core_count + side - 1) / side]);
            let mut best = (1, (f64::MAX, f64::MAX));
            for column_count in column_candidates.filter(|&column_count| column_count <= core_count) {
                plan.arrange_grid(dimensions, core_count, column_count);
                best = if compute_cost(&plan) < best.1 { (column_count, compute_cost(&plan)) } else { best };
            }
            plan.arrange_grid(dimensions, core_count, best.0);
            plan
        };
        let select_cheaper =
            |best: Self, plan: Self| if compute_cost(&plan) < compute_cost(&best) { plan } else { best };
        (3..=max_band_count).step_by(2).map(plan_with_bands).fold(plan_with_bands(1), select_cheaper)
    }

    fn from_core(dimensions: &LayoutDimensions, core: CoreFloorplan) -> Self {
        let grating = &dimensions.process.grating;
        // One long fibre array can serve a whole column, and those of neighbouring columns stay apart.
        let row_pitch = round_up(core.max_corner.y - core.min_corner.y + dimensions.lane_pitch, grating.pitch.nm());
        let step = Point::new(
            core.max_corner.x - core.min_corner.x + 2 * grating.clearance.nm() + dimensions.lane_pitch,
            row_pitch,
        );
        Self { core, column_count: 1, row_count: 1, core_pitch: step, size: Point::default() }
    }

    /// Arranges `core_count` cores in `column_count` columns, and updates `size`.
    fn arrange_grid(&mut self, dimensions: &LayoutDimensions, core_count: i64, column_count: i64) {
        (self.column_count, self.row_count) = (column_count, (core_count + column_count - 1) / column_count);
        let margins = 2 * dimensions.process.outline.margin.nm();
        let compute_span = |count: i64, step: i64, core_size: i64| {
            (count - 1).saturating_mul(step).saturating_add(core_size + margins)
        };
        self.size = Point::new(
            compute_span(self.column_count, self.core_pitch.x, self.core.max_corner.x - self.core.min_corner.x),
            compute_span(self.row_count, self.core_pitch.y, self.core.max_corner.y - self.core.min_corner.y),
        );
    }
}

impl CoreFloorplan {
    /// Folds stages of `slot_counts` slots into `band_count` bands, and sizes the fans and grating columns.
    fn new(
        dimensions: &LayoutDimensions,
        lane_count: i64,
        slot_counts: &[i64],
        band_count: i64,
        feeds: &InputFeeds,
    ) -> Self {
        let total_slot_count: i64 = slot_counts.iter().sum();
        let (mut bands, mut preceding_slot_count) = (Vec::<Range<usize>>::new(), 0);
        for (stage, length) in slot_counts.iter().enumerate() {
            // A stage goes to the band that its middle falls in.
            let band_index = ((2 * preceding_slot_count + length) * band_count / (2 * total_slot_count)) as usize;
            match bands.get_mut(band_index) {
                Some(stages) => stages.end = stage + 1,
                None => bands.push(stage..stage + 1),
            }
            preceding_slot_count += length;
        }
        let length = dimensions.slot_length
            * bands.iter().map(|stages| slot_counts[stages.clone()].iter().sum()).fold(0, i64::max);

        let (band_height, pitch) = ((lane_count - 1) * dimensions.lane_pitch, dimensions.process.grating.pitch.nm());
        let depth = band_count * band_height
            + (1..band_count).map(|fold| compute_band_gap(dimensions, fold as usize)).sum::<i64>();
        let pad_overhang = ((dimensions.lane_pitch + dimensions.pad_size) / 2).max(dimensions.lane_pitch);
        let grating = dimensions.compute_grating_footprint();
        let bypass_offset = (2 * dimensions.bend_radius).max(grating.half_width + dimensions.bundle_pitch);
        // The extent of a loop-back's grating and waveguide beyond the gratings of the first and last lanes.
        let loopback_extent = pitch + bypass_offset + grating.half_width + dimensions.bundle_pitch;
        // Centre each feed on its band, but keep it within the core's height unless the feed is taller.
        let starts = feeds.variants.iter().map(|feed| {
            let top = ((feed.height() - band_height) / 2)
                .min((pad_overhang - loopback_extent).max((feed.height() - depth) / 2));
            feed.row_offsets.iter().map(|row| round_up(top, MICRON) - row).collect::<Vec<_>>()
        });
        let starts: Vec<_> = starts.collect();
        let fold_extent = if band_count > 1 { dimensions.compute_fold_extent(lane_count) } else { 0 };
        let trim_stage_length =
            if feeds.has_lines() { StageKind::Shifter.slot_count() * dimensions.slot_length } else { 0 };
        let output = dimensions.build_fans(starts[..1].to_vec(), fold_extent).remove(0);
        let inputs = dimensions.build_fans(starts, fold_extent - trim_stage_length);

        let (fibre_clearance, turn_length) = (
            dimensions.process.grating.clearance.nm() - dimensions.slot_length / 2,
            dimensions.bend_radius + dimensions.bundle_pitch,
        );
        let lead_length = feeds.variants.iter().map(|feed| feed.east_extent).fold(turn_length, i64::max);
        let west = trim_stage_length
            + round_up(
                (dimensions.compute_fan_extent(&inputs[0]) + lead_length).max(fibre_clearance - grating.fibre_range[0]),
                MICRON,
            );
        let east = round_up(
            (dimensions.compute_fan_extent(&output) + turn_length + grating.length)
                .max(fibre_clearance + grating.fibre_range[1]),
            MICRON,
        );
        let loopback_margin = 2 * dimensions.bend_radius + 2 * dimensions.bundle_pitch;
        // The output array is a plain input array rotated by 180 degrees, so the overhang is equal above and below.
        let compute_overhang = |fan: &Fan| {
            (fan.starts[0] + loopback_extent).max(loopback_extent - fan.starts[lane_count as usize - 1] - depth)
        };
        let overhang = round_up(inputs.iter().map(compute_overhang).fold(pad_overhang, i64::max), MICRON);
        let min_corner = Point::new(-west - grating.length - loopback_margin, -depth - overhang);
        let max_corner = Point::new(length + east + loopback_margin, overhang);
        Self {
            lane_count,
            bands,
            band_length: length,
            trim_stage_length,
            input_fans: inputs,
            output_fan: output,
            grating_column_x: [-west, length + east],
            bypass_offset,
            depth,
            min_corner,
            max_corner,
        }
    }

    /// Returns the transform from the frame of band `index`, in which it runs east from the origin, to the core's frame.
    pub(crate) fn compute_band_placement(&self, dimensions: &LayoutDimensions, index: usize) -> Placement {
        let band_height = (self.lane_count - 1) * dimensions.lane_pitch;
        let top = -(1..=index).map(|fold| band_height + compute_band_gap(dimensions, fold)).sum::<i64>();
        if index.is_multiple_of(2) {
            Placement::from_origin(0, top)
        } else {
            Placement::from_origin(self.band_length, top - band_height).rotated_180()
        }
    }
}

/// Returns the distance between the facing lanes of `band` and the previous band. Next to mode 0 both have a row
/// of pads; next to the reference neither has.
pub(crate) fn compute_band_gap(dimensions: &LayoutDimensions, band: usize) -> i64 {
    dimensions.lane_pitch * if band.is_multiple_of(2) { 3 } else { 2 }
}

/// Returns the die size in nanometres, rounded down to the grid.
pub(crate) fn compute_die_size(dimensions: &LayoutDimensions) -> Point {
    let (die, grid) = (dimensions.process.die, dimensions.process.rules.grid.nm());
    let [x, y] = [die.width, die.height].map(|side| side.nm().clamp(grid, MAX_DIE_SIDE_NM) / grid * grid);
    Point { x, y }
}
