//! Following a rule file.

use std::sync::{Arc, Mutex};

use resilience::{Error, Watcher};

use super::engine::{free, rsl_engine};
use super::error::{attempt, handle, rsl_error};
use super::rules::{read_format, read_source};
use crate::boundary::output;
use crate::status::*;
use crate::values::rsl_text;

/// A thread that reloads a file whenever it changes. A forked child starts a thread of its own
/// when it first uses the engine or polls the watcher.
pub struct rsl_watcher {
    thread: Watcher,
    last_error: Arc<Mutex<Option<Error>>>,
}

/// Loads a file into a source now, and starts a thread that does so after each change. A bad file
/// leaves the rules as they were. `source` and `format` are as in `rsl_options`. After a failure
/// `*watcher` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_watch(
    engine: Option<&rsl_engine>,
    source: rsl_text,
    file: rsl_text,
    format: rsl_text,
    watcher: *mut *mut rsl_watcher,
    error: *mut *mut rsl_error,
) -> rsl_status {
    let last_error = Arc::new(Mutex::new(None));
    let slot = last_error.clone();
    let report = move |result: Result<(), Error>| {
        if let (Err(error), Ok(mut slot)) = (result, slot.lock()) {
            *slot = Some(error);
        }
    };
    // SAFETY: the pointer contract.
    unsafe {
        attempt(error, || {
            let place = output(watcher)?.write(std::ptr::null_mut());
            let (source, format) = (read_source(source)?, read_format(format)?);
            let thread = handle(engine)?.engine.watch(file.path()?, source, format, report)?;
            *place = Box::into_raw(Box::new(rsl_watcher { thread, last_error }));
            Ok(())
        })
    }
}

/// Gives the error of the last change that was refused since the previous poll, or `RSL_OK`. A
/// change that was applied shows as an `RSL_EVENT_RELOAD`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_watcher_poll(
    watcher: Option<&rsl_watcher>,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        attempt(error, || {
            handle(watcher)?.thread.resume()?;
            // It never waits: in a forked child the lock may be held for good.
            let last = handle(watcher)?.last_error.try_lock().ok().and_then(|mut slot| slot.take());
            last.map_or(Ok(()), |error| Err(error.into()))
        })
    }
}

/// Stops the thread, waits for it, and frees the watcher. NULL is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_watcher_free(watcher: Option<Box<rsl_watcher>>) {
    free(watcher);
}
