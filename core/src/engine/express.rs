//! A straight run through a plan that has a [card](super::card).
//!
//! It makes the same checks and takes in the same order as the general path, through the same
//! functions, with no loop over steps and no second try. Whatever is unusual, such as a
//! probe, a new key, a reload or a lost race, it leaves to the general path.

use super::built_in::HOSTED;
use super::card::{self, Card};
use super::exit::Summary;
use super::limit::tuning_of;
use super::permit::{FREE, Pin, Record};
use super::plan::{CARD, force_of};
use super::seat::Counter as SeatCounter;
use super::select::{address, divider};
use super::step::{Kind, Link};
use super::{Admission, Call, Counter, Engine, PermitId, Platform, Refusal, ResourceId};
use crate::atomic::{Acquire, Relaxed, Word, compete};
use crate::primitives::breaker::{Circuit, is_closed};
use crate::primitives::bucket::{Request, TUNING_BIT};
use crate::primitives::bulkhead::taken;
use crate::{BreakerPolicy, BucketPolicy, Denied, Force, Outcome, WindowPolicy};

/// The holds that an express call uses, whichever steps it has.
const TICKET_HOLD: usize = 0;
const SEAT_HOLD: usize = 1;
pub(super) const HOLDS: usize = 2;

/// The wait of an admitted call, or the step that refuses it. `None` leaves it to the general path.
type Verdict = Option<Result<u64, (Link, Denied)>>;

/// Marks a branch as rare, so that the compiler lays the others out first.
#[cold]
pub(super) const fn unusual() {}

/// One call on its way through a card.
#[derive(Clone, Copy)]
struct Run<'e, 'a> {
    engine: &'e Engine<'a>,
    pin: Pin<'a>,
    card: Card<'a>,
    request: Request,
}

impl<'a> Engine<'a> {
    /// Decides a call, or leaves it to the general path with nothing held. Unless it `STAYS`, an
    /// admitted call ends at once as a success.
    #[inline(always)]
    pub(super) fn enter_express<const STAYS: bool>(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<Result<Admission, Refusal>> {
        if !HOSTED {
            return None;
        }
        // First, since it may be a real call, round which few values should have to be saved.
        let hint = platform.stripe_hint();
        let sighting = self.sight(id.index)?;
        let card = self.card(sighting.plan())?;
        // Until the plan is pinned this is only a hint, and it is read again.
        if CARD.get(card.head()) == 0
            || self.is_new_second(sighting.resource, now_ns)
            || force_of(sighting.resource) != Force::Auto
        {
            return None;
        }
        let pin =
            self.pin_sighting(id, sighting, platform.owner(), hint, Self::short_record).ok()??;
        let request = Request::new(now_ns, call.cost, if STAYS { call.max_wait_ns } else { 0 });
        let (record, verdict) = (pin.record, Run { engine: self, pin, card, request }.decide(call));
        let Some(Ok(wait_ns)) = verdict else {
            self.return_hold(&record, SEAT_HOLD);
            let mut refusal = None;
            if let Some(Err((link, denied))) = verdict
                && !self.recovers_for(link.reason(), now_ns, platform)
            {
                self.note_key(link, call);
                self.row(record.index, id.index).add(Counter::refused(link.reason()), 1);
                refusal = Some(Refusal { reason: link.reason(), rule: self.rule_of(link), denied });
            }
            // A ticket of a closed breaker is not given back, only dropped.
            record.clear_hold(TICKET_HOLD);
            record.set_status(FREE);
            return refusal.map(Err);
        };
        let summary = Summary::express(id.index);
        let admission = self.admit(&record, summary, now_ns, wait_ns, card.timeout_ns());
        if !STAYS
            && self.end_express(&record, card, id.index, Outcome::Success, now_ns, 0).is_none()
        {
            unusual();
            self.finish(record.index, record.seen, Outcome::Success, now_ns, &super::Alone);
        }
        Some(Ok(admission))
    }

    /// The record of a permit that the express path gave, if its call is still in flight.
    #[inline(always)]
    pub(super) fn express_record(
        &self,
        permit: PermitId,
        platform: &impl Platform,
    ) -> Option<Record<'a>> {
        if !HOSTED || !self.shape.has_cards {
            return None;
        }
        self.redeem_short(permit, platform.owner())
            .filter(|record| Summary::of(record).is_express())
    }

    /// Ends an express call, or as much of it as is routine: the general path ends the rest.
    #[inline(always)]
    pub(super) fn exit_express(
        &self,
        record: &Record<'a>,
        outcome: Outcome,
        now_ns: u64,
    ) -> Outcome {
        // Two copies, so that the commonest outcome is a constant in one.
        let ended = match outcome {
            Outcome::Success => self.try_exit(record, Outcome::Success, now_ns),
            _ => self.try_exit(record, outcome, now_ns),
        };
        if ended.is_some() {
            return outcome;
        }
        unusual();
        self.finish(record.index, record.seen, outcome, now_ns, &super::Alone)
    }

    #[inline(always)]
    fn try_exit(&self, record: &Record<'a>, outcome: Outcome, now_ns: u64) -> Option<()> {
        let (index, elapsed_ns) = (Summary::of(record).resource(), record.elapsed_ns(now_ns));
        if record.overran(elapsed_ns)
            || self.is_new_second(self.resources.get(index as usize)?, now_ns)
        {
            return None;
        }
        self.end_express(record, self.card(record.plan())?, index, outcome, now_ns, elapsed_ns)
    }

