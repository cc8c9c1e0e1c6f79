//! The parts of a conversation that chat and Responses write alike: roles, content and tools.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::extract::missing_field;
use super::text_or_list::TextOrList;
use crate::error::ApiError;
use crate::prompt::{self, Chat};

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    /// The same as `system`.
    Developer,
    User,
    Assistant,
    Tool,
}

impl From<Role> for prompt::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::System | Role::Developer => Self::System,
            Role::User => Self::User,
            Role::Assistant => Self::Assistant,
            Role::Tool => Self::Tool,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, from = "TextOrList<ContentPart>")]
pub enum Content {
    Text(String),
    Parts(Vec<ContentPart>),
}

#[derive(Deserialize, ToSchema)]
pub struct ContentPart {
    /// Only parts that hold text are accepted.
    #[schema(examples("text"))]
    r#type: String,
    text: Option<String>,
    refusal: Option<String>,
    /// For `input_json`, which the model reads as JSON text.
    data: Option<Value>,
}

impl From<TextOrList<ContentPart>> for Content {
    fn from(field: TextOrList<ContentPart>) -> Self {
        match field {
            TextOrList::Text(text) => Self::Text(text),
            TextOrList::List(list) => Self::Parts(list),
        }
    }
}

impl Content {
    /// Parts are joined by newlines. `param` is where the content stands in the request.
    pub fn into_text(self, param: impl Fn() -> String) -> Result<String, ApiError> {
        let parts = match self {
            Self::Text(text) => return Ok(text),
            Self::Parts(parts) => parts,
        };
        let text = |(index, part): (usize, ContentPart)| {
            let param = || format!("{}[{index}]", param());
            match part.r#type.as_str() {
                "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" | "refusal" => {
                    part.text.or(part.refusal).ok_or_else(|| missing_field(&format!("{}.text", param())))
                }
                "input_json" => part
                    .data
                    .map(|data| data.to_string())
                    .ok_or_else(|| missing_field(&format!("{}.data", param()))),
                other => Err(ApiError::invalid(
                    param(),
                    format!("Content of type `{other}` is not supported: this server reads only text."),
                )),
            }
        };
        Ok(parts.into_iter().enumerate().map(text).collect::<Result<Vec<_>, _>>()?.join("\n"))
    }
}

/// Chat nests a function's fields under `function`, and Responses puts them beside `type`.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct Tool {
    /// Only `function` is accepted.
    #[schema(examples("function"))]
    r#type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<Function>,
    name: Option<String>,
    description: Option<String>,
    /// A JSON schema.
    parameters: Option<Value>,
    strict: Option<bool>,
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
struct Function {
    name: String,
    description: Option<String>,
    /// A JSON schema.
    parameters: Option<Value>,
    strict: Option<bool>,
}

impl Tool {
    fn resolve(self, param: &str) -> Result<prompt::Tool, ApiError> {
        if let Some(other) = self.r#type.filter(|kind| kind != "function") {
            let message = format!("Tools of type `{other}` are not supported: use `function`.");
            return Err(ApiError::invalid(param, message));
        }
        let Function { name, description, parameters, strict } = match (self.function, self.name) {
            (Some(function), _) => function,
            (None, Some(name)) => Function {
                name,
                description: self.description,
                parameters: self.parameters,
                strict: self.strict,
            },
            (None, None) => return Err(ApiError::invalid(param, format!("`{param}` names no function."))),
        };
        Ok(prompt::Tool { name, description, parameters, strict: strict == Some(true) })
    }
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(untagged, expecting = "expected `auto`, `none`, `required`, a function to call, or `allowed_tools`")]
pub enum ToolChoice {
    Mode(Mode),
    NestedAllowed { allowed_tools: AllowedTools },
    Allowed(AllowedTools),
    Named(Box<Tool>),
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ToolMode)]
pub enum Mode {
    Auto,
    None,
    Required,
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct AllowedTools {
    r#type: Option<String>,
    mode: Mode,
    tools: Vec<Tool>,
}

impl From<Mode> for prompt::ToolChoice {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Auto => Self::Auto,
            Mode::None => Self::None,
            Mode::Required => Self::Required,
        }
    }
}

/// A conversation that has its tools, and as yet no messages.
pub fn with_tools(
    tools: Option<Vec<Tool>>,
    choice: Option<ToolChoice>,
    parallel: Option<bool>,
) -> Result<Chat, ApiError> {
    let tools =
        tools.into_iter().flatten().enumerate().map(|(index, tool)| tool.resolve(&format!("tools[{index}]")));
    let mut tools = tools.collect::<Result<Vec<_>, _>>()?;
    let tool_choice = match choice.unwrap_or(ToolChoice::Mode(Mode::Auto)) {
        ToolChoice::Mode(mode) => mode.into(),
        ToolChoice::Named(tool) => prompt::ToolChoice::Named(tool.resolve("tool_choice")?.name),
        ToolChoice::Allowed(allowed) | ToolChoice::NestedAllowed { allowed_tools: allowed } => {
            let names = allowed.tools.into_iter().map(|tool| Ok(tool.resolve("tool_choice")?.name));
            let names = names.collect::<Result<std::collections::HashSet<_>, ApiError>>()?;
            tools.retain(|tool| names.contains(&tool.name));
            if tools.len() < names.len() {
                return Err(ApiError::invalid(
                    "tool_choice",
                    "`tool_choice` allows a tool that is not in `tools`.",
                ));
            }
            allowed.mode.into()
        }
    };
    Ok(Chat { tools, tool_choice, parallel_tool_calls: parallel, ..Chat::default() })
}

/// An effort of `none` turns a thinking model's thinking off, and any other turns it on.
pub fn template_kwargs(kwargs: Option<Map<String, Value>>, effort: Option<&str>) -> Map<String, Value> {
    let mut kwargs = kwargs.unwrap_or_default();
    if let Some(effort) = effort {
        kwargs.entry("enable_thinking").or_insert((effort != "none").into());
    }
    kwargs
}
