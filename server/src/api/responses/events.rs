//! Builds a response from updates, and tells each step as the event that the SDKs expect.

use serde::Serialize;
use serde_json::{Value, json};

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
    streams: bool,
    events: u64,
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

#[derive(Serialize)]
struct Event<'a> {
    r#type: &'a str,
    sequence_number: u64,
    #[serde(flatten)]
    fields: Value,
}

impl Builder {
    pub fn new(response: ResponseObject, tokenizer: Tokenizer, streams: bool) -> Self {
        Self { response, tokenizer, streams, events: 0, draft: None, logprobs: Vec::new() }
    }

    fn emit(&mut self, frames: &mut Frames, name: &str, fields: impl FnOnce(&ResponseObject) -> Value) {
        if self.streams {
            let name = format!("response.{name}");
            frames.named(
                &name,
                &Event { r#type: &name, sequence_number: self.events, fields: fields(&self.response) },
            );
            self.events += 1;
        }
    }

    fn emit_response(&mut self, frames: &mut Frames, name: &str) {
        self.emit(frames, name, |response| json!({"response": response}));
    }

    fn emit_item(&mut self, frames: &mut Frames, name: &str, item: &OutputItem) {
        self.emit(frames, name, |response| json!({"output_index": response.output.len(), "item": item}));
    }

    fn emit_within(
        &mut self,
        frames: &mut Frames,
        name: &str,
        draft: &Draft,
        fields: impl FnOnce() -> Value,
    ) {
        self.emit(frames, name, |response| {
            let mut fields = fields();
            fields["item_id"] = draft.id.as_str().into();
            fields["output_index"] = response.output.len().into();
            if !matches!(draft.kind, Kind::Call { .. }) {
                fields["content_index"] = 0.into();
            }
            fields
        });
    }

    fn open(&mut self, kind: Kind, frames: &mut Frames) {
        self.close(Status::Completed, frames);
        let draft =
            Draft { id: random_id(kind.id_prefix()), kind, text: String::new(), logprobs: Vec::new() };
        self.emit_item(frames, "output_item.added", &draft.item(Status::InProgress));
        if let Some(part) = draft.part() {
            self.emit_within(frames, "content_part.added", &draft, || json!({"part": part}));
        }
        self.draft = Some(draft);
    }

    fn write(&mut self, text: &str, frames: &mut Frames) {
        let Some(mut draft) = self.draft.take() else { return };
        let logprobs = std::mem::take(&mut self.logprobs);
        self.emit_within(frames, &format!("{}.delta", draft.kind.subject()), &draft, || match draft.kind {
            Kind::Message => json!({"delta": text, "logprobs": logprobs}),
            _ => json!({"delta": text}),
        });
        draft.text += text;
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
        self.emit_within(frames, &format!("{}.done", draft.kind.subject()), &draft, || match &draft.kind {
            Kind::Message => json!({"text": draft.text, "logprobs": draft.logprobs}),
            Kind::Reasoning => json!({"text": draft.text}),
            Kind::Call { name, .. } => json!({"name": name, "arguments": draft.text}),
        });
        if let Some(part) = draft.part() {
            self.emit_within(frames, "content_part.done", &draft, || json!({"part": part}));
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
