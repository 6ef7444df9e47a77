//! Keyword enums and other types that users write as text in files and flags.

/// Returns the candidate most similar to a mistyped `word`, by case-insensitive Jaro–Winkler similarity.
pub(crate) fn find_closest_match<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let compute_similarity = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    candidates.into_iter().max_by(|a, b| compute_similarity(a).total_cmp(&compute_similarity(b)))
}

/// Declares an enum whose variants print, serialise and parse as one keyword each. Parsing ignores letter case.
macro_rules! keywords {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $name { $($(#[$variant_meta])* $variant),+ }

        impl $name {
            /// Every variant, in the order of declaration.
            $vis const ALL: &[Self] = &[$(Self::$variant),+];

            /// Returns the keyword that users write for this variant.
            $vis fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                let variant = Self::ALL.iter().find(|value| value.word().eq_ignore_ascii_case(text.trim()));
                variant.copied().ok_or_else(|| {
                    $crate::Error::new(format!("`{text}` is not one of: {}", [$($word),+].join(", ")))
                })
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.word())
            }
        }

        $crate::base::keyword::serde_as_text!($name, "a word", $crate::base::keyword::build_enum_schema(&[$($word),+]));
    };
}

/// Implements serde for a type through its `Display` and `FromStr`. A bare number is also passed to `FromStr`, which
/// can then report what is missing, such as a unit.
macro_rules! serde_as_text {
    ($name:ty, $expecting:expr) => {
        $crate::base::keyword::serde_as_text!($name, $expecting, schemars::json_schema!({ "type": ["string", "number"] }));
    };
    ($name:ty, $expecting:expr, $schema:expr) => {
        $crate::base::keyword::described_by!($name, |_| $schema);

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                let text = deserializer.deserialize_any($crate::base::keyword::ScalarTextVisitor($expecting))?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Implements `JsonSchema` for a type with a custom deserialiser, from a function that builds the schema.
macro_rules! described_by {
    ($name:ty, $describe:expr) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn schema_id() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let build_schema: fn(&mut schemars::SchemaGenerator) -> schemars::Schema = $describe;
                build_schema(generator)
            }
        }
    };
}

pub(crate) use {described_by, keywords, serde_as_text};

/// Returns the schema that accepts one of `words`. It also accepts the integer form of a word such as `-1`, which YAML
/// parses as a number.
pub(crate) fn build_enum_schema(words: &[&str]) -> schemars::Schema {
    let numbers = words.iter().filter_map(|word| word.parse::<i64>().ok()).map(serde_json::Value::from);
    schemars::json_schema!({ "enum": Vec::from_iter(words.iter().map(|&word| word.into()).chain(numbers)) })
}

/// A serde visitor that converts a string or number to text. The field describes the expected value in errors.
pub(crate) struct ScalarTextVisitor(pub(crate) &'static str);

impl serde::de::Visitor<'_> for ScalarTextVisitor {
    type Value = String;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}
