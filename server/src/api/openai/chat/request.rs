//! A chat request's own fields.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::api::fields::checks::{Refused, refuse, within};
use crate::api::fields::choice::{self, ToolChoice};
use crate::api::fields::conversation::{Content, Role};
use crate::api::fields::embedded;
use crate::api::fields::reasoning::{self, Wish};
use crate::api::fields::tools::Tool;
use crate::request::Error;
use crate::request::limits;
use crate::tasks::generate::Options;
use tealight_prompt::{self as prompt, Chat, Ending, Image};

#[derive(Deserialize, ToSchema)]
pub struct ChatRequest {
    #[schema(value_type = Vec<Message>, required, min_items = 1, max_items = 4096)]
    messages: Option<Vec<Message>>,
    tools: Option<Vec<Tool>>,
    tool_choice: Option<ToolChoice>,
    parallel_tool_calls: Option<bool>,
    logprobs: Option<bool>,
    #[schema(maximum = 20)]
    top_logprobs: Option<usize>,
    prediction: Option<Prediction>,
    /// The same as `reasoning.effort`.
    reasoning_effort: Option<String>,
    reasoning: Option<Wish>,
    /// The most tokens of thought. Zero turns thinking off, and -1 sets no limit.
    thinking_token_budget: Option<i64>,
    /// The same as `thinking_token_budget`.
    #[serde(alias = "reasoning_budget_tokens", alias = "thinking_budget_tokens", alias = "thinking_budget")]
    reasoning_budget: Option<i64>,
    enable_thinking: Option<bool>,
    think: Option<Wish>,
    thinking: Option<Wish>,
    /// Variables for the model's chat template.
    #[schema(value_type = Option<Object>)]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// For a model whose chat template has a place for them.
    documents: Option<Vec<Document>>,
    /// Whether to open the assistant's turn. The default is true.
    add_generation_prompt: Option<bool>,
    /// Continues the last message in place of answering it.
    continue_final_message: Option<bool>,

    #[schema(ignore)]
    modalities: Option<Vec<String>>,
    #[schema(ignore)]
    echo: Option<bool>,
    #[schema(ignore, value_type = Value)]
    audio: Refused,
    #[schema(ignore, value_type = Value)]
    functions: Option<Vec<IgnoredAny>>,
    #[schema(ignore, value_type = Value)]
    function_call: Option<Value>,
    #[schema(ignore)]
    add_special_tokens: Option<bool>,
    #[schema(ignore)]
    chat_template: Option<String>,
    #[schema(ignore, value_type = Value)]
    web_search_options: Refused,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = ChatMessage)]
struct Message {
    role: Role,
    content: Option<Content>,
    name: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<EarlierCall>>,
    tool_call_id: Option<String>,
    /// The older form of one call.
    function_call: Option<EarlierFunction>,
}

#[derive(Deserialize, ToSchema)]
struct EarlierCall {
    id: Option<String>,
    function: Option<EarlierFunction>,
    custom: Option<EarlierCustom>,
}

#[derive(Deserialize, ToSchema)]
struct EarlierCustom {
    name: String,
    input: String,
}

#[derive(Deserialize, ToSchema)]
struct EarlierFunction {
    name: String,
    /// JSON, as text or as an object.
    arguments: Option<Value>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string or an object")]
#[schema(as = ChatDocument)]
enum Document {
    Text(String),
    #[schema(value_type = Object)]
    Fields(Map<String, Value>),
}

/// Text that the answer is expected to repeat. It changes the answer's speed, never its content.
#[derive(Deserialize, ToSchema)]
struct Prediction {
    content: Content,
}

impl ChatRequest {
    /// Moves this route's own options into `options`.
    pub fn take_options(&mut self, options: &mut Options) -> Result<(), Error> {
        refuse("add_special_tokens", self.add_special_tokens == Some(true), "the chat template adds them")?;
        let alternatives = within("top_logprobs", self.top_logprobs, 0..=limits::TOP_LOGPROBS)?.unwrap_or(0);
        options.top_logprobs = (self.logprobs == Some(true)).then_some(alternatives);
        if options.top_logprobs.is_none() && alternatives > 0 {
            return Err(Error::invalid("top_logprobs", "`top_logprobs` needs `logprobs` to be true."));
        }
        let text = |prediction: Prediction| prediction.content.into_text(|| "prediction.content".into());
        options.prediction = self.prediction.take().map(text).transpose()?;
        Ok(())
    }

