//! Whose rules apply.
//!
//! A process *declares* the rules that it opens an engine with, and the files that it watches. A
//! shared engine keeps each declaration while a process that made it lives, and each source's rules
//! in force follow from those and from what an agent has published, unless a load outranks them.

mod change;
mod declarations;
mod draft;
mod own;
mod published;

pub(crate) use change::Change;
pub(crate) use declarations::Declarations;
pub(crate) use own::OwnRules;
pub use published::{Overridden, Publication};

use crate::rules::{self, Format, Rule};
use crate::{Error, Fault};

/// Rules from text that this library wrote.
pub(crate) fn parse(toml: &str) -> Result<Vec<Rule>, Error> {
    Ok(rules::parse(toml, "", Format::Toml).map_err(|_| Fault::Damaged)?.rules)
}
