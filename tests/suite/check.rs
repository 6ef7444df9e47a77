//! `check` on design directories and on GDSII files from other tools.

mod read_back;

use std::fs;

use gds21::{GdsBoundary, GdsElement, GdsLibrary, GdsPath, GdsPoint, GdsStruct, GdsStructRef};
use serde_json::{Value, json};

use crate::harness::TestDirectory;

const CHECK_FOREIGN_COMMAND: &str = "check foreign.gds --fab siepic-ebeam";

fn make_polygon(layer: i16, points: &[(i32, i32)]) -> GdsElement {
    GdsBoundary { layer, xy: GdsPoint::vec(&[points, &points[..1]].concat()), ..Default::default() }.into()
}

fn make_rectangle(layer: i16, [left, bottom, right, top]: [i32; 4]) -> GdsElement {
    make_polygon(layer, &[(left, bottom), (right, bottom), (right, top), (left, top)])
}

fn make_cell(name: &str, elems: Vec<GdsElement>) -> GdsStruct {
    GdsStruct { elems, ..GdsStruct::new(name) }
}

/// Writes `foreign.gds`, whose top cell has `elements` inside a square outline of 2 mm.
fn write_foreign_layout(mut elements: Vec<GdsElement>, other_cells: Vec<GdsStruct>) -> TestDirectory {
    elements.push(make_rectangle(1, [-900_000, -900_000, -899_000, -899_000]));
    elements.push(make_rectangle(99, [-1_000_000, -1_000_000, 1_000_000, 1_000_000]));
    let (directory, mut library) = (TestDirectory::new(), GdsLibrary::new("foreign"));
    library.structs = [vec![make_cell("top", elements)], other_cells].concat();
    library.save(directory.path("foreign.gds")).unwrap();
    directory
}

/// Returns the violated rule ids of `verdict`, without consecutive duplicates.
fn list_rules(verdict: &Value) -> Vec<&str> {
    let mut rules: Vec<_> =
        verdict["violations"].as_array().unwrap().iter().flat_map(|violation| violation["rule"].as_str()).collect();
    rules.dedup();
    rules
}

/// Compiles a 4 × 4 layer into `design` with the keys in `design_file`, and returns the JSON summary.
fn compile_design(design_file: &str, status: i32) -> (TestDirectory, Value) {
    let directory = TestDirectory::with_layer(4, 4);
    directory.write_file("design.yaml", format!("model: model.onnx\n{design_file}"));
    let summary = directory.run_json_command("compile design.yaml --out design", status);
    (directory, summary)
}

