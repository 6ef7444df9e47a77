//! Operations on row-major arrays, shared by constant folding and the simulator.

use super::value_type::{Shape, count_elements};
use crate::base::error::{Result, ensure};

/// The maximum number of axes of a value.
pub(crate) const MAX_RANK: usize = 12;

/// Factors `shape` into three sizes: [the product before `axis`, the size of `axis`, the product after it].
pub(crate) fn split_shape_at_axis(shape: &[usize], axis: usize) -> [usize; 3] {
    [count_elements(&shape[..axis]), shape[axis], count_elements(&shape[axis + 1..])]
}

/// Prepends axes of size 1 to `shape` until it has `rank` axes.
pub(crate) fn pad_shape_to_rank(shape: &[usize], rank: usize) -> Shape {
    std::iter::repeat_n(1, rank.saturating_sub(shape.len())).chain(shape.iter().copied()).collect()
}

/// Returns the shape that `left` and `right` broadcast to, by NumPy's rule.
pub(crate) fn broadcast_shapes(left: &[usize], right: &[usize]) -> Result<Shape> {
    let pairs = pad_shape_to_rank(left, right.len()).into_iter().zip(pad_shape_to_rank(right, left.len()));
    ensure!(pairs.clone().all(|(a, b)| a == b || a == 1 || b == 1), "shapes {left:?} and {right:?} do not broadcast");
    Ok(pairs.map(|(a, b)| if a == 1 { b } else { a }).collect())
}

/// Applies `combine` elementwise to two arrays, each given as (values, shape), that broadcast to `shape`.
pub(crate) fn zip_broadcast<T: Copy>(
    left: (&[T], &[usize]),
    right: (&[T], &[usize]),
    shape: &[usize],
    combine: impl Fn(T, T) -> T,
) -> Vec<T> {
    let mut output = Vec::with_capacity(count_elements(shape));
    let operand_strides = [left.1, right.1]
        .map(|operand_shape| compute_broadcast_strides(&pad_shape_to_rank(operand_shape, shape.len())));
    for_each_run(shape, operand_strides, |run_length, [a, b], operand_strides| {
        let (a, b) = (&left.0[a..], &right.0[b..]);
        match operand_strides {
            [0, _] => output.extend(b[..run_length].iter().map(|&b| combine(a[0], b))),
            [_, 0] => output.extend(a[..run_length].iter().map(|&a| combine(a, b[0]))),
            _ => output.extend(a[..run_length].iter().zip(&b[..run_length]).map(|(&a, &b)| combine(a, b))),
        }
    });
    output
}

/// Permutes the axes of an array: axis `i` of the result is axis `permutation[i]` of the input.
pub(crate) fn transpose_values<T: Copy>(values: &[T], shape: &[usize], permutation: &[usize]) -> Vec<T> {
    let mut output = Vec::with_capacity(values.len());
    for_each_run(
        &permute_shape(shape, permutation),
        [permute_shape(&compute_broadcast_strides(shape), permutation)],
        |run_length, [start], [stride]| {
            output.extend((0..run_length).map(|index| values[start + index * stride]));
        },
    );
    output
}

/// Returns the entries of `shape` in the order of `permutation`.
pub(crate) fn permute_shape(shape: &[usize], permutation: &[usize]) -> Shape {
    permutation.iter().map(|&axis| shape[axis]).collect()
}

/// Checks that `permutation` contains each of `rank` axes exactly once.
pub(crate) fn verify_permutation(permutation: &[usize], rank: usize) -> Result<()> {
    let is_permutation = permutation.len() == rank && (0..rank).all(|axis| permutation.contains(&axis));
    ensure!(is_permutation, "{permutation:?} is not an order of {rank} axes");
    Ok(())
}

/// Gathers `indices` along the middle axis of a three-axis array, with `fill` for `None`.
pub(crate) fn take_along_axis<T: Copy>(
    values: &[T],
    [outer_size, axis_size, inner_size]: [usize; 3],
    indices: &[Option<u32>],
    fill: T,
) -> Vec<T> {
    let mut output = Vec::with_capacity(outer_size * indices.len() * inner_size);
    for block in (0..outer_size).map(|block| &values[block * axis_size * inner_size..][..axis_size * inner_size]) {
        if inner_size == 1 {
            output.extend(indices.iter().map(|index| index.map_or(fill, |index| block[index as usize])));
            continue;
        }
        for index in indices {
            match index {
                Some(index) => output.extend_from_slice(&block[*index as usize * inner_size..][..inner_size]),
                None => output.resize(output.len() + inner_size, fill),
            }
        }
    }
    output
}

