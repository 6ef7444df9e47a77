//! The design file's `train:` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check_range;
use super::grid::Grid;
use super::shorthand::{OneOrMore, deserialize_grid};
use crate::base::error::Result;
use crate::base::keyword::keywords;
use crate::base::units::Length;

/// The training settings. The default of an absent optional setting depends on the network.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TrainSpec {
    pub(crate) epochs: f64,
    pub(crate) batch: Option<usize>,
    /// Adam's peak learning rate.
    pub(crate) rate: Option<f64>,
    pub(crate) schedule: LearningRateSchedule,
    /// The fraction of the training data that is held out.
    pub(crate) validation: f64,
    pub(crate) seed: u64,
    /// The maximum random translation of an image along each axis, in its own pixels.
    pub(crate) jitter: usize,
    /// Swaps left and right in half of the images.
    pub(crate) mirror: bool,
    /// The standard deviation of the noise that is added to each value of a sample, after preprocessing.
    pub(crate) noise: f32,

    /// The parameterization of an on-chip network.
    pub(crate) mode: TrainingMode,
    /// Trains with the errors of the design's converters and receivers.
    pub(crate) hardware: bool,
    /// The weight decay: each step shrinks the weights by this value times the learning rate.
    pub(crate) decay: f32,
    /// The label smoothing: the fraction of each label that is distributed over all classes.
    pub(crate) smoothing: f32,

    /// The size of masks that have a phase for each pixel.
    #[serde(deserialize_with = "deserialize_grid")]
    #[schemars(with = "OneOrMore<usize>")]
    pub(crate) grid: Option<Grid>,
    /// The initial phases of the masks.
    pub(crate) start: Option<PhaseInitialization>,
    /// The factor that converts scores to logits.
    pub(crate) sharpness: Option<f32>,
    /// The weight of the reward for optical power on the detectors.
    pub(crate) brightness: f32,
    /// How strongly the gradient favours the directions in which the images have low variance. 0 leaves it unchanged.
    pub(crate) whitening: f64,
    pub(crate) misalignment: Misalignment,
}

/// The standard deviations of the alignment errors, which are resampled at every step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Misalignment {
    /// The offset of each plate along each lateral axis.
    pub(crate) lateral: Length,
    /// The error of each gap.
    pub(crate) axial: Length,
}

keywords! {
    /// How the learning rate changes during training.
    pub(crate) enum LearningRateSchedule {
        /// A short linear warm-up, then half a cosine period down to zero.
        Cosine = "cosine",
        Constant = "constant",
    }
}

keywords! {
    /// The parameterization of an on-chip network.
    pub(crate) enum TrainingMode {
        Weight = "weight",
        /// Each tile's singular value decomposition.
        Usv = "usv",
        /// The phases of each tile's heaters.
        Phase = "phase",
    }
}

keywords! {
    /// The initial phases of the masks.
    pub(crate) enum PhaseInitialization { Flat = "flat", Random = "random" }
}

impl TrainSpec {
    /// Checks the range of each setting. An error is located at the invalid key.
    pub(crate) fn validate(&self) -> Result<()> {
        check_range("train.epochs", self.epochs, 1e-3..=1e5)?;
        self.batch.map_or(Ok(()), |batch| check_range("train.batch", batch, 1..=1 << 20))?;
        self.rate.map_or(Ok(()), |rate| check_range("train.rate", rate, 1e-9..=10.0))?;
        check_range("train.validation", self.validation, 1e-3..=0.9)?;
        self.sharpness.map_or(Ok(()), |sharpness| check_range("train.sharpness", sharpness, 1e-3..=1e4))?;
        check_range("train.brightness", self.brightness, 0.0..=100.0)?;
        check_range("train.whitening", self.whitening, 0.0..=1e3)?;
        check_range("train.jitter", self.jitter, 0..=1000)?;
        check_range("train.noise", self.noise, 0.0..=1e6)?;
        check_range("train.decay", self.decay, 0.0..=100.0)?;
        check_range("train.smoothing", self.smoothing, 0.0..=0.9)?;
        let length_range = Length::default()..=Length::from_si(1.0);
        check_range("train.misalignment.lateral", self.misalignment.lateral, length_range.clone())?;
        check_range("train.misalignment.axial", self.misalignment.axial, length_range)
    }
}

impl Default for TrainSpec {
    fn default() -> Self {
        Self {
            epochs: 10.0,
            batch: None,
            rate: None,
            schedule: LearningRateSchedule::Cosine,
            validation: 0.1,
            seed: 0,
            mode: TrainingMode::Weight,
            hardware: false,
            decay: 0.05,
            smoothing: 0.0,
            mirror: false,
            noise: 0.0,
            grid: None,
            start: None,
            sharpness: None,
            brightness: 0.05,
            whitening: 0.1,
            jitter: 0,
            misalignment: Misalignment::default(),
        }
    }
}
