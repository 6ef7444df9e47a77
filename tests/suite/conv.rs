//! Convolutions, their schedules and their delay lines.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{TestDirectory, generate_random_values, resolve_repository_path};
use crate::models::OnnxGraphBuilder;

const SAME_PADDING: (&str, &[usize]) = ("pads", &[1; 4]);

/// Writes `graph` to `model.onnx`, and four random samples of `sample_shape` to `x.npy`.
fn create_model_directory(graph: OnnxGraphBuilder, sample_shape: [usize; 3]) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write_file("model.onnx", graph.encode_model(&sample_shape));
    directory.save_array(
        "x.npy",
        &[&[4], &sample_shape[..]].concat(),
        &generate_random_values(4 * sample_shape.iter().product::<usize>(), 1),
    );
    directory
}

fn read_schedule(directory: &TestDirectory) -> Value {
    serde_json::from_str(&directory.read_file("design/schedule.json")).unwrap()
}

#[test]
fn cnn_example_uses_optical_delay_lines() {
    let directory = TestDirectory::new();
    for file in ["design.yaml", "model.onnx", "test.npz"] {
        directory.write_file(file, fs::read(resolve_repository_path("examples/delay-line-cnn").join(file)).unwrap());
    }
    let result = directory.run_json_command("compile design.yaml --out design", 0);
    assert!(result["hardware_accuracy"].as_f64().unwrap() > 0.88);
    let layer = &read_schedule(&directory)["layers"][0];
    assert_eq!(layer["line"]["splits"].as_array().unwrap().len(), 9);
    assert_eq!(directory.read_file("design/pads.csv").matches("_trim").count(), 9);
}

#[test]
fn schedule_command_prints_delays_and_delay_line() {
    let directory = TestDirectory::new();
    let plan = directory.run_json_command("schedule --input 3x3 --kernel 2x2", 0);
    assert_eq!([&plan["delays"], &plan["valid_times"]], [&json!([4, 3, 1, 0]), &json!([4, 5, 7, 8])]);
    // Four periods of 100 ps, at a group index between the wide and the narrow waveguide's.
    assert!((28.6..32.1).contains(&plan["line"]["lengths_mm"][3].as_f64().unwrap()));
    insta::assert_snapshot!(directory.run_command("schedule --input 28x28 --kernel 3x3 --padding 1", 0).stdout);
    for (arguments, cause) in [
        ("3x3 --kernel 4x2", "spans 4×2"),
        ("3x3 --kernel 2x2 --stride 0", "at least 1"),
        ("9999x9999 --kernel 2", "limit"),
    ] {
        assert!(
            directory.run_command(&format!("schedule --input {arguments}"), 2).stderr.contains(cause),
            "{arguments}"
        );
    }
}

