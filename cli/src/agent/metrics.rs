//! The page /metrics.

use std::net::IpAddr;

use hyper::body::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use resilience::{Engine, PROMETHEUS_CONTENT_TYPE};

use super::http::{Site, text};

pub struct Metrics(pub Engine);

impl Site for Metrics {
    const MAX_BODY_BYTES: usize = 1024;

    fn admits(&self, _: IpAddr) -> bool {
        true
    }

    fn answer(&self, request: &Request<Bytes>) -> Response<String> {
        let mut response = match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/metrics") => match self.0.stats() {
                Ok(stats) => text(StatusCode::OK, stats.to_prometheus()),
                Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
            },
            (_, "/metrics") => text(StatusCode::METHOD_NOT_ALLOWED, "/metrics takes GET\n"),
            _ => text(StatusCode::NOT_FOUND, "the only page here is /metrics\n"),
        };
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(PROMETHEUS_CONTENT_TYPE));
        headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        response
    }
}
