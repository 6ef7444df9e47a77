//! JSON Schemas of design and process files, derived from the types that read them.
//!
//! They describe the canonical spelling, with keys and keywords in lower case. The parsers accept more.

use serde_json::{Value, json};

use super::type_schema::build_inline_schema;
use super::{ChipProcess, DesignSpec, MaskProcess};

const SCHEMA_DRAFT_URI: &str = "http://json-schema.org/draft-07/schema#";

/// Returns the schema of a design file.
pub(crate) fn build_design_schema() -> Value {
    add_root_metadata(build_inline_schema::<DesignSpec>(), "Phasewright design file")
}

/// Returns the schema of a process file. A file that extends another process may omit any key.
pub(crate) fn build_process_schema() -> Value {
    let complete = [build_inline_schema::<ChipProcess>(), build_inline_schema::<MaskProcess>()];
    let partial = complete.clone().map(|mut schema| {
        remove_required_keys(&mut schema);
        schema["properties"]["extends"] =
            json!({ "type": "string", "description": "A built-in process or a process file, which this one changes." });
        schema
    });
    let schema =
        json!({ "if": { "required": ["extends"] }, "then": { "anyOf": partial }, "else": { "anyOf": complete } });
    add_root_metadata(schema, "Phasewright process file")
}

/// Sets the `$schema` and `title` of a root schema.
fn add_root_metadata(mut schema: Value, title: &str) -> Value {
    schema["$schema"] = SCHEMA_DRAFT_URI.into();
    schema["title"] = title.into();
    schema
}

/// Makes every key optional, since mappings merge key by key. A list replaces another, so its items stay complete.
fn remove_required_keys(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("required");
    for (key, child) in schema {
        match (key.as_str(), child) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(remove_required_keys),
            ("anyOf" | "allOf", Value::Array(alternatives)) => alternatives.iter_mut().for_each(remove_required_keys),
            _ => (),
        }
    }
}
