//! One key's sliding window, in five words: at most N in any span of its period.
//!
//! Each word is a group of the calls of one quarter of the period, and they all count until the
//! last of them is a period old. So nothing leaves the window early, or over a quarter late.
//!
//! Calls join the newest group with one compare-and-swap. When a quarter has passed:
//!
//! 1. Seal the newest group, which fixes its count.
//! 2. Copy it over the oldest, which has expired.
//! 3. Swap it for an empty group.
//!
//! Whoever meets a seal can carry out steps 2 and 3, so nobody waits for its maker. Expiries are
//! absolute, so the words need no clearing for another key, and no restating for another rate.
//!
//! Loads are Acquire and pair with `replace`: whoever sees step 3 also sees step 2.

use crate::arithmetic::{mul_div, plus, times};
use crate::atomic::{Acquire, Word, compete, replace};
use crate::limits::MAX_TIME_NS;
use crate::primitives::group::{FINEST_NS, Group, MAX_COUNT, SEALED};
use crate::{BucketLevel, ConfigError, Denied, Rate};

/// The groups of a key besides its newest.
pub const OLDER_GROUPS: usize = 4;

/// When every call of a key has left its window, given its newest word.
#[inline(always)]
pub fn idle_at_ns(newest: u64) -> u64 {
    Group::unpack(newest).expiry_ns
}

/// The newest word of a new key, none of whose calls is to count as earlier than `from_ns`.
pub fn fresh(from_ns: u64) -> u64 {
    Group { expiry_ns: from_ns, count: 0 }.pack() | SEALED
}

/// One key's words, and what the newest held when the key was found.
///
/// Each `try_` method gives up when that has changed, and its caller finds the key again.
#[derive(Clone, Copy)]
pub struct KeyWindow<'a> {
    /// The word that decides each call.
    pub newest: &'a Word,
    /// The other groups, in no order. Without them, all calls join the newest.
    pub older: Option<&'a [Word; OLDER_GROUPS]>,
    /// A value of `newest`, loaded with Acquire.
    pub seen: u64,
}

type Older = [u64; OLDER_GROUPS];

impl KeyWindow<'_> {
    #[inline(always)]
    fn newest(&self) -> Group {
        Group::unpack(self.seen)
    }

    /// Only a group with calls is ever sealed, which leaves this pattern to mark a new key.
    #[inline(always)]
    fn is_fresh(&self) -> bool {
        self.seen & SEALED != 0 && self.newest().count == 0
    }

    #[inline(always)]
    fn is_sealed(&self) -> bool {
        self.seen & SEALED != 0 && self.newest().count != 0
    }

    #[inline(always)]
    fn load_older(&self) -> Older {
        self.older
            .map_or([0; OLDER_GROUPS], |words| words.each_ref().map(|word| word.load(Acquire)))
    }

    /// The older words, if they go with the newest as it was seen.
    fn load_checked(&self) -> Option<Older> {
        Some(self.load_older()).filter(|_| self.newest.load(Acquire) == self.seen)
    }

    /// Each group that counts at `now_ns`. An older word that is not older is a copy of the newest.
    #[inline(always)]
    fn live(&self, older: Older, now_ns: u64) -> impl Iterator<Item = Group> + Clone + use<> {
        let newest = self.newest();
        let older = older.into_iter().map(Group::unpack);
        older
            .filter(move |group| group.expiry_ns < newest.expiry_ns)
            .chain([newest])
            .filter(move |group| group.expiry_ns > now_ns.min(MAX_TIME_NS) && group.count != 0)
    }

    /// The cost that still counts at `now_ns`.
    pub fn count(&self, now_ns: u64) -> u64 {
        self.count_of(self.load_older(), now_ns)
    }

    /// The sum of the [`live`](Self::live) groups.
    #[inline(always)]
    fn count_of(&self, older: Older, now_ns: u64) -> u64 {
        let (newest, now_ns) = (self.newest(), now_ns.min(MAX_TIME_NS));
        let mut count = if newest.expiry_ns > now_ns { newest.count } else { 0 };
        if self.older.is_none() {
            return count;
        }
        for group in older.map(Group::unpack) {
            if now_ns < group.expiry_ns && group.expiry_ns < newest.expiry_ns {
                count += group.count;
            }
        }
        count
    }

    /// Empties the older words of a key whose entry is to go to another before it is idle.
    pub(crate) fn vacate(&self, now_ns: u64) {
        if let Some(older) = self.load_checked() {
            self.empty_older(older, now_ns, 0);
        }
    }

    /// Empties those of the `older` groups that expire at `from_ns` or later.
    fn empty_older(&self, older: Older, now_ns: u64, from_ns: u64) {
        for (word, mut seen) in self.older.into_iter().flatten().zip(older) {
            let expiry_ns = Group::unpack(seen).expiry_ns;
            // Not zero, which a paused helper of a roll may have seen there.
            let emptied = Group { expiry_ns: expiry_ns.min(now_ns).max(1), count: 0 };
            // A refund may lower the word meanwhile. Any other change puts a later group there.
            while expiry_ns >= from_ns
                && Group::unpack(seen).expiry_ns == expiry_ns
                && !replace(word, seen, emptied.pack())
            {
                seen = word.load(Acquire);
            }
        }
    }
}

