//! The parts of the engine that a target has. A microcontroller runs only [fixed](super::fixed)
//! rules, so these constants let the compiler drop the code that no such rule can reach.
//!
//! Throughout the crate, `target_has_atomic = "64"` is what tells a host from a microcontroller.
//! Inlining that depends on it is for speed on the one and for flash on the other, where
//! `make firmware` holds the library to its budgets.

/// Reloads, other processes, the rules and statistics that serve them, and the express path.
pub(super) const HOSTED: bool = cfg!(target_has_atomic = "64");
/// Rules that are per key.
pub(super) const KEYS: bool = HOSTED || cfg!(feature = "keys");
/// Limits that warm up.
pub(super) const WARM_UP: bool = HOSTED || cfg!(feature = "warm-up");
