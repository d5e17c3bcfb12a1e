//! The public primitives against reference models, outside numbers and known hazards.
#![cfg(not(resilience_loom))]

mod breaker;
mod breaker_model;
mod bucket;
mod fixed_rules;
mod histogram;
mod keyed_window;
mod keys;
mod policy;
mod races;
mod retry;
mod shedding;
mod support;
mod tick_clock;
mod timeout;
mod waiters;
mod warm_up;
mod window;

#[test]
fn sizes_are_as_documented() {
    use resilience_core::*;
    assert_eq!([size_of::<TokenBucket>(), size_of::<Pacer>()], [48, 48]);
    assert_eq!(size_of::<SlidingWindow>(), 64 + 16 * 20);
    assert_eq!(size_of::<Warming<Pacer>>(), 48 + 40);
    assert_eq!(size_of::<KeyedBucket<Pairs<4>>>(), 56 + 16 * 4);
    assert_eq!(size_of::<Breaker>(), 88 + 16 * 10);
    assert_eq!([size_of::<Bulkhead>(), size_of::<Backoff>()], [16, 16]);
    assert_eq!([size_of::<RetryBudget>(), size_of::<TickClock>()], [384, 24]);
}
