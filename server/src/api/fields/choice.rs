//! The choice among tools, as chat and Responses write it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::tools::{self, Offer, Tool};
use crate::request::Error;
use crate::request::limits;
use tealight_prompt::{self as prompt, Chat, MAX_TOOLS};

#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(untagged, expecting = "expected `auto`, `none`, `required`, a tool to call, or `allowed_tools`")]
pub enum ToolChoice {
    Mode(Mode),
    NestedAllowed { allowed_tools: AllowedTools },
    Allowed(AllowedTools),
    Named(Box<Tool>),
}

#[derive(Clone, Copy, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ToolMode)]
pub enum Mode {
    Auto,
    None,
    Required,
}

#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct AllowedTools {
    r#type: Option<String>,
    mode: Mode,
    tools: Vec<Tool>,
}

impl AllowedTools {
    /// Drops the tools that are not allowed, and says how the rest are to be used.
    fn narrow(self, offers: &mut Vec<Offer>) -> Result<Mode, Error> {
        limits::check("tool_choice", self.tools.len(), MAX_TOOLS, "tools")?;
        let mut is_allowed = vec![false; offers.len()];
        for entry in self.tools {
            if !entry.is_namespace() {
                is_allowed[find(entry, offers)?] = true;
                continue;
            }
            let names: HashSet<&str> = entry.member_names().collect();
            let members = places(offers, |Offer { namespace, tool, .. }| {
                namespace.as_deref() == entry.name()
                    && (names.is_empty() || names.contains(tool.name.as_str()))
            });
            if members.is_empty() {
                return Err(Error::invalid(
                    "tool_choice",
                    "`tool_choice` allows a namespace that is not in `tools`.",
                ));
            }
            members.into_iter().for_each(|place| is_allowed[place] = true);
        }
        let mut is_allowed = is_allowed.into_iter();
        offers.retain(|_| is_allowed.next() == Some(true));
        Ok(self.mode)
    }
}

fn places(offers: &[Offer], fits: impl Fn(&Offer) -> bool) -> Vec<usize> {
    (0..offers.len()).filter(|place| fits(&offers[*place])).collect()
}

/// A name with no namespace means the tool that has none, or else the only tool of that name.
fn find(wanted: Tool, offers: &[Offer]) -> Result<usize, Error> {
    let namespace = wanted.namespace.clone();
    let name = wanted.resolve("tool_choice")?.name;
    let named = places(offers, |offer| offer.tool.name == name);
    let exact = named.iter().find(|place| offers[**place].namespace == namespace);
    let message = match (exact, &named[..], &namespace) {
        (Some(place), ..) | (None, [place], None) => return Ok(*place),
        (None, [_, _, ..], None) => {
            format!("Several namespaces have a tool named `{name}`: add `namespace`.")
        }
        _ => format!("No tool in `tools` is named `{}`.", tools::qualified(namespace.as_deref(), name)),
    };
    Err(Error::invalid("tool_choice", message))
}

impl From<Mode> for prompt::ToolChoice {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Auto => Self::Auto,
            Mode::None => Self::None,
            Mode::Required => Self::Required,
        }
    }
}

/// A conversation that has its tools, and as yet no messages.
pub fn chat_with(
    tools: Vec<Tool>,
    choice: Option<ToolChoice>,
    parallel: Option<bool>,
) -> Result<Chat, Error> {
    let mut offers = tools::offers(tools)?;
    let tool_choice = match choice.unwrap_or(ToolChoice::Mode(Mode::Auto)) {
        ToolChoice::Mode(mode) => mode.into(),
        ToolChoice::Named(wanted) => {
            let Offer { namespace, tool, .. } = &offers[find(*wanted, &offers)?];
            prompt::ToolChoice::Named(tools::qualified(namespace.as_deref(), tool.name.clone()))
        }
        ToolChoice::Allowed(allowed) | ToolChoice::NestedAllowed { allowed_tools: allowed } => {
            allowed.narrow(&mut offers)?.into()
        }
    };
    let tools = offers.into_iter().map(Offer::show).collect();
    Ok(Chat { tools, tool_choice, parallel_tool_calls: parallel, ..Chat::default() })
}
