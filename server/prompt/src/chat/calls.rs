//! Which calls an answer may hold.

use std::collections::HashSet;

use crate::chat::markup::CallSyntax;
use crate::template::ToolSupport;
use crate::{Chat, Part, PromptError, Tool, ToolChoice};

/// The most tools that a model is offered.
pub const MAX_TOOLS: usize = 128;
/// Ends a weak model's loop of calls with an answer that is still valid.
const MAX_CALLS: usize = 32;

/// The calls that one answer may hold.
pub(crate) struct Calls<'a> {
    pub syntax: CallSyntax,
    pub tools: Vec<&'a Tool>,
    pub required: bool,
    pub at_most: usize,
}

impl<'a> Calls<'a> {
    pub fn allowed(
        chat: &'a Chat,
        support: impl FnOnce() -> ToolSupport,
    ) -> Result<Option<Self>, PromptError> {
        check_tools(&chat.tools)?;
        let required = matches!(chat.tool_choice, ToolChoice::Required | ToolChoice::Named(_));
        let mut tools: Vec<&Tool> = chat.tools.iter().collect();
        match &chat.tool_choice {
            ToolChoice::None => return Ok(None),
            ToolChoice::Auto if tools.is_empty() => return Ok(None),
            ToolChoice::Required if tools.is_empty() => {
                return Err(Part::ToolChoice.invalid("a tool call is required, but `tools` is empty"));
            }
            ToolChoice::Named(name) => {
                tools.retain(|tool| tool.name == *name);
                if tools.is_empty() {
                    return Err(Part::ToolChoice.invalid(format!("no tool in `tools` is named {name:?}")));
                }
            }
            ToolChoice::Auto | ToolChoice::Required => {}
        }
        let ToolSupport { syntax, lists_tools, .. } = support();
        let named = matches!(chat.tool_choice, ToolChoice::Named(_));
        // A model that has only our instructions to go by tends to repeat its call without end.
        let single = !chat.parallel_tool_calls.unwrap_or(lists_tools) || named || !syntax.has_tags();
        Ok(Some(Self { syntax, tools, required, at_most: if single { 1 } else { MAX_CALLS } }))
    }

    pub fn may_follow_text(&self) -> bool {
        !self.required && self.syntax.has_tags()
    }
}

fn check_tools(tools: &[Tool]) -> Result<(), PromptError> {
    if tools.len() > MAX_TOOLS {
        return Err(
            Part::Tools.invalid(format!("there are {} tools, and the limit is {MAX_TOOLS}", tools.len()))
        );
    }
    let mut names = HashSet::new();
    match tools.iter().find(|tool| tool.name.is_empty() || !names.insert(&tool.name)) {
        Some(tool) if tool.name.is_empty() => Err(Part::Tools.invalid("a tool has an empty name")),
        Some(tool) => Err(Part::Tools.invalid(format!("two tools are named {:?}", tool.name))),
        None => Ok(()),
    }
}
