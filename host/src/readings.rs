//! The readings that an engine's rules see.
//!
//! A shared engine sheds by one share for all of its processes, and those may be in containers with
//! CPU limits of their own. So the CPU reading is that of the busiest: while a rule asks for it,
//! each process that makes calls takes its own, and the highest stands until its taker replaces it
//! or it grows old. The words only steer an estimate, so they are Relaxed.

use std::sync::atomic::Ordering::Relaxed;

use resilience_core::limits::{MILLISECOND_NS, SECOND_NS};

use crate::instance::Instance;
use crate::rules::Kind;
use crate::{Error, RuleSet};

/// How long a reading stands, and how long readings are taken after a rule has asked for one.
const FRESH_MS: u32 = 500;
const WANTED_NS: u64 = 2 * SECOND_NS;

#[derive(Clone, Copy)]
struct Peak {
    time_ms: u32,
    owner: u16,
    permille: u16,
}

impl Peak {
    fn from_word(word: u64) -> Self {
        Self { time_ms: (word >> 32) as u32, owner: (word >> 16) as u16, permille: word as u16 }
    }

    fn to_word(self) -> u64 {
        u64::from(self.time_ms) << 32 | u64::from(self.owner) << 16 | u64::from(self.permille)
    }

    fn is_fresh(self, now_ms: u32) -> bool {
        self.owner != 0 && now_ms.wrapping_sub(self.time_ms).cast_signed().unsigned_abs() < FRESH_MS
    }
}

impl Instance {
    /// Refuses rules that would never act, for want of a reading.
    pub(crate) fn check_readings(&self, rules: &RuleSet) -> Result<(), Error> {
        let needs_load =
            |kind: &Kind| matches!(kind, Kind::System(system) if system.max_load.is_some());
        if self.has_load_average || !rules.rules().iter().any(|rule| needs_load(&rule.kind)) {
            return Ok(());
        }
        let cause =
            "`max_load` needs a load average, which this system does not have; use `max_cpu`";
        Err(rules.error(cause).into())
    }

    /// CPU use in thousandths, for a rule.
    pub(crate) fn cpu_permille(&self) -> Option<u32> {
        let now_ns = self.clock.now_ns();
        self.tables().upkeep.cpu_wanted_until_ns.store(now_ns.saturating_add(WANTED_NS), Relaxed);
        self.highest_cpu_permille(now_ns)
    }

    pub(crate) fn share_cpu_reading(&self) {
        let now_ns = self.clock.now_ns();
        if now_ns < self.tables().upkeep.cpu_wanted_until_ns.load(Relaxed) {
            self.highest_cpu_permille(now_ns);
        }
    }

    fn highest_cpu_permille(&self, now_ns: u64) -> Option<u32> {
        let (word, time_ms) = (self.tables().upkeep.cpu_peak, (now_ns / MILLISECOND_NS) as u32);
        if let Some((permille, owner)) = self.readings.cpu_permille().zip(self.membership.owner()) {
            let own = Peak { time_ms, owner, permille: permille.min(u16::MAX.into()) as u16 };
            _ = word.fetch_update(Relaxed, Relaxed, |seen| {
                let peak = Peak::from_word(seen);
                (peak.owner == owner || peak.permille < own.permille || !peak.is_fresh(time_ms))
                    .then_some(own.to_word())
            });
        }
        let peak = Peak::from_word(word.load(Relaxed));
        peak.is_fresh(time_ms).then_some(peak.permille.into())
    }
}
