//! SIGKILL at random moments. `RESILIENCE_KILLS` and `RESILIENCE_SEED` set the run.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use resilience::{Call, Counter, Outcome, RuleSet};

use crate::process::*;
use crate::support::*;

const WORKERS: usize = 4;
const SEATS: u32 = 3;
/// In a worker's byte of the seating word, above its count of seats: it is being killed.
const DOOMED: u64 = 0x80;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn variant(number: u32) -> RuleSet {
    rules(&format!(
        "[[bulkhead]]; resource='a'; max={SEATS};
         [[bulkhead]]; resource='a'; max=2; per='key';
         [[limit]]; resource='a'; rate='{number}000000/s'; burst=1000000; per='key';
         [[breaker]]; resource='a'; error_ratio=1.0; min_calls=1000;
         [[bulkhead]]; pattern='up/.*'; max={number}"
    ))
}

/// Attaches, calls, reloads and adds resources for ever. The seed also gives its slot.
fn work(place: &Place, seed: u64) {
    let ([seating, progress @ ..], slot) =
        (place.board::<{ 1 + WORKERS }>(), seed as usize % WORKERS);
    let (mut random, variants) = (fastrand::Rng::with_seed(seed), [variant(1), variant(2)]);
    loop {
        let engine = place.options().rules(variants[0].clone()).open().unwrap();
        let a = engine.guard("a").unwrap();
        for _ in 0..random.u32(..3000) {
            match random.u32(..1000) {
                0 => engine.load_rules("default", &variants[random.usize(..2)]).unwrap(),
                1..10 => _ = engine.guard(&format!("up/{}", random.u32(..20))).map(|up| up.allow()),
                _ => {}
            }
            if let Ok(permit) = a.enter_with(&Call::new().key(random.u64(..3))) {
                let one = 1 << (8 * slot);
                let all = (seating.fetch_add(one, SeqCst) + one).to_le_bytes().map(u64::from);
                let seated: u64 = all.into_iter().filter(|byte| byte & DOOMED == 0).sum();
                assert!(seated <= SEATS.into(), "{seated} calls are in the bulkhead");
                if random.u32(..200) == 0 {
                    std::thread::sleep(Duration::from_micros(200));
                }
                seating.fetch_sub(one, SeqCst);
                permit.end([Outcome::Success, Outcome::Neutral][random.usize(..2)]);
                progress[slot].fetch_add(1, SeqCst);
            }
        }
    }
}

#[test]
fn random_kills_stall_nobody_and_lose_no_seat() {
    let mut random = fastrand::Rng::with_seed(setting("RESILIENCE_SEED", 1));
    let place = Place::new();
    let [seating, progress @ ..] = place.board::<{ 1 + WORKERS }>();
    let start =
        |slot: usize, seed: u64| place.spawn_with(seed - seed % WORKERS as u64 + slot as u64, work);
    let mut workers: Vec<_> = (0..WORKERS).map(|slot| Some(start(slot, slot as u64))).collect();
    let mut slot = 0;
    for _ in 0..setting("RESILIENCE_KILLS", 100) {
        std::thread::sleep(Duration::from_micros(random.u64(..2000)));
        seating.fetch_or(DOOMED << (8 * slot), SeqCst);
        workers[slot].take().unwrap().kill();
        seating.fetch_and(!(0xff << (8 * slot)), SeqCst);
        for survivor in (0..WORKERS).filter(|other| *other != slot) {
            let before = progress[survivor].load(SeqCst);
            eventually(|| progress[survivor].load(SeqCst) > before);
        }
        workers[slot] = Some(start(slot, random.u64(..)));
        // One time in three the next victim is the newcomer, which is still attaching.
        slot = if random.u32(..3) == 0 { slot } else { random.usize(..WORKERS) };
    }
    seating.fetch_or(u64::from_le_bytes([DOOMED as u8; 8]), SeqCst);
    workers.into_iter().flatten().for_each(Child::kill);

    let a = place.attach();
    a.engine().load_rules("default", &variant(2)).unwrap();
    assert!(a.engine().stats().unwrap().resources.iter().all(|resource| resource.in_flight == 0));
    assert_eq!(fill(&a, Call::new()).len(), SEATS as usize);
    assert!((0..3_u64).all(|key| fill(&a, Call::new().key(key)).len() == 2));
    let up = |at| a.engine().guard(&format!("up/{at}")).unwrap();
    assert!((0..20).all(|at| fill(&up(at), Call::new()).len() == 2));
    let (calls, recovered) = (count(&a, Counter::Admitted), count(&a, Counter::Recovered));
    println!("{calls} calls, {} reloads, {recovered} permits recovered", a.engine().version());
    assert!(recovered > 0);
}

#[test]
fn a_kill_during_set_up_leaves_a_segment_that_the_next_process_can_use() {
    let (mut random, declared) = (fastrand::Rng::with_seed(2), variant(1));
    for _ in 0..60 {
        let place = Place::new();
        let [has_begun] = place.board();
        let creator = place.spawn(|place| {
            let (options, [has_begun]) = (place.options().rules(variant(1)), place.board());
            has_begun.store(1, SeqCst);
            let _engine = options.open().unwrap();
            std::thread::sleep(LONG_WAIT);
        });
        eventually(|| has_begun.load(SeqCst) != 0);
        std::thread::sleep(Duration::from_micros(random.u64(..2000)));
        creator.kill();
        let a = place.options().rules(declared.clone()).open().unwrap().guard("a").unwrap();
        assert_eq!(fill(&a, Call::new()).len(), SEATS as usize);
    }
}
