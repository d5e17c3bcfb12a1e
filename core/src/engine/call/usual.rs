//! Plans of the usual shape, which calls go through in a straight line.
//!
//! Most resources have at most one plain rule of each kind. Such a plan has a *place* for each kind,
//! filled or empty, and each place has its own hold in a permit record. So the compiler knows every
//! position. The code here calls each kind's [`routine`](Rule::routine) once, and hands the call to
//! the general loops at the first step that needs more.

use super::arrival::{Arrival, Taken};
use crate::Denied;
use crate::atomic::{Acquire, Relaxed, Word, fence};
use crate::engine::features::seldom;
use crate::engine::rules::{
    Access, Breaker, Bucket, Bulkhead, KeyedWindow, Lease, Retry, Rule, StepKind, Timeout, Window,
};
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::tables::permits::{Claim, Record, Summary};
use crate::engine::tables::plan::{FIRST_OF_LIMITS, HOLDS, IS_USUAL, Plan, STEPS};
use crate::engine::tables::resources::Resource;
use crate::engine::{
    Admission, Alone, Call, Counter, Engine, Platform, Reason, Refusal, ResourceId,
};

/// The places, in the order of any plan.
const ACCESS: usize = 0;
const SYSTEM: usize = 1;
const BREAKER: usize = 2;
const BULKHEAD: usize = 3;
const TIMEOUT: usize = 4;
const KEYED_LIMIT: usize = 5;
const LIMIT: usize = 6;
const RETRY: usize = 7;
const PLACES: usize = 8;

/// The flags of the steps in some places.
const LISTS: u64 = Step::SELECTS;
const DIVIDES: u64 = Step::SELECTS | Step::KEYED;

pub(super) const USUAL_HOLDS: u32 = 3;

/// The hold of the step in a place. The first two share a cache line with their record's head.
const fn hold_of(place: usize) -> usize {
    match place {
        BREAKER => 0,
        BULKHEAD => 1,
        _ => 2,
    }
}

/// Where the general loop may keep what it takes from the steps from `place` on.
pub(super) const fn first_free_hold(place: usize) -> usize {
    (place > BREAKER) as usize
}

fn place_of(arena: Arena<'_>, step: Step) -> Option<usize> {
    let kind = step.kind()?;
    let has_only = |flags| step.known_as(Step::new(kind, flags)) == step;
    let is_divided = has_only(DIVIDES) && arena.only_divides(step);
    match kind {
        StepKind::Access => {
            let lists_all = arena.selection(step).is_some_and(|it| it.origin | it.entrance == 0);
            (lists_all && (has_only(LISTS) || has_only(LISTS | Step::ALLOWS))).then_some(ACCESS)
        }
        StepKind::Bulkhead if has_only(Step::SYSTEM) => Some(SYSTEM),
        StepKind::Bucket | StepKind::KeyedWindow if is_divided => Some(KEYED_LIMIT),
        _ if !has_only(0) => None,
        StepKind::Breaker => Some(BREAKER),
        StepKind::Bulkhead => Some(BULKHEAD),
        StepKind::Timeout => Some(TIMEOUT),
        StepKind::Bucket | StepKind::Window | StepKind::Lease => Some(LIMIT),
        StepKind::Retry => Some(RETRY),
        StepKind::Throttle | StepKind::KeyedWindow => None,
    }
}

/// A usual plan's first word, and its places.
type Usual<'a> = (u64, &'a [Word; PLACES]);

