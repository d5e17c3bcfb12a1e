//! Starting a fixed engine, and the calls that go through it.

use resilience_core::engine::{
    Alone, Counter, Engine, EnterError, FixedError, FixedLayout, FixedSizes, PermitId, ResourceId,
};
use resilience_core::{RetryRequest, Word};

use super::rules::{Rejection, rsl_fixed_rule};
use crate::boundary::{Checked, Optional, array, output, run};
use crate::call::{of_outcome, rsl_call, rsl_permit, rsl_verdict, with_call};
use crate::growth::{growing, sized};
use crate::primitives::storage::{Storage, init, rsl_cause, value};
use crate::status::*;
use crate::values::*;

/// An engine whose rules are fixed when it starts. It uses no heap, clock or operating system.
#[repr(C)]
pub struct rsl_fixed {
    pub opaque: [u64; 2],
    pub more_opaque: [usize; 30],
}

impl Storage for rsl_fixed {
    type Value = Engine<'static>;
    const TAG: [u8; 4] = *b"rslE";
}

/// What a fixed engine is made of. Only `memory` is used after `rsl_fixed_init`.
#[repr(C)]
pub struct rsl_fixed_config {
    /// `sizeof(rsl_fixed_config)`.
    pub struct_size: u32,
    /// From 1 to 32. They are numbered from 0.
    pub resources: u32,
    /// Calls that may be in flight or being decided at once. One more is refused for capacity.
    pub permits: u32,
    /// Entries for rules that are per key: two for each key.
    pub key_entries: u32,
    /// Keys the hash of keys. Keep it random and secret where outsiders choose them.
    pub seed: u64,
    /// At most 32.
    pub rules: *const rsl_fixed_rule,
    pub rule_count: usize,
    /// The engine's state, at a multiple of `RSL_ALIGNMENT`. See `RSL_FIXED_WORDS` for its size.
    pub memory: *mut u64,
    pub memory_words: usize,
}

growing! {
    rsl_fixed_config: resources, permits, key_entries, seed, rules, rule_count, memory, memory_words
}

/// Why `rsl_fixed_init` failed.
#[repr(C)]
pub struct rsl_fixed_error {
    /// Empty if the status says it all.
    pub cause: rsl_cause,
    /// The position of the rule at fault, counted from 1, or zero.
    pub rule: u32,
    /// With `RSL_ERROR_CAPACITY`, the `memory_words` that are needed.
    pub needed_words: usize,
}

const fn reject(error: FixedError) -> Rejection {
    let is_memory = matches!(error, FixedError::Memory);
    (if is_memory { RSL_ERROR_CAPACITY } else { RSL_ERROR_INVALID }, error.message())
}

const fn unexplained(status: rsl_status) -> Rejection {
    (status, "")
}

/// Notes in `error` how far it has got.
unsafe fn start(
    config: *const rsl_fixed_config,
    error: &mut rsl_fixed_error,
) -> Result<Engine<'static>, Rejection> {
    // SAFETY: the pointer contract, which the caller extends for `memory`. Any bits are a `Word`.
    unsafe {
        let config = sized(config).map_err(unexplained)?;
        let rules = array(config.rules, config.rule_count).map_err(unexplained)?;
        let memory = array(config.memory.cast::<Word>(), config.memory_words);
        let rsl_fixed_config { resources, permits, key_entries, seed, .. } = config;
        let mut layout =
            FixedLayout::new(FixedSizes { resources, permits, key_entries }).map_err(reject)?;
        for rule in rules {
            error.rule += 1;
            layout.add(&rule.read()?).map_err(reject)?;
        }
        (error.rule, error.needed_words) = (0, layout.words().map_err(reject)?);
        let rules = rules.iter().map_while(|rule| rule.read().ok());
        layout.start(memory.map_err(unexplained)?, seed, rules).map_err(reject)
    }
}

/// Checks the rules, clears the memory and writes them into it. After a failure the engine and the
/// memory are as they were, and `error`, which may be NULL, says why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_fixed_init(
    engine: *mut rsl_fixed,
    config: *const rsl_fixed_config,
    error: *mut rsl_fixed_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let place = Optional::new(error)?;
        let mut error = rsl_fixed_error { cause: rsl_cause::new(""), rule: 0, needed_words: 0 };
        let started = init(engine, || {
            start(config, &mut error).map_err(|(status, cause)| {
                error.cause = rsl_cause::new(cause);
                status
            })
        });
        started.inspect_err(|_| place.write(error))
    })
}

