//! The design directory: which files a command may replace, and the effect of editing its files.

use std::fs;

use crate::harness::TestDirectory;

/// Compiles a 6 × 4 layer into `design`.
fn compile_design() -> TestDirectory {
    let directory = TestDirectory::with_layer(6, 4);
    directory.run_command("compile model.onnx --tile 4 --out design", 0);
    directory
}

#[test]
fn directory_of_unrelated_files_is_not_modified() {
    let directory = TestDirectory::with_layer(4, 4);
    for file in ["notes/todo.txt", "site/manifest.json"] {
        directory.write_file(file, "{}");
        let output_directory = file.split('/').next().unwrap();
        assert!(
            directory
                .run_command(&format!("compile model.onnx --out {output_directory}"), 2)
                .stderr
                .contains("not a design directory")
        );
        assert_eq!(
            (directory.read_file(file).as_str(), fs::read_dir(directory.path(output_directory)).unwrap().count()),
            ("{}", 1)
        );
    }
    directory.run_command("compile model.onnx --out x.npy", 2);
}

#[test]
fn user_files_survive_recompiling() {
    let directory = compile_design();
    directory.write_file("design/bench/day one.csv", "measured");
    fs::create_dir(directory.path("design/empty")).unwrap();
    directory.run_command("compile design/model.onnx --tile 3 --out design", 0);
    assert_eq!(directory.read_file("design/bench/day one.csv"), "measured");
    assert!(directory.path("design/empty").is_dir());
}

#[test]
fn modified_files_move_to_a_backup_and_unmodified_ones_do_not() {
    let directory = compile_design();
    assert!(!directory.run_command("compile model.onnx --tile 3 --out design", 0).stdout.contains("backup"));
    for (backup_number, file) in (1..).zip(["chip.gds", "phases.csv", "manifest.json"]) {
        let mut modified = fs::read(directory.path(&format!("design/{file}"))).unwrap();
        *modified.last_mut().unwrap() = b' ';
        directory.write_file(&format!("design/{file}"), &modified);
        let stdout = directory.run_command("compile model.onnx --tile 3 --out design", 0).stdout;
        assert!(stdout.contains(&format!("backup-{backup_number}: {file}\n")), "{stdout}");
        assert!(fs::read(directory.path(&format!("design/backup-{backup_number}/{file}"))).unwrap() == modified);
    }
    assert!(directory.path("design/backup-1/chip.gds").is_file());
    directory.run_command("check design", 0);
}

#[test]
fn only_copy_of_a_die_file_survives_recompiling() {
    let directory = TestDirectory::with_layer(2, 2);
    directory.write_file("die.csv", "heater,offset_rad\nc0_v0_m0_phi,1.25\n");
    for _ in 0..2 {
        assert!(!directory.run_command("compile model.onnx --die die.csv --out design", 0).stdout.contains("backup"));
    }
    directory.run_command("compile model.onnx --out design", 0);
    assert!(directory.read_file("design/backup-1/measured-die.csv").contains("c0_v0_m0_phi,1.25"));
    assert!(!directory.path("design/measured-die.csv").exists());
}

