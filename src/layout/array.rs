//! The floorplan of an attenuator core. It is never drawn, but its lengths set the loss and its positions the crosstalk.
//!
//! Each input has a separate block: a tree of couplers, then a column of its 2K attenuators, one lane apart as in a
//! mesh, then a slot for their photodiodes. The blocks lie side by side.

use super::dimensions::{LayoutDimensions, StageKind};
use super::floorplan::compute_die_size;
use crate::geometry::{Placement, Point};
use crate::optics::{Core, HeaterWiring, OpticalPaths};

/// Returns one path per input: all branches of a tree have the same length and loss.
pub(crate) fn compute_array_paths(dimensions: &LayoutDimensions, core: &Core) -> OpticalPaths {
    let (mode_count, tree_depth) = (core.mode_count(), compute_tree_depth(core));
    let tree_length = tree_depth * dimensions.slot_length + mode_count as i64 * dimensions.lane_pitch;
    let length = dimensions.process.grating.clearance.nm()
        + tree_length
        + dimensions.build_lane_trace(StageKind::Attenuator, false).length().round() as i64;
    let coupler_count = tree_depth as usize + dimensions.compute_coupler_placements(StageKind::Attenuator).len();
    OpticalPaths { length_nm: vec![vec![length; mode_count]], couplers: vec![vec![coupler_count as u8; mode_count]] }
}

/// Returns the position and wiring of each heater of an attenuator core.
pub(crate) fn compute_array_wiring(dimensions: &LayoutDimensions, core: &Core) -> Vec<HeaterWiring> {
    let block_width = compute_block_width(dimensions, core);
    let placed_elements = core.heaters().iter().enumerate().map(|(heater_index, heater)| {
        let placement =
            dimensions.compute_element_placement(StageKind::Attenuator, 2 * heater.column + heater_index % 2);
        (
            StageKind::Attenuator,
            placement.compose_before(Placement::from_origin(heater.mode as i64 * block_width, 0)),
            vec![heater_index],
        )
    });
    dimensions.compute_wiring(core, placed_elements)
}

/// Returns the chip size for the blocks of `core_count` cores, in as many columns as fit the die's width.
pub(crate) fn compute_size(dimensions: &LayoutDimensions, core: &Core, core_count: usize) -> Point {
    let (margins, block_width) = (2 * dimensions.process.outline.margin.nm(), compute_block_width(dimensions, core));
    let fixed_width =
        margins + dimensions.compute_grating_footprint().length + dimensions.process.grating.clearance.nm();
    let block_count = core_count.saturating_mul(core.mode_count()).clamp(1, u32::MAX as usize) as i64;
    let column_count = ((compute_die_size(dimensions).x - fixed_width) / block_width).clamp(1, block_count);
    let row_count = (block_count + column_count - 1) / column_count;
    // One more lane holds the outer row of pads.
    let block_height = (2 * core.mode_count() as i64 + 1) * dimensions.lane_pitch;
    Point::new(fixed_width + column_count * block_width, row_count.saturating_mul(block_height).saturating_add(margins))
}

fn compute_block_width(dimensions: &LayoutDimensions, core: &Core) -> i64 {
    (compute_tree_depth(core) + StageKind::Attenuator.slot_count() + 1) * dimensions.slot_length
}

/// Returns the number of couplers on each path through a tree.
fn compute_tree_depth(core: &Core) -> i64 {
    (2 * core.mode_count()).next_power_of_two().ilog2().into()
}
