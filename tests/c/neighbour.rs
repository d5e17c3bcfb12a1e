//! Another Rust archive, which brings its own copy of the standard library.

/// Unwinds and recovers, so that it needs its own panic runtime.
#[unsafe(no_mangle)]
pub extern "C" fn neighbour_recovers() -> bool {
    std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err()
}
