//! Cluster limits on one host, with the test as its agent and a manual clock.

use std::time::Duration;

use resilience::primitives::Renewal;
use resilience::primitives::engine::ClusterReport;
use resilience::{Call, ClusterMode, Engine, Error, Leases, ManualClock, Options, RuleSet};

const SECOND: Duration = Duration::from_secs(1);

fn limit(settings: &str) -> String {
    format!("[[limit]]\nresource = 'api'\ncluster = true\n{settings}\n")
}

struct Host {
    engine: Engine,
    leases: Leases,
}

impl Host {
    fn new(rules: &str) -> Self {
        let options = Options::new().rules(RuleSet::from_text(rules).unwrap());
        let engine = options.clock(ManualClock::new()).open().unwrap();
        Self { leases: engine.leases().unwrap(), engine }
    }

    fn report(&self) -> ClusterReport {
        self.leases.report(&self.leases.limits().unwrap()[0], self.engine.now_ns()).unwrap()
    }

    /// A lease of a tenth of a second.
    fn renew(&self, change: i64, hosts: u32) {
        let now_ns = self.engine.now_ns();
        let renewal =
            Renewal { change, until_ns: now_ns + 100_000_000, hosts, ..Renewal::default() };
        self.leases.renew(&self.leases.limits().unwrap()[0], renewal);
    }

    fn cut_off_from(&self, hosts: u32) {
        self.renew(0, hosts);
        self.leases.resize_local_limits().unwrap();
        self.engine.sleep(SECOND);
    }

    fn admits(&self, calls: usize) -> usize {
        let guard = self.engine.guard("api").unwrap();
        (0..calls).filter(|_| guard.allow()).count()
    }

    fn mode(&self) -> Option<ClusterMode> {
        self.engine.stats().unwrap().rules[0].cluster
    }
}

#[test]
fn calls_take_from_a_running_lease_and_from_the_local_limit_otherwise() {
    let host = Host::new(&limit("rate = '100/s'\nlocal_rate = '10/s'"));
    assert_eq!((host.mode(), host.admits(50)), (Some(ClusterMode::Local), 10));
    host.renew(30, 4);
    assert_eq!((host.mode(), host.admits(20)), (Some(ClusterMode::Leased), 20));
    host.renew(-4, 4);
    assert_eq!(host.admits(20), 6);
    let lease = host.report().lease;
    assert_eq!((lease.admitted, lease.refused, lease.smallest_refused), (26, 14, Some(1)));

    host.renew(50, 4);
    host.engine.sleep(SECOND);
    assert_eq!((host.mode(), host.admits(50)), (Some(ClusterMode::Local), 10));
    let lease = host.report().lease;
    assert_eq!((lease.held, lease.admitted, lease.smallest_refused), (0, 36, None));
    host.renew(1, 4);
    assert_eq!(host.admits(50), 1, "the stock of the lease that ended is void");
}

#[test]
fn refusals_count_as_demand_up_to_the_whole_limit_in_each_report_and_a_smaller_cost_is_noted() {
    for (settings, most) in [("'100/s'", 100), ("'10/100ms'", 100), ("'9/h'\nburst = 100", 100)] {
        let host = Host::new(&limit(&format!("rate = {settings}")));
        let guard = host.engine.guard("api").unwrap();
        host.renew(0, 4);
        for round in 1..=2 {
            assert!((0..500).all(|_| guard.allow_with(&Call::new().cost(5)).is_err()));
            assert!((0..500).all(|_| guard.allow_with(&Call::new().cost(2)).is_err()));
            let lease = host.report().lease;
            assert!((round * most..round * most * 11 / 10).contains(&lease.refused), "{lease:?}");
            assert_eq!(lease.smallest_refused, Some(2));
        }
        assert_eq!(guard.stats().unwrap().counts.get(resilience::Counter::RefusedLimit), 2000);
    }
}

#[test]
fn the_default_local_limit_is_a_share_and_never_zero() {
    for (settings, hosts, at_once, refill) in [
        ("rate = '100/s'", 4, 25, SECOND),
        ("rate = '100/s'", 3, 33, SECOND),
        ("rate = '2/s'", 8, 1, 4 * SECOND),
        ("rate = '100/s'\nburst = 40", 4, 10, SECOND * 2 / 5),
        ("rate = '1/s'\nburst = 1", 4, 1, 4 * SECOND),
    ] {
        let host = Host::new(&limit(settings));
        host.cut_off_from(hosts);
        assert_eq!(host.admits(200), at_once, "{settings}");
        host.engine.sleep(refill - Duration::from_millis(1));
        assert!(host.report().local_count > 0, "{settings}");
        host.engine.sleep(Duration::from_millis(1));
        assert_eq!(host.admits(200), at_once, "{settings}");
    }
}

#[test]
fn a_rate_of_zero_refuses_all_in_either_mode() {
    let host = Host::new(&limit("rate = '0/s'"));
    host.cut_off_from(4);
    assert_eq!(host.admits(5), 0);
    host.renew(5, 4);
    assert_eq!((host.admits(5), host.report().local_count), (0, 0));
}

#[test]
fn the_end_of_a_lease_gives_no_free_burst_and_no_debt() {
    for settings in ["rate = '100/min'", "rate = '100/min'\nburst = 100"] {
        for (spent, left) in [(10, 15), (90, 0)] {
            let host = Host::new(&limit(settings));
            host.cut_off_from(4);
            host.renew(100, 4);
            assert_eq!(host.admits(spent), spent);
            host.report();
            host.engine.sleep(SECOND);
            assert_eq!(host.admits(100), left, "{settings}");
            host.engine.sleep(60 * SECOND);
            assert_eq!(host.admits(100), 25, "{settings}");
        }
    }
}

