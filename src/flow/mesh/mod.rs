//! The jobs for MZI chips.

mod build;
mod cell_costs;
mod classes;
mod codes;
mod compiled;
mod delays;
mod die_power;
mod noise_closure;
mod precision;
mod process;
mod search;
mod signoff;
mod target;
mod train;
mod trials;
mod verification;

pub use self::build::lower_to_codes;
pub(super) use self::build::resolve_sample_shape;
pub(super) use self::compiled::read_chip;
pub use self::delays::schedule_convolution;
pub(super) use self::process::DEFAULT_FAB;
pub use self::process::load_chip_process;
pub use self::search::search_cell;
pub(super) use self::target::ChipTarget;
