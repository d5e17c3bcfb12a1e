//! Resources, and the plan that each one follows.

use super::Engine;
use super::built_in::HOSTED;
use super::card::CARD_WORDS;
use super::step::{Kind, Link, PLACE};
use crate::Force;
use crate::arithmetic::Field;
use crate::atomic::{Relaxed, SeqCst, Word, fence};

/// Two plan words, of which the engine's version picks one; the operator's force; recent counts.
pub(super) type ResourceWords = [Word; RESOURCE_WORDS];
pub(super) const RESOURCE_WORDS: usize = 16;

/// A plan word holds the plan's place and the generation of the resource that it is for.
const GENERATION: Field = Field::new(32, 32);

/// A plan's first word. Its links follow.
pub(super) const RESOURCE: Field = Field::new(0, 20);
pub(super) const LINKS: Field = Field::new(20, 16);
pub(super) const FIRST_LIMIT: Field = Field::new(36, 16);
/// Some step learns from how calls end.
pub(super) const OBSERVES: Field = Field::new(52, 1);
/// The kind of limit on the plan's [card](super::card), or zero if it has no card.
pub(super) const CARD: Field = Field::new(56, 8);

/// A resource's place in the table, and which of that place's occupants it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResourceId {
    /// Below [`Capacities::resources`](super::Capacities::resources).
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

/// A handle to a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plan(pub(super) usize);

/// The order of steps in a plan. Refusals take precedence in this order, and from
/// [`FIRST_LIMIT_RANK`] on it is also the order in which tokens are taken.
pub(super) const fn rank(link: Link) -> u8 {
    match link.kind() {
        Kind::Access => 0,
        Kind::Shed => 1,
        Kind::Load | Kind::Bulkhead if link.has(Link::SYSTEM) => 2,
        Kind::Breaker => 3,
        Kind::Load | Kind::Bulkhead => 4,
        Kind::Timeout => 5,
        // These refuse nothing, so they count only calls that everything else admitted.
        Kind::Retry => LAST_RANK,
        _ if link.has(Link::METER | Link::SHADOW) => LAST_RANK,
        _ if link.has(Link::SYSTEM) => FIRST_LIMIT_RANK,
        // A race is likeliest to be lost on one key's small allowance, so that goes first.
        _ if link.has(Link::KEYED) => FIRST_LIMIT_RANK + 1,
        Kind::Bucket | Kind::Window | Kind::Lease => FIRST_LIMIT_RANK + 2,
    }
}

pub(super) const FIRST_LIMIT_RANK: u8 = 6;
pub(super) const LAST_RANK: u8 = 9;

/// The length of the plan that begins with `head`.
pub(super) const fn plan_words(head: u64) -> usize {
    if HOSTED && CARD.get(head) != 0 { CARD_WORDS } else { 1 + LINKS.index(head) }
}

/// A plan's words. They never change, and are published with the plan, so loads are Relaxed.
#[derive(Clone, Copy)]
pub(super) struct PlanView<'a> {
    pub(super) head: u64,
    pub(super) links: &'a [Word],
}

#[inline(always)]
pub(super) fn links(words: &[Word]) -> impl Iterator<Item = Link> + Clone {
    words.iter().map(|word| Link(word.load(Relaxed)))
}

/// The plan that a resource had at one version.
#[derive(Clone, Copy)]
pub(super) struct Sighting<'a> {
    pub(super) resource: &'a ResourceWords,
    pub(super) version: u64,
    plan_word: &'a Word,
    seen: u64,
}

impl Sighting<'_> {
    #[inline(always)]
    pub(super) const fn plan(&self) -> Plan {
        Plan(PLACE.index(self.seen))
    }

    #[inline(always)]
    pub(super) const fn is_of(&self, id: ResourceId) -> bool {
        self.plan().0 != 0 && GENERATION.get(self.seen) == id.generation as u64
    }

    /// Whether the plan is still the resource's. SeqCst pairs with the fence in `pinned_plans`:
    /// after claiming a permit, either a caller sees the plan replaced or the writer sees the pin.
    #[inline(always)]
    pub(super) fn still_holds(&self, engine: &Engine<'_>) -> bool {
        !HOSTED || self.plan_word.load(SeqCst) == self.seen && engine.version() == self.version
    }
}

