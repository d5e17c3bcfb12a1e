//! The agent's HTTP server. No client can hold it up: each connection has one request and a
//! deadline, and at a bound the greediest client loses its oldest connection.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, anyhow};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::task::{self, AbortHandle};

/// Far below the 1,024 descriptors that a service usually has.
const MAX_CONNECTIONS: usize = 128;
/// Of the answers that clients have yet to read. One answer alone may be larger.
const MAX_UNREAD_BYTES: usize = 64 << 20;
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
const ANSWERING_THREADS: usize = 2;

/// What one port serves.
pub trait Site: Send + Sync + 'static {
    const MAX_BODY_BYTES: usize;

    /// A peer that is not admitted gets 403, and its body is not read.
    fn admits(&self, peer: IpAddr) -> bool;

    /// May block.
    fn answer(&self, request: &Request<Bytes>) -> Response<String>;
}

pub fn address(text: &str) -> anyhow::Result<SocketAddr> {
    if let Ok(port) = text.parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.context("give a port, or an address such as 127.0.0.1:9464 or 0.0.0.0:9464")
}

pub fn listen(address: SocketAddr, option: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address)
        .map_err(|error| anyhow!("cannot listen on {address}: {error}; see {option}"))
}

/// Plain text, which a browser will not take for anything else.
pub fn text(status: StatusCode, body: impl Into<String>) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Answers on other threads until the process ends.
pub fn serve<S: Site>(listener: TcpListener, site: Arc<S>) -> std::io::Result<()> {
    let runtime = runtime()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _inside = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    let turns = Arc::new(Semaphore::new(ANSWERING_THREADS));
    let server = Arc::new(Server { site, turns, connections: Mutex::default() });
    std::thread::Builder::new().spawn(move || runtime.block_on(server.accept(listener))).map(drop)
}

struct Connection {
    peer: IpAddr,
    task: AbortHandle,
    answer_bytes: usize,
}

/// The oldest first.
#[derive(Default)]
struct Connections(Vec<Connection>);

impl Connections {
    /// Closes connections until their weights add up to at most `bound`, or only one has any.
    fn shed(&mut self, bound: usize, weight: fn(&Connection) -> usize) {
        self.0.retain(|connection| !connection.task.is_finished());
        loop {
            let mut by_peer = HashMap::<IpAddr, usize>::new();
            self.0.iter().for_each(|one| *by_peer.entry(one.peer).or_default() += weight(one));
            let heavy: Vec<_> = (0..self.0.len()).filter(|at| weight(&self.0[*at]) > 0).collect();
            // The newest is spared, and of equals `max_by_key` takes the last.
            let older = heavy.iter().rev().skip(1);
            match older.max_by_key(|at| by_peer[&self.0[**at].peer]) {
                Some(at) if by_peer.values().sum::<usize>() > bound => {
                    self.0.remove(*at).task.abort()
                }
                _ => return,
            }
        }
    }
}

struct Server<S> {
    site: Arc<S>,
    turns: Arc<Semaphore>,
    connections: Mutex<Connections>,
}

impl<S: Site> Server<S> {
    async fn accept(self: Arc<Self>, listener: tokio::net::TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let peer = peer.ip().to_canonical();
                    let task = tokio::spawn(self.clone().converse(stream, peer)).abort_handle();
                    let mut connections = self.connections.lock().unwrap();
                    connections.0.push(Connection { peer, task, answer_bytes: 0 });
                    connections.shed(MAX_CONNECTIONS, |_| 1);
                }
                // Most likely the process has no descriptor left.
                Err(_) => {
                    self.connections.lock().unwrap().shed(MAX_CONNECTIONS / 16, |_| 1);
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
            // Lets the new connection begin, and those that were shed close.
            task::yield_now().await;
        }
    }

    async fn converse(self: Arc<Self>, stream: tokio::net::TcpStream, peer: IpAddr) {
        let service = hyper::service::service_fn(|request| async {
            let response = self.answer(request, peer).await;
            let mut connections = self.connections.lock().unwrap();
            if let Some(own) = connections.0.iter_mut().find(|one| one.task.id() == task::id()) {
                own.answer_bytes = response.body().len();
            }
            connections.shed(MAX_UNREAD_BYTES, |connection| connection.answer_bytes);
            Ok::<_, Infallible>(response)
        });
        let connection = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .keep_alive(false)
            .half_close(true)
            .title_case_headers(true)
            .serve_connection(TokioIo::new(stream), service);
        // An error means that the client has gone, is too slow, or does not speak HTTP.
        _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
    }

    async fn answer(&self, request: Request<Incoming>, peer: IpAddr) -> Response<String> {
        if !self.site.admits(peer) {
            return text(StatusCode::FORBIDDEN, "this address may not use this port\n");
        }
        let (head, body) = request.into_parts();
        let Ok(body) = Limited::new(body, S::MAX_BODY_BYTES).collect().await else {
            let cause =
                format!("the body must be whole, and at most {} bytes\n", S::MAX_BODY_BYTES);
            return text(StatusCode::PAYLOAD_TOO_LARGE, cause);
        };
        // A connection that is closed while it waits here leaves no work behind.
        let (turn, site) = (self.turns.clone().acquire_owned().await, self.site.clone());
        let answer = task::spawn_blocking(move || {
            let _turn = turn;
            site.answer(&Request::from_parts(head, body.to_bytes()))
        });
        answer.await.unwrap_or_else(|_| text(StatusCode::INTERNAL_SERVER_ERROR, "internal error\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The positions that are left of connections given as their peers and their answers' bytes.
    fn left(given: &[(u8, usize)], bound: usize, weight: fn(&Connection) -> usize) -> Vec<usize> {
        let runtime = runtime().unwrap();
        let connect = |(peer, answer_bytes): &(u8, usize)| Connection {
            peer: [10, 0, 0, *peer].into(),
            task: runtime.spawn(std::future::pending::<()>()).abort_handle(),
            answer_bytes: *answer_bytes,
        };
        let mut connections = Connections(given.iter().map(connect).collect());
        let ids: Vec<_> = connections.0.iter().map(|one| one.task.id()).collect();
        connections.shed(bound, weight);
        (0..ids.len()).filter(|at| connections.0.iter().any(|c| c.task.id() == ids[*at])).collect()
    }

    #[test]
    fn the_greediest_peer_loses_its_oldest_connection() {
        assert_eq!(left(&[(1, 0), (2, 0), (2, 0), (2, 0)], 3, |_| 1), [0, 2, 3]);
        assert_eq!(left(&[(1, 0), (2, 0), (3, 0)], 2, |_| 1), [1, 2]);
        let bytes = |connection: &Connection| connection.answer_bytes;
        assert_eq!(left(&[(1, 0), (1, 9), (1, 9), (1, 0)], 5, bytes), [0, 2, 3]);
    }
}
