//! Validates the cell hierarchy: every reference resolves, there is no cycle, and the flattened size is bounded.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{CONTEXT_CELL, Cell, add_cell_context};
use crate::base::error::{Error, Result, ensure};

/// The maximum nesting depth of cells.
pub(crate) const MAX_DEPTH: usize = 256;
/// The maximum number of shapes and placements in the flattened layout.
pub(crate) const MAX_ELEMENTS: u64 = 20_000_000;

/// Converts the cell index of each reference from an index into `names` to an index into `cells`.
pub(super) fn resolve_references(cells: &mut [Cell], names: &[String]) -> Result<()> {
    let mut indices_by_name = HashMap::new();
    for (index, cell) in cells.iter().enumerate() {
        ensure!(
            indices_by_name.insert(&cell.name, index).is_none(),
            "two cells are named `{}`",
            cell.name.escape_debug()
        );
    }
    let cell_indices: Vec<_> = names.iter().map(|name| indices_by_name.get(name).copied()).collect();
    for cell in cells {
        if let Some(unresolved) = cell.references.iter().find(|reference| cell_indices[reference.cell_index].is_none())
        {
            let name = names[unresolved.cell_index].escape_debug();
            return Err(add_cell_context(
                cell,
                &Error::new(format!("a reference names `{name}`, which the file does not define")),
            ));
        }
        cell.references
            .iter_mut()
            .for_each(|reference| reference.cell_index = cell_indices[reference.cell_index].unwrap_or_default());
    }
    Ok(())
}

/// Returns the indices of the cells that no cell references, by descending flattened size.
/// Returns an error if the hierarchy has a cycle, or exceeds [`MAX_DEPTH`] or [`MAX_ELEMENTS`].
pub(super) fn find_top_cells(cells: &[Cell]) -> Result<Vec<usize>> {
    let mut states = vec![VisitState::Unvisited; cells.len()];
    let mut is_referenced: Vec<_> = cells.iter().map(|cell| cell.name == CONTEXT_CELL).collect();
    let mut top_cells = Vec::new();
    for cell in cells.iter().filter(|cell| cell.name != CONTEXT_CELL) {
        cell.references.iter().for_each(|reference| is_referenced[reference.cell_index] = true);
    }
    for (index, is_referenced) in is_referenced.into_iter().enumerate() {
        let (element_count, _) = measure_hierarchy(cells, index, 0, &mut states)?;
        top_cells.extend((!is_referenced).then_some((Reverse(element_count), index)));
    }
    ensure!(!top_cells.is_empty(), "the file has no cell");
    top_cells.sort_unstable();
    Ok(top_cells.into_iter().map(|(_, index)| index).collect())
}

/// The state of a cell in the depth-first search of [`measure_hierarchy`].
#[derive(Clone, Copy)]
enum VisitState {
    Unvisited,
    InProgress,
    /// The flattened element count, and the number of levels below the cell.
    Measured(u64, usize),
}

/// Returns the flattened element count of the cell at `index`, and the number of hierarchy levels below it.
/// `depth` is the number of levels above it in this search, and `states` memoises the result for each cell.
fn measure_hierarchy(cells: &[Cell], index: usize, depth: usize, states: &mut [VisitState]) -> Result<(u64, usize)> {
    let cell = &cells[index];
    let make_error = |cause: String| Err(add_cell_context(cell, &Error::new(cause)));
    let make_depth_error = || make_error(format!("cells are nested more than {MAX_DEPTH} deep"));
    match std::mem::replace(&mut states[index], VisitState::InProgress) {
        VisitState::Measured(element_count, height) => {
            states[index] = VisitState::Measured(element_count, height);
            return Ok((element_count, height));
        }
        VisitState::InProgress => return make_error("the cell contains itself".into()),
        VisitState::Unvisited if depth > MAX_DEPTH => return make_depth_error(),
        VisitState::Unvisited => {}
    }
    let (mut element_count, mut height) = ((cell.polygons.len() + cell.paths.len()) as u64, 0);
    for reference in &cell.references {
        let (child_element_count, child_height) = measure_hierarchy(cells, reference.cell_index, depth + 1, states)?;
        let [column_count, row_count] = reference.counts.map(u64::from);
        element_count = element_count.saturating_add(column_count * row_count * (child_element_count + 1));
        height = height.max(child_height + 1);
    }
    if height > MAX_DEPTH {
        return make_depth_error();
    }
    if element_count > MAX_ELEMENTS {
        return make_error(format!(
            "the cell flattens to {element_count} shapes and placements, over the limit of {MAX_ELEMENTS}"
        ));
    }
    states[index] = VisitState::Measured(element_count, height);
    Ok((element_count, height))
}
