//! What each resource saw in each of the last seconds. The engine keeps only totals.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use resilience::{Counter, ResourceStats};

/// The dashboard asks for seconds that are 2 to 15 s old by its own clock.
const KEPT_SECONDS: u64 = 120;

pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Calls as Sentinel counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    pub passed: u64,
    pub blocked: u64,
    /// However they ended.
    pub completed: u64,
    pub errors: u64,
    /// Those of the completed that have a time.
    timed: u64,
    time_ns: u64,
}

impl Calls {
    pub fn of(resource: &ResourceStats) -> Self {
        let count = |counter| resource.counts.get(counter);
        let errors = count(Counter::Failed).wrapping_add(count(Counter::TimedOut));
        let timed = errors.wrapping_add(count(Counter::Succeeded));
        Self {
            passed: count(Counter::Admitted),
            blocked: resource.counts.refused(),
            completed: timed.wrapping_add(count(Counter::Cancelled)),
            errors,
            timed,
            time_ns: count(Counter::TotalTimeNs),
        }
    }

    fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            passed: join(self.passed, other.passed),
            blocked: join(self.blocked, other.blocked),
            completed: join(self.completed, other.completed),
            errors: join(self.errors, other.errors),
            timed: join(self.timed, other.timed),
            time_ns: join(self.time_ns, other.time_ns),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::wrapping_add)
    }

    /// A resource that was reclaimed and came back has started again from zero.
    fn since(self, earlier: Self) -> Self {
        let has_restarted = self.passed < earlier.passed
            || self.blocked < earlier.blocked
            || self.completed < earlier.completed;
        if has_restarted { self } else { self.zip(earlier, u64::wrapping_sub) }
    }

    /// One of `parts` even shares that add up to the whole.
    fn share(self, part: u64, parts: u64) -> Self {
        self.zip(self, |whole, _| whole / parts + u64::from(part < whole % parts))
    }

    pub fn total(&self) -> u64 {
        self.passed.wrapping_add(self.blocked)
    }

    pub fn mean_ms(&self) -> u64 {
        self.time_ns.checked_div(self.timed).unwrap_or(0).saturating_add(500_000) / 1_000_000
    }
}

/// The resources that had calls in one second.
pub type Second = Vec<(Arc<str>, Calls)>;

pub struct History {
    /// The second, counted from 1970, in which `totals` were read.
    open_second: u64,
    totals: HashMap<Arc<str>, Calls>,
    /// Those just before `open_second`, the oldest first.
    seconds: VecDeque<Second>,
}

impl History {
    pub fn new<'a>(second: u64, totals: impl Iterator<Item = (&'a str, Calls)>) -> Self {
        let totals = totals.map(|(name, calls)| (name.into(), calls)).collect();
        Self { open_second: second, totals, seconds: VecDeque::new() }
    }

    /// Takes the totals at the start of a second. After a stall they are spread over the seconds
    /// that were missed, so that no chart shows a burst that never was.
    pub fn record<'a>(&mut self, second: u64, totals: impl Iterator<Item = (&'a str, Calls)>) {
        let elapsed = match second.checked_sub(self.open_second) {
            Some(0) => return,
            Some(elapsed) if elapsed <= KEPT_SECONDS => elapsed,
            // The clock was set.
            _ => return *self = Self::new(second, totals),
        };
        let mut seconds = vec![Second::new(); elapsed as usize];
        let mut earlier = std::mem::take(&mut self.totals);
        for (name, total) in totals {
            let (name, before) =
                earlier.remove_entry(name).unwrap_or_else(|| (name.into(), Calls::default()));
            for (part, second) in (0..).zip(&mut seconds) {
                let calls = total.since(before).share(part, elapsed);
                if calls.total() > 0 || calls.completed > 0 {
                    second.push((name.clone(), calls));
                }
            }
            self.totals.insert(name, total);
        }
        self.open_second = second;
        self.seconds.extend(seconds);
        self.seconds.drain(..self.seconds.len().saturating_sub(KEPT_SECONDS as usize));
    }

    /// Whole seconds, the oldest first.
    pub fn seconds(&self) -> impl DoubleEndedIterator<Item = (u64, &Second)> {
        let first = self.open_second - self.seconds.len() as u64;
        self.seconds.iter().enumerate().map(move |(at, second)| (first + at as u64, second))
    }

    /// Each resource's calls in this many of the last whole seconds.
    pub fn sums(&self, seconds: usize) -> HashMap<&str, Calls> {
        let mut sums = HashMap::<&str, Calls>::new();
        for (name, calls) in self.seconds.iter().rev().take(seconds).flatten() {
            sums.entry(name).and_modify(|sum| *sum = sum.plus(*calls)).or_insert(*calls);
        }
        sums
    }

    /// The calls of the second that has not ended, given the totals now.
    pub fn unfinished(&self, name: &str, total: Calls) -> Calls {
        total.since(self.totals.get(name).copied().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The calls of each second, after totals of one resource were read in the given seconds.
    fn after(readings: &[(u64, u64)]) -> Vec<(u64, u64)> {
        let totals = |passed| [("a", Calls { passed, ..Calls::default() })].into_iter();
        let mut history = History::new(readings[0].0, totals(readings[0].1));
        readings[1..].iter().for_each(|(second, passed)| history.record(*second, totals(*passed)));
        history.seconds().filter_map(|(at, second)| Some((at, second.first()?.1.passed))).collect()
    }

    #[test]
    fn calls_belong_to_the_second_that_has_just_ended() {
        assert_eq!(
            after(&[(10, 500), (11, 503), (11, 504), (12, 505), (13, 505)]),
            [(10, 3), (11, 2)]
        );
    }

    #[test]
    fn a_stall_a_reclaimed_resource_and_a_set_clock_make_no_burst() {
        assert_eq!(after(&[(10, 0), (13, 8)]), [(10, 3), (11, 3), (12, 2)]);
        assert_eq!(after(&[(10, 500), (11, 2)]), [(10, 2)]);
        assert_eq!(after(&[(10, 0), (11, 5), (4, 9), (5, 10)]), [(4, 1)]);
        assert_eq!(after(&[(10, 0), (9000, 70), (9001, 71)]), [(9000, 1)]);
    }

    #[test]
    fn old_seconds_are_forgotten() {
        let kept = after(&Vec::from_iter((0..=500).map(|second| (second, second))));
        assert_eq!((kept.len(), kept[0]), (120, (380, 1)));
    }
}
