//! The parts of a protected call: its beginning, and the decision at the end of each attempt.

use std::sync::atomic::Ordering::Relaxed;

use resilience::{Admission, Begun, Call, Direction, Ending, Facts, Key, Next, PermitId};

use super::error::handle;
use super::guard::{redeemed, rsl_guard};
use super::quick::{admitted, flag, lengthen, rsl_quick, with_events};
use crate::boundary::{Checked, answer, run};
use crate::call::{of_outcome, rsl_call, rsl_permit, with_call};
use crate::status::*;
use crate::values::{RSL_NEUTRAL, RSL_NEVER};

/// Admitted by a begin function: a bulkhead wants blocking work run on a pool's thread.
pub const RSL_QUICK_POOL: i64 = 0x4_0000_0000;
/// From a begin function, with no permit: a bulkhead is full and lets calls wait. Nothing has been
/// taken or counted. See `rsl_guard_join_queue`.
pub const RSL_QUICK_QUEUE: i64 = 0x8_0000_0000;
/// The most pooled calls of one resource to run at once without `RSL_QUICK_POOL`, so that a
/// dependency that hangs cannot take all of a process's threads.
pub const RSL_MAX_POOL_THREADS: usize = 1024;
const _: () = assert!(RSL_MAX_POOL_THREADS == resilience::MAX_POOL_THREADS);

/// What is known of an attempt: one `RSL_END_` value, and any of the flags that follow those.
pub type rsl_facts = u32;
/// The work returned a value.
pub const RSL_END_RETURNED: rsl_facts = 0;
/// The work raised an error, or returned a result that the code calls bad.
pub const RSL_END_RAISED: rsl_facts = 1;
/// The work raised an error that the code ignores.
pub const RSL_END_IGNORED: rsl_facts = 2;
/// Another guard's refusal came out of the work.
pub const RSL_END_INNER_REFUSAL: rsl_facts = 3;
/// The timeout rule's time ran out, or that of the work's own client.
pub const RSL_END_TIMED_OUT: rsl_facts = 4;
/// The caller's deadline passed.
pub const RSL_END_DEADLINE: rsl_facts = 5;
/// The caller cancelled the call, or dropped its permit.
pub const RSL_END_CANCELLED: rsl_facts = 6;
/// The work never began: it was refused, or time ran out first.
pub const RSL_END_NOT_STARTED: rsl_facts = 7;
/// The server declined the work in a way that says nothing of its health, as with 429.
pub const RSL_END_DECLINED: rsl_facts = 8;
/// A server's client disconnected. Unlike a cancellation, it is never taken for a deadline.
pub const RSL_END_CLIENT_LEFT: rsl_facts = 9;
/// The work made another guard's call, whose deadline passed before it could begin, and let that
/// error out.
pub const RSL_END_INNER_DEADLINE: rsl_facts = 10;
/// The code says that the work may be repeated after this.
pub const RSL_SAFE_TO_RETRY: rsl_facts = 0x10;
/// There is a fallback to run.
pub const RSL_HAS_FALLBACK: rsl_facts = 0x20;
/// The work goes on without its caller, and keeps its seats. When it ends, give its permit to
/// `rsl_guard_exit` with the outcome that was answered. Only a timeout counts before that.
pub const RSL_STILL_RUNNING: rsl_facts = 0x40;
/// The server refused the call for its load, as with 429 or 503. A Retry-After implies it.
pub const RSL_PUSHED_BACK: rsl_facts = 0x80;

/// After an attempt: pause, and make another.
pub const RSL_NEXT_RETRY: i64 = 4;
/// After an attempt: run the fallback, which has been counted.
pub const RSL_NEXT_FALL_BACK: i64 = 8;
/// After an attempt: its permit had already ended, or the engine is closed. Nothing was counted.
pub const RSL_QUICK_STALE: i64 = 0x10;
/// The pause in nanoseconds is `(answer & ~RSL_QUICK_EVENTS) >> RSL_NEXT_PAUSE_SHIFT`.
pub const RSL_NEXT_PAUSE_SHIFT: u32 = 8;
/// All that fits below `RSL_QUICK_EVENTS`: 104 days.
const MAX_PAUSE_NS: u64 = (1 << 53) - 1;

