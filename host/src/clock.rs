//! Time: the machine's monotonic clock, read as cheaply as it safely can be, or a manual one.
//!
//! The cycle counter is the cheapest, but a hibernation or a checkpoint and restore can move it
//! either way. So a reading counts only if it falls shortly after one that was checked against the
//! kernel's clock. Once the two disagree, every process of the engine goes on by the kernel's, from
//! the time that the counter should have shown.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use resilience_core::Word;
use resilience_core::limits::{MAX_TIME_NS, MILLISECOND_NS, SECOND_NS};

use crate::os::clock as system;

/// How long after a checked reading others are taken on trust.
pub(crate) const TRUST_NS: u64 = 100 * MILLISECOND_NS;
/// How far two clocks that agree may seem apart, besides a thousandth of the time since they last did.
const SLACK_NS: u64 = 10 * MILLISECOND_NS;

/// The words in which an engine's processes keep one time: its lead over the kernel's clock, and
/// the latest time that was checked. AcqRel and Acquire pair up, so that a lead is never older than
/// the time that was read before it.
pub(crate) type ClockWords = [Word; 2];
/// Flags in the lead's lowest bits. With neither, nobody has read the clock yet.
const BY_CYCLES: u64 = 1;
const BY_KERNEL: u64 = 2;
const FLAGS: u64 = BY_CYCLES | BY_KERNEL;

/// Nanoseconds on a monotonic clock, for use with the [`primitives`](crate::primitives).
///
/// The first call in a process may take 2 ms to measure the processor's cycle counter.
#[inline]
pub fn now_ns() -> u64 {
    static WORDS: ClockWords = [const { Word::new(0) }; 2];
    static CLOCK: Clock = Clock::by_kernel(&WORDS, 0);
    /// Release pairs with Acquire. Threads that race both start the clock, which is harmless.
    static IS_STARTED: AtomicBool = AtomicBool::new(false);
    #[cold]
    fn without_cycles() -> u64 {
        if !IS_STARTED.load(Acquire) {
            CLOCK.start(TimeBase::of_process());
            IS_STARTED.store(true, Release);
        }
        CLOCK.now_ns()
    }
    match CLOCK.scale.load(Acquire) {
        0 => without_cycles(),
        scale => CLOCK.trusted(cycles_ns(scale)),
    }
}

/// Like [`now_ns`] and cheaper, but it moves in steps of up to 16 ms and has another zero. It suits
/// a breaker that counts errors. Never give one primitive times from both.
#[inline]
pub fn coarse_now_ns() -> u64 {
    system::coarse_ns()
}

pub(crate) fn as_ns(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// A clock that moves only when told to, for tests and simulations. Clones share one time.
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<AtomicU64>);

// Release and AcqRel pair with Acquire, so that what led to a time is seen along with it.
impl ManualClock {
    /// A clock at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time since its zero.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.0.load(Acquire))
    }

    /// Sets the time, forwards or back.
    pub fn set(&self, time: Duration) {
        self.0.store(as_ns(time), Release);
    }

    /// Moves the time on.
    pub fn advance(&self, step: Duration) {
        let _ = self.0.fetch_update(AcqRel, Acquire, |now| Some(now.saturating_add(as_ns(step))));
    }
}

/// What an engine's times are counted in. Any other value is the nanoseconds in one cycle of the
/// time-stamp counter, in units of 2^-64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TimeBase(pub(crate) u64);

impl TimeBase {
    const MONOTONIC: Self = Self(1);
    const MANUAL: Self = Self(2);

    pub(crate) fn for_new_engine(manual: Option<&ManualClock>) -> Self {
        manual.map_or_else(Self::of_process, |_| Self::MANUAL)
    }

    /// No lock guards the choice, since a fork could leave one held for ever.
    #[inline]
    fn of_process() -> Self {
        // Relaxed: the word is the whole choice.
        static CHOSEN: AtomicU64 = AtomicU64::new(0);
        #[cold]
        fn choose() -> u64 {
            let choice = measure_cycle().unwrap_or(TimeBase::MONOTONIC.0);
            CHOSEN.compare_exchange(0, choice, Relaxed, Relaxed).err().unwrap_or(choice)
        }
        Self(match CHOSEN.load(Relaxed) {
            0 => choose(),
            chosen => chosen,
        })
    }
}

