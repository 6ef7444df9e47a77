//! The cell of NAS-Bench-201 (Dong and Yang, ICLR 2020): four nodes, each the sum of an operation on every earlier one.

use std::fmt;
use std::str::FromStr;

use crate::base::error::{Error, Result};
use crate::base::keyword::{keywords, serde_as_text};

/// The source and target node of each edge, in the order of the string form. Node 0 is the input, and 3 the output.
pub(crate) const EDGES: [(usize, usize); 6] = [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3)];

/// An operation for each of [`EDGES`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NasCell(pub(crate) [CellOperation; 6]);

keywords! {
    /// The operation on one edge of a cell.
    pub(crate) enum CellOperation {
        Zero = "none",
        Identity = "skip_connect",
        Conv1 = "nor_conv_1x1",
        Conv3 = "nor_conv_3x3",
        Pool = "avg_pool_3x3",
    }
}

impl NasCell {
    /// Iterates over all 5⁶ cells.
    pub(crate) fn iter_all() -> impl Iterator<Item = Self> {
        let operation_count = CellOperation::ALL.len();
        let get_operation = move |cell_index: usize, edge: usize| {
            CellOperation::ALL[cell_index / operation_count.pow(edge as u32) % operation_count]
        };
        (0..operation_count.pow(EDGES.len() as u32))
            .map(move |cell_index| Self(std::array::from_fn(|edge| get_operation(cell_index, edge))))
    }

    /// Returns the cell with `none` on every edge that lies on no path from the input to the output.
    pub(crate) fn prune_edges(self) -> Self {
        let (mut is_reachable, mut reaches_output) = ([true, false, false, false], [false, false, false, true]);
        let iter_edges = || EDGES.into_iter().zip(self.0).filter(|(_, operation)| *operation != CellOperation::Zero);
        iter_edges().for_each(|((source, target), _)| is_reachable[target] |= is_reachable[source]);
        iter_edges().rev().for_each(|((source, target), _)| reaches_output[source] |= reaches_output[target]);
        let is_on_path = |edge: usize| is_reachable[EDGES[edge].0] && reaches_output[EDGES[edge].1];
        Self(std::array::from_fn(|edge| if is_on_path(edge) { self.0[edge] } else { CellOperation::Zero }))
    }

    /// Returns whether any path leads from the input to the output.
    pub(crate) fn is_connected(self) -> bool {
        self.prune_edges().count_operation(CellOperation::Zero) < EDGES.len()
    }

    /// Returns the number of edges that have `operation`.
    pub(crate) fn count_operation(self, operation: CellOperation) -> usize {
        self.0.iter().filter(|&&edge_operation| edge_operation == operation).count()
    }
}

impl fmt::Display for NasCell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        EDGES.into_iter().zip(self.0).try_for_each(|((source, target), operation)| {
            let separator = if target == 1 {
                "|"
            } else if source == 0 {
                "+|"
            } else {
                ""
            };
            write!(f, "{separator}{operation}~{source}|")
        })
    }
}

impl FromStr for NasCell {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let make_syntax_error = || {
            let expected_syntax = "|OP~0|+|OP~0|OP~1|+|OP~0|OP~1|OP~2|";
            Error::new(format!("a cell is written `{expected_syntax}`, with an operation for each OP"))
        };
        let mut operations = [None; EDGES.len()];
        for (target, node) in (1..).zip(text.split('+')) {
            for edge in node.split('|').filter(|edge| !edge.trim().is_empty()) {
                let (operation, source) = edge.split_once('~').ok_or_else(make_syntax_error)?;
                let edge_index = EDGES.iter().position(|&(edge_source, edge_target)| {
                    edge_target == target && source.trim().parse() == Ok(edge_source)
                });
                if operations[edge_index.ok_or_else(make_syntax_error)?].replace(operation.parse()?).is_some() {
                    return Err(make_syntax_error());
                }
            }
        }
        let operations: Vec<_> = operations.into_iter().flatten().collect();
        operations.try_into().map(Self).map_err(|_| make_syntax_error())
    }
}

serde_as_text!(NasCell, "a cell in NAS-Bench-201's string form");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cell_round_trips_through_its_string() {
        assert_eq!(
            NasCell::iter_all().filter(|cell| cell.to_string().parse::<NasCell>().ok() == Some(*cell)).count(),
            15_625
        );
        let resnet = "|nor_conv_3x3~0|+|none~0|nor_conv_3x3~1|+|skip_connect~0|none~1|skip_connect~2|";
        assert_eq!(resnet.parse::<NasCell>().unwrap().to_string(), resnet);
        for invalid_text in
            ["", "|none~0|", &resnet.replace("~2", "~1"), &resnet.replace("none", "conv"), &resnet.repeat(2)]
        {
            assert!(invalid_text.parse::<NasCell>().is_err(), "{invalid_text}");
        }
    }

    #[test]
    fn pruning_keeps_only_edges_on_input_to_output_paths() {
        let cell: NasCell =
            "|none~0|+|nor_conv_1x1~0|nor_conv_3x3~1|+|skip_connect~0|nor_conv_3x3~1|none~2|".parse().unwrap();
        assert_eq!(cell.prune_edges().to_string(), "|none~0|+|none~0|none~1|+|skip_connect~0|none~1|none~2|");
        // Of the 64 patterns of `none`, those that cut all four paths, each weighted by 4 choices for an open edge.
        assert_eq!(NasCell::iter_all().filter(|cell| !cell.is_connected()).count(), 341);
    }
}
