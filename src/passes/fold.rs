//! Simplifies a graph at the model's level without changing what it computes.
//!
//! Removes identities, merges consecutive reshapes and transposes, and folds the constant factors and offsets that
//! follow a layer into its weights and bias. Ops that precede a layer stay digital, because converters work best on
//! normalised inputs and an offset does not commute with padding. Layers are never multiplied together, since their
//! sizes are the designer's choice.

use faer::Mat;

use crate::base::error::Result;
use crate::ir::{Binary, Constant, Conv, Dense, Digital, Graph, NodeId, Op, array, count_elements};

/// Simplifies every digital op of `graph`, and then folds affine ops into the layers that they follow.
pub fn run(graph: &mut Graph) -> Result<()> {
    for node_id in graph.topological_order() {
        simplify_node(graph, node_id)?;
    }
    graph.remove_unused_nodes();
    let is_layer = |node_id: &NodeId| matches!(graph[*node_id].op, Op::Dense(_) | Op::Conv(_));
    for layer in graph.topological_order().into_iter().filter(is_layer).collect::<Vec<_>>() {
        fold_affine_ops(graph, layer)?;
    }
    graph.remove_unused_nodes();
    Ok(())
}

/// Rewrites one node whose operands are already simplified. Operands that lose their last user remain until pruned.
fn simplify_node(graph: &mut Graph, node_id: NodeId) -> Result<()> {
    let (Op::Digital(op), operands) = (&graph[node_id].op, graph.operands(node_id)) else { return Ok(()) };
    let Some(&operand) = operands.first() else { return Ok(()) };
    let keeps_shape = graph[node_id].value_type == graph[operand].value_type;
    let merged_op = match (op, &graph[operand].op) {
        _ if keeps_shape && is_identity(op) => {
            graph.replace_node(node_id, operand);
            return Ok(());
        }
        (Digital::Reshape(_), Op::Digital(Digital::Reshape(_))) => op.clone(),
        (Digital::Transpose(second), Op::Digital(Digital::Transpose(first))) => {
            Digital::Transpose(array::permute_shape(first, second))
        }
        (_, Op::Digital(Digital::Transpose(order))) if keeps_shape => {
            return sink_transpose(graph, node_id, order.clone());
        }
        _ => return Ok(()),
    };
    let merged_node = graph.add_node(&graph[node_id].name.clone(), Op::Digital(merged_op), &graph.operands(operand))?;
    graph.replace_node(node_id, merged_node);
    simplify_node(graph, merged_node)
}

/// Returns whether `op`, which must keep its operand's shape, leaves every value unchanged.
fn is_identity(op: &Digital) -> bool {
    match op {
        Digital::Reshape(_) | Digital::Concat { .. } => true,
        Digital::Transpose(order) => order.is_sorted(),
        Digital::WithConstant { op, constant, constant_first } => {
            let identity_element = match (op, constant_first) {
                (Binary::Add, _) | (Binary::Sub, false) => 0.0,
                (Binary::Mul, _) | (Binary::Div | Binary::Pow, false) => 1.0,
                _ => return false,
            };
            constant.values.iter().all(|&value| value == identity_element)
        }
        _ => false,
    }
}

/// Moves a transpose from the operands of an elementwise op to its result, where it may cancel with its inverse.
fn sink_transpose(graph: &mut Graph, node_id: NodeId, order: Vec<usize>) -> Result<()> {
    let (operands, transpose) = (graph.operands(node_id), Op::Digital(Digital::Transpose(order.clone())));
    let op = match &graph[node_id].op {
        _ if operands.iter().any(|&operand| graph[operand].op != transpose) => return Ok(()),
        Op::Digital(op @ (Digital::Unary(_) | Digital::Binary(_) | Digital::Select)) => op.clone(),
        Op::Digital(Digital::WithConstant { op, constant, constant_first }) => {
            let mut inverse_order: Vec<_> = (0..order.len()).collect();
            inverse_order.sort_by_key(|&axis| order[axis]);
            let shape = array::pad_shape_to_rank(&constant.shape, order.len());
            let values = array::transpose_values(&constant.values, &shape, &inverse_order);
            let constant = Constant { shape: array::permute_shape(&shape, &inverse_order), values };
            Digital::WithConstant { op: *op, constant, constant_first: *constant_first }
        }
        _ => return Ok(()),
    };
    let (name, sources): (_, Vec<_>) =
        (graph[node_id].name.clone(), operands.iter().flat_map(|&node_id| graph.operands(node_id)).collect());
    let elementwise_node = graph.add_node(&name, Op::Digital(op), &sources)?;
    let transpose_node = graph.add_node(&name, transpose, &[elementwise_node])?;
    graph.replace_node(node_id, transpose_node);
    Ok(())
}

/// The map y = `gain` · x + `offset`, for one output of a layer.
#[derive(Clone, Copy)]
struct AffineMap {
    gain: f64,
    offset: f64,
}

