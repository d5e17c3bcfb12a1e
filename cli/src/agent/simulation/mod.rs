//! Fleets in virtual time: real engines and agents' parties, and the real scripts on a real Redis
//! that is told the time. Delays and losses are seeded, so every run is the same.

mod fleet;
mod keys;
mod leases;
mod losses;
mod server;
