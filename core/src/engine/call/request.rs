//! What the engine is told of a call.

#[cfg(doc)]
use super::platform::Platform;
use crate::engine::Direction;
use crate::{Key, Priority};

/// A call's keys, fetched by position.
pub trait KeyList {
    /// How many there are.
    fn count(&self) -> usize;
    /// The key at a position below [`count`](Self::count).
    fn key(&self, position: usize) -> Key<'_>;
}

/// A call's keys.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    /// One key, or none.
    One(Key<'a>),
    /// Several.
    Many(&'a [Key<'a>]),
    /// Several, in another language's layout.
    List(&'a dyn KeyList),
}

impl<'a> Keys<'a> {
    /// The key at a position. A negative one counts from the end.
    #[inline(always)]
    pub(crate) fn at(&self, position: i16) -> Key<'a> {
        let within = |count: usize| {
            let distance = usize::from(position.unsigned_abs());
            let position = if position < 0 { count.checked_sub(distance)? } else { distance };
            (position < count).then_some(position)
        };
        match *self {
            Self::One(key) => within(1).map(|_| key),
            Self::Many(keys) => within(keys.len()).and_then(|at| keys.get(at).copied()),
            Self::List(list) => within(list.count()).map(|at| list.key(at)),
        }
        .unwrap_or_default()
    }
}

/// What rules may ask about a call.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// Who is calling. Empty inherits [`Platform::origin`].
    pub origin: &'a [u8],
    /// Where the call chain came into the service. Empty if that is not named.
    pub entrance: &'a [u8],
    /// The values that keyed rules divide calls by.
    pub keys: Keys<'a>,
    /// How many calls it counts as in rate limits.
    pub cost: u32,
    /// Which way it goes.
    pub direction: Direction,
    /// The longest that it will wait for a turn, if a limit allows as much.
    pub max_wait_ns: u64,
    /// How much it matters. `None` inherits [`Platform::priority`].
    pub priority: Option<Priority>,
}

impl Default for Call<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Call<'a> {
    /// An outbound call of cost 1, with no origin, entrance or key.
    #[inline]
    pub const fn new() -> Self {
        Self {
            origin: &[],
            entrance: &[],
            keys: Keys::One(Key::Absent),
            cost: 1,
            direction: Direction::Outbound,
            max_wait_ns: u64::MAX,
            priority: None,
        }
    }

    /// Names the caller.
    pub const fn origin(self, origin: &'a str) -> Self {
        Self { origin: origin.as_bytes(), ..self }
    }

    /// Names the entrance.
    pub const fn entrance(self, entrance: &'a str) -> Self {
        Self { entrance: entrance.as_bytes(), ..self }
    }

    /// Gives the call one key.
    #[inline]
    pub fn key(self, key: impl Into<Key<'a>>) -> Self {
        Self { keys: Keys::One(key.into()), ..self }
    }

    /// Gives the call several keys.
    pub const fn keys(self, keys: &'a [Key<'a>]) -> Self {
        Self { keys: Keys::Many(keys), ..self }
    }

    /// Sets the cost.
    pub const fn cost(self, cost: u32) -> Self {
        Self { cost, ..self }
    }

    /// Marks the call as coming from outside.
    pub const fn inbound(self) -> Self {
        self.direction(Direction::Inbound)
    }

    /// Says which way the call goes.
    pub const fn direction(self, direction: Direction) -> Self {
        Self { direction, ..self }
    }

    /// Whether system rules apply to it.
    #[inline(always)]
    pub const fn is_inbound(&self) -> bool {
        matches!(self.direction, Direction::Inbound)
    }

    /// Sets the priority, in place of the one that the call would inherit.
    pub const fn priority(self, priority: Priority) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Refuses the call, at no cost, if it would have to wait longer than this.
    pub fn max_wait(self, max_wait: core::time::Duration) -> Self {
        Self { max_wait_ns: max_wait.as_nanos().try_into().unwrap_or(u64::MAX), ..self }
    }
}
