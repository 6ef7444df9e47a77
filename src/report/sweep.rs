//! A sweep's points, as JSON, as text, as a table and as plots.

use std::fmt;
use std::path::Path;

use askama::Template;
use serde::{Serialize, Serializer};

use super::plot::ScatterPlot;
use super::{Summary, format_percent};
use crate::base::error::{Error, Result};
use crate::base::keyword::keywords;
use crate::base::text::replace_control_characters;
use crate::base::units::{Energy, Power, Time};

pub(crate) const SWEEP_TABLE_FILE: &str = "sweep.csv";
pub(crate) const SWEEP_PAGE_FILE: &str = "sweep.html";

/// The swept keys of the design file, each with its value.
pub(crate) type SweepSettings = Vec<(&'static str, usize)>;

keywords! {
    /// The cost that selects the cheapest point. A tie goes to the point with fewer bits or levels.
    pub enum CostMetric {
        /// The die area.
        Area = "area",
        /// The mean heater power.
        Power = "power",
        /// The latency of one sample.
        Latency = "latency",
        /// The energy per inference.
        Energy = "energy",
    }
}

/// The results of all points of a sweep.
#[derive(Serialize, Template)]
#[template(path = "sweep.html")]
pub struct SweepReport {
    pub(crate) passed: bool,
    name: String,
    /// The index in `points` of the cheapest point that passes.
    cheapest: Option<usize>,
    by: CostMetric,
    points: Vec<SweepPoint>,
}

/// The result of compiling with one combination of settings.
#[derive(Serialize)]
pub struct SweepPoint {
    #[serde(flatten, serialize_with = "serialize_as_map")]
    settings: SweepSettings,
    passed: bool,
    /// The violated rules, or the cause of the compilation error.
    breaks: Vec<String>,
    /// The value of each metric, or `None` if the metric does not apply to the design.
    #[serde(flatten, serialize_with = "serialize_as_map")]
    figures: Vec<(Metric, Option<f64>)>,
}

keywords! {
    enum Metric {
        Accuracy = "hardware_accuracy",
        Agreement = "agreement",
        OutputError = "output_error",
        NoisyError = "output_error_with_noise",
        Area = "area_mm2",
        Power = "heater_power_w",
        Latency = "latency_s",
        Energy = "energy_per_inference_j",
        Efficiency = "efficiency",
    }
}

impl SweepPoint {
    /// Creates a point from a compilation's result. A compilation error gives a failed point.
    pub(crate) fn new(settings: SweepSettings, compiled: Result<&Summary, &Error>) -> Self {
        let figures = Metric::ALL
            .iter()
            .map(|&metric| (metric, compiled.ok().and_then(|summary| metric.extract_value(summary))))
            .collect();
        let mut failure_reasons: Vec<String> = match compiled {
            Ok(summary) => summary.violations().iter().map(|violation| violation.rule.clone()).collect(),
            Err(error) => vec![replace_control_characters(&error.diagnostic().cause)],
        };
        failure_reasons.sort();
        failure_reasons.dedup();
        Self { settings, passed: compiled.is_ok_and(Summary::passed), breaks: failure_reasons, figures }
    }

    /// Formats the settings as flags of `compile`.
    pub(crate) fn format_flags(&self) -> String {
        Vec::from_iter(self.settings.iter().map(|(key, value)| format!("--{} {value}", key.replace('_', "-"))))
            .join(" ")
    }

    /// Returns "passes", or "fails" with the reasons.
    pub(crate) fn format_verdict(&self) -> String {
        if self.passed { "passes".to_owned() } else { format!("fails: {}", self.breaks.join(", ")) }
    }

    fn get_metric(&self, metric: Metric) -> Option<f64> {
        self.figures.iter().find(|figure| figure.0 == metric)?.1
    }
}

impl SweepReport {
    pub(crate) fn new(name: &str, points: Vec<SweepPoint>, cost_metric: CostMetric) -> Self {
        let metric = match cost_metric {
            CostMetric::Area => Metric::Area,
            CostMetric::Power => Metric::Power,
            CostMetric::Latency => Metric::Latency,
            CostMetric::Energy => Metric::Energy,
        };
        let get_cost = |&index: &usize| {
            (points[index].get_metric(metric), points[index].settings.iter().map(|setting| setting.1).sum::<usize>())
        };
        let passing = (0..points.len()).filter(|&index| points[index].passed);
        let cheapest = passing.reduce(|best, next| if get_cost(&next) < get_cost(&best) { next } else { best });
        Self { passed: cheapest.is_some(), name: name.to_owned(), cheapest, by: cost_metric, points }
    }

    pub(crate) fn write_page(&self, path: &Path) -> Result<()> {
        super::write_standalone_page(path, self)
    }

    /// Formats the points as CSV, in SI units.
    pub(crate) fn to_csv(&self) -> String {
        let rows = self.build_rows(Metric::word, |_, value| value.to_string(), |point| point.passed.to_string());
        rows.iter().map(|cells| cells.join(",") + "\n").collect()
    }

    /// Formats the table and the verdict for a terminal.
    pub(crate) fn format_text(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            writeln!(f, "{}\n", replace_control_characters(&self.name))?;
            let rows = self.format_display_rows();
            let measure_column =
                |column: usize| rows.iter().map(|cells| cells[column].chars().count()).fold(0, usize::max);
            let widths: Vec<usize> = (0..rows[0].len() - 1).map(measure_column).chain([0]).collect();
            for cells in &rows {
                cells.iter().zip(&widths).try_for_each(|(cell, column_width)| write!(f, "  {cell:>column_width$}"))?;
                writeln!(f)?;
            }
            writeln!(f, "\n{}", self.format_verdict())
        })
    }

    fn format_verdict(&self) -> String {
        let get_cost_name = |point: &SweepPoint| point.get_metric(Metric::Power).map_or("levels", |_| self.by.word());
        let describe_cheapest =
            |point: &SweepPoint| format!("Cheapest by {} that passes: {}", get_cost_name(point), point.format_flags());
        self.cheapest.map_or("No point passes".to_owned(), |index| describe_cheapest(&self.points[index]))
    }

    fn format_display_rows(&self) -> Vec<Vec<String>> {
        self.build_rows(Metric::label, Metric::format_value, SweepPoint::format_verdict)
    }

    /// Returns the header and one row per point, without the metrics that no point has.
    fn build_rows(
        &self,
        get_heading: fn(Metric) -> &'static str,
        format_value: fn(Metric, f64) -> String,
        format_verdict: fn(&SweepPoint) -> String,
    ) -> Vec<Vec<String>> {
        let iter_metrics = || Metric::ALL.iter().copied().filter(|&metric| self.has_metric(metric));
        let keys = self.points.iter().take(1).flat_map(|point| &point.settings).map(|setting| setting.0);
        let header = keys.chain(iter_metrics().map(get_heading)).chain(["passed"]).map(str::to_owned).collect();
        let build_row = |point: &SweepPoint| {
            let figures = iter_metrics()
                .map(|metric| point.get_metric(metric).map(|value| format_value(metric, value)).unwrap_or_default());
            point
                .settings
                .iter()
                .map(|setting| setting.1.to_string())
                .chain(figures)
                .chain([format_verdict(point)])
                .collect()
        };
        [header].into_iter().chain(self.points.iter().map(build_row)).collect()
    }

    fn has_metric(&self, metric: Metric) -> bool {
        self.points.iter().any(|point| point.get_metric(metric).is_some())
    }

    /// Plots the accuracy (without labels, the output error) against each cost and each setting.
    fn build_plots(&self) -> Vec<ScatterPlot> {
        let y_metric = if self.has_metric(Metric::Accuracy) { Metric::Accuracy } else { Metric::OutputError };
        let build_plot =
            |x_label: &str, get_x: &dyn Fn(&SweepPoint) -> Option<f64>, format_x: &dyn Fn(f64) -> String| {
                let build_marker = |(index, point): (usize, &SweepPoint)| {
                    Some((
                        [get_x(point)?, point.get_metric(y_metric)?],
                        point.passed,
                        self.cheapest == Some(index),
                        point.format_flags(),
                    ))
                };
                ScatterPlot::new(
                    format!("{} against {x_label}", y_metric.label()),
                    self.points.iter().enumerate().filter_map(build_marker).collect(),
                    [format_x, &format_percent],
                )
            };
        let costs = [Metric::Area, Metric::Power, Metric::Latency, Metric::Energy, Metric::Efficiency]
            .iter()
            .filter(|&&cost| self.has_metric(cost));
        let costs = costs.map(|&cost| {
            build_plot(&cost.label().to_lowercase(), &|point| point.get_metric(cost), &|value| cost.format_value(value))
        });
        let keys = self.points.iter().take(1).flat_map(|point| point.settings.iter().enumerate());
        let format_integer = |value: f64| value.to_string();
        costs
            .chain(
                keys.map(|(axis, (key, _))| {
                    build_plot(key, &|point| Some(point.settings[axis].1 as f64), &format_integer)
                }),
            )
            .collect()
    }
}

