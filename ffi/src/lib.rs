//! The C ABI. It converts arguments and decides nothing.
//!
//! Doc comments on public items become `include/resilience.h`, so they speak C. Each
//! module is a topic there, in the order of the `mod` lines. Every `unsafe` function has the same
//! contract, which the safety comments call "the pointer contract": a pointer is NULL, misaligned,
//! or valid during the call for what its type and length say.
//!
//! Without the feature `host` the crate is `no_std`, and has only the primitives and the fixed engine.
#![cfg_attr(not(feature = "host"), no_std)]
#![allow(non_camel_case_types, reason = "the types have their C names")]

mod status;

mod boundary;
/// cbindgen:ignore
mod growth;
mod values;

mod call;
#[cfg(feature = "host")]
mod hosted;
mod primitives;

mod fixed;

#[cfg(not(feature = "host"))]
mod bare_metal;
/// cbindgen:ignore
#[cfg(all(target_arch = "arm", not(feature = "host")))]
mod small_builtins;
