//! The call path: guards, permits and the protected call.

mod answer;
pub(crate) mod attempt;
pub(crate) mod guard;
pub(crate) mod inherited;
mod last_refusal;
pub(crate) mod live_refusals;
mod owned;
pub(crate) mod per_process;
pub(crate) mod permit;
pub(crate) mod pool;
pub(crate) mod priority;
pub(crate) mod protected;
mod push_back;
pub(crate) mod queue;
pub(crate) mod quota;
