use super::extrude::{Band, HeightRun, extrude_bands};
use super::shapes::PlateShapes;
use super::solid::Solid;
use super::{stl, three_mf};
use crate::base::atomic;
use crate::ir::diffractive::Seams;
use crate::spec::Process;
use crate::spec::grid::Grid;
use crate::spec::mask_process::FabricationMethod;
use crate::spec::optical_setup::{InputPlane, OpticalSetup};
use crate::spec::readout::Readout;

/// Extrudes `heights` as pixels of 1 mm, without a frame. A height of zero is a hole.
fn build_relief(grid: Grid, heights: &[f32]) -> Solid {
    let build_band = |(y, row): (i64, &[f32])| {
        let runs = (0..).zip(row).map(|(x, &height)| HeightRun { left: 400 * x, right: 400 * (x + 1), height });
        Band { bottom: 400 * y, top: 400 * (y + 1), runs: runs.filter(|run| run.height > 0.0).collect() }
    };
    extrude_bands((0..).zip(heights.chunks(grid.columns).rev()).map(build_band), 1.0 / 400.0)
}

fn measure_thickness(solids: &[Solid], grid: Grid, pitch: f64) -> Vec<f32> {
    let mut heights = vec![0.0; grid.pixel_count()];
    solids.iter().for_each(|solid| solid.add_thickness(grid, pitch, &mut heights).unwrap());
    heights
}

/// Writes `solid` as STL and as 3MF, and returns the meshes that are read back.
fn round_trip_solid(solid: &Solid) -> [Solid; 2] {
    let directory = tempfile::tempdir().unwrap();
    let [stl_path, three_mf_path] = ["plate.stl", "plate.3mf"].map(|name| directory.path().join(name));
    atomic::write_staged_file(&stl_path, |writer| stl::write_mesh(writer, solid)).unwrap();
    atomic::write_staged_file(&three_mf_path, |writer| three_mf::write_mesh(writer, solid)).unwrap();
    [stl::read_mesh(&stl_path).unwrap(), three_mf::read_mesh(&three_mf_path).unwrap()]
}

#[test]
fn stl_reader_merges_vertices_across_chunks() {
    let (grid, mut rng) = (Grid::from([100, 120]), fastrand::Rng::with_seed(1));
    let heights = Vec::from_iter((0..grid.pixel_count()).map(|_| f32::from(rng.u8(1..64)) / 16.0));
    let relief = build_relief(grid, &heights);
    let [reloaded_solid, _] = round_trip_solid(&relief);
    assert!(reloaded_solid.triangles.len() > 1 << 16);
    assert_eq!((reloaded_solid.find_defect(), reloaded_solid.vertices.len()), (None, relief.vertices.len()));
    assert!(
        reloaded_solid
            .triangles
            .iter()
            .zip(&relief.triangles)
            .all(|(a, b)| reloaded_solid.get_corners(a) == relief.get_corners(b))
    );
}

#[test]
fn round_trip_preserves_closed_meshes_and_heights() {
    let cases: [([usize; 2], &[f32]); 4] = [
        ([2, 2], &[1.0, 2.0, 2.0, 1.0]),
        ([3, 3], &[1.0, 1.0, 1.0, 1.0, 3.0, 1.0, 1.0, 1.0, 1.0]),
        ([1, 1], &[0.5]),
        ([3, 3], &[1.0, 2.0, 1.0, 3.0, 0.0, 1.0, 1.0, 1.0, 2.0]),
    ];
    for (grid, heights) in cases {
        for solid in round_trip_solid(&build_relief(grid.into(), heights)) {
            assert_eq!(solid.find_defect(), None);
            assert_eq!(measure_thickness(&[solid], grid.into(), 1.0), heights);
        }
    }
}

#[test]
fn random_reliefs_with_holes_are_closed() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let grid = Grid { rows: rng.usize(1..8), columns: rng.usize(1..8) };
        let heights: Vec<f32> =
            (0..grid.pixel_count()).map(|pixel| f32::from(rng.u8(u8::from(pixel == 0)..4))).collect();
        let solid = build_relief(grid, &heights);
        assert!(solid.find_defect().is_none_or(|(cause, _)| cause.contains("more than one body")), "{heights:?}");
        assert_eq!(measure_thickness(&[solid], grid, 1.0), heights);
    }
}

#[test]
fn each_mesh_defect_is_reported_with_its_cause() {
    type Corruption = fn(&mut Vec<[u32; 3]>);
    let cases: [(&str, Corruption); 4] = [
        ("a hole", |triangles| _ = triangles.pop()),
        ("opposite ways", |triangles| triangles[0].reverse()),
        ("more than two", |triangles| triangles.push(triangles[0])),
        ("inside out", |triangles| triangles.iter_mut().for_each(|triangle| triangle.reverse())),
    ];
    for (cause, corrupt_mesh) in cases {
        let mut solid = build_relief([1, 2].into(), &[1.0, 2.0]);
        corrupt_mesh(&mut solid.triangles);
        assert!(solid.find_defect().unwrap().0.contains(cause), "{cause}");
    }
    assert!(build_relief([1, 3].into(), &[1.0, 0.0, 1.0]).find_defect().unwrap().0.contains("more than one body"));
}

#[test]
fn framed_tiles_are_closed_and_sum_to_the_plate_heights() {
    let process = Process::load("polyjet-thz", "".as_ref()).unwrap().into_mask_process().unwrap();
    let FabricationMethod::Print(print) = process.method() else { panic!() };
    let mut rng = fastrand::Rng::with_seed(2);
    let cuts = [(vec![], vec![]), (vec![20], vec![]), (vec![12, 26], vec![9, 30])];
    for (grid, (rows, columns)) in [[1, 1], [40, 3], [41, 47]].map(Grid::from).into_iter().zip(cuts) {
        let (input, readout) =
            (InputPlane { size: grid, resize: <_>::default(), encoding: <_>::default() }, Readout::default());
        let [wavelength, pitch] = ["0.75 mm", "0.4 mm"].map(|text| text.parse().unwrap());
        let setup = OpticalSetup { wavelength, pitch, grid, gaps: Vec::new(), input, readout };
        let (seams, height_levels) =
            (Seams { rows, columns, key: 2 }, process.build_uniform_levels(wavelength, None).unwrap());
        let heights: Vec<f32> = (0..grid.pixel_count()).map(|_| 0.5 + f32::from(rng.u8(..4)) / 4.0).collect();
        let shapes = PlateShapes::new(&setup, print, &height_levels, &seams);
        let tiles: Vec<_> = seams
            .tile_grid()
            .iter_positions()
            .map(|tile| shapes.build_tile(tile, super::Plane::Layer(9), |pixel| heights[pixel]))
            .collect();
        assert!(
            tiles
                .iter()
                .chain([&shapes.build_post(pitch)])
                .all(|tile| round_trip_solid(tile)[0].find_defect().is_none()),
            "{grid}"
        );
        assert_eq!(measure_thickness(&tiles, grid, 0.4), heights);
    }
}
