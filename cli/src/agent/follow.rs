//! Applying the rules that are published on the server.

use std::collections::HashMap;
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
    /// The service's release when each source was loaded.
    loaded: HashMap<String, u64>,
    /// The last good text of each source, for a server that loses its data.
    copies: HashMap<String, Vec<u8>>,
}

/// Returns the release of the service's own rules that it went by.
fn load(engine: &Engine, source: &str, stored: &[u8]) -> Result<u64, Error> {
    let release = engine.source_state(source)?.map_or(0, |state| state.release);
    let rules = match rules::parse(stored) {
        Ok(rules) if rules::adds(stored) => Ok(engine.with_own_rules(source, &rules)?),
        parsed => parsed,
    };
    engine.load_with(source, || rules).map(|()| release)
}

/// A restart or a release puts a service's own rules in force. The fleet's go back from their copies,
/// since Redis may be away or hold bad ones.
fn reload_displaced(engine: &Engine, seen: &mut Seen) -> anyhow::Result<()> {
    for (source, release) in seen.loaded.clone() {
        let (Some(state), Some(copy)) = (engine.source_state(&source)?, seen.copies.get(&source))
        else {
            continue;
        };
        let has_other_rules = rules::adds(copy) && state.processes != 0 && state.release != release;
        if state.is_loaded && !has_other_rules {
            continue;
        }
        if let Ok(release) = load(engine, &source, copy) {
            seen.loaded.insert(source, release);
        } else {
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
        match load(engine, &source, &stored) {
            Ok(release) => {
                warn(format_args!("loaded source {source:?} from Redis"));
                seen.loaded.insert(source.clone(), release);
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
