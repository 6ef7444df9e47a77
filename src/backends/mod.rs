//! Writers and readers for the files of a design directory.

pub(crate) mod checksum;
pub(crate) mod compiled_layout;
pub(crate) mod directory;
pub(crate) mod manifest;
pub mod mesh;
pub(crate) mod npy;
pub mod output;
pub(crate) mod picture;
mod provenance;
pub(crate) mod rows;
pub(crate) mod snapshot;
mod sources;
pub(crate) mod terminals;
