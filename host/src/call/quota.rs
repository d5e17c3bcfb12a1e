//! Quotas: what a key has left, a call's true cost, and forgetting what a key owes.

use std::time::Duration;

use resilience_core::engine::{self as core, Engine as Core, ResourceId};

use crate::instance::Process;
use crate::{Call, Error, ExitError, Guard, PermitId, Reason, Rejected};

/// Where a call stands with one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// The most cost that the limit admits at once: a window's count, or a bucket's burst.
    pub limit: u64,
    /// The cost that it would admit now.
    pub remaining: u64,
    /// The cost that counts now. It is above the limit for a key that is in debt.
    pub used: u64,
    /// The time until all of the limit is back.
    pub reset_after: Duration,
    /// A window's period, or the time that a bucket takes to refill.
    pub period: Duration,
    /// The rule's id, for [`Guard::label`].
    pub rule: u32,
}

impl Quota {
    /// Orders the limits of one call, or of the several calls of one request. The tightest has the
    /// least remaining, and then takes longest to come back. It is above 0 and below `i64::MAX`.
    pub fn tightness(&self) -> u64 {
        const SECONDS_BITS: u32 = 20;
        const MOST_REMAINING: u64 = (i64::MAX as u64 >> SECONDS_BITS) - 2;
        let seconds = self.reset_after.as_secs().min((1 << SECONDS_BITS) - 1);
        (MOST_REMAINING.saturating_sub(self.remaining) + 1) << SECONDS_BITS | seconds
    }
}

impl From<core::Quota> for Quota {
    fn from(quota: core::Quota) -> Self {
        Self {
            limit: quota.limit,
            remaining: quota.remaining(),
            used: quota.used,
            reset_after: Duration::from_nanos(quota.reset_after_ns),
            period: Duration::from_nanos(quota.period_ns),
            rule: quota.rule,
        }
    }
}

fn no_record() -> Error {
    Error::Capacity("every permit is in use: the engine needs a larger `permits` option".into())
}

impl Guard {
    fn with_limits<T>(
        &self,
        mut act: impl FnMut(&Core<'_>, ResourceId, u64, &Process<'_>) -> Option<T>,
    ) -> Result<T, Error> {
        let instance = self.instance();
        let process = instance.process()?;
        let mut try_once =
            || act(instance.core(), self.id(), instance.call_time_ns(None), &process);
        try_once().map_or_else(
            || {
                self.revive(instance.lock_timeout)?;
                try_once().ok_or_else(no_record)
            },
            Ok,
        )
    }

    fn for_each_quota(&self, call: &Call<'_>, mut found: impl FnMut(Quota)) -> Result<(), Error> {
        self.with_limits(|core, id, now_ns, process| {
            core.quotas(id, call, now_ns, process, |quota| found(quota.into()))
        })
    }

    /// Where `call` stands with each limit that could refuse it. It takes nothing.
    pub fn quotas(&self, call: &Call<'_>) -> Result<Vec<Quota>, Error> {
        let mut quotas = Vec::new();
        self.for_each_quota(call, |quota| quotas.push(quota)).map(|()| quotas)
    }

    /// Where `call` stands with its [tightest](Quota::tightness) limit.
    /// `None` if no limit applies. It takes nothing.
    pub fn quota(&self, call: &Call<'_>) -> Result<Option<Quota>, Error> {
        self.quota_of(call, 0)
    }

    /// Like [`quota`](Self::quota), for the limit with the id `rule` if that applies.
    pub fn quota_of(&self, call: &Call<'_>, rule: u32) -> Result<Option<Quota>, Error> {
        let looseness =
            |it: &Quota| std::cmp::Reverse((it.rule == rule, it.tightness(), it.reset_after));
        let mut tightest = None;
        self.for_each_quota(call, |quota| {
            tightest = tightest.into_iter().chain([quota]).min_by_key(looseness);
        })?;
        Ok(tightest)
    }

    /// Forgets what the key or origin of `call` owes to each limit that is divided by it. False if
    /// there is no such limit.
    pub fn reset(&self, call: &Call<'_>) -> Result<bool, Error> {
        self.with_limits(|core, id, now_ns, process| core.reset(id, call, now_ns, process))
    }

    /// Makes `cost` the true cost of a call that is in flight. `call` is as it was admitted. A
    /// later charge replaces this one.
    ///
    /// More goes into debt. Less comes back, as far as the limit would have had that room had the
    /// call stated its true cost.
    pub fn charge(
        &self,
        permit: PermitId,
        call: &Call<'_>,
        cost: u32,
    ) -> Result<Result<(), ExitError>, Error> {
        let charged = self.with_permit(|instance, process| {
            instance.core().charge(permit, call, cost, instance.clock.now_ns(), process)
        })?;
        if charged == Ok(false) { Err(no_record()) } else { Ok(charged.map(drop)) }
    }
}

impl Rejected {
    /// Where `call`, which was refused, stands now with the limit that refused it, or else with its
    /// tightest one.
    pub fn quota(&self, call: &Call<'_>) -> Result<Option<Quota>, Error> {
        let rule = if self.refusal.reason == Reason::Limit { self.refusal.rule } else { 0 };
        self.guard.quota_of(call, rule)
    }
}
