//! Reading rule files from disk.

use std::io::Read;
use std::path::Path;

use super::bounds::MAX_FILE_BYTES;
use super::error::Fault;
use super::{Format, Parsed, RuleError, collect, format, hystrix, parse, size};

/// Reads, parses and validates a rule file of at most 16 MiB.
pub fn read(path: &Path, format: Format) -> Result<Parsed, RuleError> {
    File::read(path, format)?.parse(format)
}

/// False if it cannot be read.
pub(crate) fn is_hystrix_file(path: &Path, format: Format) -> bool {
    File::read(path, format).is_ok_and(|file| file.is_hystrixs(format))
}

/// A rule file's text.
pub(super) struct File {
    origin: String,
    text: String,
}

impl File {
    pub(super) fn read(path: &Path, format: Format) -> Result<Self, RuleError> {
        let origin = path.to_string_lossy().into_owned();
        let unreadable = |error| RuleError::new(&origin, None, format!("cannot read it: {error}"));
        let file = std::fs::File::open(path).map_err(unreadable)?;
        let locate = |fault: Fault| fault.locate(&[&origin]);
        size::check_bytes(file.metadata().map_err(unreadable)?.len()).map_err(locate)?;
        // A pipe reports no length, so the read is bounded as well.
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        size::check_bytes(bytes.len() as u64).map_err(locate)?;
        let text = format::decode(bytes, &origin, format).map_err(locate)?;
        Ok(Self { origin, text })
    }

    pub(super) fn parse(&self, format: Format) -> Result<Parsed, RuleError> {
        parse(&self.text, &self.origin, format)
    }

    fn content(&self) -> &str {
        self.text.trim_start_matches('\u{feff}')
    }

    /// Whether it holds Hystrix's settings, which other such files add to.
    pub(super) fn is_hystrixs(&self, format: Format) -> bool {
        match format::is_empty_set(self.content()) {
            // It keeps its place among the others for when it is filled.
            Ok(true) => format.resolve("", &self.origin) == Format::Hystrix,
            Ok(false) => format.resolve(self.content(), &self.origin) == Format::Hystrix,
            Err(_) => false,
        }
    }
}

/// Parses Hystrix's files as one, as Hystrix and Spring do: a command in one takes the defaults of
/// another, and a later file's property replaces an earlier one's.
pub(super) fn parse_together(files: &[File]) -> Result<Parsed, RuleError> {
    let filled = files.iter().filter(|file| !format::is_empty_set(file.content()).unwrap_or(false));
    let texts = Vec::from_iter(filled.map(|file| (file.content(), file.origin.as_str())));
    if texts.is_empty() {
        return Ok(Parsed::default());
    }
    let origins = Vec::from_iter(texts.iter().map(|(_, origin)| *origin));
    collect(&origins, |found| hystrix::read(&texts, found))
}
