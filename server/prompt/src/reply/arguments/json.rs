//! Follows a JSON object as it is written.

use crate::chat::surrogates::{HIGH, escaped_unit, starts_with_low};
use crate::mend_surrogates;

/// Follows a JSON object far enough to see where it ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct JsonDepth {
    open_braces: usize,
    in_string: bool,
    escaped: bool,
}

impl JsonDepth {
    /// Moves text to `json`, and says whether the object has ended.
    pub fn read(&mut self, held: &mut String, json: &mut String) -> bool {
        let last = held.bytes().position(|byte| self.closes(byte));
        json.extend(held.drain(..last.map_or(held.len(), |last| last + 1)));
        last.is_some()
    }

    fn closes(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = self.in_string,
            b'"' => self.in_string = !self.in_string,
            b'{' if !self.in_string => self.open_braces += 1,
            b'}' if !self.in_string => {
                self.open_braces = self.open_braces.saturating_sub(1);
                return self.open_braces == 0;
            }
            _ => {}
        }
        false
    }
}

/// In an object with one string, where the string's text starts: after the key's quotes and its own.
pub(super) fn start_of_text(object: &str) -> Option<usize> {
    object.match_indices('"').nth(2).map(|(at, _)| at + 1)
}

/// Takes from the inside of a JSON string all that can be read yet, and says whether the string has ended.
pub(super) fn take_text(held: &mut String) -> (String, bool) {
    let mut text = String::new();
    let mut rest = held.as_str();
    loop {
        let plain;
        (plain, rest) = rest.split_at(rest.find(['"', '\\']).unwrap_or(rest.len()));
        text += plain;
        let Some((escape, after)) = split_escape(rest) else { break };
        let quoted = mend_surrogates(format!("\"{escape}\""));
        text += &serde_json::from_str(&quoted).unwrap_or_else(|_| escape.to_owned());
        rest = after;
    }
    let has_ended = rest.starts_with('"');
    held.drain(..held.len() - rest.len());
    (text, has_ended)
}

/// The escape that `json` starts with, once it is whole. The halves of a surrogate pair count as one.
fn split_escape(json: &str) -> Option<(&str, &str)> {
    let one = |json: &str| {
        let characters = if json.strip_prefix('\\')?.starts_with('u') { 6 } else { 2 };
        json.char_indices().nth(characters - 1).map(|(at, last)| at + last.len_utf8())
    };
    let mut end = one(json)?;
    if escaped_unit(json).is_some_and(|unit| HIGH.contains(&unit))
        && !json[end..].starts_with(|next| next != '\\')
    {
        let next = one(&json[end..])?;
        end += if starts_with_low(&json[end..]) { next } else { 0 };
    }
    Some(json.split_at(end))
}
