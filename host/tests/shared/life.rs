//! A process that lives is never taken for dead, and one that has gone always is.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;

use resilience::{Call, Counter, Guard, Options};

use crate::process::*;
use crate::support::*;

const ONE_SEAT: &str = "[[bulkhead]]; resource='a'; max=1";

/// A segment's path on a real overlay mount, as any path on a container's root is.
fn on_overlay() -> PathBuf {
    mount(&["-t", "tmpfs", "tmpfs"], "/dev/shm");
    for folder in ["lower", "upper", "work", "merged"] {
        fs::create_dir(format!("/dev/shm/{folder}")).unwrap();
    }
    let layers = "lowerdir=/dev/shm/lower,upperdir=/dev/shm/upper,workdir=/dev/shm/work";
    mount(&["-t", "overlay", "-o", layers, "overlay"], "/dev/shm/merged");
    "/dev/shm/merged/segment".into()
}

fn open(path: &PathBuf) -> Guard {
    let options = Options::new().shared(path).capacities(SMALL).rules(rules(ONE_SEAT));
    options.open().unwrap().guard("a").unwrap()
}

fn close_all_descriptors() {
    // SAFETY: only children call this, and they never drop the files that they inherited.
    (3..1024).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
}

/// Reading statistics takes back the permits of every process that seems dead.
#[track_caller]
fn assert_seat_is_held(a: &Guard) {
    assert_eq!((a.stats().unwrap().in_flight, a.allow()), (1, false));
}

/// Leaves only the file lock to tell by, as for a process in another PID namespace.
fn hide_other_processes(from: &Child) {
    mount(&["-t", "tmpfs", "tmpfs"], format!("/proc/{}", from.0));
}

#[test]
fn a_bulkhead_holds_across_processes_on_overlayfs() {
    isolated(|| {
        let (path, [admitted]) = (on_overlay(), board());
        let enter = || {
            let permit = open(&path).enter().map(|permit| permit.into_owned());
            // Another engine that comes and goes must not take the first one's lock with it.
            drop(open(&path));
            permit.inspect(|_| _ = admitted.fetch_add(1, SeqCst))
        };
        let workers: Vec<_> =
            (0..3).map(|_| Child::holding(enter)).inspect(hide_other_processes).collect();
        let a = open(&path);
        assert_seat_is_held(&a);
        assert_eq!((admitted.load(SeqCst), a.engine().stats().unwrap().processes), (1, 4));
        drop(workers);
        eventually(|| a.allow());
    });
}

#[test]
fn on_overlayfs_neither_a_child_nor_a_new_program_keeps_a_permit_alive() {
    isolated(|| {
        let (path, [orphan_id, may_exec]) = (on_overlay(), board());
        let a = open(&path);
        let parent = Child::holding(|| {
            let permit = a.enter().unwrap();
            let orphan = Child::holding(|| {
                end_with_parent(false);
            });
            orphan_id.store(orphan.0 as u64, SeqCst);
            (permit, orphan)
        });
        let _orphan = Child(orphan_id.load(SeqCst) as libc::pid_t);
        assert_seat_is_held(&a);
        parent.kill();
        eventually(|| a.stats().unwrap().in_flight == 0);

        let _replaced = Child::fork(|| {
            let _permit = a.enter().unwrap();
            eventually(|| may_exec.load(SeqCst) != 0);
            panic!("{}", std::process::Command::new("sleep").arg("600").exec());
        });
        eventually(|| a.stats().unwrap().in_flight == 1);
        may_exec.store(1, SeqCst);
        eventually(|| a.allow());
    });
}

#[test]
fn a_lock_that_the_program_closes_costs_it_no_permit_and_is_taken_again() {
    isolated(|| {
        let (path, [stage]) = (on_overlay(), board());
        let a = open(&path);
        let daemon = Child::fork(|| {
            let _permit = a.enter().unwrap();
            close_all_descriptors();
            stage.store(1, SeqCst);
            eventually(|| stage.load(SeqCst) == 2);
            std::thread::sleep(ms(500));
            assert!(!a.allow());
            stage.store(3, SeqCst);
            std::thread::sleep(LONG_WAIT);
        });
        eventually(|| stage.load(SeqCst) == 1);
        assert_seat_is_held(&open(&path));
        stage.store(2, SeqCst);
        eventually(|| stage.load(SeqCst) == 3);
        hide_other_processes(&daemon);
        assert_seat_is_held(&a);
        daemon.kill();
        eventually(|| a.allow());
    });
}

#[test]
fn a_daemons_own_files_are_never_taken_for_the_segment() {
    let place = Place::new();
    let (engine, a) = place.open("[[bulkhead]]; resource='a'; max=4");
    let held = fill(&a, Call::new());
    let daemon = Child::fork(|| {
        let second = place.options().open().unwrap();
        close_all_descriptors();
        let log = |_| File::options().create(true).append(true).open(place.at("log")).unwrap();
        let logs: Vec<_> = (0..200).map(log).collect();
        assert_eq!((a.stats().unwrap().in_flight, a.allow()), (4, false));
        assert!(!engine.is_segment_deleted());
        drop(second);
        logs.iter().for_each(|mut log| log.write_all(b"x").unwrap());
    });
    daemon.succeeds();
    assert_eq!(fs::read(place.at("log")).unwrap().len(), 200);
    assert_eq!((held.len(), count(&a, Counter::Recovered)), (4, 0));
}

#[test]
fn a_worker_without_privileges_may_drop_another_engine_of_its_segment() {
    isolated(|| {
        let place = Place::new();
        let (_, a) = place.open(ONE_SEAT);
        let worker = Child::holding(|| {
            let second = place.attach();
            become_user(61_001, 61_000);
            let permit = a.enter().unwrap();
            drop(second);
            permit
        });
        hide_other_processes(&worker);
        assert_seat_is_held(&a);
        worker.kill();
        eventually(|| a.allow());
    });
}
