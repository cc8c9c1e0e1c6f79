//! How tools, calls and results reach a model, whatever its template knows of them.

use std::collections::HashMap;
use std::mem::take;

use serde_json::{Value, json};

use super::{Dumps, Input, Template, arguments, tool_json};
use crate::chat::markup::{CALL_OPEN, CallSyntax, PYTHON_WORDS};
use crate::{Message, Role, Tool, ToolCall};

/// What a template does with tools. Whatever it leaves out, we write into the messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ToolSupport {
    pub syntax: CallSyntax,
    pub lists_tools: bool,
    pub writes_calls: bool,
    pub takes_system: bool,
}

impl ToolSupport {
    /// Renders small conversations and looks at the result, which also works for a fine-tune's template.
    pub fn probe(template: &Template) -> Self {
        let tools = [Tool::probe()];
        let render = |messages: &[Message], tools: &[Tool]| {
            template.render(Input { messages, tools, ..Input::default() }).unwrap_or_default()
        };
        let question = Message::new(Role::User, "Hi");
        let call = Message { tool_calls: vec![ToolCall::probe()], ..Message::new(Role::Assistant, "") };
        let history = [question.clone(), call];
        let (listing, calling) = (render(&history[..1], &tools), render(&history, &tools));

        let written =
            [CallSyntax::Tagged, CallSyntax::Bare, CallSyntax::Xml, CallSyntax::Python, CallSyntax::Gemma]
                .into_iter()
                .find(|syntax| calling.contains(&syntax.head("probe_call")));
        let has_token =
            |token| template.tokenizer.as_ref().is_some_and(|tokenizer| tokenizer.id(token).is_some());
        let described = if listing.contains(CALL_OPEN) && listing.contains("\"arguments\"") {
            Some(CallSyntax::Tagged)
        } else if has_token(CallSyntax::Python.trigger()) {
            Some(CallSyntax::Python)
        } else if template.wants_tools_in_system {
            Some(CallSyntax::Listed)
        } else {
            let is_announced = CallSyntax::Listed.announcement().is_some_and(|token| listing.contains(token));
            (is_announced && listing.contains("JSON list")).then_some(CallSyntax::Listed)
        };
        let own = written.or(described).filter(|_| listing.contains("probe_tool"));
        let system = [Message::new(Role::System, "probe_system"), question];
        Self {
            syntax: own.unwrap_or(CallSyntax::Tagged),
            lists_tools: own.is_some(),
            writes_calls: own.is_some() && written.is_some(),
            takes_system: render(&system, &[]).contains("probe_system"),
        }
    }

    pub fn spells_python_calls(self) -> bool {
        self.syntax == CallSyntax::Python && !self.writes_calls
    }

    /// The messages and tools to give the template.
    pub fn adapt<'a>(self, messages: &[Message], tools: &'a [Tool]) -> (Vec<Message>, &'a [Tool]) {
        let mut messages = in_call_order(messages);
        if self.syntax == CallSyntax::Listed {
            messages.iter_mut().for_each(list_calls);
        } else if !self.writes_calls && !self.spells_python_calls() {
            messages = spell_out_history(messages);
        }
        if self.lists_tools || tools.is_empty() {
            return (messages, tools);
        }
        let listing = list_tools(tools);
        match messages.first_mut() {
            Some(first) if first.role == Role::System => first.content += &format!("\n\n{listing}"),
            Some(first) if first.role == Role::User && !self.takes_system => {
                first.content.insert_str(0, &format!("{listing}\n\n"))
            }
            _ => messages.insert(0, Message::new(Role::System, listing)),
        }
        (messages, &[])
    }
}

/// Tools finish in any order, and most prompts show no ids, so a result is known only by its place.
fn in_call_order(messages: &[Message]) -> Vec<Message> {
    let mut messages = messages.to_vec();
    for turn in messages.chunk_by_mut(|_, next| next.role == Role::Tool) {
        if let [caller, results @ ..] = turn {
            let places: HashMap<_, _> =
                caller.tool_calls.iter().map(|call| Some(&call.id)).zip(0..).collect();
            results.sort_by_key(|result| {
                places.get(&result.tool_call_id.as_ref()).copied().unwrap_or(usize::MAX)
            });
        }
    }
    messages
}

