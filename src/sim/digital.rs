//! The digital ops. Results are bit-identical on every CPU and for every batch size.

use crate::ir::{Binary, Digital, Reduction, Unary, Window, array, scalar};

/// A batch of values in sample-major order, and the shape of one sample.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(crate) shape: &'a [usize],
    pub(crate) values: &'a [f32],
}

/// Runs a verified `op` on `sample_count` samples. Returns one result of `shape` per sample, in sample-major order.
pub(crate) fn evaluate_op(op: &Digital, operands: &[Operand<'_>], shape: &[usize], sample_count: usize) -> Vec<f32> {
    let add_batch_axis =
        |operand_shape: &[usize]| [&[sample_count], &array::pad_shape_to_rank(operand_shape, shape.len())[..]].concat();
    let split_at_axis = |axis: usize| array::split_shape_at_axis(&add_batch_axis(operands[0].shape), axis + 1);
    let get_values = |operand_index: usize| operands[operand_index].values;
    match op {
        Digital::Constant(constant) => constant.values.repeat(sample_count),
        Digital::Unary(op) => op.map_values(get_values(0)),
        Digital::Binary(op) => {
            let [left, right] = [0, 1].map(|operand_index| add_batch_axis(operands[operand_index].shape));
            op.apply_broadcast((get_values(0), &left), (get_values(1), &right), &add_batch_axis(shape))
        }
        Digital::WithConstant { op, constant, constant_first } => {
            let operand_shape = add_batch_axis(operands[0].shape);
            let (operand, constant) =
                ((get_values(0), &operand_shape[..]), (&constant.values[..], &constant.shape[..]));
            let (left, right) = if *constant_first { (constant, operand) } else { (operand, constant) };
            op.apply_broadcast(left, right, &add_batch_axis(shape))
        }
        Digital::Select => {
            let choices = get_values(0).iter().zip(get_values(1).iter().zip(get_values(2)));
            choices
                .map(|(&condition, (&if_true, &if_false))| if condition == 0.0 { if_false } else { if_true })
                .collect()
        }
        Digital::Reduce { op, axis } => op.reduce_middle_axis(get_values(0), split_at_axis(*axis)),
        Digital::Softmax { axis, log } => compute_softmax(get_values(0), split_at_axis(*axis), *log),
        Digital::Standardize { axis, epsilon } => standardize_values(get_values(0), split_at_axis(*axis), *epsilon),
        Digital::MaxPool(window) => reduce_windows(get_values(0), window, f32::MIN, scalar::max),
        Digital::AveragePool(window) => compute_average_pool(get_values(0), window),
        Digital::Reshape(_) => get_values(0).to_vec(),
        Digital::Transpose(order) => {
            let order: Vec<_> = std::iter::once(0).chain(order.iter().map(|axis| axis + 1)).collect();
            array::transpose_values(get_values(0), &add_batch_axis(operands[0].shape), &order)
        }
        Digital::Take { axis, indices, fill } => {
            array::take_along_axis(get_values(0), split_at_axis(*axis), indices, *fill)
        }
        Digital::Concat { axis } => array::concat_values(
            &operands.iter().map(|operand| operand.values).collect::<Vec<_>>(),
            split_at_axis(*axis)[0],
        ),
    }
}

/// Applies `op` to each of `values` and its entry in `totals`, the result of a reduction over the middle axis.
fn broadcast_totals(op: Binary, values: &[f32], sizes: [usize; 3], totals: &[f32]) -> Vec<f32> {
    op.apply_broadcast((values, &sizes), (totals, &[sizes[0], 1, sizes[2]]), &sizes)
}

/// Computes the softmax, or its logarithm if `is_log`, over the middle axis of `sizes`.
fn compute_softmax(values: &[f32], sizes: [usize; 3], is_log: bool) -> Vec<f32> {
    let shifted_values =
        broadcast_totals(Binary::Sub, values, sizes, &Reduction::Max.reduce_middle_axis(values, sizes));
    let exponentials = Unary::Exp.map_values(&shifted_values);
    let sums = Reduction::Sum.reduce_middle_axis(&exponentials, sizes);
    if is_log {
        broadcast_totals(Binary::Sub, &shifted_values, sizes, &Unary::Log.map_values(&sums))
    } else {
        broadcast_totals(Binary::Div, &exponentials, sizes, &sums)
    }
}

/// Scales `values` to zero mean and unit variance over the middle axis of `sizes`.
fn standardize_values(values: &[f32], sizes: [usize; 3], epsilon: f32) -> Vec<f32> {
    let centred_values =
        broadcast_totals(Binary::Sub, values, sizes, &Reduction::Mean.reduce_middle_axis(values, sizes));
    let squares: Vec<f32> = centred_values.iter().map(|value| value * value).collect();
    let mut deviations = Reduction::Mean.reduce_middle_axis(&squares, sizes);
    deviations.iter_mut().for_each(|variance| *variance = (*variance + epsilon).sqrt());
    broadcast_totals(Binary::Div, &centred_values, sizes, &deviations)
}

/// Averages each window over the pixels that are inside the image.
fn compute_average_pool(values: &[f32], window: &Window) -> Vec<f32> {
    let sum_windows = |values: &[f32]| reduce_windows(values, window, 0.0, |a, b| a + b);
    let counts = sum_windows(&vec![1.0; window.input[0] * window.input[1]]);
    let mut output = sum_windows(values);
    for plane in output.chunks_exact_mut(counts.len()) {
        plane.iter_mut().zip(&counts).for_each(|(sum, count)| *sum /= count);
    }
    output
}

/// Reduces each window with `combine`: first across rows, which vectorises for any stride, and then across columns.
fn reduce_windows(values: &[f32], window: &Window, initial: f32, combine: impl Fn(f32, f32) -> f32) -> Vec<f32> {
    let ([height, width], [row_count, column_count]) = (window.input, window.output_size());
    let window_2x2 = Window { strides: [2, 2], ..Window::new(window.input, [2, 2]) };
    if *window == window_2x2 {
        return reduce_2x2_windows(values, window.input, initial, combine);
    }
    let taps: Vec<_> = (0..window.kernel[1])
        .map(|tap| (tap, window.find_unpadded_range(1, tap)))
        .filter_map(|(tap, valid_range)| Some((window.find_source_index(1, valid_range.start, tap)?, valid_range)))
        .collect();
    let mut output = vec![initial; values.len() / (height * width) * row_count * column_count];
    let mut row_totals = vec![initial; width];
    for (plane, pooled) in values.chunks_exact(height * width).zip(output.chunks_exact_mut(row_count * column_count)) {
        for (row, pooled) in pooled.chunks_exact_mut(column_count).enumerate() {
            row_totals.fill(initial);
            for source in (0..window.kernel[0]).filter_map(|tap| window.find_source_index(0, row, tap)) {
                row_totals
                    .iter_mut()
                    .zip(&plane[source * width..])
                    .for_each(|(total, &value)| *total = combine(*total, value));
            }
            for (first_column, valid_range) in &taps {
                for (index, total) in pooled[valid_range.clone()].iter_mut().enumerate() {
                    *total = combine(*total, row_totals[first_column + index * window.strides[1]]);
                }
            }
        }
    }
    output
}

/// The fast path for 2 × 2 windows of stride 2, with the same order of operations as [`reduce_windows`].
fn reduce_2x2_windows(
    values: &[f32],
    [height, width]: [usize; 2],
    initial: f32,
    combine: impl Fn(f32, f32) -> f32,
) -> Vec<f32> {
    let mut output = Vec::with_capacity(values.len() / 4);
    for row_pair in values.chunks_exact(height * width).flat_map(|plane| plane.chunks_exact(2 * width)) {
        let (upper, lower) = (row_pair[..width].as_chunks::<2>().0, row_pair[width..].as_chunks::<2>().0);
        output.extend(upper.iter().zip(lower).map(|(&[a, b], &[c, d])| {
            combine(combine(initial, combine(combine(initial, a), c)), combine(combine(initial, b), d))
        }));
    }
    output
}
