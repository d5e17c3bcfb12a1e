//! The C ABI. It converts arguments and decides nothing.
//!
//! Doc comments on public items become `include/resilience.h`, so they speak C. Every `unsafe`
//! function has the same contract, which the safety comments call "the pointer contract": a pointer
//! is NULL, misaligned, or valid during the call for what its type and length say.
//!
//! Without the feature `host` the crate is `no_std`, and has only the primitives.
#![cfg_attr(not(feature = "host"), no_std)]
#![allow(non_camel_case_types, reason = "the types have their C names")]

mod status;

mod boundary;
mod values;

#[cfg_attr(not(feature = "host"), expect(dead_code, reason = "only an engine takes calls"))]
mod call;
#[cfg(feature = "host")]
mod hosted;
mod primitives;

#[cfg(not(feature = "host"))]
#[panic_handler]
fn halt(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
