//! Quantised phase codes, heater crosstalk, measured dies and noise.

use std::f32::consts::PI;

use crate::harness::{TestDirectory, compute_relative_error, generate_random_values};

/// Makes the converter error negligible, and disables the limit on the output error.
const HIGH_PRECISION_FLAGS: &str = "--input-bits 16 --adc-bits 24 --max-output-error 1000";

/// Compiles the layer with `flags` and returns its relative weight error.
fn compile_and_measure_error(directory: &TestDirectory, input_count: usize, flags: &str) -> f64 {
    directory.run_command(&format!("compile model.onnx --out out {HIGH_PRECISION_FLAGS} {flags}"), 0);
    directory.measure_weight_error("out", "", input_count)
}

/// Writes `die.csv` with random offsets, P_π and splits for the heaters of `out`. `is_dead` selects heaters by name.
fn write_die(directory: &TestDirectory, is_dead: impl Fn(&str) -> bool) {
    let (table, mut text) =
        (directory.read_file("out/wiring.csv"), "heater,offset_rad,p_pi_mw,split_in,split_out,dead\n".to_owned());
    for (name, random_values) in
        table.lines().skip(1).map(|row| row.split(',').next().unwrap()).zip(generate_random_values(4000, 3).chunks(4))
    {
        let splits = if name.ends_with("theta") {
            format!("{},{}", 0.5 + 0.05 * random_values[2], 0.5 + 0.05 * random_values[3])
        } else {
            ",".into()
        };
        text += &format!(
            "c0_{name},{},{},{splits},{}\n",
            PI * random_values[0],
            25.0 + random_values[1],
            u8::from(is_dead(name))
        );
    }
    directory.write_file("die.csv", text + "c0_in_m1,2.5,,,,\nc0_out_m0,-1,,,,\n");
}

#[test]
fn best_rounding_is_never_worse_than_nearest_and_much_better_at_few_bits() {
    let directory = TestDirectory::with_layer(11, 14);
    for (flags, min_improvement) in [
        ("--tile 8 --phase-bits 6", 2.5),
        ("--tile 8 --phase-bits 8 --mesh reck", 2.0),
        ("--tile 5 --phase-bits 2", 1.0),
        ("--tile 1 --phase-bits 4", 1.0),
        ("--tile 8 --phase-bits 12", 1.2),
    ] {
        let [nearest, best] = ["nearest", "best"]
            .map(|rounding| compile_and_measure_error(&directory, 14, &format!("{flags} --rounding {rounding}")));
        assert!(best * min_improvement <= nearest, "{flags}: {best} against {nearest}");
    }
}

#[test]
fn best_rounding_reduces_heater_power_with_unused_modes() {
    let directory = TestDirectory::with_layer(3, 8);
    let measure_power = |rounding| {
        let summary =
            directory.run_json_command(&format!("compile model.onnx --data x.npy --out out --rounding {rounding}"), 0);
        summary["chip"]["heater_power_w"].as_f64().unwrap()
    };
    assert!(measure_power("best") < 0.85 * measure_power("nearest"));
}

