//! The limit on the work of one geometric operation.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::error::{Result, ensure};

/// The work budget of any layout, about one second. The unit of work is the test of one pair of edges.
const BASE_WORK_LIMIT: u64 = 100_000_000;

/// The additional work allowed per edge of a distinct shape and per instance.
pub(crate) const WORK_PER_ITEM: u64 = 2000;

/// The work charged per stored case or edge segment, so that the budget bounds memory as well as time.
pub(crate) const WORK_PER_STORED_ITEM: u64 = 40;

/// Limits the work to a multiple of the layout's size. Thousands of overlapping shapes would otherwise take hours.
pub(crate) struct WorkBudget {
    /// The total work allowed.
    pub(crate) limit: u64,
    consumed: AtomicU64,
}

impl WorkBudget {
    /// Returns a budget of `limit` work units.
    pub(crate) fn new(limit: u64) -> Self {
        Self { limit, consumed: AtomicU64::new(0) }
    }

    /// Returns the budget for `item_count` edges and instances.
    pub(crate) fn for_items(item_count: usize) -> Self {
        Self::new(BASE_WORK_LIMIT + WORK_PER_ITEM * item_count as u64)
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.limit.saturating_sub(self.consumed.load(Ordering::Relaxed))
    }

    /// Charges `work_units` to the budget. Returns an error if the budget is exhausted.
    pub(crate) fn consume(&self, work_units: u64) -> Result<()> {
        let consumed_units = self.consumed.fetch_add(work_units, Ordering::Relaxed) + work_units;
        ensure!(consumed_units < self.limit, "too many shapes or edges overlap at one location to be checked");
        Ok(())
    }
}
