//! How long a resource's successes take, by which a hang is told from an impatient caller.
//!
//! A success writes nothing for this. The histogram has every call's time, and the others also count
//! themselves by band, so that they can be taken out here.

use super::counters::accumulate;
use crate::engine::{Counter, Engine, History, ResourceId};
use crate::histogram::{BANDS, band_of, bin_start_ns, quantile_bin};

const P99_PPB: u32 = 990_000_000;

/// Takes up to `calls` out of the first of `bins`.
fn take_out<'b>(bins: impl Iterator<Item = &'b mut u64>, mut calls: u64) {
    for count in bins {
        let taken = calls.min(*count);
        (*count, calls) = (*count - taken, calls - taken);
    }
}

impl Engine<'_> {
    /// Counts a caller that gave up on a resource that has had no success.
    pub fn count_early_give_up(&self, id: ResourceId, cancelled_ns: u64) {
        if let Some(row) = self.resources.find(id).and_then(|_| self.rows.own(id.index)) {
            row.add(Counter::EarlyGiveUps, 1);
            row.add(Counter::EarlyCancelledNs, cancelled_ns);
        }
    }

    /// What the earlier calls of the resource at `index` say of a healthy one.
    pub fn history(&self, index: u32) -> History {
        let counts = self.counts(index);
        if counts.get(Counter::Succeeded) == 0 {
            return History::NoSuccess {
                give_ups: counts.get(Counter::EarlyGiveUps),
                cancelled_ns: counts.get(Counter::EarlyCancelledNs),
            };
        }
        // Bands first, so that a call that ends meanwhile is never taken out without being put in.
        let mut bands = [0; BANDS];
        self.rows_of(index).for_each(|row| accumulate(&mut bands, row.bands()));
        let mut bins = self.histogram(index);
        for (band, others) in bands.into_iter().enumerate() {
            // Within a band, timeouts are taken for its slowest calls and failures for its quickest.
            let timeouts = others.min(counts.get(Counter::TimedOut));
            let in_band = |(bin, count)| (band_of(bin) == band).then_some(count);
            take_out(bins.iter_mut().enumerate().rev().filter_map(in_band), timeouts);
            let in_band = |(bin, count)| (band_of(bin) == band).then_some(count);
            take_out(bins.iter_mut().enumerate().filter_map(in_band), others - timeouts);
        }
        let bin = quantile_bin(bins.into_iter(), P99_PPB);
        History::Successes { p99_ns: bin.map_or(u64::MAX, |bin| bin_start_ns(bin + 1)) }
    }
}
