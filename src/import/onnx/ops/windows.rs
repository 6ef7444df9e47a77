//! Lowers convolutions and pools.

use faer::MatRef;

use super::super::proto::NodeProto;
use super::super::value::parse_shape;
use super::{OperatorCall, TracedValue, Tracer, pad_axis};
use crate::base::error::{Result, bail, ensure};
use crate::ir::{Conv, Digital, Op, Reduction, Window, count_elements};

const MAX_DILATED_TAPS: usize = 1024;

/// Returns the window of `node` over `image_dims` = [batch, channels, …], with `auto_pad` resolved to explicit pads.
/// `weight_kernel` is a convolution's kernel size, from the trailing axes of its weights.
fn parse_window(node: &NodeProto, image_dims: &[usize], weight_kernel: Option<&[usize]>) -> Result<Window> {
    ensure!(
        matches!(image_dims.len(), 3 | 4),
        "only one and two dimensions are supported, but the input is {image_dims:?}"
    );
    let spatial_rank = image_dims.len() - 2;
    let to_pair = |name: &str, values: &[usize], default: usize| match *values {
        [] => Ok([default; 2]),
        [width] if spatial_rank == 1 => Ok([default, width]),
        [height, width] if spatial_rank == 2 => Ok([height, width]),
        _ => bail!("`{name}` does not match {spatial_rank} dimensions"),
    };
    let read_sizes = |name: &str| parse_shape(node.get_ints(name)?.unwrap_or_default());
    let (declared_kernel, pads) = (read_sizes("kernel_shape")?, read_sizes("pads")?);
    let kernel = weight_kernel.unwrap_or(&declared_kernel);
    ensure!(!kernel.is_empty(), "the node has no kernel");
    ensure!(
        declared_kernel.is_empty() || declared_kernel == kernel,
        "`kernel_shape` is {declared_kernel:?} but the weights have {kernel:?}"
    );
    let (begin_pads, end_pads) = pads.split_at(pads.len() / 2);
    ensure!(begin_pads.len() == end_pads.len(), "`pads` does not match {spatial_rank} dimensions");
    let mut window = Window {
        input: to_pair("input", &image_dims[2..], 1)?,
        kernel: to_pair("kernel_shape", kernel, 1)?,
        strides: to_pair("strides", &read_sizes("strides")?, 1)?,
        dilations: to_pair("dilations", &read_sizes("dilations")?, 1)?,
        pads_before: to_pair("pads", begin_pads, 0)?,
        pads_after: to_pair("pads", end_pads, 0)?,
    };
    ensure!(![window.input, window.kernel, window.strides].as_flattened().contains(&0), "a size or stride is zero");
    let mode = node.get_string("auto_pad")?.unwrap_or_default();
    for axis in 0..2 {
        let (size, stride) = (window.input[axis], window.strides[axis]);
        let total_padding = ((size.div_ceil(stride) - 1) * stride + window.span()[axis]).saturating_sub(size);
        (window.pads_before[axis], window.pads_after[axis]) = match mode {
            "" | "NOTSET" => continue,
            "VALID" => (0, 0),
            "SAME_UPPER" => (total_padding / 2, total_padding.div_ceil(2)),
            "SAME_LOWER" => (total_padding.div_ceil(2), total_padding / 2),
            _ => bail!("`auto_pad` = {mode:?} is not supported"),
        };
    }
    Ok(window)
}

pub(crate) fn lower_conv(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let (x, weights) = (call.get_float_input(0)?, call.get_float_input(1)?);
    ensure!(weights.rank() == x.rank(), "weights of shape {:?} do not match an input of {:?}", weights.dims, x.dims);
    let window = parse_window(call.node, &x.dims, weights.dims.get(2..))?;
    window.verify()?;
    let (output_channel_count, group_count) =
        (weights.dims[0], parse_shape(&[call.node.get_int("group")?.unwrap_or(1)])?[0]);
    let (image_count, channel_count) = count_images_and_channels(x)?;
    ensure!(image_count == 1, "a convolution of {image_count} images for each sample is not supported");
    tracer.consume_budget(&weights.dims)?;
    let bias = match call.get_optional_float_input(2)? {
        Some(bias) if bias.rank() != 1 => bail!("the bias has shape {:?}, not [{output_channel_count}]", bias.dims),
        Some(bias) => bias.require_constant("bias")?.to_vec(),
        None => vec![0.0; output_channel_count],
    };
    let weights = MatRef::from_row_major_slice(
        weights.require_constant("weights")?,
        output_channel_count,
        count_elements(&weights.dims[1..]),
    );
    apply_window_op(
        tracer,
        Op::Conv(Conv { weights: weights.to_owned(), bias, group_count, window }),
        x,
        &window,
        channel_count,
        output_channel_count,
    )
}

