//! Builds a response from updates, and tells each step as the event that the SDKs expect.

use serde::Serialize;

use super::output::{IncompleteDetails, OutputItem, OutputPart, ResponseError, ResponseObject, Status};
use crate::api::logprobs::TokenLogprob;
use crate::api::sse::{Encoder, Frames};
use crate::context::random_id;
use crate::error::ApiError;
use crate::generation::{Finish, Update};
use crate::prompt::{Piece, Tokenizer};

/// A whole reply is built by the same steps as a stream, so the two cannot differ.
pub struct Builder {
    pub response: ResponseObject,
    tokenizer: Tokenizer,
    events: Emitter,
    draft: Option<Draft>,
    /// Of tokens whose text has yet to come out.
    logprobs: Vec<TokenLogprob>,
}

/// The item being written.
struct Draft {
    id: String,
    kind: Kind,
    text: String,
    logprobs: Vec<TokenLogprob>,
}

#[derive(PartialEq)]
enum Kind {
    Message,
    Reasoning,
    Call { call_id: String, name: String },
}

impl Kind {
    fn id_prefix(&self) -> &'static str {
        match self {
            Self::Message => "msg_",
            Self::Reasoning => "rs_",
            Self::Call { .. } => "fc_",
        }
    }

    /// What its `.delta` and `.done` events are named after.
    fn subject(&self) -> &'static str {
        match self {
            Self::Message => "output_text",
            Self::Reasoning => "reasoning_text",
            Self::Call { .. } => "function_call_arguments",
        }
    }
}

impl Draft {
    fn part(&self) -> Option<OutputPart> {
        let text = self.text.clone();
        match self.kind {
            Kind::Message => Some(OutputPart::OutputText {
                text,
                annotations: Vec::new(),
                logprobs: self.logprobs.clone(),
            }),
            Kind::Reasoning => Some(OutputPart::ReasoningText { text }),
            Kind::Call { .. } => None,
        }
    }

    /// An item is announced without parts.
    fn item(&self, status: Status) -> OutputItem {
        let id = self.id.clone();
        let content = self.part().filter(|_| status != Status::InProgress).into_iter().collect();
        match &self.kind {
            Kind::Message => OutputItem::Message { id, status, role: "assistant", content },
            Kind::Reasoning => OutputItem::Reasoning { id, status, summary: Vec::new(), content },
            Kind::Call { call_id, name } => {
                let (call_id, name, arguments) = (call_id.clone(), name.clone(), self.text.clone());
                OutputItem::FunctionCall { id, status, call_id, name, arguments }
            }
        }
    }
}

