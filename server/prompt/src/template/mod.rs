//! The model's own chat template, rendered as transformers renders it.

mod fit;
mod jinja;
mod json;
mod python;
mod repairs;
mod tools;

use std::collections::BTreeMap;

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value, json};

pub(crate) use self::jinja::portable;
pub(crate) use self::json::Dumps;
pub(crate) use self::tools::ToolSupport;
use crate::files::settings::ChatSettings;
use crate::image::marks;
use crate::{Ending, Message, Part, PromptError, Tokenizer, Tool, ToolCall, mend_surrogates};

const USUAL: &str = "chat template";
const FOR_TOOLS: &str = "tool_use template";
/// Follows the last message, to show where it ends. The space shows whether the template trims it.
const CUT: &str = "\u{FDD1}cut ";

/// A chat template, compiled.
pub struct Template {
    jinja: Environment<'static>,
    special_tokens: BTreeMap<String, String>,
    /// Keeps a caller's text from spelling its special tokens.
    tokenizer: Option<Tokenizer>,
    wants_xml_tools: bool,
    wants_tools_in_system: bool,
    /// The template of a model that reads images takes each content as a list.
    wants_parts: bool,
}

/// What a template is given.
#[derive(Clone, Copy, Default)]
pub(crate) struct Input<'a> {
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
    pub documents: &'a [Value],
    pub kwargs: Option<&'a Map<String, Value>>,
    pub ending: Ending,
    /// How many the messages have marks for.
    pub images: usize,
    /// Earlier calls become Python calls in their messages' text.
    pub spells_calls: bool,
}

impl Template {
    /// The error says why this model cannot chat. It can still complete text.
    pub(crate) fn new(settings: &ChatSettings, tokenizer: Option<Tokenizer>) -> Result<Self, String> {
        let usual = settings.template.clone().ok_or(
            "this model has no chat template, as is usual for a base model: use /v1/completions, \
             or add a chat_template.jinja to its folder",
        )?;
        let wants_xml_tools = usual.contains("xml_tools");
        let wants_tools_in_system = usual.contains("<|tool|>") && usual.contains("'tools' in message");
        let compile = || {
            let mut jinja = jinja::environment()?;
            jinja.add_template_owned(USUAL, usual)?;
            if let Some(for_tools) = settings.tool_template.clone() {
                jinja.add_template_owned(FOR_TOOLS, for_tools)?;
            }
            Ok(jinja)
        };
        let broken = |error: minijinja::Error| format!("this model's chat template cannot be read: {error}");
        Ok(Self {
            jinja: compile().map_err(broken)?,
            special_tokens: settings.special_tokens.clone(),
            tokenizer,
            wants_xml_tools,
            wants_tools_in_system,
            wants_parts: settings.image_token.is_some(),
        })
    }

    /// The text of a conversation, up to the start of the assistant's turn.
    pub fn prompt(&self, messages: &[Message]) -> Result<String, PromptError> {
        self.render(Input { messages, ..Input::default() })
    }

    /// The prompt, with the caller's text escaped.
    pub(crate) fn render(&self, input: Input) -> Result<String, PromptError> {
        let for_tools = self.jinja.get_template(FOR_TOOLS).ok().filter(|_| !input.tools.is_empty());
        let template = for_tools.map_or_else(|| self.jinja.get_template(USUAL), Ok).map_err(refusal)?;
        let mut text = template.render(Serde(self.variables(input)?)).map_err(refusal)?;
        if input.ending == Ending::Continue {
            let lost = || Part::Messages.invalid("the chat template leaves out the message to continue");
            let (kept, rest) = text.split_at(text.rfind(CUT.trim_end()).ok_or_else(lost)?);
            let is_blank = input.messages.last().is_none_or(Message::is_blank);
            text.truncate(if rest.starts_with(CUT) || is_blank { kept.len() } else { kept.trim_end().len() });
        }
        Ok(text)
    }

