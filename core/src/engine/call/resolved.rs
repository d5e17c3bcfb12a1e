//! A resource's plan as one caller keeps it: decoded once, with each index checked and turned into
//! a reference. It lies outside the engine's memory, where nothing else can damage it.
//!
//! Any call that finds it out of date rewrites it, under a sequence number that is marked meanwhile.
//! A reader uses what it has loaded only if the number is still the same, and until then holds no
//! more than references to some words of the engine. Nobody waits: a call that meets a writer goes
//! by the plan itself. Stores are Release and loads Acquire, so that a reader who sees any word of
//! a later writer also sees its number.

use super::arrival::Arrival;
use super::forms::{Form, Forms, PLACES, ROUTINE_HOLDS};
use crate::arithmetic::Field;
use crate::atomic::{Acquire, AtomicRef, Relaxed, Release, Word, fence, replace};
use crate::engine::rules::{Rule, Stage};
use crate::engine::tables::arena::{Arena, Step};
use crate::engine::tables::permits::Summary;
use crate::engine::tables::plan::{BOOKS_TURNS, PlanView};
use crate::engine::tables::resources::{RESOURCE_WORDS, Resource, Snapshot};
use crate::engine::{Counter, Engine, ResourceId};
use crate::histogram::bin_of;

/// What a kind makes of a step: its form, and two operands for its routine.
pub(crate) type Routine = (Form, [u64; 2]);

/// The first words of a step's state.
pub(crate) type State = [Word; 4];

/// A step as its routine gets it.
#[derive(Clone, Copy)]
pub(crate) struct Resolved<'p, 'a> {
    pub(crate) form: Form,
    pub(crate) state: &'a State,
    pub(crate) operands: [u64; 2],
    plan: Reading<'p, 'a>,
}

impl<'a> Resolved<'_, 'a> {
    /// For a routine that needs more than its operands: the step itself, and the call with an arena
    /// to read it in.
    #[inline(always)]
    pub(crate) fn step<'e, P>(
        self,
        arrival: &Arrival<'e, 'a, P>,
    ) -> Option<(Step, Arrival<'e, 'a, P>)> {
        let engine = arrival.engine;
        let arena = if arrival.is_pinned { engine.arena } else { engine.backed_arena() };
        Some((self.plan.step(self.form)?, Arrival { arena, ..*arrival }))
    }

    /// The parity of a plain bucket's word.
    #[inline(always)]
    pub(crate) const fn parity(self) -> u64 {
        Forms::PARITY.get(self.plan.forms.0)
    }
}

struct Place<'a> {
    state: AtomicRef<'a, State>,
    operands: [Word; 2],
}

/// One caller's copy of a resource's plan, for [`Engine::enter_resolved`].
#[repr(C)]
pub struct ResolvedPlan<'a> {
    /// The sequence number, above its marks and the plan's [`Forms`].
    sequence: Word,
    resource: AtomicRef<'a, [Word; RESOURCE_WORDS]>,
    version: Word,
    /// What the resource's plan word held at that version.
    plan: Word,
    summary: Word,
    /// The resource's generation above its index. Relaxed: it is checked on every use.
    id: Word,
    /// Where its calls have found their other words, for [`Engine::prefetch`]. Relaxed: it is a hint.
    hints: Word,
    places: [Place<'a>; PLACES],
    steps: [Word; PLACES],
    /// The id of each step's rule.
    rules: [Word; PLACES],
}

/// The parts of the hints: the histogram's bin for the mean response time, the permit record that
/// was last used, and the breaker's settings.
const BIN: Field = Field::new(0, 8);
const RECORD: Field = Field::new(8, 24);
const SETTINGS: Field = Field::new(32, 32);

/// The marks: it has had no writer yet, or has one now.
const EMPTY: u64 = 1 << Forms::BITS;
const WRITING: u64 = 2 * EMPTY;
const SEQUENCE_STEP: u64 = 2 * WRITING;

impl<'a> ResolvedPlan<'a> {
    /// An empty one, which the resource's first call fills. `None` if the engine has no such place.
    pub fn new(engine: &Engine<'a>, id: ResourceId) -> Option<Self> {
        let (resource, zero) = (engine.resources.of(id.index)?.0, || Word::new(0));
        // Any words will do until a step is there.
        let state = resource.first_chunk()?;
        let plan = Self {
            sequence: Word::new(EMPTY),
            resource: AtomicRef::new(resource),
            version: zero(),
            plan: zero(),
            summary: zero(),
            places: core::array::from_fn(|_| Place {
                state: AtomicRef::new(state),
                operands: [zero(), zero()],
            }),
            id: zero(),
            steps: core::array::from_fn(|_| zero()),
            rules: core::array::from_fn(|_| zero()),
            hints: zero(),
        };
        plan.set_id(id);
        Some(plan)
    }

