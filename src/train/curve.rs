//! The learning curve, as a plot and as a table.

use std::io::Write;
use std::path::Path;

use askama::Template;

use super::CurvePoint;
use crate::backends::output::{self, OutputKind};
use crate::base::error::{Error, Result};

/// The width and height of each panel's plot area.
const PLOT_SIZE: [f64; 2] = [340.0, 220.0];

#[derive(Template)]
#[template(path = "curve.svg", escape = "html")]
struct CurvePlot {
    panels: [CurvePanel; 2],
}

struct CurvePanel {
    title: &'static str,
    /// The `points` attribute of the SVG polyline.
    line: String,
    /// The position and label of each tick, for the x axis and the y axis.
    ticks: [Vec<(f64, String)>; 2],
}

/// Writes an SVG plot of the training loss and the validation accuracy against the epoch.
pub(crate) fn write_plot(path: &Path, curve: &[CurvePoint]) -> Result<()> {
    let build_panel = |title, get_value: fn(&CurvePoint) -> f64| {
        let (scale_x, x_ticks) = build_axis(curve.iter().map(|point| point.epoch).chain([0.0]), [0.0, PLOT_SIZE[0]]);
        let (scale_y, y_ticks) = build_axis(curve.iter().map(get_value), [PLOT_SIZE[1], 0.0]);
        let line = curve
            .iter()
            .map(|point| format!("{:.1},{:.1} ", scale_x(point.epoch), scale_y(get_value(point))))
            .collect();
        CurvePanel { title, line, ticks: [x_ticks, y_ticks] }
    };
    let panels = [
        build_panel("Training loss", |point| point.loss),
        build_panel("Validation accuracy, %", |point| 100.0 * point.validation_accuracy),
    ];
    output::write_file(path, OutputKind::LearningCurve, |writer| {
        Ok(writeln!(writer, "{}", CurvePlot { panels }.render().map_err(Error::new)?)?)
    })
}

/// Writes the curve as CSV, with one row per point.
pub(crate) fn write_table(path: &Path, curve: &[CurvePoint]) -> Result<()> {
    output::write_file(path, OutputKind::LearningCurve, |writer| {
        writeln!(writer, "step,epoch,loss,validation_accuracy")?;
        let mut points = curve.iter();
        Ok(points.try_for_each(|point| {
            writeln!(writer, "{},{:.3},{:.5},{:.5}", point.step, point.epoch, point.loss, point.validation_accuracy)
        })?)
    })
}

/// Returns a function that maps values to positions from `start` to `end`, and the ticks of that axis.
/// The axis covers `values`, and ends at round numbers.
fn build_axis(values: impl Iterator<Item = f64>, [start, end]: [f64; 2]) -> (impl Fn(f64) -> f64, Vec<(f64, String)>) {
    let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let min_step = ((high - low) / 6.0).max(1e-3);
    let decade = 10f64.powf(min_step.log10().floor());
    let step = decade * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * decade >= min_step).unwrap_or(10.0);
    let first_tick = (low / step).floor();
    let interval_count = ((high / step).ceil() - first_tick).max(1.0);
    let compute_position = move |value: f64| start + (end - start) * (value / step - first_tick) / interval_count;
    let decimal_count = -step.log10().floor() as usize;
    let ticks = (0..=interval_count as usize).map(|tick| (first_tick + tick as f64) * step);
    (
        compute_position,
        ticks.map(|value| (compute_position(value).round(), format!("{value:.decimal_count$}"))).collect(),
    )
}
