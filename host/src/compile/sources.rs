//! The rules of every source as the segment keeps them: text, which any process can compile.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use resilience_core::engine::Platform;

use super::bytes;
use crate::rules::to_toml;
use crate::segment::{Segment, Tables};
use crate::sources::Declarations;

/// Parts the fields of the stored text. TOML and JSON escape it, and no source's name holds it.
const SEPARATOR: char = '\0';

/// One source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SourceText {
    pub(crate) name: String,
    /// Its rules in force, in our TOML.
    pub(crate) toml: String,
    pub(crate) declarations: Declarations,
}

impl SourceText {
    /// A source that a load has cleared is forgotten, unless processes have declared rules for it.
    pub(crate) fn is_kept(&self) -> bool {
        self.declarations.is_used() || self.toml != to_toml(&[])
    }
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
    let sources = sources.iter().map(|&[name, toml, declarations]| {
        let declarations = Declarations::decode(declarations, toml)?;
        Some(SourceText { name: name.to_owned(), toml: toml.to_owned(), declarations })
    });
    Some((version, sources.collect::<Option<_>>()?))
}

/// Writes the text of the next version. False if it does not fit.
pub(super) fn stage<'s>(
    tables: &Tables<'_>,
    segment: &Segment,
    sources: impl Iterator<Item = &'s SourceText>,
) -> bool {
    let mut stored = String::new();
    for source in sources {
        for field in [&source.name, &source.toml, &source.declarations.encode(&source.toml)] {
            stored.push_str(field);
            stored.push(SEPARATOR);
        }
    }
    let text = tables.texts[tables.core.version().wrapping_add(1) as usize % 2];
    let words = text.get(..1 + stored.len().div_ceil(8));
    words.is_some_and(|words| segment.back(words) && bytes::write(words, stored.as_bytes()))
}
