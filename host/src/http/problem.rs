//! The answer to a request that was not served.

use std::time::Duration;

use serde_json::Value;

use super::{retry_after_seconds, status_for};
use crate::{Error, Reason, Rejected};

/// A response with a problem document (RFC 9457). It shows a rule's message, which is written for
/// clients, and never the name of a rule or a resource, or the text of an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The response's status.
    pub status: u16,
    /// The value of `Retry-After`, if there is to be one.
    pub retry_after_seconds: Option<u64>,
    /// The document.
    pub body: String,
}

impl Problem {
    /// The headers that every such response has.
    pub const HEADERS: [(&str, &str); 2] =
        [("content-type", "application/problem+json"), ("x-content-type-options", "nosniff")];

    /// For a request that a rule refused. An empty message is left out.
    pub fn refused(reason: Reason, retry_after: Option<Duration>, message: &str) -> Self {
        Self {
            retry_after_seconds: retry_after.map(retry_after_seconds),
            ..Self::new(status_for(reason), reason.name(), message)
        }
    }

    /// For a request whose handler gave up at its timeout.
    pub fn timed_out() -> Self {
        Self::new(504, "timeout", "")
    }

    /// For a request that the engine could not decide on.
    pub fn unavailable() -> Self {
        Self::new(503, "", "")
    }

    fn new(status: u16, reason: &str, detail: &str) -> Self {
        let title = match status {
            403 => "Forbidden",
            429 => "Too Many Requests",
            504 => "Gateway Timeout",
            _ => "Service Unavailable",
        };
        let mut body = format!(r#"{{"status":{status},"title":"{title}""#);
        for (name, text) in [("reason", reason), ("detail", detail)] {
            if !text.is_empty() {
                body += &format!(r#","{name}":{}"#, Value::from(text));
            }
        }
        Self { status, retry_after_seconds: None, body: body + "}" }
    }
}

impl From<&Rejected> for Problem {
    fn from(rejected: &Rejected) -> Self {
        let message = rejected.message().unwrap_or_default();
        Self::refused(rejected.reason(), rejected.retry_after(), &message)
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        match error {
            Error::Rejected(rejected) => rejected.into(),
            Error::Capacity(_) | Error::Busy => Self::refused(Reason::Capacity, None, ""),
            _ => Self::unavailable(),
        }
    }
}
