//! Reading samples and labels from the file formats of other tools, and their effect on the verdict.

use std::io::{Cursor, Write};

use serde_json::Value;

use crate::harness::{TestDirectory, compute_relative_error, generate_random_values};
use crate::models::{OnnxGraphBuilder, encode_bytes_field, encode_varint_field};

const SAMPLE_COUNT: usize = 60;
const COMPILE_COMMAND: &str = "compile model.onnx --fab ideal --out out";
/// The scores are the first three of the four inputs.
const WEIGHTS: [f32; 12] = [1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0];
const SPECIES: [&str; 3] = ["setosa", "versicolor", "virginica"];

/// Compiles a classifier into `out`, and returns the samples of `x.npy`. Sample `i` has class `i % 3` by a wide margin.
fn compile_classifier() -> (TestDirectory, Vec<f32>) {
    let (directory, mut x) = (TestDirectory::new(), generate_random_values(4 * SAMPLE_COUNT, 1));
    x.chunks_mut(4).enumerate().for_each(|(index, sample)| sample[index % 3] += 3.0);
    directory.save_layer("layer", &WEIGHTS, 4);
    directory.save_array("x.npy", &[SAMPLE_COUNT, 4], &x);
    directory.run_command(COMPILE_COMMAND, 0);
    (directory, x)
}

fn make_labels(classes: [f32; 3]) -> Vec<f32> {
    (0..SAMPLE_COUNT).map(|index| classes[index % 3]).collect()
}

#[track_caller]
fn assert_all_correct(directory: &TestDirectory, data: &str) {
    let result = directory.run_json_command(&format!("verify out --data {data}"), 0);
    assert_eq!((&result["samples"], &result["trained_accuracy"]), (&SAMPLE_COUNT.into(), &1.0.into()), "{data}");
}

#[track_caller]
fn assert_rejected(directory: &TestDirectory, data: &str, cause: &str) {
    let error = directory.run_command(&format!("verify out --data {data}"), 2).stderr;
    assert!(error.contains(cause), "{error}");
}

fn list_rules(result: &Value) -> Vec<&str> {
    result["violations"].as_array().into_iter().flatten().filter_map(|violation| violation["rule"].as_str()).collect()
}

fn encode_npy(dtype: &str, shape: &[usize], bytes: impl IntoIterator<Item = u8>) -> Vec<u8> {
    // The header has the syntax of Python 2, with `u` and `L` markers.
    let sizes: String = shape.iter().map(|size| format!("{size}L,")).collect();
    let header = format!("{{u'descr': u'{dtype}', u'fortran_order': False, u'shape': ({sizes})}}\n");
    let length = (header.len() as u16).to_le_bytes();
    [&b"\x93NUMPY\x01\x00"[..], &length, header.as_bytes(), &Vec::from_iter(bytes)].concat()
}

fn encode_floats(shape: &[usize], values: &[f32]) -> Vec<u8> {
    encode_npy("<f4", shape, values.iter().flat_map(|value| value.to_le_bytes()))
}

fn save_npz(directory: &TestDirectory, arrays: &[(&str, &Vec<u8>)]) {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        zip.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    directory.write_file("data.npz", zip.finish().unwrap().into_inner());
}

fn encode_mat_element(data_type: u32, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let data = Vec::from_iter(data);
    let mut element = [&data_type.to_le_bytes()[..], &(data.len() as u32).to_le_bytes(), &data].concat();
    element.resize(if data_type == 15 { element.len() } else { element.len().next_multiple_of(8) }, 0);
    element
}

fn encode_mat_variable(name: &str, flags: u32, shape: &[usize], body: Vec<u8>) -> Vec<u8> {
    let flags = encode_mat_element(6, u64::from(flags).to_le_bytes());
    let shape = encode_mat_element(5, shape.iter().flat_map(|&size| (size as u32).to_le_bytes()));
    encode_mat_element(14, [flags, shape, encode_mat_element(1, name.bytes()), body].concat())
}

fn encode_mat_singles(values: &[f32]) -> Vec<u8> {
    encode_mat_element(7, values.iter().flat_map(|value| value.to_le_bytes()))
}

