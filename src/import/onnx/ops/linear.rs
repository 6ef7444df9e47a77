//! Lowers matrix products.

use faer::MatRef;

use super::{OperatorCall, TracedValue, Tracer, ValueKind, apply_unidirectional_binary};
use crate::base::error::{Error, Result, ensure};
use crate::ir::{Binary, Dense, Op, array, count_elements};

/// The maximum number of multiplications in a product of two constants.
const MAX_CONSTANT_PRODUCT: usize = 1 << 36;

pub(crate) fn lower_gemm(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (a, b) = (call.get_float_input(0)?, call.get_float_input(1)?);
    ensure!(a.rank() == 2 && b.rank() == 2, "the op takes two matrices, not {:?} and {:?}", a.dims, b.dims);
    let is_transposed = [call.node.get_flag("transA")?, call.node.get_flag("transB")?];
    let mut result = multiply_matrices(tracer, a, b, is_transposed)?;
    let [alpha, beta] = [call.get_float_attribute("alpha", 1.0)?, call.get_float_attribute("beta", 1.0)?];
    if alpha != 1.0 {
        result = tracer.apply_binary(Binary::Mul, &result, &TracedValue::from_scalar(alpha))?;
    }
    let Some(c) = call.get_optional_float_input(2)? else { return Ok(result) };
    let c = tracer.apply_binary(Binary::Mul, c, &TracedValue::from_scalar(beta))?;
    apply_unidirectional_binary(tracer, Binary::Add, &result, &c)
}

/// Lowers MatMul. As in NumPy, a vector is a row on the left and a column on the right, and the added axis is removed.
pub(crate) fn lower_mat_mul(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (a, b) = (call.get_float_input(0)?, call.get_float_input(1)?);
    ensure!(a.rank() > 0 && b.rank() > 0, "the op cannot multiply scalars");
    let right_matrix = if b.rank() == 1 { b.reshape(vec![b.dims[0], 1])? } else { b.clone() };
    let rank = a.rank().max(right_matrix.rank());
    let result = multiply_matrices(tracer, &a.pad_to_rank(rank)?, &right_matrix.pad_to_rank(rank)?, [false; 2])?;
    let is_added_axis = |axis: usize| (axis == rank - 2 && a.rank() == 1) || (axis == rank - 1 && b.rank() == 1);
    result.reshape((0..rank).filter(|&axis| !is_added_axis(axis)).map(|axis| result.dims[axis]).collect())
}

/// Lowers an Einsum that is one matrix product after its axes are permuted, such as `...i,oi->...o`.
pub(crate) fn lower_einsum(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let equation = call.node.get_string("equation")?.unwrap_or_default().replace(' ', "");
    let build_unsupported_error =
        || Error::new(format!("equation {equation:?} is not one matrix product with a named result"));
    let (operands, result) = equation.split_once("->").ok_or_else(build_unsupported_error)?;
    let (left, right) = operands.split_once(',').ok_or_else(build_unsupported_error)?;
    let (a, b) = (call.get_float_input(0)?, call.get_float_input(1)?);
    // The axes of an ellipsis are labelled with the ASCII characters from `0` up to `A`, exclusive.
    let ellipsis_rank =
        (a.rank() + b.rank()).saturating_sub(operands.matches(|c: char| c.is_ascii_alphabetic()).count());
    let ellipsis_labels: String = (b'0'..b'A').take(ellipsis_rank).map(char::from).collect();
    let [left, right, result] =
        [left, right, result].map(|term| term.replacen("...", &ellipsis_labels, 1).into_bytes());
    let all_labels = [&left[..], &right, &result].concat();
    let is_paired = |term: &[u8], name: &u8| {
        let count_occurrences = |names: &[u8]| names.iter().filter(|candidate| *candidate == name).count();
        count_occurrences(term) == 1 && count_occurrences(&all_labels) == 2
    };
    let do_ranks_match = (left.len(), right.len()) == (a.rank(), b.rank()) && result.len() <= array::MAX_RANK;
    let has_alphabetic_labels = equation
        .replace("...", "")
        .replacen("->", "", 1)
        .replacen(',', "", 1)
        .bytes()
        .all(|name| name.is_ascii_alphabetic());
    if !(do_ranks_match
        && has_alphabetic_labels
        && [&left, &right, &result].iter().all(|term| term.iter().all(|name| is_paired(term, name))))
    {
        return Err(build_unsupported_error());
    }

    let (contracted_labels, row_labels): (Vec<u8>, Vec<u8>) = left.iter().partition(|name| right.contains(name));
    let column_labels: Vec<u8> = right.iter().copied().filter(|name| !contracted_labels.contains(name)).collect();
    let find_permutation = |source: &[u8], target: &[u8]| -> Vec<usize> {
        target.iter().filter_map(|name| source.iter().position(|candidate| candidate == name)).collect()
    };
    let a = tracer.apply_transpose(a, &find_permutation(&left, &[&row_labels[..], &contracted_labels].concat()))?;
    let b = tracer.apply_transpose(b, &find_permutation(&right, &[&contracted_labels[..], &column_labels].concat()))?;
    let ((outer_a, inner_a), (inner_b, outer_b)) =
        (a.dims.split_at(row_labels.len()), b.dims.split_at(contracted_labels.len()));
    ensure!(inner_a == inner_b, "the equation sums over sizes {inner_a:?} on the left and {inner_b:?} on the right");
    let flat_a = a.reshape(vec![count_elements(outer_a), count_elements(inner_a)])?;
    let flat_b = b.reshape(vec![count_elements(inner_b), count_elements(outer_b)])?;
    let unpermuted_product =
        multiply_matrices(tracer, &flat_a, &flat_b, [false; 2])?.reshape([outer_a, outer_b].concat())?;
    tracer.apply_transpose(&unpermuted_product, &find_permutation(&[row_labels, column_labels].concat(), &result))
}

