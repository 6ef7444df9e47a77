//! `train` produces masks that `compile` accepts unchanged.

use std::fs;

use crate::harness::{TestDirectory, generate_random_values};

const DATA_FLAGS: &str = "--data x.npy --labels labels.npy";

/// Writes 2×2 images whose class is the index of their brightest pixel, and a design of three masks with the
/// `diffractive` entries `keys` and the `train` entries `settings`.
fn create_training_task(keys: &str, settings: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    let (mut pixels, labels) =
        (generate_random_values(4 * 400, 1), (0..400).map(|sample| (sample % 4) as u8).collect::<Vec<_>>());
    for (image, &label) in pixels.chunks_mut(4).zip(&labels) {
        image.iter_mut().for_each(|pixel| *pixel = 0.2 + 0.2 * *pixel);
        image[usize::from(label)] += 0.6;
    }
    directory.save_array("x.npy", &[400, 2, 2], &pixels);
    directory.save_array("labels.npy", &[400], &labels);
    let optical_setup = "wavelength: 0.75 mm, pitch: 0.4 mm, gaps: [4 mm, 5 mm, 5 mm, 6 mm], input: {size: 16}";
    directory.write_file(
        "design.yaml",
        format!("diffractive: {{{optical_setup}, {keys}}}\ntrain: {{batch: 40, epochs: 8, {settings}}}\n"),
    );
    directory
}

#[test]
fn every_mask_network_kind_trains_and_compiles() {
    for (keys, settings) in [
        ("masks: m.npy, detectors: {classes: 4, size: 4}", "grid: [20, 24]"),
        ("masks: m.npz, detectors: {classes: 4, differential: true}, score: contrast", "grid: 24, start: random"),
        ("masks: m.npz, detectors: {classes: 4, size: 1}, rings: {grid: 24}, expressway: w, absorbing: true", ""),
        ("masks: m.npz, detectors: {classes: 4}", "grid: 24, misalignment: {lateral: 0.1 mm, axial: 0.05 mm}"),
    ] {
        let directory = create_training_task(keys, settings);
        let trained = directory.run_json_command(&format!("train design.yaml {DATA_FLAGS}"), 0);
        assert!(trained["best"]["validation_accuracy"].as_f64().unwrap() > 0.95, "{keys}: {trained}");
        let compiled = directory
            .run_json_command(&format!("compile design.yaml {DATA_FLAGS} --max-accuracy-drop 0.03 --out out"), 0);
        assert!(compiled["hardware_accuracy"].as_f64().unwrap() > 0.93, "{keys}: {compiled}");
        assert_eq!(directory.read_file("m.curve.csv").lines().count(), 26);
        assert!(directory.read_file("m.curve.svg").contains("<polyline") && !directory.path("m.checkpoint").exists());
    }
}

#[test]
fn masks_trained_with_process_levels_compile_without_error() {
    let directory = create_training_task("masks: m.npz, detectors: {classes: 4}, absorbing: true", "grid: 24");
    directory.edit_file("design.yaml", |text| text + "levels: 4\n");
    directory.run_command(&format!("train design.yaml {DATA_FLAGS}"), 0);
    // PNG output has no spacers, whose rounding to print layers would change the gaps.
    let compiled = directory.run_json_command(&format!("compile design.yaml {DATA_FLAGS} --formats png --out out"), 0);
    assert!(compiled["masks"]["scaled_error"].as_f64().unwrap() < 1e-3, "{compiled}");
}

#[test]
fn resumed_run_matches_uninterrupted_run_for_any_thread_count() {
    let directory = create_training_task(
        "masks: m.npz, detectors: {classes: 4}",
        "grid: 20, jitter: 1, misalignment: {lateral: 0.1 mm}",
    );
    let run_training = |flags: &str, status| {
        directory.run_command(&format!("train design.yaml {DATA_FLAGS} --epochs 3 {flags}"), status)
    };
    run_training("--threads 1", 0);
    let uninterrupted = (fs::read(directory.path("m.npz")).unwrap(), directory.read_file("m.curve.csv"));
    assert!(run_training("", 2).stderr.contains("exist already"));
    assert!(run_training("--overwrite --stop-after 11", 0).stdout.contains("Stopped at step 11 of 27"));
    assert!(run_training("--seed 5", 2).stderr.contains("other settings or data"));
    assert!(run_training("--overwrite --threads 3", 0).stderr.starts_with("step 12 "));
    assert!(uninterrupted == (fs::read(directory.path("m.npz")).unwrap(), directory.read_file("m.curve.csv")));
}

#[test]
fn invalid_training_settings_are_rejected_with_their_cause() {
    for (keys, settings, flags, cause) in [
        ("masks: m.npz, detectors: {classes: 4}", "", DATA_FLAGS, "train.grid"),
        ("masks: m.npz, detectors: {classes: 4}", "grid: 20", "", "no training data"),
        ("masks: m.npz, detectors: {classes: 4}", "grid: 20", "--data x.npy", "needs labels"),
        ("masks: m.npz, detectors: {classes: 3}", "grid: 20", DATA_FLAGS, "the label is 3"),
        ("masks: m.npz, detectors: {classes: 4, size: 11}", "grid: 20", DATA_FLAGS, "do not fit"),
        ("masks: m.npz, detectors: {classes: 4}", "grid: 20, rate: -1", DATA_FLAGS, "train.rate"),
        ("masks: m.npz, detectors: {classes: 4}, sign: -1", "grid: 20", DATA_FLAGS, "plain radians"),
        ("masks: m.npz, detectors: {classes: 4}, expressway: phases", "grid: 20", DATA_FLAGS, "plain name"),
        ("masks: m.npz, detectors: {classes: 4}, rings: {grid: 24}", "grid: 20", DATA_FLAGS, "rings.grid"),
        ("masks: m.npy, detectors: {classes: 4}, rings: {grid: 20}", "", DATA_FLAGS, ".npz"),
        ("masks: x.npy, detectors: {classes: 4}", "grid: 20", &format!("{DATA_FLAGS} --overwrite"), "also an input"),
    ] {
        let directory = create_training_task(keys, settings);
        let error = directory.run_command(&format!("train design.yaml {flags}"), 2).stderr;
        assert!(error.contains(cause) && !directory.path("m.checkpoint").exists(), "{keys}: {error}");
    }
}
