//! The positions and wiring of a core's heaters, which determine their thermal and electrical crosstalk.

use std::collections::BTreeMap;

use super::circuit::CoreLayout;
use super::dimensions::{HeaterSite, LayoutDimensions, StageKind};
use crate::base::units::Length;
use crate::geometry::{Placement, Point};
use crate::optics::{Core, HeaterWiring};

impl CoreLayout<'_> {
    /// Returns the position and wiring of each heater, in heater index order.
    pub(crate) fn compute_wiring(&self) -> Vec<HeaterWiring> {
        let placed_elements = self.list_placed_stages().flat_map(|(stage, placement)| {
            stage.elements.iter().map(move |element| {
                let (kind, mode, heaters) =
                    (StageKind::from_element(element), element.mode, element.heater_indices().collect());
                (kind, self.dimensions.compute_element_placement(kind, mode).compose_before(placement), heaters)
            })
        });
        self.dimensions.compute_wiring(self.core, placed_elements)
    }
}

impl LayoutDimensions<'_> {
    /// Returns the heater wiring of `core`, given each element's kind, placement and heater indices.
    pub(crate) fn compute_wiring(
        &self,
        core: &Core,
        placed_elements: impl Iterator<Item = (StageKind, Placement, Vec<usize>)>,
    ) -> Vec<HeaterWiring> {
        let (mut wiring, mut return_pad_indices) =
            (vec![HeaterWiring::default(); core.heaters().len()], BTreeMap::new());
        for (kind, placement, heaters) in placed_elements {
            for (site, heater) in self.compute_heater_sites(kind).into_iter().zip(heaters) {
                let (pad, return_pad_count) = (
                    placement.transform_point(Point::new(self.slot_centre(kind.slot_count() / 2), self.lane_pitch)),
                    return_pad_indices.len(),
                );
                let return_pad_index = *return_pad_indices.entry(pad).or_insert(return_pad_count);
                let centre = placement.transform_point(Point::new(site.x + self.heater_length / 2, site.y));
                let lead_resistance =
                    self.process.wire.sheet_resistance * self.count_lead_squares(site) + self.process.package.bump;
                wiring[heater] = HeaterWiring {
                    position: [centre.x, centre.y].map(Length::from_nm),
                    lead_resistance,
                    return_pad_index,
                };
            }
        }
        wiring
    }

    /// Returns the length of a heater's two wires, from its tabs to the edges of its pads, in wire widths.
    fn count_lead_squares(&self, site: HeaterSite) -> f64 {
        let rise = (self.lane_pitch - self.pad_size / 2 - site.y - self.process.heater.width.nm()).max(0);
        let measure_lead =
            |(slot, contact): (i64, i64)| rise + ((contact - self.slot_centre(slot)).abs() - self.pad_size / 2).max(0);
        site.pad_slots.into_iter().zip(self.compute_contact_positions(site)).map(measure_lead).sum::<i64>() as f64
            / self.process.wire.width.nm() as f64
    }
}
