//! `compile`, `simulate` and `verify` on dense networks.

use std::fs;

use crate::harness::{TestDirectory, compute_relative_error, generate_random_values, resolve_repository_path};

#[test]
fn fashion_example_preserves_accuracy() {
    let directory = TestDirectory::new();
    for file in ["design.yaml", "model.onnx", "test.npz"] {
        directory.write_file(
            &format!("fashion/{file}"),
            fs::read(resolve_repository_path("examples/fashion-mlp").join(file)).unwrap(),
        );
    }
    let result = directory.run_json_command("compile fashion/design.yaml", 0);
    let get_number = |key: &str| result[key].as_f64().unwrap();
    assert!(
        get_number("trained_accuracy") > 0.88
            && get_number("hardware_accuracy") > get_number("trained_accuracy") - 0.005
    );
    assert!(get_number("output_error") < 0.01);
    assert_eq!((&result["chip"]["mzis"], &result["chip"]["heaters"]), (&256.into(), &528.into()));

    // The design directory is self-contained after a move, and includes the preprocessing settings.
    fs::rename(directory.path("out/fashion"), directory.path("moved")).unwrap();
    fs::remove_file(directory.path("fashion/model.onnx")).unwrap();
    assert_eq!(
        directory.run_json_command("verify moved --data fashion/test.npz", 0)["output_error"],
        result["output_error"]
    );
}

#[test]
fn every_mapping_gives_the_same_outputs() {
    let directory = TestDirectory::with_layer(7, 10);
    let outputs = ["", "--cores 2", "--mapping unrolled"].map(|flags| {
        let result =
            directory.run_json_command(&format!("compile model.onnx --tile 4 --fab ideal --out design {flags}"), 0);
        (
            result["chip"]["cores"].as_u64().unwrap(),
            result["chip"]["latency_s"].as_f64().unwrap(),
            directory.simulate_design("design"),
        )
    });
    assert_eq!(outputs.each_ref().map(|run| run.0), [1, 2, 6]);
    assert!(outputs[0].1 > outputs[1].1 && outputs[1].1 > 1000.0 * outputs[2].1, "more cores reprogram less");
    assert!(outputs[0].2 == outputs[1].2 && outputs[1].2 == outputs[2].2);
}

#[test]
fn badly_scaled_and_degenerate_weights_keep_their_accuracy() {
    type WeightTransform = fn(usize, usize, f32) -> f32;
    let compute_input_scale = |index: usize| 10f32.powi(index as i32 % 7 - 3);
    let cases: [(WeightTransform, bool); 5] = [
        (|row, _, weight| weight * 10f32.powi(row as i32 % 7 - 3), false),
        (|_, column, weight| weight / 10f32.powi(column as i32 % 7 - 3), true),
        (|_, _, _| 1.0, false),
        (|row, column, _| f32::from(row == column), false),
        (|row, column, weight| if row < 16 && column < 16 { 0.0 } else { weight }, false),
    ];
    for (case_index, (transform_weight, has_scaled_inputs)) in cases.into_iter().enumerate() {
        let directory = TestDirectory::new();
        let weights: Vec<f32> = generate_random_values(400, 3)
            .iter()
            .enumerate()
            .map(|(k, &w)| transform_weight(k / 20, k % 20, w))
            .collect();
        let scale_input = |(k, x): (usize, &f32)| if has_scaled_inputs { x * compute_input_scale(k % 20) } else { *x };
        let inputs: Vec<f32> = generate_random_values(2000, 4).iter().enumerate().map(scale_input).collect();
        directory.save_layer("layer", &weights, 20);
        directory.save_array("x.npy", &[100, 20], &inputs);
        directory.run_command("compile model.onnx --out design", 0);
        let outputs = directory.simulate_design("design");
        for (row, weights) in weights.chunks(20).enumerate() {
            let expected: Vec<f32> =
                inputs.chunks(20).map(|x| x.iter().zip(weights).map(|(x, w)| x * w).sum()).collect();
            let actual: Vec<f32> = outputs.iter().skip(row).step_by(20).copied().collect();
            assert!(compute_relative_error(&actual, &expected) < 0.02, "case {case_index}, row {row}");
        }
    }
}

#[test]
fn layer_of_zeros_gives_zeros() {
    let directory = TestDirectory::with_layer(3, 3);
    directory.save_layer("layer", &[0.0; 9], 3);
    assert_eq!(directory.run_json_command("compile model.onnx --data x.npy --out design", 0)["output_error"], 0.0);
}

