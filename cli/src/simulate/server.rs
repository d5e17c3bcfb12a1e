//! The server behind each resource, and how long its callers will wait.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use resilience::rules::parse_duration;

#[derive(Clone, Copy, clap::Args)]
pub struct Settings {
    /// Calls that each resource's server works on at once; the rest queue [default: no limit]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    workers: Option<u32>,
    /// Calls that may wait for a worker; more are answered with 503 [default: no limit]
    #[arg(long, value_name = "COUNT", requires = "workers")]
    queue: Option<usize>,
    /// An answer that takes longer is of no use to its caller [default: none]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    deadline: Option<Duration>,
}

impl Settings {
    /// Whether the user has asked about a server, and so wants to see goodput and latency.
    pub fn is_given(&self) -> bool {
        self.workers.is_some() || self.deadline.is_some()
    }

    pub fn answer(&self, latency_ns: u64, has_failed: bool) -> Answer {
        let is_late = self.deadline.is_some_and(|time| Duration::from_nanos(latency_ns) > time);
        Answer { latency_ns, is_late, is_good: !is_late && !has_failed }
    }
}

/// What the caller of an admitted call gets.
#[derive(Clone, Copy)]
pub struct Answer {
    /// From its arrival, so with every wait.
    pub latency_ns: u64,
    pub is_late: bool,
    /// A success, in time.
    pub is_good: bool,
}

/// Workers behind one first-in, first-out queue. They do not know of deadlines, so late work is
/// still done.
#[derive(Default)]
pub struct Server {
    /// When each worker that has been used is next free.
    free_at_ns: BinaryHeap<Reverse<u64>>,
    /// When each call in the queue gets a worker.
    starts_ns: VecDeque<u64>,
}

impl Server {
    /// When a call that comes now will end. `None` if the queue is full.
    pub fn accept(&mut self, settings: &Settings, now_ns: u64, duration_ns: u64) -> Option<u64> {
        let Some(workers) = settings.workers else { return Some(now_ns + duration_ns) };
        let started = self.starts_ns.partition_point(|start_ns| *start_ns <= now_ns);
        self.starts_ns.drain(..started);
        let mut start_ns = now_ns;
        if let Some(&Reverse(free_at_ns)) = self.free_at_ns.peek()
            && (free_at_ns <= now_ns || self.free_at_ns.len() == workers as usize)
        {
            if free_at_ns > now_ns {
                if settings.queue == Some(self.starts_ns.len()) {
                    return None;
                }
                start_ns = free_at_ns;
                self.starts_ns.push_back(start_ns);
            }
            self.free_at_ns.pop();
        }
        let end_ns = start_ns.saturating_add(duration_ns);
        self.free_at_ns.push(Reverse(end_ns));
        Some(end_ns)
    }
}
