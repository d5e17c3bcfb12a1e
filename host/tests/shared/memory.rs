//! A segment takes memory as it needs it, and a full file system is a ceiling like any other.

use std::os::unix::fs::MetadataExt;

use resilience::{Call, Capacities, Counter, ManualClock, Options};

use crate::process::*;
use crate::support::*;

#[test]
fn an_unused_segment_takes_under_4_mib() {
    isolated(|| {
        mount(&["-t", "tmpfs", "tmpfs"], "/dev/shm");
        let options = Options::new()
            .shared("unused")
            .rules(rules("[[limit]]; resource='a'; rate='1/s'; per='key'"));
        let _engine = options.open().unwrap();
        let bytes = std::fs::metadata("/dev/shm/resilience-unused").unwrap().blocks() * 512;
        assert!(bytes < 4 << 20, "{bytes}");
    });
}

#[test]
fn a_table_that_is_full_of_keyed_windows_takes_at_most_96_bytes_for_each() {
    const KEYS: u32 = 50_000;
    isolated(|| {
        mount(&["-t", "tmpfs", "tmpfs"], "/dev/shm");
        let clock = ManualClock::new();
        let options = Options::new()
            .shared("keys")
            .seed(7)
            .capacities(Capacities { keys: KEYS, ..Capacities::default() })
            .clock(clock.clone())
            .rules(rules("[[limit]]; resource='a'; rate='100/min'; per='key'"));
        let guard = options.open().unwrap().guard("a").unwrap();
        let bytes = || std::fs::metadata("/dev/shm/resilience-keys").unwrap().blocks() * 512;
        assert!(guard.allow_with(&Call::new().key(0)).is_ok());
        let before = bytes();
        // Each key ends with calls in all five of its groups.
        for _ in 0..5 {
            assert!((0..KEYS).all(|key| guard.allow_with(&Call::new().key(key)).is_ok()));
            clock.advance(ms(14_999));
        }
        let for_each = (bytes() - before) / u64::from(KEYS);
        assert!((48..=96).contains(&for_each), "{for_each}");
    });
}

#[test]
fn keys_that_crowd_their_groups_in_three_levels_still_fit() {
    const KEYS: u32 = 50_000;
    for seed in [101, 114, 267, 282, 297_u64] {
        let options = Options::new()
            .seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15))
            .capacities(Capacities { keys: KEYS, ..Capacities::default() })
            .clock(ManualClock::new())
            .rules(rules("[[limit]]; resource='a'; rate='100/min'; per='key'"));
        let guard = options.open().unwrap().guard("a").unwrap();
        assert!((0..KEYS).all(|key| guard.allow_with(&Call::new().key(key)).is_ok()), "{seed}");
    }
}

#[test]
fn a_full_tmpfs_refuses_only_what_needs_more_room() {
    isolated(|| {
        mount(&["-t", "tmpfs", "-o", "size=8m", "tmpfs"], "/dev/shm");
        let text = "[[limit]]; resource='flood'; rate='1/day'; per='key';
            [[limit]]; resource='api'; rate='1/day'; per='key'; [[limit]]; pattern='host.*'; rate='1/day'";
        let engine = Options::new().shared("small").rules(rules(text)).open().unwrap();
        let [flood, api, hung] = ["flood", "api", "hung"].map(|name| engine.guard(name).unwrap());
        let passes = |guard: &resilience::Guard, keys: u64| {
            (0..keys).filter(|key| guard.allow_with(&Call::new().key(*key)).is_ok()).count()
        };
        assert!((10_000..400_000).contains(&passes(&flood, 400_000)));
        // Another program takes the rest. Touching a page that has no memory would now be fatal.
        assert!(std::fs::write("/dev/shm/other", vec![1; 8 << 20]).is_err());
        let held = Vec::from_iter(std::iter::from_fn(|| hung.enter().ok()));
        assert!(held.len() > 100 && count(&hung, Counter::RefusedCapacity) == 1);
        assert!((0..20_000).any(|at| engine.guard(&format!("host{at}")).is_err()));
        assert_eq!((passes(&api, 100), passes(&api, 100)), (100, 0));
        assert!(engine.stats().is_ok());

        std::fs::remove_file("/dev/shm/other").unwrap();
        reload(&engine, &text.replace("1/day", "2/day"));
    });
}