/// Writes `data.mat` with compressed variables, as MATLAB's `save -v7` does.
fn save_mat(directory: &TestDirectory, variables: &[Vec<u8>]) {
    let mut file = [format!("{:124}", "MATLAB 5.0 MAT-file").as_bytes(), b"\x00\x01IM"].concat();
    for variable in variables {
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        zlib.write_all(variable).unwrap();
        file.extend(encode_mat_element(15, zlib.finish().unwrap()));
    }
    directory.write_file("data.mat", file);
}

fn save_png(directory: &TestDirectory, name: &str, colour_type: png::ColorType, pixels: &[u8]) {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, 2, 2);
    encoder.set_color(colour_type);
    encoder.write_header().unwrap().write_image_data(pixels).unwrap();
    directory.write_file(name, bytes);
}

#[test]
fn invalid_label_is_rejected_with_its_sample_index() {
    let (directory, _) = compile_classifier();
    for invalid in [-1.0, f32::NAN, 0.5, 3.0] {
        let mut labels = make_labels([0.0, 1.0, 2.0]);
        labels[7] = invalid;
        let x = std::fs::read(directory.path("x.npy")).unwrap();
        save_npz(&directory, &[("x", &x), ("y", &encode_floats(&[SAMPLE_COUNT], &labels))]);
        assert_rejected(&directory, "data.npz", "sample 7 ");
    }
    directory.run_command("simulate out --data data.npz --output y.npy", 0);
    let mut one_hot: Vec<f32> = (0..3 * SAMPLE_COUNT).map(|index| f32::from(index / 3 % 3 == index % 3)).collect();
    directory.save_array("labels.npy", &[SAMPLE_COUNT, 3], &one_hot);
    assert_all_correct(&directory, "x.npy --labels labels.npy");
    one_hot[27] = 0.0;
    directory.save_array("labels.npy", &[SAMPLE_COUNT, 3], &one_hot);
    assert_rejected(&directory, "x.npy --labels labels.npy", "sample 9 ");
}

#[test]
fn single_output_classifies_only_with_binary_labels() {
    let (directory, x) = (TestDirectory::new(), generate_random_values(400, 3));
    let logits: Vec<f32> = x.chunks(2).map(|sample| sample[0] - 0.7 * sample[1]).collect();
    directory.save_layer("layer", &[1.0, -0.7], 2);
    directory.save_array("x.npy", &[200, 2], &x);
    directory.run_command(&format!("{COMPILE_COMMAND} --input-bits 2 --max-output-error 1 --max-accuracy-drop 1"), 0);
    let matching_sign_count =
        directory.simulate_design("out").iter().zip(&logits).filter(|(a, b)| (**a > 0.0) == (**b > 0.0)).count();
    assert!(matching_sign_count < 195);
    let verify_with_labels = |labels: Vec<f32>| {
        directory.save_array("labels.npy", &[200], &labels);
        directory.run_json_command("verify out --data x.npy --labels labels.npy", 0)
    };
    for label_pair in [[0.0, 1.0], [-1.0, 1.0], [1.0, 2.0]] {
        let result = verify_with_labels(logits.iter().map(|&logit| label_pair[usize::from(logit > 0.0)]).collect());
        assert_eq!(result["trained_accuracy"], 1.0);
        assert_eq!(result["hardware_accuracy"], matching_sign_count as f64 / 200.0);
        assert_eq!(result["agreement"], result["hardware_accuracy"]);
    }
    for targets in [logits.clone(), logits.iter().map(|logit| (4.0 * logit).abs().round()).collect()] {
        assert!(verify_with_labels(targets)["trained_accuracy"].is_null());
    }
    let mut labels: Vec<f32> = logits.iter().map(|&logit| f32::from(logit > 0.0)).collect();
    labels[5] = -1.0;
    directory.save_array("labels.npy", &[200], &labels);
    assert_rejected(&directory, "x.npy --labels labels.npy", "sample 5 ");
}

