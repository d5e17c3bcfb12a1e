//! Keeping each cluster limit's lease running.
//!
//! The agent looks at every lease each tick, and reports in one exchange on those that need it. A
//! limit with tokens to spare is reported seldom. Its lease runs on while the server answers for any
//! limit, up to the term that the server was told.

use std::sync::Arc;

use redis::Value;
use resilience::primitives::engine::{AgeMark, ClusterReport};
use resilience::primitives::limits::{MILLISECOND_NS, SECOND_NS};
use resilience::primitives::{Heard, REPORT_INTERVAL_NS, Renewal};
use resilience::{ClusterLimit, Engine, Error, Leases};

use super::Trouble;
use super::accounts::Accounts;
use super::ages::{EXCHANGE_NS, FleetWindow};
use super::demand::{Demand, FleetSize};
use super::exchange::{Answer, Party};
use crate::fleet::Request;
use crate::fleet::limits::{self, Ask, Counted, Grant, Report};
use crate::text::warn;

/// How long leases run from the last exchange, besides two round trips.
const LEASE_NS: u64 = 600 * MILLISECOND_NS;
/// The longest time between exchanges.
const HEARTBEAT_NS: u64 = 200 * MILLISECOND_NS;
/// Leases are not extended by less, which a busy host would do to each of them at every tick.
const LEAST_EXTENSION_NS: u64 = 120 * MILLISECOND_NS;
/// Each limit adds this to the time between the reports on a quiet one, up to a bound.
const QUIET_NS_PER_LIMIT: u64 = 20 * MILLISECOND_NS;
const MAX_QUIET_NS: u64 = 2 * SECOND_NS;
const RETRY_INTERVAL_NS: u64 = 250 * MILLISECOND_NS;
/// Looks that fall this close together share an exchange.
const BATCHING_NS: u64 = 5 * MILLISECOND_NS;

/// The server's last answer about a limit.
#[derive(Clone, Copy)]
struct Granted {
    renewal: Renewal,
    /// The lease may never run past this.
    term_ends_ns: u64,
    /// The tokens that the host was left with.
    allowed: u64,
    is_scarce: bool,
}

/// What the agent remembers of one limit.
#[derive(Default)]
struct Account {
    demand: Demand,
    fleet_size: FleetSize,
    look_at_ns: u64,
    /// Zero when there is something to say at the next look.
    report_by_ns: u64,
    granted: Option<Granted>,
    window: FleetWindow,
    is_failing: bool,
    trouble: Trouble,
}

impl Account {
    fn must_report(&self, report: &ClusterReport, ask: Ask, now_ns: u64) -> bool {
        let Some(granted) = self.granted else { return true };
        let lease = &report.lease;
        let is_short = granted.is_scarce || lease.held < ask.want;
        now_ns >= self.report_by_ns.min(granted.renewal.until_ns)
            || lease.smallest_refused.is_some()
            || lease.refunded != 0
            || is_short && self.demand.was_called_within(SECOND_NS, now_ns)
    }

    /// What the fleet had spent and what this host has admitted since, as far as they still count,
    /// and the ages of the first.
    fn recall(
        &self,
        limit: &ClusterLimit,
        report: &ClusterReport,
        now_ns: u64,
    ) -> (u64, u64, Vec<AgeMark>) {
        let Heard { asked_ns, admitted, fleet_spent, .. } = report.heard;
        if asked_ns == 0 {
            return (0, report.local_count, Vec::new());
        }
        let Counted { count, period, .. } = limits::counted(limit);
        let period_ns = period.as_nanos() as u64;
        let periods = now_ns.saturating_sub(asked_ns) as f64 / period_ns as f64;
        let (freed, ages) = match limit.burst {
            Some(_) => ((periods * count as f64) as u64, Vec::new()),
            None if periods < 1.0 => {
                (0, self.window.marks(fleet_spent, asked_ns, period_ns, now_ns))
            }
            None => (u64::MAX, Vec::new()),
        };
        let expired = ages.iter().find(|mark| mark.age_ns >= period_ns);
        let recalled = expired.map_or(fleet_spent.saturating_sub(freed), |mark| mark.younger);
        let allowed = self.granted.map_or(0, |granted| granted.allowed);
        let counted = report.local_count.saturating_add(allowed.saturating_sub(freed));
        (recalled, report.lease.admitted.saturating_sub(admitted).min(counted), ages)
    }
}

