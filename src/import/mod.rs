//! Readers of external formats: models, data sets and arrays. The formats' own types stay inside this module.

pub(crate) mod array;

pub mod data;

pub mod onnx;
