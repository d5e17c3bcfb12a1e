//! Which files are accepted as a segment.

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use resilience::{Options, remove_segment};

use crate::process::*;
use crate::support::*;

const NO_FOLDER: &str = if cfg!(windows) { "(os error 3)" } else { "No such file" };
pub const ONE_CALL: &str = "[[limit]]; resource='a'; rate='1/h'";

#[test]
fn the_default_segment_is_small_and_private() {
    let name = format!("test-{}-{}", std::process::id(), fastrand::u64(..));
    let options = Options::new().shared(&name);
    let engine = options.clone().open().unwrap();
    let path = engine.segment_path().unwrap().to_owned();
    let (file, sizes) = (path.metadata().unwrap(), engine.capacities());
    let in_use = remove_segment(options.clone());
    drop(engine);
    remove_segment(options).unwrap();
    assert_says(in_use, "still attached");
    let folder = match std::env::consts::OS {
        "linux" => "/dev/shm".into(),
        "macos" => "/var/tmp".into(),
        _ => std::env::home_dir().unwrap().join(r"AppData\Local\resilience"),
    };
    assert_eq!((&path, path.exists()), (&folder.join(format!("resilience-{name}")), false));
    assert_eq!((file.len() > 100 << 20, sizes.resources, sizes.processes), (true, 24_576, 4087));
    #[cfg(unix)]
    assert_eq!((file.mode() & 0o777, file.blocks() * 512 <= 4 << 20), (0o600, true));
}

#[test]
fn other_files_are_refused_and_left_alone() {
    let place = Place::new();
    fs::write(place.at("notes"), "precious").unwrap();
    let notes = Options::new().shared(place.at("notes"));
    assert_says(notes.clone().open(), "not a segment");
    assert_says(remove_segment(notes), "not a segment");
    assert_eq!(fs::read_to_string(place.at("notes")).unwrap(), "precious");
    assert_says(Options::new().shared(place.at("")).open(), "directory");
    assert_says(Options::new().shared(place.at("missing/segment")).open(), NO_FOLDER);
    assert_says(Options::new().shared("").open(), "empty");
}

#[test]
#[cfg(unix)]
fn links_and_files_that_anybody_can_write_are_refused() {
    let place = Place::new();
    let notes = Options::new().shared(place.at("notes"));
    fs::write(place.at("notes"), "").unwrap();
    std::os::unix::fs::symlink(place.at("notes"), place.path()).unwrap();
    assert_says(place.options().open(), "symbolic link");
    fs::set_permissions(place.at("notes"), fs::Permissions::from_mode(0o666)).unwrap();
    assert_says(notes.clone().open(), "every user can write");
    fs::hard_link(place.at("notes"), place.at("twin")).unwrap();
    assert_says(notes.open(), "hard link");
    assert_eq!(fs::read(place.at("notes")).unwrap(), b"");
}

#[test]
#[cfg(unix)]
fn a_limit_on_file_size_is_an_error_and_not_a_signal() {
    let place = Place::new();
    for bytes in [0, 4096] {
        let limited = Child::fork(|| {
            let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
            // SAFETY: the limit is valid.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &raw const limit) }, 0);
            assert_says(place.options().open(), "ulimit -f");
        });
        limited.succeeds();
        assert!(!place.path().exists());
    }
}

#[test]
fn a_damaged_header_and_a_wrong_size_are_errors() {
    let damaged = |damage: &dyn Fn(&fs::File)| {
        let place = Place::new();
        drop(place.open(ONE_CALL));
        damage(&fs::File::options().write(true).open(place.path()).unwrap());
        place.options().open()
    };
    let spoil = |at| move |file: &fs::File| overwrite(file, at, &[99]);
    assert_says(damaged(&spoil(8)), "damaged");
    assert_says(damaged(&spoil(0)), "damaged");
    assert_says(damaged(&spoil(49)), "damaged");
    assert_says(damaged(&|file| file.set_len(4096).unwrap()), "damaged");
    assert_says(damaged(&|file| file.set_len(20).unwrap()), "damaged");

    let place = Place::new();
    drop(place.attach());
    assert_eq!(Options::new().shared(place.path()).open().unwrap().capacities(), SMALL);
}

#[test]
#[cfg(unix)]
fn processes_carry_on_after_the_file_is_deleted_and_say_so() {
    if role().is_none() {
        let output = assert_passes(rerun("deleted"));
        // Once in the parent, and once in the child.
        return assert_eq!(output.matches("has been deleted").count(), 2, "{output}");
    }
    let (place, clock) = (Place::new(), resilience::ManualClock::new());
    let options = place.options().rules(rules("[[limit]]; resource='a'; rate='3/h'"));
    let engine = options.clock(clock.clone()).open().unwrap();
    let a = engine.guard("a").unwrap();
    assert!(a.allow() && !engine.is_segment_deleted());
    fs::remove_file(place.path()).unwrap();
    Child::fork(|| assert!(a.allow())).succeeds();
    let later_passes = (0..3).map(|_| (clock.advance(ms(1000)), passes(&a, 2)).1).sum::<usize>();
    assert_eq!((later_passes, engine.stats().unwrap().is_segment_deleted), (1, true));
}
