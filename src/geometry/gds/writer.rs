//! Writes GDSII with a database unit of 1 nm. The output is the same byte for byte on every run.

use gds21::{GdsBoundary, GdsElement, GdsLibrary, GdsPoint, GdsStrans, GdsStruct, GdsStructRef, GdsTextElem, GdsUnits};

use super::layer::GdsLayer;
use crate::base::error::{Error, Result};
use crate::geometry::{Placement, Point};

/// The size of the ENDLIB record that ends a file.
const ENDLIB_BYTE_COUNT: usize = 4;

/// The elements of one cell, in the order that they are written. Coordinates must fit in 32 bits, which is ±2.1 m.
pub(crate) struct CellEncoder(GdsStruct);

impl CellEncoder {
    /// Creates an empty cell.
    pub(crate) fn new(name: &str) -> Self {
        Self(GdsStruct::new(name))
    }

    /// Adds a polygon. `points` does not repeat its first point at the end.
    pub(crate) fn add_polygon(&mut self, layer: GdsLayer, points: &[Point]) {
        let xy = points.iter().chain(points.first()).copied().map(to_gds_point).collect();
        self.add_element(GdsBoundary { layer: layer.number, datatype: layer.datatype, xy, ..Default::default() });
    }

    /// Adds an instance of the cell named `cell_name`.
    pub(crate) fn add_instance(&mut self, cell_name: &str, placement: Placement) {
        let angle = (placement.quarter_turn_count > 0).then(|| 90.0 * f64::from(placement.quarter_turn_count));
        let strans = Some(GdsStrans { reflected: placement.is_mirrored, angle, ..Default::default() })
            .filter(|strans| strans.reflected || strans.angle.is_some());
        let (name, xy) = (cell_name.to_owned(), to_gds_point(placement.origin));
        self.add_element(GdsStructRef { name, xy, strans, ..Default::default() });
    }

    /// Adds a text label at `position`.
    pub(crate) fn add_text(&mut self, layer: GdsLayer, position: Point, text: &str) {
        let (string, xy, texttype) = (text.to_owned(), to_gds_point(position), layer.datatype);
        self.add_element(GdsTextElem { string, layer: layer.number, texttype, xy, ..Default::default() });
    }

    fn add_element(&mut self, element: impl Into<GdsElement>) {
        self.0.elems.push(element.into());
    }
}

/// Returns a GDSII file of `cells`, followed by `copied_records`: cells of other files, each from BGNSTR to ENDSTR.
pub(crate) fn encode_library(cells: impl IntoIterator<Item = CellEncoder>, copied_records: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = encode(cells.into_iter().map(|cell| cell.0).collect())?;
    let endlib_offset = bytes.len() - ENDLIB_BYTE_COUNT;
    bytes.splice(endlib_offset..endlib_offset, copied_records.iter().copied());
    Ok(bytes)
}

/// Returns a GDSII file of `structs`.
pub(crate) fn encode(structs: Vec<GdsStruct>) -> Result<Vec<u8>> {
    let (units, mut bytes) = (GdsUnits::new(1e-3, 1e-9), Vec::new());
    let mut library = GdsLibrary { version: 600, units, structs, ..GdsLibrary::new("PHASEWRIGHT") };
    // 1 January 2000, with years counted from 1900.
    library.set_all_dates(&[100, 1, 1, 0, 0, 0]);
    library.write(&mut bytes).map_err(|error| Error::new(format!("the layout cannot be written as GDSII: {error}")))?;
    Ok(bytes)
}

fn to_gds_point(point: Point) -> GdsPoint {
    GdsPoint::new(point.x as i32, point.y as i32)
}
