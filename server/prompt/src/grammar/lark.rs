//! Writes the grammar of a whole answer, in llguidance's dialect of Lark.

use serde_json::json;

use super::budget::Budget;
use super::complaint::Failure;
use super::language::Language;
use super::order::Order;
use super::rules::{Rules, literal, literals};
use super::schema;
use crate::Format;
use crate::chat::calls::Calls;
use crate::chat::markup::{Notation, Thinking};

/// `width` is one of [`schema::WIDTHS`].
pub(super) fn grammar(order: &Order, width: usize, budget: &Budget) -> Result<String, Failure> {
    let mut rules = Rules::new(budget);
    let content = match order.format {
        Format::Text => None,
        Format::JsonObject => Some(schema::value(&json!({"type": "object"}), width, &mut rules, budget)?),
        Format::JsonSchema(schema) => Some(schema::value(schema, width, &mut rules, budget)?),
        Format::Choice(choices) if choices.is_empty() => {
            return Err(Failure::Fault("there are no choices".into()));
        }
        Format::Choice(choices) => Some(rules.terminal(&Language::one_of(choices))),
        Format::Regex(pattern) => Some(regex(pattern, &mut rules, budget)),
    };
    let notation = order.calls.map_or(Notation::Json, |calls| calls.syntax.notation());
    let arguments = order
        .tools()
        .iter()
        .map(|tool| schema::arguments(tool.parameters.as_ref(), notation, width, &mut rules, budget));
    let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
    budget.check()?;
    Ok(order.frame(content.as_deref(), &arguments) + &rules.into_text())
}

pub(super) fn unicode_classes(pattern: &str) -> usize {
    pattern.matches(r"\p").count() + pattern.matches(r"\P").count()
}

/// `\d` and `\w` mean ASCII, as they do in a schema's patterns.
fn regex(pattern: &str, rules: &mut Rules, budget: &Budget) -> String {
    let classes = unicode_classes(pattern);
    // The parser writes out each Unicode class, and looks up every character of a class whose case is ignored.
    let ignores_case = pattern
        .split("(?")
        .skip(1)
        .any(|rest| rest.chars().take_while(char::is_ascii_lowercase).any(|flag| flag == 'i'));
    budget.hold((classes << 15) + 256 * pattern.matches(['.', '\\']).count());
    budget.spend(if ignores_case { 30_000 * (classes + pattern.matches('[').count()) } else { 0 });
    rules.terminal(&Language::Regex(llguidance::regex_to_lark(pattern, "dw")))
}

impl Order<'_> {
    /// The rules around the symbols for the content and for each tool's arguments.
    fn frame(&self, content: Option<&str>, arguments: &[String]) -> String {
        let (open, close) = (literal(self.thinking.tags().open()), literal(self.thinking.tags().close()));
        let mut rules = vec![
            match self.thinking {
                Thinking::Never => "start: answer".into(),
                Thinking::Optional(_) => format!("start: ({open} thought)? answer"),
                Thinking::Begun(_) => "start: thought answer".into(),
            },
            "thought: reasoning /\\n{1,2}/?".into(),
            format!("reasoning[lazy]: ANY {close}"),
            "ANY: /(?s:.*)/".into(),
        ];
        rules.extend(content.map(|content| format!("content: {content}")));
        match self.calls {
            None => rules.push("answer: content".into()),
            Some(calls) => rules.extend(self.call_rules(calls, content, arguments)),
        }
        rules.join("\n") + "\n"
    }

    fn call_rules(&self, calls: &Calls, content: Option<&str>, arguments: &[String]) -> Vec<String> {
        let trigger = literal(calls.syntax.trigger());
        let announce = self.call_token.map_or(String::new(), |id| format!("<[{id}]>? "));
        let [start, between, end] = calls.syntax.joints().map(literals);
        let more = match calls.at_most - 1 {
            0 => String::new(),
            more if calls.syntax.joints()[1][0] == "\n" => format!(" ({between} call){{0,{more}}} \"\\n\"?"),
            more => format!(" ({between} call){{0,{more}}}"),
        };
        // The lexer takes the longest match, so free text must not be able to swallow an opening tag.
        let mut text = "ANY".to_owned();
        if let Thinking::Optional(tags) = self.thinking {
            text += &format!(" & ~(GAP {} ANY)", literal(tags.open()));
        }
        let mut rules = vec![format!("calls: {start} call{more} {end}"), "GAP: /[ \\n]*/".into()];
        rules.push(match (calls.required, content, calls.syntax.has_tags()) {
            (true, ..) => format!("answer: {announce}{trigger} calls"),
            (false, Some(_), _) => format!("answer: content | {announce}{trigger} calls"),
            (false, None, true) => {
                format!("answer: TEXT | lead_in calls\nTEXT: {text}\nlead_in[lazy]: (ANY {trigger}) & TEXT")
            }
            (false, None, false) => {
                format!("answer: TEXT | {announce}{trigger} calls\nTEXT: {text} & ~(GAP {trigger} ANY)")
            }
        });
        let tail = literals(&[calls.syntax.tail()]);
        let each = calls.tools.iter().zip(arguments).map(|(tool, arguments)| {
            format!("{} {arguments} {tail}", literals(&calls.syntax.lead(&tool.name)))
        });
        rules.push(format!("call: {}", Vec::from_iter(each).join(" | ")));
        rules
    }
}