#[inline(always)]
fn usual_plan(arena: Arena<'_>, plan: Plan) -> Option<Usual<'_>> {
    let [head, places @ ..] = arena.block::<{ 1 + PLACES }>(plan.0)?;
    // Relaxed, like all of a plan's words.
    let head = head.load(Relaxed);
    if IS_USUAL.get(head) == 0 {
        seldom();
        return None;
    }
    Some((head, places))
}

/// What a check of a usual plan has found.
pub(super) enum Checked {
    Passed,
    Refused(Refusal),
    Unsure,
}

/// How far a call got in line.
pub(super) enum Begun {
    Not,
    Partly(Part),
    Admitted(Admission),
}

/// A call that has a record, and has taken from the steps before some `place`.
pub(super) struct Part {
    pub(super) record: usize,
    pub(super) version: u64,
    pub(super) place: usize,
    pub(super) timeout_ns: u64,
}

/// The place of a step that has not passed a call, and its refusal if that was routine.
type Stopped = (usize, Option<(Step, Reason, Denied)>);

#[inline(always)]
fn stop_at(place: usize, step: Step, verdict: Option<Result<(), Denied>>) -> Result<(), Stopped> {
    match verdict {
        Some(Ok(())) => Ok(()),
        Some(Err(denied)) => Err((place, Some((step, step.reason(), denied)))),
        None => Err((place, None)),
    }
}

impl<'a, P: Platform> Arrival<'_, 'a, P> {
    /// Takes from each step if there is a `taken`, and otherwise checks each.
    #[inline(always)]
    fn pass_places<const IS_BARE: bool>(
        &self,
        (head, places): Usual<'a>,
        mut taken: Option<&mut Taken<'a>>,
    ) -> Result<(), Stopped> {
        macro_rules! pass {
            ($place:ident, $step:ident as $kind:ident, $flags:expr) => {{
                if let Some(taken) = &mut taken {
                    taken.held = hold_of($place);
                }
                let step = $step.known_as(Step::new(StepKind::$kind, $flags));
                stop_at($place, step, $kind::routine(self, taken.as_deref_mut(), step))?
            }};
        }
        let filled =
            |place: usize| places.get(place).map(Step::of).filter(|step| *step != Step::NONE);
        let Self { engine, call, now_ns, version, .. } = *self;
        if !IS_BARE && let Some(step) = filled(ACCESS) {
            stop_at(
                ACCESS,
                step.known_as(Step::new(StepKind::Access, LISTS)),
                engine.pass_list(step, call),
            )?;
        }
        if call.inbound
            && let Some(step) = filled(SYSTEM)
        {
            seldom();
            self.arena.has_matched(self.arena.info_of(step)).then_some(()).ok_or((SYSTEM, None))?;
            pass!(SYSTEM, step as Bulkhead, Step::SYSTEM);
        }
        if let Some(step) = filled(BREAKER) {
            pass!(BREAKER, step as Breaker, 0);
        }
        if let Some(step) = filled(BULKHEAD) {
            pass!(BULKHEAD, step as Bulkhead, 0);
        }
        if let Some(step) = filled(TIMEOUT) {
            pass!(TIMEOUT, step as Timeout, 0);
        }
        if !IS_BARE && let Some(step) = filled(KEYED_LIMIT) {
            let limits = [step, Step::of(&places[LIMIT])];
            let verdict = match taken {
                Some(_) => engine.pass_key::<true>(limits, call, now_ns, version),
                None => engine.pass_key::<false>(limits, call, now_ns, version),
            };
            stop_at(KEYED_LIMIT, step.known_as(Step::new(StepKind::Bucket, DIVIDES)), verdict)?;
        }
        match filled(LIMIT) {
            Some(step) if step.is(StepKind::Bucket) => pass!(LIMIT, step as Bucket, 0),
            Some(step) if step.is(StepKind::Window) => {
                seldom();
                pass!(LIMIT, step as Window, 0)
            }
            Some(step) => {
                seldom();
                pass!(LIMIT, step as Lease, 0)
            }
            None => {}
        }
        if STEPS.index(head) > RETRY
            && let Some(step) = filled(RETRY)
        {
            seldom();
            pass!(RETRY, step as Retry, 0);
        }
        Ok(())
    }
}

/// The steps that hash a name are too long to go in line. They ask nothing of the platform.
impl<'a> Engine<'a> {
    #[inline(never)]
    fn pass_list(&self, step: Step, call: &Call<'_>) -> Option<Result<(), Denied>> {
        let step = Step(step.0 | LISTS);
        Access::routine(&self.arrival::<false, _>(0, 0, call, 0, &Alone), None, step)
    }

    #[inline(never)]
    fn pass_key<const TAKES: bool>(
        &self,
        [keyed, later]: [Step; 2],
        call: &Call<'_>,
        now_ns: u64,
        version: u64,
    ) -> Option<Result<(), Denied>> {
        let arrival = self.arrival::<TAKES, _>(0, version, call, now_ns, &Alone);
        // What a limit takes never goes back, so the later one must be known to pass the call.
        let plain = |kind| later.known_as(Step::new(kind, 0));
        match later {
            Step::NONE => Ok(()),
            _ if later.is(StepKind::Bucket) => {
                Bucket::routine(&arrival, None, plain(StepKind::Bucket))?
            }
            _ if later.is(StepKind::Window) => {
                Window::routine(&arrival, None, plain(StepKind::Window))?
            }
            _ => Lease::routine(&arrival, None, plain(StepKind::Lease))?,
        }
        .ok()?;
        let divided = |kind| keyed.known_as(Step::new(kind, DIVIDES));
        match keyed.is(StepKind::Bucket) {
            true => Bucket::pass_word(&arrival, TAKES, divided(StepKind::Bucket)),
            false => KeyedWindow::pass_key(&arrival, TAKES, divided(StepKind::KeyedWindow)),
        }
    }
}

