//! The ways to ask for structured output: OpenAI's, and other servers'.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::checks::{Refused, refuse};
use super::embedded;
use crate::request::Error;
use tealight_prompt::Format;

/// A format, with the name of the field that asked for it.
pub type NamedFormat = (&'static str, Format);

/// Chat nests the schema under `json_schema`, and Responses puts it beside `type`.
#[derive(Clone, Default, Deserialize, Serialize, ToSchema)]
pub struct ResponseFormat {
    r#type: FormatType,
    #[serde(skip_serializing)]
    json_schema: Option<NestedSchema>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<Value>,
    /// Where TGI puts a schema or a regex.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
}

#[derive(Clone, Default, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FormatType {
    #[default]
    Text,
    #[serde(alias = "json")]
    JsonObject,
    JsonSchema,
    Regex,
}

/// The schema is always enforced, whatever `strict` says.
#[derive(Clone, Deserialize, ToSchema)]
struct NestedSchema {
    schema: Option<Value>,
}

impl ResponseFormat {
    pub fn resolve(self, param: &str) -> Result<Format, Error> {
        let missing = |field| Err(Error::missing(&format!("{param}.{field}")));
        let value = match (&self.r#type, self.value) {
            (FormatType::JsonSchema, Some(Value::Object(mut named))) if named.contains_key("schema") => {
                named.remove("schema")
            }
            (_, value) => value,
        };
        match (self.r#type, self.json_schema.and_then(|nested| nested.schema).or(self.schema).or(value)) {
            (FormatType::Text, _) => Ok(Format::Text),
            (FormatType::Regex, Some(Value::String(regex))) => Ok(Format::Regex(regex)),
            (FormatType::Regex, _) => missing("value"),
            (_, Some(json)) => schema(param, json),
            (FormatType::JsonSchema, None) if param == "response_format" => missing("json_schema.schema"),
            (FormatType::JsonSchema, None) => missing("schema"),
            (FormatType::JsonObject, None) => Ok(Format::JsonObject),
        }
    }
}

/// vLLM's form. Set one field.
#[derive(Deserialize, ToSchema)]
pub struct StructuredOutputs {
    choice: Option<Vec<String>>,
    regex: Option<String>,
    /// A JSON schema, or its text.
    json: Option<Value>,
    json_object: Option<bool>,
    #[schema(ignore, value_type = Value)]
    grammar: Refused,
    #[schema(ignore, value_type = Value)]
    structural_tag: Refused,
    #[schema(ignore, value_type = Value)]
    whitespace_pattern: Refused,
}

impl StructuredOutputs {
    pub fn resolve(self) -> Result<Format, Error> {
        let remedy = "use `json`, `regex` or `choice`";
        refuse("structured_outputs.grammar", self.grammar.is_some(), remedy)?;
        refuse("structured_outputs.structural_tag", self.structural_tag.is_some(), remedy)?;
        let spaces = self.whitespace_pattern.is_some();
        refuse("structured_outputs.whitespace_pattern", spaces, "a regex can fix an answer's spacing")?;
        let schema = self.json.map(|json| schema("structured_outputs.json", json)).transpose()?;
        let any_object = (self.json_object == Some(true)).then_some(Format::JsonObject);
        let format = at_most_one([
            ("structured_outputs.choice", self.choice.map(Format::Choice)),
            ("structured_outputs.regex", self.regex.map(Format::Regex)),
            ("structured_outputs.json", schema),
            ("structured_outputs.json_object", any_object),
        ])?;
        Ok(format.map_or(Format::Text, |(_, format)| format))
    }
}

/// The one format that constrains the answer. A client of many servers may give it under several names.
pub fn at_most_one(
    fields: impl IntoIterator<Item = (&'static str, Option<Format>)>,
) -> Result<Option<NamedFormat>, Error> {
    let set = fields.into_iter().filter_map(|(param, format)| Some((param, format?)));
    let mut set = set.filter(|(_, format)| *format != Format::Text);
    let Some((first, format)) = set.next() else { return Ok(None) };
    match set.find(|(_, other)| *other != format) {
        Some((second, _)) => {
            Err(Error::invalid(second, format!("`{first}` and `{second}` cannot be used together.")))
        }
        None => Ok(Some((first, format))),
    }
}

/// A route's own format, or else the one that a shared parameter gives.
pub fn own_or_shared(
    own: impl IntoIterator<Item = (&'static str, Option<ResponseFormat>)>,
    (shared_name, shared): NamedFormat,
) -> Result<Format, Error> {
    let mut fields = Vec::new();
    for (param, format) in own {
        fields.push((param, format.map(|format| format.resolve(param)).transpose()?));
    }
    fields.push((shared_name, Some(shared)));
    Ok(at_most_one(fields)?.map_or(Format::Text, |(_, format)| format))
}

pub fn schema(param: &str, json: Value) -> Result<Format, Error> {
    embedded::schema(param, json).map(Format::JsonSchema)
}

/// Ollama's `format`.
pub fn json_or_schema(format: Value) -> Result<Format, Error> {
    match format.as_str() {
        Some("") => Ok(Format::Text),
        Some("json") => Ok(Format::JsonObject),
        _ => schema("format", format),
    }
}
