//! The deviations of one manufactured chip from its nominal design.

use std::collections::BTreeMap;

use super::{Core, mzi};
use crate::base::units::{Loss, Power, Resistance};

/// The deviations of a chip, by core index. A core without an entry is nominal.
pub(crate) type Die = BTreeMap<usize, CoreDeviations>;

/// The deviations of one core.
#[derive(Debug, Clone, PartialEq)]
pub struct CoreDeviations {
    /// In the order of [`Core::heaters`].
    pub(crate) heaters: Vec<HeaterDeviation>,
    /// The deviations of the input ports, by mode.
    pub(crate) inputs: Vec<PortDeviation>,
    /// The deviations of the output ports, by mode.
    pub(crate) outputs: Vec<PortDeviation>,
    /// Present if the figures come from a fit.
    pub(crate) fit: Option<FitResult>,
}

/// How well fitted figures predict the measurements that were held out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum FitResult {
    /// `error` is relative, and includes the noise of the readings.
    Passed {
        error: f64,
    },
    Failed,
}

/// The deviations of one heater, its waveguide and its couplers. `None` stands for the nominal value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct HeaterDeviation {
    /// The phase at zero power, in radians.
    pub(crate) offset: f64,
    pub(crate) p_pi: Option<Power>,
    pub(crate) resistance: Option<Resistance>,
    /// The split ratios of the couplers before and after the heater, where its role has them.
    pub(crate) splits: [f64; 2],
    /// The excess loss of the heated waveguide relative to the adjacent waveguides. It may be negative.
    pub(crate) loss: Loss,
    /// Whether the heater is open-circuit. Thermal crosstalk from its neighbours still changes its phase.
    pub(crate) is_dead: bool,
}

/// The deviations of a grating coupler and its fibre.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct PortDeviation {
    pub(crate) phase: f64,
    /// The loss in excess of the process's nominal value. It may be negative.
    pub(crate) loss: Loss,
}

impl CoreDeviations {
    /// Returns the number of heaters with a nonzero phase offset. A measured offset is never exactly 0.
    pub(crate) fn offset_count(&self) -> usize {
        self.heaters.iter().filter(|heater| heater.offset != 0.0).count()
    }

    /// Returns the deviations of a nominal `core`, which are all zero.
    pub(crate) fn new_nominal(core: &Core) -> Self {
        let ports = vec![PortDeviation::default(); core.mode_count()];
        Self {
            heaters: vec![HeaterDeviation::NOMINAL; core.heaters().len()],
            inputs: ports.clone(),
            outputs: ports,
            fit: None,
        }
    }
}

impl FitResult {
    pub(crate) fn worse(self, other: Self) -> Self {
        match (self, other) {
            (Self::Passed { error }, Self::Passed { error: other }) => Self::Passed { error: error.max(other) },
            _ => Self::Failed,
        }
    }
}

impl HeaterDeviation {
    /// A heater without deviations.
    pub(crate) const NOMINAL: Self = Self {
        offset: 0.0,
        p_pi: None,
        resistance: None,
        splits: mzi::EVEN_SPLITS,
        loss: Loss::from_si(0.0),
        is_dead: false,
    };
}
