//! A stage of the netlist as a cell. Its origin is at the start of mode 0, and the reference runs below the last mode.

use std::collections::BTreeMap;

use super::cell::{CellId, CellLibrary, LayoutCell};
use super::dimensions::{LayoutDimensions, StageKind};
use crate::geometry::{Placement, Point};
use crate::optics::{Element, Stage};

impl LayoutDimensions<'_> {
    /// Draws `stage` into `cell`: its elements, the idle lanes among `lane_count`, and the pads.
    pub(crate) fn draw_stage(
        &self,
        library: &mut CellLibrary,
        cell: &mut LayoutCell,
        stage: &Stage,
        lane_count: usize,
    ) {
        let kind = StageKind::from_stage(stage);
        let mut is_idle = vec![true; lane_count];
        for element in &stage.elements {
            is_idle[element.modes()].fill(false);
            cell.add_instance(
                self.build_element_cell(library, kind),
                self.compute_element_placement(kind, element.mode),
            );
        }
        for lane in (0..lane_count).filter(|&lane| is_idle[lane]) {
            // Drawn as the lower arm of an MZI, the lane clears the pads of an MZI below it.
            let lower_placement = Placement::from_origin(0, self.lane_pitch / 2 - lane as i64 * self.lane_pitch);
            match kind {
                StageKind::Crossing => cell.add_instance(self.build_crossing_cell(library, true), lower_placement),
                StageKind::Mzi | StageKind::Coupler => {
                    cell.add_instance(self.build_arm_cell(library, kind, true), lower_placement.mirrored())
                }
                _ => cell
                    .add_instance(self.build_arm_cell(library, kind, true), self.compute_element_placement(kind, lane)),
            }
        }
        for (centre, _) in self.compute_pad_positions(&stage.elements) {
            self.place_pad(library, cell, Placement::from_origin(centre.x, centre.y));
        }
    }

    /// Returns each pad's centre with its heater's index, or `None` for a return pad.
    pub(crate) fn compute_pad_positions(&self, elements: &[Element]) -> BTreeMap<Point, Option<usize>> {
        let mut pads = BTreeMap::new();
        for element in elements {
            let (kind, mode) = (StageKind::from_element(element), element.mode);
            for (site, heater) in self.compute_heater_sites(kind).into_iter().zip(element.heater_indices()) {
                for slot in site.pad_slots {
                    let centre = self
                        .compute_element_placement(kind, mode)
                        .transform_point(Point::new(self.slot_centre(slot), self.lane_pitch));
                    pads.insert(centre, (slot != kind.slot_count() / 2).then_some(heater));
                }
            }
        }
        pads
    }

    /// Returns the placement of a pair's frame whose upper lane is `mode`. A single-mode element on an odd mode is
    /// rotated by 180 degrees, so that it shares a pad row and a return pad with the element on the next mode.
    pub(crate) fn compute_element_placement(&self, kind: StageKind, mode: usize) -> Placement {
        let y = -(mode as i64) * self.lane_pitch;
        if kind.is_two_mode() || mode.is_multiple_of(2) {
            Placement::from_origin(0, y - self.lane_pitch / 2)
        } else {
            Placement::from_origin(kind.slot_count() * self.slot_length, y + self.lane_pitch / 2).rotated_180()
        }
    }

    /// Returns the cell of one element. The arms of an interferometer are mirror images, so their lengths are equal.
    fn build_element_cell(&self, library: &mut CellLibrary, kind: StageKind) -> CellId {
        if kind == StageKind::Crossing {
            return self.build_crossing_cell(library, false);
        }
        library.get_or_draw_cell(get_cell_name(kind), |library, cell| {
            let arm = self.build_arm_cell(library, kind, false);
            cell.add_instance(arm, Placement::default());
            match kind {
                StageKind::Mzi | StageKind::Coupler => cell.add_instance(arm, Placement::default().mirrored()),
                StageKind::Attenuator => {
                    let (trace, arm_placement) = self.build_second_arm();
                    cell.add_instance(
                        library.get_or_draw_cell("dump", |_, dump| self.draw_waveguide(dump, &trace)),
                        arm_placement,
                    );
                    let end = arm_placement.transform_point(trace.end());
                    self.place_terminator(library, cell, Placement::from_origin(end.x, end.y).rotated_180());
                    self.place_terminator(
                        library,
                        cell,
                        Placement::from_origin(end.x - 2 * self.attenuator_half_length(), end.y),
                    );
                }
                StageKind::Shifter | StageKind::Crossing => {}
            }
            for placement in self.compute_coupler_placements(kind) {
                self.place_coupler(library, cell, placement);
            }
            for site in self.compute_heater_sites(kind) {
                self.place_wired_heater(library, cell, site);
            }
        })
    }

    fn build_arm_cell(&self, library: &mut CellLibrary, kind: StageKind, is_idle: bool) -> CellId {
        let suffix = if is_idle && self.foundry.coupler.is_some() { "idle" } else { "arm" };
        library.get_or_draw_cell(&format!("{}_{suffix}", get_cell_name(kind)), |_, cell| {
            self.draw_waveguide(cell, &self.build_lane_trace(kind, is_idle))
        })
    }
}

fn get_cell_name(kind: StageKind) -> &'static str {
    match kind {
        StageKind::Mzi => "mzi",
        StageKind::Attenuator => "atten",
        StageKind::Shifter => "shifter",
        StageKind::Coupler => "twiddle",
        StageKind::Crossing => "cross",
    }
}
