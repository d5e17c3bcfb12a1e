//! Calls through the engine as services make them, and its slow paths.

use std::mem::{forget, replace};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use resilience::primitives::Rate;
use resilience::{Call, Engine, Guard, Options, Outcome, Permit, RuleSet, remove_segment};

use crate::stack::{STACK, Semaphore, Stack};
use crate::table::{Contender, Table, calling, threaded};
use crate::{EVERYDAY, HUGE, SEATS, fails, scatter};

const IN_FLIGHT: usize = 100;
const NAMES: u64 = 3000;

/// A limit, a bulkhead and a breaker. With a burst the limit is governor's algorithm.
fn three_rules(resource: &str, rate: Rate) -> String {
    format!(
        "[[limit]]\nresource = '{resource}'\nrate = '{0}/s'\nburst = {0}\n\
         [[bulkhead]]\nresource = '{resource}'\nmax = {SEATS}\n\
         [[breaker]]\nresource = '{resource}'\nerror_ratio = 0.5\n",
        rate.count
    )
}

fn guard(options: Options, rules: &str) -> Guard {
    options.rules(RuleSet::from_text(rules).unwrap()).open().unwrap().guard("0").unwrap()
}

fn outcome(number: u64) -> Outcome {
    if fails(number) { Outcome::Failure } else { Outcome::Success }
}

fn next_place<'a, T, const N: usize>(ring: &'a mut [T; N], at: &mut usize) -> &'a mut T {
    *at = if *at >= N - 1 { 0 } else { *at + 1 };
    &mut ring[*at]
}

/// Permits that succeed when a thread stops. Dropped ones would be failures, and open the breaker.
struct Held<'a, const N: usize>([Option<Permit<&'a Guard>>; N]);

impl<const N: usize> Drop for Held<'_, N> {
    fn drop(&mut self) {
        self.0.iter_mut().filter_map(Option::take).for_each(Permit::succeed);
    }
}

/// Each thread keeps `N` calls in flight: it ends its oldest, and begins one.
fn ours<'a, const N: usize>(
    guard: &'a Guard,
    call: impl Fn(u64) -> Call<'a> + Copy + Sync + 'a,
) -> Contender<'a> {
    threaded(move || {
        let (mut permits, mut oldest) = (Held([const { None }; N]), 0);
        move |number| {
            let place = next_place(&mut { &mut permits }.0, &mut oldest);
            place.take().map(|permit| permit.end(outcome(number)));
            // The place is empty, which the compiler cannot tell.
            forget(replace(place, guard.enter_with(&call(number)).map_err(drop).ok()));
        }
    })
}

/// Calls that are still in flight when a thread stops, whose seats the next sample needs.
struct Began<'a, const N: usize>(&'a Stack, [Option<u64>; N]);

impl<const N: usize> Drop for Began<'_, N> {
    fn drop(&mut self) {
        self.1.iter().flatten().for_each(|began| self.0.exit(*began, false));
    }
}

fn theirs<'a, const N: usize>(
    stack: &'a Stack,
    name: impl Fn(u64) -> &'a String + Copy + Sync + 'a,
) -> Contender<'a> {
    threaded(move || {
        let (mut calls, mut oldest) = (Began(stack, [None; N]), 0);
        move |number| {
            let place = next_place(&mut { &mut calls }.1, &mut oldest);
            place.take().inspect(|began| stack.exit(*began, fails(number)));
            *place = stack.enter(name(number));
        }
    })
}

