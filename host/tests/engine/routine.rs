//! A step's routine must decide as its kind's `check` and `take` do.

use resilience::{Call, Counts, Declined, Outcome};

use crate::support::*;

/// Everything that a caller sees of 4,000 seeded steps, and the counts at the end.
fn transcript(text: &str, seed: u64) -> (Vec<String>, Counts) {
    let (_, a, clock) = manual(text);
    let (mut state, mut held, mut seen) = (seed, Vec::new(), Vec::new());
    let mut below = |bound: u64| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % bound
    };
    for _ in 0..4000 {
        match below(8) {
            0 => clock.advance(ms(below(300))),
            1..4 if !held.is_empty() => {
                let outcome =
                    [Outcome::Success, Outcome::Failure, Outcome::Neutral][below(3) as usize];
                let permit = held.swap_remove(below(held.len() as u64) as usize);
                seen.push(format!("{:?}", a.exit(permit, outcome)));
            }
            _ => match a.admit(&Call {
                direction: resilience::Direction::from_bits(below(4)),
                ..Call::new()
                    .entrance("door")
                    .origin(if below(20) == 0 { "bot" } else { "web" })
                    .key(["ann", "bob", "a key that takes two blocks"][below(3) as usize])
                    .cost(1 + below(3) as u32)
            }) {
                Ok(admission) => {
                    held.push(admission.permit);
                    seen.push(format!("wait {} {}", admission.wait_ns, admission.timeout_ns));
                }
                Err(Declined::Refused(refusal)) => {
                    seen.push(format!(
                        "Refused {:?} {:?}",
                        refusal.reason,
                        refusal.retry_after_ns()
                    ));
                }
                Err(Declined::Fault(fault)) => panic!("{fault}"),
            },
        }
    }
    (seen, a.stats().unwrap().counts)
}

/// A selector that every call meets changes no verdict, and keeps a step off every shortcut.
fn assert_alike(text: &str, seed: u64, reasons: &[&str]) {
    let plain = transcript(&text.replace("SELECTOR", ""), seed);
    for word in reasons.iter().map(|reason| format!("Refused {reason}")).chain(["wait".into()]) {
        assert!(plain.0.iter().any(|line| line.starts_with(&word)), "no {word} under {text}");
    }
    assert!(plain == transcript(&text.replace("SELECTOR", "entrance='door'"), seed), "{text}");
}

const LIMITS: [&str; 4] = [
    "[[limit]]; resource='a'; rate='20/s'; SELECTOR;",
    "[[limit]]; resource='a'; rate='20/s'; burst=5; SELECTOR;",
    "[[limit]]; resource='a'; rate='21/s'; burst=6; SELECTOR;",
    "[[limit]]; resource='a'; rate='20/s'; max_wait='200ms'; SELECTOR;",
];
const KEYED_LIMITS: [&str; 3] = [
    "[[limit]]; resource='a'; rate='9/s'; per='key'; SELECTOR;",
    "[[limit]]; resource='a'; rate='9/s'; burst=4; per='key'; SELECTOR;",
    "[[limit]]; resource='a'; rate='9/s'; max_wait='150ms'; per='key'; SELECTOR;",
];
const BULKHEAD: &str = "[[bulkhead]]; resource='a'; max=4; SELECTOR;";

#[test]
fn a_rule_decides_alike_with_and_without_a_selector() {
    for (seed, text) in (1..).zip(LIMITS.into_iter().chain(KEYED_LIMITS)) {
        assert_alike(text, seed, &["Limit"]);
    }
    assert_alike(BULKHEAD, 1, &["Bulkhead"]);
    assert_alike(&BULKHEAD.replace('4', "'auto'; at_most=9"), 2, &["Bulkhead"]);
    assert_alike(&(LIMITS.concat() + BULKHEAD), 3, &["Limit", "Bulkhead"]);
}

#[test]
fn steps_after_the_routine_ones_decide_alike() {
    let breakers = "[[breaker]]; resource='a'; error_ratio=0.6; min_calls=5; open_for='300ms';
        [[breaker]]; resource='a'; consecutive_errors=3; open_for='500ms';";
    let shadow = "[[bulkhead]]; resource='a'; max=2; shadow=true;";
    assert_alike(&format!("{}{BULKHEAD}{breakers}", LIMITS[1]), 1, &["Breaker", "Limit"]);
    assert_alike(&format!("{}{BULKHEAD}{shadow}", LIMITS[0]), 2, &["Bulkhead", "Limit"]);
    assert_alike(&format!("{}{}{}", KEYED_LIMITS[0], LIMITS[0], LIMITS[1]), 3, &["Limit"]);
}

#[test]
fn a_plan_with_every_place_filled_decides_alike() {
    let access = "[[access]]; resource='a'; deny=['bot'];";
    let others = "[[timeout]]; resource='a'; after='900ms';
        [[breaker]]; resource='a'; error_ratio=0.6; min_calls=5; open_for='300ms';
        [[retry]]; resource='a'; [system]; max_in_flight=2;";
    for (seed, (limit, keyed)) in (1..).zip(LIMITS.into_iter().zip(KEYED_LIMITS.iter().cycle())) {
        let reasons = ["Access", "System", "Breaker", "Bulkhead", "Limit"];
        assert_alike(&format!("{access}{limit}{keyed}{BULKHEAD}{others}"), seed, &reasons);
        // This plan reads no names, so its calls of cost 1 are plain.
        assert_alike(&format!("{limit}{BULKHEAD}{others}"), seed, &reasons[1..]);
    }
}
