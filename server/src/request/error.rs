//! Why a request failed, in terms that any dialect can render.

use tealight_store::StoreError;

use crate::memory::Shortage;

/// Causes quote what the client sent, which can be megabytes.
const CAUSE_CHARS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    ContextOverflow,
    Unauthorized,
    Forbidden,
    NotFound,
    ModelNotFound,
    MethodNotAllowed,
    /// Before there was an answer to cut short.
    OutOfTime,
    TooLarge,
    Overloaded,
    Loading,
    LoadFailed,
    Internal,
}

impl ErrorKind {
    pub fn is_servers_fault(self) -> bool {
        matches!(self, Self::Loading | Self::LoadFailed | Self::Internal)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    field: Option<String>,
}

/// What the caller calls the fields that a task may find fault with.
#[derive(Clone, Copy)]
pub struct FieldNames {
    pub input: &'static str,
    pub format: &'static str,
}

impl Default for FieldNames {
    fn default() -> Self {
        Self { input: "messages", format: "response_format" }
    }
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: shorten(cause.into()), field: None }
    }

    pub fn invalid(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, cause).about(field)
    }

    pub fn missing(field: &str) -> Self {
        Self::invalid(field, format!("`{field}` is required."))
    }

    pub fn about(self, field: impl Into<String>) -> Self {
        Self { field: Some(shorten(field.into())), ..self }
    }

    /// A panic. Its text goes to the log only.
    pub fn unexpected() -> Self {
        Self::new(ErrorKind::Internal, "The server failed while handling this request.")
    }

    pub fn out_of_time() -> Self {
        Self::new(ErrorKind::OutOfTime, "The request's time ran out while it was prepared.")
    }

    pub fn queue_full() -> Self {
        Self::new(ErrorKind::Overloaded, "The queue is full. Try again shortly.")
    }

    pub fn model_not_found(asked: &str, served: &str) -> Self {
        let message = format!(
            "The model `{asked}` does not exist. This server serves `{served}`; --model-alias gives it further names."
        );
        Self::new(ErrorKind::ModelNotFound, message).about("model")
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The request's field that is at fault.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }
}

impl From<Shortage> for Error {
    fn from(shortage: Shortage) -> Self {
        let can_pass = !matches!(shortage, Shortage::ForGood { .. });
        Self::new(if can_pass { ErrorKind::Overloaded } else { ErrorKind::Invalid }, shortage.to_string())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::new(ErrorKind::Internal, error.to_string())
    }
}

/// Keeps both ends, since the cause or the remedy usually follows the quotation.
fn shorten(text: String) -> String {
    let head = text.char_indices().nth(CAUSE_CHARS / 2);
    let tail = text.char_indices().nth_back(CAUSE_CHARS / 2);
    match head.zip(tail) {
        Some(((head, _), (tail, _))) if head < tail => format!("{}…{}", &text[..head], &text[tail..]),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_quotation_is_cut_and_the_remedy_is_kept() {
        let error = Error::model_not_found(&"é".repeat(100_000), "small");
        assert!(error.cause().chars().count() < CAUSE_CHARS + 10);
        assert!(error.cause().ends_with("This server serves `small`; --model-alias gives it further names."));
    }
}