#[inline(always)]
fn plan_word(resource: &ResourceWords, version: u64) -> &Word {
    if version & 1 == 0 { &resource[0] } else { &resource[1] }
}

/// Relaxed: it guards no other word.
#[cfg_attr(target_has_atomic = "64", inline(always))]
pub(super) fn force_of(resource: &ResourceWords) -> Force {
    Force::from_bits(resource[2].load(Relaxed))
}

impl<'a> Engine<'a> {
    /// The number of reloads so far. SeqCst pairs with the store in `publish`.
    #[inline(always)]
    pub fn version(&self) -> u64 {
        if HOSTED { self.version_word().load(SeqCst) } else { 0 }
    }

    #[inline(always)]
    pub(super) fn sight(&self, index: u32) -> Option<Sighting<'a>> {
        let resource = self.resources.get(index as usize)?;
        let version = self.version();
        let plan_word = plan_word(resource, version);
        // SeqCst pairs with the store in `set_plan`, which comes after the plan's words.
        Some(Sighting { resource, version, plan_word, seen: plan_word.load(SeqCst) })
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn view(&self, plan: Plan) -> Option<PlanView<'a>> {
        let (head, rest) = self.arena.get(plan.0..)?.split_first()?;
        let head = head.load(Relaxed);
        Some(PlanView { head, links: rest.get(..LINKS.index(head))? })
    }

    /// Reads a resource's plan without pinning it, again if it is replaced meanwhile. `read` may
    /// meet reused words, and must make nothing of them but its result.
    pub(super) fn read_plan<T>(
        &self,
        id: ResourceId,
        mut read: impl FnMut(PlanView<'a>) -> Option<T>,
    ) -> Option<T> {
        loop {
            let sighting = self.sight(id.index)?;
            let result = sighting.is_of(id).then(|| read(self.view(sighting.plan())?)).flatten();
            // Pairs with the fence in `pinned_plans`, which comes before any word is reused.
            fence(SeqCst);
            if sighting.still_holds(self) {
                return result;
            }
        }
    }

    /// The resource at `index` and its plan, if there is one.
    pub fn resource_at(&self, index: u32) -> Option<(ResourceId, Plan)> {
        loop {
            let sighting = self.sight(index)?;
            let id = ResourceId::new(index, GENERATION.get(sighting.seen) as u32);
            if sighting.still_holds(self) {
                return sighting.is_of(id).then(|| (id, sighting.plan()));
            }
        }
    }

    /// A plan's steps, in order. Only for the writer, for whom plans stand still.
    pub fn links_of(&self, plan: Plan) -> impl Iterator<Item = Link> + use<'a> {
        links(self.view(plan).map_or(&[], |view| view.links))
    }

    pub(super) fn set_plan(&self, id: ResourceId, plan: Option<Plan>, version: u64) {
        if let Some(resource) = self.resources.get(id.index as usize) {
            let word = GENERATION.put(id.generation.into())
                | PLACE.put(plan.map_or(0, |plan| plan.0 as u64));
            // SeqCst pairs with the loads in `sight` and `still_holds`.
            plan_word(resource, version).store(word, SeqCst);
        }
    }

    /// Holds all of a resource's breakers open or closed, whatever their rules say and through
    /// any reload. It works on a resource that has none, too. False if the resource is gone.
    pub fn force(&self, id: ResourceId, force: Force) -> bool {
        let sighting = self.sight(id.index).filter(|sighting| sighting.is_of(id));
        sighting.inspect(|sighting| sighting.resource[2].store(force as u64, Relaxed)).is_some()
    }

    /// The last value given to [`force`](Self::force).
    pub fn forced(&self, id: ResourceId) -> Force {
        self.resources.get(id.index as usize).map_or(Force::Auto, force_of)
    }
}
