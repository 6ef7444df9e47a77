//! A hardware-aware compiler for optical neural networks.
//!
//! Data flows one way through the modules below, and each imports only those listed before it.

#![warn(missing_docs, unreachable_pub)]

pub mod base;

mod geometry;

pub mod optics;

pub mod spec;

pub mod ir;

pub mod import;

pub mod backends;

pub mod passes;

pub mod layout;

pub mod sim;

pub mod check;

pub mod calibrate;

pub mod train;

pub mod diffractive;

pub mod report;

pub mod flow;

pub mod cli;

#[cfg(feature = "python")]
mod python;

pub use base::error::{Error, Result};

/// Compiles the example in the manual.
#[cfg(doctest)]
#[doc = include_str!("../docs/architecture.md")]
struct ArchitecturePage;
