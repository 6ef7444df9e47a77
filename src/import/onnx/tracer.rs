//! The primitives to which every ONNX op is lowered. Each folds constant operands immediately, and otherwise
//! adds a node to the graph and tracks the batch axis.

use super::value::{
    BatchLayout, TracedValue, ValueData, ValueKind, build_batch_mixing_error, multiply_nonzero_sizes, to_sample_dims,
    verify_dims,
};
use crate::base::error::{Result, ensure};
use crate::ir::{Binary, Constant, Digital, Graph, NodeId, Op, Reduction, Shape, Unary, array, count_elements};

/// Builds the graph of one sample.
pub(crate) struct Tracer {
    pub(crate) graph: Graph,
    /// The name given to the nodes that are added next.
    pub(crate) node_name: String,
    /// The number of constant elements that may still be created, so that a small file cannot exhaust memory.
    pub(crate) remaining_element_budget: usize,
}

impl Tracer {
    /// Deducts a constant of shape `dims` from the budget. Call this before allocating the constant.
    pub(crate) fn consume_budget(&mut self, dims: &[usize]) -> Result<()> {
        verify_dims(dims)?;
        let is_within_budget = multiply_nonzero_sizes(dims) <= self.remaining_element_budget;
        ensure!(
            is_within_budget,
            "with a constant of shape {dims:?}, the constants are past the limit for a model of this size"
        );
        self.remaining_element_budget -= multiply_nonzero_sizes(dims);
        Ok(())
    }

    /// Returns a node that holds one sample of `value` in `shape`, adding a reshape or a constant node if needed.
    pub(crate) fn materialize_node(&mut self, value: &TracedValue, shape: &[usize]) -> Result<NodeId> {
        match value.data {
            ValueData::Node(id, _) if self.graph[id].value_type.shape() == shape => Ok(id),
            ValueData::Node(id, _) => {
                let reshaped_value =
                    self.graph.add_node(&self.node_name, Op::Digital(Digital::Reshape(shape.to_vec())), &[id])?;
                self.graph[reshaped_value].tensor_name = self.graph[id].tensor_name.clone();
                Ok(reshaped_value)
            }
            ValueData::Constant(_) => {
                let constant = self.round_to_ir_constant(value, shape)?;
                self.graph.add_node(&self.node_name, Op::Digital(Digital::Constant(constant)), &[])
            }
        }
    }

    /// Applies `op` to `x` viewed as `shape`. The result has the shape `dims` and the batch layout of `x`.
    pub(crate) fn apply_op(&mut self, op: Op, x: &TracedValue, shape: &[usize], dims: Shape) -> Result<TracedValue> {
        ensure!(x.as_constant().is_none(), "the op is not supported on a constant");
        let operand = self.materialize_node(x, shape)?;
        self.add_node(op, &[operand], dims, x.kind, x.batch_layout())
    }

    /// Applies `build_op(graph_axis)` along `axis` of `x`. That axis of the result has `size` entries.
    pub(crate) fn apply_along_axis(
        &mut self,
        x: &TracedValue,
        axis: usize,
        size: usize,
        build_op: impl FnOnce(usize) -> Digital,
    ) -> Result<TracedValue> {
        x.ensure_not_batch_axis(axis)?;
        let shape = x.sample_dims();
        let skipped_axis_count = count_skipped_axes(&shape).min(axis);
        self.apply_op(
            Op::Digital(build_op(axis - skipped_axis_count)),
            x,
            &shape[skipped_axis_count..],
            replace_axis_size(&x.dims, axis, size),
        )
    }

    /// Applies `op` to each element of `x`.
    pub(crate) fn apply_unary(&mut self, op: Unary, x: &TracedValue) -> Result<TracedValue> {
        match &x.data {
            ValueData::Node(id, batch) => {
                self.add_node(Op::Digital(Digital::Unary(op)), &[*id], x.dims.clone(), x.kind, *batch)
            }
            ValueData::Constant(_) => {
                let values = op.map_values(&self.round_to_ir_constant(x, &x.dims)?.values);
                Ok(TracedValue::from_constant(x.dims.clone(), x.kind, values.into_iter().map(f64::from).collect()))
            }
        }
    }

    /// Applies `op` elementwise, with broadcasting. The result has the kind of `left`.
    pub(crate) fn apply_binary(&mut self, op: Binary, left: &TracedValue, right: &TracedValue) -> Result<TracedValue> {
        let dims = array::broadcast_shapes(&left.dims, &right.dims)?;
        if let (Some(a), Some(b)) = (left.as_constant(), right.as_constant()) {
            self.consume_budget(&dims)?;
            let values = op.apply_broadcast((a, &left.dims), (b, &right.dims), &dims);
            return Ok(TracedValue::from_constant(dims, left.kind, values));
        }
        let (operands, batch) = align_operands_per_sample(&[left, right], dims.len())?;
        let skipped_axis_count = count_skipped_axes(&to_sample_dims(&dims, batch));
        let (mut nodes, mut digital_op) = (Vec::new(), Digital::Binary(op));
        for (operand_index, operand) in operands.iter().enumerate() {
            let shape = &operand.sample_dims()[skipped_axis_count..];
            if operand.as_constant().is_some() {
                digital_op = Digital::WithConstant {
                    op,
                    constant: self.round_to_ir_constant(operand, shape)?,
                    constant_first: operand_index == 0,
                };
            } else {
                nodes.push(self.materialize_node(operand, shape)?);
            }
        }
        self.add_node(Op::Digital(digital_op), &nodes, dims, left.kind, batch)
    }

