//! The most that each of an engine's tables may grow to.

use std::collections::HashSet;

use resilience_core::engine::{self as core_engine, Growth};

use crate::{Error, Options, RuleSet, os};

/// The ceilings of an engine's tables, which take memory only as they fill. Zero means the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacities {
    /// Resources that have state at one time: 24,576, or twice as many as the opening rules name.
    pub resources: u32,
    /// Rules, over all sources: 200,000. A rule with long lists takes the room of several.
    pub rules: u32,
    /// Keys that are in debt or in flight at one time: 1,000,000.
    pub keys: u32,
    /// Calls in flight: 131,072.
    pub permits: u32,
    /// Processes attached to a shared segment: 4,087.
    pub processes: u32,
    /// Bulkheads, breakers, throttles and system bounds that one call can pass through: 14.
    pub holds: u32,
    /// The rows that a busy resource keeps its statistics in: one for each CPU, up to 64.
    pub stripes: u32,
}

/// The room for each rule, and for the pattern rules of each resource. Two generations of steps
/// are alive during a reload, and one of state.
const ARENA_WORDS_PER_RULE: u64 = 256;
const ARENA_WORDS_PER_RESOURCE: u64 = 192;
const MAX_ARENA_WORDS: u64 = 1 << 24;
const TEXT_BYTES_PER_RULE: usize = 1024;
/// The rules in force at their largest, and those of two releases beside them.
const MAX_TEXT_BYTES: usize = 48 << 20;
/// What even the smallest engine gets, so that one rule with many buckets or a long message fits.
const SPARE_ARENA_WORDS: u64 = 8192;
const SPARE_TEXT_BYTES: usize = 16 << 10;
const EVENTS: u32 = 256;
const PERMIT_STEP: u32 = 1024;
/// The length of four key levels, in first ones. With three, one table in sixty had a key whose
/// groups all happened to be crowded, and refused it below the ceiling.
const FOUR_LEVELS: u32 = 1 + 4 + 16 + 64;

fn named_resources(rules: &RuleSet) -> u32 {
    let names = rules.rules().iter().flat_map(|rule| rule.target.names());
    names.collect::<HashSet<_>>().len().try_into().unwrap_or(u32::MAX)
}

impl Capacities {
    const DEFAULT: Self = Self {
        resources: 24_576,
        rules: 200_000,
        keys: 1_000_000,
        permits: 131_072,
        processes: 4087,
        holds: 14,
        stripes: 0,
    };
    const MAX: Self = Self {
        resources: 50_000,
        rules: 200_000,
        keys: 1 << 27,
        permits: 400_000,
        processes: core_engine::MAX_OWNER as u32,
        holds: 64,
        stripes: 64,
    };
    /// What the defaults shrink to where address space is short.
    const FRUGAL: Self =
        Self { resources: 1024, rules: 2048, keys: 65_536, permits: 16_384, ..Self::DEFAULT };
    const NAMES: [&str; 7] =
        ["resources", "rules", "keys", "permits", "processes", "holds", "stripes"];

    pub(crate) fn to_array(self) -> [u32; 7] {
        [
            self.resources,
            self.rules,
            self.keys,
            self.permits,
            self.processes,
            self.holds,
            self.stripes,
        ]
    }

    pub(crate) fn from_array(
        [resources, rules, keys, permits, processes, holds, stripes]: [u32; 7],
    ) -> Self {
        Self { resources, rules, keys, permits, processes, holds, stripes }
    }

    /// Fills in the defaults for an engine that starts with `rules`.
    pub(crate) fn or_defaults(self, rules: Option<&RuleSet>) -> Result<Self, Error> {
        let named = rules.map_or(0, named_resources).min(Self::MAX.resources);
        let defaults = Self {
            resources: (2 * named).clamp(Self::DEFAULT.resources, Self::MAX.resources),
            permits: Self::DEFAULT.permits.min(self.max_records() / 4 * 3),
            stripes: os::cpu_count().next_power_of_two().min(Self::MAX.stripes),
            ..Self::DEFAULT
        };
        let (asked, defaults) = (self.to_array(), defaults.to_array());
        let chosen = Self::from_array(std::array::from_fn(|at| {
            if asked[at] == 0 { defaults[at] } else { asked[at] }
        }));
        chosen.check().map(|()| chosen)
    }

    /// These with each default halved, but not below what `options` ask for or their rules need.
    /// `None` if none can be.
    pub(crate) fn halved(self, options: &Options) -> Option<Self> {
        let rules = options.rules.as_ref();
        let count = rules.map_or(0, |rules| rules.rules().len() as u32);
        let least = Self {
            resources: Self::FRUGAL
                .resources
                .max(rules.map_or(0, named_resources).saturating_mul(2)),
            rules: Self::FRUGAL.rules.max(count.saturating_mul(2)),
            stripes: self.stripes,
            ..Self::FRUGAL
        };
        let [own, asked, least] = [self, options.capacities, least].map(Self::to_array);
        let halved = Self::from_array(std::array::from_fn(|at| match asked[at] {
            0 => (own[at] / 2).max(least[at]).min(own[at]),
            _ => own[at],
        }));
        (halved != self).then_some(halved)
    }