impl rsl_guard {
    #[inline(always)]
    fn wants_pool(&self, direction: Direction) -> bool {
        let (version, known) = (self.guard.engine().version(), self.pool_advice.load(Relaxed));
        let advice = if known >> 4 == version { known } else { self.read_pool_advice(version) };
        advice >> direction as u8 & 1 != 0
    }

    /// The version, above a bit for each direction.
    #[cold]
    fn read_pool_advice(&self, version: u64) -> u64 {
        let Ok(advice) = self.guard.advice() else { return 0 };
        let bits = u64::from(advice.pooled_directions);
        self.pool_advice.store(version << 4 | bits, Relaxed);
        bits
    }

    #[inline(always)]
    pub(super) fn begun(&self, admission: Admission, direction: Direction) -> rsl_quick {
        admitted(admission) | flag(self.wants_pool(direction), RSL_QUICK_POOL)
    }
}

#[inline(always)]
pub(super) fn begin(guard: Option<&rsl_guard>, call: &Call<'_>) -> Checked<rsl_quick> {
    let guard = handle(guard)?;
    let answer = guard.guard.begin(call).map(|begun| match begun {
        Begun::Admitted(admission) => guard.begun(admission, call.direction),
        Begun::Queue => RSL_QUICK_QUEUE,
    });
    with_events(guard, answer)
}

/// `rsl_guard_enter_quick` for a call that is willing to wait for a seat. It never blocks. It may
/// give `RSL_QUICK_POOL` or `RSL_QUICK_QUEUE`, and never gives `RSL_QUICK_RULES_CHANGED`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_begin_quick(guard: Option<&rsl_guard>) -> rsl_quick {
    answer(|| begin(guard, &Call::new()))
}

/// `rsl_guard_begin_quick` with one key that is a number.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_begin_integer_quick(guard: Option<&rsl_guard>, key: i64) -> rsl_quick {
    answer(|| begin(guard, &Call::new().key(Key::Signed(key))))
}

/// `rsl_guard_begin_quick` for any call. `call` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_guard_begin_call_quick(
    guard: Option<&rsl_guard>,
    call: *const rsl_call,
) -> rsl_quick {
    // SAFETY: the pointer contract.
    answer(|| unsafe { with_call(call, |call| begin(guard, call)) }?)
}

fn to_ending(facts: rsl_facts) -> Checked<Ending> {
    match facts & !(RSL_SAFE_TO_RETRY | RSL_HAS_FALLBACK | RSL_STILL_RUNNING | RSL_PUSHED_BACK) {
        RSL_END_RETURNED => Ok(Ending::Returned),
        RSL_END_RAISED => Ok(Ending::Raised),
        RSL_END_IGNORED => Ok(Ending::Ignored),
        RSL_END_INNER_REFUSAL => Ok(Ending::InnerRefusal),
        RSL_END_TIMED_OUT => Ok(Ending::TimedOut),
        RSL_END_DEADLINE => Ok(Ending::Deadline),
        RSL_END_CANCELLED => Ok(Ending::Cancelled),
        RSL_END_NOT_STARTED => Ok(Ending::NotStarted),
        RSL_END_DECLINED => Ok(Ending::Declined),
        RSL_END_CLIENT_LEFT => Ok(Ending::ClientLeft),
        RSL_END_INNER_DEADLINE => Ok(Ending::InnerDeadline),
        _ => Err(RSL_ERROR_ENUM),
    }
}

