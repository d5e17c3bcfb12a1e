//! Who waits for a seat in which bulkhead, across processes.
//!
//! A process keeps its own waiting calls to itself. It publishes one *group* for each *line* that
//! it has calls in: how many they are, and the rank of the first. Only its owner writes a group, so
//! a process that is killed leaves nothing half-done that another would have to repair.
//!
//! The table is divided into *shards*, and a line's groups are all in one, so that a search stays
//! short. A shard grows by a *block* of 64 places at a time.
//!
//! No wake-up is lost. A waiter publishes its group and then tries for a seat; a call that ends
//! gives its seat back and then looks for a group. Each has a SeqCst fence in between, so at least
//! one of them sees the other.

use core::ops::Range;

pub use super::line::{Line, LineId};
use crate::Priority;
use crate::arithmetic::Field;
use crate::atomic::{AcqRel, Acquire, Relaxed, Release, SeqCst, Word, fence, replace, win_period};

const LEVELS: usize = Priority::ALL.len();
/// Two cache lines, of which fifteen words are used.
const GROUP_WORDS: usize = 16;
/// The next ticket, and when dead owners may next be looked for.
const HEADER_WORDS: usize = 2;
const MAX_BELLS: usize = 64;
/// As many as a word has bits.
const BLOCK_GROUPS: usize = 64;
/// The most places that one shard grows to.
pub const SHARD_GROUPS: usize = 4096;
/// In a lasting overload, new calls wait for only this fraction of `max_wait`.
const OVERLOAD_WAIT_DIVISOR: u64 = 20;

/// A group's head. No owner has the number zero, which marks a free place.
const OWNER: Field = Field::new(0, 16);
const SERIAL: Field = Field::new(16, 48);

const TICKET: Field = Field::new(0, 61);
const IS_IN_ORDER: Field = Field::new(61, 1);
const LEVEL: Field = Field::new(62, 2);

/// A call's place in a line. The least is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(u64);

impl Rank {
    /// Behind every waiting call of this priority.
    pub const fn last(priority: Priority) -> Self {
        Self(LEVEL.with(u64::MAX, priority as u64))
    }

    /// The priority of the call.
    pub fn priority(self) -> Priority {
        Priority::ALL.get(LEVEL.index(self.0)).copied().unwrap_or_default()
    }
}

/// One process's waiting calls of one priority in one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    /// How many they are.
    pub count: u64,
    /// Since when the line has had calls of this priority without a break.
    pub since_ns: u64,
}

/// One process's waiting calls in one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    /// The rank of the first.
    pub first: Rank,
    /// The rank of the last.
    pub last: Rank,
    /// Whether the first is asking for a seat, and so may have one already.
    pub is_asking: bool,
    /// By priority, the highest first.
    pub levels: [Level; LEVELS],
    /// It is passed over after this time, so that a stopped process holds nobody up for long.
    pub expires_ns: u64,
}

impl Group {
    fn count_down_to(&self, priority: Priority) -> u64 {
        let levels = self.levels.iter().take(priority as usize + 1);
        levels.fold(0, |sum, level| sum.saturating_add(level.count))
    }

    fn queued_down_to(&self, priority: Priority) -> u64 {
        self.count_down_to(priority).saturating_sub(self.is_asking.into())
    }
}

/// Where a group is published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(usize);

/// A place in use, and the head that it was seen to have.
#[derive(Clone, Copy)]
struct Entry<'a> {
    place: Place,
    head: u64,
    words: &'a [Word; GROUP_WORDS],
}

impl Entry<'_> {
    const fn owner(&self) -> u16 {
        OWNER.get(self.head) as u16
    }

    /// Its group, if it is in this line. Each load is Acquire and pairs with the owner's Release
    /// store, so a word of the place's next use shows as a changed head.
    fn group_in(&self, line: LineId) -> Option<Group> {
        let [head, id, _, expires_ns, first, last, is_asking, levels @ ..] = self.words;
        let expires_ns = expires_ns.load(Acquire);
        if expires_ns == 0 || id.load(Acquire) != line.0 {
            return None;
        }
        let (first, last) = (Rank(first.load(Acquire)), Rank(last.load(Acquire)));
        // Before the counts, which are stored before it: a call that has its seat is never counted.
        let is_asking = is_asking.load(Acquire) != 0;
        let mut group = Group { first, last, is_asking, levels: Default::default(), expires_ns };
        for (level, [count, since_ns]) in group.levels.iter_mut().zip(levels.as_chunks().0) {
            *level = Level { count: count.load(Acquire), since_ns: since_ns.load(Acquire) };
        }
        (head.load(Acquire) == self.head).then_some(group)
    }
}

