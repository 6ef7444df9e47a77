//! The design file's `search:` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check_range;
use crate::base::error::Result;

/// The settings of the cell search. Other settings come from `train`, and the cell must meet `budgets`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SearchSpec {
    /// The number of passes over the samples. Three quarters of them train the weights, and the rest the architecture.
    pub(crate) epochs: f64,
    /// The maximum number of training samples to use.
    pub(crate) samples: usize,
    /// Adam's peak learning rate for the architecture parameters.
    pub(crate) rate: f64,
    /// The fraction of the steps in which only the weights are trained.
    pub(crate) warm_up: f64,
    /// The loss that is added for a cell that exceeds a budget by 100%.
    pub(crate) penalty: f64,
    /// The maximum number of the cell's edges that are identities or pools.
    pub(crate) max_weightless: usize,
}

impl SearchSpec {
    /// Checks the range of each setting. An error is located at the invalid key.
    pub(crate) fn validate(&self) -> Result<()> {
        check_range("search.epochs", self.epochs, 1e-3..=1e5)?;
        check_range("search.samples", self.samples, 16..=1 << 28)?;
        check_range("search.rate", self.rate, 1e-9..=10.0)?;
        check_range("search.warm_up", self.warm_up, 0.0..=0.9)?;
        check_range("search.penalty", self.penalty, 0.0..=1e3)?;
        check_range("search.max_weightless", self.max_weightless, 0..=5)
    }
}

impl Default for SearchSpec {
    fn default() -> Self {
        Self { epochs: 8.0, samples: 16_000, rate: 0.02, warm_up: 0.3, penalty: 1.0, max_weightless: 2 }
    }
}