#[test]
fn each_layout_defect_violates_only_its_rule() {
    let place_cell = |name: &str, angle| {
        let strans = Some(gds21::GdsStrans { angle: Some(angle), ..Default::default() });
        vec![GdsStructRef { name: name.into(), strans, ..Default::default() }.into()]
    };
    let make_leaf = |name: &str| vec![make_cell(name, vec![make_rectangle(1, [0, 0, 500, 500])])];
    let make_path =
        |width| GdsPath { layer: 1, width: Some(width), xy: GdsPoint::vec(&[(0, 0), (900, 0)]), ..Default::default() };
    let circle = (0..4100).map(|step| (f64::from(step) * std::f64::consts::TAU / 4100.0).sin_cos());
    let circle: Vec<_> = circle.map(|(y, x)| ((9e5 * x) as i32, (9e5 * y) as i32)).collect();
    let make_pad = || make_rectangle(12, [0, 0, 50_000, 50_000]);
    for (rule, elements, other_cells) in [
        ("core-width", vec![make_rectangle(1, [0, 0, 57, 900])], vec![]),
        ("core-space", vec![make_rectangle(1, [0, 0, 500, 900]), make_rectangle(1, [540, 940, 999, 1500])], vec![]),
        ("metal-heater-overlap", vec![make_pad(), make_rectangle(11, [48_000, 0, 60_000, 9000])], vec![]),
        ("trench-metal-separation", vec![make_pad(), make_rectangle(201, [60_000, 0, 90_000, 9000])], vec![]),
        ("metal-opening-enclosure", vec![make_pad(), make_rectangle(13, [1000, 9000, 30_000, 30_000])], vec![]),
        ("outline", vec![make_rectangle(1, [999_000, 0, 1_000_001, 500])], vec![]),
        ("die-size", vec![make_rectangle(99, [0, 0, 34_000_000, 500])], vec![]),
        ("top-cell", vec![make_pad(), make_pad()], make_leaf("spare")),
        ("cell-name", place_cell("a b", 0.0), make_leaf("a b")),
        ("cell-name", place_cell(&"x".repeat(33), 0.0), make_leaf(&"x".repeat(33))),
        ("placement", place_cell("leaf", 30.0), make_leaf("leaf")),
        ("grid", vec![make_path(501).into()], vec![]),
        ("vertices", vec![make_polygon(1, &circle)], vec![]),
    ] {
        assert_eq!(
            list_rules(&write_foreign_layout(elements, other_cells).run_json_command(CHECK_FOREIGN_COMMAND, 1)),
            [rule]
        );
    }
    let bow_tie = make_polygon(1, &[(0, 0), (9000, 9000), (9000, 0), (0, 9000)]);
    assert!(
        list_rules(&write_foreign_layout(vec![bow_tie], vec![]).run_json_command(CHECK_FOREIGN_COMMAND, 1))
            .contains(&"self-crossing")
    );

    // Two abutting shapes below the minimum width merge into a legal one. Only some processes reject unknown layers.
    let halves = vec![make_rectangle(1, [0, 0, 40, 900]), make_rectangle(1, [40, 0, 80, 900]), make_path(500).into()];
    let directory = write_foreign_layout(halves, vec![]);
    directory.run_command(CHECK_FOREIGN_COMMAND, 0);
    let verdict = directory.run_json_command("check foreign.gds --fab cornerstone-soi220", 1);
    assert_eq!(list_rules(&verdict), ["empty", "die-size", "top-cell", "layer"]);
    assert_eq!(verdict["unchecked_layers"], json!(["1/0"]));
}

#[test]
fn waiver_needs_a_reason_and_covers_only_its_location() {
    let directory =
        write_foreign_layout(vec![make_rectangle(1, [0, 0, 50, 900]), make_rectangle(1, [9000, 0, 9050, 900])], vec![]);
    let command = format!("{CHECK_FOREIGN_COMMAND} --waivers waivers.yaml");
    directory.write_file(
        "waivers.yaml",
        "waivers:\n- {rule: core-width, at: [9 um, 0 um], reason: a tip}\n- {rule: typo, reason: x}",
    );
    let verdict = directory.run_json_command(&command, 1);
    assert_eq!((&verdict["violations"][0]["x_um"], &verdict["waived"][0]["x_um"]), (&json!(0.025), &json!(9.025)));
    assert_eq!(verdict["unused_waivers"][0]["rule"], "typo");
    directory.write_file("waivers.yaml", "waivers: [{rule: core-width, reason: tips}]");
    assert!(directory.run_command(&command, 0).stdout.contains("(waived: tips)"));
    directory.write_file("waivers.yaml", "waivers: [{rule: core-width, reason: ' '}]");
    assert!(directory.run_command(&command, 2).stderr.contains("needs a reason"));
}

#[test]
fn invalid_usage_is_rejected_and_replaces_nothing() {
    let directory = write_foreign_layout(vec![], vec![]);
    directory.write_file("text.gds", "not a layout");
    for (command, cause) in [
        ("check foreign.gds", "does not specify its process"),
        ("check . --fab ideal", "its own process"),
        ("check text.gds --fab ideal --markers m.lyrdb", "not GDSII"),
        ("check foreign.gds --fab ideal --markers foreign.gds", "also an input"),
    ] {
        assert!(directory.run_command(command, 2).stderr.contains(cause), "{command}");
    }
    assert!(!directory.path("m.lyrdb").exists());
    directory.run_command(CHECK_FOREIGN_COMMAND, 0);
}

#[test]
fn excessive_shape_overlap_is_rejected() {
    let overlapping_shapes = (0..6000).map(|index| make_rectangle(1, [0, 0, 90_000 + index, 90_000 - index])).collect();
    // Along the whole array, each instance overlaps about 1,000 others.
    let xy = [(0, 0), (0, 300), (1_000_000, 0)].map(|(x, y)| GdsPoint::new(x, y));
    let array = gds21::GdsArrayRef { name: "leaf".into(), xy, cols: 100, rows: 10_000, ..Default::default() };
    for directory in [
        write_foreign_layout(overlapping_shapes, vec![]),
        write_foreign_layout(vec![array.into()], vec![make_cell("leaf", vec![make_rectangle(1, [0, 0, 999, 999])])]),
    ] {
        assert!(directory.run_command(CHECK_FOREIGN_COMMAND, 2).stderr.contains("overlap at one location"));
    }
}

