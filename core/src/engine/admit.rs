//! Admission, all or nothing: check every rule, then take seats, then probes, then tokens.
//!
//! Seats and probes go back if a later step refuses. Tokens never do, since a refund could let an
//! extra call through; they are taken last, so only a lost race leaves one spent.

use super::built_in::HOSTED;
use super::exit::Summary;
use super::express::unusual;
use super::permit::{FREE, IN_FLIGHT, Pin, Record};
use super::plan::{FIRST_LIMIT, OBSERVES, PlanView, force_of, links};
use super::seat::{self, PHASE, PROBE_WANTED, TICKET_HELD};
use super::select::{Selected, divider};
use super::step::{Kind, Link};
use super::{Admission, Call, Counter, Engine, EnterError, Platform, Reason, Refusal, ResourceId};
use crate::atomic::{Acquire, Relaxed, Release};
use crate::primitives::breaker::is_closed;
use crate::primitives::bulkhead::{COUNT, taken};
use crate::primitives::shed::{LoadGate, ShedPolicy, Shedder};
use crate::waiters::Line;
use crate::{BulkheadPolicy, Denied, Force, Outcome, TimeoutPolicy};

/// Why one step did not pass a call.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    Denied(Denied),
    /// A key found no entry, or the permit has no hold left.
    Full(Denied),
    /// A reload has changed what the state's words mean.
    Reloaded,
    Damaged,
}

/// A stop, and the step that made it. An operator's force is no step.
type Halt = (Option<Link>, Stop);

/// One try at admitting a call under a pinned plan.
pub(super) struct Attempt<'e, 'a, P> {
    pub(super) engine: &'e Engine<'a>,
    pub(super) call: &'e Call<'e>,
    platform: &'e P,
    pub(super) pin: Pin<'a>,
    pub(super) now_ns: u64,
    index: u32,
    /// Holds in use.
    held: usize,
    wants_seat: bool,
    wants_probe: bool,
    timeout_ns: u64,
    is_shadowed: bool,
}

