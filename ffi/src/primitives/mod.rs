//! The primitives, each in storage that the caller provides.

pub(crate) mod storage;

pub(crate) mod limiters;

pub(crate) mod breaker;
mod bulkhead;
mod keyed;
mod retry;
mod small;
mod tick_clock;
