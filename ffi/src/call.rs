//! What an engine is told of a call, and what it answers.

use core::mem::MaybeUninit;

use resilience_core::engine::{Admission, Call, Direction, KeyList, Keys, Refusal};
use resilience_core::{Key, Outcome, Priority};

use crate::boundary::{Checked, array};
use crate::growth::{growing, sized_in_place};
use crate::status::RSL_ERROR_ENUM;
use crate::values::*;

/// Which calls a bulkhead or a system rule refuses first.
pub type rsl_priority = i32;
/// That of the thread, which is normal unless `rsl_thread_set_priority` has changed it.
pub const RSL_PRIORITY_INHERITED: rsl_priority = 0;
/// Refused last.
pub const RSL_PRIORITY_CRITICAL: rsl_priority = 1;
/// Ahead of ordinary calls.
pub const RSL_PRIORITY_HIGH: rsl_priority = 2;
/// An ordinary call.
pub const RSL_PRIORITY_NORMAL: rsl_priority = 3;
/// Refused first.
pub const RSL_PRIORITY_LOW: rsl_priority = 4;

#[inline(always)]
pub(crate) const fn to_priority(priority: rsl_priority) -> Checked<Option<Priority>> {
    match priority {
        RSL_PRIORITY_INHERITED => Ok(None),
        RSL_PRIORITY_CRITICAL => Ok(Some(Priority::Critical)),
        RSL_PRIORITY_HIGH => Ok(Some(Priority::High)),
        RSL_PRIORITY_NORMAL => Ok(Some(Priority::Normal)),
        RSL_PRIORITY_LOW => Ok(Some(Priority::Low)),
        _ => Err(RSL_ERROR_ENUM),
    }
}

#[cfg(feature = "host")]
pub(crate) const fn of_priority(priority: Priority) -> rsl_priority {
    RSL_PRIORITY_CRITICAL + priority as rsl_priority
}

/// Which way a call goes.
pub type rsl_direction = i32;
/// To a dependency.
pub const RSL_DIRECTION_OUTBOUND: rsl_direction = 0;
/// From outside, so that system rules apply.
pub const RSL_DIRECTION_INBOUND: rsl_direction = 1;
/// To a request's second or later resource. System rules have counted the request and skip this
/// call, and so do rules with `outbound_only` or `commands_only`.
pub const RSL_DIRECTION_INBOUND_AGAIN: rsl_direction = 2;
/// To a dependency that a framework guards unasked. Rules with `commands_only` skip it.
pub const RSL_DIRECTION_AUTOMATIC: rsl_direction = 3;

/// What rules may ask about a call. Start from `rsl_default_call()`.
#[repr(C)]
pub struct rsl_call {
    /// `sizeof(rsl_call)`.
    pub struct_size: u32,
    /// How many calls it counts as in rate limits.
    pub cost: u32,
    /// The longest that it will wait for a turn. `RSL_NEVER` leaves that to the rules.
    pub max_wait_ns: u64,
    /// Who is calling. Empty if nobody is named.
    pub origin: rsl_text,
    /// Where the call chain came into the service. Empty if that is not named.
    pub entrance: rsl_text,
    /// The values that keyed rules divide calls by.
    pub keys: *const rsl_key,
    pub key_count: u32,
    /// Not zero if it comes from outside, so that system rules apply.
    pub inbound: u32,
    /// How much it matters when there is not room for all.
    pub priority: rsl_priority,
    /// For middleware, which has more to say than `inbound`. If it is not zero, it overrides that.
    pub direction: rsl_direction,
}

growing! {
    rsl_call: cost = 1, max_wait_ns = RSL_NEVER, origin, entrance, keys, key_count, inbound,
    priority, direction
}

/// Names one admitted call. It is never zero, and fits in 56 bits.
pub type rsl_permit = u64;

/// The details of an admission or a refusal. Fields that do not apply are zero.
#[repr(C)]
#[derive(Default)]
pub struct rsl_verdict {
    /// Admitted: what ends the call.
    pub permit: rsl_permit,
    /// Admitted: how long to wait before starting the work.
    pub wait_ns: u64,
    /// Admitted: how long the work may take once the wait is over. Zero if no rule says.
    pub timeout_ns: u64,
    /// Refused: when to try again, or `RSL_NEVER` if no time can be given.
    pub retry_after_ns: u64,
    /// Refused: the rule's id, for `rsl_guard_label`. Zero for a force or a full table.
    pub rule: u32,
}

impl rsl_verdict {
    #[inline(always)]
    pub(crate) fn admitted(Admission { permit, wait_ns, timeout_ns }: Admission) -> Self {
        Self { permit: permit.0, wait_ns, timeout_ns, ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn refused(refusal: Refusal) -> Self {
        let retry_after_ns = refusal.retry_after_ns().unwrap_or(RSL_NEVER);
        Self { retry_after_ns, rule: refusal.rule, ..Self::default() }
    }
}

#[inline(always)]
pub(crate) const fn of_outcome(outcome: Outcome) -> rsl_outcome {
    match outcome {
        Outcome::Success => RSL_SUCCESS,
        Outcome::Failure => RSL_FAILURE,
        Outcome::Neutral => RSL_NEUTRAL,
        Outcome::Timeout => RSL_TIMEOUT,
    }
}

/// Keys that have all been read without an error.
struct CheckedKeys<'a>(&'a [rsl_key]);

impl KeyList for CheckedKeys<'_> {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn key(&self, position: usize) -> Key<'_> {
        // SAFETY: the pointer contract of the call that the keys came with.
        self.0.get(position).and_then(|key| unsafe { key.read() }.ok()).unwrap_or_default()
    }
}

/// Lends `decide` the core's view of a call. NULL is the default call.
#[inline(always)]
pub(crate) unsafe fn with_call<T>(
    call: *const rsl_call,
    decide: impl FnOnce(&Call<'_>) -> T,
) -> Checked<T> {
    let (mut converted, list) = (Call::new(), &mut CheckedKeys(&[]));
    let mut copy = MaybeUninit::uninit();
    if !call.is_null() {
        // SAFETY: the pointer contract.
        unsafe {
            let call = sized_in_place(call, &mut copy)?;
            converted.keys = match array(call.keys, call.key_count as usize)? {
                [] => converted.keys,
                [key] => Keys::One(key.read()?),
                keys => {
                    keys.iter().try_for_each(|key| key.read().map(drop))?;
                    list.0 = keys;
                    Keys::List(list)
                }
            };
            converted.origin = call.origin.bytes()?;
            converted.entrance = call.entrance.bytes()?;
            converted.cost = call.cost;
            converted.direction = match call.direction {
                RSL_DIRECTION_OUTBOUND => Direction::inbound_if(call.inbound != 0),
                RSL_DIRECTION_INBOUND => Direction::Inbound,
                RSL_DIRECTION_INBOUND_AGAIN => Direction::InboundAgain,
                RSL_DIRECTION_AUTOMATIC => Direction::Automatic,
                _ => return Err(RSL_ERROR_ENUM),
            };
            converted.max_wait_ns = call.max_wait_ns;
            converted.priority = to_priority(call.priority)?;
        }
    }
    Ok(decide(&converted))
}
