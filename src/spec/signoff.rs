//! The design file's `budgets:` and `waivers:` sections.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check_range;
use super::yaml::YamlDocument;
use crate::base::error::{Error, Result, Violation};
use crate::base::units::{Energy, Length, Loss, Power};

/// The rules whose violations prevent a chip from being simulated. They cannot be waived.
const FATAL_RULES: [&str; 5] = ["open", "short", "heater", "coupler", "delay"];
const MAX_WAIVER_COUNT: usize = 10_000;
/// The default of a waiver's `within`.
const DEFAULT_WAIVER_TOLERANCE: Length = Length::from_si(1e-6);

/// Limits that depend on the package and the system, not on the process. A quantity without one is only reported.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budgets {
    /// The maximum fibre-to-fibre loss on the worst path.
    pub max_loss: Option<Loss>,
    /// The maximum total heater power, with each core running its most power-consuming program.
    pub max_heater_power: Option<Power>,
    /// The largest number of pads.
    pub max_pads: Option<usize>,
    /// The smallest receiver resolution that noise may leave, for a single symbol.
    pub min_effective_bits: Option<f64>,
    /// The maximum number of tiles, each of which is one setting of a core.
    pub max_programs: Option<usize>,
    /// The maximum number of MZIs on the chip.
    pub max_mzis: Option<usize>,
    /// The maximum total length of the optical delay lines.
    pub max_delay_length: Option<Length>,
    /// The maximum energy per inference, with samples processed in batches.
    pub max_energy: Option<Energy>,
}

/// Accepts the violations of a rule: those near `at` or, without `at`, all of them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Waiver {
    /// The identifier of the waived rule.
    pub rule: String,
    /// Why the violation is acceptable.
    pub reason: String,
    /// The position of the violation. If absent, every violation of the rule is waived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<[Length; 2]>,
    /// The maximum distance of a violation from `at`, in x and in y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<Length>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaiverFile {
    waivers: Option<Vec<Waiver>>,
}

impl Budgets {
    /// Checks the range of each budget. An error is located at the invalid key.
    pub(crate) fn validate(&self) -> Result<()> {
        let (loss_range, power_range) = (Loss::default()..=Loss::from_si(1e4), Power::default()..=Power::from_si(1e6));
        self.max_loss.map_or(Ok(()), |loss| check_range("budgets.max_loss", loss, loss_range))?;
        self.max_heater_power.map_or(Ok(()), |power| check_range("budgets.max_heater_power", power, power_range))?;
        let (length_range, energy_range) =
            (Length::default()..=Length::from_si(1e6), Energy::default()..=Energy::from_si(1e6));
        self.max_delay_length.map_or(Ok(()), |length| check_range("budgets.max_delay_length", length, length_range))?;
        self.max_energy.map_or(Ok(()), |energy| check_range("budgets.max_energy", energy, energy_range))?;
        self.min_effective_bits.map_or(Ok(()), |bits| check_range("budgets.min_effective_bits", bits, 0.0..=64.0))
    }
}

impl Waiver {
    /// Reads the waivers from a file that contains only a design file's `waivers` key.
    pub(crate) fn read_file(path: &Path) -> Result<Vec<Self>> {
        Self::parse_document(&YamlDocument::read(path)?)
    }

    /// Deserializes and validates the `waivers` key of `document`.
    pub(crate) fn parse_document(document: &YamlDocument) -> Result<Vec<Self>> {
        let waivers = document.deserialize::<WaiverFile>()?.waivers.unwrap_or_default();
        Self::validate_all(&waivers).map_err(|error| document.locate_error(error))?;
        Ok(waivers)
    }

    /// Checks that each waiver is complete and that its rule can be waived. An error is located at the invalid waiver.
    pub(crate) fn validate_all(waivers: &[Self]) -> Result<()> {
        check_range("waivers", waivers.len(), 0..=MAX_WAIVER_COUNT)?;
        waivers.iter().enumerate().try_for_each(|(index, waiver)| {
            let cause = match (waiver.at, waiver.within) {
                _ if FATAL_RULES.iter().any(|rule| rule.eq_ignore_ascii_case(&waiver.rule)) => {
                    "a chip that breaks this rule is not its circuit, so it cannot be waived"
                }
                _ if waiver.reason.trim().is_empty() => "a waiver needs a reason",
                (None, Some(_)) => "`within` needs an `at` to be measured from",
                (_, Some(tolerance)) if tolerance < Length::default() => "`within` cannot be negative",
                _ => return Ok(()),
            };
            Err(Error::new(cause).at(format!("waivers[{index}]")))
        })
    }

    /// Returns whether this waiver applies to `violation`.
    pub(crate) fn matches_violation(&self, violation: &Violation) -> bool {
        let tolerance = self.within.unwrap_or(DEFAULT_WAIVER_TOLERANCE).um() + 1e-6;
        let is_near = |expected: Length, actual_um: Option<f64>| {
            actual_um.is_some_and(|actual_um| (expected.um() - actual_um).abs() <= tolerance)
        };
        self.rule.eq_ignore_ascii_case(&violation.rule)
            && self.at.is_none_or(|[x, y]| is_near(x, violation.x_um) && is_near(y, violation.y_um))
    }
}