#[test]
fn declared_class_labels_replace_output_indices() {
    let (directory, _) = compile_classifier();
    let build_layer = || {
        OnnxGraphBuilder::default().with_weights("w", &[3, 4], &WEIGHTS).with_node(
            "Gemm",
            &["x", "w"],
            "y",
            &[("transB", &[1])],
        )
    };
    let lookup = build_layer().with_weights("classes", &[3], &[7.0, 2.0, 4.0]).with_node(
        "ArgMax",
        &["y"],
        "top",
        &[("axis", &[1])],
    );
    directory
        .write_file("model.onnx", lookup.with_node("Gather", &["classes", "top"], "label", &[]).encode_model(&[4]));
    directory.run_command(COMPILE_COMMAND, 0);
    directory.save_array("labels.npy", &[SAMPLE_COUNT], &make_labels([7.0, 2.0, 4.0]));
    assert_all_correct(&directory, "x.npy --labels labels.npy");
    directory.save_array("indices.npy", &[SAMPLE_COUNT], &make_labels([0.0, 1.0, 2.0]));
    assert_rejected(&directory, "x.npy --labels indices.npy", "3 classes: 7, 2, 4");

    // A second `graph` field merges into the first.
    let attribute = [
        encode_bytes_field(1, "classlabels_strings"),
        encode_bytes_field(9, "c"),
        encode_bytes_field(9, "a"),
        encode_bytes_field(9, "b"),
        encode_varint_field(20, 8),
    ]
    .concat();
    let zip_map = [
        encode_bytes_field(1, "y"),
        encode_bytes_field(2, "map"),
        encode_bytes_field(4, "ZipMap"),
        encode_bytes_field(5, attribute),
        encode_bytes_field(7, "ai.onnx.ml"),
    ]
    .concat();
    directory.write_file(
        "model.onnx",
        [build_layer().encode_model(&[4]), encode_bytes_field(7, encode_bytes_field(1, zip_map))].concat(),
    );
    directory.run_command(COMPILE_COMMAND, 0);
    directory.write_file("names.csv", "c\na\nb\n".repeat(SAMPLE_COUNT / 3));
    assert_all_correct(&directory, "x.npy --labels names.csv");
    assert_all_correct(&directory, "x.npy --labels indices.npy");

    directory.write_file("design.yaml", "model: model.onnx\nfab: ideal\ndata: {classes: [7, 2, 4]}\n");
    directory.run_command("compile design.yaml --out out", 0);
    assert_all_correct(&directory, "x.npy --labels labels.npy");
}

#[test]
fn chance_accuracy_fails_only_when_statistically_significant() {
    let (directory, _) = compile_classifier();
    /// A cell of the confusion matrix: a label, a prediction and a count.
    type ConfusionCell = (usize, usize, usize);
    let cases: [(&[ConfusionCell], bool); 8] = [
        (&[(0, 0, 250), (0, 1, 250), (1, 0, 245), (1, 1, 255)], true),
        (&[(0, 0, 290), (0, 1, 210), (1, 0, 210), (1, 1, 290)], false),
        (&[(0, 0, 950), (1, 0, 50)], true),
        (&[(0, 0, 920), (0, 1, 30), (1, 0, 30), (1, 1, 20)], false),
        (&[(0, 0, 99), (1, 0, 1)], false),
        (&[(0, 0, 1), (1, 1, 1)], false),
        (&[(0, 0, 95), (0, 1, 5)], false),
        (&[(0, 1, 10), (1, 2, 10), (2, 0, 10)], true),
    ];
    for (confusion, is_at_chance) in cases {
        let iterate_samples =
            || confusion.iter().flat_map(|&(label, prediction, count)| std::iter::repeat_n((label, prediction), count));
        let x: Vec<f32> = iterate_samples()
            .flat_map(|(_, prediction)| [0, 1, 2, 3].map(|input| f32::from(input == prediction)))
            .collect();
        directory.save_array("x.npy", &[x.len() / 4, 4], &x);
        directory.save_array(
            "labels.npy",
            &[x.len() / 4],
            &Vec::from_iter(iterate_samples().map(|(label, _)| label as u8)),
        );
        let result = directory.run_json_command("verify out --data x.npy --labels labels.npy", is_at_chance.into());
        assert_eq!(list_rules(&result).contains(&"chance-accuracy"), is_at_chance, "{confusion:?}");
    }
    directory.run_command("yield out --data x.npy --labels labels.npy --trials 2 --min-yield 0.5", 1);
    let sweep =
        directory.run_command("sweep model.onnx --fab ideal --data x.npy --labels labels.npy --tile 4 --out sweep", 1);
    assert!(sweep.stdout.contains("chance-accuracy"), "{}", sweep.stdout);
}

