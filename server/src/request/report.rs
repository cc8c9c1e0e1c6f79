//! How a request went.

use std::time::Duration;

use super::{ErrorKind, Timings, Usage};

#[derive(Default)]
pub struct Report {
    pub id: String,
    pub route: String,
    /// None when the client left before the reply began.
    pub status: Option<u16>,
    pub interruption: Option<Interruption>,
    pub duration: Duration,
    pub work: Option<Work>,
    /// How many the tower computed for it.
    pub image_tiles: usize,
}

/// What a model did for the request.
pub struct Work {
    pub model: String,
    pub usage: Usage,
    pub timings: Timings,
}

/// A bad end that came too late for the status line.
#[derive(Clone, Copy)]
pub enum Interruption {
    Cancelled,
    Failed(ErrorKind),
}

impl Report {
    pub fn outcome(&self) -> &'static str {
        match (self.status, self.interruption) {
            (Some(429), _) | (_, Some(Interruption::Failed(ErrorKind::Overloaded))) => "overloaded",
            (_, Some(Interruption::Failed(kind))) if kind.is_servers_fault() => "failed",
            (Some(400..500), _) | (_, Some(Interruption::Failed(_))) => "refused",
            (Some(500..), _) => "failed",
            (None, _) | (_, Some(Interruption::Cancelled)) => "cancelled",
            (Some(_), None) => "ok",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_has_one_outcome_before_and_after_the_headers() {
        let outcome = |status, interruption| Report { status, interruption, ..Default::default() }.outcome();
        for (status, kind, expected) in [
            (400, ErrorKind::Invalid, "refused"),
            (429, ErrorKind::Overloaded, "overloaded"),
            (500, ErrorKind::Internal, "failed"),
        ] {
            assert_eq!(outcome(Some(status), Some(Interruption::Cancelled)), expected);
            assert_eq!(outcome(Some(200), Some(Interruption::Failed(kind))), expected);
        }
        assert_eq!(outcome(Some(200), Some(Interruption::Cancelled)), "cancelled");
    }
}
