//! The layout dimensions derived from a process, and the waveguide of one lane through each kind of stage.
//!
//! Modes run east in lanes. Within a stage, lanes converge in pairs, which leaves a row for pads between pairs.
//! A stage is an integer number of slots long, with a pad position at the centre of each slot.
//! A pair's coordinate frame has its origin at the stage's start, midway between the two lanes.

use std::f64::consts::FRAC_PI_3;

use super::cell::LayoutCell;
use super::trace::Trace;
use crate::base::units::Length;
use crate::geometry::{Jog, MICRON, Placement, compute_rounded_run, round_up};
use crate::optics::{CellOperation, Core, Element, Stage};
use crate::spec::ChipProcess;
use crate::spec::chip::mounting::MountedCells;

/// The dimensions of a layout in nanometres.
#[derive(Debug, Clone)]
pub(crate) struct LayoutDimensions<'a> {
    pub(crate) process: &'a ChipProcess,
    pub(crate) foundry: MountedCells,
    pub(crate) bend_radius: i64,
    /// The pitch of bundled waveguides.
    pub(crate) bundle_pitch: i64,
    /// The pitch of lanes. Rows of pads lie two lanes apart.
    pub(crate) lane_pitch: i64,
    /// The distance between the arms of an MZI.
    pub(crate) arm_spacing: i64,
    pub(crate) slot_length: i64,
    pub(crate) pad_size: i64,
    /// A heater's length, tabs included.
    pub(crate) heater_length: i64,
    /// The distance from an attenuator's axis to the ports at its ends.
    pub(crate) port_offset: i64,
    /// The distance from a coupler's axis to each of its waveguides.
    coupler_half_pitch: i64,
    /// The length of a coupler, excluding the bends that lead to it.
    coupler_length: i64,
}

/// The kind of element in a stage. Every lane of a stage, idle or not, has the same length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum StageKind {
    Mzi,
    Attenuator,
    Shifter,
    Coupler,
    Crossing,
}

/// A heater on the upper lane of a pair, with the slots of the pads that its west and east ends lead to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HeaterSite {
    pub(crate) x: i64,
    pub(crate) y: i64,
    pub(crate) pad_slots: [i64; 2],
}

impl StageKind {
    /// Returns the kind of the stage's first element, or `Shifter` for an empty stage.
    pub(crate) fn from_stage(stage: &Stage) -> Self {
        stage.elements.first().map_or(Self::Shifter, Self::from_element)
    }

    /// Returns the geometry that implements the primitives of the element's cell.
    pub(crate) fn from_element(element: &Element) -> Self {
        match (element.cell.mode_count(), element.cell.operations()) {
            (2, [CellOperation::Shifter { .. }, CellOperation::Interferometer { .. }]) => Self::Mzi,
            (1, [CellOperation::Interferometer { .. }]) => Self::Attenuator,
            (2, [CellOperation::ShiftedCoupler { .. }]) => Self::Coupler,
            (2, [CellOperation::Swap]) => Self::Crossing,
            (1, [CellOperation::Shifter { .. }]) => Self::Shifter,
            _ => unreachable!("the unit cell {:?} has no geometry", element.cell),
        }
    }

    /// Returns the stage's length in slots. The middle slot holds the return pad.
    pub(crate) fn slot_count(self) -> i64 {
        match self {
            Self::Attenuator => 5,
            Self::Crossing => 1,
            _ => 3,
        }
    }

    /// Returns whether an element occupies its mode and the next.
    pub(crate) fn is_two_mode(self) -> bool {
        matches!(self, Self::Mzi | Self::Coupler | Self::Crossing)
    }
}