/// One engine's clock in one process.
pub(crate) struct Clock {
    /// As in [`TimeBase`], or zero if cycles are not counted. Release pairs with the Acquire before
    /// `offset_ns` is read.
    scale: AtomicU64,
    /// The last reading that was checked. Relaxed: a stale one only causes another check.
    checked_ns: AtomicU64,
    /// What is added to the kernel's clock, once that is in use.
    offset_ns: AtomicU64,
    namespace_offset_ns: u64,
    words: &'static ClockWords,
    is_read_only: bool,
    manual: Option<ManualClock>,
}

impl Clock {
    const fn by_kernel(words: &'static ClockWords, namespace_offset_ns: u64) -> Self {
        Self {
            scale: AtomicU64::new(0),
            checked_ns: AtomicU64::new(0),
            offset_ns: AtomicU64::new(namespace_offset_ns.wrapping_neg()),
            namespace_offset_ns,
            words,
            is_read_only: false,
            manual: None,
        }
    }

    /// The error says why this process cannot keep the engine's time.
    pub(crate) fn new(
        base: TimeBase,
        manual: Option<&ManualClock>,
        words: &'static ClockWords,
        is_read_only: bool,
    ) -> Result<Self, &'static str> {
        match (base, manual) {
            (TimeBase::MANUAL, Some(_)) => {
                Ok(Self { manual: manual.cloned(), ..Self::by_kernel(words, 0) })
            }
            (TimeBase::MANUAL, None) => {
                Err("it runs on a manual clock, so this engine needs one too")
            }
            (_, Some(_)) => {
                Err("it runs on the real clock, so this engine cannot have a manual one")
            }
            _ if base != TimeBase::MONOTONIC && !system::HAS_CYCLES => {
                Err("it counts time in x86-64 cycles, which this process cannot read")
            }
            _ => {
                let clock =
                    Self { is_read_only, ..Self::by_kernel(words, system::namespace_offset_ns()) };
                clock.start(base);
                Ok(clock)
            }
        }
    }

    fn start(&self, base: TimeBase) {
        self.scale.store(if base == TimeBase::MONOTONIC { 0 } else { base.0 }, Release);
        self.check();
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    #[inline(always)]
    pub(crate) fn now_ns(&self) -> u64 {
        self.trusted(self.unchecked_ns())
    }

    #[inline(always)]
    fn trusted(&self, now_ns: u64) -> u64 {
        if self.trusts(now_ns) { now_ns } else { self.check() }
    }

    #[inline(always)]
    fn trusts(&self, now_ns: u64) -> bool {
        now_ns.wrapping_sub(self.checked_ns.load(Relaxed)) < TRUST_NS
    }

    /// The time, if reading the cycle counter is all that it takes.
    #[inline(always)]
    pub(crate) fn trusted_cycles_ns(&self) -> Option<u64> {
        self.cycles_ns().filter(|now_ns| self.trusts(*now_ns))
    }

    /// A reading that counts only within [`TRUST_NS`] after one from [`check`](Self::check).
    #[inline(always)]
    pub(crate) fn unchecked_ns(&self) -> u64 {
        self.cycles_ns().unwrap_or_else(|| self.other_now_ns())
    }

    /// The same, if the engine counts cycles.
    #[inline(always)]
    pub(crate) fn cycles_ns(&self) -> Option<u64> {
        Some(self.scale.load(Acquire)).filter(|scale| *scale != 0).map(cycles_ns)
    }

    /// Cold, so that the call path keeps its values in registers where it counts cycles.
    #[cold]
    #[inline(never)]
    fn other_now_ns(&self) -> u64 {
        match &self.manual {
            Some(clock) => clock.0.load(Acquire),
            None => system::monotonic_ns().wrapping_add(self.offset_ns.load(Relaxed)),
        }
    }

    /// The time, made sure of.
    #[cold]
    #[inline(never)]
    pub(crate) fn check(&self) -> u64 {
        let now_ns = match &self.manual {
            Some(clock) => clock.0.load(Acquire),
            None => {
                let copy = self.words.each_ref().map(|word| Word::new(word.load(Acquire)));
                let words = if self.is_read_only { &copy } else { self.words };
                self.check_cycles(words).unwrap_or_else(|| self.check_kernel(words))
            }
        };
        self.checked_ns.store(now_ns, Relaxed);
        now_ns
    }

    /// `None` if the engine does not count cycles, or has just stopped doing so.
    fn check_cycles(&self, [lead, latest]: &ClockWords) -> Option<u64> {
        let scale = Some(self.scale.load(Acquire)).filter(|scale| *scale != 0)?;
        let on_host = |kernel_ns: u64| kernel_ns.wrapping_sub(self.namespace_offset_ns);
        loop {
            let (latest_ns, seen) = (latest.load(Acquire), lead.load(Acquire));
            let lead_ns = seen & !FLAGS;
            if seen & BY_KERNEL != 0 {
                self.offset_ns.store(on_host(lead_ns), Relaxed);
                self.scale.store(0, Release);
                return None;
            }
            // Each reading of the kernel's comes first, so that a pause makes no time run back.
            let (monotonic_ns, before_ns) = (on_host(system::monotonic_ns()), cycles_ns(scale));
            let (kernel_ns, now_ns) = (on_host(system::unadjusted_ns()), cycles_ns(scale));
            let expected_ns = if seen == 0 { now_ns } else { kernel_ns.wrapping_add(lead_ns) };
            let slack_ns = SLACK_NS + expected_ns.saturating_sub(latest_ns) / 1000;
            // A step forward that calls may have taken on trust cannot be taken back.
            let is_steady = expected_ns.max(latest_ns).saturating_sub(now_ns) <= slack_ns
                && before_ns.saturating_sub(expected_ns) <= slack_ns + TRUST_NS;
            let is_new_second = now_ns / SECOND_NS != latest_ns / SECOND_NS;
            if !is_steady || is_new_second && system::kernel_trusts_cycles() == Some(false) {
                let next = expected_ns.wrapping_sub(monotonic_ns) & !FLAGS | BY_KERNEL;
                _ = lead.compare_exchange(seen, next, AcqRel, Acquire);
                continue;
            }
            let (next, is_precise) = (
                now_ns.wrapping_sub(kernel_ns) & !FLAGS | BY_CYCLES,
                now_ns.wrapping_sub(before_ns) < MILLISECOND_NS,
            );
            if is_precise && lead.compare_exchange(seen, next, AcqRel, Acquire).is_ok() {
                latest.fetch_max(now_ns, AcqRel);
            }
            return Some(now_ns);
        }
    }

    /// The kernel's clock goes back too, when a process is restored without its time namespace.
    fn check_kernel(&self, [_, latest]: &ClockWords) -> u64 {
        let (latest_ns, kernel_ns) = (latest.load(Acquire), system::monotonic_ns());
        let mut now_ns = kernel_ns.wrapping_add(self.offset_ns.load(Relaxed));
        if latest_ns.wrapping_sub(now_ns).cast_signed() > 2 * TRUST_NS.cast_signed() {
            now_ns = latest_ns.saturating_add(TRUST_NS);
            self.offset_ns.store(now_ns.wrapping_sub(kernel_ns), Relaxed);
        }
        latest.fetch_max(now_ns, AcqRel);
        now_ns
    }

    /// Time that passes by itself, for upkeep that a manual clock must not hold up.
    pub(crate) fn real_ns(&self) -> u64 {
        if self.is_manual() { system::monotonic_ns() } else { self.now_ns() }
    }

    pub(crate) fn sleep(&self, duration: Duration) {
        let _deferral = crate::os::CancelDeferral::begin();
        match &self.manual {
            Some(clock) => clock.advance(duration),
            None => std::thread::sleep(duration),
        }
    }
}

