//! The verdict and the figures behind it, as JSON and as text.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::figure::Figure;
use super::{format_count, format_percent};
use crate::base::error::Violation;
use crate::base::text::replace_control_characters;
use crate::base::units::{Energy, Power, Time};
use crate::check::{BudgetMeasurements, Verdict, WaivedViolation};
use crate::diffractive::simulation;
use crate::sim::cost::ChipCost;
use crate::sim::verify::Verification;
use crate::spec::design::Limits;

const MAX_LISTED_VIOLATIONS: usize = 20;
const MAX_LISTED_LAYERS: usize = 12;

/// The result of compiling or verifying a design.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Summary {
    passed: bool,
    /// The design's name.
    pub name: String,
    /// The design directory.
    pub design: PathBuf,
    /// The name of the process.
    pub fab: String,
    /// The comparison with the trained model, if there is test data.
    #[serde(flatten)]
    pub verification: Option<Verification>,
    /// The same comparison with the receivers' noise and the heaters' settling residual.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with_noise: Option<Verification>,
    /// The largest relative weight error of any layer, on a measured or perturbed chip.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight_error: Option<f64>,
    /// The number of heaters with an offset in the die file. The other offsets are assumed to be 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub die_offsets: Option<usize>,
    violations: Vec<Violation>,
    /// Information for the user that does not affect the verdict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The cost of a chip.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chip: Option<ChipCost>,
    /// The dimensions and light budget of a diffractive design.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub masks: Option<simulation::MaskMeasures>,
    /// The violations that a waiver covers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waived: Vec<WaivedViolation>,
    /// The values that a chip's budgets were checked against.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measures: Option<BudgetMeasurements>,
}

impl Summary {
    pub(crate) fn new(name: &str, design: &Path, fab: &str) -> Self {
        let (name, design, fab) = (name.to_owned(), design.to_owned(), fab.to_owned());
        Self {
            passed: true,
            name,
            design,
            fab,
            verification: None,
            notes: Vec::new(),
            with_noise: None,
            weight_error: None,
            die_offsets: None,
            violations: Vec::new(),
            chip: None,
            masks: None,
            waived: Vec::new(),
            measures: None,
        }
    }

    /// Appends `violations` and updates the verdict.
    pub(crate) fn add_violations(&mut self, violations: impl IntoIterator<Item = Violation>) {
        self.violations.extend(violations);
        self.passed = self.violations.is_empty();
    }

    /// Merges the violations, notes, waivers and measurements of a sign-off check.
    pub(crate) fn add_verdict(&mut self, mut verdict: Verdict) {
        // Violations that prevent simulation are already listed.
        verdict.violations.retain(|violation| !self.violations.contains(violation));
        self.add_violations(verdict.violations);
        self.notes.extend(verdict.notes);
        (self.waived, self.measures) = (verdict.waived, verdict.measures);
    }

    /// Stores the comparison with noise, and adds each limit that only that comparison breaks.
    pub(crate) fn add_noisy_verification(&mut self, verification: Verification, limits: &Limits) {
        let mut violations = verification.find_violations(limits);
        violations.retain(|violation| self.violations.iter().all(|listed| listed.rule != violation.rule));
        for violation in &mut violations {
            violation.message = format!("with noise, {}: raise `system.symbol_repeats`", violation.message);
        }
        self.add_violations(violations);
        self.with_noise = Some(verification);
    }

    /// Returns whether the design has no violations.
    pub fn passed(&self) -> bool {
        self.passed
    }

    /// Returns the violations that are not waived.
    pub fn violations(&self) -> &[Violation] {
        &self.violations
    }

