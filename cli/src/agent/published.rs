//! One published source on this host, and which versions of the service's rules it overrides.
//!
//! A new host cannot tell whether its service changed a rule before or after a publication. So the
//! hosts that were running at the time record the versions that they had, and all go by that.

use resilience::rules::{Difference, differences};
use resilience::{Engine, Error, Overridden, Publication};

use crate::fleet::rules::{self, Stored};
use crate::text::{counted, warn};

/// How many polls a host that came after a publication leaves for those that know what it overrides.
/// If none says, it overrides this host's rules.
const POLLS_BEFORE_CLAIM: u32 = 8;

/// The last good text of a source.
pub struct Published {
    pub text: Vec<u8>,
    pub published_ms: u64,
    /// All that the server has said, and this host's rules if they came first.
    pub overridden: Option<Overridden>,
    polls_waited: u32,
}

impl Published {
    /// `None` if the engine refuses the rules.
    pub fn load(
        engine: &Engine,
        source: &str,
        stored: &Stored,
        published_ms: u64,
        own_came_first: bool,
    ) -> Result<Option<Self>, Error> {
        let text = stored.text().to_vec();
        let told = stored.overridden.as_ref().filter(|_| !own_came_first);
        if !try_load(engine, source, &text, told)? {
            return Ok(None);
        }
        let overridden = if own_came_first { engine.overridden(source)? } else { told.cloned() };
        Ok(Some(Self { text, published_ms, overridden, polls_waited: 0 }))
    }

    /// Takes over what other hosts have recorded with the same text.
    pub fn learn(&mut self, engine: &Engine, source: &str, stored: &Stored) -> Result<(), Error> {
        let Some(recorded) = &stored.overridden else { return Ok(()) };
        let both = recorded.iter().chain(self.overridden.iter().flatten()).copied().collect();
        let both = Some(both);
        if both != self.overridden && both != engine.overridden(source)? {
            try_load(engine, source, &self.text, both.as_ref())?;
        }
        self.overridden = both;
        Ok(())
    }

    /// To be asked once a poll, while this host has something to record.
    pub fn may_record(&mut self) -> bool {
        self.polls_waited = self.polls_waited.saturating_add(1);
        self.overridden.is_some() || self.polls_waited > POLLS_BEFORE_CLAIM
    }
}

fn load(
    engine: &Engine,
    source: &str,
    text: &[u8],
    overridden: Option<&Overridden>,
) -> Result<(), Error> {
    let publication =
        Publication { adds: rules::adds(text), id: rules::date_ms(text).unwrap_or(0) };
    engine.load_published(source, publication, overridden, || rules::parse(text))?;
    let own = engine.own_rules(source)?.unwrap_or_default();
    let differences = differences(&own, &engine.rules(Some(source))?);
    let replaced = match differences.iter().filter(|it| !matches!(it, Difference::Added(_))).count()
    {
        0 => String::new(),
        count => format!(", in place of {} of the service's own", counted(count, "rule")),
    };
    warn(format_args!("loaded source {source:?} from Redis{replaced}"));
    Ok(())
}

/// Returns whether the engine took the rules. A busy one gives an error, so that it is asked again.
fn try_load(
    engine: &Engine,
    source: &str,
    text: &[u8],
    overridden: Option<&Overridden>,
) -> Result<bool, Error> {
    match load(engine, source, text, overridden) {
        Ok(()) => Ok(true),
        Err(Error::Busy) => Err(Error::Busy),
        Err(error) => {
            warn(format_args!(
                "keeping the last good rules of source {source:?}, not those in Redis: {error}"
            ));
            Ok(false)
        }
    }
}
