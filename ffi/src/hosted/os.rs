//! What differs between operating systems.

use std::path::Path;

/// Any bytes are a path.
#[cfg(unix)]
pub(super) fn path_of(bytes: &[u8]) -> Option<&Path> {
    Some(Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes)))
}

/// A path is in UTF-8, whatever the code page.
#[cfg(windows)]
pub(super) fn path_of(bytes: &[u8]) -> Option<&Path> {
    str::from_utf8(bytes).ok().map(Path::new)
}
