//! The identifier of a GDSII layer.

use std::fmt;
use std::str::FromStr;

use crate::base::error::{Error, Result};
use crate::base::keyword::serde_as_text;

/// A layer number and a datatype, written as `11/0`. Both are non-negative.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GdsLayer {
    pub(crate) number: i16,
    pub(crate) datatype: i16,
}

impl FromStr for GdsLayer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, datatype) = text.split_once('/').unwrap_or((text, "0"));
        match [number, datatype].map(|part| part.trim().parse()) {
            [Ok(number @ 0..), Ok(datatype @ 0..)] => Ok(Self { number, datatype }),
            _ => Err(Error::new(format!("`{text}` is not a layer: write it as 11/0, each part from 0 to 32767"))),
        }
    }
}

impl fmt::Display for GdsLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.datatype)
    }
}

serde_as_text!(GdsLayer, "a layer such as 11/0");