    /// Returns the line that states the verdict.
    pub(crate) fn format_verdict(&self) -> &'static str {
        match (self.passed, &self.verification) {
            (false, _) => "FAILED",
            (true, Some(_)) => "PASSED",
            (true, None) => "PASSED, but not compared with the trained model: that needs test data",
        }
    }

    /// Returns the figures of the comparison with the trained model, or none without test data.
    pub(crate) fn list_accuracy_figures(&self) -> Vec<Figure> {
        let Some(verification) = &self.verification else { return Vec::new() };
        let samples_note = format!("on {} samples", format_count(verification.samples));
        let build_accuracy_figure =
            |label, accuracy: Option<f64>| Some(Figure::new(label, format_percent(accuracy?), &samples_note));
        let figures = [
            build_accuracy_figure("Trained accuracy", verification.trained_accuracy),
            build_accuracy_figure("Hardware accuracy", verification.hardware_accuracy),
            verification
                .is_classifier
                .then(|| Figure::new("Agreement", format_percent(verification.agreement), "same top class")),
            Some(Figure::new(
                "Output error",
                format_percent(verification.output_error),
                "‖hardware − trained‖ / ‖trained‖",
            )),
            self.with_noise.as_ref().map(|noisy| {
                if !noisy.is_classifier {
                    return Figure::new("With noise", format_percent(noisy.output_error), "output error");
                }
                let (fraction, metric_name) =
                    noisy.hardware_accuracy.map_or((noisy.agreement, "agreement"), |fraction| (fraction, "accuracy"));
                Figure::new(
                    "With noise",
                    format_percent(fraction),
                    format!("{metric_name}, with an output error of {}", format_percent(noisy.output_error)),
                )
            }),
        ];
        figures.into_iter().flatten().collect()
    }

    /// Returns the figures of the chip's cost, or none for a diffractive design.
    pub(crate) fn list_chip_figures(&self) -> Vec<Figure> {
        let Some(cost) = &self.chip else { return Vec::new() };
        let pluralise = |number, noun| format!("{} {noun}{}", format_count(number), if number == 1 { "" } else { "s" });
        let cores_note = format!("in {} of {}", pluralise(cost.cores, "core"), pluralise(cost.modes, "mode"));
        let reprogramming_note = match cost.reprogramming_s {
            0.0 => "all stay loaded".to_owned(),
            time => format!("{:.3} to load each", Time::from_si(time)),
        };
        let peak_power_note = format!(
            "{:.3} at most, in {}",
            Power::from_si(cost.peak_heater_power_w),
            pluralise(cost.heaters, "heater")
        );
        let throughput_note =
            format!("{} inferences/s in batches", format_count(cost.inferences_per_s.round() as usize));
        let weight_error_figure = self
            .weight_error
            .map(|error| Figure::new("Weight error", format_percent(error), "of the worst layer, on this chip"));
        let path_note =
            if cost.mesh.is_coherent() { "fibre to fibre" } else { "fibre to photodiode, fan-out included" };
        let device_label = cost.mesh.architecture().description().device_label;
        let figures = [
            if cost.mesh.capabilities().has_crossings {
                let note = format!("and {}, {cores_note}", pluralise(cost.crossings, "crossing"));
                Figure::new(device_label, format_count(cost.couplers), note)
            } else {
                Figure::new(device_label, format_count(cost.mzis), cores_note)
            },
            Figure::new("Programs", format_count(cost.programs), reprogramming_note),
            Figure::new(
                "Area",
                cost.area_mm2.map_or("not drawn".to_owned(), |area| format!("{area:.2} mm²")),
                &self.fab,
            ),
            Figure::new("Loss", format!("{:.1} dB", cost.loss_db), path_note),
            Figure::new(
                "Symbol repeats",
                format_count(cost.symbol_repeats as usize),
                format!("at most; the link budget predicts {} of noise", format_percent(cost.noise_error.min(1e3))),
            ),
            Figure::new("Heater power", format!("{:.3}", Power::from_si(cost.heater_power_w)), peak_power_note),
            Figure::new("Latency", format!("{:.3}", Time::from_si(cost.latency_s)), throughput_note),
            Figure::new(
                "Energy",
                format!("{:.3}", Energy::from_si(cost.energy_per_inference_j)),
                "per inference in batches",
            ),
        ];
        let note =
            format!("of {} heaters have one in the die file; any others are taken as 0", format_count(cost.heaters));
        let offsets = self.die_offsets.map(|offsets| Figure::new("Offsets", format_count(offsets), note));
        figures.into_iter().chain(weight_error_figure).chain(offsets).collect()
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {:<18}{:>11}   {}", self.label, self.value, replace_control_characters(&self.note))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", replace_control_characters(&self.name), self.design.display())?;
        let mask_figures = self.masks.as_ref().map(simulation::MaskMeasures::list_figures).unwrap_or_default();
        for figures in [self.list_accuracy_figures(), self.list_chip_figures(), mask_figures]
            .iter()
            .filter(|figures| !figures.is_empty())
        {
            writeln!(f)?;
            figures.iter().try_for_each(|figure| figure.fmt(f))?;
        }
        let layer_errors = self.verification.as_ref().map_or(&[][..], |verification| &verification.layer_errors);
        if layer_errors.len() > 1 && (layer_errors.len() <= MAX_LISTED_LAYERS || !self.passed) {
            writeln!(f, "\n  Error after each layer")?;
            layer_errors.iter().try_for_each(|layer| {
                writeln!(f, "  {:>9}   {}", format_percent(layer.error), replace_control_characters(&layer.layer))
            })?;
        }
        writeln!(f, "\n{}", self.format_verdict())?;
        for violation in self.violations.iter().take(MAX_LISTED_VIOLATIONS) {
            writeln!(
                f,
                "  {}: {}",
                violation.rule,
                replace_control_characters(&super::verdict::describe_violation(violation, None))
            )?;
        }
        match self.violations.len().saturating_sub(MAX_LISTED_VIOLATIONS) {
            0 => Ok(()),
            omitted_count => writeln!(f, "  and {} more", format_count(omitted_count)),
        }?;
        self.notes.iter().try_for_each(|note| writeln!(f, "  note: {}", replace_control_characters(note)))
    }
}
