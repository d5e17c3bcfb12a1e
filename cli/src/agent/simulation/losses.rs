//! A server that comes back empty, from an older snapshot, or as a replica that lagged.

use resilience::Call;

use super::fleet::{Fleet, Log, cluster_limit};
use super::keys::{admits, ann, remaining};
use super::leases::report_as_released;
use super::server::Saved;

const KINDS: [&str; 2] = ["rate = '1000/day'", "rate = '1000/day'\nburst = 1000"];

/// What the server has now, or nothing.
fn save(fleet: &mut Fleet, is_empty: bool) -> Saved {
    if is_empty { Saved::default() } else { fleet.redis.save() }
}

fn add_running_host(fleet: &mut Fleet) -> usize {
    let host = fleet.add_host();
    fleet.start_agent(host);
    fleet.idle(100);
    host
}

#[test]
fn a_limit_gives_exactly_its_quota_through_a_failover_or_an_outage_whoever_came_or_left() {
    for settings in KINDS {
        for (is_empty, outage_ms) in [(true, 0), (false, 0), (false, 3000)] {
            let mut fleet = Fleet::new(2, &cluster_limit(settings));
            let mut admitted = fleet.offer(500, &[100; 2]).total();
            let saved = save(&mut fleet, is_empty);
            let [leaves, _stays] = [(); 2].map(|()| add_running_host(&mut fleet));
            admitted += fleet.offer(500, &[100; 4]).total();
            fleet.stop_agent(leaves);
            admitted += fleet.offer(300, &[100, 200, 0, 100]).total();
            fleet.loss_percent = 100;
            admitted += fleet.offer(outage_ms, &[10, 10, 0, 10]).total();
            fleet.loss_percent = 0;
            fleet.redis.go_back_to(&saved);
            admitted += fleet.offer(4000, &[200, 200, 0, 200]).total();
            assert_eq!(admitted, 1000, "{settings}, {is_empty}, {outage_ms}");
        }
    }
}

/// Redis is away for `outage_ms`, and comes back with what it had `lost_ms` before, or with nothing.
fn go_through_outage(rates: &[u64], outage_ms: u64, lost_ms: Option<u64>) -> [Log; 2] {
    let mut fleet = Fleet::new(3, &cluster_limit("rate = '300/10s'"));
    let mut whole = fleet.offer(14_000 - lost_ms.unwrap_or(0), rates);
    let saved = save(&mut fleet, lost_ms.is_none());
    whole.0.extend(fleet.offer(lost_ms.unwrap_or(0), rates).0);
    fleet.loss_percent = 100;
    whole.0.extend(fleet.offer(outage_ms, rates).0);
    fleet.loss_percent = 0;
    fleet.redis.go_back_to(&saved);
    let after = fleet.offer(12_000, rates);
    whole.0.extend(&after.0);
    [whole, after]
}

#[test]
fn a_fleet_at_seven_tenths_of_a_window_refuses_next_to_nothing_after_an_outage() {
    for (outage_ms, lost_ms) in
        [(0, None), (4000, None), (12_000, None), (8000, Some(0)), (3000, Some(5000))]
    {
        let [_, after] = go_through_outage(&[7; 3], outage_ms, lost_ms);
        assert!(after.total() >= 250, "{} of 252: {outage_ms}, {lost_ms:?}", after.total());
    }
}

#[test]
fn calls_that_the_server_hears_of_late_count_for_a_whole_period() {
    for (outage_ms, lost_ms) in [(0, None), (4000, None), (8000, Some(0)), (3000, Some(5000))] {
        let [whole, _] = go_through_outage(&[14; 3], outage_ms, lost_ms);
        // Each host that is cut off may spend its share early, but none may once it is back.
        let back_ms = 17_000 + outage_ms;
        for (at_ms, _) in whole.0.iter().filter(|(at_ms, _)| *at_ms >= back_ms) {
            let span = at_ms - 9999..=*at_ms;
            let admitted = whole.0.iter().filter(|(ms, _)| span.contains(ms)).count();
            assert!(admitted <= 300, "{admitted} at {at_ms}: {outage_ms}, {lost_ms:?}");
        }
    }
}

