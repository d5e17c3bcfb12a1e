//! Opening a segment that another version of the library has left.

use std::sync::atomic::Ordering::Relaxed;

use resilience_core::Key;

use crate::compile::WriteLock;
use crate::instance::Instance;
use crate::options::Access;
use crate::segment::{Contents, Earlier, Location, refusal};
use crate::{Capacities, Error, Options, os};

pub(super) fn open(options: &Options) -> Result<Instance, Error> {
    let Some(name) = &options.shared else { return Instance::open(options) };
    let location = Location::find(name, options)?;
    let first_path = location.path.clone();
    open_at(location, options).or_else(|error| match Location::find(name, options) {
        // A process of another version has created the segment meanwhile.
        Ok(location) if location.path != first_path => open_at(location, options),
        _ => Err(error),
    })
}

fn open_at(Location { path, earlier }: Location, options: &Options) -> Result<Instance, Error> {
    let mut options = options.clone().shared(path);
    let Some(earlier) = earlier else { return Instance::open(&options) };
    let is_in_charge = match earlier.successor_is_in_use {
        None => true,
        Some(is_in_use) => earlier.is_in_use && !is_in_use,
    };
    match options.access {
        Access::Look if is_in_charge => return copy_of(&earlier),
        Access::Look => return Instance::open(&options),
        // A force or a load in a successor would reach none of the running processes.
        Access::Operate if is_in_charge && earlier.is_in_use => {
            let cause =
                "its processes run an earlier version of the library; use that version's command";
            return Err(refusal(earlier.path(), cause));
        }
        Access::Operate | Access::Attach if is_in_charge => options.access = Access::Create,
        Access::Operate | Access::Attach | Access::Create => {}
    }
    options.capacities = with_room_for(&earlier, options.capacities)?;
    let instance = Instance::open(&options)?;
    instance.succeed(&earlier)?;
    Ok(instance)
}

/// The first to open it may be a tool, which knows nothing of the service's options.
fn with_room_for(earlier: &Earlier, asked: Capacities) -> Result<Capacities, Error> {
    let (had, usual) = (&earlier.contents, Capacities::default().or_defaults(None)?);
    let size = |asked: u32, had: u32, usual: u32| if had > usual { asked.max(had) } else { asked };
    Ok(Capacities {
        resources: size(asked.resources, had.resources, usual.resources),
        holds: size(asked.holds, had.holds, usual.holds),
        ..asked
    })
}

/// A reader changes nothing, so it gets an engine of its own with the same rules and forces.
fn copy_of(earlier: &Earlier) -> Result<Instance, Error> {
    os::warn(&format!(
        "libresilience: the shared segment {:?} belongs to an earlier version, so only its rules and forces can be shown\n",
        earlier.path()
    ));
    let options = Options::new().capacities(with_room_for(earlier, Capacities::default())?);
    let instance = Instance::open(&options)?;
    instance.inherit(&WriteLock::take(&instance, instance.lock_timeout)?, earlier)?;
    Ok(instance.into_read_only())
}

impl Instance {
    /// The earlier version's workers make a new segment when they are recycled. That one counts
    /// only after a rollback, when this version's processes have all gone.
    fn succeed(&self, earlier: &Earlier) -> Result<(), Error> {
        let Contents { sources, forces, .. } = &earlier.contents;
        let digest = self.core().hash(Key::from(format!("{sources:?} {forces:?}").as_str()));
        let is_first = earlier.successor_is_in_use != Some(true);
        // Relaxed: the lock orders its changes. It is set last, so a kill leaves the work to the next.
        let inherited = self.tables().upkeep.inherited;
        let is_due = || {
            let last = inherited.load(Relaxed);
            last == 0 || is_first && last != digest
        };
        if is_due() {
            let lock = WriteLock::take(self, self.lock_timeout)?;
            if is_due() {
                self.inherit(&lock, earlier)?;
                inherited.store(digest, Relaxed);
                earlier.delete();
            }
        } else if is_first || !earlier.is_in_use {
            earlier.delete();
        }
        Ok(())
    }

    fn inherit(&self, lock: &WriteLock<'_>, earlier: &Earlier) -> Result<(), Error> {
        let failed = |what: &str, error: Error| {
            refusal(earlier.path(), format!("cannot carry {what:?} over from it: {error}"))
        };
        for (name, toml, opened_with) in &earlier.contents.sources {
            self.inherit_source(lock, name, toml, opened_with.filter(|_| earlier.is_in_use))
                .map_err(|error| failed(name, error))?;
        }
        for (name, force) in &earlier.contents.forces {
            let id = lock.resource(name).map_err(|error| failed(name, error))?;
            self.core().force(id, *force, self.clock.now_ns());
        }
        Ok(())
    }
}