impl<'a> LayoutDimensions<'a> {
    /// Derives the dimensions from `process` and its foundry cells.
    pub(crate) fn new(process: &'a ChipProcess, foundry: MountedCells) -> Self {
        let ChipProcess { waveguide, coupler, heater, .. } = process;
        let (radius, bundle_pitch) = (waveguide.radius.nm(), waveguide.pitch.nm());
        let generated_half_pitch = (waveguide.width + coupler.gap).nm() / 2;
        let (half_pitch, coupler_length) = match &foundry.coupler {
            Some(cell) => (cell.half_pitch, cell.port_span),
            None => (generated_half_pitch, coupler.length.nm()),
        };
        let pad_size = foundry.pad.as_ref().map_or(process.pad.size.nm(), |cell| 2 * cell.lateral_extent);
        let port_offset = process.compute_port_offset(&foundry);
        let arm_spacing = round_up(heater.spacing.nm().max(2 * (3 * port_offset + bundle_pitch)), 2 * MICRON);
        let min_row_pitches = [
            process.pad.pitch.nm(),
            pad_size + round_up_rule(process.layers.metal.space).max(round_up_rule(process.layers.heater.space)),
            // A heater's tab stops short of the pads.
            pad_size + arm_spacing + 2 * (heater.width + heater.contact).nm() + MICRON,
            // An attenuator's heated arm keeps its distance from the next pair, and its wires meet the pads' sides.
            5 * arm_spacing / 2,
            2 * (arm_spacing + (heater.width + process.wire.width).nm()) - pad_size,
            // A lane is wide enough for a hairpin.
            2 * (5 * radius + bundle_pitch),
        ];
        let lane_pitch = round_up(min_row_pitches.into_iter().fold(0, i64::max), 2 * MICRON) / 2;
        let slot_length = round_up(process.pad.pitch.nm(), MICRON);
        let heater = (heater.length + heater.contact * 2.0).nm();
        let mut dimensions = Self {
            process,
            foundry,
            bend_radius: radius,
            bundle_pitch,
            lane_pitch,
            arm_spacing,
            slot_length,
            pad_size,
            heater_length: heater,
            port_offset,
            coupler_half_pitch: half_pitch,
            coupler_length,
        };
        dimensions.lengthen_slots();
        dimensions
    }

    /// Like [`Self::new`], enlarged for the crossings of `core` if it has any.
    pub(crate) fn for_core(process: &'a ChipProcess, foundry: MountedCells, core: &Core) -> Self {
        let mut dimensions = Self::new(process, foundry);
        if core.crossing_count() > 0 {
            dimensions.lane_pitch = dimensions.lane_pitch.max(round_up(dimensions.min_crossing_lane_pitch(), MICRON));
            dimensions.slot_length =
                dimensions.slot_length.max(round_up(dimensions.min_crossing_stage_length(), MICRON));
            dimensions.lengthen_slots();
        }
        dimensions
    }

    /// Adds a waveguide to a cell.
    pub(crate) fn draw_waveguide(&self, cell: &mut LayoutCell, trace: &Trace) {
        let ChipProcess { layers, rules, waveguide, .. } = self.process;
        let polygons = trace.to_polygons(waveguide.width.nm(), rules.grid.nm(), rules.max_vertices);
        cell.polygons.extend(polygons.into_iter().map(|points| (layers.core.gds, points)));
    }

    /// Returns the upper lane of a pair. If `is_idle`, a waveguide of equal length replaces each foundry coupler.
    pub(crate) fn build_lane_trace(&self, kind: StageKind, is_idle: bool) -> Trace {
        if kind == StageKind::Crossing {
            return self.build_lower_crossing_lane(is_idle).translated(0, self.lane_pitch);
        }
        let entry_trace = Trace::from_point(0, self.lane_pitch / 2).add_jog(self.build_entry_jog());
        self.extend_through_couplers(entry_trace, kind, is_idle)
            .add_jog_ending_at(self.build_entry_jog().reversed(), kind.slot_count() * self.slot_length)
    }

    /// Returns an attenuator's second arm, and the placement that mirrors it from above the axis to below.
    pub(crate) fn build_second_arm(&self) -> (Trace, Placement) {
        let half_length = self.attenuator_half_length();
        let [start, end] = [-half_length, half_length].map(|offset| 3 * self.slot_length / 2 + offset);
        let trace = self
            .extend_through_couplers(Trace::from_point(start, self.arm_spacing / 2), StageKind::Attenuator, false)
            .extend_to_x(end);
        (trace, Placement::from_origin(0, 2 * self.coupler_axis_y(StageKind::Attenuator)).mirrored())
    }

