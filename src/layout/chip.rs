//! Places cores and test structures inside the chip outline, and lists their pads and ports.

use std::collections::HashSet;

use super::cell::{CellLibrary, LayoutCell};
use super::circuit::CoreLayout;
use super::dimensions::{LayoutDimensions, StageKind};
use super::feed::InputFeeds;
use super::floorplan::{Floorplan, compute_die_size};
use super::test_structures::TestStructures;
use super::{ChipLayout, Direction, LayoutPad, LayoutPort, PortRole};
use crate::geometry::{MICRON, Placement, Point, round_up};
use crate::optics::{Core, DelayLine};
use crate::spec::chip::Cells;

/// The maximum length of a GDSII text.
const MAX_LABEL_LENGTH: usize = 512;

/// Assembles the chip from `core_count` copies of `core`. `plan` must fit the die.
pub(crate) fn assemble_chip(
    dimensions: &LayoutDimensions,
    core: &Core,
    core_count: usize,
    lines: &[DelayLine],
    feeds: &InputFeeds,
    plan: &Floorplan,
    title: &str,
) -> ChipLayout {
    let (process, die, margin) =
        (dimensions.process, compute_die_size(dimensions), dimensions.process.outline.margin.nm());
    let circuit = CoreLayout { dimensions, core, plan: &plan.core, feeds };
    let (min_corner, max_corner) = (plan.core.min_corner, plan.core.max_corner);

    // Test structures continue the first column of gratings below the cores. A separate column in the east needs much
    // more area, so it is used only with `whole_die`.
    let (first_port, last_row_y) =
        (circuit.locate_input_port(feeds.feed_index(0), 0), -(plan.row_count - 1) * plan.core_pitch.y);
    let monitor_offset = round_up(
        first_port.y - last_row_y - min_corner.y + 2 * dimensions.lane_pitch + dimensions.pad_size / 2,
        process.grating.pitch.nm(),
    );
    let east_position = Point::new(
        first_port.x + plan.column_count * plan.core_pitch.x,
        max_corner.y - dimensions.lane_pitch - dimensions.pad_size,
    );
    let east_position = process.outline.whole_die.then_some(east_position);
    let monitors = TestStructures::new(dimensions, feeds.has_lines());
    let compute_total_size = |position: Point| {
        let (width, height) =
            (position.x + monitors.extent.x - min_corner.x, max_corner.y - position.y + monitors.extent.y);
        Point::new(plan.size.x.max(width + 2 * margin), plan.size.y.max(height + 2 * margin))
    };
    let fits_die =
        |&position: &Point| compute_total_size(position).x <= die.x && compute_total_size(position).y <= die.y;
    let monitor_position =
        [Point::new(first_port.x, first_port.y - monitor_offset)].into_iter().chain(east_position).find(fits_die);
    let used_size = monitor_position.map_or(plan.size, compute_total_size);
    let size = if process.outline.whole_die { die } else { used_size };
    let compute_centring_offset = |unused_length: i64| unused_length / (2 * MICRON) * MICRON + margin;
    let origin = Point::new(
        compute_centring_offset(size.x - used_size.x) - min_corner.x,
        size.y - compute_centring_offset(size.y - used_size.y) - max_corner.y,
    );

    let (mut library, mut top) = (CellLibrary::default(), LayoutCell::default());
    let (mut pads, mut ports) = (Vec::new(), Vec::new());
    let (cell, core_pads) = (circuit.build_core_cell(&mut library), list_core_pads(&circuit));
    // Trim heaters take the channels after those of the cores.
    let mut trim_channels = core_count * core.heaters().len()..;
    for core_index in 0..core_count {
        let (column, row) = (core_index as i64 / plan.row_count, core_index as i64 % plan.row_count);
        let placement =
            Placement::from_origin(origin.x + column * plan.core_pitch.x, origin.y - row * plan.core_pitch.y);
        top.add_instance(cell, placement);
        top.add_instance(circuit.build_feed_cell(&mut library, feeds.feed_index(core_index)), placement);
        let trims = feeds.variants[feeds.feed_index(core_index)].build_trim_stage();
        let mut trims: Vec<_> = dimensions.compute_pad_positions(&trims.elements).into_iter().collect();
        trims.sort_by_key(|&(_, mode)| mode);
        pads.extend(trims.into_iter().map(|(centre, mode)| LayoutPad {
            centre: circuit.trim_stage_placement().compose_before(placement).transform_point(centre),
            heater: mode.map(|mode| DelayLine::format_trim_name_for_mode(core_index, mode)),
            channel: mode.and_then(|_| trim_channels.next()),
        }));
        pads.extend(core_pads.iter().map(|&(centre, heater)| LayoutPad {
            centre: placement.transform_point(centre),
            heater: heater.map(|heater| core.heaters()[heater].format_name(core_index)),
            channel: heater.map(|heater| core_index * core.heaters().len() + heater),
        }));
        ports.extend(
            list_core_ports(&circuit, core_index)
                .map(|port| LayoutPort { position: placement.transform_point(port.position), ..port }),
        );
    }
    if let Some(monitor_position) = monitor_position {
        let placement = Placement::from_origin(origin.x + monitor_position.x, origin.y + monitor_position.y);
        top.add_instance(monitors.build_cell(dimensions, &mut library), placement);
        let build_pad = |(centre, heater): (Point, Option<&str>)| LayoutPad {
            centre: placement.transform_point(centre),
            heater: heater.map(str::to_owned),
            channel: None,
        };
        pads.extend(monitors.list_pads(dimensions).map(build_pad));
        ports.extend(
            monitors
                .ports
                .into_iter()
                .map(|port| LayoutPort { position: placement.transform_point(port.position), ..port }),
        );
    }

    top.add_rectangle(process.layers.outline.gds, [0, size.x], [0, size.y]);
    if !process.rules.forbid_text_only_layers {
        top.labels.push((Point::new(margin, margin), format_title_label(title)));
        top.labels.extend(ports.iter().map(|port| (port.position, port.name.clone())));
        top.labels.extend(pads.iter().map(|pad| (pad.centre, pad.net_name().to_owned())));
    }
    let name =
        process.outline.top_cell.clone().unwrap_or_else(|| format_top_cell_name(title, process.rules.max_name_length));
    library.get_or_draw_unprefixed_cell(name, |_, cell| {
        *cell = LayoutCell { name: std::mem::take(&mut cell.name), ..top }
    });

    let generated_devices =
        Cells::KEYS.into_iter().filter(|&key| process.cells.iter().all(|(foundry_key, _)| foundry_key != key));
    let (paths, mut seen_feeds) = (circuit.compute_paths(), HashSet::new());
    let dummy_count: usize =
        core.stages().iter().map(|stage| dimensions.dummy_coupler_count(StageKind::from_stage(stage))).sum();
    ChipLayout {
        size: super::to_size(size),
        core: core.clone(),
        lines: lines.to_vec(),
        distinct_cores: (0..core_count).filter(|&core| seen_feeds.insert(feeds.feed_index(core))).collect(),
        reference_loss: process.waveguide.loss * paths.compute_length() + process.coupler.loss * dummy_count as f64,
        paths,
        pads,
        ports,
        uncharacterised: generated_devices
            .chain(["heater"])
            .chain((core.crossing_count() > 0).then_some("crossing"))
            .chain(["tap", "taper"].into_iter().filter(|_| feeds.has_lines()))
            .collect(),
        library,
    }
}