#[inline(always)]
fn cycles_ns(scale: u64) -> u64 {
    ((u128::from(system::cycles()) * u128::from(scale)) >> 64) as u64
}

/// The length of a cycle, if that is under a nanosecond. It errs on the short side, by at most 0.02%, so that time runs slow if
/// anything and no limit is exceeded.
fn measure_cycle() -> Option<u64> {
    let _deferral = crate::os::CancelDeferral::begin();
    // The cycles just before and after a reading of the clock, from the least disturbed of a few.
    let bracket = || {
        let readings =
            (0..8).map(|_| (system::cycles(), system::unadjusted_ns(), system::cycles()));
        readings.min_by_key(|(before, _, after)| after.wrapping_sub(*before))
    };
    let (first_before, first_ns, first_after) = system::kernel_trusts_cycles()?.then(bracket)??;
    let measure = |pause_ms| {
        std::thread::sleep(Duration::from_millis(pause_ms));
        let (last_before, last_ns, last_after) = bracket()?;
        let (most, least) =
            (last_after.checked_sub(first_before)?, last_before.checked_sub(first_after)?);
        let scale = (u128::from(last_ns.checked_sub(first_ns)?) << 64).checked_div(most.into())?;
        u64::try_from(scale).ok().filter(|_| most.saturating_sub(least) <= most / 5000)
    };
    // A slow kernel clock needs a longer span.
    let scale = [2, 20].into_iter().find_map(measure)?;
    (scale > TimeBase::MANUAL.0 && cycles_ns(scale) < MAX_TIME_NS / 2).then_some(scale)
}
