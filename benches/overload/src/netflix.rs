//! Netflix's concurrency-limits, in a JVM at the other end of a pipe.

use std::cell::{Cell, RefCell};
use std::io::{BufReader, BufWriter, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use crate::server::Limiter;

/// "+w" is inside its `WindowedLimit`.
pub const LIMITS: [&str; 5] = ["Vegas", "Vegas+w", "Gradient2", "Gradient2+w", "AIMD+w"];

pub struct Netflix {
    process: Child,
    requests: RefCell<BufWriter<ChildStdin>>,
    answers: RefCell<BufReader<ChildStdout>>,
    /// Limiters and calls are numbered together.
    last_number: Cell<u64>,
}

/// One limiter in the JVM.
pub struct Peer<'a> {
    jvm: &'a Netflix,
    number: u64,
    last_call: u64,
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
        let (requests, answers) = (BufWriter::new(requests).into(), BufReader::new(answers).into());
        Self { process, requests, answers, last_number: Cell::new(0) }
    }

    /// A new limiter, with the limit at a position in [`LIMITS`].
    pub fn limiter(&self, limit: usize) -> Peer<'_> {
        let number = self.new_number();
        self.send(b'n', [0, number, limit as u64]);
        Peer { jvm: self, number, last_call: 0 }
    }

    fn new_number(&self) -> u64 {
        self.last_number.replace(self.last_number.get() + 1)
    }

    /// The values are the time, a limiter, and a call or limit.
    fn send(&self, request: u8, values: [u64; 3]) {
        let (mut requests, values) = (self.requests.borrow_mut(), values.map(u64::to_be_bytes));
        let sent = requests.write_all(&[request]);
        sent.and_then(|()| requests.write_all(values.as_flattened())).expect("the JVM reads");
    }
}

impl Drop for Netflix {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Limiter for Peer<'_> {
    fn ask(&mut self, now_ns: u64, _priority: usize) {
        self.last_call = self.jvm.new_number();
        self.jvm.send(b'a', [now_ns, self.number, self.last_call]);
    }

    fn answer(&mut self) -> Option<u64> {
        let (mut answers, mut answer) = (self.jvm.answers.borrow_mut(), [0]);
        if answers.buffer().is_empty() {
            self.jvm.send(b'f', [0; 3]);
            self.jvm.requests.borrow_mut().flush().expect("the JVM reads");
        }
        answers.read_exact(&mut answer).expect("the JVM answers");
        (answer == [1]).then_some(self.last_call)
    }

    fn done(&mut self, now_ns: u64, token: u64, is_in_time: bool) {
        self.jvm.send(if is_in_time { b's' } else { b'd' }, [now_ns, self.number, token]);
    }
}
