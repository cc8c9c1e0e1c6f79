//! Who may call a route.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Gate;
use crate::lambda::Trigger;
use crate::request::{Error, ErrorKind};

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Open,
    /// The caller needs the API key, if there is one.
    Keyed,
    /// For a direct invocation of the function. Off Lambda, the key stands in for IAM.
    Invoked,
}

/// Runs before the body is read or a model is loaded.
pub async fn guard(
    State((gate, access)): State<(Arc<Gate>, Access)>,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    match access {
        Access::Open => {}
        Access::Keyed => check_key(&gate, request.headers())?,
        Access::Invoked => check_invocation(&gate, request.headers())?,
    }
    Ok(next.run(request).await)
}

fn check_invocation(gate: &Gate, headers: &HeaderMap) -> Result<(), Error> {
    let trigger = Trigger::from_headers(headers);
    // Only on Lambda does the adapter vouch for that header, and IAM for the caller.
    if !gate.is_on_lambda || trigger != Some(Trigger::Direct) {
        check_key(gate, headers)?;
    }
    if trigger == Some(Trigger::Url) {
        let cause = "This route is not served through a URL. Invoke the function directly.";
        return Err(Error::new(ErrorKind::Forbidden, cause));
    }
    Ok(())
}

fn check_key(gate: &Gate, headers: &HeaderMap) -> Result<(), Error> {
    if gate.options.keys().next().is_none() {
        return Ok(());
    }
    let anthropics = headers.get("x-api-key").map(|key| key.as_bytes().trim_ascii());
    // Digests are of one length, so the time taken does not give away the key's.
    let given: Vec<_> = bearer(headers).into_iter().chain(anthropics).map(Sha256::digest).collect();
    if gate.options.keys().any(|key| given.iter().any(|given| given[..].ct_eq(key).into())) {
        return Ok(());
    }
    let message = match given[..] {
        [] => "This server needs an API key. Send it as `Authorization: Bearer KEY`, or as `x-api-key`.",
        _ => "The API key is incorrect.",
    };
    Err(Error::new(ErrorKind::Unauthorized, message))
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, key) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then_some(key.trim_ascii())
}
