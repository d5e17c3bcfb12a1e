//! Replacing a segment by a larger one with the same state.
//!
//! The successor is filled under another name and then renamed, so a kill at any point leaves one
//! whole segment. The old one's writers' lock lets one process do so at a time.

use std::path::PathBuf;

use crate::compile::WriteLock;
use crate::instance::Instance;
use crate::options::Access;
use crate::os::file;
use crate::segment::refusal;
use crate::{Capacities, DEFAULT_SOURCE, Error, Options};

impl Instance {
    /// It does nothing if another process has replaced the segment first.
    pub(super) fn replace_segment(
        &self,
        larger: Capacities,
        options: &Options,
    ) -> Result<(), Error> {
        let Some(path) = self.segment.path() else { return Ok(()) };
        // A release that would fail anyway must not part the running processes from later ones.
        if let Some(rules) = &options.rules {
            let source = options.source.as_deref().unwrap_or(DEFAULT_SOURCE);
            Options::new().capacities(larger).rules(rules.clone()).source(source).open()?;
        }
        let lock = WriteLock::take(self, self.lock_timeout)?;
        if self.segment.is_deleted() {
            return Ok(());
        }
        let mut draft = path.as_os_str().to_owned();
        draft.push(".successor");
        let draft = PathBuf::from(draft);
        // One may be left from a process that was killed.
        _ = file::remove(&draft);
        let group = options.group.or(self.segment.group());
        let options = Options { access: Access::Create, group, ..options.clone().shared(&draft) };
        let fill = || {
            let successor = Self::new(self.segment.successor(larger, &options)?, &options)?;
            let own_lock = WriteLock::take(&successor, self.lock_timeout)?;
            if !own_lock.adopt(&lock) {
                return Err(refusal(path, "its file system has no room for a larger copy"));
            }
            successor.inherit_loads(&own_lock, self)?;
            file::replace(&draft, path)
                .map_err(|error| refusal(path, format!("cannot replace it: {error}")))
        };
        fill().inspect_err(|_| _ = file::remove(&draft))
    }
}
