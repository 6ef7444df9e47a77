//! `train` produces on-chip models that `compile` accepts unchanged, and `search` selects their cells.

use std::fs;

use crate::harness::{TestDirectory, generate_random_values};

const DATA_FLAGS: &str = "--data x.npy --labels labels.npy";
const CNN_LAYERS: &str = "[{conv: 6}, {pool: max}, {residual: 8}, {dense: 3}]";
const CELL_LAYERS: &str = "[{conv: 4}, {cells: 1}, {pool: average}, {dense: 3}]";

/// Writes noisy 6×6 images of three classes (a bright row, column or diagonal), and a design with `layers` and `keys`.
fn create_training_task(layers: &str, keys: &str) -> TestDirectory {
    let (directory, mut pixels) = (TestDirectory::new(), generate_random_values(240 * 36, 1));
    for (sample, image) in pixels.chunks_mut(36).enumerate() {
        let line_index = sample / 3 % 6;
        (0..6).for_each(|step| image[[line_index * 6 + step, step * 6 + line_index, step * 7][sample % 3]] += 3.0);
    }
    directory.save_array("x.npy", &[240, 6, 6], &pixels);
    directory.save_array("labels.npy", &[240], &Vec::from_iter((0..240i64).map(|sample| sample % 3)));
    directory
        .write_file("design.yaml", format!("model: model.onnx\nfab: ideal\nnetwork: {{layers: {layers}}}\n{keys}\n"));
    directory
}

#[test]
fn every_training_mode_and_core_kind_trains_and_compiles() {
    let cases = [
        "train: {batch: 24, epochs: 5, rate: 0.02}",
        "train: {batch: 24, epochs: 5, rate: 0.02, mode: usv}\ntile: 4",
        "train: {batch: 24, epochs: 5, rate: 0.02, mode: phase, hardware: true}\ntile: 4\nmesh: reck",
        "train: {batch: 24, epochs: 6, rate: 0.03}\ntile: 4\nmesh: butterfly",
        "train: {batch: 24, epochs: 5, rate: 0.02, hardware: true}\ntile: 4\nmesh: attenuator",
    ];
    for keys in cases {
        let directory = create_training_task(CNN_LAYERS, keys);
        directory.run_command(&format!("train design.yaml {DATA_FLAGS}"), 0);
        let compiled = directory.run_json_command(&format!("compile design.yaml {DATA_FLAGS} --rounding nearest"), 0);
        assert!(compiled["hardware_accuracy"].as_f64().unwrap() > 0.9, "{keys}: {compiled}");
    }
}

#[test]
fn small_butterfly_network_is_circulant_for_its_default_core_size() {
    let directory =
        create_training_task("[{pool: max, kernel: 3}, {dense: 7}, {dense: 3}]", "mesh: butterfly\ntrain: {epochs: 1}");
    directory.run_command(&format!("train design.yaml {DATA_FLAGS}"), 0);
    assert_eq!(directory.run_json_command("compile design.yaml", 0)["chip"]["modes"], 8);
}

#[test]
fn resumed_run_writes_the_same_model_on_any_number_of_threads() {
    let directory =
        create_training_task(CNN_LAYERS, "tile: 4\ntrain: {batch: 70, epochs: 3, mode: usv, jitter: 1, mirror: true}");
    let run_training =
        |flags: &str, status| directory.run_command(&format!("train design.yaml {DATA_FLAGS} {flags}"), status);
    run_training("--threads 1", 0);
    let uninterrupted = fs::read(directory.path("model.onnx")).unwrap();
    assert!(run_training("", 2).stderr.contains("exists already"));
    assert!(run_training("--overwrite --stop-after 4", 0).stdout.contains("Stopped at step 4"));
    assert!(run_training("--mode phase", 2).stderr.contains("other settings or data"));
    // A resumed run may replace only the model that existed when its checkpoint was written.
    directory.write_file("model.onnx", "another");
    assert!(run_training("", 2).stderr.contains("exists already") && directory.read_file("model.onnx") == "another");
    directory.write_file("model.onnx", &uninterrupted);
    assert!(run_training("--threads 3", 0).stderr.starts_with("step 5 "));
    assert!(fs::read(directory.path("model.onnx")).unwrap() == uninterrupted);
}