#[test]
fn csv_headers_identifiers_and_class_names_are_recognised() {
    let (directory, x) = compile_classifier();
    let write_csv = |header: &str, row_format: &str| {
        let format_row = |(index, sample): (usize, &[f32])| {
            let inputs = Vec::from_iter(sample.iter().map(f32::to_string)).join(",");
            let row = row_format.replace('X', &inputs).replace('I', &(index + 1).to_string());
            row.replace('Y', &(index % 3).to_string()).replace('S', SPECIES[index % 3]) + "\n"
        };
        directory
            .write_file("data.csv", header.to_owned() + &String::from_iter(x.chunks(4).enumerate().map(format_row)));
    };
    for (header, row_format) in [
        ("0,1,2,3,4\n", "X,Y"),
        ("0,1,2,3,label\n", "X,Y"),
        ("400,410,420,430,label\n", "X,Y"),
        ("a,b,c,d,label\ncm,cm,cm,cm,-\n", "X,Y"),
        ("label,a,b,c,d\n,cm,cm,cm,cm\n", "Y,X"),
        ("Id,a,b,c,d,Species\n", "I,X,S"),
        ("PassengerId,Survived,a,b,c,d\n", "I,Y,X"),
        ("", "X,S"),
    ] {
        write_csv(header, row_format);
        assert_all_correct(&directory, "data.csv");
    }
    directory.edit_file("data.csv", |rows| rows.replace(',', ";").replace('.', ","));
    assert_all_correct(&directory, "data.csv");
    write_csv("0,1,2,3\n", "X");
    directory.write_file("labels.csv", "0\n".to_owned() + &"0\n1\n2\n".repeat(SAMPLE_COUNT / 3));
    assert_all_correct(&directory, "data.csv --labels labels.csv");
    for (header, row_format, cause) in [
        (",,,0.5\n", "X", "line 1"),
        (",,,,setosa\n", "X,S", "line 1"),
        ("0.5,,,\n", "X", "line 1"),
        ("a,b,c,d,label\nNA,NA,NA,0.5,1\n", "X,Y", "line 2"),
        ("a,b,c,label\n", "X,Y", "4 names"),
        ("0,1,2,3\n", "I,Y,Y,Y", "default header"),
        ("Id,a,b,c\n", "I,Y,Y,Y", "shape [3]"),
        ("a,b,c,d,label\n1,2,3,4,NA\n", "X,S", "sample 0 "),
    ] {
        write_csv(header, row_format);
        assert_rejected(&directory, "data.csv", cause);
    }
}

#[test]
fn npz_arrays_are_selected_by_name_and_split() {
    let (directory, x) = compile_classifier();
    let (x, y) = (encode_floats(&[SAMPLE_COUNT, 4], &x), encode_floats(&[SAMPLE_COUNT], &make_labels([0.0, 1.0, 2.0])));
    let names =
        encode_npy("<U1", &[SAMPLE_COUNT], "abc".repeat(SAMPLE_COUNT / 3).bytes().flat_map(|byte| [byte, 0, 0, 0]));
    for (sample_name, label_name) in
        [("arr_0", "arr_1"), ("X", "y"), ("data", "target"), ("test_images", "test_labels")]
    {
        for labels in [&y, &names] {
            save_npz(&directory, &[(sample_name, &x), (label_name, labels)]);
            assert_all_correct(&directory, "data.npz");
        }
    }
    let calibration_command = format!("{COMPILE_COMMAND} --data data.npz --calibration data.npz");
    assert!(directory.run_command(&calibration_command, 2).stderr.contains("never use a test"));
    // Only calibration reads the training split, which contains NaN.
    let invalid = encode_floats(&[1, 4], &[f32::NAN; 4]);
    save_npz(&directory, &[("x_train", &invalid), ("x_test", &x), ("y_test", &y)]);
    assert_all_correct(&directory, "data.npz");
    assert!(directory.run_command(&calibration_command, 2).stderr.contains("NaN"));
    save_npz(&directory, &[("x_train", &x), ("y_train", &y), ("x_test", &x), ("y_test", &y)]);
    assert!(!directory.run_command(&calibration_command, 0).stderr.contains("warning"));
    save_npz(&directory, &[("x", &x), ("y", &y)]);
    assert!(directory.run_command(&calibration_command, 0).stderr.contains("also the calibration samples"));
}

