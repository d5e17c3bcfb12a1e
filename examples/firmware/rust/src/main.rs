//! A sensor that paces its uplink, and backs off behind a breaker while its modem is down.
#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_rt::{entry, exception};
use cortex_m_semihosting::{debug, hio};
use resilience_core::engine::{
    Alone, Call, EnterError, FixedRule, FixedRules, FixedSizes, ResourceId,
};
use resilience_core::limits::SECOND_NS;
use resilience_core::{BreakerConfig, Outcome, Rate, TickClock, Trip, Word, checked};

const UPLINK: ResourceId = ResourceId::fixed(0);
const BREAKER: BreakerConfig =
    BreakerConfig { open_for_ns: 3 * SECOND_NS, ..BreakerConfig::new(Trip::ConsecutiveErrors(2)) };
const RULE_LIST: &[FixedRule] = &[
    FixedRule::pacer(UPLINK, Rate::per_second(2), 1, SECOND_NS),
    FixedRule::breaker(UPLINK, BREAKER, 0),
];
const SIZES: FixedSizes = FixedSizes { resources: 1, permits: 1, key_entries: 0 };
const RULES: FixedRules = checked!(FixedRules::new(SIZES, RULE_LIST));
static MEMORY: [Word; RULES.words()] = [const { Word::new(0) }; RULES.words()];

/// The micro:bit's clock, or that of the MPS2 board with its Cortex-M4.
const BOARD_HZ: u32 = if cfg!(target_has_atomic = "32") { 25_000_000 } else { 16_000_000 };
const TICKS_PER_SECOND: u32 = 100;
/// The tick wraps two seconds into the run, as it would after 497 days.
const FIRST_TICK: u32 = u32::MAX - 2 * TICKS_PER_SECOND;
/// Relaxed: only the timer writes it, and it guards nothing else.
static TICK: AtomicU32 = AtomicU32::new(FIRST_TICK);
static CLOCK: TickClock = checked!(TickClock::new(Rate::per_second(TICKS_PER_SECOND as u64)));

#[exception]
fn SysTick() {
    TICK.store(TICK.load(Relaxed).wrapping_add(1), Relaxed);
}

fn now_ns() -> u64 {
    CLOCK.now_ns(TICK.load(Relaxed))
}

fn sleep_ns(length_ns: u64) {
    let end_ns = now_ns().saturating_add(length_ns);
    while now_ns() < end_ns {
        cortex_m::asm::wfi();
    }
}

fn uptime_ms() -> u32 {
    TICK.load(Relaxed).wrapping_sub(FIRST_TICK) * (1000 / TICKS_PER_SECOND)
}

fn print(text: &[u8]) {
    // With no console there is nobody to tell.
    let _ = hio::hstdout().and_then(|mut console| console.write_all(text));
}

/// `core::fmt` would be a sizeable part of this firmware.
fn print_number(number: u32) {
    if number >= 10 {
        print_number(number / 10);
    }
    print(&[b'0' + (number % 10) as u8]);
}

fn report(event: &str) {
    print_number(uptime_ms());
    print(b" ms: ");
    print(event.as_bytes());
}

/// Stands in for a modem that is down from 1 s to 6 s.
fn modem_send() -> bool {
    !(1000..6000).contains(&uptime_ms())
}

fn send_readings() -> Option<()> {
    let engine = RULES.start(&MEMORY, 0).ok()?;
    let mut timer = cortex_m::Peripherals::take()?.SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(BOARD_HZ / TICKS_PER_SECOND - 1);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();

    let mut unsent = 5;
    while unsent > 0 {
        match engine.enter(UPLINK, &Call::new(), now_ns(), &Alone) {
            Ok(admission) => {
                sleep_ns(admission.wait_ns);
                let is_sent = modem_send();
                let outcome = if is_sent { Outcome::Success } else { Outcome::Failure };
                engine.exit(admission.permit, outcome, now_ns(), &Alone).ok()?;
                report(if is_sent { "sent\n" } else { "failed\n" });
                unsent -= u32::from(is_sent);
            }
            Err(EnterError::Refused(refusal)) => {
                report("backing off\n");
                // A full bulkhead, or a breaker that is forced open, cannot say when to try again.
                sleep_ns(refusal.retry_after_ns().unwrap_or(SECOND_NS));
            }
            Err(EnterError::Gone | EnterError::Damaged) => return None,
        }
    }
    Some(())
}

fn stop(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}

#[entry]
fn main() -> ! {
    stop(send_readings().map_or(debug::EXIT_FAILURE, |()| debug::EXIT_SUCCESS))
}

#[panic_handler]
#[inline(never)]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    stop(debug::EXIT_FAILURE)
}