#[test]
fn wrong_delay_or_time_fails_verification() {
    for delay in ["optical", "electronic"] {
        let directory =
            create_model_directory(OnnxGraphBuilder::default().with_conv("x", "y", [3, 1, 2, 2], &[]), [1, 4, 4]);
        directory.run_command(&format!("compile model.onnx --delay {delay} --data x.npy --out design"), 0);
        let original_schedule = directory.read_file("design/schedule.json");
        let formula = r#"{"first":5,"steps":[4,1],"strip_outputs":[3,3],"strip_step":16}"#;
        for (original, replacement, status) in [
            ("[5,4,1,0]", "[6,4,1,0]", 1),
            ("[5,4,1,0]", "[5,4,1]", 2),
            (r#""steps":[4,1]"#, r#""steps":[3,1]"#, 1),
            (r#""strip_outputs":[3,3]"#, r#""strip_outputs":[3,0]"#, 2),
            (r#""input":[4,4]"#, r#""input":[9999,9999]"#, 2),
            (formula, "[5,6,7,8,10,11,13,14,15]", 1),
        ] {
            directory.edit_file("design/schedule.json", |text| text.replace(original, replacement));
            let message = directory.run_command("verify design --data x.npy", status).stderr;
            assert!(status < 2 || message.contains("schedule.json"), "{message}");
            directory.write_file("design/schedule.json", &original_schedule);
        }
        // Format version 1 lists the times.
        let expected = directory.simulate_design("design");
        directory.edit_file("design/schedule.json", |text| text.replace(formula, "[5,6,7,9,10,11,13,14,15]"));
        assert_eq!(directory.simulate_design("design"), expected);
    }
}

#[test]
fn scheduler_reports_why_a_layer_is_buffered() {
    let graph =
        OnnxGraphBuilder::default().with_conv("x", "a", [2, 1, 2, 2], &[]).with_conv("a", "y", [2, 2, 1, 1], &[]);
    let directory = create_model_directory(graph, [1, 6, 6]);
    for (flags, is_optical, reason) in [
        ("--cores 2", true, "fits the budget"),
        ("--mapping unrolled", true, "fits the budget"),
        ("--cores 2 --max-delay-loss 1dB", true, "strips"),
        ("--cores 2 --tile 4 --delay electronic", false, "asks for"),
        ("", false, "`cores: 2`"),
        ("--cores 2 --tile 3", false, "4 taps need"),
        ("--cores 2 --max-delay-loss 0.1dB", false, "0.1 dB is allowed"),
    ] {
        directory.run_command(&format!("compile model.onnx --data x.npy --out design {flags}"), 0);
        let layer = &read_schedule(&directory)["layers"][0];
        assert!(
            layer["line"].is_object() == is_optical && layer["reason"].as_str().unwrap().contains(reason),
            "{flags}: {layer}"
        );
    }
    assert!(directory.run_command("compile model.onnx --delay optical --out design", 2).stderr.contains("`cores: 2`"));
}

#[test]
fn strides_reduce_stream_rate_and_shortcut_is_delayed_to_match_branch() {
    let graph = (OnnxGraphBuilder::default().with_conv("x", "a", [1, 1, 3, 3], &[SAME_PADDING, ("strides", &[2, 2])]))
        .with_conv("a", "b", [1, 1, 3, 3], &[SAME_PADDING])
        .with_node("Add", &["a", "b"], "y", &[]);
    let directory = create_model_directory(graph, [1, 16, 16]);
    directory.run_command(
        "compile model.onnx --mapping unrolled --delay electronic --fab ideal --data x.npy --out design",
        0,
    );
    let timeline = &read_schedule(&directory)["timeline"];
    // Every two rows of 18 symbols produce eight outputs.
    assert!((timeline[0]["rate"].as_f64().unwrap() - 63.0 / (7.0 * 36.0 + 14.0)).abs() < 1e-9);
    // The branch needs the next row and pixel, so the shortcut is buffered for that time.
    let [shortcut, branch] = [0, 1].map(|operand| &timeline[2]["balance"][operand]);
    assert!(shortcut["periods"].as_f64().unwrap() > 38.0 && (9..=16).contains(&shortcut["words"].as_u64().unwrap()));
    assert_eq!((&branch["periods"], &branch["words"]), (&0.0.into(), &0.into()));
}

#[test]
fn small_groups_share_tiles() {
    let directory = create_model_directory(
        OnnxGraphBuilder::default().with_conv("x", "y", [32, 1, 2, 1], &[("group", &[32])]),
        [32, 5, 5],
    );
    let result = directory.run_json_command("compile model.onnx --delay electronic --data x.npy --out design", 0);
    assert_eq!(result["chip"]["programs"], 4);
}

#[test]
fn auto_delay_does_not_reserve_a_core_when_latency_would_increase() {
    let graph =
        OnnxGraphBuilder::default().with_conv("x", "a", [4, 1, 2, 2], &[]).with_conv("a", "y", [40, 4, 1, 1], &[]);
    let directory = create_model_directory(graph, [1, 4, 4]);
    let [auto, optical] = ["auto", "optical"].map(|delay| {
        let result = directory
            .run_json_command(&format!("compile model.onnx --tile 4 --cores 2 --delay {delay} --out design"), 0);
        result["chip"]["latency_s"].as_f64().unwrap()
    });
    assert!(auto < 0.7 * optical);

    // The delay lines of the `optical` design have lengths for one symbol rate, and connect to one core.
    let manifest = directory.read_file("design/manifest.json");
    directory.edit_file("design/manifest.json", |text| text.replace("10 GBd", "25 GBd"));
    assert!(directory.run_command("check design", 2).stderr.contains("cut for a period of 100 ps"));
    directory.write_file("design/manifest.json", manifest);
    directory.edit_file("design/programs.json", |text| text.replace("\"core\":1", "\"core\":0"));
    directory.edit_file("design/phases.csv", |text| text.replace(",1,c1_", ",0,c0_"));
    assert!(directory.run_command("check design", 2).stderr.contains("only the lines of `a` feed"));
}

#[test]
fn schedule_file_does_not_grow_with_the_image() {
    let directory = TestDirectory::new();
    directory.write_file(
        "model.onnx",
        OnnxGraphBuilder::default().with_conv("x", "y", [1, 1, 3, 3], &[]).encode_model(&[1, 300, 300]),
    );
    directory.run_command("compile model.onnx --fab ideal --delay electronic --out design", 0);
    assert!(directory.read_file("design/schedule.json").len() < 1000);
}

#[test]
fn images_above_pixel_limits_are_rejected() {
    let build_conv_chain = |names: &[&str]| {
        names
            .windows(2)
            .fold(OnnxGraphBuilder::default(), |graph, pair| graph.with_conv(pair[0], pair[1], [1, 1, 3, 3], &[]))
    };
    let directory = TestDirectory::new();
    for (graph, side, limit) in [
        (build_conv_chain(&["x", "y"]), 10_000, 1 << 24),
        (build_conv_chain(&["x", "a", "b", "c", "d", "y"]), 4000, 1 << 26),
    ] {
        directory.write_file("model.onnx", graph.encode_model(&[1, side, side]));
        let message = directory.run_command("compile model.onnx --out design", 2).stderr;
        assert!(message.contains(&format!("pixels, past the limit of {limit}")), "{message}");
    }
}
