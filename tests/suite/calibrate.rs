//! Calibration from a measurement plan to corrected codes, on simulated dies whose parameters the fit does not read.

use crate::harness::TestDirectory;

const FIT_COMMAND: &str = "calibrate fit out --plan plan --readings readings.csv --output fitted.csv";

/// Writes a 5-mode chip, a plan, and the readings of a random die from `calibrate simulate` with `flags`.
fn simulate_measurements(flags: &str) -> TestDirectory {
    let directory = TestDirectory::with_layer(10, 10);
    directory.run_command("compile model.onnx --tile 5 --out out", 0);
    directory.run_command("calibrate plan out --out plan", 0);
    directory.run_command(
        &format!("calibrate simulate out --plan plan --output readings.csv --save-die true.csv {flags}"),
        0,
    );
    directory
}

/// Compiles for the fitted die, and returns the relative weight error on the true die.
fn measure_error_on_true_die(directory: &TestDirectory) -> f64 {
    directory.run_command(
        "compile model.onnx --tile 5 --die fitted.csv --input-bits 16 --out tuned --max-output-error 10",
        0,
    );
    directory.measure_weight_error("tuned", "--die true.csv", 10)
}

#[test]
fn noisy_die_with_random_offsets_is_calibrated() {
    let directory = simulate_measurements("--seed 1 --vary port_phase=10");
    assert!(directory.measure_weight_error("out", "--die true.csv", 10) > 0.5);
    let fit = &directory.run_json_command(FIT_COMMAND, 0)["cores"][0];
    assert!(fit["power_error"].as_f64().unwrap() < 0.02 && fit["held_apart"].as_u64().unwrap() > 100, "{fit}");
    assert!(measure_error_on_true_die(&directory) < 0.01);
}

#[test]
fn dead_heaters_are_detected() {
    let directory = simulate_measurements("--seed 2");
    let mark_dead = |line: &str| {
        if line.starts_with("c0_v2_m2_theta") { format!("{}1\n", &line[..line.len() - 1]) } else { format!("{line}\n") }
    };
    directory.edit_file("true.csv", |text| text.lines().map(mark_dead).collect());
    directory.run_command("calibrate simulate out --plan plan --output readings.csv --die true.csv", 0);
    assert_eq!(directory.run_json_command(FIT_COMMAND, 0)["cores"][0]["dead"], serde_json::json!(["c0_v2_m2_theta"]));
}

#[test]
fn power_readings_fit_all_parameters_except_output_phases() {
    let directory = simulate_measurements("--seed 3");
    directory
        .edit_file("readings.csv", |text| text.lines().take(1 + 200 * 5).map(|line| format!("{line}\n")).collect());
    let summary = directory.run_json_command(FIT_COMMAND, 1);
    assert!(summary["cores"][0]["power_error"].as_f64().unwrap() < 0.02);
    assert!(summary["faults"][0].as_str().unwrap().contains("homodyne"));
}

#[test]
fn readings_of_another_plan_fail_and_invalid_tables_are_rejected() {
    let directory = simulate_measurements("");
    std::fs::remove_dir_all(directory.path("plan")).unwrap();
    directory.run_command("calibrate plan out --out plan --seed 1", 0);
    assert!(directory.run_json_command(FIT_COMMAND, 1)["cores"][0]["power_error"].as_f64().unwrap() > 0.3);
    let readings = directory.read_file("readings.csv");
    for (original, replacement, cause) in
        [("\n0,7,", "\n0,6,", "second row"), ("\n0,7,", "\n1,7,", "no core 1"), ("out_m4", "out_m5", "out_m4")]
    {
        directory.write_file("readings.csv", readings.replace(original, replacement));
        assert!(directory.run_command(FIT_COMMAND, 2).stderr.contains(cause));
    }
    assert!(directory.run_command(&FIT_COMMAND.replace("fitted", "readings"), 2).stderr.contains("also an input"));
}

#[test]
fn core_without_readings_or_known_offsets_fails() {
    let directory = TestDirectory::with_layer(4, 4);
    directory.run_command("compile model.onnx --tile 2 --cores 2 --out out", 0);
    directory.run_command("calibrate plan out --out plan --settings 50", 0);
    directory.run_command("calibrate simulate out --plan plan --output readings.csv --save-die true.csv", 0);
    directory.edit_file("readings.csv", |text| {
        text.lines().filter(|row| !row.starts_with("1,")).map(|row| format!("{row}\n")).collect()
    });
    directory.write_file("known.csv", "heater,resistance_ohm\nc1_v0_m0_phi,410\n");
    assert!(
        directory
            .run_command(&format!("{FIT_COMMAND} --die known.csv"), 1)
            .stdout
            .contains("neither readings nor known offsets")
    );
    let compile_command = "compile model.onnx --tile 2 --cores 2 --die fitted.csv --out tuned";
    assert!(directory.run_command(compile_command, 2).stderr.contains("the fit of core 1 failed"));
    directory.run_command(&format!("{FIT_COMMAND} --die true.csv"), 0);
    directory.run_command(compile_command, 0);
}

#[test]
fn failed_fit_is_rejected_after_spreadsheet_round_trip_but_can_be_refitted() {
    let directory = simulate_measurements("--seed 1");
    directory.run_command(&format!("{FIT_COMMAND} --max-error 0.001"), 1);
    directory.edit_file("fitted.csv", |table| {
        let mut rows = Vec::from_iter(table.lines().map(|row| row.replace(',', ";").replace('.', ",").to_uppercase()));
        rows[1..].sort();
        format!("\u{feff}{}\r\n", rows.join("\r\n"))
    });
    for command in ["compile model.onnx --tile 5 --out tuned", "verify out --data x.npy"] {
        assert!(
            directory
                .run_command(&format!("{command} --die fitted.csv"), 2)
                .stderr
                .contains("the fit of core 0 failed")
        );
    }
    directory.run_command(&format!("{} --die fitted.csv", FIT_COMMAND.replace("fitted", "refitted")), 0);
    let compile_command = "compile model.onnx --tile 5 --die refitted.csv --out tuned";
    directory.run_command(compile_command, 0);
    directory.edit_file("refitted.csv", |table| table.lines().take(50).map(|row| format!("{row}\n")).collect());
    assert!(directory.run_command(compile_command, 2).stderr.contains("no `offset_rad` for 6 of"));
}

#[test]
fn error_of_a_passed_fit_counts_in_the_verdict() {
    let directory = simulate_measurements("--seed 1 --noise 0.08");
    let fit = &directory.run_json_command(&format!("{FIT_COMMAND} --max-error 0.5"), 0)["cores"][0];
    assert!((0.06..0.2).contains(&fit["power_error"].as_f64().unwrap()), "{fit}");
    for command in ["compile model.onnx --tile 5 --die fitted.csv --out tuned", "verify tuned --data x.npy"] {
        assert_eq!(directory.run_json_command(command, 1)["violations"][0]["rule"], "die-fit");
    }
    directory.run_command("verify tuned --data x.npy --max-output-error 0.3", 0);
}
