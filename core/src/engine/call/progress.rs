//! How far a call has come, in two registers. A result that came back through memory would stall
//! the processor when it is copied, for a sixth of a call's time.

use super::admit::Part;
use crate::Denied;
use crate::arithmetic::Field;
use crate::engine::tables::permits::{INDEX, Permits};
use crate::engine::{Admission, EnterError, PermitId, Reason, Refusal};

/// Without this flag the two words are a permit and its timeout. No permit reaches so far.
const IS_OTHER: u64 = 1 << 63;
/// With it, the kind says what the detail and the second word are. A refusal's kind is its reason,
/// and it has a rule's id and when to try again.
const KIND: Field = Field::new(32, 31);
const DETAIL: Field = Field::new(0, 32);
/// A short permit, and its wait.
const WAITS: u64 = Reason::ALL.len() as u64;
const GONE: u64 = WAITS + 1;
const DAMAGED: u64 = WAITS + 2;
/// A position in the plan above a record's index, and the plan's version.
const PARTLY: u64 = WAITS + 3;
const NONE: u64 = WAITS + 4;

const POSITION: Field = Field::new(24, 8);

#[derive(Clone, Copy)]
pub(super) struct Progress(u64, u64);

impl Progress {
    /// Nothing has changed, and no step is known to refuse the call.
    pub(super) const CHECKED: Self = Self(u64::MAX, 0);

    #[inline(always)]
    const fn other(kind: u64, detail: u64, second: u64) -> Self {
        Self(IS_OTHER | DETAIL.put(detail) | KIND.put(kind), second)
    }

    #[inline(always)]
    fn kind(self) -> Option<u64> {
        (self.0 & IS_OTHER != 0).then(|| KIND.get(self.0))
    }

    /// Nothing has changed, and nothing is known. Only a real call tells the compiler that all the
    /// branches to here are unlikely, which keeps the other values in registers.
    #[cold]
    #[inline(never)]
    pub(super) fn none() -> Self {
        core::hint::black_box(Self::other(NONE, 0, 0))
    }

    #[inline(always)]
    pub(super) fn of(verdict: Result<Admission, EnterError>) -> Self {
        match verdict {
            Ok(Admission { permit, wait_ns: 0, timeout_ns }) => Self(permit.0, timeout_ns),
            Ok(Admission { permit, wait_ns, .. }) => {
                Self::other(WAITS, permit.short().into(), wait_ns)
            }
            Err(EnterError::Refused(Refusal { reason, rule, denied })) => {
                Self::other(reason as u64, rule.into(), denied.retry_after_ns().unwrap_or(u64::MAX))
            }
            Err(EnterError::Gone) => Self::other(GONE, 0, 0),
            Err(EnterError::Damaged) => Self::other(DAMAGED, 0, 0),
        }
    }

    pub(super) const fn partly(Part { record, version, position }: Part) -> Self {
        Self::other(PARTLY, POSITION.put(position as u64) | record as u64, version)
    }

    #[inline(always)]
    pub(super) const fn is_checked(self) -> bool {
        self.0 == Self::CHECKED.0
    }

    #[inline(always)]
    pub(super) fn admission(self) -> Option<Admission> {
        let admission = Admission { permit: PermitId(self.0), wait_ns: 0, timeout_ns: self.1 };
        self.kind().is_none().then_some(admission)
    }

    #[inline(always)]
    pub(super) fn refusal(self) -> Option<Refusal> {
        let reason = Reason::numbered(self.kind()? as u32)?;
        Some(Refusal { reason, rule: DETAIL.get(self.0) as u32, denied: Denied::after(self.1) })
    }

    #[inline(always)]
    pub(super) fn part(self) -> Option<Part> {
        let detail = DETAIL.get(self.0);
        let (record, position) = (INDEX.index(detail), POSITION.index(detail));
        (self.kind()? == PARTLY).then_some(Part { record, version: self.1, position })
    }

    /// The reverse of [`of`](Self::of).
    #[inline(always)]
    pub(super) fn verdict(self, permits: &Permits<'_>) -> Result<Admission, EnterError> {
        match self.kind() {
            Some(WAITS) => {
                let permit = permits.lengthen(DETAIL.get(self.0) as u32);
                let timeout_ns = permits.record(INDEX.index(permit.0)).map(|it| it.timeout_ns());
                Ok(Admission { permit, wait_ns: self.1, timeout_ns: timeout_ns.unwrap_or(0) })
            }
            Some(GONE) => Err(EnterError::Gone),
            _ => self
                .admission()
                .ok_or(self.refusal().map_or(EnterError::Damaged, EnterError::Refused)),
        }
    }
}
