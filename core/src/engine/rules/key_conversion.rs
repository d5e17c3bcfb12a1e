//! Keys whose limit a reload has turned from a window into a bucket, or back.
//!
//! The writer cannot move their entries, since an entry does not tell its key. So for as long as an
//! entry of the other kind can be in debt, each key's next call moves its own. What the new limit
//! has no room for is set aside, and counts again if a later reload brings the old kind back.

use core::cell::Cell;

use super::select::Selected;
use super::{Bucket, Correction, KeyedWindow, StepKind};
use crate::arithmetic::plus;
use crate::atomic::{Relaxed, Word, replace};
use crate::engine::Platform;
use crate::engine::call::arrival::{Arrival, Stop};
use crate::engine::tables::arena::{Arena, List, SALT_AT, Step};
use crate::engine::tables::expiring::Expiring;
use crate::key_table::KeyUse;
use crate::keyed_window::KeyedWindowPolicy;
use crate::primitives::bucket::{PARITY_BIT, word_for};
use crate::primitives::expiring::{set_aside, set_aside_for};
use crate::primitives::rate::halves;
use crate::{BucketPolicy, Rate};

impl<'a> Arena<'a> {
    /// Relaxed: it is written before the plan that needs it is published.
    #[inline(always)]
    fn converting_until_ns(self, step: Step) -> Option<&'a Word> {
        self.0.get(step.state_at() + SALT_AT + 1).filter(|_| step.is_keyed_limit())
    }

    /// The `interval_ticks` and `skip` of the rule's last bucket, or zeros. Relaxed likewise.
    fn last_price(self, step: Step) -> Option<[&'a Word; 2]> {
        self.state(step).map(|[interval_ticks, _, skip]| [interval_ticks, skip])
    }

    /// A keyed step, and the steps of its overrides.
    fn with_overrides(self, step: Step) -> impl Iterator<Item = Step> + use<'a> {
        let overrides = List(self.selection(step).unwrap_or_default().overrides);
        self.overrides(overrides).map(|(_, own)| own).chain([step])
    }

    /// The longest that a key can owe under a limit's settings, unless it was charged above them.
    pub(crate) fn horizon_ns(self, own: Step) -> Option<u64> {
        match KeyedWindow::policy(self, own) {
            Some(window) => Some(window.period_ns),
            None => Some(Bucket::policy(self, own)?.horizon_ns()),
        }
    }

    /// The same, for any key of a keyed step.
    pub(crate) fn longest_horizon_ns(self, step: Step) -> Option<u64> {
        self.with_overrides(step).filter_map(|own| self.horizon_ns(own)).max()
    }

    /// When no key of a keyed limit owes anything, if no call comes after `now_ns`.
    pub(crate) fn paid_off_ns(self, step: Step, now_ns: u64) -> Option<u64> {
        // Relaxed: see `charged_until_ns`.
        let charged_until_ns = Bucket::charged_until_ns(self, step)?.load(Relaxed);
        Some(plus(now_ns, self.longest_horizon_ns(step)?).max(charged_until_ns))
    }

    /// Starts converting, if a key can have changed its kind of limit since the `earlier` step.
    pub(crate) fn start_conversion(self, earlier: Step, step: Step, now_ns: u64) -> Option<()> {
        let until_ns = self.converting_until_ns(step).filter(|_| step.has(Step::RESCALES))?;
        let mut steps = self.with_overrides(earlier).chain(self.with_overrides(step));
        steps.any(|own| own.kind() != step.kind()).then_some(())?;
        until_ns.fetch_max(self.paid_off_ns(earlier, now_ns)?, Relaxed);
        let bucket = Bucket::policy(self, earlier).filter(|_| earlier.is(StepKind::Bucket))?;
        let [interval_ticks, skip] = self.last_price(step)?;
        interval_ticks.store(bucket.interval_ticks, Relaxed);
        skip.store(bucket.skip, Relaxed);
        Some(())
    }
}

impl<P: Platform> Arrival<'_, '_, P> {
    /// Moves what the call's key owes as the other kind of limit, if there is any such debt.
    #[inline(always)]
    pub(super) fn convert_key(&self, selected: Selected) -> Result<(), Stop> {
        if self.is_converting(selected.step) { self.move_debt(selected) } else { Ok(()) }
    }

