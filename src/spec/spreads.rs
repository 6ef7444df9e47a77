//! Accesses a process's `variation` as named error sources that can be overridden or isolated.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::base::error::{Error, Result};

/// The standard deviations of a process's fabrication errors. The default value has no variation.
pub(crate) trait ProcessVariation: Serialize + DeserializeOwned + Default + PartialEq + Sync {
    /// Checks the range of each standard deviation. An error is located at the invalid key.
    fn validate(&self) -> Result<()>;

    /// Returns the serialized fields by name.
    fn to_fields(&self) -> Map<String, Value> {
        serde_json::to_value(self).ok().and_then(|value| value.as_object().cloned()).unwrap_or_default()
    }

    /// Returns a copy in which each `KEY=VALUE` of `overrides` replaces the process's value.
    fn with_overrides(&self, overrides: &[String]) -> Result<Self> {
        let mut fields = self.to_fields();
        for assignment in overrides {
            let make_error = |cause: String| Error::new(cause).at(format!("--vary {assignment}"));
            let (key, value) =
                assignment.split_once('=').ok_or_else(|| make_error("write it as KEY=VALUE".to_owned()))?;
            let (key, value) = (key.trim().to_lowercase().replace('-', "_"), value.trim());
            // Zero needs no unit.
            let number = value
                .parse::<f64>()
                .ok()
                .or_else(|| Some(value.strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0));
            let zero = Self::default().to_fields().remove(&key).filter(|_| number == Some(0.0));
            fields.insert(key, zero.unwrap_or_else(|| number.map_or(value.into(), Value::from)));
            from_fields::<Self>(fields.clone()).map_err(|error| make_error(error.to_string()))?;
        }
        from_fields(fields).and_then(|variation: Self| variation.validate().map(|()| variation))
    }

    /// Returns the name of each non-zero error source, with a variation that contains only that source.
    fn isolate_error_sources(&self) -> Result<Vec<(String, Self)>> {
        let isolate_source =
            |(key, value): (String, Value)| Ok((key.clone(), from_fields(Map::from_iter([(key, value)]))?));
        let sources: Vec<(String, Self)> = self.to_fields().into_iter().map(isolate_source).collect::<Result<_>>()?;
        Ok(sources.into_iter().filter(|(_, variation)| *variation != Self::default()).collect())
    }
}

fn from_fields<T: DeserializeOwned>(fields: Map<String, Value>) -> Result<T> {
    serde_json::from_value(fields.into()).map_err(Error::new)
}
