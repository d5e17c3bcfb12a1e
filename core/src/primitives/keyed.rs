//! A token bucket for each key, in fixed memory.

use crate::atomic::{Pair, Pairs, Word, zero_pairs};
use crate::key_table::{Address, KeyTable, KeyUse, SoleTenant};
use crate::primitives::bucket::Request;
use crate::{BucketPolicy, ConfigError, Denied, Key, Rate};

/// Why a [`KeyedBucket`] refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyDenied {
    /// The key has too few tokens.
    Limit(Denied),
    /// The key is new, and every entry that it could use belongs to a key in debt.
    Capacity(Denied),
}

/// A token bucket for each key. An entry is reused only once its bucket is full again, so a flood
/// of new keys neither grows memory nor resets a throttled key.
///
/// Give it two entries for each key that can be in debt at once.
#[derive(Debug)]
pub struct KeyedBucket<Entries> {
    policy: BucketPolicy,
    seed: u64,
    evicted_up_to: Word,
    entries: Entries,
}

impl<const ENTRIES: usize> KeyedBucket<Pairs<ENTRIES>> {
    const_fn! {
        /// A table with as many entries as its type has. `seed` should be secret.
        pub fn new(rate: Rate, burst: u64, seed: u64) -> Result<Self, ConfigError> {
            match BucketPolicy::new(rate, burst, 0) {
                Ok(policy) => Ok(Self { policy, seed, evicted_up_to: Word::new(0), entries: zero_pairs() }),
                Err(error) => Err(error),
            }
        }
    }
}

impl<Entries: AsRef<[Pair]>> KeyedBucket<Entries> {
    /// A table over the caller's zeroed entries. `seed` should be secret.
    pub fn with_storage(
        rate: Rate,
        burst: u64,
        seed: u64,
        entries: Entries,
    ) -> Result<Self, ConfigError> {
        let policy = BucketPolicy::new(rate, burst, 0)?;
        Ok(Self { policy, seed, evicted_up_to: Word::new(0), entries })
    }

    /// Takes `cost` tokens from a key's bucket if they are there. An absent key is not limited.
    #[inline]
    pub fn take<'k>(
        &self,
        key: impl Into<Key<'k>>,
        now_ns: u64,
        cost: u32,
    ) -> Result<(), KeyDenied> {
        let Some(hash) = key.into().hash(self.seed) else { return Ok(()) };
        let (entries, evicted_up_to) = (self.entries.as_ref(), &self.evicted_up_to);
        let table = KeyTable { entries, evicted_up_to, levels: None };
        let request = Request::new(now_ns, cost, 0);
        let decide = |word| self.policy.decide(word, request).map_err(KeyDenied::Limit);
        table
            .update_bucket(
                Address::new(hash, 1, 0, KeyUse::Bucket),
                now_ns,
                &SoleTenant,
                decide,
                KeyDenied::Capacity,
            )
            .map(drop)
    }
}
