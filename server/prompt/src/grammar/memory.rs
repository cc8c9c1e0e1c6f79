//! What grammars take, for the host's memory budget.
//!
//! A short schema can stand for a huge grammar, so no estimate from its text could be a bound. Instead the text
//! earns an allowance, and compiling and answering are held to that. The figures come from counting llguidance
//! 1.9's allocations on enums, wide objects, unions, patterns and JSONSchemaBench.

use std::collections::HashSet;

use serde_json::Value;

use super::cache::CACHE_BYTES;
use super::lark::unicode_classes;
use super::limits::{GRAMMAR_BYTES, MAX_STEP};
use super::schema::CHUNK;
use crate::{Format, Tool};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// Strings under these keywords never reach a grammar.
const PROSE: [&str; 4] = ["description", "title", "$comment", "$schema"];

/// Upper bounds, in bytes, that are known before anything is compiled.
pub struct GrammarMemory {
    /// The size of the schemas, choices and patterns themselves.
    pub format_text: usize,
    pub tools_text: usize,
    /// Taken once by the request, at the most, while its grammar is compiled. Its answers share a part of it.
    pub compiling: usize,
    /// Each answer has its own lexer, which grows as it meets new text.
    pub each_answer: usize,
    /// The parser's record of an answer grows by this much with each token.
    pub each_token: usize,
}

impl GrammarMemory {
    /// What a model keeps between requests: its vocabulary's index, and the cache of compiled grammars.
    pub fn kept(vocab_size: usize) -> usize {
        CACHE_BYTES + MIB + 288 * vocab_size
    }

    pub fn of(format: &Format, tools: &[Tool]) -> Self {
        let allowance = Allowance::of(format, tools.iter());
        let Allowance { format_text, tools_text, .. } = allowance;
        // The first is free text, and the second is refused unread.
        if *format == Format::Text && tools.is_empty() || format_text > GRAMMAR_BYTES {
            return Self { format_text, tools_text, compiling: 0, each_answer: 0, each_token: 0 };
        }
        let compiling = allowance.copy + allowance.rewriting() + 2 * allowance.lexer();
        let each_token = KIB + 8 * allowance.widest.min(10_000);
        Self {
            format_text,
            tools_text,
            compiling,
            each_answer: allowance.lexer() + allowance.growth(),
            each_token,
        }
    }
}

/// What a request's schemas, choices and patterns entitle its grammar to.
#[derive(Default)]
pub(super) struct Allowance {
    pub format_text: usize,
    pub tools_text: usize,
    /// The size of the compiling thread's copy of them.
    copy: usize,
    /// Objects and arrays, each of which may become a few rules.
    nodes: usize,
    /// The most members of any one of them, other than plain values.
    widest: usize,
    /// The bytes of keys and values.
    literals: usize,
    /// The bytes of patterns, with classes and formats written out.
    patterns: usize,
    /// The lexer's states that counts and patterns may lead to.
    states: usize,
    has_set: bool,
}

