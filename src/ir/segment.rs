//! Optical segments: the parts of a graph in which the signal is light.

use std::iter::successors;

use super::{Graph, NodeId, Op, ValueType};

/// Everything between one modulation and one detection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct OpticalSegment {
    /// The `modulate` op, which converts digital values to light.
    pub(crate) modulate: NodeId,
    /// The ops that transform the light, in propagation order. After the `map` pass, this is one `core` op.
    pub(crate) stages: Vec<NodeId>,
    /// The `detect` op, which converts the light to digital values.
    pub(crate) detect: NodeId,
}

impl OpticalSegment {
    /// Returns the operand of the `modulate` op, which is a digital op or a `delay`.
    pub(crate) fn get_feed(&self, graph: &Graph) -> NodeId {
        graph.operands(self.modulate)[0]
    }
}

impl Graph {
    /// Returns the optical segments of a verified graph, in the topological order of their `detect` ops.
    pub(crate) fn find_optical_segments(&self) -> Vec<OpticalSegment> {
        let get_optical_operand = |&node_id: &NodeId| {
            self.operands(node_id)
                .first()
                .copied()
                .filter(|&operand| matches!(self[operand].value_type, ValueType::Light { .. }))
        };
        let trace_segment = |detect: NodeId| {
            let mut stages = Vec::from_iter(successors(get_optical_operand(&detect), get_optical_operand));
            let modulate = stages.pop()?;
            stages.reverse();
            Some(OpticalSegment { modulate, stages, detect })
        };
        let detections =
            self.topological_order().into_iter().filter(|&node_id| matches!(self[node_id].op, Op::Detect { .. }));
        detections.filter_map(trace_segment).collect()
    }
}
