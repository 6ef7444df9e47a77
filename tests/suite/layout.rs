//! `compile` exits with 0 only if the layout passes the design rules and its extracted circuit matches the netlist.

use std::collections::HashSet;
use std::fs;

use gds21::{GdsBoundary, GdsLibrary, GdsPath, GdsPoint, GdsStruct};

use crate::harness::TestDirectory;

#[test]
fn layout_passes_rules_with_other_device_dimensions() {
    let directory = TestDirectory::with_layer(3, 3);
    let mut layouts = HashSet::new();
    for overrides in [
        "heater: {length: 800 µm}",
        "heater: {length: 30 µm, spacing: 30 µm}",
        "heater: {spacing: 250 µm}\nwire: {width: 25 µm}",
        "pad: {size: 50 µm, pitch: 90 µm}\ngrating: {taper: 10 µm, clearance: 0 µm}",
        "waveguide: {radius: 30 µm}\ngrating: {pitch: 500 µm}\ncoupler: {length: 120 µm}",
        "rules: {max_vertices: 16}\noutline: {margin: 0 µm}",
    ] {
        directory.write_file("fab.yaml", format!("extends: siepic-ebeam\n{overrides}"));
        let summary =
            directory.run_json_command("compile model.onnx --fab fab.yaml --rounding nearest --out design", 0);
        assert!(summary["measures"]["path_mismatch_um"].as_f64().unwrap() < 0.1, "{overrides}: {summary}");
        assert_eq!(directory.run_json_command("check design", 0)["violations"], serde_json::json!([]), "{overrides}");
        let layout = fs::read(directory.path("design/chip.gds")).unwrap();
        assert!(layouts.insert(layout), "the layout ignores {overrides}");
    }
}

#[test]
fn every_heater_has_a_unique_pad_and_channel() {
    let directory = TestDirectory::with_layer(4, 6);
    directory.run_command("compile model.onnx --tile 2 --mapping unrolled --out design", 0);
    let pads = directory.read_file("design/pads.csv");
    let driven_pads: Vec<Vec<&str>> =
        pads.lines().skip(1).map(|row| row.split(',').collect()).filter(|row: &Vec<_>| !row[4].is_empty()).collect();
    let channels: HashSet<usize> = driven_pads.iter().map(|row| row[4].parse().unwrap()).collect();
    let phases = directory.read_file("design/phases.csv");
    let heaters: HashSet<&str> = phases.lines().skip(1).map(|row| row.split(',').nth(2).unwrap()).collect();
    assert_eq!(channels, (0..6 * 10).collect());
    assert_eq!(driven_pads.iter().map(|row| row[3]).collect::<HashSet<_>>(), heaters);
}

#[test]
fn die_size_violation_suggests_a_sufficient_size() {
    let directory = TestDirectory::with_layer(6, 6);
    let violation = &directory.run_json_command("compile model.onnx --die-size 3x1 --out design", 1)["violations"][0];
    assert!(violation["rule"] == "die-size" && !directory.path("design/chip.gds").exists());
    let advice = violation["message"].as_str().unwrap().rsplit(": ").next().unwrap();
    let size = advice.replace(" × ", "x").replace(" mm", "");
    directory.run_command(&format!("compile model.onnx --die-size {size} --out design"), 0);
}

/// Encodes a GDSII library with one black-box cell, whose SiEPIC pin points north.
fn encode_black_box(name: &str, length: i32) -> Vec<u8> {
    let corners = [(-9000, -length), (9000, -length), (9000, 0), (-9000, 0), (-9000, -length)];
    let body = GdsBoundary { layer: 998, xy: GdsPoint::vec(&corners), ..Default::default() };
    let pin = GdsPath {
        layer: 1,
        datatype: 10,
        xy: GdsPoint::vec(&[(0, -10), (0, 10)]),
        width: Some(500),
        ..Default::default()
    };
    let (mut library, mut bytes) = (GdsLibrary::new("PDK"), Vec::new());
    library.structs.push(GdsStruct { elems: vec![body.into(), pin.into()], ..GdsStruct::new(name) });
    library.write(&mut bytes).unwrap();
    bytes
}

