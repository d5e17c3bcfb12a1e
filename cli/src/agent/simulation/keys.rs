//! One allowance for each key, over a fleet.

use resilience::Call;

use super::fleet::{Fleet, Host, Log, Random, cluster_limit};

const MINUTE_MS: u64 = 60_000;
const KINDS: [&str; 2] = ["", "burst = 120"];

fn fleet(hosts: usize, settings: &str) -> Fleet {
    Fleet::new(hosts, &cluster_limit(&format!("per = 'key'\n{settings}")))
}

pub fn ann() -> Call<'static> {
    Call::new().key("ann")
}

pub fn admits(fleet: &Fleet, host: usize, call: Call<'_>, calls: usize) -> usize {
    (0..calls).filter(|_| fleet.hosts[host].guard.allow_with(&call).is_ok()).count()
}

/// What each host says that a key has left, once they have had time to agree.
pub fn remaining(fleet: &mut Fleet, call: Call<'_>) -> Vec<u64> {
    fleet.idle(500);
    fleet.hosts.iter().map(|host| host.guard.quota(&call).unwrap().unwrap().remaining).collect()
}

/// One call every `every_ms`, to each of three hosts in turn.
fn spread(fleet: &mut Fleet, span_ms: u64, every_ms: u64) -> Log {
    let mut log = Log::default();
    fleet.run(span_ms, |fleet| {
        let host = (fleet.now_ms / every_ms % 3) as usize;
        if fleet.now_ms % every_ms == 0 && admits(fleet, host, ann(), 1) == 1 {
            log.0.push((fleet.now_ms, host));
        }
    });
    log
}

#[test]
fn a_key_spread_over_three_hosts_gets_95_to_110_percent_of_its_rate() {
    for every_ms in [400, 50] {
        let log = spread(&mut fleet(3, "rate = '120/min'"), 3 * MINUTE_MS, every_ms);
        assert!((3 * 114..=3 * 132).contains(&log.total()), "{}", log.total());
        assert!(log.most_in(MINUTE_MS) <= 132);
    }
}

#[test]
fn a_key_that_goes_over_on_all_hosts_at_once_pays_that_back() {
    for kind in KINDS {
        let mut fleet = fleet(3, &format!("rate = '120/10s'\n{kind}"));
        assert_eq!([0, 1, 2].map(|host| admits(&fleet, host, ann(), 200)), [120; 3]);
        fleet.idle(300);
        // A window is full for three periods. A bucket has its first token after two.
        let refused_ms = if kind.is_empty() { 29_000 } else { 19_000 };
        assert_eq!(spread(&mut fleet, refused_ms, 100).total(), 0, "{kind}");
        assert!(spread(&mut fleet, 2000, 100).total() > 0, "{kind}");
        assert_eq!(admits(&fleet, 0, Call::new().key("bob"), 200), 120);
    }
}

#[test]
fn charges_resets_and_overrides_hold_on_every_host() {
    for kind in ["", "burst = 1000"] {
        let overrides = "overrides = { 7 = { rate = '5000/day', burst = 5000 } }";
        let mut fleet = fleet(2, &format!("rate = '1000/day'\n{kind}\n{overrides}"));
        let (guard, call) = (fleet.hosts[0].guard.clone(), ann().cost(50));
        let permit = guard.enter_with(&call).unwrap();
        permit.charge(&call, 700).unwrap();
        assert_eq!(remaining(&mut fleet, call), [300; 2], "{kind}");
        permit.charge(&call.cost(700), 100).unwrap();
        assert_eq!(remaining(&mut fleet, call), [900; 2], "{kind}");

        assert!(fleet.hosts[1].guard.reset(&call).unwrap());
        assert_eq!(admits(&fleet, 1, ann(), 3), 3);
        assert_eq!(remaining(&mut fleet, call), [997; 2], "{kind}");

        assert_eq!(admits(&fleet, 0, Call::new().key(7).cost(2000), 1), 1);
        assert_eq!(remaining(&mut fleet, Call::new().key("7")), [3000; 2], "{kind}");
    }
}