/// Multiplies `a` and `b`, of equal rank, over their last two axes. `transposed` says which to transpose first.
fn multiply_matrices(
    tracer: &mut Tracer,
    a: &TracedValue,
    b: &TracedValue,
    transposed: [bool; 2],
) -> Result<TracedValue> {
    let rank = a.rank();
    let inner_sizes = [a.dims[rank - 1 - usize::from(transposed[0])], b.dims[rank - 2 + usize::from(transposed[1])]];
    ensure!(inner_sizes[0] == inner_sizes[1], "shapes {:?} and {:?} do not multiply", a.dims, b.dims);
    match (view_constant_matrix(a, transposed[0])?, view_constant_matrix(b, transposed[1])?) {
        (Some(left), Some(right)) => {
            let dims = array::pad_shape_to_rank(&[left.nrows(), right.ncols()], rank);
            tracer.consume_budget(&dims)?;
            ensure!(
                count_elements(&dims) * inner_sizes[0] <= MAX_CONSTANT_PRODUCT,
                "the product of these constants is too large"
            );
            let result = left * right;
            Ok(TracedValue::from_constant(
                dims,
                ValueKind::Float,
                result.row_iter().flat_map(|row| row.iter().copied()).collect(),
            ))
        }
        (None, Some(weights)) => {
            let rows = if transposed[0] { swap_last_axes(tracer, a)? } else { a.clone() };
            add_dense_node(tracer, &rows, weights.transpose())
        }
        // W·x is (xᵀ·Wᵀ)ᵀ.
        (Some(weights), None) => {
            let rows = if transposed[1] { b.clone() } else { swap_last_axes(tracer, b)? };
            let result = add_dense_node(tracer, &rows, weights)?;
            swap_last_axes(tracer, &result)
        }
        (None, None) => Err(Error::new("a product of two computed values, as in attention, is not supported")
            .hint("a mesh holds fixed weights, so one side of each product must be constant")),
    }
}

/// Returns a matrix view of `value` if it is a constant, or `None` if it is computed.
fn view_constant_matrix(value: &TracedValue, is_transposed: bool) -> Result<Option<MatRef<'_, f64>>> {
    let Some(values) = value.as_constant() else { return Ok(None) };
    let (leading_dims, sizes) = value.dims.split_at(value.rank() - 2);
    ensure!(count_elements(leading_dims) == 1, "a stack of weight matrices, {:?}, is not supported", value.dims);
    let matrix = MatRef::from_row_major_slice(values, sizes[0], sizes[1]);
    Ok(Some(if is_transposed { matrix.transpose() } else { matrix }))
}

fn swap_last_axes(tracer: &mut Tracer, x: &TracedValue) -> Result<TracedValue> {
    let mut permutation: Vec<_> = (0..x.rank()).collect();
    permutation.swap(x.rank() - 2, x.rank() - 1);
    tracer.apply_transpose(x, &permutation)
}

/// Adds a dense node with `weights` (outputs × inputs) and zero bias along the last axis of `x`.
fn add_dense_node(tracer: &mut Tracer, x: &TracedValue, weights: MatRef<'_, f64>) -> Result<TracedValue> {
    let last_axis = x.rank() - 1;
    x.ensure_not_batch_axis(last_axis)?;
    tracer.consume_budget(&[weights.nrows(), weights.ncols()])?;
    let shape = x.sample_dims();
    let leading_unit_axis_count = shape[..last_axis].iter().take_while(|&&size| size == 1).count();
    let op = Op::Dense(Dense { weights: weights.to_owned(), bias: vec![0.0; weights.nrows()] });
    tracer.apply_op(op, x, &shape[leading_unit_axis_count..], [&x.dims[..last_axis], &[weights.nrows()]].concat())
}
