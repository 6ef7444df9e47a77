//! Flattens a cell hierarchy into instances of distinct shapes.

use rustc_hash::FxHashMap;

use super::Transform;
use super::edges::simplify_ring;
use super::gds::GdsLayer;
use super::gds::{Cell, Library, Reference};
use super::stroke::stroke_path;
use super::{Point, Rect};
use crate::base::error::{Error, Result, ensure};

/// The maximum coordinate magnitude in nanometres. Within it, products of coordinate differences fit in 64 bits.
pub(crate) const MAX_COORDINATE: i64 = 1_000_000_000;
/// The vertex limit of one layer before the file-size allowance. A cell's vertices count once per distinct transform.
const BASE_VERTEX_LIMIT: usize = 4_000_000;
/// The vertex limit of one layer for any file size.
const MAX_VERTICES: usize = 40_000_000;
/// The limit on the flattened shapes of all checked layers together, before the file-size allowance.
const BASE_SHAPE_LIMIT: usize = 1_000_000;
/// The additional vertices and shapes allowed per byte of the file, so that a few array records cannot cause minutes
/// of work. The compiler's own layouts flatten to less than one shape per byte.
const ALLOWANCE_PER_BYTE: usize = 4;

/// An anticlockwise ring that starts with its smallest point and whose bounding box starts at the origin.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct CanonicalRing {
    pub(crate) points: Vec<Point>,
    /// Whether the ring is the outline of a GDSII path.
    pub(crate) is_from_path: bool,
}

/// A ring's index and the position of its origin.
pub(crate) type RingInstance = (u32, Point);

/// A polygon of a flattened cell, with unrounded coordinates. Its area is where the winding number is not zero.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FlatPolygon {
    pub(crate) layer: GdsLayer,
    pub(crate) points: Vec<[f64; 2]>,
}

impl FlatPolygon {
    /// Returns the intervals of y that the polygon covers at `x`, in ascending order. Neighbouring intervals may touch.
    pub(crate) fn compute_cross_section(&self, x: f64) -> Vec<[f64; 2]> {
        let edges = self.points.iter().zip(self.points.iter().cycle().skip(1));
        let mut crossings: Vec<(f64, i32)> = (edges.filter(|(a, b)| (a[0] < x) != (b[0] < x)))
            .map(|(a, b)| (a[1] + (b[1] - a[1]) * (x - a[0]) / (b[0] - a[0]), if a[0] < x { 1 } else { -1 }))
            .collect();
        crossings.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut winding_number = 0;
        let select_interior = |pair: &[(f64, i32)]| {
            winding_number += pair[0].1;
            (winding_number != 0).then_some([pair[0].0, pair[1].0])
        };
        crossings.windows(2).filter_map(select_interior).collect()
    }
}

/// Returns the polygons and path outlines of the cell at `cell_index` and its descendants, on all layers, in database
/// units. Returns an error if the cell has more than `max_element_count` vertices and placements.
pub(crate) fn flatten_cell(library: &Library, cell_index: usize, max_element_count: usize) -> Result<Vec<FlatPolygon>> {
    let (mut flat_polygons, mut element_count) = (Vec::new(), 0);
    visit_cell_tree(library, cell_index, &Transform::new(false, 1.0, 0.0), &mut |index, transform| {
        let Cell { polygons, paths, references, .. } = &library.cells[index];
        element_count += polygons.iter().map(|polygon| polygon.points.len()).sum::<usize>();
        element_count += paths.iter().map(|path| path.points.len()).sum::<usize>();
        element_count += references.iter().map(Reference::instance_count).sum::<usize>();
        ensure!(
            element_count <= max_element_count,
            "the cell has more than the limit of {max_element_count} vertices and placements"
        );
        flat_polygons.extend(polygons.iter().map(|polygon| FlatPolygon {
            layer: polygon.layer,
            points: polygon.points.iter().map(|point| transform.transform_point(point.to_f64())).collect(),
        }));
        flat_polygons.extend(paths.iter().map(|path| FlatPolygon {
            layer: path.layer,
            points: stroke_path(path).into_iter().map(|point| transform.transform_point(point)).collect(),
        }));
        Ok(true)
    })?;
    Ok(flat_polygons)
}

/// Visits the largest top cell and every cell instance below it, with the cell's index and its transform to chip
/// coordinates in nanometres. `visit` returns whether to descend into that instance's children.
pub(crate) fn visit_placements(
    library: &Library,
    mut visit: impl FnMut(usize, &Transform) -> Result<bool>,
) -> Result<()> {
    visit_cell_tree(library, library.top_cell_indices[0], &Transform::new(false, library.unit_nm, 0.0), &mut visit)
}

