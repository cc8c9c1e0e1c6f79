//! An image's place in a message is a numbered mark in its text, which stays with it however turns are reshaped.
//!
//! The template gets an image part with the mark after it. So the rendered prompt says which image each image token
//! is, and since a caller's text cannot spell that token, no mark that was typed can make one.

use serde_json::{Value, json};

use super::Grid;
use crate::{Part, PromptError};

/// A Unicode noncharacter.
const FENCE: char = '\u{FDD2}';

pub(super) fn mark(number: usize) -> String {
    format!("{FENCE}{number}{FENCE}")
}

/// The number of the mark with which a text starts, and the rest.
fn strip_mark(text: &str) -> Option<(usize, &str)> {
    let (number, rest) = text.strip_prefix(FENCE)?.split_once(FENCE)?;
    Some((number.parse().ok()?, rest))
}

/// A message's text as the parts that a template for images takes. The conversation has `images`.
pub(crate) fn parts(text: &str, images: usize) -> Value {
    let is_mark = |&at: &usize| strip_mark(&text[at..]).is_some_and(|(number, _)| number < images);
    let (mut parts, mut done) = (Vec::new(), 0);
    for start in text.match_indices(FENCE).map(|(at, _)| at).filter(is_mark) {
        if start >= done {
            parts.extend((start > done).then(|| json!({"type": "text", "text": text[done..start]})));
            done = text.len() - strip_mark(&text[start..]).map_or(0, |(_, rest)| rest.len());
            parts.extend([json!({"type": "image"}), json!({"type": "text", "text": text[start..done]})]);
        }
    }
    parts.extend(
        (done < text.len() || parts.is_empty()).then(|| json!({"type": "text", "text": text[done..]})),
    );
    parts.into()
}

/// Writes out each image of a rendered prompt, and gives their numbers in the order in which they come.
pub(crate) fn expand(prompt: &str, token: &str, grids: &[Grid]) -> Result<(String, Vec<usize>), PromptError> {
    let (mut pieces, mut order) = (prompt.split(token), Vec::new());
    let mut text = pieces.next().unwrap_or_default().to_owned();
    let unplaced = || {
        Part::Messages.invalid("the chat template does not show each image once, in its place, or a text holds the reserved character U+FDD2")
    };
    for piece in pieces {
        let (number, rest) = strip_mark(piece).ok_or_else(unplaced)?;
        text += &grids.get(number).filter(|_| !order.contains(&number)).ok_or_else(unplaced)?.text(token);
        text += rest;
        order.push(number);
    }
    if order.len() == grids.len() { Ok((text, order)) } else { Err(unplaced()) }
}
