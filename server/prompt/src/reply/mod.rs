//! Splits an answer into reasoning, content and tool calls while it is being generated.
//!
//! A grammar holds every call to one exact spelling, so a call is known by its head alone.

mod arguments;
mod budget;

use std::sync::Arc;

use serde_json::Value;

use self::arguments::Arguments;
pub use self::budget::ThinkingBudget;
use crate::ToolKind;
use crate::chat::calls::Calls;
use crate::chat::markup::{Notation, Thinking, ThoughtTags};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Content(String),
    Reasoning(String),
    /// A call begins. Its arguments follow.
    Call {
        index: usize,
        name: String,
        kind: ToolKind,
    },
    /// A function's JSON, or a custom tool's text.
    Arguments {
        index: usize,
        kind: ToolKind,
        text: String,
    },
}

/// The joined pieces are the same however the text is cut. The default passes everything on as content.
#[derive(Clone, Debug, Default)]
pub struct ReplyParser {
    state: State,
    /// Text whose meaning depends on what follows.
    held: String,
    tags: ThoughtTags,
    heads: Arc<[Head]>,
    /// Whether a call may follow content.
    calls_anywhere: bool,
    /// Whether all that follows the reasoning is calls, so that a head which was cut short is no content.
    only_calls: bool,
    free_text: bool,
    /// Set once the reasoning has ended. A model may then write the closing tag again, and free text drops it.
    has_reasoned: bool,
    /// Characters to drop before the next text.
    skip: &'static [char],
    calls: usize,
}

#[derive(Debug)]
struct Head {
    /// Of an answer's first call, and of a later one.
    texts: [String; 2],
    name: String,
    kind: ToolKind,
    notation: Notation,
    /// Null unless the notation needs them.
    parameters: Arc<Value>,
}

#[derive(Clone, Debug, Default)]
enum State {
    MayThink,
    Reasoning,
    MayCall,
    #[default]
    Content,
    Arguments(Arguments),
    BetweenCalls,
}

impl ReplyParser {
    /// `free_text` says that no format holds the content. `spaced` says that the tokenizer's first word
    /// comes with a space that is no part of the answer.
    pub(crate) fn new(thinking: Thinking, calls: Option<&Calls>, free_text: bool, spaced: bool) -> Self {
        let heads = calls.into_iter().flat_map(|calls| {
            calls.tools.iter().map(|tool| Head {
                texts: [calls.syntax.head(&tool.name), calls.syntax.later_head(&tool.name)],
                notation: calls.syntax.notation(),
                parameters: Arc::new(
                    tool.parameters
                        .as_ref()
                        .filter(|_| calls.syntax.notation() == Notation::Xml)
                        .cloned()
                        .into(),
                ),
                name: tool.name.clone(),
                kind: tool.kind,
            })
        });
        let (state, skip): (_, &[char]) = match thinking {
            Thinking::Begun(_) => (State::Reasoning, &['\n']),
            Thinking::Optional(_) => (State::MayThink, &[]),
            Thinking::Never => (State::MayCall, &[]),
        };
        Self {
            state,
            skip: if spaced && free_text && skip.is_empty() { &[' '] } else { skip },
            tags: thinking.tags(),
            heads: heads.collect(),
            free_text,
            calls_anywhere: free_text && calls.is_some_and(Calls::may_follow_text),
            only_calls: calls.is_some_and(|calls| calls.required),
            ..Self::default()
        }
    }

    /// Whether the text so far ends between the tags.
    pub fn is_reasoning(&self) -> bool {
        matches!(self.state, State::Reasoning)
    }

    fn may_reason(&self) -> bool {
        matches!(self.state, State::MayThink | State::Reasoning)
    }

    pub fn push(&mut self, text: &str) -> Vec<Piece> {
        self.held.push_str(text);
        let mut pieces = Vec::new();
        while self.step(&mut pieces) {}
        pieces
    }

    /// Gives up the text that was held back in case a tag followed.
    pub fn finish(&mut self) -> Vec<Piece> {
        let mut pieces = Vec::new();
        match self.state {
            State::Reasoning => self.emit(self.held.len(), Piece::Reasoning, &mut pieces),
            State::Arguments(_) | State::BetweenCalls => self.held.clear(),
            _ if self.only_calls => self.held.clear(),
            _ => self.emit(self.held.len(), Piece::Content, &mut pieces),
        }
        pieces
    }