/// The table of waiting calls, over borrowed words.
#[derive(Clone, Copy)]
pub struct Waiters<'a> {
    header: &'a [Word; HEADER_WORDS],
    /// A word for each block, with a bit for each place in use, so that a search reads no others.
    used: &'a [Word],
    /// For each shard, the blocks that it has grown by.
    growths: &'a [Word],
    bells: &'a [Word],
    /// Every shard's first block, then every shard's second, and so on.
    groups: &'a [[Word; GROUP_WORDS]],
}

impl<'a> Waiters<'a> {
    fn head_words(groups: usize) -> usize {
        let marks = groups.div_ceil(BLOCK_GROUPS) + groups.div_ceil(SHARD_GROUPS);
        (HEADER_WORDS + marks + groups.min(MAX_BELLS)).next_multiple_of(GROUP_WORDS)
    }

    /// The words of a table with room for this many groups.
    pub fn words(groups: usize) -> usize {
        Self::head_words(groups) + groups * GROUP_WORDS
    }

    /// The words at its start that are used before it has grown.
    pub fn first_words(groups: usize) -> usize {
        let first_groups = groups.min(groups.div_ceil(SHARD_GROUPS) * BLOCK_GROUPS);
        Self::head_words(groups) + first_groups * GROUP_WORDS
    }

    /// A table in `words`, which are zeroed or hold a table of as many groups.
    pub fn new(words: &'a [Word], groups: usize) -> Option<Self> {
        let (mut head, rest) = words.split_at_checked(Self::head_words(groups))?;
        Some(Self {
            groups: rest.as_chunks().0.get(..groups)?,
            used: head.split_off(..groups.div_ceil(BLOCK_GROUPS))?,
            growths: head.split_off(..groups.div_ceil(SHARD_GROUPS))?,
            bells: head.split_off(..groups.min(MAX_BELLS))?,
            header: head.first_chunk()?,
        })
    }

