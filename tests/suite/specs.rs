//! Design and process files.

use crate::harness::TestDirectory;

#[test]
fn paths_are_relative_to_their_file_and_flags_override_keys() {
    let directory = TestDirectory::with_layer(4, 4);
    directory.write_file("fabs/base.yaml", "extends: ideal\nwaveguide: {loss: 1 dB/cm}\n");
    directory.write_file("fabs/mine.yaml", "extends: base.yaml\ngrating: {loss: 10 dB}\n");
    directory.write_file(
        "job/run.yml",
        "\u{feff}Model: ../model.onnx\r\nFAB: ../fabs/mine.yaml\r\nmesh: Reck\r\ntile: 3\r\ndata: {test: ../x.npy}\r\n",
    );
    let result = directory.run_json_command("compile job/run.yml --tile 2", 0);
    assert_eq!(
        (&result["fab"], &result["chip"]["modes"], &result["samples"]),
        (&"mine".into(), &2.into(), &100.into())
    );
    assert!((20.1..22.0).contains(&result["chip"]["loss_db"].as_f64().unwrap()));
    assert!(directory.read_file("out/run/manifest.json").contains("\"reck\""));
}

#[test]
fn spec_error_names_its_line() {
    let alias_expansion: String =
        (1..12).map(|n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9))).collect();
    let designs = [
        "modle: model.onnx\n",
        "model: model.onnx\n\nlimits:\n  max_output_eror: 0.1\n",
        "model: model.onnx\ntile: sixteen\n",
        "model: model.onnx\nphase_bits: 40\n",
        "model: model.onnx\nmesh: clement\n",
        "model: model.onnx\nsystem: {laser_power: 10}\n",
        "model: model.onnx\nname: ../up\n",
        "model: model.onnx\ntile: 4\ntile: 8\n",
        "model: [model.onnx\n",
        "model: model.onnx\nsymbol_rate: 25 GBd\n",
        "tile: 4\n",
        "",
        &format!("k0: &k0 x\n{alias_expansion}"),
    ];
    let processes = [
        "extends: ideal\nheater:\n  p_py: 20 mW\n",
        "extends: ideal\nheater:\n  p_pi: 20 mV\n",
        "extends: ideal\nheater:\n  p_pi: 200 mW\n",
        "extends: ideal\nwaveguide:\n  loss: -3 dB/cm\n",
        "extends: fab.yaml\n",
    ];
    let directory = TestDirectory::with_layer(4, 4);
    let capture_error = |file: &str, text: &str, command: &str| {
        directory.write_file(file, text);
        directory.run_command(command, 2).stderr
    };
    let designs = designs.map(|text| capture_error("design.yaml", text, "compile design.yaml --out design"));
    let processes =
        processes.map(|text| capture_error("fab.yaml", text, "compile model.onnx --fab fab.yaml --out design"));
    // The snapshot omits the lists of known keys, which change whenever a key is added.
    let lines = [designs.concat(), processes.concat()].concat();
    insta::assert_snapshot!(
        lines.lines().map(|line| line.split(", of: ").next().unwrap()).collect::<Vec<_>>().join("\n")
    );
    assert!(!directory.path("design").exists());
}

#[test]
fn unambiguous_scalars_are_coerced_to_the_expected_type() {
    let directory = TestDirectory::with_layer(4, 4);
    let compile_manifest = |design: &str, fab: &str| {
        directory.write_file("design.yaml", format!("model: model.onnx\nfab: fab.yaml\n{design}"));
        directory.write_file("fab.yaml", format!("extends: ideal\n{fab}"));
        directory.run_command("compile design.yaml --out design", 0);
        directory.read_file("design/manifest.json")
    };
    assert_eq!(
        compile_manifest(
            "name: 2024\ntile: \"2\"\nadc_bits: 14.0\ndata: {mean: ['0.5'], label_column: '7'}\n",
            "waveguide: {group_index: '4.25', width: 0.5 μm}\noutline: {whole_die: no}\n",
        ),
        compile_manifest(
            "name: '2024'\ntile: 2\nadc_bits: 14\ndata: {mean: 0.5, label_column: '7'}\n",
            "waveguide: {group_index: 4.25, width: 500 nm}\n",
        )
    );
}

#[test]
fn editor_and_locale_mistakes_are_diagnosed() {
    let directory = TestDirectory::new();
    for (text, cause) in [
        (&b"data:\n\tscale: 2\n"[..], "not tabs"),
        (b"My design\nmodel: m.onnx\n", "a title"),
        (b"model:\xc2\xa0m.onnx\ntile: 4\n", "not a plain one"),
        (b"model: \"C:\\models\\m.onnx\"\n", "path with /"),
        (b"system: {laser_power: 10 \xb5W}\n", "UTF-8"),
        (b"data:\n  scale: 0,5\n", "with a point"),
        (b"limits: {max_output_error: 5%}\n", "a fraction"),
        (b"limits: {max_accuracy_drop: 0,02}\n", "with a point"),
        (b"data: {scale: 0,5}\n", "with a point"),
        (b"model: models\\m.onnx\n", "path with /"),
        (b"tile: 2.5\n", "a whole number"),
        (b"system: {batch: '1.000'}\n", "a whole number"),
    ] {
        directory.write_file("design.yaml", text);
        let message = directory.run_command("inspect design.yaml", 2).stderr;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn deep_nesting_is_rejected_before_parsing() {
    let directory = TestDirectory::new();
    for opening_token in ["[", "{a: ", "[\"]\","] {
        directory.write_file("design.yaml", format!("model: model.onnx\ndata: {}", opening_token.repeat(200_000)));
        let message = directory.run_command("inspect design.yaml", 2).stderr;
        assert!(message.contains("line 2") && message.contains("limit of 64 levels"), "{message}");
    }
}
