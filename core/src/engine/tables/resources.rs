//! The resource table: each resource's plan, an operator's force, and its recent counts.

use super::arena::PLACE;
use super::header::Header;
use super::plan::Plan;
use crate::Force;
use crate::arithmetic::Field;
use crate::atomic::{Relaxed, SeqCst, Word};
use crate::engine::features::HOSTED;

pub(crate) const RESOURCE_WORDS: usize = 16;

/// A plan word holds the plan's place and the generation of the resource that it is for.
const GENERATION: Field = Field::new(32, 32);

/// A resource's place in the table, and which of that place's occupants it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResourceId {
    /// Below [`Capacities::resources`](crate::engine::Capacities::resources).
    pub index: u32,
    /// Differs from that of every earlier resource at this index.
    pub generation: u32,
}

impl ResourceId {
    /// The resource at `index` in `generation`.
    pub const fn new(index: u32, generation: u32) -> Self {
        Self { index, generation }
    }
}

/// One place in the table. Only its plan words guard other words, so the rest are Relaxed.
#[derive(Clone, Copy)]
pub(crate) struct Resource<'a>(pub(crate) &'a [Word; RESOURCE_WORDS]);

impl<'a> Resource<'a> {
    /// There are two, so that one store of the version can switch every resource.
    #[inline(always)]
    fn plan_word(self, version: u64) -> &'a Word {
        if version & 1 == 0 { &self.0[0] } else { &self.0[1] }
    }

    #[cfg_attr(feature = "hosted", inline(always))]
    pub(crate) fn force(self) -> Force {
        Force::from_bits(self.0[2].load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn is_forced(self) -> bool {
        self.0[2].load(Relaxed) != 0
    }

    pub(crate) fn set_force(self, force: Force) {
        self.0[2].store(force as u64, Relaxed);
    }

    /// Whether a call has been refused since the last upkeep, so that the next may well be.
    #[inline(always)]
    pub(crate) fn is_refusing(self) -> bool {
        self.0[3].load(Relaxed) != 0
    }

    #[inline(always)]
    pub(crate) fn set_refusing(self, is_refusing: bool) {
        if HOSTED && self.is_refusing() != is_refusing {
            self.0[3].store(is_refusing.into(), Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn upkeep_due_ns(self) -> &'a Word {
        &self.0[4]
    }

    /// The end of the last second in which it saw a call, or zero.
    #[inline(always)]
    pub(crate) fn second_end_ns(self) -> &'a Word {
        &self.0[5]
    }

    #[inline(always)]
    pub(crate) fn is_new_second(self, now_ns: u64) -> bool {
        now_ns >= self.second_end_ns().load(Relaxed)
    }

    /// The counts when that second began, and the calls in the second before it.
    pub(crate) fn recent(self) -> (&'a [Word], &'a [Word]) {
        self.0[8..].split_at(4)
    }

    /// The rows that its calls count in. They stay with the place when its occupant changes.
    #[inline(always)]
    pub(super) fn rows(self) -> &'a Word {
        &self.0[6]
    }

    /// Takes over what [`clear`](Self::clear) forgets, from a place in another table.
    #[cfg(feature = "hosted")]
    pub(crate) fn adopt(self, old: Resource<'_>) {
        for (word, value) in self.occupant_words().zip(old.occupant_words()) {
            word.store(value.load(Relaxed), Relaxed);
        }
    }

    fn occupant_words(self) -> impl Iterator<Item = &'a Word> {
        self.0[2..6].iter().chain(&self.0[8..])
    }

    /// Forgets the last occupant.
    pub(crate) fn clear(self) {
        self.occupant_words().for_each(|word| word.store(0, Relaxed));
    }
}

/// The plan that a resource had at one version.
#[derive(Clone, Copy)]
pub(crate) struct Snapshot<'a> {
    pub(crate) resource: Resource<'a>,
    pub(crate) version: u64,
    /// What the plan word held.
    pub(crate) seen: u64,
}

impl Snapshot<'_> {
    #[inline(always)]
    pub(crate) const fn plan(&self) -> Plan {
        Plan(PLACE.index(self.seen))
    }

    pub(crate) const fn generation(&self) -> u32 {
        GENERATION.get(self.seen) as u32
    }

    #[inline(always)]
    pub(crate) const fn is_of(&self, id: ResourceId) -> bool {
        self.plan().0 != 0 && self.generation() == id.generation
    }

    /// Whether the plan is still the resource's. SeqCst pairs with the fence in `pinned_plans`:
    /// after claiming a permit, either a caller sees the plan replaced or the writer sees the pin.
    #[inline(always)]
    pub(crate) fn still_holds(&self, header: Header<'_>) -> bool {
        !HOSTED
            || self.resource.plan_word(self.version).load(SeqCst) == self.seen
                && header.version() == self.version
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Resources<'a> {
    pub(super) header: Header<'a>,
    pub(super) entries: &'a [[Word; RESOURCE_WORDS]],
}

impl<'a> Resources<'a> {
    /// The place at an index that has been given to a resource.
    #[inline(always)]
    pub(crate) fn of(&self, index: u32) -> Option<Resource<'a>> {
        self.entries.get(index as usize).map(Resource)
    }

    /// The place at any index, if it has memory.
    pub(crate) fn get(&self, index: u32) -> Option<Resource<'a>> {
        self.of(index).filter(|_| (index as usize) < self.len())
    }

    /// The places that have memory.
    pub(crate) fn len(&self) -> usize {
        self.header.resources().within(self.entries.len())
    }

    pub(crate) const fn words(&self) -> &'a [Word] {
        self.entries.as_flattened()
    }

    #[inline(always)]
    pub(crate) fn snapshot(&self, resource: Resource<'a>) -> Snapshot<'a> {
        let version = self.header.version();
        // SeqCst pairs with the store in `set_plan`, which comes after the plan's words.
        Snapshot { resource, version, seen: resource.plan_word(version).load(SeqCst) }
    }

    /// The place of a resource, unless it is gone.
    pub(crate) fn find(&self, id: ResourceId) -> Option<Resource<'a>> {
        self.current(id.index).filter(|snapshot| snapshot.is_of(id)).map(|found| found.resource)
    }

    /// A snapshot that no reload has overtaken.
    pub(crate) fn current(&self, index: u32) -> Option<Snapshot<'a>> {
        let resource = self.get(index)?;
        core::iter::repeat_with(|| self.snapshot(resource))
            .find(|snapshot| snapshot.still_holds(self.header))
    }

    pub(crate) fn set_plan(&self, id: ResourceId, plan: Option<Plan>, version: u64) {
        if let Some(resource) = self.get(id.index) {
            let word = GENERATION.put(id.generation.into())
                | PLACE.put(plan.map_or(0, |plan| plan.0 as u64));
            // SeqCst pairs with the loads in `snapshot` and `still_holds`.
            resource.plan_word(version).store(word, SeqCst);
        }
    }
}
