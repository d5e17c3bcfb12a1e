//! One state for several processes.

use std::sync::atomic::Ordering::SeqCst;

use resilience::{Call, Counter, Engine, Error, Fault, Options, Reason, RuleSet};

use crate::process::*;
use crate::support::*;

const FOUR_SEATS: &str = "[[bulkhead]]; resource='a'; max=4";

fn rule_file(place: &Place, name: &str, max: usize) -> RuleSet {
    let path = place.at(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, toml(&format!("[[bulkhead]]; resource='a'; max={max}"))).unwrap();
    RuleSet::from_file(path).unwrap()
}

#[test]
fn processes_that_start_at_once_share_one_limit() {
    for _ in 0..5 {
        let place = Place::new();
        let [_, admitted] = place.board();
        let worker = |place: &Place| {
            let [started, admitted] = place.board();
            started.fetch_add(1, SeqCst);
            eventually(|| started.load(SeqCst) == 8);
            let (_, a) = place.open("[[limit]]; resource='a'; rate='50/h'");
            admitted.fetch_add(passes(&a, 250) as u64, SeqCst);
        };
        let workers: Vec<_> = (0..8).map(|_| place.spawn(worker)).collect();
        workers.into_iter().for_each(Child::succeeds);
        let a = place.attach();
        assert_eq!((admitted.load(SeqCst), a.engine().version()), (50, 1));
        assert_eq!((count(&a, Counter::RefusedLimit), a.allow()), (1950, false));
    }
}

#[test]
fn one_workers_failures_open_the_breaker_for_all_and_one_probe_goes() {
    fn open_at(place: &Place, hours: u64) -> resilience::Guard {
        let text = "[[breaker]]; resource='a'; consecutive_errors=1; open_for='1h'";
        let clock = resilience::ManualClock::new();
        clock.set(ms(hours * 3_600_000));
        place.options().rules(rules(text)).clock(clock).open().unwrap().guard("a").unwrap()
    }
    let place = Place::new();
    let [probes] = place.board();
    place.spawn(|place| open_at(place, 0).enter().unwrap().fail()).succeeds();
    assert_eq!(refusal(&open_at(&place, 0)).0, Reason::Breaker);
    let probe = |place: &Place| {
        let [probes] = place.board();
        let permit = open_at(place, 1).enter().map(|permit| permit.into_owned());
        permit.inspect(|_| _ = probes.fetch_add(1, SeqCst))
    };
    let workers: Vec<_> = (0..4).map(|_| place.holding(probe)).collect();
    assert_eq!(probes.load(SeqCst), 1);
    // The clock stands still, so the probe comes back by recovery and not by expiry.
    drop(workers);
    let a = open_at(&place, 1);
    eventually(|| a.allow());
    assert_says(place.options().open(), "manual clock");
}

#[test]
fn a_reload_reaches_all_and_a_recycled_worker_does_not_undo_it() {
    const LOADED: &str =
        "[[bulkhead]]; resource='a'; max=5; [[limit]]; pattern='up/.*'; rate='1/h'";
    fn open(place: &Place, max: usize) -> resilience::Engine {
        place.options().rules(rule_file(place, "web.toml", max)).open().unwrap()
    }
    let place = Place::new();
    let a = open(&place, 2).guard("a").unwrap();
    place.spawn(|place| reload(place.attach().engine(), LOADED)).succeeds();
    place.spawn(|place| drop(open(place, 2))).succeeds();
    assert_eq!(fill(&a, Call::new()).len(), 5);
    assert_eq!(passes(&a.engine().guard("up/new").unwrap(), 9), 1);
    assert_eq!(a.engine().rules(None).unwrap(), rules(LOADED).rules());
    let _release = place.holding(|place| open(place, 3));
    assert_eq!(fill(&a, Call::new()).len(), 3);
    place.spawn(|place| reload(place.attach().engine(), "[]")).succeeds();
    assert_eq!(a.engine().rules(None).unwrap(), []);
}

#[test]
fn a_dead_owners_permits_come_back_once() {
    let place = Place::new();
    let (_, a) = place.open(FOUR_SEATS);
    let _own = a.enter().unwrap();
    let child = place.holding(|place| {
        let a = place.attach();
        [(); 3].map(|()| a.enter().unwrap().into_owned())
    });
    assert_eq!(refusal(&a).0, Reason::Bulkhead);
    child.kill();
    eventually(|| a.allow());
    assert_eq!((fill(&a, Call::new()).len(), count(&a, Counter::Recovered)), (3, 3));
    // `fill` has dropped its three, and one call is still in flight.
    let ends = [Counter::Succeeded, Counter::Cancelled, Counter::Recovered];
    assert_eq!((ends.map(|end| count(&a, end)), count(&a, Counter::Admitted)), ([1, 3, 3], 8));
}