/// Returns the shape of the concatenation of `shapes` along `axis`.
pub(crate) fn concat_shapes(shapes: &[&[usize]], axis: usize) -> Result<Shape> {
    let mut shape = shapes.first().map(|shape| shape.to_vec()).unwrap_or_default();
    let is_compatible = |candidate: &&[usize]| {
        candidate.len() == shape.len() && (0..shape.len()).all(|i| i == axis || candidate[i] == shape[i])
    };
    ensure!(axis < shape.len() && shapes.iter().all(is_compatible), "shapes {shapes:?} do not join along axis {axis}");
    shape[axis] = shapes.iter().map(|shape| shape[axis]).sum();
    Ok(shape)
}

/// Concatenates `parts` along an axis. `outer_size` is the product of the sizes before that axis.
pub(crate) fn concat_values<T: Copy>(parts: &[&[T]], outer_size: usize) -> Vec<T> {
    let mut output = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
    for block_index in 0..outer_size {
        for part in parts {
            let run_length = part.len() / outer_size;
            output.extend_from_slice(&part[block_index * run_length..][..run_length]);
        }
    }
    output
}

/// Reduces the middle axis of a three-axis array with `combine`, in a fixed order.
/// `identity` must be the identity element of `combine`.
pub(crate) fn reduce_along_axis<T: Copy + Into<f64>>(
    values: &[T],
    [outer_size, axis_size, inner_size]: [usize; 3],
    identity: f64,
    combine: impl Fn(f64, f64) -> f64,
) -> Vec<f64> {
    let accumulate_rows = |totals: &mut [f64], block: &[T]| {
        for row in block.chunks(totals.len()) {
            totals.iter_mut().zip(row).for_each(|(total, &value)| *total = combine(*total, value.into()));
        }
    };
    let mut output = vec![identity; outer_size * inner_size];
    for (totals, block) in output.chunks_mut(inner_size.max(1)).zip(values.chunks((axis_size * inner_size).max(1))) {
        if let [total] = totals {
            // Independent accumulators avoid the serial dependency of a single running total.
            let mut accumulators = [identity; 8];
            accumulate_rows(&mut accumulators, block);
            *total = accumulators.into_iter().fold(identity, &combine);
        } else {
            accumulate_rows(totals, block);
        }
    }
    output
}

/// Returns the row-major strides of `shape`, with 0 for an axis of size 1 so that it broadcasts.
fn compute_broadcast_strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| if shape[axis] == 1 { 0 } else { count_elements(&shape[axis + 1..]) }).collect()
}

/// Iterates over `shape` in row-major order, in maximal runs along which each of `N` arrays has a constant stride.
/// `visit` receives a run's length, and each array's start offset and stride.
fn for_each_run<const N: usize>(
    shape: &[usize],
    strides: [Vec<usize>; N],
    mut visit: impl FnMut(usize, [usize; N], [usize; N]),
) {
    let mut axes: Vec<(usize, [usize; N])> = Vec::new();
    for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size != 1) {
        let axis_strides = strides.each_ref().map(|strides| strides[axis]);
        match axes.last_mut() {
            Some(last) if last.1 == axis_strides.map(|stride| stride * size) => *last = (last.0 * size, axis_strides),
            _ => axes.push((size, axis_strides)),
        }
    }
    let (run_length, axis_strides) = axes.pop().unwrap_or((1, [0; N]));
    let (mut counters, mut starts) = (vec![0; axes.len()], [0; N]);
    for _ in 0..count_elements(shape) / run_length.max(1) {
        visit(run_length, starts, axis_strides);
        for (counter, (size, axis_strides)) in counters.iter_mut().zip(&axes).rev() {
            *counter += 1;
            if *counter < *size {
                starts = std::array::from_fn(|array_index| starts[array_index] + axis_strides[array_index]);
                break;
            }
            *counter = 0;
            starts = std::array::from_fn(|array_index| starts[array_index] - axis_strides[array_index] * (size - 1));
        }
    }
}