record! {
    /// A keyed window's settings, checked.
    pub struct KeyedWindowPolicy[3] {
        limit,
        period_ns,
        /// Calls that expire within one multiple of this share a group.
        group_ns,
    }
}

impl KeyedWindowPolicy {
    /// A window of `rate.period_ns` that admits `rate.count` for each key.
    pub const fn new(rate: Rate) -> Result<Self, ConfigError> {
        if let Err(error) = rate.interval_ticks() {
            return Err(error);
        }
        // So few calls can have a group each, and then none leaves late.
        let is_exact = rate.count <= OLDER_GROUPS as u64;
        let quarter_ns = rate.period_ns.div_ceil(OLDER_GROUPS as u64).next_multiple_of(FINEST_NS);
        let group_ns = if is_exact { FINEST_NS } else { quarter_ns };
        Ok(Self { limit: rate.count, period_ns: rate.period_ns, group_ns })
    }

    /// The limit and its period.
    pub const fn rate(&self) -> Rate {
        Rate::new(self.limit, self.period_ns)
    }

    /// When a call made at `now_ns` leaves the window.
    #[inline(always)]
    fn expiry_ns(&self, now_ns: u64) -> u64 {
        plus(now_ns.min(MAX_TIME_NS), self.period_ns)
    }

    /// The latest expiry of a call that may join `group`.
    #[inline(always)]
    fn end_ns(&self, group: Group) -> u64 {
        times(group.expiry_ns.div_ceil(self.group_ns.max(1)), self.group_ns)
    }

    /// Whether a call at `now_ns` belongs to a later group than the newest, which still counts.
    #[inline(always)]
    pub fn must_roll(&self, window: KeyWindow<'_>, now_ns: u64) -> bool {
        let group = window.newest();
        group.count != 0 && group.expiry_ns > now_ns && self.expiry_ns(now_ns) > self.end_ns(group)
    }

    /// Whether `cost` fits. It writes nothing.
    #[inline(always)]
    pub fn check(&self, window: KeyWindow<'_>, now_ns: u64, cost: u32) -> Result<(), Denied> {
        let room = self.limit.min(MAX_COUNT).checked_sub(cost.into()).ok_or(Denied::NEVER)?;
        if window.newest().expiry_ns <= now_ns.min(MAX_TIME_NS) {
            // The older words may be in another cache line.
            return Ok(());
        }
        let older = window.load_older();
        if window.count_of(older, now_ns) <= room {
            return Ok(());
        }
        Err(Denied::until(ready_ns(window.live(older, now_ns), room), now_ns))
    }

    /// Checks and counts in one atomic step. False if another call came between.
    #[inline(always)]
    pub fn try_take(&self, window: KeyWindow<'_>, now_ns: u64, cost: u32) -> Result<bool, Denied> {
        self.check(window, now_ns, cost)?;
        Ok(self.try_add(window, now_ns, cost.into()))
    }