/// Asks to make a call, as `rsl_guard_enter` does. A resource that the engine does not have gives
/// `RSL_ERROR_INVALID`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_fixed_enter(
    engine: *mut rsl_fixed,
    resource: u32,
    now_ns: u64,
    call: *const rsl_call,
    verdict: *mut rsl_verdict,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let verdict = output(verdict)?.write(rsl_verdict::default());
        let engine = value(engine)?;
        let id = ResourceId::fixed(resource);
        match with_call(call, |call| engine.enter(id, call, now_ns, &Alone))? {
            Ok(admission) => *verdict = rsl_verdict::admitted(admission),
            Err(EnterError::Refused(refusal)) => {
                *verdict = rsl_verdict::refused(refusal);
                return Err(of_reason(refusal.reason));
            }
            Err(EnterError::Gone) => return Err(RSL_ERROR_INVALID),
            Err(EnterError::Damaged) => return Err(RSL_ERROR_DAMAGED),
        }
        Ok(())
    })
}

/// Ends a call at `now_ns`, as `rsl_guard_exit` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_fixed_exit(
    engine: *mut rsl_fixed,
    permit: rsl_permit,
    now_ns: u64,
    outcome: rsl_outcome,
    counted: *mut rsl_outcome,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (engine, place) = unsafe { (value(engine)?, Optional::new(counted)?) };
        let ended = engine.exit(PermitId(permit), to_outcome(outcome)?, now_ns, &Alone);
        place.write(of_outcome(ended.map_err(of_exit_error)?));
        Ok(())
    })
}

/// Counts a call as timed out while its work still runs, as `rsl_guard_time_out` does. Without this,
/// a call that overruns is counted when it exits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_fixed_time_out(
    engine: *mut rsl_fixed,
    permit: rsl_permit,
    now_ns: u64,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let engine = unsafe { value(engine) }?;
        engine.time_out(PermitId(permit), now_ns, &Alone).map_err(of_exit_error)
    })
}

unsafe fn with_resource<'a>(
    engine: *mut rsl_fixed,
    resource: u32,
) -> Checked<(&'a Engine<'static>, ResourceId)> {
    // SAFETY: the pointer contract.
    let engine = unsafe { value(engine) }?;
    Ok((engine, engine.resource_at(resource).ok_or(RSL_ERROR_INVALID)?.0))
}

/// Decides whether to repeat a call, as `rsl_guard_retry` does. `entropy` draws the jitter: any
/// number that differs between devices and between calls, such as a serial number plus the time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_fixed_retry(
    engine: *mut rsl_fixed,
    resource: u32,
    now_ns: u64,
    attempts: u32,
    retry_after_ns: u64,
    remaining_ns: u64,
    entropy: u64,
    pause_ns: *mut u64,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let ((engine, id), place) =
            unsafe { (with_resource(engine, resource)?, output(pause_ns)?) };
        let request = RetryRequest {
            attempts,
            retry_after_ns,
            remaining_ns: (remaining_ns != RSL_NEVER).then_some(remaining_ns),
            entropy,
        };
        place.write(engine.retry(id, request, now_ns, &Alone).map_err(of_give_up)?);
        Ok(())
    })
}

/// Holds a resource's breakers open or closed, or lets them go.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_fixed_force(
    engine: *mut rsl_fixed,
    resource: u32,
    force: rsl_force,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let (engine, id) = unsafe { with_resource(engine, resource) }?;
        engine.force(id, to_force(force)?, 0).then_some(()).ok_or(RSL_ERROR_INVALID)
    })
}

/// What one resource of a fixed engine has seen since it started.
#[repr(C)]
pub struct rsl_fixed_stats {
    pub admitted: u64,
    pub refused: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub timed_out: u64,
    pub in_flight: u32,
    /// The most open of its breakers, with any force applied.
    pub breaker: rsl_breaker_state,
}

/// Writes a resource's statistics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_fixed_get_stats(
    engine: *mut rsl_fixed,
    resource: u32,
    now_ns: u64,
    stats: *mut rsl_fixed_stats,
) -> rsl_status {
    run(|| {
        // SAFETY: the pointer contract.
        let ((engine, id), place) = unsafe { (with_resource(engine, resource)?, output(stats)?) };
        let counts = engine.counts(resource);
        place.write(rsl_fixed_stats {
            admitted: counts.get(Counter::Admitted),
            refused: counts.refused(),
            succeeded: counts.get(Counter::Succeeded),
            failed: counts.get(Counter::Failed),
            cancelled: counts.get(Counter::Cancelled),
            timed_out: counts.get(Counter::TimedOut),
            in_flight: engine.in_flight().filter(|index| *index == resource).count() as u32,
            breaker: of_state(engine.breaker_state(id, now_ns)),
        });
        Ok(())
    })
}
