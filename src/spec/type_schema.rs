//! Derives and inspects the JSON Schema of a type.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::Value;

/// Returns the schema of `T`, with all subschemas inlined instead of referenced.
pub(super) fn build_inline_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    SchemaGenerator::new(settings).into_root_schema_for::<T>().to_value()
}

/// Returns `schema` and, recursively, its `anyOf`, `oneOf` and `allOf` subschemas.
pub(super) fn flatten_alternatives(schema: &Value) -> Vec<&Value> {
    let alternatives = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    std::iter::once(schema).chain(alternatives.flat_map(flatten_alternatives)).collect()
}
