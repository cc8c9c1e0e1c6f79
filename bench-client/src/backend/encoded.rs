//! Reads the reply to an embedding or rerank request, which comes whole.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::event::{self, Usage};
use super::{Failure, FailureKind, Reply};

#[derive(Deserialize)]
struct Encoded {
    error: Option<Value>,
    #[serde(alias = "results")]
    data: Option<Vec<IgnoredAny>>,
    usage: Option<Usage>,
}

/// Judges a reply whose last byte came at time `end`.
pub fn read(body: &[u8], end: Duration) -> Result<Reply, Failure> {
    let Encoded { error, data, usage } =
        serde_json::from_slice(body).map_err(|error| Failure::new(FailureKind::Malformed, error))?;
    if let Some(error) = error {
        return Err(event::reported(&error));
    }
    if data.is_none_or(|items| items.is_empty()) {
        return Err(Failure::new(FailureKind::Malformed, "the reply has no embedding and no score"));
    }
    let prompt_tokens = usage.and_then(|usage| usage.prompt_tokens);
    Ok(Reply { end, usage: Usage { prompt_tokens, completion_tokens: None }, ..Reply::default() })
}
