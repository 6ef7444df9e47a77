//! The verdict of a chip as it is operated: with noise, settling, limited optical power and real phase offsets.

use serde_json::Value;

use crate::harness::{TestDirectory, compute_relative_error, generate_random_values};
use crate::models::OnnxGraphBuilder;

/// Compiles a random `size` × `size` layer into `out` with the design `keys`, and returns the JSON summary.
fn compile_layer(size: usize, keys: &str, flags: &str, status: i32) -> (TestDirectory, Value) {
    let directory = TestDirectory::with_layer(size, size);
    directory.write_file("design.yaml", format!("model: model.onnx\n{keys}\n"));
    let summary = directory.run_json_command(&format!("compile design.yaml --out out {flags}"), status);
    (directory, summary)
}

fn get_number(summary: &Value, pointer: &str) -> f64 {
    summary.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("no number at {pointer}: {summary}"))
}

fn list_rules(summary: &Value) -> Vec<&str> {
    summary["violations"].as_array().unwrap().iter().map(|violation| violation["rule"].as_str().unwrap()).collect()
}

#[test]
fn every_command_fails_when_maximum_repeats_miss_the_noise_budget() {
    let (directory, summary) = compile_layer(4, "system: {laser_power: 2 nW}", "", 1);
    assert_eq!(list_rules(&summary), ["noise"]);
    assert_eq!(summary["chip"]["symbol_repeats"], 4096);
    assert_eq!(list_rules(&directory.run_json_command("check out", 1)), ["noise"]);
    assert_eq!(list_rules(&directory.run_json_command("inspect design.yaml", 1)), ["noise"]);

    let verified = directory.run_json_command("verify out --data x.npy", 1);
    assert!(get_number(&verified, "/output_error") < 0.01 && get_number(&verified, "/with_noise/output_error") > 0.05);
    assert!(list_rules(&verified).contains(&"output-error"));
    assert_eq!(
        directory.run_json_command("yield out --data x.npy --trials 2 --correction per-die", 1)["results"][0]["passing"],
        0
    );
    assert_eq!(directory.run_json_command("sweep design.yaml --data x.npy --tile 2,4", 1)["cheapest"], Value::Null);
}

#[test]
fn repeats_meet_the_noise_budget_and_leave_noise_free_outputs_unchanged() {
    let format_keys = |repeats: &str| format!("system: {{laser_power: 100 µW{repeats}}}");
    let (single, failed) = compile_layer(8, &format_keys(", symbol_repeats: 1"), "--data x.npy", 1);
    let (repeated, passed) = compile_layer(8, &format_keys(""), "--data x.npy", 0);
    assert_eq!(single.simulate_design("out"), repeated.simulate_design("out"));

    let repeat_count = get_number(&passed, "/chip/symbol_repeats");
    let measure_noise = |directory: &TestDirectory| {
        compute_relative_error(&directory.simulate_design("out --noise"), &directory.simulate_design("out"))
    };
    let noise_ratio = f64::from(measure_noise(&single) / measure_noise(&repeated));
    assert!(repeat_count > 100.0 && (noise_ratio / repeat_count.sqrt() - 1.0).abs() < 0.01, "{noise_ratio}");

    // The only program stays loaded, so time and energy are proportional to the repeats.
    let compute_ratio = |pointer: &str| get_number(&passed, pointer) / get_number(&failed, pointer);
    assert!((compute_ratio("/chip/energy_per_inference_j") / repeat_count - 1.0).abs() < 1e-9);
    assert!((compute_ratio("/chip/inferences_per_s") * repeat_count - 1.0).abs() < 1e-9);
    let added_latency = get_number(&passed, "/chip/latency_s") - get_number(&failed, "/chip/latency_s");
    assert!((added_latency / (repeat_count - 1.0) / 1e-10 - 1.0).abs() < 1e-6);
}

#[test]
fn repeat_count_does_not_depend_on_test_data() {
    let [with_data, without_data] =
        ["--data x.npy", ""].map(|flags| compile_layer(8, "system: {laser_power: 1 mW}", flags, 0).1);
    assert_eq!(with_data["chip"], without_data["chip"]);
}