pub struct Leaser {
    engine: Engine,
    leases: Arc<Leases>,
    accounts: Accounts<Account>,
    /// Each host has ticks of its own, so that the server does not hear from all at once.
    phase_ns: u64,
    /// The place and the report of each limit in the exchange that is under way.
    sent: Vec<(usize, ClusterReport)>,
    sent_ns: u64,
    /// When the last exchange that the server answered began.
    heard_ns: u64,
    round_trip_ns: u64,
    must_resize: bool,
    trouble: Trouble,
}

impl Leaser {
    pub fn new(engine: Engine, leases: Arc<Leases>, seed: u64) -> Self {
        Self {
            engine,
            leases,
            accounts: Accounts::default(),
            phase_ns: seed % REPORT_INTERVAL_NS,
            sent: Vec::new(),
            sent_ns: 0,
            heard_ns: 0,
            round_trip_ns: 0,
            must_resize: false,
            trouble: Trouble::default(),
        }
    }

    fn follow_rules(&mut self) -> Result<(), Error> {
        let resized =
            std::mem::take(&mut self.must_resize).then(|| self.leases.resize_local_limits());
        self.accounts.follow_rules(&self.engine, &self.leases, |limit| !limit.is_keyed)?;
        match resized {
            // A report asks again for as long as it is needed.
            None | Some(Err(Error::Busy)) => Ok(()),
            Some(resized) => resized,
        }
    }

    fn lease_ns(&self) -> u64 {
        LEASE_NS + 2 * self.round_trip_ns
    }

    fn quiet_ns(&self) -> u64 {
        (self.accounts.all.len() as u64 * QUIET_NS_PER_LIMIT).clamp(HEARTBEAT_NS, MAX_QUIET_NS)
    }

    fn term_ns(&self) -> u64 {
        self.lease_ns() + self.quiet_ns()
    }

    /// The ages of the calls that a host has admitted while it was cut off. Those from its last stock
    /// may not be among them, so none is made older than the end of that lease.
    fn unheard_ages(&self, limit: &ClusterLimit, heard: Heard) -> Vec<AgeMark> {
        let most_ns = self.sent_ns.saturating_sub(heard.asked_ns + self.term_ns());
        let is_wanted = most_ns != 0 && limit.burst.is_none();
        let marks = is_wanted.then(|| self.leases.local_ages(limit, self.sent_ns)).flatten();
        let capped = |mark: AgeMark| AgeMark { age_ns: mark.age_ns.min(most_ns), ..mark };
        marks.into_iter().flatten().map(capped).collect()
    }

    fn request(&self, at: usize, report: &ClusterReport, ask: Option<Ask>) -> Request {
        let ((limit, account), lease) = (&self.accounts.all[at], &report.lease);
        let heard = Some(report.heard).filter(|it| it.was_bucket == limit.burst.is_some());
        let report = &ClusterReport { heard: heard.unwrap_or_default(), ..*report };
        let (recalled, unheard, recalled_ages) = account.recall(limit, report, self.sent_ns);
        let period_ns = limit.rate.period.as_nanos() as u64;
        let report = Report {
            host_id: self.leases.host_id(),
            sent_ns: self.sent_ns,
            term_ns: self.term_ns(),
            held: lease.held,
            admitted: lease.admitted,
            admitted_age_ns: self.sent_ns.saturating_sub(lease.spent_by_ns),
            unheard,
            unheard_ages: self.unheard_ages(limit, report.heard),
            heard_ns: report.heard.asked_ns,
            recalled,
            recalled_ages,
            refund: lease.refunded,
            refund_age_ns: self.sent_ns.saturating_sub(lease.refunded_from_ns),
            ask: ask.unwrap_or_default(),
            was_refused: lease.smallest_refused.is_some(),
            is_leaving: ask.is_none(),
            may_join: self.accounts.may_join(at),
            wants_window: limit.burst.is_none() && account.window.is_stale(period_ns, self.sent_ns),
        };
        limits::request(limit, &report)
    }

