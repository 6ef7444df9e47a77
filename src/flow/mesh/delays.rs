//! Provides the scheduler with the delay lines that the process and the floorplan allow.

use super::process::load_chip_process;
use crate::base::error::{Result, ensure};
use crate::base::units::{Length, Loss, Time};
use crate::ir::{Window, count_elements};
use crate::layout;
use crate::optics::core::MAX_MODES;
use crate::optics::{Core, DelayLine};
use crate::passes::schedule::{DelayLayoutModel, DelayLineConstraints};
use crate::report::schedule::ScheduleComparison;
use crate::spec::design::Delay;
use crate::spec::{ChipProcess, DesignSpec};

/// The maximum number of pixels, including padding, in an image for the `schedule` command.
const MAX_PIXELS: usize = 1 << 24;

/// A process, and the core that its chips repeat.
pub(super) struct DelayLineFloorplan<'a> {
    pub(crate) process: &'a ChipProcess,
    pub(crate) core: &'a Core,
}

/// Returns the schedule of a single-channel convolution over `window`, without delay lines and on a chip of one core.
pub fn schedule_convolution(window: Window, spec: &DesignSpec) -> Result<ScheduleComparison> {
    spec.validate().and(window.verify())?;
    ensure!(
        count_elements(&window.padded_size()) <= MAX_PIXELS,
        "the padded image is past the limit of {MAX_PIXELS} pixels"
    );
    spec.mesh.check_delay_line_support()?;
    let (process, taps) = (load_chip_process(spec)?, window.tap_count());
    let floorplan = DelayLineFloorplan { process: &process, core: &Core::new(spec.mesh, taps.min(MAX_MODES))? };
    let lines = floorplan.build_line_constraints(spec).filter(|_| (2..=MAX_MODES).contains(&taps));
    let chosen_schedule = match &lines {
        Some(lines) => lines.choose_schedule(window, 1, |taps| DelayLine::build_parallel_lines(0, 1, taps).collect()),
        None => Err(format!("a line has 2 to {MAX_MODES} taps, not {taps}")),
    };
    Ok(ScheduleComparison::new(window, lines.as_ref(), chosen_schedule, &process))
}

impl DelayLineFloorplan<'_> {
    /// Returns the scheduler's constraints on optical delay lines, or `None` if `spec` selects electronic delays.
    pub(crate) fn build_line_constraints(&self, spec: &DesignSpec) -> Option<DelayLineConstraints<'_>> {
        (spec.delay != Delay::Electronic).then(|| DelayLineConstraints {
            is_required: spec.delay == Delay::Optical,
            period: Time::from_si(spec.system.symbol_rate.si().recip()),
            max_loss: spec.max_delay_loss(),
            layout_model: self,
        })
    }
}

impl DelayLayoutModel for DelayLineFloorplan<'_> {
    fn compute_lengths_and_losses(&self, delays: &[Time]) -> (Vec<Length>, Vec<Loss>) {
        let model = self.process.build_delay_model();
        let lengths = model.solve_tap_lengths(delays);
        let losses = model.compute_tap_losses(&lengths);
        (lengths, losses)
    }

    fn find_die_violation(&self, core_count: usize, lines: &[DelayLine]) -> Option<String> {
        layout::compute_required_size(self.core, core_count, lines, self.process)
            .err()
            .map(|violation| violation.message)
    }
}