    /// Returns `if_true` where `condition` is non-zero and `if_false` elsewhere, with broadcasting.
    pub(crate) fn apply_select(
        &mut self,
        condition: &TracedValue,
        if_true: &TracedValue,
        if_false: &TracedValue,
    ) -> Result<TracedValue> {
        let dims = array::broadcast_shapes(&condition.dims, &array::broadcast_shapes(&if_true.dims, &if_false.dims)?)?;
        let [condition, if_true, if_false] =
            [condition, if_true, if_false].map(|operand| self.apply_expand(operand, &dims));
        let (condition, if_true, if_false) = (condition?, if_true?, if_false?);
        if let (Some(flags), Some(a), Some(b)) =
            (condition.as_constant(), if_true.as_constant(), if_false.as_constant())
        {
            self.consume_budget(&dims)?;
            let values = flags.iter().zip(a.iter().zip(b)).map(|(&flag, (&a, &b))| if flag == 0.0 { b } else { a });
            return Ok(TracedValue::from_constant(dims, if_true.kind, values.collect()));
        }
        let (operands, batch) = align_operands_per_sample(&[&condition, &if_true, &if_false], dims.len())?;
        let nodes = self.materialize_nodes(&operands, count_skipped_axes(&to_sample_dims(&dims, batch)))?;
        self.add_node(Op::Digital(Digital::Select), &nodes, dims, if_true.kind, batch)
    }

    /// Concatenates `parts` along `axis`.
    pub(crate) fn apply_concat(&mut self, parts: &[&TracedValue], axis: usize) -> Result<TracedValue> {
        let dims = array::concat_shapes(&parts.iter().map(|part| &part.dims[..]).collect::<Vec<_>>(), axis)?;
        let kind = parts[0].kind;
        if let Some(constants) = parts.iter().map(|part| part.as_constant()).collect::<Option<Vec<_>>>() {
            self.consume_budget(&dims)?;
            let values = array::concat_values(&constants, count_elements(&dims[..axis]));
            return Ok(TracedValue::from_constant(dims, kind, values));
        }
        let parts: Vec<_> = parts.iter().copied().filter(|part| part.dims[axis] > 0).collect();
        if let [only_part] = parts[..] {
            return Ok(only_part.clone());
        }
        parts.iter().try_for_each(|part| part.ensure_not_batch_axis(axis))?;
        let (parts, batch) = align_operands_per_sample(&parts, dims.len())?;
        let skipped_axis_count = count_skipped_axes(&to_sample_dims(&dims, batch)).min(axis);
        let nodes = self.materialize_nodes(&parts, skipped_axis_count)?;
        self.add_node(Op::Digital(Digital::Concat { axis: axis - skipped_axis_count }), &nodes, dims, kind, batch)
    }

    /// Gathers `size` entries along `axis`: entry `i` is entry `find_source_index(i)` of `x`, or `fill` for `None`.
    pub(crate) fn apply_take(
        &mut self,
        x: &TracedValue,
        axis: usize,
        size: usize,
        find_source_index: impl Fn(usize) -> Option<usize>,
        fill: f64,
    ) -> Result<TracedValue> {
        self.consume_budget(&[size])?;
        if size == x.dims[axis] && (0..size).all(|index| find_source_index(index) == Some(index)) {
            return Ok(x.clone());
        }
        let indices: Vec<_> = (0..size).map(|index| find_source_index(index).map(|index| index as u32)).collect();
        let Some(values) = x.as_constant() else {
            let fill = (fill as f32).clamp(f32::MIN, f32::MAX);
            return self.apply_along_axis(x, axis, size, |axis| Digital::Take { axis, indices, fill });
        };
        let dims = replace_axis_size(&x.dims, axis, size);
        self.consume_budget(&dims)?;
        Ok(TracedValue::from_constant(
            dims,
            x.kind,
            array::take_along_axis(values, array::split_shape_at_axis(&x.dims, axis), &indices, fill),
        ))
    }

    /// Broadcasts `x` against the shape `dims`.
    pub(crate) fn apply_expand(&mut self, x: &TracedValue, dims: &[usize]) -> Result<TracedValue> {
        let dims = array::broadcast_shapes(&x.dims, dims)?;
        let mut x = x.pad_to_rank(dims.len())?;
        for (axis, &size) in dims.iter().enumerate().rev() {
            if x.dims[axis] != size {
                x = self.apply_take(&x, axis, size, |_| Some(0), 0.0)?;
            }
        }
        Ok(x)
    }

