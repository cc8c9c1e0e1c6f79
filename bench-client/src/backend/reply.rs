//! Follows a streamed reply, and notes when each token came.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::sse::EventParser;
use crate::json::word;
use crate::protocol::Protocol;

/// A reply that ended well. Times count from when the request was sent.
#[derive(Debug, Default)]
pub struct Reply {
    /// When each event with a token came. Never empty.
    pub token_times: Vec<Duration>,
    /// When the last token came, or the event that said why generation stopped.
    pub end: Duration,
    pub text: String,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Usage {
    #[serde(alias = "input_length")]
    pub prompt_tokens: Option<u32>,
    #[serde(alias = "generated_tokens")]
    pub completion_tokens: Option<u32>,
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
    /// The server sent an error event.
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

/// An event of any protocol. Their fields do not clash.
#[derive(Deserialize)]
struct Event {
    error: Option<Value>,
    choices: Option<Vec<Choice>>,
    #[serde(alias = "details")]
    usage: Option<Usage>,
    /// TGI.
    token: Option<TgiToken>,
    generated_text: Option<String>,
    /// Triton.
    text_output: Option<String>,
}

#[derive(Deserialize)]
struct Choice {
    text: Option<String>,
    delta: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Delta {
    role: Option<IgnoredAny>,
    content: Option<String>,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
struct TgiToken {
    text: String,
}

pub struct ReplyReader {
    protocol: Protocol,
    parser: EventParser,
    reply: Reply,
    /// An event has said why generation stopped.
    stopped: bool,
    done: bool,
}

impl ReplyReader {
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            parser: EventParser::default(),
            reply: Reply::default(),
            stopped: false,
            done: false,
        }
    }

    /// Takes the bytes that arrived at time `at`.
    pub fn feed(&mut self, chunk: &[u8], at: Duration) -> Result<(), Failure> {
        let events = self.parser.feed(chunk).map_err(|error| Failure::new(FailureKind::Malformed, error))?;
        events.iter().try_for_each(|data| self.read_event(data, at))
    }

    /// Whether the server has sent `[DONE]`.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Judges the reply, whose stream ended at time `at`.
    pub fn finish(mut self, at: Duration) -> Result<Reply, Failure> {
        if let Some(data) = self.parser.finish() {
            self.read_event(&data, at).map_err(|failure| match failure.kind {
                FailureKind::Malformed => {
                    Failure::new(FailureKind::Truncated, "the stream ended inside an event")
                }
                _ => failure,
            })?;
        }
        if self.reply.token_times.is_empty() {
            if !self.stopped {
                return Err(Failure::new(FailureKind::Malformed, "the reply has no event with a token"));
            }
            // The first token was the end token, which has no text.
            self.reply.token_times.push(self.reply.end);
        }
        // Triton marks no end of its own.
        if self.stopped || self.done || self.protocol == Protocol::Triton {
            Ok(self.reply)
        } else {
            Err(Failure::new(FailureKind::Truncated, "the stream ended before its last event"))
        }
    }

    fn read_event(&mut self, data: &[u8], at: Duration) -> Result<(), Failure> {
        self.done |= data.trim_ascii() == b"[DONE]";
        if self.done || data.trim_ascii().is_empty() {
            return Ok(());
        }
        let event: Event = serde_json::from_slice(data).map_err(|error| {
            Failure::new(FailureKind::Malformed, format_args!("{error} in {}", String::from_utf8_lossy(data)))
        })?;
        if let Some(error) = &event.error {
            return Err(Failure::new(FailureKind::StreamError, word(error.get("message").unwrap_or(error))));
        }
        if let Some(usage) = event.usage {
            self.reply.usage = usage;
        }
        let (token, stops) = match self.protocol {
            Protocol::Completions | Protocol::Chat => {
                event.choices.into_iter().flatten().next().map(Choice::token).unwrap_or_default()
            }
            Protocol::Tgi => (event.token.map(|token| token.text), event.generated_text.is_some()),
            Protocol::Triton => (event.text_output, false),
        };
        if token.is_some() || stops {
            self.reply.end = at;
        }
        if let Some(text) = token {
            self.reply.token_times.push(at);
            self.reply.text += &text;
        }
        // TGI's full text leaves out the special tokens that its events spell.
        if let Some(text) = event.generated_text {
            self.reply.text = text;
        }
        self.stopped |= stops;
        Ok(())
    }
}

impl Choice {
    /// The token's text if the event carries a token, and whether generation stops here.
    fn token(self) -> (Option<String>, bool) {
        let stops = self.finish_reason.is_some_and(|reason| !reason.is_empty());
        let delta = self.delta.unwrap_or_default();
        let parts = [self.text, delta.reasoning_content.or(delta.reasoning), delta.content];
        // Part of a character comes as empty text. So do the role and the finish reason, which are no tokens.
        let partial = parts.iter().any(Option::is_some) && delta.role.is_none() && !stops;
        let text: String = parts.into_iter().flatten().collect();
        let calls = delta.tool_calls.is_some_and(|calls| !calls.is_empty());
        ((!text.is_empty() || partial || calls).then_some(text), stops)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads events that come 10 ms apart.
    fn read(protocol: Protocol, events: &[&str]) -> Result<Reply, Failure> {
        let mut reader = ReplyReader::new(protocol);
        for (event, tick) in events.iter().zip(1..) {
            reader.feed(format!("data: {event}\n\n").as_bytes(), Duration::from_millis(10 * tick))?;
        }
        reader.finish(Duration::from_secs(9))
    }

    fn millis(reply: &Reply) -> (Vec<u128>, u128) {
        (reply.token_times.iter().map(Duration::as_millis).collect(), reply.end.as_millis())
    }

    #[test]
    fn roles_finish_reasons_and_usage_are_no_tokens() {
        let events = [
            r#"{"choices":[{"delta":{"role":"assistant","content":""}}]}"#,
            r#"{"choices":[{"delta":{"reasoning_content":"a","reasoning":"a"}}]}"#,
            r#"{"choices":[{"delta":{"content":""}}]}"#,
            r#"{"choices":[{"delta":{"role":"assistant","content":"é"}}],"usage":null}"#,
            r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#,
            r#"{"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":4}}"#,
            "[DONE]",
        ];
        let reply = read(Protocol::Chat, &events).unwrap();
        assert_eq!(millis(&reply), (vec![20, 30, 40], 50));
        assert_eq!(
            (&*reply.text, reply.usage.prompt_tokens, reply.usage.completion_tokens),
            ("aé", Some(7), Some(4))
        );
    }

    #[test]
    fn an_answer_that_ends_at_once_has_a_first_token_time() {
        let reply =
            read(Protocol::Completions, &[r#"{"choices":[{"text":"","finish_reason":"stop"}]}"#]).unwrap();
        assert_eq!(millis(&reply), (vec![10], 10));
    }

    #[test]
    fn broken_streams_fail_by_kind() {
        let token = r#"{"choices":[{"text":"a"}]}"#;
        let kind = |events: &[&str]| read(Protocol::Completions, events).unwrap_err().kind;
        assert_eq!(kind(&[token]), FailureKind::Truncated);
        assert_eq!(kind(&[token, r#"{"error":{"message":"boom"}}"#, "[DONE]"]), FailureKind::StreamError);
        assert_eq!(kind(&[token, "{oops"]), FailureKind::Malformed);
        assert_eq!(kind(&["[DONE]"]), FailureKind::Malformed);
    }
}
