//! Waiting in virtual time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::Waiter;
use crate::{Admission, Call, Declined, Engine, Guard};

/// The seat queues of an engine on a [manual clock](crate::ManualClock), for simulations. No thread
/// serves them and real time plays no part, so every run is the same. Each call carries a `T`.
pub struct SteppedQueue<T> {
    engine: Engine,
    calls: HashMap<u64, (T, Waiter)>,
    joined: u64,
    /// The numbers of the calls that have an answer, in the order of those answers.
    answered: (Sender<u64>, Receiver<u64>),
}

struct Announcer(u64, Sender<u64>);

impl Wake for Announcer {
    fn wake(self: Arc<Self>) {
        _ = self.1.send(self.0);
    }
}

impl<T> SteppedQueue<T> {
    /// No call of this engine may wait in any other way.
    pub fn new(engine: &Engine) -> Self {
        engine.0.room.make_stepped();
        Self { engine: engine.clone(), calls: HashMap::new(), joined: 0, answered: channel() }
    }

    /// Puts a call in line, after [`Guard::begin`] has told it to wait.
    pub fn join(&mut self, guard: &Guard, call: &Call<'_>, item: T) {
        let waiter = guard.join_queue(call, None);
        self.joined += 1;
        waiter.notify(&Waker::from(Arc::new(Announcer(self.joined, self.answered.0.clone()))));
        self.calls.insert(self.joined, (item, waiter));
    }

    /// The clock's time at which the next wait runs out.
    pub fn next_expiry_ns(&self) -> Option<u64> {
        if self.calls.is_empty() { None } else { self.engine.0.room.next_expiry_ns() }
    }

    /// The calls whose wait is now over. Ask after each join, each end of a call and each expiry.
    pub fn step(&mut self) -> Vec<(T, Result<Admission, Declined>)> {
        if self.calls.is_empty() {
            return Vec::new();
        }
        self.engine.0.room.step(&self.engine.0);
        let answered = self.answered.1.try_iter().filter_map(|number| self.calls.remove(&number));
        answered.filter_map(|(item, waiter)| Some((item, waiter.wait(Duration::ZERO)?))).collect()
    }
}
