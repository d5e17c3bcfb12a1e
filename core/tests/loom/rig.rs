//! A small engine, its writer and its owners.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::engine::*;
use resilience_core::limits::SECOND_NS;
use resilience_core::*;

/// When calls happen, unless a test says otherwise.
pub const NOW: u64 = 10 * SECOND_NS;
pub const FIRST: ResourceId = ResourceId::new(0, 1);
pub const SECOND: ResourceId = ResourceId::new(1, 1);
pub const THIRD: ResourceId = ResourceId::new(2, 1);
pub const GROWTH: Growth =
    Growth { permit_step: 6, first_key_entries: 2, keyed_rules: 4, stripes: 0 };
pub const SIZES: Capacities =
    Capacities { holds: 3, key_entries: 2, growth: Some(GROWTH), ..Capacities::small(3, 6, 160) };
/// Its key table has one entry, so that any two keys compete for it.
pub const ONE_KEY: Capacities =
    Capacities { key_entries: 1, growth: Some(Growth { first_key_entries: 1, ..GROWTH }), ..SIZES };
const GARBAGE: u64 = 0xdead_dead_dead_dead;

/// A process, and those that it finds to be dead.
#[derive(Clone, Copy)]
pub struct Owner {
    pub number: u16,
    pub dead: &'static [u16],
}

pub const VICTIM: Owner = Owner { number: 2, dead: &[] };
pub const RESCUER: Owner = Owner { number: 3, dead: &[2] };
/// The same owner as [`Alone`].
pub const SURVIVOR: Owner = Owner { number: 1, dead: &[2, 3] };

impl Readings for Owner {}

impl Platform for Owner {
    fn owner(&self) -> u16 {
        self.number
    }

    fn is_alive(&self, owner: u16) -> bool {
        !self.dead.contains(&owner)
    }
}

pub fn bulkhead(seats: u32) -> StepSpec {
    StepSpec::new(1, Action::Bulkhead(BulkheadPolicy::new(seats).unwrap()))
}

pub fn bucket(per_second: u64, burst: u64) -> StepSpec {
    let policy = BucketPolicy::new(Rate::per_second(per_second), burst, 0).unwrap();
    StepSpec::new(2, Action::Bucket(policy))
}

pub fn breaker(errors_in_a_row: u32) -> StepSpec {
    probing_breaker(errors_in_a_row, 1)
}

/// It stays open for a second.
pub fn probing_breaker(errors_in_a_row: u32, probes: u32) -> StepSpec {
    let defaults = BreakerConfig::new(Trip::ConsecutiveErrors(errors_in_a_row));
    let config = BreakerConfig { open_for_ns: SECOND_NS, probes, ..defaults };
    StepSpec::new(3, Action::Breaker(BreakerPolicy::new(config, 0).unwrap(), Force::Auto))
}

pub fn per_key(spec: StepSpec) -> StepSpec {
    StepSpec { selectors: Selectors { per: Per::Key(0), ..spec.selectors }, ..spec }
}

fn engine_in(memory: &[Word], sizes: Capacities) -> Engine<'static> {
    // SAFETY: the words never move, and a rig lends out nothing that outlives it.
    Engine::new(unsafe { &*std::ptr::from_ref(memory) }, sizes, 0).unwrap()
}

/// Loom runs a model's threads on one real thread, so the rig's own notes need no lock.
pub struct Rig {
    /// One for each resource, as if all threads shared a guard. They borrow `memory`.
    plans: Vec<ResolvedPlan<'static>>,
    memory: Vec<Word>,
    sizes: Capacities,
    allocator: Cell<Bump>,
    scribbled: RefCell<Vec<usize>>,
}

impl Rig {
    pub fn new(sizes: Capacities) -> Rc<Self> {
        let memory: Vec<_> = (0..sizes.words()).map(|_| Word::new(0)).collect();
        let engine = engine_in(&memory, sizes);
        let plan = |index| ResolvedPlan::new(&engine, ResourceId::new(index, 1)).unwrap();
        let rig = Rc::new(Self {
            plans: (0..sizes.resources).map(plan).collect(),
            memory,
            sizes,
            allocator: Cell::new(Bump::new(sizes)),
            scribbled: RefCell::default(),
        });
        assert!(rig.engine().prepare(&Alone));
        assert!((0..sizes.resources).all(|index| rig.engine().open_place(index, &Alone)));
        rig
    }