    /// The word that an owner sleeps on. It reads it with Acquire before it tries for seats, and
    /// sleeps only while the value stays.
    pub fn bell(&self, owner: u16) -> Option<&'a Word> {
        self.bells.get(usize::from(owner).checked_rem(self.bells.len())?)
    }

    /// Changes an owner's bell, and returns it so that its sleepers can be woken.
    pub fn ring(&self, owner: u16) -> Option<&'a Word> {
        self.bell(owner).inspect(|bell| _ = bell.fetch_add(1, Release))
    }

    fn entry(&self, index: usize) -> Option<Entry<'a>> {
        // Acquire pairs with the `replace` that took the place, or the Release that freed it.
        let words = self.groups.get(index)?;
        Some(Entry { place: Place(index), head: words[0].load(Acquire), words })
    }

    fn shard_of(&self, id: LineId) -> usize {
        // Fibonacci hashing, since lines are numbered in even steps.
        (((id.0.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) * self.growths.len() as u64) >> 32)
            as usize
    }

    /// The blocks that a shard has so far.
    fn blocks(self, shard: usize) -> impl Iterator<Item = usize> + Clone {
        // Acquire pairs with the Release in `grow`.
        let growth = self.growths.get(shard).map_or(0, |word| word.load(Acquire));
        let count = growth.min((SHARD_GROUPS / BLOCK_GROUPS - 1) as u64) as usize + 1;
        (0..count).map(move |at| shard + at * self.growths.len())
    }

    fn places(self, block: usize) -> Range<usize> {
        block * BLOCK_GROUPS..self.groups.len().min((block + 1) * BLOCK_GROUPS)
    }

    /// Gives a shard that was seen with this many blocks one more.
    fn grow(&self, shard: usize, blocks: usize, back: impl Fn(&[Word]) -> bool) -> Option<()> {
        let places = self.places(shard + blocks * self.growths.len());
        self.groups
            .get(places)
            .filter(|groups| !groups.is_empty() && back(groups.as_flattened()))?;
        self.growths.get(shard)?.fetch_max(blocks as u64, Release);
        Some(())
    }

    /// The places in use in a line's shard.
    fn entries(self, id: LineId) -> impl Iterator<Item = Entry<'a>> {
        let places = self.blocks(self.shard_of(id)).flat_map(move |block| {
            // Acquire pairs with the AcqRel in `open`.
            let bits =
                self.used.get(block).map(|word| word.load(Acquire)).filter(|bits| *bits != 0);
            core::iter::successors(bits, |bits| Some(bits & (bits - 1)).filter(|bits| *bits != 0))
                .map(move |bits| block * BLOCK_GROUPS + bits.trailing_zeros() as usize)
        });
        places.filter_map(move |index| self.entry(index)).filter(|entry| entry.owner() != 0)
    }

    /// All of a shard's places, free or not.
    fn all_entries(self, shard: usize) -> impl Iterator<Item = Entry<'a>> {
        let places = self.blocks(shard).flat_map(move |block| self.places(block));
        places.filter_map(move |index| self.entry(index))
    }

    fn take(&self, entry: &Entry<'a>, owner: u16) -> bool {
        let head = OWNER.put(owner.into()) | SERIAL.put(SERIAL.get(entry.head) + 1);
        replace(&entry.words[0], entry.head, head)
    }

    /// Takes a place for a group in `line`, and grows into words that `back` makes usable. A rule
    /// never has more of a shard's places than are free, so that the keys or the matches of one
    /// leave room for others.
    pub fn open(&self, line: &Line, owner: u16, back: impl Fn(&[Word]) -> bool) -> Option<Place> {
        // Relaxed: the rule only steers the shares, which need not be exact.
        let (used, own) = self.entries(line.id).fold((0, 0), |(used, own), entry| {
            (used + 1, own + usize::from(entry.words[2].load(Relaxed) == line.rule.into()))
        });
        let shard = self.shard_of(line.id);
        let blocks = self.blocks(shard);
        if used + own >= blocks.clone().map(|block| self.places(block).len()).sum() {
            self.grow(shard, blocks.count(), back)?;
        }
        let entry =
            self.all_entries(shard).find(|entry| entry.owner() == 0 && self.take(entry, owner))?;
        let [_, id, rule, ..] = entry.words;
        id.store(line.id.0, Release);
        rule.store(line.rule.into(), Relaxed);
        let used = self.used.get(entry.place.0 / BLOCK_GROUPS)?;
        used.fetch_or(1 << (entry.place.0 % BLOCK_GROUPS), AcqRel);
        Some(entry.place)
    }

    /// Shows a group to all. Its owner then tries for a seat, which may have come free unseen.
    pub fn publish(&self, place: Place, group: &Group) {
        let Some([_, _, _, expires_ns, first, last, is_asking, levels @ ..]) =
            self.groups.get(place.0)
        else {
            return;
        };
        for (level, [count, since_ns]) in group.levels.iter().zip(levels.as_chunks().0) {
            since_ns.store(level.since_ns, Release);
            count.store(level.count, Release);
        }
        is_asking.store(group.is_asking.into(), Release);
        first.store(group.first.0, Release);
        last.store(group.last.0, Release);
        // Last, since the words of a new group mean nothing until this one is set.
        expires_ns.store(group.expires_ns.max(1), Release);
        fence(SeqCst);
    }

    /// Shows that a group's first call is about to take a seat, until the group is published again.
    pub fn show_asking(&self, place: Place) {
        if let Some([_, _, _, _, _, _, is_asking, ..]) = self.groups.get(place.0) {
            // Whoever sees the seat taken sees this too, through the bulkhead's word.
            is_asking.store(1, Release);
        }
    }

    /// Gives up a place.
    pub fn close(&self, place: Place) {
        let (Some(entry), Some(used)) =
            (self.entry(place.0), self.used.get(place.0 / BLOCK_GROUPS))
        else {
            return;
        };
        let [head, _, _, expires_ns, ..] = entry.words;
        expires_ns.store(0, Release);
        used.fetch_and(!(1 << (place.0 % BLOCK_GROUPS)), AcqRel);
        head.store(OWNER.with(entry.head, 0), Release);
    }

    fn reclaim(&self, entry: &Entry<'a>, owner: u16) -> bool {
        // If this process dies too, the place is again a dead owner's.
        self.take(entry, owner).then(|| self.close(entry.place)).is_some()
    }

    /// Frees every place whose owner is gone, for `owner`. It reads all of the table, since one that
    /// died while it opened or closed a place has left it unmarked.
    pub fn reclaim_all(&self, owner: u16, is_gone: impl Fn(u16) -> bool) {
        // A `for` over nested iterators compiles to a test of unset words, which Valgrind reports.
        let entries = (0..self.growths.len()).flat_map(|shard| self.all_entries(shard));
        let gone = entries.filter(|entry| entry.owner() != 0 && is_gone(entry.owner()));
        gone.for_each(|entry| _ = self.reclaim(&entry, owner));
    }

    /// True for one caller in each period, which paces the search for dead owners.
    pub fn is_search_due(&self, now_ns: u64, period_ns: u64) -> bool {
        win_period(&self.header[1], now_ns, period_ns).is_some()
    }

    /// One line as it is at `now_ns`, on the clock of [`Group::expires_ns`].
    pub fn line(self, id: LineId, now_ns: u64) -> LineView<'a> {
        LineView { waiters: self, id, now_ns }
    }

    /// Whether any call may be waiting in a line, asked after a seat has been given back.
    #[inline]
    pub fn any(&self, id: LineId) -> bool {
        fence(SeqCst);
        // Relaxed: the fence orders it.
        let is_used = |block| self.used.get(block).is_some_and(|it: &Word| it.load(Relaxed) != 0);
        self.blocks(self.shard_of(id)).any(is_used)
    }
}

