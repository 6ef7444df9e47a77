//! The compiler's cost of each candidate cell, relative to the design's budgets.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::train;
use crate::base::error::{Error, Result};
use crate::base::progress::ProgressTask;
use crate::sim::cost::{BudgetUsage, ChipCost};
use crate::spec::DesignSpec;
use crate::spec::network::{CellOperation, NasCell, NetworkSpec};
use crate::train::chip::{Cells, Plan};

/// Power and energy are estimated with random weights, so this fraction of their budgets is reserved for training.
const BUDGET_MARGIN: f64 = 0.05;

/// The amount by which each candidate cell exceeds the budgets.
pub(crate) struct CellCostTable<'a> {
    spec: &'a DesignSpec,
    network: &'a NetworkSpec,
    shape: &'a [usize],
    /// The excess for each count of 1×1 and 3×3 convolutions. Identities and pools are digital, and do not affect it.
    excesses: BTreeMap<[usize; 2], f64>,
}

impl<'a> CellCostTable<'a> {
    /// Computes the excess of each of `cells`. Returns an error if none meets the budgets.
    pub(crate) fn new(
        spec: &'a DesignSpec,
        network: &'a NetworkSpec,
        shape: &'a [usize],
        cells: impl Iterator<Item = NasCell>,
    ) -> Result<Self> {
        let mut table = Self { spec, network, shape, excesses: BTreeMap::new() };
        let representative_cells: BTreeMap<_, _> = cells.map(|cell| (count_convolutions(cell), cell)).collect();
        let task = ProgressTask::with_total("Pricing cells", representative_cells.len());
        // The search for codes takes most of the time, and affects only the heater power.
        let nearest_spec = train::with_nearest_rounding(spec);
        let has_power_budget = spec.budgets.max_energy.is_some() || spec.budgets.max_heater_power.is_some();
        let evaluate_cell = |(&convolution_counts, &cell): (&[usize; 2], &NasCell)| {
            let usage = table
                .compute_cost(if has_power_budget { spec } else { &nearest_spec }, cell)
                .map(|cost| cost.compute_budget_usage(&spec.budgets));
            task.add_completed(1);
            // A cell that cannot be built counts as exceeding one budget by 100%.
            (
                convolution_counts,
                usage.map_or(1.0, |usage| usage.iter().fold(0.0, |sum, usage| sum + compute_relative_excess(usage))),
            )
        };
        table.excesses = representative_cells.par_iter().map(evaluate_cell).collect();
        if table.excesses.values().any(|&excess| excess == 0.0) {
            return Ok(table);
        }
        let usage = table.compute_cost(spec, representative_cells[&[1, 0]])?.compute_budget_usage(&spec.budgets);
        let overruns =
            Vec::from_iter(usage.iter().filter(|&usage| compute_relative_excess(usage) > 0.0).map(describe_overrun));
        let error = Error::new(format!("no cell meets the budgets: with one 1×1 convolution, {}", overruns.join("; ")));
        Err(error.at("budgets").hint("raise them, or narrow the other layers"))
    }

    /// Returns the sum of the fractions by which `cell` exceeds each budget.
    pub(crate) fn get_excess(&self, cell: NasCell) -> f64 {
        self.excesses[&count_convolutions(cell)]
    }

    /// Returns the excess of every group of cells, ordered by convolution counts.
    pub(crate) fn list_excesses(&self) -> Vec<f64> {
        self.excesses.values().copied().collect()
    }

    /// Returns the exact cost of `cell` if it meets the budgets. The cost can differ within a group, because the
    /// positions of the convolutions decide which get delay lines.
    pub(crate) fn compute_feasible_cost(&self, cell: NasCell) -> Option<ChipCost> {
        self.compute_cost(self.spec, cell).ok().filter(|cost| {
            cost.compute_budget_usage(&self.spec.budgets).iter().all(|usage| compute_relative_excess(usage) == 0.0)
        })
    }

    fn compute_cost(&self, spec: &DesignSpec, cell: NasCell) -> Result<ChipCost> {
        ChipCost::new(
            &train::lower_random_network(spec, &Plan::new(self.network, self.shape, Some(Cells::Fixed(cell)))?)?.1,
        )
    }
}

/// Returns the number of 1×1 and of 3×3 convolutions in `cell`.
fn count_convolutions(cell: NasCell) -> [usize; 2] {
    [CellOperation::Conv1, CellOperation::Conv3].map(|operation| cell.count_operation(operation))
}

/// Returns the excess of `usage` as a fraction of its budget or, if the budget is zero, of its value.
fn compute_relative_excess(usage: &BudgetUsage) -> f64 {
    let limit = usage.limit * if usage.depends_on_weights { 1.0 - BUDGET_MARGIN } else { 1.0 };
    if usage.value > limit { (usage.value - limit) / if limit > 0.0 { limit } else { usage.value } } else { 0.0 }
}

fn describe_overrun(usage: &BudgetUsage) -> String {
    let margin =
        if usage.depends_on_weights { format!(" less a margin of {}%", 100.0 * BUDGET_MARGIN) } else { String::new() };
    format!("{}{margin}", usage.message)
}
