//! Reading where each step stands, without changing anything.

use super::plan::links;
use super::step::{Kind, Link};
use super::{Book, Engine, ResourceId};
use crate::atomic::Acquire;
use crate::primitives::bulkhead::COUNT;
use crate::{BreakerState, BulkheadPolicy, Force};

/// Where a step stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gauge {
    /// A limit, with the cost that it could admit now at its full rate.
    Remaining(u64),
    /// A bulkhead.
    Seats {
        /// Seats taken.
        taken: u64,
        /// Seats in all.
        max: u64,
    },
    /// A breaker, with any force applied.
    Breaker(BreakerState),
    /// A step with a state for each key, or with none to show.
    Unmeasured,
}

/// One step of a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepReport {
    /// Its rule's id.
    pub rule: u32,
    /// Its rule's book.
    pub book: Book,
    /// Whether it refuses nothing.
    pub is_shadow: bool,
    /// Whether it applies to every call of the resource, and so never marks its book as matched.
    pub applies_to_all: bool,
    /// Whether it is a cluster limit whose lease is running.
    pub is_leased: bool,
    /// Where it stands.
    pub gauge: Gauge,
}

impl Engine<'_> {
    /// The first word of a step's state. Acquire pairs with the `replace` that wrote it.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn state_word(&self, link: Link) -> Option<u64> {
        self.state::<1>(link).map(|[word]| word.load(Acquire))
    }

    fn gauge(&self, link: Link, force: Force, now_ns: u64) -> Option<Gauge> {
        Some(match link.kind() {
            Kind::Breaker => Gauge::Breaker(
                force.or(link.force()).over(BreakerState::of(self.state_word(link)?)),
            ),
            _ if link.has(Link::KEYED) => Gauge::Unmeasured,
            Kind::Bucket | Kind::Window if link.has(Link::SHUT) => Gauge::Remaining(0),
            Kind::Bucket => {
                let word = self.priced(link, self.state_word(link)?, now_ns)?;
                Gauge::Remaining(self.bucket(link)?.level(word, now_ns).remaining)
            }
            Kind::Window => {
                let window = self.window(link)?;
                Gauge::Remaining(window.limit.saturating_sub(window.tally.count(now_ns)))
            }
            Kind::Lease => match self.lease_gauge(link, now_ns) {
                Some(gauge) => gauge,
                None => self.gauge(self.local_of(link)?, force, now_ns)?,
            },
            Kind::Bulkhead => Gauge::Seats {
                taken: COUNT.get(self.state_word(link)?),
                max: BulkheadPolicy::load(self.step(link)?.policy())?.seats,
            },
            _ => Gauge::Unmeasured,
        })
    }

    /// Hands a resource's steps to `read`, again if a reload replaces them meanwhile, and returns
    /// its last result. Use the books only inside `read`. `None` if the resource is gone.
    pub fn inspect<T>(
        &self,
        id: ResourceId,
        now_ns: u64,
        mut read: impl FnMut(&mut dyn Iterator<Item = StepReport>) -> T,
    ) -> Option<T> {
        let force = self.forced(id);
        self.read_plan(id, |plan| {
            Some(read(&mut links(plan.links).filter(|link| !link.is_meter()).map(|link| {
                StepReport {
                    rule: self.rule_of(link),
                    book: self.book_of(link),
                    is_shadow: link.has(Link::SHADOW),
                    applies_to_all: !link.has(Link::SELECTS | Link::SYSTEM),
                    is_leased: self.lease_gauge(link, now_ns).is_some(),
                    gauge: self.gauge(link, force, now_ns).unwrap_or(Gauge::Unmeasured),
                }
            })))
        })
    }

    /// The most open state among a resource's breakers, shadows aside. `None` if it has
    /// no breaker and is not forced.
    pub fn breaker_state(&self, id: ResourceId, now_ns: u64) -> Option<BreakerState> {
        let worst = self.inspect(id, now_ns, |steps| {
            let state = |step: StepReport| match step.gauge {
                Gauge::Breaker(state) if !step.is_shadow => Some(state),
                _ => None,
            };
            steps.filter_map(state).max()
        })?;
        match self.forced(id) {
            Force::Auto => worst,
            force => Some(force.over(BreakerState::Closed)),
        }
    }

    /// Whether a step's state is as good as new, given when its resource was last called. Calls in
    /// flight are not looked at.
    pub fn is_at_rest(&self, link: Link, last_used_ns: u64, now_ns: u64) -> bool {
        let at_rest = || {
            Some(match link.kind() {
                // Its keys are spread over the table, but none can owe for longer than this.
                Kind::Bucket if link.has(Link::KEYED) => {
                    let slowing = if link.has(Link::WARMS) {
                        self.step(link)?.warm_up()?.cold_factor
                    } else {
                        1
                    };
                    let horizon_ns = self.bucket(link)?.horizon_ns().saturating_mul(slowing);
                    (last_used_ns == 0 || last_used_ns.saturating_add(horizon_ns) <= now_ns)
                        && self
                            .overrides_of(link)
                            .all(|(_, own)| self.owes_nothing(own, now_ns) == Some(true))
                }
                Kind::Bucket => self.owes_nothing(link, now_ns)?,
                Kind::Window => self.window(link)?.tally.count(now_ns) == 0,
                Kind::Breaker => self.step(link)?.circuit()?.is_idle(now_ns),
                Kind::Retry => self.budget(link)?.retries.count(now_ns) == 0,
                _ => true,
            })
        };
        at_rest().unwrap_or(true)
    }

    fn owes_nothing(&self, bucket: Link, now_ns: u64) -> Option<bool> {
        Some(self.bucket(bucket)?.used(self.state_word(bucket)?, now_ns) == 0)
    }
}
