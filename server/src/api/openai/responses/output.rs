//! The response object and its items.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::namespaces::Namespaces;
use super::request::{ResponseRequest, TextConfig};
use crate::api::fields::choice::{Mode, ToolChoice};
use crate::api::fields::tools::Tool;
use crate::api::openai::logprobs::TokenLogprob;
use crate::request::random;
use crate::request::{Timings, Usage};
use crate::tasks::generate::Options;

#[derive(Serialize, ToSchema)]
pub struct ResponseObject {
    id: String,
    object: &'static str,
    created_at: i64,
    pub model: String,
    pub status: Status,
    pub error: Option<ResponseError>,
    pub incomplete_details: Option<IncompleteDetails>,
    pub output: Vec<OutputItem>,
    pub usage: Option<ResponseUsage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timings: Option<Timings>,
    instructions: Option<String>,
    max_output_tokens: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    tools: Vec<Tool>,
    tool_choice: ToolChoice,
    parallel_tool_calls: bool,
    text: TextConfig,
    metadata: BTreeMap<String, String>,
    /// Always false.
    store: bool,
    #[serde(skip)]
    pub namespaces: Namespaces,
}

impl ResponseObject {
    /// A response with no output yet, which repeats the request's settings.
    pub fn new(request: &ResponseRequest, options: &Options) -> Self {
        let format = request.text.as_ref().and_then(|text| text.format.clone());
        Self {
            id: random::id("resp_"),
            object: "response",
            created_at: Timestamp::now().as_second(),
            model: String::new(),
            status: Status::InProgress,
            error: None,
            incomplete_details: None,
            output: Vec::new(),
            usage: None,
            timings: None,
            instructions: request.instructions.clone(),
            max_output_tokens: options.max_tokens,
            temperature: options.sampling.temperature,
            top_p: options.sampling.top_p,
            tools: request.tools.clone().unwrap_or_default(),
            tool_choice: request.tool_choice.clone().unwrap_or(ToolChoice::Mode(Mode::Auto)),
            parallel_tool_calls: request.parallel_tool_calls.unwrap_or(true),
            text: TextConfig { format: Some(format.unwrap_or_default()) },
            metadata: request.metadata.clone().unwrap_or_default(),
            store: false,
            namespaces: Namespaces::of(request.all_tools()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ResponseStatus)]
pub enum Status {
    InProgress,
    Completed,
    Incomplete,
    Failed,
}

#[derive(Serialize, ToSchema)]
pub struct ResponseError {
    pub code: &'static str,
    pub message: String,
}

#[derive(Serialize, ToSchema)]
pub struct IncompleteDetails {
    pub reason: &'static str,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum OutputItem {
    Message {
        id: String,
        status: Status,
        role: &'static str,
        content: Vec<OutputPart>,
    },
    Reasoning {
        id: String,
        status: Status,
        summary: Vec<String>,
        content: Vec<OutputPart>,
    },
    FunctionCall {
        id: String,
        status: Status,
        #[serde(flatten)]
        call: Call,
        arguments: String,
    },
    CustomToolCall {
        id: String,
        status: Status,
        #[serde(flatten)]
        call: Call,
        input: String,
    },
}

#[derive(Clone, PartialEq, Serialize, ToSchema)]
#[schema(as = ResponseCall)]
pub struct Call {
    pub call_id: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum OutputPart {
    OutputText { text: String, annotations: Vec<String>, logprobs: Vec<TokenLogprob> },
    ReasoningText { text: String },
}

#[derive(Serialize, ToSchema)]
pub struct ResponseUsage {
    input_tokens: usize,
    input_tokens_details: InputTokensDetails,
    output_tokens: usize,
    output_tokens_details: OutputTokensDetails,
    total_tokens: usize,
}

#[derive(Serialize, ToSchema)]
struct InputTokensDetails {
    cached_tokens: usize,
    /// Always zero: caching is automatic and costs nothing.
    cache_write_tokens: usize,
}

#[derive(Serialize, ToSchema)]
struct OutputTokensDetails {
    reasoning_tokens: usize,
}

impl From<Usage> for ResponseUsage {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.prompt_tokens,
            input_tokens_details: InputTokensDetails {
                cached_tokens: usage.cached_tokens,
                cache_write_tokens: 0,
            },
            output_tokens: usage.completion_tokens,
            output_tokens_details: OutputTokensDetails { reasoning_tokens: usage.reasoning_tokens },
            total_tokens: usage.total_tokens(),
        }
    }
}
