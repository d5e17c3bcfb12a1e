//! Following a rule file.
//!
//! The file is looked up by its path a few times a second. Unlike a subscription to its inode,
//! that follows an editor's rename, a ConfigMap's swapped link and a network file system alike.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::os::file::fingerprint;
use crate::os::fork_depth;
use crate::rules::Format;
use crate::sources::{Change, WatchedFile};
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
    /// Each file that is watched under one source keeps its own rules. In a shared engine a change
    /// reaches every process that had the same file, so one watcher serves all and many do no harm.
    /// A bad file leaves the rules as they were.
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
        let is_stopped = Arc::new(AtomicBool::new(false));
        let (stop, mut loaded) = (is_stopped.clone(), fingerprint(&path));
        let file = WatchedFile { path: path.clone(), watcher: Arc::downgrade(&stop) };
        engine.apply(
            &source,
            RuleSet::from_files([&path], format).as_ref(),
            Change::Watch(&file),
        )?;

        let follow = move || {
            OWN_FLAG.set(Arc::as_ptr(&stop));
            let mut seen = loaded;
            while !stop.load(Relaxed) && engine.0.check_open().is_ok() {
                // A file that is being written may be valid and incomplete, so it must stand
                // still from one look to the next, and while it is read.
                let before = std::mem::replace(&mut seen, fingerprint(&path));
                let rules = (seen == before && seen != loaded)
                    .then(|| RuleSet::from_files([&path], format));
                if let Some(rules) = rules.filter(|_| fingerprint(&path) == seen) {
                    match engine.apply(&source, rules.as_ref(), Change::Watch(&file)) {
                        Err(Error::Busy | Error::Fault(Fault::Closed)) => {}
                        Ok(false) => loaded = seen,
                        result => {
                            loaded = seen;
                            report(result.map(drop));
                        }
                    }
                }
                engine.0.settle();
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

thread_local! {
    /// On a watcher's thread, that watcher's flag. `thread::current` would allocate on a C thread.
    static OWN_FLAG: Cell<*const AtomicBool> = const { Cell::new(std::ptr::null()) };
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
        match self.thread.take() {
            // `report` may drop its own watcher, and the thread then stops when that returns.
            Some(_) if OWN_FLAG.get() == Arc::as_ptr(&self.is_stopped) => {}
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
