//! A verdict as SARIF 2.1.0, within the subset that GitHub code scanning reads.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Value, json};

use super::describe_violation;
use super::descriptions::get_description;
use crate::base::error::Violation;
use crate::check::Verdict;

/// GitHub rejects a run with more results.
const MAX_RESULT_COUNT: usize = 25_000;

/// Builds the SARIF log of `verdict`.
///
/// A layout has no lines, but code scanning requires a line number, so every result is on line 1.
/// GitHub opens an alert for every result, suppressed or not, so waived violations are a property of the run.
pub(crate) fn build_sarif(verdict: &Verdict) -> Value {
    let location = json!({ "physicalLocation": {
        "artifactLocation": { "uri": encode_uri(verdict.file.strip_prefix(".").unwrap_or(&verdict.file)) },
        "region": { "startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 2 },
    }});
    let mut occurrence_counts = HashMap::new();
    let build_result = |violation: &Violation| {
        let hash = hash_identity(violation);
        let occurrence = occurrence_counts.entry(hash).and_modify(|count| *count += 1).or_insert(1);
        json!({
            "ruleId": violation.rule,
            "level": "error",
            "message": { "text": describe_violation(violation, None) },
            "locations": [location],
            "partialFingerprints": { "primaryLocationLineHash": format!("{hash:08x}:{occurrence}") },
            "properties": { "x_um": violation.x_um, "y_um": violation.y_um },
        })
    };
    let results: Vec<_> = verdict.violations.iter().take(MAX_RESULT_COUNT).map(build_result).collect();
    let rules: Vec<_> = verdict.rules.iter().map(|id| build_rule(id)).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "phasewright", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "results": results,
            "properties": { "violation_count": verdict.violations.len(), "waived": verdict.waived },
        }],
    })
}

fn build_rule(id: &str) -> Value {
    let (condition, remedy) = get_description(id);
    json!({
        "id": id,
        "shortDescription": { "text": condition },
        "fullDescription": { "text": format!("{condition} This violates the sign-off rule `{id}`.") },
        "help": { "text": remedy },
        "defaultConfiguration": { "level": "error" },
    })
}

/// Identifies an alert across runs by its rule and position, or else by its message without the measured values.
fn hash_identity(violation: &Violation) -> u32 {
    let identity = match violation.x_um.zip(violation.y_um) {
        Some((x, y)) => format!("{x},{y}"),
        None => violation.message.replace(|character: char| character.is_ascii_digit() || character == '.', ""),
    };
    let mut crc = flate2::Crc::new();
    crc.update(format!("{} {identity}", violation.rule).as_bytes());
    crc.sum()
}

/// Percent-encodes `path` as a URI reference.
fn encode_uri(path: &Path) -> String {
    let encode_byte = |byte: u8| match byte {
        b'\\' if cfg!(windows) => "/".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let scheme = if path.has_root() { "file://" } else { "" };
    path.to_string_lossy().bytes().map(encode_byte).fold(scheme.to_owned(), |uri, part| uri + &part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::RuleResult;

    #[test]
    fn sarif_describes_an_unknown_rule() {
        let verdict = Verdict::new("chip.gds".as_ref(), "ideal", RuleResult::group_violations(&["unknown"], []), &[]);
        let rule = &build_sarif(&verdict)["runs"][0]["tool"]["driver"]["rules"][0];
        assert!(["shortDescription", "fullDescription", "help"].iter().all(|key| rule[key]["text"].is_string()));
    }
}
