//! Checks foundry rules on a file's cells before merging: names, layers, vertex counts, grid and placements.

use std::collections::{BTreeMap, BTreeSet};

use super::{RuleResult, create_violation};
use crate::base::error::{Result, Violation};
use crate::geometry::gds::GdsLayer;
use crate::geometry::gds::{Cell, Library};
use crate::geometry::{Point, Transform, visit_placements};
use crate::spec::ChipProcess;

const TEXT_ONLY_LAYER_RULE: &str = "text-only-layer";

/// A location in cell coordinates, and a description of the violation there.
type CellViolation = (Point, String);
type CellCheck = fn(&Cell, &Library, &ChipProcess) -> Vec<CellViolation>;

/// Checks every cell that the top cell uses. A violation is reported once, at the cell's first placement.
pub(crate) fn check_cell_structure(library: &Library, process: &ChipProcess) -> Result<Vec<RuleResult>> {
    let mut first_placements: Vec<Option<Transform>> = vec![None; library.cells.len()];
    visit_placements(library, |cell, transform| {
        let is_first_visit = first_placements[cell].is_none();
        first_placements[cell].get_or_insert(*transform);
        Ok(is_first_visit)
    })?;
    let checks: [(&str, CellCheck); 5] = [
        ("cell-name", check_cell_name),
        ("layer", check_listed_layers),
        ("vertices", check_vertex_counts),
        ("grid", check_grid),
        ("placement", check_placements),
    ];
    let run_check = |(rule, check_cell): (&str, CellCheck)| {
        let placed_cells =
            library.cells.iter().zip(&first_placements).filter_map(|(cell, transform)| Some((cell, (*transform)?)));
        let violations = placed_cells.flat_map(|(cell, transform)| {
            check_cell(cell, library, process).into_iter().map(move |(location, description)| {
                create_violation(
                    rule,
                    Point::from_rounded(transform.transform_point(location.to_f64())),
                    format!("cell `{}` {description}", cell.name.escape_debug()),
                )
            })
        });
        RuleResult { name: rule.to_owned(), violations: violations.collect() }
    };
    let text_rule = (process.rules.forbid_text_only_layers).then(|| RuleResult {
        name: TEXT_ONLY_LAYER_RULE.into(),
        violations: find_text_only_layers(library, &first_placements),
    });
    Ok([RuleResult { name: "top-cell".into(), violations: check_top_cells(library, process) }]
        .into_iter()
        .chain(checks.map(run_check))
        .chain(text_rule)
        .collect())
}

/// `placements` has the first placement of each cell that the top cell uses.
fn find_text_only_layers(library: &Library, placements: &[Option<Transform>]) -> Vec<Violation> {
    let (mut text_positions, mut shape_layers) = (BTreeMap::new(), BTreeSet::new());
    for (cell, placement) in library.cells.iter().zip(placements) {
        let Some(placement) = placement else { continue };
        text_positions
            .extend(cell.texts.iter().map(|text| (text.layer, placement.transform_point(text.position.to_f64()))));
        shape_layers
            .extend(cell.polygons.iter().map(|shape| shape.layer).chain(cell.paths.iter().map(|shape| shape.layer)));
    }
    let text_only = text_positions.into_iter().filter(|(layer, _)| !shape_layers.contains(layer));
    text_only
        .map(|(layer, location)| {
            create_violation(
                TEXT_ONLY_LAYER_RULE,
                Point::from_rounded(location),
                format!("layer {layer} has text but no shape"),
            )
        })
        .collect()
}

/// Returns the layers that have shapes but that `process` does not list.
pub(crate) fn find_unlisted_layers(library: &Library, process: &ChipProcess) -> Vec<GdsLayer> {
    let polygon_layers = library.cells.iter().flat_map(|cell| &cell.polygons).map(|polygon| polygon.layer);
    let paths = library.cells.iter().flat_map(|cell| &cell.paths).map(|path| path.layer);
    let mut used_layers: BTreeSet<_> = polygon_layers.chain(paths).collect();
    process.layers.iter().for_each(|(_, layer)| _ = used_layers.remove(&layer.gds));
    used_layers.into_iter().collect()
}

/// Checks that there is exactly one top cell, and that its name matches `outline.top_cell`.
fn check_top_cells(library: &Library, process: &ChipProcess) -> Vec<Violation> {
    let escape_name = |cell_index: usize| library.cells[cell_index].name.escape_debug();
    let describe_extra_top = |&cell_index: &usize| {
        format!(
            "`{}` is a second top cell, and only `{}` was checked",
            escape_name(cell_index),
            escape_name(library.top_cell_indices[0])
        )
    };
    let expected_name =
        process.outline.top_cell.iter().filter(|expected_name| **expected_name != library.top_cell().name);
    let name_violation = expected_name.map(|expected_name| {
        format!(
            "the top cell is `{}`, where `outline.top_cell` is `{expected_name}`",
            escape_name(library.top_cell_indices[0])
        )
    });
    library.top_cell_indices[1..]
        .iter()
        .map(describe_extra_top)
        .chain(name_violation)
        .map(|text| create_violation("top-cell", Point::default(), text))
        .collect()
}

