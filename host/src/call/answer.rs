//! Asking the core, and mending what keeps it from answering.

use std::time::Duration;

use resilience_core::engine::EnterError;

use super::queue::Turn;
use crate::instance::Process;
use crate::{Admission, Call, Declined, Error, Guard, Outcome, PermitId, Refusal};

/// How long a call waits for another writer when its idle resource was reclaimed and must be
/// added again. Past that it is refused for capacity.
const REVIVAL_LOCK_TIMEOUT: Duration = Duration::from_millis(20);

#[inline(never)]
fn succeed(process: &Process<'_>, permit: PermitId, now_ns: u64) -> bool {
    process.instance.core().exit_owned(permit, Outcome::Success, now_ns, process).is_ok()
}

impl Guard {
    /// Decides a call, which has a `turn` if it is willing to wait for a seat.
    #[inline(always)]
    pub(super) fn decide(
        &self,
        call: &Call<'_>,
        turn: Option<&Turn>,
    ) -> Result<Admission, Declined> {
        self.ask::<false, true>(call, turn)
    }

    /// The same without the steps' routines, which know of no booked turn.
    pub(super) fn decide_stepwise(
        &self,
        call: &Call<'_>,
        turn: &Turn,
    ) -> Result<Admission, Declined> {
        self.ask::<false, false>(call, Some(turn))
    }

    /// Decides a call that may not wait, and ends it at once.
    #[inline(always)]
    pub(super) fn decide_and_succeed(&self, call: &Call<'_>) -> Result<(), Declined> {
        self.ask::<true, true>(&Call { max_wait_ns: 0, ..*call }, None).map(drop)
    }

    /// Zero if the engine has been closed meanwhile.
    #[cold]
    pub(super) fn timeout_ns(&self, permit: PermitId) -> u64 {
        self.schedule_of(permit).ok().and_then(Result::ok).map_or(0, |(_, timeout_ns)| timeout_ns)
    }

    #[inline(always)]
    fn ask<const SUCCEEDS: bool, const IS_ROUTINE: bool>(
        &self,
        call: &Call<'_>,
        turn: Option<&Turn>,
    ) -> Result<Admission, Declined> {
        loop {
            let (instance, mut is_gone) = (self.instance(), false);
            if let Some(mut process) = instance.joined() {
                process.turn = turn;
                let now_ns = self.call_time_ns(instance);
                let core = &instance.tables.core;
                let verdict = match IS_ROUTINE {
                    true => core.enter_resolved(self.plan(), call, now_ns, &process),
                    false => core.enter(self.id(), call, now_ns, &process),
                };
                match verdict {
                    Ok(admission) if !SUCCEEDS || succeed(&process, admission.permit, now_ns) => {
                        return Ok(admission);
                    }
                    Err(EnterError::Refused(refusal)) => {
                        self.note_refusal(refusal, now_ns);
                        return Err(Declined::Refused(refusal));
                    }
                    Err(EnterError::Gone) => is_gone = true,
                    Ok(_) | Err(EnterError::Damaged) => {
                        return Err(Declined::Fault(instance.unreadable()));
                    }
                }
            }
            self.mend(is_gone)?;
        }
    }

    /// Joins the engine, and adds the resource again if it `is_gone`.
    #[cold]
    #[inline(never)]
    fn mend(&self, is_gone: bool) -> Result<(), Declined> {
        self.instance().process().map_err(Declined::Fault)?;
        match is_gone.then(|| self.revive(REVIVAL_LOCK_TIMEOUT)) {
            None | Some(Ok(())) => Ok(()),
            Some(Err(Error::Fault(fault))) => Err(Declined::Fault(fault)),
            Some(Err(_)) => Err(Declined::Refused(Refusal::capacity())),
        }
    }
}
