//! The cells of single devices: the foundry's cell where the process names one, and otherwise a generated cell.

use super::cell::{CellLibrary, LayoutCell};
use super::dimensions::{HeaterSite, LayoutDimensions};
use crate::geometry::{MICRON, Placement, round_up};
use crate::spec::ChipProcess;
use crate::spec::chip::mounting::MountedCell;

/// The extent of a grating west of its port, in nanometres.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GratingFootprint {
    pub(crate) length: i64,
    pub(crate) half_width: i64,
    /// The minimum and maximum distance from the port to the fibre.
    pub(crate) fibre_range: [i64; 2],
}

impl LayoutDimensions<'_> {
    /// Returns the extent of the foundry's grating, or of the generated one.
    pub(crate) fn compute_grating_footprint(&self) -> GratingFootprint {
        let grating = &self.process.grating;
        let (length, half_width, fibre_range) = match &self.foundry.grating {
            Some(cell) => (cell.west_extent, cell.lateral_extent, [0, cell.west_extent]),
            None => {
                let teeth_length = i64::from(grating.periods) * grating.period.nm();
                let length = grating.taper.nm() + teeth_length + self.grating_tail_length();
                (length, grating.width.nm() / 2 + MICRON / 2, [grating.taper.nm() + teeth_length / 2; 2])
            }
        };
        GratingFootprint { length: round_up(length, MICRON), half_width: round_up(half_width, MICRON), fibre_range }
    }

    /// Places a grating whose port is at the origin of `placement` and faces east.
    pub(crate) fn place_grating(&self, library: &mut CellLibrary, parent: &mut LayoutCell, placement: Placement) {
        let ChipProcess { layers, grating, .. } = self.process;
        place_device(library, parent, placement, self.foundry.grating.as_ref(), "grating", |cell| {
            let (port_half_width, half_width, taper) =
                (self.process.waveguide.width.nm() / 2, grating.width.nm() / 2, grating.taper.nm());
            // The taper ends in a short straight, since a steep taper's corners would be sharper than the rules allow.
            let full_width_x = grating.period.nm().min(round_up(taper / 2, self.process.rules.grid.nm())) - taper;
            let side = [(0, port_half_width), (full_width_x, half_width), (-taper, half_width)];
            cell.add_polygon(layers.core.gds, side.into_iter().chain(side.into_iter().rev().map(|(x, y)| (x, -y))));
            let (period, trench, period_count) = (grating.period.nm(), grating.trench.nm(), i64::from(grating.periods));
            for start in (0..period_count).map(|index| -taper - index * period) {
                match layers.etch {
                    // Trenches overhang the core, so that they still span it when the masks are misaligned.
                    Some(etch) => {
                        let half_width = half_width + MICRON / 2;
                        cell.add_rectangle(
                            etch.gds,
                            [start - period, start - period + trench],
                            [-half_width, half_width],
                        );
                    }
                    None => {
                        cell.add_rectangle(layers.core.gds, [start - period, start - trench], [-half_width, half_width])
                    }
                }
            }
            if layers.etch.is_some() {
                cell.add_rectangle(
                    layers.core.gds,
                    [-taper - period_count * period - self.grating_tail_length(), -taper],
                    [-half_width, half_width],
                );
            }
        });
    }

    /// Places a terminator whose port is at the origin of `placement` and faces east.
    pub(crate) fn place_terminator(&self, library: &mut CellLibrary, parent: &mut LayoutCell, placement: Placement) {
        let ChipProcess { layers, waveguide, terminator, .. } = self.process;
        place_device(library, parent, placement, self.foundry.terminator.as_ref(), "terminator", |cell| {
            let (port_half_width, tip_half_width, length) =
                (waveguide.width.nm() / 2, terminator.tip.nm() / 2, terminator.length.nm());
            cell.add_polygon(
                layers.core.gds,
                [(0, port_half_width), (-length, tip_half_width), (-length, -tip_half_width), (0, -port_half_width)],
            );
        });
    }

    /// Places a pad centred on the origin of `placement`.
    pub(crate) fn place_pad(&self, library: &mut CellLibrary, parent: &mut LayoutCell, placement: Placement) {
        let ChipProcess { layers, pad, .. } = self.process;
        place_device(library, parent, placement, self.foundry.pad.as_ref(), "pad", |cell| {
            let (metal_half_size, opening_half_size) = (self.pad_size / 2, self.pad_size / 2 - pad.rim.nm());
            cell.add_rectangle(
                layers.metal.gds,
                [-metal_half_size, metal_half_size],
                [-metal_half_size, metal_half_size],
            );
            if let Some(opening) = layers.opening {
                cell.add_rectangle(
                    opening.gds,
                    [-opening_half_size, opening_half_size],
                    [-opening_half_size, opening_half_size],
                );
            }
        });
    }

    /// Places the foundry's coupler, if any. A generated coupler has no cell: it is two lanes that run close together.
    pub(crate) fn place_coupler(&self, library: &mut CellLibrary, parent: &mut LayoutCell, placement: Placement) {
        if let Some(coupler) = &self.foundry.coupler {
            place_device(library, parent, placement, Some(&coupler.mounted), "coupler", |_| ());
        }
    }

    /// Places a heater and draws its wires to the row of pads above. The metal starts clear of the waveguide.
    pub(crate) fn place_wired_heater(&self, library: &mut CellLibrary, parent: &mut LayoutCell, site: HeaterSite) {
        let ChipProcess { layers, heater, wire, .. } = self.process;
        let (setback, contact, wire) = (heater.width.nm(), heater.contact.nm(), wire.width.nm());
        place_device(library, parent, Placement::from_origin(site.x, site.y), None, "heater", |cell| {
            let (half_width, end, tab) = (setback / 2, self.heater_length, setback + contact);
            let east = [(end, -half_width), (end, tab), (end - contact, tab), (end - contact, half_width)];
            cell.add_polygon(
                layers.heater.gds,
                east.into_iter().chain([(contact, half_width), (contact, tab), (0, tab), (0, -half_width)]),
            );
        });
        let contact_y = site.y + setback;
        // The wire is flush with the pad's edge to avoid a notch, unless its bend would then lie on the tab.
        let wire_y =
            Some(self.lane_pitch - self.pad_size / 2).filter(|&edge| edge >= contact_y + contact).unwrap_or(contact_y);
        for (slot, x) in site.pad_slots.into_iter().zip(self.compute_contact_positions(site)) {
            let (west, east, centre) = (x - wire / 2, x + wire / 2, self.slot_centre(slot));
            let pad_edges = [centre - self.pad_size / 2, centre + self.pad_size / 2];
            if wire_y > contact_y {
                parent.add_rectangle(layers.metal.gds, [west, east], [contact_y, wire_y]);
            }
            let span = [west.min(pad_edges[1] - wire), east.max(pad_edges[0] + wire)];
            // Where both of an MZI's heaters end west of their return, the nearer one's wire carries both currents.
            let is_shared = site.pad_slots == [1, 2] && slot == 1 && west < pad_edges[0];
            parent.add_rectangle(layers.metal.gds, span, [wire_y, wire_y + if is_shared { 2 * wire } else { wire }]);
        }
    }

    /// Returns the length of silicon beyond the last trench of a shallow-etched grating.
    fn grating_tail_length(&self) -> i64 {
        if self.process.layers.etch.is_some() { 4 * MICRON } else { 0 }
    }
}

/// Places the `foundry` cell if given, and otherwise the cell `generated_name`, which `draw_cell` fills on first use.
fn place_device(
    library: &mut CellLibrary,
    parent: &mut LayoutCell,
    placement: Placement,
    foundry_cell: Option<&MountedCell>,
    generated_name: &str,
    draw_cell: impl FnOnce(&mut LayoutCell),
) {
    match foundry_cell {
        Some(MountedCell { cell, placement: mount_placement, .. }) => {
            let id = library.get_or_draw_unprefixed_cell(cell.name.clone(), |_, placeholder| {
                placeholder.foundry = Some(cell.clone())
            });
            parent.add_instance(id, mount_placement.compose_before(placement));
        }
        None => parent.add_instance(library.get_or_draw_cell(generated_name, |_, cell| draw_cell(cell)), placement),
    }
}
