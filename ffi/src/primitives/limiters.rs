//! The token bucket, the pacer and the sliding window, each with or without a warm-up.

use resilience_core::{ConfigError, Pacer, Rate, SlidingWindow, WarmUp, Warming};

use super::storage::{Storage, explain, init, refuse, rsl_cause, value};
use crate::boundary::{Optional, output, run};
use crate::growth::{growing, sized};
use crate::status::*;

/// The settings of a rate limiter.
#[repr(C)]
pub struct rsl_limit_config {
    /// `sizeof(rsl_limit_config)`.
    pub struct_size: u32,
    /// With a warm-up, a cold limiter runs at its rate divided by this. Zero means 3.
    pub cold_factor: u32,
    /// The rate is `count` calls in each `period_ns`.
    pub count: u64,
    pub period_ns: u64,
    /// The tokens that a bucket holds: at least 1. A window needs zero.
    pub burst: u64,
    /// The longest that `rsl_bucket_reserve` tells a call to wait. The others need zero.
    pub max_wait_ns: u64,
    /// How long the ramp from cold takes under full load. Zero for no warm-up.
    pub warm_up_ns: u64,
}

growing! { rsl_limit_config: cold_factor, count, period_ns, burst, max_wait_ns, warm_up_ns }

impl rsl_limit_config {
    pub(crate) const fn rate(&self) -> Rate {
        Rate::new(self.count, self.period_ns)
    }

    pub(crate) const fn cold_factor(&self) -> u32 {
        if self.cold_factor == 0 { 3 } else { self.cold_factor }
    }

    /// What is wrong with these as a window's settings.
    pub(crate) fn window_fault(&self) -> Option<&'static str> {
        (self.burst != 0 || self.max_wait_ns != 0).then_some("a window has no burst and no wait")
    }

    fn warm<L>(&self, limiter: Result<L, ConfigError>) -> Result<Limiter<L>, ConfigError> {
        let cold_factor = self.cold_factor();
        Ok(match self.warm_up_ns {
            0 => Limiter::Steady(limiter?),
            period_ns => {
                Limiter::Warming(Warming::new(limiter?, WarmUp::new(period_ns, cold_factor)?))
            }
        })
    }
}

pub(crate) enum Limiter<L> {
    Steady(L),
    Warming(Warming<L>),
}

impl<L> Limiter<L> {
    const fn inner(&self) -> &L {
        match self {
            Self::Steady(limiter) => limiter,
            Self::Warming(warming) => warming.limiter(),
        }
    }
}

/// A token bucket, which admits at most burst + rate x time. With a `max_wait_ns` it is also a
/// pacer (a leaky bucket), which spaces calls evenly.
#[repr(C)]
pub struct rsl_bucket {
    pub opaque: [u64; 13],
}

impl Storage for rsl_bucket {
    type Value = Limiter<Pacer>;
    const TAG: [u8; 4] = *b"rslB";
}

/// Makes a full bucket. `cause` may be NULL, as in every init function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_bucket_init(
    bucket: *mut rsl_bucket,
    config: *const rsl_limit_config,
    cause: *mut rsl_cause,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let (config, cause) = (sized(config)?, Optional::new(cause)?);
        let pacer = Pacer::new(config.rate(), config.burst, config.max_wait_ns);
        init(bucket, || explain(config.warm(pacer), cause))
    })
}

#[inline(always)]
fn reserve(
    bucket: &Limiter<Pacer>,
    now_ns: u64,
    cost: u32,
    max_wait_ns: u64,
) -> Result<u64, resilience_core::Denied> {
    match bucket {
        Limiter::Steady(pacer) => pacer.reserve_within(now_ns, cost, max_wait_ns),
        Limiter::Warming(pacer) => pacer.reserve_within(now_ns, cost, max_wait_ns),
    }
}

/// Takes `cost` tokens if they are there now. Otherwise it gives `RSL_REFUSED_LIMIT` and writes
/// `retry_after_ns`, which may be NULL, as in every primitive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_bucket_take(
    bucket: *mut rsl_bucket,
    now_ns: u64,
    cost: u32,
    retry_after_ns: *mut u64,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (bucket, retry) = unsafe { (value(bucket)?, Optional::new(retry_after_ns)?) };
        let taken = reserve(bucket, now_ns, cost, 0);
        taken.map(drop).map_err(|denied| refuse(RSL_REFUSED_LIMIT, denied, retry))
    })
}

/// Reserves a turn and writes how long to wait for it, unless that is longer than `max_wait_ns` or
/// than the bucket allows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_bucket_reserve(
    bucket: *mut rsl_bucket,
    now_ns: u64,
    cost: u32,
    max_wait_ns: u64,
    wait_ns: *mut u64,
    retry_after_ns: *mut u64,
) -> rsl_status {
    // SAFETY: the pointer contract. The two outputs may be one variable, and only one is written.
    run(|| unsafe {
        output(wait_ns)?;
        Optional::new(retry_after_ns)?;
        match reserve(value(bucket)?, now_ns, cost, max_wait_ns) {
            Ok(wait) => output(wait_ns).map(|place| _ = place.write(wait)),
            Err(denied) => Err(refuse(RSL_REFUSED_LIMIT, denied, Optional::new(retry_after_ns)?)),
        }
    })
}

/// Writes the whole tokens that can be taken now, and the time until the bucket is full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_bucket_level(
    bucket: *mut rsl_bucket,
    now_ns: u64,
    remaining: *mut u64,
    reset_after_ns: *mut u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let level = value(bucket)?.inner().level(now_ns);
        output(remaining)?.write(level.remaining);
        output(reset_after_ns)?.write(level.reset_after_ns);
        Ok(())
    })
}

/// A sliding window of 20 buckets, which admits at most `count` calls in any span of `period_ns`.
#[repr(C)]
pub struct rsl_window {
    pub opaque: [u64; 55],
}

impl Storage for rsl_window {
    type Value = Limiter<SlidingWindow>;
    const TAG: [u8; 4] = *b"rslW";
}

/// Makes an empty window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_window_init(
    window: *mut rsl_window,
    config: *const rsl_limit_config,
    cause: *mut rsl_cause,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let (config, cause) = (sized(config)?, Optional::new(cause)?);
        if let Some(fault) = config.window_fault() {
            return Err(rsl_cause::tell(fault, cause));
        }
        init(window, || explain(config.warm(SlidingWindow::new(config.rate())), cause))
    })
}

/// Counts `cost` calls if they fit, or gives `RSL_REFUSED_LIMIT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_window_take(
    window: *mut rsl_window,
    now_ns: u64,
    cost: u32,
    retry_after_ns: *mut u64,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (window, retry) = unsafe { (value(window)?, Optional::new(retry_after_ns)?) };
        let taken = match window {
            Limiter::Steady(window) => window.take(now_ns, cost),
            Limiter::Warming(window) => window.take(now_ns, cost),
        };
        taken.map_err(|denied| refuse(RSL_REFUSED_LIMIT, denied, retry))
    })
}

/// Writes the calls that still count at `now_ns`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_window_count(
    window: *mut rsl_window,
    now_ns: u64,
    count: *mut u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        output(count)?.write(value(window)?.inner().count(now_ns));
        Ok(())
    })
}
