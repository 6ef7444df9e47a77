//! Files of every released format version must keep opening. The stored files are never regenerated.

use std::fs;

use crate::harness::{TestDirectory, compute_relative_error, resolve_repository_path};

fn copy_directory(directory: &TestDirectory, source: &std::path::Path, destination: &str) {
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        let name = format!("{destination}/{}", entry.file_name().to_string_lossy());
        if entry.path().is_dir() {
            copy_directory(directory, &entry.path(), &name);
        } else {
            directory.write_file(&name, fs::read(entry.path()).unwrap());
        }
    }
}

fn copy_stored_sample(name: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    copy_directory(&directory, &resolve_repository_path("tests/stored").join(name), ".");
    directory
}

/// Each design has a convolution with a delay line and a dense layer. That of version 1 is for a measured die.
#[test]
fn stored_chips_give_bit_identical_outputs() {
    for sample in ["v1/chip", "v2/chip"] {
        let directory = copy_stored_sample(sample);
        directory.run_command("check design", 0);
        directory.run_command("verify design --data x.npy", 0);
        directory.simulate_design("design");
        let [outputs, expected] = ["y.npy", "expected.npy"].map(|name| fs::read(directory.path(name)).unwrap());
        assert!(outputs == expected, "{sample}");
    }
}

#[test]
fn fitted_die_file_of_version_2_gives_every_offset() {
    let summary = copy_stored_sample("v2/die").run_json_command("compile model.onnx --die die.csv --out design", 0);
    assert_eq!(summary["die_offsets"], summary["chip"]["heaters"]);
}

/// Version 1 has no checksums, so any of its files may have been edited.
#[test]
fn replacing_a_design_of_version_1_keeps_every_file() {
    let directory = copy_stored_sample("v1/plates");
    directory.save_layer("layer", &[1.0, 2.0, 3.0, 4.0], 2);
    directory.run_command("compile model.onnx --out design", 0);
    for file in ["manifest.json", "trained_phases.npy", "masks/layer_01.stl"] {
        let expected = fs::read(resolve_repository_path("tests/stored/v1/plates/design").join(file)).unwrap();
        assert!(fs::read(directory.path(&format!("design/backup-1/{file}"))).unwrap() == expected, "{file}");
    }
    assert!(!directory.path("design/masks").exists());
}

#[test]
fn stored_plates_give_the_same_scores() {
    for sample in ["v1/plates", "v2/plates"] {
        let directory = copy_stored_sample(sample);
        directory.run_command("check design", 0);
        let expected = fs::read(directory.path("expected.npy")).unwrap();
        let expected: Vec<f32> = npyz::NpyFile::new(&expected[..]).unwrap().into_vec().unwrap();
        assert!(compute_relative_error(&directory.simulate_design("design"), &expected) < 1e-4, "{sample}");
    }
}

#[test]
fn checkpoint_of_version_1_resumes() {
    let output = copy_stored_sample("v1/training").run_command("train design.yaml --data train.npz", 0);
    assert!(output.stderr.starts_with("step 6 "), "{}", output.stderr);
}