#[test]
fn budgets_fail_just_beyond_measured_values() {
    let measures = compile_design("", 0).1["measures"].clone();
    let format_budgets = |margin: f64| {
        let get_measure = |key: &str| measures[key].as_f64().unwrap();
        format!(
            "budgets: {{max_loss: {} dB, max_heater_power: {} W, max_pads: {}, min_effective_bits: {}}}",
            get_measure("loss_db") + margin,
            get_measure("heater_power_w") + margin,
            (get_measure("pads") + margin).floor(),
            get_measure("effective_bits") - margin
        )
    };
    compile_design(&format_budgets(0.001), 0);
    let (directory, summary) = compile_design(&format_budgets(-0.001), 1);
    assert_eq!(list_rules(&summary), ["pad-count", "loss", "heater-power", "effective-bits"]);
    assert_eq!(directory.run_json_command("check design", 1)["violations"], summary["violations"]);
    assert!(summary["violations"][0].get("x_um").is_none());

    // 16 times the symbol rate loses 2 bits. 1/16 of the laser power loses fewer, because its shot noise also falls.
    let [bits_lost_to_rate, bits_lost_to_power] = ["symbol_rate: 160 GBd", "laser_power: 6.25 mW"].map(|system| {
        let bits =
            compile_design(&format!("system: {{{system}}}"), 0).1["measures"]["effective_bits"].as_f64().unwrap();
        measures["effective_bits"].as_f64().unwrap() - bits
    });
    assert!(
        (bits_lost_to_rate - 2.0).abs() < 1e-9 && (1.0..2.0).contains(&bits_lost_to_power),
        "{bits_lost_to_rate}, {bits_lost_to_power}"
    );
}

#[test]
fn metal_current_violation_fails_compile_and_is_marked_in_report() {
    let directory = TestDirectory::with_layer(4, 4);
    for (fab, rule) in [("wire: {max_current: 12 mA}", "current-density"), ("pad: {max_current: 20 mA}", "pad-current")]
    {
        directory.write_file("fab.yaml", format!("name: weak\nextends: siepic-ebeam\n{fab}"));
        let summary = directory.run_json_command("compile model.onnx --fab fab.yaml --out design", 1);
        assert_eq!(list_rules(&summary), [rule]);
        let [x, y] = ["x_um", "y_um"].map(|key| summary["violations"][0][key].as_f64().unwrap());
        assert!(directory.read_file("design/report.html").contains(&format!("M{x} -{y}h")));
        directory.write_file(
            "design.yaml",
            format!("model: model.onnx\nfab: fab.yaml\nwaivers: [{{rule: {rule}, reason: <ok>}}]"),
        );
        directory.run_command("compile design.yaml --out design", 0);
        directory.run_command("check design", 0);
        assert!(!directory.read_file("design/report.html").contains("<ok>"));
    }
    directory.edit_file("design/manifest.json", |text| text.replace("\"0.08 ohm\"", "\"20 ohm\""));
    assert_eq!(list_rules(&directory.run_json_command("check design", 1)), ["heater-voltage"]);
}

#[test]
fn short_fails_check_and_verify_and_cannot_be_waived() {
    let (directory, _) = compile_design("", 0);
    let pads = directory.read_file("design/pads.csv");
    let find_pad_centre = |heater: &str| {
        let row: Vec<_> = pads.lines().find(|row| row.contains(heater)).unwrap().split(',').collect();
        [row[1], row[2]].map(|um| (1e3 * um.parse::<f64>().unwrap()) as i32)
    };
    let ([left, y], [right, _]) = (find_pad_centre("c0_v0_m0_phi"), find_pad_centre("c0_v0_m0_theta"));
    let mut library = GdsLibrary::from_bytes(&fs::read(directory.path("design/chip.gds")).unwrap()).unwrap();
    let top = library.structs.iter_mut().find(|cell| cell.name.starts_with("chip")).unwrap();
    top.elems.push(make_rectangle(12, [left, y - 10_000, right, y + 10_000]));
    library.save(directory.path("design/chip.gds")).unwrap();

    directory.run_command("check design/chip.gds --fab siepic-ebeam", 0);
    assert_eq!(list_rules(&directory.run_json_command("check design", 1)), ["short", "unexpected-geometry"]);
    directory.write_file("waivers.yaml", "waivers: [{rule: short, reason: x}]");
    assert!(directory.run_command("check design --waivers waivers.yaml", 2).stderr.contains("cannot be waived"));
    assert_eq!(
        list_rules(&directory.run_json_command("verify design --data x.npy", 1)),
        ["short", "unexpected-geometry"]
    );
}

