//! Tests of the GDSII reader, and builders of test files.

use gds21::{GdsArrayRef, GdsBoundary, GdsElement, GdsLibrary, GdsPoint, GdsStrans, GdsStruct, GdsStructRef};

use super::*;
use crate::geometry::Point;

/// Encodes `cells`, each a name and its elements, as a GDSII file with gds21.
pub(crate) fn encode_cells(cells: Vec<(&str, Vec<GdsElement>)>) -> Vec<u8> {
    let mut library = GdsLibrary::new("test");
    library.structs = cells.into_iter().map(|(name, elems)| GdsStruct { elems, ..GdsStruct::new(name) }).collect();
    let mut bytes = Vec::new();
    library.write(&mut bytes).unwrap();
    bytes
}

/// Builds a closed BOUNDARY element through `points`.
pub(crate) fn build_polygon(layer: i16, points: &[(i32, i32)]) -> GdsElement {
    let xy = GdsPoint::vec(&[points, &points[..1]].concat());
    GdsBoundary { layer, xy, ..Default::default() }.into()
}

/// Builds a rectangular BOUNDARY element.
pub(crate) fn build_rectangle(layer: i16, [left, bottom, right, top]: [i32; 4]) -> GdsElement {
    build_polygon(layer, &[(left, bottom), (right, bottom), (right, top), (left, top)])
}

/// Builds an AREF element at the origin that references the cell `name`, with `pitch` along both axes.
pub(crate) fn build_array_reference(name: &str, column_count: i16, row_count: i16, pitch: i32) -> GdsElement {
    let xy = [(0, 0), (pitch * i32::from(column_count), 0), (0, pitch * i32::from(row_count))]
        .map(|(x, y)| GdsPoint::new(x, y));
    GdsArrayRef { name: name.into(), xy, cols: column_count, rows: row_count, ..Default::default() }.into()
}

#[test]
fn reference_applies_mirror_before_rotation() {
    let strans = Some(GdsStrans { reflected: true, angle: Some(90.0), ..Default::default() });
    let reference = GdsStructRef { name: "leaf".into(), xy: GdsPoint::new(100, -7), strans, ..Default::default() };
    let bytes = encode_cells(vec![
        ("top", vec![reference.into(), build_array_reference("leaf", 3, 2, 10)]),
        ("leaf", vec![build_rectangle(1, [0; 4])]),
    ]);
    let library = Library::from_bytes(&bytes).unwrap();
    assert_eq!(
        (library.unit_nm, &library.top_cell_indices[..], library.collect_subtree(0)),
        (1.0, &[0][..], vec![0, 1])
    );
    let transform_probe = |index: usize| {
        library.cells[0].references[index].iter_transforms().map(|transform| transform.transform_point([2.0, 1.0]))
    };
    assert_eq!(transform_probe(0).collect::<Vec<_>>(), [[101.0, -5.0]]);
    assert_eq!((transform_probe(1).count(), transform_probe(1).last()), (6, Some([22.0, 11.0])));
}

#[test]
fn cell_copied_by_byte_range_has_equal_polygons() {
    let source = encode_cells(vec![("other", vec![]), ("leaf", vec![build_rectangle(1, [-5, -9, 4, 2])])]);
    let leaf = Library::from_bytes(&source).unwrap().cells.remove(1);
    let mut target = encode_cells(vec![("top", vec![build_array_reference("leaf", 1, 1, 0)])]);
    target.splice(target.len() - 4..target.len() - 4, source[leaf.byte_range].iter().copied());
    assert_eq!(Library::from_bytes(&target).unwrap().cells[1].polygons, leaf.polygons);
    assert_eq!(leaf.polygons[0].points, [(-5, -9), (4, -9), (4, 2), (-5, 2)].map(|(x, y)| Point::new(x, y)));
}

#[test]
fn invalid_hierarchy_is_rejected_with_cause() {
    let names: Vec<_> = (0..2000).map(|level| format!("c{level}")).collect();
    let build_chain = |level_count: usize, array_size| {
        let parent_cells = names[..level_count]
            .windows(2)
            .map(|pair| (&pair[0][..], vec![build_array_reference(&pair[1], array_size, array_size, 1)]));
        parent_cells.chain([(&names[level_count - 1][..], vec![])]).collect::<Vec<_>>()
    };
    for (cells, expected_cause) in [
        (
            vec![("a", vec![build_array_reference("b", 1, 1, 0)]), ("b", vec![build_array_reference("a", 1, 1, 0)])],
            "contains itself",
        ),
        (vec![("a", vec![build_array_reference("b", 1, 1, 0)])], "does not define"),
        (vec![("a", vec![]), ("a", vec![])], "two cells"),
        (vec![("a", vec![build_array_reference("b", 0, 1, 0)]), ("b", vec![])], "a column and a row"),
        (vec![], "no cell"),
        (build_chain(40, 30000), "over the limit"),
        (build_chain(2000, 1), "nested"),
        (build_chain(2000, 1).into_iter().rev().collect(), "nested"),
    ] {
        let error = Library::from_bytes(&encode_cells(cells)).unwrap_err().to_string();
        assert!(error.contains(expected_cause), "{error}");
    }
}

#[test]
fn file_truncated_at_any_offset_is_rejected() {
    let bytes = encode_cells(vec![("top", vec![build_rectangle(1, [0, 0, 5, 5])])]);
    assert!((0..bytes.len()).all(|end| Library::from_bytes(&bytes[..end]).is_err()));
    assert!(Library::from_bytes(&[&bytes[..], &[0; 100]].concat()).is_ok());
}
