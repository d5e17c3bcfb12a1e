//! A token bucket for each key.

use resilience_core::{KeyDenied, KeyedBucket, Pair};

use super::limiters::rsl_limit_config;
use super::storage::{Storage, explain, init, refuse, rsl_cause, value};
use crate::boundary::{Optional, array, input, run};
use crate::growth::sized;
use crate::status::*;
use crate::values::rsl_key;

/// Room for one key of an `rsl_keyed_bucket`.
#[repr(C)]
pub struct rsl_key_entry {
    pub opaque: [u64; 2],
}

/// A token bucket for each key. An entry is reused only once its bucket is full again.
#[repr(C)]
pub struct rsl_keyed_bucket {
    pub opaque: [u64; 10],
}

impl Storage for rsl_keyed_bucket {
    type Value = KeyedBucket<&'static [Pair]>;
    const TAG: [u8; 4] = *b"rslK";
}

/// Makes a table with no keys. `entries` is cleared, and must live as long as the table: give it
/// two for each key that can be in debt at once. Keep `seed` random and secret where outsiders
/// choose the keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_keyed_bucket_init(
    bucket: *mut rsl_keyed_bucket,
    config: *const rsl_limit_config,
    entries: *mut rsl_key_entry,
    entry_count: usize,
    seed: u64,
    cause: *mut rsl_cause,
) -> rsl_status {
    // SAFETY: the pointer contract, which the caller extends for `entries`. Zero is a valid `Pair`.
    run(|| unsafe {
        let (config, cause) = (sized(config)?, Optional::new(cause)?);
        if config.warm_up_ns != 0 || config.max_wait_ns != 0 {
            return Err(rsl_cause::tell("a keyed bucket has no warm-up and no wait", cause));
        }
        if entry_count == 0 {
            return Err(rsl_cause::tell("a keyed bucket needs at least 1 entry", cause));
        }
        init(bucket, || {
            let pairs = array(entries.cast::<Pair>(), entry_count)?;
            let built = KeyedBucket::with_storage(config.rate(), config.burst, seed, pairs);
            explain(built, cause).inspect(|_| entries.write_bytes(0, entry_count))
        })
    })
}

/// Takes `cost` tokens from a key's bucket. It gives `RSL_REFUSED_LIMIT` if they are not there,
/// and `RSL_REFUSED_CAPACITY` if a new key finds no entry. An absent key is not limited.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rsl_keyed_bucket_take(
    bucket: *mut rsl_keyed_bucket,
    key: *const rsl_key,
    now_ns: u64,
    cost: u32,
    retry_after_ns: *mut u64,
) -> rsl_status {
    // SAFETY: the pointer contract.
    run(|| unsafe {
        let retry = Optional::new(retry_after_ns)?;
        value(bucket)?.take(input(key)?.read()?, now_ns, cost).map_err(|denied| match denied {
            KeyDenied::Limit(denied) => refuse(RSL_REFUSED_LIMIT, denied, retry),
            KeyDenied::Capacity(denied) => refuse(RSL_REFUSED_CAPACITY, denied, retry),
        })
    })
}
