//! Coerces scalars that YAML parses as an unintended type, such as `tile: "4"` or `name: 2024`.

use serde_json::Value as Schema;
use serde_yaml::Value;

use super::type_schema::flatten_alternatives;

/// Recursively converts each scalar of `value` to a type that `schemas` accept, if the conversion is unambiguous.
pub(crate) fn coerce_to_schema(value: &mut Value, schemas: &[&Schema]) {
    let alternatives: Vec<&Schema> = schemas.iter().flat_map(|schema| flatten_alternatives(schema)).collect();
    let accepts_type = |name: &str| {
        let is_listed =
            |types: &Schema| types.as_array().is_some_and(|types| types.iter().any(|type_name| type_name == name));
        alternatives.iter().any(|alternative| alternative["type"] == name || is_listed(&alternative["type"]))
    };
    match value {
        Value::Mapping(entries) => {
            for (key, value) in entries {
                let child_schemas =
                    alternatives.iter().filter_map(|alternative| alternative["properties"].get(key.as_str()?));
                coerce_to_schema(value, &Vec::from_iter(child_schemas));
            }
        }
        Value::Sequence(items) => {
            let child_schemas = Vec::from_iter(alternatives.iter().map(|alternative| &alternative["items"]));
            items.iter_mut().for_each(|item| coerce_to_schema(item, &child_schemas));
        }
        Value::String(_) if accepts_type("string") => (),
        Value::String(text) => match text.trim().to_lowercase().replace('−', "-").as_str() {
            "true" | "yes" | "on" if accepts_type("boolean") => *value = true.into(),
            "false" | "no" | "off" if accepts_type("boolean") => *value = false.into(),
            // The point in 1.000 may be a thousands separator.
            text if accepts_type("integer") && text.ends_with(".000") => (),
            text if accepts_type("integer") || accepts_type("number") => {
                let parse_float = || text.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::from);
                if let Some(number) = text.parse::<u64>().ok().map(Value::from).or_else(parse_float) {
                    *value = number;
                    coerce_to_schema(value, schemas);
                }
            }
            _ => (),
        },
        Value::Number(_) if accepts_type("number") => (),
        Value::Number(number) => match number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e15) {
            Some(integer) if accepts_type("integer") => *value = (integer as i64).into(),
            Some(_) if accepts_type("string") && !number.is_f64() => *value = number.to_string().into(),
            _ => (),
        },
        _ => (),
    }
}
