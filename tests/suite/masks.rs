//! Diffractive designs: light propagation through the plates, and the choice of height levels.

use std::f32::consts::{PI, TAU};

use crate::harness::{TestDirectory, compute_relative_error, generate_random_values};

/// The side length of the test masks, in pixels.
pub const MASK_SIDE_PIXELS: usize = 24;

/// A design file with two masks at 0.4 THz, and a detector in each quadrant of the output plane.
pub const MASK_DESIGN_YAML: &str = "diffractive:
  masks: phase.npy
  wavelength: 0.75 mm
  pitch: 0.4 mm
  gaps: [4 mm, 6 mm, 8 mm]
  propagator: physical
  input: {size: 20, resize: nearest}
  detectors: [[5, 5, 3, 3], [5, 16, 3, 3], [16, 5, 3, 3], [16, 16, 3, 3]]
";

/// Writes `design.yaml` with random masks, 300 signed images in `x.npy`, and a lossless process in `clear.yaml`.
pub fn create_mask_network() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write_file("design.yaml", MASK_DESIGN_YAML);
    directory.write_file("clear.yaml", "extends: polyjet-thz\nmaterial: [{wavelength: 0.75 mm, index: 1.7}]\n");
    directory.save_array("phase.npy", &[2, MASK_SIDE_PIXELS, MASK_SIDE_PIXELS], &generate_mask_phases());
    directory.save_array("x.npy", &[300, 2, 2], &generate_random_values(1200, 2));
    directory
}

/// Returns the seeded random phases of both masks, in radians.
pub fn generate_mask_phases() -> Vec<f32> {
    generate_random_values(2 * MASK_SIDE_PIXELS * MASK_SIDE_PIXELS, 1).iter().map(|value| PI * value).collect()
}

/// Returns the powers on a row of three detectors behind one uniformly lit mask with `phase(x_mm, y_mm)`.
fn simulate_single_mask(phase: impl Fn(f32, f32) -> f32) -> Vec<f32> {
    let directory = TestDirectory::new();
    directory.write_file(
        "design.yaml",
        "diffractive: {masks: phase.npy, wavelength: 0.75 mm, pitch: 0.4 mm, gaps: [0 mm, 20 mm], input: {size: [31, 41]},
          detectors: [[14, 4, 3, 3], [14, 19, 3, 3], [14, 34, 3, 3]]}",
    );
    let to_millimetres = |pixel: usize, centre: f32| 0.4 * (pixel as f32 - centre);
    let phases: Vec<f32> =
        (0..31 * 41).map(|index| phase(to_millimetres(index % 41, 20.0), to_millimetres(index / 41, 15.0))).collect();
    directory.save_array("phase.npy", &[31, 41], &phases);
    directory.save_array("x.npy", &[1, 2, 2], &[1f32; 4]);
    directory.run_command("compile design.yaml --out out", 0);
    directory.simulate_design("out")
}

#[test]
fn lens_focuses() {
    let (flat, lens) =
        (simulate_single_mask(|_, _| 0.0), simulate_single_mask(|x, y| -TAU / 0.75 * (x * x + y * y + 400.0).sqrt()));
    assert!(lens[1] > 20.0 * flat[1] && lens[1] > 100.0 * lens[0], "{flat:?} {lens:?}");
}

#[test]
fn wedge_deflects_light_toward_its_thick_side() {
    let powers = simulate_single_mask(|x, _| 2.5 * x);
    assert!(powers[2] > 10.0 * powers[0], "{powers:?}");
}

#[test]
fn phases_equal_modulo_two_pi_give_identical_plates() {
    let directory = create_mask_network();
    let simulate_scores = |boundary_phases: [f64; 4]| {
        let phases: Vec<f64> =
            (0..2 * MASK_SIDE_PIXELS * MASK_SIDE_PIXELS).map(|index| boundary_phases[index * index / 7 % 4]).collect();
        directory.save_array("phase.npy", &[2, MASK_SIDE_PIXELS, MASK_SIDE_PIXELS], &phases);
        directory.run_command("compile design.yaml --rounding nearest --out out", 0);
        directory.simulate_design("out")
    };
    let pi = std::f64::consts::PI;
    assert!(
        compute_relative_error(
            &simulate_scores([-pi, -1e-9, 2.0 * pi, 7.0 * pi]),
            &simulate_scores([pi, 0.0, 0.0, pi])
        ) < 1e-5
    );
}

