//! Diffractive networks, from trained masks to plates and their verification.
//!
//! The submodules are in pipeline order, and each imports only those listed before it. `simulation` and `checks`
//! evaluate the files that were read back, so they never import `passes`.

pub(crate) mod propagation;

pub(crate) mod import;

pub(crate) mod passes;

pub(crate) mod plates;

pub mod simulation;

pub(crate) mod checks;

pub(crate) mod training;
