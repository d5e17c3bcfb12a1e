//! Engines that a child inherits.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use resilience::{Call, Engine, ExitError, Outcome};

use crate::process::*;
use crate::support::*;

const RULES: &str = "[[bulkhead]]; resource='a'; max=1;
    [[bulkhead]]; resource='busy'; max=50; [[limit]]; resource='busy'; rate='100/s'; burst=1";

/// Forks 100 times while threads call and reload.
fn fork_under_load(engine: &Engine, in_child: impl Fn() + Sync) {
    let (busy, is_over) = (engine.guard("busy").unwrap(), AtomicBool::new(false));
    let extras = [rules("[[access]]; resource='b'; deny=['x']"), rules("[]")];
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for extra in extras.iter().cycle().take_while(|_| !is_over.load(SeqCst)) {
                    passes(&busy, 200);
                    engine.load_rules("extra", extra).unwrap();
                    std::thread::sleep(ms(1) / 10);
                }
            });
        }
        let forks = scope.spawn(|| (0..100).for_each(|_| Child::fork(&in_child).succeeds())).join();
        is_over.store(true, SeqCst);
        forks.unwrap();
    });
}

#[test]
fn a_child_is_a_new_owner_of_a_shared_engine() {
    let place = Place::new();
    let (engine, a) = place.open(RULES);
    let paced = engine.guard("paced").unwrap();
    engine.load_rules("paced", &rules("[[limit]]; resource='paced'; rate='1/ms'")).unwrap();
    let held = a.enter().unwrap().into_id();
    fork_under_load(&engine, || {
        assert!(!a.allow());
        assert_eq!(a.exit(held, Outcome::Success), Ok(Err(ExitError::Foreign)));
        (0..2).for_each(|_| eventually(|| paced.allow()));
        engine.close();
    });
    assert_eq!((a.stats().unwrap().in_flight, a.allow()), (1, false));
    assert_eq!(a.exit(held, Outcome::Success), Ok(Ok(Outcome::Success)));
}

#[test]
fn a_private_engine_works_in_a_child_and_stays_private() {
    let (engine, _) = sized(RULES, SMALL);
    let a = engine.guard("a").unwrap();
    let held = a.enter().unwrap();
    fork_under_load(&engine, || {
        // The parent's call will never end here, so its seat comes back.
        eventually(|| a.allow());
        reload(&engine, "[[bulkhead]]; pattern='.*'; max=3");
        assert_eq!(fill(&engine.guard("new").unwrap(), Call::new()).len(), 3);
    });
    assert!(!a.allow());
    held.succeed();
    assert_eq!(fill(&a, Call::new()).len(), 1);
}

#[test]
fn a_child_does_not_keep_its_dead_parents_permits_alive() {
    let (place, [has_child, is_over]) = (Place::new(), board());
    let (_, a) = place.open(RULES);
    let parent = Child::holding(|| {
        let permit = place.attach().enter().unwrap().into_owned();
        let orphan = Child::fork(|| {
            end_with_parent(false);
            has_child.store(1, SeqCst);
            let began = std::time::Instant::now();
            while is_over.load(SeqCst) == 0 && began.elapsed() < 2 * LONG_WAIT {
                std::thread::sleep(ms(1));
            }
        });
        (permit, orphan)
    });
    eventually(|| has_child.load(SeqCst) != 0);
    assert!(!a.allow());
    parent.kill();
    eventually(|| a.allow());
    is_over.store(1, SeqCst);
}

/// As when a program becomes a daemon in the middle of a call.
#[test]
fn an_orphan_cannot_end_its_own_call_with_its_parents_short_permit() {
    let (place, [has_child, is_orphaned, calls_ended, is_over]) = (Place::new(), board());
    let _first = place.open("[]");
    let parent = Child::holding(|| {
        let a = place.attach();
        let inherited = a.enter().unwrap().into_id().short();
        let orphan = Child::fork(|| {
            end_with_parent(false);
            has_child.store(1, SeqCst);
            eventually(|| is_orphaned.load(SeqCst) != 0);
            // Reading takes back the parent's record, and these calls then hold every record.
            assert_eq!(a.stats().unwrap().in_flight, 0);
            let own = fill(&a, Call::new());
            _ = a.exit_owned(a.lengthen(inherited), Outcome::Success);
            calls_ended.store(own.len() as u64 - a.stats().unwrap().in_flight, SeqCst);
            is_over.store(1, SeqCst);
        });
        (a, orphan)
    });
    eventually(|| has_child.load(SeqCst) != 0);
    parent.kill();
    is_orphaned.store(1, SeqCst);
    eventually(|| is_over.load(SeqCst) != 0);
    assert_eq!(calls_ended.load(SeqCst), 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_child_has_pools_and_jitter_of_its_own() {
    isolated(|| {
        let (engine, [pause_ns]) =
            (Engine::new(rules("[[retry]]; resource='a'")).unwrap(), board());
        let a = engine.guard("a").unwrap();
        let pooled = || a.call().run_pooled(|_| Ok(std::process::id()));
        let check = |ran_in: Result<u32, resilience::CallError<()>>| {
            assert_eq!(ran_in.unwrap(), std::process::id())
        };
        check(pooled());
        let draw = |_| {
            let child = Child::fork(|| {
                check(pooled());
                pause_ns.store(a.retry(1, None, None).unwrap().as_nanos() as u64, SeqCst);
            });
            child.succeeds();
            pause_ns.load(SeqCst)
        };
        assert!((0..4).map(draw).collect::<std::collections::HashSet<_>>().len() > 2);
    });
}

#[test]
fn a_child_keeps_watching_from_its_first_call_until_it_drops_the_watcher() {
    // Alone, since a fork must not come while another test is starting a thread.
    if role().is_none() {
        return drop(assert_passes(rerun("alone")));
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.toml");
    let write = |max: usize| {
        std::fs::write(&path, toml(&format!("[[bulkhead]]; resource='a'; max={max}"))).unwrap();
    };
    write(1);
    let ((engine, _), (sender, reports)) = (sized("[]", SMALL), std::sync::mpsc::channel());
    let report = move |result: Result<(), _>| _ = sender.send(result.is_ok());
    let watcher = engine.watch(&path, "default", resilience::rules::Format::Auto, report);
    let (held, a) = (std::sync::Mutex::new((watcher.ok(), reports)), engine.guard("a").unwrap());
    let follows = |max| {
        write(max);
        eventually(|| fill(&a, Call::new()).len() == max);
    };
    let child = Child::fork(|| {
        follows(2);
        assert_eq!(held.lock().unwrap().1.recv_timeout(LONG_WAIT), Ok(true));
        Child::fork(|| follows(3)).succeeds();
        follows(4);
        held.lock().unwrap().0 = None;
        write(5);
        std::thread::sleep(ms(600));
        assert_eq!(fill(&a, Call::new()).len(), 4);
    });
    child.succeeds();
    follows(6);
}
