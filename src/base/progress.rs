//! A process-wide registry of the tasks in progress.
//!
//! A long operation holds a [`ProgressTask`]. There are no callbacks and no output: a front end polls
//! [`get_current_status`].

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The active tasks, oldest first.
static ACTIVE_TASKS: Mutex<Vec<Arc<ProgressCounter>>> = Mutex::new(Vec::new());

/// A task that is reported as active until this value is dropped.
pub(crate) struct ProgressTask(Arc<ProgressCounter>);

/// A snapshot of a task's progress.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ProgressStatus {
    /// Distinguishes tasks that have the same label.
    pub(crate) id: usize,
    pub(crate) label: String,
    pub(crate) completed_count: usize,
    pub(crate) total_count: Option<usize>,
}

struct ProgressCounter {
    status: ProgressStatus,
    completed_count: AtomicUsize,
}

/// Returns the status of the outermost task that has a total count, or else of the innermost task.
pub(crate) fn get_current_status() -> Option<ProgressStatus> {
    select_status(&lock_active_tasks())
}

impl ProgressTask {
    /// Starts a task whose total count is unknown.
    pub(crate) fn new(label: impl Into<String>) -> Self {
        Self::register_task(label.into(), None)
    }

    /// Starts a task of `total_count` items. `label` names the items, such as "Samples".
    pub(crate) fn with_total(label: impl Into<String>, total_count: usize) -> Self {
        Self::register_task(label.into(), Some(total_count))
    }

    /// Adds `item_count` to the completed count.
    pub(crate) fn add_completed(&self, item_count: usize) {
        self.0.completed_count.fetch_add(item_count, Relaxed);
    }

    /// Sets the completed count.
    pub(crate) fn set_completed(&self, completed_count: usize) {
        self.0.completed_count.store(completed_count, Relaxed);
    }

    fn register_task(label: String, total_count: Option<usize>) -> Self {
        static NEXT_TASK_ID: AtomicUsize = AtomicUsize::new(0);
        let status = ProgressStatus { id: NEXT_TASK_ID.fetch_add(1, Relaxed), label, completed_count: 0, total_count };
        let counter = Arc::new(ProgressCounter { status, completed_count: AtomicUsize::new(0) });
        lock_active_tasks().push(Arc::clone(&counter));
        Self(counter)
    }
}

impl Drop for ProgressTask {
    fn drop(&mut self) {
        lock_active_tasks().retain(|counter| !Arc::ptr_eq(counter, &self.0));
    }
}

fn lock_active_tasks() -> MutexGuard<'static, Vec<Arc<ProgressCounter>>> {
    ACTIVE_TASKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the status of the first of `tasks` that has a total count, or else of the last.
fn select_status(tasks: &[Arc<ProgressCounter>]) -> Option<ProgressStatus> {
    let task = tasks.iter().find(|task| task.status.total_count.is_some()).or(tasks.last())?;
    Some(ProgressStatus { completed_count: task.completed_count.load(Relaxed), ..task.status.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outermost_counted_task_is_reported_until_dropped() {
        // Other tests register tasks concurrently, so this test selects its own by the `#` prefix.
        let list_test_tasks =
            || Vec::from_iter(lock_active_tasks().iter().filter(|task| task.status.label.starts_with('#')).cloned());
        let get_status = || select_status(&list_test_tasks()).map(|status| (status.label, status.completed_count));
        let (job, trials, tiles) =
            (ProgressTask::new("#job"), ProgressTask::with_total("#trials", 9), ProgressTask::with_total("#tiles", 5));
        trials.add_completed(2);
        trials.add_completed(1);
        assert_eq!(get_status(), Some(("#trials".into(), 3)));
        drop((trials, tiles));
        let pass = ProgressTask::new("#pass");
        assert_eq!(get_status(), Some(("#pass".into(), 0)));
        drop((job, pass));
        assert_eq!(get_status(), None);
    }
}