/// Returns an error if `layers` would flatten to too many shapes for the size of the file. Flattens nothing.
pub(crate) fn check_shape_limit(library: &Library, layers: &[GdsLayer]) -> Result<()> {
    let shape_count =
        count_flattened_shapes(library, library.top_cell_indices[0], layers, &mut vec![None; library.cells.len()]);
    let limit = BASE_SHAPE_LIMIT + compute_size_allowance(library);
    if shape_count > limit {
        let cause = format!("the checked layers flatten to {shape_count} shapes, over the limit of {limit}");
        return Err(Error::new(format!(
            "{cause}: {BASE_SHAPE_LIMIT}, and {ALLOWANCE_PER_BYTE} for each byte of the file"
        ))
        .hint("check a large array in parts"));
    }
    Ok(())
}

/// Returns the distinct rings of `layer` in the largest top cell, and their sorted, deduplicated instances.
pub(crate) fn flatten_layer(library: &Library, layer: GdsLayer) -> Result<(Vec<CanonicalRing>, Vec<RingInstance>)> {
    let vertex_limit = MAX_VERTICES.min(BASE_VERTEX_LIMIT + compute_size_allowance(library));
    let (mut interner, mut instances) = (RingInterner { vertex_limit, ..RingInterner::default() }, Vec::new());
    let mut cell_cache: FxHashMap<_, (Vec<RingInstance>, Rect)> = FxHashMap::default();
    let mut shape_counts = vec![None; library.cells.len()];
    visit_placements(library, |cell_index, transform| {
        if count_flattened_shapes(library, cell_index, &[layer], &mut shape_counts) == 0 {
            return Ok(false);
        }
        let cell = &library.cells[cell_index];
        let integer_offset = transform.offset.map(f64::floor);
        let local_transform = Transform {
            matrix: transform.matrix,
            offset: [transform.offset[0] - integer_offset[0], transform.offset[1] - integer_offset[1]],
        };
        let key = (cell_index, local_transform.matrix.map(f64::to_bits), local_transform.offset.map(f64::to_bits));
        let (cell_instances, bounds) = match cell_cache.entry(key) {
            std::collections::hash_map::Entry::Occupied(entry) => entry.into_mut(),
            std::collections::hash_map::Entry::Vacant(entry) => {
                entry.insert(interner.intern_cell(cell, layer, &local_transform)?)
            }
        };
        if !cell_instances.is_empty() {
            let origin = round_chip_point(integer_offset, cell)?;
            for corner in [bounds.min, bounds.max] {
                round_chip_point((origin + corner).to_f64(), cell)?;
            }
            instances.extend(cell_instances.iter().map(|&(ring_index, offset)| (ring_index, origin + offset)));
        }
        Ok(true)
    })?;
    let mut indexed_rings: Vec<_> = interner.ring_indices.into_iter().collect();
    indexed_rings.sort_unstable_by_key(|&(_, ring_index)| ring_index);
    instances.sort_unstable();
    instances.dedup();
    Ok((indexed_rings.into_iter().map(|(ring, _)| ring).collect(), instances))
}

/// Visits the cell at `cell_index` and, if `visit` returns true, its child instances recursively.
pub(crate) fn visit_cell_tree(
    library: &Library,
    cell_index: usize,
    transform: &Transform,
    visit: &mut impl FnMut(usize, &Transform) -> Result<bool>,
) -> Result<()> {
    if visit(cell_index, transform)? {
        for reference in &library.cells[cell_index].references {
            reference.iter_transforms().try_for_each(|child_transform| {
                visit_cell_tree(library, reference.cell_index, &transform.compose_after(&child_transform), visit)
            })?;
        }
    }
    Ok(())
}

/// Returns the number of additional vertices or shapes that the file's size allows.
fn compute_size_allowance(library: &Library) -> usize {
    ALLOWANCE_PER_BYTE.saturating_mul(library.cells.last().map_or(0, |cell| cell.byte_range.end))
}

