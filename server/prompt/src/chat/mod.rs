//! A conversation, as every route hands it over.

pub(crate) mod calls;
pub(crate) mod kinds;
pub(crate) mod markup;
pub(crate) mod reasoning;
pub(crate) mod surrogates;

use std::borrow::Cow;
use std::time::Instant;

use serde_json::{Map, Value, json};

use self::reasoning::Reasoning;
use crate::Image;

const ENABLE_THINKING: &str = "enable_thinking";
/// The one argument of a custom tool.
const CUSTOM_INPUT: &str = "input";
/// How much JSON can grow when it is parsed, and how large a body's limits let it get.
const PARSED_BYTES_PER_BYTE: usize = 100;
const MAX_PARSED_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Default)]
pub struct Chat {
    pub messages: Vec<Message>,
    /// Each has a [mark](crate::ContentPiece::join) in a message's text.
    pub images: Vec<Image>,
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    /// Whether an answer may hold several calls. By default it may if the model was trained to make calls.
    pub parallel_tool_calls: Option<bool>,
    pub format: Format,
    /// Objects for a template that has a place for them. Any other template refuses them.
    pub documents: Vec<Value>,
    /// Extra variables for the chat template, such as `enable_thinking`.
    pub template_kwargs: Map<String, Value>,
    pub reasoning: Reasoning,
    pub ending: Ending,
    /// Preparing the prompt stops here, with [`PromptError::OutOfTime`](crate::PromptError::OutOfTime).
    pub deadline: Option<Instant>,
}

impl Chat {
    /// This opening as a whole request: with `question`, unless it already awaits an answer.
    pub(crate) fn asking(&self, question: &str) -> Self {
        let mut chat = self.clone();
        let is_asked = chat.messages.last().is_some_and(|last| matches!(last.role, Role::User | Role::Tool));
        if !is_asked && chat.ending == Ending::NewTurn {
            chat.messages.push(Message::new(Role::User, question));
        }
        chat
    }

    pub(crate) fn variables(&self) -> Cow<'_, Map<String, Value>> {
        let mut variables = Cow::Borrowed(&self.template_kwargs);
        if let Some(enabled) = self.reasoning.enabled {
            variables.to_mut().entry(ENABLE_THINKING).or_insert(enabled.into());
        }
        variables
    }

    /// Thinking that is turned off gets no tokens, since some templates have no switch for it.
    pub(crate) fn thinking_tokens(&self) -> usize {
        let own = self.template_kwargs.get(ENABLE_THINKING);
        let is_off = own.map_or(self.reasoning.enabled == Some(false), |enabled| enabled == false);
        if is_off { 0 } else { self.reasoning.budget.unwrap_or(Reasoning::UNLIMITED) }
    }

    /// The size of the texts that a prompt is sure to hold.
    pub fn text_bytes(&self) -> usize {
        let contents = self.messages.iter().map(|message| &message.content);
        let calls = self.messages.iter().flat_map(|message| &message.tool_calls).map(|call| &call.arguments);
        let offered = self.tools.iter().filter(|_| self.tool_choice != ToolChoice::None);
        let descriptions = offered.clone().flat_map(|tool| &tool.description);
        let schemas = offered.flat_map(|tool| &tool.parameters).map(|schema| schema.to_string().len());
        let documents = self.documents.iter().filter_map(|document| document["text"].as_str()).map(str::len);
        contents.chain(calls).chain(descriptions).map(String::len).chain(schemas).chain(documents).sum()
    }

    /// A bound on the memory in which the arguments of earlier calls are parsed for the template.
    pub fn rendering_bytes(&self) -> usize {
        let calls = self.messages.iter().flat_map(|message| &message.tool_calls);
        let arguments: usize = calls.map(|call| call.arguments.len()).sum();
        (arguments * PARSED_BYTES_PER_BYTE).min(MAX_PARSED_BYTES)
    }
}

/// Where the prompt stops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// At the start of a new assistant turn.
    #[default]
    NewTurn,
    /// After the last message has ended.
    Closed,
    /// Inside the last message, which the model then continues.
    Continue,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub role: Role,
    pub content: String,
    pub name: Option<String>,
    pub reasoning: Option<String>,
    pub tool_calls: Vec<ToolCall>,
    pub tool_call_id: Option<String>,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), ..Self::default() }
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.content.trim_start().is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    #[default]
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON text.
    pub arguments: String,
}

impl ToolCall {
    /// A call to a tool from [`Tool::custom`].
    pub fn custom(id: String, name: String, input: &str) -> Self {
        Self { id, name, arguments: json!({CUSTOM_INPUT: input}).to_string() }
    }

    pub(crate) fn probe() -> Self {
        Self { id: "call00001".into(), name: "probe_call".into(), arguments: "{}".into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tool {
    pub name: String,
    pub kind: ToolKind,
    pub description: Option<String>,
    /// A JSON Schema. Without one, the tool takes no arguments.
    pub parameters: Option<Value>,
    /// The request fails if `parameters` cannot be enforced.
    pub strict: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ToolKind {
    #[default]
    Function,
    /// Takes free text.
    Custom,
}

impl Tool {
    /// Models know only functions, so they see one with a single string, which the reply parser unwraps.
    /// All of the string must match `regex`.
    pub fn custom(name: String, description: Option<String>, regex: Option<&str>) -> Self {
        let mut input = json!({"type": "string"});
        if let Some(regex) = regex {
            input["pattern"] = format!("^(?:{regex})$").into();
        }
        let parameters = json!({
            "type": "object", "properties": {CUSTOM_INPUT: input},
            "required": [CUSTOM_INPUT], "additionalProperties": false,
        });
        Self { name, kind: ToolKind::Custom, description, parameters: Some(parameters), strict: true }
    }

    pub(crate) fn probe() -> Self {
        let parameters = Some(json!({"type": "object", "properties": {}}));
        Self {
            name: "probe_tool".into(),
            description: Some("A probe.".into()),
            parameters,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
}

/// The shape that an answer's content must have.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Format {
    #[default]
    Text,
    JsonObject,
    JsonSchema(Value),
    Choice(Vec<String>),
    Regex(String),
}
