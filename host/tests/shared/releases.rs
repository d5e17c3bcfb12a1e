//! Whose rules apply, as releases, operators and watchers come and go.

use std::sync::atomic::Ordering::SeqCst;

use resilience::rules::Format;
use resilience::{Call, Capacities, Engine, Error, Force, RuleSet, Watcher};

use crate::process::*;
use crate::support::*;

/// Bulkheads, such as `a=1 b=2`, as rule text.
fn bulkheads(sizes: &str) -> String {
    let table = |(name, max)| format!("[[bulkhead]]\nresource='{name}'\nmax={max}\n");
    let text: String = sizes.split(' ').flat_map(|size| size.split_once('=')).map(table).collect();
    if text.is_empty() { "[]".into() } else { text }
}

/// The seats that calls really get, spelled in the same way.
fn seats(engine: &Engine) -> String {
    let size = |name| {
        let seats = fill(&engine.guard(name).unwrap(), Call::new()).len();
        (seats < 10).then(|| format!("{name}={seats}"))
    };
    ["a", "b", "c"].into_iter().filter_map(size).collect::<Vec<_>>().join(" ")
}

impl Place {
    fn release(&self, sizes: &str) -> Engine {
        self.options().rules(rules(&bulkheads(sizes))).open().unwrap()
    }

    /// Replaces a file in one step.
    fn save(&self, name: &str, sizes: &str) {
        std::fs::create_dir_all(self.at(name).parent().unwrap()).unwrap();
        std::fs::write(self.at("draft"), bulkheads(sizes)).unwrap();
        std::fs::rename(self.at("draft"), self.at(name)).unwrap();
    }

    fn with_files(&self, names: &[&str]) -> Engine {
        let files = RuleSet::from_files(names.iter().map(|name| self.at(name)), Format::Auto);
        self.options().rules(files.unwrap()).open().unwrap()
    }

    fn watch(&self, engine: &Engine, name: &str) -> Watcher {
        engine.watch(self.at(name), "default", Format::Auto, Result::unwrap).unwrap()
    }
}

#[test]
fn a_release_starts_with_its_rules_from_any_files() {
    let place = Place::new();
    place.save("1/web.toml", "a=1");
    place.save("2/hash-web.toml", "a=2");
    place.save("2/more.toml", "b=3");
    let old = place.with_files(&["1/web.toml"]);
    let held = old.guard("a").unwrap().enter().unwrap().into_owned();
    let new = place.with_files(&["2/hash-web.toml", "2/more.toml"]);
    assert_eq!(seats(&old), "a=1 b=3", "one of the two seats is held");
    drop((held, old));
    assert_eq!(seats(&new), "a=2 b=3");
}

#[test]
fn a_recycled_old_worker_reverts_nothing_and_a_rollback_waits_for_the_last_new_one() {
    let place = Place::new();
    let old = place.holding(|place| place.release("a=1 c=1"));
    let [first, last] = [(); 2].map(|()| place.holding(|place| place.release("a=2 b=2")));
    let caller = place.options().open().unwrap();
    assert_eq!(seats(&caller), "a=2 b=2 c=1");
    old.kill();
    eventually(|| seats(&caller) == "a=2 b=2");

    let _rolled_back = place.holding(|place| place.release("a=1 c=1"));
    first.kill();
    caller.rules(None).unwrap();
    assert_eq!(seats(&caller), "a=2 b=2 c=1");
    last.kill();
    eventually(|| seats(&caller) == "a=1 c=1");

    let fixed = place.release("a=3");
    assert_eq!(seats(&caller), "a=3 c=1");
    fixed.close();
    assert_eq!(seats(&caller), "a=1 c=1");
}

#[test]
fn programs_that_share_a_source_keep_their_rules_and_their_state() {
    let place = Place::new();
    let (_web, a) = place.open("[[limit]]; resource='a'; rate='3/h'; [system]; max_in_flight=5");
    assert!(a.allow());
    let (jobs, _) = place.open(
        "[[limit]]; resource='b'; rate='1/h'; [system]; max_rate='900/s';
         [[limit]]; resource='a'; rate='9/h'; per='key'",
    );
    assert_eq!((passes(&a, 9), passes(&jobs.guard("b").unwrap(), 9)), (2, 1));
    assert_eq!(fill(&jobs.guard("c").unwrap(), Call::new().inbound()).len(), 5);
    assert_eq!(jobs.stats().unwrap().rules.len(), 5);
}

