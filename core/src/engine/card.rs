//! The card: a plan of the commonest kind, laid out so that a call finds each value at a fixed place.
//!
//! Such a plan has at most one breaker, one bulkhead, one fixed timeout and one limit, and each
//! applies to every call. Its card follows its links, and holds copies of what its steps say.
//! Like the rest of a plan it never changes, so every access is Relaxed.

use super::built_in::HOSTED;
use super::step::{Kind, Link, Per};
use super::{Engine, Plan};
use crate::atomic::{Relaxed, Word};
use crate::{BulkheadPolicy, TimeoutPolicy};

/// The words of a plan with a card: its head, room for four links, and the card.
pub(super) const CARD_WORDS: usize = 24;

/// What kind of limit a card has. A plan's head holds this, or zero if it has no card.
pub(super) const NO_LIMIT: u64 = 1;
pub(super) const BUCKET: u64 = 2;
pub(super) const WINDOW: u64 = 3;
pub(super) const KEYED_BUCKET: u64 = 4;
/// The card holds the lease, and its local limit as the limit.
pub(super) const LEASED: u64 = 5;

/// Where each value lies. A link is zero if the plan has no such step.
const BREAKER: usize = 5;
const BULKHEAD: usize = 6;
const SEATS: usize = 7;
const LIMIT: usize = 8;
const LIMIT_POLICY: usize = 9;
const TIMEOUT_NS: usize = 14;
const LEASE: usize = 15;
const BREAKER_POLICY: usize = 16;
const PER: usize = 22;
const SALT: usize = 23;

#[derive(Clone, Copy)]
pub(super) struct Card<'a>(&'a [Word; CARD_WORDS]);

impl<'a> Card<'a> {
    #[inline(always)]
    fn get(self, position: usize) -> u64 {
        self.0.get(position).map_or(0, |word| word.load(Relaxed))
    }

    #[inline(always)]
    fn link(self, position: usize) -> Option<Link> {
        Some(Link(self.get(position))).filter(|link| link.0 != 0)
    }

    #[inline(always)]
    pub(super) fn head(self) -> u64 {
        self.get(0)
    }

    #[inline(always)]
    pub(super) fn breaker(self) -> Option<Link> {
        self.link(BREAKER)
    }

    #[inline(always)]
    pub(super) fn breaker_policy(self) -> &'a [Word] {
        &self.0[BREAKER_POLICY..]
    }

    #[inline(always)]
    pub(super) fn bulkhead(self) -> Option<Link> {
        self.link(BULKHEAD)
    }

    #[inline(always)]
    pub(super) fn seats(self) -> u64 {
        self.get(SEATS)
    }

    #[inline(always)]
    pub(super) fn limit(self) -> Link {
        Link(self.get(LIMIT))
    }

    #[inline(always)]
    pub(super) fn limit_policy(self) -> &'a [Word] {
        &self.0[LIMIT_POLICY..]
    }

    #[inline(always)]
    pub(super) fn lease(self) -> Link {
        Link(self.get(LEASE))
    }

    #[inline(always)]
    pub(super) fn timeout_ns(self) -> u64 {
        self.get(TIMEOUT_NS)
    }

    #[inline(always)]
    pub(super) fn per(self) -> u64 {
        self.get(PER)
    }

    #[inline(always)]
    pub(super) fn salt(self) -> u64 {
        self.get(SALT)
    }
}

impl<'a> Engine<'a> {
    /// Only a plan whose head says that it has a card does.
    #[inline(always)]
    pub(super) fn card(&self, plan: Plan) -> Option<Card<'a>> {
        self.block(plan.0).map(Card)
    }

    /// The kind of limit and the words of the card for a plan of these steps, if it can have one.
    pub(super) fn draw_card(&self, steps: &[Link]) -> Option<(u64, [u64; CARD_WORDS])> {
        if !HOSTED || !self.shape.has_cards {
            return None;
        }
        let (mut kind, mut card) = (NO_LIMIT, [0; CARD_WORDS]);
        for mut link in steps.iter().copied() {
            if link.kind() == Kind::Lease
                && kind == NO_LIMIT
                && !link.has(Link::UNUSUAL | Link::SELECTS)
            {
                (card[LEASE], link) = (link.0, self.local_of(link)?);
            }
            let step = self.step(link).filter(|_| !link.has(Link::UNUSUAL))?;
            let is_plain = !link.has(Link::SELECTS);
            let copy_policy = |place: &mut [u64]| {
                place
                    .iter_mut()
                    .zip(step.policy())
                    .for_each(|(copy, word)| *copy = word.load(Relaxed));
            };
            match link.kind() {
                Kind::Breaker if is_plain && card[BREAKER] == 0 => {
                    card[BREAKER] = link.0;
                    copy_policy(&mut card[BREAKER_POLICY..PER]);
                }
                Kind::Bulkhead if is_plain && card[BULKHEAD] == 0 => {
                    let policy =
                        BulkheadPolicy::load(step.policy()).filter(|policy| policy.queue == 0);
                    (card[BULKHEAD], card[SEATS]) = (link.0, policy?.seats);
                }
                Kind::Timeout if is_plain && card[TIMEOUT_NS] == 0 => {
                    card[TIMEOUT_NS] = TimeoutPolicy::load(step.policy())
                        .filter(|policy| !policy.adapts())?
                        .max_ns;
                }
                Kind::Bucket | Kind::Window if kind == NO_LIMIT => {
                    card[LIMIT] = link.0;
                    copy_policy(&mut card[LIMIT_POLICY..TIMEOUT_NS]);
                    kind = if link.kind() == Kind::Window { WINDOW } else { BUCKET };
                    if !is_plain {
                        let scope = step.scope()?;
                        let selects =
                            scope.origin | scope.entrance | scope.origins | scope.overrides;
                        let is_only_divided =
                            selects == 0 && Per::from_word(scope.per) != Per::Rule;
                        kind = (kind == BUCKET && is_only_divided).then_some(KEYED_BUCKET)?;
                        (card[PER], card[SALT]) = (scope.per, self.salt(link)?);
                    }
                }
                _ => return None,
            }
        }
        Some((if card[LEASE] == 0 { kind } else { LEASED }, card))
    }
}
