//! An answer as Anthropic writes it.

use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::request::{self, Timings, random};
use crate::tasks::generate::{Call, Choice, Finish, Outcome};

#[derive(Serialize, ToSchema)]
#[schema(as = MessagesReply)]
pub struct Reply {
    id: String,
    r#type: &'static str,
    role: &'static str,
    model: String,
    content: Vec<Block>,
    #[serde(flatten)]
    stop: Stop,
    pub usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    timings: Option<Timings>,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = MessagesAnswerBlock)]
pub enum Block {
    /// The signature is empty, and never checked.
    Thinking {
        thinking: String,
        signature: String,
    },
    Text {
        text: String,
    },
    ToolUse {
        id: String,
        name: String,
        #[schema(value_type = Object)]
        input: Map<String, Value>,
    },
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = MessagesStop)]
pub struct Stop {
    stop_reason: Option<&'static str>,
    stop_sequence: Option<String>,
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = MessagesUsage)]
pub struct Usage {
    /// Those that the cache did not have.
    input_tokens: usize,
    cache_read_input_tokens: usize,
    /// Always zero, since caching costs nothing more.
    cache_creation_input_tokens: usize,
    output_tokens: usize,
}

impl Reply {
    pub fn new(model: &str) -> Self {
        Self {
            id: random::id("msg_"),
            r#type: "message",
            role: "assistant",
            model: model.into(),
            content: Vec::new(),
            stop: Stop::default(),
            usage: Usage::default(),
            timings: None,
        }
    }

    pub fn with(self, Outcome { mut choices, usage, timings }: Outcome) -> Self {
        let Choice { text, reasoning, calls, finish, .. } = choices.remove(0);
        let mut content = Vec::from_iter((!reasoning.is_empty()).then(|| Block::thinking(reasoning)));
        content.extend((!text.is_empty()).then_some(Block::Text { text }));
        // Arguments that the cap has cut are no object.
        let block = |call: Call| {
            Block::call(
                call.name.unwrap_or_default(),
                serde_json::from_str(&call.arguments).unwrap_or_default(),
            )
        };
        content.extend(calls.into_iter().map(block));
        Self {
            content,
            stop: finish.map(Stop::from).unwrap_or_default(),
            usage: usage.into(),
            timings: Some(timings),
            ..self
        }
    }
}

impl Block {
    pub fn thinking(thinking: String) -> Self {
        Self::Thinking { thinking, signature: String::new() }
    }

    pub fn call(name: String, input: Map<String, Value>) -> Self {
        Self::ToolUse { id: random::id("toolu_"), name, input }
    }
}

impl From<Finish> for Stop {
    fn from(finish: Finish) -> Self {
        let (reason, stop_sequence) = match finish {
            Finish::End => ("end_turn", None),
            Finish::StopString(text) => ("stop_sequence", Some(text)),
            Finish::ToolCalls => ("tool_use", None),
            Finish::TokenCap | Finish::Deadline => ("max_tokens", None),
        };
        Self { stop_reason: Some(reason), stop_sequence }
    }
}

impl From<request::Usage> for Usage {
    fn from(usage: request::Usage) -> Self {
        Self {
            input_tokens: usage.prompt_tokens.saturating_sub(usage.cached_tokens),
            cache_read_input_tokens: usage.cached_tokens,
            cache_creation_input_tokens: 0,
            output_tokens: usage.completion_tokens,
        }
    }
}
