//! Finds a foundry's cells by their names.

use rustc_hash::FxHashSet;

use crate::base::error::Result;
use crate::geometry::gds::GdsLayer;
use crate::geometry::gds::Library;
use crate::geometry::{Point, Rect, visit_placements};
use crate::spec::chip::{FoundryCell, Layers};

/// The instances of one foundry cell in a layout.
pub(crate) struct FoundryPlacements {
    /// The bounding box of each instance's ports.
    pub(crate) port_boxes: FxHashSet<Rect>,
    /// Whether the foundry replaces the cell by name, so that its shapes need not connect its ports.
    pub(crate) is_black_box: bool,
}

impl FoundryPlacements {
    /// Finds the instances of `cell`. Returns `None` if `library` does not define it, as in a flattened file.
    pub(crate) fn find_instances(library: &Library, cell: &FoundryCell, layers: &Layers) -> Result<Option<Self>> {
        let Some(cell_index) = library.find_cell(&cell.name) else { return Ok(None) };
        let (mut boxes, ports) = (FxHashSet::default(), compute_port_bounds(cell));
        visit_placements(library, |index, transform| {
            if index == cell_index {
                let corners = [ports.min, ports.max].map(|corner| corner.to_f64().map(|nm| nm / library.unit_nm));
                boxes.insert(Rect::from_points(
                    corners.map(|corner| Point::from_rounded(transform.transform_point(corner))),
                ));
            }
            Ok(index != cell_index)
        })?;
        let descendants = library.collect_subtree(cell_index);
        let draws_on = |layer: GdsLayer| descendants.iter().any(|&index| library.cells[index].has_shape_on(layer));
        let is_declared = cell.black_box || layers.find_black_box_layer().is_some_and(draws_on);
        // A stub connects a single port, but the stubs of several ports do not connect to each other.
        let is_black_box = is_declared && (cell.ports.len() > 1 || !draws_on(layers.core.gds));
        Ok(Some(Self { port_boxes: boxes, is_black_box }))
    }

    /// Returns whether an instance lies at `ports`. `is_connected` says whether the core layer connects those ports.
    pub(crate) fn is_instance_present(placements: Option<&Self>, ports: Rect, is_connected: bool) -> bool {
        placements.map_or(is_connected, |placements| {
            placements.port_boxes.contains(&ports) && (placements.is_black_box || is_connected)
        })
    }
}

/// Returns the bounding box of the cell's ports in nanometres.
pub(crate) fn compute_port_bounds(cell: &FoundryCell) -> Rect {
    Rect::from_points(cell.ports.iter().map(|port| Point::new(port.x.nm(), port.y.nm())))
}