    /// A rig whose first resource has these steps.
    pub fn with<const N: usize>(specs: [StepSpec; N]) -> (Rc<Self>, [Step; N]) {
        Self::sized(SIZES, specs)
    }

    pub fn sized<const N: usize>(sizes: Capacities, specs: [StepSpec; N]) -> (Rc<Self>, [Step; N]) {
        let rig = Self::new(sizes);
        let steps = specs.map(|spec| rig.step(spec, None));
        rig.install(FIRST, &steps);
        (rig, steps)
    }

    /// A rig whose first two resources share a step, and each have a permit record at hand. Their
    /// calls then go the quickest way, and meet only at the step.
    pub fn with_two(spec: StepSpec) -> (Rc<Self>, Step) {
        let rig = Self::new(SIZES);
        let step = rig.step(spec, None);
        for id in [FIRST, SECOND] {
            rig.install(id, &[]);
            assert!(rig.call(id));
            rig.install(id, &[step]);
        }
        (rig, step)
    }

    pub fn engine(&self) -> Engine<'_> {
        engine_in(&self.memory, self.sizes)
    }

    /// Decides a call as a guard does.
    pub fn decide(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<Admission, EnterError> {
        let (engine, plan) = (engine_in(&self.memory, self.sizes), &self.plans[id.index as usize]);
        if plan.id() != id {
            return engine.enter(id, call, now_ns, platform);
        }
        engine.enter_resolved(plan, call, now_ns, platform)
    }

    /// Enters and succeeds, if the call need not wait.
    pub fn allow(
        &self,
        id: ResourceId,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Result<(), EnterError> {
        let admission = self.decide(id, &Call { max_wait_ns: 0, ..*call }, now_ns, platform)?;
        self.engine().exit_owned(admission.permit, Outcome::Success, now_ns, platform).unwrap();
        Ok(())
    }

    pub fn resolve(&self, id: ResourceId) {
        engine_in(&self.memory, self.sizes).resolve(&self.plans[id.index as usize]);
    }

    fn write<T>(&self, write: impl FnOnce(Writer<'_, &mut Bump>) -> Result<T, ArenaFull>) -> T {
        let mut allocator = self.allocator.get();
        let written = write(self.engine().writer(&mut allocator, NOW, &Alone)).unwrap();
        self.allocator.set(allocator);
        written
    }

    pub fn step(&self, spec: StepSpec, earlier: Option<Step>) -> Step {
        self.write(|mut writer| writer.step(&spec, earlier))
    }

    pub fn plan(&self, id: ResourceId, steps: &[Step]) -> Plan {
        self.write(|mut writer| writer.plan(id, steps))
    }

    pub fn install(&self, id: ResourceId, steps: &[Step]) {
        self.engine().install(id, self.plan(id, steps));
        self.skip_upkeep(id);
        self.resolve(id);
    }

    /// Upkeep has models of its own, and would only multiply the interleavings of the others.
    fn skip_upkeep(&self, id: ResourceId) {
        self.engine().count(id, Counter::Fallbacks, NOW);
        self.memory[16 + 16 * id.index as usize + 4].store(NOW + SECOND_NS, Relaxed);
    }

    /// Reloads an engine that has only its first resource, with one step.
    pub fn reload(&self, spec: StepSpec, earlier: Option<Step>) -> Step {
        let step = self.step(spec, earlier);
        self.engine().stage(FIRST, Some(self.plan(FIRST, &[step])));
        self.engine().publish(NOW);
        self.finish_reload(step);
        step
    }

    pub fn finish_reload(&self, step: Step) {
        let keyed_step = |space| (Some(space) == self.engine().key_space(step)).then_some(step);
        self.engine().finish_reload([step].into_iter(), keyed_step, || NOW);
    }

    fn arena(&self) -> &[Word] {
        &self.memory[self.memory.len() - self.sizes.arena_words as usize..]
    }

    /// Overwrites every word that neither a current nor a pinned plan reaches, as a writer that
    /// reused them would. True if there was any.
    pub fn scribble_unreached(&self) -> bool {
        let engine = self.engine();
        let current = (0..self.sizes.resources).filter_map(|index| engine.resource_at(index));
        let mut unreached: Vec<_> = (1..self.allocator.get().used_words()).collect();
        let mut reach = |at, len| unreached.retain(|word| !(at..at + len).contains(word));
        for plan in current.map(|(_, plan)| plan).chain(engine.pinned_plans()) {
            engine.visit_plan(plan, &mut reach);
            engine.steps_of(plan).for_each(|step| engine.visit_step(step, |_| true, &mut reach));
        }
        for &at in &unreached {
            self.arena()[at].store(GARBAGE, Relaxed);
        }
        self.scribbled.borrow_mut().extend(&unreached);
        !unreached.is_empty()
    }

    pub fn assert_scribbles_untouched(&self) {
        for at in self.scribbled.take() {
            assert_eq!(self.arena()[at].load(Relaxed), GARBAGE);
        }
    }

    /// Makes the first permit record look as if it had been used `uses` more times.
    pub fn age_first_record(&self, uses: u64) {
        let head = &self.memory[16 + 16 * self.sizes.resources as usize];
        head.fetch_add(uses << 39, Relaxed);
    }

    /// Makes its next use have the same short serial as `permit`, which was an earlier one.
    pub fn wrap_first_record(&self, permit: PermitId) {
        let head = &self.memory[16 + 16 * self.sizes.resources as usize];
        self.age_first_record((permit.0 >> 31) + (1 << 20) - 1 - (head.load(Relaxed) >> 39));
    }

    pub fn enter_as(&self, owner: Owner, id: ResourceId, key: u32) -> Result<PermitId, Reason> {
        match self.decide(id, &Call::new().key(key), NOW, &owner) {
            Ok(admission) => Ok(admission.permit),
            Err(EnterError::Refused(refusal)) => Err(refusal.reason),
            Err(error) => panic!("{error}"),
        }
    }

    pub fn enter(&self, id: ResourceId) -> Result<PermitId, Reason> {
        self.enter_as(SURVIVOR, id, 0)
    }

    pub fn exit(&self, permit: PermitId) -> bool {
        self.engine().exit(permit, Outcome::Success, NOW, &SURVIVOR).is_ok()
    }

    /// Enters and exits. False if refused.
    pub fn call(&self, id: ResourceId) -> bool {
        self.enter(id).inspect(|permit| assert!(self.exit(*permit))).is_ok()
    }

    /// Opens a resource's breaker early enough that a probe is due now.
    pub fn trip(&self, id: ResourceId) {
        let (engine, before_ns) = (self.engine(), NOW - 2 * SECOND_NS);
        let admission = engine.enter(id, &Call::new().key(0), before_ns, &Alone).unwrap();
        engine.exit(admission.permit, Outcome::Failure, before_ns, &Alone).unwrap();
        assert_eq!(engine.breaker_state(id, NOW), Some(BreakerState::Open));
    }

    /// The seats taken in a resource's undivided bulkhead.
    pub fn seats(&self, id: ResourceId) -> u64 {
        let taken = |step: StepReport| match step.gauge {
            Gauge::Seats { taken, .. } => Some(taken),
            _ => None,
        };
        self.engine().inspect(id, NOW, |steps| steps.filter_map(taken).next()).unwrap().unwrap()
    }

    /// One of the words of a step's controller, which are the longest run that it has.
    pub fn controller(&self, step: Step, index: usize) -> &Word {
        let mut longest = (0, 0);
        self.engine().visit_step(step, |_| true, &mut |at, len| longest = longest.max((len, at)));
        &self.arena()[longest.1 + index]
    }

    pub fn controller_word(&self, step: Step, index: usize) -> u64 {
        self.controller(step, index).load(Relaxed)
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.engine().counts(FIRST.index).get(counter)
    }

    pub fn records_in_use(&self) -> usize {
        self.engine().pinned_plans().count()
    }
}
