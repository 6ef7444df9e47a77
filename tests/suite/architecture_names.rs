//! Checks that only a core architecture's own files and its registrations name a core kind, heater role or section.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// The enums whose variants distinguish core architectures.
const ENUM_NAMES: [&str; 3] = ["MeshKind", "Role", "Section"];

/// The files under `src` that name a variant. A new architecture adds only its own files.
const ALLOWED_FILES: [&str; 6] = [
    "optics/cores/attenuator.rs",
    "optics/cores/butterfly.rs",
    "optics/cores/topology.rs",
    "optics/cores/universal.rs",
    // `Stage::new_standalone` needs a placeholder section, in the file that defines `Section`.
    "optics/netlist.rs",
    // The registration of the lowerings. The other registration, in `MeshKind` itself, writes `Self::`.
    "passes/cores/mod.rs",
];

/// Returns whether `source` contains a path to a variant of one of [`ENUM_NAMES`], or imports all variants of one.
fn has_variant_path(source: &str) -> bool {
    let is_identifier_char = |character: char| character.is_alphanumeric() || character == '_';
    ENUM_NAMES.iter().any(|enum_name| {
        source.match_indices(&format!("{enum_name}::")).any(|(start, prefix)| {
            let suffix = &source[start + prefix.len()..];
            let item = suffix.split(|character| !is_identifier_char(character)).next().unwrap_or_default();
            let is_constant = item.len() > 1 && !item.contains(char::is_lowercase);
            let is_variant = item.starts_with(char::is_uppercase) && !is_constant;
            !source[..start].ends_with(is_identifier_char) && (is_variant || suffix.starts_with(['*', '{']))
        })
    })
}

/// Adds to `matches` the path, relative to `root`, of each file under `directory` that names a variant outside tests.
fn collect_matching_files(root: &Path, directory: &Path, matches: &mut BTreeSet<String>) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let relative_path = path.strip_prefix(root).unwrap().to_string_lossy().replace('\\', "/");
        if path.is_dir() {
            collect_matching_files(root, &path, matches);
        } else if !relative_path.ends_with("tests.rs") {
            let source = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
            if source.split("mod tests {").next().is_some_and(has_variant_path) {
                matches.insert(relative_path);
            }
        }
    }
}

#[test]
fn only_architecture_files_name_variants() {
    let (root, mut matches) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), BTreeSet::new());
    collect_matching_files(&root, &root, &mut matches);
    let expected = BTreeSet::from(ALLOWED_FILES.map(String::from));
    assert_eq!(matches, expected, "query `CoreArchitecture` or `Capabilities` instead of naming a variant");
}

#[test]
fn scanner_distinguishes_variants_from_other_items() {
    for source in ["kind == MeshKind::Butterfly", "(Section::S, 0)", "optics::Role::Phi", "use MeshKind::*;"] {
        assert!(has_variant_path(source), "{source}");
    }
    for source in ["MeshKind::default()", "Role::ALL", "PortRole::Test", "MeshKind::UNIVERSAL"] {
        assert!(!has_variant_path(source), "{source}");
    }
}
