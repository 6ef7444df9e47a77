//! Checks every element of every operation's gradient against central differences.

use std::sync::Arc;

use fastrand::Rng;

use super::batch_norm::{self, Moments};
use super::convolution::{Convolution, Filter};
use super::loss::compute_cross_entropy;
use super::modes::{Mode, Parameterisation};
use super::plan::{LANES, Linear, Plan, Volume};
use super::pool::Pool;
use super::tape::{Tape, Tensor};
use crate::ir::Window;
use crate::optics::{Core, MeshKind};
use crate::spec::network::Activation;

const STEP: f32 = 1.0 / 512.0;

/// An operation's output, and the gradient of each of its inputs.
type Evaluation = (Vec<f32>, Vec<Vec<f32>>);

/// Returns a permutation of equally spaced nonzero values in (−2, 2). Up to a length of 512, no finite difference
/// then crosses the kink of a ReLU or a max pool.
fn generate_values(length: usize, seed: u64) -> Vec<f32> {
    let spacing = 4.0 / length.next_multiple_of(2) as f32;
    let mut values = Vec::from_iter((0..length).map(|index| (index as f32 + 0.5) * spacing - 2.0));
    Rng::with_seed(seed).shuffle(&mut values);
    values
}

fn generate_output_gradient(length: usize) -> Vec<f32> {
    generate_values(length, 99)
}

/// `evaluate` must backpropagate the gradient that [`generate_output_gradient`] returns.
fn assert_gradients_match(inputs: &[Vec<f32>], evaluate: impl Fn(&[Vec<f32>]) -> Evaluation) {
    let (output, gradients) = evaluate(inputs);
    let output_gradient = generate_output_gradient(output.len());
    assert_eq!(gradients.len(), inputs.len());
    for (input_index, gradient) in gradients.iter().enumerate() {
        assert_eq!(gradient.len(), inputs[input_index].len());
        let max_magnitude = gradient.iter().fold(0.0, |maximum, partial| partial.abs().max(maximum));
        assert!(max_magnitude > 0.01, "input {input_index} has no gradient");
        for (index, &partial) in gradient.iter().enumerate() {
            let [above, below] = [STEP, -STEP].map(|step| {
                let mut inputs = inputs.to_vec();
                inputs[input_index][index] += step;
                evaluate(&inputs).0
            });
            let differences = above.iter().zip(&below).zip(&output_gradient);
            let expected =
                differences.map(|((above, below), weight)| (above - below) * weight).sum::<f32>() / (2.0 * STEP);
            let error = (partial - expected).abs();
            assert!(error < 3e-3 * max_magnitude, "input {input_index}[{index}]: {partial}, expected {expected}");
        }
    }
}

/// Runs `operation` on leaves that hold `inputs`, and backpropagates through it.
fn evaluate_on_tape<'a, const N: usize>(
    inputs: &[Vec<f32>],
    operation: impl FnOnce(&mut Tape<'a>, [Tensor; N]) -> Tensor,
) -> Evaluation {
    let mut tape = Tape::default();
    let leaves: [Tensor; N] = std::array::from_fn(|index| tape.add_leaf(inputs[index].clone(), true));
    let variables = leaves.each_ref().map(|leaf| leaf.variable);
    let output = operation(&mut tape, leaves);
    let mut gradients = tape.backpropagate(output.variable, generate_output_gradient(output.values.len()));
    (output.values.to_vec(), variables.map(|variable| gradients.take(variable).unwrap()).into())
}

fn build_first_linear(layer: &str, input_shape: &[usize]) -> Linear {
    let network = serde_yaml::from_str(&format!("{{layers: [{layer}, {{dense: 2}}]}}")).unwrap();
    Plan::new(&network, input_shape, None).unwrap().linears.remove(0)
}

#[test]
fn sum_gradients_match_finite_differences() {
    let inputs = [generate_values(37, 1), generate_values(37, 2), vec![0.7]];
    assert_gradients_match(&inputs[..2], |inputs| {
        evaluate_on_tape(inputs, |tape, [left, right]| tape.add_tensors(left, right))
    });
    assert_gradients_match(&inputs, |inputs| {
        evaluate_on_tape(inputs, |tape, [sum, term, scalar]| tape.add_scaled(sum, term, &scalar))
    });
}

#[test]
fn activation_gradients_match_finite_differences() {
    for activation in [Activation::Relu, Activation::Sigmoid, Activation::Tanh] {
        assert_gradients_match(&[generate_values(37, 1)], |inputs| {
            evaluate_on_tape(inputs, |tape, [input]| tape.apply_activation(activation, input))
        });
    }
}

#[test]
fn gradients_accumulate_over_all_uses_of_a_shared_tensor() {
    assert_gradients_match(&[generate_values(21, 1), vec![-0.4]], |inputs| {
        evaluate_on_tape(inputs, |tape, [input, scalar]| {
            let hidden = tape.apply_activation(Activation::Tanh, input.clone());
            let doubled_tensor = tape.add_tensors(hidden.clone(), hidden.clone());
            let residual = tape.add_scaled(input.clone(), doubled_tensor, &scalar);
            let activated_tensor = tape.apply_activation(Activation::Sigmoid, residual);
            let sum = tape.add_scaled(hidden, activated_tensor, &scalar);
            tape.add_tensors(input, sum)
        })
    });
}

