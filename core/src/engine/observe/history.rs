//! How long a resource's successes take, by which a hang is told from an impatient caller.
//!
//! A success writes nothing for this. The histogram has every call's time, and the others also count
//! themselves by band, so that they can be taken out here.

use super::counters::accumulate;
use crate::arithmetic::Field;
use crate::atomic::{Relaxed, Word, replace};
use crate::engine::tables::rows::Row;
use crate::engine::{Counter, Ending, Engine, History, ResourceId, Silence};
use crate::histogram::{BANDS, BINS, band_of, bin_start_ns, quantile_bin};
use crate::limits::MILLISECOND_NS;

const MEDIAN_PPB: u32 = 500_000_000;
const P99_PPB: u32 = 990_000_000;

/// The parts of a [`Silence`]'s word. A success ends it by making the first of them out of date.
const SUCCESSES: Field = Field::new(0, 24);
const GIVE_UPS: Field = Field::new(24, 4);
const BEGAN_MS: Field = Field::new(28, 36);

/// Adds a call to the silence in `word`, or begins one. Returns it as it was without this call.
fn extend_silence(word: &Word, successes: u64, now_ns: u64) -> Silence {
    // Relaxed: the word guards no other.
    let (seen, now_ms) = (word.load(Relaxed), now_ns / MILLISECOND_NS);
    let is_current = GIVE_UPS.get(seen) != 0 && SUCCESSES.get(seen) == successes & SUCCESSES.max;
    let before = if is_current { seen } else { SUCCESSES.put(successes) | BEGAN_MS.put(now_ms) };
    let give_ups = GIVE_UPS.get(before);
    // A call that loses this race goes uncounted, which only puts the verdict off.
    replace(word, seen, GIVE_UPS.with(before, GIVE_UPS.max.min(give_ups + 1)));
    // The upper half of the range is a clock that another thread read later.
    let lasted_ms = Some(now_ms.wrapping_sub(BEGAN_MS.get(before)) & BEGAN_MS.max)
        .filter(|lasted_ms| *lasted_ms <= BEGAN_MS.max / 2);
    Silence { give_ups, lasted_ns: lasted_ms.unwrap_or(0).saturating_mul(MILLISECOND_NS) }
}

/// Takes up to `calls` out of the first of `bins`.
fn take_out<'b>(bins: impl Iterator<Item = &'b mut u64>, mut calls: u64) {
    for count in bins {
        let taken = calls.min(*count);
        (*count, calls) = (*count - taken, calls - taken);
    }
}

impl Engine<'_> {
    /// Counts a caller that gave up after `elapsed_ns`, and returns what the earlier calls say.
    pub fn note_give_up(
        &self,
        id: ResourceId,
        ending: Ending,
        elapsed_ns: u64,
        now_ns: u64,
    ) -> History {
        let counts = self.counts(id.index);
        let row = self.resources.find(id).and_then(|_| self.rows.own(id.index));
        let successes = counts.get(Counter::Succeeded);
        if successes == 0 {
            if let Some(row) = row {
                row.add(Counter::EarlyGiveUps, 1);
                if ending == Ending::Cancelled {
                    row.add(Counter::EarlyCancelledNs, elapsed_ns);
                }
            }
            return History::NoSuccess {
                give_ups: counts.get(Counter::EarlyGiveUps),
                cancelled_ns: counts.get(Counter::EarlyCancelledNs),
            };
        }
        let bins = self.times_of_successes(id.index, counts.get(Counter::TimedOut));
        let [median_ns, p99_ns] = [MEDIAN_PPB, P99_PPB].map(|quantile_ppb| {
            quantile_bin(bins.into_iter(), quantile_ppb)
                .map_or(u64::MAX, |bin| bin_start_ns(bin + 1))
        });
        // Anybody can connect to a server and leave.
        let is_telling = elapsed_ns > median_ns && ending != Ending::ClientLeft;
        let word = row.and_then(Row::silence).filter(|_| is_telling);
        let silence = word.map(|word| extend_silence(word, successes, now_ns)).unwrap_or_default();
        History::Successes { p99_ns, silence }
    }

    fn times_of_successes(&self, index: u32, timed_out: u64) -> [u64; BINS] {
        // Bands first, so that a call that ends meanwhile is never taken out without being put in.
        let mut bands = [0; BANDS];
        self.rows_of(index).for_each(|row| accumulate(&mut bands, row.bands()));
        let mut bins = self.histogram(index);
        for (band, others) in bands.into_iter().enumerate() {
            // Within a band, timeouts are taken for its slowest calls and failures for its quickest.
            let timeouts = others.min(timed_out);
            let in_band = |(bin, count)| (band_of(bin) == band).then_some(count);
            take_out(bins.iter_mut().enumerate().rev().filter_map(in_band), timeouts);
            let in_band = |(bin, count)| (band_of(bin) == band).then_some(count);
            take_out(bins.iter_mut().enumerate().filter_map(in_band), others - timeouts);
        }
        bins
    }
}
