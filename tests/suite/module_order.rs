//! Enforces the module order of `src/lib.rs` and the absence of import cycles, by scanning the source files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;

/// A path from the crate root, such as `["optics", "delay"]`.
type ItemPath = Vec<String>;

/// The paths that one source file refers to.
#[derive(Default)]
struct SourceFile {
    paths: Vec<ItemPath>,
    /// The target of each name that the file imports or re-exports.
    aliases: BTreeMap<String, ItemPath>,
}

/// Splits the code before a file's unit tests into identifiers, `::` and single characters, without comments.
fn tokenize_source(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut tokens = Vec::new();
    for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
        let characters: Vec<char> = line.chars().collect();
        let is_word = |character: &char| character.is_alphanumeric() || *character == '_';
        let chunks = characters.chunk_by(|a, b| (is_word(a) && is_word(b)) || (*a, *b) == (':', ':'));
        tokens.extend(chunks.filter(|chunk| !chunk[0].is_whitespace()).map(String::from_iter));
    }
    tokens
}

/// Appends each path of the use tree at the start of `tokens`, relative to `prefix`. Returns the remaining tokens.
fn parse_use_tree<'a>(tokens: &'a [String], mut prefix: ItemPath, paths: &mut Vec<ItemPath>) -> &'a [String] {
    let mut remaining = &tokens[1..];
    match tokens[0].as_str() {
        "{" => {
            while remaining[0] != "}" {
                remaining = parse_use_tree(remaining, prefix.clone(), paths);
                remaining = &remaining[if remaining[0] == "as" { 2 } else { 0 }..];
                remaining = &remaining[usize::from(remaining[0] == ",")..];
            }
            return &remaining[1..];
        }
        "crate" => prefix.clear(),
        "super" => drop(prefix.pop()),
        "self" => {}
        name => prefix.push(name.to_owned()),
    }
    if remaining.first().is_some_and(|token| token == "::") {
        return parse_use_tree(&remaining[1..], prefix, paths);
    }
    paths.push(prefix);
    remaining
}

/// Collects the paths in `source`, the text of `module`.
fn parse_source(source: &str, module: &ItemPath) -> SourceFile {
    let (tokens, mut file) = (tokenize_source(source), SourceFile::default());
    for index in 1..tokens.len().saturating_sub(1) {
        let is_import = tokens[index - 1] == "use";
        let is_root = ["crate", "super", "self"].contains(&tokens[index].as_str()) && tokens[index - 1] != "::";
        if (is_import || is_root) && tokens[index + 1] == "::" {
            let mut paths = Vec::new();
            parse_use_tree(&tokens[index..], module.clone(), &mut paths);
            let aliases = paths.iter().filter_map(|path| Some((path.last()?.clone(), path.clone())));
            file.aliases.extend(aliases.filter(|_| is_import));
            file.paths.extend(paths);
        }
    }
    file
}

/// Parses every file below `directory` except the crate roots and the unit tests.
fn scan_directory(directory: &Path, parent: &[String], files: &mut BTreeMap<ItemPath, SourceFile>) {
    for path in std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_string_lossy().into_owned();
        let is_excluded = stem.ends_with("tests") || (parent.is_empty() && ["lib", "main"].contains(&stem.as_str()));
        let module: ItemPath = parent.iter().cloned().chain((stem != "mod").then_some(stem)).collect();
        if path.is_dir() {
            scan_directory(&path, &module, files);
        } else if !is_excluded && path.extension().is_some_and(|extension| extension == "rs") {
            files.insert(module.clone(), parse_source(&std::fs::read_to_string(&path).unwrap(), &module));
        }
    }
}

/// Returns the module that defines the item at `path`, following re-exports.
fn resolve_module(path: &[String], files: &BTreeMap<ItemPath, SourceFile>) -> Option<ItemPath> {
    let length = (1..=path.len()).rev().find(|&length| files.contains_key(&path[..length]))?;
    match path.get(length).and_then(|name| files[&path[..length]].aliases.get(name)) {
        Some(target) if !path.starts_with(target) => resolve_module(target, files),
        _ => Some(path[..length].to_vec()),
    }
}

/// Returns each pair of an importing and an imported module, such as `("sim::cost", "ir::graph")`.
fn collect_imports() -> BTreeSet<(String, String)> {
    let (mut files, mut imports) = (BTreeMap::new(), BTreeSet::new());
    scan_directory(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut files);
    for (module, file) in &files {
        let targets = file.paths.iter().filter_map(|path| resolve_module(path, &files));
        imports.extend(targets.map(|target| (module.join("::"), target.join("::"))));
    }
    assert!(imports.len() > 500, "the scan found only {} imports", imports.len());
    imports
}

fn get_top_module(module: &str) -> &str {
    module.split("::").next().unwrap()
}

/// Fails with every import whose top-level modules satisfy `is_forbidden`.
fn assert_no_imports(is_forbidden: impl Fn(&str, &str) -> bool) {
    let violations: Vec<_> = (collect_imports().iter())
        .filter(|(source, target)| is_forbidden(get_top_module(source), get_top_module(target)))
        .map(|(source, target)| format!("{source} imports {target}"))
        .collect();
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn modules_import_only_earlier_modules() {
    let declarations = include_str!("../../src/lib.rs").lines().map(|line| line.trim_start_matches("pub "));
    let order: Vec<_> = declarations.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let find_index = |module: &str| order.iter().position(|&name| name == module).unwrap();
    assert_no_imports(|source, target| find_index(target) > find_index(source));
}

/// Otherwise an error in the compiler or the layout would verify itself.
#[test]
fn evaluators_do_not_import_passes_or_layout() {
    assert_no_imports(|source, target| {
        ["backends", "sim", "check", "calibrate"].contains(&source) && ["passes", "layout"].contains(&target)
    });
}

/// A module and its own descendants may refer to each other.
#[test]
fn files_have_no_import_cycles() {
    let imports = collect_imports();
    let is_ancestor = |ancestor: &str, module: &str| module.starts_with(&format!("{ancestor}::"));
    let (mut graph, mut nodes) = (DiGraph::<&str, ()>::new(), BTreeMap::new());
    for (source, target) in &imports {
        if !is_ancestor(source, target) && !is_ancestor(target, source) {
            let [source, target] =
                [source, target].map(|name| *nodes.entry(name).or_insert_with(|| graph.add_node(name)));
            graph.add_edge(source, target, ());
        }
    }
    let components = tarjan_scc(&graph).into_iter().filter(|component| component.len() > 1);
    let cycles: Vec<Vec<_>> = components.map(|component| component.iter().map(|&node| graph[node]).collect()).collect();
    assert!(cycles.is_empty(), "{cycles:?}");
}
