//! The real engine, on a manual clock.

use std::time::Duration;

use resilience::{
    Call, Declined, Guard, ManualClock, Options, Outcome, PermitId, Priority, RuleSet,
};

use crate::server::Limiter;

pub const AUTO: &str = "[[bulkhead]]\nresource = 'api'\nmax = 'auto'";

pub struct Ours {
    clock: ManualClock,
    guard: Guard,
    answer: Option<u64>,
}

impl Ours {
    /// Calls go to the resource "api", and are inbound.
    pub fn new(rules: &str) -> Self {
        let (rules, clock) = (RuleSet::from_text(rules).expect("valid rules"), ManualClock::new());
        let engine = Options::new().rules(rules).clock(clock.clone()).open();
        Self {
            clock,
            guard: engine.and_then(|engine| engine.guard("api")).expect("an engine"),
            answer: None,
        }
    }
}

impl Limiter for Ours {
    fn ask(&mut self, now_ns: u64, priority: usize) {
        self.clock.set(Duration::from_nanos(now_ns));
        self.answer =
            match self.guard.admit(&Call::new().inbound().priority(Priority::ALL[priority])) {
                Ok(admission) => Some(admission.permit.0),
                Err(Declined::Refused(_)) => None,
                Err(Declined::Fault(fault)) => panic!("{fault}"),
            };
    }

    fn answer(&mut self) -> Option<u64> {
        self.answer
    }

    fn done(&mut self, now_ns: u64, token: u64, is_in_time: bool) {
        self.clock.set(Duration::from_nanos(now_ns));
        let outcome = if is_in_time { Outcome::Success } else { Outcome::Timeout };
        let ended = self.guard.exit_owned(PermitId(token), outcome);
        ended.expect("an open engine").expect("a live permit");
    }
}
