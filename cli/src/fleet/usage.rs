//! Exchanging what keys have used: what `usage.lua` is told, and what it answers.

use std::sync::LazyLock;

use redis::Value;
use resilience::primitives::KeyChange;
use resilience::primitives::limits::MILLISECOND_NS;
use resilience::{ClusterLimit, KeyReport};

use super::{Request, Script};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("usage.lua")));
/// Part of each key. Change it with the form of a batch or a snapshot.
const STATE_FORMAT: u32 = 1;

/// Writes numbers in as few bytes as they need (LEB128), and names in eight.
#[derive(Default)]
pub struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn name(&mut self, name: u64) {
        self.0.extend(name.to_le_bytes());
    }

    pub fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }
}

/// Reads what an [`Encoder`] wrote. Each method gives `None` at the end of the bytes.
pub struct Decoder<'a>(pub &'a [u8]);

impl Decoder<'_> {
    pub fn name(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    pub fn number(&mut self) -> Option<u64> {
        let length = self.0.iter().take(10).position(|byte| *byte < 0x80)? + 1;
        let bytes = self.0.split_off(..length)?.iter().rev();
        Some(bytes.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
    }
}

/// The changes that one agent has collected since its last batch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// Names one run of one agent, which numbers its batches so that a repeated one counts once.
    pub sender: u64,
    pub serial: u64,
    pub changes: Vec<KeyReport>,
}

impl Batch {
    fn encode(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        out.name(self.sender);
        out.number(self.serial);
        for (key, change, amount) in &self.changes {
            out.name(*key);
            out.number(change.to_byte().into());
            out.number(*amount);
        }
        out.0
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Decoder(bytes);
        let (sender, serial) = (input.name()?, input.number()?);
        let change =
            || Some((input.name()?, KeyChange::from_byte(input.number()? as u8), input.number()?));
        Some(Self { sender, serial, changes: std::iter::from_fn(change).collect() })
    }
}

/// How far a host has read.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Place {
    /// Names the log. A server that has lost some or all of one gives it another name.
    pub epoch: String,
    pub cursor: u64,
    /// When the server took the batch at `cursor`, which tells it from another of that number.
    stamp: Vec<u8>,
}

pub struct Offer<'a> {
    pub place: &'a Place,
    /// The epoch for a log that needs one.
    pub new_epoch: u64,
    pub batch: Option<&'a Batch>,
    /// The ledger as of `place`, if the server has asked for it.
    pub snapshot: Vec<u8>,
    /// The host knows of debts that the server does not. Other hosts then read its snapshot.
    pub offers_snapshot: bool,
    /// How long what a key has used matters.
    pub memory_ns: u64,
    /// If not, a server whose log is not that of `place` changes nothing, and answers with nil.
    pub may_join: bool,
}

/// The server's answer. Each part comes with its age.
pub struct News {
    pub place: Place,
    /// Set if the batches do not follow on from the host's place, but from this. It may be empty.
    pub snapshot: Option<(u64, Vec<u8>)>,
    pub batches: Vec<(u64, Batch)>,
    pub wants_snapshot: bool,
    pub took_snapshot: bool,
}

pub fn request(limit: &ClusterLimit, offer: Offer<'_>) -> Request {
    let arguments = vec![
        offer.place.epoch.clone().into(),
        offer.place.cursor.to_string().into(),
        offer.place.stamp.clone(),
        format!("{:x}", offer.new_epoch).into(),
        offer.batch.map(Batch::encode).unwrap_or_default(),
        offer.snapshot,
        offer.memory_ns.div_ceil(MILLISECOND_NS).to_string().into(),
        u8::from(offer.offers_snapshot).to_string().into(),
        u8::from(offer.may_join).to_string().into(),
    ];
    Request { script: &SCRIPT, name: format!("keys:{STATE_FORMAT}:{}", limit.key), arguments }
}

pub fn news(answer: Value) -> anyhow::Result<News> {
    type Parts = (String, u64, Vec<u8>, u64, bool, bool, bool, Vec<u8>, Vec<Vec<u8>>);
    let (epoch, cursor, stamp, now_ms, is_behind, wants_snapshot, took_snapshot, snapshot, batches) =
        redis::from_redis_value::<Parts>(answer)?;
    let aged = |stamped: &[u8]| {
        let (stamp_ms, rest) = stamped.split_first_chunk()?;
        let age_ms = now_ms.saturating_sub(f64::from_le_bytes(*stamp_ms) as u64);
        Some((age_ms.saturating_mul(MILLISECOND_NS), rest.to_vec()))
    };
    let batch = |stamped: &Vec<u8>| {
        aged(stamped).and_then(|(age_ns, bytes)| Some((age_ns, Batch::decode(&bytes)?)))
    };
    Ok(News {
        place: Place { epoch, cursor, stamp },
        snapshot: is_behind.then(|| aged(&snapshot).unwrap_or_default()),
        batches: batches.iter().filter_map(batch).collect(),
        wants_snapshot,
        took_snapshot,
    })
}
