//! No command replaces a file that it cannot regenerate, and none leaves a temporary file.

use std::fs;

use crate::harness::TestDirectory;

fn create_design_and_plan() -> TestDirectory {
    let directory = TestDirectory::with_layer(2, 2);
    directory.save_array("u.npy", &[2, 2], &[0.0, 1.0, 1.0, 0.0]);
    directory.run_command("compile model.onnx --out design", 0);
    directory.run_command("calibrate plan design --out plan --settings 50", 0);
    directory.run_command("calibrate simulate design --plan plan --output readings.csv", 0);
    directory
}

#[test]
fn every_output_replaces_only_its_own_unmodified_file() {
    let directory = create_design_and_plan();
    for (command, file) in [
        ("simulate design --data x.npy --output y.npy", "y.npy"),
        ("simulate design --data x.npy --test-vectors codes.csv", "codes.csv"),
        ("decompose u.npy --output phases.csv", "phases.csv"),
        ("check design --markers markers.lyrdb", "markers.lyrdb"),
        ("yield design --data x.npy --trials 1 --output record.json", "record.json"),
        ("yield design --data x.npy --trials 1 --report yield.html", "yield.html"),
        ("sweep model.onnx --data x.npy --tile 2 --out first", "first/sweep.csv"),
        ("sweep model.onnx --data x.npy --tile 2 --out second", "second/sweep.html"),
        ("calibrate plan design --settings 20 --out third", "third/settings.csv"),
        ("calibrate plan design --settings 20 --out fourth", "fourth/measurements.csv"),
        ("calibrate simulate design --plan plan --output simulated.csv", "simulated.csv"),
        ("calibrate simulate design --plan plan --output other.csv --save-die true.csv", "true.csv"),
        ("calibrate fit design --plan plan --readings readings.csv --output die.csv", "die.csv"),
    ] {
        directory.write_file(file, "measured");
        assert!(directory.run_command(command, 2).stderr.contains("not recorded"), "{command}");
        assert_eq!(directory.read_file(file), "measured");

        // An empty file, such as one from `mktemp`, may be replaced because it holds no data.
        directory.write_file(file, "");
        directory.run_command(command, 0);
        directory.run_command(command, 0);

        let mut modified = fs::read(directory.path(file)).unwrap();
        modified[0] ^= 1;
        directory.write_file(file, &modified);
        assert!(directory.run_command(command, 2).stderr.contains("modified"), "{command}");
        assert!(fs::read(directory.path(file)).unwrap() == modified);
    }
}

#[test]
fn output_of_another_kind_is_not_replaced_and_nothing_else_is_written() {
    let directory = create_design_and_plan();
    for file in ["readings.csv", "plan/settings.csv", "model.onnx"] {
        let expected = fs::read(directory.path(file)).unwrap();
        directory.run_command(&format!("simulate design --data x.npy --output y.npy --test-vectors {file}"), 2);
        assert!(fs::read(directory.path(file)).unwrap() == expected && !directory.path("y.npy").exists());
    }
    assert!(directory.run_command("decompose u.npy --output design/phases.csv", 2).stderr.contains("another kind"));
}

#[test]
fn different_plan_is_not_replaced() {
    let directory = create_design_and_plan();
    let expected = directory.read_file("plan/settings.csv");
    assert!(
        directory
            .run_command("calibrate plan design --out plan --settings 50 --seed 1", 2)
            .stderr
            .contains("different plan")
    );
    assert_eq!(directory.read_file("plan/settings.csv"), expected);
}

#[test]
fn output_in_a_design_directory_is_still_replaceable_after_recompiling() {
    let directory = create_design_and_plan();
    directory.run_command("simulate design --data x.npy --test-vectors design/codes.csv", 0);
    let original_codes = directory.read_file("design/codes.csv");
    directory.run_command("compile model.onnx --out design", 0);
    directory.run_command("simulate design --data x.npy --test-vectors design/codes.csv --sample 1", 0);
    assert_ne!(directory.read_file("design/codes.csv"), original_codes);
}

#[cfg(unix)]
#[test]
fn signal_removes_temporary_files() {
    use std::os::unix::process::ExitStatusExt;
    use std::time::{Duration, Instant};

    const SIGTERM: i32 = 15;
    let directory = TestDirectory::with_layer(64, 64);
    directory.run_command("compile model.onnx --tile 4 --out design", 0);
    directory.save_array("many.npy", &[100_000, 64], &vec![1u8; 6_400_000]);
    let has_partial_file = || {
        let mut entries = fs::read_dir(directory.path("")).unwrap();
        entries.any(|entry| entry.unwrap().path().extension().is_some_and(|extension| extension == "partial"))
    };
    for command in
        ["simulate design --data many.npy --output y.npy", "compile model.onnx --tile 4 --data many.npy --out other"]
    {
        let (mut child, start) = (directory.spawn_command("", &format!("{command} --threads 1")), Instant::now());
        while !has_partial_file() {
            assert!(start.elapsed() < Duration::from_secs(60), "timeout: {command}");
            std::thread::sleep(Duration::from_millis(1));
        }
        let kill_command = format!("kill -{SIGTERM} {}", child.id());
        assert!(std::process::Command::new("sh").args(["-c", &kill_command]).status().unwrap().success());
        assert_eq!(child.wait().unwrap().signal(), Some(SIGTERM), "{command}");
        assert!(!has_partial_file() && !directory.path("y.npy").exists() && !directory.path("other").exists());
    }
}
