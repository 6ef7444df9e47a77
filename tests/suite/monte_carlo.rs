//! Monte Carlo yield of chip dies and printed mask stacks.

use crate::harness::{TestDirectory, generate_random_values};
use crate::masks::create_mask_network;
use crate::models::OnnxGraphBuilder;

const YIELD_COMMAND: &str = "yield out --data x.npy";

fn compile_chip() -> TestDirectory {
    let directory = TestDirectory::with_layer(4, 8);
    directory.run_command("compile model.onnx --tile 4 --out out", 0);
    directory
}

#[test]
fn corrected_dies_pass_and_offsets_are_the_dominant_failure_cause() {
    let directory = compile_chip();
    let summary =
        directory.run_json_command(&format!("{YIELD_COMMAND} --trials 16 --min-yield 0.9 --report yield.html"), 0);
    let [uncorrected, corrected] = [0, 1].map(|group| &summary["results"][group]);
    assert!(uncorrected["yield"] == 0.0 && corrected["yield"] == 1.0, "{summary}");
    assert!((corrected["interval"][0].as_f64().unwrap() - 0.806).abs() < 1e-3);
    assert_eq!(uncorrected["causes"][0]["cause"], "offset");
    let bins = uncorrected["histograms"][0]["bins"].as_array().unwrap();
    assert_eq!(bins.iter().map(|bin| bin["trials"].as_u64().unwrap()).sum::<u64>(), 16);
    assert!(directory.read_file("yield.html").contains("Each die corrected"));
    directory.run_command(&format!("{YIELD_COMMAND} --trials 4 --min-yield 0.5 --correction none"), 1);
}

#[test]
fn merged_trial_ranges_equal_the_full_run() {
    let (directory, command) =
        (compile_chip(), format!("{YIELD_COMMAND} --vary offset=0.01,p_pi=0.003,resistance=0 --seed 7"));
    let full_run = directory.run_json_command(&format!("{command} --trials 20 --output whole.json"), 0);
    assert!((0.05..0.95).contains(&full_run["results"][0]["yield"].as_f64().unwrap()), "{full_run}");
    directory.run_command(&format!("{command} --trials 9 --threads 1 --output a.json"), 0);
    directory.run_command(&format!("{command} --first 7 --trials 13 --threads 3 --output b.json"), 0);
    assert_eq!(directory.run_json_command("yield --merge b.json a.json --output merged.json", 0), full_run);
    assert_eq!(directory.read_file("merged.json"), directory.read_file("whole.json"));

    directory.save_array("x.npy", &[100, 8], &[1f32; 800]);
    directory.run_command(&format!("{command} --trials 1 --output c.json"), 0);
    assert!(directory.run_command("yield --merge a.json c.json", 2).stderr.contains("fingerprint"));
}

#[test]
fn invalid_variation_is_rejected() {
    let directory = compile_chip();
    for (variation, cause) in
        [("cupler=0.1", "cupler"), ("loss=1", "unit"), ("dead=2", "variation.dead"), ("dead", "KEY=VALUE")]
    {
        assert!(
            directory.run_command(&format!("{YIELD_COMMAND} --vary {variation}"), 2).stderr.contains(cause),
            "{variation}"
        );
    }
}

#[test]
fn each_plate_variation_lowers_yield() {
    let directory = create_mask_network();
    directory.run_command("compile design.yaml --fab clear.yaml --out out", 0);
    let run_trials = |variation: &str| {
        let zero_variation = "height=0,index=0,misalignment=0";
        directory.run_json_command(
            &format!("{YIELD_COMMAND} --trials 6 --max-output-error 0.2 --vary {zero_variation} {variation}"),
            0,
        )["results"][0]
            .clone()
    };
    assert_eq!(run_trials("")["yield"], 1.0);
    for (cause, deviation) in [("height", "0.3mm"), ("index", "0.4"), ("misalignment", "1mm")] {
        let result = run_trials(&format!("--vary {cause}={deviation}"));
        assert!(result["yield"].as_f64().unwrap() < 0.9 && result["causes"][0]["cause"] == cause, "{result}");
    }
}

#[test]
fn trials_apply_the_error_limit_to_each_output() {
    // The bias makes the first output so large that it hides the second one's error in the combined error.
    let graph = OnnxGraphBuilder::default()
        .with_weights("w", &[4, 8], &generate_random_values(32, 1))
        .with_weights("bias", &[4], &[1000.0; 4])
        .with_weights("v", &[3, 8], &generate_random_values(24, 2))
        .with_node("Gemm", &["x", "w", "bias"], "large", &[("transB", &[1])])
        .with_node("Gemm", &["x", "v"], "y", &[("transB", &[1])]);
    let directory = TestDirectory::with_layer(4, 8);
    directory.write_file("model.onnx", graph.with_output("large").encode_model(&[8]));
    directory
        .run_command("compile model.onnx --data x.npy --tile 4 --input-bits 5 --max-output-error 0.5 --out out", 0);
    let verification = directory.run_json_command("verify out --data x.npy --max-output-error 0.01", 1);
    assert!(verification["output_error"].as_f64().unwrap() < 0.001, "{verification}");
    assert!(verification["output_errors"][1].as_f64().unwrap() > 0.01, "{verification}");
    for (limit, expected_status, expected_yield) in [(0.01, 1, 0.0), (0.5, 0, 1.0)] {
        let summary = directory
            .run_json_command(&format!("{YIELD_COMMAND} --trials 3 --max-output-error {limit}"), expected_status);
        assert_eq!(summary["results"][1]["yield"], expected_yield, "{summary}");
    }
}
