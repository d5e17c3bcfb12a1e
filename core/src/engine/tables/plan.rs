//! A plan: the steps that one resource's calls go through, in order.
//!
//! Its words never change, and are published with it, so every load is Relaxed.

use super::arena::{Arena, Step};
use crate::arithmetic::Field;
use crate::atomic::{Relaxed, Word};

/// A plan's first word. Its steps follow.
pub(crate) const RESOURCE: Field = Field::new(0, 20);
/// Some step learns from how calls end.
pub(crate) const OBSERVES: Field = Field::new(28, 1);
/// Its calls can be overdue: they have a timeout, or a breaker counts slow ones.
pub(crate) const IS_WATCHED: Field = Field::new(29, 1);
/// Its calls can [book](crate::engine::Booking) a paced turn.
pub(crate) const BOOKS_TURNS: Field = Field::new(30, 1);
pub(crate) const STEPS: Field = Field::new(32, 16);
/// The position of the first of several limits. With fewer it is past the last step.
pub(crate) const FIRST_OF_LIMITS: Field = Field::new(48, 16);

/// A handle to a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plan(pub(crate) usize);

/// A plan's words.
#[derive(Clone, Copy)]
pub(crate) struct PlanView<'a> {
    pub(crate) head: u64,
    pub(crate) words: &'a [Word],
}

impl<'a> PlanView<'a> {
    #[inline(always)]
    pub(crate) fn has(self, flag: Field) -> bool {
        flag.get(self.head) != 0
    }

    #[inline(always)]
    pub(crate) fn steps(self) -> impl Iterator<Item = Step> + Clone + use<'a> {
        steps(self.words)
    }
}

#[inline(always)]
pub(crate) fn steps(words: &[Word]) -> impl Iterator<Item = Step> + Clone {
    words.iter().map(Step::of)
}

impl<'a> Arena<'a> {
    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn plan(self, plan: Plan) -> Option<PlanView<'a>> {
        let (head, rest) = self.0.get(plan.0..)?.split_first()?;
        let head = head.load(Relaxed);
        Some(PlanView { head, words: rest.get(..STEPS.index(head))? })
    }
}
