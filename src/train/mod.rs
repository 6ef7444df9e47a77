//! Trains models. The compiler never depends on this module.
//!
//! The training loop, its checkpoints and its plot access a network only through the [`Model`] trait.

pub(crate) mod augment;
mod checkpoint;
pub(crate) mod chip;
pub(crate) mod curve;
mod descent;

pub use checkpoint::CurvePoint;
pub(crate) use checkpoint::TrainingState;
pub(crate) use descent::{GradientDescent, TrainableModel};
