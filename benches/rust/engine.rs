//! Calls through the engine, and its slow paths.

use resilience::primitives::Rate;
use resilience::{Counter, Engine, Guard, Options, Outcome, RuleSet, now_ns, remove_segment};

use crate::table::Table;
use crate::{EVERYDAY, HUGE, SEATS, fails, peers, scatter};

const STACK: &str = "governor + failsafe + semaphore";

/// A limit, a bulkhead and a breaker. With a burst the limit is governor's algorithm.
fn three_rules(resource: &str, rate: Rate, has_burst: bool) -> String {
    let burst = if has_burst { format!("burst = {}", rate.count) } else { String::new() };
    format!(
        "[[limit]]\nresource = '{resource}'\nrate = '{}/s'\n{burst}\n\
         [[bulkhead]]\nresource = '{resource}'\nmax = {SEATS}\n\
         [[breaker]]\nresource = '{resource}'\nerror_ratio = 0.5\n",
        rate.count
    )
}

fn guard(options: Options, rules: &str) -> Guard {
    options.rules(RuleSet::from_text(rules).unwrap()).open().unwrap().guard("0").unwrap()
}

#[inline(always)]
fn call(guard: &Guard, fails: bool) -> bool {
    guard
        .enter()
        .map(|permit| permit.end(if fails { Outcome::Failure } else { Outcome::Success }))
        .is_ok()
}

fn assert_all_admitted(guard: &Guard) {
    assert_eq!(guard.stats().unwrap().counts.refused(), 0, "refusals would flatter the timing");
}

pub fn guarded_call(table: &mut Table, threads: u64) {
    let floor = table.time("two clock reads", threads, |_| (now_ns(), now_ns()));
    let (private, stack) =
        (guard(Options::new(), &three_rules("0", HUGE, true)), peers::Stack::new(HUGE, SEATS));
    let ours = table.time("guarded call", threads, |_| call(&private, false));
    let peer = (STACK, table.time("stack", threads, |_| assert!(stack.call(false))));
    table.compare("guarded call", ours, peer, Some(2.5), floor);

    let failing =
        table.time("guarded call, 10% fail", threads, |number| call(&private, fails(number)));
    let failing_peer =
        table.time("stack, 10% fail", threads, |number| assert!(stack.call(fails(number))));
    table.compare("guarded call, 10% fail", failing, (STACK, failing_peer), Some(2.5), floor);
    if threads > 1 {
        let (ours, peer) = (
            table.tail(threads, |_| call(&private, false)),
            table.tail(threads, |_| stack.call(false)),
        );
        table.compare("guarded call, p99.9", ours, (STACK, peer), Some(1.0), None);
    }
    assert_all_admitted(&private);
    if threads > 2 {
        return;
    }

    let windowed = guard(Options::new(), &three_rules("0", HUGE, false));
    let with_window = table.time("guarded call, window", threads, |_| call(&windowed, false));
    table.compare("guarded call, window limit", with_window, peer, Some(2.5), floor);
    let sentinel = peers::sentinel(SEATS);
    let peer = table.time("sentinel-core", threads, |_| assert!(sentinel()));
    table.compare(
        "guarded call, window limit",
        with_window,
        ("sentinel-core", peer),
        Some(30.0),
        floor,
    );

    let (limited, stack) = (
        guard(Options::new(), &three_rules("0", EVERYDAY, true)),
        peers::Stack::new(EVERYDAY, SEATS),
    );
    let refused = table.time("guarded call, 1,000/s", threads, |_| call(&limited, false));
    let peer = table.time("stack, 1,000/s", threads, |_| stack.call(false));
    table.compare("guarded call, 1,000/s, nearly all refused", refused, (STACK, peer), None, None);

    let (tripped, stack) = (
        guard(
            Options::new(),
            &three_rules("0", HUGE, true).replace("= 0.5", "= 0.5\nopen_for = '1h'"),
        ),
        peers::Stack::new(HUGE, SEATS),
    );
    while call(&tripped, true) {}
    while stack.call(true) {}
    let refused = table.time("guarded call, open", threads, |_| assert!(!call(&tripped, false)));
    let peer = table.time("stack, open", threads, |_| assert!(!stack.call(false)));
    table.compare("guarded call, breaker open", refused, (STACK, peer), None, None);

    let segment = || Options::new().shared(format!("bench-{}", std::process::id()));
    let shared = guard(segment(), &three_rules("0", HUGE, true));
    let in_segment = table.time("guarded call, shared", threads, |_| call(&shared, false));
    table.compare(
        "guarded call, shared",
        in_segment,
        ("ours, private", ours),
        Some(1.0 / 1.2),
        floor,
    );
    [&windowed, &shared].into_iter().for_each(assert_all_admitted);
    drop(shared);
    remove_segment(segment()).unwrap();
}

