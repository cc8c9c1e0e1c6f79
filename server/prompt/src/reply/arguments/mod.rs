//! Reads a call's arguments as they are written, in the model's notation, and gives them as JSON.

mod json;
mod literal;
mod xml;

use std::sync::Arc;

use serde_json::Value;

use self::json::{JsonDepth, start_of_text, take_text};
use self::literal::Literal;
use self::xml::Xml;
use super::find;
use crate::ToolKind;
use crate::chat::markup::Notation;

#[derive(Clone, Debug)]
pub(super) struct Arguments {
    reader: Reader,
    /// For a custom tool.
    input: Option<Input>,
}

#[derive(Clone, Debug)]
enum Reader {
    Json(JsonDepth),
    Literal(Literal),
    Xml(Xml),
}

/// How far the one string in a custom tool's object has come, with the JSON that is yet to be read.
#[derive(Clone, Debug)]
enum Input {
    Before(String),
    Within(String),
    After,
}

impl Arguments {
    pub fn new(notation: Notation, kind: ToolKind, parameters: &Arc<Value>) -> Self {
        let reader = match notation {
            Notation::Json => Reader::Json(JsonDepth::default()),
            Notation::Python | Notation::Gemma => Reader::Literal(Literal::new(notation)),
            Notation::Xml => Reader::Xml(Xml::new(parameters.clone())),
        };
        Self { reader, input: (kind == ToolKind::Custom).then(|| Input::Before(String::new())) }
    }

    pub fn kind(&self) -> ToolKind {
        if self.input.is_some() { ToolKind::Custom } else { ToolKind::Function }
    }

    /// Takes all that can be read yet. Gives a function's JSON or a custom tool's text, and whether it has ended.
    pub fn read(&mut self, held: &mut String) -> (String, bool) {
        let mut json = String::new();
        let has_ended = match &mut self.reader {
            Reader::Json(depth) => depth.read(held, &mut json),
            Reader::Literal(literal) => literal.read(held, &mut json),
            Reader::Xml(xml) => xml.read(held, &mut json),
        };
        (if let Some(input) = &mut self.input { input.text_in(&json) } else { json }, has_ended)
    }
}

impl Input {
    fn text_in(&mut self, json: &str) -> String {
        match self {
            Self::Before(held) => {
                held.push_str(json);
                let Some(start) = start_of_text(held) else { return String::new() };
                *self = Self::Within(held.split_off(start));
                self.text_in("")
            }
            Self::Within(held) => {
                held.push_str(json);
                let (text, has_ended) = take_text(held);
                if has_ended {
                    *self = Self::After;
                }
                text
            }
            Self::After => String::new(),
        }
    }
}

/// Moves the text of a string in which nothing is escaped to `json`, and says whether `end` has come.
fn read_raw(held: &mut String, end: &str, json: &mut String) -> bool {
    let (len, has_ended) = find(held, end);
    let quoted = Value::from(&held[..len]).to_string();
    json.push_str(&quoted[1..quoted.len() - usize::from(!has_ended)]);
    held.drain(..len + if has_ended { end.len() } else { 0 });
    has_ended
}