impl<'a> Engine<'a> {
    /// Decides a call. It never waits: an admitted call is told how long to.
    #[inline(always)]
    pub fn enter(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Admission, EnterError> {
        match self.enter_express::<true>(id, call, now_ns, platform) {
            Some(verdict) => verdict.map_err(EnterError::Refused),
            None => {
                unusual();
                self.enter_general(id, call, now_ns, platform)
            }
        }
    }

    /// Enters and succeeds in one step, if the call may go without waiting.
    #[inline(always)]
    pub fn allow(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), EnterError> {
        match self.enter_express::<false>(id, call, now_ns, platform) {
            Some(verdict) => verdict.map(drop).map_err(EnterError::Refused),
            None => {
                unusual();
                self.allow_general(id, call, now_ns, platform)
            }
        }
    }

    #[inline(never)]
    fn enter_general(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Admission, EnterError> {
        loop {
            let pin = match self.pin(id, platform) {
                Ok(pin) => pin,
                Err(EnterError::Refused(_)) if self.patrol(now_ns, platform) => continue,
                Err(error) => return Err(self.refuse_unpinned(id, error, now_ns)),
            };
            self.roll_recent(id.index, pin.resource, now_ns);
            let mut attempt = Attempt {
                engine: self,
                call,
                platform,
                pin,
                now_ns,
                index: id.index,
                held: 0,
                wants_seat: false,
                wants_probe: false,
                timeout_ns: 0,
                is_shadowed: false,
            };
            let halt = match attempt.run() {
                Ok(admission) => return Ok(admission),
                Err(halt) => halt,
            };
            if let Some(error) = attempt.give_up(halt) {
                return Err(error);
            }
        }
    }

    #[inline(never)]
    fn allow_general(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), EnterError> {
        let admission =
            self.enter_general(id, &Call { max_wait_ns: 0, ..*call }, now_ns, platform)?;
        self.exit_owned(admission.permit, Outcome::Success, now_ns, platform)
            .map_or(Err(EnterError::Damaged), |_| Ok(()))
    }

    /// Turns a record into the permit of an admitted call.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        record: &Record<'a>,
        summary: Summary,
        now_ns: u64,
        wait_ns: u64,
        timeout_ns: u64,
    ) -> Admission {
        record.start_ns().store(now_ns.saturating_add(wait_ns), Relaxed);
        record.summary().store(summary.0, Relaxed);
        record.timeout_ns().store(timeout_ns, Relaxed);
        self.row(record.index, summary.resource()).add(Counter::Admitted, 1);
        record.set_status(IN_FLIGHT);
        Admission { permit: self.permit_of(record), wait_ns, timeout_ns }
    }

    /// Whether a breaker that is not closed has a probe to give.
    #[inline(never)]
    pub(super) fn check_probe(
        &self,
        link: Link,
        word: u64,
        now_ns: u64,
    ) -> Option<Result<u64, Denied>> {
        Some(self.step(link)?.circuit()?.with_probe(word, now_ns))
    }

    /// Whether a dead process may be what refuses a call, and something of one has come back.
    #[inline(always)]
    pub(super) fn recovers_for(
        &self,
        reason: Reason,
        now_ns: u64,
        platform: &impl Platform,
    ) -> bool {
        !matches!(reason, Reason::Limit | Reason::Access) && self.patrol(now_ns, platform)
    }

    /// Counts a refusal against the call's key, if the step has one.
    #[inline(always)]
    pub(super) fn note_key(&self, link: Link, call: &Call<'_>) {
        if link.has(Link::KEYED)
            && let Some(step) = self.step(link)
            && let Some(key) = step.scope().and_then(|scope| divider(call, scope.per))
        {
            self.note_refused_key(step.book_at(), key);
        }
    }

    #[cold]
    fn refuse_unpinned(&self, id: ResourceId, error: EnterError, now_ns: u64) -> EnterError {
        if let EnterError::Refused(refusal) = error {
            self.count(id, Counter::refused(refusal.reason), now_ns);
        }
        error
    }
}

impl<'a, P: Platform> Attempt<'_, 'a, P> {
    #[inline(always)]
    fn run(&mut self) -> Result<Admission, Halt> {
        let plan = self.engine.view(self.pin.record.plan()).ok_or((None, Stop::Damaged))?;
        let (guards, limits) = plan
            .links
            .split_at_checked(FIRST_LIMIT.index(plan.head))
            .ok_or((None, Stop::Damaged))?;
        let force = force_of(self.pin.resource);
        if force == Force::Open {
            return Err((None, Stop::Denied(Denied::NEVER)));
        }
        for link in links(guards) {
            let checked = self.check_guard(link, force);
            self.enforce(link, checked)?;
        }
        // With nothing taken before it, the first limit's own take is check enough.
        let unchecked = usize::from(!(self.wants_seat || self.wants_probe));
        for link in links(limits).skip(unchecked) {
            self.check_limit(link).map_err(|stop| (Some(link), stop))?;
        }
        if self.wants_seat {
            for link in
                links(guards).filter(|link| matches!(link.kind(), Kind::Bulkhead | Kind::Load))
            {
                let taken = self.take_seat(link);
                self.enforce(link, taken)?;
            }
        }
        if self.wants_probe {
            self.take_probes()?;
        }
        let mut wait_ns = 0;
        for link in links(limits) {
            let taken = self.take_limit(link).map(|own_wait_ns| wait_ns = wait_ns.max(own_wait_ns));
            self.enforce(link, taken)?;
        }
        Ok(self.admit(plan, wait_ns))
    }

    /// Turns a step's refusal into the call's, unless the step is a shadow.
    #[inline(always)]
    fn enforce(&mut self, link: Link, verdict: Result<(), Stop>) -> Result<(), Halt> {
        match verdict {
            Ok(()) => Ok(()),
            Err(Stop::Denied(_) | Stop::Full(_)) if link.has(Link::SHADOW) => {
                self.is_shadowed = true;
                self.engine.note_shadow_refusal(link);
                self.engine.note_key(link, self.call);
                Ok(())
            }
            Err(stop) => Err((Some(link), stop)),
        }
    }

    #[inline(always)]
    fn admit(&self, plan: PlanView<'a>, wait_ns: u64) -> Admission {
        let record = &self.pin.record;
        let summary =
            Summary::new(self.index, self.held, self.call.inbound, OBSERVES.get(plan.head) != 0);
        if self.is_shadowed {
            self.engine.row(record.index, self.index).add(Counter::Shadowed, 1);
        }
        self.engine.admit(record, summary, self.now_ns, wait_ns, self.timeout_ns)
    }

    /// Checks a step that is not a rate limit. A closed breaker's ticket is all it takes.
    #[inline(always)]
    fn check_guard(&mut self, link: Link, force: Force) -> Result<(), Stop> {
        match link.kind() {
            Kind::Breaker => match force.or(link.force()) {
                Force::Auto => self.check_breaker(link),
                Force::Open => Err(Stop::Denied(Denied::NEVER)),
                Force::Closed => Ok(()),
            },
            Kind::Bulkhead | Kind::Load => {
                self.wants_seat = true;
                // A shadow is judged once, when it takes its seat.
                if link.has(Link::SHADOW) { Ok(()) } else { self.check_seat(link) }
            }
            _ => self.check_other(link),
        }
    }

