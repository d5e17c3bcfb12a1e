//! Opening a segment's file. Who may use it is decided by its folder, whose access list it inherits.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Wdk::Foundation::OBJECT_ATTRIBUTES;
use windows_sys::Wdk::Storage::FileSystem::{
    FILE_NETWORK_OPEN_INFORMATION, FileFsSizeInformation, NtQueryFullAttributesFile,
    NtQueryVolumeInformationFile,
};
use windows_sys::Win32::Foundation::{OBJ_CASE_INSENSITIVE, UNICODE_STRING};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_ATTRIBUTE_REPARSE_POINT, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_FLAG_OPEN_REPARSE_POINT, GetFileInformationByHandle,
};
use windows_sys::Win32::System::IO::{DeviceIoControl, IO_STATUS_BLOCK};
use windows_sys::Win32::System::Ioctl::FSCTL_SET_SPARSE;

pub(crate) use super::lock::{Lock, is_locked};
use super::names::{finish_replacing, wide};
pub(crate) use super::names::{path_for_name, remove, replace};
use super::system::check;

/// The volume and the file's number on it.
pub(super) fn identity_of(file: &File) -> io::Result<[u32; 3]> {
    let mut info = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and `info` is a valid place for the result.
    check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &raw mut info) })?;
    Ok([info.dwVolumeSerialNumber, info.nFileIndexHigh, info.nFileIndexLow])
}

/// It does not open the file, since an editor cannot replace a file that is open.
pub(crate) fn fingerprint(path: &Path) -> Option<impl Copy + Eq + Send + use<>> {
    let mut file = attributes(path)?;
    if file.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT != 0 {
        file = attributes(&path.canonicalize().ok()?)?;
    }
    Some([file.EndOfFile, file.CreationTime, file.LastWriteTime, file.ChangeTime])
}

fn attributes(path: &Path) -> Option<FILE_NETWORK_OPEN_INFORMATION> {
    let mut path = wide(path).ok()?;
    // The kernel writes the prefix `\\?\` as `\??\`.
    *path.get_mut(1)? = b'?'.into();
    let len_bytes = u16::try_from(2 * (path.len() - 1)).ok()?;
    let name =
        UNICODE_STRING { Length: len_bytes, MaximumLength: len_bytes, Buffer: path.as_mut_ptr() };
    let object = OBJECT_ATTRIBUTES {
        Length: size_of::<OBJECT_ATTRIBUTES>() as u32,
        ObjectName: &raw const name,
        Attributes: OBJ_CASE_INSENSITIVE,
        ..Default::default()
    };
    let mut file = FILE_NETWORK_OPEN_INFORMATION::default();
    // SAFETY: `object` points at a name of the length that it states, and `file` is a valid place.
    (unsafe { NtQueryFullAttributesFile(&raw const object, &raw mut file) } >= 0).then_some(file)
}

pub(super) fn opener(is_writable: bool) -> OpenOptions {
    // A link or a folder is opened as itself, so that the error can say what it is.
    let flags = FILE_FLAG_OPEN_REPARSE_POINT | FILE_FLAG_BACKUP_SEMANTICS;
    let mut opener = OpenOptions::new();
    opener.read(true).write(is_writable).custom_flags(flags);
    opener
}

fn refuse_group(group: Option<u32>) -> io::Result<()> {
    let cause = "Windows has no `group` option; give a path in a folder that the users share";
    group.map_or(Ok(()), |_| Err(io::Error::other(cause)))
}

pub(crate) fn open_trusted(path: &Path, is_writable: bool, group: Option<u32>) -> io::Result<File> {
    refuse_group(group)?;
    let file = opener(is_writable).open(path).or_else(|_| {
        _ = finish_replacing(path);
        opener(is_writable).open(path)
    })?;
    match file.metadata()?.file_type() {
        kind if kind.is_symlink() => Err(io::Error::other("it is a symbolic link")),
        kind if kind.is_dir() => Err(io::Error::other("it is a directory")),
        _ => Ok(file),
    }
}

pub(crate) fn create(path: &Path, group: Option<u32>) -> io::Result<File> {
    refuse_group(group)?;
    opener(true).create_new(true).open(path)
}

pub(crate) fn is_own(_: &File) -> io::Result<bool> {
    Ok(true)
}

pub(crate) fn sharing_group(_: &File) -> Option<u32> {
    None
}

pub(crate) fn set_access(_: &File, group: Option<u32>) -> io::Result<()> {
    refuse_group(group)
}

pub(crate) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(bytes, offset)
}

pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let is_whole = file.seek_write(bytes, offset)? == bytes.len();
    if is_whole { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
}

/// A file system that has no holes gives the file all of its blocks instead.
pub(crate) fn extend_with_hole(file: &File, len_bytes: u64) -> io::Result<()> {
    let handle = file.as_raw_handle();
    // SAFETY: the handle is open and synchronous, and the request has no input or output.
    unsafe {
        DeviceIoControl(handle, FSCTL_SET_SPARSE, null(), 0, null_mut(), 0, &mut 0, null_mut())
    };
    file.set_len(len_bytes)
}

/// Only sees that there is room. The blocks are taken when the mapping is written.
pub(crate) fn back(file: &File, _offset_bytes: usize, len_bytes: usize) -> io::Result<()> {
    let is_full = space(file).is_some_and(|(free, _)| free < len_bytes as u64);
    if is_full { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
}

pub(crate) fn space(file: &File) -> Option<(u64, u64)> {
    let (mut sizes, mut outcome) = ([0_u64; 3], IO_STATUS_BLOCK::default());
    let (handle, place, len) =
        (file.as_raw_handle(), sizes.as_mut_ptr().cast(), size_of_val(&sizes) as u32);
    // SAFETY: the handle is open and synchronous, and the pointer and the length are those of `sizes`.
    let status = unsafe {
        NtQueryVolumeInformationFile(handle, &raw mut outcome, place, len, FileFsSizeInformation)
    };
    // The last holds the sectors in a unit, and the bytes in a sector.
    let [all_units, free_units, unit] = sizes;
    let bytes = |units: u64| units.saturating_mul((unit >> 32) * u64::from(unit as u32));
    (status >= 0 && all_units != 0).then(|| (bytes(free_units), bytes(all_units)))
}