/// Each type of event has a few of these fields.
#[derive(Default, Serialize)]
struct Event<'a> {
    r#type: &'a str,
    sequence_number: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    item_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_index: Option<usize>,
    #[serde(flatten)]
    payload: Option<Payload<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Payload<'a> {
    Response { response: &'a ResponseObject },
    Item { item: &'a OutputItem },
    Part { part: OutputPart },
    Delta { delta: &'a str },
    TextDelta { delta: &'a str, logprobs: &'a [TokenLogprob] },
    Text { text: &'a str, logprobs: &'a [TokenLogprob] },
    Reasoning { text: &'a str },
    Arguments { name: &'a str, arguments: &'a str },
}

/// Numbers the events of a stream, and drops those of a whole reply.
struct Emitter {
    streams: bool,
    sent: u64,
}

impl Emitter {
    fn emit(&mut self, frames: &mut Frames, name: &str, event: Event) {
        if self.streams {
            let name = format!("response.{name}");
            frames.named(&name, &Event { r#type: &name, sequence_number: self.sent, ..event });
            self.sent += 1;
        }
    }
}

impl Builder {
    pub fn new(response: ResponseObject, tokenizer: Tokenizer, streams: bool) -> Self {
        Self { response, tokenizer, events: Emitter { streams, sent: 0 }, draft: None, logprobs: Vec::new() }
    }

    fn emit_response(&mut self, frames: &mut Frames, name: &str) {
        let payload = Some(Payload::Response { response: &self.response });
        self.events.emit(frames, name, Event { payload, ..Event::default() });
    }

    fn emit_item(&mut self, frames: &mut Frames, name: &str, item: &OutputItem) {
        let (output_index, payload) = (Some(self.response.output.len()), Some(Payload::Item { item }));
        self.events.emit(frames, name, Event { output_index, payload, ..Event::default() });
    }

    fn emit_within(&mut self, frames: &mut Frames, name: &str, draft: &Draft, payload: Payload) {
        let event = Event {
            output_index: Some(self.response.output.len()),
            item_id: Some(&draft.id),
            content_index: (!matches!(draft.kind, Kind::Call { .. })).then_some(0),
            payload: Some(payload),
            ..Event::default()
        };
        self.events.emit(frames, name, event);
    }

    fn open(&mut self, kind: Kind, frames: &mut Frames) {
        self.close(Status::Completed, frames);
        let draft =
            Draft { id: random_id(kind.id_prefix()), kind, text: String::new(), logprobs: Vec::new() };
        self.emit_item(frames, "output_item.added", &draft.item(Status::InProgress));
        if let Some(part) = draft.part() {
            self.emit_within(frames, "content_part.added", &draft, Payload::Part { part });
        }
        self.draft = Some(draft);
    }

    fn write(&mut self, delta: &str, frames: &mut Frames) {
        let Some(mut draft) = self.draft.take() else { return };
        let logprobs = std::mem::take(&mut self.logprobs);
        let payload = match draft.kind {
            Kind::Message => Payload::TextDelta { delta, logprobs: &logprobs },
            Kind::Reasoning | Kind::Call { .. } => Payload::Delta { delta },
        };
        self.emit_within(frames, &format!("{}.delta", draft.kind.subject()), &draft, payload);
        draft.text += delta;
        draft.logprobs.extend(logprobs);
        self.draft = Some(draft);
    }

    fn write_as(&mut self, kind: Kind, text: &str, frames: &mut Frames) {
        if self.draft.as_ref().is_none_or(|draft| draft.kind != kind) {
            self.open(kind, frames);
        }
        self.write(text, frames);
    }

    fn close(&mut self, status: Status, frames: &mut Frames) {
        let Some(draft) = self.draft.take() else { return };
        let payload = match &draft.kind {
            Kind::Message => Payload::Text { text: &draft.text, logprobs: &draft.logprobs },
            Kind::Reasoning => Payload::Reasoning { text: &draft.text },
            Kind::Call { name, .. } => Payload::Arguments { name, arguments: &draft.text },
        };
        self.emit_within(frames, &format!("{}.done", draft.kind.subject()), &draft, payload);
        if let Some(part) = draft.part() {
            self.emit_within(frames, "content_part.done", &draft, Payload::Part { part });
        }
        let item = draft.item(status);
        self.emit_item(frames, "output_item.done", &item);
        self.response.output.push(item);
    }

    fn finish(&mut self, finish: Finish, frames: &mut Frames) {
        let was_cut = finish == Finish::Length;
        let (status, event) =
            if was_cut { (Status::Incomplete, "incomplete") } else { (Status::Completed, "completed") };
        // Clients expect an item even in an empty answer.
        if self.draft.is_none() {
            self.open(Kind::Message, frames);
        }
        self.close(status, frames);
        self.response.status = status;
        self.response.incomplete_details =
            was_cut.then_some(IncompleteDetails { reason: "max_output_tokens" });
        self.emit_response(frames, event);
    }
}

impl Encoder for Builder {
    fn begin(&mut self, frames: &mut Frames) {
        self.emit_response(frames, "created");
        self.emit_response(frames, "in_progress");
    }

    fn update(&mut self, update: Update, frames: &mut Frames) {
        self.logprobs.extend(TokenLogprob::list(update.delta.tokens, &self.tokenizer));
        for piece in update.delta.pieces {
            match piece {
                Piece::Content(text) => self.write_as(Kind::Message, &text, frames),
                Piece::Reasoning(text) => self.write_as(Kind::Reasoning, &text, frames),
                Piece::Call { name, .. } => {
                    self.open(Kind::Call { call_id: random_id("call_"), name }, frames)
                }
                Piece::Arguments { text, .. } => self.write(&text, frames),
            }
        }
        if let Some(finish) = update.delta.finish {
            self.response.usage = Some(update.usage.into());
            self.response.timings = update.timings;
            self.finish(finish, frames);
        }
    }

    fn fail(&mut self, error: ApiError, frames: &mut Frames) {
        self.close(Status::Incomplete, frames);
        let code = if error.status().is_server_error() { "server_error" } else { "invalid_prompt" };
        self.response.status = Status::Failed;
        self.response.error = Some(ResponseError { code, message: error.message().to_owned() });
        self.emit_response(frames, "failed");
    }
}
