//! Butterfly and attenuator cores, from a model to its verified files.

use serde_json::Value;

use crate::harness::{TestDirectory, compute_relative_error, generate_random_values};
use crate::models::OnnxGraphBuilder;

/// Returns a row-major block-circulant matrix with blocks of `size`, and a random signed scale on each row.
fn generate_block_circulant(output_count: usize, input_count: usize, size: usize, seed: u64) -> Vec<f32> {
    let (block_column_count, scales) = (input_count.div_ceil(size), generate_random_values(output_count, seed + 1000));
    let coefficients = generate_random_values(output_count.div_ceil(size) * block_column_count * size, seed);
    let compute_weight = |i: usize, j: usize| {
        scales[i] * coefficients[(i / size * block_column_count + j / size) * size + (i + size - j % size) % size]
    };
    (0..output_count * input_count).map(|index| compute_weight(index / input_count, index % input_count)).collect()
}

/// Writes `x.npy` and `model.onnx`, a 10 × 19 layer with circulant blocks of `size` that both core kinds accept.
fn create_circulant_layer(size: usize) -> TestDirectory {
    let directory = TestDirectory::with_layer(10, 19);
    directory.save_layer("layer", &generate_block_circulant(10, 19, size, 1), 19);
    directory
}

fn get_number(summary: &Value, pointer: &str) -> f64 {
    summary.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("no {pointer} in {summary}"))
}

#[test]
fn butterfly_maps_circulant_blocks_with_scaled_rows_and_partial_edge_blocks() {
    for (size, fab) in [(1, "ideal"), (2, "siepic-ebeam"), (4, "siepic-ebeam"), (8, "cornerstone-soi220")] {
        let flags = format!("--mesh butterfly --tile {size} --fab {fab} --data x.npy --out out");
        let summary = create_circulant_layer(size).run_json_command(&format!("compile model.onnx {flags}"), 0);
        assert!(
            get_number(&summary, "/output_error") < 0.01 && get_number(&summary, "/measures/path_mismatch_um") < 0.1
        );
        assert_eq!(summary["chip"]["couplers"], size * (size.ilog2() as usize + 2));
    }
}

#[test]
fn convolutions_map_when_circulant_per_tap_or_single_channel() {
    let directory = TestDirectory::new();
    let taps: Vec<_> = (0..4).map(|tap| generate_block_circulant(3, 4, 4, tap)).collect();
    let circulant_weights: Vec<f32> = (0..3 * 4 * 4).map(|index| taps[index % 4][index / 4]).collect();
    let graph = OnnxGraphBuilder::default().with_conv("x", "a", [4, 1, 3, 3], &[]).with_conv(
        "a",
        "b",
        [4, 1, 2, 2],
        &[("group", &[4])],
    );
    let graph = graph.with_weights("w", &[3, 4, 2, 2], &circulant_weights).with_node("Conv", &["b", "w"], "y", &[]);
    directory.write_file("model.onnx", graph.encode_model(&[1, 7, 7]));
    directory.save_array("x.npy", &[20, 1, 7, 7], &generate_random_values(20 * 49, 2));
    for mesh in ["butterfly", "attenuator"] {
        let summary =
            directory.run_json_command(&format!("compile model.onnx --mesh {mesh} --data x.npy --out out"), 0);
        assert!(get_number(&summary, "/output_error") < 0.02, "{summary}");
        assert_eq!(summary["chip"]["modes"], if mesh == "butterfly" { 4 } else { 16 });
        assert!(directory.read_file("out/schedule.json").contains("only Clements and Reck"));
    }
}

#[test]
fn narrow_block_that_needs_extreme_row_scales_stays_accurate() {
    let directory = TestDirectory::with_layer(8, 2);
    directory.save_layer("layer", &[[1.0, 0.05]; 7].concat(), 2);
    let summary = directory.run_json_command("compile model.onnx --mesh butterfly --data x.npy --out out", 0);
    assert!(get_number(&summary, "/output_error") < 0.01, "{summary}");
}

