//! A Responses input, and its items as a conversation.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::api::fields::conversation::{Content, Role};
use crate::api::fields::embedded;
use crate::api::fields::text_or_list::TextOrList;
use crate::api::fields::tools::{self, Tool};
use crate::request::Error;
use crate::request::limits;
use tealight_prompt::{self as prompt, Image, Message, ToolCall};

pub const STATELESS: &str = "this server keeps no state, so send the earlier items themselves in `input`";

#[derive(Deserialize, ToSchema)]
#[serde(untagged, from = "TextOrList<InputItem>")]
#[schema(as = ResponseInput)]
pub enum Input {
    Text(String),
    Items(Vec<InputItem>),
}

#[derive(Deserialize, ToSchema)]
pub struct InputItem {
    /// `message` (the default), `function_call`, `custom_tool_call`, the `_output` of either, `reasoning`
    /// or `additional_tools`.
    #[schema(examples("message"))]
    r#type: Option<String>,
    id: Option<String>,
    role: Option<Role>,
    content: Option<Content>,
    call_id: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    arguments: Option<String>,
    /// What a `custom_tool_call` has in place of `arguments`.
    input: Option<String>,
    output: Option<Content>,
    /// For `additional_tools`.
    tools: Option<Vec<Tool>>,
}

impl From<TextOrList<InputItem>> for Input {
    fn from(field: TextOrList<InputItem>) -> Self {
        match field {
            TextOrList::Text(text) => Self::Text(text),
            TextOrList::List(list) => Self::Items(list),
        }
    }
}

impl Input {
    /// The tools that items add to the request's own.
    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        let items = match self {
            Self::Text(_) => &[][..],
            Self::Items(items) => items,
        };
        items
            .iter()
            .filter(|item| item.kind() == "additional_tools")
            .flat_map(|item| item.tools.iter().flatten())
    }

    pub fn into_messages(self, images: &mut Vec<Image>) -> Result<Vec<Message>, Error> {
        let items = match self {
            Self::Text(text) => return Ok(vec![Message::new(prompt::Role::User, text)]),
            Self::Items(items) => items,
        };
        limits::check("input", items.len(), limits::MESSAGES, "items")?;
        let mut messages = Vec::new();
        for (index, item) in items.into_iter().enumerate() {
            item.append(index, &mut messages, images)?;
        }
        embedded::check_arguments("input", &messages)?;
        Ok(messages)
    }
}

impl InputItem {
    /// The reasoning, text and calls of one turn come as separate items, and join into one message.
    fn append(self, index: usize, messages: &mut Vec<Message>, images: &mut Vec<Image>) -> Result<(), Error> {
        let param = |field: &str| format!("input[{index}].{field}");
        let missing = |field| Error::missing(&param(field));
        let mut text = |content: Option<Content>, field| {
            content.ok_or_else(|| missing(field))?.read(|| param(field), images)
        };
        match self.kind() {
            "message" => {
                let role = self.role.ok_or_else(|| missing("role"))?;
                let content = text(self.content, "content")?;
                match role {
                    Role::Assistant => {
                        assistant_turn(messages, |turn| turn.content.is_empty()).content = content
                    }
                    role => messages.push(Message::new(role.into(), content)),
                }
            }
            "function_call" | "custom_tool_call" => {
                let is_custom = self.kind() == "custom_tool_call";
                let id = self.call_id.ok_or_else(|| missing("call_id"))?;
                let name =
                    tools::qualified(self.namespace.as_deref(), self.name.ok_or_else(|| missing("name"))?);
                let call = match (self.arguments, self.input) {
                    (Some(arguments), _) => ToolCall { id, name, arguments },
                    (None, Some(input)) => ToolCall::custom(id, name, &input),
                    (None, None) => return Err(missing(if is_custom { "input" } else { "arguments" })),
                };
                assistant_turn(messages, |_| true).tool_calls.push(call);
            }
            "function_call_output" | "custom_tool_call_output" => {
                // An output that names its tool need not answer a call.
                if self.call_id.is_none() && self.name.is_none() {
                    return Err(missing("call_id"));
                }
                let output = Message::new(prompt::Role::Tool, text(self.output, "output")?);
                messages.push(Message { tool_call_id: self.call_id, ..output });
            }
            // Another server's reasoning may be only a summary or a cipher, which this model cannot use.
            "reasoning" if self.content.is_none() => {}
            "reasoning" => {
                let reasoning = Some(text(self.content, "content")?);
                messages.push(Message { reasoning, ..Message::new(prompt::Role::Assistant, "") });
            }
            "additional_tools" => {}
            other => return Err(unsupported(index, other)),
        }
        Ok(())
    }

    fn kind(&self) -> &str {
        let is_reference = self.id.is_some() && self.role.is_none();
        self.r#type.as_deref().unwrap_or(if is_reference { "item_reference" } else { "message" })
    }
}

fn unsupported(index: usize, kind: &str) -> Error {
    if kind == "item_reference" {
        let message = format!("`{kind}` is not supported: {STATELESS}. In the AI SDK, set `store: false`.");
        Error::invalid(format!("input[{index}]"), message)
    } else {
        Error::invalid(format!("input[{index}].type"), format!("Items of type `{kind}` are not supported."))
    }
}

/// The last message if it is the assistant's and `has_room`, or else a new one.
fn assistant_turn(messages: &mut Vec<Message>, has_room: impl Fn(&Message) -> bool) -> &mut Message {
    if !messages.last().is_some_and(|last| matches!(last.role, prompt::Role::Assistant) && has_room(last)) {
        messages.push(Message::new(prompt::Role::Assistant, ""));
    }
    messages.last_mut().expect("a message was there or was just added")
}
