//! Delay schedules, as the `schedule` command and the report show them.

use std::fmt;

use serde::Serialize;

use super::format_count;
use crate::base::units::Length;
use crate::ir::{PixelStream, Scan, Schedule, Window};
use crate::optics::delay::{PHASE_TOLERANCE, compute_linewidth_tolerance, compute_temperature_tolerance};
use crate::passes::schedule::DelayLineConstraints;
use crate::spec::ChipProcess;

/// The text form truncates a list after this many numbers.
const MAX_LISTED_ITEMS: usize = 24;

/// The schedule of the padded image streamed row by row, and the schedule that the compiler chooses for a chip.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ScheduleComparison {
    #[serde(flatten)]
    pub(crate) plain: ScheduleFigures,
    pub(crate) chosen: ScheduleFigures,
    pub(crate) reason: String,
}

/// The stream and the delays of one schedule.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct ScheduleFigures {
    pub(crate) scan: Scan,
    pub(crate) strips: usize,
    pub(crate) symbols: usize,
    pub(crate) delays: Vec<usize>,
    pub(crate) valid_times: Vec<usize>,
    pub(crate) total_delay: usize,
    /// Absent for an electronic buffer.
    pub(crate) line: Option<LineFigures>,
}

/// The figures of an optical delay line. The lists are in tap order.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct LineFigures {
    pub(crate) lengths_mm: Vec<f64>,
    pub(crate) splits: Vec<f64>,
    /// The loss of the weakest tap, in excess of an equal split of the input power.
    pub(crate) loss_db: f64,
    pub(crate) temperature_stability_k: f64,
    pub(crate) max_linewidth_hz: f64,
}

impl ScheduleComparison {
    /// `chosen` is the optical schedule, or the reason why an electronic buffer is required.
    pub(crate) fn new(
        window: Window,
        lines: Option<&DelayLineConstraints<'_>>,
        chosen_schedule: Result<Schedule, String>,
        process: &ChipProcess,
    ) -> Self {
        let stream = PixelStream::from_window(window);
        let plain = Schedule::new(stream, lines.map(|lines| lines.design_line(&stream)), String::new());
        let chosen_schedule = chosen_schedule.unwrap_or_else(|reason| Schedule { reason, line: None, ..plain.clone() });
        let [plain_figures, chosen_figures] =
            [&plain, &chosen_schedule].map(|schedule| ScheduleFigures::new(schedule, process));
        Self { plain: plain_figures, chosen: chosen_figures, reason: chosen_schedule.reason }
    }
}

impl ScheduleFigures {
    fn new(schedule: &Schedule, process: &ChipProcess) -> Self {
        Self {
            scan: schedule.stream.scan,
            strips: schedule.stream.strips,
            symbols: schedule.stream.symbol_count(),
            delays: schedule.delays.clone(),
            valid_times: schedule.valid_times.clone(),
            total_delay: schedule.total_delay(),
            line: LineFigures::new(schedule, process),
        }
    }
}

impl LineFigures {
    /// Returns `None` if `schedule` has no optical delay line.
    pub(crate) fn new(schedule: &Schedule, process: &ChipProcess) -> Option<Self> {
        let (line, period_count) = (schedule.line.as_ref()?, schedule.total_delay() as f64);
        Some(Self {
            lengths_mm: line.lengths.iter().map(|length| length.mm()).collect(),
            splits: line.splits.clone(),
            loss_db: line.excess_loss().si(),
            temperature_stability_k: compute_temperature_tolerance(
                line.length(),
                process.wavelength,
                process.waveguide.thermo_optic_coefficient,
            ),
            max_linewidth_hz: compute_linewidth_tolerance(line.period * period_count),
        })
    }

    /// Describes the temperature stability and the laser linewidth that the delay line requires.
    pub(crate) fn describe_requirements(&self) -> String {
        let (millikelvin, kilohertz) = (self.temperature_stability_k * 1e3, self.max_linewidth_hz / 1e3);
        format!(
            "to hold the taps' phases within {PHASE_TOLERANCE} rad: drift under {millikelvin:.2} mK between trims, \
             and a laser linewidth under {kilohertz:.0} kHz"
        )
    }
}

impl fmt::Display for LineFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = Length::from_si(self.lengths_mm.last().unwrap_or(&0.0) / 1e3);
        write!(f, "{length:.4} that loses {:.1} dB", self.loss_db)
    }
}

impl fmt::Display for ScheduleFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let strips = if self.strips == 1 { String::new() } else { format!(" in {} strips", self.strips) };
        writeln!(f, "  Stream        {} symbols, by {}{strips}", format_count(self.symbols), self.scan)?;
        writeln!(f, "  Delays        {}", format_list(self.delays.iter()))?;
        writeln!(f, "  Valid times   {}", format_list(self.valid_times.iter()))?;
        writeln!(f, "  Total delay   {} periods", format_count(self.total_delay))?;
        let Some(line) = &self.line else { return Ok(()) };
        writeln!(f, "  Line          {line}")?;
        writeln!(f, "  Tap ratios    {}", format_list(line.splits.iter().map(|split| format!("{:.0}%", 100.0 * split))))
    }
}

impl fmt::Display for ScheduleComparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Row by row, through one tapped chain\n{}\n", self.plain)?;
        let Some(line) = &self.chosen.line else {
            return writeln!(f, "On a chip: no optical line, since {}.", self.reason);
        };
        writeln!(f, "On a chip: an optical line, since {}.", self.reason)?;
        if self.chosen != self.plain {
            self.chosen.fmt(f)?;
        }
        writeln!(f, "  Needs         {}", line.describe_requirements())
    }
}

/// Joins `items` with spaces, truncated to `MAX_LISTED_ITEMS`.
fn format_list(items: impl ExactSizeIterator<Item = impl fmt::Display>) -> String {
    let truncation_note = if items.len() > MAX_LISTED_ITEMS {
        format!(" … ({} in all)", format_count(items.len()))
    } else {
        String::new()
    };
    items.take(MAX_LISTED_ITEMS).map(|item| item.to_string()).collect::<Vec<_>>().join(" ") + &truncation_note
}
