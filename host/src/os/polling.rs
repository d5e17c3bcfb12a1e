//! Waking a thread of any process, where the system has no call that waits on shared memory: the
//! sleeper looks at the word again and again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Sleeps until the word no longer holds `seen`. Pauses grow with the wait, so that a seat stands
/// empty for a small share of the time that it was held.
pub(crate) fn sleep_on(word: &AtomicU64, seen: u64, longest: Duration) {
    let began = Instant::now();
    // Relaxed: the caller reads the word again.
    while word.load(Relaxed) == seen
        && let Some(left) = longest.checked_sub(began.elapsed())
    {
        std::thread::sleep((began.elapsed() / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(left));
    }
}

/// The word's change is all that a sleeper needs. Whether there is one is not known.
pub(crate) fn wake_all(_: &AtomicU64) -> bool {
    false
}