#[test]
fn a_name_that_moves_to_another_kind_does_not_stop_a_release() {
    let place = Place::new();
    let _old = place.open("[[limit]]; name='x'; resource='a'; rate='0/s'");
    let (new, _) = place.open("[[bulkhead]]; name='x'; resource='a'; max=2");
    assert_eq!(seats(&new), "a=2");
}

#[test]
fn a_release_starts_even_if_its_rules_do_not_fit_beside_the_old_ones() {
    let place = Place::new();
    let open = |sizes| {
        let options = place.options().capacities(Capacities { rules: 2, ..SMALL });
        options.rules(rules(&bulkheads(sizes))).open().unwrap()
    };
    let _old = open("a=1 b=1");
    assert_eq!(seats(&open("a=2 c=2")), "a=2 c=2");
}

#[test]
fn a_load_lasts_until_a_changed_release_or_a_full_restart() {
    let place = Place::new();
    let operator = place.options().operator();
    let load = |sizes| reload(&operator.clone().open().unwrap(), &bulkheads(sizes));
    let worker = place.release("a=1");
    load("b=5");
    let recycled = place.release("a=1");
    drop(worker);
    assert_eq!(seats(&recycled), "b=5");
    recycled.load_rules("oncall", &rules(&bulkheads("c=4"))).unwrap();
    recycled.guard("shut").unwrap().force(Force::Open).unwrap();
    drop(recycled);

    let restarted = place.release("a=1");
    assert_eq!(seats(&restarted), "a=1 c=4");
    assert!(!restarted.guard("shut").unwrap().allow());
    load("b=6");
    let changed = place.release("a=2");
    assert_eq!(seats(&changed), "a=2 c=4");

    drop(restarted);
    load("b=7");
    let rolled_back = place.release("a=1");
    assert_eq!(seats(&rolled_back), "b=7 c=4");
    drop(changed);
    assert_eq!(seats(&rolled_back), "a=1 c=4");
}

/// Runs `serve` in a process that has a server's socket, for the workers that it forks.
#[cfg(unix)]
fn as_master(serve: impl FnOnce()) {
    let master = Child::fork(|| {
        // SAFETY: the call takes nothing. A session of its own keeps it from looking like a worker.
        unsafe { libc::setsid() };
        let _socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        serve();
    });
    master.succeeds();
}

#[cfg(unix)]
fn seats_now(place: &Place) -> String {
    let engine = place.options().operator().open().unwrap();
    engine.rules(None).unwrap();
    seats(&engine)
}

#[test]
#[cfg(unix)]
fn a_load_outlasts_a_servers_only_worker_but_not_its_master() {
    let place = Place::new();
    let worker = |sizes| Child::holding(|| place.release(sizes));
    for _restart in 0..2 {
        as_master(|| {
            let first = worker("a=1");
            assert_eq!(seats_now(&place), "a=1");
            reload(&place.options().operator().open().unwrap(), &bulkheads("b=5"));
            first.kill();
            assert_eq!(seats_now(&place), "b=5");
            Child::fork(|| drop(place.release("a=1"))).succeeds();
            let _third = worker("a=1");
            assert_eq!(seats_now(&place), "b=5");
        });
    }
}

#[test]
#[cfg(unix)]
fn a_master_stands_for_the_rules_of_its_latest_worker() {
    let place = Place::new();
    let worker = |sizes| Child::holding(|| place.release(sizes));
    let _old = worker("a=1");
    as_master(|| {
        worker("a=2 b=2").kill();
        assert_eq!(seats_now(&place), "a=2 b=2");
        worker("a=3").kill();
        assert_eq!(seats_now(&place), "a=3");
        worker("a=2 b=2").kill();
        assert_eq!(seats_now(&place), "a=2 b=2");
    });
    assert_eq!(seats_now(&place), "a=1");
}

#[test]
#[cfg(unix)]
fn a_child_that_outlives_its_parent_keeps_their_rules_in_force() {
    let (place, [stage]) = (Place::new(), board());
    let old = place.release("a=1");
    let parent = place.release("a=2");
    let child = Child::fork(|| {
        eventually(|| stage.load(SeqCst) == 1);
        assert_eq!(seats(&parent), "a=2");
    });
    parent.close();
    assert_eq!(seats(&old), "a=1");
    stage.store(1, SeqCst);
    child.succeeds();
}