#[test]
fn table_must_give_the_compiled_names_and_channels() {
    let (directory, _) = compile_design("", 0);
    for (table, [a, b]) in
        [("pads", ["test_phi", "test_theta"]), ("pads", [",1\n", ",2\n"]), ("ports", ["in_m0", "in_m1"])]
    {
        let path = format!("design/{table}.csv");
        let swap_names = |text: String| text.replace(a, "@").replace(b, a).replace('@', b);
        directory.edit_file(&path, swap_names);
        assert_eq!(list_rules(&directory.run_json_command("check design", 1)), ["table"]);
        directory.edit_file(&path, swap_names);
    }
}

#[test]
fn tables_saved_by_spreadsheet_pass() {
    let (directory, _) = compile_design("", 0);
    let expected = directory.run_json_command("check design", 0);
    for table in ["design/pads.csv", "design/ports.csv"] {
        directory.edit_file(table, |text| {
            format!("\u{feff}{}", text.replace(',', ";").replace('.', ",").replace('\n', "\r\n").to_uppercase())
        });
    }
    let verdict = directory.run_json_command("check design", 0);
    assert!(list_rules(&verdict).is_empty(), "{verdict}");
    assert_eq!(verdict["measures"], expected["measures"]);
}

#[test]
fn huge_arrays_are_rejected_only_on_checked_layers() {
    let write_array_layout = |layer| {
        let xy = [(0, 0), (1_000_000, 0), (0, 1_000_000)].map(|(x, y)| GdsPoint::new(x, y));
        let array = gds21::GdsArrayRef { name: "dot".into(), xy, cols: 2000, rows: 2000, ..Default::default() };
        write_foreign_layout(vec![array.into()], vec![make_cell("dot", vec![make_rectangle(layer, [0, 0, 200, 200])])])
    };
    assert!(
        write_array_layout(1).run_command(CHECK_FOREIGN_COMMAND, 2).stderr.contains("4000002 shapes, over the limit")
    );
    write_array_layout(77).run_command(CHECK_FOREIGN_COMMAND, 0);
}