fn check_cell_name(cell: &Cell, _: &Library, process: &ChipProcess) -> Vec<CellViolation> {
    let limit = process.rules.max_name_length;
    let has_valid_characters = cell.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$?".contains(&byte));
    if has_valid_characters && (1..=limit).contains(&cell.name.len()) {
        return Vec::new();
    }
    vec![(Point::default(), format!("needs a name of 1 to {limit} letters, digits, _, $ or ?"))]
}

fn check_listed_layers(cell: &Cell, _: &Library, process: &ChipProcess) -> Vec<CellViolation> {
    if !process.rules.only_listed_layers {
        return Vec::new();
    }
    let polygons = cell.polygons.iter().map(|polygon| (polygon.layer, polygon.points[0]));
    let paths = cell.paths.iter().map(|path| (path.layer, path.points[0]));
    let texts = cell.texts.iter().map(|text| (text.layer, text.position));
    let mut used_layers: BTreeMap<_, _> = texts.chain(paths).chain(polygons).collect();
    process.layers.iter().for_each(|(_, layer)| _ = used_layers.remove(&layer.gds));
    used_layers
        .into_iter()
        .map(|(layer, location)| (location, format!("draws on layer {layer}, which the process lacks")))
        .collect()
}

fn check_vertex_counts(cell: &Cell, _: &Library, process: &ChipProcess) -> Vec<CellViolation> {
    let limit = process.rules.max_vertices;
    let oversized_shapes = iter_shape_vertices(cell).filter(|points| points.len() > limit);
    oversized_shapes
        .map(|points| (points[0], format!("has a shape of {} vertices, more than {limit}", points.len())))
        .collect()
}

/// Reports the first off-grid vertex and the first off-grid cell reference.
fn check_grid(cell: &Cell, library: &Library, process: &ChipProcess) -> Vec<CellViolation> {
    let (grid, grid_steps_per_unit) = (process.rules.grid, library.unit_nm / process.rules.grid.nm() as f64);
    let is_off_grid = |units: f64| (units * grid_steps_per_unit - (units * grid_steps_per_unit).round()).abs() > 1e-5;
    let mut points = iter_shape_vertices(cell).flatten().copied();
    let off_grid_vertex =
        is_off_grid(1.0).then(|| points.find(|point| point.to_f64().into_iter().any(is_off_grid))).flatten();
    let find_off_grid_path =
        || cell.paths.iter().find(|path| is_off_grid(path.width as f64 / 2.0)).map(|path| path.points[0]);
    let off_grid_vertex = off_grid_vertex.or_else(find_off_grid_path);
    let off_grid_reference = cell.references.iter().find(|reference| {
        let steps = reference.spans.iter().zip(reference.counts);
        let steps = steps.flat_map(|(span, count)| span.to_f64().map(|length| length / f64::from(count)));
        steps.chain(reference.origin.to_f64()).any(is_off_grid)
    });
    let off_grid_vertex = off_grid_vertex.map(|location| (location, format!("has a vertex off the {grid} grid")));
    off_grid_vertex
        .into_iter()
        .chain(off_grid_reference.map(|reference| (reference.origin, format!("places a cell off the {grid} grid"))))
        .collect()
}

/// Reports references that are magnified, or rotated by other than a multiple of 90 degrees.
fn check_placements(cell: &Cell, library: &Library, _: &ChipProcess) -> Vec<CellViolation> {
    let invalid_references = cell
        .references
        .iter()
        .filter(|reference| (reference.magnification - 1.0).abs() > 1e-9 || reference.rotation_degrees % 90.0 != 0.0);
    invalid_references
        .map(|reference| {
            let (name, magnification, degrees) = (
                library.cells[reference.cell_index].name.escape_debug(),
                reference.magnification,
                reference.rotation_degrees,
            );
            (
                reference.origin,
                format!(
                    "places `{name}` at {degrees}° and a magnification of {magnification}, which rounds its vertices"
                ),
            )
        })
        .collect()
}

fn iter_shape_vertices(cell: &Cell) -> impl Iterator<Item = &[Point]> {
    cell.polygons.iter().map(|polygon| &polygon.points[..]).chain(cell.paths.iter().map(|path| &path.points[..]))
}
