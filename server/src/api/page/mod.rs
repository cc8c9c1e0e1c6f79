//! GET /: a chat page in one self-contained reply.

use axum::http::header;
use axum::response::{Html, IntoResponse};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

const STYLE: &str = include_str!("chat.css");
const SCRIPT: &str = include_str!("chat.js");

/// Open the chat page
#[utoipa::path(get, path = "/", security(()),
    responses((status = 200, description = "The page", body = String, content_type = "text/html")))]
pub async fn chat_page() -> impl IntoResponse {
    let page = format!(include_str!("chat.html"), style = STYLE, script = SCRIPT);
    let [style, script] =
        [STYLE, SCRIPT].map(|source| BASE64_STANDARD.encode(Sha256::digest(source.replace("\r\n", "\n"))));
    // The page holds an API key, so nothing but its own code may run, and only this server may be called.
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    ([(header::CONTENT_SECURITY_POLICY, policy)], Html(page))
}
