//! Reverse-mode automatic differentiation.
//!
//! An operation computes its output at once and records a closure that backpropagates through it. Buffers are
//! reference-counted, so an operation works in place if it holds the only reference. A tape stays on one thread:
//! training runs one tape for each shard of a batch.

use std::rc::Rc;

use fearless_simd::{Level, dispatch};

/// The elements of a tensor or of its gradient. The operations know their shape.
pub(crate) type Buffer = Rc<Vec<f32>>;

/// The index of a tape node, or `None` for a constant.
#[derive(Clone, Copy)]
pub(crate) struct Variable(Option<usize>);

#[derive(Clone)]
pub(crate) struct Tensor {
    pub(crate) values: Buffer,
    pub(crate) variable: Variable,
}

/// The operations of one forward pass, in execution order. `'a` is the lifetime of the layers that they borrow.
#[derive(Default)]
pub(crate) struct Tape<'a> {
    /// `None` for a leaf.
    nodes: Vec<Option<BackwardFn<'a>>>,
}

/// The gradient of the loss with respect to each node.
pub(crate) struct Gradients(Vec<Option<Buffer>>);

/// Takes the gradient of an operation's output, and accumulates the gradients of its inputs.
type BackwardFn<'a> = Box<dyn FnOnce(Buffer, &mut Gradients) + 'a>;

impl Tensor {
    pub(crate) fn constant(values: Vec<f32>) -> Self {
        Self { values: values.into(), variable: Variable(None) }
    }
}

impl<'a> Tape<'a> {
    /// Adds a leaf whose values are stored outside the tape.
    pub(crate) fn add_variable(&mut self, requires_gradient: bool) -> Variable {
        if !requires_gradient {
            return Variable(None);
        }
        self.push_node(None)
    }

    pub(crate) fn add_leaf(&mut self, values: Vec<f32>, requires_gradient: bool) -> Tensor {
        Tensor { values: values.into(), variable: self.add_variable(requires_gradient) }
    }

    /// Records an operation that computed `output` from `inputs`, unless all of them are constants.
    ///
    /// `backward` takes the output's gradient and whether each input requires a gradient, and returns the inputs'
    /// gradients. Those of constants are ignored.
    pub(crate) fn record_operation<const N: usize>(
        &mut self,
        inputs: [Variable; N],
        output: impl Into<Buffer>,
        backward: impl FnOnce(Buffer, [bool; N]) -> [Option<Buffer>; N] + 'a,
    ) -> Tensor {
        let needs_gradient = inputs.map(|input| input.0.is_some());
        if !needs_gradient.contains(&true) {
            return Tensor { values: output.into(), variable: Variable(None) };
        }
        let variable = self.push_node(Some(Box::new(move |output_gradient, gradients| {
            for (input, gradient) in inputs.into_iter().zip(backward(output_gradient, needs_gradient)) {
                gradients.accumulate(input, gradient);
            }
        })));
        Tensor { values: output.into(), variable }
    }

    /// Returns the leaves' gradients, given that of `output`. Each node's buffers are freed as soon as it has run.
    pub(crate) fn backpropagate(self, output: Variable, output_gradient: Vec<f32>) -> Gradients {
        let mut gradients = Gradients(vec![None; self.nodes.len()]);
        gradients.accumulate(output, Some(output_gradient.into()));
        for (index, node) in self.nodes.into_iter().enumerate().rev() {
            if let Some(backward) = node
                && let Some(gradient) = gradients.0[index].take()
            {
                backward(gradient, &mut gradients);
            }
        }
        gradients
    }

    fn push_node(&mut self, node: Option<BackwardFn<'a>>) -> Variable {
        self.nodes.push(node);
        Variable(Some(self.nodes.len() - 1))
    }
}

impl Gradients {
    /// Returns `None` if `leaf` is a constant or the output does not depend on it.
    pub(crate) fn take(&mut self, leaf: Variable) -> Option<Vec<f32>> {
        self.0[leaf.0?].take().map(Rc::unwrap_or_clone)
    }

    fn accumulate(&mut self, variable: Variable, gradient: Option<Buffer>) {
        if let (Some(index), Some(gradient)) = (variable.0, gradient) {
            self.0[index] = Some(match self.0[index].take() {
                Some(sum) => add_buffers(sum, gradient),
                None => gradient,
            });
        }
    }
}

/// Returns the elementwise sum, in the storage of an operand that is not shared if there is one.
pub(crate) fn add_buffers(left: Buffer, right: Buffer) -> Buffer {
    if Rc::strong_count(&left) == 1 {
        combine_buffers(left, &right, |left, right| left + right)
    } else {
        combine_buffers(right, &left, |right, left| left + right)
    }
}

/// Returns `function(left[i], right[i])` for each i, in one pass, and in place unless `left` is shared.
#[inline(always)]
pub(crate) fn combine_buffers(mut left: Buffer, right: &[f32], function: impl Fn(f32, f32) -> f32) -> Buffer {
    assert_eq!(left.len(), right.len(), "the operands of an elementwise operation differ in length");
    let Some(values) = Rc::get_mut(&mut left) else {
        return Rc::new(left.iter().zip(right).map(|(&left, &right)| function(left, right)).collect());
    };
    dispatch!(Level::new(), _simd => for (value, &right) in values.iter_mut().zip(right) {
        *value = function(*value, right);
    });
    left
}
