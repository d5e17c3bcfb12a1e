//! Telling apart limits that are alike and have no name.
//!
//! Such a limit's key ends in a position. That starts as its place in the file, which is what agents
//! of 0.1.0 use, and a record in Redis keeps it with the limit when the file changes.

use std::sync::LazyLock;
use std::time::Duration;

use resilience::ClusterLimit;
use resilience::primitives::limits::MILLISECOND_NS;

use super::{Request, Script};

/// Replaces a record that is missing or as expected, and answers with the one that is then stored.
static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local expected, new, stored = ARGV[1], ARGV[2], redis.call('GET', KEYS[1])
        if not stored or stored == expected or stored == new then
          redis.call('SET', KEYS[1], new, 'PX', ARGV[3])
          return new
        end
        return stored",
    )
});
/// Part of each key. Change it with the form of a record.
const STATE_FORMAT: u32 = 1;

/// A limit's period, and its count and burst.
type Settings = (Duration, (u64, Option<u64>));

/// Every position that a group of alike limits has used, and the limit that had it last.
#[derive(Default, PartialEq)]
pub struct Record {
    /// In the order of the file.
    current: Vec<(usize, Settings)>,
    /// Limits that have been removed. Some hosts may still have them.
    removed: Vec<(usize, Settings)>,
}

impl Record {
    /// The record after a reload to `limits`. As on one host, unchanged limits keep their positions
    /// first, then those of the same period, and then the rest in order.
    pub fn after(&self, limits: &[&ClusterLimit]) -> Self {
        let settings = |limit: &&ClusterLimit| (limit.rate.period, (limit.rate.count, limit.burst));
        let mut found: Vec<_> = limits.iter().map(|limit| (None, settings(limit))).collect();
        let mut pair = |free: &mut Vec<(usize, Settings)>, fits: fn(Settings, Settings) -> bool| {
            for (position, new) in found.iter_mut().filter(|(position, _)| position.is_none()) {
                let at = free.iter().position(|(_, old)| fits(*old, *new));
                *position = at.map(|at| free.remove(at).0);
            }
        };
        let (mut left, mut removed) = (self.current.clone(), self.removed.clone());
        pair(&mut left, |old, new| old == new);
        pair(&mut left, |old, new| old.0 == new.0);
        pair(&mut removed, |old, new| old.0 == new.0);
        pair(&mut left, |_, _| true);
        left.extend(removed);
        let mut unused = self.len()..;
        let current =
            found.into_iter().filter_map(|(at, new)| Some((at.or_else(|| unused.next())?, new)));
        Self { current: current.collect(), removed: left }
    }

    pub fn len(&self) -> usize {
        self.current.len() + self.removed.len()
    }

    /// Each current limit's position and period.
    pub fn positions(&self) -> impl Iterator<Item = (usize, Duration)> {
        self.current.iter().map(|(position, (period, _))| (*position, *period))
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::json!([self.current, self.removed]).to_string().into()
    }

    /// One that cannot be read is empty, and so is replaced.
    pub fn decode(stored: &[u8]) -> Self {
        let (current, removed) = serde_json::from_slice(stored).unwrap_or_default();
        Self { current, removed }
    }
}

/// Stores `new` in place of `expected`, for longer than the counts last.
pub fn request(group: &str, limits: &[&ClusterLimit], expected: &[u8], new: &Record) -> Request {
    let memory_ns = |it: &&ClusterLimit| it.memory_ns().max(it.rate.period.as_nanos() as u64);
    let life_ms = limits.iter().map(memory_ns).max().unwrap_or(0) / MILLISECOND_NS * 2 + 600_000;
    let arguments = vec![expected.into(), new.encode(), life_ms.to_string().into()];
    Request { script: &SCRIPT, name: format!("positions:{STATE_FORMAT}:{group}"), arguments }
}
