//! Sweeps over tiles, bits and levels.

use crate::harness::TestDirectory;
use crate::masks::create_mask_network;

#[test]
fn cheapest_passing_point_is_reported_and_matches_compile() {
    let directory = TestDirectory::with_layer(4, 4);
    let sweep =
        directory.run_json_command("sweep model.onnx --data x.npy --tile 4,2 --phase-bits 2,10-11 --out sweep", 0);
    let point = &sweep["points"][sweep["cheapest"].as_u64().unwrap() as usize];
    assert!(point["tile"] == 2 && point["phase_bits"] == 10 && sweep["points"][0]["passed"] == false, "{sweep}");
    let compiled = directory.run_json_command("compile model.onnx --data x.npy --tile 2 --phase-bits 10 --out out", 0);
    assert_eq!(
        [&point["output_error"], &point["area_mm2"]],
        [&compiled["output_error"], &compiled["chip"]["area_mm2"]]
    );
    assert_eq!(directory.read_file("sweep/sweep.csv").lines().count(), 7);
    assert!(directory.read_file("sweep/sweep.html").contains("--tile 2 --phase-bits 10"));

    let by_latency = directory.run_command("sweep model.onnx --data x.npy --tile 2,4 --by latency --out sweep", 0);
    assert!(by_latency.stdout.contains("passes: --tile 4"));
    let failed = directory.run_json_command("sweep model.onnx --data x.npy --phase-bits 2 --out sweep", 1);
    assert!(failed["cheapest"].is_null() && failed["points"][0]["passed"] == false, "{failed}");
}

#[test]
fn mask_sweep_varies_level_count() {
    let directory = create_mask_network();
    let sweep = directory.run_json_command(
        "sweep design.yaml --fab clear.yaml --data x.npy --levels 2,32,64 --max-output-error 0.1 --out sweep",
        0,
    );
    assert_eq!(sweep["cheapest"], 1, "{sweep}");
}

#[test]
fn invalid_sweep_options_are_rejected_before_writing() {
    let directory = TestDirectory::with_layer(4, 4);
    for (flags, cause) in [
        ("--tile 4", "--data"),
        ("--data x.npy --levels 4", "`levels` does not suit"),
        ("--data x.npy --phase-bits 8,25", "phase_bits"),
        ("--data x.npy --tile 8-4", "ascending range"),
    ] {
        assert!(
            directory.run_command(&format!("sweep model.onnx --out sweep {flags}"), 2).stderr.contains(cause),
            "{flags}"
        );
    }
    assert!(!directory.path("sweep").exists());
}
