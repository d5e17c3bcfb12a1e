//! What lies where in a segment. Change [`LAYOUT_VERSION`] with any change here or in the core's words.

use resilience_core::Word;
use resilience_core::engine::{self as core_engine, Engine as Core, MAX_OWNER};
use resilience_core::waiters::{SHARD_GROUPS, Waiters};

use super::UpkeepWords;
use super::control::Control;
use super::masters::Masters;
use crate::clock::TimeBase;
use crate::rules::bounds::MAX_NAME_BYTES;
use crate::{Capacities, Error, Options, os};

pub(super) const LAYOUT_VERSION: u64 = 2;
const MAGIC: u64 = u64::from_le_bytes(*b"rsl-segm");
/// The first word while a segment is being set up. Whoever finds it starts again.
pub(super) const UNFINISHED: u64 = u64::from_le_bytes(*b"rsl-init");

pub(super) const PREAMBLE_WORDS: usize = 16;
/// Resources are counted in this many groups, by the pattern that made them.
pub(crate) const GROUPS: usize = 1024;
/// A name's length, and its bytes.
pub(crate) const NAME_WORDS: usize = 1 + MAX_NAME_BYTES / 8;

/// What a segment was created with. It never changes, and each process keeps its own copy, so no
/// later value in the segment decides a bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Preamble {
    pub(super) capacities: Capacities,
    seed: u64,
    pub(super) time_base: TimeBase,
    /// The key table's first level, which decides where each key lies.
    first_key_entries: u32,
}

/// Why a file's first words are no preamble to use.
pub(super) enum Unusable {
    Unfinished,
    EarlierBoot,
    Foreign,
    OtherLayout,
    Damaged,
}

fn checksum(words: &[u64]) -> u64 {
    // FNV-1a's prime, a word at a time.
    words
        .iter()
        .fold(MAGIC, |sum, word| (sum.rotate_left(29) ^ word).wrapping_mul(0x0100_0000_01b3))
}

impl Preamble {
    /// Tables take their whole address space at once. Where that is limited, the defaults leave
    /// nearly all that remains of it to the program.
    pub(super) fn for_new_engine(options: &Options) -> Result<Self, Error> {
        let seed = options.seed.unwrap_or_else(os::random);
        let time_base = TimeBase::for_new_engine(options.clock.as_ref());
        let with = |capacities: Capacities| Self {
            capacities,
            seed,
            time_base,
            first_key_entries: capacities.first_key_entries(),
        };
        let share_bytes = os::address_space_left_bytes().map_or(u64::MAX, |left| left / 8);
        let mut preamble = with(options.capacities.or_defaults(options.rules.as_ref())?);
        while 8 * preamble.words() as u64 > share_bytes
            && let Some(halved) = preamble.capacities.halved(options)
        {
            preamble = with(halved);
        }
        Ok(preamble)
    }

    pub(super) fn cannot_map(&self, error: &std::io::Error) -> String {
        format!(
            "cannot map the {} MiB of address space that its capacities take: {error}; {}, or create it with smaller `rules`, `keys` and `resources` options",
            self.words().div_ceil(1 << 17),
            os::MAPPING_ADVICE
        )
    }

    /// That of a segment whose tables can hold this one's words as they are.
    pub(super) fn enlarged(self, capacities: Capacities) -> Self {
        Self { capacities, ..self }
    }

    pub(super) fn encode(&self, boot_id: u128) -> [u64; PREAMBLE_WORDS] {
        let fixed = [
            MAGIC,
            LAYOUT_VERSION,
            boot_id as u64,
            (boot_id >> 64) as u64,
            self.seed,
            self.time_base.0,
        ];
        let sizes = self.capacities.to_array().into_iter().chain([self.first_key_entries]);
        let mut values = fixed.into_iter().chain(sizes.map(u64::from));
        let mut words: [u64; PREAMBLE_WORDS] = std::array::from_fn(|_| values.next().unwrap_or(0));
        words[PREAMBLE_WORDS - 1] = checksum(&words[..PREAMBLE_WORDS - 1]);
        words
    }

