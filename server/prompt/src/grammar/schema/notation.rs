//! How each notation spells strings, keys and brackets.

use serde_json::Value;

use super::super::language::Language;
use super::super::rules::{literal, literals};
use super::claims::identity;
use super::write::Spot;
use crate::chat::kinds::{ARRAY, BOOLEAN, Kinds, NULL, NUMBER, OBJECT};
use crate::chat::markup::{GEMMA_QUOTE, Notation, PYTHON_WORDS, XML_ARGUMENTS_END, XML_KEY, XML_VALUE_END};

/// The bare texts that the parser takes for each kind of value.
const LOOKALIKES: [(Kinds, &str); 5] = [
    (NULL, "(?:null|None)"),
    (BOOLEAN, "(?:[Tt]rue|[Ff]alse)"),
    (NUMBER, r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"),
    (ARRAY, r"\[(?s:.*)"),
    (OBJECT, r"\{(?s:.*)"),
];

impl Spot {
    pub fn takes(self, kind: Kinds) -> bool {
        !matches!(self, Self::Element(kinds) if kinds & kind == 0)
    }

    pub fn end_text(self) -> &'static str {
        if matches!(self, Self::Element(_)) { XML_VALUE_END } else { "" }
    }

    /// To follow a symbol.
    pub fn end(self) -> String {
        format!(" {}", literals(&[self.end_text()])).trim_end().into()
    }
}

/// How scalars are written in one spot.
#[derive(Clone, Copy)]
pub(super) struct Quotes {
    notation: Notation,
    spot: Spot,
}

impl Quotes {
    pub fn new(notation: Notation, spot: Spot) -> Self {
        Self { notation, spot }
    }

    /// What stands around a string in which nothing is escaped, and the text that it therefore cannot hold.
    fn raw(self) -> Option<([&'static str; 2], &'static str)> {
        match (self.notation, self.spot) {
            (Notation::Gemma, _) => Some(([GEMMA_QUOTE; 2], GEMMA_QUOTE)),
            (_, Spot::Element(_)) => Some((["", XML_VALUE_END], XML_VALUE_END.trim())),
            _ => None,
        }
    }

    fn lookalikes(self) -> impl Iterator<Item = &'static str> {
        let kinds = if let Spot::Element(kinds) = self.spot { kinds } else { 0 };
        LOOKALIKES.into_iter().filter(move |(kind, _)| kind & kinds != 0).map(|(_, regex)| regex)
    }

    /// `strings` are spelled as in JSON. They are whole, or the parts that open or close a longer one.
    pub fn around(self, mut strings: Language, [opens, closes]: [bool; 2]) -> Language {
        let mut marks = ["\""; 2];
        if let Some((own, end)) = self.raw() {
            let mut banned = Vec::from_iter(self.lookalikes().filter(|_| opens).map(Language::regex));
            if !closes {
                let beginnings = Vec::from_iter((1..end.len()).map(|len| &end[..len]));
                banned.push(Language::regex("(?s:.*)").then(Language::one_of(&beginnings)));
            }
            (marks, strings) = (own, strings.unescaped().without(end));
            if !banned.is_empty() {
                strings = strings.and(Language::Complement(Box::new(Language::union(banned))));
            }
        }
        let mark = |index: usize, is_there| Language::literal(if is_there { marks[index] } else { "" });
        mark(0, opens).then(strings).then(mark(1, closes))
    }

    /// Each way to write a scalar.
    pub fn spellings(self, value: &Value) -> Vec<String> {
        if let Some((([open, close], end), text)) = self.raw().zip(value.as_str()) {
            let is_like =
                |regex| regex::Regex::new(&format!("^{regex}$")).is_ok_and(|regex| regex.is_match(text));
            let is_clear = !text.contains(end) && !self.lookalikes().any(is_like);
            return Vec::from_iter(is_clear.then(|| format!("{open}{text}{close}")));
        }
        let json = identity(value);
        let has_python_words = self.notation == Notation::Python || self.spot != Spot::Within;
        let python = PYTHON_WORDS.iter().find(|word| has_python_words && word.1 == json).map(|word| word.0);
        python.into_iter().chain([&json[..]]).map(|text| format!("{text}{}", self.spot.end_text())).collect()
    }
}

/// How one container is written. Its methods give symbols.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    /// JSON within the arguments of Python and XML.
    notation: Notation,
    is_object: bool,
    /// A call's head has opened its arguments.
    is_open: bool,
}

impl Frame {
    pub const COLON: &str = r#"": ""#;
    /// Of the bare keys that a schema does not name.
    pub const OTHER_KEY: &str = r#"[^\x00-\x20"\\<>=:,(){}\[\]]+"#;

    pub fn new(notation: Notation, is_object: bool, spot: Spot) -> Self {
        let is_open = spot == Spot::Arguments;
        Self {
            notation: if is_open || notation == Notation::Gemma { notation } else { Notation::Json },
            is_object,
            is_open,
        }
    }

    pub fn has_elements(self) -> bool {
        self.notation == Notation::Xml
    }

    /// Gemma has learned to write keys in the order of the alphabet. Others keep the schema's.
    pub fn rank(self, key: &str) -> Option<String> {
        (self.notation == Notation::Gemma).then(|| key.to_lowercase())
    }

    pub fn open(self) -> String {
        literals(&[if self.is_open {
            ""
        } else if self.is_object {
            "{"
        } else {
            "["
        }])
    }

    pub fn comma(self) -> String {
        literals(&[match self.notation {
            Notation::Json | Notation::Python => ", ",
            Notation::Gemma => ",",
            Notation::Xml => "",
        }])
    }

    pub fn close(self) -> String {
        literal(match self.notation {
            Notation::Python => ")",
            Notation::Xml => XML_ARGUMENTS_END,
            _ if self.is_object => "}",
            _ => "]",
        })
    }

    /// `None` where keys are strings.
    pub fn around_bare_key(self) -> Option<[&'static str; 2]> {
        match self.notation {
            Notation::Json => None,
            Notation::Python => Some(["", "="]),
            Notation::Gemma => Some(["", ":"]),
            Notation::Xml => Some(XML_KEY),
        }
    }

    /// With what follows it. A key that could be misread bare gets quotes, or else cannot be written.
    pub fn key(self, key: &str) -> Option<String> {
        let quoted = || Quotes::new(self.notation, Spot::Within).spellings(&key.into()).pop();
        let Some([before, after]) = self.around_bare_key() else {
            return Some(format!("{} {}", literal(&quoted()?), Self::COLON));
        };
        let is_plain = key.starts_with(|first: char| first.is_alphanumeric() || "_$@".contains(first));
        let key = match (self.notation, key.contains(after)) {
            (Notation::Xml, true) => return None,
            (Notation::Xml, false) => key.into(),
            (_, false) if is_plain => key.into(),
            _ => quoted()?,
        };
        Some(literal(&format!("{before}{key}{after}")))
    }
}
