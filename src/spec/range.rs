//! Range checks for keys and flags.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::base::error::{Error, Result};

/// Fails unless `value` is in `range`. The error is located at `key`.
pub(crate) fn check_range<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::new(format!("must be from {} to {}, not {value}", range.start(), range.end())).at(key))
}
