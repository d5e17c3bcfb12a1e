//! Races and kills, run on the shipped code with loom's atomics. `../README.md` gives the
//! command, and says what these models do and do not show.
#![cfg(resilience_loom)]

mod admission;
mod breaker;
mod charges;
mod explore;
mod growth;
mod interrupt;
mod keyed_window;
mod keys;
mod kills;
mod lease;
mod limiters;
mod outbox;
mod overdue;
mod overload;
mod overtaken;
mod recovery;
mod reload;
mod resolved;
mod rig;
mod silence;
mod waiters;
mod whole_calls;
