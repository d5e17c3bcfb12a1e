//! CPU and load readings, and the shedding that follows them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use resilience::{Call, Machine, ManualClock, Options, Priority, Readings};

use crate::support::*;

type Files<'a> = &'a [(&'a str, &'a str)];

fn write(root: &Path, files: Files<'_>) {
    for (name, text) in files {
        std::fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        std::fs::write(root.join(name), text).unwrap();
    }
}

/// The reading over one second, in which the files change.
fn cpu_permille(before: Files<'_>, after: Files<'_>) -> Option<u32> {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), before);
    let machine = Machine::under(root.path());
    assert_eq!(machine.cpu_permille_at(5_000_000_000), None);
    write(root.path(), after);
    machine.cpu_permille_at(6_000_000_000)
}

// Sixty-four cores, of which 1.25 are busy.
const HOST_BEFORE: (&str, &str) = ("proc/stat", "cpu  100 0 0 900 0 0 0 0 0 0\n");
const HOST_AFTER: (&str, &str) = ("proc/stat", "cpu  225 0 0 7175 0 0 0 0 0 0\n");

#[test]
fn cpu_is_a_share_of_the_quota() {
    let v2 = |max, used| {
        let before = [
            HOST_BEFORE,
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n"),
            ("sys/fs/cgroup/pod/cpu.max", max),
            ("sys/fs/cgroup/pod/cpu.stat", "usage_usec 1000000\nuser_usec 1\n"),
        ];
        cpu_permille(&before, &[HOST_AFTER, ("sys/fs/cgroup/pod/cpu.stat", used)])
    };
    assert_eq!(v2("125000 100000\n", "usage_usec 2250000\n"), Some(1000));
    assert_eq!(v2("250000 100000\n", "usage_usec 2250000\n"), Some(500));
    assert_eq!(v2("max 100000\n", "usage_usec 2250000\n"), Some(19));

    let v1 = |period, used| {
        let before = [
            ("proc/self/cgroup", "4:cpu,cpuacct:/docker/abc\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "125000\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_period_us", period),
            ("sys/fs/cgroup/cpuacct/cpuacct.usage", "1000000000\n"),
        ];
        cpu_permille(&before, &[("sys/fs/cgroup/cpuacct/cpuacct.usage", used)])
    };
    assert_eq!(v1("100000\n", "2250000000\n"), Some(1000));
    assert_eq!(v1("100000\n", "1500000000\n"), Some(400));
    assert_eq!(v1("0\n", "2250000000\n"), None);
    assert_eq!(cpu_permille(&[], &[]), None);
}

/// A machine of 200 CPUs over one second, in which those in `busy` are so and the rest are idle.
fn cpu_permille_with(
    allowed: &str,
    busy: std::ops::Range<u64>,
    quota: &str,
    used_ms: u64,
) -> Option<u32> {
    let stat = |ticks: u64| {
        let line = |name: String, busy: u64, all: u64| {
            format!(
                "cpu{name} {} 0 0 {} 0 0 0 0 0 0\n",
                9000 + busy * ticks,
                9000 + (all - busy) * ticks
            )
        };
        let cpus = (0..200).map(|cpu| line(cpu.to_string(), busy.contains(&cpu).into(), 1));
        line(" ".into(), busy.end - busy.start, 200) + &cpus.collect::<String>() + "intr 1 2 3\n"
    };
    let status =
        format!("Name:\tweb\nGroups:\t{}\nCpus_allowed_list:\t{allowed}\n", "1000 ".repeat(900));
    let before = [
        ("proc/stat", &*stat(0)),
        ("proc/self/status", &status),
        ("sys/fs/cgroup/cpu.max", quota),
        ("sys/fs/cgroup/cpu.stat", "usage_usec 0\n"),
    ];
    let used = format!("usage_usec {}\n", used_ms * 1000);
    cpu_permille(&before, &[("proc/stat", &stat(100)), ("sys/fs/cgroup/cpu.stat", &used)])
}

#[test]
fn cpu_is_a_share_of_the_cpus_allowed_where_those_are_the_bound() {
    let (none, two, too_many) = ("max 100000", "200000 100000", "80000000 100000");
    assert_eq!(cpu_permille_with("0-199", 0..200, too_many, 200_000), Some(1000));
    assert_eq!(cpu_permille_with("198-199", 198..200, none, 2000), Some(1000));
    assert_eq!(cpu_permille_with("0,5-6,199", 5..8, none, 2000), Some(500));
    assert_eq!(cpu_permille_with("7", 7..8, two, 1000), Some(1000));
    assert_eq!(cpu_permille_with("0-1", 2..200, none, 0), Some(0));
    // The neighbours of a container with a quota do not count against it.
    assert_eq!(cpu_permille_with("0-199", 0..200, two, 500), Some(250));
    assert_eq!(cpu_permille_with("300-301", 0..50, none, 0), Some(250));
}

#[test]
fn the_load_average_is_read() {
    let root = tempfile::tempdir().unwrap();
    assert_eq!(Machine::under(root.path()).load_permille(), None);
    write(root.path(), &[("proc/loadavg", "8.25 4.00 1.00 3/200 999\n")]);
    assert_eq!(Machine::under(root.path()).load_permille(), Some(8250));
    eventually({
        let machine = Machine::new();
        move || {
            machine.cpu_permille().is_some() && machine.load_permille().is_some() != cfg!(windows)
        }
    });
}

#[derive(Default)]
struct Dial(AtomicU32);

impl Readings for Dial {
    fn cpu_permille(&self) -> Option<u32> {
        Some(self.0.load(Relaxed))
    }

    fn load_permille(&self) -> Option<u32> {
        self.cpu_permille()
    }
}

fn with_dial(text: &str) -> (resilience::Guard, ManualClock, Arc<Dial>) {
    let (clock, dial) = (ManualClock::new(), Arc::new(Dial::default()));
    let options = Options::new().rules(rules(text)).clock(clock.clone()).readings(dial.clone());
    (options.open().unwrap().guard("a").unwrap(), clock, dial)
}

#[test]
fn shedding_on_cpu_does_not_swing() {
    let (a, clock, cpu) = with_dial("[system]; max_cpu=0.8");
    for second in 0..60 {
        let call = |_| {
            clock.advance(Duration::from_micros(500));
            passes_with(&a, Call::new().inbound(), 1) as u32
        };
        let admitted: u32 = (0..2000).map(call).sum();
        cpu.0.store(admitted.min(1000), Relaxed);
        assert!(admitted > 0 && (second < 20 || (600..=950).contains(&admitted)), "{admitted}");
    }
}

#[test]
fn a_high_load_holds_calls_to_the_capacity_seen() {
    let (a, clock, load) = with_dial("[system]; max_load=4.0");
    let inbound = Call::new().inbound();
    let serve_ten_at_a_time = || {
        for _ in 0..100 {
            let permits: Vec<_> = (0..10).flat_map(|_| a.enter_with(&inbound)).collect();
            clock.advance(ms(10));
            permits.into_iter().for_each(|permit| permit.succeed());
        }
        fill(&a, inbound).len()
    };
    assert_eq!(serve_ten_at_a_time(), 1000);
    load.0.store(5000, Relaxed);
    let seats = serve_ten_at_a_time();
    assert!((1..=12).contains(&seats), "{seats}");
    load.0.store(3000, Relaxed);
    assert_eq!(serve_ten_at_a_time(), 1000);
}

#[test]
fn any_share_can_be_shed_and_the_top_priority_goes_last() {
    let (a, clock, cpu) = with_dial("[system]; max_cpu=0.8");
    let mut admitted = [0; 2];
    for _ in 0..40 {
        admitted = [0; 2];
        // A hundred times what the processor can serve, and one call in 400 is critical.
        for call in 0..4000 {
            clock.advance(Duration::from_micros(250));
            let priority = if call % 400 == 0 { Priority::Critical } else { Priority::Normal };
            let call = Call::new().inbound().priority(priority);
            admitted[usize::from(priority == Priority::Normal)] += passes_with(&a, call, 1) as u32;
        }
        cpu.0.store((25 * (admitted[0] + admitted[1])).min(1000), Relaxed);
    }
    assert!(admitted[0] == 10 && (10..=30).contains(&admitted[1]), "{admitted:?}");
}