#[test]
fn reloads_keep_the_stock_the_local_count_and_the_size_of_the_fleet() {
    for burst in ["", "burst = 100"] {
        let host = Host::new(&format!("[[limit]]\nresource = 'api'\nrate = '100/h'\n{burst}"));
        assert_eq!(host.admits(20), 20);
        host.engine.load_text(&limit(&format!("rate = '100/h'\n{burst}"))).unwrap();
        host.renew(7, 4);
        // Enough for the arena to reuse any word that it wrongly thinks is free.
        for rate in [120, 160, 140, 100] {
            let other = format!("[[limit]]\nresource = 'r{rate}'\nrate = '1/s'");
            host.engine.load_text(&limit(&format!("rate = '{rate}/h'\n{burst}\n{other}"))).unwrap();
        }
        assert_eq!(host.admits(50), 7);
        host.engine.sleep(SECOND);
        assert_eq!(host.admits(3), 3);
        host.engine
            .load_text(&format!("[[limit]]\nresource = 'api'\nrate = '100/h'\n{burst}"))
            .unwrap();
        assert_eq!((host.mode(), host.admits(200)), (None, 77));
        host.engine.load_text(&limit("name = 'new'\nrate = '100/h'")).unwrap();
        assert_eq!(host.admits(200), 25);
    }
}

#[test]
fn a_call_that_another_rule_refuses_costs_the_lease_nothing_and_the_reverse() {
    let other = "[[limit]]\nresource = 'api'\nrate = '3/h'\n";
    let own = limit("rate = '100/s'");
    for rules in [format!("{own}{other}"), format!("{other}{own}")] {
        let host = Host::new(&rules);
        host.renew(1, 1);
        assert_eq!(host.admits(10), 1);
        host.renew(10, 1);
        assert_eq!((host.admits(10), host.report().lease.held), (2, 8));
    }
}

#[test]
fn a_call_that_waits_for_want_of_stock_is_charged_and_noted_once() {
    let per_key = "[[limit]]\nresource = 'api'\nrate = '4/h'\nper = 'key'\n";
    let host = Host::new(&format!("{per_key}{}", limit("rate = '100/s'\nmax_wait = '1s'")));
    host.renew(0, 1);
    let guard = host.engine.guard("api").unwrap();
    let admitted = (0..9).filter(|_| guard.enter_with(&Call::new().key("ann")).is_ok()).count();
    let lease = host.report().lease;
    assert_eq!((admitted, lease.admitted, lease.refused), (4, 4, 4));
}

#[test]
fn selectors_and_shadows_apply_to_a_lease() {
    let host = Host::new(&format!(
        "[[bulkhead]]\nresource = 'api'\nmax = 9\n{}",
        limit("rate = '9/s'\norigin = 'batch'")
    ));
    host.renew(1, 1);
    let guard = host.engine.guard("api").unwrap();
    let batch = || guard.allow_with(&Call::new().origin("batch")).is_ok();
    assert_eq!((host.admits(5), batch(), batch(), host.admits(5)), (5, true, false, 5));

    let host = Host::new(&limit("rate = '9/s'\nshadow = true"));
    host.renew(2, 1);
    assert_eq!(host.admits(5), 5);
    assert_eq!(host.engine.stats().unwrap().rules[0].shadow_refusals, Some(3));
}

#[test]
fn a_limit_has_one_key_on_every_host_whatever_its_rate_and_neighbours() {
    let keys = |rules: &str| -> Vec<String> {
        Host::new(rules).leases.limits().unwrap().into_iter().map(|limit| limit.key).collect()
    };
    let batch = limit("rate = '1/s'\norigin = 'batch'");
    let many = keys(&format!("{batch}{}{}", limit("rate = '9/s'"), limit("rate = '99/min'")));
    assert_eq!(keys(&limit("rate = '5/s'")), many[1..2]);
    assert!(many[0] != many[1] && many[1] != many[2]);
}

#[test]
fn an_engine_has_one_agent_at_a_time_and_keeps_its_name() {
    let Host { engine, leases } = Host::new(&limit("rate = '9/s'"));
    assert!(matches!(engine.leases(), Err(Error::Conflict(_))));
    let id = leases.host_id();
    drop(leases);
    assert_eq!(engine.leases().unwrap().host_id(), id);
    assert_ne!(Host::new(&limit("rate = '9/s'")).leases.host_id(), id);
}

#[test]
fn a_private_engine_says_that_its_cluster_limit_is_alone_unless_it_has_an_agent() {
    const ROLE: &str = "RESILIENCE_TEST_ROLE";
    if let Ok(role) = std::env::var(ROLE) {
        let engine = Engine::new(RuleSet::from_text(&limit("rate = '9/s'")).unwrap()).unwrap();
        let _leases = (role == "agent").then(|| engine.leases().unwrap());
        engine.guard("api").unwrap().allow();
        return;
    }
    for (role, is_warned) in [("alone", true), ("agent", false)] {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        test.args(["--exact", std::thread::current().name().unwrap()]).env(ROLE, role);
        let output = test.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let log = String::from_utf8_lossy(&output.stderr);
        assert_eq!(log.contains("holds for this process alone"), is_warned, "{role}");
    }
}
