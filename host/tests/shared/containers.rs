//! Processes in other PID and time namespaces.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::sync::Arc;

use resilience::{Call, Counter, Guard, ManualClock, Options, Readings};

use crate::process::*;
use crate::support::*;

#[test]
fn owners_with_the_same_pid_are_told_apart() {
    match role().as_deref() {
        None => drop(assert_passes(again(&[], "host"))),
        Some("host") => two_containers_and_a_restart(),
        Some(path) => {
            assert_eq!(std::process::id(), 1);
            let a = Options::new().shared(path).open().unwrap().guard("a").unwrap();
            let _held = [a.enter().unwrap(), a.enter().unwrap()];
            println!("\nseated");
            _ = std::io::stdin().read(&mut [0]);
            // SAFETY: the call takes only a number. It ends the process with its permits held.
            unsafe { libc::_exit(0) }
        }
    }
}

fn two_containers_and_a_restart() {
    let place = Place::new();
    let (_, a) = place.open("[[bulkhead]]; resource='a'; max=5");
    let start = || {
        let mut command = again(&["--pid", "--fork"], place.path().to_str().unwrap());
        let mut container = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(container.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "seated"));
        container
    };
    let (mut first, mut second) = (start(), start());
    assert_eq!((a.stats().unwrap().in_flight, fill(&a, Call::new()).len()), (4, 1));
    // Waiting closes its input, which ends it.
    first.wait().unwrap();
    let mut restarted = start();
    assert_eq!((count(&a, Counter::Recovered), fill(&a, Call::new()).len()), (2, 1));
    second.wait().and(restarted.wait()).unwrap();
    assert_eq!((count(&a, Counter::Recovered), fill(&a, Call::new()).len()), (6, 5));
}

struct Cpu(u32);

impl Readings for Cpu {
    fn cpu_permille(&self) -> Option<u32> {
        Some(self.0)
    }
}

#[test]
fn an_idle_container_does_not_hide_a_busy_one() {
    let (place, clock) = (Place::new(), ManualClock::new());
    let open = |permille| {
        let options = place.options().rules(rules("[system]; max_cpu=0.8")).clock(clock.clone());
        options.readings(Arc::new(Cpu(permille))).open().unwrap().guard("a").unwrap()
    };
    // The idle one always calls first, and so is the one that steers.
    let admitted = |guards: &[&Guard], steps: usize| -> usize {
        let step = |_| {
            clock.advance(ms(10));
            guards.iter().map(|guard| passes_with(guard, Call::new().inbound(), 5)).sum::<usize>()
        };
        (0..steps).map(step).sum()
    };
    let (idle, busy) = (open(20), open(1000));
    admitted(&[&idle, &busy], 2000);
    let of_1000 = admitted(&[&idle, &busy], 100);
    assert!(of_1000 < 500, "{of_1000}");
    admitted(&[&idle], 3000);
    assert_eq!(admitted(&[&idle], 100), 500);
}

#[test]
fn a_time_namespace_does_not_move_the_engines_clock() {
    match role().as_deref() {
        None => {
            assert_passes(again(&[], "any clock"));
            assert_passes(again(&["--mount"], "no cycle counter"));
        }
        Some(clock @ ("any clock" | "no cycle counter")) => {
            if clock == "no cycle counter" {
                mount(&["-t", "tmpfs", "tmpfs"], "/sys/devices/system/clocksource");
            }
            let place = Place::new();
            assert!(place.open("[[limit]]; resource='a'; rate='1/h'").1.allow());
            let a_day_later = ["--time", "--monotonic", "86400", "--fork"];
            assert_passes(again(&a_day_later, place.path().to_str().unwrap()));
        }
        Some(path) => {
            let a = Options::new().shared(path).open().unwrap().guard("a").unwrap();
            let wait = refusal(&a).1.unwrap();
            assert!((ms(3_000_000)..=ms(3_780_000)).contains(&wait), "{wait:?}");
        }
    }
}