/// Folds into `layer` the sequence of ops after it that scale and shift each of its outputs.
fn fold_affine_ops(graph: &mut Graph, layer: NodeId) -> Result<()> {
    let shape = graph[layer].value_type.shape().to_vec();
    let [_, output_count, inner_size] =
        array::split_shape_at_axis(&shape, if matches!(graph[layer].op, Op::Conv(_)) { 0 } else { shape.len() - 1 });
    let (mut current_node, mut maps, mut longest_fold) =
        (layer, vec![AffineMap { gain: 1.0, offset: 0.0 }; output_count], None);
    while let Some(next_node) = graph
        .find_single_user(current_node)
        .filter(|&next_node| count_elements(graph[next_node].value_type.shape()) == count_elements(&shape))
    {
        match &graph[next_node].op {
            Op::Digital(Digital::Reshape(_)) => {}
            Op::Digital(Digital::WithConstant { op, constant, constant_first }) => {
                let Some(constants) =
                    extract_output_constants(constant, graph[next_node].value_type.shape(), output_count, inner_size)
                else {
                    break;
                };
                let composed_maps =
                    maps.iter().zip(constants).map(|(map, value)| map.compose(*op, value, *constant_first));
                let Some(composed_maps) = composed_maps.collect() else { break };
                maps = composed_maps;
                // A layer's error is measured at a tensor of the trained model, so the sequence ends at such a tensor.
                let previous_end = longest_fold.as_ref().map_or(layer, |(end, _)| *end);
                if graph[next_node].tensor_name.is_some() || graph[previous_end].tensor_name.is_none() {
                    longest_fold = Some((next_node, maps.clone()));
                }
            }
            _ => break,
        }
        current_node = next_node;
    }
    let Some((end, maps)) = longest_fold else { return Ok(()) };
    if let Op::Dense(Dense { weights, bias }) | Op::Conv(Conv { weights, bias, .. }) = &mut graph[layer].op {
        apply_affine_maps(weights, bias, &maps);
    }
    graph[layer].tensor_name = graph[end].tensor_name.clone();
    let (name, end_shape) = (graph[end].name.clone(), graph[end].value_type.shape().to_vec());
    let replacement = if end_shape == shape {
        layer
    } else {
        graph.add_node(&name, Op::Digital(Digital::Reshape(end_shape)), &[layer])?
    };
    graph.replace_node(end, replacement);
    Ok(())
}

/// Returns the value of `constant` for each output of a layer, or `None` if it varies within an output.
/// The layer's value has the layout [any size, `output_count`, `inner_size`], and `constant` broadcasts to `shape`.
fn extract_output_constants(
    constant: &Constant,
    shape: &[usize],
    output_count: usize,
    inner_size: usize,
) -> Option<Vec<f64>> {
    let constant_shape = array::pad_shape_to_rank(&constant.shape, shape.len());
    let get_value = |index: usize| -> f64 {
        let (mut remaining_index, mut constant_index, mut stride) = (index, 0, 1);
        for (&size, &constant_size) in shape.iter().zip(&constant_shape).rev() {
            (remaining_index, constant_index, stride) = (
                remaining_index / size,
                constant_index + remaining_index % size % constant_size * stride,
                stride * constant_size,
            );
        }
        constant.values[constant_index].into()
    };
    let values: Vec<_> = (0..output_count).map(|output| get_value(output * inner_size)).collect();
    // If the constant varies only along axes that index outputs, no comparison of values is needed.
    let is_output_axis = |axis: usize| {
        let trailing_size = count_elements(&shape[axis + 1..]);
        trailing_size.is_multiple_of(inner_size)
            && (output_count * inner_size).is_multiple_of(trailing_size * shape[axis])
    };
    let is_uniform = (0..shape.len()).all(|axis| constant_shape[axis] == 1 || is_output_axis(axis))
        || (constant_shape == shape
            && (0..count_elements(shape)).all(|index| get_value(index) == values[index / inner_size % output_count]));
    is_uniform.then_some(values)
}

/// Applies `maps[k]` to row k of `weights` and to `bias[k]`.
fn apply_affine_maps(weights: &mut Mat<f64>, bias: &mut [f64], maps: &[AffineMap]) {
    if maps.iter().any(|map| map.gain != 1.0) {
        for column in weights.col_iter_mut() {
            column.iter_mut().zip(maps).for_each(|(weight, map)| *weight *= map.gain);
        }
    }
    bias.iter_mut().zip(maps).for_each(|(bias, map)| *bias = map.gain * *bias + map.offset);
}

impl AffineMap {
    /// Returns this map followed by `op` with the constant `value`, or `None` if that is not affine or overflows an f32.
    fn compose(self, op: Binary, value: f64, is_constant_first: bool) -> Option<Self> {
        let Self { gain, offset } = self;
        let (gain, offset) = match (op, is_constant_first) {
            (Binary::Add, _) => (gain, offset + value),
            (Binary::Sub, false) => (gain, offset - value),
            (Binary::Sub, true) => (-gain, value - offset),
            (Binary::Mul, _) => (gain * value, offset * value),
            (Binary::Div, false) => (gain / value, offset / value),
            _ => return None,
        };
        ((gain as f32).is_finite() && (offset as f32).is_finite()).then_some(Self { gain, offset })
    }
}