    pub(super) fn decode(words: [u64; PREAMBLE_WORDS], boot_id: u128) -> Result<Self, Unusable> {
        let [magic, version, boot_low, boot_high, seed, time_base, sizes @ .., first_keys, _, sum] =
            words;
        let capacities = Capacities::from_array(std::array::from_fn(|at| sizes[at] as u32));
        match magic {
            UNFINISHED => Err(Unusable::Unfinished),
            _ if magic != MAGIC => Err(Unusable::Foreign),
            _ if sum != checksum(&words[..PREAMBLE_WORDS - 1]) => Err(Unusable::Damaged),
            _ if u128::from(boot_high) << 64 | u128::from(boot_low) != boot_id => {
                Err(Unusable::EarlierBoot)
            }
            _ if version != LAYOUT_VERSION => Err(Unusable::OtherLayout),
            _ if capacities.check().is_err() => Err(Unusable::Damaged),
            _ => Ok(Self {
                capacities,
                seed,
                time_base: TimeBase(time_base),
                first_key_entries: first_keys as u32,
            }),
        }
    }

    fn of_core(&self) -> core_engine::Capacities {
        self.capacities.of_core(self.first_key_entries)
    }

    /// Each process needs a group for each bulkhead, or key of one, at which it has calls waiting.
    /// Each of those has a call in flight, and one rule may take half of the groups.
    fn waiter_groups(&self) -> usize {
        (2 * self.capacities.permits as usize).next_multiple_of(SHARD_GROUPS)
    }

    fn table_words(&self) -> [usize; 15] {
        let core = self.of_core();
        let resources = core.resources as usize;
        let text = 1 + self.capacities.text_bytes().div_ceil(8);
        let sizes = [
            PREAMBLE_WORDS,
            Control::WORDS,
            UpkeepWords::WORDS,
            MAX_OWNER.into(),
            MAX_OWNER.into(),
            Masters::WORDS,
            (2 * resources).next_power_of_two(),
            resources,
            GROUPS,
            (core.arena_words as usize).div_ceil(8 * 64),
            // The rest grow.
            Waiters::words(self.waiter_groups()),
            resources * NAME_WORDS,
            text,
            text,
            core.words(),
        ];
        // Whole pairs of cache lines, which keeps the core's tables aligned.
        sizes.map(|words| words.next_multiple_of(16))
    }

    /// The place and length of each run of words that is read before anything grows.
    pub(super) fn first_parts(&self) -> [(usize, usize); 5] {
        let [fixed @ .., waiters, names, even_text, odd_text, _] = self.table_words();
        let waiters_at: usize = fixed.iter().sum();
        let names_at = waiters_at + waiters;
        let texts_at = names_at + names;
        let core_at = texts_at + even_text + odd_text;
        [
            (0, waiters_at + Waiters::first_words(self.waiter_groups())),
            (names_at, NAME_WORDS),
            (texts_at, 1),
            (texts_at + even_text, 1),
            (core_at, 16),
        ]
    }

    pub(super) fn words(&self) -> usize {
        self.table_words().iter().sum()
    }
}

/// A segment's tables.
#[derive(Clone, Copy)]
pub(crate) struct Tables<'a> {
    pub(crate) core: Core<'a>,
    pub(crate) of_core: core_engine::Capacities,
    pub(crate) capacities: Capacities,
    pub(crate) control: Control<'a>,
    pub(crate) upkeep: UpkeepWords<'a>,
    /// For each owner's number, how often it was given out and which rules its holder declared.
    pub(crate) owners: &'a [Word],
    /// For each owner's number, its holder's second sign of life.
    pub(crate) marks: &'a [Word],
    pub(crate) masters: Masters<'a>,
    /// A hash table from names to resource indices. Its length is a power of two.
    pub(crate) index: &'a [Word],
    /// Each resource's group, and the size of each group.
    pub(crate) groups: &'a [Word],
    pub(crate) group_sizes: &'a [Word],
    pub(crate) names: &'a [[Word; NAME_WORDS]],
    /// A bit for each block of the arena that is in use.
    pub(crate) heap: &'a [Word],
    /// The rules as text, for even and for odd versions.
    pub(crate) texts: [&'a [Word]; 2],
    pub(crate) waiters: Waiters<'a>,
}