#[test]
fn a_stopped_process_keeps_its_permits_and_stalls_no_call() {
    let place = Place::new();
    let ((engine, a), [is_seated]) = (place.open(FOUR_SEATS), place.board());
    let child = place.spawn(|place| {
        let ((engine, a), [is_seated]) = (place.open(FOUR_SEATS), place.board());
        let _held = [a.enter().unwrap(), a.enter().unwrap()];
        is_seated.store(1, SeqCst);
        let variants = [rules(&format!("{FOUR_SEATS}; message='full'")), rules(FOUR_SEATS)];
        for rules in variants.iter().cycle() {
            engine.load_rules("default", rules).unwrap();
        }
    });
    eventually(|| is_seated.load(SeqCst) != 0);
    let impatient = place.options().lock_timeout(ms(300)).open().unwrap();
    eventually(|| {
        child.resume();
        let version = engine.version();
        eventually(|| engine.version() != version);
        child.stop();
        matches!(impatient.load_rules("other", &rules("[]")), Err(Error::Busy))
    });
    // It is stopped with the writers' lock in hand.
    assert_eq!(fill(&place.attach(), Call::new()).len(), 2);
    assert_eq!((a.stats().unwrap().in_flight, engine.stats().unwrap().processes), (2, 3));
    child.kill();
    reload(&impatient, "[[bulkhead]]; resource='a'; max=6");
    eventually(|| fill(&a, Call::new()).len() == 6);
}

#[test]
fn recycling_workers_grows_nothing_and_counters_outlive_them() {
    let place = Place::new();
    let (engine, a) = place.open(FOUR_SEATS);
    let size = place.path().metadata().unwrap().len();
    for _ in 0..10 * SMALL.processes {
        place.spawn(|place| _ = place.open(FOUR_SEATS).1.enter().unwrap().into_id()).succeeds();
    }
    assert_eq!((count(&a, Counter::Admitted), count(&a, Counter::Recovered)), (160, 160));
    assert_eq!((engine.version(), engine.stats().unwrap().processes), (1, 1));
    assert_eq!(place.path().metadata().unwrap().len(), size);
}

#[test]
fn a_process_past_the_capacity_is_told_the_option() {
    // Another test's fork can inherit a lock that is being taken, and so use up a number.
    if role().is_none() {
        return drop(assert_passes(rerun("alone")));
    }
    let place = Place::new();
    let mut attached: Vec<_> = (0..SMALL.processes).map(|_| place.attach()).collect();
    assert_says(place.options().open(), "`processes`");
    #[cfg(unix)]
    Child::fork(|| assert_says(attached[0].enter(), "`processes`")).succeeds();
    attached.pop();
    assert!(place.attach().allow());
}

#[test]
fn a_reader_sees_everything_and_changes_nothing() {
    let place = Place::new();
    assert_says(place.options().attach_only().open(), "(os error 2)");
    assert!(place.open(FOUR_SEATS).1.allow());
    let before = std::fs::read(place.path()).unwrap();
    let reader = Options::new().shared(place.path()).read_only().open().unwrap();
    let a = reader.guard("a").unwrap();
    assert_eq!((count(&a, Counter::Succeeded), reader.events(0).count()), (1, 1));
    assert_eq!(reader.stats().unwrap().rules.len(), 1);
    assert!(matches!(a.enter(), Err(Error::Fault(Fault::ReadOnly))));
    assert_says(reader.load_text("[]"), "reading only");
    assert_says(reader.guard("new"), "reading only");
    assert!(std::fs::read(place.path()).unwrap() == before);
}

#[test]
fn a_likely_mistake_in_the_rules_is_logged_once_and_other_notes_are_not() {
    if role().is_none() {
        let output = assert_passes(rerun("typos"));
        let lines = Vec::from_iter(
            output.lines().filter(|line| line.starts_with("libresilience: <text>:")),
        );
        let wanted = ["did you mean `coreSize`", "did you mean `count`", "never applies"];
        assert_eq!(lines.len(), wanted.len(), "{output}");
        return assert!(
            lines.iter().zip(wanted).all(|(line, words)| line.contains(words)),
            "{output}"
        );
    }
    let engine = Engine::new(RuleSet::default()).unwrap();
    for text in [
        "server.port=1; hystrix.threadpool.a.coreSize=1; hystrix.threadpool.b.corSize=2",
        r#"[{"resource": "a", "count": 1, "cuont": 2, "zzz": 3}]"#,
        "[[retry]]; resource='a'; [[retry]]; resource='a'",
    ] {
        (0..2).for_each(|_| reload(&engine, text));
    }
}

