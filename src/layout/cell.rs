//! The cell hierarchy of a generated layout. Coordinates are in nanometres, and y points up.

use std::collections::HashMap;

use crate::geometry::gds::GdsLayer;
use crate::geometry::{Placement, Point};
use crate::spec::chip::{CELL_PREFIX, FoundryCell};

/// An index into [`CellLibrary::cells`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct CellId(pub(crate) usize);

/// A cell of a generated layout: its polygons, its labels and its instances of other cells.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct LayoutCell {
    pub(crate) name: String,
    /// The layer and the vertices of each polygon. The first vertex is not repeated at the end.
    pub(crate) polygons: Vec<(GdsLayer, Vec<Point>)>,
    /// The position and the text of each label. The text is non-empty printable ASCII.
    pub(crate) labels: Vec<(Point, String)>,
    pub(crate) instances: Vec<(CellId, Placement)>,
    /// The source of the content if the cell is copied from a foundry's file, and `None` if it is generated.
    pub(crate) foundry: Option<FoundryCell>,
}

/// The cells of a layout in topological order: each cell follows the cells that it instantiates.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct CellLibrary {
    cells: Vec<LayoutCell>,
    ids_by_name: HashMap<String, CellId>,
}

impl LayoutCell {
    /// Adds the rectangle from `x0` to `x1` and from `y0` to `y1`. Each pair may be in either order.
    pub(crate) fn add_rectangle(&mut self, layer: GdsLayer, [x0, x1]: [i64; 2], [y0, y1]: [i64; 2]) {
        self.add_polygon(layer, [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]);
    }

    /// Adds the polygon with the vertices `points`.
    pub(crate) fn add_polygon(&mut self, layer: GdsLayer, points: impl IntoIterator<Item = (i64, i64)>) {
        self.polygons.push((layer, points.into_iter().map(|(x, y)| Point { x, y }).collect()));
    }

    /// Adds an instance of `cell` at `placement`.
    pub(crate) fn add_instance(&mut self, cell: CellId, placement: Placement) {
        self.instances.push((cell, placement));
    }
}

impl CellLibrary {
    pub(crate) fn cells(&self) -> &[LayoutCell] {
        &self.cells
    }

    /// Returns the cell named [`CELL_PREFIX`] followed by `name`. If it does not exist, creates it with `draw`.
    pub(crate) fn get_or_draw_cell(&mut self, name: &str, draw: impl FnOnce(&mut Self, &mut LayoutCell)) -> CellId {
        self.get_or_draw_unprefixed_cell(format!("{CELL_PREFIX}{name}"), draw)
    }

    /// Returns the cell named `name`, without a prefix. If it does not exist, creates it with `draw`.
    pub(crate) fn get_or_draw_unprefixed_cell(
        &mut self,
        name: String,
        draw: impl FnOnce(&mut Self, &mut LayoutCell),
    ) -> CellId {
        if let Some(&id) = self.ids_by_name.get(&name) {
            return id;
        }
        let mut cell = LayoutCell { name: name.clone(), ..LayoutCell::default() };
        draw(self, &mut cell);
        let id = CellId(self.cells.len());
        self.cells.push(cell);
        self.ids_by_name.insert(name, id);
        id
    }
}
