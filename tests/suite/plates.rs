//! The fabrication files of each mask process: simulation reads them, and `check` validates them.

use std::f64::consts::TAU;
use std::fs;

use crate::harness::{TestDirectory, compute_relative_error};
use crate::masks::{MASK_DESIGN_YAML, MASK_SIDE_PIXELS, create_mask_network, generate_mask_phases};

/// Writes the test network scaled to a wavelength of 633 nm and pixels of 8 µm.
fn create_visible_network() -> TestDirectory {
    let directory = create_mask_network();
    let design = MASK_DESIGN_YAML
        .replace("0.75 mm", "633 nm")
        .replace("0.4 mm", "8 um")
        .replace("4 mm, 6 mm, 8 mm", "1 mm, 2 mm, 2 mm");
    directory.write_file("design.yaml", design);
    directory
}

/// Swaps the files of layers 1 and 2 that have this `extension`.
fn swap_layer_files(directory: &TestDirectory, extension: &str) {
    let [first, second, temporary] =
        ["01", "02", "xx"].map(|name| directory.path(&format!("out/masks/layer_{name}{extension}")));
    [(&first, &temporary), (&second, &first), (&temporary, &second)]
        .iter()
        .for_each(|(from, to)| fs::rename(from, to).unwrap());
}

/// Runs `check`, which must fail, and returns the violated rule ids without consecutive duplicates.
fn list_violated_rules(directory: &TestDirectory) -> Vec<String> {
    let verdict = directory.run_json_command("check out", 1);
    let mut rules: Vec<_> = verdict["violations"]
        .as_array()
        .unwrap()
        .iter()
        .map(|violation| violation["rule"].as_str().unwrap().to_owned())
        .collect();
    rules.dedup();
    rules
}

#[test]
fn simulation_reads_every_fabrication_file_format() {
    for (directory, flags, extension) in [
        (create_mask_network(), "--fab clear.yaml", ".stl"),
        (create_mask_network(), "--fab clear.yaml --formats 3mf", ".3mf"),
        (create_mask_network(), "--fab clear.yaml --formats png", ".png"),
        (create_visible_network(), "--fab two-photon --formats png,stl", ".png"),
        (create_visible_network(), "--fab etched-silica", ".gds"),
        (create_visible_network(), "--fab slm", ".png"),
    ] {
        let result = directory.run_json_command(
            &format!("compile design.yaml {flags} --data x.npy --objects 3 --max-output-error 0.3 --out out"),
            0,
        );
        assert!(result["agreement"].as_f64().unwrap() > 0.75, "{flags}: {result}");
        assert!(
            ["object_3", "aperture"]
                .iter()
                .all(|name| directory.path(&format!("out/masks/{name}{extension}")).exists())
        );
        swap_layer_files(&directory, extension);
        let stdout = directory.run_command("verify out --data x.npy", 1).stdout;
        assert!(stdout.contains("plate 1 holds mask 2") && stdout.contains("layer order"), "{flags}: {stdout}");
    }
}

#[test]
fn edited_etch_depths_distances_and_lookup_table_change_outputs() {
    for (fab, file, table) in [
        ("etched-silica", "etch.csv", "gds_layer,depth_nm\n1,173\n2,346\n3,400\n"),
        ("etched-silica", "distances.csv", "gap,flat_to_flat_mm\n0,1\n1,2\n2,2\n"),
        ("slm", "lookup.csv", "grey,phase_rad\n0,0\n255,4\n"),
    ] {
        let directory = create_visible_network();
        directory.run_command(&format!("compile design.yaml --fab {fab} --out out"), 0);
        let original_outputs = directory.simulate_design("out");
        directory.write_file(&format!("out/masks/{file}"), table);
        assert!(compute_relative_error(&directory.simulate_design("out"), &original_outputs) > 0.1, "{fab}");
    }
}

