//! Clocks that jump, as they do when a machine hibernates or a process is restored.
//!
//! A child asks the kernel to trap its readings of the cycle counter, and answers them itself.
#![cfg(all(target_arch = "x86_64", not(feature = "test-posix")))]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use resilience::Guard;

use crate::process::*;
use crate::support::*;

const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// The cycles to add to the counter, and how often it was read outside the kernel's clock.
static COUNTER: OnceLock<&[AtomicU64; 2]> = OnceLock::new();

extern "C" fn answer(_: libc::c_int, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
    let [step, readings] = COUNTER.get().unwrap();
    // SAFETY: the kernel passes the interrupted thread's registers, which point at the trapped
    // instruction: RDTSC, or RDTSCP, which has 1 as the second of three bytes.
    unsafe {
        let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
        let at = registers[libc::REG_RIP as usize] as u64;
        libc::prctl(libc::PR_SET_TSC, libc::PR_TSC_ENABLE);
        let mut cycles = std::arch::x86_64::_rdtsc();
        libc::prctl(libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV);
        let is_kernels = at.wrapping_sub(libc::getauxval(libc::AT_SYSINFO_EHDR)) < 16 << 10;
        if !is_kernels {
            cycles = cycles.wrapping_add(step.load(SeqCst));
            readings.fetch_add(1, SeqCst);
        }
        registers[libc::REG_RAX as usize] = (cycles as u32).into();
        registers[libc::REG_RDX as usize] = (cycles >> 32) as i64;
        registers[libc::REG_RIP as usize] += if *(at as *const u8).add(1) == 1 { 3 } else { 2 };
    }
}

/// Makes the kernel seem to keep time by the counter, and returns the words that steer that.
fn trusted_counter(place: &Place) -> &'static [AtomicU64; 2] {
    std::fs::write(place.at("source"), "tsc\n").unwrap();
    mount(&["--bind", place.at("source").to_str().unwrap()], CLOCK_SOURCE);
    // The counter is measured before its readings become slow.
    resilience::now_ns();
    COUNTER.get_or_init(board)
}

fn trap_the_counter() {
    // SAFETY: zero is valid for the struct, and the handler has the form that its flag asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (answer as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSEGV, &raw const action, std::ptr::null_mut());
        assert_eq!(libc::prctl(libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV), 0);
    }
}

/// Calls until 30 have passed, while the engine's time keeps step with the kernel's.
fn keep_calling(a: &Guard, (began, began_ns): (Instant, u64), latest_ns: &AtomicU64) {
    for _ in 0..30 {
        eventually(|| {
            let (least, earlier_ns) = (began.elapsed(), latest_ns.load(SeqCst));
            let now_ns = a.engine().now_ns();
            assert!(now_ns >= earlier_ns, "the time went back from {earlier_ns} to {now_ns}");
            latest_ns.fetch_max(now_ns, SeqCst);
            let elapsed = Duration::from_nanos(now_ns - began_ns);
            assert!((least / 2..began.elapsed() + ms(1000)).contains(&(elapsed + ms(500))));
            a.allow()
        });
    }
}

fn outlasts_a_step(cycles: u64) {
    isolated(|| {
        let (place, [latest_ns]) = (Place::new(), board());
        let [step, _] = trusted_counter(&place);
        let program = Child::fork(|| {
            trap_the_counter();
            let (engine, a) = place.open(
                "[[limit]]; resource='a'; rate='200/s'; burst=1;
                [[limit]]; resource='b'; rate='1/h'; burst=1",
            );
            let (b, start) = (engine.guard("b").unwrap(), (Instant::now(), engine.now_ns()));
            let own_ns = resilience::now_ns();
            assert!(b.allow());
            let in_flight = a.enter().unwrap();
            step.store(cycles, SeqCst);
            in_flight.succeed();
            let others = [
                Child::fork(|| keep_calling(&a, start, latest_ns)),
                Child::fork(|| keep_calling(&place.attach(), start, latest_ns)),
            ];
            others.into_iter().for_each(Child::succeeds);
            assert!(!b.allow());
            assert!(a.stats().unwrap().quantile(1.0).unwrap() < LONG_WAIT);
            assert!(Duration::from_nanos(resilience::now_ns() - own_ns) < LONG_WAIT);
        });
        program.succeeds();
    });
}

#[test]
fn calls_go_on_after_the_cycle_counter_steps_back() {
    // SAFETY: every x86-64 processor has the instruction.
    let since_boot = unsafe { std::arch::x86_64::_rdtsc() };
    outlasts_a_step((since_boot / 10 * 9).wrapping_neg());
}

#[test]
fn a_step_forward_earns_no_calls() {
    outlasts_a_step(1 << 48);
}

#[test]
fn calls_go_on_after_the_kernels_clock_steps_back() {
    let enter = |namespace: File| {
        // SAFETY: the call takes only numbers.
        assert_eq!(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWTIME) }, 0);
    };
    isolated(|| {
        let place = Place::new();
        let program = Child::fork(|| {
            let own = File::open("/proc/self/ns/time").unwrap();
            // SAFETY: the call takes only a number.
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWTIME) }, 0);
            std::fs::write("/proc/self/timens_offsets", "monotonic 8640000 0").unwrap();
            enter(File::open("/proc/self/ns/time_for_children").unwrap());
            let (engine, a) = place.open("[[limit]]; resource='a'; rate='100/s'; burst=1");
            let latest_ns = AtomicU64::new(engine.now_ns());
            enter(own);
            keep_calling(&a, (Instant::now(), engine.now_ns()), &latest_ns);
        });
        program.succeeds();
    });
}

#[test]
fn the_counter_is_given_up_when_the_kernel_drops_it() {
    isolated(|| {
        let place = Place::new();
        let [_, readings] = trusted_counter(&place);
        let (engine, _) = place.open("[]");
        let program = Child::fork(|| {
            trap_the_counter();
            let mut latest_ns = 0;
            let mut counts_cycles = || {
                let (before, now_ns) = (readings.load(SeqCst), engine.now_ns());
                assert!(now_ns >= std::mem::replace(&mut latest_ns, now_ns));
                readings.load(SeqCst) != before
            };
            assert!(counts_cycles());
            std::fs::write(place.at("source"), "hpet\n").unwrap();
            eventually(|| !counts_cycles());
        });
        program.succeeds();
    });
}