    #[inline(always)]
    fn end_express(
        &self,
        record: &Record<'a>,
        card: Card<'a>,
        index: u32,
        outcome: Outcome,
        now_ns: u64,
        elapsed_ns: u64,
    ) -> Option<()> {
        if let Some(link) = card.breaker() {
            let [_, ticket] = record.holds.get(TICKET_HOLD)?;
            // Its buckets are used only when they roll or it trips.
            let circuit =
                Circuit::new(BreakerPolicy::load(card.breaker_policy())?, self.state(link)?, &[]);
            // Relaxed: the ticket is the record's holder's alone.
            circuit.try_count(ticket.load(Relaxed), outcome, now_ns, elapsed_ns).then_some(())?;
            record.clear_hold(TICKET_HOLD);
        }
        if let Some(link) = card.bulkhead() {
            self.try_return(self.seat(record, SEAT_HOLD)?, self.arena.get(link.state_at())?)
                .then_some(())?;
        }
        self.row(record.index, index).add_end(outcome, elapsed_ns);
        record.set_status(FREE);
        Some(())
    }
}

impl<'a> Run<'_, 'a> {
    #[inline(always)]
    fn decide(self, call: &Call<'_>) -> Verdict {
        let kind = CARD.get(self.card.head());
        if kind == 0 {
            return None;
        }
        if let Some(link) = self.card.breaker() {
            let ticket = self.engine.state_word(link)?;
            if !is_closed(ticket) {
                unusual();
                let denied = self.engine.check_probe(link, ticket, self.request.now_ns)?.err()?;
                return Some(Err((link, denied)));
            }
            self.pin.record.hold_ticket(TICKET_HOLD, link, ticket)?;
        }
        let Some(link) = self.card.bulkhead() else { return self.through_limit(kind, call, None) };
        let counter = self.engine.counter(link)?;
        if taken(counter.seen, self.card.seats(), 0).is_none() {
            return Some(Err((link, Denied::NEVER)));
        }
        self.through_limit(kind, call, Some(counter))
    }

    #[inline(always)]
    fn through_limit(self, kind: u64, call: &Call<'_>, seat: Option<SeatCounter<'a>>) -> Verdict {
        match kind {
            card::BUCKET => self.through_own_bucket(seat),
            card::WINDOW => self.through_window(seat),
            card::KEYED_BUCKET => self.through_key(call, seat),
            card::LEASED => self.through_lease(seat),
            _ => self.take_seat(seat).map(|()| Ok(0)),
        }
    }

    #[inline(always)]
    fn through_lease(self, seat: Option<SeatCounter<'a>>) -> Verdict {
        let (link, Request { now_ns, cost, .. }) = (self.card.lease(), self.request);
        let (lease, _) =
            self.engine.leased(link).filter(|(_, policy)| u64::from(cost) <= policy.max_cost)?;
        let verdict = if !lease.is_running(now_ns) {
            let local = match self.card.limit().kind() {
                Kind::Window => self.through_window(seat),
                _ => self.through_own_bucket(seat),
            };
            local?.map(|_| lease.note_local(cost)).map_err(|(_, denied)| denied)
        } else if let Err(denied) = lease.check(now_ns, cost) {
            Err(denied)
        } else {
            self.take_seat(seat)?;
            lease.take(now_ns, cost)
        };
        Some(verdict.map(|()| 0).map_err(|denied| (link, denied)))
    }

    #[inline(always)]
    fn through_own_bucket(self, seat: Option<SeatCounter<'a>>) -> Verdict {
        let state = self.engine.arena.get(self.card.limit().state_at())?;
        // Acquire pairs with `compete`.
        self.through_bucket(state, state.load(Acquire), seat)
    }

    #[inline(always)]
    fn take_seat(self, counter: Option<SeatCounter<'a>>) -> Option<()> {
        let Some(counter) = counter else { return Some(()) };
        let seat = self.engine.seat(&self.pin.record, SEAT_HOLD)?;
        self.engine.try_seat(&self.pin.record, seat, counter, self.card.seats())?.then_some(())
    }

    /// As on the general path, `word` is loaded before the version.
    #[inline(always)]
    fn through_bucket(self, state: &Word, word: u64, seat: Option<SeatCounter<'a>>) -> Verdict {
        let tuning = tuning_of(self.card.limit());
        if word & TUNING_BIT != tuning || self.engine.version() != self.pin.version {
            return None;
        }
        let (next, wait_ns) =
            match BucketPolicy::load(self.card.limit_policy())?.decide(word, self.request) {
                Ok(decision) => decision,
                Err(denied) => return Some(Err((self.card.limit(), denied))),
            };
        self.take_seat(seat)?;
        compete(state, word, next | tuning).then_some(Ok(wait_ns))
    }

    #[inline(always)]
    fn through_key(self, call: &Call<'_>, seat: Option<SeatCounter<'a>>) -> Verdict {
        let hash = divider(call, self.card.per())?.hash(self.engine.seed)?;
        let entry = self.engine.keys.find(address(self.card.limit(), hash, self.card.salt()))?;
        // See `KeyTable::update_bucket` for the second look at the name.
        self.through_bucket(entry.state, entry.seen, seat)
            .filter(|verdict| verdict.is_err() || entry.keeps_its_name())
    }

    #[inline(always)]
    fn through_window(self, seat: Option<SeatCounter<'a>>) -> Verdict {
        let (link, Request { now_ns, cost, .. }) = (self.card.limit(), self.request);
        let policy = WindowPolicy::load(self.card.limit_policy())?;
        let window = policy.over(self.engine.state(link)?, self.engine.step(link)?.ring()?);
        let room = match window.check(now_ns, cost) {
            Ok(room) => room,
            Err(denied) => return Some(Err((link, denied))),
        };
        self.take_seat(seat)?;
        window.try_count(room, now_ns, cost).then_some(Ok(0))
    }
}
