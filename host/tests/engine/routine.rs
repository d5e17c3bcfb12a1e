//! A step with no selector takes a shortcut, which must decide as the general way does.

use resilience::{Call, Declined, Outcome};

use crate::support::*;

/// Everything that a caller sees of 4,000 seeded steps, and the counts at the end.
fn transcript(text: &str, seed: u64) -> Vec<String> {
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
            _ => match a.admit(&Call::new().origin("web").cost(1 + below(3) as u32)) {
                Ok(admission) => {
                    held.push(admission.permit);
                    seen.push(format!("wait {}", admission.wait_ns));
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
    seen.push(format!("{:?}", a.stats().unwrap().counts));
    seen
}

#[test]
fn a_rule_decides_alike_with_and_without_a_selector_that_every_call_meets() {
    let rules = [
        "[[limit]]; resource='a'; rate='20/s'; ORIGIN;",
        "[[limit]]; resource='a'; rate='20/s'; burst=5; ORIGIN;",
        "[[limit]]; resource='a'; rate='20/s'; max_wait='200ms'; ORIGIN;",
        "[[bulkhead]]; resource='a'; max=4; ORIGIN;",
        "[[bulkhead]]; resource='a'; max='auto'; ORIGIN;",
    ];
    for (seed, text) in (1..).zip(rules.into_iter().chain([&*rules[..4].concat()])) {
        let plain = transcript(&text.replace("ORIGIN", ""), seed);
        assert!(
            ["Refused", "wait"].iter().all(|word| plain.iter().any(|line| line.starts_with(word)))
        );
        assert!(plain == transcript(&text.replace("ORIGIN", "origin='web'"), seed), "{text}");
    }
}
