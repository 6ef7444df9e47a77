//! Ordinary inputs that must not pass falsely, lose a file, or have a key ignored.

use std::fs;

use crate::harness::{TestDirectory, generate_random_values};
use crate::masks::create_mask_network;
use crate::models::{encode_bytes_field, encode_varint_field};

/// Writes `model.onnx`: y = (x + `first_offset` − `second_offset`) · W in float64, for an input of ONNX type `input_type`.
fn save_float64_model(directory: &TestDirectory, input_type: usize, first_offset: f64, second_offset: f64) {
    const DOUBLE: usize = 11;
    let encode_tensor = |name: &str, shape: &[usize], values: &[f64]| {
        let sizes = shape.iter().flat_map(|&size| encode_varint_field(1, size)).collect();
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        encode_bytes_field(
            5,
            [sizes, encode_varint_field(2, DOUBLE), encode_bytes_field(8, name), encode_bytes_field(9, bytes)].concat(),
        )
    };
    let encode_node = |op: &str, inputs: &[&str], output: &str, attribute: Vec<u8>| {
        let inputs = inputs.iter().flat_map(|input| encode_bytes_field(1, *input)).collect();
        encode_bytes_field(
            1,
            [
                inputs,
                encode_bytes_field(2, output),
                encode_bytes_field(3, output),
                encode_bytes_field(4, op),
                attribute,
            ]
            .concat(),
        )
    };
    let encode_port = |name: &str, element_type: usize| {
        let shape = encode_bytes_field(
            2,
            [encode_bytes_field(1, encode_bytes_field(2, "batch")), encode_bytes_field(1, encode_varint_field(1, 2))]
                .concat(),
        );
        [
            encode_bytes_field(1, name),
            encode_bytes_field(2, encode_bytes_field(1, [encode_varint_field(1, element_type), shape].concat())),
        ]
        .concat()
    };
    let graph = [
        encode_node(
            "Cast",
            &["x"],
            "wide",
            encode_bytes_field(
                5,
                [encode_bytes_field(1, "to"), encode_varint_field(3, DOUBLE), encode_varint_field(20, 2)].concat(),
            ),
        ),
        encode_node("Add", &["wide", "first"], "sum", Vec::new()),
        encode_node("Sub", &["sum", "second"], "centred", Vec::new()),
        encode_node("MatMul", &["centred", "w"], "y", Vec::new()),
        encode_tensor("first", &[], &[first_offset]),
        encode_tensor("second", &[], &[second_offset]),
        encode_tensor("w", &[2, 2], &[0.3, -0.7, 0.9, 0.2]),
        encode_bytes_field(11, encode_port("x", input_type)),
        encode_bytes_field(12, encode_port("y", DOUBLE)),
    ];
    directory.write_file(
        "model.onnx",
        [
            encode_varint_field(1, 8),
            encode_bytes_field(7, graph.concat()),
            encode_bytes_field(8, encode_varint_field(2, 17)),
        ]
        .concat(),
    );
}

#[test]
fn rounded_float64_constants_and_sums_are_refused() {
    let directory = TestDirectory::new();
    directory.save_array("floats.npy", &[50, 2], &generate_random_values(100, 1));
    directory.save_array("integers.npy", &[50, 2], &Vec::from_iter((0..100).map(|index: i64| 10_000_000 + index % 3)));
    for (input_type, data, first_offset, second_offset, status) in [
        (7, "integers", 0.0, 1e7 + 0.6, 2),
        (7, "integers", 0.0, 1e7, 0),
        (11, "floats", 1.7e9 + 3.0, 1.7e9, 2),
        (11, "floats", 1.7e9, 1.7e9, 2),
        (11, "floats", 100.3, 100.1, 0),
    ] {
        save_float64_model(&directory, input_type, first_offset, second_offset);
        let error = directory
            .run_command(&format!("compile model.onnx --fab ideal --data {data}.npy --out out"), status)
            .stderr;
        assert!(status == 0 || error.contains(" model.onnx: the model needs float64"), "{error}");
    }
}

