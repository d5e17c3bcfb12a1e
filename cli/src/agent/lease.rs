//! Keeping each cluster limit's lease running.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use resilience::primitives::limits::{MILLISECOND_NS, SECOND_NS};
use resilience::primitives::{REPORT_INTERVAL_NS, Renewal};
use resilience::{ClusterLimit, Engine, Error, Leases};

use super::Trouble;
use super::demand::{Demand, FleetSize};
use crate::fleet::Server;
use crate::fleet::limits::{self, Ask};
use crate::text::warn;

/// From the sending of a report. The script writes a host's stock off only later than this.
const LEASE_NS: u64 = 600 * MILLISECOND_NS;
/// Between the reports on a limit that has had no call for a second.
const IDLE_INTERVAL_NS: u64 = 200 * MILLISECOND_NS;
const RETRY_INTERVAL_NS: u64 = 250 * MILLISECOND_NS;

/// What the agent remembers of one limit.
#[derive(Default)]
struct Account {
    demand: Demand,
    fleet_size: FleetSize,
    /// When to look at the lease next. An idle one is looked at more often than it is reported.
    look_at_ns: u64,
    report_by_ns: u64,
    is_announced: bool,
    trouble: Trouble,
}

struct Leaser<'a> {
    engine: &'a Engine,
    leases: &'a Leases,
    server: Server,
    /// The version of the rules that the accounts are for.
    version: Option<u64>,
    must_resize: bool,
    trouble: Trouble,
}

fn later(now_ns: u64, wait: Duration) -> u64 {
    now_ns.saturating_add(wait.as_nanos().try_into().unwrap_or(u64::MAX))
}

impl Leaser<'_> {
    fn follow_rules(&mut self, accounts: &mut Vec<(ClusterLimit, Account)>) -> Result<(), Error> {
        let version = Some(self.engine.version());
        if self.version != version {
            let limits = self.leases.limits()?;
            let mut kept: HashMap<_, _> =
                accounts.drain(..).map(|(limit, account)| (limit.key, account)).collect();
            accounts.extend(limits.into_iter().map(|limit| {
                let account = kept.remove(&limit.key).unwrap_or_default();
                (limit, account)
            }));
            self.version = version;
        }
        if std::mem::take(&mut self.must_resize) {
            // A report asks again for as long as it is needed.
            match self.leases.resize_local_limits() {
                Err(Error::Busy) => {}
                resized => resized?,
            }
        }
        Ok(())
    }

    fn tend(&mut self, limit: &ClusterLimit, account: &mut Account) -> anyhow::Result<()> {
        let now_ns = self.engine.now_ns();
        account.look_at_ns = now_ns + REPORT_INTERVAL_NS;
        let Some(report) = self.leases.report(limit, now_ns) else { return Ok(()) };
        self.must_resize |= report.hosts != 0 && report.hosts != report.planned_hosts;
        let ask = account.demand.observe(&report.lease, now_ns);
        if now_ns < account.report_by_ns && !account.demand.was_called_within(SECOND_NS, now_ns) {
            return Ok(());
        }
        let sender = (self.leases.host_id(), now_ns);
        let grant = limits::ask(&mut self.server, sender, limit, &report, ask)?;
        let answered_ns = self.engine.now_ns();
        let renewal = Renewal {
            change: grant.allowed.wrapping_sub(report.lease.held).cast_signed(),
            until_ns: now_ns + LEASE_NS,
            ready_ns: later(now_ns, grant.ready_in),
            hosts: account.fleet_size.settle(report.hosts, grant.hosts, now_ns),
        };
        self.leases.renew(limit, renewal);
        account.look_at_ns = later(answered_ns, grant.report_in);
        // Tokens that were given up are free for others only once that is reported.
        account.report_by_ns = if renewal.change < 0 { 0 } else { now_ns + IDLE_INTERVAL_NS };
        if account.trouble.end() | !std::mem::replace(&mut account.is_announced, true) {
            warn(format_args!("leasing {:?} from the fleet's limit", limit.name));
        }
        Ok(())
    }

    fn tend_all(&mut self, accounts: &mut [(ClusterLimit, Account)]) {
        let mut outage = None;
        for (limit, account) in accounts {
            if account.look_at_ns > self.engine.now_ns() {
                continue;
            }
            // Without a connection, each further limit would wait out the same timeout.
            let tended = outage
                .clone()
                .map_or_else(|| self.tend(limit, account).map_err(|error| error.to_string()), Err);
            if let Err(cause) = tended {
                let name = &limit.name;
                account.trouble.note(format!("{name:?} falls back on its local rate: {cause}"));
                account.look_at_ns = self.engine.now_ns() + RETRY_INTERVAL_NS;
                account.fleet_size = FleetSize::default();
                outage = Some(cause).filter(|_| !self.server.is_connected());
            }
        }
    }

    /// Ends every lease, and then gives the stocks back for as long as the server answers.
    fn leave(&mut self, accounts: &[(ClusterLimit, Account)]) {
        for (limit, _) in accounts {
            if let Some(report) = self.leases.report(limit, self.engine.now_ns()) {
                self.leases.renew(limit, Renewal { hosts: report.hosts, ..Renewal::default() });
            }
        }
        let ask = Ask { want: 0, lot: 1, is_leaving: true };
        for (limit, _) in accounts {
            let now_ns = self.engine.now_ns();
            if self.server.is_connected()
                && let Some(report) = self.leases.report(limit, now_ns)
            {
                // After an error the server writes the stock off by itself.
                _ = limits::ask(
                    &mut self.server,
                    (self.leases.host_id(), now_ns),
                    limit,
                    &report,
                    ask,
                );
            }
        }
    }
}

/// Runs until the sender of `stopped` is dropped.
pub fn run(engine: &Engine, leases: &Leases, server: Server, stopped: &Receiver<()>) {
    let trouble = Trouble::default();
    let mut leaser = Leaser { engine, leases, server, version: None, must_resize: false, trouble };
    let (mut accounts, mut wait_ns) = (Vec::new(), 0);
    while stopped.recv_timeout(Duration::from_nanos(wait_ns)) == Err(RecvTimeoutError::Timeout) {
        match leaser.follow_rules(&mut accounts) {
            Ok(()) => _ = leaser.trouble.end(),
            Err(error) => leaser.trouble.note(format!("cannot update the cluster limits: {error}")),
        }
        leaser.tend_all(&mut accounts);
        let now_ns = engine.now_ns();
        let waits = accounts.iter().map(|(_, account)| account.look_at_ns.saturating_sub(now_ns));
        wait_ns = waits.min().unwrap_or(REPORT_INTERVAL_NS);
    }
    leaser.leave(&accounts);
}