#[test]
fn each_call_counts_once_through_losses_restarts_snapshots_and_new_hosts() {
    for seed in 0..3 {
        let mut fleet = fleet(3, "rate = '1000/day'");
        (fleet.random, fleet.loss_percent, fleet.delay_ms) = (Random(seed), 3, [0, 40]);
        let mut used = [0; 50];
        for round in 0..6 {
            fleet.run(4000, |fleet| {
                let (host, key) = (fleet.random.below(3) as usize, fleet.random.below(50));
                used[key as usize] += admits(fleet, host, Call::new().key(key), 1) as u64;
            });
            fleet.loss_percent = 0;
            fleet.idle(1500);
            fleet.stop_agent(round % 3);
            fleet.start_agent(round % 3);
            fleet.loss_percent = 3;
        }
        let newcomer = fleet.add_host();
        fleet.start_agent(newcomer);
        fleet.loss_percent = 0;
        fleet.idle(1500);
        for (key, used) in (0_u64..).zip(used) {
            let quota = |host: &Host| host.guard.quota(&Call::new().key(key));
            let counts: Vec<_> =
                fleet.hosts.iter().map(|host| quota(host).unwrap().unwrap().used).collect();
            assert_eq!(counts, [used; 4], "seed {seed}, key {key}");
        }
    }
}

#[test]
fn hosts_that_were_cut_off_add_up_afterwards_and_restore_a_server_that_lost_its_data() {
    let mut fleet = fleet(2, "rate = '100/day'");
    fleet.loss_percent = 100;
    for _ in 0..3 {
        assert_eq!([0, 1].map(|host| admits(&fleet, host, ann(), 10)), [10; 2]);
        fleet.idle(2000);
    }
    fleet.loss_percent = 0;
    fleet.idle(1500);
    assert_eq!(remaining(&mut fleet, ann()), [40; 2]);
    fleet.idle(3000);
    fleet.redis.lose_data();
    fleet.idle(1000);
    let newcomer = fleet.add_host();
    fleet.start_agent(newcomer);
    assert_eq!(remaining(&mut fleet, ann()), [40; 3]);
}

#[test]
fn a_host_keeps_its_counts_when_its_agent_restarts_and_the_server_is_away_or_empty() {
    let mut fleet = fleet(1, "rate = '100/day'");
    assert_eq!(admits(&fleet, 0, ann(), 60), 60);
    fleet.idle(500);
    fleet.kill_agent(0);
    fleet.redis.lose_data();
    fleet.loss_percent = 100;
    fleet.start_agent(0);
    assert_eq!(admits(&fleet, 0, ann(), 1), 1);
    fleet.idle(2000);
    assert_eq!(remaining(&mut fleet, ann()), [39]);
    fleet.loss_percent = 0;
    fleet.idle(1500);
    assert_eq!(admits(&fleet, 0, ann(), 1), 1);
    assert_eq!(remaining(&mut fleet, ann()), [38]);
}

#[test]
fn a_new_host_gives_a_spent_key_no_second_allowance() {
    for kind in KINDS {
        let mut fleet = fleet(2, &format!("rate = '120/h'\n{kind}"));
        assert_eq!(admits(&fleet, 0, ann(), 200), 120);
        fleet.idle(100 + 4);
        assert_eq!(admits(&fleet, 1, ann(), 200), 0, "a host that has never seen the key");

        let newcomer = fleet.add_host();
        let mut admitted = 0;
        fleet.run(1500, |fleet| admitted += admits(fleet, newcomer, ann(), 1));
        fleet.start_agent(newcomer);
        fleet.run(1500, |fleet| admitted += admits(fleet, newcomer, ann(), 1));
        assert_eq!(admitted, 1, "{kind}");
        let used = |host: &Host| host.guard.quota(&ann()).unwrap().unwrap().used;
        assert_eq!(Vec::from_iter(fleet.hosts.iter().map(used)), [121; 3], "{kind}");
    }
}

#[test]
fn a_new_host_gives_keys_only_what_their_rate_has_yielded_until_it_has_heard() {
    // The server answers, the server is silent, and there is no agent.
    for (loss_percent, has_agent, wait_ms, allowed) in
        [(0, true, 4, 120), (100, true, 8000, 20), (0, false, 8000, 20), (0, false, 58_000, 120)]
    {
        for kind in KINDS {
            let mut fleet = fleet(0, &format!("rate = '120/min'\n{kind}"));
            fleet.loss_percent = loss_percent;
            let (host, eve) = (fleet.add_host(), Call::new().key("eve"));
            assert_eq!(admits(&fleet, host, Call::new().key("bob").cost(100), 2), 1);
            assert_eq!(admits(&fleet, host, ann(), 200), 4, "two seconds of the rate");
            if has_agent {
                fleet.start_agent(host);
            }
            fleet.idle(wait_ms);
            let guard = &fleet.hosts[host].guard;
            assert_eq!(guard.quota(&eve).unwrap().unwrap().remaining, allowed, "{kind}");
            assert_eq!(admits(&fleet, host, eve, 200) as u64, allowed, "{kind}");

            let refusal = guard.enter_with(&eve).unwrap_err();
            let retry_after = refusal.rejected().unwrap().retry_after().unwrap();
            assert!(retry_after.as_millis() >= 500, "{kind}: {retry_after:?}");
            fleet.idle(retry_after.as_nanos().div_ceil(1_000_000) as u64);
            assert_eq!(admits(&fleet, host, eve, 1), 1, "{kind}");
        }
    }
}

