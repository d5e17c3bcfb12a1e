//! Tests that need namespaces or other users run themselves again as root, through `sudo` if need be.

use std::process::Command;

use crate::process::*;

/// Runs the current test again as root, under `unshare` with these options.
pub fn again(unshare: &[&str], role: &str) -> Command {
    // SAFETY: the call takes nothing and cannot fail.
    let is_root = unsafe { libc::geteuid() } == 0;
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args((!is_root).then_some("env"));
    command.arg(format!("{ROLE}={role}")).arg("unshare").args(unshare);
    let test = rerun(role);
    command.arg(test.get_program()).args(test.get_args());
    command
}

/// Runs `test` as root, alone in a process that has mounts of its own.
pub fn isolated(test: impl FnOnce()) {
    match role() {
        Some(_) => test(),
        None => drop(assert_passes(again(&["--mount"], "isolated"))),
    }
}

pub fn mount(arguments: &[&str], target: impl AsRef<std::ffi::OsStr>) {
    assert!(role().is_some(), "only a test in a namespace of its own may mount");
    assert!(Command::new("mount").args(arguments).arg(target).status().unwrap().success());
}

pub fn become_user(user: u32, group: u32) {
    // SAFETY: the calls take only numbers and an empty list.
    unsafe {
        assert_eq!(libc::setgroups(0, std::ptr::null()), 0);
        assert_eq!((libc::setgid(group), libc::setuid(user)), (0, 0));
    }
}
