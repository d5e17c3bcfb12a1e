//! libresilience beside its Rust peers. Every case reads the clock itself, as the peers do.

mod engine;
mod primitives;
mod stack;
mod table;

use resilience::primitives::Rate;

/// Never reached, so every call is admitted.
const HUGE: Rate = Rate::per_second(1_000_000_000);
/// Far below what a loop offers, so nearly every call is refused, with a short wait.
const EVERYDAY: Rate = Rate::per_second(1000);
const SEATS: u32 = 10_000;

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
    for threads in [1, 2] {
        engine::guarded_calls(&mut table, threads);
        engine::many_resources(&mut table, threads);
        primitives::limiters(&mut table, threads);
        primitives::breaker(&mut table, threads);
        primitives::keyed(&mut table, threads);
    }
    engine::guarded_calls(&mut table, 16);
    engine::slow_paths(&mut table);
    table.write();
}
