//! Serving /metrics.

use std::io::Cursor;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use resilience::{Engine, PROMETHEUS_CONTENT_TYPE};
use tiny_http::{Header, Method, Request, Response, Server};

/// More than one, so that a scraper that stops reading does not hold up the others.
const THREADS: usize = 4;

pub fn address(text: &str) -> anyhow::Result<SocketAddr> {
    if let Ok(port) = text.parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.context("give a port, or an address such as 127.0.0.1:9464 or 0.0.0.0:9464")
}

pub fn listen(address: SocketAddr) -> anyhow::Result<Server> {
    Server::http(address)
        .map_err(|error| anyhow!("cannot listen on {address}: {error}; see --listen"))
}

fn answer(request: &Request, engine: &Engine) -> Response<Cursor<Vec<u8>>> {
    let (status, body) = match (request.method(), request.url().split('?').next()) {
        (Method::Get | Method::Head, Some("/metrics")) => match engine.stats() {
            Ok(stats) => (200, stats.to_prometheus()),
            Err(error) => (500, format!("{error}\n")),
        },
        (_, Some("/metrics")) => (405, "/metrics takes GET\n".to_owned()),
        _ => (404, "the only page here is /metrics\n".to_owned()),
    };
    let mut response =
        Response::from_data(body).with_status_code(status).with_chunked_threshold(usize::MAX);
    let headers = [("Content-Type", PROMETHEUS_CONTENT_TYPE), ("Allow", "GET, HEAD")];
    for header in headers.into_iter().flat_map(|(name, value)| Header::from_bytes(name, value)) {
        response.add_header(header);
    }
    response
}

/// Answers on other threads until the process ends.
pub fn serve(server: &Arc<Server>, engine: &Engine) {
    for _ in 0..THREADS {
        let (server, engine) = (server.clone(), engine.clone());
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let response = answer(&request, &engine);
                // An error means that the scraper has gone.
                _ = request.respond(response);
            }
        });
    }
}
