//! A Responses request's own fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::input::{Input, STATELESS};
use crate::api::fields::checks::{Refused, refuse, within};
use crate::api::fields::choice::{self, ToolChoice};
use crate::api::fields::format::{self, NamedFormat, ResponseFormat};
use crate::api::fields::reasoning::{self, Wish};
use crate::api::fields::tools::Tool;
use crate::request::Error;
use crate::request::limits;
use tealight_prompt::{Chat, Format, Message, Role};

#[derive(Deserialize, ToSchema)]
pub struct ResponseRequest {
    input: Option<Input>,
    pub instructions: Option<String>,
    pub tools: Option<Vec<Tool>>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_tool_calls: Option<bool>,
    pub text: Option<TextConfig>,
    reasoning: Option<Wish>,
    /// The most tokens of thought. Zero turns thinking off, and -1 sets no limit.
    thinking_token_budget: Option<i64>,
    /// The same as `thinking_token_budget`.
    #[serde(alias = "reasoning_budget_tokens", alias = "thinking_budget_tokens", alias = "thinking_budget")]
    reasoning_budget: Option<i64>,
    enable_thinking: Option<bool>,
    think: Option<Wish>,
    thinking: Option<Wish>,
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
    #[schema(ignore, value_type = Value)]
    documents: Refused,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct TextConfig {
    pub format: Option<ResponseFormat>,
}

impl ResponseRequest {
    pub fn top_logprobs(&self) -> Result<Option<usize>, Error> {
        let alternatives = within("top_logprobs", self.top_logprobs, 0..=limits::TOP_LOGPROBS)?.unwrap_or(0);
        let included = self.include.iter().flatten().any(|field| field == "message.output_text.logprobs");
        Ok((included || alternatives > 0).then_some(alternatives))
    }

    pub fn format_or(&self, shared: NamedFormat) -> Result<Format, Error> {
        let own = self.text.as_ref().and_then(|text| text.format.clone());
        format::own_or_shared([("text.format", own)], shared)
    }

    pub fn all_tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().flatten().chain(self.input.iter().flat_map(Input::tools))
    }

    /// How many tools and pairs of metadata the response repeats.
    pub fn echoed_entries(&self) -> usize {
        let tools = self.tools.iter().flatten().map(|tool| 1 + tool.member_names().count());
        tools.sum::<usize>() + self.metadata.as_ref().map_or(0, BTreeMap::len)
    }

    pub fn into_chat(self) -> Result<Chat, Error> {
        refuse("previous_response_id", self.previous_response_id.is_some(), STATELESS)?;
        refuse("conversation", self.conversation.is_some(), STATELESS)?;
        refuse("prompt", self.prompt.is_some(), "this server stores no prompts, so send `instructions`")?;
        refuse("background", self.background == Some(true), "this server keeps no state, so wait or stream")?;
        refuse("documents", self.documents.is_some(), "use /v1/chat/completions")?;
        let mut tools = self.tools.unwrap_or_default();
        tools.extend(self.input.iter().flat_map(Input::tools).cloned());
        let instructions = self.instructions.filter(|text| !text.is_empty());
        let mut messages = Vec::from_iter(instructions.map(|text| Message::new(Role::System, text)));
        let mut images = Vec::new();
        messages.extend(self.input.ok_or_else(|| Error::missing("input"))?.into_messages(&mut images)?);
        limits::check_filled("input", messages.len())?;
        let wishes = [self.reasoning, self.think, self.thinking, self.enable_thinking.map(Wish::Switch)];
        Ok(Chat {
            messages,
            images,
            template_kwargs: self.chat_template_kwargs.unwrap_or_default(),
            reasoning: reasoning::resolve(&[self.thinking_token_budget, self.reasoning_budget], wishes),
            ..choice::chat_with(tools, self.tool_choice, self.parallel_tool_calls)?
        })
    }
}
