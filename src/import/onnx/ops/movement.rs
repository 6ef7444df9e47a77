//! Lowers the ops that rearrange values without computing new ones.

use super::super::value::{normalize_index, parse_shape};
use super::{OperatorCall, TracedValue, Tracer, resolve_distinct_axes};
use crate::base::error::{Error, Result, bail, ensure};
use crate::ir::count_elements;

pub(crate) fn lower_reshape(_: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (x, target_shape, allows_zero) =
        (call.get_input(0)?, call.get_required_int_list("shape", 1)?, call.node.get_flag("allowzero")?);
    let inferred_axis = target_shape.iter().position(|&size| size == -1);
    let resolve_size = |(axis, &size): (usize, &i64)| match x.dims.get(axis) {
        _ if inferred_axis == Some(axis) => 1,
        Some(&input_size) if size == 0 && !allows_zero => input_size as i64,
        _ => size,
    };
    let mut dims = parse_shape(&target_shape.iter().enumerate().map(resolve_size).collect::<Vec<_>>())?;
    if let Some(axis) = inferred_axis {
        let known_element_count = count_elements(&dims);
        ensure!(
            known_element_count > 0 && count_elements(&x.dims).is_multiple_of(known_element_count),
            "cannot reshape {:?} to {target_shape:?}",
            x.dims
        );
        dims[axis] = count_elements(&x.dims) / known_element_count;
    }
    x.reshape(dims)
}

pub(crate) fn lower_flatten(_: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (x, axis) = (call.get_input(0)?, call.node.get_int("axis")?.unwrap_or(1));
    let (outer_dims, inner_dims) =
        x.dims.split_at(if axis == x.rank() as i64 { x.rank() } else { x.resolve_axis(axis)? });
    x.reshape(vec![count_elements(outer_dims), count_elements(inner_dims)])
}

pub(crate) fn lower_squeeze(_: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let x = call.get_input(0)?;
    let axes = match call.get_int_list("axes", 1)? {
        Some(axes) if !axes.is_empty() => resolve_distinct_axes(&axes, x.rank())?,
        _ => (0..x.rank()).filter(|&axis| x.dims[axis] == 1).collect(),
    };
    x.reshape((0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.dims[axis]).collect())
}

pub(crate) fn lower_unsqueeze(_: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (x, axes) = (call.get_input(0)?, call.get_required_int_list("axes", 1)?);
    ensure!(axes.len() <= crate::ir::array::MAX_RANK, "the op adds too many axes");
    let mut axes = resolve_distinct_axes(&axes, x.rank() + axes.len())?;
    axes.sort_unstable();
    let mut dims = x.dims.clone();
    axes.into_iter().for_each(|axis| dims.insert(axis, 1));
    x.reshape(dims)
}

pub(crate) fn lower_transpose(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let x = call.get_input(0)?;
    let permutation = call.node.get_ints("perm")?.map_or_else(|| Ok((0..x.rank()).rev().collect()), parse_shape)?;
    tracer.apply_transpose(x, &permutation)
}

pub(crate) fn lower_concat(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    ensure!(call.node.get_int("axis")?.is_some(), "the node has no axis");
    tracer.apply_concat(&call.get_same_kind_inputs(0)?, call.get_axis(0)?)
}

pub(crate) fn lower_split(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (x, axis, part_count) = (call.get_input(0)?, call.get_axis(0)?, call.node.output.len());
    call.require_default_attribute("num_outputs", part_count as i64)?;
    // Each output iterates over all the lengths, so that work counts against the budget.
    tracer.consume_budget(&[part_count])?;
    let (size, part_size) = (x.dims[axis] as i64, x.dims[axis].div_ceil(part_count) as i64);
    let split_evenly =
        || (0..part_count as i64).map(|part_index| part_size.min(size - part_index * part_size)).collect();
    let lengths: Vec<i64> = call.get_int_list("split", 1)?.unwrap_or_else(split_evenly);
    let covers_axis = lengths.iter().all(|length| (0..=size).contains(length)) && lengths.iter().sum::<i64>() == size;
    ensure!(covers_axis && lengths.len() == part_count, "cannot split {size} positions into these {part_count} parts");
    let start = lengths[..call.output_index].iter().sum::<i64>() as usize;
    tracer.apply_take(x, axis, lengths[call.output_index] as usize, |index| Some(start + index), 0.0)
}