/// Returns the number of shapes on `layers` in the flattened cell. `shape_counts` memoises the result for each cell.
fn count_flattened_shapes(
    library: &Library,
    cell_index: usize,
    layers: &[GdsLayer],
    shape_counts: &mut [Option<usize>],
) -> usize {
    shape_counts[cell_index].unwrap_or_else(|| {
        let Cell { polygons, paths, references, .. } = &library.cells[cell_index];
        let shape_layers = polygons.iter().map(|polygon| polygon.layer).chain(paths.iter().map(|path| path.layer));
        let child_counts = references.iter().map(|reference| {
            reference.instance_count() * count_flattened_shapes(library, reference.cell_index, layers, shape_counts)
        });
        let shape_count = shape_layers.filter(|layer| layers.contains(layer)).count() + child_counts.sum::<usize>();
        *shape_counts[cell_index].insert(shape_count)
    })
}

/// Rounds `point` to nanometres. Returns an error that names `cell` if a coordinate exceeds [`MAX_COORDINATE`].
fn round_chip_point(point: [f64; 2], cell: &Cell) -> Result<Point> {
    if point.iter().all(|coordinate| coordinate.abs() <= MAX_COORDINATE as f64) {
        return Ok(Point::from_rounded(point));
    }
    Err(Error::new("a shape lies more than 1 m from the origin").at(format!("cell `{}`", cell.name.escape_debug())))
}

/// Assigns an index to each distinct ring.
#[derive(Default)]
struct RingInterner {
    ring_indices: FxHashMap<CanonicalRing, u32>,
    vertex_count: usize,
    vertex_limit: usize,
}

impl RingInterner {
    /// Interns the transformed polygons and paths of `cell` on `layer`, without those of its children.
    /// Returns their instances and bounding box.
    fn intern_cell(
        &mut self,
        cell: &Cell,
        layer: GdsLayer,
        transform: &Transform,
    ) -> Result<(Vec<RingInstance>, Rect)> {
        let (mut instances, mut bounds) = (Vec::new(), Rect::EMPTY);
        let transform_point = |point| round_chip_point(transform.transform_point(point), cell);
        let polygons = (cell.polygons.iter().filter(|polygon| polygon.layer == layer))
            .map(|polygon| (polygon.points.iter().map(|point| transform_point(point.to_f64())).collect(), false));
        let paths = (cell.paths.iter().filter(|path| path.layer == layer))
            .map(|path| (stroke_path(path).into_iter().map(transform_point).collect::<Result<Vec<_>>>(), true));
        for (points, is_from_path) in polygons.chain(paths) {
            let mut points = points?;
            self.vertex_count += points.len();
            let limit = self.vertex_limit;
            ensure!(
                self.vertex_count <= limit,
                "layer {layer} has more distinct vertices than this file's limit of {limit}"
            );
            simplify_ring(&mut points);
            if points.len() >= 3 {
                let ring_bounds = canonicalise_ring(&mut points);
                let next_index = self.ring_indices.len() as u32;
                instances.push((
                    *self.ring_indices.entry(CanonicalRing { points, is_from_path }).or_insert(next_index),
                    ring_bounds.min,
                ));
                bounds = bounds.union(ring_bounds);
            }
        }
        Ok((instances, bounds))
    }
}

/// Converts `points` to the form of a [`CanonicalRing`], and returns their original bounding box.
fn canonicalise_ring(points: &mut [Point]) -> Rect {
    let bounds = Rect::from_points(points.iter().copied());
    points.iter_mut().for_each(|point| *point = *point - bounds.min);
    let twice_signed_area: i128 =
        points.iter().zip(points.iter().cycle().skip(1)).map(|(a, &b)| i128::from(a.cross(b))).sum();
    if twice_signed_area < 0 {
        points.reverse();
    }
    let min_index = (0..points.len()).min_by_key(|&index| points[index]).unwrap_or_default();
    points.rotate_left(min_index);
    bounds
}

#[cfg(test)]
mod tests {
    use gds21::{GdsPath, GdsPoint};

    use super::super::gds::tests::{build_array_reference, encode_cells};
    use super::*;

    #[test]
    fn flattened_cell_includes_path_extensions_of_each_instance() {
        let xy = GdsPoint::vec(&[(0, 0), (100, 0)]);
        let path = GdsPath { layer: 1, xy, width: Some(20), path_type: Some(2), ..Default::default() };
        let bytes =
            encode_cells(vec![("top", vec![build_array_reference("leaf", 1, 2, 50)]), ("leaf", vec![path.into()])]);
        let library = Library::from_bytes(&bytes).unwrap();
        let polygons = flatten_cell(&library, 0, 6).unwrap();
        let intervals: Vec<_> = polygons.iter().flat_map(|polygon| polygon.compute_cross_section(105.0)).collect();
        assert_eq!(intervals, [[-10.0, 10.0], [40.0, 60.0]]);
        assert!(flatten_cell(&library, 0, 5).is_err());
    }
}