/// Ends an attempt and says what follows: the outcome that was counted (`RSL_QUICK_OUTCOME`), with
/// `RSL_NEXT_RETRY`, `RSL_NEXT_FALL_BACK`, or neither if the attempt's result is the call's.
///
/// `permit` is zero if it was not admitted. `attempts` counts from 1, `retry_after_ns` is the pause
/// that the server asked for or zero, and `remaining_ns` is the time until the caller's deadline or
/// `RSL_NEVER`. Only bad arguments give a negative status: see `RSL_QUICK_STALE`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_end_attempt(
    guard: Option<&rsl_guard>,
    permit: rsl_permit,
    facts: rsl_facts,
    attempts: u32,
    retry_after_ns: u64,
    remaining_ns: u64,
) -> rsl_quick {
    answer(|| {
        let guard = handle(guard)?;
        let facts = Facts {
            ending: to_ending(facts)?,
            is_safe_to_retry: facts & RSL_SAFE_TO_RETRY != 0,
            has_fallback: facts & RSL_HAS_FALLBACK != 0,
            is_still_running: facts & RSL_STILL_RUNNING != 0,
            is_pushed_back: facts & RSL_PUSHED_BACK != 0,
            attempts,
            retry_after_ns,
            remaining_ns: (remaining_ns != RSL_NEVER).then_some(remaining_ns),
        };
        let ended = guard.guard.end_attempt((permit != 0).then_some(PermitId(permit)), facts);
        let next = match ended.next {
            Next::Return => 0,
            Next::Retry { pause_ns } => {
                RSL_NEXT_RETRY | (pause_ns.min(MAX_PAUSE_NS) as i64) << RSL_NEXT_PAUSE_SHIFT
            }
            Next::FallBack => RSL_NEXT_FALL_BACK,
        };
        let counted = i64::from(ended.counted.map_or(RSL_NEUTRAL, of_outcome));
        let is_stale = permit != 0 && ended.counted.is_none();
        with_events(guard, Ok(next | counted | flag(is_stale, RSL_QUICK_STALE)))
    })
}

/// `rsl_guard_end_attempt` with a short permit, or zero.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_end_attempt_quick(
    guard: Option<&rsl_guard>,
    permit: i32,
    facts: rsl_facts,
    attempts: u32,
    retry_after_ns: u64,
    remaining_ns: u64,
) -> rsl_quick {
    answer(|| {
        let permit = if permit == 0 { 0 } else { lengthen(handle(guard)?, permit)?.0 };
        Ok(rsl_guard_end_attempt(guard, permit, facts, attempts, retry_after_ns, remaining_ns))
    })
}

/// `rsl_guard_end_attempt_quick` for a caller that gave up: `RSL_END_CANCELLED`, and nothing to follow.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_give_up_quick(guard: Option<&rsl_guard>, permit: i32) -> rsl_quick {
    rsl_guard_end_attempt_quick(guard, permit, RSL_END_CANCELLED, 1, 0, RSL_NEVER)
}

/// Before `RSL_END_INNER_REFUSAL`, says which guard and rule made that refusal. Otherwise it is taken
/// to be this thread's last. If a breaker refuses a call inside its own probe, that probe passes.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_recall_refusal(refuser: Option<&rsl_guard>, rule: u32) -> rsl_status {
    run(|| handle(refuser).map(|refuser| refuser.guard.recall_refusal(rule)))
}

/// Says that a call's work begins only now, as on a pool's thread. Its time and its timeout start
/// again.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_start_work(
    guard: Option<&rsl_guard>,
    permit: rsl_permit,
) -> rsl_status {
    run(|| redeemed(handle(guard)?.guard.start_work(PermitId(permit))))
}

/// Stops a call's time and its timeout, for a wait that is not the dependency's, such as that between
/// two reads of a response. A paused call may be ended. Pauses do not nest.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_pause(guard: Option<&rsl_guard>, permit: rsl_permit) -> rsl_status {
    run(|| redeemed(handle(guard)?.guard.pause(PermitId(permit))))
}

/// Lets a call's time run on, if it is paused.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_resume(guard: Option<&rsl_guard>, permit: rsl_permit) -> rsl_status {
    run(|| redeemed(handle(guard)?.guard.resume(PermitId(permit))))
}

/// 1 the first time that it is asked of this resource and engine in this process, then 0, or a
/// negative status. It keeps the warning about a timeout that can interrupt nothing to one line.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_guard_should_warn(guard: Option<&rsl_guard>) -> i32 {
    answer(|| handle(guard).map(|guard| guard.guard.should_warn().into()))
}