#[test]
fn butterfly_layout_passes_rules_with_other_crossing_and_process_dimensions() {
    let directory = create_circulant_layer(4);
    for overrides in [
        "crossing: {width: 3 µm, length: 30 µm, taper: 20 µm}",
        "waveguide: {radius: 30 µm}\ngrating: {pitch: 250 µm}\nrules: {grid: 10 nm, max_vertices: 16}\nterminator: {tip: 80 nm}",
    ] {
        directory.write_file("fab.yaml", format!("extends: siepic-ebeam\n{overrides}\n"));
        let summary =
            directory.run_json_command("compile model.onnx --mesh butterfly --tile 4 --fab fab.yaml --out out", 0);
        assert!(get_number(&summary, "/measures/path_mismatch_um") < 0.1, "{overrides}: {summary}");
        assert_eq!(summary["chip"]["couplers"], 16);
        assert_eq!(directory.run_json_command("check out", 0)["violations"], serde_json::json!([]), "{overrides}");
    }
}

#[test]
fn non_circulant_layers_are_rejected_with_their_distance() {
    let directory = TestDirectory::new();
    // The circulant matrix nearest to `first` has 2 on its diagonal, so the relative distance is √(2 / 10).
    let layers = [("first", [3.0, 0.003, -0.003, 1.0]), ("good", [1.0, 2.0, 2.0, 1.0]), ("last", [1.0, 2.0, 3.0, 4.0])];
    let mut graph = OnnxGraphBuilder::default();
    for ((name, weights), [input, output]) in layers.into_iter().zip([["x", "a"], ["a", "b"], ["b", "y"]]) {
        graph = graph.with_weights(name, &[2, 2], &weights).with_named_node(
            name,
            "Gemm",
            &[input, name],
            output,
            &[("transB", &[1])],
        );
    }
    directory.write_file("model.onnx", graph.encode_model(&[2]));
    let message = directory.run_command("compile model.onnx --mesh butterfly --out out", 2).stderr;
    assert!(
        message.contains("`first` is 44.72%") && message.contains("`last`") && !message.contains("`good`"),
        "{message}"
    );
    assert!(message.contains("`train` with `mesh: butterfly`") && !directory.path("out").exists());
    assert!(
        create_circulant_layer(4).run_command("compile model.onnx --mesh butterfly", 2).stderr.contains("--tile 4")
    );
}

#[test]
fn options_unsupported_by_core_kind_are_rejected() {
    let directory = create_circulant_layer(4);
    directory.save_array("u.npy", &[2, 2], &[1.0f64, 0.0, 0.0, 1.0]);
    directory.run_command("compile model.onnx --mesh attenuator --tile 3 --out out", 0);
    for (command, cause) in [
        ("compile model.onnx --mesh butterfly --tile 6", "power of two"),
        ("compile model.onnx --mesh butterfly --delay optical", "only Clements and Reck"),
        ("compile model.onnx --mesh attenuator --delay optical", "only Clements and Reck"),
        ("decompose u.npy --mesh butterfly --output p.csv", "not a universal mesh"),
        ("decompose u.npy --mesh attenuator --output p.csv", "not a universal mesh"),
        ("calibrate plan out --out plan", "adds powers"),
    ] {
        assert!(directory.run_command(command, 2).stderr.contains(cause), "{command}");
    }
}

#[test]
fn best_rounding_has_lower_error_than_nearest_and_edited_code_changes_outputs() {
    for (mesh, min_improvement) in [("butterfly", 1.3), ("attenuator", 3.0)] {
        let directory = create_circulant_layer(4);
        let flags = format!("--mesh {mesh} --tile 4 --phase-bits 6 --input-bits 16 --adc-bits 20 --max-output-error 1");
        let [nearest, best] = ["nearest", "best"].map(|rounding| {
            directory.run_command(&format!("compile model.onnx {flags} --rounding {rounding} --out out"), 0);
            directory.measure_weight_error("out", "", 19)
        });
        assert!(min_improvement * best < nearest, "{mesh}: {best} against {nearest}");
        let original_outputs = directory.simulate_design("out");
        directory.edit_file("out/phases.csv", |table| {
            let row = table.lines().nth(1).unwrap();
            let mut cells: Vec<String> = row.split(',').map(str::to_owned).collect();
            cells[7] = if cells[7].parse::<u32>().unwrap() < 30 { "42" } else { "5" }.to_owned();
            table.replacen(row, &cells.join(","), 1)
        });
        assert!(compute_relative_error(&directory.simulate_design("out"), &original_outputs) > 0.005, "{mesh}");
    }
}

