//! Checks the limits that need no layout: noise, optical power and the design's budgets.

use super::RuleResult;
use crate::backends::mesh::MeshDesign;
use crate::base::error::{Result, Violation};
use crate::base::units::Power;
use crate::sim::cost::ChipCost;
use crate::sim::link_budget::predict_converter_error;
use crate::spec::design::Limits;
use crate::spec::signoff::Budgets;
use crate::spec::system::MAX_SYMBOL_REPEATS;

/// The predicted noise may take this fraction of `max_output_error`, which leaves half of the variance to rounding.
const MAX_NOISE_FRACTION: f64 = 0.7;

/// Checks the chip as part of its optical and electrical system.
pub(crate) fn check_system(design: &MeshDesign, budgets: &Budgets, limits: &Limits) -> Result<Vec<RuleResult>> {
    let cost = ChipCost::new(design)?;
    let mut rule_names = vec!["noise", "converter-error", "optical-power"];
    let mut violations = check_optical_power(design)?;
    violations.extend(check_noise(design, &cost, limits));
    violations.extend(check_converters(design, limits)?);
    for usage in cost.compute_budget_usage(budgets) {
        rule_names.push(usage.rule);
        violations.extend((usage.value > usage.limit).then(|| Violation::new(usage.rule, usage.message)));
    }
    Ok(RuleResult::group_violations(&rule_names, violations))
}

fn check_noise(design: &MeshDesign, cost: &ChipCost, limits: &Limits) -> Option<Violation> {
    let max_noise = MAX_NOISE_FRACTION * limits.max_output_error();
    if cost.noise_error <= max_noise {
        return None;
    }
    let remedy = match (design.hardware.settling_time, design.hardware.system.symbol_repeats) {
        (None, _) => "compile the design again, which chooses symbol repeats and the settling time".to_owned(),
        (_, Some(_)) => "raise `system.symbol_repeats`, or remove it so that the compiler chooses".to_owned(),
        _ => format!(
            "{MAX_SYMBOL_REPEATS} symbol repeats are the maximum, so lower `tile` or `system.symbol_rate`, or raise \
             `system.laser_power`"
        ),
    };
    let message = format!(
        "at {:.1} dB of loss, noise gives an output error of {:.2}%, and the limit is {:.2}%, {MAX_NOISE_FRACTION} of \
         `max_output_error`: {remedy}",
        cost.loss_db,
        100.0 * cost.noise_error,
        100.0 * max_noise
    );
    Some(Violation::new("noise", message))
}

fn check_converters(design: &MeshDesign, limits: &Limits) -> Result<Option<Violation>> {
    let [error_percent, limit_percent] =
        [predict_converter_error(design)?, limits.max_output_error()].map(|fraction| 100.0 * fraction);
    let message = format!(
        "rounding in the converters predicts an output error of {error_percent:.2}%, and the limit is \
         {limit_percent:.2}%: raise `input_bits` or `adc_bits`"
    );
    Ok((error_percent > limit_percent).then(|| Violation::new("converter-error", message)))
}

fn check_optical_power(design: &MeshDesign) -> Result<Vec<Violation>> {
    let (system, process) = (&design.hardware.system, &design.hardware.process);
    let is_coherent = design.core.kind().is_coherent();
    // One grating feeds all the taps of a delay line.
    let modes_per_grating = design.list_delay_lines()?.iter().map(|line| line.taps.len()).max().unwrap_or(1);
    let input_power = system.laser_power * (modes_per_grating as f64 / design.core.mode_count() as f64);
    // Interference can combine the power of all inputs in one waveguide.
    let combined_power = if is_coherent { system.laser_power } else { input_power };
    let waveguide_power = combined_power * process.grating.loss.amplitude_factor().powi(2);
    let output_power = combined_power * (process.grating.loss + design.compute_path_loss()).amplitude_factor().powi(2);
    let grating_power = if is_coherent && output_power > input_power { output_power } else { input_power };

    let check_power = |device: &str, power: Power, limit: Option<Power>, limit_key: &str, source_key: &str| {
        let limit = limit.filter(|&limit| power > limit * (1.0 + 1e-9))?;
        let message = format!("{device} takes up to {power:.3}, and `{limit_key}` is {limit}: lower `{source_key}`");
        Some(Violation::new("optical-power", message))
    };
    let laser_key = "system.laser_power";
    let oscillator_limit = is_coherent.then_some(system.max_oscillator_power);
    let violations = [
        check_power("a grating", grating_power, process.grating.max_power, "grating.max_power", laser_key),
        check_power("a waveguide", waveguide_power, process.waveguide.max_power, "waveguide.max_power", laser_key),
        check_power(
            "a receiver",
            system.oscillator_power,
            oscillator_limit,
            "system.max_oscillator_power",
            "system.oscillator_power",
        ),
    ];
    Ok(violations.into_iter().flatten().collect())
}
