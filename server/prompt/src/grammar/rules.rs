//! Collects the rules of a grammar in llguidance's dialect of Lark. Equal rules are written once.

use std::collections::HashMap;

use serde_json::Value;

use super::budget::Budget;
use super::language::{Language, PARSING_SWELLING};

/// What llguidance takes while it compiles, for each symbol in a rule and for each byte of a terminal.
const SYMBOL_BYTES: usize = 1100;
const TERMINAL_SWELLING: usize = 24;

pub(super) struct Rules<'a> {
    budget: &'a Budget,
    text: String,
    names: HashMap<String, String>,
    count: usize,
    longest_terminal: usize,
}

impl<'a> Rules<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, text: String::new(), names: HashMap::new(), count: 0, longest_terminal: 0 }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// A name for a rule that must be mentioned before it can be defined.
    pub fn reserve(&mut self) -> String {
        self.count += 1;
        format!("r{}", self.count)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        let is_terminal = name.starts_with('T');
        let symbols = if is_terminal { body.matches(" T").count() } else { body.matches(' ').count() };
        if is_terminal && body.len() > self.longest_terminal {
            self.budget.hold(PARSING_SWELLING * (body.len() - self.longest_terminal));
            self.longest_terminal = body.len();
        }
        if self
            .budget
            .hold(SYMBOL_BYTES * (1 + symbols) + if is_terminal { TERMINAL_SWELLING } else { 8 } * body.len())
        {
            self.text += &format!("{name}: {body}\n");
        }
    }

    /// A symbol for any one of these, if there is one.
    pub fn choice(&mut self, mut options: Vec<String>) -> Option<String> {
        match &options[..] {
            [] => None,
            [only] if !only.contains(' ') => options.pop(),
            _ => Some(self.name('r', options.join(" | "))),
        }
    }

    pub fn terminal(&mut self, language: &Language) -> String {
        let mut join = |parts: &[Language], sign| {
            Vec::from_iter(parts.iter().map(|part| self.terminal(part))).join(sign)
        };
        let body = match language {
            Language::Never => "/[a&&b]/".into(),
            Language::Regex(regex) if regex.is_empty() => literal(""),
            Language::Regex(regex) => format!("/{}/", llguidance::regex_to_lark(regex, "")),
            Language::Sequence(parts) => join(parts, " "),
            Language::Union(parts) => join(parts, " | "),
            Language::Intersection(parts) => join(parts, " & "),
            Language::Complement(inner) => format!("~{}", self.terminal(inner)),
        };
        self.name('T', body)
    }

    fn name(&mut self, initial: char, body: String) -> String {
        let key = format!("{initial}{body}");
        self.budget.spend(1 + key.len() / 16);
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        self.count += 1;
        let name = format!("{initial}{}", self.count);
        self.define(&name, &body);
        self.names.insert(key, name.clone());
        name
    }
}

pub(super) fn literal(text: &str) -> String {
    Value::from(text).to_string().replace('\x7F', r"\u007f")
}

/// One after another, but for the empty ones.
pub(super) fn literals(texts: &[impl AsRef<str>]) -> String {
    Vec::from_iter(texts.iter().map(AsRef::as_ref).filter(|text| !text.is_empty()).map(literal)).join(" ")
}