    fn variables(&self, input: Input) -> Result<Map<String, Value>, PromptError> {
        let mut messages: Vec<Value> = input.messages.iter().map(message_json).collect();
        if let (Ending::Continue, Some(json), Some(last)) =
            (input.ending, messages.last_mut(), input.messages.last())
        {
            json["content"] = format!("{}{CUT}", last.content).into();
        }
        for message in messages.iter_mut().filter(|_| self.wants_parts) {
            message["content"] = marks::parts(message["content"].as_str().unwrap_or_default(), input.images);
        }
        if self.wants_tools_in_system && !input.tools.is_empty() {
            tools::list_in_system(&mut messages, input.tools);
        }
        let tools = (!input.tools.is_empty()).then(|| Value::from_iter(input.tools.iter().map(tool_json)));
        let mut variables = input.kwargs.cloned().unwrap_or_default();
        // SmolLM3's template lists tools only under this name.
        if let Some(tools) =
            tools.as_ref().filter(|_| self.wants_xml_tools && !variables.contains_key("python_tools"))
        {
            variables.entry("xml_tools").or_insert_with(|| tools.clone());
        }
        let documents = (!input.documents.is_empty()).then(|| ("documents", Value::from(input.documents)));
        let own = [
            ("messages", messages.into()),
            ("tools", tools.into()),
            ("add_generation_prompt", (input.ending == Ending::NewTurn).into()),
        ];
        for (name, value) in own.into_iter().chain(documents) {
            if variables.insert(name.into(), value).is_some() {
                return Err(Part::TemplateKwargs.invalid(format!("`{name}` is set by the request itself")));
            }
        }
        variables.entry("documents").or_insert(Value::Null);
        if let Some(tokenizer) = &self.tokenizer {
            variables.values_mut().for_each(|value| escape(value, tokenizer));
        }
        // After the escaping, since their tags are special tokens.
        if let Some(messages) = variables["messages"].as_array_mut().filter(|_| input.spells_calls) {
            messages.iter_mut().for_each(tools::spell_python_calls);
        }
        for (name, token) in &self.special_tokens {
            variables.entry(name).or_insert_with(|| token.as_str().into());
        }
        Ok(variables)
    }
}

fn escape(value: &mut Value, tokenizer: &Tokenizer) {
    match value {
        Value::String(text) => *text = tokenizer.escape(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(|item| escape(item, tokenizer)),
        Value::Object(entries) => {
            for (key, mut item) in std::mem::take(entries) {
                escape(&mut item, tokenizer);
                entries.insert(tokenizer.escape(&key).into_owned(), item);
            }
        }
        _ => {}
    }
}

fn refusal(error: minijinja::Error) -> PromptError {
    Part::Messages.invalid(match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => format!("the chat template took more than {} steps", jinja::MAX_STEPS),
        (ErrorKind::InvalidOperation, Some(why)) => format!("the chat template refused the messages: {why}"),
        _ => format!("the chat template failed: {error}"),
    })
}

/// Templates ask whether a key is there, so an absent value has no key.
fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|entries| entries.retain(|_, value| !value.is_null()));
    object
}

fn message_json(message: &Message) -> Value {
    let calls = message.tool_calls.iter().map(|call| {
        let function = json!({"name": call.name, "arguments": arguments(call)});
        json!({"id": call.id, "type": "function", "function": function})
    });
    without_nulls(json!({
        "role": message.role,
        "content": message.content,
        "name": message.name,
        "reasoning_content": message.reasoning,
        "tool_calls": (!message.tool_calls.is_empty()).then(|| Value::from_iter(calls)),
        "tool_call_id": message.tool_call_id,
    }))
}

/// Templates expect an object. Arguments that were cut short stay the string that they are.
fn arguments(call: &ToolCall) -> Value {
    match call.arguments.trim() {
        "" => json!({}),
        text => serde_json::from_str(&mend_surrogates(text.into())).unwrap_or_else(|_| text.into()),
    }
}

fn tool_json(tool: &Tool) -> Value {
    let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
    json!({"type": "function", "function": without_nulls(function)})
}