#[test]
fn far_more_keys_than_an_outbox_holds_all_reach_the_fleet_under_their_own_limits() {
    const KEYS: u64 = 45_000;
    let other = "[[limit]]\nresource = 'other'\nrate = '100/day'\nper = 'key'\ncluster = true";
    let mut fleet = fleet(2, &format!("rate = '100/day'\n{other}"));
    let guards = |host: &Host| [host.guard.clone(), host.engine.guard("other").unwrap()];
    let [here, there] = [0, 1].map(|host| guards(&fleet.hosts[host]));
    let limits = [(0, KEYS, 3), (1, KEYS / 4, 7)];
    for (at, keys, cost) in limits {
        assert!((0..keys).all(|key| here[at].allow_with(&Call::new().key(key).cost(cost)).is_ok()));
    }
    fleet.idle(300);
    for (at, keys, cost) in limits {
        let used = |key| there[at].quota(&Call::new().key(key)).unwrap().unwrap().used;
        assert_eq!((0..keys).filter(|key| used(*key) != u64::from(cost)).count(), 0);
    }
}

#[test]
fn keys_that_find_no_room_at_all_still_count_on_their_host_and_can_be_reset() {
    let mut fleet = fleet(0, "rate = '100/day'");
    fleet.capacities.keys = 64;
    for _ in 0..2 {
        let host = fleet.add_host();
        fleet.start_agent(host);
    }
    fleet.idle(500);
    // A reset takes a slot, and no entry in the key table.
    assert!((0..20_000).all(|key| fleet.hosts[0].guard.reset(&Call::new().key(key)).unwrap()));
    assert_eq!(admits(&fleet, 0, ann(), 60), 60);
    assert_eq!(remaining(&mut fleet, ann()), [40, 100]);
    assert_eq!(admits(&fleet, 0, ann(), 1), 1);
    assert_eq!(remaining(&mut fleet, ann())[0], 39);
    assert!(fleet.hosts[1].guard.reset(&ann()).unwrap());
    assert_eq!(remaining(&mut fleet, ann()), [100; 2]);
}

#[test]
fn a_refund_after_a_reset_on_another_host_leaves_later_calls() {
    for kind in ["", "burst = 100"] {
        let mut fleet = fleet(2, &format!("rate = '100/day'\n{kind}"));
        let (guard, call) = (fleet.hosts[0].guard.clone(), ann().cost(50));
        let permit = guard.enter_with(&call).unwrap();
        fleet.idle(500);
        assert!(fleet.hosts[1].guard.reset(&call).unwrap());
        assert_eq!(admits(&fleet, 1, ann(), 60), 60);
        fleet.idle(500);
        permit.charge(&call, 0).unwrap();
        assert_eq!(remaining(&mut fleet, call), [40; 2], "{kind}");
    }
}

#[test]
fn memory_on_the_server_follows_the_keys_in_debt_and_not_the_calls() {
    let mut fleet = fleet(2, "rate = '1000/10s'");
    let bytes = |fleet: &mut Fleet| -> usize {
        let connection = &mut fleet.redis.connection;
        let key: Vec<String> = redis::cmd("KEYS").arg("keys:*").query(connection).unwrap();
        let values: Vec<Vec<u8>> = redis::cmd("HVALS").arg(key).query(connection).unwrap();
        values.iter().map(Vec::len).sum()
    };
    // 30,000 calls, which make 300 KB of batches.
    fleet.run(30_000, |fleet| {
        let call = Call::new().key(fleet.now_ms % 100);
        assert_eq!(admits(fleet, fleet.now_ms as usize % 2, call, 1), 1);
    });
    let busy = bytes(&mut fleet);
    assert!(busy < 100 * 700, "{busy}");
    fleet.idle(35_000);
    assert!(bytes(&mut fleet) < 200, "{}", bytes(&mut fleet));
}

