//! The response to a request that was not served.

use std::fmt;

use http::header::RETRY_AFTER;
use http::{HeaderValue, Response, StatusCode};
use resilience::Error;
use resilience::http::Problem;

/// A guard's error, on its way out of a handler. With the feature `axum` it is a response, so that
/// `guard.enter()?` answers as the layer would, and does not count against the route.
#[derive(Clone, Debug)]
pub struct Refusal(pub Error);

/// Marks the response of a [`Refusal`].
#[derive(Clone, Copy)]
pub(crate) struct Refused;

impl Refusal {
    /// The response, with a problem document as its body.
    pub fn to_response(&self) -> Response<String> {
        let mut response = response_of(Problem::from(&self.0));
        response.extensions_mut().insert(Refused);
        response
    }
}

pub(crate) fn response_of(problem: Problem) -> Response<String> {
    let mut response = Response::new(problem.body);
    *response.status_mut() =
        StatusCode::from_u16(problem.status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    for (name, value) in Problem::HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    if let Some(seconds) = problem.retry_after_seconds {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for Refusal {}

#[cfg(feature = "axum")]
impl axum::response::IntoResponse for Refusal {
    fn into_response(self) -> axum::response::Response {
        self.to_response().map(Into::into)
    }
}
