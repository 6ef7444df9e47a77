//! The design file's `limits:` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check_range;
use crate::base::error::Result;

/// The default of `limits.max_output_error`.
pub(crate) const DEFAULT_MAX_OUTPUT_ERROR: f64 = 0.05;

/// The thresholds that verification enforces, as fractions. An absent limit takes its default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest loss of accuracy against the trained model.
    pub max_accuracy_drop: Option<f64>,
    /// The largest value of ‖hardware − trained‖ / ‖trained‖.
    pub max_output_error: Option<f64>,
    /// The smallest fraction of samples that must keep their top class.
    pub min_agreement: Option<f64>,
}

impl Limits {
    /// Returns the limit on the output error, or its default.
    pub(crate) fn max_output_error(&self) -> f64 {
        self.max_output_error.unwrap_or(DEFAULT_MAX_OUTPUT_ERROR)
    }

    /// Returns these limits, with each absent one taken from `fallback`.
    pub(crate) fn or(self, fallback: Self) -> Self {
        Self {
            max_accuracy_drop: self.max_accuracy_drop.or(fallback.max_accuracy_drop),
            max_output_error: self.max_output_error.or(fallback.max_output_error),
            min_agreement: self.min_agreement.or(fallback.min_agreement),
        }
    }

    /// Checks the range of each limit. An error is located at the invalid key.
    pub(crate) fn validate(&self) -> Result<()> {
        let check_fraction =
            |key, limit: Option<f64>, maximum| limit.map_or(Ok(()), |limit| check_range(key, limit, 0.0..=maximum));
        check_fraction("limits.max_accuracy_drop", self.max_accuracy_drop, 1.0)
            .and(check_fraction("limits.max_output_error", self.max_output_error, 1000.0))
            .and(check_fraction("limits.min_agreement", self.min_agreement, 1.0))
            .map_err(|error| error.hint("limits are fractions: one point is 0.01"))
    }
}
