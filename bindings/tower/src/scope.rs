//! What the calls made for a request inherit from it.

use resilience::{Guard, Priority, with_entrance, with_origin, with_priority};

pub(crate) struct Scope {
    /// The guard of the request's route.
    pub(crate) entrance: Guard,
    pub(crate) origin: String,
    pub(crate) priority: Priority,
}

impl Scope {
    pub(crate) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let work = || with_origin(&self.origin, work);
        with_priority(self.priority, || with_entrance(self.entrance.resource(), work))
    }
}