#[test]
fn invalid_network_settings_are_rejected_with_their_cause() {
    let cases = [
        ("[{conv: 4}]", "", "last layer must be dense"),
        ("[{dense: 2}]", "", "the label is 2"),
        ("[{conv: 4, dense: 4}, {dense: 3}]", "", "exactly one of"),
        ("[{dense: 4, kernel: 3}, {dense: 3}]", "", "has no `kernel`"),
        ("[{dense: 4}, {conv: 4}, {dense: 3}]", "", "needs an image"),
        ("[{conv: 4, kernel: 9, padding: 0}, {dense: 3}]", "", "kernel spans 9×9"),
        ("[{dense: 4096, repeat: 3}, {dense: 3}]", "", "limit of 8388608 weights"),
        (CELL_LAYERS, "", "`phasewright search` finds one"),
        (CNN_LAYERS, "budgets: {max_programs: 2}", "programs, more than 2"),
        (CNN_LAYERS, "tile: 4\ndelay: optical", "cannot have optical delay lines"),
        (CNN_LAYERS, "train: {grid: 20}", "train.grid"),
        (CNN_LAYERS, "train: {batch: 2}", "at least 8"),
        (CNN_LAYERS, "train: {mode: usv}\nmesh: butterfly", "train.mode"),
    ];
    for (layers, keys, cause) in cases {
        let directory = create_training_task(layers, keys);
        let error = directory.run_command(&format!("train design.yaml {DATA_FLAGS}"), 2).stderr;
        assert!(error.contains(cause), "{layers} {keys}: {error}");
        assert!(!directory.path("model.onnx").exists() && !directory.path("model.checkpoint").exists());
    }
}

#[test]
fn search_meets_budget_resumes_and_gives_a_verified_chip() {
    let format_keys = |max_programs| {
        format!(
            "tile: 4\nsearch: {{epochs: 5, samples: 120, rate: 0.2, penalty: 10}}\ntrain: {{batch: 24, epochs: 4, rate: 0.02}}\nbudgets: {{max_programs: {max_programs}}}"
        )
    };
    let directory = create_training_task(CELL_LAYERS, &format_keys(15));
    let run_search = |flags: &str| directory.run_json_command(&format!("search design.yaml {DATA_FLAGS} {flags}"), 0);
    let search_result = run_search("--out found");
    // The stem and the classifier take 3 and 9 programs, a 1×1 convolution 1, and a 3×3 one 9.
    let cell = search_result["cell"].as_str().unwrap();
    assert!(
        cell.contains("nor_conv_1x1") && !cell.contains("nor_conv_3x3") && cell.matches("skip").count() <= 2,
        "{cell}"
    );
    assert!(directory.read_file("found/search.html").contains("nor_conv_1x1"));
    let final_shares = &search_result["history"].as_array().unwrap().last().unwrap()["shares"];
    let sum_shares = |operation: usize| (0..6).map(|edge| final_shares[edge][operation].as_f64().unwrap()).sum::<f64>();
    assert!(sum_shares(3) < 0.7 * sum_shares(2), "{final_shares}");

    assert_eq!(run_search("--out again --stop-after 5")["finished"], false);
    assert_eq!(run_search("--out again --threads 3")["history"], search_result["history"]);

    directory.run_command(&format!("train design.yaml {DATA_FLAGS} --cell {cell}"), 0);
    assert_eq!(
        directory.run_json_command(&format!("compile design.yaml {DATA_FLAGS}"), 0)["chip"]["programs"],
        search_result["cost"]["programs"]
    );

    directory.edit_file("design.yaml", |text| text.replace(&format_keys(15), &format_keys(12)));
    assert!(
        directory
            .run_command(&format!("search design.yaml {DATA_FLAGS}"), 2)
            .stderr
            .contains("13 programs, more than 12")
    );
    assert_eq!(directory.run_json_command("compile design.yaml", 1)["violations"][0]["rule"], "programs");
}

#[test]
fn search_cost_estimate_matches_compiled_chip() {
    // The cases: the default core of a narrow network, the power of `best` codes, and cells that exceed the die.
    for keys in [
        "budgets: {max_mzis: 150}",
        "mesh: attenuator\ntile: 4\nbudgets: {max_energy: 1 J}",
        "tile: 9\ndelay: optical\ncores: 2\nmax_delay_loss: 30 dB",
    ] {
        let directory = create_training_task(
            "[{conv: 2}, {cells: 1}, {pool: global}, {dense: 3}]",
            &format!("search: {{samples: 40}}\n{keys}"),
        );
        let search_result = directory.run_json_command(&format!("search design.yaml {DATA_FLAGS} --epochs 1"), 0);
        directory.run_command(
            &format!("train design.yaml {DATA_FLAGS} --epochs 1 --cell {}", search_result["cell"].as_str().unwrap()),
            0,
        );
        let chip = &directory.run_json_command("compile design.yaml", 0)["chip"];
        for key in ["mzis", "loss_db", "delay_length_mm", "energy_per_inference_j"] {
            let [estimated, actual] = [&search_result["cost"], chip].map(|cost| cost[key].as_f64().unwrap());
            assert!((estimated - actual).abs() <= 0.2 * actual, "{keys}: {key} of {estimated} against {actual}");
        }
    }
}
