//! Convolutions and pools with explicit padding, from the specification's output-size formulas.
//!
//! rten treats SAME_LOWER as SAME_UPPER, has no dilated pools, and counts the overhang of `ceil_mode` as padding.

use super::super::proto::{Attribute, NodeProto};
use super::super::steps::ExpansionBuilder;
use crate::base::error::Result;

/// A window along one spatial axis.
#[derive(Clone, Copy)]
struct WindowAxis {
    size: i64,
    kernel: i64,
    stride: i64,
    dilation: i64,
    pad_begin: i64,
    pad_end: i64,
}

/// Emits the builder's Conv node with explicit padding, and returns the name of its result.
pub(crate) fn rewrite_conv(
    builder: &mut ExpansionBuilder<'_>,
    input_dims: &[usize],
    kernel_dims: &[usize],
) -> Result<String> {
    let node = builder.node;
    let kernel: Vec<_> = kernel_dims.iter().map(|&size| size as i64).collect();
    let mut attributes = build_attributes(&read_axes(node, input_dims, &kernel)?);
    attributes.push(Attribute::from_int("group", node.get_int("group")?.unwrap_or(1)));
    Ok(builder.emit_op("Conv", &Vec::from_iter(node.input.iter().map(String::as_str)), attributes))
}

/// Emits an equivalent of the builder's pool node without `auto_pad`, `ceil_mode` or dilations.
pub(crate) fn rewrite_pool(builder: &mut ExpansionBuilder<'_>, input_dims: &[usize]) -> Result<String> {
    let node = builder.node;
    let declared_axes = read_axes(node, input_dims, node.get_ints("kernel_shape")?.unwrap_or_default())?;
    let (mut x, mut axes) = (node.input[0].clone(), declared_axes.clone());
    if node.get_flag("count_include_pad")? {
        x = pad_axes(builder, &x, &declared_axes, 0.0);
        axes.iter_mut()
            .for_each(|axis| *axis = WindowAxis { size: axis.padded_size(), pad_begin: 0, pad_end: 0, ..*axis });
    }
    if node.get_flag("ceil_mode")? {
        axes.iter_mut()
            .zip(&declared_axes)
            .for_each(|(axis, declared_axes)| axis.pad_end += declared_axes.compute_ceil_overhang());
    }
    if axes.iter().all(|axis| axis.dilation == 1) {
        return Ok(builder.emit_op(&node.op_type, &[&x], build_attributes(&axes)));
    }
    if node.op_type == "MaxPool" {
        return Ok(combine_taps(builder, &x, &axes, "Max", f32::MIN));
    }
    let shape = builder.emit_ints(&Vec::from_iter([1, 1].into_iter().chain(axes.iter().map(|axis| axis.size))));
    let one = builder.emit_floats(&[], &[1.0]);
    let ones = builder.emit_op("Expand", &[&one, &shape], []);
    let [sums, counts] = [x, ones].map(|x| combine_taps(builder, &x, &axes, "Add", 0.0));
    Ok(builder.emit_op("Div", &[&sums, &counts], []))
}

impl WindowAxis {
    fn span(&self) -> i64 {
        self.dilation * (self.kernel - 1) + 1
    }

    fn padded_size(&self) -> i64 {
        self.pad_begin + self.size + self.pad_end
    }

    /// Returns how far the last window extends past the padding if the output size is rounded up.
    /// A window that would start in the end padding is dropped.
    fn compute_ceil_overhang(&self) -> i64 {
        let last_start = div_ceil(self.padded_size() - self.span(), self.stride) * self.stride;
        if last_start < self.pad_begin + self.size { last_start + self.span() - self.padded_size() } else { 0 }
    }
}

fn div_ceil(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1).div_euclid(divisor)
}

/// Returns the window of `node` along each spatial axis, with `auto_pad` resolved.
fn read_axes(node: &NodeProto, input_dims: &[usize], kernel: &[i64]) -> Result<Vec<WindowAxis>> {
    let get_attribute_entry = |name: &str, index: usize, default: i64| {
        node.get_ints(name).map(|list| list.and_then(|list| list.get(index)).copied().unwrap_or(default))
    };
    let read_axis = |(index, (&size, &kernel_size)): (usize, (&usize, &i64))| {
        let (stride, dilation) =
            (get_attribute_entry("strides", index, 1)?, get_attribute_entry("dilations", index, 1)?);
        let axis = WindowAxis { size: size as i64, kernel: kernel_size, stride, dilation, pad_begin: 0, pad_end: 0 };
        let same_padding = ((div_ceil(axis.size, stride) - 1) * stride + axis.span() - axis.size).max(0);
        let (pad_begin, pad_end) = match node.get_string("auto_pad")? {
            Some("VALID") => (0, 0),
            Some("SAME_UPPER") => (same_padding / 2, same_padding - same_padding / 2),
            Some("SAME_LOWER") => (same_padding - same_padding / 2, same_padding / 2),
            _ => (get_attribute_entry("pads", index, 0)?, get_attribute_entry("pads", kernel.len() + index, 0)?),
        };
        Ok(WindowAxis { pad_begin, pad_end, ..axis })
    };
    input_dims[2..].iter().zip(kernel).enumerate().map(read_axis).collect()
}

/// Returns every window attribute explicitly, because rten has no defaults for some of them.
fn build_attributes(axes: &[WindowAxis]) -> Vec<Attribute> {
    let map_axes = |field: fn(&WindowAxis) -> i64| axes.iter().map(field);
    vec![
        Attribute::from_ints("kernel_shape", map_axes(|axis| axis.kernel)),
        Attribute::from_ints("strides", map_axes(|axis| axis.stride)),
        Attribute::from_ints("dilations", map_axes(|axis| axis.dilation)),
        Attribute::from_ints("pads", map_axes(|axis| axis.pad_begin).chain(map_axes(|axis| axis.pad_end))),
    ]
}

fn pad_axes(builder: &mut ExpansionBuilder<'_>, x: &str, axes: &[WindowAxis], fill: f32) -> String {
    let map_axes = |field: fn(&WindowAxis) -> i64| [0, 0].into_iter().chain(axes.iter().map(field));
    let pads = map_axes(|axis| axis.pad_begin).chain(map_axes(|axis| axis.pad_end));
    builder.emit_op("Pad", &[x], [Attribute::from_ints("pads", pads), Attribute::from_float("value", fill)])
}

/// Pads `x` with `fill`, and combines with `op` the strided slice that each tap of the window reads.
fn combine_taps(builder: &mut ExpansionBuilder<'_>, x: &str, axes: &[WindowAxis], op: &str, fill: f32) -> String {
    let mut x = pad_axes(builder, x, axes, fill);
    for (axis_index, axis) in (2..).zip(axes) {
        let mut combined_tensor = None::<String>;
        for start in (0..axis.kernel).map(|tap| tap * axis.dilation) {
            let bounds = [start, start + axis.padded_size() - axis.span() + 1, axis_index, axis.stride];
            let [start, end, axis_index, step] = bounds.map(|bound| builder.emit_ints(&[bound]));
            let tap = builder.emit_op("Slice", &[&x, &start, &end, &axis_index, &step], []);
            combined_tensor = Some(
                combined_tensor
                    .map_or(tap.clone(), |combined_tensor| builder.emit_op(op, &[&combined_tensor, &tap], [])),
            );
        }
        x = combined_tensor.unwrap_or(x);
    }
    x
}
