//! Finds where a model relies on float64 or integer precision. A design and its reference both compute in `f32`,
//! so comparing them cannot show that loss.

use super::program::FlatModel;
use super::types::TensorTypes;
use super::value::ValueKind;
use crate::base::error::{Error, Result};
use crate::ir::{Binary, Digital, Graph, NodeId, Op};

/// Below this magnitude, rounding to `f32` has an RMS error of about 10⁻³ at most.
const MAX_OFFSET: f64 = 65_536.0;
/// `f32` represents every integer below this exactly.
const EXACT_INTEGER_LIMIT: f32 = 16_777_216.0;
/// The maximum number of constant factors that are followed after an offset.
const MAX_FACTOR_COUNT: usize = 8;

/// The input of a model that computes on it in float64, int64 or int32.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct WideInput {
    /// Integer samples below this magnitude are taken to be exact. It is zero unless the model is discontinuous.
    pub(crate) exact_integer_limit: f32,
}

impl WideInput {
    /// Returns `None` unless `program` computes on its input in float64, int64 or int32.
    pub(super) fn from_model(program: &FlatModel) -> Option<Self> {
        const DISCONTINUOUS_OPS: &str =
            "Equal Less LessOrEqual Greater GreaterOrEqual Sign Floor Ceil Not And Or Where";
        let is_discontinuous =
            || program.nodes.iter().any(|node| DISCONTINUOUS_OPS.split(' ').any(|op| op == node.op_type));
        (!program.types.wide_nodes.is_empty()).then(|| Self {
            exact_integer_limit: match program.input.kind {
                ValueKind::Float if is_discontinuous() => MAX_OFFSET as f32,
                ValueKind::Float => 0.0,
                _ => EXACT_INTEGER_LIMIT,
            },
        })
    }
}

/// Rejects a float64 or integer node whose constant offset is too large for `f32`.
/// Assumes that values are of order 1 once an offset and the constant factors after it are applied.
pub(crate) fn check_offsets(graph: &Graph, types: &TensorTypes) -> Result<()> {
    if types.wide_nodes.is_empty() {
        return Ok(());
    }
    let order = graph.topological_order();
    let is_layer = |id: NodeId| matches!(graph[id].op, Op::Dense(_) | Op::Conv(_));
    let (mut follows_layer, mut precedes_layer) = (vec![false; graph.id_bound()], vec![false; graph.id_bound()]);
    for &id in &order {
        follows_layer[id.index()] =
            is_layer(id) || graph.operands(id).iter().any(|operand| follows_layer[operand.index()]);
    }
    for &id in order.iter().rev() {
        if is_layer(id) || precedes_layer[id.index()] {
            graph.operands(id).iter().for_each(|operand| precedes_layer[operand.index()] = true);
        }
    }
    // An offset after the last layer, such as a regression's intercept, sets the magnitude of the output itself.
    let is_checked = |id: &NodeId| {
        types.wide_nodes.contains(&graph[*id].name) && (precedes_layer[id.index()] || !follows_layer[id.index()])
    };
    for id in order.into_iter().filter(is_checked) {
        if let Some(offset) = find_large_offset(graph, id) {
            let cause = format!(
                "the node combines a float64 or integer value with the constant {offset:e}, and a design computes in \
                 32-bit floats, which are {:.1e} apart there",
                offset.abs().next_up() - offset.abs()
            );
            let hint = "give test samples with --data, which show whether that resolution is enough, or subtract the \
                        offset from the data and remove it from the model";
            return Err(Error::new(cause).at(format!("node `{}`", graph[id].name.escape_debug())).hint(hint));
        }
    }
    Ok(())
}

/// Returns a constant of node `id` that is too large: a comparison's operand of at least [`EXACT_INTEGER_LIMIT`],
/// or an offset that reaches [`MAX_OFFSET`] after the constant factors that follow it.
fn find_large_offset(graph: &Graph, id: NodeId) -> Option<f32> {
    let Op::Digital(Digital::WithConstant { op, constant, .. }) = &graph[id].op else { return None };
    match op {
        Binary::Add | Binary::Sub => {}
        Binary::Equal | Binary::Less | Binary::LessOrEqual => {
            return constant.values.iter().copied().find(|value| value.abs() >= EXACT_INTEGER_LIMIT);
        }
        _ => return None,
    }
    let mut magnitudes: Vec<f64> = constant.values.iter().map(|value| value.abs().into()).collect();
    for user in
        std::iter::successors(graph.find_single_user(id), |&user| graph.find_single_user(user)).take(MAX_FACTOR_COUNT)
    {
        let (factors, is_divisor) = match &graph[user].op {
            Op::Digital(Digital::Reshape(_)) => continue,
            Op::Digital(Digital::WithConstant { op: Binary::Mul, constant, .. }) => (constant, false),
            Op::Digital(Digital::WithConstant { op: Binary::Div, constant, constant_first: false }) => (constant, true),
            _ => break,
        };
        let gains = factors.values.iter().map(|&factor| f64::from(factor.abs()));
        let gains = gains.map(|factor| if is_divisor { factor.recip() } else { factor });
        if factors.shape == constant.shape {
            magnitudes.iter_mut().zip(gains).for_each(|(magnitude, gain)| *magnitude *= gain);
        } else {
            let max_gain = gains.fold(0.0, f64::max);
            magnitudes.iter_mut().for_each(|magnitude| *magnitude *= max_gain);
        }
    }
    magnitudes.iter().position(|&magnitude| magnitude >= MAX_OFFSET).map(|index| constant.values[index])
}
