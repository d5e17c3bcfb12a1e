//! The rules of every source as the segment keeps them: text, which any process can compile.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use resilience_core::Key;
use resilience_core::engine::Engine as Core;

use super::bytes;
use crate::segment::Tables;

/// Parts the fields of the stored text. Our TOML escapes it, and no path or source name holds it.
const SEPARATOR: char = '\0';
const PATH_SEPARATOR: char = '\n';

/// One source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SourceText {
    pub(crate) name: String,
    /// Its rules, in our TOML.
    pub(crate) toml: String,
    /// A digest of the rules that the last opener brought. Empty if none has brought any.
    pub(super) brought_digest: String,
    /// The files that it brought them from.
    pub(super) brought_files: Vec<String>,
}

/// Stands for a program's rule files in the table of processes.
pub(crate) fn files_tag(core: &Core<'_>, source: &str, files: &[String]) -> u32 {
    core.hash(Key::Bytes(format!("{source}{SEPARATOR}{}", files.join("\n")).as_bytes())) as u32
}

/// The sources at one version. `None` if the text is damaged.
pub(super) fn read(tables: &Tables<'_>) -> Option<(u64, Vec<SourceText>)> {
    let (version, stored) = loop {
        let version = tables.core.version();
        let stored = bytes::read(tables.texts[version as usize % 2]);
        // Pairs with the fence after the writers' lock is taken.
        fence(SeqCst);
        if tables.core.version() == version {
            break (version, String::from_utf8(stored?).ok()?);
        }
    };
    let fields: Vec<&str> = stored.split_terminator(SEPARATOR).collect();
    let (sources, []) = fields.as_chunks() else { return None };
    let sources = sources.iter().map(|&[name, toml, digest, files]| SourceText {
        name: name.to_owned(),
        toml: toml.to_owned(),
        brought_digest: digest.to_owned(),
        brought_files: files.split_terminator(PATH_SEPARATOR).map(str::to_owned).collect(),
    });
    Some((version, sources.collect()))
}

/// Writes the text of the next version. False if it does not fit.
pub(super) fn stage<'s>(
    tables: &Tables<'_>,
    sources: impl Iterator<Item = &'s SourceText>,
) -> bool {
    let mut stored = String::new();
    for source in sources {
        let files: String =
            source.brought_files.iter().map(|file| format!("{file}{PATH_SEPARATOR}")).collect();
        for field in [&source.name, &source.toml, &source.brought_digest, &files] {
            stored.push_str(field);
            stored.push(SEPARATOR);
        }
    }
    bytes::write(
        tables.texts[tables.core.version().wrapping_add(1) as usize % 2],
        stored.as_bytes(),
    )
}
