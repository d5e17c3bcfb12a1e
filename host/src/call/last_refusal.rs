//! Which rule made the refusal that came out of a call's work.
//!
//! Rust and C++ cannot look inside an error. But it travels up its thread's stack, so it is the last
//! refusal that this thread was given. A binding that has the refusal itself says so.

use std::cell::Cell;
use std::ptr;

use resilience_core::engine::InnerRefusal;

use crate::{ExitError, Fault, Guard, Outcome, PermitId, Reason, Refusal};

thread_local! {
    /// With the address of its engine. `None` if it is known to be no breaker's.
    static LAST: Cell<Option<(usize, InnerRefusal)>> = const { Cell::new(None) };
}

/// A thread's last refusal, for another thread that reports it.
pub(super) struct Carried(Option<(usize, InnerRefusal)>);

impl Carried {
    pub(super) fn take() -> Self {
        Self(LAST.take())
    }

    pub(super) fn put(self) {
        LAST.set(self.0);
    }
}

impl Guard {
    /// Says that this guard's `rule` made the inner refusal that this thread is about to report.
    pub fn recall_refusal(&self, rule: u32) {
        let inner = InnerRefusal { resource: self.id(), rule, at_ns: self.engine().now_ns() };
        LAST.set(Some((self.engine_address(), inner)));
    }

    #[inline(always)]
    pub(super) fn note_refusal(&self, refusal: Refusal, at_ns: u64) {
        LAST.set((refusal.reason == Reason::Breaker).then(|| {
            (self.engine_address(), InnerRefusal { resource: self.id(), rule: refusal.rule, at_ns })
        }));
    }

    /// Ends a call as neutral, because a refusal came out of its work.
    pub(super) fn exit_refused(
        &self,
        permit: PermitId,
    ) -> Result<Result<Outcome, ExitError>, Fault> {
        match LAST.take() {
            Some((engine, inner)) if engine == self.engine_address() => {
                self.with_permit(|instance, process| {
                    instance.core().exit_refused(permit, inner, instance.clock.now_ns(), process)
                })
            }
            _ => self.exit(permit, Outcome::Neutral),
        }
    }

    #[inline(always)]
    fn engine_address(&self) -> usize {
        ptr::from_ref(self.instance()).addr()
    }
}
