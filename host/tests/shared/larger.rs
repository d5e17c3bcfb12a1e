//! A segment that is too small for a release.

use std::sync::atomic::Ordering::SeqCst;

use resilience::{Call, Capacities, Counter, Engine, Force, ManualClock, Options, Reason};

use crate::process::*;
use crate::support::*;

const RULES: &str = "[[limit]]; resource='a'; rate='5/h';
    [[limit]]; resource='bucket'; rate='3/h'; burst=3; per='key';
    [[limit]]; resource='window'; rate='3/h'; per='key';
    [[bulkhead]]; resource='seats'; max=3; [[bulkhead]]; resource='seats'; max=2; per='key';
    [[breaker]]; pattern='up/.+'; error_count=1; open_for='9h'";
const MINUTE_MS: u64 = 60_000;

fn keyed_passes(engine: &Engine, resource: &str, keys: u64, tries: usize) -> usize {
    let guard = engine.guard(resource).unwrap();
    (0..keys).map(|key| passes_with(&guard, Call::new().key(key), tries)).sum()
}

#[test]
#[cfg(target_os = "linux")]
fn the_defaults_shrink_to_a_limit_on_address_space() {
    let (roomy, tight) = (Place::new(), Place::new());
    let open = |place: &Place| Options::new().shared(place.path()).open();
    drop(open(&roomy).unwrap());
    let limited = Child::fork(|| {
        let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
        let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
        // SAFETY: the first call takes a number, and the second a valid limit.
        unsafe {
            let bytes = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + (200 << 20);
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes });
        }
        let asked = Options::new().capacities(Capacities { keys: 99_999, ..Default::default() });
        let engines = [Options::new().open(), open(&tight), asked.open()].map(Result::unwrap);
        assert!(engines.iter().all(|engine| engine.guard("a").unwrap().allow()));
        assert_eq!(
            engines.each_ref().map(|engine| engine.capacities().keys),
            [65_536, 65_536, 99_999]
        );
        assert_says(open(&roomy), "ulimit -v");
        let vast = Capacities { keys: 4_000_000, ..Default::default() };
        assert_says(Options::new().capacities(vast).open(), "smaller `rules`, `keys`");
    });
    limited.succeeds();
}

#[test]
fn all_state_carries_over_whichever_capacity_is_raised() {
    // So many keys that their table has grown by a level.
    let small = Capacities { keys: 100_000, ..SMALL };
    for (larger, keys) in [
        (Capacities { keys: 1_000_000, ..small }, 9000),
        (Capacities { resources: 3000, rules: 5000, ..small }, 9),
        (Capacities { permits: 5000, processes: 99, holds: 20, stripes: 8, ..small }, 9),
    ] {
        let (place, clock) = (Place::new(), ManualClock::new());
        let open = |sizes| {
            place
                .options()
                .clock(clock.clone())
                .rules(rules(RULES))
                .capacities(sizes)
                .open()
                .unwrap()
        };
        let old = open(small);
        let guard = |engine: &Engine, name| engine.guard(name).unwrap();
        for _ in 0..2 {
            clock.advance(ms(16 * MINUTE_MS));
            assert_eq!(keyed_passes(&old, "window", keys, 1), keys as usize);
        }
        assert_eq!(keyed_passes(&old, "bucket", keys, 2), 2 * keys as usize);
        assert_eq!(passes(&guard(&old, "a"), 2), 2);
        guard(&old, "up/1").enter().unwrap().fail();
        guard(&old, "shut").force(Force::Open).unwrap();
        old.load_rules("oncall", &rules("[[access]]; resource='a'; deny=['x']")).unwrap();
        let old_seats = guard(&old, "seats");
        let in_flight = fill(&old_seats, Call::new().key("k"));

        let new = open(larger);
        assert_eq!((new.capacities(), old.is_segment_deleted()), (larger, true));
        assert_eq!(new.rules(None).unwrap(), old.rules(None).unwrap());
        assert!(new.events(0).eq(old.events(0)));
        assert_eq!(count(&guard(&new, "bucket"), Counter::Succeeded), 2 * keys);
        assert_eq!(passes(&guard(&new, "a"), 9), 3);
        assert_eq!(keyed_passes(&new, "bucket", keys, 3), keys as usize);
        assert_eq!(keyed_passes(&new, "window", keys, 3), keys as usize);
        for name in ["up/1", "shut"] {
            assert_eq!(refusal(&guard(&new, name)).0, Reason::Breaker);
        }
        // Calls in flight end in the old segment, so they must hold no seat in the new one.
        let seats = guard(&new, "seats");
        assert_eq!(
            [Call::new().key("k"), Call::new()].map(|call| fill(&seats, call).len()),
            [2, 3]
        );
        assert_eq!(seats.stats().unwrap().counts.in_flight(), 0);
        drop(in_flight);

        reload(&new, &RULES.replace("5/h", "6/h"));
        assert_eq!((passes(&guard(&new, "a"), 9), guard(&new, "up/2").allow()), (1, true));
        assert_eq!(open(small).capacities(), larger);
        drop((old, old_seats));
        assert_eq!(std::fs::read_dir(place.at("")).unwrap().count(), 1);
    }
}