#[test]
fn a_host_that_heard_long_ago_hides_none_of_the_calls_that_another_recalls() {
    let mut fleet = Fleet::new(2, &cluster_limit("rate = '300/10s'"));
    let mut log = fleet.offer(12_000, &[0, 29]);
    fleet.kill_agent(0);
    log.0.extend(fleet.offer(8000, &[0, 29]).0);
    fleet.freeze_agent(1, |fleet| {
        fleet.redis.lose_data();
        fleet.start_agent(0);
        fleet.idle(100);
    });
    let after = fleet.offer(12_000, &[0, 200]);
    log.0.extend(&after.0);
    assert!(log.most_in(10_000) <= 300 && after.total() >= 250, "{}", log.most_in(10_000));
}

#[test]
fn calls_that_follow_a_refund_count_for_a_whole_period_after_a_loss() {
    // In one of the two, the agents do not see the window again between the refund and the loss.
    for wait_ms in [10_000, 10_500] {
        let mut fleet = Fleet::new(2, &cluster_limit("rate = '100/20s'"));
        let (guard, call) = (fleet.hosts[0].guard.clone(), Call::new());
        let permit = guard.enter().unwrap();
        permit.charge(&call, 60).unwrap();
        fleet.idle(wait_ms);
        permit.charge(&call.cost(60), 0).unwrap();
        let before = fleet.offer(200, &[0, 300]).total();
        fleet.idle(250);
        fleet.redis.lose_data();
        fleet.idle(12_000);
        let after = fleet.offer(1000, &[100; 2]).total();
        assert!(before >= 30 && before + after == 100, "{before} and {after}: {wait_ms}");
    }
}

#[test]
fn a_window_that_becomes_a_bucket_starts_at_worst_empty() {
    let mut fleet = Fleet::new(1, &cluster_limit("rate = '6000/10min'"));
    assert!(fleet.offer(3000, &[2000]).total() > 5000);
    fleet.hosts[0].engine.load_text(&cluster_limit("rate = '6000/10min'\nburst = 100")).unwrap();
    let admitted = fleet.offer(5000, &[100]).total();
    assert!((40..=50).contains(&admitted), "{admitted}");
}

#[test]
fn a_spent_limit_stays_spent_when_the_server_and_every_agent_restart() {
    for (settings, rates) in KINDS.into_iter().zip([[500, 0, 0], [100, 400, 0]]) {
        let mut fleet = Fleet::new(3, &cluster_limit(settings));
        let before = fleet.offer(1500, &rates).total();
        fleet.idle(500);
        (0..3).for_each(|host| fleet.kill_agent(host));
        fleet.redis.lose_data();
        (0..3).for_each(|host| fleet.start_agent(host));
        fleet.idle(1000);
        assert_eq!(before + fleet.offer(3000, &[200; 3]).total(), 1000, "{settings}");
    }
}

#[test]
fn what_is_spent_after_a_loss_hides_nothing_that_a_late_host_recalls() {
    for (settings, is_empty) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let mut fleet = Fleet::new(1, &cluster_limit(&format!("{settings}\nlocal_rate = '0/day'")));
        let mut admitted = fleet.offer(500, &[200]).total();
        fleet.idle(500);
        let saved = save(&mut fleet, is_empty);
        admitted += fleet.offer(1500, &[200]).total();
        fleet.freeze_agent(0, |fleet| {
            fleet.redis.go_back_to(&saved);
            add_running_host(fleet);
            admitted += fleet.offer(2000, &[0, 200]).total();
        });
        admitted += fleet.offer(3000, &[200; 2]).total();
        assert_eq!(admitted, 1000, "{settings}, {is_empty}");
    }
}