pub(crate) fn lower_slice(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let mut x = call.get_input(0)?.clone();
    let (starts, ends) = (call.get_required_int_list("starts", 1)?, call.get_required_int_list("ends", 2)?);
    let axes = call.get_int_list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.get_int_list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len()),
        "the lists of starts, ends, axes and steps differ in length"
    );
    for (list_index, axis) in resolve_distinct_axes(&axes, x.rank())?.into_iter().enumerate() {
        let (size, step) = (x.dims[axis] as i64, steps[list_index].clamp(-i64::from(i32::MAX), i32::MAX.into()));
        ensure!(step != 0, "a step is zero");
        let [start, end] =
            [starts[list_index], ends[list_index]].map(|index| if index < 0 { index + size } else { index });
        let (start, distance) = if step > 0 {
            (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size))
        } else {
            let start = start.max(0).min(size - 1);
            (start, start - end.clamp(-1, size - 1))
        };
        let slice_size = (distance.max(0) as usize).div_ceil(step.unsigned_abs() as usize);
        x = tracer.apply_take(&x, axis, slice_size, |index| Some((start + index as i64 * step) as usize), 0.0)?;
    }
    Ok(x)
}

pub(crate) fn lower_gather(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (x, axis, indices) = (call.get_input(0)?, call.get_axis(0)?, call.get_input(1)?);
    let resolve_index = |index: i64| {
        normalize_index(index, x.dims[axis]).ok_or_else(|| Error::new(format!("index {index} is outside {:?}", x.dims)))
    };
    let source_indices =
        indices.require_constant_ints("indices")?.into_iter().map(resolve_index).collect::<Result<Vec<_>>>()?;
    let gathered_value = tracer.apply_take(x, axis, source_indices.len(), |index| Some(source_indices[index]), 0.0)?;
    gathered_value.reshape([&x.dims[..axis], &indices.dims, &x.dims[axis + 1..]].concat())
}

pub(crate) fn lower_pad(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let mut x = call.get_input(0)?.clone();
    let (pads, mode) = (call.get_required_int_list("pads", 1)?, call.node.get_string("mode")?.unwrap_or("constant"));
    let axes = resolve_distinct_axes(
        &call.get_int_list("axes", 3)?.unwrap_or_else(|| (0..x.rank() as i64).collect()),
        x.rank(),
    )?;
    ensure!(pads.len() == 2 * axes.len(), "the node has {} pads for {} axes", pads.len(), axes.len());
    let fill = call.get_scalar("value", 2)?.unwrap_or(0.0);
    for (list_index, &axis) in axes.iter().enumerate() {
        let axis_pads = [pads[list_index], pads[list_index + axes.len()]];
        // A negative pad crops.
        let [crop_before, crop_after] = axis_pads.map(|pad| pad.min(0).unsigned_abs() as usize);
        let cropped_size = x.dims[axis].checked_sub(crop_before.saturating_add(crop_after));
        let Some(cropped_size) = cropped_size else { bail!("pads {axis_pads:?} crop more than all of axis {axis}") };
        x = tracer.apply_take(&x, axis, cropped_size, |index| Some(crop_before + index), 0.0)?;
        x = pad_axis(tracer, &x, axis, axis_pads.map(|pad| pad.max(0) as usize), mode, fill)?;
    }
    Ok(x)
}

/// Pads `axis` of `x` in the ONNX padding `mode`. `fill` is the value for the mode `constant`.
pub(crate) fn pad_axis(
    tracer: &mut Tracer,
    x: &TracedValue,
    axis: usize,
    [pad_before, pad_after]: [usize; 2],
    mode: &str,
    fill: f64,
) -> Result<TracedValue> {
    let padded_size = x.dims[axis].saturating_add(pad_before).saturating_add(pad_after);
    let size = x.dims[axis] as i64;
    ensure!(size > 0 || mode == "constant", "`mode` = {mode:?} cannot pad an empty axis");
    let find_source_index: fn(i64, i64) -> Option<i64> = match mode {
        "constant" => |index, size| (0..size).contains(&index).then_some(index),
        "edge" => |index, size| Some(index.clamp(0, size - 1)),
        "wrap" => |index, size| Some(index.rem_euclid(size)),
        "reflect" => |index, size| Some(size - 1 - (index.rem_euclid((2 * size - 2).max(1)) - (size - 1)).abs()),
        _ => bail!("`mode` = {mode:?} is not supported"),
    };
    tracer.apply_take(
        x,
        axis,
        padded_size,
        |index| find_source_index(index as i64 - pad_before as i64, size).map(|index| index as usize),
        fill,
    )
}

pub(crate) fn lower_tile(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (mut x, repeats) = (call.get_input(0)?.clone(), parse_shape(&call.get_required_int_list("repeats", 1)?)?);
    ensure!(repeats.len() == x.rank(), "the node has {} repeats for {} axes", repeats.len(), x.rank());
    for (axis, repeat_count) in repeats.into_iter().enumerate() {
        let size = x.dims[axis];
        x = tracer.apply_take(&x, axis, size * repeat_count, |index| Some(index % size), 0.0)?;
    }
    Ok(x)
}

pub(crate) fn lower_expand(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    tracer.apply_expand(call.get_input(0)?, &parse_shape(&call.get_required_int_list("shape", 1)?)?)
}