#[test]
fn too_few_levels_fail_without_test_data() {
    let directory = create_mask_network();
    let get_rule = |flags: &str| {
        let result = directory.run_json_command(&format!("compile design.yaml --fab clear.yaml {flags} --out out"), 1);
        result["violations"][0]["rule"].clone()
    };
    assert_eq!(get_rule("--levels 2 --rounding nearest"), "level-error");
    assert_eq!(get_rule("--levels 8 --max-output-error 0.05"), "level-error");
    directory.save_array("calibration.npy", &[20, 2, 2], &generate_random_values(80, 4));
    assert_eq!(get_rule("--levels 2 --calibration calibration.npy"), "calibration");
    directory.run_command("compile design.yaml --levels 16 --out out", 0);

    let binary_phases =
        generate_random_values(2 * 24 * 24, 1).into_iter().map(|value| std::f32::consts::PI * f32::from(value > 0.0));
    directory.save_array("phase.npy", &[2, 24, 24], &Vec::from_iter(binary_phases));
    directory.run_command("compile design.yaml --levels 2 --out out", 0);
}

#[test]
fn a_refit_keeps_a_passed_die_file() {
    let directory = TestDirectory::with_layer(2, 2);
    directory.run_command("compile model.onnx --out out", 0);
    directory.run_command("calibrate plan out --out plan --settings 50", 0);
    let run_fit = |seed: u32, flags: &str, status: i32| {
        directory.run_command(&format!("calibrate simulate out --plan plan --output readings.csv --seed {seed}"), 0);
        directory.run_command(
            &format!("calibrate fit out --plan plan --readings readings.csv --output die.csv {flags}"),
            status,
        );
        directory.read_file("die.csv")
    };
    let first_fit = run_fit(1, "", 0);
    assert_eq!(run_fit(2, "--max-error 0.0001", 1), first_fit);
    assert!(directory.read_file("die.failed.csv").contains(",failed,"));
    assert_eq!(run_fit(1, "", 0), first_fit);
    assert!(!directory.path("die.backup-1.csv").exists());
    assert_ne!(run_fit(2, "", 0), first_fit);
    assert_eq!(directory.read_file("die.backup-1.csv"), first_fit);
}

#[test]
fn recompiling_keeps_only_the_last_copy_of_a_model() {
    let directory = TestDirectory::new();
    let compile_new_model = |name: &str, seed: u64| {
        directory.save_layer("layer", &generate_random_values(4, seed), 2);
        fs::rename(directory.path("model.onnx"), directory.path(name)).unwrap();
        directory.run_command(&format!("compile {name} --fab ideal --out out"), 0);
        directory.path("out/backup-1").exists()
    };
    assert!(!compile_new_model("first.onnx", 1));
    assert!(!compile_new_model("first.onnx", 2), "the model was retrained in place");
    assert!(!compile_new_model("second.onnx", 3), "first.onnx still exists");
    let expected = fs::read(directory.path("second.onnx")).unwrap();
    fs::remove_file(directory.path("second.onnx")).unwrap();
    assert!(compile_new_model("third.onnx", 4));
    assert!(fs::read(directory.path("out/backup-1/model.onnx")).unwrap() == expected);
}

#[test]
fn keys_without_effect_are_refused() {
    let directory = TestDirectory::with_layer(1, 2);
    for (keys, key) in [
        ("mesh: attenuator\nsystem: {max_oscillator_power: 5 mW}", "max_oscillator_power"),
        ("data: {test: x.npy, label_column: last}", "label_column"),
        ("data: {test: x.npy}\nlimits: {min_agreement: 0.9}", "min_agreement"),
    ] {
        directory.write_file("design.yaml", format!("model: model.onnx\n{keys}\n"));
        let error = directory.run_command("compile design.yaml --out out", 2).stderr;
        assert!(error.contains(key) && error.contains("no effect"), "{error}");
    }
}

#[test]
fn a_quote_in_a_plain_scalar_does_not_hide_deep_nesting() {
    let directory = TestDirectory::new();
    for name in ["a, 'b", "a:'b", "|\n  'b"] {
        directory.write_file("design.yaml", format!("name: {name}\nfab: {}{}\n", "[".repeat(5000), "]".repeat(5000)));
        assert!(directory.run_command("inspect design.yaml", 2).stderr.contains("nest past the limit"), "{name}");
    }
}