#[cfg(unix)]
#[test]
fn recompiling_preserves_directory_inodes_and_permissions() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    let directory = compile_design();
    directory.write_file("design/bench/notes.txt", "measured");
    for (name, mode) in [("design", 0o750), ("design/bench", 0o700), ("design/model.onnx", 0o600)] {
        fs::set_permissions(directory.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    let get_metadata = |name| fs::metadata(directory.path(name)).unwrap();
    let list_directories =
        || ["design", "design/bench"].map(|name| (get_metadata(name).ino(), get_metadata(name).mode()));
    let expected = list_directories();
    for (working_directory, command) in [
        ("design", "compile ../model.onnx --tile 3 --out ."),
        ("design/bench", "compile ../../model.onnx --tile 2 --out .."),
    ] {
        let previous_codes = directory.read_file("design/phases.csv");
        assert!(
            directory
                .spawn_command(&format!("cd {working_directory};"), command)
                .wait_with_output()
                .unwrap()
                .status
                .success()
        );
        assert_eq!(list_directories(), expected);
        assert_ne!(directory.read_file("design/phases.csv"), previous_codes);
    }
    assert_eq!(get_metadata("design/model.onnx").mode() & 0o777, 0o600);
    directory.run_command("verify design --data x.npy", 0);
}

#[test]
fn late_error_preserves_previous_design_and_removes_temporary_files() {
    let directory = compile_design();
    let original_codes = directory.read_file("design/phases.csv");
    directory.write_file(".design.killed.partial/phases.csv", "left by a killed run");
    directory.save_array("nan.npy", &[2, 4], &[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, f32::NAN]);
    assert!(directory.run_command("compile model.onnx --data nan.npy --out design", 2).stderr.contains("sample 1"));
    assert_eq!(directory.read_file("design/phases.csv"), original_codes);
    let names = fs::read_dir(directory.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(names.into_iter().all(|name| !name.to_string_lossy().starts_with('.')));
}

/// Returns the contents of every file in `design`, and the number of entries in its parent directory.
#[cfg(unix)]
fn snapshot_directory(directory: &TestDirectory) -> (std::collections::BTreeMap<std::path::PathBuf, Vec<u8>>, usize) {
    let files = fs::read_dir(directory.path("design")).unwrap().map(|entry| entry.unwrap().path());
    let files = files.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    (files, fs::read_dir(directory.path("")).unwrap().count())
}

#[cfg(unix)]
#[test]
fn full_disk_preserves_previous_design_and_outputs() {
    let directory = compile_design();
    let (outputs, original_state) = (directory.simulate_design("design"), snapshot_directory(&directory));
    // Exceeding the file size limit makes a write fail, as a full disk does.
    let assert_write_fails = |block_count: usize, command| {
        let output = directory
            .spawn_command(&format!("trap '' XFSZ; ulimit -f {block_count};"), command)
            .wait_with_output()
            .unwrap();
        assert_eq!(output.status.code(), Some(2), "{command} in {block_count} blocks");
        assert!(snapshot_directory(&directory) == original_state);
    };
    [0, 1, 16, 64]
        .into_iter()
        .for_each(|block_count| assert_write_fails(block_count, "compile model.onnx --tile 3 --out design"));
    assert_write_fails(1, "simulate design --data x.npy --output y.npy");
    let preserved_outputs: Vec<f32> =
        npyz::NpyFile::new(&fs::read(directory.path("y.npy")).unwrap()[..]).unwrap().into_vec().unwrap();
    assert_eq!(preserved_outputs, outputs);
}

#[cfg(unix)]
#[test]
fn kill_during_write_preserves_previous_design_and_next_run_removes_temporary_files() {
    let (directory, command) = (compile_design(), "compile model.onnx --tile 3 --out design");
    let original_state = snapshot_directory(&directory);
    // When a write exceeds the file size limit, the kernel kills the process with SIGXFSZ.
    for block_count in [1, 16, 64] {
        let output = directory
            .spawn_command(&format!("ulimit -c 0; ulimit -f {block_count};"), command)
            .wait_with_output()
            .unwrap();
        assert_eq!(output.status.code(), None);
        assert!(snapshot_directory(&directory) == (original_state.0.clone(), original_state.1 + 1));
    }
    directory.run_command(command, 0);
    assert_eq!(snapshot_directory(&directory).1, original_state.1);
}

#[test]
fn unwritable_output_is_rejected_before_computation() {
    let directory = compile_design();
    for output in ["--output x.npy/record.json", "--report design"] {
        let streams = directory.run_command(&format!("yield design --data x.npy --trials 1000000 {output}"), 2);
        assert!(streams.stdout.is_empty() && streams.stderr.contains("written"), "{}", streams.stderr);
    }
}

#[test]
fn concurrent_compiles_into_one_directory_leave_one_consistent_design() {
    let directory = compile_design();
    std::thread::scope(|threads| {
        for tile in 2..6 {
            let directory = &directory;
            threads.spawn(move || directory.run_command(&format!("compile model.onnx --tile {tile} --out design"), 0));
        }
    });
    let verified = directory.run_json_command("verify design --data x.npy", 0);
    assert!(verified["output_error"].as_f64().unwrap() < 0.02, "{verified}");
    // The codes are exactly those of one of the runs.
    let mut candidates = (2..6).map(|tile| {
        directory.run_command(&format!("compile model.onnx --tile {tile} --out expected"), 0);
        directory.read_file("expected/phases.csv")
    });
    assert!(candidates.any(|codes| codes == directory.read_file("design/phases.csv")));
}

#[test]
fn output_never_replaces_an_input() {
    let directory = compile_design();
    for output in ["x.npy", "design/phases.csv"] {
        assert!(
            directory
                .run_command(&format!("simulate design --data x.npy --output {output}"), 2)
                .stderr
                .contains("also an input")
        );
    }
}

#[test]
fn table_saved_by_spreadsheet_gives_identical_outputs() {
    let directory = compile_design();
    let expected = directory.simulate_design("design");
    directory.edit_file("design/phases.csv", |table| {
        let mut rows: Vec<_> =
            table.lines().map(|row| row.replace(',', ";").replace('.', ",").to_uppercase()).collect();
        rows[1..].reverse();
        format!("\u{feff}Phases;;\r\n\r\n{}\r\n;;;\r\n", rows.join("\r\n"))
    });
    assert_eq!(directory.simulate_design("design"), expected);
}

#[test]
fn one_edited_code_fails_verification() {
    let directory = compile_design();
    directory.edit_file("design/phases.csv", |table| {
        let start = table.find("_s0_m0_theta,s,0,0,theta,").unwrap() + "_s0_m0_theta,s,0,0,theta,".len();
        format!("{}0{}", &table[..start], &table[start + table[start..].find(',').unwrap()..])
    });
    let verified = directory.run_json_command("verify design --data x.npy", 1);
    let violations = verified["violations"].as_array().unwrap();
    assert!(violations.iter().any(|violation| violation["rule"] == "output-error"), "{verified}");
    assert!(verified["output_error"].as_f64().unwrap() > 0.05, "{verified}");
}

#[test]
fn corrupt_file_error_names_file_and_cause() {
    type Edit = fn(String) -> String;
    let cases: [(&str, Edit, &str); 10] = [
        (
            "phases.csv",
            |text| text[..=text.trim_end().rfind('\n').unwrap()].to_owned(),
            "c0_u4_m3_out: the table has no row",
        ),
        ("phases.csv", |text| format!("{text}{}\n", text.lines().nth(1).unwrap()), "a second row"),
        ("phases.csv", |text| text.replacen(",phi,", ",phi,9999", 1), "line 2: code 9999"),
        ("phases.csv", |text| text.replacen(",phi,", ",phi,1,", 1), "line 2: the row has 12 cells"),
        ("phases.csv", |text| text.replacen("c0_v0_m0_phi", "c0_v0_m2_phi", 1), "identify c0_v0_m0_phi"),
        ("programs.json", |text| text.replacen("\"rows\":[0,", "\"rows\":[6,", 1), "index 6 is outside"),
        ("programs.json", |text| text.replacen("\"program\":1", "\"program\":0", 1), "listed twice"),
        ("network.json", |text| text.replace("\"operands\":[0]", "\"operands\":[5]"), "index of an earlier step"),
        ("manifest.json", |text| text.replace("\"version\": 2", "\"version\": 99"), "a later one"),
        ("manifest.json", |text| text.replace("\"adc_bits\": 12", "\"adc_bits\": 99"), "2 to 24"),
    ];
    let directory = compile_design();
    for (file, edit, cause) in cases {
        let path = format!("design/{file}");
        let original = directory.read_file(&path);
        directory.edit_file(&path, edit);
        let message = directory.run_command("verify design --data x.npy", 2).stderr;
        assert!(message.contains(file) && message.contains(cause), "{message}");
        directory.write_file(&path, original);
    }
}
