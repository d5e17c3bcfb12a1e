//! Reading a segment of layout 1, which version 0.1.0 writes. Its sizes and its hash are fixed here,
//! apart from the present ones.

/// Stands for the rules that the processes of such a segment were opened with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub(crate) seed: u64,
    pub(crate) digest: u64,
}

impl Fingerprint {
    pub(crate) fn matches(self, toml: &str) -> bool {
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
        let start = mix(bytes.len() as u64, self.seed.rotate_left(32));
        let hash = words.iter().fold(start, |hash, word| mix(u64::from_le_bytes(*word), hash));
        mix(tail, hash) | 1 == self.digest
    }
}