#[test]
fn link_budget_predicts_the_simulated_noise() {
    for mesh in ["clements", "attenuator"] {
        let (directory, summary) = compile_layer(8, &format!("mesh: {mesh}\nsystem: {{laser_power: 5 mW}}"), "", 0);
        // A sum of four uniform numbers is nearly Gaussian.
        let inputs =
            Vec::from_iter(generate_random_values(4 * 8 * 1000, 3).chunks(4).map(|terms| terms.iter().sum::<f32>()));
        directory.save_array("x.npy", &[1000, 8], &inputs);
        let simulated = f64::from(compute_relative_error(
            &directory.simulate_design("out --noise"),
            &directory.simulate_design("out"),
        ));
        let predicted = get_number(&summary, "/chip/noise_error");
        assert!((0.7..1.1).contains(&(simulated / predicted)), "{mesh}: {simulated} against {predicted}");
    }
}

#[test]
fn settling_time_follows_the_error_limit_and_its_residual_is_simulated() {
    let measure_settling_time =
        |keys: &str| get_number(&compile_layer(16, keys, "--tile 8", 0).1, "/chip/reprogramming_s");
    let default_settling_time = measure_settling_time("");
    assert_eq!(measure_settling_time("phase_bits: 7"), default_settling_time);
    // Halving the error limit adds ln 2 time constants of 10 µs.
    assert!(
        (measure_settling_time("limits: {max_output_error: 0.025}") - default_settling_time - 6.93e-6).abs() < 1e-6
    );

    let (directory, _) = compile_layer(16, "", "--tile 8", 0);
    let settled_outputs = directory.simulate_design("out");
    directory.edit_file("out/manifest.json", |text| {
        let mut manifest: Value = serde_json::from_str(&text).unwrap();
        manifest["hardware"]["mesh"]["settling_time"] = "30 µs".into();
        manifest.to_string()
    });
    assert_eq!(directory.simulate_design("out"), settled_outputs);
    assert!(get_number(&directory.run_json_command("verify out --data x.npy", 1), "/with_noise/output_error") > 0.1);
    assert_eq!(list_rules(&directory.run_json_command("check out", 1)), ["noise"]);
}

#[test]
fn energy_includes_all_optical_power_and_power_limits_are_checked() {
    let [weak, strong] = [1, 11].map(|milliwatts| {
        compile_layer(4, &format!("system: {{symbol_repeats: 1, oscillator_power: {milliwatts} mW}}"), "", 0).1
    });
    // 100 mW of inputs, a pilot tone of 25 mW and four oscillators.
    assert!((get_number(&weak, "/chip/optical_power_w") - 0.129).abs() < 1e-12);
    let [weak_energy, strong_energy] =
        [&weak, &strong].map(|summary| get_number(summary, "/chip/energy_per_inference_j"));
    assert!(((strong_energy - weak_energy) / (0.04 * 1e-10) - 1.0).abs() < 1e-6);

    for (system, device) in [
        ("laser_power: 1 W", "a waveguide"),
        ("laser_power: 20 W", "a grating"),
        ("oscillator_power: 1 W", "a receiver"),
    ] {
        let summary = compile_layer(4, &format!("system: {{{system}}}"), "", 1).1;
        assert!(list_rules(&summary).iter().all(|&rule| rule == "optical-power"));
        assert!(summary["violations"].to_string().contains(device), "{summary}");
    }
}

#[test]
fn heater_power_is_that_of_a_die_with_random_offsets() {
    for rounding in ["best", "nearest"] {
        let (directory, nominal) = compile_layer(48, &format!("rounding: {rounding}"), "", 0);
        let table = directory.read_file("out/phases.csv");
        let heater_names = table.lines().skip(1).take(528).map(|row| row.split(',').nth(2).unwrap());
        let offsets = generate_random_values(528, 7).into_iter().map(|value| std::f32::consts::PI * (1.0 + value));
        let rows = String::from_iter(heater_names.zip(offsets).map(|(name, offset)| format!("{name},{offset}\n")));
        directory.write_file("die.csv", format!("heater,offset_rad\n{rows}"));
        let calibrated = directory.run_json_command("compile design.yaml --die die.csv --out calibrated", 0);
        let compute_ratio = |pointer: &str| get_number(&nominal, pointer) / get_number(&calibrated, pointer);
        assert!(
            (compute_ratio("/chip/heater_power_w") - 1.0).abs() < 0.06,
            "{rounding}: {}",
            compute_ratio("/chip/heater_power_w")
        );
        assert!((1.0..1.2).contains(&compute_ratio("/chip/peak_heater_power_w")), "{rounding}");
    }
}

