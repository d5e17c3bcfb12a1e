//! Whatever is written to a live segment, no use of it panics, hangs or leaves its bounds.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use resilience::{Call, Capacities, Engine, Force, Guard, Machine, ManualClock, Outcome, RuleSet};

use crate::process::*;
use crate::support::*;

/// Each child has its own time limit, and under Wine a round can take a second.
const ROUNDS_PER_CHILD: u64 = 10;
const EVERY_KIND: &str = "[system]; max_rate='900/s'; max_avg_time='1ms'; max_load=0.1;
    [[limit]]; resource='a'; rate='50/s'; warm_up='1s';
    [[limit]]; resource='a'; rate='50/s'; max_wait='1s'; warm_up='1s'; shadow=true;
    [[limit]]; resource='a'; rate='2/s'; per='key'; overrides={vip='9/s'}; message='slow down';
    [[limit]]; resource='a'; rate='90/s'; related='b';
    [[bulkhead]]; resource='a'; max=3; other_origins=true;
    [[bulkhead]]; pattern='[0-9a]+'; max=5; isolation='thread';
    [[breaker]]; pattern='[0-9a]+'; error_ratio=0.5; min_calls=4; open_for='100ms';
    [[timeout]]; resource='a'; after='p90'; min='1ms'; max='1s';
    [[retry]]; resource='a';
    [[access]]; resource='a'; deny=['intruder']";

/// Returns how many calls were admitted.
fn use_everything(engine: &Engine, a: &Guard, variants: &[RuleSet; 2]) -> u64 {
    let mut admitted = 0;
    for (turn, key) in ["vip", "x", "y"].into_iter().cycle().take(12).enumerate() {
        engine.sleep(ms(40));
        let call = Call::new().key(key).origin(key).inbound();
        match a.admit(&call) {
            Ok(admission) => {
                _ = a.schedule_of(a.lengthen(admission.permit.short()));
                _ = (turn == 4).then(|| a.time_out(admission.permit));
                _ = a.exit(admission.permit, [Outcome::Success, Outcome::Failure][turn % 2]);
                admitted += 1;
            }
            Err(declined) => _ = a.explain(declined).to_string(),
        }
        _ = engine.guard(&turn.to_string()).map(|other| other.allow());
        if turn % 6 == 5 {
            _ = engine.load_rules("default", &variants[turn / 6]);
        }
    }
    _ = (a.advice(), a.retry(1, None, None), a.force(Force::Auto), a.count_fallback());
    _ = a.stats().map(|stats| (stats.mean(), stats.quantile(0.99)));
    _ = (engine.stats(), engine.rules(None), engine.events(0).count());
    admitted
}

/// Returns whether any call was admitted after the damage.
fn round(seed: u64, variants: &[RuleSet; 2]) -> bool {
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(seed));
    let options = place.options().capacities(Capacities { holds: 6, ..SMALL });
    let options = options.clock(ManualClock::new()).seed(seed).lock_timeout(ms(0));
    let options = options.readings(Arc::new(Machine::new()));
    let engine = options.clone().rules(variants[1].clone()).open().unwrap();
    let a = engine.guard("a").unwrap();
    use_everything(&engine, &a, variants);
    let held = a.enter();

    let bytes = std::fs::read(place.path()).unwrap();
    let words: Vec<u64> =
        bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
    let in_use: Vec<usize> = (0..words.len()).filter(|at| words[*at] != 0).collect();
    let places: Vec<usize> = match seed % 50 {
        0 => (0..words.len()).collect(),
        1..10 => (0..random.usize(..3000)).map(|_| random.usize(..words.len())).collect(),
        _ => (0..1 << random.u32(..9)).map(|_| *random.choice(&in_use).unwrap()).collect(),
    };
    let file = std::fs::File::options().read(true).write(true).open(place.path()).unwrap();
    let live = memmap2::MmapRaw::map_raw(&file).unwrap();
    for at in places {
        let value = match random.u32(..6) {
            0 => u64::MAX,
            1 => random.u64(..3),
            2 => words[at] ^ 1 << random.u32(..64),
            3 => words[*random.choice(&in_use).unwrap()],
            _ => random.u64(..) >> random.u32(..64),
        };
        // SAFETY: the word is in the file, which no other thread is using.
        unsafe { live.as_mut_ptr().cast::<u64>().add(at).write_volatile(value) };
    }
    let has_admitted = use_everything(&engine, &a, variants) != 0;
    drop(held);
    if let Ok((late, Ok(a))) = options.open().map(|late| (late.clone(), late.guard("a"))) {
        use_everything(&late, &a, variants);
    }
    has_admitted
}

#[test]
fn scribbles_over_a_live_segment_harm_no_process() {
    let rounds = std::env::var("RESILIENCE_SCRIBBLES").map_or(400, |text| text.parse().unwrap());
    let place = Place::new();
    let [seed_in_use, rounds_that_admitted] = place.board();
    for first in (0..rounds).step_by(ROUNDS_PER_CHILD as usize) {
        let child = place.spawn_with(first, |place, first| {
            let variants = [rules(&EVERY_KIND.replace("0/s", "1/s")), rules(EVERY_KIND)];
            let [seed_in_use, rounds_that_admitted] = place.board();
            for seed in first..first + ROUNDS_PER_CHILD {
                seed_in_use.store(seed, SeqCst);
                rounds_that_admitted.fetch_add(round(seed, &variants).into(), SeqCst);
            }
        });
        let ended = std::panic::catch_unwind(|| child.succeeds());
        assert!(ended.is_ok(), "seed {seed_in_use:?}");
    }
    // The damage is often slight enough for calls to get deep into the engine.
    assert!(rounds_that_admitted.load(SeqCst) > rounds / 4);
}