#[test]
fn operations_reuse_unshared_buffers_and_skip_constants() {
    let mut tape = Tape::default();
    let input = tape.add_leaf(vec![-3.0, 2.0], true);
    let unused_variable = tape.add_variable(true);
    let constant = Tensor::constant(vec![1.0, 1.0]);
    let (variable, address) = (input.variable, input.values.as_ptr());
    let sum = tape.add_tensors(constant.clone(), input);
    let output = tape.apply_activation(Activation::Relu, sum);
    assert_eq!(output.values.as_ptr(), address);
    assert_eq!(*output.values, [0.0, 3.0]);
    assert_eq!(*constant.values, [1.0, 1.0]);

    let mut gradients = tape.backpropagate(output.variable, vec![5.0, 7.0]);
    assert_eq!(gradients.take(variable), Some(vec![0.0, 7.0]));
    assert_eq!(gradients.take(unused_variable), None);
    assert_eq!(gradients.take(constant.variable), None);
}

#[test]
fn batch_norm_gradients_match_finite_differences() {
    // The inputs alternate between two clusters, so that no output is near the ReLU's kink.
    let values = generate_values(6 * LANES, 1).into_iter().enumerate();
    let values = Vec::from_iter(values.map(|(index, value)| 0.2 * value + [-1.0, 1.0][index / LANES % 2]));
    let gains = Vec::from_iter(generate_values(LANES, 2).iter().map(|value| value + value.signum()));
    let biases = Vec::from_iter(generate_values(LANES, 3).iter().map(|value| 0.05 * value));
    let inputs = [values, gains, biases];
    for (normalises, fuses_relu) in [(false, false), (false, true), (true, false), (true, true)] {
        assert_gradients_match(&inputs, |inputs| {
            let moments = normalises.then(|| Moments::from_values(&inputs[0], LANES));
            evaluate_on_tape(inputs, |tape, tensors| batch_norm::apply(tape, tensors, moments.as_ref(), fuses_relu))
        });
    }
}

#[test]
fn pool_gradients_match_finite_differences() {
    let volume = Volume { size: [3, 4], channels: LANES, pitch: LANES };
    let window =
        Window { strides: [1, 2], pads_before: [1; 2], pads_after: [1; 2], ..Window::new(volume.size, [3; 2]) };
    for is_max in [false, true] {
        let pool = Pool::new(volume, window, is_max);
        assert_gradients_match(&[generate_values(2 * volume.element_count(), 1)], |inputs| {
            evaluate_on_tape(inputs, |tape, [images]| pool.apply(tape, images))
        });
    }
}

#[test]
fn convolution_gradients_match_finite_differences() {
    for layer in ["{conv: 16}", "{conv: 16, kernel: 2, stride: 3, padding: 1}", "{dense: 16}"] {
        let mut linear = build_first_linear(layer, &[2, 3, 4]);
        linear.input.pitch = LANES;
        let convolution = Convolution::new(&linear);
        let inputs = [generate_values(2 * linear.input.element_count(), 1), generate_values(linear.entry_count(), 2)];
        assert_gradients_match(&inputs, |inputs| {
            let mut filter = Filter::new(inputs[1].as_slice().into());
            convolution.prepare_backward(&mut filter);
            evaluate_on_tape(inputs, |tape, [images, weights]| {
                convolution.apply(tape, images, &filter, weights.variable)
            })
        });
    }
}

#[test]
fn parameterisation_gradients_match_finite_differences() {
    let build_phase_mode = |kind| Mode::Phase(Arc::new(Core::new(kind, 3).unwrap()));
    let phase_modes = [MeshKind::Clements, MeshKind::Reck].map(build_phase_mode);
    for mode in [Mode::Weight, Mode::Circulant(4), Mode::Usv(1), Mode::Usv(3)].into_iter().chain(phase_modes) {
        for layer in ["{conv: 4, kernel: 2}", "{dense: 4}"] {
            let parameterisation = Parameterisation::new(&mode, &build_first_linear(layer, &[2, 2, 2]));
            assert_gradients_match(&[generate_values(parameterisation.padded_parameter_count(), 1)], |inputs| {
                let weights = parameterisation.compute_weights(&inputs[0]).into_owned();
                let gradient = parameterisation.backpropagate(&inputs[0], generate_output_gradient(weights.len()));
                (weights, vec![gradient])
            });
        }
    }
}

#[test]
fn cross_entropy_gradient_matches_finite_differences() {
    let volume = Volume { size: [1; 2], channels: 5, pitch: LANES };
    for smoothing in [0.0, 0.2] {
        assert_gradients_match(&[generate_values(3 * LANES, 1)], |inputs| {
            let (loss, gradient) = compute_cross_entropy(&inputs[0], volume, &[4, 0, 2], smoothing, 0.5);
            let factor = generate_output_gradient(1)[0];
            (vec![loss], vec![gradient.iter().map(|partial| factor * partial).collect()])
        });
    }
}

#[test]
fn cross_entropy_is_exact_for_large_logits_and_ignores_padding() {
    let volume = Volume { size: [1; 2], channels: 2, pitch: 3 };
    let (loss, gradient) = compute_cross_entropy(&[1e4, 1e4, 1e9], volume, &[1], 0.0, 1.0);
    assert!((loss - 2f32.ln()).abs() < 1e-6, "{loss}");
    assert_eq!(gradient, [0.5, -0.5, 0.0]);
}
