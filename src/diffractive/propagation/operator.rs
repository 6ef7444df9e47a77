//! The linear operators that a stack is composed of, each with its adjoint.
//!
//! The adjoint is taken with respect to the bilinear form Σ a·b, so it is the transpose, without conjugation.

use std::sync::Arc;

use num_complex::Complex32;

use super::convolution::{ConvolutionWorkspace, FftConvolution};
use super::field::OpticalField;

/// One linear map of the optical field, between the input plane and the detector plane.
#[derive(Debug, Clone)]
pub(super) enum Operator {
    /// Free-space propagation across a gap. Equal gaps share one convolution.
    Propagate(Arc<FftConvolution>),
    /// Multiplication by the transmission of the mask with this layer index.
    ThinMask(usize),
    /// Adds the field, times this weight, to the expressway field. The field itself is unchanged.
    Tap(Complex32),
    /// Replaces the field with the expressway field.
    Combine,
}

/// The data that the operators share during one forward or backward pass.
pub(super) struct OperatorContext<'a> {
    masks: &'a [OpticalField],
    workspace: &'a mut ConvolutionWorkspace,
    /// The weighted sum of the tapped fields or, in a backward pass, its adjoint. `None` represents zero.
    expressway_field: Option<OpticalField>,
}

impl<'a> OperatorContext<'a> {
    /// Starts a pass through a stack whose masks have the transmissions `masks`.
    pub(crate) fn new(masks: &'a [OpticalField], workspace: &'a mut ConvolutionWorkspace) -> Self {
        Self { masks, workspace, expressway_field: None }
    }
}

impl Operator {
    /// Applies the operator to `field` in place.
    pub(crate) fn apply_forward(&self, field: &mut OpticalField, context: &mut OperatorContext<'_>) {
        match self {
            Self::Propagate(convolution) => convolution.convolve_field(field, context.workspace),
            Self::ThinMask(layer_index) => field.multiply(&context.masks[*layer_index]),
            Self::Tap(weight) => {
                let sum = context.expressway_field.get_or_insert_with(|| OpticalField::zeros(field.grid()));
                sum.add_scaled(*weight, field);
            }
            Self::Combine => match context.expressway_field.take() {
                Some(sum) => *field = sum,
                None => field.clear(),
            },
        }
    }

    /// Applies the operator's adjoint to `field` in place.
    pub(crate) fn apply_adjoint(&self, field: &mut OpticalField, context: &mut OperatorContext<'_>) {
        match self {
            // By reciprocity, these operators are their own transposes.
            Self::Propagate(_) | Self::ThinMask(_) => self.apply_forward(field, context),
            Self::Tap(weight) => {
                if let Some(sum_adjoint) = &context.expressway_field {
                    field.add_scaled(*weight, sum_adjoint);
                }
            }
            Self::Combine => {
                context.expressway_field = Some(std::mem::replace(field, OpticalField::zeros(field.grid())));
            }
        }
    }

    /// Returns the layer index of the mask that the operator applies, if any.
    pub(crate) fn layer_index(&self) -> Option<usize> {
        match self {
            Self::ThinMask(layer_index) => Some(*layer_index),
            Self::Propagate(_) | Self::Tap(_) | Self::Combine => None,
        }
    }

    /// Returns whether the operator reads or writes the expressway field.
    pub(crate) fn is_expressway(&self) -> bool {
        matches!(self, Self::Tap(_) | Self::Combine)
    }
}
