//! CPU and load readings. A reading allocates nothing.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::Readings;
use resilience_core::limits::MILLISECOND_NS;

use super::native;
use super::proc_readings::ProcReadings;

/// A shorter span would mostly measure the scheduler's ticks, so the last reading stands.
const SHORTEST_SPAN_NS: u64 = 200 * MILLISECOND_NS;
const UNKNOWN: u64 = u64::MAX;

/// Reads CPU use and the load average.
///
/// On Linux, CPU use is a share of what this process may use: the tightest cgroup quota (v1 or v2)
/// over it, or the CPUs that its cpuset and affinity allow, where the quota leaves room for all of
/// those. Elsewhere it is a share of the whole machine. Windows has no load average.
#[derive(Debug)]
pub struct Machine {
    source: Source,
    /// The last sample: its time, the quota's use, the CPUs' busy ticks and all their ticks; and its
    /// result. Relaxed: one caller at a time wins the time, and a mixed sample costs one wrong reading.
    last: [AtomicU64; 5],
}

#[derive(Debug)]
enum Source {
    Files(ProcReadings),
    Calls(ReadingCalls),
}

/// How to ask a system that has no `/proc`.
#[derive(Debug)]
pub(super) struct ReadingCalls {
    pub(super) ticks: fn() -> Option<Ticks>,
    pub(super) load: Option<fn() -> Option<f64>>,
}

/// What some CPUs have done since the machine started.
#[derive(Clone, Copy, Default)]
pub(super) struct Ticks {
    pub(super) busy: u64,
    pub(super) all: u64,
}

pub(crate) fn has_load_average() -> bool {
    native::READING_CALLS.is_none_or(|calls| calls.load.is_some())
}

fn growth(word: &AtomicU64, total: u64) -> Option<u64> {
    total.checked_sub(word.swap(total, Relaxed))
}

fn permille(used: Option<u64>, available: Option<u64>) -> Option<u64> {
    used?.checked_mul(1000)?.checked_div(available?)
}

impl Default for Machine {
    fn default() -> Self {
        Self::new()
    }
}

impl Machine {
    /// The machine that this process runs on.
    pub fn new() -> Self {
        native::READING_CALLS
            .map_or_else(|| Self::under("/"), |calls| Self::of(Source::Calls(calls)))
    }

    /// A Linux machine whose `proc` and `sys` folders are under `root`.
    pub fn under(root: impl AsRef<Path>) -> Self {
        Self::of(Source::Files(ProcReadings::under(root.as_ref())))
    }

    fn of(source: Source) -> Self {
        Self { source, last: [const { AtomicU64::new(UNKNOWN) }; 5] }
    }

    /// CPU use in thousandths, between the last sample and `now_ns`. The first gives `None`.
    pub fn cpu_permille_at(&self, now_ns: u64) -> Option<u32> {
        let [time, .., result] = &self.last;
        let last_ns = time.load(Relaxed);
        let is_due = last_ns == UNKNOWN || now_ns.abs_diff(last_ns) >= SHORTEST_SPAN_NS;
        if is_due && time.compare_exchange(last_ns, now_ns, Relaxed, Relaxed).is_ok() {
            let permille = match &self.source {
                Source::Files(files) => self.sample(files, now_ns.saturating_sub(last_ns)),
                Source::Calls(calls) => (calls.ticks)().and_then(|ticks| self.busy_permille(ticks)),
            };
            result.store(permille.map_or(UNKNOWN, |permille| permille.min(1000)), Relaxed);
        }
        result.load(Relaxed).try_into().ok()
    }

    fn busy_permille(&self, ticks: Ticks) -> Option<u64> {
        let [_, _, busy, all, result] = &self.last;
        match (growth(busy, ticks.busy), growth(all, ticks.all)) {
            // macOS repeats its last answer for up to a second when many programs ask.
            (_, Some(0)) => Some(result.load(Relaxed)).filter(|last| *last != UNKNOWN),
            (busy, all) => permille(busy, all),
        }
    }

    /// The bounds are read each time, since a container can be resized while it runs.
    fn sample(&self, files: &ProcReadings, span_ns: u64) -> Option<u64> {
        let [_, used, ..] = &self.last;
        let allowed = files.allowed_cpus();
        let of_cpus = allowed.and_then(|cpus| self.busy_permille(cpus.ticks));
        let Some((quota, micro_cpus)) =
            files.quota.as_ref().and_then(|quota| Some((quota, quota.micro_cpus()?)))
        else {
            return of_cpus;
        };
        let available_ns = (span_ns / 1000).checked_mul(micro_cpus).map(|product| product / 1000);
        let of_quota =
            permille(quota.used_ns().and_then(|total| growth(used, total)), available_ns);
        // Under a smaller quota, CPUs that neighbours keep busy say little about this process.
        let cpus_bind =
            allowed.is_some_and(|cpus| (1..=micro_cpus / 1_000_000).contains(&cpus.count));
        of_quota.max(of_cpus.filter(|_| cpus_bind))
    }
}

impl Readings for Machine {
    fn cpu_permille(&self) -> Option<u32> {
        self.cpu_permille_at(crate::coarse_now_ns())
    }

    fn load_permille(&self) -> Option<u32> {
        let load = match &self.source {
            Source::Files(files) => files.load(),
            Source::Calls(calls) => calls.load?(),
        };
        load.map(|load| (load * 1000.0).round() as u32)
    }
}
