//! A Messages request's own fields.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tealight_prompt::{self as prompt, Chat, Ending};
use utoipa::ToSchema;

use super::content::Content;
use crate::api::fields::checks::refuse;
use crate::api::fields::conversation::Role;
use crate::api::fields::format::{self, NamedFormat, ResponseFormat};
use crate::api::fields::parameters::check_stops;
use crate::api::fields::reasoning::{self, Wish};
use crate::request::{Error, limits};
use crate::tasks::generate::Options;

#[derive(Deserialize, ToSchema)]
pub struct MessagesRequest {
    /// If the last is the assistant's, the answer continues it.
    messages: Vec<Turn>,
    system: Option<Content>,
    stop_sequences: Option<Vec<String>>,
    tools: Option<Vec<Tool>>,
    tool_choice: Option<ToolChoice>,
    /// Off unless it is asked for.
    thinking: Option<Wish>,
    output_config: Option<OutputConfig>,
    /// The same as `output_config.format`.
    output_format: Option<ResponseFormat>,
    #[schema(ignore, value_type = Value)]
    mcp_servers: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize, ToSchema)]
struct Turn {
    role: Role,
    content: Content,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = MessagesTool)]
struct Tool {
    /// Only `custom`, the default.
    r#type: Option<String>,
    name: String,
    description: Option<String>,
    input_schema: Option<Value>,
    strict: Option<bool>,
}

#[derive(Default, Deserialize, ToSchema)]
#[schema(as = MessagesToolChoice)]
struct ToolChoice {
    r#type: ToolUse,
    name: Option<String>,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ToolUse {
    #[default]
    Auto,
    Any,
    Tool,
    None,
}

#[derive(Default, Deserialize, ToSchema)]
struct OutputConfig {
    format: Option<ResponseFormat>,
    effort: Option<String>,
}

impl MessagesRequest {
    /// Moves this route's own options into `options`.
    pub fn take_options(&mut self, options: &mut Options) -> Result<(), Error> {
        options.stop.extend(self.stop_sequences.take().unwrap_or_default());
        // Clients must send a cap, and choose it for far larger models.
        options.cuts_cap_to_context = true;
        check_stops("stop_sequences", &options.stop)
    }

    pub fn into_chat(self, shared: NamedFormat) -> Result<Chat, Error> {
        let has_servers = self.mcp_servers.is_some_and(|servers| !servers.is_empty());
        refuse("mcp_servers", has_servers, "offer their tools in `tools`")?;
        limits::check_list("messages", self.messages.len(), limits::MESSAGES)?;
        let mut chat = Chat::default();
        if let Some(system) = self.system {
            system.add_to(&mut chat, prompt::Role::System, "system")?;
            chat.messages.retain(|message| !message.content.is_empty());
        }
        let opening = chat.messages.len();
        for (index, Turn { role, content }) in self.messages.into_iter().enumerate() {
            content.add_to(&mut chat, role.into(), &format!("messages[{index}].content"))?;
        }
        limits::check("messages", chat.messages.len(), limits::MESSAGES, "messages and tool results")?;
        let is_prefill =
            |last: &mut prompt::Message| last.role == prompt::Role::Assistant && last.tool_calls.is_empty();
        if let Some(prefill) = chat.messages.pop_if(is_prefill).filter(|last| !last.content.is_empty()) {
            chat.messages.push(prefill);
            chat.ending = Ending::Continue;
        }
        limits::check_filled("messages", chat.messages.len() - opening)?;

        let tools = self.tools.into_iter().flatten().enumerate().map(|(index, tool)| tool.resolve(index));
        chat.tools = tools.collect::<Result<_, _>>()?;
        self.tool_choice.unwrap_or_default().apply(&mut chat)?;
        let OutputConfig { format, effort } = self.output_config.unwrap_or_default();
        let own = [("output_config.format", format), ("output_format", self.output_format)];
        chat.format = format::own_or_shared(own, shared)?;
        let thinking = self.thinking.unwrap_or(Wish::Switch(false));
        chat.reasoning = reasoning::resolve(&[], [Some(thinking), effort.map(Wish::Effort)]);
        Ok(chat)
    }
}

impl Tool {
    fn resolve(self, index: usize) -> Result<prompt::Tool, Error> {
        let Self { r#type, name, description, input_schema: parameters, strict } = self;
        if let Some(other) = r#type.filter(|kind| kind != "custom") {
            let message =
                format!("Tools of type `{other}` are not supported: give an `input_schema` and no type.");
            return Err(Error::invalid(format!("tools[{index}]"), message));
        }
        Ok(prompt::Tool { name, description, parameters, strict: strict == Some(true), ..Default::default() })
    }
}

impl ToolChoice {
    fn apply(self, chat: &mut Chat) -> Result<(), Error> {
        chat.parallel_tool_calls = self.disable_parallel_tool_use.filter(|is_off| *is_off).map(|_| false);
        chat.tool_choice = match self.r#type {
            ToolUse::Auto => prompt::ToolChoice::Auto,
            ToolUse::Any => prompt::ToolChoice::Required,
            ToolUse::None => prompt::ToolChoice::None,
            ToolUse::Tool => {
                prompt::ToolChoice::Named(self.name.ok_or_else(|| Error::missing("tool_choice.name"))?)
            }
        };
        Ok(())
    }
}
