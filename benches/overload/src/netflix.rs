//! Netflix's concurrency-limits, in a JVM at the other end of a pipe.

use std::io::{BufWriter, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use crate::server::Limiter;

/// "+w" is inside its `WindowedLimit`.
pub const LIMITS: [&str; 5] = ["Vegas", "Vegas+w", "Gradient2", "Gradient2+w", "AIMD+w"];

pub struct Netflix {
    process: Child,
    /// Only an admission needs an answer, so the rest wait for the next one.
    requests: BufWriter<ChildStdin>,
    answers: ChildStdout,
    calls: u64,
}

impl Netflix {
    pub fn start(class_path: &str) -> Self {
        let mut process = Command::new("java")
            .args(["-cp", class_path, "Netflix"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("java starts");
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (requests, answers) = pipes.expect("both are piped");
        Self { process, requests: BufWriter::new(requests), answers, calls: 0 }
    }

    /// Starts afresh, with the limit at a position in [`LIMITS`].
    pub fn renew(&mut self, limit: usize) -> &mut Self {
        self.send(b'n', 0, limit as u64);
        self
    }

    fn send(&mut self, request: u8, now_ns: u64, value: u64) {
        let message = [&[request][..], &now_ns.to_be_bytes(), &value.to_be_bytes()].concat();
        self.requests.write_all(&message).expect("the JVM reads");
    }
}

impl Limiter for Netflix {
    fn admit(&mut self, now_ns: u64, _priority: usize) -> Option<u64> {
        self.calls += 1;
        self.send(b'a', now_ns, self.calls);
        let mut answer = [0];
        let asked = self.requests.flush().and_then(|()| self.answers.read_exact(&mut answer));
        asked.expect("the JVM answers");
        (answer == [1]).then_some(self.calls)
    }

    fn done(&mut self, now_ns: u64, token: u64, is_in_time: bool) {
        self.send(if is_in_time { b's' } else { b'd' }, now_ns, token);
    }
}

impl Drop for Netflix {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
