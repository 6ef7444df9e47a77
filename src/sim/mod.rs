//! Runs a design as its files describe it, and judges the result.

pub(crate) mod batches;
mod chance;
pub mod cost;
pub(crate) mod digital;
pub(crate) mod link_budget;
pub mod mesh;
pub(crate) mod optical;

pub mod reference;
pub mod trials;
pub(crate) mod variation;
pub mod verify;
