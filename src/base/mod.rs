//! General-purpose code that every other module uses. It contains no photonics.

pub(crate) mod adam;
pub(crate) mod argmax;
pub(crate) mod atomic;
pub(crate) mod cancellation;
pub mod error;
pub(crate) mod json;
pub(crate) mod keyword;
pub(crate) mod progress;
pub(crate) mod random;
pub(crate) mod table;
pub(crate) mod temporary;
pub(crate) mod text;
pub mod units;
