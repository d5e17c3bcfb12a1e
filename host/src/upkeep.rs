//! What a process does between calls. The library has no thread for it, so a call does it, about
//! ten times a second at most. It allocates nothing unless the rules in force must change.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{Cursor, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use resilience_core::engine::Lack;
use resilience_core::limits::MILLISECOND_NS;

use crate::clock::TRUST_NS;
use crate::instance::Instance;
use crate::os;
use crate::segment::Segment;

/// How often a process of a shared engine looks at the segment's file and at the other processes.
const SEGMENT_CHECK_NS: u64 = 400 * MILLISECOND_NS;
/// A time that no reading of a clock falls shortly after.
pub(crate) const NEVER: u64 = 1 << 63;

const LONE_CLUSTER_LIMIT: &str = "libresilience: a limit with `cluster` holds for this process alone, \
    since no agent can reach a private engine; open the engine with `shared`\n";

/// Relaxed throughout: the times only elect a caller.
pub(crate) struct Upkeep {
    /// A checked reading of the clock.
    last_ns: AtomicU64,
    segment_checked_ns: AtomicU64,
    warnings: AtomicU64,
    has_cluster_limit: AtomicBool,
    /// The hash of the slips that were logged last.
    slips: AtomicU64,
    deletion_warning: String,
}

impl Upkeep {
    pub(crate) fn new(segment: &Segment) -> Self {
        Self {
            last_ns: AtomicU64::new(NEVER),
            segment_checked_ns: AtomicU64::new(NEVER),
            warnings: AtomicU64::new(0),
            has_cluster_limit: AtomicBool::new(false),
            slips: AtomicU64::new(0),
            deletion_warning: segment.path().map_or_else(String::new, |path| {
                format!("libresilience: the shared segment {path:?} has been deleted; processes that start from now on will not share this one's limits\n")
            }),
        }
    }

    pub(crate) fn note_cluster_limit(&self, is_present: bool) {
        self.has_cluster_limit.store(is_present, Relaxed);
    }

    /// Logs the likely mistakes in rules that have been loaded, unless it has just done so.
    pub(crate) fn warn_of_slips(&self, slips: &[String]) {
        const MOST_LINES: usize = 10;
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(slips);
        if !slips.is_empty() && self.slips.swap(hash, Relaxed) != hash {
            slips
                .iter()
                .take(MOST_LINES)
                .for_each(|slip| os::warn(&format!("libresilience: {slip}\n")));
        }
    }

    /// Leaves all of it to the next call.
    pub(crate) fn make_due(&self) {
        self.segment_checked_ns.store(NEVER, Relaxed);
        self.last_ns.store(NEVER, Relaxed);
    }
}

impl Instance {
    /// The time of a call, given the cycle counter's if that was just read. One comparison tells that upkeep is due, or that the clock has jumped.
    #[inline(always)]
    pub(crate) fn call_time_ns(&self, cycles_ns: Option<u64>) -> u64 {
        let now_ns = cycles_ns.unwrap_or_else(|| self.clock.unchecked_ns());
        if now_ns.wrapping_sub(self.upkeep.last_ns.load(Relaxed)) < TRUST_NS {
            now_ns
        } else {
            self.keep_up()
        }
    }

    #[cold]
    #[inline(never)]
    fn keep_up(&self) -> u64 {
        let (upkeep, now_ns) = (&self.upkeep, self.clock.check());
        upkeep.last_ns.store(now_ns, Relaxed);
        if self.segment.path().is_none() {
            // It waits for a call on a real clock, since tools and tests load a service's rules too.
            // A program that holds the leases is its own agent.
            let is_alone = upkeep.has_cluster_limit.load(Relaxed)
                && !self.clock.is_manual()
                && !self.has_agent();
            if is_alone && upkeep.warnings.fetch_add(1, Relaxed) == 0 {
                os::warn(LONE_CLUSTER_LIMIT);
            }
            return now_ns;
        }
        self.share_cpu_reading();
        let is_due =
            |last_ns: u64| (now_ns.abs_diff(last_ns) >= SEGMENT_CHECK_NS).then_some(now_ns);
        if upkeep.segment_checked_ns.fetch_update(Relaxed, Relaxed, is_due).is_ok() {
            self.check_segment();
        }
        self.clock.now_ns()
    }

    fn check_segment(&self) {
        let _deferral = os::CancelDeferral::begin();
        self.membership.mend(&self.segment, self.tables());
        self.settle();
        if self.segment.is_deleted() && self.upkeep.warnings.fetch_add(1, Relaxed) == 0 {
            os::warn(&self.upkeep.deletion_warning);
        }
    }
}

/// Says that a rule is being skipped. It runs within a call, so it allocates nothing.
#[cold]
pub(crate) fn warn_of_skipped_rule(rule: &[u8], lack: Lack) {
    // A name has at most 512 bytes, and none takes more than six when it is escaped.
    let mut line = Cursor::new([0; 4096]);
    let rule = rule.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let why = match lack {
        Lack::Key => {
            "they lack the key or origin that it divides by; a server needs its clients' addresses, \
             or a key function"
        }
        Lack::Entrance => {
            "they have no entrance; if a request's handler makes them, pass its context on to them"
        }
    };
    let written =
        writeln!(line, "libresilience: calls keep skipping the rule {rule:?}, because {why}");
    if let (Ok(()), Ok(line)) =
        (written, str::from_utf8(&line.get_ref()[..line.position() as usize]))
    {
        os::warn(line);
    }
}
