//! The timing part of a mesh design's report: one inference as a chart, and each convolution's stream and taps.

use askama::Template;

use super::format_count;
use super::schedule::LineFigures;
use crate::backends::mesh::MeshDesign;
use crate::base::units::Time;
use crate::ir::timeline::StepTiming;
use crate::ir::{OpticalLayer, Schedule};

/// The diagram of a stream shows at most this many periods and taps.
const MAX_DIAGRAM_PERIODS: usize = 44;
const MAX_DIAGRAM_TAPS: usize = 16;

/// The sections of the report on timing and delays.
#[derive(Template)]
#[template(path = "timing.html")]
pub(crate) struct TimingSection<'a> {
    latency: String,
    bars: Vec<TimingBar>,
    convolutions: Vec<ConvolutionRow<'a>>,
    diagram: Option<TapDiagram<'a>>,
}

/// One step's bar in the timing chart. `start`, `length` and `reprogramming` are percentages of the latency.
struct TimingBar {
    step: String,
    start: f64,
    length: f64,
    reprogramming: f64,
    end_time: String,
    note: String,
}

struct ConvolutionRow<'a> {
    name: &'a str,
    schedule: &'a Schedule,
    line: Option<LineFigures>,
}

/// The pixel at each tap, period by period, around a layer's first outputs.
struct TapDiagram<'a> {
    name: &'a str,
    /// Each period's index, and whether an output is sampled in it.
    periods: Vec<(usize, bool)>,
    has_more_taps: bool,
    /// Each tap's delay, and the label of its pixel in each period.
    taps: Vec<(usize, Vec<String>)>,
}

impl<'a> TimingSection<'a> {
    pub(crate) fn new(design: &MeshDesign, layers: &[OpticalLayer<'a>]) -> Self {
        let (spans, rate) = (design.compute_timeline(layers), design.hardware.system.symbol_rate);
        let latency = spans.iter().map(|span| span.last).fold(f64::MIN_POSITIVE, f64::max);
        let format_time = |periods: f64| format!("{:.3}", Time::from_si(periods / rate.si()));
        let build_bar = |span: StepTiming| {
            let largest_buffer =
                span.balance.iter().filter(|buffer| buffer.words > 0).max_by_key(|buffer| buffer.words);
            let note = match (largest_buffer, span.rate) {
                (Some(buffer), _) => {
                    format!("a branch waits {} in {} words", format_time(buffer.periods), format_count(buffer.words))
                }
                (_, Some(rate)) => format!("{rate:.2} pixels a period"),
                _ => String::new(),
            };
            let [start, length, reprogramming] =
                [span.start, span.last - span.start, span.reprogramming].map(|periods| 100.0 * periods / latency);
            TimingBar { step: span.step, start, length, reprogramming, end_time: format_time(span.last), note }
        };
        let build_convolution = |layer: &OpticalLayer<'a>| {
            let schedule = layer.schedule.filter(|schedule| schedule.delays.len() > 1)?;
            Some(ConvolutionRow {
                name: layer.name,
                schedule,
                line: LineFigures::new(schedule, &design.hardware.process),
            })
        };
        let convolutions: Vec<_> = layers.iter().filter_map(build_convolution).collect();
        let diagram = convolutions.iter().min_by_key(|layer| layer.line.is_none()).map(TapDiagram::new);
        Self { latency: format_time(latency), bars: spans.into_iter().map(build_bar).collect(), convolutions, diagram }
    }
}

impl<'a> TapDiagram<'a> {
    fn new(&ConvolutionRow { name, schedule, .. }: &ConvolutionRow<'a>) -> Self {
        let first_period = schedule.total_delay().saturating_sub(MAX_DIAGRAM_PERIODS / 4);
        let periods = first_period..(first_period + MAX_DIAGRAM_PERIODS).min(schedule.stream.symbol_count());
        let pixels: Vec<_> = schedule.stream.iter_pixels().take(periods.end).collect();
        let format_pixel =
            |time: usize, delay: usize| match time.checked_sub(delay).map(|input_time| pixels[input_time]) {
                None => String::new(),
                Some(None) => "·".to_owned(),
                Some(Some(pixel)) => pixel.to_string(),
            };
        let build_tap = |&delay: &usize| (delay, periods.clone().map(|time| format_pixel(time, delay)).collect());
        let chain = schedule.stream.sort_taps_by_delay().into_iter().take(MAX_DIAGRAM_TAPS);
        Self {
            name,
            has_more_taps: schedule.delays.len() > MAX_DIAGRAM_TAPS,
            taps: chain.map(|tap_index| build_tap(&schedule.delays[tap_index])).collect(),
            periods: periods.map(|time| (time, schedule.valid_times.contains(&time))).collect(),
        }
    }
}
