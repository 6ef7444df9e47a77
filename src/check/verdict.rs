//! The result of all checks after waivers are applied.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::BudgetMeasurements;
use super::rule::RuleResult;
use crate::base::error::Violation;
use crate::geometry::gds::GdsLayer;
use crate::spec::signoff::Waiver;

/// The maximum number of violations listed for one rule.
const MAX_LISTED_VIOLATIONS: usize = 10_000;

/// The outcome of a sign-off check.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Verdict {
    /// Whether every violation is waived.
    pub passed: bool,
    /// The file that positions refer to.
    pub(crate) file: PathBuf,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) top_cell: String,
    pub(crate) fab: String,
    /// The violations that are not waived.
    pub violations: Vec<Violation>,
    /// The violations that a waiver covers.
    pub waived: Vec<WaivedViolation>,
    /// Waivers that match no violation, so they are mistyped or no longer needed.
    pub(crate) unused_waivers: Vec<Waiver>,
    /// Every rule that was checked.
    pub(crate) rules: Vec<String>,
    /// Layers that have shapes but that the process does not list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) unchecked_layers: Vec<GdsLayer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) measures: Option<BudgetMeasurements>,
    /// What could not be checked, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) notes: Vec<String>,
}

/// A violation that a waiver covers, with the waiver's reason.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct WaivedViolation {
    /// The violation that the waiver covers.
    #[serde(flatten)]
    pub violation: Violation,
    /// The waiver's reason.
    pub reason: String,
}

impl Verdict {
    /// Sorts and deduplicates each rule's violations, and separates those that `waivers` cover.
    pub(crate) fn new(file: &Path, fab: &str, rules: Vec<RuleResult>, waivers: &[Waiver]) -> Self {
        let (mut violations, mut waived, mut names) = (Vec::new(), Vec::new(), Vec::new());
        let mut is_used = vec![false; waivers.len()];
        for RuleResult { name, violations: mut rule_violations } in rules {
            let get_position = |violation: &Violation| [violation.x_um, violation.y_um].map(Option::unwrap_or_default);
            rule_violations
                .sort_by(|a, b| get_position(a).partial_cmp(&get_position(b)).unwrap_or(std::cmp::Ordering::Equal));
            rule_violations.dedup();
            let rule_waivers: Vec<_> =
                waivers.iter().enumerate().filter(|(_, waiver)| waiver.rule.eq_ignore_ascii_case(&name)).collect();
            let (mut unwaived, mut rule_waived) = (Vec::new(), Vec::new());
            for violation in rule_violations {
                let covering_waivers = rule_waivers.iter().filter(|(_, waiver)| waiver.matches_violation(&violation));
                match covering_waivers.inspect(|&&(index, _)| is_used[index] = true).reduce(|first, _| first) {
                    Some((_, waiver)) => rule_waived.push(WaivedViolation { violation, reason: waiver.reason.clone() }),
                    None => unwaived.push(violation),
                }
            }
            let unlisted_count = unwaived.len().saturating_sub(MAX_LISTED_VIOLATIONS);
            unwaived.truncate(MAX_LISTED_VIOLATIONS);
            if let Some(last) = unwaived.last_mut().filter(|_| unlisted_count > 0) {
                last.message += &format!("; at least {unlisted_count} more of this rule are not listed");
            }
            violations.extend(unwaived);
            waived.extend(rule_waived.into_iter().take(MAX_LISTED_VIOLATIONS));
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let unused_waivers =
            waivers.iter().zip(is_used).filter(|(_, is_used)| !is_used).map(|(waiver, _)| waiver.clone()).collect();
        let (passed, file, fab) = (violations.is_empty(), file.to_owned(), fab.to_owned());
        Self {
            passed,
            file,
            top_cell: String::new(),
            fab,
            violations,
            waived,
            unused_waivers,
            rules: names,
            unchecked_layers: Vec::new(),
            measures: None,
            notes: Vec::new(),
        }
    }

    /// Returns each unwaived violation, then each waived violation with the waiver's reason.
    pub(crate) fn iter_violations(&self) -> impl Iterator<Item = (&Violation, Option<&str>)> + Clone {
        let waived_findings = self
            .waived
            .iter()
            .map(|waived_findings| (&waived_findings.violation, Some(waived_findings.reason.as_str())));
        self.violations.iter().map(|violation| (violation, None)).chain(waived_findings)
    }
}
