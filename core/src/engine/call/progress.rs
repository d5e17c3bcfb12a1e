//! How far a call has come, in two registers. A result that came back through memory would stall
//! the processor when it is copied, for a sixth of a call's time.

use super::admit::Part;
use crate::Denied;
use crate::arithmetic::Field;
use crate::engine::tables::permits::{INDEX, Permits};
use crate::engine::{Admission, EnterError, PermitId, Reason, Refusal};

/// No permit reaches this far into the first word. The kinds below say what the two words hold.
const KIND: Field = Field::new(56, 8);
/// A permit, and its timeout.
const ADMITTED: u64 = 0;
/// A reason above a rule's id, and when to try again.
const REFUSED: u64 = 1;
/// A permit, and its wait.
const WAITS: u64 = 2;
const GONE: u64 = 3;
const DAMAGED: u64 = 4;
/// A position in the plan above a record's index, and the plan's version.
const PARTLY: u64 = 5;
const CHECKED: u64 = 6;
const NONE: u64 = 7;

const REASON: Field = Field::new(32, 8);
const POSITION: Field = Field::new(32, 8);

#[derive(Clone, Copy)]
pub(super) struct Progress(u64, u64);

impl Progress {
    /// Nothing has changed, and no step is known to refuse the call.
    pub(super) const CHECKED: Self = Self(KIND.put(CHECKED), 0);

    /// Nothing has changed, and nothing is known. Only a real call tells the compiler that all the
    /// branches to here are unlikely, which keeps the other values in registers.
    #[cold]
    #[inline(never)]
    pub(super) fn none() -> Self {
        core::hint::black_box(Self(KIND.put(NONE), 0))
    }

    #[inline(always)]
    pub(super) fn of(verdict: Result<Admission, EnterError>) -> Self {
        match verdict {
            Ok(Admission { permit, wait_ns: 0, timeout_ns }) => Self(permit.0, timeout_ns),
            Ok(Admission { permit, wait_ns, .. }) => Self(KIND.put(WAITS) | permit.0, wait_ns),
            Err(EnterError::Refused(Refusal { reason, rule, denied })) => Self(
                KIND.put(REFUSED) | REASON.put(reason as u64) | u64::from(rule),
                denied.retry_after_ns().unwrap_or(u64::MAX),
            ),
            Err(EnterError::Gone) => Self(KIND.put(GONE), 0),
            Err(EnterError::Damaged) => Self(KIND.put(DAMAGED), 0),
        }
    }

    pub(super) const fn partly(Part { record, version, position }: Part) -> Self {
        Self(KIND.put(PARTLY) | POSITION.put(position as u64) | record as u64, version)
    }

    #[inline(always)]
    pub(super) const fn is_checked(self) -> bool {
        KIND.get(self.0) == CHECKED
    }

    #[inline(always)]
    pub(super) fn admission(self) -> Option<Admission> {
        let admission = Admission { permit: PermitId(self.0), wait_ns: 0, timeout_ns: self.1 };
        (self.0 < KIND.put(ADMITTED + 1)).then_some(admission)
    }

    #[inline(always)]
    pub(super) fn refusal(self) -> Option<Refusal> {
        (KIND.get(self.0) == REFUSED).then_some(())?;
        let reason = Reason::numbered(REASON.get(self.0) as u8)?;
        Some(Refusal { reason, rule: self.0 as u32, denied: Denied::after(self.1) })
    }

    #[inline(always)]
    pub(super) fn part(self) -> Option<Part> {
        let (record, position) = (INDEX.index(self.0), POSITION.index(self.0));
        (KIND.get(self.0) == PARTLY).then_some(Part { record, version: self.1, position })
    }

    /// The reverse of [`of`](Self::of).
    #[inline(always)]
    pub(super) fn verdict(self, permits: &Permits<'_>) -> Result<Admission, EnterError> {
        match KIND.get(self.0) {
            WAITS => {
                let record = permits.record(INDEX.index(self.0));
                let (permit, timeout_ns) = (KIND.with(self.0, 0), record.map(|it| it.timeout_ns()));
                let (permit, timeout_ns) = (PermitId(permit), timeout_ns.unwrap_or(0));
                Ok(Admission { permit, wait_ns: self.1, timeout_ns })
            }
            GONE => Err(EnterError::Gone),
            _ => self
                .admission()
                .ok_or(self.refusal().map_or(EnterError::Damaged, EnterError::Refused)),
        }
    }
}