    #[inline(never)]
    fn check_other(&mut self, link: Link) -> Result<(), Stop> {
        if self.select(link)?.is_none() {
            return Ok(());
        }
        let engine = self.engine;
        let mut check = || {
            let step = engine.step(link)?;
            Some(match link.kind() {
                Kind::Access if self.is_listed(&step.scope()?)? == link.has(Link::ALLOWS) => Ok(()),
                Kind::Access => Err(Denied::NEVER),
                Kind::Shed => Shedder(engine.state(link)?).check(
                    ShedPolicy::load(step.policy())?,
                    self.now_ns,
                    self.platform,
                ),
                _ => {
                    self.timeout_ns =
                        TimeoutPolicy::load(step.policy())?.current_ns(engine.state(link)?);
                    Ok(())
                }
            })
        };
        check().ok_or(Stop::Damaged)?.map_err(Stop::Denied)
    }

    /// The word of a breaker that is closed or has a probe to give.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn breaker_word(&self, link: Link) -> Result<u64, Stop> {
        let word = self.engine.state_word(link).ok_or(Stop::Damaged)?;
        if !is_closed(word) {
            self.engine
                .check_probe(link, word, self.now_ns)
                .ok_or(Stop::Damaged)?
                .map_err(Stop::Denied)?;
        }
        Ok(word)
    }

    #[inline(always)]
    fn check_breaker(&mut self, link: Link) -> Result<(), Stop> {
        let word = self.breaker_word(link)?;
        self.pin.record.hold_ticket(self.held, link, word).ok_or(Stop::Full(Denied::NEVER))?;
        self.wants_probe |= !is_closed(word);
        self.held += 1;
        Ok(())
    }

    #[cold]
    fn take_probes(&mut self) -> Result<(), Halt> {
        for [mark, ticket] in self.pin.record.holds.iter().take(self.held) {
            let wanted = mark.load(Relaxed);
            if PHASE.get(wanted) != PROBE_WANTED {
                continue;
            }
            let link = Link(ticket.load(Relaxed));
            let step = self.engine.step(link).ok_or((None, Stop::Damaged))?;
            match step.circuit().ok_or((None, Stop::Damaged))?.admit(self.now_ns) {
                Ok((word, transition)) => {
                    // Dying before these two stores leaves the probe to expire.
                    ticket.store(word, Relaxed);
                    mark.store(PHASE.with(wanted, TICKET_HELD), Release);
                    self.engine.log_transition(self.index, step, transition, self.now_ns);
                }
                Err(denied) => self.enforce(link, Err(Stop::Denied(denied)))?,
            }
        }
        Ok(())
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn seats(&self, link: Link) -> Result<u64, Stop> {
        let policy = self
            .engine
            .step(link)
            .and_then(|step| BulkheadPolicy::load(step.policy()))
            .ok_or(Stop::Damaged)?;
        if link.kind() != Kind::Load {
            return Ok(policy.seats);
        }
        // A load step keeps its threshold where a bulkhead keeps its seats.
        let gate = LoadGate(self.engine.state(link).ok_or(Stop::Damaged)?);
        Ok(gate.seats(policy.seats, self.now_ns, self.platform))
    }

    #[inline(always)]
    fn check_seat(&self, link: Link) -> Result<(), Stop> {
        let Some(selected) = self.select(link)? else { return Ok(()) };
        let seats = self.seats(selected.link)?;
        let admits = |word| taken(word, seats, 0).map(drop).ok_or(Stop::Denied(Denied::NEVER));
        self.check_word(selected, admits)?;
        match self.line(link, selected) {
            Some((line, taken))
                if self.platform.is_owed(
                    line.id,
                    seats.saturating_sub(taken).max(1),
                    self.priority(),
                ) =>
            {
                Err(Stop::Denied(Denied::NEVER))
            }
            _ => Ok(()),
        }
    }

    fn priority(&self) -> crate::Priority {
        self.call.priority.unwrap_or_else(|| self.platform.priority())
    }

    #[inline(always)]
    fn queueing(&self, link: Link, selected: Selected) -> Option<BulkheadPolicy> {
        if !HOSTED || link.kind() != Kind::Bulkhead || link.has(Link::SHADOW) {
            return None;
        }
        BulkheadPolicy::load(self.engine.step(selected.link)?.policy())
            .filter(|policy| policy.queue != 0)
    }

    /// The line of a bulkhead that lets calls wait, and its seats that are taken.
    #[inline(always)]
    fn line(&self, link: Link, selected: Selected) -> Option<(Line, u64)> {
        let BulkheadPolicy { queue, max_wait_ns, .. } = self.queueing(link, selected)?;
        let (counter, rule) = (self.counter(selected).ok()?, self.engine.rule_of(link));
        Some((Line { id: counter.line(), rule, queue, max_wait_ns }, COUNT.get(counter.seen)))
    }

    /// Judges a limiter's or bulkhead's word without changing anything.
    #[inline(always)]
    pub(super) fn check_word(
        &self,
        selected: Selected,
        judge: impl Fn(u64) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let Some(address) = selected.address else {
            let [state] = self.engine.state(selected.link).ok_or(Stop::Damaged)?;
            // Acquire pairs with `compete`.
            return judge(state.load(Acquire));
        };
        if let Some(entry) = self.engine.keys.find(address) {
            return judge(entry.seen);
        }
        judge(0)?;
        self.engine.keys.vacancy(address, self.now_ns).map(drop).map_err(Stop::Full)
    }

    #[inline(always)]
    fn take_seat(&mut self, link: Link) -> Result<(), Stop> {
        if link.has(Link::GATE) {
            return if link.has(Link::SHADOW) { self.check_seat(link) } else { Ok(()) };
        }
        let Some(selected) = self.select(link)? else { return Ok(()) };
        let seats = self.seats(selected.link)?;
        let seat =
            self.engine.seat(&self.pin.record, self.held).ok_or(Stop::Full(Denied::NEVER))?;
        loop {
            let has_queue = self.queueing(link, selected).is_some();
            let counter = seat::Counter { has_queue, ..self.counter(selected)? };
            if self
                .engine
                .try_seat(&self.pin.record, seat, counter, seats)
                .ok_or(Stop::Denied(Denied::NEVER))?
            {
                self.held += 1;
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn counter(&self, Selected { link, address }: Selected) -> Result<seat::Counter<'a>, Stop> {
        let engine = self.engine;
        let Some(address) = address else {
            return engine.counter(link).ok_or(Stop::Damaged);
        };
        let entry = engine
            .keys
            .entry(address, self.now_ns, &|word| engine.settle(word))
            .map_err(Stop::Full)?;
        Ok(seat::Counter {
            word: entry.state,
            seen: entry.seen,
            position: entry.position,
            is_keyed: true,
            has_queue: false,
        })
    }

    /// Gives back what the call took. `None` means that it should be tried again.
    #[inline(never)]
    fn give_up(&self, (link, stop): Halt) -> Option<EnterError> {
        let (engine, record) = (self.engine, &self.pin.record);
        engine.end_holds(
            record,
            Summary::new(self.index, self.held, false, false),
            Outcome::Neutral,
            self.now_ns,
            0,
            self.platform,
        );
        let error = match stop {
            Stop::Reloaded => None,
            Stop::Damaged => Some(EnterError::Damaged),
            Stop::Denied(denied) => {
                self.refuse(link, link.map_or(Reason::Breaker, Link::reason), denied)
            }
            Stop::Full(denied) => self.refuse(link, Reason::Capacity, denied),
        };
        record.set_status(FREE);
        error
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn refuse(&self, link: Option<Link>, reason: Reason, denied: Denied) -> Option<EnterError> {
        if self.engine.recovers_for(reason, self.now_ns, self.platform) {
            return None;
        }
        let mut refusal = Refusal { reason, rule: 0, denied };
        if let Some(link) = link {
            if HOSTED
                && reason == Reason::Bulkhead
                && let Ok(Some(selected)) = self.select(link)
                && let Some((line, _)) = self.line(link, selected)
                && self.platform.will_wait(line, self.priority())
            {
                return Some(EnterError::Refused(refusal));
            }
            let (link, denied) = self.longest_denial(link, reason, denied);
            refusal = Refusal { reason, rule: self.engine.rule_of(link), denied };
            if reason != Reason::Capacity {
                self.engine.note_key(link, self.call);
            }
        }
        self.engine.row(self.pin.record.index, self.index).add(Counter::refused(reason), 1);
        Some(EnterError::Refused(refusal))
    }

    /// Of the limits or breakers that refuse a call, the one that will do so longest: retrying
    /// any sooner would be in vain.
    #[inline(always)]
    fn longest_denial(&self, first: Link, reason: Reason, denied: Denied) -> (Link, Denied) {
        let mut longest = (first, denied);
        for link in self.engine.links_of(self.pin.record.plan()) {
            let verdict = match reason {
                _ if link == first || link.reason() != reason => continue,
                Reason::Limit => self.check_limit(link),
                Reason::Breaker if !link.has(Link::SHADOW | Link::ALLOWS) => {
                    self.breaker_word(link).map(drop)
                }
                _ => continue,
            };
            match verdict {
                Err(Stop::Denied(denied)) if denied > longest.1 => longest = (link, denied),
                _ => {}
            }
        }
        longest
    }
}
