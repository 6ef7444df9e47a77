//! Scalar diffraction through a stack of thin masks, and its derivatives.

mod adjoint;
mod convolution;
mod expressway;
mod fabricated_stack;
mod fft;
mod field;
mod free_space;
mod input;
mod medium;
mod objective;
mod operator;
mod readout;
mod response;
mod scorer;
mod stack;
#[cfg(test)]
mod tests;

pub(crate) use self::adjoint::AdjointSolver;
pub(crate) use self::convolution::ConvolutionWorkspace;
pub(crate) use self::fabricated_stack::FabricatedStack;
pub(crate) use self::field::OpticalField;
pub(crate) use self::objective::ClassificationObjective;
pub(crate) use self::scorer::{ImageScorer, ImageSet};
pub(crate) use self::stack::{MaskStack, TrainedMasks};
