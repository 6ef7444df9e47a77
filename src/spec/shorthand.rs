//! Keys that may be written in a short form.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::grid::Grid;

/// A single value, or a list of values.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it only lends its schema to fields that `deserialize_one_or_more` reads")]
pub(crate) enum OneOrMore<T> {
    One(T),
    More(Vec<T>),
}

/// Deserializes a single value or a list of values as a list.
pub(crate) fn deserialize_one_or_more<'de, D: Deserializer<'de>, T: de::DeserializeOwned>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let values = match serde_yaml::Value::deserialize(deserializer)? {
        serde_yaml::Value::Sequence(values) => values,
        value => vec![value],
    };
    values.into_iter().map(|value| serde_yaml::from_value(value).map_err(de::Error::custom)).collect()
}

/// Deserializes a mapping as `Ok`, or its short text form as `Err`. Unlike an untagged enum, this preserves the
/// mapping's error messages.
pub(crate) fn deserialize_text_or_mapping<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
    expecting: &'static str,
) -> Result<Result<T, String>, D::Error> {
    struct TextOrMappingVisitor<T>(&'static str, std::marker::PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for TextOrMappingVisitor<T> {
        type Value = Result<T, String>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(self.0)
        }

        fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
            Ok(Err(text.to_owned()))
        }

        fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
            T::deserialize(de::value::MapAccessDeserializer::new(map)).map(Ok)
        }
    }
    deserializer.deserialize_any(TextOrMappingVisitor(expecting, std::marker::PhantomData))
}

/// Deserializes a grid from one side length or from `[rows, columns]`.
pub(crate) fn deserialize_grid<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Grid>, D::Error> {
    match deserialize_one_or_more(deserializer)?[..] {
        [side] => Ok(Some([side, side].into())),
        [rows, columns] => Ok(Some(Grid { rows, columns })),
        _ => Err(de::Error::custom("expected a side, or [rows, columns]")),
    }
}