    /// Counts `amount` whether or not it fits. False if another call came between.
    ///
    /// A group that is above the whole limit counts for as many periods as it fills.
    #[inline(always)]
    pub fn try_add(&self, window: KeyWindow<'_>, now_ns: u64, amount: u64) -> bool {
        if amount == 0 {
            // A stamp with no call under it would keep earlier calls in the window.
            return true;
        }
        let (mut group, expiry_ns) = (window.newest(), self.expiry_ns(now_ns));
        if window.is_sealed() {
            self.finish_roll(window);
            return false;
        } else if window.is_fresh() {
            group.expiry_ns = self.expiry_ns(group.expiry_ns);
        } else if group.expiry_ns <= now_ns.min(MAX_TIME_NS) {
            group.count = 0;
        } else if self.must_roll(window, now_ns) && self.starts_roll(window) {
            return false;
        }
        // A stamp older than one already admitted counts as that later time.
        let count = plus(group.count, amount);
        let mut next = Group { expiry_ns: expiry_ns.max(group.expiry_ns), count };
        if count > self.limit {
            // A group that was over the limit has its own cost in its expiry already.
            let (from_ns, unpaid) =
                if group.count > self.limit { (group.expiry_ns, amount) } else { (now_ns, count) };
            let repaid_ns = plus(from_ns, mul_div(self.period_ns, unpaid, self.limit));
            next.expiry_ns = next.expiry_ns.max(repaid_ns);
        }
        compete(window.newest, window.seen, next.pack())
    }

    /// Step 1. False if no word is free for the copy, as after a reload: calls then go on joining
    /// the newest group, which only makes its earlier calls leave later.
    #[inline(never)]
    fn starts_roll(&self, window: KeyWindow<'_>) -> bool {
        // Every call of the next group counts as later than this, whatever its own stamp.
        let next_from_ns = self.end_ns(window.newest()).saturating_sub(self.period_ns);
        let oldest = window.load_older().map(Group::unpack).into_iter().min_by_key(|g| g.expiry_ns);
        let is_free = window.older.is_some()
            && oldest.is_some_and(|group| group.expiry_ns <= next_from_ns || group.count == 0);
        if is_free {
            replace(window.newest, window.seen, window.seen | SEALED);
        }
        is_free
    }

    /// Steps 2 and 3. All who help choose the same word, and only one can replace it.
    #[inline(never)]
    fn finish_roll(&self, window: KeyWindow<'_>) {
        let (Some(older), sealed) = (window.load_checked(), window.newest()) else { return };
        // Only damage seals a key that has no older words.
        let is_copy = |word: &u64| Group::unpack(*word).expiry_ns == sealed.expiry_ns;
        if window.older.is_some() && !older.iter().any(is_copy) {
            let words = window.older.into_iter().flatten().zip(older);
            let oldest = words.min_by_key(|(_, seen)| Group::unpack(*seen).expiry_ns);
            if !oldest.is_some_and(|(word, seen)| replace(word, seen, window.seen & !SEALED)) {
                return;
            }
        }
        let empty = Group { expiry_ns: plus(self.end_ns(sealed), 1), count: 0 };
        replace(window.newest, window.seen, empty.pack());
    }