#[test]
fn modulator_gray_levels_follow_measured_lookup_table() {
    let directory = create_visible_network();
    let rows: String = (0..=255)
        .step_by(15)
        .map(|grey| format!("{grey},{}\n", 8.0 * (1.0 - f64::from(grey) / 255.0).powi(2)))
        .collect();
    directory.write_file("panel/measured.csv", format!("grey,phase_rad\n{rows}"));
    directory
        .write_file("panel/mine.yaml", "extends: slm\nslm: {pixels: [60, 70], pitch: 4 um, lookup: measured.csv}\n");
    let result = directory.run_json_command("compile design.yaml --fab panel/mine.yaml --data x.npy --out out", 0);
    assert!(result["output_error"].as_f64().unwrap() < 0.05, "{result}");
    // The same images give other outputs on a modulator with a linear response.
    let original_outputs = directory.simulate_design("out");
    directory.write_file("out/masks/lookup.csv", "grey,phase_rad\n0,0\n255,6.26\n");
    assert!(compute_relative_error(&directory.simulate_design("out"), &original_outputs) > 0.1);
}

#[test]
fn tiled_plates_match_untiled_plates() {
    let directory = create_mask_network();
    directory.write_file("small.yaml", "extends: polyjet-thz\nprint: {frame: 2 mm}\nrules: {plate: 6 x 9}\n");
    directory.run_command("compile design.yaml --out whole", 0);
    assert_eq!(directory.run_json_command("compile design.yaml --fab small.yaml --out out", 0)["masks"]["tiles"], 6);
    assert!(compute_relative_error(&directory.simulate_design("out"), &directory.simulate_design("whole")) < 1e-5);
    fs::remove_file(directory.path("out/masks/layer_02_r1_c2.stl")).unwrap();
    assert!(directory.run_command("check out", 2).stderr.contains("layer_02_r1_c2.stl"));
}

#[test]
fn each_rule_of_a_process_is_checked() {
    for (overrides, rule) in [
        ("rules: {min_feature: 0.5 mm}", "feature"),
        ("rules: {max_aspect: 2}", "aspect"),
        ("rules: {min_thickness: 0.6 mm}", "thickness"),
        ("rules: {max_thickness: 1.2 mm}", "thickness"),
        ("print: {frame_thickness: 7 mm}", "gap"),
    ] {
        let directory = create_mask_network();
        directory.write_file("strict.yaml", format!("extends: polyjet-thz\n{overrides}\n"));
        directory.run_command("compile design.yaml --fab strict.yaml --out out", 1);
        assert_eq!(list_violated_rules(&directory), [rule]);
    }
    let directory = create_visible_network();
    directory.write_file("strict.yaml", "extends: etched-silica\nrules: {plate: 0.3 x 9}\n");
    directory.run_command("compile design.yaml --fab strict.yaml --out out", 1);
    assert_eq!(list_violated_rules(&directory), ["plate-size"]);
}

#[test]
fn corrupt_fabrication_files_are_detected() {
    let directory = create_mask_network();
    let copy_mask_file = |from: &str, to: &str| {
        directory.write_file(&format!("out/masks/{to}"), fs::read(directory.path("out/masks").join(from)).unwrap())
    };
    for (from, to, rule) in [
        ("layer_01.png", "layer_02.png", "formats"),
        ("spacer_01.stl", "spacer_02.stl", "gap"),
        ("layer_01.png", "aperture.png", "formats"),
    ] {
        directory.run_command("compile design.yaml --out out", 0);
        copy_mask_file(from, to);
        assert_eq!(list_violated_rules(&directory), [rule]);
    }
    let mut bytes = fs::read(directory.path("out/masks/layer_01.stl")).unwrap();
    bytes.truncate(bytes.len() - 50);
    directory.write_file("out/masks/layer_01.stl", &bytes);
    assert!(directory.run_command("check out", 2).stderr.contains("truncated"));
    let triangle_count = (bytes.len() as u32 - 84) / 50;
    bytes[80..84].copy_from_slice(&triangle_count.to_le_bytes());
    directory.write_file("out/masks/layer_01.stl", &bytes);
    assert!(list_violated_rules(&directory).contains(&"solid".to_owned()));
    assert!(directory.run_command("simulate out --data x.npy --output y.npy", 1).stdout.contains("has a hole"));
}

