//! Moves a model's float64 constants by one `f32` step, so that its outputs show what rounding them loses.

use super::precision::WideInput;
use super::proto::{ModelProto, TensorProto, data_type};
use super::value::TracedValue;

/// A constant that `f32` represents exactly is moved only from this magnitude. Its step then stands for the rounding
/// of the sums that contain it. Smaller constants include exponents and thresholds, which must stay exact.
const MIN_EXACT_MAGNITUDE: f64 = 16.0;

/// Perturbs the float64 constants of `model`. Constants that cancel have similar magnitudes and must move in opposite
/// directions, so bit `variant` of a tensor's rank by magnitude selects its direction.
pub(crate) fn perturb_constants(model: &mut ModelProto, input: WideInput, variant: usize) {
    let Some(graph) = &mut model.graph else { return };
    let nodes = graph.node.iter_mut().chain(model.functions.iter_mut().flat_map(|function| &mut function.node));
    let attributes = nodes.flat_map(|node| &mut node.attribute).filter_map(|attribute| attribute.t.as_deref_mut());
    let is_exact = |value: f64| {
        let is_exact_integer = value.fract() == 0.0 && value.abs() < f64::from(input.exact_integer_limit);
        !value.is_finite()
            || is_exact_integer
            || (f64::from(value as f32) == value && value.abs() < MIN_EXACT_MAGNITUDE)
    };
    let mut tensors: Vec<(f64, &mut TensorProto)> = Vec::new();
    for tensor in attributes.chain(&mut graph.initializer).filter(|tensor| tensor.data_type == data_type::DOUBLE) {
        let Some(values) = TracedValue::from_tensor(tensor).ok().and_then(|value| Some(value.as_constant()?.to_vec()))
        else {
            continue;
        };
        let inexact_values = values.iter().filter(|&&value| !is_exact(value));
        let max_magnitude = inexact_values.fold(0.0, |maximum, value| value.abs().max(maximum));
        (tensor.double_data, tensor.raw_data) = (values, Default::default());
        tensors.push((max_magnitude, tensor));
    }
    tensors.sort_by(|(first, _), (second, _)| second.total_cmp(first));
    for (rank, (_, tensor)) in tensors.into_iter().enumerate() {
        // Every tensor draws the same sequence, so two of opposite directions differ in every element.
        let mut random = fastrand::Rng::with_seed(variant as u64);
        for value in &mut tensor.double_data {
            let is_increased = random.bool() == ((rank >> variant) & 1 == 0);
            let magnitude = value.abs() as f32;
            if !is_exact(*value) && magnitude.is_normal() && magnitude < f32::MAX {
                let neighbour = if is_increased { magnitude.next_up() } else { magnitude.next_down() };
                *value = f64::from(neighbour).copysign(*value);
            }
        }
    }
}