fn list_tools(tools: &[Tool]) -> String {
    let lines = tools.iter().map(|tool| Dumps::default().text(&tool_json(tool)["function"]) + "\n");
    let syntax = CallSyntax::Tagged;
    format!(
        "You can call these tools:\n{}\nTo call a tool, reply in this form:\n{}{{...}}{}\n\
         Its result comes back in <tool_response> tags. If no tool helps, answer in plain text.",
        lines.collect::<String>(),
        syntax.head("tool name"),
        syntax.tail(),
    )
}

/// A turn's calls become a JSON list in its text. Their results keep their own role.
fn list_calls(message: &mut Message) {
    let calls = take(&mut message.tool_calls);
    if !calls.is_empty() {
        let list = calls.iter().map(|call| json!({"name": call.name, "arguments": arguments(call)}));
        add_line(&mut message.content, &Dumps::default().text(&list.collect()));
    }
}

/// Phi-4-mini's template looks for the tools there, as JSON text.
pub(super) fn list_in_system(messages: &mut Vec<Value>, tools: &[Tool]) {
    if messages.first().is_none_or(|first| first["role"] != "system") {
        messages.insert(0, json!({"role": "system", "content": ""}));
    }
    let functions = tools.iter().map(|tool| tool_json(tool)["function"].take());
    messages[0]["tools"] = Dumps::default().text(&functions.collect()).into();
}

/// For a message as a template is given it.
pub(super) fn spell_python_calls(message: &mut Value) {
    let Some(Value::Array(calls)) = message.as_object_mut().and_then(|fields| fields.remove("tool_calls"))
    else {
        return;
    };
    let argument = |(key, value): (&String, &Value)| {
        let json = Dumps::default().text(value);
        format!("{key}={}", PYTHON_WORDS.iter().find(|word| word.1 == json).map_or(&json[..], |word| word.0))
    };
    let calls = calls.iter().map(|call| {
        let (name, arguments) =
            (call["function"]["name"].as_str().unwrap_or_default(), &call["function"]["arguments"]);
        let listed =
            arguments.as_object().map(|members| Vec::from_iter(members.iter().map(argument)).join(", "));
        format!("{name}({})", listed.unwrap_or_else(|| Dumps::default().text(arguments)))
    });
    let (trigger, [start, between, end]) =
        (CallSyntax::Python.trigger(), CallSyntax::Python.joints().map(<[_]>::concat));
    let text = message["content"].as_str().unwrap_or_default();
    message["content"] =
        format!("{text}{trigger}{start}{}{end}", Vec::from_iter(calls).join(&between)).into();
}

fn add_line(text: &mut String, line: &str) {
    if !text.is_empty() {
        text.push('\n');
    }
    text.push_str(line);
}

/// Calls become the assistant's text, and results the user's. Results that follow each other, and a user
/// message after them, share one turn, since some templates insist that turns alternate.
pub(super) fn spell_out_history(messages: Vec<Message>) -> Vec<Message> {
    let mut spelled: Vec<Message> = Vec::with_capacity(messages.len());
    let mut after_result = false;
    for mut message in messages {
        let is_result = message.role == Role::Tool;
        for call in take(&mut message.tool_calls) {
            let (syntax, arguments) = (CallSyntax::Tagged, Dumps::default().text(&arguments(&call)));
            add_line(
                &mut message.content,
                &format!("{}{arguments}{}", syntax.head(&call.name), syntax.tail()),
            );
        }
        if is_result {
            message =
                Message::new(Role::User, format!("<tool_response>\n{}\n</tool_response>", message.content));
        }
        match spelled.last_mut() {
            Some(last) if after_result && message.role == Role::User => {
                last.content += &format!("\n{}", message.content);
            }
            _ => spelled.push(message),
        }
        after_result = is_result;
    }
    spelled
}
