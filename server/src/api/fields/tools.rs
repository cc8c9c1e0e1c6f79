//! Tools, as chat and Responses write them.

use std::cell::Cell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::embedded;
use crate::request::Error;
use crate::request::limits;
use tealight_prompt::{self as prompt, GRAMMAR_BYTES};

/// A namespace's name is repeated in each of its tools'.
const NAMESPACE_BYTES: usize = 256;

/// Chat nests a tool's fields under `function` or `custom`, and Responses puts them beside `type`.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct Tool {
    /// `function`, `custom`, or in Responses `namespace`.
    #[schema(examples("function"))]
    r#type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<Box<Definition>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    custom: Option<Box<Definition>>,
    name: Option<String>,
    description: Option<String>,
    /// A JSON schema, or its text.
    parameters: Option<Value>,
    strict: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<Box<InputFormat>>,
    /// What a namespace holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(no_recursion)]
    tools: Option<Vec<Tool>>,
    /// In `tool_choice`, where to look for `name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) namespace: Option<String>,
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[schema(as = ToolDefinition)]
struct Definition {
    name: String,
    description: Option<String>,
    /// A JSON schema, or its text.
    parameters: Option<Value>,
    strict: Option<bool>,
    format: Option<Box<InputFormat>>,
}

/// What a custom tool's input looks like. Chat nests the last two fields under `grammar`.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[schema(as = ToolInputFormat)]
struct InputFormat {
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(no_recursion)]
    grammar: Option<Box<InputFormat>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    syntax: Option<Syntax>,
    #[serde(skip_serializing_if = "Option::is_none")]
    definition: Option<String>,
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = GrammarSyntax)]
enum Syntax {
    /// Enforced.
    Regex,
    /// Only shown to the model.
    Lark,
}

/// A tool that can be called.
pub(super) struct Offer {
    pub namespace: Option<String>,
    /// Under its own name.
    pub tool: prompt::Tool,
    /// The namespace's description, which its tools share.
    about: Rc<Cell<Option<String>>>,
}

impl Offer {
    /// As the model knows it. The namespace's description goes with the first of its tools that is shown.
    pub fn show(self) -> prompt::Tool {
        let Self { namespace, tool, about } = self;
        let description = paragraphs(about.take(), tool.description);
        prompt::Tool { name: qualified(namespace.as_deref(), tool.name), description, ..tool }
    }
}

/// The name that the model knows a tool by. OpenAI allows no dot in a name, so none can clash with it.
pub fn qualified(namespace: Option<&str>, name: String) -> String {
    match namespace {
        None | Some("") => name,
        Some(namespace) => format!("{namespace}.{name}"),
    }
}

pub(super) fn offers(tools: Vec<Tool>) -> Result<Vec<Offer>, Error> {
    let members = tools.iter().flat_map(|tool| tool.tools.iter().flatten().chain([tool]));
    let schema_texts = members.filter_map(Tool::schema_text).map(str::len).sum();
    limits::check("tools", schema_texts, GRAMMAR_BYTES, "bytes of schemas in strings")?;
    let mut offers = Vec::new();
    for (index, tool) in tools.into_iter().enumerate() {
        let param = format!("tools[{index}]");
        if tool.is_namespace() {
            offers.extend(tool.members(&param)?);
        } else {
            offers.push(Offer { namespace: None, tool: tool.resolve(&param)?, about: Rc::default() });
        }
    }
    Ok(offers)
}

impl Tool {
    pub fn is_namespace(&self) -> bool {
        self.r#type.as_deref() == Some("namespace")
    }

    pub fn name(&self) -> Option<&str> {
        self.nested().map(|nested| nested.name.as_str()).or(self.name.as_deref())
    }

    /// The names of a namespace's tools.
    pub fn member_names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().flatten().filter_map(Self::name)
    }

    fn nested(&self) -> Option<&Definition> {
        self.function.as_deref().or(self.custom.as_deref())
    }

    fn schema_text(&self) -> Option<&str> {
        self.nested().map_or(&self.parameters, |nested| &nested.parameters).as_ref()?.as_str()
    }

    fn members(self, param: &str) -> Result<Vec<Offer>, Error> {
        let missing = |field| Error::missing(&format!("{param}.{field}"));
        let name = self.name.ok_or_else(|| missing("name"))?;
        limits::check(&format!("{param}.name"), name.len(), NAMESPACE_BYTES, "bytes")?;
        let about = self.description.filter(|text| !text.is_empty()).map(|text| format!("{name}: {text}"));
        let about = Rc::new(Cell::new(about));
        let offer = |(index, member): (usize, Self)| {
            let tool = member.resolve(&format!("{param}.tools[{index}]"))?;
            Ok(Offer { namespace: Some(name.clone()), tool, about: about.clone() })
        };
        self.tools.ok_or_else(|| missing("tools"))?.into_iter().enumerate().map(offer).collect()
    }

    pub(super) fn resolve(self, param: &str) -> Result<prompt::Tool, Error> {
        let Self { r#type, function, custom, name, description, parameters, strict, format, .. } = self;
        let is_custom = match r#type.as_deref() {
            None => custom.is_some(),
            Some("function") => false,
            Some("custom") => true,
            Some("allowed_tools") => {
                let message = "`allowed_tools` needs `tools`, and a `mode` of `auto` or `required`.";
                return Err(Error::invalid(param, message));
            }
            Some(other) => {
                let message =
                    format!("Tools of type `{other}` are not supported here: use `function` or `custom`.");
                return Err(Error::invalid(param, message));
            }
        };
        let flat = name.map(|name| Definition { name, description, parameters, strict, format });
        let nameless = || Error::invalid(param, format!("`{param}` names no tool."));
        let definition = function.or(custom).map(|nested| *nested).or(flat).ok_or_else(nameless)?;
        if is_custom { definition.custom(param) } else { definition.function(param) }
    }
}

impl Definition {
    fn function(self, param: &str) -> Result<prompt::Tool, Error> {
        let Self { name, description, parameters, strict, .. } = self;
        let parameters = parameters.map(|json| embedded::schema(param, json)).transpose()?;
        let kind = prompt::ToolKind::Function;
        Ok(prompt::Tool { name, kind, description, parameters, strict: strict == Some(true) })
    }

    fn custom(self, param: &str) -> Result<prompt::Tool, Error> {
        let Self { name, description, format, .. } = self;
        let Some(mut format) = format.filter(|format| format.r#type.as_deref() != Some("text")) else {
            return Ok(prompt::Tool::custom(name, description, None));
        };
        let format = format.grammar.take().unwrap_or(format);
        match format.syntax.zip(format.definition) {
            Some((Syntax::Regex, regex)) => Ok(prompt::Tool::custom(name, description, Some(&regex))),
            Some((Syntax::Lark, grammar)) => {
                let rule = format!("The input must follow this Lark grammar:\n{grammar}");
                Ok(prompt::Tool::custom(name, paragraphs(description, Some(rule)), None))
            }
            None => Err(Error::invalid(
                param,
                format!("The format of `{param}` needs a `syntax` and a `definition`."),
            )),
        }
    }
}

fn paragraphs(first: Option<String>, second: Option<String>) -> Option<String> {
    first.into_iter().chain(second).reduce(|first, second| format!("{first}\n\n{second}"))
}
