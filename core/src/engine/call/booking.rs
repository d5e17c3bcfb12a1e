//! Booking a paced turn, and coming back for a seat when it is due.
//!
//! A call that took its seats with its turn would hold them while it waits, and so get calls refused
//! although nothing runs. So a caller that can come back takes only from the limits. At its turn it
//! is admitted by all the other steps, and if one of those refuses it, its cost is refunded.
//!
//! That is not done beside a bulkhead with a queue. It refuses nobody, and calls that waited in it
//! after their turns would start closer together than the limit allows.

use super::arrival::{Arrival, Halt, Taken};
use crate::engine::rules::{Bucket, Stage};
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::tables::plan::{BOOKS_TURNS, PlanView};
use crate::engine::{Call, Platform};
use crate::{BulkheadPolicy, Sizing};

/// What a call does if a limit paces it, and a bulkhead has no queue for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Booking {
    /// It takes its seats with its turn.
    #[default]
    Never,
    /// It takes nothing, and [hears](Platform::is_early) that it would have to wait.
    Asks,
    /// It takes only from the limits, and hears when its turn is.
    Books,
    /// Its turn has come, so it skips the limits.
    Due(Booked),
}

/// A turn that a call has booked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Booked {
    /// When it comes.
    pub turn_ns: u64,
    /// When the limits counted the call.
    pub(super) booked_ns: u64,
    /// The version of the rules that did.
    pub(super) version: u64,
}

impl Arena<'_> {
    /// The bucket that makes a step's calls wait, which for a cluster limit is its local one.
    fn pacer_of(self, step: Step) -> Option<Step> {
        let waits = |it: &Step| Bucket::max_wait_ns(self, *it) != 0;
        self.with_inner_step(step).find(waits).filter(|_| step.stage() == Stage::Limit)
    }

    /// Whether calls under a plan of these steps book their turns. `auto` makes room for them instead.
    pub(crate) fn books_turns(self, steps: &[Step]) -> bool {
        let bulkheads = steps.iter().filter(|step| is_seat(**step) && !step.has(Step::GATE));
        let mut policies = bulkheads.filter_map(|step| BulkheadPolicy::load(self.policy(*step)?));
        policies.clone().all(|policy| policy.queue == 0)
            && policies.any(|policy| policy.sizing() == Sizing::Fixed)
            && steps.iter().any(|step| self.pacer_of(*step).is_some())
    }
}

fn is_seat(step: Step) -> bool {
    step.stage() == Stage::Seats && !step.is_system()
}

impl<'a, P: Platform> Arrival<'_, 'a, P> {
    #[inline(always)]
    pub(super) fn may_book(&self, plan: PlanView<'a>) -> bool {
        plan.has(BOOKS_TURNS) && matches!(self.platform.booking(), Booking::Asks | Booking::Books)
    }

    #[inline(always)]
    pub(super) fn has_booked(&self, step: Step) -> bool {
        matches!(self.platform.booking(), Booking::Due(_)) && step.stage() == Stage::Limit
    }

    /// Does what the call's [`Booking`] says, under a pin. `None` if its turn is now.
    #[inline(never)]
    pub(super) fn book(
        &self,
        plan: PlanView<'a>,
        taken: &mut Taken<'a>,
    ) -> Option<Result<(), Halt>> {
        let mut pacers = plan.steps().filter_map(|step| self.arena.pacer_of(step));
        let at_once = Arrival { call: &Call { max_wait_ns: 0, ..*self.call }, ..*self };
        pacers.any(|step| at_once.check(step).is_err()).then_some(())?;

        // Whether a seat is free now says nothing, and a throttle must throw its dice only once.
        let is_for_later = |step: Step| is_seat(step) || step.stage() == Stage::Overload;
        let mut others = plan.words.split(|word| is_for_later(Step::of(word)));
        Some(others.try_for_each(|words| self.check_all(words)).and_then(|()| {
            if self.platform.booking() == Booking::Books {
                let mut limits = plan.steps().filter(|step| step.stage() == Stage::Limit);
                limits.try_for_each(|step| self.take(taken, step).map_err(|stop| (step, stop)))?;
            }
            let turn_ns = self.now_ns.saturating_add(taken.wait_ns);
            self.platform.is_early(Booked {
                turn_ns,
                booked_ns: self.now_ns,
                version: self.version,
            });
            Ok(())
        }))
    }
}
