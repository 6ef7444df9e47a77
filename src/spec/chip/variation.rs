//! Describes the fabrication variation of a chip process.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ChipProcess;
use crate::base::error::Result;
use crate::base::units::{Length, Loss, Resistance};
use crate::spec::check_range;
use crate::spec::spreads::ProcessVariation;

/// Standard deviations, each sampled independently for every device, and the probability of a dead heater.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Variation {
    /// The standard deviation, in radians, of the angle α of a coupler whose split ratio is sin²α.
    pub(crate) coupler: f64,
    /// The standard deviation of a heated waveguide's loss relative to adjacent waveguides.
    pub(crate) loss: Loss,
    /// The standard deviation of the phase offset, in radians. At 2π or more, offsets are uniform.
    pub(crate) offset: f64,
    /// The relative standard deviation of `heater.p_pi`.
    pub(crate) p_pi: f64,
    /// The relative standard deviation of `heater.resistance`.
    pub(crate) resistance: f64,
    /// The probability that a heater is dead.
    pub(crate) dead: f64,
    /// The standard deviation of a port's phase, in radians.
    pub(crate) port_phase: f64,
    /// The standard deviation of a port's loss.
    pub(crate) port_loss: Loss,
}

impl ProcessVariation for Variation {
    fn validate(&self) -> Result<()> {
        for (key, value, max_value) in [
            ("coupler", self.coupler, 0.3),
            ("offset", self.offset, 100.0),
            ("p_pi", self.p_pi, 0.5),
            ("resistance", self.resistance, 0.5),
            ("dead", self.dead, 1.0),
            ("port_phase", self.port_phase, 100.0),
        ] {
            check_range(&format!("variation.{key}"), value, 0.0..=max_value)?;
        }
        let loss_range = Loss::default()..=Loss::from_si(3.0);
        check_range("variation.loss", self.loss, loss_range.clone()).and(check_range(
            "variation.port_loss",
            self.port_loss,
            loss_range,
        ))
    }
}

impl ChipProcess {
    /// Validates the ranges of the `crosstalk`, `package` and `variation` sections.
    pub(super) fn validate_imperfections(&self) -> Result<()> {
        let Self { crosstalk, package, .. } = self;
        check_range("crosstalk.share", crosstalk.share, 0.0..=0.3)?;
        if crosstalk.share > 0.0 {
            check_range("crosstalk.at", crosstalk.at, Length::from_si(1e-6)..=Length::from_si(1e-3))?;
            check_range("crosstalk.decay", crosstalk.decay, Length::from_si(1e-6)..=Length::from_si(3e-4))?;
        }
        let resistance_range = Resistance::default()..=self.heater.resistance;
        check_range("package.bump", package.bump, resistance_range.clone())?;
        check_range("package.ground", package.ground, resistance_range)?;
        self.variation.validate()
    }
}
