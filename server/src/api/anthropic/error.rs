//! An error as Anthropic writes it.

use serde::Serialize;
use utoipa::ToSchema;

use crate::request::{Error, ErrorKind};

#[derive(Serialize, ToSchema)]
#[schema(as = MessagesErrorEnvelope)]
pub struct ErrorEnvelope {
    r#type: &'static str,
    error: ApiError,
}

#[derive(Serialize, ToSchema)]
#[schema(as = MessagesError)]
struct ApiError {
    r#type: &'static str,
    message: String,
}

impl ErrorEnvelope {
    pub fn new(error: &Error) -> Self {
        let r#type = match error.kind() {
            ErrorKind::Unauthorized => "authentication_error",
            ErrorKind::Forbidden => "permission_error",
            ErrorKind::NotFound | ErrorKind::ModelNotFound => "not_found_error",
            ErrorKind::TooLarge => "request_too_large",
            ErrorKind::Overloaded => "rate_limit_error",
            ErrorKind::OutOfTime => "timeout_error",
            kind if kind.is_servers_fault() => "api_error",
            _ => "invalid_request_error",
        };
        // The envelope has no place for the field at fault, so the message must name it.
        let unnamed = error.field().filter(|field| !error.cause().contains(field));
        // Clients know an overflow by these words.
        let opening =
            if error.kind() == ErrorKind::ContextOverflow { Some("prompt is too long") } else { unnamed };
        let message = opening.map_or(error.cause().into(), |opening| format!("{opening}: {error}"));
        Self { r#type: "error", error: ApiError { r#type, message } }
    }
}
