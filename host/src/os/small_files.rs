//! Reading the small files in which a kernel describes itself, without allocating.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Parses the start of a small file.
pub(super) fn read_start<T>(
    path: impl AsRef<Path>,
    parse: impl FnOnce(&[u8]) -> Option<T>,
) -> Option<T> {
    let _deferral = super::CancelDeferral::begin();
    let mut buffer = [0; 1024];
    let len = File::open(path).and_then(|mut file| file.read(&mut buffer)).ok()?;
    parse(&buffer[..len])
}

/// The first thing that `find` makes of a line of a file. A line too long for
/// the buffer comes in pieces.
pub(super) fn read_lines<T>(path: &Path, mut find: impl FnMut(&str) -> Option<T>) -> Option<T> {
    let _deferral = super::CancelDeferral::begin();
    let (mut file, mut buffer, mut kept) = (File::open(path).ok()?, [0; 2048], 0);
    loop {
        let len = kept + file.read(&mut buffer[kept..]).ok()?;
        let is_last = len == kept;
        let end = match buffer[..len].iter().rposition(|byte| *byte == b'\n') {
            Some(last) if !is_last => last + 1,
            _ if is_last || len == buffer.len() => len,
            _ => 0,
        };
        let lines = buffer[..end].split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        let found = lines.filter_map(|line| str::from_utf8(line).ok()).find_map(&mut find);
        if found.is_some() || is_last {
            return found;
        }
        buffer.copy_within(end..len, 0);
        kept = len - end;
    }
}
