//! Arguments that are JSON with other punctuation: Python's keyword arguments, and Gemma's objects.

use serde_json::Value;

use super::read_raw;
use crate::chat::markup::{GEMMA_QUOTE, Notation, PYTHON_WORDS};

const CLOSERS: [char; 3] = ['}', ']', ')'];

#[derive(Clone, Debug)]
pub(super) struct Literal {
    notation: Notation,
    /// The brackets that are open. The call's head has opened the first.
    open: Vec<char>,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Start,
    /// Where a key may come without quotes.
    Key,
    Value,
    String,
    /// After a backslash in one of Python's.
    Escape,
}

impl Literal {
    pub fn new(notation: Notation) -> Self {
        Self { notation, open: vec!['{'], state: State::Start }
    }

    /// Moves what can be read yet to `json`, and says whether the arguments have ended.
    pub fn read(&mut self, held: &mut String, json: &mut String) -> bool {
        while !self.open.is_empty() && self.step(held, json).is_some() {}
        self.open.is_empty()
    }

    /// `None` if it needs more text.
    fn step(&mut self, held: &mut String, json: &mut String) -> Option<()> {
        let (next, is_gemma) = (held.chars().next()?, self.notation == Notation::Gemma);
        let (quote, after_key) = if is_gemma { (GEMMA_QUOTE, ':') } else { ("\"", '=') };
        let (taken, state) = match self.state {
            State::Start => {
                json.push('{');
                (0, State::Key)
            }
            State::String if is_gemma => read_raw(held, quote, json).then_some((0, State::Value))?,
            State::String | State::Escape => {
                json.push(next);
                let state = match (self.state, next) {
                    (State::String, '"') => State::Value,
                    (State::String, '\\') => State::Escape,
                    _ => State::String,
                };
                (next.len_utf8(), state)
            }
            _ if held.starts_with(quote) => {
                json.push('"');
                (quote.len(), State::String)
            }
            _ if quote.starts_with(held.as_str()) => return None,
            _ if next == ' ' => (1, self.state),
            State::Key if !CLOSERS.contains(&next) => {
                let len = held.find(after_key)?;
                json.push_str(&Value::from(&held[..len]).to_string());
                (len, State::Value)
            }
            State::Key | State::Value => self.punctuation_or_word(next, held, json)?,
        };
        held.drain(..taken);
        self.state = state;
        Some(())
    }

    fn punctuation_or_word(&mut self, next: char, held: &str, json: &mut String) -> Option<(usize, State)> {
        match next {
            ',' => json.push_str(", "),
            ':' | '=' => json.push_str(": "),
            '{' | '[' => {
                self.open.push(next);
                json.push(next);
            }
            _ if CLOSERS.contains(&next) => json.push(if self.open.pop() == Some('[') { ']' } else { '}' }),
            _ => {
                let word = &held[..held.find(|next| next == ',' || CLOSERS.contains(&next))?];
                json.push_str(
                    PYTHON_WORDS.iter().find(|known| known.0 == word).map_or(word, |known| known.1),
                );
                return Some((word.len(), State::Value));
            }
        }
        let has_bare_keys =
            self.open.last() == Some(&'{') && (self.notation == Notation::Gemma || self.open.len() == 1);
        Some((1, if has_bare_keys && matches!(next, ',' | '{') { State::Key } else { State::Value }))
    }
}
