//! JSON that is sent inside a string, where the checks on a body do not see it.

use serde_json::Value;

use crate::http::body::measure;
use crate::request::Error;
use crate::request::limits;
use tealight_prompt::{GRAMMAR_BYTES, Message, mend_surrogates};

/// A JSON schema, or its text.
pub fn schema(param: &str, json: Value) -> Result<Value, Error> {
    let Value::String(text) = json else { return Ok(json) };
    limits::check(param, text.len(), GRAMMAR_BYTES, "bytes")?;
    measure([text.as_bytes()]).map_err(|error| error.about(param))?;
    let not_json = |error| Error::invalid(param, format!("`{param}` is not a JSON schema: {error}."));
    serde_json::from_str(&mend_surrogates(text)).map_err(not_json)
}

/// The arguments of earlier calls are all parsed for the template, so they share one body's limits.
pub fn check_arguments(param: &str, messages: &[Message]) -> Result<(), Error> {
    let calls = messages.iter().flat_map(|message| &message.tool_calls);
    let excess = |error: Error| Error::invalid(param, format!("In the arguments of calls: {error}"));
    measure(calls.map(|call| call.arguments.as_bytes())).map(drop).map_err(excess)
}
