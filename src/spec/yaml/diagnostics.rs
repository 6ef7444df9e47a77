//! Rewrites the errors of the YAML parser and of serde in terms of the file's keys and values.

use crate::base::error::Error;
use crate::base::keyword;

const NON_ASCII_SPACE_HINT: &str = "a space here is not a plain one, as in text from a web page";
const DECIMAL_COMMA_HINT: &str = "write decimals with a point, and no thousands separator";

/// Returns a hint for a syntax error on `line`, counted from 1. The parser may report an error one line late.
pub(crate) fn find_syntax_hint(text: &str, line: usize) -> Option<&'static str> {
    if text.contains('\0') {
        return Some("save the file as UTF-8");
    }
    let lines = text.lines().take(line).map(|line| line.split('#').next().unwrap_or_default());
    let preceding_lines = Vec::from_iter(lines.filter(|line| !line.trim().is_empty()));
    preceding_lines.into_iter().rev().take(2).find_map(|line| match line {
        _ if line.trim_start_matches(' ').starts_with('\t') => Some("indent with spaces, not tabs"),
        _ if line.contains(['\u{a0}', '\u{3000}']) => Some(NON_ASCII_SPACE_HINT),
        _ if line.contains('"') && line.contains('\\') => Some("write a path with /, or without double quotes"),
        _ if !line.contains(": ") && !line.trim_end().ends_with(':') && !line.starts_with([' ', '-']) => {
            Some("each line is `key: value`, with a space after the colon; a title or a comment starts with #")
        }
        _ => None,
    })
}

/// Builds the error for an unknown key from serde's text, such as "`modle`, expected one of `model`, `fab`".
pub(crate) fn make_unknown_key_error(names: &str) -> Error {
    let mut names = names.split('`').skip(1).step_by(2);
    let (key, known_keys) = (names.next().unwrap_or_default(), names.collect::<Vec<_>>());
    let error = Error::new("unknown key");
    if key.contains('\u{a0}') {
        return error.hint(NON_ASCII_SPACE_HINT);
    }
    if is_fractional_part(key) {
        return error.hint(DECIMAL_COMMA_HINT);
    }
    match keyword::find_closest_match(key, known_keys.iter().copied()) {
        Some(nearest) => error.hint(format!("the nearest known key is `{nearest}`, of: {}", known_keys.join(", "))),
        None => error,
    }
}

/// Rewrites serde's message about an invalid type or value, replacing Rust's type names with descriptions.
pub(crate) fn rewrite_serde_message(cause: &str) -> String {
    let parts = ["invalid type: ", "invalid value: "].iter().find_map(|prefix| cause.strip_prefix(prefix));
    let Some((actual, expected)) = parts.and_then(|rest| rest.rsplit_once(", expected ")) else {
        return cause.replace("missing field", "missing key");
    };
    let expected = match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" | "usize" => "a whole number from 0",
        "f32" | "f64" => "a number",
        "a boolean" => "true or false",
        "a string" => "text, in quotes",
        "field identifier" => "a key",
        "path string" => "a file's name",
        "a sequence" => "a list, as in [a, b]",
        section if section.starts_with("struct ") => "lines of the form `key: value`, indented under it",
        description => description,
    };
    let actual = match actual {
        "unit value" => "nothing".to_owned(),
        "map" => "keys".to_owned(),
        "sequence" => "a list".to_owned(),
        scalar => scalar.find(['"', '`']).map_or(scalar, |quote| &scalar[quote..]).replace('"', "`"),
    };
    let hint = match (expected.contains("number"), actual.contains(','), actual.contains('%')) {
        (true, true, _) => format!(": {DECIMAL_COMMA_HINT}"),
        (true, _, true) => ": write a fraction, as 0.01 for 1%".to_owned(),
        _ if expected == "a key" && is_fractional_part(actual.trim_matches('`')) => format!(": {DECIMAL_COMMA_HINT}"),
        _ => String::new(),
    };
    format!("expected {expected}, not {actual}{hint}")
}

/// Returns whether `key` is all digits. In a flow mapping, the comma of 0,02 ends the value, and 02 becomes a key.
fn is_fractional_part(key: &str) -> bool {
    key.parse::<u64>().is_ok()
}
