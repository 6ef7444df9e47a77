//! `init`, `inspect`, `processes`, `schema` and `completions`.

use std::fs;

use crate::harness::{TestDirectory, resolve_repository_path};

#[test]
fn init_design_file_matches_direct_compile_and_lists_actual_defaults() {
    let directory = TestDirectory::with_layer(6, 4);
    fs::rename(directory.path("model.onnx"), directory.path("a#b:'ü'.onnx")).unwrap();
    directory.write_file("fab.yaml", "extends: ideal\n");
    directory.run_command("compile a#b:'ü'.onnx --data x.npy --fab fab.yaml --out plain", 0);
    directory.run_command("init a#b:'ü'.onnx --data x.npy --fab fab.yaml --output jobs/first.yaml", 0);
    let assert_matches_direct_compile = || {
        assert_eq!(directory.run_json_command("compile jobs/first.yaml --out design", 0)["samples"], 100);
        assert_eq!(directory.read_file("design/phases.csv"), directory.read_file("plain/phases.csv"));
    };
    assert_matches_direct_compile();
    directory.edit_file("jobs/first.yaml", |text| {
        let is_example = |line: &str| line.contains("calibration:") || line.contains("die_size:");
        let is_setting = |line: &str| line.trim_start().starts_with("# ") && !is_example(line);
        text.lines().map(|line| line.replacen("# ", "", is_setting(line).into()) + "\n").collect()
    });
    assert_matches_direct_compile();
}

#[test]
fn init_does_not_overwrite_or_write_for_invalid_model() {
    let directory = TestDirectory::with_layer(4, 4);
    directory.write_file("design.yaml", "mine");
    assert!(directory.run_command("init model.onnx", 2).stderr.contains("exists already"));
    assert_eq!(directory.read_file("design.yaml"), "mine");
    directory.write_file("broken.onnx", "no model");
    directory.run_command("init broken.onnx --output other.yaml", 2);
    directory.run_command("init model.onnx --shape 5 --output other.yaml", 2);
    assert_eq!(fs::read_dir(directory.path("")).unwrap().count(), 4);
}

#[test]
fn inspect_predicts_cost_and_writes_nothing() {
    let directory = TestDirectory::with_layer(30, 23);
    let inspection = directory.run_json_command("inspect model.onnx --tile 4 --cores 2", 0);
    assert!(!directory.path("out").exists());
    let layer = &inspection["layers"][1];
    assert_eq!((&layer["optical"], &layer["weights"], &layer["programs"]), (&true.into(), &690.into(), &48.into()));
    let compiled = directory.run_json_command("compile model.onnx --tile 4 --cores 2", 0);
    for (key, actual) in compiled["chip"].as_object().unwrap().iter().filter(|(_, actual)| actual.is_number()) {
        let (actual, predicted) = (actual.as_f64().unwrap(), inspection["chip"][key].as_f64().unwrap());
        let tolerance = if key.contains("power") || key.contains("energy") { 0.15 } else { 0.01 };
        assert!((predicted - actual).abs() <= tolerance * actual, "{key}: {predicted} for {actual}");
    }
    assert!(directory.run_command("inspect model.onnx --die-size 0.1x0.1", 1).stdout.contains("It would fail"));
    assert!(!directory.run_command("inspect model.onnx --mesh attenuator", 0).stdout.contains("It would fail"));
}

#[test]
fn inspect_lists_mask_planes() {
    let design = resolve_repository_path("examples/d2nn-mnist/design.yaml");
    let spec = phasewright::spec::DesignSpec::load(&design).unwrap();
    let inspection = phasewright::flow::inspect_design(&spec).unwrap();
    let mask_count = inspection.layers.iter().filter(|layer| layer.optical && layer.op.starts_with("mask")).count();
    assert_eq!((mask_count, inspection.masks.unwrap().layers.len()), (5, 5));
}

#[test]
fn printed_process_round_trips_to_built_in_process() {
    let directory = TestDirectory::new();
    let listing = directory.run_json_command("processes", 0);
    assert_eq!(
        listing["processes"].as_array().unwrap().len(),
        fs::read_dir(resolve_repository_path("specs")).unwrap().count()
    );
    for name in listing["processes"].as_array().unwrap().iter().map(|process| process["name"].as_str().unwrap()) {
        directory.write_file("copy.yaml", directory.run_command(&format!("processes {name}"), 0).stdout);
        directory.write_file("whole.yaml", directory.run_command("processes copy.yaml", 0).stdout);
        assert_eq!(
            directory.run_json_command("processes whole.yaml", 0),
            directory.run_json_command(&format!("processes {name}"), 0)
        );
    }
    assert!(directory.run_command("processes siepic", 2).stderr.contains("`siepic-ebeam`"));
}

#[test]
fn every_command_has_common_options_and_shell_completion() {
    let directory = TestDirectory::new();
    let list_subcommands = |command: &str| -> Vec<String> {
        let help = directory.run_command(&format!("{command} --help"), 0).stdout;
        let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = lines.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        names.map(|name| format!("{command} {name}")).collect()
    };
    let (mut commands, script) = (list_subcommands(""), directory.run_command("completions zsh", 0).stdout);
    assert!(commands.len() > 12);
    while let Some(command) = commands.pop() {
        let (help, subcommands) =
            (directory.run_command(&format!("{command} --help"), 0).stdout, list_subcommands(&command));
        assert!(!subcommands.is_empty() || help.contains("--threads") && help.contains("--format"), "{command}");
        assert!(script.contains(&format!("({})", command.split(' ').next_back().unwrap())), "{command}");
        commands.extend(subcommands);
    }
}
