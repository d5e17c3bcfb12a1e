//! Permit records, pinned plans and key entries, on the bare core.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use resilience_core::engine::*;
use resilience_core::limits::SECOND_NS;
use resilience_core::*;

const SIZES: Capacities = Capacities {
    resources: 2,
    permits: 1024,
    holds: 2,
    key_entries: 32,
    events: 4,
    arena_words: 1024,
    growth: Some(Growth { permit_step: 16, first_key_entries: 32, keyed_rules: 4, stripes: 0 }),
};
const A: ResourceId = ResourceId::new(0, 0);
const B: ResourceId = ResourceId::new(1, 0);

fn memory() -> Vec<Word> {
    (0..SIZES.words()).map(|_| Word::new(0)).collect()
}

fn open(memory: &[Word]) -> Engine<'_> {
    let engine = Engine::new(memory, SIZES, 7).unwrap();
    assert!(engine.prepare(&Alone) && engine.open_place(0, &Alone) && engine.open_place(1, &Alone));
    engine
}

/// A key whose reading stands for a pause in the middle of a call.
struct PausingKey<'a>(Cell<Option<&'a dyn Fn()>>);

impl KeyList for PausingKey<'_> {
    fn count(&self) -> usize {
        1
    }

    fn key(&self, _: usize) -> Key<'_> {
        self.0.take().inspect(|meanwhile| meanwhile());
        Key::Unsigned(1)
    }
}

#[test]
fn a_check_without_a_pin_writes_nothing_through_reused_words() {
    let (memory, mut bump) = (memory(), Bump::new(SIZES));
    let engine = open(&memory);
    let mut writer = engine.writer(&mut bump, 0, &Alone);
    let mut step = |spec| writer.step(&spec, None).unwrap();
    let per_key = Selectors { per: Per::Key(0), ..Selectors::default() };
    let bulkhead = StepSpec::new(1, Action::Bulkhead(BulkheadPolicy::new(1).unwrap()));
    let keyed = step(StepSpec { selectors: per_key, ..bulkhead });
    let policy = BucketPolicy::new(Rate::new(1, SECOND_NS), 1, 0).unwrap();
    let [bucket, local] = [2, 3].map(|rule| step(StepSpec::new(rule, Action::Bucket(policy))));
    let cluster = step(StepSpec::new(3, Action::Lease(LeasePolicy::new(local, 9, 1))));
    let lease = engine.lease_of(cluster).unwrap();
    lease.renew(Renewal { until_ns: 9 * SECOND_NS, ..Renewal::default() });
    let next = writer.plan(A, &[]).unwrap();
    let plan_at_bump = |id, steps: &[Step]| engine.writer(bump, 0, &Alone).plan(id, steps).unwrap();
    engine.install(A, plan_at_bump(A, &[keyed, bucket]));
    // After a refusal, calls are checked before they take a pin.
    let allow = || engine.allow(A, &Call::new().key(1), 0, &Alone).is_ok();
    assert!(allow() && !allow());

    let reload_and_reuse = || {
        engine.stage(A, Some(next));
        engine.publish(0);
        assert_eq!(engine.pinned_plans().count(), 0);
        engine.install(B, plan_at_bump(B, &[keyed, cluster]));
    };
    let key = PausingKey(Cell::new(Some(&reload_and_reuse)));
    assert!(engine.enter(A, &Call { keys: Keys::List(&key), ..Call::new() }, 0, &Alone).is_ok());
    assert_eq!((engine.version(), lease.report(0).refused), (1, 0));
}

#[test]
fn a_recovered_calls_timeout_is_not_taken_for_a_free_list() {
    let memory = memory();
    let engine = open(&memory);
    let mut writer = engine.writer(Bump::new(SIZES), 0, &Alone);
    // As an entry of a free list, this is the first resource's, and names the 256th record.
    let timeout = StepSpec::new(1, Action::Timeout(TimeoutPolicy::fixed(1 << 40).unwrap()));
    let timeout = writer.step(&timeout, None).unwrap();
    engine.install(A, writer.plan(A, &[]).unwrap());
    engine.install(B, writer.plan(B, &[timeout]).unwrap());
    let enter = |id| [(); 12].map(|()| engine.enter(id, &Call::new(), 0, &Alone).unwrap().permit);
    let exit = |permit| engine.exit(permit, Outcome::Success, 0, &Alone).is_ok();

    assert!(enter(A).into_iter().rev().all(exit));
    enter(B);
    assert_eq!(engine.recover_predecessor(0, &Alone), 12);
    assert!(enter(A).into_iter().all(exit));
}

/// A larger segment can be left so, since it copies entries while calls still add them.
#[test]
fn a_key_that_lies_past_an_unused_entry_is_still_answered() {
    let (done, outcome) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let memory = memory();
        let engine = open(&memory);
        let mut writer = engine.writer(Bump::new(SIZES), 0, &Alone);
        let policy = BucketPolicy::new(Rate::new(9, SECOND_NS), 9, 0).unwrap();
        let selectors = Selectors { per: Per::Key(0), ..Selectors::default() };
        let spec = StepSpec { selectors, ..StepSpec::new(1, Action::Bucket(policy)) };
        let step = writer.step(&spec, None).unwrap();
        engine.install(A, writer.plan(A, &[step]).unwrap());
        let allow = |key: u64| engine.allow(A, &Call::new().key(key), 0, &Alone).is_ok();
        let zeros = || memory.iter().filter(|word| word.load(Relaxed) == 0).collect::<Vec<_>>();

        assert!(allow(0));
        let mut entries = zeros();
        assert!((1..12).all(allow));
        entries.retain(|word| word.load(Relaxed) != 0);
        assert!((12..22).all(allow));
        entries.iter().for_each(|word| word.store(0, Relaxed));
        done.send((12..22).all(allow))
    });
    assert_eq!(outcome.recv_timeout(crate::support::LONG_WAIT), Ok(true));
}
