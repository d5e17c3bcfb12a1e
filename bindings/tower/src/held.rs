//! The permits of one request, and how much of its time is its handler's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use resilience::{Call, Direction, Ending, Facts, Guard, PermitId};

/// Dropping it reports the request's ending, which is that its client left until another is set.
pub(crate) struct Held {
    pub(crate) ending: Ending,
    pub(crate) watch: SharedWatch,
}

/// A request's body may be read by another task than its handler's.
#[derive(Clone, Default)]
pub(crate) struct SharedWatch(Arc<Mutex<Stopwatch>>);

/// Keeps out of a request's time the waits for its client and for its later guards.
#[derive(Default)]
pub(crate) struct Stopwatch {
    permits: Vec<(Guard, PermitId, Direction)>,
    started_ns: u64,
    excused_ns: u64,
    paused_at_ns: Option<u64>,
    /// Whether the request's body could not be read, which is no fault of its handler.
    pub(crate) has_bad_upload: bool,
}

impl SharedWatch {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Stopwatch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stopwatch {
    pub(crate) fn add(&mut self, guard: Guard, permit: PermitId, direction: Direction) {
        self.permits.push((guard, permit, direction));
    }

    /// Gives back what a request whose handler never ran has used of its limits.
    pub(crate) fn refund(&self, call: Call<'_>) {
        for (guard, permit, direction) in &self.permits {
            // Nothing counts in a closed engine.
            _ = guard.charge(*permit, &call.direction(*direction), 0);
        }
    }

    pub(crate) fn wait_for_next_guard(&mut self) {
        self.paused_at_ns = self.permits.first().map(|_| self.started_ns);
        self.tell(Guard::pause);
    }

    pub(crate) fn start(&mut self) {
        if self.paused_at_ns.take().is_some() {
            self.tell(Guard::start_work);
        }
        self.started_ns = self.now_ns();
    }

    pub(crate) fn pause(&mut self) {
        if self.paused_at_ns.is_none() && !self.permits.is_empty() {
            self.paused_at_ns = Some(self.now_ns());
            self.tell(Guard::pause);
        }
    }

    pub(crate) fn resume(&mut self) {
        if let Some(paused_at_ns) = self.paused_at_ns.take() {
            self.excused_ns += self.now_ns().saturating_sub(paused_at_ns);
            self.tell(Guard::resume);
        }
    }

    fn now_ns(&self) -> u64 {
        self.permits.first().map_or(0, |(guard, ..)| guard.engine().now_ns())
    }

    fn tell<T>(&self, step: fn(&Guard, PermitId) -> T) {
        for (guard, permit, _) in &self.permits {
            // Nothing counts in a closed engine.
            _ = step(guard, *permit);
        }
    }

    fn was_mostly_excused(&self) -> bool {
        self.excused_ns > self.now_ns().saturating_sub(self.started_ns) / 2
    }
}

impl Held {
    pub(crate) fn new() -> Self {
        Self { ending: Ending::NotStarted, watch: SharedWatch::default() }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut watch = self.watch.lock();
        watch.resume();
        let ending = match self.ending {
            _ if std::thread::panicking() => Ending::Raised,
            Ending::Raised if watch.has_bad_upload => Ending::Ignored,
            Ending::TimedOut if watch.was_mostly_excused() => Ending::ClientLeft,
            ending => ending,
        };
        for (guard, permit, _) in watch.permits.drain(..) {
            guard.end_attempt(Some(permit), Facts::new(ending));
        }
    }
}
