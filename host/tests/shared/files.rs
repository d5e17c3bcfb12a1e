//! Which files are accepted as a segment.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};

use resilience::{Call, Options, remove_segment};

use crate::process::*;
use crate::support::*;

const ONE_CALL: &str = "[[limit]]; resource='a'; rate='1/h'";
const GROUP: u32 = 61_000;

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
    assert_eq!(path.to_str().unwrap(), format!("/dev/shm/resilience-{name}"));
    assert!(file.blocks() * 512 <= 4 << 20 && !path.exists());
    assert_eq!((file.mode() & 0o777, sizes.resources, sizes.processes), (0o600, 24_576, 4087));
}

#[test]
fn links_and_other_files_are_refused_and_left_alone() {
    let place = Place::new();
    fs::write(place.at("notes"), "precious").unwrap();
    std::os::unix::fs::symlink(place.at("notes"), place.path()).unwrap();
    assert_says(place.options().open(), "symbolic link");
    let notes = Options::new().shared(place.at("notes"));
    assert_says(notes.clone().open(), "not a segment");
    assert_says(remove_segment(notes.clone()), "not a segment");
    fs::set_permissions(place.at("notes"), Permissions::from_mode(0o666)).unwrap();
    assert_says(notes.open(), "every user can write");
    assert_eq!(fs::read_to_string(place.at("notes")).unwrap(), "precious");
    assert_says(Options::new().shared(place.at("")).open(), "directory");
    assert_says(Options::new().shared(place.at("missing/segment")).open(), "No such file");
    assert_says(Options::new().shared("").open(), "empty");
}

#[test]
fn a_damaged_header_and_a_wrong_size_are_errors() {
    let damaged = |damage: &dyn Fn(&fs::File)| {
        let place = Place::new();
        drop(place.open(ONE_CALL));
        damage(&fs::File::options().write(true).open(place.path()).unwrap());
        place.options().open()
    };
    let overwrite = |at| move |file: &fs::File| file.write_all_at(&[99], at).unwrap();
    assert_says(damaged(&overwrite(8)), "damaged");
    assert_says(damaged(&overwrite(0)), "damaged");
    assert_says(damaged(&overwrite(49)), "damaged");
    assert_says(damaged(&|file| file.set_len(4096).unwrap()), "damaged");
    assert_says(damaged(&|file| file.set_len(20).unwrap()), "damaged");

    let place = Place::new();
    drop(place.attach());
    assert_eq!(Options::new().shared(place.path()).open().unwrap().capacities(), SMALL);
}

#[test]
fn a_segment_from_an_earlier_boot_starts_afresh_unless_it_is_in_use() {
    isolated(|| {
        let place = Place::new();
        let (engine, a) = place.open(ONE_CALL);
        assert!(a.allow());
        fs::write(place.at("boot_id"), "00000000-1111-2222-3333-444444444444\n").unwrap();
        mount(
            &["--bind", place.at("boot_id").to_str().unwrap()],
            "/proc/sys/kernel/random/boot_id",
        );
        // Some containers have a boot id of their own, and must not wipe a live segment.
        assert_says(place.options().open(), "still attached");
        assert!(!a.allow());
        drop((engine, a));
        assert_says(place.options().read_only().open(), "since the machine started");
        assert_eq!(passes(&place.open(ONE_CALL).1, 9), 1);
    });
}

#[test]
fn a_small_tmpfs_is_an_error_at_creation() {
    isolated(|| {
        mount(&["-t", "tmpfs", "-o", "size=64k", "tmpfs"], "/dev/shm");
        assert_says(Options::new().shared("large").open(), "No space left");
        assert_eq!(fs::read_dir("/dev/shm").unwrap().count(), 0);
    });
}

#[test]
fn users_share_a_segment_only_through_a_group_whatever_the_umask() {
    isolated(|| {
        mount(&["-t", "tmpfs", "tmpfs"], "/dev/shm");
        // SAFETY: the call takes only a number.
        unsafe { libc::umask(0o077) };
        let as_user = |user, work: &dyn Fn()| {
            let child = Child::fork(|| {
                become_user(user, GROUP);
                work();
            });
            child.succeeds();
        };
        // The second is what a creator leaves when it is killed before it has set the mode.
        as_user(61_001, &|| fs::write("/dev/shm/resilience-begun", "").unwrap());
        for name in ["new", "begun"] {
            let options = Options::new().shared(name).capacities(SMALL).rules(rules(ONE_CALL));
            let call = || options.clone().group(GROUP).open().unwrap().guard("a").unwrap().allow();
            as_user(61_001, &|| assert!(call()));
            let file = fs::metadata(format!("/dev/shm/resilience-{name}")).unwrap();
            assert_eq!((file.mode() & 0o777, file.gid()), (0o660, GROUP));
            as_user(61_002, &|| assert!(!call()));
            as_user(61_002, &|| assert_says(options.clone().open(), "`group`"));
            assert_says(options.clone().group(GROUP + 1).open(), "belongs to user 61001");
        }
    });
}

#[test]
fn processes_carry_on_after_the_file_is_deleted_and_say_so() {
    if role().is_none() {
        let output = assert_passes(again(&[], "deleted"));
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

#[test]
fn a_worker_may_drop_its_privileges_or_change_its_root_after_the_fork() {
    isolated(|| {
        let place = Place::new();
        let (_, a) = place.open("[[bulkhead]]; resource='a'; max=2");
        let confinements: [&dyn Fn(); 2] = [&|| become_user(61_001, GROUP), &|| {
            std::os::unix::fs::chroot(place.at("")).unwrap();
        }];
        for confine in confinements {
            let worker = Child::holding(|| {
                confine();
                a.enter()
            });
            assert_eq!((a.stats().unwrap().in_flight, fill(&a, Call::new()).len()), (1, 1));
            worker.kill();
            eventually(|| fill(&a, Call::new()).len() == 2);
        }
    });
}
