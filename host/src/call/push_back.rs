//! Telling a throttle that a server has refused a call.

use std::time::Duration;

use crate::clock::as_ns;
use crate::{ExitError, Fault, Guard, PermitId};

impl Guard {
    /// [`Permit::push_back`](crate::Permit::push_back) for a permit that is a plain value.
    pub fn push_back(
        &self,
        permit: PermitId,
        retry_after: Option<Duration>,
    ) -> Result<Result<(), ExitError>, Fault> {
        self.with_permit(|instance, process| {
            let (retry_after_ns, now_ns) = (retry_after.map_or(0, as_ns), instance.clock.now_ns());
            instance.core().push_back(permit, retry_after_ns, now_ns, process)
        })
    }
}