#[test]
fn cornerstone_rules_match_the_foundry_deck() {
    let assert_violations = |mut elements: Vec<GdsElement>, outline: GdsElement, expected_rules: &[&str]| {
        elements.extend([make_rectangle(3, [0, 0, 10_000, 10_000]), outline]);
        let (directory, mut library) = (TestDirectory::new(), GdsLibrary::new("foreign"));
        library.structs.push(make_cell("Cell0_Phasewright", elements));
        library.save(directory.path("foreign.gds")).unwrap();
        let verdict = directory
            .run_json_command("check foreign.gds --fab cornerstone-soi220", i32::from(!expected_rules.is_empty()));
        assert_eq!(list_rules(&verdict), expected_rules);
    };
    let make_outline = |width: i32| make_rectangle(99, [-1_000_000, -1_000_000, width - 1_000_000, 3_900_000]);
    // Two bars of `length`, each split into two abutting shapes.
    let make_bars = |layer, width: i32, gap: i32, length: i32| -> Vec<GdsElement> {
        let split_bar = |x| [[x, 0, x + width, length / 2], [x, length / 2, x + width, length]];
        [50_000, 50_000 + width + gap]
            .into_iter()
            .flat_map(split_bar)
            .map(|sides| make_rectangle(layer, sides))
            .collect()
    };
    let make_etch_under =
        |layer| vec![make_rectangle(6, [50_000, 0, 51_000, 9000]), make_rectangle(layer, [45_000, 0, 55_000, 9000])];
    let make_text =
        || GdsElement::from(gds21::GdsTextElem { string: "label".into(), layer: 100, ..Default::default() });
    for (name, layer, width, space) in [
        ("dark_field", 4, 200, 350),
        ("slab", 5, 250, 250),
        ("text", 100, 250, 250),
        ("heater", 39, 600, 5000),
        ("metal", 41, 2000, 5000),
    ] {
        assert_violations(make_bars(layer, width, space, 9000), make_outline(11_470_000), &[]);
        let expected_rules = [format!("{name}-width"), format!("{name}-space")];
        assert_violations(
            make_bars(layer, width - 2, space - 2, 9000),
            make_outline(11_470_000),
            &expected_rules.each_ref().map(|rule| &rule[..]),
        );
    }
    for (elements, expected_rules) in [
        (make_bars(6, 300, 300, 20_000), &[][..]),
        (make_bars(6, 300, 350, 30_000), &[]),
        (make_bars(6, 300, 300, 20_010), &["etch-long-space"]),
        (vec![make_rectangle(6, [1000, -210, 1300, 10_210])], &[]),
        (vec![make_rectangle(6, [1000, -190, 1300, 10_190])], &["etch-core-overhang"]),
        (make_etch_under(39), &["etch-heater-separation"]),
        (make_etch_under(41), &["etch-metal-separation"]),
        (vec![make_text()], &["text-only-layer"]),
        (vec![make_text(), make_rectangle(100, [0, 20_000, 900, 20_900])], &[]),
    ] {
        assert_violations(elements, make_outline(11_470_000), expected_rules);
    }
    assert_violations(vec![], make_outline(5_500_000), &[]);
    assert_violations(vec![], make_outline(8_000_000), &["die-size"]);
    let triangle = [(-1_000_000, -1_000_000), (10_470_000, -1_000_000), (-1_000_000, 3_900_000)];
    assert_violations(vec![], make_polygon(99, &triangle), &["die-size"]);
}

#[test]
fn filament_current_above_the_limit_fails() {
    let directory = TestDirectory::with_layer(2, 2);
    // 5 V across 400 ohm drives 12.5 mA.
    for (limit_ma, expected_rules) in [(12.5, &[][..]), (12.4, &["heater-current"])] {
        directory.write_file("fab.yaml", format!("extends: siepic-ebeam\nheater: {{max_current: {limit_ma} mA}}"));
        let summary =
            directory.run_json_command("compile model.onnx --fab fab.yaml --out design", expected_rules.len() as i32);
        assert_eq!(list_rules(&summary), expected_rules);
    }
}

#[test]
fn sarif_has_the_properties_that_github_reads() {
    let make_narrow_rectangle = |x| make_rectangle(1, [x, 0, x + 50, 900]);
    let read_run = |positions: &[i32]| {
        let directory = write_foreign_layout(positions.iter().map(|&x| make_narrow_rectangle(x)).collect(), vec![]);
        directory.write_file("waivers.yaml", "waivers: [{rule: core-width, at: [9 um, 0 um], reason: a tip}]");
        let output =
            directory.run_command(&format!("{CHECK_FOREIGN_COMMAND} --waivers waivers.yaml --format sarif"), 1);
        serde_json::from_str::<Value>(&output.stdout).unwrap()["runs"][0].take()
    };
    let list_fingerprints = |run: &Value| -> Vec<String> {
        let results = run["results"].as_array().unwrap().iter();
        results
            .map(|result| result["partialFingerprints"]["primaryLocationLineHash"].as_str().unwrap().to_owned())
            .collect()
    };
    let run = read_run(&[0, 9000, 20_000]);
    let fingerprints = list_fingerprints(&run);
    assert!(fingerprints.len() == 2 && fingerprints[0] != fingerprints[1], "{fingerprints:?}");
    assert_eq!(list_fingerprints(&read_run(&[20_000])), fingerprints[1..], "an alert keeps its fingerprint");
    assert_eq!(run["properties"]["waived"][0]["reason"], "a tip");
    for rule in run["tool"]["driver"]["rules"].as_array().unwrap() {
        for key in ["shortDescription", "fullDescription", "help"] {
            assert!(rule[key]["text"].as_str().is_some_and(|text| text.len() > 10), "{rule}");
        }
    }
}