impl Metric {
    fn extract_value(self, summary: &Summary) -> Option<f64> {
        let (result, chip) = (summary.verification.as_ref(), summary.chip.as_ref());
        match self {
            Self::Accuracy => result?.hardware_accuracy,
            Self::Agreement => Some(result?.agreement),
            Self::OutputError => Some(result?.output_error),
            Self::NoisyError => Some(summary.with_noise.as_ref()?.output_error),
            Self::Area => chip?.area_mm2,
            Self::Power => Some(chip?.heater_power_w),
            Self::Latency => Some(chip?.latency_s),
            Self::Energy => Some(chip?.energy_per_inference_j),
            Self::Efficiency => Some(summary.masks.as_ref()?.light.as_ref()?.efficiency),
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Accuracy => "Accuracy",
            Self::Agreement => "Agreement",
            Self::OutputError => "Output error",
            Self::NoisyError => "With noise",
            Self::Area => "Area",
            Self::Power => "Heater power",
            Self::Latency => "Latency",
            Self::Energy => "Energy",
            Self::Efficiency => "Efficiency",
        }
    }

    fn format_value(self, value: f64) -> String {
        match self {
            Self::Area => format!("{value:.1} mm²"),
            Self::Power => format!("{:.3}", Power::from_si(value)),
            Self::Latency => format!("{:.3}", Time::from_si(value)),
            Self::Energy => format!("{:.3}", Energy::from_si(value)),
            _ => format_percent(value),
        }
    }
}

fn serialize_as_map<S: Serializer>(
    pairs: &[(impl Serialize, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}
