//! Queries on a graph of free-space ops.

use super::diffractive::{ExpresswayTap, FreeSpaceOp, Mask};
use super::{Graph, NodeId, Op};

impl Graph {
    /// Returns the masks in propagation order.
    pub(crate) fn collect_masks(&self) -> Vec<&Mask> {
        self.iter_free_space_ops()
            .filter_map(|(_, op)| if let FreeSpaceOp::Mask(mask) = op { Some(mask) } else { None })
            .collect()
    }

    /// Returns the expressway's taps. The list is empty without an expressway, or before the `tap` pass.
    pub(crate) fn collect_taps(&self) -> Vec<ExpresswayTap> {
        self.iter_free_space_ops()
            .filter_map(|(_, op)| if let FreeSpaceOp::Tap(tap) = op { Some(*tap) } else { None })
            .collect()
    }

    /// Iterates over the free-space ops and their nodes in propagation order.
    pub(crate) fn iter_free_space_ops(&self) -> impl Iterator<Item = (NodeId, &FreeSpaceOp)> {
        self.topological_order()
            .into_iter()
            .filter_map(|node| if let Op::FreeSpace(op) = &self[node].op { Some((node, op)) } else { None })
    }

    /// Returns mutable references to the masks.
    pub(crate) fn collect_masks_mut(&mut self) -> Vec<&mut Mask> {
        let ops = self.nodes_mut().map(|node| &mut node.op);
        ops.filter_map(|op| if let Op::FreeSpace(FreeSpaceOp::Mask(mask)) = op { Some(mask) } else { None }).collect()
    }
}
