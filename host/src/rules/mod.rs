//! Rules: the one model, and the file formats that load into it.
//!
//! ```
//! use resilience::rules::{self, Format, Rule};
//!
//! let text = "[[limit]]\nresource = \"search\"\nrate = \"100/s\"\n";
//! let parsed = rules::parse(text, "rules.toml", Format::Auto)?;
//! assert_eq!(parsed.rules, [Rule::limit("search", "100/s".parse()?)]);
//! assert_eq!(rules::to_toml(&parsed.rules), text);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Rules built in code start from the same defaults as those in a file:
//!
//! ```
//! use resilience::rules::{self, Limit, Per, Rate, Rule, Target, Trip};
//!
//! let logins = Limit::new(Rate::per_minute(5)).per(Per::Key(0));
//! rules::validate(&[
//!     Rule::new("login", logins).with_message("too many attempts"),
//!     Rule::bulkhead(Target::resources(["orders.read", "orders.write"]), 8),
//!     Rule::breaker(Target::pattern("upstream/.+"), Trip::ErrorRatio(0.5)),
//! ])?;
//! # Ok::<(), rules::RuleError>(())
//! ```

pub mod bounds;
mod build;
mod describe;
mod document;
mod error;
mod files;
mod format;
mod hystrix;
mod identity;
mod model;
mod pattern;
mod sentinel;
pub(crate) mod set;
mod size;
mod toml_read;
mod toml_write;
mod units;
mod validate;

use error::{Fault, MAX_NOTES};
pub use error::{RuleError, ValueError};
pub(crate) use files::is_hystrix_file;
pub use files::read;
pub use format::Format;
pub use identity::{Difference, differences};
pub(crate) use identity::{Identified, identify, not_replaced, predecessors};
pub use model::*;
pub(crate) use pattern::resource_of_pattern;
pub use pattern::{Patterns, compile_pattern};
pub use toml_write::to_toml;
pub use units::{format_duration, parse_duration};
pub use validate::validate;

/// What a rule file holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parsed {
    /// Its rules, all valid.
    pub rules: Vec<Rule>,
    /// What an import ignored or changed, each as `file:line: text`.
    pub notes: Vec<String>,
    /// Those of the notes that tell of a likely mistake, such as a mistyped name.
    pub slips: Vec<String>,
}

/// Parses and validates rule text.
///
/// `origin` is a file name or a label. Errors carry it, and it hints at the format and at the
/// kind of a Sentinel file.
pub fn parse(text: &str, origin: &str, format: Format) -> Result<Parsed, RuleError> {
    collect(&[origin], |found| {
        size::check_bytes(text.len() as u64)?;
        let text = text.trim_start_matches('\u{feff}');
        if format::is_empty_set(text)? {
            return Ok(());
        }
        match format.resolve(text, origin) {
            Format::Toml => toml_read::read(text, found),
            Format::Hystrix => hystrix::read(&[(text, origin)], found),
            kind => sentinel::read(text, origin, kind, found),
        }
    })
}

/// What a parser finds in the texts of these `origins`.
fn collect(
    origins: &[&str],
    parser: impl FnOnce(&mut validate::Checked) -> Result<(), Fault>,
) -> Result<Parsed, RuleError> {
    let mut found = validate::Checked::default();
    let checked = parser(&mut found).and_then(|()| size::check_stored(&found.rules));
    checked.map_err(|fault| fault.locate(origins))?;
    found.notes.sort_by_key(|note| note.line);
    if found.notes.len() > MAX_NOTES {
        found.notes.truncate(MAX_NOTES);
        found.notes.push(Fault::whole(format!("there are more than these {MAX_NOTES} notes")));
    }
    let mut parsed = Parsed { rules: found.rules, ..Parsed::default() };
    for note in found.notes {
        let (is_slip, text) = (note.is_slip, note.locate(origins).to_string());
        parsed.slips.extend(is_slip.then(|| text.clone()));
        parsed.notes.push(text);
    }
    Ok(parsed)
}