#[test]
fn wafer_distances_compensate_for_substrate_thickness() {
    let directory = create_visible_network();
    assert!(
        directory.run_command("compile design.yaml --fab etched-silica --out out", 0).stdout.contains("distances.csv")
    );
    // 0.5 mm of index 1.457 diffracts as 0.343171 mm of air.
    assert_eq!(
        directory.read_file("out/masks/distances.csv"),
        "gap,flat_to_flat_mm\n0,0.656829\n1,2.156829\n2,2.500000\n"
    );
    directory.edit_file("design.yaml", |text| text.replace("8 um", "1 um"));
    directory.run_command("compile design.yaml --fab etched-silica --out out", 1);
    assert_eq!(list_violated_rules(&directory), ["substrate"]);
}

#[test]
fn aperture_or_a_frame_of_another_design_fails_verification() {
    let directory = create_mask_network();
    directory.write_file("other.yaml", MASK_DESIGN_YAML.replace("[5, 5, 3, 3]", "[4, 5, 3, 3]"));
    directory.write_file("high.yaml", "extends: polyjet-thz\nprint: {frame_thickness: 3 mm}\n");
    directory.write_file("narrow.yaml", "extends: polyjet-thz\nprint: {frame: 7 mm}\n");
    for (other_design, file, cause) in [
        ("other.yaml", "aperture.stl", "are not the detectors"),
        ("design.yaml --fab high.yaml", "layer_01.stl", "not as high"),
        ("design.yaml --fab narrow.yaml", "layer_01.stl", "a hole for a rod"),
    ] {
        directory.run_command("compile design.yaml --out out", 0);
        directory.run_command(&format!("compile {other_design} --out other"), 0);
        fs::copy(directory.path("other/masks").join(file), directory.path("out/masks").join(file)).unwrap();
        assert!(
            directory.run_command("verify out --data x.npy --max-output-error 9", 1).stdout.contains(cause),
            "{other_design}"
        );
        assert!(directory.run_command("check out", 1).stdout.contains(cause), "{other_design}");
    }
}

/// Returns the maximum z coordinate of a binary STL file, in mm.
fn read_stl_height(directory: &TestDirectory, name: &str) -> f64 {
    let bytes = fs::read(directory.path("out/masks").join(name)).unwrap();
    let read_z = |triangle: &[u8]| f64::from(f32::from_le_bytes(triangle[20..24].try_into().unwrap()));
    bytes[84..].chunks(50).map(read_z).fold(0.0, f64::max)
}

fn read_built_gaps(result: &serde_json::Value) -> Vec<f64> {
    serde_json::from_value(result["masks"]["built_gaps_mm"].clone()).unwrap()
}

/// Writes two flat plates: a base of 0.512 mm, and the same base with 32 print layers of 16 µm on it.
fn create_flat_plates() -> TestDirectory {
    let directory = create_mask_network();
    let phases =
        [0.0, TAU * 0.512 * 0.7227 / 0.75].map(|phase| vec![phase; MASK_SIDE_PIXELS * MASK_SIDE_PIXELS]).concat();
    directory.save_array("phase.npy", &[2, MASK_SIDE_PIXELS, MASK_SIDE_PIXELS], &phases);
    directory.edit_file("design.yaml", |text| text + "rounding: nearest\n");
    directory
}

#[test]
fn spacers_compensate_for_plate_thickness() {
    let directory = create_flat_plates();
    let expected = [4.0 - 0.512 / 1.7227, 6.0 + 0.512 - 1.024 / 1.7227, 8.0 + 1.024];
    let result = directory.run_json_command("compile design.yaml --out out", 0);
    assert_eq!(result["masks"]["refractive_index"], serde_json::json!([1.7227, 0.0311]));
    let built_gaps = read_built_gaps(&result);
    for (index, gap) in built_gaps.iter().enumerate() {
        assert!((gap - expected[index]).abs() <= 0.008, "{built_gaps:?}");
        let spacer_length = read_stl_height(&directory, &format!("spacer_{index:02}.stl"));
        assert!((read_stl_height(&directory, "layer_01.stl") + spacer_length - gap).abs() < 1e-5);
        assert!(directory.read_file("out/masks/distances.csv").contains(&format!("\n{index},{gap:.6},1\n")));
        assert!(directory.read_file("out/report.html").contains(&format!(">{gap:.4} mm<")));
    }
    assert_eq!(read_built_gaps(&directory.run_json_command("inspect design.yaml", 0)), built_gaps);

    // Without spacers, the gaps are not rounded to print layers.
    let exact_gaps = read_built_gaps(&directory.run_json_command("compile design.yaml --formats png --out out", 0));
    assert!(exact_gaps.iter().zip(expected).all(|(gap, expected)| (gap - expected).abs() < 1e-5), "{exact_gaps:?}");
}