#[test]
fn output_does_not_depend_on_thread_count() {
    let directory = TestDirectory::with_layer(40, 40);
    let [first, second] = [1, 3].map(|threads| {
        directory.run_command(&format!("compile model.onnx --data x.npy --threads {threads} --out design"), 0);
        let files = fs::read_dir(directory.path("design")).unwrap().map(|entry| entry.unwrap().path());
        files.map(|path| (path.clone(), fs::read(path).unwrap())).collect::<std::collections::BTreeMap<_, _>>()
    });
    assert!(first == second);
}

#[test]
fn limits_decide_the_verdict_and_a_failed_design_is_still_written() {
    let directory = TestDirectory::with_layer(8, 8);
    let result = directory.run_json_command("compile model.onnx --data x.npy --phase-bits 4 --out design", 1);
    assert_eq!((&result["passed"], &result["violations"][0]["rule"]), (&false.into(), &"output-error".into()));
    assert!(directory.read_file("design/report.html").contains("FAILED"));
    directory.run_command("verify design --data x.npy --max-output-error 1", 0);
    let result = directory.run_json_command("verify design --data x.npy --max-output-error 1 --min-agreement 1", 1);
    assert!(result["agreement"].as_f64().unwrap() < 1.0, "{result}");
}

#[test]
fn chip_larger_than_its_die_fails_without_a_layout() {
    let directory = TestDirectory::with_layer(8, 8);
    directory.run_command("compile model.onnx --out design", 0);
    let result = directory.run_json_command("compile model.onnx --die-size 0.5x0.5 --out design", 1);
    assert_eq!(result["violations"][0]["rule"], "die-size");
    assert!(!directory.path("design/chip.gds").exists(), "the stale layout must be removed");
    directory.run_command("verify design --data x.npy", 1);
}

#[test]
fn receiver_gain_compensates_only_the_compile_time_loss() {
    let directory = TestDirectory::with_layer(8, 8);
    directory.run_command("compile model.onnx --data x.npy --out design", 0);
    let original_outputs = directory.simulate_design("design");
    directory.edit_file("design/manifest.json", |text| text.replace("\"3 dB/cm\"", "\"6 dB/cm\""));
    let ratio = directory.simulate_design("design").iter().map(|y| y * y).sum::<f32>()
        / original_outputs.iter().map(|y| y * y).sum::<f32>();
    assert!((0.1..0.9).contains(&ratio), "{ratio}");
}

#[test]
fn test_vectors_reconstruct_the_outputs() {
    let directory = TestDirectory::with_layer(4, 4);
    directory.run_command("compile model.onnx --out design", 0);
    directory.run_command("simulate design --data x.npy --test-vectors codes.csv --sample 3", 0);
    let programs: serde_json::Value = serde_json::from_str(&directory.read_file("design/programs.json")).unwrap();
    let table = directory.read_file("codes.csv");
    let rows: Vec<Vec<f64>> =
        table.lines().skip(1).map(|row| row.split(',').map(|cell| cell.parse().unwrap()).collect()).collect();
    assert_eq!(rows.iter().map(|row| row[3].abs()).fold(0.0, f64::max), 127.0);
    let get_row_gain = |mode: f64| programs[0]["row_gain"][mode as usize].as_f64().unwrap();
    let outputs: Vec<f32> =
        rows.iter().map(|row| (row[4] * 2.0 / 2047.0 * row[5] * get_row_gain(row[2])) as f32).collect();
    assert!(compute_relative_error(&outputs, &directory.simulate_design("design")[12..16]) < 1e-6);
}

#[test]
fn layer_name_is_escaped_in_outputs() {
    let (directory, name) = (TestDirectory::with_layer(4, 4), "=1,\"</script><img src=x>\u{1b}[2J");
    directory.save_layer(name, &generate_random_values(16, 5), 4);
    directory.run_command("compile model.onnx --data x.npy --out design", 0);
    assert!(!directory.read_file("design/report.html").contains("<img"));
    assert_eq!(directory.run_json_command("verify design --data x.npy", 0)["layer_errors"][0]["layer"], name);
}

#[test]
fn the_ir_prints_after_every_pass() {
    let directory = TestDirectory::with_layer(3, 5);
    insta::assert_snapshot!(
        directory
            .run_command("compile model.onnx --tile 4 --cores 2 --rounding nearest --dump-ir --out design", 0)
            .stderr
    );
}