impl Allowance {
    pub fn of<'a>(format: &Format, tools: impl Iterator<Item = &'a Tool>) -> Self {
        let (mut this, mut seen) = (Self::default(), HashSet::new());
        match format {
            Format::Text | Format::JsonObject => {}
            Format::JsonSchema(schema) => {
                this.format_text = schema.to_string().len();
                this.add(schema, &mut seen);
            }
            Format::Choice(choices) => {
                this.format_text = choices.iter().map(|choice| choice.len() + "|".len()).sum();
                (this.literals, this.copy) = (this.format_text, 96 * choices.len());
            }
            Format::Regex(pattern) => {
                this.format_text = pattern.len();
                this.add_pattern(&format!("^{pattern}"));
            }
        }
        for tool in tools {
            this.nodes += 2;
            this.literals += tool.name.len() + 32;
            this.copy += tool.description.as_ref().map_or(0, String::len);
            if let Some(schema) = &tool.parameters {
                this.tools_text += schema.to_string().len();
                this.add(schema, &mut seen);
            }
        }
        this.copy += 4 * (this.format_text + this.tools_text);
        this
    }

    /// Equal keywords share their states, so `seen` has those that were counted.
    fn add<'a>(&mut self, value: &'a Value, seen: &mut HashSet<(&'a str, &'a Value)>) {
        self.copy += 112;
        match value {
            Value::Array(items) => {
                self.nodes += 1;
                self.widest =
                    self.widest.max(items.iter().filter(|item| item.is_object() || item.is_array()).count());
                items.iter().for_each(|item| self.add(item, seen));
            }
            Value::Object(members) => {
                self.nodes += 1;
                self.widest = self.widest.max(members.len());
                let is_combined = members.contains_key("pattern") || members.contains_key("format");
                for (key, member) in members {
                    self.copy += 128;
                    if member.is_object() || member.is_array() {
                        self.literals += key.len();
                        self.add(member, seen);
                    } else if key == "const"
                        || is_combined && key.ends_with("Length")
                        || seen.insert((key, member))
                    {
                        self.add_keyword(key, member, is_combined);
                    }
                }
                let patterns = members.get("patternProperties").and_then(Value::as_object);
                patterns.into_iter().flatten().for_each(|(pattern, _)| self.add_pattern(pattern));
            }
            Value::String(text) => self.literals += text.len() + 1,
            other => self.literals += other.to_string().len() + 1,
        }
    }

    fn add_keyword(&mut self, keyword: &str, value: &Value, is_combined: bool) {
        let number = value.as_f64().unwrap_or_default();
        let (patterns, states) = match keyword {
            _ if PROSE.contains(&keyword) => return,
            "pattern" => return self.add_pattern(value.as_str().unwrap_or_default()),
            "format" => (2_000, 1_500),
            "minLength" | "maxLength" if is_combined => (50, 16 * number.min(1e6) as usize),
            "minLength" | "maxLength" => (100, 8 * (number as usize).min(4 * CHUNK)),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => (400, 100),
            "multipleOf" => {
                (2_000 + 16 * number.min(MAX_STEP) as usize, 200 + 16 * number.min(MAX_STEP) as usize)
            }
            "uniqueItems" | "minProperties" if number > 1.0 || *value == true => {
                self.has_set = true;
                (16_000, 0)
            }
            _ => return self.literals += value.to_string().len(),
        };
        self.patterns += patterns;
        self.states += states;
    }

    fn add_pattern(&mut self, pattern: &str) {
        let classes = unicode_classes(pattern);
        let counts = pattern.split('{').skip(1).filter_map(|rest| {
            rest.split_once('}')?.0.rsplit(',').find_map(|count| count.parse::<u32>().ok())
        });
        let counted: usize = counts.map(|count| count as usize).sum();
        self.patterns += 4 * pattern.len() + 12_000 * classes;
        // A pattern that can start anywhere keeps track of several places at once.
        let floats = !pattern.starts_with('^') || pattern.contains(".*") || pattern.contains(".+");
        let spread = if classes > 0 { 200 } else { 12 };
        self.states += pattern.len() * spread + counted * if floats { 600 } else { spread };
    }

    pub fn is_large(&self) -> bool {
        self.rewriting() > 16 * MIB
    }

    /// The bytes for rewriting the schemas and for llguidance's work on the result.
    pub fn rewriting(&self) -> usize {
        (5 * MIB + 24 * KIB * self.nodes + 80 * self.literals + 100 * self.patterns).min(64 * MIB)
    }

    pub fn steps(&self) -> usize {
        4_000_000 + self.rewriting() / 4
    }

    /// The bytes of an answer's own copy of the lexer, before it has met any text.
    pub fn lexer(&self) -> usize {
        (640 * KIB + KIB * self.nodes + 48 * self.literals + 64 * self.patterns).min(16 * MIB)
    }

    /// The bytes by which an answer's lexer may grow.
    pub fn growth(&self) -> usize {
        // Each part of a set's items has states of its own.
        let counted = if self.has_set { 4_000 + 24 * self.states } else { self.states };
        KIB * (600 + (2 * self.literals).min(16_000) + counted).min(32_000)
    }
}
