//! Time: the machine's monotonic clock, read as cheaply as it safely can be, or a manual one.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use resilience_core::limits::{MAX_TIME_NS, SECOND_NS};

use crate::Error;

/// Nanoseconds on a monotonic clock, for use with the [`primitives`](crate::primitives).
///
/// The first call in a process may take 2 ms to measure the processor's cycle counter.
#[inline]
pub fn now_ns() -> u64 {
    match TimeBase::of_process() {
        TimeBase::MONOTONIC => read_ns(libc::CLOCK_MONOTONIC),
        TimeBase(scale) => cycles_ns(scale),
    }
}

/// Like [`now_ns`] and cheaper, but it moves in steps of up to 10 ms and has another zero. It suits
/// a breaker that counts errors. Never give one primitive times from both.
#[inline]
pub fn coarse_now_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC_COARSE)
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
/// time-stamp counter, in units of 2^-32.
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

/// One engine's clock.
#[derive(Clone, Debug)]
pub(crate) enum Clock {
    Cycles { scale: u64 },
    Monotonic { namespace_offset_ns: u64 },
    Manual(ManualClock),
}

impl Clock {
    pub(crate) fn new(base: TimeBase, manual: Option<&ManualClock>) -> Result<Self, Error> {
        let mismatch = |cause: &str| Err(Error::Segment(cause.to_owned()));
        match (base, manual) {
            (TimeBase::MANUAL, Some(clock)) => Ok(Self::Manual(clock.clone())),
            (TimeBase::MANUAL, None) => {
                mismatch("it runs on a manual clock, so this engine needs one too")
            }
            (_, Some(_)) => {
                mismatch("it runs on the real clock, so this engine cannot have a manual one")
            }
            (TimeBase::MONOTONIC, None) => {
                Ok(Self::Monotonic { namespace_offset_ns: namespace_offset_ns() })
            }
            (TimeBase(scale), None) if cfg!(target_arch = "x86_64") => Ok(Self::Cycles { scale }),
            (_, None) => {
                mismatch("it counts time in x86-64 cycles, which this process cannot read")
            }
        }
    }

    #[inline(always)]
    pub(crate) fn now_ns(&self) -> u64 {
        if let Self::Cycles { scale } = self { cycles_ns(*scale) } else { self.other_now_ns() }
    }

    /// Cold, so that the call path keeps its values in registers where it counts cycles.
    #[cold]
    #[inline(never)]
    fn other_now_ns(&self) -> u64 {
        match self {
            Self::Cycles { scale } => cycles_ns(*scale),
            Self::Monotonic { namespace_offset_ns } => {
                read_ns(libc::CLOCK_MONOTONIC).wrapping_sub(*namespace_offset_ns)
            }
            Self::Manual(clock) => clock.0.load(Acquire),
        }
    }

    /// Time that passes by itself, for upkeep that a manual clock must not hold up.
    pub(crate) fn real_ns(&self) -> u64 {
        match self {
            Self::Manual(_) => read_ns(libc::CLOCK_MONOTONIC),
            _ => self.now_ns(),
        }
    }

    pub(crate) fn sleep(&self, duration: Duration) {
        match self {
            Self::Manual(clock) => clock.advance(duration),
            _ => std::thread::sleep(duration),
        }
    }
}

#[inline]
fn read_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is a valid place for the result, and Linux always has these clocks.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

/// How far a time namespace has moved this process's monotonic clock from the host's.
fn namespace_offset_ns() -> u64 {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let monotonic =
        offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let parts =
        monotonic.split_whitespace().map(|part| part.parse::<i64>().unwrap_or(0).cast_unsigned());
    parts
        .zip([SECOND_NS, 1])
        .fold(0, |sum, (part, unit_ns)| sum.wrapping_add(part.wrapping_mul(unit_ns)))
}

#[inline(always)]
fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[inline(always)]
fn cycles_ns(scale: u64) -> u64 {
    ((u128::from(cycles()) * u128::from(scale)) >> 32) as u64
}

/// The counter is used only where the kernel keeps its own time by it, and not on a machine that
/// can suspend or hibernate, which resets it.
fn trusts_cycles() -> bool {
    let setting = |path| std::fs::read_to_string(path).unwrap_or_default();
    cfg!(target_arch = "x86_64")
        && setting("/sys/devices/system/clocksource/clocksource0/current_clocksource").trim()
            == "tsc"
        && !setting("/sys/power/mem_sleep").contains("deep")
        && matches!(setting("/sys/power/resume").trim(), "" | "0:0")
}

/// The length of a cycle. It errs on the short side, by at most 0.02%, so that time runs slow if
/// anything and no limit is exceeded.
fn measure_cycle() -> Option<u64> {
    // The cycles just before and after a reading of the clock, from the least disturbed of a few.
    let bracket = || {
        let readings = (0..8).map(|_| (cycles(), read_ns(libc::CLOCK_MONOTONIC_RAW), cycles()));
        readings.min_by_key(|(before, _, after)| after.wrapping_sub(*before))
    };
    let (first_before, first_ns, first_after) = trusts_cycles().then(bracket)??;
    std::thread::sleep(Duration::from_millis(2));
    let (last_before, last_ns, last_after) = bracket()?;
    let (most, least) =
        (last_after.checked_sub(first_before)?, last_before.checked_sub(first_after)?);
    let scale =
        u64::try_from((u128::from(last_ns - first_ns) << 32).checked_div(most.into())?).ok()?;
    let is_precise = most.checked_sub(least)? <= most / 5000;
    (is_precise && scale > TimeBase::MANUAL.0 && cycles_ns(scale) < MAX_TIME_NS / 2)
        .then_some(scale)
}
