//! Applying the rules that are published on the server.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use resilience::{Engine, Error};

use super::Trouble;
use crate::fleet::{Server, rules};
use crate::text::warn;

/// Asking needs no second protocol, and misses nothing over a lost connection or a failover.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What has been applied or refused, and so is not tried again.
#[derive(Default)]
struct Seen {
    revision: Option<Vec<u8>>,
    sources: HashMap<String, Vec<u8>>,
    loaded: HashSet<String>,
    /// The last good text of each source, for a server that loses its data.
    copies: HashMap<String, Vec<u8>>,
}

/// A restart or a release puts a service's own rules in force. The fleet's go back from their copies,
/// since Redis may be away or hold bad ones.
fn reload_displaced(engine: &Engine, seen: &mut Seen) -> anyhow::Result<()> {
    for source in seen.loaded.clone() {
        let is_displaced = engine.source_state(&source)?.is_some_and(|state| !state.is_loaded);
        let Some(copy) = seen.copies.get(&source).filter(|_| is_displaced) else { continue };
        if engine.load_with(&source, || rules::parse(copy)).is_err() {
            // The next fetch tries again, and says what is wrong.
            seen.loaded.remove(&source);
            seen.sources.remove(&source);
            seen.revision = None;
        }
    }
    Ok(())
}

fn poll(engine: &Engine, server: &mut Server, seen: &mut Seen) -> anyhow::Result<()> {
    reload_displaced(engine, seen)?;
    let revision = rules::revision(server)?;
    if revision == seen.revision {
        return Ok(());
    }
    let mut sources = rules::sources(server)?;
    for (source, copy) in &seen.copies {
        if rules::restore(server, source, copy, sources.get(source).map(Vec::as_slice))? {
            warn(format_args!("put source {source:?} back, since Redis had lost it"));
            sources.remove(source);
        }
    }
    for (source, stored) in sources {
        let stored = rules::original(&stored).to_vec();
        if seen.sources.get(&source) == Some(&stored) {
            continue;
        }
        match engine.load_with(&source, || rules::parse(&stored)) {
            Ok(()) => {
                warn(format_args!("loaded source {source:?} from Redis"));
                seen.loaded.insert(source.clone());
                seen.copies.insert(source.clone(), stored.clone());
            }
            Err(Error::Busy) => return Err(Error::Busy.into()),
            Err(error) => warn(format_args!(
                "keeping the last good rules of source {source:?}, not those in Redis: {error}"
            )),
        }
        seen.sources.insert(source, stored);
    }
    seen.revision = revision;
    Ok(())
}

/// Runs until the process ends.
pub fn run(engine: &Engine, mut server: Server) {
    let (mut seen, mut trouble) = (Seen::default(), Trouble::default());
    loop {
        match poll(engine, &mut server, &mut seen) {
            Ok(()) if trouble.end() => warn("following the fleet's rules again"),
            Ok(()) => {}
            Err(error) => trouble.note(format!("cannot follow the fleet's rules: {error}")),
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
