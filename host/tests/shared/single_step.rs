//! A death between any two instructions.
//!
//! A child is traced one instruction at a time. Each time that it changes the segment, a copy is
//! opened and checked. Nobody holds a lock on the copy, so to it the child has just died.

use std::os::unix::fs::OpenOptionsExt;
use std::{io::Write, os::fd::AsRawFd};

use resilience::{Call, Capacities, Engine, Guard, ManualClock, Options};

use crate::process::*;
use crate::support::*;

const TINY: Capacities = Capacities { resources: 3, rules: 4, keys: 4, permits: 4, ..SMALL };

fn open(place: &Place) -> Engine {
    let options = Options::new().shared(place.path()).clock(ManualClock::new());
    options.capacities(TINY).lock_timeout(LONG_WAIT).open().unwrap()
}

/// Checks every state that `act` takes the segment through, and returns how many there were.
fn check_every_state(place: &Place, act: impl Fn(&Guard), check: impl Fn(&Guard)) -> usize {
    let a = open(place).guard("a").unwrap();
    let child = Child::fork(|| {
        // Joining and compiling the rules take many instructions, and are not under test.
        a.engine().stats().unwrap();
        // SAFETY: the calls take only numbers.
        unsafe {
            assert_eq!(libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize), 0);
            libc::raise(libc::SIGSTOP);
        }
        act(&a);
    });
    let file = std::fs::File::open(place.path()).unwrap();
    let len = file.metadata().unwrap().len() as usize;
    // SAFETY: the file keeps its size, and the child is stopped whenever the bytes are read.
    let live = unsafe {
        libc::mmap(
            std::ptr::null_mut(),
            len,
            libc::PROT_READ,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        )
    };
    let (copy, mut last, mut states) = (Place::new(), Vec::new(), 0);
    loop {
        let status = child.wait(0).unwrap();
        if !libc::WIFSTOPPED(status) {
            std::mem::forget(child);
            assert_eq!(status, 0);
            return states;
        }
        // SAFETY: see above.
        let bytes = unsafe { std::slice::from_raw_parts(live.cast::<u8>(), len) };
        if last != bytes {
            (last, states) = (bytes.to_vec(), states + 1);
            let mut opener = std::fs::File::options();
            let mut file =
                opener.write(true).create_new(true).mode(0o600).open(copy.path()).unwrap();
            file.write_all(bytes).unwrap();
            if cfg!(feature = "test-posix") {
                // The child's second sign of life is the first word after the header with its id.
                let words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
                let mark = words.skip(16).position(|word| word >> 42 == child.0 as u64).unwrap();
                overwrite(&file, 8 * (16 + mark as u64), &[0; 8]);
            }
            let survivor = open(&copy);
            survivor.stats().unwrap();
            check(&survivor.guard("a").unwrap());
            std::fs::remove_file(copy.path()).unwrap();
        }
        // SAFETY: the call takes only numbers.
        unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, child.0, 0_usize, 0_usize) };
    }
}

#[test]
fn a_death_anywhere_in_a_call_loses_no_seat() {
    let (place, call) = (Place::new(), || Call::new().key("k"));
    let text = "[[bulkhead]]; resource='a'; max=3; [[bulkhead]]; resource='a'; max=2; per='key';
        [[breaker]]; resource='a'; error_count=9";
    reload(&open(&place), text);
    let act = |a: &Guard| {
        let permits = [(); 3].map(|()| a.enter_with(&call()));
        permits.into_iter().flatten().for_each(|permit| permit.fail());
    };
    let check = |a: &Guard| {
        assert_eq!([call(), Call::new()].map(|call| fill(a, call).len()), [2, 3]);
    };
    assert!(check_every_state(&place, act, check) > 40);
}

#[test]
fn a_death_anywhere_in_a_reload_leaves_the_old_rules_or_the_new_with_their_state() {
    let place = Place::new();
    let variant = |resource, rate| {
        rules(&format!(
            "[[limit]]; resource='a'; rate='{rate}/s'; burst=5; [[bulkhead]]; resource='{resource}'; max=1"
        ))
    };
    let [old, new, later] = [variant("b", 1), variant("c", 2), variant("b", 3)];
    let engine = open(&place);
    engine.load_rules("default", &old).unwrap();
    assert_eq!(passes(&engine.guard("a").unwrap(), 2), 2);
    let check = |a: &Guard| {
        let engine = a.engine();
        let (wanted, held) = if engine.version() == 1 { (&old, "b") } else { (&new, "c") };
        assert_eq!(engine.rules(None).unwrap(), wanted.rules());
        assert_eq!(fill(&engine.guard(held).unwrap(), Call::new()).len(), 1);
        engine.load_rules("default", &later).unwrap();
        assert_eq!(passes(a, 9), 3);
    };
    let act = |a: &Guard| a.engine().load_rules("default", &new).unwrap();
    assert!(check_every_state(&place, act, check) > 40);
}

#[test]
fn a_death_anywhere_in_reclaiming_keeps_what_is_owed() {
    let place = Place::new();
    let engine = open(&place);
    reload(&engine, "[[bulkhead]]; resource='a'; max=1");
    engine.guard("forced").unwrap().force(resilience::Force::Open).unwrap();
    assert!(engine.guard("idle").unwrap().allow());
    let check = |a: &Guard| {
        let allows = |name| a.engine().guard(name).unwrap().allow();
        assert_eq!(["forced", "new", "idle", "a"].map(allows), [false, true, true, true]);
        assert_eq!(a.engine().stats().unwrap().resources.len(), 3);
    };
    assert!(check_every_state(&place, |a| drop(a.engine().guard("new").unwrap()), check) > 10);
}
