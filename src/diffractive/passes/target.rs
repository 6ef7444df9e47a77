//! The inputs of the mask passes.

use crate::diffractive::propagation::{ImageSet, TrainedMasks};
use crate::spec::MaskProcess;
use crate::spec::optical_setup::OpticalSetup;

/// The trained network, the target process and the options for lowering.
pub(crate) struct MaskTarget<'a> {
    pub(crate) setup: &'a OpticalSetup,
    pub(crate) trained: &'a TrainedMasks,
    pub(crate) process: &'a MaskProcess,
    /// The maximum number of height levels in a mask.
    pub(crate) max_level_count: Option<usize>,
    /// Whether to round each pixel independently, without optimising offsets or levels.
    pub(crate) use_nearest_rounding: bool,
    /// The samples for the `refine` pass, which is skipped without them.
    pub(crate) calibration: Option<&'a ImageSet>,
    pub(crate) oversample: usize,
}
