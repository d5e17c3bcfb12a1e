//! One limit for a fleet.

use resilience::Call;

use super::fleet::{Fleet, Log, Random, cluster_limit};

/// A window of one second holds in every span of this.
const WINDOW_SPAN_MS: u64 = 960;

fn fleet(hosts: usize, settings: &str) -> Fleet {
    Fleet::new(hosts, &cluster_limit(settings))
}

/// Ten seconds of demand on four hosts. Returns each host's admissions.
#[track_caller]
fn hold_window(limit: usize, floor: usize, per_second: [u64; 4]) -> [usize; 4] {
    let log = fleet(4, &format!("rate = '{limit}/s'")).offer(10_000, &per_second);
    assert!(log.most_in(WINDOW_SPAN_MS) <= limit, "{}", log.most_in(WINDOW_SPAN_MS));
    assert!((floor..=limit * 101 / 10).contains(&log.total()), "{}", log.total());
    [0, 1, 2, 3].map(|host| log.of(host))
}

#[test]
fn four_hosts_with_even_demand_share_the_limit_evenly() {
    let shares = hold_window(10_000, 95_000, [5_000; 4]);
    assert!(shares.iter().all(|share| *share >= 17_000), "{shares:?}");
}

#[test]
fn a_host_with_nine_tenths_of_the_demand_gets_most_of_the_limit() {
    let shares = hold_window(10_000, 95_000, [18_000, 667, 667, 666]);
    assert!(shares[0] >= 70_000 && shares.iter().all(|share| *share >= 3_000), "{shares:?}");
}

#[test]
fn many_hosts_with_a_token_a_report_and_random_calls_use_97_percent_of_the_limit() {
    let (mut fleet, mut log) = (fleet(25, "rate = '500/s'"), Log::default());
    fleet.run(22_000, |fleet| {
        let host = fleet.random.below(25) as usize;
        log.0.extend((fleet.admits(host, 1) == 1).then_some((fleet.now_ms, host)));
    });
    assert!(log.most_in(WINDOW_SPAN_MS) <= 500 && log.total() <= 22 * 500);
    // The first second's tokens all go in half of it, and take some periods to spread out.
    let settled = log.0.iter().filter(|(at_ms, _)| *at_ms >= 13_000).count();
    assert!((4850..=5000).contains(&settled), "{settled}");
}

#[test]
fn five_a_second_holds_and_starves_no_host() {
    let shares = hold_window(5, 35, [1_000, 100, 10, 2]);
    assert!(shares.iter().all(|share| *share >= 4), "{shares:?}");
}

#[test]
fn with_fewer_tokens_than_hosts_a_retry_gets_the_token_that_lay_unused_elsewhere() {
    for (hosts, settings) in
        [(3, "rate = '1/s'"), (5, "rate = '2/s'"), (3, "rate = '1/s'\nburst = 1")]
    {
        let mut fleet = fleet(hosts, settings);
        for call in 0..9 {
            let tries = (0..8).position(|_| (fleet.admits(call % hosts, 1), fleet.idle(50)).0 == 1);
            assert!(tries.is_some(), "{settings}: call {call}");
            fleet.idle(3000);
        }
    }
}

#[test]
fn with_fewer_tokens_than_hosts_max_wait_lets_rare_calls_pass_at_once() {
    let mut fleet = fleet(3, "rate = '1/s'\nmax_wait = '1s'");
    for call in 0..9 {
        assert!(fleet.hosts[call % 3].guard.enter().unwrap().wait().is_zero());
        fleet.idle(4000);
    }
}

#[test]
fn hosts_that_differ_on_the_rate_share_the_lowest_until_its_last_host_has_changed() {
    for kind in ["", "burst = 10"] {
        let rules = |rate| cluster_limit(&format!("rate = '{rate}/s'\n{kind}"));
        let mut fleet = Fleet::new(3, &rules(150));
        for rate in [120, 30, 150] {
            fleet.hosts[2].engine.load_text(&rules(rate)).unwrap();
            fleet.offer(2000, &[80; 3]);
            let log = fleet.offer(4000, &[80; 3]);
            let shares = [0, 1, 2].map(|host| log.of(host));
            assert!((rate * 36 / 10..=rate * 42 / 10).contains(&log.total()), "{rate}: {shares:?}");
            assert!(shares.iter().all(|share| *share >= rate), "{rate}: {shares:?}");
        }
    }
}

#[test]
fn a_token_bucket_holds_across_hosts() {
    let log = fleet(3, "rate = '1000/s'\nburst = 200").offer(4000, &[2000, 1000, 500]);
    for span_ms in [10, 300, 1000, 4000] {
        assert!(log.most_in(span_ms) as u64 <= 200 + 150 + span_ms);
    }
    assert!(log.total() >= 3800 && (0..3).all(|host| log.of(host) >= 700), "{}", log.total());
}

