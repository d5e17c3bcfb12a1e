//! Reloading, reclaiming and closing while threads make calls.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use resilience::{Call, Capacities, Error, Fault, Options};

use crate::support::*;

/// Repeats `load` on two threads for as long as `main` runs.
fn under_load(load: impl Fn() + Sync, main: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop = Stop(&is_over);
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    load();
                }
            });
        }
        main();
    });
}

#[test]
fn ten_thousand_reloads_exceed_no_limit_and_leak_no_seat() {
    // The clock stands still, so each limit has 5,000 calls to give whatever its rate.
    let variant = |round: usize| {
        let (rate, buckets) = (1 + round % 7, 5 + round % 3);
        rules(&format!(
            "[[bulkhead]]; resource='seats'; max={};
             [[limit]]; resource='bucket'; rate='{rate}/s'; burst=5000;
             [[limit]]; resource='keyed'; rate='{rate}/s'; burst=5000; per='key';
             [[limit]]; pattern='window'; rate='5000/min'; buckets={buckets}",
            2 + round % 2
        ))
    };
    let variants: Vec<_> = (0..42).map(variant).collect();
    let (engine, _) = sized("[]", SMALL);
    engine.load_rules("default", &variants[0]).unwrap();
    let seats = engine.guard("seats").unwrap();
    let limits = ["bucket", "keyed", "window"].map(|name| engine.guard(name).unwrap());
    let (seated, admitted) = (AtomicUsize::new(0), [const { AtomicUsize::new(0) }; 3]);
    let call = || {
        let permits = fill(&seats, Call::new());
        assert!(seated.fetch_add(permits.len(), SeqCst) + permits.len() <= 3);
        // Rationed, so that the limits run out late in the test and not in its first moment.
        for (limit, admitted) in limits.iter().zip(&admitted) {
            if admitted.load(SeqCst) < engine.version() as usize * 2 / 3 {
                admitted.fetch_add(passes_with(limit, Call::new().key("k"), 1), SeqCst);
            }
        }
        seated.fetch_sub(permits.len(), SeqCst);
    };
    under_load(call, || {
        (1..=10_000).for_each(|round| engine.load_rules("default", &variants[round % 42]).unwrap());
    });
    assert_eq!((engine.version() > 10_000, fill(&seats, Call::new()).len()), (true, 2));
    for (limit, admitted) in limits.iter().zip(admitted) {
        let total = admitted.into_inner() + passes_with(limit, Call::new().key("k"), 6000);
        assert!((4990..=5000).contains(&total), "{limit:?} admitted {total}");
    }
    assert!(engine.stats().unwrap().resources.iter().all(|resource| resource.in_flight == 0));
}

#[test]
fn reclaiming_never_takes_a_seat_from_under_a_call() {
    let (engine, _) =
        sized("[[bulkhead]]; pattern='.*'; max=1", Capacities { resources: 4, ..SMALL });
    let (a, seated) = (engine.guard("a").unwrap(), AtomicUsize::new(0));
    let call = || {
        if let Ok(_permit) = a.enter() {
            assert_eq!(seated.fetch_add(1, SeqCst), 0);
            assert!(a.enter().is_err());
            seated.fetch_sub(1, SeqCst);
        }
    };
    under_load(call, || {
        (0..20_000).for_each(|other| drop(engine.guard(&other.to_string()).unwrap()))
    });
    assert_eq!(fill(&a, Call::new()).len(), 1);
}

#[test]
fn closing_under_load_gives_errors_and_no_crash() {
    let folder = tempfile::tempdir().unwrap();
    let text = |max| {
        rules(&format!(
            "[[bulkhead]]; resource='a'; max={max}; [[limit]]; resource='a'; rate='{max}000/s'; per='key';
             [[breaker]]; pattern='.*'; error_ratio=0.9"
        ))
    };
    let variants = [text(2), text(3)];
    let private = Options::new().capacities(SMALL).lock_timeout(LONG_WAIT);
    let shared = private.clone().shared(folder.path().join("segment"));
    let survivor = shared.clone().open().unwrap();
    for round in 0..60 {
        let options = if round % 2 == 0 { &private } else { &shared };
        let engine = options.clone().rules(variants[0].clone()).open().unwrap();
        let (a, turns) = (engine.guard("a").unwrap(), AtomicUsize::new(0));
        let work = || {
            let turn = turns.fetch_add(1, SeqCst);
            let result = match turn % 16 {
                0 => engine.load_rules("default", &variants[turn / 16 % 2]),
                1 => engine.stats().map(drop),
                2 => engine.guard(&(turn % 5).to_string()).map(drop),
                _ => a.enter_with(&Call::new().key("k")).map(|permit| permit.succeed()),
            };
            let is_expected =
                matches!(result, Ok(()) | Err(Error::Rejected(_) | Error::Fault(Fault::Closed)));
            assert!(is_expected, "{result:?}");
        };
        under_load(work, || {
            eventually(|| turns.load(SeqCst) > round * 3);
            engine.close();
        });
        assert!(matches!(a.enter(), Err(Error::Fault(Fault::Closed))));
        assert_says(engine.guard("a"), "closed");
    }
    reload(&survivor, "[[bulkhead]]; resource='a'; max=2");
    let a = survivor.guard("a").unwrap();
    assert_eq!((a.stats().unwrap().in_flight, fill(&a, Call::new()).len()), (0, 2));
}
