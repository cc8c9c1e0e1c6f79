//! Arguments as `<parameter=key>` elements. A string is written bare, so the tool's schema decides a value's type.

use std::sync::Arc;

use serde_json::Value;

use super::read_raw;
use crate::chat::kinds::{self, ARRAY, Kinds, OBJECT, STRING, kind_of};
use crate::chat::markup::{PYTHON_WORDS, XML_ARGUMENTS_END, XML_KEY, XML_VALUE_END};
use crate::reply::find;

/// Text that is longer is no number or word.
const LONGEST_SCALAR: usize = 1024;

#[derive(Clone, Debug)]
pub(super) struct Xml {
    parameters: Arc<Value>,
    state: State,
    /// What goes before the next key.
    separator: &'static str,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Key,
    /// A value whose type is not known yet, but is one of these.
    Value(Kinds),
    String,
    /// An array or an object, which is JSON already.
    Json,
}

impl Xml {
    pub fn new(parameters: Arc<Value>) -> Self {
        Self { parameters, state: State::Key, separator: "{" }
    }

    /// Moves what can be read yet to `json`, and says whether the arguments have ended.
    pub fn read(&mut self, held: &mut String, json: &mut String) -> bool {
        loop {
            let next = match self.state {
                State::Key if held.starts_with(XML_ARGUMENTS_END) => {
                    held.drain(..XML_ARGUMENTS_END.len());
                    json.push_str(if self.separator == "{" { "{}" } else { "}" });
                    return true;
                }
                State::Key => self.read_key(held, json),
                State::Value(kinds) => open_value(kinds, held, json),
                State::String => read_raw(held, XML_VALUE_END, json).then_some(State::Key),
                State::Json => {
                    let (len, has_ended) = find(held, XML_VALUE_END);
                    json.extend(held.drain(..len));
                    has_ended.then(|| end_value(held, 0))
                }
            };
            let Some(next) = next else { return false };
            self.state = next;
        }
    }

    fn read_key(&mut self, held: &mut String, json: &mut String) -> Option<State> {
        let (key, rest) = held.strip_prefix(XML_KEY[0])?.split_once(XML_KEY[1])?;
        json.push_str(&format!("{}{}: ", std::mem::replace(&mut self.separator, ", "), Value::from(key)));
        let (kinds, taken) = (kinds::of_argument(&self.parameters, key), held.len() - rest.len());
        held.drain(..taken);
        Some(State::Value(kinds))
    }
}

/// A value is a string unless it looks like one of the other `kinds`.
fn open_value(kinds: Kinds, held: &mut String, json: &mut String) -> Option<State> {
    let first = held.chars().next()?;
    if first == '[' && kinds & ARRAY != 0 || first == '{' && kinds & OBJECT != 0 {
        return Some(State::Json);
    }
    let (len, has_ended) = find(held, XML_VALUE_END);
    let text = &held[..len];
    if kinds & !(STRING | ARRAY | OBJECT) != 0
        && len <= LONGEST_SCALAR
        && !text.contains([' ', '\n', '\t', '\r'])
    {
        has_ended.then_some(())?;
        let text = PYTHON_WORDS.iter().find(|word| word.0 == text).map_or(text, |word| word.1);
        let kind = serde_json::from_str(text).map_or(STRING, |value| kind_of(&value));
        if kind != STRING && kind & kinds != 0 {
            json.push_str(text);
            return Some(end_value(held, len));
        }
    }
    json.push('"');
    Some(State::String)
}

fn end_value(held: &mut String, len: usize) -> State {
    held.drain(..len + XML_VALUE_END.len());
    State::Key
}