#[test]
fn first_gap_of_zero_is_built_and_simulated_as_contact() {
    let directory = create_flat_plates();
    let simulate_first_gap = |gap: &str| {
        directory.write_file("case.yaml", directory.read_file("design.yaml").replace("[4 mm", &format!("[{gap} mm")));
        assert_eq!(read_built_gaps(&directory.run_json_command("compile case.yaml --out out", 0))[0], 0.0);
        directory.simulate_design("out")
    };
    // The base lies between the object and the relief, and diffracts as 0.512 / 1.7227 mm of air.
    assert!(compute_relative_error(&simulate_first_gap("0"), &simulate_first_gap("0.297208")) < 1e-5);
}

#[test]
fn wrong_spacer_changes_the_simulation_and_fails_verification() {
    let directory = create_mask_network();
    directory.run_command("compile design.yaml --out out", 0);
    let original_outputs = directory.simulate_design("out");
    fs::copy(directory.path("out/masks/spacer_01.stl"), directory.path("out/masks/spacer_02.stl")).unwrap();
    assert!(compute_relative_error(&directory.simulate_design("out"), &original_outputs) > 0.1);
    assert!(
        directory.run_command("verify out --data x.npy --max-output-error 9", 1).stdout.contains("spacer_02.stl is")
    );
}

#[test]
fn expressway_phases_compensate_for_built_distances() {
    let directory = create_mask_network();
    directory.save_array(
        "phase.npy",
        &[2, MASK_SIDE_PIXELS, MASK_SIDE_PIXELS],
        &[0f32; 2 * MASK_SIDE_PIXELS * MASK_SIDE_PIXELS],
    );
    directory.edit_file("design.yaml", |text| text + "  expressway: [1, 1]\n");
    let built_gap =
        read_built_gaps(&directory.run_json_command("compile design.yaml --rounding nearest --out out", 0))[1];
    let table = directory.read_file("out/expressway.csv");
    let phases: Vec<f64> = table.lines().skip(1).map(|row| row.split(',').nth(3).unwrap().parse().unwrap()).collect();
    // The second tap's light has also crossed the built gap and a plate, and must arrive as if through 6 mm of air.
    let error = phases[1] - phases[0] + TAU * (built_gap + 0.7227 * 0.512 - 6.0) / 0.75;
    assert!(error.cos() > 0.99999, "{table}");
}

#[test]
fn modulator_of_up_to_16_bits_gets_unscaled_gray_levels() {
    let directory = create_visible_network();
    directory.write_file("panel.yaml", "extends: slm\nslm: {pixels: [24, 24], lookup: lookup.csv}\n");
    for grey_count in [1024u32, 65536] {
        let step = TAU / f64::from(grey_count);
        directory.write_file("lookup.csv", format!("grey,phase_rad\n0,0\n{},{}\n", grey_count - 1, TAU - step));
        // The first pixel lies just above the top level.
        let mut phases: Vec<f64> = generate_mask_phases().into_iter().map(f64::from).collect();
        phases[0] = TAU - 0.8 * step;
        directory.save_array("phase.npy", &[2, MASK_SIDE_PIXELS, MASK_SIDE_PIXELS], &phases);
        let command = "compile design.yaml --fab panel.yaml --rounding nearest --data x.npy --objects 0 --out out";
        let error = directory.run_json_command(command, 0)["output_error"].as_f64().unwrap();
        assert!(error < step + 1e-4, "{grey_count}: {error}");

        let file = std::io::Cursor::new(fs::read(directory.path("out/masks/layer_01.png")).unwrap());
        let mut bytes = vec![0; 2 * MASK_SIDE_PIXELS * MASK_SIDE_PIXELS];
        png::Decoder::new(file).read_info().unwrap().next_frame(&mut bytes).unwrap();
        for (&grey, phase) in bytes.as_chunks().0.iter().zip(&phases) {
            let difference = f64::from(u16::from_be_bytes(grey)) * step - phase;
            assert!(2.0 * (difference / 2.0).sin().abs() < 0.52 * step, "{grey_count}: {grey:?} for {phase}");
        }
    }
}

