//! The progress bar, which is displayed only if standard error is a terminal.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::base::progress;
use crate::base::progress::ProgressStatus;

/// A command that finishes within this time displays no progress bar.
const PROGRESS_DISPLAY_DELAY: Duration = Duration::from_millis(300);
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

/// The progress bar. It is hidden unless standard error is a terminal, and empty until it is first drawn.
static PROGRESS_BAR: LazyLock<ProgressBar> = LazyLock::new(|| ProgressBar::no_length().with_style(parse_style("")));

/// Runs `task` and displays the progress that the library reports meanwhile.
pub(crate) fn run_with_progress_bar<T>(task: impl FnOnce() -> T) -> T {
    if PROGRESS_BAR.is_hidden() {
        return task();
    }
    let (sender, receiver) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let (mut timeout, mut displayed_id) = (PROGRESS_DISPLAY_DELAY, None);
            PROGRESS_BAR.reset();
            while receiver.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                draw_progress_bar(progress::get_current_status(), &mut displayed_id);
                timeout = REFRESH_INTERVAL;
            }
            PROGRESS_BAR.finish_and_clear();
            PROGRESS_BAR.set_style(parse_style(""));
        });
        // Dropping the sender when `task` returns stops the drawing thread.
        let _sender = sender;
        task()
    })
}

/// Writes a line to standard error, above the bar.
pub(crate) fn log_line(line: impl Display) {
    _ = suspend_progress_bar(|| writeln!(std::io::stderr().lock(), "{line}"));
}

/// Clears the progress bar from the terminal while `print` runs.
pub(crate) fn suspend_progress_bar<T>(print: impl FnOnce() -> T) -> T {
    PROGRESS_BAR.suspend(print)
}

/// Redraws the bar for `status`, and resets its style if the status ID differs from `displayed_id`.
fn draw_progress_bar(status: Option<ProgressStatus>, displayed_id: &mut Option<usize>) {
    let ProgressStatus { id, label, completed_count, total_count } = status.unwrap_or(ProgressStatus {
        id: usize::MAX,
        label: "Working".to_owned(),
        completed_count: 0,
        total_count: None,
    });
    PROGRESS_BAR.update(|state| {
        state.set_len(total_count.unwrap_or_default() as u64);
        state.set_pos(completed_count as u64);
    });
    if displayed_id.replace(id) != Some(id) {
        PROGRESS_BAR.set_style(parse_style(match total_count {
            Some(_) => "{spinner} {elapsed:>3} {msg} {wide_bar} {human_pos}/{human_len}, {eta} left",
            None => "{spinner} {elapsed:>3} {wide_msg}",
        }));
        PROGRESS_BAR.reset_eta();
        PROGRESS_BAR.set_message(label);
    }
}

fn parse_style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}