    /// The resource that calls go to.
    #[inline(always)]
    pub fn id(&self) -> ResourceId {
        let bits = self.id.load(Relaxed);
        ResourceId::new(bits as u32, (bits >> 32) as u32)
    }

    /// Sends calls to a resource that has replaced one that is gone.
    pub fn set_id(&self, id: ResourceId) {
        self.id.store(u64::from(id.generation) << 32 | u64::from(id.index), Relaxed);
    }

    /// `None` if it is empty, is being written, or has one of the `unwanted` forms.
    #[inline(always)]
    fn read(&self, unwanted: u64) -> Option<Reading<'_, 'a>> {
        let forms = Forms(self.sequence.load(Acquire));
        (forms.0 & (EMPTY | WRITING | unwanted) == 0).then_some(Reading { plan: self, forms })
    }

    /// The same for a call at `now_ns`, with its resource. `None` too if the resource
    /// is forced or needs upkeep.
    #[inline(always)]
    pub(super) fn read_for(
        &self,
        unwanted: u64,
        now_ns: u64,
    ) -> Option<(Reading<'_, 'a>, Resource<'a>)> {
        let reading = self.read(unwanted)?;
        let resource = Resource(self.resource.load());
        (!resource.needs_upkeep(now_ns) && !resource.is_forced()).then_some((reading, resource))
    }

    /// A hint, which [`read_for`](Self::read_for) confirms, and so Relaxed.
    #[inline(always)]
    pub(super) fn reads_names(&self) -> bool {
        self.sequence.load(Relaxed) & Forms::NAMED != 0
    }

    /// Whether a call is best checked before it takes. Its verdict is the same either way.
    #[inline(always)]
    pub(super) fn is_wary(&self) -> bool {
        Resource(self.resource.load()).is_refusing()
    }
}

/// A look at a resolved plan. What it gives may mix two versions, unless it
/// [is whole](Self::is_whole) afterwards.
#[derive(Clone, Copy)]
pub(super) struct Reading<'p, 'a> {
    plan: &'p ResolvedPlan<'a>,
    /// With the sequence number above them.
    pub(super) forms: Forms,
}

impl<'p, 'a> Reading<'p, 'a> {
    #[inline(always)]
    pub(super) fn is_whole(self) -> bool {
        self.plan.sequence.load(Relaxed) == self.forms.0
    }

    #[inline(always)]
    pub(super) fn snapshot(self, resource: Resource<'a>) -> Snapshot<'a> {
        let (version, seen) = (self.plan.version.load(Acquire), self.plan.plan.load(Acquire));
        Snapshot { resource, version, seen }
    }

    #[inline(always)]
    pub(super) fn summary(self) -> Summary {
        Summary(self.plan.summary.load(Acquire))
    }

    #[inline(always)]
    pub(super) fn step(self, form: Form) -> Option<Step> {
        Some(Step(self.plan.steps.get(form.place())?.load(Acquire))).filter(|_| self.is_whole())
    }

    #[inline(always)]
    pub(super) fn resolved(self, form: Form) -> Option<Resolved<'p, 'a>> {
        let Place { state, operands: [first, second] } = self.plan.places.get(form.place())?;
        let (state, operands) = (state.load(), [first.load(Acquire), second.load(Acquire)]);
        Some(Resolved { form, state, operands, plan: self })
    }

    #[inline(always)]
    pub(super) fn rule(self, form: Form) -> Option<u32> {
        Some(self.plan.rules.get(form.place())?.load(Acquire) as u32)
    }
}

type Resolution<'a> = (Step, Routine, &'a State, u32);

/// The leading steps of a plan, for as long as each has a routine and a place.
fn resolve_steps<'a>(
    arena: Arena<'a>,
    plan: PlanView<'a>,
) -> heapless::Vec<Resolution<'a>, PLACES> {
    let mut resolved = heapless::Vec::<Resolution<'a>, PLACES>::new();
    // Whether a call books its turn is decided before it takes from any step.
    for step in plan.steps().filter(|_| !plan.has(BOOKS_TURNS)) {
        let fits = |&(form, _): &Routine| {
            let last = resolved.last().map(|(_, (last, _), ..)| *last);
            last.is_none_or(|last| (last as u8) < form as u8 && last.place() != form.place())
        };
        let routine = step.kind().and_then(|kind| for_kind!(kind, R => R::resolve(arena, step)));
        let (Some(routine), Some(state)) = (routine.filter(fits), arena.state(step)) else { break };
        if resolved.push((step, routine, state, arena.rule_of(step))).is_err() {
            break;
        }
    }
    // No limit may be taken until all the later ones are checked.
    if plan.steps().nth(resolved.len()).is_some_and(|next| next.stage() == Stage::Limit) {
        resolved.retain(|(step, ..)| step.stage() != Stage::Limit);
    }
    resolved
}

