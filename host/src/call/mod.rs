//! The call path: guards, permits and the protected call.

pub(crate) mod guard;
pub(crate) mod permit;
pub(crate) mod pool;
pub(crate) mod protected;