#[test]
fn identical_cells_are_deduplicated_and_name_conflicts_are_rejected() {
    let directory = TestDirectory::with_layer(2, 2);
    let cells = "{grating: {file: a.gds, name: sealed}, terminator: {file: b.gds, name: sealed}}";
    directory.write_file("pdk/fab.yaml", format!("extends: siepic-ebeam\ncells: {cells}"));
    directory.write_file("pdk/a.gds", encode_black_box("sealed", 30_000));
    directory.write_file("pdk/b.gds", encode_black_box("sealed", 30_000));
    let compile_command = "compile model.onnx --fab pdk/fab.yaml --out design";
    directory.run_command(compile_command, 0);
    let chip = fs::read(directory.path("design/chip.gds")).unwrap();
    assert_eq!(GdsLibrary::from_bytes(&chip).unwrap().structs.iter().filter(|cell| cell.name == "sealed").count(), 1);

    directory.run_command(compile_command, 0);
    assert_eq!(fs::read(directory.path("design/chip.gds")).unwrap(), chip, "a second run differs");

    directory.write_file("pdk/b.gds", encode_black_box("sealed", 31_000));
    assert!(directory.run_command(compile_command, 2).stderr.contains("has the name of a different cell"));
    directory.write_file("pdk/b.gds", &encode_black_box("sealed", 30_000)[..90]);
    assert!(directory.run_command(compile_command, 2).stderr.contains("b.gds"));
    assert_eq!(fs::read(directory.path("design/chip.gds")).unwrap(), chip);
}

/// Encodes a 60 µm coupler with SiEPIC pins of `pin_width`, 500 nm stubs on `stub_layer` and a body on `body_layer`.
fn encode_coupler(name: &str, stub_layer: Option<i16>, body_layer: i16, pin_width: i32) -> Vec<u8> {
    let make_rectangle = |layer, [left, right]: [i32; 2], [bottom, top]: [i32; 2]| {
        let corners = [(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)];
        gds21::GdsElement::from(GdsBoundary { layer, xy: GdsPoint::vec(&corners), ..Default::default() })
    };
    let mut elems = vec![make_rectangle(body_layer, [10_000, 50_000], [-3000, 3000])];
    for (x, outward) in [(0, -1), (60_000, 1)] {
        for y in [-1500, 1500] {
            elems.extend(stub_layer.map(|layer| make_rectangle(layer, [x, x - 10_000 * outward], [y - 250, y + 250])));
            let xy = GdsPoint::vec(&[(x - 50 * outward, y), (x + 50 * outward, y)]);
            elems.push(GdsPath { layer: 1, datatype: 10, xy, width: Some(pin_width), ..Default::default() }.into());
        }
    }
    let (mut library, mut bytes) = (GdsLibrary::new("PDK"), Vec::new());
    library.structs.push(GdsStruct { elems, ..GdsStruct::new(name) });
    library.write(&mut bytes).unwrap();
    bytes
}

#[test]
fn foundry_cell_needs_core_layer_ports_or_a_black_box_declaration() {
    let directory = TestDirectory::with_layer(2, 2);
    for (stub_layer, body_layer, pin_width, keys, status, expected_text) in [
        (Some(1), 1, 500, "", 0, "PASSED"),
        (None, 998, 500, "", 0, "PASSED"),
        (Some(1), 998, 500, "", 0, "PASSED"),
        (None, 77, 500, ", black_box: true", 0, "PASSED"),
        (Some(1), 4, 500, "", 1, "does not join its ports"),
        (Some(3), 3, 500, "", 2, "no shape on the core layer 1/0"),
        (Some(4), 4, 500, "", 2, "on layer 4/0 (`nitride`)"),
        (Some(4), 998, 500, ", black_box: true", 2, "on layer 4/0 (`nitride`)"),
        (None, 998, 750, "", 2, "a pin 750 nm wide"),
    ] {
        directory.write_file("cell.gds", encode_coupler("mmi", stub_layer, body_layer, pin_width));
        directory.write_file(
            "fab.yaml",
            format!("extends: siepic-ebeam\ncells: {{coupler: {{file: cell.gds, name: mmi{keys}}}}}"),
        );
        let output = directory.run_command("compile model.onnx --fab fab.yaml --out design", status);
        assert!((output.stdout + &output.stderr).contains(expected_text), "{expected_text}");
    }
}