    fn refuse_unsupported(&self) -> Result<(), Error> {
        let other_modality = self.modalities.iter().flatten().any(|modality| modality != "text");
        let has_functions = self.functions.as_ref().is_some_and(|functions| !functions.is_empty());
        let names_function = self.function_call.as_ref().is_some_and(Value::is_object);
        let searches = self.web_search_options.is_some();
        let has_template = self.chat_template.as_ref().is_some_and(|template| !template.is_empty());
        refuse("modalities", other_modality, "this server writes only text")?;
        refuse("audio", self.audio.is_some(), "this server writes only text")?;
        refuse("functions", has_functions, "use `tools`")?;
        refuse("function_call", names_function, "use `tool_choice`")?;
        refuse("web_search_options", searches, "offer search as a function in `tools`")?;
        refuse("chat_template", has_template, "render it yourself and use /v1/completions")?;
        refuse("echo", self.echo == Some(true), "use /v1/completions")
    }

    pub fn has_messages(&self) -> bool {
        self.messages.is_some()
    }

    pub fn into_chat(self) -> Result<Chat, Error> {
        self.refuse_unsupported()?;
        let messages = self.messages.unwrap_or_default();
        limits::check_list("messages", messages.len(), limits::MESSAGES)?;
        let ending = match (self.continue_final_message, self.add_generation_prompt) {
            (Some(true), Some(true)) => {
                let message = "`continue_final_message` and `add_generation_prompt` cannot both be true.";
                return Err(Error::invalid("continue_final_message", message));
            }
            (Some(true), _) => Ending::Continue,
            (_, Some(false)) => Ending::Closed,
            _ => Ending::NewTurn,
        };
        let mut images = Vec::new();
        let messages =
            messages.into_iter().enumerate().map(|(index, message)| message.resolve(index, &mut images));
        let messages = messages.collect::<Result<Vec<_>, _>>()?;
        embedded::check_arguments("messages", &messages)?;
        let tools = self.tools.unwrap_or_default();
        if let Some(index) = tools.iter().position(Tool::is_namespace) {
            let message = "A chat reply cannot name a namespace: list its tools, or use /v1/responses.";
            return Err(Error::invalid(format!("tools[{index}]"), message));
        }
        let wishes = [
            self.reasoning_effort.map(Wish::Effort),
            self.reasoning,
            self.think,
            self.thinking,
            self.enable_thinking.map(Wish::Switch),
        ];
        Ok(Chat {
            messages,
            images,
            documents: self.documents.into_iter().flatten().map(Into::into).collect(),
            template_kwargs: self.chat_template_kwargs.unwrap_or_default(),
            reasoning: reasoning::resolve(&[self.thinking_token_budget, self.reasoning_budget], wishes),
            ending,
            ..choice::chat_with(tools, self.tool_choice, self.parallel_tool_calls)?
        })
    }
}

impl Message {
    fn resolve(self, index: usize, images: &mut Vec<Image>) -> Result<prompt::Message, Error> {
        let param = |field: &str| format!("messages[{index}].{field}");
        let content = match (self.content, self.role) {
            (Some(content), _) => content.read(|| param("content"), images)?,
            (None, Role::Assistant | Role::Tool | Role::Function) => String::new(),
            (None, _) => return Err(Error::missing(&param("content"))),
        };
        let texts = [content].into_iter().chain(self.refusal).filter(|text| !text.is_empty());
        let older =
            self.function_call.map(|call| EarlierCall { id: None, function: Some(call), custom: None });
        let calls = self.tool_calls.into_iter().flatten().chain(older).enumerate().map(|(place, call)| {
            call.resolve().ok_or_else(|| Error::missing(&param(&format!("tool_calls[{place}].function"))))
        });
        Ok(prompt::Message {
            role: self.role.into(),
            content: texts.reduce(|content, refusal| format!("{content}\n{refusal}")).unwrap_or_default(),
            name: self.name,
            reasoning: self.reasoning_content,
            tool_calls: calls.collect::<Result<_, _>>()?,
            tool_call_id: self.tool_call_id,
        })
    }
}

impl EarlierCall {
    fn resolve(self) -> Option<prompt::ToolCall> {
        let id = self.id.unwrap_or_default();
        if let Some(EarlierCustom { name, input }) = self.custom {
            return Some(prompt::ToolCall::custom(id, name, &input));
        }
        let EarlierFunction { name, arguments } = self.function?;
        let arguments = match arguments {
            Some(Value::String(text)) => text,
            Some(object) => object.to_string(),
            None => "{}".into(),
        };
        Some(prompt::ToolCall { id, name, arguments })
    }
}

impl From<Document> for Value {
    fn from(document: Document) -> Self {
        match document {
            Document::Text(text) => json!({"text": text}),
            Document::Fields(fields) => fields.into(),
        }
    }
}