#[test]
fn demand_below_the_limit_is_admitted_wherever_it_falls_and_whatever_the_round_trip() {
    for (hosts, delay_ms) in [(2, 1), (2, 40), (30, 1)] {
        let mut fleet = fleet(hosts, "rate = '2000/s'");
        fleet.delay_ms = [delay_ms; 2];
        fleet.offer(1000, &[1200, 160]);
        let log = fleet.offer(4000, &[1200, 160]);
        assert_eq!([log.of(0), log.of(1)], [4800, 640], "{hosts} hosts at {delay_ms} ms");
    }
}

#[test]
fn a_burst_that_comes_every_second_is_admitted_from_the_second_on() {
    let mut fleet = fleet(4, "rate = '1000/s'");
    let mut burst = |_| (fleet.admits(0, 400), fleet.idle(1000)).0;
    let bursts: Vec<_> = (0..6).map(&mut burst).collect();
    assert_eq!(bursts[1..], [400; 5]);
}

#[test]
fn a_hundred_limits_are_reported_together_and_seldom_when_far_from_their_limit() {
    let limit = |at| format!("[[limit]]\nresource = 'r{at}'\nrate = '100/s'\ncluster = true\n");
    let mut fleet = Fleet::new(4, &(0..100).map(limit).collect::<String>());
    let guards: Vec<_> =
        (0..100).map(|at| fleet.hosts[0].engine.guard(&format!("r{at}")).unwrap()).collect();
    fleet.delay_ms = [1, 1];
    let mut refusals = |span_ms, every_ms, calls| {
        let (mut refused, runs) = (0, fleet.runs);
        fleet.run(span_ms, |fleet| {
            for _ in 0..if fleet.now_ms % every_ms == 0 { calls } else { 0 } {
                refused += guards.iter().filter(|guard| !guard.allow()).count();
            }
        });
        (refused, fleet.runs - runs)
    };
    let (refused, runs) = refusals(4000, 200, 1);
    assert!(refused == 0 && runs <= 4 * 100 * 4, "{refused} refused, in {runs} runs");
    refusals(500, 50, 3);
    assert_eq!(refusals(2500, 50, 3).0, 0);
}

#[test]
fn silence_and_restarts_lose_none_of_a_long_quota() {
    for settings in ["rate = '1000/day'", "rate = '1000/day'\nburst = 1000"] {
        let mut fleet = fleet(4, settings);
        let mut admitted = fleet.offer(1000, &[200]).total();
        for outage_ms in [1300, 1300, 30_000] {
            fleet.loss_percent = 100;
            fleet.idle(outage_ms);
            fleet.loss_percent = 0;
            fleet.idle(1500);
        }
        fleet.kill_agent(0);
        fleet.stop_agent(1);
        fleet.idle(20_000);
        [0, 1].into_iter().for_each(|host| fleet.start_agent(host));
        // A round trip that is longer than a first lease.
        fleet.delay_ms = [450, 450];
        fleet.idle(10_000);
        fleet.delay_ms = [0, 1];
        fleet.idle(1000);
        admitted += fleet.offer(4000, &[0, 0, 1000]).total();
        assert_eq!(admitted, 1000, "{settings}");
    }
}

#[test]
fn idle_hosts_that_die_take_two_percent_of_a_long_quota_with_them() {
    let mut fleet = fleet(5, "rate = '1000/day'");
    (1..5).for_each(|host| fleet.kill_agent(host));
    let admitted = fleet.offer(4000, &[1000]).total();
    assert!((980..1000).contains(&admitted), "{admitted}");
}

#[test]
fn hosts_that_are_new_or_cut_off_get_no_quota_of_their_own_once_the_fleet_has_spent_it() {
    for settings in ["rate = '1000/day'", "rate = '1000/day'\nburst = 1000"] {
        let mut fleet = fleet(4, settings);
        assert_eq!(fleet.offer(3000, &[1000]).total(), 1000);
        for _ in 0..4 {
            let host = fleet.add_host();
            assert_eq!(fleet.admits(host, 2000), 1, "{settings}");
            fleet.start_agent(host);
        }
        fleet.idle(1000);
        fleet.loss_percent = 100;
        assert_eq!(fleet.offer(5000, &[100; 8]).total(), 0, "{settings}");
    }
}

#[test]
fn hosts_that_are_cut_off_share_what_the_fleet_had_left() {
    let mut fleet = fleet(4, "rate = '1000/day'");
    assert_eq!(fleet.offer(6000, &[100]).total(), 600);
    fleet.idle(11_000);
    fleet.loss_percent = 100;
    fleet.idle(1000);
    let log = fleet.offer(1000, &[0, 1000, 1000, 1000]);
    assert!((1..4).all(|host| log.of(host) == 100), "{}", log.total());
}

