//! Opening, loading and closing an engine.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use resilience::{CancelDeferral, Engine, RuleSet};

use super::error::{Failure, attempt, handle, rsl_error, rsl_string};
use super::options::rsl_options;
use super::rules::{read_files, read_format, read_source};
use crate::boundary::{answer, array, output, run};
use crate::growth::sized;
use crate::status::*;
use crate::values::rsl_text;

/// A set of rules and their state.
pub struct rsl_engine {
    pub(super) engine: Engine,
    /// The number of the next event to take. Relaxed: it only elects the thread that takes it.
    pub(super) next_event: Arc<AtomicU64>,
}

/// Opens an engine. After a failure `*engine` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_open(
    options: *const rsl_options,
    engine: *mut *mut rsl_engine,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        attempt(error, || {
            let place = output(engine)?.write(std::ptr::null_mut());
            let engine = sized(options)?.read()?.open()?;
            let next_event = Arc::new(AtomicU64::new(engine.event_count()));
            *place = Box::into_raw(Box::new(rsl_engine { engine, next_event }));
            Ok(())
        })
    }
}

/// Gives up the engine's memory now. It is safe while other threads make calls: its handle and
/// its guards stay valid until they are freed, and give `RSL_ERROR_CLOSED`.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_engine_close(engine: Option<&rsl_engine>) -> rsl_status {
    run(|| handle(engine).map(|engine| engine.engine.close()))
}

/// Frees the handle. The engine lives on until its guards and watchers are freed too, in any
/// order. NULL is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_engine_free(engine: Option<Box<rsl_engine>>) {
    free(engine);
}

/// Drops a handle whose end runs more than the allocator.
pub(super) fn free<T>(handle: Option<Box<T>>) {
    let _deferral = CancelDeferral::begin();
    run(|| {
        drop(handle);
        Ok(())
    });
}

/// Replaces one source's rules with those in some files, keeping the state of each rule that
/// stays. No files clear the source. `source` and `format` are as in `rsl_options`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_load_files(
    engine: Option<&rsl_engine>,
    source: rsl_text,
    files: *const rsl_text,
    file_count: usize,
    format: rsl_text,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        attempt(error, || {
            let (files, format) = (read_files(array(files, file_count)?)?, read_format(format)?);
            let read = || RuleSet::from_files(files, format);
            Ok(handle(engine)?.engine.load_with(read_source(source)?, read)?)
        })
    }
}

/// Like `rsl_engine_load_files`, from text. "[]" clears the source.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_load_text(
    engine: Option<&rsl_engine>,
    source: rsl_text,
    text: rsl_text,
    format: rsl_text,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        attempt(error, || {
            let (text, format) = (text.utf8("rule text")?, read_format(format)?);
            let read = || RuleSet::parse(text, format);
            Ok(handle(engine)?.engine.load_with(read_source(source)?, read)?)
        })
    }
}

/// Runs the body of a function that writes a string. After a failure the string is empty.
pub(super) unsafe fn write_string(
    string: *mut rsl_string,
    error: *mut *mut rsl_error,
    body: impl FnOnce() -> Result<String, Failure>,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        attempt(error, || {
            let place = output(string)?.write(rsl_string { data: std::ptr::null_mut(), length: 0 });
            body().map(|text| *place = text.into())
        })
    }
}

/// Writes the rules in force as TOML: those of one source, or of all if `source` is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_rules(
    engine: Option<&rsl_engine>,
    source: rsl_text,
    toml: *mut rsl_string,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe {
        write_string(toml, error, || {
            let source = Some(source.utf8("source's name")?).filter(|name| !name.is_empty());
            Ok(resilience::rules::to_toml(&handle(engine)?.engine.rules(source)?))
        })
    }
}

/// Writes the names of the sources that have been loaded, with a NUL between each two.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_engine_sources(
    engine: Option<&rsl_engine>,
    names: *mut rsl_string,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { write_string(names, error, || Ok(handle(engine)?.engine.sources()?.join("\0"))) }
}

/// How many times the rules have changed, in any process, or a negative status.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_engine_version(engine: Option<&rsl_engine>) -> i64 {
    answer(|| Ok(signed(handle(engine)?.engine.version())))
}

/// The time on the engine's clock, or a negative status.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_engine_now_ns(engine: Option<&rsl_engine>) -> i64 {
    answer(|| Ok(signed(handle(engine)?.engine.now_ns())))
}

/// A number that cannot be read as a status.
#[inline(always)]
pub(super) fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Sleeps, or moves a manual clock on.
#[unsafe(no_mangle)]
pub extern "C" fn rsl_engine_sleep(engine: Option<&rsl_engine>, duration_ns: u64) -> rsl_status {
    run(|| handle(engine).map(|engine| engine.engine.sleep(Duration::from_nanos(duration_ns))))
}

/// Deletes the shared segment that `options` names, unless a process is attached to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_segment_remove(
    options: *const rsl_options,
    error: *mut *mut rsl_error,
) -> rsl_status {
    // SAFETY: the pointer contract.
    unsafe { attempt(error, || Ok(resilience::remove_segment(sized(options)?.read()?).map(drop)?)) }
}