#[test]
fn passes_lower_phases_to_levels_and_taps() {
    let directory = create_mask_network();
    directory.edit_file("design.yaml", |text| text + "  expressway: [1, 3]\n");
    let dump = directory
        .run_command("compile design.yaml --fab clear.yaml --levels 4 --max-output-error 9 --out out --dump-ir", 0)
        .stderr;
    let passes: Vec<_> = dump.lines().filter_map(|log_line| log_line.strip_prefix("; after ")).collect();
    assert_eq!(passes, ["import", "height", "offset", "quantize", "tap", "tile"]);
    let final_ir = dump.rsplit("; after").next().unwrap();
    assert!(final_ir.contains("mask(4 levels from") && final_ir.contains("tap(split 1.000"), "{final_ir}");
}

#[test]
fn two_levels_adapt_to_the_phase_distribution() {
    let directory = create_mask_network();
    let binary: Vec<f32> = generate_mask_phases().iter().map(|&phase| if phase > 0.0 { 1.5 } else { 3.0 }).collect();
    let noisy: Vec<f32> =
        binary.iter().zip(generate_random_values(binary.len(), 3)).map(|(phase, noise)| phase + 0.2 * noise).collect();
    directory.save_array("phase.npy", &[2, MASK_SIDE_PIXELS, MASK_SIDE_PIXELS], &noisy);
    let measure_error = |rounding| {
        let command = format!(
            "compile design.yaml --fab clear.yaml --levels 2 --rounding {rounding} --data x.npy --max-output-error 9 --out out"
        );
        directory.run_json_command(&command, 0)["output_error"].as_f64().unwrap()
    };
    assert!(measure_error("best") < 0.3 * measure_error("nearest"));
}

#[test]
fn refinement_compensates_for_few_levels_and_propagator_mismatch() {
    let directory = create_mask_network();
    directory.save_array("calibration.npy", &[200, 2, 2], &generate_random_values(800, 4));
    for (propagator, level_count) in [("physical", 3), ("fresnel\n  boundary: periodic", 16)] {
        directory.write_file("design.yaml", MASK_DESIGN_YAML.replace("physical", propagator));
        let measure_agreement = |flags| {
            let command = format!(
                "compile design.yaml --levels {level_count} --data x.npy --max-output-error 9 --out out {flags}"
            );
            directory.run_json_command(&command, 0)["agreement"].as_f64().unwrap()
        };
        let (rounded, refined) = (measure_agreement(""), measure_agreement("--calibration calibration.npy"));
        assert!(1.0 - refined < (1.0 - rounded) / 2.0, "{propagator}: {rounded} {refined}");
    }
}

#[test]
fn expressway_is_simulated_from_its_tap_table_with_splitting_loss() {
    let directory = create_mask_network();
    directory.edit_file("design.yaml", |text| text + "  expressway: [1, -3]\n");
    let result = directory.run_json_command("compile design.yaml --fab clear.yaml --data x.npy --out out", 1);
    // A passive expressway passes 1 / Σ|w| of the trained field.
    assert!((result["output_error"].as_f64().unwrap() - 15.0 / 16.0).abs() < 0.01, "{result}");
    assert!(result["masks"]["scaled_error"].as_f64().unwrap() < 0.05, "{result}");
    assert!(directory.read_file("out/report.html").contains("idealised"));
    let original_outputs = directory.simulate_design("out");
    directory.write_file("out/expressway.csv", "layer;split;combine;phase_rad\n2;1;0,75;0\n1;0;0,25;0\n");
    assert!(compute_relative_error(&directory.simulate_design("out"), &original_outputs) > 0.1);
    directory.write_file("out/expressway.csv", "layer,split,combine,phase_rad\n1,0.5,1,0\n2,1,1,0\n");
    assert!(directory.run_command("verify out --data x.npy", 2).stderr.contains("passive"));
}

#[test]
fn convention_mismatch_fails_and_names_the_correction() {
    let directory = create_mask_network();
    directory.run_command("compile design.yaml --out out", 0);
    directory.save_array("labels.npy", &[300], &predict_classes(&directory));
    for (key, advice) in [
        ("sign: -1", "negate `sign`"),
        ("axes: [column, row]", "swap row and column in `axes`"),
        ("flip: column", "toggle column in `flip`"),
        ("flip: layer", "toggle layer in `flip`"),
    ] {
        directory.write_file("design.yaml", format!("{MASK_DESIGN_YAML}  {key}\n"));
        let stdout = directory.run_command("compile design.yaml --data x.npy --labels labels.npy --out out", 1).stdout;
        assert!(stdout.contains(&format!("In the design file, {advice}\n")), "{stdout}");
    }
}

