//! Following a rule file.
//!
//! The file is looked up by its path a few times a second. Unlike a subscription to its inode,
//! that follows an editor's rename, a ConfigMap's swapped link and a network file system alike.

use std::cell::Cell;
use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::call::per_process::{PerProcess, lock};
use crate::instance::Instance;
use crate::os::{self, file::fingerprint};
use crate::rules::{Format, is_hystrix_file};
use crate::sources::{Change, OwnRules};
use crate::{Engine, Error, Fault, RuleSet};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A thread that reloads a file whenever it changes. Dropping this stops the thread.
///
/// A forked child starts a thread of its own when it first uses the engine.
#[must_use = "dropping the watcher stops it"]
pub struct Watcher(Arc<Watch>);

/// What a watcher's threads, one in each process, have in common.
pub(crate) struct Watch {
    /// Relaxed: unparking the thread orders it.
    is_stopped: Arc<AtomicBool>,
    follow: Box<dyn Fn() + Send + Sync>,
    thread: PerProcess<Mutex<Option<JoinHandle<()>>>>,
}

impl Engine {
    /// Loads a file into `source` now, and starts a thread that does so after each change.
    ///
    /// Each file that is watched under one source keeps its own rules, but Hystrix's files are read
    /// as one. In a shared engine a change
    /// reaches every process that had the same file, so one watcher serves all and many do no harm.
    /// A bad file leaves the rules as they were.
    /// `report` hears, on the watcher's thread, of each change that it applies or refuses.
    pub fn watch(
        &self,
        path: impl Into<PathBuf>,
        source: &str,
        format: Format,
        report: impl FnMut(Result<(), Error>) + Send + 'static,
    ) -> Result<Watcher, Error> {
        let path = path.into();
        let (engine, source, path) =
            (self.clone(), source.to_owned(), std::path::absolute(&path).unwrap_or(path));
        let is_stopped = Arc::new(AtomicBool::new(false));
        let flag = Arc::downgrade(&is_stopped);
        let is_hystrixs = is_hystrix_file(&path, format);
        // Another watcher may add a file to the group, so it is looked up each time.
        let instance = self.0.clone();
        let name = source.clone();
        let look = move || -> Result<Vec<_>, Error> {
            let group = |own: &OwnRules| own.group_of(&name, &path, is_hystrixs);
            let paths = instance.own_rules.read(instance.lock_timeout, group)?;
            Ok(paths.into_iter().map(|path| (fingerprint(&path), path)).collect())
        };
        let read = move |files: &[(_, PathBuf)]| {
            RuleSet::from_files(files.iter().map(|(_, path)| path), format)
        };
        let files = look()?;
        engine.apply(&source, read(&files).as_ref(), Change::Watch(&flag))?;
        // A process has one thread that uses these, so a lock is taken only if a fork left it so.
        let (last_loaded, report) = (Mutex::new(files), Mutex::new(report));

        let stop = is_stopped.clone();
        let follow = Box::new(move || {
            OWN_FLAG.set(Arc::as_ptr(&stop));
            let mut loaded = last_loaded.try_lock().map(|last| last.clone()).unwrap_or_default();
            let mut seen = loaded.clone();
            while !stop.load(Relaxed) && engine.0.check_open().is_ok() {
                // A file that is being written may be valid and incomplete, so it must stand
                // still from one look to the next, and while it is read.
                let before =
                    std::mem::replace(&mut seen, look().unwrap_or_else(|_| loaded.clone()));
                let rules = (seen == before && seen != loaded).then(|| read(&seen));
                if let Some(rules) = rules.filter(|_| look().is_ok_and(|now| now == seen)) {
                    let result = engine.apply(&source, rules.as_ref(), Change::Watch(&flag));
                    if !matches!(result, Err(Error::Busy | Error::Fault(Fault::Closed))) {
                        loaded.clone_from(&seen);
                        _ = last_loaded.try_lock().map(|mut last| last.clone_from(&seen));
                        if !matches!(result, Ok(false)) {
                            _ = report.try_lock().map(|mut report| report(result.map(drop)));
                        }
                    }
                }
                engine.0.settle();
                std::thread::park_timeout(POLL_INTERVAL);
            }
        });
        let watcher = Watcher(Arc::new(Watch { is_stopped, follow, thread: PerProcess::new() }));
        self.0.watches.update(self.0.lock_timeout, |watches| {
            let living = watches.iter().filter(|watch| watch.strong_count() != 0).cloned();
            Ok((living.chain([Arc::downgrade(&watcher.0)]).collect(), ()))
        })?;
        // A thread that is starting holds a lock of the runtime's, which a fork would leave taken.
        watcher.0.start(self.0.lock_timeout).map(|()| watcher)
    }
}

impl Watch {
    /// Starts this process's thread unless it has one, and waits up to `longest` for it to run.
    fn start(self: &Arc<Self>, longest: Duration) -> Result<(), Error> {
        let mut thread = lock(self.thread.get());
        if thread.is_some() || self.is_stopped.load(Relaxed) {
            return Ok(());
        }
        let (watch, start) = (self.clone(), Arc::new((Mutex::new(false), Condvar::new())));
        let told = start.clone();
        let run = move || {
            *lock(&told.0) = true;
            told.1.notify_one();
            (watch.follow)();
        };
        let spawned = std::thread::Builder::new().name("resilience-watch".to_owned()).spawn(run);
        *thread = Some(spawned.map_err(|error| {
            Error::Capacity(format!("cannot start the watcher's thread: {error}"))
        })?);
        drop(start.1.wait_timeout_while(lock(&start.0), longest, |is_running| !*is_running));
        Ok(())
    }
}

impl Instance {
    /// Starts the watchers that a forked child has inherited. The fork's own handler must not: the
    /// child may be about to call `exec`, or to do something that needs a single thread.
    pub(crate) fn resume_watching(&self) {
        let resumed = self.watches.read(self.lock_timeout, |watches| {
            watches.iter().filter_map(Weak::upgrade).collect::<Vec<_>>()
        });
        if let Err(error) = resumed
            .and_then(|watches| watches.iter().try_for_each(|watch| watch.start(Duration::ZERO)))
        {
            os::warn(&format!(
                "libresilience: this forked process follows no rule file: {error}\n"
            ));
        }
    }
}

impl Watcher {
    /// Starts a forked child's thread now, before the child has used the engine. In a process that
    /// has the thread, it does nothing.
    pub fn resume(&self) -> Result<(), Error> {
        self.0.start(Duration::ZERO)
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Watcher").finish_non_exhaustive()
    }
}

thread_local! {
    /// On a watcher's thread, that watcher's flag. `thread::current` would allocate on a C thread.
    static OWN_FLAG: Cell<*const AtomicBool> = const { Cell::new(std::ptr::null()) };
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Relaxed);
        let thread = lock(self.0.thread.get()).take();
        // `report` may drop its own watcher, and the thread then stops when that returns.
        if let Some(thread) = thread.filter(|_| OWN_FLAG.get() != Arc::as_ptr(&self.0.is_stopped)) {
            thread.thread().unpark();
            // An error is a panic in `report`, which has already been printed.
            let _ = thread.join();
        }
    }
}
