#![doc = include_str!("../../../docs/tower.md")]

mod body;
mod layer;
mod refusal;
mod routes;
mod service;

pub use body::GuardedBody;
pub use layer::GuardLayer;
pub use refusal::Refusal;
pub use service::Guarded;