/// Returns a pool's window, whose padding is ignored, as the second value. With `count_include_pad`, the first
/// value is the declared window, whose padding must be applied to the input as zeros beforehand.
fn parse_pool_window(node: &NodeProto, image_dims: &[usize]) -> Result<(Option<Window>, Window)> {
    let declared_window = parse_window(node, image_dims, None)?;
    let is_within_limit = declared_window.dilations == [1, 1] || declared_window.tap_count() <= MAX_DILATED_TAPS;
    ensure!(is_within_limit, "the kernel is past the limit of {MAX_DILATED_TAPS} taps for a dilated pool");
    let zero_padding_window = node.get_flag("count_include_pad")?.then_some(declared_window);
    let mut window = match zero_padding_window {
        Some(_) => {
            Window { input: declared_window.padded_size(), pads_before: [0; 2], pads_after: [0; 2], ..declared_window }
        }
        None => declared_window,
    };
    if node.get_flag("ceil_mode")? {
        window.pads_after = [0, 1].map(|axis| window.pads_after[axis] + compute_ceil_overhang(&declared_window, axis));
    }
    window.verify()?;
    Ok((zero_padding_window, window))
}

pub(crate) fn lower_pool(tracer: &mut Tracer, call: &OperatorCall<'_>) -> Result<TracedValue> {
    let mut x = call.get_float_input(0)?.clone();
    let (zero_padding_window, window) = parse_pool_window(call.node, &x.dims)?;
    let (image_count, channel_count) = count_images_and_channels(&x)?;
    if let Some(Window { pads_before, pads_after, .. }) = zero_padding_window {
        for axis in 2..x.rank() {
            let window_axis = axis + 2 - x.rank();
            x = pad_axis(tracer, &x, axis, [pads_before[window_axis], pads_after[window_axis]], "constant", 0.0)?;
        }
    }
    let op = if call.node.op_type == "MaxPool" { Digital::MaxPool(window) } else { Digital::AveragePool(window) };
    apply_window_op(tracer, Op::Digital(op), &x, &window, image_count * channel_count, channel_count)
}

pub(crate) fn lower_global_pool(tracer: &mut Tracer, call: &OperatorCall<'_>, op: Reduction) -> Result<TracedValue> {
    let x = call.get_float_input(0)?;
    ensure!(x.rank() > 2, "the op takes [batch, channels, …], not {:?}", x.dims);
    tracer.apply_reduction(op, x, &(2..x.rank()).collect::<Vec<_>>())
}

/// Returns how far the last window extends past the padding along `axis` if the output size is rounded up.
/// No window starts in the padding after the image.
fn compute_ceil_overhang(window: &Window, axis: usize) -> usize {
    let (padded_size, span, stride) = (window.padded_size()[axis], window.span()[axis], window.strides[axis]);
    let last_start = padded_size.saturating_sub(span).next_multiple_of(stride);
    let starts_inside = last_start < window.pads_before[axis] + window.input[axis] && span < padded_size + stride;
    if starts_inside { last_start + span - padded_size } else { 0 }
}

/// Returns the number of images in one sample of `x`, and the number of channels in each.
fn count_images_and_channels(x: &TracedValue) -> Result<(usize, usize)> {
    (1..x.rank()).try_for_each(|axis| x.ensure_not_batch_axis(axis))?;
    Ok((x.sample_dims()[0], x.dims[1]))
}

/// Applies the windowed `op` to `x`, viewed as `plane_count` planes. The result has `channel_count` channels.
fn apply_window_op(
    tracer: &mut Tracer,
    op: Op,
    x: &TracedValue,
    window: &Window,
    plane_count: usize,
    channel_count: usize,
) -> Result<TracedValue> {
    let dims = [&[x.dims[0], channel_count], &window.output_size()[4 - x.rank()..]].concat();
    tracer.apply_op(op, x, &[plane_count, window.input[0], window.input[1]], dims)
}
