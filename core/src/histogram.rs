//! The bins of a response-time histogram: eight for each doubling, from 8 microseconds to 137 s.
//!
//! A bin is at most an eighth as wide as its lower edge. Below 8 microseconds bins are 1,024 ns
//! wide, and the last bin also takes everything longer.

use crate::arithmetic::mul_div;
use crate::limits::WHOLE_PPB;

/// The number of bins.
pub const BINS: usize = 200;
const UNIT_BITS: u32 = 10;
const STEP_BITS: u32 = 3;

/// The bin that a duration falls in.
#[inline(always)]
pub const fn bin_of(duration_ns: u64) -> usize {
    let units = duration_ns >> UNIT_BITS;
    let doublings = (64 - STEP_BITS - 1) - (units | 1 << STEP_BITS).leading_zeros();
    let bin = ((doublings as u64) << STEP_BITS) + (units >> doublings);
    if bin < BINS as u64 { bin as usize } else { last_bin() }
}

#[cold]
#[inline(always)]
const fn last_bin() -> usize {
    BINS - 1
}

/// The number of bands. A band is a run of bins: all below 4 ms, then each two doublings, then all
/// above 17 s.
pub(crate) const BANDS: usize = 8;

#[inline(always)]
pub(crate) const fn band_of(bin: usize) -> usize {
    let band = bin.saturating_sub(bin_of(1 << 20)) >> (STEP_BITS + 1);
    if band < BANDS { band } else { BANDS - 1 }
}

/// The shortest duration in a bin, which is also the end of the bin before it.
pub const fn bin_start_ns(bin: usize) -> u64 {
    let bin = if bin < BINS { bin } else { BINS } as u64;
    let doublings = (bin >> STEP_BITS).saturating_sub(1);
    (bin - (doublings << STEP_BITS)) << doublings << UNIT_BITS
}

/// The bin that holds a quantile, given in billionths, of `counts`. `None` if they are all zero.
pub fn quantile_bin(counts: impl Iterator<Item = u64> + Clone, quantile_ppb: u32) -> Option<usize> {
    let total = counts.clone().fold(0, u64::saturating_add);
    let above = mul_div(total, WHOLE_PPB.saturating_sub(quantile_ppb).into(), WHOLE_PPB.into());
    let rank = total.saturating_sub(above).max(1);
    let mut seen = 0_u64;
    counts.into_iter().position(|count| {
        seen = seen.saturating_add(count);
        seen >= rank
    })
}

/// A quantile, given in billionths, as the middle of its bin: within 6.25% of the true value.
pub fn quantile_ns(counts: &[u64], quantile_ppb: u32) -> Option<u64> {
    let bin = quantile_bin(counts.iter().copied(), quantile_ppb)?;
    Some(bin_start_ns(bin).midpoint(bin_start_ns(bin + 1)))
}