    /// Whether the state changed, so that the rest of the held text needs another look.
    fn step(&mut self, pieces: &mut Vec<Piece>) -> bool {
        self.held.drain(..self.held.len() - self.held.trim_start_matches(self.skip).len());
        if self.held.is_empty() {
            return false;
        }
        self.skip = &[];
        let next = match &mut self.state {
            State::MayThink => self.open_reasoning(),
            State::Reasoning => self.read_reasoning(pieces),
            State::MayCall => self.open_answer(pieces),
            State::Content => self.read_content(pieces),
            State::Arguments(arguments) => {
                let ((text, has_ended), kind) = (arguments.read(&mut self.held), arguments.kind());
                pieces.extend((!text.is_empty()).then(|| Piece::Arguments {
                    index: self.calls - 1,
                    kind,
                    text,
                }));
                has_ended.then_some(State::BetweenCalls)
            }
            State::BetweenCalls => match self.find_call() {
                (start, Some(head)) => Some(self.open_call(start, head, pieces)),
                (_, None) => None,
            },
        };
        next.map(|next| self.state = next).is_some()
    }

    fn open_reasoning(&mut self) -> Option<State> {
        if self.held.starts_with(self.tags.open()) {
            self.pass_tag(self.tags.open().len());
            return Some(State::Reasoning);
        }
        (!self.tags.open().starts_with(&self.held)).then_some(State::MayCall)
    }

    fn read_reasoning(&mut self, pieces: &mut Vec<Piece>) -> Option<State> {
        let (start, whole) = find(&self.held, self.tags.close());
        let end = self.held[..start].trim_end_matches('\n').len();
        self.emit(end, Piece::Reasoning, pieces);
        whole.then(|| {
            self.pass_tag(start - end + self.tags.close().len());
            self.has_reasoned = true;
            State::MayCall
        })
    }

    fn open_answer(&mut self, pieces: &mut Vec<Piece>) -> Option<State> {
        match (self.find_call(), self.find_stray()) {
            ((0, Some(head)), _) => Some(self.open_call(0, head, pieces)),
            (_, (0, true)) => {
                self.pass_tag(self.tags.close().len());
                Some(State::MayCall)
            }
            ((0, None), _) | (_, (0, false)) => None,
            _ => Some(State::Content),
        }
    }

    fn read_content(&mut self, pieces: &mut Vec<Piece>) -> Option<State> {
        let (call, head) = if self.calls_anywhere { self.find_call() } else { (self.held.len(), None) };
        let (stray, is_whole) = self.find_stray();
        let before = &self.held[..call.min(stray)];
        let end = if self.calls_anywhere { before.trim_end_matches('\n').len() } else { before.len() };
        self.emit(end, Piece::Content, pieces);
        if is_whole && stray < call {
            self.held.drain(stray - end..stray - end + self.tags.close().len());
            return Some(State::Content);
        }
        Some(self.open_call(call - end, head?, pieces))
    }

    fn find_stray(&self) -> (usize, bool) {
        if self.free_text && self.has_reasoned {
            find(&self.held, self.tags.close())
        } else {
            (self.held.len(), false)
        }
    }

    /// Where the first call starts or may yet start, and its head once that is whole.
    fn find_call(&self) -> (usize, Option<usize>) {
        let found = self.heads.iter().enumerate().map(|(index, head)| {
            let (start, whole) = find(&self.held, &head.texts[self.calls.min(1)]);
            (start, whole.then_some(index))
        });
        found.min_by_key(|(start, head)| (*start, head.is_none())).unwrap_or((self.held.len(), None))
    }

    fn open_call(&mut self, start: usize, head: usize, pieces: &mut Vec<Piece>) -> State {
        let Head { texts, name, kind, notation, parameters } = &self.heads[head];
        self.held.drain(..start + texts[self.calls.min(1)].len());
        pieces.push(Piece::Call { index: self.calls, name: name.clone(), kind: *kind });
        self.calls += 1;
        State::Arguments(Arguments::new(*notation, *kind, parameters))
    }

    /// Drops a tag, and the line breaks that follow it.
    fn pass_tag(&mut self, bytes: usize) {
        self.held.drain(..bytes);
        self.skip = &['\n'];
    }

    fn emit(&mut self, bytes: usize, piece: impl FnOnce(String) -> Piece, pieces: &mut Vec<Piece>) {
        if bytes > 0 {
            pieces.push(piece(self.held.drain(..bytes).collect()));
        }
    }
}

/// Where `tag` starts in `text`, and whether all of it is there. If not, the text ends with its beginning,
/// which may be empty.
fn find(text: &str, tag: &str) -> (usize, bool) {
    let begun = || {
        let starts = text.len().saturating_sub(tag.len())..text.len();
        starts.into_iter().find(|start| text.get(*start..).is_some_and(|rest| tag.starts_with(rest)))
    };
    text.find(tag).map_or_else(|| (begun().unwrap_or(text.len()), false), |start| (start, true))
}