    /// Returns the distance from an attenuator's centre to its terminators.
    pub(crate) fn attenuator_half_length(&self) -> i64 {
        let bends = compute_rounded_run(self.build_coupler_jog(self.arm_spacing / 2))
            + compute_rounded_run(self.build_coupler_jog(self.port_offset));
        self.heater_half_length() + bends + self.coupler_length
    }

    /// Returns the heater sites of an element, in propagation order.
    pub(crate) fn compute_heater_sites(&self, kind: StageKind) -> Vec<HeaterSite> {
        let (slot_length, heater_length, y) = (self.slot_length, self.heater_length, self.arm_spacing / 2);
        let centred_x = slot_length - self.heater_half_length();
        match kind {
            StageKind::Crossing => Vec::new(),
            StageKind::Shifter | StageKind::Coupler => vec![HeaterSite { x: centred_x, y, pad_slots: [0, 1] }],
            StageKind::Attenuator => vec![HeaterSite {
                x: centred_x + slot_length / 2,
                y: self.arm_spacing - self.port_offset,
                pad_slots: [0, 2],
            }],
            StageKind::Mzi => {
                let ChipProcess { layers, wire, .. } = self.process;
                let coupler_span = 2 * compute_rounded_run(self.build_coupler_jog(y)) + self.coupler_length;
                let heater_gap = coupler_span
                    .max(round_up_rule(layers.heater.space))
                    .max(round_up_rule(layers.metal.space) + wire.width.nm());
                let theta_x = (centred_x + slot_length)
                    .min(3 * slot_length - compute_rounded_run(self.build_entry_jog()) - coupler_span - heater_length);
                let phi_x = centred_x.min(theta_x - heater_gap - heater_length);
                vec![HeaterSite { x: phi_x, y, pad_slots: [0, 1] }, HeaterSite { x: theta_x, y, pad_slots: [1, 2] }]
            }
        }
    }

    /// Returns the placement of the start of each coupler in a stage.
    pub(crate) fn compute_coupler_placements(&self, kind: StageKind) -> Vec<Placement> {
        let (Some(inner_site), StageKind::Mzi | StageKind::Attenuator | StageKind::Coupler) =
            (self.compute_heater_sites(kind).pop(), kind)
        else {
            return Vec::new();
        };
        let bend_length = compute_rounded_run(self.build_coupler_jog(self.arm_spacing / 2));
        let starts = [
            inner_site.x - bend_length - self.coupler_length,
            inner_site.x + 2 * self.heater_half_length() + bend_length,
        ];
        starts.map(|x| Placement::from_origin(x, self.coupler_axis_y(kind)))[usize::from(kind == StageKind::Coupler)..]
            .to_vec()
    }

    /// Returns the number of couplers whose bends an idle lane copies. It cannot copy the inside of a foundry coupler.
    pub(crate) fn dummy_coupler_count(&self, kind: StageKind) -> usize {
        if self.foundry.coupler.is_some() { 0 } else { self.compute_coupler_placements(kind).len() }
    }

    /// Returns the x of the centre of each of a heater's tabs.
    pub(crate) fn compute_contact_positions(&self, site: HeaterSite) -> [i64; 2] {
        let inset = self.process.heater.contact.nm() / 2;
        [site.x + inset, site.x + self.heater_length - inset]
    }

    /// Returns the x of the centre of `slot`.
    pub(crate) fn slot_centre(&self, slot: i64) -> i64 {
        slot * self.slot_length + self.slot_length / 2
    }

    /// Returns the length of the foundry's terminator, or of the generated one.
    pub(crate) fn terminator_length(&self) -> i64 {
        self.process.get_terminator_length(&self.foundry)
    }

    fn lengthen_slots(&mut self) {
        while !self.is_slot_length_sufficient() {
            self.slot_length += MICRON;
        }
    }

    fn heater_half_length(&self) -> i64 {
        round_up(self.heater_length, 2 * self.process.rules.grid.nm()) / 2
    }

