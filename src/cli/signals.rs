//! Removes temporary files before SIGINT, SIGTERM or SIGHUP terminates a command.

use std::sync::Once;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::base::temporary;

/// Installs the signal handlers once. The signal still terminates the process, so the parent sees the usual status.
pub(crate) fn install_handlers() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // A signal that the parent ignores stays ignored. If the mask is unknown, assume `nohup`, which ignores SIGHUP.
        let ignored_mask = read_ignored_mask().unwrap_or(1 << (SIGHUP - 1));
        let handled_signals =
            [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| ignored_mask & (1 << (signal - 1)) == 0);
        let Ok(mut signals) = Signals::new(handled_signals) else { return };
        std::thread::spawn(move || {
            if let Some(signal) = signals.forever().next() {
                let _section = temporary::remove_all();
                _ = emulate_default_handler(signal);
            }
        });
    });
}

/// Returns a mask in which bit `n − 1` is set if signal `n` is ignored, or `None` on systems without procfs.
fn read_ignored_mask() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}