pub fn guarded_calls(table: &mut Table, threads: u64) {
    let names: Vec<String> = (0..NAMES).map(|number| format!("customer-{number:06}")).collect();
    let (name, no_name) = (|number| &names[scatter(number, NAMES) as usize], |_| &names[0]);
    let (rules, plain) = (three_rules("0", HUGE), |_| Call::new());
    let with = |more: &str| guard(Options::new(), &format!("{rules}{more}"));
    let mut row = |case, guard: &Guard, ours: Contender<'_>, peer: Contender<'_>| {
        table.compare((case, threads), ours, (STACK, peer), 2.0, 2);
        assert_eq!(guard.stats().unwrap().counts.refused(), 0, "refusals would flatter the timing");
    };

    let (three, stack) = (with(""), Stack::new(HUGE));
    row(
        "limit, bulkhead, breaker; one call in flight",
        &three,
        ours::<1>(&three, plain),
        theirs::<1>(&stack, no_name),
    );
    row(
        "the same, 100 calls in flight",
        &three,
        ours::<IN_FLIGHT>(&three, plain),
        theirs::<IN_FLIGHT>(&stack, no_name),
    );
    if threads > 2 {
        return;
    }
    let segment = || Options::new().shared(format!("bench-{}", std::process::id()));
    let shared = guard(segment(), &rules);
    row(
        "in a shared engine",
        &shared,
        ours::<IN_FLIGHT>(&shared, plain),
        theirs::<IN_FLIGHT>(&stack, no_name),
    );
    shared.engine().close();
    remove_segment(segment()).unwrap();

    let keyed = with(&format!(
        "[[limit]]\nresource = '0'\nrate = '{0}/s'\nburst = {0}\nper = 'key'",
        HUGE.count
    ));
    let (by_key, stack) =
        (|number| Call::new().key(name(number).as_str()), Stack::new(HUGE).with_keys());
    row(
        "plus a keyed limit on 3,000 text keys",
        &keyed,
        ours::<IN_FLIGHT>(&keyed, by_key),
        theirs::<IN_FLIGHT>(&stack, name),
    );

    let (retried, mut stack) = (with("[[retry]]\nresource = '0'"), Stack::new(HUGE));
    stack.retry_budget = Some(Default::default());
    row(
        "plus a retry budget",
        &retried,
        ours::<IN_FLIGHT>(&retried, plain),
        theirs::<IN_FLIGHT>(&stack, no_name),
    );

    let denied: Vec<String> = (0..100).map(|number| format!("crawler-{number}")).collect();
    let (listed, mut stack) =
        (with(&format!("[[access]]\nresource = '0'\ndeny = {denied:?}")), Stack::new(HUGE));
    stack.denied = Some(denied.into_iter().collect());
    let by_origin = |number| Call::new().origin(name(number));
    row(
        "plus a deny list of 100",
        &listed,
        ours::<IN_FLIGHT>(&listed, by_origin),
        theirs::<IN_FLIGHT>(&stack, name),
    );

    let (inbound, mut stack) =
        (with(&format!("[system]\nmax_in_flight = {SEATS}")), Stack::new(HUGE));
    stack.system = Some(Semaphore::new());
    row(
        "plus a system rule",
        &inbound,
        ours::<IN_FLIGHT>(&inbound, |_| Call::new().inbound()),
        theirs::<IN_FLIGHT>(&stack, no_name),
    );

    let (limited, stack) =
        (guard(Options::new(), &three_rules("0", EVERYDAY)), Stack::new(EVERYDAY));
    let peer = (STACK, theirs::<1>(&stack, no_name));
    table.compare(
        ("nearly all refused by the limit", threads),
        ours::<1>(&limited, plain),
        peer,
        2.0,
        1,
    );
    // The stack's refusal is a plain "no" too. `enter` makes an error that can name the rule.
    let (case, peer) =
        ("the same, with a plain answer and no error", (STACK, theirs::<1>(&stack, no_name)));
    table.compare((case, threads), calling(|_| limited.allow()), peer, 2.0, 1);
}

fn rules_for(resources: u64) -> String {
    (0..resources).map(|resource| three_rules(&resource.to_string(), HUGE)).collect()
}

pub fn many_resources(table: &mut Table, threads: u64) {
    const RESOURCES: u64 = 10_000;
    let case = "10,000 resources at random";
    if !table.wants(case, threads) {
        return;
    }
    let engine = Engine::new(RuleSet::from_text(&rules_for(RESOURCES)).unwrap()).unwrap();
    let guards: Vec<_> =
        (0..RESOURCES).map(|resource| engine.guard(&resource.to_string()).unwrap()).collect();
    let (stacks, name): (Vec<_>, _) =
        ((0..RESOURCES).map(|_| Stack::new(HUGE)).collect(), String::new());
    let ours =
        calling(|number| guards[scatter(number, RESOURCES) as usize].enter().unwrap().succeed());
    let peer = calling(|number| {
        let stack = &stacks[scatter(number, RESOURCES) as usize];
        stack.exit(stack.enter(&name).unwrap(), false);
    });
    table.compare((case, threads), ours, (STACK, peer), 2.0, 2);
}

pub fn slow_paths(table: &mut Table) {
    let small = rules_for(1);
    table.alone("open an engine with 3 rules", calling(|_| guard(Options::new(), &small)));

    if table.wants("reload 10,000 rules", 1) {
        let texts = [rules_for(3334), rules_for(3334).replace("0.5", "0.6")];
        let engine = guard(Options::new(), &texts[0]).engine().clone();
        let reload = |_| engine.load_text(&texts[engine.version() as usize % 2]).unwrap();
        table.alone("reload 10,000 rules", calling(reload));
    }

    let gateway = guard(Options::new(), "[[breaker]]\npattern = 'upstream-.*'\nerror_ratio = 0.5");
    let next = AtomicU64::new(0);
    let call = |_| {
        gateway.engine().guard(&format!("upstream-{}", next.fetch_add(1, Relaxed))).unwrap().allow()
    };
    table.alone("guard and call a new pattern resource", calling(call));

    let full = guard(Options::new(), "[]");
    let held = Vec::from_iter(std::iter::from_fn(|| full.enter().ok()));
    table.alone("refuse a resource at its ceiling of permits", calling(|_| full.allow()));
    drop(held);
}