impl<'a> Engine<'a> {
    /// The flags and the places of a usual plan, if these steps make one.
    pub(crate) fn arrange_as_usual(&self, steps: &[Step]) -> Option<(u64, [Step; PLACES])> {
        let (mut places, mut holds) = ([Step::NONE; PLACES], 0);
        for step in steps {
            let place = place_of(self.arena, *step)?;
            *places.get_mut(place).filter(|filled| **filled == Step::NONE)? = *step;
            if matches!(place, SYSTEM | BREAKER | BULKHEAD) {
                holds = holds.max(hold_of(place) as u64 + 1);
            }
        }
        let has_both = places[KEYED_LIMIT] != Step::NONE && places[LIMIT] != Step::NONE;
        let first_of_limits =
            FIRST_OF_LIMITS.put(if has_both { KEYED_LIMIT } else { PLACES } as u64);
        // Without the last place, it fits a cache line.
        let len = STEPS.put(if places[RETRY] == Step::NONE { RETRY } else { PLACES } as u64);
        let flags = IS_USUAL.put(1) | HOLDS.put(holds) | len | first_of_limits;
        // Fixed rules have no memory for empty places, and `first_free_hold` counts on one hold.
        let has_room = self.permits.grows() && holds.max(1) <= self.permits.holds.into();
        has_room.then_some((flags, places))
    }

    /// Whether a plan is a usual one in which no step hashes a name.
    pub(crate) fn is_bare(&self, plan: Plan) -> bool {
        let is_empty = |word| Step::of(word) == Step::NONE;
        usual_plan(self.backed_arena(), plan)
            .is_some_and(|(_, places)| is_empty(&places[ACCESS]) && is_empty(&places[KEYED_LIMIT]))
    }

    /// Pins the resource's plan, and takes from it for as long as that is routine. Unless it
    /// `may_search`, it needs a record at hand.
    #[inline(always)]
    pub(super) fn take_as_usual<const IS_BARE: bool>(
        &self,
        id: ResourceId,
        resource: Resource<'a>,
        may_search: bool,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Begun {
        let snapshot = self.resources.snapshot(resource);
        if !(if IS_BARE { snapshot.is_bare_plan_of(id) } else { snapshot.is_of(id) }) {
            return Begun::Not;
        }
        let Some(row) = self.rows.for_call(id.index, resource, platform.stripe_hint()) else {
            return Begun::Not;
        };
        let record = if !may_search {
            let claim = Claim::new(snapshot.plan(), platform.owner());
            let Some(record) = self.permits.claim_recent(row, id.index, claim, USUAL_HOLDS) else {
                return Begun::Not;
            };
            self.confirm(record, id.index, snapshot, row)
        } else {
            self.pin(id.index, snapshot, row, false, platform).ok().flatten()
        };
        let Some(record) = record.map(Record::reread) else { return Begun::Not };
        let (version, mut taken) = (snapshot.version, Taken::new(record, false));
        let mut place = 0;
        if let Some(plan @ (head, _)) = usual_plan(self.arena, record.plan()) {
            record.describe(Summary::new(head, call.inbound, row.at), now_ns);
            let arrival = self.arrival::<true, _>(id.index, version, call, now_ns, platform);
            match arrival.pass_places::<IS_BARE>(plan, Some(&mut taken)) {
                Ok(()) => {
                    row.add(Counter::Admitted, 1);
                    let (record, timeout_ns) = (record.reread(), taken.timeout_ns);
                    record.admit(timeout_ns);
                    let permit = self.permits.id_of(&record);
                    return Begun::Admitted(Admission { permit, wait_ns: 0, timeout_ns });
                }
                Err(stopped) => place = stopped.0,
            }
        } else {
            record.describe(Summary::new(0, false, row.at), now_ns);
        }
        Begun::Partly(Part { record: record.index, version, place, timeout_ns: taken.timeout_ns })
    }

    /// Checks a call against each step, and counts its refusal. It needs no record.
    #[inline(always)]
    pub(super) fn check_as_usual(
        &self,
        id: ResourceId,
        resource: Resource<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Checked {
        let snapshot = self.resources.snapshot(resource);
        let arrival = self.arrival::<false, _>(id.index, snapshot.version, call, now_ns, platform);
        if !snapshot.is_of(id) || resource.is_forced() {
            return Checked::Unsure;
        }
        let Some(plan) = usual_plan(arrival.arena, snapshot.plan()) else {
            return Checked::Unsure;
        };
        let (step, reason, denied) = match arrival.pass_places::<false>(plan, None) {
            Ok(()) => return Checked::Passed,
            Err((_, Some(refused))) => refused,
            Err((_, None)) => return Checked::Unsure,
        };
        let refusal = Refusal { reason, rule: arrival.arena.rule_of(step), denied };
        // Pairs with the fence in `pinned_plans`, which comes before any word is reused.
        fence(Acquire);
        let row = self.rows.for_call(id.index, resource, platform.stripe_hint());
        let Some(row) = row.filter(|_| snapshot.still_holds(self.header)) else {
            return Checked::Unsure;
        };
        row.add(Counter::refused(reason), 1);
        if step.has(Step::KEYED) {
            self.note_under_pin(id.index, snapshot, row.at, step, call, platform);
        }
        Checked::Refused(refusal)
    }
}
