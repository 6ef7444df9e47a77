//! The GDSII reader and writer. The reader rejects an invalid file early, with an error that names the cause.
//!
//! gds21 is used only for writing: its reader panics on some corrupt input, and rejects some valid records.

mod element;
mod hierarchy;
mod layer;
mod record;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;

pub(crate) use self::element::{PathElement, PathEnds, Polygon, Reference, TextElement};
pub(crate) use self::layer::GdsLayer;
use self::record::{RecordReader, RecordType};
pub(crate) use self::writer::{CellEncoder, encode, encode_library};
use crate::base::error::{Error, InFile, Result, bail, ensure};

/// The maximum size of a GDSII file.
pub(crate) const MAX_BYTES: u64 = 1 << 31;

/// The cell in which KLayout and gdsfactory store metadata. It is not part of the layout, and never a top cell.
pub(crate) const CONTEXT_CELL: &str = "$$$CONTEXT_INFO$$$";

/// A parsed GDSII file. All references resolve, the hierarchy has no cycle, and its flattened size is bounded.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Library {
    /// The database unit, which is the unit of every coordinate.
    pub(crate) unit_nm: f64,
    pub(crate) cells: Vec<Cell>,
    /// The indices of the cells that no other cell references, by descending flattened size. There is at least one.
    pub(crate) top_cell_indices: Vec<usize>,
}

/// A GDSII structure: a named list of elements.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Cell {
    pub(crate) name: String,
    /// The BOUNDARY and BOX elements.
    pub(crate) polygons: Vec<Polygon>,
    pub(crate) paths: Vec<PathElement>,
    pub(crate) texts: Vec<TextElement>,
    pub(crate) references: Vec<Reference>,
    /// The location of the cell's records in the file, from BGNSTR to ENDSTR. Inserting those bytes before the ENDLIB
    /// record of another file copies the cell unchanged.
    pub(crate) byte_range: Range<usize>,
}

impl Library {
    /// Reads and parses the GDSII file at `path`.
    pub(crate) fn read_file(path: &std::path::Path) -> Result<Self> {
        Self::from_bytes(&read_bytes(path)?).in_file(path)
    }

    /// Parses the contents of a GDSII file, and validates its cell hierarchy.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut records = RecordReader::new(bytes)?;
        let (mut unit_nm, mut cells, mut names) = (None, Vec::new(), CellNameTable::default());
        loop {
            let record = records.read_record()?;
            match record.kind {
                // Padding may follow, because the format was designed for tapes with fixed-size blocks.
                RecordType::ENDLIB => break,
                RecordType::UNITS => unit_nm = Some(record.parse_reals::<2>()?[1] * 1e9),
                RecordType::BGNSTR => cells.push(parse_cell(&mut records, record.offset, &mut names)?),
                kind if kind.is_library_metadata() => {}
                _ => return Err(record.make_unexpected_error("outside any cell")),
            }
        }
        let Some(unit_nm) = unit_nm else { bail!("the file has no UNITS record") };
        ensure!((1e-4..=1e4).contains(&unit_nm), "the database unit, {unit_nm:e} nm, is not from 0.0001 nm to 10 µm");
        hierarchy::resolve_references(&mut cells, &names.names_by_index)?;
        let top_cell_indices = hierarchy::find_top_cells(&cells)?;
        // The unit is rounded, because GDSII's base-16 reals do not represent 1e-9 exactly.
        Ok(Self { unit_nm: (unit_nm * 1e9).round() / 1e9, cells, top_cell_indices })
    }

    /// Returns the top cell with the largest flattened size.
    pub(crate) fn top_cell(&self) -> &Cell {
        &self.cells[self.top_cell_indices[0]]
    }

    /// Returns the index of the cell named `name`.
    pub(crate) fn find_cell(&self, name: &str) -> Option<usize> {
        self.cells.iter().position(|cell| cell.name == name)
    }

    /// Returns `cell_index` and the index of each descendant of that cell, without duplicates, in breadth-first order.
    pub(crate) fn collect_subtree(&self, cell_index: usize) -> Vec<usize> {
        let (mut subtree, mut is_visited) = (vec![cell_index], vec![false; self.cells.len()]);
        let mut queue_index = 0;
        while let Some(&parent_index) = subtree.get(queue_index) {
            let child_indices = self.cells[parent_index].references.iter().map(|reference| reference.cell_index);
            subtree.extend(child_indices.filter(|&child_index| !std::mem::replace(&mut is_visited[child_index], true)));
            queue_index += 1;
        }
        subtree
    }
}

impl Cell {
    /// Returns whether the cell has a polygon or a path on `layer`, excluding those of its children.
    pub(crate) fn has_shape_on(&self, layer: GdsLayer) -> bool {
        self.polygons.iter().any(|polygon| polygon.layer == layer) || self.paths.iter().any(|path| path.layer == layer)
    }
}

/// Reads the file at `path`, for [`Library::from_bytes`] and [`Cell::byte_range`]. Its size limit is [`MAX_BYTES`].
pub(crate) fn read_bytes(path: &std::path::Path) -> Result<Vec<u8>> {
    let read_contents = || -> Result<Vec<u8>> {
        let file = std::fs::File::open(path)?;
        let size = file.metadata()?.len();
        ensure!(size <= MAX_BYTES, "the file is larger than the limit of {} GiB", MAX_BYTES >> 30);
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read_contents().in_file(path)
}

/// Assigns an index to each cell name that a reference uses, because a cell may be defined after its first use.
#[derive(Default)]
struct CellNameTable<'a> {
    names_by_index: Vec<String>,
    indices_by_name: HashMap<&'a [u8], usize>,
}

impl<'a> CellNameTable<'a> {
    /// Returns the index of the name in the SNAME `record`, and adds the name if it is new.
    fn intern_name(&mut self, record: &record::Record<'a>) -> usize {
        *self.indices_by_name.entry(record.data).or_insert_with(|| {
            self.names_by_index.push(record.parse_text());
            self.names_by_index.len() - 1
        })
    }
}

/// Parses the cell whose BGNSTR record, already consumed, is at byte `start_offset`.
fn parse_cell<'a>(records: &mut RecordReader<'a>, start_offset: usize, names: &mut CellNameTable<'a>) -> Result<Cell> {
    let record = records.read_record()?;
    if record.kind != RecordType::STRNAME {
        return Err(record.make_unexpected_error("where a STRNAME record with the cell's name is expected"));
    }
    let mut cell = Cell { name: record.parse_text(), ..Cell::default() };
    loop {
        let record = records.read_record()?;
        match record.kind {
            RecordType::ENDSTR => return Ok(Cell { byte_range: start_offset..records.position(), ..cell }),
            RecordType::STRCLASS | RecordType::PROPATTR | RecordType::PROPVALUE => {}
            _ => element::parse_element(&record, records, &mut cell, names)
                .map_err(|error| add_cell_context(&cell, &error))?,
        }
    }
}

/// Returns `error` with the name of `cell` as its location.
fn add_cell_context(cell: &Cell, error: &Error) -> Error {
    Error::new(error).at(format!("cell `{}`", cell.name.escape_debug()))
}