    /// What to do about an `option` that is too small.
    pub(crate) fn advice(self, option: &str) -> String {
        let sizes = Self::NAMES.into_iter().zip(self.to_array()).zip(Self::MAX.to_array());
        let mut sizes = sizes.filter(|((name, _), _)| *name == option);
        match sizes.next() {
            Some(((_, own), max)) if own < max => {
                format!("open the engine with a `{option}` option above {own}, up to {max}")
            }
            _ => format!("`{option}` is at its largest, so divide the work among several engines"),
        }
    }

    /// The sizes for a segment in place of one with these, if an opener asks for more, or its rules
    /// need more of something that it leaves to the default. `stripes` alone is no reason.
    pub(crate) fn raised_for(self, options: &Options) -> Option<Result<Self, Error>> {
        let (mut asked, rules) = (options.capacities, options.rules.as_ref());
        let named = rules.map_or(0, named_resources);
        if asked.resources == 0 && named > self.resources {
            asked.resources = Self::default().or_defaults(rules).ok()?.resources;
        }
        if asked.rules == 0 && rules.is_some_and(|rules| rules.rules().len() > self.rules as usize)
        {
            asked.rules = Self::DEFAULT.rules;
        }
        Self { stripes: 0, ..asked }.first_above(self)?;
        let (own, wanted) = (self.to_array(), asked.to_array());
        let mut raised = Self::from_array(std::array::from_fn(|at| own[at].max(wanted[at])));
        // More holds leave room for fewer permits.
        if asked.permits == 0 && raised.permits > raised.max_records() {
            raised.permits = raised.max_records() / 4 * 3;
        }
        Some(raised.check().map(|()| raised))
    }

    pub(crate) fn check(self) -> Result<(), Error> {
        let cause = match self.first_above(Self::MAX) {
            Some((option, asked, max)) => format!("the option `{option}` is {asked}, and can be at most {max}"),
            None if !self.stripes.is_power_of_two() => "the option `stripes` must be a power of two".to_owned(),
            None if self.permits > self.max_records() => "the options are too large together: `permits` x (`holds` + 5) can be at most 4,194,304".to_owned(),
            None => return Ok(()),
        };
        Err(Error::Invalid(cause))
    }

    /// The first option that is larger here than in `other`, and its two values.
    pub(crate) fn first_above(self, other: Self) -> Option<(&'static str, u32, u32)> {
        let pairs = Self::NAMES.into_iter().zip(self.to_array()).zip(other.to_array());
        pairs.map(|((name, own), other)| (name, own, other)).find(|(_, own, other)| own > other)
    }

    /// The most permit records that the core can number, with so many holds in each.
    fn max_records(self) -> u32 {
        ((1 << 22) / self.holds.saturating_add(5)).min(1 << 19)
    }

    /// The places past `resources` that only a pattern with few matches may have.
    pub(crate) fn reserved_resources(self) -> u32 {
        self.resources / 4
    }

    pub(crate) fn text_bytes(self) -> usize {
        MAX_TEXT_BYTES.min(self.rules as usize * TEXT_BYTES_PER_RULE) + SPARE_TEXT_BYTES
    }

    /// Whether a larger `rules` would give the rules' text no more room.
    pub(crate) fn has_most_text(self) -> bool {
        self.text_bytes() == Self::MAX.text_bytes()
    }

    /// The same for their state.
    pub(crate) fn has_most_state(self) -> bool {
        self.arena_words() == Self::MAX.arena_words()
    }

    fn arena_words(self) -> u32 {
        let words = u64::from(self.rules) * ARENA_WORDS_PER_RULE
            + u64::from(self.resources) * ARENA_WORDS_PER_RESOURCE
            + SPARE_ARENA_WORDS;
        words.min(MAX_ARENA_WORDS) as u32
    }

    pub(crate) fn first_key_entries(self) -> u32 {
        let (first, all) = Growth::key_levels(self.key_entries(), None);
        if first == all { first } else { first.min(all.div_ceil(FOUR_LEVELS)) }
    }

    /// In a table of one level a key has only one group to go to, so that needs more slack.
    fn key_entries(self) -> u32 {
        (2 * self.keys).max(self.keys.min(1 << 14) * 4)
    }

    pub(crate) fn of_core(self, first_key_entries: u32) -> core_engine::Capacities {
        let (first_key_entries, key_entries) =
            Growth::key_levels(self.key_entries(), Some(first_key_entries));
        core_engine::Capacities {
            // One more, for the catalogue.
            resources: self.resources + self.reserved_resources() + 1,
            permits: Growth::records_for(self.permits).min(self.max_records()),
            holds: self.holds,
            key_entries,
            events: EVENTS,
            arena_words: self.arena_words(),
            growth: Some(Growth {
                permit_step: PERMIT_STEP,
                first_key_entries,
                keyed_rules: (2 * self.rules).min(u16::MAX.into()),
                stripes: self.stripes,
            }),
        }
    }
}
