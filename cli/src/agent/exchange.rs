//! The loop that carries requests to the server and answers back.
//!
//! What is asked, and when, is decided by a [`Party`], which reads only the engine's clock. So tests
//! can run a whole fleet in virtual time.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use redis::Value;

use crate::fleet::{Request, Server};

pub type Answer = anyhow::Result<Value>;

/// This host's side of a protocol with the server.
pub trait Party {
    /// What to send now, which may be nothing.
    fn requests(&mut self) -> Vec<Request>;
    /// Takes one answer for each of the last requests.
    fn receive(&mut self, answers: Vec<Answer>);
    /// How long to wait before asking for requests again.
    fn pause_ns(&self) -> u64;
    /// What to send before the agent ends. The answers do not matter.
    fn farewell(&mut self) -> Vec<Request>;
}

/// Runs a party on a thread until the result is dropped. The thread then drops `running`.
pub fn start(
    party: impl Party + Send + 'static,
    server: Server,
    running: Sender<()>,
) -> Sender<()> {
    let (stop, stopped) = mpsc::channel();
    std::thread::spawn(move || {
        run(party, server, &stopped);
        drop(running);
    });
    stop
}

fn run(mut party: impl Party, mut server: Server, stopped: &Receiver<()>) {
    let mut send = |requests: Vec<Request>| {
        if requests.is_empty() { vec![] } else { server.run_scripts(&requests) }
    };
    loop {
        let answers = send(party.requests());
        party.receive(answers);
        let pause = Duration::from_nanos(party.pause_ns());
        if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
            send(party.farewell());
            return;
        }
    }
}
