//! What a server says in one event or one whole reply, in any protocol.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Failure, FailureKind};
use crate::json::word;
use crate::protocol::Protocol;

/// The finish reasons of whole answers. Servers keep inventing ways to fail, so any other is a failure.
const ENDED: [&str; 10] = [
    "stop",
    "tool_calls",
    "function_call",
    "tool_use",
    "eos",
    "eos_token",
    "end_id",
    "end_turn",
    "stop_sequence",
    "stop_words",
];
const AT_LIMIT: [&str; 3] = ["length", "max_tokens", "model_length"];
/// What some servers write in place of null.
const UNFINISHED: [&str; 4] = ["", "null", "none", "not_finished"];

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Usage {
    #[serde(alias = "input_length")]
    pub prompt_tokens: Option<u32>,
    #[serde(alias = "generated_tokens")]
    pub completion_tokens: Option<u32>,
}

/// How a whole answer ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finish {
    Ended,
    AtLimit,
}

/// The protocols' fields do not clash.
#[derive(Deserialize)]
pub struct Event {
    error: Option<Value>,
    /// SGLang and older vLLM send an error unwrapped, and mark it here.
    object: Option<Value>,
    r#type: Option<Value>,
    message: Option<Value>,
    choices: Option<Vec<Choice>>,
    usage: Option<Usage>,
    /// TGI.
    token: Option<TgiToken>,
    details: Option<TgiDetails>,
    pub generated_text: Option<String>,
    /// Triton.
    text_output: Option<String>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Choice {
    text: Option<String>,
    delta: Option<Delta>,
    finish_reason: Option<String>,
    stop_reason: Option<Value>,
    error: Option<Value>,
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

#[derive(Deserialize)]
struct TgiDetails {
    finish_reason: Option<String>,
    #[serde(flatten)]
    usage: Usage,
}

/// What an event adds to the answer.
pub struct Token {
    pub text: String,
    /// Part of a character looks just like an event that only keeps the connection open.
    pub is_blank: bool,
}

impl Event {
    /// How the answer ends here, if it does, or the failure that the server reports.
    pub fn finish(&self) -> Result<Option<Finish>, Failure> {
        let is_error = [&self.object, &self.r#type].into_iter().flatten().any(|mark| mark == "error");
        if let Some(error) = &self.error {
            return Err(reported(error));
        } else if is_error {
            return Err(reported(self.message.as_ref().unwrap_or(&"an error event".into())));
        }
        let details = self.details.as_ref().and_then(|details| details.finish_reason.as_deref());
        let mut finish = judge(details.or(self.finish_reason.as_deref()))?;
        for choice in self.choices.iter().flatten() {
            finish = finish.or(choice.finish()?);
        }
        Ok(finish.or(self.generated_text.as_ref().map(|_| Finish::Ended)))
    }

    pub fn usage(&self) -> Option<Usage> {
        self.usage.or(self.details.as_ref().map(|details| details.usage))
    }

    pub fn take_token(&mut self, protocol: Protocol, finishes: bool) -> Option<Token> {
        let text = match protocol {
            Protocol::Completions | Protocol::Chat => {
                return self.choices.take()?.into_iter().next()?.token(finishes);
            }
            Protocol::Tgi => self.token.take()?.text,
            Protocol::Triton => self.text_output.take()?,
            Protocol::Embeddings | Protocol::Rerank => return None,
        };
        Some(Token { is_blank: text.is_empty(), text })
    }
}

impl Choice {
    fn finish(&self) -> Result<Option<Finish>, Failure> {
        if let Some(error) = &self.error {
            return Err(reported(error));
        }
        let finish = judge(self.finish_reason.as_deref())?;
        if finish == Some(Finish::AtLimit) && self.stop_reason.as_ref().is_some_and(|why| why == "deadline") {
            return Err(Failure::new(FailureKind::Timeout, "the server's deadline cut the answer short"));
        }
        Ok(finish)
    }

    fn token(self, finishes: bool) -> Option<Token> {
        let delta = self.delta.unwrap_or_default();
        let parts = [self.text, delta.reasoning_content.or(delta.reasoning), delta.content];
        // Part of a character comes as empty text. So do the role and the finish reason, which are no tokens.
        let partial = parts.iter().any(Option::is_some) && delta.role.is_none() && !finishes;
        let text: String = parts.into_iter().flatten().collect();
        let is_blank = text.is_empty() && delta.tool_calls.is_none_or(|calls| calls.is_empty());
        (partial || !is_blank).then_some(Token { text, is_blank })
    }
}

fn judge(reason: Option<&str>) -> Result<Option<Finish>, Failure> {
    let Some(reason) = reason else { return Ok(None) };
    let among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(reason));
    if among(&UNFINISHED) {
        Ok(None)
    } else if among(&ENDED) {
        Ok(Some(Finish::Ended))
    } else if among(&AT_LIMIT) {
        Ok(Some(Finish::AtLimit))
    } else {
        Err(Failure::new(FailureKind::StreamError, format_args!("the finish reason is \"{reason}\"")))
    }
}

/// An error in the server's own words.
pub fn reported(error: &Value) -> Failure {
    let error = error.get("error").unwrap_or(error);
    Failure::new(FailureKind::StreamError, word(error.get("message").unwrap_or(error)))
}
