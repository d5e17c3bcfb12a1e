//! Asking the core, and its answer in two registers. One that came back through memory would stall
//! the processor when it is copied, for a tenth of a call's time.

use std::time::Duration;

use resilience_core::engine::EnterError;

use super::queue::Turn;
use crate::{Admission, Call, Declined, Error, Fault, Guard, Outcome, Permit, PermitId, Refusal};

/// How long a call waits for another writer when its idle resource was reclaimed and must be
/// added again. Past that it is refused for capacity.
const REVIVAL_LOCK_TIMEOUT: Duration = Duration::from_millis(20);

/// The first word's top byte says what an answer is. No permit reaches that far.
const KIND_SHIFT: u32 = 56;
/// A permit, and its timeout.
const ADMITTED: u64 = 0;
/// A permit, and its wait.
const WAITS: u64 = 1;
const _: () = assert!(WAITS << KIND_SHIFT == super::permit::WAITS);
const REFUSED: u64 = 2;
const FAULT: u64 = 3;
/// These are dealt with here.
const GONE: u64 = 4;
const DAMAGED: u64 = 5;
const NOT_JOINED: u64 = 6;

#[derive(Clone, Copy)]
struct Answer(u64, u64);

impl Answer {
    #[inline(always)]
    const fn new(kind: u64, (first, second): (u64, u64)) -> Self {
        Self(kind << KIND_SHIFT | first, second)
    }

    #[inline(always)]
    const fn of(verdict: Result<Admission, EnterError>) -> Self {
        match verdict {
            Ok(Admission { permit, wait_ns: 0, timeout_ns }) => {
                Self::new(ADMITTED, (permit.0, timeout_ns))
            }
            Ok(Admission { permit, wait_ns, .. }) => Self::new(WAITS, (permit.0, wait_ns)),
            Err(EnterError::Refused(refusal)) => Self::new(REFUSED, refusal.to_words()),
            Err(EnterError::Gone) => Self::new(GONE, (0, 0)),
            Err(EnterError::Damaged) => Self::new(DAMAGED, (0, 0)),
        }
    }

    const fn of_fault(fault: Fault) -> Self {
        Self::new(FAULT, (0, fault as u64))
    }

    #[inline(always)]
    const fn kind(self) -> u64 {
        self.0 >> KIND_SHIFT
    }

    #[inline(always)]
    fn declined(self) -> Declined {
        match self.kind() {
            REFUSED => Declined::Refused(Refusal::from_words((self.0, self.1))),
            _ => {
                Declined::Fault(Fault::ALL.get(self.1 as usize).copied().unwrap_or(Fault::Damaged))
            }
        }
    }
}

impl Guard {
    /// Decides a call, which has a `turn` if it is willing to wait for a seat.
    #[inline(always)]
    pub(super) fn decide(
        &self,
        call: &Call<'_>,
        turn: Option<&Turn>,
    ) -> Result<Admission, Declined> {
        let answer @ Answer(first, second) = self.answer(call, turn);
        match answer.kind() {
            ADMITTED => Ok(Admission { permit: PermitId(first), wait_ns: 0, timeout_ns: second }),
            WAITS => {
                let permit = PermitId(first ^ WAITS << KIND_SHIFT);
                Ok(Admission { permit, wait_ns: second, timeout_ns: self.timeout_ns(permit) })
            }
            _ => Err(answer.declined()),
        }
    }

    /// The same for a call with no turn, straight into a permit.
    #[inline(always)]
    pub(super) fn decide_for_permit(&self, call: &Call<'_>) -> Result<Permit<&Self>, Declined> {
        match self.answer(call, None) {
            answer if answer.kind() > WAITS => Err(answer.declined()),
            Answer(bits, duration_ns) => Ok(Permit::from_bits(self, bits, duration_ns)),
        }
    }

    #[inline(always)]
    fn answer(&self, call: &Call<'_>, turn: Option<&Turn>) -> Answer {
        match call.is_default() {
            true => self.ask_by_default(turn),
            false => self.ask::<false>(call, turn),
        }
    }

    /// Decides a call that may not wait, and ends it at once.
    #[inline(always)]
    pub(super) fn decide_and_succeed(&self, call: &Call<'_>) -> Result<(), Declined> {
        let answer = match call.is_default() {
            true => self.allow_by_default(),
            false => self.ask::<true>(&Call { max_wait_ns: 0, ..*call }, None),
        };
        if answer.kind() == ADMITTED { Ok(()) } else { Err(answer.declined()) }
    }

    /// Zero if the engine has been closed meanwhile.
    #[cold]
    pub(super) fn timeout_ns(&self, permit: PermitId) -> u64 {
        self.schedule_of(permit).ok().and_then(Result::ok).map_or(0, |(_, timeout_ns)| timeout_ns)
    }

    /// The commonest call is compiled as a constant.
    #[inline(never)]
    fn ask_by_default(&self, turn: Option<&Turn>) -> Answer {
        self.ask_in_line::<false>(const { &Call::new() }, turn)
    }

    #[inline(never)]
    fn allow_by_default(&self) -> Answer {
        self.ask_in_line::<true>(const { &Call { max_wait_ns: 0, ..Call::new() } }, None)
    }

    #[inline(never)]
    fn ask<const SUCCEEDS: bool>(&self, call: &Call<'_>, turn: Option<&Turn>) -> Answer {
        self.ask_in_line::<SUCCEEDS>(call, turn)
    }

    #[inline(always)]
    fn ask_in_line<const SUCCEEDS: bool>(&self, call: &Call<'_>, turn: Option<&Turn>) -> Answer {
        let instance = self.instance();
        let Some(mut process) = instance.joined() else {
            return self.ask_again::<SUCCEEDS>(Answer::new(NOT_JOINED, (0, 0)), call, turn);
        };
        process.turn = turn;
        let now_ns = self.call_time_ns(instance);
        let (core, plan) = (&instance.tables.core, self.plan());
        let answer = core.enter_resolved(plan, call, now_ns, &process, Answer::of);
        if answer.kind() > FAULT {
            return self.ask_again::<SUCCEEDS>(answer, call, turn);
        }
        if SUCCEEDS
            && answer.kind() == ADMITTED
            && core.exit_owned(PermitId(answer.0), Outcome::Success, now_ns, &process).is_err()
        {
            return Answer::of_fault(instance.unreadable());
        }
        answer
    }

    #[cold]
    #[inline(never)]
    fn ask_again<const SUCCEEDS: bool>(
        &self,
        answer: Answer,
        call: &Call<'_>,
        turn: Option<&Turn>,
    ) -> Answer {
        match answer.kind() {
            GONE => match self.revive(REVIVAL_LOCK_TIMEOUT) {
                Ok(()) => self.ask::<SUCCEEDS>(call, turn),
                Err(Error::Fault(fault)) => Answer::of_fault(fault),
                Err(_) => Answer::of(Err(EnterError::Refused(Refusal::capacity()))),
            },
            NOT_JOINED => match self.instance().process() {
                Ok(_) => self.ask::<SUCCEEDS>(call, turn),
                Err(fault) => Answer::of_fault(fault),
            },
            _ => Answer::of_fault(self.instance().unreadable()),
        }
    }
}