    /// Permutes the axes of `x`: axis `i` of the result is axis `permutation[i]`.
    pub(crate) fn apply_transpose(&mut self, x: &TracedValue, permutation: &[usize]) -> Result<TracedValue> {
        array::verify_permutation(permutation, x.rank())?;
        let dims = array::permute_shape(&x.dims, permutation);
        let (id, mut batch) = match &x.data {
            ValueData::Node(id, batch) => (*id, *batch),
            ValueData::Constant(values) => {
                self.consume_budget(&dims)?;
                return Ok(TracedValue::from_constant(
                    dims,
                    x.kind,
                    array::transpose_values(values, &x.dims, permutation),
                ));
            }
        };
        if let Some(batch) = &mut batch {
            batch.axis = permutation.iter().take_while(|&&axis| axis != batch.axis).count();
        }
        let shape = x.sample_dims();
        if permutation.iter().filter(|&&axis| shape[axis] > 1).is_sorted() {
            return Ok(TracedValue { dims, kind: x.kind, data: ValueData::Node(id, batch) });
        }
        let skipped_axis_count = count_skipped_axes(&shape);
        let permutation = permutation.iter().filter_map(|axis| axis.checked_sub(skipped_axis_count)).collect();
        let operand = self.materialize_node(x, &shape[skipped_axis_count..])?;
        self.add_node(Op::Digital(Digital::Transpose(permutation)), &[operand], dims, x.kind, batch)
    }

    /// Reduces each of `axes` of `x` to size 1.
    pub(crate) fn apply_reduction(&mut self, op: Reduction, x: &TracedValue, axes: &[usize]) -> Result<TracedValue> {
        let mut x = x.clone();
        let axes: Vec<_> = (0..x.rank()).filter(|axis| axes.contains(axis) && x.dims[*axis] != 1).collect();
        // Neighbouring axes are reduced as one.
        for adjacent_axes in axes.chunk_by(|a, b| a + 1 == *b) {
            let (outer_dims, remaining_dims) = x.dims.split_at(adjacent_axes[0]);
            let (reduced_dims, inner_dims) = remaining_dims.split_at(adjacent_axes.len());
            let merged_value = x.reshape([outer_dims, &[count_elements(reduced_dims)], inner_dims].concat())?;
            let dims = [outer_dims, &vec![1; adjacent_axes.len()], inner_dims].concat();
            x = match merged_value.as_constant() {
                Some(values) => {
                    self.consume_budget(&x.dims)?;
                    TracedValue::from_constant(
                        dims,
                        x.kind,
                        op.reduce_middle_axis(values, array::split_shape_at_axis(&merged_value.dims, adjacent_axes[0])),
                    )
                }
                None => self
                    .apply_along_axis(&merged_value, adjacent_axes[0], 1, |axis| Digital::Reduce { op, axis })?
                    .reshape(dims)?,
            };
        }
        Ok(x)
    }

    fn add_node(
        &mut self,
        op: Op,
        operands: &[NodeId],
        dims: Shape,
        kind: ValueKind,
        batch: Option<BatchLayout>,
    ) -> Result<TracedValue> {
        verify_dims(&dims)?;
        Ok(TracedValue {
            dims,
            kind,
            data: ValueData::Node(self.graph.add_node(&self.node_name, op, operands)?, batch),
        })
    }

    fn materialize_nodes(&mut self, values: &[TracedValue], skipped_axis_count: usize) -> Result<Vec<NodeId>> {
        values.iter().map(|value| self.materialize_node(value, &value.sample_dims()[skipped_axis_count..])).collect()
    }

    /// Rounds `constant` to an `f32` IR constant of `shape`.
    fn round_to_ir_constant(&mut self, constant: &TracedValue, shape: &[usize]) -> Result<Constant> {
        self.consume_budget(shape)?;
        let values = constant.require_constant("operand")?.iter().map(|&value| value as f32).collect();
        Ok(Constant { shape: shape.to_vec(), values })
    }
}

/// Returns how many leading axes of `shape` the graph omits: 1 if the first is a batch axis of size 1, otherwise 0.
pub(crate) fn count_skipped_axes(shape: &[usize]) -> usize {
    usize::from(matches!(shape, [1, _, ..]))
}

fn replace_axis_size(dims: &[usize], axis: usize, size: usize) -> Shape {
    [&dims[..axis], &[size], &dims[axis + 1..]].concat()
}

/// Aligns elementwise `operands` to `rank` and restricts constants to one sample.
/// Also returns the batch layout, which all computed operands must share.
fn align_operands_per_sample(
    operands: &[&TracedValue],
    rank: usize,
) -> Result<(Vec<TracedValue>, Option<BatchLayout>)> {
    let operands = operands.iter().map(|operand| operand.pad_to_rank(rank)).collect::<Result<Vec<_>>>()?;
    let mut layouts = operands.iter().filter_map(TracedValue::batch_layout);
    let batch = layouts.next();
    if layouts.any(|layout| Some(layout) != batch) {
        return Err(build_batch_mixing_error());
    }
    Ok((operands.iter().map(|operand| operand.restrict_to_one_sample(batch)).collect::<Result<_>>()?, batch))
}
