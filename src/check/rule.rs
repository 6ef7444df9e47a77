//! The result of checking one rule.

use crate::base::error::Violation;

/// A rule that was checked, with its violations.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RuleResult {
    pub(crate) name: String,
    pub(crate) violations: Vec<Violation>,
}

impl RuleResult {
    /// Groups `violations` by rule. Every rule in `checked_rules` is listed, even without violations.
    pub(crate) fn group_violations(
        checked_rules: &[&str],
        violations: impl IntoIterator<Item = Violation>,
    ) -> Vec<Self> {
        let mut rules: Vec<_> =
            checked_rules.iter().map(|&name| Self { name: name.into(), violations: Vec::new() }).collect();
        for violation in violations {
            match rules.iter_mut().find(|rule| rule.name == violation.rule) {
                Some(rule) => rule.violations.push(violation),
                None => rules.push(Self { name: violation.rule.clone(), violations: vec![violation] }),
            }
        }
        rules
    }
}
