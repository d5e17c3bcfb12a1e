//! Telling a server's worker, which its master replaces when it ends, from any other process.

use std::fs;
use std::mem::MaybeUninit;

use super::{ProcessMark, kernel};

/// The last argument of a process that Python's `multiprocessing` starts in place of a fork.
const SPAWNED: &str = "--multiprocessing-fork";

/// This process's parent, if this is a worker of it: a copy of the same program, in the same
/// session, that has a socket to serve on. A daemon has a session of its own, and a program that a
/// shell or a service manager started is no copy.
pub(crate) fn master() -> Option<ProcessMark> {
    let is_copy = kernel::is_copy_of_parent(SPAWNED);
    let parent = std::os::unix::process::parent_id();
    // SAFETY: the calls take only numbers.
    let is_same_session = unsafe { libc::getsid(parent as libc::pid_t) == libc::getsid(0) };
    (is_copy && is_same_session && has_server_socket()).then(|| ProcessMark::of(parent))?
}

fn has_server_socket() -> bool {
    let entries = fs::read_dir(kernel::DESCRIPTORS).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).any(is_server_socket)
}

/// A stream with no peer, since some servers listen only once the application has loaded.
fn is_server_socket(descriptor: libc::c_int) -> bool {
    let (mut kind, mut len, mut no_room) = (0, size_of::<libc::c_int>() as libc::socklen_t, 0);
    let (place, mut peer) = ((&raw mut kind).cast(), MaybeUninit::<libc::sockaddr>::zeroed());
    // SAFETY: each length is at most that of its place, and neither call changes the descriptor.
    unsafe {
        libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_TYPE, place, &raw mut len) == 0
            && kind == libc::SOCK_STREAM
            && libc::getpeername(descriptor, peer.as_mut_ptr(), &raw mut no_room) != 0
    }
}