#[test]
fn mask_results_do_not_depend_on_thread_count() {
    let directory = create_mask_network();
    let compile_plate = |thread_count: u32| {
        directory.run_command(
            &format!(
                "compile design.yaml --levels 4 --calibration x.npy --max-output-error 9 --threads {thread_count} --out out"
            ),
            0,
        );
        (std::fs::read(directory.path("out/masks/layer_02.stl")).unwrap(), directory.simulate_design("out"))
    };
    assert!(compile_plate(1) == compile_plate(3));
}

#[test]
fn heights_and_level_indices_are_rejected_as_phases() {
    let directory = create_mask_network();
    let save_values = |convert: &dyn Fn(f32) -> f32| {
        let values: Vec<f32> = generate_mask_phases().iter().map(|phase| convert(phase / TAU + 0.5)).collect();
        directory.save_array("phase.npy", &[2, MASK_SIDE_PIXELS, MASK_SIDE_PIXELS], &values);
    };
    type Conversion = fn(f32) -> f32;
    let rejected: [(Conversion, &str, &str); 11] = [
        (|turns| 1.5 + 1.05 * turns, "", "relief in mm"),
        (|turns| (7.0 * turns).floor(), "", "integers"),
        (|turns| 1.04e-3 * turns, "", "flat plates"),
        (|turns| 1.04e-3 * turns, "values: turns", "flat plates"),
        (|turns| 1.04 * turns, "", "relief in mm"),
        (|turns| 0.5 + 1.21 * turns, "", "relief in mm"),
        (|turns| 500.0 + 1040.0 * turns, "", "relief in µm"),
        (|turns| (256.0 * turns).floor(), "", "integers"),
        (|turns| (4.0 * turns).floor(), "", "integers"),
        (|turns| (4.0 * turns).floor(), "values: turns", "whole turns"),
        (|turns| 360.0 * turns - 180.0, "", "degrees"),
    ];
    for (convert, key, cause) in rejected {
        save_values(&convert);
        directory.write_file("design.yaml", format!("{MASK_DESIGN_YAML}  {key}\n"));
        let error = directory.run_command("inspect design.yaml", 2).stderr;
        assert!(error.contains(cause) && error.contains("phase = 2π"), "{cause}: {error}");
    }
    let accepted: [(Conversion, &str); 7] = [
        (|turns| 0.2 * turns - 0.1, ""),
        (|turns| 0.3 * turns, ""),
        (|turns| PI + turns - 0.5, ""),
        (|turns| PI * turns.round(), ""),
        (|turns| 120.0 * turns - 60.0, ""),
        (|turns| 1.04 * turns, "values: radians"),
        (|turns| (360.0 * turns).floor(), "values: degrees"),
    ];
    for (convert, key) in accepted {
        save_values(&convert);
        directory.write_file("design.yaml", format!("{MASK_DESIGN_YAML}  {key}\n"));
        directory.run_command("inspect design.yaml", 0);
    }
    // An unwrapped wedge spans many turns, but is continuous along its rows.
    let wedge: Vec<f32> = (0..2 * MASK_SIDE_PIXELS * MASK_SIDE_PIXELS)
        .map(|index| 3.1 * (index % MASK_SIDE_PIXELS + index / MASK_SIDE_PIXELS % MASK_SIDE_PIXELS) as f32)
        .collect();
    directory.save_array("phase.npy", &[2, MASK_SIDE_PIXELS, MASK_SIDE_PIXELS], &wedge);
    directory.write_file("design.yaml", MASK_DESIGN_YAML);
    directory.run_command("inspect design.yaml", 0);
}