#[test]
fn one_watcher_serves_every_process_that_has_the_file() {
    let place = Place::new();
    place.save("flow.toml", "a=1 b=1");
    place.save("more.toml", "");
    let open = || place.with_files(&["flow.toml", "more.toml"]);
    let (worker, first, second) = (open(), open(), open());
    let watchers = [place.watch(&first, "flow.toml"), place.watch(&second, "more.toml")];
    for (name, sizes, expected) in [
        ("flow.toml", "a=2", "a=2"),
        ("more.toml", "c=3", "a=2 c=3"),
        ("flow.toml", "a=1 b=1", "a=1 b=1 c=3"),
        ("more.toml", "", "a=1 b=1"),
    ] {
        reload(&worker, &bulkheads("a=9"));
        let recycled = open();
        let _also = place.watch(&recycled, "flow.toml");
        assert_eq!(seats(&worker), "a=9");
        place.save(name, sizes);
        eventually(|| seats(&worker) == expected);
    }
    place.save("flow.toml", "a=4");
    eventually(|| seats(&worker) == "a=4");
    drop((watchers, first, second));
    assert_eq!(seats(&worker), "a=4");
}

#[test]
fn files_that_are_watched_under_one_source_each_keep_their_rules() {
    let place = Place::new();
    for engine in [Engine::new(rules(&bulkheads("c=1"))).unwrap(), place.release("c=1")] {
        place.save("one.toml", "a=1");
        place.save("two.toml", "a=3 b=2");
        let _watchers = ["one.toml", "two.toml"].map(|name| place.watch(&engine, name));
        assert_eq!(seats(&engine), "a=1 b=2");
        place.save("one.toml", "c=5");
        eventually(|| seats(&engine) == "a=3 b=2 c=5");
        place.save("two.toml", "");
        eventually(|| seats(&engine) == "c=5");
    }
}

#[test]
fn a_watched_file_overrides_the_files_that_the_engine_opened_with() {
    let place = Place::new();
    place.save("defaults.toml", "a=1 b=1");
    place.save("local.toml", "a=2");
    let engine = Engine::open(place.at("defaults.toml")).unwrap();
    let _watcher = place.watch(&engine, "local.toml");
    assert_eq!(seats(&engine), "a=2 b=1");
}

#[test]
fn a_stopped_writer_keeps_out_neither_a_worker_nor_a_force() {
    let place = Place::new();
    let engine = place.release("a=1");
    let writer = place.spawn(|place| {
        let engine = place.release("a=1");
        let variants = [rules(&bulkheads("b=1")), rules(&bulkheads("b=2"))];
        for rules in variants.iter().cycle() {
            engine.load_rules("other", rules).unwrap();
        }
    });
    let impatient = || place.options().lock_timeout(ms(100));
    let operator = impatient().operator().open().unwrap();
    eventually(|| {
        writer.resume();
        let version = engine.version();
        eventually(|| engine.version() != version);
        writer.stop();
        matches!(operator.load_rules("third", &rules("[]")), Err(Error::Busy))
    });
    let worker = impatient().rules(rules(&bulkheads("a=1"))).open().unwrap();
    assert!(worker.guard("a").unwrap().allow());
    operator.guard("a").unwrap().force(Force::Open).unwrap();
    assert!(!worker.guard("a").unwrap().allow());
    assert_says(impatient().rules(rules(&bulkheads("a=2"))).open(), "stopped");
}

#[test]
fn a_process_that_is_stopped_while_it_attaches_keeps_nobody_out() {
    let place = Place::new();
    let [opened] = place.board();
    let _first = place.release("a=1");
    let opener = place.spawn(|place| {
        let [opened] = place.board();
        loop {
            drop(place.options().open().unwrap());
            opened.fetch_add(1, SeqCst);
        }
    });
    for _ in 0..40 {
        let before = opened.load(SeqCst);
        eventually(|| opened.load(SeqCst) != before);
        opener.stop();
        place.options().lock_timeout(ms(0)).rules(rules(&bulkheads("a=1"))).open().unwrap();
        opener.resume();
    }
}

#[test]
fn an_operator_gets_in_when_the_processes_are_all_taken() {
    // Another test's fork can inherit a lock that is being taken, and so use up a number.
    if role().is_none() {
        return drop(assert_passes(rerun("alone")));
    }
    let place = Place::new();
    let workers: Vec<_> = (0..SMALL.processes).map(|_| place.attach()).collect();
    place.options().operator().open().unwrap().guard("a").unwrap().force(Force::Open).unwrap();
    assert!(!workers[0].allow());
}