#[test]
fn a_call_that_finds_no_stock_waits_for_a_turn_and_the_fleet_keeps_its_rate() {
    let mut fleet = fleet(2, "rate = '100/s'\nmax_wait = '2s'");
    let mut starts = Log::default();
    let mut enter = |fleet: &Fleet, host: usize| {
        let wait = fleet.hosts[host].guard.enter().map(|permit| permit.wait().as_millis() as u64);
        starts.0.extend(wait.as_ref().map(|wait_ms| (fleet.now_ms + wait_ms, host)));
        wait.is_ok()
    };
    assert!((0..80).all(|_| enter(&fleet, 0)));
    fleet.run(20_000, |fleet| _ = fleet.now_ms % 3 == 0 && enter(fleet, fleet.now_ms as usize % 2));
    assert!((2000..=2000 + 2 * 200).contains(&starts.total()), "{}", starts.total());
    assert!(starts.most_in(1000) <= 2 * 100 + 15, "{}", starts.most_in(1000));
}

#[test]
fn charges_reach_the_fleet_and_its_quota_shows_on_every_host() {
    for settings in ["rate = '1000/day'", "rate = '1000/day'\nburst = 1000"] {
        let mut fleet = fleet(2, settings);
        let (guard, call) = (fleet.hosts[0].guard.clone(), Call::new().cost(5));
        let remaining = |fleet: &mut Fleet| {
            fleet.idle(500);
            [0, 1].map(|host| fleet.hosts[host].guard.quota(&call).unwrap().unwrap().remaining)
        };
        let permit = guard.enter_with(&call).unwrap();
        permit.charge(&call, 700).unwrap();
        assert_eq!(remaining(&mut fleet), [300; 2], "{settings}");
        permit.charge(&call.cost(700), 100).unwrap();
        assert_eq!(remaining(&mut fleet), [900; 2], "{settings}");
    }
}

#[test]
fn a_costly_call_gets_its_tokens_from_the_other_hosts_and_a_refusal_says_when_to_retry() {
    let mut fleet = fleet(2, "rate = '100/h'");
    let call = |fleet: &Fleet, cost| {
        let refusal = fleet.hosts[0].guard.enter_with(&Call::new().cost(cost)).err()?;
        Some(refusal.rejected().unwrap().retry_after().map(|after| after.as_secs()))
    };
    assert_eq!(call(&fleet, 101), Some(None));
    let mut admitted = 0;
    fleet.run(1000, |fleet| admitted += u32::from(call(fleet, 100).is_none()));
    assert_eq!(admitted, 1);
    assert!(matches!(call(&fleet, 1), Some(Some(3590..3600))));
}

#[test]
fn hosts_hold_to_their_shares_while_they_are_cut_off_and_rejoin_afterwards() {
    let (mut fleet, mut all) = (fleet(4, "rate = '2000/s'"), Log::default());
    let mut measure = |fleet: &mut Fleet| {
        all.0.extend(fleet.offer(2400, &[1000; 4]).0);
        let log = fleet.offer(2000, &[1000; 4]);
        all.0.extend(&log.0);
        log
    };
    fleet.loss_percent = 100;
    let log = measure(&mut fleet);
    assert!((0..4).all(|host| (900..=1000).contains(&log.of(host))), "{}", log.total());
    fleet.loss_percent = 0;
    fleet.kill_agent(0);
    let log = measure(&mut fleet);
    assert!((900..=1000).contains(&log.of(0)) && log.total() - log.of(0) >= 3800);
    fleet.start_agent(0);
    let log = measure(&mut fleet);
    assert!(log.total() >= 3800 && log.most_in(WINDOW_SPAN_MS) <= 2000);
    assert!(all.most_in(WINDOW_SPAN_MS) <= 2 * 2000);
}

/// The local rate is zero, so every admission is a leased one.
#[test]
fn no_delay_loss_or_restart_takes_leased_calls_over_the_limit() {
    for seed in 0..4 {
        let mut fleet = fleet(3, "rate = '500/5s'\nlocal_rate = '0/s'");
        (fleet.random, fleet.loss_percent) = (Random(seed), 2);
        fleet.delay_ms = [0, [5, 30, 100, 400][seed as usize]];
        let mut log = Log::default();
        fleet.run(30_000, |fleet| {
            fleet.offer_now(&[150, 60, 10], &mut log);
            if fleet.random.below(3000) == 0 {
                let host = fleet.random.below(3) as usize;
                fleet.kill_agent(host);
                fleet.start_agent(host);
            }
        });
        assert!(log.most_in(5000) <= 500, "seed {seed}: {}", log.most_in(5000));
        assert!(log.total() >= 1800, "seed {seed}: {}", log.total());
    }
}

