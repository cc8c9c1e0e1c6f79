//! Follows a streamed reply, and notes when each token came.

use std::fmt;
use std::time::Duration;

use super::event::{self, Event, Finish, Usage};
use super::sse::{EventParser, RawEvent};
use crate::protocol::Protocol;

/// A server that never stops writing must not fill our memory.
pub const MAX_REPLY_BYTES: usize = 64 << 20;

/// A reply that ended well. Times count from when the request was sent.
#[derive(Debug, Default)]
pub struct Reply {
    /// When each event with a token came. Empty only for an encoder.
    pub token_times: Vec<Duration>,
    /// When the last token came, or the event that said why generation stopped, or an encoder's last byte.
    pub end: Duration,
    pub text: String,
    pub usage: Usage,
    /// `[DONE]` came with no finish reason or usage before it, so only its length shows that the answer is whole.
    pub ended_unexplained: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{kind}: {message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        const MAX_CHARS: usize = 400;
        Self { kind, message: message.to_string().trim().chars().take(MAX_CHARS).collect() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum FailureKind {
    #[error("connect")]
    Connect,
    #[error("timeout")]
    Timeout,
    #[error("http_{0}")]
    Status(u16),
    /// The server sent an error event, or a finish reason such as `abort`.
    #[error("stream_error")]
    StreamError,
    /// The connection or the stream ended before the reply did.
    #[error("truncated")]
    Truncated,
    #[error("malformed")]
    Malformed,
    #[error("credentials")]
    Credentials,
}

pub struct ReplyReader {
    protocol: Protocol,
    parser: EventParser,
    reply: Reply,
    finish: Option<Finish>,
    done: bool,
    last_progress: Duration,
}

impl ReplyReader {
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            parser: EventParser::default(),
            reply: Reply::default(),
            finish: None,
            done: false,
            last_progress: Duration::ZERO,
        }
    }

    /// Takes the bytes that arrived at time `at`.
    pub fn feed(&mut self, chunk: &[u8], at: Duration) -> Result<(), Failure> {
        let events = self.parser.feed(chunk).map_err(|error| Failure::new(FailureKind::Malformed, error))?;
        events.iter().try_for_each(|event| self.read_event(event, at))
    }

    /// Whether the server has sent `[DONE]`.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// When the answer last grew or first ended. Pings and empty events do not count.
    pub fn last_progress(&self) -> Duration {
        self.last_progress
    }

    /// Judges the reply, whose stream ended at time `at`.
    pub fn finish(mut self, at: Duration) -> Result<Reply, Failure> {
        let truncated = |why| Failure::new(FailureKind::Truncated, why);
        if let Some(event) = self.parser.finish() {
            self.read_event(&event, at).map_err(|failure| match failure.kind {
                FailureKind::Malformed => truncated("the stream ended inside an event"),
                _ => failure,
            })?;
        }
        let Self { mut reply, finish, .. } = self;
        let counted = reply.usage.completion_tokens;
        let is_empty =
            reply.text.is_empty() && counted.map_or(reply.token_times.is_empty(), |count| count == 0);
        if is_empty && finish == Some(Finish::AtLimit) {
            return Err(truncated("the answer was cut before its first token"));
        }
        if reply.token_times.is_empty() {
            if finish.is_none() {
                return Err(Failure::new(FailureKind::Malformed, "the reply has no event with a token"));
            }
            // The first token was the end token, which has no text.
            reply.token_times.push(reply.end);
        }
        // Triton marks no end of its own.
        if finish.is_none() && self.protocol != Protocol::Triton {
            if !self.done {
                return Err(truncated("the stream ended before its last event"));
            }
            reply.ended_unexplained = counted.is_none();
        }
        Ok(reply)
    }

    fn read_event(&mut self, RawEvent { data, is_error }: &RawEvent, at: Duration) -> Result<(), Failure> {
        let text = || String::from_utf8_lossy(data);
        if *is_error && !self.done {
            return Err(event::reported(&serde_json::from_slice(data).unwrap_or_else(|_| text().into())));
        }
        self.done |= data.trim_ascii() == b"[DONE]";
        if self.done || data.trim_ascii().is_empty() {
            return Ok(());
        }
        let mut event: Event = serde_json::from_slice(data)
            .map_err(|error| Failure::new(FailureKind::Malformed, format_args!("{error} in {}", text())))?;
        let finish = event.finish()?;
        let token = event.take_token(self.protocol, finish.is_some());
        if token.as_ref().is_some_and(|token| !token.is_blank) || (finish.is_some() && self.finish.is_none())
        {
            self.last_progress = at;
        }
        self.finish = self.finish.or(finish);

        let reply = &mut self.reply;
        reply.usage = event.usage().unwrap_or(reply.usage);
        if token.is_some() || finish.is_some() {
            reply.end = at;
        }
        if let Some(token) = token {
            reply.token_times.push(at);
            reply.text += &token.text;
        }
        // TGI's full text leaves out the special tokens that its events spell.
        if let Some(text) = event.generated_text {
            reply.text = text;
        }
        if reply.text.len() + size_of_val(&reply.token_times[..]) > MAX_REPLY_BYTES {
            let why = format!("the answer is longer than {MAX_REPLY_BYTES} bytes");
            return Err(Failure::new(FailureKind::Malformed, why));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
