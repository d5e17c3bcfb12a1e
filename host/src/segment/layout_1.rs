//! Reading a segment of layout 1, which version 0.1.0 writes. Its sizes and its hash are fixed here,
//! apart from the present ones.

use std::fs::File;
use std::io;

use resilience_core::Force;

use crate::os::file::read_at;

const NAME_WORDS: u64 = 65;
const RESOURCE_WORDS: u64 = 16;
const CORE_HEADER_WORDS: u64 = 16;

/// What outlasts a layout.
pub(crate) struct Contents {
    /// Each source's name, its rules as TOML, and the rules that it was last opened with.
    pub(crate) sources: Vec<(String, String, Option<Fingerprint>)>,
    pub(crate) forces: Vec<(String, Force)>,
    /// The two capacities that its rules may need more of than the default.
    pub(crate) resources: u32,
    pub(crate) holds: u32,
}

/// Where the tables begin, in words.
struct Places {
    /// With one for the catalogue.
    resources: u64,
    names: u64,
    texts: [u64; 2],
    text_words: u64,
    core: u64,
}

impl Places {
    fn new(preamble: &[u64; 16]) -> Option<Self> {
        let [_, _, _, _, _, _, named, rules, _, _, processes, ..] = *preamble;
        if named > 50_000 || rules > 50_000 || processes > 4095 {
            return None;
        }
        let (resources, text_words) = (named + 1, 1 + (rules * 256 + (16 << 10)) / 8);
        let arena_words = rules * 128 + named * 192 + 8192;
        let after = |start: u64, words: u64| start + words.next_multiple_of(16);
        let names = after(after(32, processes), (2 * resources).next_power_of_two());
        let even = after(after(names, resources * NAME_WORDS), arena_words.div_ceil(512));
        let odd = after(even, text_words);
        Some(Self {
            resources,
            names,
            texts: [even, odd],
            text_words,
            core: after(odd, text_words),
        })
    }
}

fn damaged() -> io::Error {
    io::Error::other("it is damaged; stop its processes and remove it")
}

fn words(file: &File, start: u64, len: u64) -> io::Result<Vec<u64>> {
    let mut words = vec![[0; 8]; len as usize];
    if read_at(file, words.as_flattened_mut(), 8 * start)? != 8 * words.len() {
        return Err(damaged());
    }
    Ok(words.into_iter().map(u64::from_ne_bytes).collect())
}

/// A length, and then eight bytes to a word.
fn text(file: &File, start: u64, room_words: u64) -> io::Result<String> {
    let len = words(file, start, 1)?[0];
    if len.div_ceil(8) >= room_words {
        return Err(damaged());
    }
    let bytes = words(file, start + 1, len.div_ceil(8))?.into_iter().flat_map(u64::to_le_bytes);
    String::from_utf8(bytes.take(len as usize).collect()).map_err(|_| damaged())
}

fn contents_at(
    file: &File,
    places: &Places,
    preamble: &[u64; 16],
    version: u64,
) -> io::Result<Contents> {
    let (seed, resources, holds) = (preamble[4], preamble[6] as u32, preamble[11] as u32);
    let parity = (version % 2) as usize;
    let stored = text(file, places.texts[parity], places.text_words)?;
    let fields: Vec<&str> = stored.split_terminator('\0').collect();
    let (sources, []) = fields.as_chunks() else { return Err(damaged()) };
    let sources = sources.iter().map(|&[name, toml, digest, _files]| {
        let opened_with = u64::from_str_radix(digest, 16).ok();
        (name.to_owned(), toml.to_owned(), opened_with.map(|digest| Fingerprint { seed, digest }))
    });

    let table = words(file, places.core + CORE_HEADER_WORDS, places.resources * RESOURCE_WORDS)?;
    let mut forces = Vec::new();
    for (index, resource) in (0..).zip(table.chunks(RESOURCE_WORDS as usize)).skip(1) {
        let has_plan = resource[parity] & 0xff_ffff != 0;
        let force = match resource[2] {
            1 if has_plan => Force::Open,
            2 if has_plan => Force::Closed,
            _ => continue,
        };
        forces.push((text(file, places.names + index * NAME_WORDS, NAME_WORDS)?, force));
    }
    Ok(Contents { sources: sources.collect(), forces, resources, holds })
}

/// Its processes may still run, so it is read again if they load rules meanwhile.
pub(super) fn read(file: &File, preamble: &[u64; 16]) -> io::Result<Contents> {
    let places = Places::new(preamble).ok_or_else(damaged)?;
    let version = || words(file, places.core, 1).map(|words| words[0]);
    loop {
        let before = version()?;
        let contents = contents_at(file, &places, preamble, before);
        if version()? == before {
            return contents;
        }
    }
}

/// Stands for the rules that the processes of such a segment were opened with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub(crate) seed: u64,
    pub(crate) digest: u64,
}

impl Fingerprint {
    pub(crate) fn matches(self, toml: &str) -> bool {
        Self::of(self.seed, toml) == self
    }

    pub(crate) fn of(seed: u64, toml: &str) -> Self {
        let fold = |left: u64, right: u64| {
            let product = u128::from(left) * u128::from(right);
            (product >> 64) as u64 ^ product as u64
        };
        let mix = |value: u64, seed: u64| {
            fold(fold(value ^ seed, 0x9e37_79b9_7f4a_7c15) ^ seed, 0x243f_6a88_85a3_08d3)
        };
        let bytes = toml.as_bytes();
        let (words, rest) = bytes.as_chunks();
        let tail = match bytes.last_chunk() {
            Some(last) => u64::from_le_bytes(*last),
            None => rest.iter().fold(0, |tail, byte| tail << 8 | u64::from(*byte)),
        };
        let start = mix(bytes.len() as u64, seed.rotate_left(32));
        let hash = words.iter().fold(start, |hash, word| mix(u64::from_le_bytes(*word), hash));
        Self { seed, digest: mix(tail, hash) | 1 }
    }
}