/// What a call is given when it joins a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// Its place.
    pub rank: Rank,
    /// The longest that it may wait.
    pub max_wait_ns: u64,
}

/// The groups of one line, but for those that have expired.
#[derive(Clone, Copy)]
pub struct LineView<'a> {
    waiters: Waiters<'a>,
    id: LineId,
    now_ns: u64,
}

impl<'a> LineView<'a> {
    fn groups(self) -> impl Iterator<Item = (Entry<'a>, Group)> {
        self.waiters.entries(self.id).filter_map(move |entry| {
            let group = entry.group_in(self.id).filter(|group| group.expires_ns > self.now_ns)?;
            Some((entry, group))
        })
    }

    /// The owner of the call that is served next.
    pub fn first_owner(self) -> Option<u16> {
        self.groups().min_by_key(|(_, group)| group.first).map(|(entry, _)| entry.owner())
    }

    /// The rank of the first call that is not `owner`'s.
    pub fn first_of_others(self, owner: u16) -> Option<Rank> {
        let others = self.groups().filter(|(entry, _)| entry.owner() != owner);
        others.map(|(_, group)| group.first).min()
    }

    /// At least as many as the calls that come before `rank`. Zero only if there is none.
    pub fn ahead_of(self, rank: Rank) -> u64 {
        let ahead = self.groups().filter(|(_, group)| group.first < rank);
        ahead.fold(0, |sum, (_, group)| sum.saturating_add(group.count_down_to(rank.priority())))
    }

    /// The calls of this priority and higher ones, but for any that may have its seat already.
    pub fn count_down_to(self, priority: Priority) -> u64 {
        self.groups().fold(0, |sum, (_, group)| sum.saturating_add(group.queued_down_to(priority)))
    }

    /// Since when the line has had calls of this priority without a break.
    pub fn since_ns(self, priority: Priority) -> Option<u64> {
        let levels =
            self.groups().filter_map(|(_, group)| group.levels.get(priority as usize).copied());
        levels.filter(|level| level.count != 0).map(|level| level.since_ns).min()
    }

    /// The terms of a call that joins at `arrival_ns`. Calls of one priority are served in order of
    /// arrival until their queue has not been empty for `max_wait`. Its oldest
    /// calls are then nearly out of time, so new ones go first, and wait only briefly.
    pub fn terms(self, line: &Line, priority: Priority, arrival_ns: u64) -> Terms {
        // Relaxed: the ticket only breaks ties.
        let ticket = self.waiters.header[0].fetch_add(1, Relaxed);
        let is_overloaded = self
            .since_ns(priority)
            .is_some_and(|since_ns| arrival_ns.saturating_sub(since_ns) >= line.max_wait_ns);
        let (order, max_wait_ns) = if is_overloaded {
            (TICKET.put(!ticket), line.max_wait_ns / OVERLOAD_WAIT_DIVISOR)
        } else {
            (IS_IN_ORDER.put(1) | TICKET.put(ticket), line.max_wait_ns)
        };
        Terms { rank: Rank(LEVEL.put(priority as u64) | order), max_wait_ns }
    }

    /// If the line is over `room`, the owner of the call that is served last, which must leave. One
    /// look gives both, or a call that showed for a moment could push out one that has room.
    pub fn owner_over(self, room: u64) -> Option<u16> {
        let (mut count, mut last) = (0_u64, None);
        for (entry, group) in self.groups() {
            count = count.saturating_add(group.queued_down_to(Priority::Low));
            last = last.max(Some((group.last, entry.owner())));
        }
        last.filter(|_| count > room).map(|(_, owner)| owner)
    }

    /// Frees the places of owners that are gone, for `owner`, and tells whether there were any.
    pub fn reclaim(self, owner: u16, is_gone: impl Fn(u16) -> bool) -> bool {
        // Death is confirmed after each head is read, since a number can be given out again.
        let gone = self.groups().filter(|(entry, _)| is_gone(entry.owner()));
        gone.filter(|(entry, _)| self.waiters.reclaim(entry, owner)).count() != 0
    }
}
