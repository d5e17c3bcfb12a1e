//! Where a segment's file is, and how it loses its name.
//!
//! A file that is mapped can be renamed, but neither deleted nor replaced. So it is moved aside, and
//! a replacement takes two steps. The successor waits under a name of its own meanwhile, and whoever
//! finds the segment missing takes the second step, so a kill between the two loses nothing.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use windows_sys::Win32::Storage::FileSystem::{DELETE, FILE_FLAG_DELETE_ON_CLOSE, MoveFileExW};
use windows_sys::Win32::UI::Shell::GetUserProfileDirectoryW;

use super::system::{check, random};

/// The handle that stands for this process's token.
const OWN_TOKEN: isize = -4;
const WAITING: &str = ".next";
const RETIRED: &str = ".retired-";

/// In the user's profile, which other users cannot reach. No variable decides, since processes
/// differ in those.
pub(crate) fn path_for_name(name: &OsStr) -> io::Result<PathBuf> {
    if name.as_encoded_bytes().iter().any(|byte| br#"<>:"|?*"#.contains(byte)) {
        return Err(io::Error::other(r#"a name cannot have any of < > : " | ? * on Windows"#));
    }
    // Some of the system's calls drop these from the end of a name, and others keep them.
    if let [.., b'.' | b' '] = name.as_encoded_bytes() {
        return Err(io::Error::other("a name cannot end in a dot or a space on Windows"));
    }
    let (mut profile, mut len) = ([0; 1024], 1024);
    // SAFETY: `len` is the length of `profile`.
    check(unsafe { GetUserProfileDirectoryW(OWN_TOKEN as _, profile.as_mut_ptr(), &raw mut len) })
        .map_err(|error| {
            io::Error::other(format!("the user has no profile: {error}; give a path"))
        })?;
    let profile = profile.split(|unit| *unit == 0).next().unwrap_or_default();
    let folder = Path::new(&OsString::from_wide(profile)).join(r"AppData\Local\resilience");
    fs::create_dir_all(&folder)?;
    Ok(with_ending(&folder.join("resilience-"), name))
}

fn with_ending(path: &Path, ending: impl AsRef<OsStr>) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(ending);
    path.into()
}

/// A path for the system's calls, in the form that has no limit on its length.
pub(super) fn wide(path: &Path) -> io::Result<Vec<u16>> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let folder = fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned());
    Ok(folder.join(name).as_os_str().encode_wide().chain([0]).collect())
}

/// Gives the name to a successor that waits for it, unless a file has it.
pub(super) fn finish_replacing(path: &Path) -> io::Result<()> {
    let (from, to) = (wide(&with_ending(path, WAITING))?, wide(path)?);
    // SAFETY: both paths end in NUL.
    check(unsafe { MoveFileExW(from.as_ptr(), to.as_ptr(), 0) })
}

pub(crate) fn replace(draft: &Path, path: &Path) -> io::Result<()> {
    let waiting = with_ending(path, WAITING);
    _ = retire(&waiting, path);
    fs::rename(draft, &waiting)?;
    retire(path, path).inspect_err(|_| _ = retire(&waiting, path))?;
    match finish_replacing(path) {
        Err(_) if !waiting.exists() => Ok(()),
        finished => finished,
    }
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    _ = retire(&with_ending(path, WAITING), path);
    retire(path, path)
}

/// Moves a file of a segment aside, to go with its last handle. One whose last process was killed
/// may have stayed, so each is tried again.
fn retire(file: &Path, segment: &Path) -> io::Result<()> {
    let start = with_ending(segment, RETIRED);
    fs::rename(file, with_ending(&start, format!("{:016x}", random())))?;
    let entries = segment.parent().and_then(|folder| fs::read_dir(folder).ok());
    for path in entries.into_iter().flatten().flatten().map(|entry| entry.path()) {
        let ending =
            path.as_os_str().as_encoded_bytes().strip_prefix(start.as_os_str().as_encoded_bytes());
        if ending
            .is_some_and(|ending| ending.len() == 16 && ending.iter().all(u8::is_ascii_hexdigit))
        {
            _ = File::options()
                .access_mode(DELETE)
                .custom_flags(FILE_FLAG_DELETE_ON_CLOSE)
                .open(path);
        }
    }
    Ok(())
}
