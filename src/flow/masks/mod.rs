//! The jobs for diffractive networks.

mod build;
mod compiled;
mod target;
mod train;
mod trials;

pub(super) use self::compiled::read_plates;
pub(super) use self::target::DiffractiveTarget;