#[test]
fn labels_under_other_names_are_used_or_rejected() {
    let (directory, x) = compile_classifier();
    let (x, y) = (encode_floats(&[SAMPLE_COUNT, 4], &x), encode_floats(&[SAMPLE_COUNT], &make_labels([0.0, 1.0, 2.0])));
    let bipolar_rows = (0..3 * SAMPLE_COUNT).map(|index| if index / 3 % 3 == index % 3 { 1.0 } else { -1.0 });
    let bipolar_rows = encode_floats(&[SAMPLE_COUNT, 3], &Vec::from_iter(bipolar_rows));
    for labels in [("y_true", &y), ("gt", &y), ("classes", &y), ("y", &bipolar_rows)] {
        save_npz(&directory, &[("x", &x), labels]);
        assert_all_correct(&directory, "data.npz");
    }
    save_npz(&directory, &[("x", &x), ("outcome", &y)]);
    assert_rejected(&directory, "data.npz", "array `outcome`");
    directory.run_command("simulate out --data data.npz --output y.npy", 0);
    let identifiers = encode_floats(&[SAMPLE_COUNT], &Vec::from_iter((0..SAMPLE_COUNT).map(|index| index as f32)));
    save_npz(&directory, &[("x", &x), ("id", &identifiers), ("classes", &encode_floats(&[3], &[0.0, 1.0, 2.0]))]);
    assert!(directory.run_json_command("verify out --data data.npz", 0)["trained_accuracy"].is_null());
}

#[test]
fn summary_row_or_a_units_row_is_not_a_sample() {
    let (directory, x) = compile_classifier();
    let format_row = |(index, x): (usize, &[f32])| format!("{},{},{},{},{}\n", x[0], x[1], x[2], x[3], index % 3);
    let rows: String = x.chunks(4).enumerate().map(format_row).collect();
    for preamble in ["60,4,setosa,versicolor,virginica", "60,4,low,high", "a,b,c,d,label\nmm,mm,1,1,-"] {
        directory.write_file("data.csv", format!("{preamble}\n{rows}"));
        assert_all_correct(&directory, "data.csv");
    }
    directory.write_file("data.csv", format!("a,b,c,d,label\nmm,mm,10,1,-\n{rows}"));
    assert_rejected(&directory, "data.csv", "line 2");
}

#[test]
fn mat_samples_are_read_along_either_axis() {
    let (directory, x) = compile_classifier();
    let encode_matrix =
        |name, shape: [usize; 2], values: &[f32]| encode_mat_variable(name, 7, &shape, encode_mat_singles(values));
    let transposed: Vec<f32> = (0..x.len()).map(|index| x[index % SAMPLE_COUNT * 4 + index / SAMPLE_COUNT]).collect();
    let one_hot: Vec<f32> = (0..3 * SAMPLE_COUNT).map(|index| f32::from(index / 3 % 3 == index % 3)).collect();
    let encode_name = |name: &str| encode_mat_variable("", 4, &[1, name.len()], encode_mat_element(16, name.bytes()));
    let names = SPECIES.repeat(SAMPLE_COUNT / 3).into_iter().flat_map(encode_name).collect();
    let label_variables = [
        encode_matrix("y", [SAMPLE_COUNT, 1], &make_labels([0.0, 1.0, 2.0])),
        encode_matrix("YTest", [1, SAMPLE_COUNT], &make_labels([1.0, 2.0, 3.0])),
        encode_matrix("T", [3, SAMPLE_COUNT], &one_hot),
        encode_mat_variable("species", 1, &[SAMPLE_COUNT, 1], names),
    ];
    let expected = directory.simulate_design("out");
    for samples in [encode_matrix("X", [SAMPLE_COUNT, 4], &transposed), encode_matrix("XTest", [4, SAMPLE_COUNT], &x)] {
        for labels in &label_variables[..] {
            save_mat(&directory, &[samples.clone(), labels.clone()]);
            assert_all_correct(&directory, "data.mat");
        }
        save_mat(&directory, &[samples]);
        std::fs::copy(directory.path("data.mat"), directory.path("x.npy")).unwrap();
        assert_eq!(directory.simulate_design("out"), expected);
    }
    save_mat(&directory, &[encode_matrix("X", [4, 4], &x[..16])]);
    assert_rejected(&directory, "data.mat", "first or the last axis");
    save_mat(&directory, &[encode_matrix("X", [4, 2], &x[..8]), encode_matrix("y", [1, 2], &[1.0, 2.0])]);
    assert_rejected(&directory, "data.mat", "from 0 or from 1");
    directory.write_file("data.mat", [format!("{:124}", "MATLAB 7.3 MAT-file").as_bytes(), b"\x00\x02IM"].concat());
    assert_rejected(&directory, "data.mat", "'-v7'");
}

