//! What the Web Adapter says about a request. Off Lambda any client can send these headers.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use axum::http::HeaderMap;
use serde::Deserialize;

/// Time to send the last events on a function that has a fraction of a CPU.
const CLOSING_TIME: Duration = Duration::from_millis(500);

pub struct Invocation {
    pub request_id: String,
    /// When generation must end for the reply to be complete before Lambda stops the function.
    pub stop_at: Option<Instant>,
}

#[derive(Deserialize)]
struct Context {
    #[serde(default)]
    request_id: String,
    /// Milliseconds since the epoch.
    deadline: Option<u64>,
}

impl Invocation {
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let context: Context =
            serde_json::from_slice(headers.get("x-amzn-lambda-context")?.as_bytes()).ok()?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let stop_at = context.deadline.filter(|&deadline| deadline > 0).and_then(|deadline| {
            let left = Duration::from_millis(deadline).saturating_sub(now);
            Instant::now().checked_add(left - CLOSING_TIME.min(left / 2))
        });
        Some(Self { request_id: context.request_id, stop_at })
    }
}

/// How a request reached the adapter.
#[derive(Debug, PartialEq)]
pub enum Trigger {
    /// The Invoke API, which IAM guards.
    Direct,
    /// A Function URL, an API gateway or a load balancer.
    Url,
}

impl Trigger {
    /// The adapter overwrites this header: with `null` for a direct invocation, else with an object.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let mut contexts = headers.get_all("x-amzn-request-context").iter().peekable();
        contexts.peek()?;
        Some(if contexts.all(|context| context == "null") { Self::Direct } else { Self::Url })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(name: &'static str, values: &[&str]) -> HeaderMap {
        values.iter().map(|value| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn invocation(context: &str) -> Option<Invocation> {
        Invocation::from_headers(&headers("x-amzn-lambda-context", &[context]))
    }

    #[test]
    fn generation_stops_before_the_deadline() {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
        let hour = invocation(&format!(r#"{{"request_id":"r1","deadline":{}}}"#, now + 3_600_000)).unwrap();
        assert_eq!(hour.request_id, "r1");
        let left = hour.stop_at.unwrap() - Instant::now();
        assert!(left <= Duration::from_millis(3_599_500) && left > Duration::from_secs(3000), "{left:?}");
        assert!(invocation(r#"{"deadline":1}"#).unwrap().stop_at.unwrap() <= Instant::now());
    }

    #[test]
    fn a_context_without_a_deadline_sets_none() {
        assert!(invocation(r#"{"request_id":"r1"}"#).unwrap().stop_at.is_none());
        assert!(invocation(r#"{"deadline":0}"#).unwrap().stop_at.is_none());
        assert!(invocation("not json").is_none());
    }

    #[test]
    fn only_a_null_context_is_direct() {
        let trigger = |values| Trigger::from_headers(&headers("x-amzn-request-context", values));
        assert_eq!(trigger(&["null"]), Some(Trigger::Direct));
        assert_eq!(trigger(&["{}"]), Some(Trigger::Url));
        assert_eq!(trigger(&["null", "{}"]), Some(Trigger::Url));
        assert_eq!(trigger(&[]), None);
    }
}
