//! A copy of a call, for where it outlives its caller's stack or crosses threads.

use crate::{Call, Key, KeyList, Keys, Priority};

#[derive(Clone)]
enum OwnedKey {
    Bytes(Box<[u8]>),
    Plain(Key<'static>),
}

impl OwnedKey {
    fn new(key: Key<'_>) -> Self {
        match key {
            Key::Bytes(bytes) => Self::Bytes(bytes.into()),
            Key::Absent => Self::Plain(Key::Absent),
            Key::Signed(number) => Self::Plain(Key::Signed(number)),
            Key::Unsigned(number) => Self::Plain(Key::Unsigned(number)),
        }
    }
}

/// It allocates only for a call that has names or keys.
#[derive(Clone)]
pub(crate) struct OwnedCall {
    origin: Box<[u8]>,
    entrance: Box<[u8]>,
    keys: Box<[OwnedKey]>,
    cost: u32,
    direction: crate::Direction,
    max_wait_ns: u64,
    pub(crate) priority: Option<Priority>,
}

impl OwnedCall {
    pub(crate) fn new(call: &Call<'_>) -> Self {
        let Call { origin, entrance, keys, cost, direction, max_wait_ns, priority } = *call;
        let keys = match keys {
            Keys::One(Key::Absent) => Box::default(),
            Keys::One(key) => Box::from([OwnedKey::new(key)]),
            Keys::Many(keys) => keys.iter().copied().map(OwnedKey::new).collect(),
            Keys::List(list) => (0..list.count()).map(|at| OwnedKey::new(list.key(at))).collect(),
        };
        let (origin, entrance) = (origin.into(), entrance.into());
        Self { origin, entrance, keys, cost, direction, max_wait_ns, priority }
    }

    pub(crate) fn as_call(&self) -> Call<'_> {
        let Self { origin, entrance, cost, direction, max_wait_ns, priority, .. } = self;
        Call {
            origin,
            entrance,
            keys: if self.keys.len() > 1 { Keys::List(self) } else { Keys::One(self.key(0)) },
            cost: *cost,
            direction: *direction,
            max_wait_ns: *max_wait_ns,
            priority: *priority,
        }
    }
}

impl KeyList for OwnedCall {
    fn count(&self) -> usize {
        self.keys.len()
    }

    fn key(&self, position: usize) -> Key<'_> {
        match self.keys.get(position) {
            Some(OwnedKey::Bytes(bytes)) => Key::Bytes(bytes),
            Some(OwnedKey::Plain(key)) => *key,
            None => Key::Absent,
        }
    }
}