#[test]
fn key_or_flag_without_effect_is_rejected_even_at_its_default() {
    let directory = create_mask_network();
    directory.save_layer("layer", &generate_random_values(4, 1), 2);
    const CHIP: &str = "model: model.onnx\n";
    let unsized_design = &MASK_DESIGN_YAML.replace("size: 20, ", "");
    for (design, keys, flags, cause) in [
        (MASK_DESIGN_YAML, "system: {laser_power: 100 mW}", "", "line 9: system.laser_power: the key is for chips"),
        (MASK_DESIGN_YAML, "budgets: {max_pads: 9}", "", "budgets.max_pads: the key is for chips"),
        (MASK_DESIGN_YAML, "mesh: clements", "", "mesh: the key is for chips"),
        (MASK_DESIGN_YAML, "train: {mode: weight}", "", "train.mode: the key is for chips"),
        (MASK_DESIGN_YAML, "", "--symbol-rate 10GBd", "system.symbol_rate: the key is for chips"),
        (MASK_DESIGN_YAML, "", "--mapping shared", "mapping: the key is for chips"),
        (
            MASK_DESIGN_YAML,
            "",
            "--rounding nearest --calibration x.npy",
            "data.calibration: the key would have no effect",
        ),
        (MASK_DESIGN_YAML, "data: {train: x.npy}", "", "data.train: the key would have no effect"),
        (MASK_DESIGN_YAML, "  arrays: phase", "", "`arrays` would have no effect"),
        (
            MASK_DESIGN_YAML,
            "  rings: {grid: 9}\n  axes: [column, row]",
            "",
            "diffractive.axes: the key would have no effect",
        ),
        (unsized_design, "", "", "diffractive.input.resize: the key would have no effect"),
        (CHIP, "levels: 4", "", "levels: the key is for masks"),
        (CHIP, "train: {whitening: 0.1}", "", "train.whitening: the key is for masks"),
        (CHIP, "train: {epochs: 3}", "", "train: the key would have no effect"),
        (CHIP, "search: {epochs: 3}", "", "search: the key would have no effect"),
        (CHIP, "mesh: attenuator\nsystem: {oscillator_power: 1 mW}", "", "no local oscillator"),
        (CHIP, "delay: electronic", "--max-delay-loss 6dB", "max_delay_loss: the key would have no effect"),
        (CHIP, "mesh: butterfly\nmax_delay_loss: 6 dB", "", "max_delay_loss: the key would have no effect"),
    ] {
        directory.write_file("design.yaml", format!("{design}{keys}\n"));
        let error = directory.run_command(&format!("compile design.yaml --out out {flags}"), 2).stderr;
        assert!(error.contains(cause) && !directory.path("out").exists(), "{keys} {flags}: {error}");
    }
    // A flag overrides the keys of the file that depend on it.
    directory.write_file("design.yaml", format!("{CHIP}max_delay_loss: 3 dB\n"));
    directory.run_command("inspect design.yaml --delay electronic", 0);
}

#[test]
fn invalid_mask_design_is_rejected_with_its_cause() {
    let directory = create_mask_network();
    directory.save_array(
        "nan.npy",
        &[2, MASK_SIDE_PIXELS, MASK_SIDE_PIXELS],
        &[f32::NAN; 2 * MASK_SIDE_PIXELS * MASK_SIDE_PIXELS],
    );
    for (original, replacement, flags, cause) in [
        ("phase.npy", "nan.npy", "", "NaN"),
        ("phase.npy", "none_*.npy", "", "no file has such a name"),
        ("phase.npy", "phase.npy\n  values: amplitude", "", "amplitude mask"),
        ("4 mm, ", "", "", "need 3 gaps"),
        ("4 mm,", "-4 mm,", "", "not between 0"),
        ("[16, 16, 3, 3]", "[16, 22, 3, 3]", "", "outside the 24×24 grid"),
        ("size: 20", "size: 25", "", "larger than the masks"),
        ("size: 20, resize: nearest", "", "--data x.npy", "input.size"),
        ("0.75 mm", "633 nm", "", "knows its material"),
        ("", "", "--fab siepic-ebeam", "makes chips"),
        ("", "", "--fab slm", "the modulator has"),
        ("", "", "--tile 4", "for chips"),
        ("", "", "--levels 1", "levels"),
        ("", "", "--objects 0", "--data"),
    ] {
        directory.write_file("design.yaml", MASK_DESIGN_YAML.replacen(original, replacement, 1));
        let error = directory.run_command(&format!("compile design.yaml --out out {flags}"), 2).stderr;
        assert!(error.contains(cause) && !directory.path("out").exists(), "{replacement} {flags}: {error}");
    }
}

#[test]
fn wrong_phase_encoding_sign_is_reported_and_chance_accuracy_fails() {
    let directory = create_mask_network();
    directory.write_file("design.yaml", MASK_DESIGN_YAML.replace("nearest", "nearest, encoding: negative-phase"));
    directory.run_command("compile design.yaml --out out", 0);
    directory.save_array("labels.npy", &[300], &predict_classes(&directory));
    directory.edit_file("design.yaml", |text| text.replace("negative-phase", "phase"));
    let command = "compile design.yaml --data x.npy --labels labels.npy --max-accuracy-drop 1 --out out";
    assert!(directory.run_command(command, 1).stdout.contains("set `input.encoding` to negative-phase"));
    directory.save_array("labels.npy", &[300], &(0..300).map(|sample| (sample % 4) as u8).collect::<Vec<_>>());
    assert!(directory.run_command(command, 1).stdout.contains("above chance"));
}

fn predict_classes(directory: &TestDirectory) -> Vec<u8> {
    let find_argmax = |scores: &[f32]| (0..4).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap() as u8;
    directory.simulate_design("out").chunks(4).map(find_argmax).collect()
}