#[test]
fn image_directory_gives_pixels_and_labels() {
    let (directory, _) = compile_classifier();
    for index in 0..SAMPLE_COUNT {
        let pixels = [0, 1, 2, 3].map(|pixel| if pixel == index % 3 { 250 } else { index as u8 });
        save_png(
            &directory,
            &format!("images/test/{}/{index}.png", SPECIES[index % 3]),
            png::ColorType::Grayscale,
            &pixels,
        );
    }
    directory.write_file("images/test/setosa/.DS_Store", "");
    directory.write_file("images/train/setosa/0.png", "never read");
    assert_all_correct(&directory, "images");
    directory.write_file("images/test/setosa/other.bmp", "BM");
    assert_rejected(&directory, "images", "other.bmp");

    let simulate_directory = |name: &str| {
        directory.run_command(&format!("simulate out --data {name} --output y.npy"), 0);
        npyz::NpyFile::new(&std::fs::read(directory.path("y.npy")).unwrap()[..]).unwrap().into_vec::<f32>().unwrap()
    };
    directory.write_file("photos/0.JPG", include_bytes!("fixtures/grey_200.jpg"));
    assert!(compute_relative_error(&simulate_directory("photos"), &[200.0; 3]) < 0.01);

    // The first four inputs of a channels-first model are the red plane.
    let weights: Vec<f32> = (0..48).map(|index| f32::from(index / 12 == index % 12)).collect();
    let graph =
        OnnxGraphBuilder::default().with_weights("w", &[4, 12], &weights).with_node("Flatten", &["x"], "flat", &[]);
    directory.write_file(
        "model.onnx",
        graph.with_node("Gemm", &["flat", "w"], "y", &[("transB", &[1])]).encode_model(&[3, 2, 2]),
    );
    directory.run_command(COMPILE_COMMAND, 0);
    let pixels = [50, 100, 150, 200].map(|red| [red, 1, 2, 255]);
    save_png(&directory, "colour/0.png", png::ColorType::Rgba, pixels.as_flattened());
    assert!(compute_relative_error(&simulate_directory("colour"), &[50.0, 100.0, 150.0, 200.0]) < 0.02);
}

#[test]
fn unitary_is_read_from_a_mat_file_or_at_eight_decimals() {
    let directory = TestDirectory::new();
    let decompose_file = |file: &str| {
        directory.run_command(&format!("decompose {file} --output phases.csv"), 0);
        let parse_phase = |row: &str| row.rsplit(',').next().unwrap().parse::<f64>().unwrap();
        Vec::from_iter(directory.read_file("phases.csv").lines().skip(1).map(parse_phase))
    };
    let rotation = [0.3f64.cos(), -0.3f64.sin(), 0.3f64.sin(), 0.3f64.cos()];
    directory.save_array("exact.npy", &[2, 2], &rotation);
    directory.save_array("rounded.npy", &[2, 2], &rotation.map(|value| (value * 1e8).round() / 1e8));
    let column_major = encode_mat_singles(&[0, 2, 1, 3].map(|index| rotation[index] as f32));
    let complex_parts = [column_major, encode_mat_element(2, [0; 4])].concat();
    let size = encode_mat_variable("n", 7, &[1, 1], encode_mat_singles(&[2.0]));
    save_mat(&directory, &[size, encode_mat_variable("Q", 0x807, &[2, 2], complex_parts)]);
    let expected = decompose_file("exact.npy");
    for file in ["rounded.npy", "data.mat"] {
        assert!(decompose_file(file).iter().zip(&expected).all(|(a, b)| ((a - b) / 2.0).sin().abs() < 1e-6), "{file}");
    }
    directory.save_array("scaled.npy", &[2, 2], &rotation.map(|value| (value * 1.000_001e8).round() / 1e8));
    assert!(directory.run_command("decompose scaled.npy --output phases.csv", 2).stderr.contains("not unitary"));
}