    /// The lease of the limit at `at`, and what to ask for, if it is to be reported.
    fn look(&mut self, at: usize, now_ns: u64) -> Option<(ClusterReport, Ask)> {
        let exchange_ns = REPORT_INTERVAL_NS.max(self.round_trip_ns);
        let (is_agreed, has_new_key) = (self.accounts.is_agreed(at), self.accounts.has_new_key(at));
        let (limit, account) = &mut self.accounts.all[at];
        if has_new_key {
            account.report_by_ns = 0;
        } else if account.look_at_ns > now_ns + BATCHING_NS {
            return None;
        }
        account.look_at_ns = next_tick_ns(now_ns, self.phase_ns);
        if !is_agreed {
            (account.report_by_ns, account.is_failing) = (0, true);
            return None;
        }
        let report = self.leases.report(limit, now_ns)?;
        self.must_resize |= report.hosts != 0 && report.hosts != report.planned_hosts;
        let ask = account.demand.observe(&report.lease, now_ns, exchange_ns);
        account.must_report(&report, ask, now_ns).then_some((report, ask))
    }

    fn apply(&mut self, at: usize, report: &ClusterReport, grant: Grant, term_ns: u64) {
        let (sent_ns, lease_ns, quiet_ns) = (self.sent_ns, self.lease_ns(), self.quiet_ns());
        let (limit, account) = &mut self.accounts.all[at];
        let Counted { count, period, capacity } = limits::counted(limit);
        let unspent_for_ns =
            u128::from(grant.unspent) * period.as_nanos() / u128::from(count.max(1));
        let renewal = Renewal {
            change: grant.allowed.wrapping_sub(report.lease.held).cast_signed(),
            asked_ns: sent_ns,
            admitted: report.lease.admitted,
            fleet_spent: grant.spent,
            is_bucket: limit.burst.is_some(),
            until_ns: sent_ns + lease_ns.min(term_ns),
            ready_ns: sent_ns.saturating_add(grant.ready_in_ns),
            hosts: account.fleet_size.settle(report.hosts, grant.hosts, sent_ns),
            exhausted_at: report.lease.admitted.wrapping_add(grant.unspent.min(capacity)),
            whole_ns: sent_ns.saturating_add(grant.whole_in_ns),
            unspent_for_ns: unspent_for_ns.try_into().unwrap_or(u64::MAX),
        };
        self.leases.renew(limit, renewal);
        match grant.window {
            Some(slices) => {
                account.window = FleetWindow::new(self.engine.now_ns(), slices, grant.refunds)
            }
            None => account.window.note(grant.refunds),
        }
        if let Some(report_in_ns) = grant.report_in_ns {
            account.look_at_ns = self.engine.now_ns() + report_in_ns;
        }
        // Tokens that were given up are free for others only once that is reported.
        let frees_tokens =
            renewal.change < 0 && (grant.is_scarce || grant.allowed < report.lease.held / 2);
        account.report_by_ns = if frees_tokens { 0 } else { sent_ns + quiet_ns };
        let granted = Granted {
            renewal: Renewal { change: 0, ..renewal },
            term_ends_ns: sent_ns + term_ns,
            allowed: grant.allowed,
            is_scarce: grant.is_scarce,
        };
        account.is_failing = false;
        if account.trouble.end() | account.granted.replace(granted).is_none() {
            warn(format_args!("leasing {:?} from the fleet's limit", limit.name));
        }
    }