#[test]
fn a_debt_above_the_limit_outlasts_every_return_to_one_snapshot() {
    let mut fleet = Fleet::new(2, &cluster_limit("rate = '100/s'\nburst = 100"));
    let saved = fleet.redis.save();
    fleet.hosts[0].guard.enter().unwrap().charge(&Call::new(), 700).unwrap();
    for _ in 0..3 {
        fleet.idle(1000);
        fleet.redis.go_back_to(&saved);
    }
    fleet.idle(500);
    assert_eq!(fleet.offer(2400, &[100; 2]).total(), 0);
    let admitted = fleet.offer(2000, &[100; 2]).total();
    assert!((100..=200).contains(&admitted), "{admitted}");
}

#[test]
fn limits_keep_their_counts_when_the_snapshot_has_them_in_other_positions() {
    let [day, week, hour] = ["1000/day", "2000/week", "3000/h"]
        .map(|rate| cluster_limit(&format!("rate = '{rate}'\nlocal_rate = '0/day'")));
    let mut fleet = Fleet::new(2, &hour);
    let saved = fleet.redis.save();
    let mut admitted = 0;
    for rules in [format!("{hour}{week}"), format!("{day}{hour}{week}")] {
        fleet.hosts.iter().for_each(|host| host.engine.load_text(&rules).unwrap());
        fleet.idle(500);
        admitted = fleet.offer(1000, &[200; 2]).total();
    }
    fleet.redis.go_back_to(&saved);
    fleet.idle(1500);
    assert_eq!(admitted + fleet.offer(3000, &[200; 2]).total(), 1000);
}

#[test]
fn with_agents_of_the_last_release_the_others_make_up_for_an_older_snapshot() {
    for released_is_first in [false, true] {
        let (mut fleet, mut released) = (Fleet::new(1, &cluster_limit(KINDS[0])), (0, 0));
        let mut run = |fleet: &mut Fleet, ticks| {
            let tick = |_| {
                report_as_released(fleet, &mut released);
                fleet.offer(50, &[200]).total()
            };
            ((0..ticks).map(tick).sum::<usize>(), released.1 as usize)
        };
        let mut admitted = run(&mut fleet, 5).0;
        let saved = fleet.redis.save();
        admitted += run(&mut fleet, 20).0;
        fleet.idle(300);
        fleet.redis.go_back_to(&saved);
        fleet.idle(if released_is_first { 0 } else { 300 });
        let (later, by_released) = run(&mut fleet, 60);
        let total = admitted + later + by_released;
        // The old agent cannot tell that there was a loss. So the 200 that it spent after the snapshot
        // may count twice, and what it reports in the 250 ms before the other's return may not count.
        assert!((800..=1050).contains(&total), "{released_is_first}: {total}");
    }
}

#[test]
fn keys_keep_their_calls_and_resets_from_both_sides_of_a_return_to_a_snapshot() {
    let [bob, eve] = ["bob", "eve"].map(|key| Call::new().key(key));
    // The new host's batches may take the log past the place where the others were.
    for (kind, new_calls) in [("", 0), ("", 30), ("burst = 100", 30)] {
        let rules = cluster_limit(&format!("per = 'key'\nrate = '100/day'\n{kind}"));
        let mut fleet = Fleet::new(2, &rules);
        assert_eq!([ann(), bob].map(|call| admits(&fleet, 0, call, 10)), [10; 2]);
        fleet.idle(3000);
        let saved = fleet.redis.save();
        assert!(fleet.hosts[1].guard.reset(&bob).unwrap());
        assert_eq!([ann(), eve].map(|call| admits(&fleet, 0, call, 50)), [50; 2]);
        assert_eq!(admits(&fleet, 1, bob, 1), 1);
        fleet.idle(3000);
        fleet.freeze_agent(0, |fleet| {
            fleet.freeze_agent(1, |fleet| {
                fleet.redis.go_back_to(&saved);
                let new = add_running_host(fleet);
                for _ in 0..new_calls {
                    assert_eq!(admits(fleet, new, ann(), 1), 1);
                    fleet.idle(60);
                }
            });
        });
        fleet.idle(500);
        add_running_host(&mut fleet);
        let left = [ann(), bob, eve].map(|call| remaining(&mut fleet, call));
        assert_eq!(left, [[40 - new_calls; 4], [99; 4], [50; 4]], "{kind}, {new_calls}");
    }
}
