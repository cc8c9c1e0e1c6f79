//! A line of OpenAI's batch files: a request in, and an answer or an error out.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::crew::{Answer, Call};
use super::lines::LINE_BYTES;
use super::parts::{Entry, Tokens};
use crate::request::{Error, ErrorKind};

/// Each field is read apart, so that a line with one bad field is still known by its `custom_id`.
#[derive(Deserialize)]
pub struct Fields<'a> {
    #[serde(borrow)]
    custom_id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    url: Option<&'a RawValue>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

/// A line that is yet to be answered.
#[derive(Clone)]
pub struct Request {
    pub line: u64,
    /// The first line of its range.
    pub range: u64,
    pub custom_id: Option<String>,
    pub call: Result<Call, Fault>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Fault {
    code: Option<String>,
    message: String,
    param: Option<String>,
    #[serde(default)]
    line: u64,
}

#[derive(Serialize)]
struct Output<'a> {
    id: String,
    custom_id: Option<&'a str>,
    response: Option<Response<'a>>,
    error: Option<Fault>,
}

#[derive(Serialize)]
struct Response<'a> {
    status_code: u16,
    request_id: &'a str,
    body: &'a RawValue,
}

impl<'a> Fields<'a> {
    pub fn parse(text: &'a [u8]) -> Result<Self, Fault> {
        let not_json = |why: &str| Fault::new("invalid_json_line", None, format!("The line is not {why}."));
        let text = str::from_utf8(text).map_err(|_| not_json("UTF-8 text"))?;
        if !text.starts_with('{') {
            return Err(not_json("a JSON object"));
        }
        // serde would call it line 1.
        let cause = |error: serde_json::Error| error.to_string().replace(" at line 1 ", " at ");
        serde_json::from_str(text).map_err(|error| not_json(&format!("valid JSON: {}", cause(error))))
    }

    pub fn custom_id(&self) -> Option<String> {
        string(self.custom_id)
    }

    pub fn call(&self, endpoint: Option<&str>) -> Result<Call, Fault> {
        let invalid = |param: &str, must: &str| {
            Fault::new("invalid_request", Some(param), format!("`{param}` must be {must}."))
        };
        self.custom_id().ok_or_else(|| invalid("custom_id", "a string"))?;
        if self.method.is_some()
            && !string(self.method).is_some_and(|method| method.eq_ignore_ascii_case("POST"))
        {
            return Err(invalid("method", "POST"));
        }
        let url = self.url.map_or(endpoint.map(Into::into), |url| string(Some(url)));
        let url = url.ok_or_else(|| invalid("url", "a route, such as /v1/chat/completions"))?;
        if let Some(endpoint) = endpoint.filter(|&endpoint| endpoint != url) {
            return Err(invalid("url", &format!("the batch's endpoint, {endpoint}")));
        }
        let body = self.body.ok_or_else(|| invalid("body", "the request, as an object"))?;
        Ok(Call { url, body: bytes::Bytes::copy_from_slice(body.get().as_bytes()), folder: None })
    }
}

fn string(field: Option<&RawValue>) -> Option<String> {
    serde_json::from_str(field?.get()).ok()
}

impl Fault {
    fn new(code: &str, param: Option<&str>, message: String) -> Self {
        // An error shortens what it quotes.
        let message = Error::new(ErrorKind::Invalid, message).cause().into();
        Self { code: Some(code.into()), message, param: param.map(Into::into), line: 0 }
    }

    pub fn repeated(first_line: u64) -> Self {
        Self::new(
            "duplicate_custom_id",
            Some("custom_id"),
            format!("Line {first_line} has the same `custom_id`."),
        )
    }

    pub fn too_long() -> Self {
        Self::new("request_too_large", None, format!("The line is over the limit of {LINE_BYTES} bytes."))
    }

    pub fn too_slow() -> Self {
        let message = "A worker cannot answer this line within its time, even alone. Ask for fewer tokens.";
        Self::new("request_timeout", None, message.into())
    }

    /// Every dialect has its message at `error.message`.
    fn in_reply(body: &RawValue) -> Self {
        #[derive(Deserialize)]
        struct Envelope {
            error: Fault,
        }
        let fault =
            serde_json::from_str(body.get()).map_or_else(|_| Self::unexpected(), |Envelope { error }| error);
        Self { code: fault.code.or(Some("invalid_request".into())), ..fault }
    }

    pub fn unexpected() -> Self {
        Self::new("server_error", None, Error::unexpected().cause().into())
    }
}

impl Request {
    pub fn bytes(&self) -> usize {
        self.custom_id.as_ref().map_or(0, String::len) + self.call.as_ref().map_or(0, |call| call.body.len())
    }

    pub fn answered(&self, answer: &Answer) -> Entry {
        let Ok(body) = serde_json::from_slice(&answer.body) else { return self.failed(Fault::unexpected()) };
        let response = Response { status_code: answer.status, request_id: &answer.request_id, body };
        let fault = (answer.status != 200).then(|| Fault::in_reply(body));
        self.entry(Some(response), fault, answer.usage.into())
    }

    pub fn failed(&self, fault: Fault) -> Entry {
        self.entry(None, Some(fault), Tokens::default())
    }

    fn entry(&self, response: Option<Response>, fault: Option<Fault>, usage: Tokens) -> Entry {
        let (line, failure) = (self.line, fault.as_ref().map(|fault| fault.message.clone()));
        let error = fault.map(|fault| Fault { line, ..fault });
        let output =
            Output { id: format!("batch_req_{line}"), custom_id: self.custom_id.as_deref(), response, error };
        let output = serde_json::value::to_raw_value(&output).expect("a line is a struct with text keys");
        Entry { line, failure, usage, output }
    }
}