impl<'a> Tables<'a> {
    pub(super) fn new(mut words: &'a [Word], preamble: &Preamble) -> Option<Self> {
        let (capacities, of_core) = (preamble.capacities, preamble.of_core());
        let [
            _,
            control,
            upkeep,
            owners,
            marks,
            masters,
            index,
            groups,
            group_sizes,
            heap,
            waiters,
            names,
            even_text,
            odd_text,
            core,
        ] = preamble.table_words().map(|len| words.split_off(..len));
        Some(Self {
            core: Core::new(core?, of_core, preamble.seed).ok()?,
            of_core,
            capacities,
            control: Control::new(control?)?,
            upkeep: UpkeepWords::new(upkeep?)?,
            owners: owners?.get(..MAX_OWNER.into())?,
            marks: marks?.get(..MAX_OWNER.into())?,
            masters: Masters::new(masters?),
            index: index?,
            groups: groups?,
            group_sizes: group_sizes?,
            names: names?.as_chunks().0.get(..of_core.resources as usize)?,
            heap: heap?,
            texts: [even_text?, odd_text?],
            waiters: Waiters::new(waiters?, preamble.waiter_groups())?,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Call, Direction, ManualClock, RuleSet};

    const RULES: &str = "[[limit]]; resource='a'; rate='50/s'; burst=5;
        [[limit]]; resource='a'; rate='90/s'; [[limit]]; resource='a'; rate='9/s'; per='key';
        [[bulkhead]]; resource='a'; max=3; [[bulkhead]]; resource='a'; max=2; per='key';
        [[breaker]]; resource='a'; error_ratio=0.5; [[timeout]]; resource='a'; after='1s';
        [[retry]]; resource='a'; [[throttle]]; resource='a'; [[access]]; resource='a'; deny=['x'];
        [[bulkhead]]; resource='a'; max='auto'; [[limit]]; resource='a'; rate='80/s'; cluster=true;
        [[limit]]; resource='a'; rate='8/s'; per='key'; cluster=true;
        [[limit]]; resource='a'; rate='70/s'; outbound_only=true;
        [[timeout]]; resource='b'; after='2s'; commands_only=true;
        [[timeout]]; resource='b'; after='3s'; outbound_only=true;
        [[limit]]; resource='b'; rate='10/s'; max_wait='1s'; [system]; max_rate='60/s'";

    /// The tables' sizes, and the core's words after calls of every direction, and under every kind of
    /// rule and audience.
    fn fingerprint() -> u64 {
        let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
        let path = folder.path().join("segment");
        let options = Options::new()
            .shared(&path)
            .capacities(Capacities::from_array([8, 256, 64, 32, 16, 6, 1]))
            .rules(RuleSet::from_text(&RULES.replace(';', "\n")).unwrap())
            .clock(clock.clone())
            .seed(7);
        let engine = options.clone().open().unwrap();
        let [guard, paced] = ["a", "b"].map(|name| engine.guard(name).unwrap());
        let [failed, succeeded, _held] = [1, 2, 1].map(|key| {
            clock.advance(Duration::from_millis(30));
            guard.enter_with(&Call::new().key(key)).unwrap()
        });
        _ = (failed.fail(), succeeded.succeed());
        // One is paused after its turn and the rest before theirs. Their records stay in use.
        let permits = Direction::ALL.map(|direction| {
            let call = Call::new().direction(direction);
            (paced.admit(&call).unwrap().permit, call)
        });
        clock.advance(Duration::from_millis(30));
        for (permit, call) in permits {
            paced.pause(permit).unwrap().unwrap();
            paced.charge(permit, &call, 2).unwrap().unwrap();
        }

        let sizes = Preamble::for_new_engine(&options).unwrap().table_words();
        let [before_core @ .., _] = sizes;
        let bytes = std::fs::read(path).unwrap();
        let core = bytes.as_chunks().0.iter().skip(before_core.iter().sum());
        let core = core.map(|word| u64::from_ne_bytes(*word));
        checksum(&Vec::from_iter(sizes.map(|words| words as u64).into_iter().chain(core)))
    }

    /// Processes of two builds must never read one segment differently. If this fails, and the
    /// layout has been released, raise its version and keep reading the old one's sources and forces.
    #[test]
    fn the_layout_is_that_of_its_version() {
        assert_eq!((LAYOUT_VERSION, fingerprint()), (2, 6_817_000_602_728_456_870));
    }
}