#[test]
fn crossing_loss_increases_noise_but_not_noise_free_error() {
    let directory = create_circulant_layer(8);
    let [lossless, lossy] = [0, 1].map(|loss| {
        directory.write_file("fab.yaml", format!("extends: siepic-ebeam\ncrossing: {{loss: {loss} dB}}\n"));
        directory.write_file(
            "design.yaml",
            "model: model.onnx\nsystem: {symbol_repeats: 1}\nlimits: {max_output_error: 0.1}\n",
        );
        directory
            .run_json_command("compile design.yaml --mesh butterfly --tile 8 --fab fab.yaml --data x.npy --out out", 0)
    });
    assert!((get_number(&lossy, "/chip/loss_db") - get_number(&lossless, "/chip/loss_db") - 8.0).abs() < 1e-9);
    assert_eq!(lossless["output_error"], lossy["output_error"]);
    assert!(get_number(&lossy, "/with_noise/output_error") > 1.5 * get_number(&lossless, "/with_noise/output_error"));
}

#[test]
fn attenuator_core_has_budgets_and_netlist_and_explains_missing_layout() {
    let directory = TestDirectory::with_layer(7, 12);
    let summary = directory
        .run_json_command("compile model.onnx --mesh attenuator --tile 5 --fab ideal --data x.npy --out out", 0);
    assert!(get_number(&summary, "/output_error") < 0.01 && summary["chip"]["heaters"] == 50);
    assert!((get_number(&summary, "/chip/loss_db") - 10.0).abs() < 1e-9, "each input is split into 10 paths");
    assert!(!directory.path("out/chip.gds").exists() && directory.path("out/netlist.json").exists());
    assert!(
        directory.read_file("out/report.html").contains("photodiodes")
            && directory.run_command("check out", 0).stdout.contains("photodiodes")
    );

    directory.write_file("design.yaml", "model: model.onnx\nmesh: attenuator\nbudgets: {max_loss: 12 dB}\n");
    directory.run_command("compile design.yaml --out out", 1);
    assert_eq!(directory.run_json_command("check out", 1)["violations"][0]["rule"], "loss");
}

#[test]
fn snr_is_linear_in_power_for_direct_detection_and_square_root_for_homodyne() {
    let directory = create_circulant_layer(4);
    let measure_noise = |mesh: &str, microwatts: u32| {
        let keys = format!(
            "model: model.onnx\nmesh: {mesh}\ntile: 4\nsystem: {{laser_power: {microwatts} µW, symbol_repeats: 1}}\n"
        );
        directory.write_file("design.yaml", keys);
        get_number(
            &directory.run_json_command("compile design.yaml --data x.npy --out out", 1),
            "/with_noise/output_error",
        )
    };
    for (mesh, expected_ratio) in [("attenuator", 4.0), ("butterfly", 2.0)] {
        assert!((measure_noise(mesh, 100) / measure_noise(mesh, 400) / expected_ratio - 1.0).abs() < 0.05, "{mesh}");
    }
}

#[test]
fn die_correction_restores_yield_and_butterfly_calibration_matches_true_die() {
    let directory = create_circulant_layer(4);
    for mesh in ["attenuator", "butterfly"] {
        directory.run_command(&format!("compile model.onnx --mesh {mesh} --tile 4 --out out"), 0);
        let results =
            directory.run_json_command("yield out --data x.npy --trials 4 --vary coupler=0.005,port_loss=0dB", 0);
        assert!(results["results"][0]["yield"] == 0.0 && results["results"][1]["yield"] == 1.0, "{mesh}: {results}");
    }
    directory.run_command("calibrate plan out --out plan", 0);
    directory.run_command("calibrate simulate out --plan plan --output readings.csv --save-die true.csv --seed 1", 0);
    directory.run_command("calibrate fit out --plan plan --readings readings.csv --output fitted.csv", 0);
    let [fitted_die_error, true_die_error] = ["fitted", "true"].map(|die| {
        let flags = format!("--mesh butterfly --tile 4 --die {die}.csv --max-output-error 1");
        directory.run_command(&format!("compile model.onnx {flags} --out tuned"), 0);
        directory.measure_weight_error("tuned", "--die true.csv", 19)
    });
    assert!(
        true_die_error < 0.1 && fitted_die_error < true_die_error + 0.01,
        "{fitted_die_error} against {true_die_error}"
    );
}
