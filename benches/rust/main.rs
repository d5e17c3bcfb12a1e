//! libresilience beside its Rust peers. Every case reads the clock itself, as the peers do.

mod engine;
mod peers;
mod primitives;
mod table;

use resilience::primitives::Rate;

/// Never reached, so every call is admitted.
const HUGE: Rate = Rate::per_second(1_000_000_000);
/// Far below what a loop offers, so nearly every call is refused, with a short wait.
const EVERYDAY: Rate = Rate::per_second(1000);
/// Every call but the first is refused, with a long wait.
const HOURLY: Rate = Rate::new(1, 3_600_000_000_000);
const SEATS: u32 = 1000;

/// Picks one of `count` in an order that no cache or branch predictor follows.
fn scatter(number: u64, count: u64) -> u64 {
    let hash = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (((hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) * count) >> 32
}

/// One call in ten, evenly spaced so that no peer's short window ever opens its breaker.
fn fails(number: u64) -> bool {
    number.is_multiple_of(10)
}

fn main() {
    let mut table = table::Table::new();
    for threads in [1, 2, 16] {
        primitives::limiters(&mut table, threads);
        primitives::breaker(&mut table, threads);
        engine::guarded_call(&mut table, threads);
    }
    for threads in [1, 2] {
        primitives::keyed(&mut table, threads);
    }
    engine::many_resources(&mut table);
    engine::slow_paths(&mut table);
    table.write();
}
