//! Opening an engine. A segment that a release cannot use as it is gets a successor.

mod earlier_layout;
mod larger;

use crate::instance::Instance;
use crate::options::Access;
use crate::{Error, Options, os};

pub(crate) fn open(options: &Options) -> Result<Instance, Error> {
    if options.shared.is_none() || options.access == Access::Look {
        return earlier_layout::open(options);
    }
    options.capacities.or_defaults(None)?;
    loop {
        let instance = earlier_layout::open(options)?;
        let Some(needed) = instance.segment.capacities().raised_for(options) else {
            return Ok(instance);
        };
        match needed.and_then(|needed| instance.replace_segment(needed, options)) {
            Ok(()) => {}
            // With the sizes that it has, the release can most likely still run.
            Err(error @ (Error::Segment(_) | Error::Invalid(_))) => {
                os::warn(&format!("libresilience: the capacities stay as they were: {error}\n"));
                return Ok(instance);
            }
            Err(error) => return Err(error),
        }
    }
}
