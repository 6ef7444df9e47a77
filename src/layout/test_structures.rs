//! Test structures: a standalone MZI to measure heaters and split ratios, and spirals to measure waveguide loss.

use super::cell::{CellId, CellLibrary};
use super::delay::DelayTraceBuilder;
use super::dimensions::{LayoutDimensions, StageKind};
use super::spiral::append_spiral;
use super::trace::Trace;
use super::{Direction, LayoutPort, PortRole};
use crate::geometry::{MICRON, Placement, Point, round_up};
use crate::optics::spiral::Spiral;
use crate::optics::{Element, Stage, unit_cell};

/// With a loop-back, these lengths give three points for a cut-back measurement.
const SPIRAL_LENGTHS_NM: [i64; 2] = [5_000_000, 20_000_000];
/// The length of the test delay segment on a chip that has delay lines.
const TEST_DELAY_LENGTH_NM: i64 = 50_000_000;
const TEST_HEATER_NAMES: [&str; 2] = ["test_phi", "test_theta"];

/// The test structures, with their gratings in a column that runs down from the origin.
pub(crate) struct TestStructures {
    waveguides: Vec<Trace>,
    /// The x of the MZI, whose upper lane is at y = 0.
    mzi_x: i64,
    pub(crate) ports: Vec<LayoutPort>,
    /// The extent east (x) and down (y) from the origin.
    pub(crate) extent: Point,
}

impl TestStructures {
    /// Lays out the test structures, including a delay segment if `has_lines`.
    pub(crate) fn new(dimensions: &LayoutDimensions, has_lines: bool) -> Self {
        let fibre_clearance = dimensions.process.grating.clearance.nm()
            - dimensions.slot_length / 2
            - dimensions.compute_grating_footprint().fibre_range[0];
        let mzi_x = round_up(fibre_clearance.max(dimensions.terminator_length() + dimensions.bundle_pitch), MICRON);
        let (pitch, radius) = (dimensions.process.grating.pitch.nm(), dimensions.bend_radius);
        let mut ports = Vec::new();
        let mut add_port = |name: String, y: i64, direction: Direction| {
            ports.push(LayoutPort {
                name,
                position: Point::new(0, y),
                core_index: None,
                role: PortRole::Test,
                direction,
            });
        };
        add_port("test_mzi_in".into(), 0, Direction::In);
        let mut waveguides = vec![Trace::from_point(0, 0).extend_to_x(mzi_x)];
        let (mzi_end_x, mut y) = (
            mzi_x + StageKind::Mzi.slot_count() * dimensions.slot_length,
            -round_up(dimensions.lane_pitch + 2 * radius, pitch),
        );
        let mut east_x = mzi_end_x + 2 * (radius + dimensions.bundle_pitch);
        for (name, lane, overshoot) in
            [("cross", -dimensions.lane_pitch, 0), ("bar", 0, radius + dimensions.bundle_pitch)]
        {
            waveguides.push(
                Trace::from_point(mzi_end_x, lane)
                    .extend_to_x(mzi_end_x + overshoot)
                    .add_u_turn(radius, y - lane)
                    .extend_to_x(0),
            );
            add_port(format!("test_mzi_{name}"), y, Direction::Out);
            y -= pitch;
        }
        let spirals = (0..).map(|turn_count| Spiral { radius, pitch: dimensions.bundle_pitch, turn_count });
        let spirals: Vec<_> = spirals.take_while(|spiral| spiral.compute_height() <= pitch).collect();
        for length in SPIRAL_LENGTHS_NM.map(|length| length as f64) {
            let compute_spiral_length = |spiral: Spiral| length - (pitch - spiral.compute_height()) as f64;
            let Some(&spiral) =
                spirals.iter().rfind(|&&spiral| spiral.compute_length(0) <= compute_spiral_length(spiral))
            else {
                continue;
            };
            let middle_length =
                spiral.solve_middle_length(compute_spiral_length(spiral), dimensions.process.rules.grid.nm());
            let name = format!("test_spiral_{:.0}um", length / 1e3);
            add_port(format!("{name}_in"), y, Direction::In);
            add_port(format!("{name}_out"), y - pitch, Direction::Out);
            waveguides.push(append_spiral(
                Trace::from_point(0, y),
                spiral,
                middle_length,
                pitch - spiral.compute_height(),
            ));
            (east_x, y) = (east_x.max(spiral.compute_width(middle_length) + dimensions.bundle_pitch), y - 2 * pitch);
        }
        if has_lines {
            let delay = DelayTraceBuilder::new(dimensions);
            let ((descent, delay_width), start) =
                (delay.compute_row_size(TEST_DELAY_LENGTH_NM), radius + dimensions.bundle_pitch);
            let (next_y, output_y) = (y - descent, y - descent - pitch);
            let segment = delay
                .build_segment_trace(TEST_DELAY_LENGTH_NM, 0.5, y, next_y)
                .translated(start, 0)
                .add_u_turn(radius, -pitch)
                .extend_to_x(0);
            let name = format!("test_delay_{:.0}um", (segment.length() + start as f64) / 1e3);
            add_port(format!("{name}_in"), y, Direction::In);
            add_port(format!("{name}_out"), output_y, Direction::Out);
            waveguides.extend([Trace::from_point(0, y).extend_to_x(start), segment]);
            (east_x, y) =
                (east_x.max(start + delay_width + dimensions.process.delay_line.pitch.nm()), output_y - pitch);
        }
        let extent = Point::new(east_x, -y - pitch + dimensions.compute_grating_footprint().half_width);
        Self { waveguides, mzi_x, ports, extent }
    }

    /// Returns the cell that contains all test structures.
    pub(crate) fn build_cell(&self, dimensions: &LayoutDimensions, library: &mut CellLibrary) -> CellId {
        library.get_or_draw_cell("monitors", |library, cell| {
            let mzi = library.get_or_draw_cell("lone_mzi", |library, cell| {
                dimensions.draw_stage(library, cell, &build_test_mzi_stage(), 2)
            });
            cell.add_instance(mzi, Placement::from_origin(self.mzi_x, 0));
            dimensions.place_terminator(library, cell, Placement::from_origin(self.mzi_x, -dimensions.lane_pitch));
            self.waveguides.iter().for_each(|trace| dimensions.draw_waveguide(cell, trace));
            self.ports
                .iter()
                .for_each(|port| dimensions.place_grating(library, cell, Placement::from_origin(0, port.position.y)));
        })
    }

    /// Returns each pad's centre with its heater's name, or `None` for a return pad.
    pub(crate) fn list_pads(
        &self,
        dimensions: &LayoutDimensions,
    ) -> impl Iterator<Item = (Point, Option<&'static str>)> {
        let pads = dimensions.compute_pad_positions(&build_test_mzi_stage().elements).into_iter();
        pads.map(|(centre, heater)| {
            (Point::new(centre.x + self.mzi_x, centre.y), heater.map(|index| TEST_HEATER_NAMES[index]))
        })
    }
}

fn build_test_mzi_stage() -> Stage {
    Stage::new_standalone(vec![Element { cell: &unit_cell::MZI, mode: 0, first_heater: 0 }])
}
