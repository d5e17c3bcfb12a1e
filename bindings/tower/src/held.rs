//! The permits of one request, and how much of its time is its handler's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use resilience::{Call, Direction, Ending, Facts, Guard, PermitId};
use tokio::time::Instant;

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
    excused: Duration,
    /// On tokio's clock, as the handler's timeout is.
    paused_at: Option<Instant>,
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
        self.paused_at = self.permits.first().map(|_| Instant::now());
        self.tell(Guard::pause);
    }

    pub(crate) fn start(&mut self) {
        if self.paused_at.take().is_some() {
            self.tell(Guard::start_work);
        }
    }

    pub(crate) fn pause(&mut self) {
        if self.paused_at.is_none() && !self.permits.is_empty() {
            self.paused_at = Some(Instant::now());
            self.tell(Guard::pause);
        }
    }

    pub(crate) fn resume(&mut self) {
        if let Some(paused_at) = self.paused_at.take() {
            self.excused += paused_at.elapsed();
            self.tell(Guard::resume);
        }
    }

    /// How long the request has waited for its client so far.
    pub(crate) fn excused(&self) -> Duration {
        self.excused + self.paused_at.map_or(Duration::ZERO, |at| at.elapsed())
    }

    fn tell<T>(&self, step: fn(&Guard, PermitId) -> T) {
        for (guard, permit, _) in &self.permits {
            // Nothing counts in a closed engine.
            _ = step(guard, *permit);
        }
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
            ending => ending,
        };
        for (guard, permit, _) in watch.permits.drain(..) {
            guard.end_attempt(Some(permit), Facts::new(ending));
        }
    }
}
