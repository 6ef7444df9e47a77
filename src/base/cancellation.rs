//! Cooperative cancellation of a job without terminating the process. Long loops poll for it.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::error::{Result, ensure};

thread_local! {
    static THREAD_TOKEN: OnceCell<CancellationToken> = const { OnceCell::new() };
}

/// A shared flag that requests cancellation. It cannot be reset.
#[derive(Debug, Clone, Default)]
pub(crate) struct CancellationToken(Arc<AtomicBool>);

#[cfg(feature = "python")]
impl CancellationToken {
    /// Binds the calling thread to this token permanently. A thread pool calls this as each of its threads starts.
    pub(crate) fn bind_current_thread(&self) {
        THREAD_TOKEN.with(|cell| _ = cell.set(self.clone()));
    }

    /// Requests cancellation of all threads that are bound to this token.
    pub(crate) fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Returns an error if the calling thread's token has been cancelled.
pub(crate) fn check_cancellation() -> Result<()> {
    let is_cancelled = THREAD_TOKEN.with(|cell| cell.get().is_some_and(|token| token.0.load(Ordering::Relaxed)));
    ensure!(!is_cancelled, "interrupted");
    Ok(())
}