#[test]
fn a_proxy_of_the_servers_own_is_logged_once_if_it_is_not_trusted() {
    if role().is_none() {
        let output = assert_passes(rerun("behind a proxy"));
        let warnings = Vec::from_iter(output.lines().filter(|line| line.contains("a proxy at")));
        return assert!(matches!(warnings[..], [line] if line.contains("10.0.0.5,")), "{output}");
    }
    for (trusted, peer, forwarded) in [
        ("", "10.0.0.1:80", ""),
        ("", "198.51.100.2:80", "192.0.2.7"),
        ("", "10.0.0.3:0", "10.0.0.3"),
        ("10.0.0.4", "10.0.0.4:80", "unknown"),
        ("10.9.9.9", "[::ffff:10.0.0.5]:80", "192.0.2.7"),
        ("", "10.0.0.6:80", "192.0.2.7"),
    ] {
        let proxies = resilience::http::TrustedProxies::parse(trusted).unwrap();
        let key = proxies.client_key(peer.as_bytes(), forwarded.as_bytes()).unwrap();
        assert!(peer.contains(str::from_utf8(key.as_bytes()).unwrap()));
    }
}

#[test]
fn a_rule_for_an_entrance_is_logged_once_if_it_has_seen_only_calls_with_none() {
    if role().is_none() {
        let output = assert_passes(rerun("no entrance"));
        let warnings = Vec::from_iter(output.lines().filter(|line| line.contains("no entrance;")));
        return assert!(
            matches!(warnings[..], [line] if line.contains("\"limit:lost\"")),
            "{output}"
        );
    }
    for (resource, entrances) in [
        ("lost", ["", ""]),
        ("works", ["export", ""]),
        ("other", ["x", "x"]),
        ("startup", ["export"; 2]),
    ] {
        let limit = format!("[[limit]]; resource='{resource}'; rate='999/h'; entrance='export'");
        let engine = Engine::new(rules(&limit)).unwrap();
        let (guard, route) = (engine.guard(resource).unwrap(), engine.guard("export").unwrap());
        assert_eq!(passes(&guard, 20), 20);
        let _request = route.enter_with(&Call::new().inbound()).unwrap();
        entrances
            .into_iter()
            .for_each(|name| _ = passes_with(&guard, Call::new().entrance(name), 99));
    }
}

#[test]
fn a_rule_that_calls_keep_skipping_for_want_of_a_key_is_logged_once_and_counted() {
    if role().is_none() {
        let output = assert_passes(rerun("keyless"));
        let warnings = output.matches("calls keep skipping the rule \"by user\"");
        return assert_eq!(warnings.count(), 1, "{output}");
    }
    let limit = rules("[[limit]]; resource='a'; name='by user'; rate='1/h'; per='key'");
    let place = Place::new();
    let engine = place.options().rules(limit).open().unwrap();
    assert_eq!(passes(&engine.guard("a").unwrap(), 50), 50);
    let stats = engine.stats().unwrap();
    assert_eq!(stats.rules[0].calls_without_key, 50);
    assert!(stats.to_prometheus().contains("rule=\"by user\"} 50\n"));
}

#[test]
fn a_retry_after_that_one_process_gets_holds_back_the_others() {
    let (place, text) = (Place::new(), "[[throttle]]; resource='a'");
    let (_, a) = place.open(text);
    place.spawn(|place| place.attach().enter().unwrap().push_back(Some(ms(600_000)))).succeeds();
    assert_eq!((passes(&a, 50), refusal(&a).0), (0, Reason::Throttle));
}

#[test]
fn the_size_that_one_process_finds_holds_for_the_others() {
    let (place, text) = (Place::new(), "[[bulkhead]]; resource='a'; max='auto'");
    let (_, a) = place.open(text);
    let time_out_a_window = |place: &Place| {
        let a = place.attach();
        (0..8).for_each(|_| _ = a.enter().unwrap().end(resilience::Outcome::Timeout));
    };
    place.spawn(time_out_a_window).succeeds();
    assert_eq!((fill(&a, Call::new()).len(), a.stats().unwrap().auto_max()), (1, Some(1)));
}

#[test]
fn closing_gives_seats_back_while_guards_remain_and_reading_then_fails() {
    let place = Place::new();
    let ((closed, a), other) = (place.open(FOUR_SEATS), place.attach());
    let _held = fill(&a, Call::new());
    closed.close();
    eventually(|| fill(&other, Call::new()).len() == 4);
    assert_says(a.stats(), "closed");
    assert_says(a.quota(&Call::new()), "closed");
    assert_says(closed.stats(), "closed");
}
