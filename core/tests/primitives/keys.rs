//! Keys, their hash, and the bucket for each key.

use std::collections::HashSet;

use resilience_core::{Key, KeyDenied, KeyedBucket, Pairs, Rate, checked};

use crate::bucket::ExactBucket;
use crate::support::*;

const FIVE: Rate = Rate::per_second(5);

#[test]
fn each_key_follows_the_exact_model() {
    let mut full_tables = 0;
    for mut random in (0..300).map(Random) {
        let (rate, burst) = (random.rate(), random.magnitude(5));
        let (keys, entries) = random.pick(&[(3, 64), (12, 2), (12, 4), (60, 40)]);
        let table = KeyedBucket::with_storage(rate, burst, random.bits(), pairs(entries)).unwrap();
        let mut models = vec![ExactBucket::new(rate, burst); keys];
        let mut stamps = Stamps::new(&mut random, interval_ns(rate).div_ceil(keys as u64));
        for _ in 0..400 {
            let (key, cost) = (random.bits() as usize % keys, random.magnitude(burst) as u32);
            let mut now = stamps.draw(&mut random);
            let mut verdict = table.take(key, now, cost);
            if let Err(KeyDenied::Limit(denied) | KeyDenied::Capacity(denied)) = verdict
                && stamps.in_order
                && random.one_in(4)
            {
                now += denied.retry_after_ns().unwrap();
                assert!(table.take(key, now - 1, cost).is_err());
                verdict = table.take(key, now, cost);
                assert_eq!(verdict, Ok(()), "refused at its retry time");
                stamps.latest = now;
            }
            match verdict {
                Ok(()) => models[key].check(now, cost, 0, Ok(0)),
                // A stale stamp may be refused early, since its key may have been evicted since.
                Err(KeyDenied::Limit(_)) if now < stamps.latest || !stamps.in_order => {}
                Err(KeyDenied::Limit(denied)) => models[key].check(now, cost, 0, Err(denied)),
                Err(KeyDenied::Capacity(_)) => {
                    assert!(keys > entries);
                    full_tables += 1;
                }
            }
        }
    }
    assert!(full_tables > 1000);
}

#[test]
fn a_number_and_its_text_are_one_key() {
    static TABLE: KeyedBucket<Pairs<64>> = checked!(KeyedBucket::new(FIVE, 1, 7));
    let numbers = [2.into(), 0.into(), (-2).into(), i64::MIN.into(), Key::from(u64::MAX)];
    let texts = ["2", "0", "-2", "-9223372036854775808", "18446744073709551615"];
    for (number, text) in numbers.into_iter().zip(texts) {
        assert!(TABLE.take(number, 0, 1).is_ok() && TABLE.take(text, 0, 1).is_err(), "{text}");
    }
    assert!(TABLE.take(2_u64, 0, 1).is_err());
    for other in ["02", "+2", "2 ", "2.0", "2\0", "-0", "-", "", "\0", "18446744073709551618"] {
        assert!(TABLE.take(other, 0, 1).is_ok(), "{other:?}");
    }
    assert!((0..3).all(|_| TABLE.take(Key::Absent, 0, 1).is_ok()));
}

#[test]
fn similar_keys_spread_over_the_table() {
    let families: [fn(u64) -> String; 7] = [
        |n| n.to_string(),
        |n| (n << 40).to_string(),
        |n| format!("-{}", n + 1),
        |n| format!("10.0.{}.{}", n / 256, n % 256),
        |n| format!("2001:db8::{n:x}"),
        |n| format!("u{n}"),
        |n| format!("tenant/{n:08}/orders/recent"),
    ];
    let refused = |keys: &[String], seed| {
        let table = KeyedBucket::with_storage(FIVE, 1, seed, pairs(keys.len())).unwrap();
        let is_refused = |at: &usize| match table.take(keys[*at].as_str(), 0, 1) {
            Err(KeyDenied::Limit(_)) => panic!("{} shares a bucket", keys[*at]),
            verdict => verdict.is_err(),
        };
        (0..keys.len()).filter(is_refused).collect::<Vec<_>>()
    };
    let random_keys: Vec<_> = (0..8192).map(|n| Random(n).bits().to_string()).collect();
    let by_chance = (0..3).map(|seed| refused(&random_keys, seed).len()).sum::<usize>() / 3;
    assert!(by_chance < 8192 / 16, "{by_chance}");
    for family in families {
        let keys: Vec<_> = (0..8192).map(family).collect();
        let runs = [0, 1, 0x5eed_0123_4567_89ab].map(|seed| refused(&keys, seed));
        for run in &runs {
            // It takes 99.8% of keys until it is half full, and ends as full as by chance.
            assert!(run[8] > 4096 && run.len() < by_chance * 5 / 4, "{}: {run:?}", keys[1]);
        }
        assert_eq!(HashSet::from(runs).len(), 3, "the seed changes nothing");
    }
}

#[test]
fn the_default_table_takes_100_000_new_keys_a_second() {
    let table = KeyedBucket::with_storage(FIVE, 5, 99, pairs(131_072)).unwrap();
    let refused = (0..300_000_u64).filter(|key| table.take(*key, key * 10_000, 1).is_err());
    let refused = refused.count();
    assert!(refused < 1000, "{refused}");
}

#[test]
fn a_flood_of_new_keys_does_not_reset_a_throttled_one() {
    static TABLE: KeyedBucket<Pairs<1024>> = checked!(KeyedBucket::new(FIVE, 5, 3));
    let (mut hot, mut admitted) = (0, 0);
    for key in 0..1_000_000_u64 {
        let now = key * 1000;
        if key % 1000 == 0 {
            hot += TABLE.take("hot", now, 1).is_ok() as u32;
        }
        match TABLE.take(key, now, 1) {
            Ok(()) => admitted += 1,
            Err(denied) => assert!(matches!(denied, KeyDenied::Capacity(_))),
        }
    }
    assert_eq!(hot, 9);
    assert!((4900..=5 * 1024).contains(&admitted), "{admitted}");
}

#[test]
fn the_limit_holds_at_the_end_of_time() {
    let table = KeyedBucket::<Pairs<2>>::new(FIVE, 1, u64::MAX).unwrap();
    assert!(EXTREME_TIMES.iter().all(|now| table.take(*now, *now, u32::MAX).is_err()));
    assert_eq!((0..9).filter(|key| table.take(key % 3, u64::MAX, 1).is_ok()).count(), 2);
    assert!(KeyedBucket::<Pairs<0>>::new(FIVE, 1, 0).unwrap().take(1, 0, 1).is_err());
}

#[test]
fn a_number_and_its_negative_are_two_keys_under_any_seed() {
    for seed in 1..100_i64 {
        let table = KeyedBucket::with_storage(FIVE, 1, seed as u64, pairs(64)).unwrap();
        assert_eq!((table.take(seed, 0, 1), table.take(-seed, 0, 1)), (Ok(()), Ok(())));
    }
}
