//! Names whose file has another layout than this library's.
//!
//! The segment of this layout then lies beside the named file. A library that meets a layout it
//! does not know may refuse to start, so the name is left to the other: its workers can be recycled
//! during an upgrade, and a rollback can start after one.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::file::{first_words, is_in_use, path_of, refusal};
use super::layout::{LAYOUT_VERSION, PREAMBLE_WORDS, Preamble, Unusable};
use super::layout_1::{self, Contents};
use crate::os::{SharedFile, boot_id, file};
use crate::{Error, Options};

pub(super) fn path_beside(named: &Path) -> PathBuf {
    let mut path = named.as_os_str().to_owned();
    path.push(format!(".layout-{LAYOUT_VERSION}"));
    path.into()
}

/// Where a name's segment is.
pub(crate) struct Location {
    pub(crate) path: PathBuf,
    pub(crate) earlier: Option<Earlier>,
}

/// A segment of an earlier layout under the name.
pub(crate) struct Earlier {
    file: SharedFile,
    pub(crate) contents: Contents,
    pub(crate) is_in_use: bool,
    /// Whether any process is attached to the segment beside it. `None` if there is none.
    pub(crate) successor_is_in_use: Option<bool>,
}

/// Any other file is left to the opening, which says what is wrong with it.
fn of_other_layout(path: &Path, group: Option<u32>) -> Option<(SharedFile, [u64; PREAMBLE_WORDS])> {
    let file = SharedFile::new(file::open_trusted(path, false, group).ok()?, path, false).ok()?;
    let words = first_words(&*file.get().ok()?).ok()??;
    let is_other = matches!(Preamble::decode(words, boot_id().ok()?), Err(Unusable::OtherLayout));
    is_other.then_some((file, words))
}

impl Location {
    pub(crate) fn find(name: &Path, options: &Options) -> Result<Self, Error> {
        let named = path_of(name)?;
        // In this order, since the named file is deleted only once its successor exists.
        let (other, beside) = (of_other_layout(&named, options.group), path_beside(&named));
        match other {
            None if !beside.exists() => Ok(Self { path: named, earlier: None }),
            Some((file, preamble @ [_, 1, ..])) => {
                let read = |file: &File| Ok((layout_1::read(file, &preamble)?, is_in_use(file)?));
                let successor = file::open_trusted(&beside, false, options.group).ok();
                let successor_is_in_use = successor.map(|file| is_in_use(&file).unwrap_or(true));
                let (contents, is_in_use) = file
                    .get()
                    .and_then(|file| read(&file))
                    .map_err(|error| refusal(&named, error))?;
                let earlier = Earlier { file, contents, is_in_use, successor_is_in_use };
                Ok(Self { path: beside, earlier: Some(earlier) })
            }
            _ => Ok(Self { path: beside, earlier: None }),
        }
    }
}

impl Earlier {
    pub(crate) fn path(&self) -> &Path {
        self.file.path()
    }

    /// Its processes notice, and say so in their log. If this user may not delete it, it stays.
    pub(crate) fn delete(&self) {
        if !self.file.is_deleted() {
            _ = file::remove(self.path());
        }
    }
}
