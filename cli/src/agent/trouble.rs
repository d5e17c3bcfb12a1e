//! Faults that last, such as a server that is away.

use crate::text::warn;

/// Logs a fault when it begins or changes and when it ends, and not at each try in between.
#[derive(Default)]
pub struct Trouble(Option<String>);

impl Trouble {
    pub fn note(&mut self, message: String) {
        if self.0.as_ref() != Some(&message) {
            warn(&message);
            self.0 = Some(message);
        }
    }

    pub const fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn end(&mut self) -> bool {
        self.0.take().is_some()
    }
}