#[test]
fn coarse_rounding_fails_without_test_data() {
    assert_eq!(list_rules(&compile_layer(8, "phase_bits: 3", "", 1).1), ["weight-error"]);
    let (directory, summary) = compile_layer(8, "input_bits: 3", "", 1);
    for result in
        [summary, directory.run_json_command("check out", 1), directory.run_json_command("inspect design.yaml", 1)]
    {
        assert_eq!(list_rules(&result), ["converter-error"]);
    }
}

#[test]
fn rounding_errors_of_layers_accumulate() {
    let build_model = |layer_count: usize| {
        // This matrix is a rotation, so every layer preserves the norms of the signal and of the error.
        let graph = OnnxGraphBuilder::default().with_weights("w", &[2, 2], &[0.6, -0.8, 0.8, 0.6]);
        let names = Vec::from_iter(
            ["x".to_owned()]
                .into_iter()
                .chain((1..layer_count).map(|index| format!("h{index}")))
                .chain(["y".to_owned()]),
        );
        names
            .windows(2)
            .fold(graph, |graph, pair| graph.with_node("MatMul", &[&pair[0], "w"], &pair[1], &[]))
            .encode_model(&[2])
    };
    for (layer_count, status) in [(1, 0), (16, 1)] {
        let directory = TestDirectory::new();
        directory.write_file("model.onnx", build_model(layer_count));
        let summary = directory.run_json_command("compile model.onnx --input-bits 5 --out out", status);
        let expected_rules: &[&str] = if status == 0 { &[] } else { &["converter-error"] };
        assert_eq!(list_rules(&summary), expected_rules, "{layer_count} layers");
    }
}

#[test]
fn core_that_exceeds_its_die_fails_compile_and_inspect() {
    for mesh in ["attenuator", "clements"] {
        let (directory, summary) = compile_layer(8, &format!("mesh: {mesh}\ndie_size: 3x2"), "", 1);
        assert_eq!(list_rules(&summary), ["die-size"]);
        assert_eq!(list_rules(&directory.run_json_command("inspect design.yaml", 1)), ["die-size"]);
    }
}

#[test]
fn network_that_amplifies_noise_gets_more_repeats() {
    // The second layer takes the small difference of two nearly equal outputs of the first.
    let row = generate_random_values(8, 1);
    let similar_row = Vec::from_iter(
        row.iter().zip(generate_random_values(8, 5)).map(|(weight, perturbation)| weight + 0.1 * perturbation),
    );
    let graph = OnnxGraphBuilder::default().with_weights("first", &[2, 8], &[row, similar_row].concat());
    let graph = graph.with_weights("second", &[1, 2], &[1.0, -1.0]).with_node(
        "Gemm",
        &["x", "first"],
        "h",
        &[("transB", &[1])],
    );
    let graph =
        graph.with_node("LeakyRelu", &["h"], "a", &[]).with_node("Gemm", &["a", "second"], "y", &[("transB", &[1])]);
    let directory = TestDirectory::with_layer(1, 8);
    directory.write_file("model.onnx", graph.encode_model(&[8]));
    directory.write_file("design.yaml", "model: model.onnx\nmapping: unrolled\nsystem: {laser_power: 10 mW}\n");
    directory.run_command("compile design.yaml --out out", 0);
    let noise = compute_relative_error(&directory.simulate_design("out --noise"), &directory.simulate_design("out"));
    assert!((0.005..0.025).contains(&noise), "{noise}");
}