/// An agent of 0.1.0, whose host spends 10 tokens after each report if it has them.
pub fn report_as_released(fleet: &mut Fleet, (held, admitted): &mut (u64, u64)) {
    let key = format!("limit:1:{}", r#"window:["default",["api"],null,null]:0"#);
    let arguments = (
        ("01", "window", 1000, 86_400_000, 0),
        (fleet.now_ms, *held, *admitted, *admitted),
        (30, 1, 1, 0),
    );
    let script = include_str!("lease-0.1.0.lua");
    let answer = fleet.redis.run(script, &key, arguments, fleet.now_ms * 1_000_000);
    let allowed = redis::from_redis_value::<Vec<u64>>(answer).unwrap()[0];
    (*held, *admitted) = (allowed.saturating_sub(10), *admitted + allowed.min(10));
}

#[test]
fn agents_of_the_last_release_and_of_this_one_share_one_quota() {
    let (mut fleet, mut released, mut log) =
        (fleet(0, "rate = '1000/day'"), (0, 0), Log::default());
    report_as_released(&mut fleet, &mut released);
    for _ in 0..2 {
        let host = fleet.add_host();
        fleet.start_agent(host);
    }
    fleet.idle(100);
    fleet.run(4000, |fleet| {
        fleet.offer_now(&[200, 200], &mut log);
        if fleet.now_ms % 50 == 0 {
            report_as_released(fleet, &mut released);
        }
    });
    assert!(released.1 >= 200 && log.total() >= 200);
    assert_eq!(released.1 as usize + log.total(), 1000);
    // The last of them is upgraded, and what it spent still counts.
    assert_eq!(fleet.offer(12_000, &[10, 10]).total(), 0);
}

const DAILY: &str = "rate = '1000/day'\nlocal_rate = '0/day'";

#[test]
fn limits_with_no_name_start_in_the_order_that_the_last_release_uses() {
    let (mut fleet, mut released) = (Fleet::new(0, &alike(&[DAILY, "rate = '500/s'"])), (0, 0));
    (0..5).for_each(|_| report_as_released(&mut fleet, &mut released));
    let host = fleet.add_host();
    fleet.start_agent(host);
    let mut log = Log::default();
    fleet.run(8000, |fleet| {
        fleet.offer_now(&[200], &mut log);
        if fleet.now_ms % 500 == 0 {
            report_as_released(fleet, &mut released);
        }
    });
    assert!(released.1 >= 50 && log.total() >= 500);
    assert_eq!(released.1 as usize + log.total(), 1000);
}

fn alike(limits: &[&str]) -> String {
    limits.iter().map(|limit| cluster_limit(limit)).collect()
}

#[test]
fn a_new_fleet_with_alike_limits_holds_to_them_from_its_first_exchange() {
    let mut fleet = Fleet::new(0, &alike(&["rate = '100/s'", "rate = '10000/day'"]));
    for _ in 0..8 {
        let host = fleet.add_host();
        fleet.start_agent(host);
    }
    fleet.idle(20);
    let log = fleet.offer(WINDOW_SPAN_MS, &[200; 8]);
    assert_eq!(log.total(), 100);
}

#[test]
fn a_record_of_positions_is_renewed_once_a_minute() {
    let runs = |name| {
        let mut fleet = fleet(1, &format!("rate = '100/s'\n{name}"));
        let before = fleet.runs;
        fleet.idle(90_000);
        fleet.runs - before
    };
    assert!((0..=2).contains(&runs("").abs_diff(runs("name = 'api'"))));
}

#[test]
fn a_moved_limit_keeps_its_count_while_hosts_differ_and_when_the_server_loses_its_data() {
    let (mut fleet, after) = (fleet(2, DAILY), alike(&["rate = '500/s'", DAILY]));
    let mut admitted = fleet.offer(2000, &[100, 100]).total();
    fleet.hosts[0].engine.load_text(&after).unwrap();
    admitted += fleet.offer(1000, &[100, 100]).total();
    fleet.idle(1000);
    fleet.redis.lose_data();
    // This host is the first to ask, and has only the order of its file to go by.
    let late = fleet.add_host();
    fleet.hosts[late].engine.load_text(&after).unwrap();
    fleet.start_agent(late);
    fleet.idle(2000);
    let log = fleet.offer(8000, &[50, 50, 50]);
    assert!((0..3).all(|host| log.of(host) > 50));
    assert_eq!(admitted + log.total(), 1000);
}
