//! Segments under other users, other mounts and other boots.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use resilience::{Call, Options};

use crate::files::ONE_CALL;
use crate::process::*;
use crate::support::*;

const GROUP: u32 = 61_000;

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

#[test]
fn a_name_works_where_there_is_no_dev_shm() {
    isolated(|| {
        mount(&["-t", "tmpfs", "tmpfs"], "/tmp");
        let open =
            || Options::new().shared("lambda").capacities(SMALL).rules(rules(ONE_CALL)).open();
        let call_as = |user, work: &dyn Fn()| {
            let child = Child::fork(|| {
                become_user(user, GROUP);
                work();
            });
            child.succeeds();
        };
        let passes = || open().unwrap().guard("a").unwrap().allow();
        mount(&["-t", "tmpfs", "tmpfs"], "/dev");
        call_as(61_001, &|| assert!(passes()));
        let file = fs::metadata("/tmp/resilience-lambda").unwrap();
        assert_eq!((file.uid(), file.mode() & 0o777), (61_001, 0o600));
        // One that cannot be written is as good as none.
        fs::create_dir("/dev/shm").unwrap();
        call_as(61_001, &|| {
            // SAFETY: a forked child has one thread.
            unsafe { std::env::set_var("TMPDIR", "/var/tmp") };
            assert!(!passes());
        });
        call_as(61_002, &|| assert_says(open(), "`group`"));

        fs::set_permissions("/tmp", Permissions::from_mode(0o777)).unwrap();
        call_as(61_001, &|| assert_says(open(), "other users could replace it"));
        fs::set_permissions("/tmp", Permissions::from_mode(0o1777)).unwrap();
        std::os::unix::fs::chown("/tmp", Some(61_002), None).unwrap();
        call_as(61_001, &|| assert_says(open(), "other users could replace it"));
        fs::remove_file("/tmp/resilience-lambda").unwrap();
        fs::set_permissions("/tmp", Permissions::from_mode(0o755)).unwrap();
        call_as(61_001, &|| assert_says(open(), "no writable /dev/shm or /tmp"));
    });
}