    /// Returns the y of the coupler axis in a pair's frame.
    fn coupler_axis_y(&self, kind: StageKind) -> i64 {
        if kind == StageKind::Attenuator { self.arm_spacing / 2 - self.port_offset } else { 0 }
    }

    /// Returns the jog from the lane pitch to the arm spacing at the start of a stage.
    fn build_entry_jog(&self) -> Jog {
        Jog::new((self.arm_spacing - self.lane_pitch) / 2, [self.bend_radius; 2], FRAC_PI_3)
    }

    /// Returns the jog down to a coupler from `height` above its axis.
    fn build_coupler_jog(&self, height: i64) -> Jog {
        Jog::new(self.coupler_half_pitch - height, [self.bend_radius, self.process.coupler.radius.nm()], FRAC_PI_3)
    }

    /// Extends `trace` through the stage's couplers, if it has any.
    fn extend_through_couplers(&self, mut trace: Trace, kind: StageKind, is_idle: bool) -> Trace {
        let (inner, outer) = (
            self.build_coupler_jog(self.arm_spacing / 2),
            self.build_coupler_jog(self.arm_spacing / 2 - self.coupler_axis_y(kind)),
        );
        for (coupler, (down, up)) in
            self.compute_coupler_placements(kind).into_iter().zip([(outer, inner), (inner, outer)])
        {
            trace = trace.add_jog_ending_at(down, coupler.origin.x);
            trace = match &self.foundry.coupler {
                Some(cell) if is_idle => trace.add_meander(cell.port_span as f64, cell.length as f64),
                Some(cell) => trace.add_gap(cell.port_span as f64, cell.length as f64),
                None => trace.add_straight(self.coupler_length as f64),
            };
            trace = trace.add_jog(up.reversed());
        }
        trace
    }

    /// Returns whether all devices and wires fit the slots. True for any long enough slot, since heaters then lie midway
    /// between their pads.
    fn is_slot_length_sufficient(&self) -> bool {
        let (entry_length, metal_space) =
            (compute_rounded_run(self.build_entry_jog()), round_up_rule(self.process.layers.metal.space));
        let terminator_length = self.terminator_length();
        let pad_margin = (self.slot_length - self.pad_size) / 2;
        let is_wirable = |kind: StageKind| {
            // The slot and x range of each lead with its pad, from west to east.
            let leads = self
                .compute_heater_sites(kind)
                .into_iter()
                .flat_map(|site| site.pad_slots.into_iter().zip(self.compute_contact_positions(site)));
            let spans: Vec<_> = leads
                .map(|(slot, contact)| {
                    let (centre, wire_half_width) = (self.slot_centre(slot), self.process.wire.width.nm() / 2);
                    (
                        slot,
                        (contact - wire_half_width).min(centre - self.pad_size / 2),
                        (contact + wire_half_width).max(centre + self.pad_size / 2),
                    )
                })
                .collect();
            let clears_next_pad = |&(slot, _, east): &(i64, i64, i64)| {
                east + metal_space <= self.slot_centre(slot + 1) - self.pad_size / 2
            };
            let is_spaced = spans.iter().all(|a| spans.iter().all(|b| a.0 >= b.0 || a.2 + metal_space <= b.1));
            is_spaced
                && spans[0].1 >= metal_space
                && spans.last().is_some_and(clears_next_pad)
                && self.compute_heater_sites(kind)[0].x >= entry_length
        };
        pad_margin >= entry_length.max(metal_space)
            && self.heater_half_length() + compute_rounded_run(self.build_coupler_jog(self.arm_spacing / 2))
                <= self.slot_length - self.pad_size / 2
            && self.attenuator_half_length() + entry_length.max(terminator_length) <= 3 * self.slot_length / 2
            && [StageKind::Mzi, StageKind::Attenuator, StageKind::Shifter].into_iter().all(is_wirable)
    }
}

/// Rounds a design rule up to a multiple of 1 µm. A missing rule gives 1 µm.
fn round_up_rule(limit: Option<Length>) -> i64 {
    round_up(limit.map_or(1, Length::nm), MICRON)
}