#[test]
fn cornerstone_layout_has_no_text_and_a_size_that_the_foundry_accepts() {
    let directory = TestDirectory::with_layer(2, 2);
    let compile_command = "compile model.onnx --fab cornerstone-soi220 --out design";
    directory.run_command(&format!("{compile_command} --die-size 5.5x4.9"), 0);
    let library = GdsLibrary::from_bytes(&fs::read(directory.path("design/chip.gds")).unwrap()).unwrap();
    let mut elements = library.structs.iter().flat_map(|cell| &cell.elems);
    assert!(!elements.any(|element| matches!(element, gds21::GdsElement::GdsTextElem(_))));
    assert_eq!(
        directory.run_json_command(&format!("{compile_command} --die-size 8x4.9"), 1)["violations"][0]["rule"],
        "die-size"
    );
}

#[test]
fn attenuator_core_must_fit_its_die() {
    let directory = TestDirectory::with_layer(4, 4);
    let compile_command = "compile model.onnx --mesh attenuator --out design --die-size";
    let violation = &directory.run_json_command(&format!("{compile_command} 3x1"), 1)["violations"][0];
    assert_eq!(violation["rule"], "die-size");
    assert_eq!(&directory.run_json_command("check design", 1)["violations"][0], violation);
    let advice = violation["message"].as_str().unwrap().rsplit(": ").next().unwrap();
    directory.run_command(&format!("{compile_command} {}", advice.replace(" × ", "x").replace(" mm", "")), 0);
}

#[test]
fn process_rejects_inherited_devices_of_another_wavelength_or_geometry() {
    let directory = TestDirectory::with_layer(2, 2);
    let o_band = "extends: siepic-ebeam\nwavelength: 1310 nm\n\
        waveguide: {width: 350 nm, effective_index: 2.43, group_index: 4.5}\ndelay_line: {group_index: 3.75}\n\
        coupler: {length: 14 µm, bends: 1.5 µm}\ngrating: {period: 500 nm}\nheater: {p_pi: 21 mW}\n";
    directory.write_file("o-band.yaml", o_band);
    let edited_copy = include_str!("../../specs/siepic-ebeam.yaml").replace("wavelength: 1550", "wavelength: 1310");
    for (text, cause) in [
        (o_band.to_owned(), None),
        ("extends: ideal\nwavelength: 1550.12 nm".to_owned(), None),
        ("extends: ideal\nwavelength: 1310 nm".to_owned(), Some("`coupler.length`")),
        (o_band.replace("grating: {period: 500 nm}", ""), Some("the inherited `grating.period` hold for")),
        ("extends: o-band.yaml\nwavelength: 1550 nm".to_owned(), Some("`waveguide.effective_index`")),
        ("extends: ideal\ncoupler: {gap: 300 nm}".to_owned(), Some("the inherited `coupler.length` hold for 200 nm")),
        (edited_copy, Some("are those of `siepic-ebeam`")),
    ] {
        directory.write_file("fab.yaml", &text);
        let output = directory
            .run_command("compile model.onnx --fab fab.yaml --out design", if cause.is_some() { 2 } else { 0 });
        assert!(cause.is_none_or(|cause| output.stderr.contains(cause)), "{}", output.stderr);
    }
}
