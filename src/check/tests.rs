use proptest::prelude::*;

use crate::geometry::gds::GdsLayer;
use crate::geometry::gds::Library;
use crate::geometry::gds::tests::{build_array_reference, build_polygon, build_rectangle, encode_cells};
use crate::geometry::{LayerRegion, Point, Rect, WindowCoverage};
use crate::spec::ChipProcess;

const GRID_SIDE: i32 = 24;

fn load_process() -> ChipProcess {
    serde_yaml::from_str(include_str!("../../specs/siepic-ebeam.yaml")).unwrap()
}

fn generate_boxes() -> impl Strategy<Value = Vec<[i32; 4]>> {
    let corners = (0..GRID_SIDE - 8, 0..GRID_SIDE - 8, 1..8, 1..8)
        .prop_map(|(x, y, width, height)| [x, y, x + width, y + height]);
    prop::collection::vec(corners, 1..12)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn merged_boxes_have_the_area_and_nets_of_their_pixels(boxes in generate_boxes()) {
        let bytes = encode_cells(vec![("top", boxes.iter().map(|&sides| build_rectangle(1, sides)).collect())]);
        let region = LayerRegion::from_layer(&Library::from_bytes(&bytes).unwrap(), GdsLayer { number: 1, datatype: 0 }).unwrap();
        let bounds = Rect::from_points([Point::default(), Point::new(GRID_SIDE.into(), GRID_SIDE.into())]);
        let coverage = WindowCoverage::new(&region, bounds, Point::new(1, 1)).unwrap();
        for (pixel, &area) in (0..).zip(&coverage.areas) {
            let (x, y) = (pixel % GRID_SIDE, pixel / GRID_SIDE);
            let is_inside = boxes.iter().any(|&[left, bottom, right, top]| (left..right).contains(&x) && (bottom..top).contains(&y));
            prop_assert_eq!(area, f64::from(is_inside));
        }
        let mut components = petgraph::unionfind::UnionFind::new(boxes.len());
        let is_touching = |a: [i32; 4], b: [i32; 4]| a[0] <= b[2] && b[0] <= a[2] && a[1] <= b[3] && b[1] <= a[3];
        let list_pairs = || (0..boxes.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        list_pairs().filter(|&(a, b)| is_touching(boxes[a], boxes[b])).for_each(|(a, b)| _ = components.union(a, b));
        let find_net = |index: usize| region.find_net_at(Point::new(boxes[index][0].into(), boxes[index][1].into())).unwrap();
        prop_assert!(list_pairs().all(|(a, b)| components.equiv(a, b) == (find_net(a) == find_net(b))));
    }

    #[test]
    fn corrupted_gdsii_returns_rules_or_an_error(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let leaf = vec![build_polygon(12, &[(0, 0), (9000, 100), (4000, 7000)]), build_rectangle(11, [0, 0, 4000, 9000])];
        let mut bytes = encode_cells(vec![("top", vec![build_array_reference("leaf", 2, 3, 7000), build_rectangle(99, [0, 0, 9999, 9999])]), ("leaf", leaf)]);
        edits.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
        match Library::from_bytes(&bytes).and_then(|library| super::check_gdsii(library, &load_process())) {
            Ok(rules) => prop_assert!(rules.iter().flat_map(|rule| &rule.violations).all(|violation| violation.x_um.is_some_and(f64::is_finite))),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}