#[test]
fn process_key_or_column_without_effect_is_rejected() {
    let directory = create_visible_network();
    directory.write_file("amplitude.csv", "grey,phase_rad,Amplitude\n0,0,1\n255,6.2,0.1\n");
    directory.write_file("deep.csv", "grey,phase_rad\n0,0\n65536,6.2\n");
    for (keys, cause) in [
        ("slm: {lookup: amplitude.csv}", "the column `amplitude` would have no effect"),
        ("slm: {lookup: deep.csv}", "from 0 to 65535"),
        ("material: [{wavelength: 633 nm, index: 1.5}]", "line 2: material: the key would have no effect"),
        (
            "rules: {plate: 9 x 9, min_feature: 1 um, max_aspect: 3, min_thickness: 1 um, max_thickness: 1 mm}",
            "line 2: rules: the key would have no effect",
        ),
    ] {
        directory.write_file("panel.yaml", format!("extends: slm\n{keys}\n"));
        let error = directory.run_command("compile design.yaml --fab panel.yaml --out out", 2).stderr;
        assert!(error.contains(cause), "{error}");
    }
    directory.run_command("compile design.yaml --fab etched-silica --out out", 0);
    directory.edit_file("out/masks/etch.csv", |text| text.replace("depth_nm", "depth_nm,bias_nm"));
    assert!(directory.run_command("check out", 2).stderr.contains("`bias_nm` would have no effect"));
}

#[test]
fn overlapping_detectors_fail_unless_waived() {
    let directory = create_mask_network();
    directory.edit_file("design.yaml", |text| text.replace("[5, 16, 3, 3]", "[7, 7, 3, 3]"));
    assert!(
        directory
            .run_command("compile design.yaml --out out", 1)
            .stdout
            .contains("[5, 5, 3, 3] and [7, 7, 3, 3] overlap")
    );
    assert_eq!(list_violated_rules(&directory), ["aperture"]);
    directory.edit_file("design.yaml", |text| text + "waivers: [{rule: aperture, reason: a camera reads the plane}]\n");
    directory.run_command("compile design.yaml --out out", 0);
}

#[test]
fn inspect_reports_the_rules_that_compile_violates() {
    let list_rules = |result: serde_json::Value| -> Vec<String> {
        let violations = result["violations"].as_array().unwrap().iter();
        let mut rules = Vec::from_iter(violations.map(|violation| violation["rule"].as_str().unwrap().to_owned()));
        rules.dedup();
        rules
    };
    for (directory, process, expected_rule) in [
        (create_mask_network(), "polyjet-thz\nrules: {min_feature: 0.5 mm}", "feature"),
        (create_mask_network(), "polyjet-thz\nrules: {max_thickness: 1.2 mm}", "thickness"),
        (create_mask_network(), "polyjet-thz\nprint: {frame_thickness: 7 mm}", "gap"),
        (create_visible_network(), "etched-silica\nrules: {plate: 0.3 x 9}", "plate-size"),
    ] {
        directory.write_file("strict.yaml", format!("extends: {process}\n"));
        assert_eq!(list_rules(directory.run_json_command("inspect design.yaml --fab strict.yaml", 1)), [expected_rule]);
        assert_eq!(
            list_rules(directory.run_json_command("compile design.yaml --fab strict.yaml --out out", 1)),
            [expected_rule]
        );
    }
    create_visible_network().run_command("inspect design.yaml --fab etched-silica", 0);

    let directory = create_mask_network();
    directory.run_command("inspect design.yaml", 0);
    directory.edit_file("design.yaml", |text| text.replace("[5, 16, 3, 3]", "[7, 7, 3, 3]"));
    assert_eq!(list_rules(directory.run_json_command("inspect design.yaml", 1)), ["aperture"]);
    directory.edit_file("design.yaml", |text| text + "waivers: [{rule: aperture, reason: a camera reads the plane}]\n");
    directory.run_command("inspect design.yaml", 0);
}
