#![doc = include_str!("../../../docs/tower.md")]

mod body;
mod held;
mod layer;
mod refusal;
mod routes;
mod scope;
mod service;
#[cfg(feature = "axum")]
mod upload;

pub use body::GuardedBody;
pub use layer::GuardLayer;
pub use refusal::Refusal;
pub use service::Guarded;
