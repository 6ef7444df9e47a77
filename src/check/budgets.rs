//! Checks a chip's pad count, voltages and currents against their limits, and measures its other budgeted figures.

use std::collections::BTreeMap;

use serde::Serialize;

use super::current::ElectricalLoads;
use super::{RuleResult, create_violation, nm_to_um};
use crate::backends::mesh::MeshDesign;
use crate::base::error::{Result, Violation};
use crate::base::units::{Loss, Power};
use crate::sim::cost::ChipCost;
use crate::spec::ChipProcess;
use crate::spec::signoff::Budgets;

/// The measured figures of a chip, with their limits.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct BudgetMeasurements {
    /// The number of pads.
    pub(crate) pads: usize,
    /// The loss of the worst path from fibre to fibre or photodiode, with the attenuators at full transmission.
    pub(crate) loss_db: f64,
    /// The length difference between a core's longest and shortest waveguides. Without a layout, 0 and unlimited.
    pub(crate) path_mismatch_um: f64,
    /// The total heater power when each core runs its highest-power program.
    pub(crate) heater_power_w: f64,
    /// The voltage for a 2π phase shift on the heater with the highest series resistance.
    pub(crate) heater_voltage_v: f64,
    /// The highest current density in any wire, with every DAC at full scale.
    pub(crate) wire_current_ma_per_um: f64,
    /// The highest current in any pad, with every DAC at full scale.
    pub(crate) pad_current_ma: f64,
    /// The ADC's effective resolution under shot and amplifier noise.
    pub(crate) effective_bits: f64,
    /// The limit of each figure, keyed by its field name, where the process or the design sets one.
    pub(crate) limits: BTreeMap<&'static str, f64>,
}

/// Returns the measurements of `design` and the results of the pad count and electrical rules. `mismatch_nm` is the
/// path length mismatch, or `None` without a layout.
pub(crate) fn check_budgets(
    design: &MeshDesign,
    budgets: &Budgets,
    loads: &ElectricalLoads,
    pad_count: usize,
    mismatch_nm: Option<i64>,
) -> Result<(BudgetMeasurements, Vec<RuleResult>)> {
    let process = &design.hardware.process;
    let cost = ChipCost::new(design)?;
    let (loss, power) = (Loss::from_si(cost.loss_db), Power::from_si(cost.peak_heater_power_w));

    let (mut checked_rules, mut violations) = (vec!["heater-voltage", "current-density", "pad-current"], Vec::new());
    let mut record_outcome = |rule, outcome: Option<(bool, String)>| {
        checked_rules.extend(outcome.is_some().then_some(rule));
        violations
            .extend(outcome.filter(|(is_exceeded, _)| *is_exceeded).map(|(_, message)| Violation::new(rule, message)));
    };
    let max_pad_count = budgets.max_pads.into_iter().chain(process.pad.max_count).min();
    record_outcome(
        "pad-count",
        max_pad_count
            .map(|max_count| (pad_count > max_count, format!("the chip has {pad_count} pads, more than {max_count}"))),
    );

    let [voltage, density, current] = check_electrical_limits(loads, process, &mut violations);
    let limits = [
        ("pads", max_pad_count.map(|max_count| max_count as f64)),
        ("loss_db", budgets.max_loss.map(Loss::si)),
        ("path_mismatch_um", mismatch_nm.map(|_| nm_to_um(process.rules.max_path_mismatch.nm()))),
        ("heater_power_w", budgets.max_heater_power.map(Power::si)),
        ("heater_voltage_v", Some(process.heater.max_voltage.si())),
        ("wire_current_ma_per_um", Some(compute_density_limit(process))),
        ("pad_current_ma", Some(process.pad.max_current.si() * 1e3)),
        ("effective_bits", budgets.min_effective_bits),
    ];
    let measurements = BudgetMeasurements {
        pads: pad_count,
        loss_db: loss.si(),
        path_mismatch_um: nm_to_um(mismatch_nm.unwrap_or(0)),
        heater_power_w: power.si(),
        heater_voltage_v: voltage,
        wire_current_ma_per_um: density,
        pad_current_ma: current * 1e3,
        effective_bits: cost.effective_bits,
        limits: limits.into_iter().filter_map(|(name, limit)| Some((name, limit?))).collect(),
    };
    Ok((measurements, RuleResult::group_violations(&checked_rules, violations)))
}

/// Appends electrical violations to `violations`, and returns the maximum voltage, current density in mA/µm and pad
/// current. Assumes that each DAC is at full scale, since calibration may move any code there.
fn check_electrical_limits(
    loads: &ElectricalLoads,
    process: &ChipProcess,
    violations: &mut Vec<Violation>,
) -> [f64; 3] {
    let ChipProcess { heater, wire, pad, package, .. } = process;
    let (heater_model, mut maxima) = (process.build_heater_model(1), [0.0f64; 3]);
    let full_scale_current = heater_model.compute_full_scale_current();
    // Each heater has one dedicated bump, and shares its return bump and the package ground with other heaters.
    let max_heaters_per_pad = loads.pads.iter().map(|&(_, heater_count)| heater_count).max().unwrap_or_default();
    let package_resistance =
        package.bump * (1 + max_heaters_per_pad) as f64 + package.ground * max_heaters_per_pad as f64;
    for &(position, square_count) in &loads.series_squares {
        let required_voltage =
            heater_model.compute_two_pi_voltage(package_resistance, wire.sheet_resistance * square_count);
        maxima[0] = maxima[0].max(required_voltage.si());
        if required_voltage > heater.max_voltage {
            let message = format!(
                "with its wires, a heater needs {required_voltage:.3} for 2π, more than {}",
                heater.max_voltage
            );
            violations.push(create_violation("heater-voltage", position, message));
        }
    }
    let limit = compute_density_limit(process);
    for &(position, heater_count, width_nm) in &loads.bottlenecks {
        let (current, width) = (full_scale_current * heater_count as f64, width_nm / 1e3);
        let density = current.si() * 1e3 / width;
        maxima[1] = maxima[1].max(density);
        if density > limit * (1.0 + 1e-9) {
            let message = format!("{width:.2} µm of metal carries {current:.3}, more than {limit:.2} mA per µm");
            violations.push(create_violation("current-density", position, message));
        }
    }
    for &(position, heater_count) in &loads.pads {
        let current = full_scale_current * heater_count as f64;
        maxima[2] = maxima[2].max(current.si());
        if current > pad.max_current {
            violations.push(create_violation(
                "pad-current",
                position,
                format!("a pad carries {current:.3}, more than {}", pad.max_current),
            ));
        }
    }
    maxima
}

/// Returns the maximum current density of a wire, in mA/µm.
fn compute_density_limit(process: &ChipProcess) -> f64 {
    process.wire.max_current.si() * 1e3 / process.wire.width.um()
}