impl<'a> Engine<'a> {
    /// Brings a resolved plan up to date. `None` if it is so already, or another thread is at it. A
    /// child that is forked just then never uses its copy, and its calls are slower.
    #[cold]
    pub fn resolve(&self, resolved: &ResolvedPlan<'a>) -> Option<()> {
        let (id, before) = (resolved.id(), resolved.sequence.load(Acquire));
        let snapshot = self.resources.snapshot(self.resources.of(id.index)?);
        let is_current = resolved.read(0).is_some_and(|reading| {
            let kept = reading.snapshot(Resource(resolved.resource.load()));
            core::ptr::eq(kept.resource.0, snapshot.resource.0)
                && (kept.version, kept.seen) == (snapshot.version, snapshot.seen)
        });
        let is_free = before & WRITING == 0;
        let has_routines = self.permits.grows() && self.permits.holds >= ROUTINE_HOLDS;
        (!is_current && is_free && snapshot.is_of(id) && has_routines).then_some(())?;

        let arena = self.backed_arena();
        let plan = arena.plan(snapshot.plan())?;
        let steps = resolve_steps(arena, plan);
        // Pairs with the fence in `pinned_plans`, which comes before any word is reused. So whoever
        // reads what was made of such words also sees that the plan is gone.
        fence(Acquire);
        replace(&resolved.sequence, before, before | WRITING).then_some(())?;

        let mut forms = if steps.len() < plan.words.len() { Forms::flag(Form::General) } else { 0 };
        let mut held = 0;
        for (step, (form, operands), state, rule) in steps {
            let at = form.place();
            if let (Some(place), Some(of_step), Some(of_rule)) =
                (resolved.places.get(at), resolved.steps.get(at), resolved.rules.get(at))
            {
                place.state.store(state);
                place
                    .operands
                    .iter()
                    .zip(operands)
                    .for_each(|(word, value)| word.store(value, Release));
                of_step.store(step.0, Release);
                of_rule.store(rule.into(), Release);
            }
            if form == Form::Breaker {
                resolved.hints.store(SETTINGS.put(step.settings_at() as u64), Relaxed);
            }
            let is_odd = form == Form::Bucket && step.has(Step::PARITY);
            forms |= Forms::flag(form) | Forms::PARITY.put(is_odd.into());
            held = held.max(form.hold().map_or(0, |hold| hold + 1));
        }
        resolved.resource.store(snapshot.resource.0);
        resolved.version.store(snapshot.version, Release);
        resolved.plan.store(snapshot.seen, Release);
        resolved.summary.store(Summary::new(plan.head).holding(held).0, Release);
        resolved.sequence.store((before | (SEQUENCE_STEP - 1)) + 1 + forms, Release);
        Some(())
    }

    /// Gives `fetch` the words that a call is about to use. A call finds each through another, so
    /// when none is cached it would wait for memory several times over.
    #[inline(always)]
    pub fn prefetch(&self, resolved: &ResolvedPlan<'a>, fetch: impl Fn(&Word)) -> Option<()> {
        let (row, hints) = (self.rows.own(resolved.id().index)?, resolved.hints.load(Relaxed));
        let (admitted, total_ns) =
            (row.counter(Counter::Admitted)?, row.counter(Counter::TotalTimeNs)?);
        fetch(&resolved.resource.load()[0]);
        fetch(admitted);
        self.permits.head(RECORD.index(hints)).map(&fetch);
        row.bin(BIN.index(hints)).map(&fetch);
        self.arena.0.get(SETTINGS.index(hints)).map(&fetch);
        resolved.places[..3].iter().for_each(|place| fetch(&place.state.load()[0]));

        let mean_ns = total_ns.load(Relaxed) / admitted.load(Relaxed).max(1);
        let hints =
            BIN.with(RECORD.with(hints, row.recent_record() as u64), bin_of(mean_ns) as u64);
        resolved.hints.store(hints, Relaxed);
        Some(())
    }
}