#[test]
fn a_reset_reaches_a_host_that_was_away_whatever_happened_to_its_agent_or_the_server() {
    let bob = Call::new().key("bob");
    // Whether the server loses its data before the reset or after it, and whether the agent restarts.
    for (loses_at, restarts) in [(None, false), (None, true), (Some(0), false), (Some(1), false)] {
        let mut fleet = fleet(2, "rate = '100/day'");
        assert_eq!([ann(), bob].map(|call| admits(&fleet, 0, call, 60)), [60; 2]);
        fleet.idle(3000);
        fleet.freeze_agent(1, |fleet| {
            for stage in 0..2 {
                if loses_at == Some(stage) {
                    fleet.redis.lose_data();
                }
                assert!(stage == 1 || fleet.hosts[0].guard.reset(&ann()).unwrap());
                // Enough for snapshots to replace the batch with the reset.
                let call = |fleet: &Fleet| Call::new().key(fleet.now_ms % 500);
                fleet.run(5000, |fleet| _ = admits(fleet, 0, call(fleet), 1));
            }
            fleet.idle(3000);
        });
        if restarts {
            fleet.kill_agent(1);
            fleet.start_agent(1);
        }
        fleet.idle(3000);
        let newcomer = fleet.add_host();
        fleet.start_agent(newcomer);
        let left = [ann(), bob].map(|call| remaining(&mut fleet, call));
        assert_eq!(left, [[100; 3], [40; 3]], "{loses_at:?}, {restarts}");
    }
}

#[test]
fn a_reset_while_the_server_loses_its_data_keeps_the_calls_since() {
    let mut fleet = fleet(2, "rate = '100/day'");
    let bob = Call::new().key("bob");
    assert_eq!([ann(), bob].map(|call| admits(&fleet, 0, call, 60)), [60; 2]);
    fleet.idle(3000);
    fleet.freeze_agent(1, |fleet| {
        fleet.redis.lose_data();
        assert!(fleet.hosts[0].guard.reset(&ann()).unwrap());
        assert_eq!(admits(fleet, 0, ann(), 1), 1);
        fleet.idle(1000);
    });
    assert_eq!([ann(), bob].map(|call| remaining(&mut fleet, call)), [[99; 2], [40; 2]]);
}

#[test]
fn a_reset_of_a_key_in_deep_debt_leaves_no_long_wait_on_other_hosts() {
    let mut fleet = fleet(2, "rate = '100/min'");
    fleet.hosts[0].guard.enter_with(&ann()).unwrap().charge(&ann(), 900).unwrap();
    fleet.idle(500);
    assert!(fleet.hosts[0].guard.reset(&ann()).unwrap());
    assert_eq!(admits(&fleet, 0, ann(), 100), 100);
    assert_eq!(remaining(&mut fleet, ann()), [0; 2]);
    let quota = fleet.hosts[1].guard.quota(&ann()).unwrap().unwrap();
    assert!((59..=60).contains(&quota.reset_after.as_secs()), "{quota:?}");
}

#[test]
fn keys_keep_their_counts_when_a_new_host_with_another_file_is_the_first_at_an_emptied_server() {
    let limit = |rate| cluster_limit(&format!("per = 'key'\nrate = '{rate}'"));
    let mut fleet = fleet(1, "rate = '100/day'");
    assert_eq!(admits(&fleet, 0, ann(), 60), 60);
    fleet.idle(3000);
    fleet.freeze_agent(0, |fleet| {
        fleet.redis.lose_data();
        let late = fleet.add_host();
        fleet.hosts[late].engine.load_text(&(limit("50/min") + &limit("100/day"))).unwrap();
        fleet.start_agent(late);
        fleet.idle(3000);
    });
    fleet.idle(3000);
    assert_eq!(remaining(&mut fleet, ann()), [40; 2]);
}

#[test]
fn a_key_stays_spent_through_a_loss_of_data_while_others_are_used_and_whenever_a_host_joins() {
    for joins_first in [false, true] {
        let mut fleet = fleet(1, "rate = '10/min'");
        assert_eq!(admits(&fleet, 0, ann(), 10), 10);
        fleet.idle(3000);
        fleet.loss_percent = 100;
        fleet.run(10, |fleet| _ = admits(fleet, 0, Call::new().key("bob"), 1));
        fleet.idle(100);
        fleet.run(10, |fleet| _ = admits(fleet, 0, Call::new().key("eve"), 1));
        fleet.redis.lose_data();
        fleet.loss_percent = 0;
        fleet.idle(if joins_first { 0 } else { 8000 });
        let newcomer = fleet.add_host();
        fleet.start_agent(newcomer);
        fleet.idle(4000);
        for key in ["ann", "bob", "eve"] {
            assert_eq!(remaining(&mut fleet, Call::new().key(key)), [0; 2], "{key}, {joins_first}");
        }
    }
}