#[test]
fn workers_that_start_together_share_one_successor_and_a_load_outlasts_it() {
    let place = Place::new();
    let ((old, a), [_, admitted]) = (place.open(RULES), place.board());
    reload(&old, "[[limit]]; resource='a'; rate='50/h'");
    assert_eq!(passes(&a, 10), 10);
    let worker = |place: &Place| {
        let larger =
            place.options().rules(rules(RULES)).capacities(Capacities { keys: 999, ..SMALL });
        let [arrivals, admitted] = place.board();
        arrivals.fetch_add(1, SeqCst);
        eventually(|| arrivals.load(SeqCst) >= 6);
        let a = larger.open().unwrap().guard("a").unwrap();
        admitted.fetch_add(passes(&a, 100) as u64, SeqCst);
        arrivals.fetch_add(1, SeqCst);
        eventually(|| arrivals.load(SeqCst) == 12);
    };
    let workers: Vec<_> = (0..6).map(|_| place.spawn(worker)).collect();
    workers.into_iter().for_each(Child::succeeds);
    assert_eq!(admitted.load(SeqCst), 40);
}

#[test]
fn rules_that_need_more_room_get_it_and_rules_that_cannot_load_replace_nothing() {
    let place = Place::new();
    let (old, _) = place.open(RULES);
    let many: String =
        (0..40).map(|n| format!("[[limit]]; resource='r{n}'; rate='1/h';")).collect();
    let release = Options::new().shared(place.path()).rules(rules(&many));
    assert_says(release.clone().capacities(Capacities { rules: 17, ..SMALL }).open(), "`rules`");
    drop(place.options().capacities(Capacities { stripes: 16, ..SMALL }).open().unwrap());
    assert!(!old.is_segment_deleted());
    assert_eq!(passes(&release.open().unwrap().guard("r39").unwrap(), 9), 1);
}

#[test]
fn a_kill_while_it_is_replaced_loses_nothing() {
    let mut random = fastrand::Rng::with_seed(3);
    let place = Place::new();
    let [opened] = place.board();
    assert_eq!(passes(&place.open(RULES).1, 2), 2);
    for _ in 0..30 {
        let before = opened.load(SeqCst);
        let raiser = place.spawn(|place| {
            let [opened] = place.board();
            loop {
                let permits = SMALL.permits + 1 + opened.fetch_add(1, SeqCst) as u32;
                place.options().capacities(Capacities { permits, ..SMALL }).open().unwrap();
            }
        });
        eventually(|| opened.load(SeqCst) > before + 1);
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..3000)));
        raiser.kill();
        assert_eq!(count(&place.attach(), Counter::Succeeded), 2);
    }
    assert_eq!(passes(&place.attach(), 9), 3);
}
