//! Deserializes YAML to typed values, with errors that name the file, the line and the key.

pub(crate) mod diagnostics;
mod nesting;

use std::cell::Cell;
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned, DeserializeSeed};
use serde_yaml::{Mapping, Value};

use super::{scalars, type_schema};
use crate::base::error::{Error, InFile, Result, bail, ensure};
use crate::base::text;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The maximum number of values in a document, after aliases are expanded.
const MAX_VALUE_COUNT: usize = 1 << 20;

/// A YAML mapping with its keys in lower case, and the files that it was merged from.
#[derive(Debug, Clone)]
pub(crate) struct YamlDocument {
    root: Mapping,
    /// The path and text of each file, in descending order of precedence.
    sources: Vec<(PathBuf, String)>,
}

impl YamlDocument {
    /// Reads and parses the file at `path`.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::parse(path, text::read_text_file(path, MAX_FILE_BYTES)?)
    }

    /// Parses `text`. `path` identifies it in errors.
    pub(crate) fn parse(path: &Path, text: String) -> Result<Self> {
        Ok(Self { root: parse_mapping(&text).in_file(path)?, sources: vec![(path.to_owned(), text)] })
    }

    /// Returns whether the top-level `key` exists.
    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.root.contains_key(key)
    }

    /// Returns whether there is a value at the nested path `keys`.
    pub(crate) fn has_key_path(&self, keys: &[&str]) -> bool {
        let Some((first, rest)) = keys.split_first() else { return false };
        self.root.get(first).and_then(|section| rest.iter().try_fold(section, |value, key| value.get(key))).is_some()
    }

    /// Removes a top-level key and returns its value.
    pub(crate) fn take_value<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.root.shift_remove(key).map(serde_yaml::from_value).transpose();
        value.map_err(|error| self.locate_error(Error::new(error).at(key)))
    }

    /// Prefixes the path at `keys`, if there is one, with `directory`, so that it stays valid after a merge.
    pub(crate) fn resolve_path(&mut self, keys: &[&str], directory: &Path) {
        let Some((first, rest)) = keys.split_first() else { return };
        let value =
            self.root.get_mut(first).and_then(|section| rest.iter().try_fold(section, |value, key| value.get_mut(key)));
        if let Some(Value::String(path)) = value {
            *path = directory.join(&path).to_string_lossy().into_owned();
        }
    }

    /// Merges this document over `base`: mappings merge key by key, and any other value replaces that of `base`.
    pub(crate) fn merge_over(mut self, mut base: Self) -> Self {
        merge_mappings(&mut base.root, self.root);
        self.sources.append(&mut base.sources);
        Self { root: base.root, sources: self.sources }
    }

    /// Deserializes the document as `T`. If that fails, coerces its scalars to the schema of `T` and retries.
    pub(crate) fn deserialize<T: DeserializeOwned + JsonSchema>(&self) -> Result<T> {
        let clone_root = || Value::Mapping(self.root.clone());
        // Generating a schema takes longer than reading a file, so it is done only after a failure.
        let retry_with_coercion = |_| {
            let mut root = clone_root();
            scalars::coerce_to_schema(&mut root, &[&type_schema::build_inline_schema::<T>()]);
            serde_path_to_error::deserialize(root)
        };
        serde_path_to_error::deserialize(clone_root()).or_else(retry_with_coercion).map_err(|error| {
            let (key_path, cause) = (error.path().to_string(), error.inner().to_string());
            let error = match cause.strip_prefix("unknown field ") {
                Some(names) => diagnostics::make_unknown_key_error(names),
                None => Error::new(diagnostics::rewrite_serde_message(&cause)),
            };
            self.locate_error(if key_path == "." { error } else { error.at(key_path) })
        })
    }

    /// Adds the file and line to an error that is located at a key path such as `heater.p_pi`.
    pub(crate) fn locate_error(&self, error: Error) -> Error {
        let key_path = error.diagnostic().place.clone().unwrap_or_default();
        let keys: Vec<&str> = key_path.split(['.', '[', ']']).filter(|key| !key.is_empty()).collect();
        let source_location = (1..=keys.len()).rev().find_map(|depth| {
            self.sources
                .iter()
                .find_map(|(path, text)| Some((path, visit_values(text, &keys[..depth]).err()?.location()?)))
        });
        match source_location {
            Some((path, location)) if error.diagnostic().file.is_none() => error.in_file(path).on_line(location.line()),
            _ => error.in_file(&self.sources[0].0),
        }
    }
}

