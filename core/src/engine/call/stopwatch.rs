//! A call's time, which its timeout and its response time both go by. Its owner can start it again,
//! or pause it for a wait that is not the dependency's. No other thread may then be ending the call.

use crate::atomic::Relaxed;
use crate::engine::features::HOSTED;
use crate::engine::tables::permits::{PAUSED_EARLY_NS, PAUSED_NS, Record};
use crate::engine::{Engine, ExitError, PermitId, Platform, Timing};

impl Engine<'_> {
    /// Says that a call's work begins at `start_ns`, or at its paced turn if that is later.
    pub fn start_work(
        &self,
        permit: PermitId,
        start_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), ExitError> {
        self.move_start(permit, platform, |record| Some(start_of(record).max(start_ns)))
    }

    /// Stops a call's time, unless it is stopped.
    #[cfg(feature = "hosted")]
    pub fn pause(
        &self,
        permit: PermitId,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), ExitError> {
        self.move_start(permit, platform, |record| {
            (!record.is_paused()).then(|| match start_of(record) {
                turn_ns if turn_ns > now_ns => PAUSED_EARLY_NS + turn_ns,
                start_ns => PAUSED_NS + (now_ns - start_ns).min(crate::limits::MAX_TIME_NS),
            })
        })
    }

    /// Lets a call's time run on from where it stopped, or from its paced turn if that is yet to come.
    #[cfg(feature = "hosted")]
    pub fn resume(
        &self,
        permit: PermitId,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), ExitError> {
        self.move_start(permit, platform, |record| {
            let start_ns = now_ns.saturating_sub(record.elapsed_ns(now_ns));
            record.is_paused().then(|| start_of(record).max(start_ns))
        })
    }

    /// When a call's work may start, and how long it may take: zero if no rule says. The start
    /// is zero while the call is paused, unless that came before its paced turn.
    pub fn schedule_of(
        &self,
        permit: PermitId,
        platform: &impl Platform,
    ) -> Result<(u64, u64), ExitError> {
        let record = self.permits.redeem(permit, platform.owner())?;
        Ok((start_of(&record), record.timeout_ns()))
    }

    /// How long a call has run, and how long it may.
    pub fn timing_of(
        &self,
        permit: PermitId,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Timing, ExitError> {
        let record = self.permits.redeem(permit, platform.owner())?;
        Ok(Timing { elapsed_ns: record.elapsed_ns(now_ns), timeout_ns: record.timeout_ns() })
    }

    fn move_start(
        &self,
        permit: PermitId,
        platform: &impl Platform,
        new_start_ns: impl FnOnce(&Record<'_>) -> Option<u64>,
    ) -> Result<(), ExitError> {
        let record = self.permits.redeem(permit, platform.owner())?;
        if record.status().is_counted() {
            return Err(ExitError::Stale);
        }
        if let Some(start_ns) = new_start_ns(&record) {
            self.permits.move_start(record.index, start_ns);
        }
        Ok(())
    }
}

/// When a call's work may start. Zero if it was paused after that.
fn start_of(record: &Record<'_>) -> u64 {
    // Relaxed: see the permit table.
    match record.start_ns().load(Relaxed) {
        paused @ PAUSED_NS.. if HOSTED => paused.saturating_sub(PAUSED_EARLY_NS),
        start_ns => start_ns,
    }
}
