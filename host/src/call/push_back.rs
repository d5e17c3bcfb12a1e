//! Telling a throttle that a server has refused a call.

use std::time::Duration;

use crate::{ExitError, Fault, Guard, PermitId};

impl Guard {
    /// [`Permit::push_back`](crate::Permit::push_back) for a permit that is a plain value.
    pub fn push_back(
        &self,
        permit: PermitId,
        _retry_after: Option<Duration>,
    ) -> Result<Result<(), ExitError>, Fault> {
        self.schedule_of(permit).map(|found| found.map(drop))
    }
}
