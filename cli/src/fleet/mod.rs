//! What the hosts of a fleet keep in Redis or Valkey: their limits, and their rules.

pub mod limits;
pub mod positions;
pub mod rules;
mod script;
mod server;
pub mod usage;

pub use script::{Request, Script};
pub use server::{RedisArgs, Server, TIMEOUT};
