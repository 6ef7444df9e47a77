//! Design and process files.

pub(crate) mod chip;
pub mod data;
pub mod design;
pub mod diffractive;
pub(crate) mod grid;
pub(crate) mod limits;
pub(crate) mod mask_process;
pub mod network;
pub(crate) mod optical_setup;
pub(crate) mod process;
mod range;
pub(crate) mod readout;
mod scalars;
pub(crate) mod schema;
pub mod search;
mod shorthand;
pub mod signoff;
pub(crate) mod spreads;
pub(crate) mod system;
pub mod train;
mod type_schema;
pub(crate) mod yaml;

pub use chip::ChipProcess;
pub use design::DesignSpec;
pub(crate) use mask_process::MaskProcess;
pub(crate) use process::Process;
pub(crate) use range::check_range;