/// Parses `text` as a mapping, with merge keys applied and all keys in lower case.
fn parse_mapping(text: &str) -> Result<Mapping> {
    let make_syntax_error = |error: serde_yaml::Error| match error.location() {
        Some(location) => {
            let error = Error::new(&error).on_line(location.line());
            diagnostics::find_syntax_hint(text, location.line()).into_iter().fold(error, Error::hint)
        }
        None => Error::new(error),
    };
    nesting::check_nesting(text)?;
    visit_values(text, &[]).map_err(make_syntax_error)?;
    let mut root: Value = serde_yaml::from_str(text).map_err(make_syntax_error)?;
    root.apply_merge().map_err(make_syntax_error)?;
    match lowercase_keys(root)? {
        Value::Mapping(root) => Ok(root),
        Value::Null => bail!("the file is empty"),
        _ => bail!("expected lines of the form `key: value`, with a plain space after the colon"),
    }
}

/// Recursively converts keys to lower case. Fails if two keys of a mapping become equal.
fn lowercase_keys(value: Value) -> Result<Value> {
    Ok(match value {
        Value::Sequence(items) => Value::Sequence(items.into_iter().map(lowercase_keys).collect::<Result<_>>()?),
        Value::Mapping(entries) => {
            let mut lowercase_mapping = Mapping::new();
            for (key, value) in entries {
                let key = key.as_str().map_or(key.clone(), |text| text.to_lowercase().into());
                ensure!(
                    !lowercase_mapping.contains_key(&key),
                    "the key `{}` is given twice",
                    key.as_str().unwrap_or_default()
                );
                lowercase_mapping.insert(key, lowercase_keys(value)?);
            }
            Value::Mapping(lowercase_mapping)
        }
        scalar => scalar,
    })
}

/// Recursively merges `overrides` into `base`.
fn merge_mappings(base: &mut Mapping, overrides: Mapping) {
    for (key, value) in overrides {
        match (base.get_mut(&key), value) {
            (Some(Value::Mapping(base_mapping)), Value::Mapping(value)) => merge_mappings(base_mapping, value),
            (_, value) => _ = base.insert(key, value),
        }
    }
}

/// Visits every value of `text`, and fails after [`MAX_VALUES`] values or on reaching the nested path `keys`.
/// The parser reports positions only in errors, so that failure is how a key's line is found.
fn visit_values(text: &str, keys: &[&str]) -> Result<(), serde_yaml::Error> {
    let target = if keys.is_empty() { SearchTarget::Nothing } else { SearchTarget::Descendant(keys) };
    KeySearch { target, visited_count: &Cell::new(0) }.deserialize(serde_yaml::Deserializer::from_str(text)).map(drop)
}

/// A serde visitor that counts values and searches for a key. It yields a string's text, or else an empty string.
#[derive(Clone, Copy)]
struct KeySearch<'a> {
    target: SearchTarget<'a>,
    visited_count: &'a Cell<usize>,
}

/// What a search is looking for in the current value.
#[derive(Clone, Copy)]
enum SearchTarget<'a> {
    Nothing,
    /// The key at this path below the current value.
    Descendant(&'a [&'a str]),
    /// The current value itself, if it is this key.
    Key(&'a str),
}

impl KeySearch<'_> {
    /// Returns the visitor for the entry or item `name` of the current value.
    fn into_child(self, name: &str) -> Self {
        let target = match self.target {
            SearchTarget::Descendant([first, rest @ ..]) if first.eq_ignore_ascii_case(name) => {
                SearchTarget::Descendant(rest)
            }
            _ => SearchTarget::Nothing,
        };
        Self { target, ..self }
    }
}

impl<'de> DeserializeSeed<'de> for KeySearch<'_> {
    type Value = String;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        self.visited_count.set(self.visited_count.get() + 1);
        if self.visited_count.get() > MAX_VALUE_COUNT {
            return Err(de::Error::custom(format!(
                "aliases expand to more than the limit of {MAX_VALUE_COUNT} values"
            )));
        }
        deserializer.deserialize_any(self)
    }
}

/// Defines visitor methods that accept and ignore a scalar.
macro_rules! ignore_scalars {
    ($($method:ident($($type:ty)?)),+) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<String, E> { Ok(String::new()) })+
    };
}

impl<'de> de::Visitor<'de> for KeySearch<'_> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value without a tag")
    }

    ignore_scalars!(visit_unit(), visit_none(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        // A long string counts as several values, since every alias to it makes a copy.
        self.visited_count.set(self.visited_count.get() + text.len() / 16);
        match self.target {
            SearchTarget::Key(key) if key.eq_ignore_ascii_case(text) => Err(E::custom("found")),
            _ => Ok(text.to_owned()),
        }
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<String, A::Error> {
        let mut index = 0;
        while items.next_element_seed(self.into_child(&index.to_string()))?.is_some() {
            index += 1;
        }
        Ok(String::new())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<String, A::Error> {
        let target = if let SearchTarget::Descendant([last]) = self.target {
            SearchTarget::Key(last)
        } else {
            SearchTarget::Nothing
        };
        while let Some(key) = entries.next_key_seed(Self { target, ..self })? {
            entries.next_value_seed(self.into_child(&key))?;
        }
        Ok(String::new())
    }
}