    /// The window, unless it was sealed, in which case the roll has been helped on.
    fn unsealed<'a>(&self, window: KeyWindow<'a>) -> Option<KeyWindow<'a>> {
        if window.is_sealed() {
            self.finish_roll(window);
        }
        Some(window).filter(|window| !window.is_sealed())
    }

    /// How much longer than a period a group of this `count` lasts.
    fn debt_ns(&self, count: u64) -> u64 {
        mul_div(self.period_ns, count.saturating_sub(self.limit), self.limit)
    }

    /// Takes up to `amount` off the first group that has a count and expires at `from_ns` or later,
    /// and returns how much that was. Cost that only leaves with time shortens no debt that remains.
    fn try_lower(
        &self,
        window: KeyWindow<'_>,
        now_ns: u64,
        from_ns: u64,
        amount: u64,
        is_refund: bool,
    ) -> Option<u64> {
        let (window, expiry_of) = (self.unsealed(window)?, |word| Group::unpack(word).expiry_ns);
        let older = window.older.into_iter().flatten().zip(window.load_checked()?);
        let older = older.filter(|(_, seen)| expiry_of(*seen) < expiry_of(window.seen));
        let target = (older.clone().chain([(window.newest, window.seen)]))
            .map(|(word, seen)| (word, seen, Group::unpack(seen)))
            .filter(|(_, _, group)| group.expiry_ns >= from_ns && group.count != 0)
            .min_by_key(|(_, _, group)| group.expiry_ns);
        let Some((word, seen, group)) = target else { return Some(0) };
        let amount = amount.min(group.count);
        let mut next = Group { count: group.count - amount, ..group };
        if seen == window.seen
            && group.count > self.limit
            && (is_refund || next.count <= self.limit)
        {
            // It loses the time that this much of its debt added. Not simply a period from
            // `now_ns`, which may be older than its calls.
            let added_ns = self.debt_ns(group.count) - self.debt_ns(next.count);
            let floors = older.map(|(_, seen)| plus(expiry_of(seen), 1));
            let least_ns = floors.fold(self.expiry_ns(now_ns), u64::max).min(group.expiry_ns);
            next.expiry_ns = group.expiry_ns.saturating_sub(added_ns).max(least_ns);
        }
        replace(word, seen, next.pack()).then_some(amount)
    }

    /// Gives back up to `amount` of the cost of a call that was admitted at `admitted_ns` or later,
    /// from the first group that can hold it, and returns how much. A cost that was raised lies in
    /// several groups, so repeat it for the rest. `None` if another call came between.
    pub fn try_refund(
        &self,
        window: KeyWindow<'_>,
        now_ns: u64,
        admitted_ns: u64,
        amount: u64,
    ) -> Option<u64> {
        let expiry_ns = self.expiry_ns(admitted_ns);
        // Past this the call's group may be gone, and the amount would come off other calls.
        // A debt puts the newest group's expiry off, but makes it no newer than calls made now.
        let Group { expiry_ns: newest_ns, count } = window.newest();
        let without_debt_ns = newest_ns.saturating_sub(self.debt_ns(count));
        let newest_ns = without_debt_ns.max(self.expiry_ns(now_ns)).min(newest_ns);
        let is_kept = plus(expiry_ns, self.period_ns) > newest_ns;
        if is_kept { self.try_lower(window, now_ns, expiry_ns, amount, true) } else { Some(0) }
    }

    /// Lets up to `amount` of the oldest group's cost leave now, and returns how much did. `None` if
    /// another call came between.
    pub fn try_expire(&self, window: KeyWindow<'_>, now_ns: u64, amount: u64) -> Option<u64> {
        self.try_lower(window, now_ns, plus(now_ns, 1), amount, false)
    }

    /// Forgets every call. False if another call came between.
    pub fn try_reset(&self, window: KeyWindow<'_>, now_ns: u64) -> bool {
        self.try_replace_from(window, now_ns, 0, |_| 0)
    }

    /// Makes what a longer period left in the window expire within this one. False if another call
    /// came between.
    pub fn try_shorten(&self, window: KeyWindow<'_>, now_ns: u64) -> bool {
        let latest_ns = self.expiry_ns(now_ns);
        window.newest().expiry_ns <= plus(latest_ns, self.group_ns)
            || self.try_replace_from(window, now_ns, latest_ns, |count| count)
    }

    /// Replaces the groups that expire at `from_ns` or later with one, whose count is made of theirs.
    fn try_replace_from(
        &self,
        window: KeyWindow<'_>,
        now_ns: u64,
        from_ns: u64,
        count_of: fn(u64) -> u64,
    ) -> bool {
        let Some(window) = self.unsealed(window) else { return false };
        let older = window.load_older();
        let replaced = window.live(older, now_ns).filter(|group| group.expiry_ns >= from_ns);
        let count = count_of(replaced.map(|group| group.count).sum());
        let expiry_ns = window.newest().expiry_ns.min(self.expiry_ns(now_ns));
        if !window.is_fresh()
            && !replace(window.newest, window.seen, Group { expiry_ns, count }.pack())
        {
            return false;
        }
        window.empty_older(older, now_ns, from_ns);
        true
    }

    /// What is left of the limit, and when all of it is back.
    pub fn level(&self, window: KeyWindow<'_>, now_ns: u64) -> BucketLevel {
        let live = window.live(window.load_older(), now_ns);
        let empty_ns = live.clone().map(|group| group.expiry_ns).max().unwrap_or(0);
        BucketLevel {
            remaining: self.limit.saturating_sub(live.map(|group| group.count).sum()),
            reset_after_ns: empty_ns.saturating_sub(now_ns.min(MAX_TIME_NS)),
        }
    }
}

/// The first time at which the groups count at most `room`.
#[inline(never)]
fn ready_ns(live: impl Iterator<Item = Group> + Clone, room: u64) -> u64 {
    let left_after = |expiry_ns: u64| -> u64 {
        live.clone().filter(|group| group.expiry_ns > expiry_ns).map(|group| group.count).sum()
    };
    let expiries = live.clone().map(|group| group.expiry_ns);
    expiries.filter(|expiry_ns| left_after(*expiry_ns) <= room).min().unwrap_or(0)
}
