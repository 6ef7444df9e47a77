//! Complete jobs, as the commands run them. All files are read and written here.
//!
//! A job is written once, against the traits `Target` (for a design file) and `CompiledHardware` (for a design
//! directory). `mesh` implements both for chips and `masks` for diffractive networks, and only `dispatch` chooses
//! between the two.

pub mod calibrate;
mod check;
mod compile;
mod design;
mod dispatch;
mod init;
mod inspect;
mod masks;
pub mod mesh;
pub mod monte_carlo;
mod open;
mod stored_hardware;
pub mod sweep;
mod target;
mod train;
mod training_run;

use std::num::NonZeroU16;

pub use self::check::{check_gdsii, check_input};
pub use self::compile::compile;
pub use self::design::Design;
pub use self::init::write_starter_file;
pub use self::inspect::inspect_design;
pub use self::mesh::{schedule_convolution, search_cell};
pub use self::train::train_design;
pub use self::training_run::{TrainingOptions, TrainingOutcome};

const MAX_THREAD_COUNT: usize = 1024;

/// Returns the builder of a job's thread pool: `thread_count` threads up to a limit, or by default one for each CPU.
pub(crate) fn configure_thread_pool(thread_count: Option<NonZeroU16>) -> rayon::ThreadPoolBuilder {
    let thread_count = thread_count.map_or(0, |count| usize::from(count.get()).min(MAX_THREAD_COUNT));
    rayon::ThreadPoolBuilder::new().num_threads(thread_count)
}
