//! JSON's types, and which of them a tool's argument may have.

use serde_json::Value;

/// A set of JSON's types, with numbers in two.
pub(crate) type Kinds = u8;
pub(crate) const NULL: Kinds = 1;
pub(crate) const BOOLEAN: Kinds = 2;
pub(crate) const INTEGER: Kinds = 4;
pub(crate) const FRACTION: Kinds = 8;
pub(crate) const STRING: Kinds = 16;
pub(crate) const ARRAY: Kinds = 32;
pub(crate) const OBJECT: Kinds = 64;
pub(crate) const NUMBER: Kinds = INTEGER | FRACTION;
pub(crate) const ANY_KIND: Kinds = 127;

#[rustfmt::skip]
const TYPES: [(&str, Kinds); 7] = [
    ("null", NULL), ("boolean", BOOLEAN), ("integer", INTEGER), ("number", NUMBER), ("string", STRING),
    ("array", ARRAY), ("object", OBJECT),
];
/// How many subschemas are looked at for one argument, which also ends a circle of references.
const MOST_VISITS: usize = 256;

pub(crate) fn kind_of(value: &Value) -> Kinds {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOLEAN,
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() != 0.0) => FRACTION,
        Value::Number(_) => INTEGER,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
    }
}

pub(crate) fn kinds_of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Kinds {
    values.into_iter().fold(0, |all, value| all | kind_of(value))
}

/// What a schema's `type` names.
pub(crate) fn named(names: &Value) -> Option<Kinds> {
    match names {
        Value::Array(names) => names.iter().try_fold(0, |all, name| Some(all | named(name)?)),
        name => Some(TYPES.iter().find(|(known, _)| name == known)?.1),
    }
}

/// The types that an argument may have, and perhaps more. Where values are written bare, the grammar and the parser
/// both go by this, so that a string is never read as something else.
pub(crate) fn of_argument(parameters: &Value, key: &str) -> Kinds {
    let kinds = Search { root: parameters, visits: 0 }.kinds(parameters, Some(key));
    if kinds & NUMBER == 0 { kinds } else { kinds | NUMBER }
}

struct Search<'a> {
    root: &'a Value,
    visits: usize,
}

impl Search<'_> {
    /// Of the schema's values, or of their member `key`.
    fn kinds(&mut self, schema: &Value, key: Option<&str>) -> Kinds {
        self.visits += 1;
        if self.visits > MOST_VISITS {
            return ANY_KIND;
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            return target.map_or(ANY_KIND, |target| self.kinds(target, key));
        }
        let mut kinds = match key {
            Some(key) => {
                self.kinds(&schema["properties"][key], None)
                    & schema["const"].get(key).map_or(ANY_KIND, kind_of)
            }
            None => stated(schema),
        };
        for part in schema["allOf"].as_array().into_iter().flatten() {
            kinds &= self.kinds(part, key);
        }
        for options in ["anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()) {
            kinds &= options.iter().fold(0, |all, option| all | self.kinds(option, key));
        }
        kinds
    }
}

fn stated(schema: &Value) -> Kinds {
    named(&schema["type"]).unwrap_or(ANY_KIND)
        & schema["enum"].as_array().map_or(ANY_KIND, kinds_of)
        & schema.get("const").map_or(ANY_KIND, kind_of)
}
