//! The parts of the engine that a build has. Without `hosted` it runs only
//! [fixed](super::FixedRules) rules, so the compiler can drop the code that no such rule reaches.
//!
//! Inlining that depends on `hosted` is for speed with it and for flash without it, where
//! `make firmware` holds the library to its budgets.

/// Tells the compiler that a branch is the less likely one, so that the others get the registers.
#[cold]
#[inline(always)]
pub(super) const fn seldom() {}

/// Reloads, growth, other processes, and the rules and statistics that serve them.
pub(super) const HOSTED: bool = cfg!(feature = "hosted");
/// Rules that are per key.
pub(super) const KEYS: bool = cfg!(feature = "keys");
/// Limits that warm up.
pub(super) const WARM_UP: bool = cfg!(feature = "warm-up");
