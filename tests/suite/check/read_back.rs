//! `check` and `verify` compare each lab-facing file with the compiled design.

use std::fs;

use gds21::GdsLibrary;
use serde_json::Value;

use super::{compile_design, list_rules, make_rectangle};

/// Replaces the cell at `column_index` in the first data row.
fn replace_cell(table: &str, column_index: usize, value: &str) -> String {
    let row = table.lines().nth(1).unwrap();
    let mut cells: Vec<&str> = row.split(',').collect();
    cells[column_index] = value;
    table.replacen(row, &cells.join(","), 1)
}

#[test]
fn edited_file_fails_check_and_verify_but_is_simulated() {
    type Edit = fn(String) -> String;
    let common_cases: [(&str, Edit, &str); 10] = [
        ("phases.csv", |text| replace_cell(&text, 8, "7"), "`volts` disagrees with `code` in 1 of"),
        ("phases.csv", |text| replace_cell(&text, 9, ""), "`milliwatts` disagrees"),
        ("phases.csv", |text| replace_cell(&text, 10, "-1"), "`phase_rad` disagrees"),
        ("phases.csv", |text| text.replace("volts", "voltage"), "no column `volts`"),
        ("wiring.csv", |text| replace_cell(&text, 1, "1.5"), "has x_um `1.5`"),
        ("wiring.csv", |text| replace_cell(&text, 3, "0.001"), "has lead_ohm `0.001`"),
        ("wiring.csv", |text| replace_cell(&text, 4, "3"), "has return_pad `3`"),
        ("netlist.json", |text| text.replacen("\"coupling\": 0.5", "\"coupling\": 0.3", 1), "/coupling` is 0.3"),
        ("netlist.json", |text| text.replacen(",in0\"", ",in1\"", 1), "`/connections/"),
        ("netlist.optical.json", |text| text.replacen("\"c0_in_m0\"", "\"input\"", 1), "`/ports/c0_in_m0` is missing"),
    ];
    let layout_cases: [(&str, Edit, &str); 4] = [
        ("pads.csv", |text| replace_cell(&text, 0, "P2"), "listed twice"),
        ("pads.csv", |text| replace_cell(&text, 0, "A1"), "`P1` has no row"),
        ("ports.csv", |text| replace_cell(&text, 3, "5"), "has core `5`"),
        ("ports.csv", |text| replace_cell(&text, 4, "3"), "has mode `3`"),
    ];
    for (keys, layout_cases) in
        [("", &layout_cases[..]), ("fab: cornerstone-soi220", &layout_cases), ("mesh: attenuator", &[])]
    {
        let (directory, _) = compile_design(keys, 0);
        for &(file, edit, cause) in common_cases.iter().chain(layout_cases) {
            let path = format!("design/{file}");
            let original = directory.read_file(&path);
            directory.edit_file(&path, edit);
            let verdict = directory.run_json_command("check design", 1);
            assert_eq!(list_rules(&verdict), ["table"], "{keys}: {cause}");
            assert!(verdict["violations"].to_string().contains(cause), "{keys}: {verdict}");
            if keys.is_empty() {
                assert_eq!(list_rules(&directory.run_json_command("verify design --data x.npy", 1)), ["table"]);
                directory.simulate_design("design");
            }
            directory.write_file(&path, original);
        }
        fs::remove_file(directory.path("design/netlist.json")).unwrap();
        assert!(directory.run_command("check design", 1).stdout.contains("netlist.json is missing"));
        fs::remove_file(directory.path("design/as-compiled.zip")).unwrap();
        assert!(directory.run_command("check design", 2).stderr.contains("as-compiled.zip"));
    }
}

#[test]
fn files_saved_again_with_equal_content_pass() {
    let (directory, _) = compile_design("", 0);
    let expected = directory.run_json_command("check design", 0);
    let format_cell = |cell: &str| match cell.parse::<f64>() {
        Ok(number) if cell.contains('.') => format!("{number:.9E}").replace('.', ","),
        _ => format!("\"{}\"", cell.to_uppercase()),
    };
    for table in ["phases", "pads", "ports", "wiring"] {
        directory.edit_file(&format!("design/{table}.csv"), |text| {
            let format_row = |row: &str| Vec::from_iter(row.split(',').map(format_cell)).join(";") + ";comment";
            let mut rows: Vec<_> = text.lines().map(format_row).collect();
            rows[1..].reverse();
            format!("\u{feff}{}\r\n", rows.join("\r\n"))
        });
    }
    let minify = |text: String| serde_json::from_str::<Value>(&text).unwrap().to_string().replace(":0.0,", ":0,");
    directory.edit_file("design/netlist.json", minify);
    let verdict = directory.run_json_command("check design", 0);
    assert!(list_rules(&verdict).is_empty(), "{verdict}");
    assert_eq!(verdict["measures"], expected["measures"]);
}

#[test]
fn verify_fails_a_trench_over_a_waveguide_unless_it_is_waived() {
    let (directory, _) = compile_design("", 0);
    let ports = directory.read_file("design/ports.csv");
    let row: Vec<_> = ports.lines().find(|row| row.starts_with("c0_in_m0,")).unwrap().split(',').collect();
    let [x, y] = [row[1], row[2]].map(|um| (1e3 * um.parse::<f64>().unwrap()) as i32);
    let mut library = GdsLibrary::from_bytes(&fs::read(directory.path("design/chip.gds")).unwrap()).unwrap();
    let top = library.structs.iter_mut().find(|cell| cell.name.starts_with("chip")).unwrap();
    top.elems.push(make_rectangle(201, [x, y - 5000, x + 10_000, y + 5000]));
    library.save(directory.path("design/chip.gds")).unwrap();

    assert_eq!(list_rules(&directory.run_json_command("verify design --data x.npy", 1)), ["unexpected-geometry"]);
    directory.write_file("waivers.yaml", "waivers: [{rule: unexpected-geometry, reason: a sensing window}]");
    directory.run_command("verify design --data x.npy --waivers waivers.yaml", 0);
}
