//! The primitives, each in storage that the caller provides.

mod storage;

mod limiters;

mod breaker;
mod bulkhead;
mod keyed;
mod retry;
