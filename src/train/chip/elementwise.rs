//! Sums and activation functions as tape operations. Each reuses its operand's buffer unless that is shared.

use std::rc::Rc;

use faer::{ColRef, RowRef};
use fearless_simd::{Level, dispatch};

use super::tape::{Tape, Tensor, add_buffers, combine_buffers};
use crate::spec::network::Activation;

impl Tape<'_> {
    pub(crate) fn add_tensors(&mut self, left: Tensor, right: Tensor) -> Tensor {
        let sum = add_buffers(left.values, right.values);
        self.record_operation([left.variable, right.variable], sum, |gradient, _| {
            [Some(gradient.clone()), Some(gradient)]
        })
    }

    /// Returns `sum + scalar · term`, where `scalar` has one element.
    pub(crate) fn add_scaled(&mut self, sum: Tensor, term: Tensor, scalar: &Tensor) -> Tensor {
        let factor = scalar.values[0];
        let output = combine_buffers(sum.values, &term.values, move |sum, term| sum + factor * term);
        self.record_operation([sum.variable, term.variable, scalar.variable], output, move |gradient, required| {
            let term_gradient = required[1].then(|| gradient.iter().map(|element| factor * element).collect());
            let scalar_gradient =
                required[2].then(|| vec![RowRef::from_slice(&gradient) * ColRef::from_slice(&term.values)]);
            [Some(gradient), term_gradient.map(Rc::new), scalar_gradient.map(Rc::new)]
        })
    }

    pub(crate) fn apply_activation(&mut self, activation: Activation, input: Tensor) -> Tensor {
        match activation {
            Activation::Relu => self.map_elements(
                input,
                |x| if x < 0.0 { 0.0 } else { x },
                |gradient, y| if y > 0.0 { gradient } else { 0.0 },
            ),
            Activation::Sigmoid => {
                self.map_elements(input, |x| 1.0 / (1.0 + (-x).exp()), |gradient, y| gradient * y * (1.0 - y))
            }
            Activation::Tanh => self.map_elements(input, f32::tanh, |gradient, y| gradient * (1.0 - y * y)),
        }
    }

    /// `backward` maps an element's output gradient and its output to its input gradient, so the input is not stored.
    fn map_elements(
        &mut self,
        mut input: Tensor,
        forward: impl Fn(f32) -> f32,
        backward: impl Fn(f32, f32) -> f32 + 'static,
    ) -> Tensor {
        let values = Rc::make_mut(&mut input.values);
        dispatch!(Level::new(), _simd => for value in values.iter_mut() {
            *value = forward(*value);
        });
        let output = input.values;
        self.record_operation([input.variable], output.clone(), move |gradient, _| {
            [Some(combine_buffers(gradient, &output, backward))]
        })
    }
}
