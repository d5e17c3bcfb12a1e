//! The writer's side: building steps and plans, and putting them in force.

#[cfg(feature = "hosted")]
mod adopt;
#[cfg(feature = "hosted")]
mod carry_over;
pub(super) mod fixed;
mod publish;
#[cfg(feature = "hosted")]
mod reach;
#[cfg(feature = "hosted")]
mod rescale;
pub(super) mod spec;
pub(super) mod writer;