    #[inline(always)]
    pub(super) fn is_converting(&self, step: Step) -> bool {
        self.arena
            .converting_until_ns(step)
            .is_some_and(|until_ns| self.now_ns < until_ns.load(Relaxed))
    }

    /// The complement of the key's hash parts this word from that of its last reset.
    fn set_aside_word(&self, selected: Selected) -> Option<Expiring<'_, '_>> {
        self.engine.expiring(self.arena, selected.step, !selected.hash)
    }

    /// Empties the key's word of calls that are set aside, and gives what it held.
    pub(crate) fn take_set_aside(&self, selected: Selected) -> u64 {
        let held = Cell::new(0);
        if let Some(word) = self.set_aside_word(selected).filter(|word| word.read() != 0) {
            word.update(self.now_ns, self.platform, |seen| (held.set(seen), 0).1);
        }
        held.get()
    }

    /// Counts the calls that were set aside for the key's present kind of limit.
    fn restore_set_aside(&self, selected: Selected, is_window: bool) -> Result<(), Stop> {
        let calls_in = |word| set_aside_for(word, is_window, self.now_ns);
        if self.set_aside_word(selected).is_none_or(|word| calls_in(word.read()) == 0) {
            return Ok(());
        }
        self.require_pin()?;
        self.owe(selected, calls_in(self.take_set_aside(selected))).map(drop)
    }

    /// Adds to the key's debt, up to its whole allowance, and gives the calls that did not fit.
    fn owe(&self, selected: Selected, calls: u64) -> Result<u64, Stop> {
        let room =
            self.quota_of(selected).map_or(0, |quota| quota.limit.saturating_sub(quota.used));
        if calls.min(room) != 0 {
            self.correct(selected, Correction::By(calls.min(room).cast_signed()))?;
        }
        Ok(calls.saturating_sub(room))
    }

    /// The old entry is emptied first, so that only one caller moves its debt.
    #[cold]
    fn move_debt(&self, selected: Selected) -> Result<(), Stop> {
        let (now_ns, was_bucket) = (self.now_ns, selected.own.is(StepKind::KeyedWindow));
        self.restore_set_aside(selected, was_bucket)?;
        let address =
            self.address(selected, if was_bucket { KeyUse::Bucket } else { KeyUse::Window })?;
        let find =
            || self.engine.keys.table().find(address).filter(|it| it.idle_at() > halves(now_ns));
        let Some(quota) = find().and_then(|_| self.quota_of(selected)) else { return Ok(()) };
        let rate = Rate::new(quota.limit, quota.period_ns);
        let (Ok(bucket), Ok(window)) =
            (BucketPolicy::new(rate, 1, 0), KeyedWindowPolicy::new(rate))
        else {
            return Ok(());
        };
        // The old settings of an override are gone, so its bucket's debt is read at the new rate.
        let price = self.arena.last_price(selected.step).filter(|_| selected.own == selected.step);
        let bucket = match price.map(|words| words.map(|word| word.load(Relaxed))) {
            Some([interval_ticks @ (1..), skip]) => BucketPolicy { interval_ticks, skip, ..bucket },
            _ => bucket,
        };
        while let Some(entry) = find() {
            let end_ns = entry.idle_at() / 2;
            let groups = self.engine.key_window(entry);
            let owed =
                if was_bucket { bucket.used(entry.seen, now_ns) } else { groups.count(now_ns) };
            if owed == 0 {
                break;
            }
            self.require_pin()?;
            let full = word_for(halves(now_ns)) | entry.seen & PARITY_BIT;
            let is_emptied = match was_bucket {
                true => replace(entry.state, entry.seen, full),
                false => window.try_reset(groups, now_ns),
            };
            if is_emptied {
                let rest = self.owe(selected, owed)?;
                if let Some(word) = self.set_aside_word(selected).filter(|_| rest != 0) {
                    word.update(now_ns, self.platform, |_| set_aside(rest, !was_bucket, end_ns));
                }
                break;
            }
        }
        Ok(())
    }
}