#[test]
fn calibration_data_lowers_error_on_same_distribution_for_any_thread_count() {
    let (directory, mixing) = (TestDirectory::with_layer(8, 24), generate_random_values(3 * 24, 5));
    for (name, seed) in [("train.npy", 6), ("x.npy", 7)] {
        let generate_sample = |latent_factors: &[f32]| {
            Vec::from_iter(
                mixing
                    .chunks(3)
                    .map(|coefficients| 1.0 + (0..3).map(|k| coefficients[k] * latent_factors[k]).sum::<f32>()),
            )
        };
        directory.save_array(
            name,
            &[300, 24],
            &Vec::from_iter(generate_random_values(900, seed).chunks(3).flat_map(generate_sample)),
        );
    }
    let compile_error_and_codes = |flags| {
        let command =
            format!("compile model.onnx --tile 8 --phase-bits 5 --data x.npy --out out {HIGH_PRECISION_FLAGS} {flags}");
        (
            directory.run_json_command(&command, 0)["output_error"].as_f64().unwrap(),
            directory.read_file("out/phases.csv"),
        )
    };
    let (uncalibrated, calibrated) =
        (compile_error_and_codes(""), compile_error_and_codes("--calibration train.npy --threads 1"));
    assert!(calibrated.0 < uncalibrated.0 / 3.0, "{} against {}", calibrated.0, uncalibrated.0);
    assert!(calibrated == compile_error_and_codes("--calibration train.npy --threads 3"));
    // Constant calibration samples must not increase the error much.
    for value in [0.0f32, 1.0] {
        directory.save_array("constant.npy", &[2, 24], &[value; 48]);
        assert!(compile_error_and_codes("--calibration constant.npy").0 < 2.0 * uncalibrated.0);
    }
}

#[test]
fn crosstalk_and_wires_are_simulated_and_compensated() {
    let directory = TestDirectory::with_layer(8, 8);
    directory.write_file("fab.yaml", "extends: siepic-ebeam\npackage: {ground: 7 ohm}\n");
    for rounding in ["best", "nearest"] {
        assert!(
            compile_and_measure_error(&directory, 8, &format!("--fab fab.yaml --phase-bits 16 --rounding {rounding}"))
                < 3e-4
        );
    }
    let manifest = directory.read_file("out/manifest.json");
    for (original, zeroed) in
        [("\"share\": 0.015", "\"share\": 0.0"), ("\"ground\": \"7 ohm\"", "\"ground\": \"0 ohm\"")]
    {
        directory.write_file("out/manifest.json", &manifest);
        directory.edit_file("out/manifest.json", |text| text.replace(original, zeroed));
        assert!(directory.measure_weight_error("out", "", 8) > 0.03, "{original}");
    }
}

#[test]
fn die_file_is_corrected_for_and_stored_with_the_design() {
    let directory = TestDirectory::with_layer(8, 16);
    compile_and_measure_error(&directory, 16, "--tile 8");
    write_die(&directory, |_| false);
    assert!(directory.measure_weight_error("out", "--die die.csv", 16) > 0.5);
    let [nearest, best] = ["nearest", "best"].map(|rounding| {
        compile_and_measure_error(&directory, 16, &format!("--tile 8 --die die.csv --rounding {rounding}"))
    });
    assert!(best < 1.5e-3 && (10.0 * best..0.3).contains(&nearest), "{best} {nearest}");
    assert_eq!(directory.measure_weight_error("out", "--die die.csv", 16), best);
}

#[test]
fn dead_heaters_are_compensated_or_fail_the_design() {
    let directory = TestDirectory::with_layer(6, 12);
    compile_and_measure_error(&directory, 12, "--tile 8");
    write_die(&directory, |name| ["v3_m3_theta", "u2_m4_phi", "v8_m1_out"].contains(&name));
    assert!(compile_and_measure_error(&directory, 12, "--tile 8 --die die.csv") < 3e-3);
    write_die(&directory, |name| !name.ends_with("out"));
    assert_eq!(
        directory.run_json_command("compile model.onnx --tile 6 --out other", 0)["weight_error"],
        serde_json::Value::Null
    );
    let summary = directory.run_json_command("compile model.onnx --tile 8 --die die.csv --out out", 1);
    assert_eq!(summary["violations"][0]["rule"], "weight-error");
    let summary =
        directory.run_json_command("compile model.onnx --tile 8 --die die.csv --calibration x.npy --out out", 1);
    assert!(summary["violations"][0]["rule"] == "calibration" && summary["die_offsets"] == 136, "{summary}");
}