/// Returns each pad's centre in the core's frame with its heater's index, or `None` for a return pad.
fn list_core_pads(circuit: &CoreLayout) -> Vec<(Point, Option<usize>)> {
    let pads = circuit.list_placed_stages().flat_map(|(stage, placement)| {
        circuit
            .dimensions
            .compute_pad_positions(&stage.elements)
            .into_iter()
            .map(move |(centre, heater)| (placement.transform_point(centre), heater))
    });
    pads.collect()
}

/// Returns the input and output ports of a core in its own frame, including the loop-backs.
fn list_core_ports(circuit: &CoreLayout, core_index: usize) -> impl Iterator<Item = LayoutPort> {
    let (lane_count, feed_index) = (circuit.plan.lane_count, circuit.feeds.feed_index(core_index));
    let feed = &circuit.feeds.variants[feed_index];
    let inputs = [-1].into_iter().chain(feed.list_grating_lanes().map(|lane| lane as i64)).chain([lane_count]);
    let inputs = inputs.map(move |lane| (Direction::In, lane, circuit.locate_input_port(feed_index, lane)));
    let outputs = (-1..=lane_count).map(|lane| (Direction::Out, lane, circuit.locate_output_port(lane)));
    inputs.chain(outputs).map(move |(array_direction, lane, position)| {
        let mode = lane as usize;
        let (role, name, direction) = match lane {
            -1 => (PortRole::Loopback, "loop_in".into(), Direction::In),
            _ if lane == lane_count => (PortRole::Loopback, "loop_out".into(), Direction::Out),
            _ if lane == lane_count - 1 => (PortRole::Reference, "ref".into(), array_direction),
            _ if array_direction == Direction::In && feed.lines.contains_key(&mode) => {
                (PortRole::DelayLine(mode), format!("d{mode}"), array_direction)
            }
            _ => (PortRole::Mode(mode), format!("m{mode}"), array_direction),
        };
        LayoutPort {
            name: format!("c{core_index}_{array_direction}_{name}"),
            position,
            core_index: Some(core_index),
            role,
            direction,
        }
    })
}

fn format_title_label(title: &str) -> String {
    let to_printable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
    format!("Phasewright {title}").trim_end().chars().map(to_printable).take(MAX_LABEL_LENGTH).collect()
}

fn format_top_cell_name(title: &str, max_length: usize) -> String {
    let words = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = std::iter::once("chip").chain(words).collect::<Vec<_>>().join("_");
    name.truncate(max_length);
    name
}
