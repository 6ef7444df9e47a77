//! The inputs and the starting point of the search for one tile's codes.

use crate::optics::CoreOptics;

/// The DAC resolution from which rounding adds less error than the default input DACs, so one descent pass suffices.
pub(crate) const MIN_FINE_BIT_COUNT: u32 = 12;
/// The number of coordinate descent passes for a coarse DAC or a core that needs correction.
pub(crate) const DESCENT_PASS_COUNT: usize = 4;

/// The ideal description of a tile, from which the search starts.
pub(crate) struct SearchInputs<'a> {
    /// The optics for which `phases` were computed.
    pub(crate) intended_optics: &'a CoreOptics<'a>,
    pub(crate) phases: &'a [f64],
    /// The input indices and the output indices, by mode. An unused mode has `None`.
    pub(crate) mode_indices: [&'a [Option<u32>]; 2],
    /// The row gains and the column gains, if the unweighted weight error must not exceed that of the nearest codes.
    pub(crate) gains: Option<[&'a [f64]; 2]>,
}

/// The starting point and the settings of the coordinate descent.
pub(crate) struct InitialCodes {
    pub(crate) codes: Vec<u32>,
    /// The indices of the heaters that the descent may change, in ascending order.
    pub(crate) movable_heaters: Vec<usize>,
    pub(crate) pass_count: usize,
}