fn rules_for(resources: u64) -> String {
    (0..resources).map(|resource| three_rules(&resource.to_string(), HUGE, true)).collect()
}

pub fn many_resources(table: &mut Table) {
    let [few, many] = [4, 3334].map(|resources| guard(Options::new(), &rules_for(resources)));
    let ours = table.time("10,002 rules", 1, |_| call(&many, false));
    let peer = table.time("12 rules", 1, |_| call(&few, false));
    table.compare(
        "guarded call, 10,000 rules loaded",
        ours,
        ("ours, 12 rules", peer),
        Some(1.0 / 1.2),
        None,
    );

    const RESOURCES: u64 = 10_000;
    let engine = Engine::new(RuleSet::from_text(&rules_for(RESOURCES)).unwrap()).unwrap();
    let guards: Vec<_> =
        (0..RESOURCES).map(|resource| engine.guard(&resource.to_string()).unwrap()).collect();
    let stacks: Vec<_> = (0..RESOURCES).map(|_| peers::Stack::new(HUGE, SEATS)).collect();
    for threads in [1, 2] {
        let ours = table.time("10,000 resources", threads, |number| {
            call(&guards[scatter(number, RESOURCES) as usize], false)
        });
        let peer = table.time("stack, 10,000 resources", threads, |number| {
            stacks[scatter(number, RESOURCES) as usize].call(false)
        });
        table.compare(
            "guarded call, 10,000 resources at random",
            ours,
            (STACK, peer),
            Some(2.5),
            None,
        );
    }
}

pub fn slow_paths(table: &mut Table) {
    fn alone<T>(table: &mut Table, case: &str, call: impl Fn(u64) -> T + Sync) {
        let ours = table.time(case, 1, call);
        table.compare(case, ours, ("", None), None, None);
    }
    let small = rules_for(1);
    alone(table, "open an engine with 3 rules", |_| guard(Options::new(), &small));

    let texts = [rules_for(3334), rules_for(3334).replace("0.5", "0.6")];
    let engine = guard(Options::new(), &texts[0]).engine().clone();
    alone(table, "reload 10,000 rules", |_| {
        engine.load_text(&texts[engine.version() as usize % 2]).unwrap()
    });

    let bulkhead = guard(Options::new(), "[[bulkhead]]\nresource = '0'\nmax = 10000");
    let held: Vec<_> = (0..9999).map(|_| bulkhead.enter().unwrap()).collect();
    alone(table, "bulkhead of 10,000 with one seat free", |_| assert!(call(&bulkhead, false)));
    drop(held);
    assert_eq!(bulkhead.stats().unwrap().counts.get(Counter::Cancelled), 9999);

    let gateway = guard(Options::new(), "[[breaker]]\npattern = 'upstream-.*'\nerror_ratio = 0.5")
        .engine()
        .clone();
    let next = std::sync::atomic::AtomicU64::new(0);
    let name = || format!("upstream-{}", next.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
    alone(table, "guard and call a new pattern resource", |_| {
        call(&gateway.guard(&name()).unwrap(), false)
    });
}
