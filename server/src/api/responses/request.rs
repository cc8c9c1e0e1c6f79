//! A Responses request's own fields, and its items as a conversation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::api::conversation::{self, Content, Role, Tool, ToolChoice};
use crate::api::extract::missing_field;
use crate::api::format::ResponseFormat;
use crate::api::parameters::{Refused, refuse, within};
use crate::api::text_or_list::TextOrList;
use crate::error::ApiError;
use crate::limits;
use crate::prompt::{self, Chat, Message, ToolCall};

const STATELESS: &str = "this server keeps no state, so send the earlier items themselves in `input`";

#[derive(Deserialize, ToSchema)]
pub struct ResponseRequest {
    input: Option<Input>,
    pub instructions: Option<String>,
    pub tools: Option<Vec<Tool>>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_tool_calls: Option<bool>,
    pub text: Option<TextConfig>,
    reasoning: Option<ReasoningConfig>,
    /// `message.output_text.logprobs` asks for log-probabilities. Other entries are ignored.
    include: Option<Vec<String>>,
    #[schema(maximum = 20)]
    top_logprobs: Option<usize>,
    /// Returned with the response.
    pub metadata: Option<BTreeMap<String, String>>,
    /// Variables for the model's chat template.
    #[schema(value_type = Option<Object>)]
    chat_template_kwargs: Option<Map<String, Value>>,

    #[schema(ignore)]
    background: Option<bool>,
    #[schema(ignore, value_type = Value)]
    previous_response_id: Refused,
    #[schema(ignore, value_type = Value)]
    conversation: Refused,
    #[schema(ignore, value_type = Value)]
    prompt: Refused,
}

#[derive(Clone, Default, Deserialize, Serialize, ToSchema)]
pub struct TextConfig {
    pub format: Option<ResponseFormat>,
}

#[derive(Deserialize, ToSchema)]
struct ReasoningConfig {
    /// `none` turns a thinking model's thinking off, and any other value turns it on.
    effort: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, from = "TextOrList<InputItem>")]
#[schema(as = ResponseInput)]
pub enum Input {
    Text(String),
    Items(Vec<InputItem>),
}

#[derive(Deserialize, ToSchema)]
pub struct InputItem {
    /// `message` (the default), `function_call`, `function_call_output` or `reasoning`.
    #[schema(examples("message"))]
    r#type: Option<String>,
    id: Option<String>,
    role: Option<Role>,
    content: Option<Content>,
    call_id: Option<String>,
    name: Option<String>,
    arguments: Option<String>,
    /// What a `custom_tool_call` has in place of `arguments`.
    input: Option<String>,
    output: Option<Content>,
}

impl ResponseRequest {
    pub fn top_logprobs(&self) -> Result<Option<usize>, ApiError> {
        let alternatives = within("top_logprobs", self.top_logprobs, 0..=limits::TOP_LOGPROBS)?.unwrap_or(0);
        let included = self.include.iter().flatten().any(|field| field == "message.output_text.logprobs");
        Ok((included || alternatives > 0).then_some(alternatives))
    }

    pub fn into_chat(self) -> Result<Chat, ApiError> {
        refuse(&[
            ("previous_response_id", self.previous_response_id.is_some(), STATELESS),
            ("conversation", self.conversation.is_some(), STATELESS),
            ("prompt", self.prompt.is_some(), "this server stores no prompts, so send `instructions`"),
            ("background", self.background == Some(true), "this server keeps no state, so wait or stream"),
        ])?;
        let instructions = self.instructions.filter(|text| !text.is_empty());
        let mut messages = Vec::from_iter(instructions.map(|text| Message::new(prompt::Role::System, text)));
        messages.extend(self.input.ok_or_else(|| missing_field("input"))?.into_messages()?);
        if messages.is_empty() {
            return Err(ApiError::invalid("input", "`input` must hold at least one item."));
        }
        let effort = self.reasoning.and_then(|reasoning| reasoning.effort);
        Ok(Chat {
            messages,
            template_kwargs: conversation::template_kwargs(self.chat_template_kwargs, effort.as_deref()),
            ..conversation::with_tools(self.tools, self.tool_choice, self.parallel_tool_calls)?
        })
    }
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
    pub fn into_messages(self) -> Result<Vec<Message>, ApiError> {
        let items = match self {
            Self::Text(text) => return Ok(vec![Message::new(prompt::Role::User, text)]),
            Self::Items(items) => items,
        };
        limits::check("input", items.len(), limits::MESSAGES, "items")?;
        let mut messages = Vec::new();
        items.into_iter().enumerate().try_for_each(|(index, item)| item.append(index, &mut messages))?;
        Ok(messages)
    }
}

impl InputItem {
    /// The reasoning, text and calls of one turn come as separate items, and join into one message.
    fn append(self, index: usize, messages: &mut Vec<Message>) -> Result<(), ApiError> {
        let param = |field: &str| format!("input[{index}].{field}");
        let missing = |field| missing_field(&param(field));
        let text = |content: Option<Content>, field| {
            content.ok_or_else(|| missing(field))?.into_text(|| param(field))
        };
        let is_reference = self.id.is_some() && self.role.is_none();
        match self.r#type.as_deref().unwrap_or(if is_reference { "item_reference" } else { "message" }) {
            "message" => match (self.role.ok_or_else(|| missing("role"))?, text(self.content, "content")?) {
                (Role::Assistant, text) => {
                    assistant_turn(messages, |turn| turn.content.is_empty()).content = text
                }
                (role, text) => messages.push(Message::new(role.into(), text)),
            },
            "function_call" | "custom_tool_call" => {
                let id = self.call_id.ok_or_else(|| missing("call_id"))?;
                let name = self.name.ok_or_else(|| missing("name"))?;
                let arguments = self.arguments.or(self.input).ok_or_else(|| missing("arguments"))?;
                assistant_turn(messages, |_| true).tool_calls.push(ToolCall { id, name, arguments });
            }
            "function_call_output" | "custom_tool_call_output" => {
                let tool_call_id = Some(self.call_id.ok_or_else(|| missing("call_id"))?);
                messages.push(Message {
                    tool_call_id,
                    ..Message::new(prompt::Role::Tool, text(self.output, "output")?)
                });
            }
            // Another server's reasoning may be only a summary or a cipher, which this model cannot use.
            "reasoning" if self.content.is_none() => {}
            "reasoning" => {
                assistant_turn(messages, |_| false).reasoning = Some(text(self.content, "content")?)
            }
            "item_reference" => {
                let message = format!(
                    "`item_reference` is not supported: {STATELESS}. In the AI SDK, set `store: false`."
                );
                return Err(ApiError::invalid(format!("input[{index}]"), message));
            }
            other => {
                return Err(ApiError::invalid(
                    param("type"),
                    format!("Items of type `{other}` are not supported."),
                ));
            }
        }
        Ok(())
    }
}

/// The last message if it is the assistant's and `has_room`, or else a new one.
fn assistant_turn(messages: &mut Vec<Message>, has_room: impl Fn(&Message) -> bool) -> &mut Message {
    if !messages.last().is_some_and(|last| matches!(last.role, prompt::Role::Assistant) && has_room(last)) {
        messages.push(Message::new(prompt::Role::Assistant, ""));
    }
    messages.last_mut().expect("a message was there or was just added")
}