#[test]
fn calibration_data_scale_mismatch_is_reported() {
    let directory = TestDirectory::with_layer(4, 4);
    directory.save_array(
        "bytes.npy",
        &[100, 4],
        &Vec::from_iter(generate_random_values(400, 4).iter().map(|value| 255.0 * value.abs())),
    );
    let message = directory
        .run_command("compile model.onnx --phase-bits 5 --data x.npy --calibration bytes.npy --out out", 1)
        .stdout;
    assert!(message.contains("times the size of the test samples"), "{message}");
}

#[test]
fn model_at_chance_accuracy_fails() {
    let directory = TestDirectory::with_layer(4, 4);
    directory.save_array("labels.npy", &[100], &Vec::from_iter((0..100u8).map(|sample| sample % 4)));
    let command = "compile model.onnx --data x.npy --max-accuracy-drop 1 --out out";
    assert!(!directory.run_command(command, 0).stdout.contains("chance"));
    assert!(directory.run_command(&format!("{command} --labels labels.npy"), 1).stdout.contains("above chance"));
}

#[test]
fn invalid_die_file_is_rejected_with_its_cause() {
    let directory = TestDirectory::with_layer(2, 2);
    for (text, cause) in [
        ("heater,offset_rad\nc0_v9_m0_phi,1", "line 2: the chip has no heater or port `c0_v9_m0_phi`"),
        ("heater,offset_rad\nc1_v0_m0_phi,1", "no heater or port"),
        ("heater,offset\nc0_v0_m0_phi,1", "the nearest is `offset_rad`"),
        ("heater,p_pi_mw,phase_rad\nc0_v0_m0_phi,25,1", "the nearest is `offset_rad`"),
        ("heater,offset_rad\nc0_v0_m0_phi,170", "not degrees"),
        ("heater,loss_db\nc0_out_m0,-12", "a loss is positive"),
        ("heater,note\nc0_v0_m0_phi,1", "needs one of the columns"),
        ("heater,p_pi_mw\nc0_v0_m0_phi,0.025", "p_pi_mw: must be from"),
        ("heater,split_in\nc0_v0_m0_theta,48", "split_in: must be from"),
        ("heater,split_in\nc0_v0_m0_phi,0.48", "`theta` heater"),
        ("heater,dead\nc0_in_m0,1", "a port has only"),
        ("heater,dead\nc0_v0_m0_phi,1\nC0_V0_M0_PHI,0", "line 3: there is a second row"),
    ] {
        directory.write_file("die.csv", text);
        let message = directory.run_command("compile model.onnx --die die.csv --out out", 2).stderr;
        assert!(message.contains("die.csv") && message.contains(cause), "{message}");
    }
    assert!(!directory.path("out").exists());
}

#[test]
fn noise_depends_on_seed_and_laser_power_but_not_thread_count() {
    let directory = TestDirectory::with_layer(8, 16);
    directory.save_array("x.npy", &[3000, 16], &generate_random_values(48_000, 2));
    let mut errors = Vec::new();
    for laser_power in ["1 mW", "4 mW"] {
        directory.write_file(
            "design.yaml",
            format!("model: model.onnx\ntile: 8\nfab: ideal\nlimits: {{max_output_error: 0.2}}\nsystem: {{laser_power: {laser_power}, symbol_repeats: 1}}\n"),
        );
        let summary = directory
            .run_json_command(&format!("compile design.yaml --data x.npy --out out {HIGH_PRECISION_FLAGS}"), 0);
        let noisy_outputs = directory.simulate_design("out --noise --threads 1");
        assert_eq!(noisy_outputs, directory.simulate_design("out --noise --threads 3"));
        assert_ne!(noisy_outputs, directory.simulate_design("out --noise --seed 1"));
        errors.push(f64::from(compute_relative_error(&noisy_outputs, &directory.simulate_design("out"))));
        assert!((summary["with_noise"]["output_error"].as_f64().unwrap() / errors[errors.len() - 1] - 1.0).abs() < 0.1);
    }
    // Four times the power doubles the signal, and adds some shot noise.
    assert!((1.1..2.0).contains(&(errors[0] / errors[1])), "{errors:?}");
}
