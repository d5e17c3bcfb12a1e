//! Following a rule file.
//!
//! The file is looked up by its path a few times a second. Unlike a subscription to its inode,
//! that follows an editor's rename, a ConfigMap's swapped link and a network file system alike.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::compile::Purpose;
use crate::os::file::fingerprint;
use crate::os::fork_depth;
use crate::rules::Format;
use crate::{Engine, Error, Fault, RuleSet};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A thread that reloads a file whenever it changes. Dropping this stops the thread.
#[derive(Debug)]
#[must_use = "dropping the watcher stops it"]
pub struct Watcher {
    /// Relaxed: unparking the thread orders it.
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    started_at_depth: u32,
}

impl Engine {
    /// Loads a file into `source` now, and starts a thread that does so after each change.
    ///
    /// A shared engine, as when it is opened, applies the file only if its rules differ from those
    /// last brought, so many workers can watch one file. A bad file leaves the rules as they were.
    /// `report` hears, on the watcher's thread, of each change that it applies or refuses.
    pub fn watch(
        &self,
        path: impl Into<PathBuf>,
        source: &str,
        format: Format,
        mut report: impl FnMut(Result<(), Error>) + Send + 'static,
    ) -> Result<Watcher, Error> {
        let path = path.into();
        let (engine, source, path) =
            (self.clone(), source.to_owned(), std::path::absolute(&path).unwrap_or(path));
        // A private engine has no other program or operator to defer to.
        let purpose = if self.segment_path().is_some() { Purpose::Bring } else { Purpose::Replace };
        let mut loaded = fingerprint(&path);
        engine.apply(&source, RuleSet::from_files([&path], format).as_ref(), purpose)?;

        let is_stopped = Arc::new(AtomicBool::new(false));
        let stop = is_stopped.clone();
        let follow = move || {
            let mut seen = loaded;
            while !stop.load(Relaxed) && engine.0.check_open().is_ok() {
                // A file that is being written may be valid and incomplete, so it must stand
                // still from one look to the next, and while it is read.
                let before = std::mem::replace(&mut seen, fingerprint(&path));
                let rules = (seen == before && seen != loaded)
                    .then(|| RuleSet::from_files([&path], format));
                if let Some(rules) = rules.filter(|_| fingerprint(&path) == seen) {
                    match engine.apply(&source, rules.as_ref(), purpose) {
                        Err(Error::Busy | Error::Fault(Fault::Closed)) => {}
                        Ok(false) => loaded = seen,
                        result => {
                            loaded = seen;
                            report(result.map(drop));
                        }
                    }
                }
                std::thread::park_timeout(POLL_INTERVAL);
            }
        };
        let thread = std::thread::Builder::new().name("resilience-watch".to_owned()).spawn(follow);
        let thread = thread.map_err(|error| {
            Error::Capacity(format!("cannot start the watcher's thread: {error}"))
        })?;
        Ok(Watcher { is_stopped, thread: Some(thread), started_at_depth: fork_depth() })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
        match self.thread.take() {
            Some(thread) if fork_depth() == self.started_at_depth => {
                thread.thread().unpark();
                // An error is a panic in `report`, which has already been printed.
                let _ = thread.join();
            }
            // A forked child has no such thread to join or detach.
            thread => std::mem::forget(thread),
        }
    }
}