    /// Lets the leases that were not reported run on, since the server is there.
    fn extend_leases(&mut self) {
        let (now_ns, until_ns) = (self.engine.now_ns(), self.heard_ns + self.lease_ns());
        for (limit, account) in &mut self.accounts.all {
            if let Some(Granted { renewal, term_ends_ns, .. }) = &mut account.granted
                && !account.is_failing
                && (now_ns..until_ns.min(*term_ends_ns)).contains(&renewal.until_ns)
                && renewal.until_ns + LEAST_EXTENSION_NS <= until_ns
            {
                renewal.until_ns = until_ns.min(*term_ends_ns);
                self.leases.renew(limit, *renewal);
            }
        }
    }
}

fn next_tick_ns(now_ns: u64, phase_ns: u64) -> u64 {
    let soonest_ns = now_ns + 2 * BATCHING_NS;
    soonest_ns + REPORT_INTERVAL_NS - (soonest_ns + phase_ns) % REPORT_INTERVAL_NS
}

impl Party for Leaser {
    fn requests(&mut self) -> Vec<Request> {
        match self.follow_rules() {
            Ok(()) => _ = self.trouble.end(),
            Err(error) => self.trouble.note(format!("cannot update the cluster limits: {error}")),
        }
        self.sent_ns = self.engine.now_ns();
        if self.sent_ns >= self.heard_ns + HEARTBEAT_NS {
            let accounts = self.accounts.all.iter_mut().map(|(_, account)| account);
            let soonest = accounts.filter(|it| !it.is_failing).min_by_key(|it| it.report_by_ns);
            soonest.into_iter().for_each(|account| account.report_by_ns = 0);
        }
        let mut requests = Vec::new();
        for at in 0..self.accounts.all.len() {
            if let Some((report, ask)) = self.look(at, self.sent_ns) {
                requests.push(self.request(at, &report, Some(ask)));
                self.sent.push((at, report));
            }
        }
        requests.extend(self.accounts.requests(self.sent_ns));
        requests
    }

    fn receive(&mut self, mut answers: Vec<Answer>) {
        if !self.accounts.receive(&self.engine, &mut answers) {
            return self.sent.clear();
        }
        let (now_ns, term_ns) = (self.engine.now_ns(), self.term_ns());
        if answers.iter().any(Result::is_ok) {
            // The estimate rises at once, and falls by an eighth with each exchange.
            let round_trip_ns = now_ns.saturating_sub(self.sent_ns).min(EXCHANGE_NS);
            self.round_trip_ns = round_trip_ns.max(self.round_trip_ns / 8 * 7);
            self.heard_ns = self.sent_ns;
        }
        for ((at, report), answer) in std::mem::take(&mut self.sent).into_iter().zip(answers) {
            if matches!(answer, Ok(Value::Nil)) {
                self.accounts.doubt(at);
                continue;
            }
            match answer.and_then(limits::grant) {
                Ok(grant) => self.apply(at, &report, grant, term_ns),
                Err(cause) => {
                    let (limit, account) = &mut self.accounts.all[at];
                    let name = &limit.name;
                    account.trouble.note(format!("{name:?} falls back on its local rate: {cause}"));
                    (account.look_at_ns, account.report_by_ns) = (now_ns + RETRY_INTERVAL_NS, 0);
                    (account.fleet_size, account.is_failing) = (FleetSize::default(), true);
                }
            }
        }
        self.extend_leases();
    }

    fn pause_ns(&self) -> u64 {
        if self.accounts.is_joining() {
            return 0;
        }
        let next_ns = self.accounts.all.iter().map(|(_, account)| account.look_at_ns).min();
        next_ns.map_or(REPORT_INTERVAL_NS, |next_ns| next_ns.saturating_sub(self.engine.now_ns()))
    }

    /// Ends every lease, and gives the stocks back.
    fn farewell(&mut self) -> Vec<Request> {
        self.sent_ns = self.engine.now_ns();
        let end = |(at, (limit, account)): (usize, &(ClusterLimit, Account))| {
            self.leases.renew(limit, Renewal { until_ns: 0, ..account.granted?.renewal });
            let report = self.leases.report(limit, self.sent_ns)?;
            self.accounts.is_agreed(at).then(|| self.request(at, &report, None))
        };
        self.accounts.all.iter().enumerate().filter_map(end).collect()
    }
}
