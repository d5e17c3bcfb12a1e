//! The guard of one resource, through which its calls go.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use resilience_core::RetryRequest;
use resilience_core::engine::{ResolvedPlan, ResourceId};

use crate::clock::as_ns;
use crate::compile::{self, WriteLock};
use crate::engine::check_name;
use crate::instance::{Instance, Process};
use crate::processor;
use crate::rules::bounds::{MAX_MESSAGE_BYTES, MAX_NAME_BYTES};
use crate::upkeep::NEVER;
use crate::{
    Admission, Advice, Call, Counter, Declined, Engine, Error, ExitError, Fault, Force, GiveUp,
    Outcome, Permit, PermitId, Rejected,
};

/// After so long, other work has most likely taken over the nearest cache.
const WARM_NS: u64 = 100_000;
const MAX_STAND_INS: u32 = 16;
/// A guard gets no stand-ins once so many guards, stand-ins and clones keep its engine, which holds
/// their memory to about half a megabyte.
const MAX_HANDLES: usize = 1024;
const FORCE_LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// The way in to one resource. It is cheap to clone, follows every reload, and may be used from
/// any thread.
#[derive(Clone)]
pub struct Guard(Arc<Inner>);

/// What every call reads comes first, in as few cache lines as it can. The `Arc`'s count, which
/// refusals write, has a line of its own.
#[repr(C, align(64))]
struct Inner {
    engine: Engine,
    /// When a call last [warmed up](Guard::warm_up). Relaxed: a stale time only causes another.
    warm_ns: AtomicU64,
    /// Borrowed from `engine`, and lent out only for as long as that is.
    plan: ResolvedPlan<'static>,
    name: Box<str>,
    /// Guards of the same resource, one of which a [`Rejected`] keeps in place of this one. Each
    /// CPU has its own, so that in a flood of refusals they do not take turns at one count.
    stand_ins: Box<[Guard]>,
}

fn resolve(instance: &Instance, name: &str, lock_timeout: Duration) -> Result<ResourceId, Error> {
    instance.check_open()?;
    compile::find(instance.tables(), name)
        .map_or_else(|| WriteLock::take(instance, lock_timeout)?.resource(name), Ok)
}

impl Guard {
    /// Room for any rule's name and message together.
    pub const MAX_LABEL_BYTES: usize = MAX_NAME_BYTES + MAX_MESSAGE_BYTES;

    pub(crate) fn new(engine: Engine, name: &str) -> Result<Self, Error> {
        check_name("resource", name)?;
        let id = resolve(&engine.0, name, engine.0.lock_timeout)?;
        let stand_ins = match Arc::strong_count(&engine.0) {
            ..MAX_HANDLES => engine.0.tables.capacities.stripes.min(MAX_STAND_INS),
            _ => 0,
        };
        let stand_ins = (0..stand_ins).map(|_| Self::of(engine.clone(), name, id, Box::default()));
        Self::of(engine.clone(), name, id, stand_ins.collect::<Result<_, _>>()?)
    }

    fn of(
        engine: Engine,
        name: &str,
        id: ResourceId,
        stand_ins: Box<[Self]>,
    ) -> Result<Self, Error> {
        let plan = ResolvedPlan::new(&engine.0.tables.core, id).ok_or(Fault::Damaged)?;
        Ok(Self(Arc::new(Inner {
            engine,
            warm_ns: AtomicU64::new(NEVER),
            plan,
            name: name.into(),
            stand_ins,
        })))
    }

    /// The resource's name.
    pub fn resource(&self) -> &str {
        &self.0.name
    }

    /// The engine that it belongs to.
    #[inline]
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    #[inline(always)]
    pub(crate) fn instance(&self) -> &Instance {
        &self.0.engine.0
    }

    #[inline(always)]
    pub(super) fn id(&self) -> ResourceId {
        self.0.plan.id()
    }

    /// Its references last no longer than the guard, whatever its type says.
    #[inline(always)]
    pub(super) fn plan(&self) -> &ResolvedPlan<'static> {
        &self.0.plan
    }

    #[cold]
    pub(super) fn revive(&self, lock_timeout: Duration) -> Result<(), Error> {
        let id = resolve(self.instance(), self.resource(), lock_timeout)?;
        self.0.stand_ins.iter().chain([self]).for_each(|guard| guard.0.plan.set_id(id));
        Ok(())
    }

    /// Runs something off the call path that gives `None` when the resource has been reclaimed.
    pub(crate) fn with_resource<T>(
        &self,
        act: impl Fn(ResourceId) -> Option<T>,
    ) -> Result<T, Error> {
        self.instance().check_open()?;
        loop {
            let id = self.id();
            if let Some(result) = act(id) {
                return Ok(result);
            }
            self.revive(self.instance().lock_timeout)?;
            if self.id() == id {
                return act(id).ok_or(self.instance().unreadable().into());
            }
        }
    }

    /// The time of a call that begins now.
    #[inline(always)]
    pub(super) fn call_time_ns(&self, instance: &Instance) -> u64 {
        match instance.clock.cycles_ns() {
            Some(now_ns) if now_ns.wrapping_sub(self.0.warm_ns.load(Relaxed)) < WARM_NS => now_ns,
            cycles_ns => self.warm_up(cycles_ns),
        }
    }

    /// Does what the calls of a busy guard can skip: it lets the process check its clock and do its
    /// upkeep, and fetches the resource's words into the cache.
    #[cold]
    #[inline(never)]
    fn warm_up(&self, cycles_ns: Option<u64>) -> u64 {
        let now_ns = self.instance().call_time_ns(cycles_ns);
        if now_ns.wrapping_sub(self.0.warm_ns.load(Relaxed)) >= WARM_NS {
            self.0.warm_ns.store(now_ns, Relaxed);
            self.instance().tables.core.prefetch(self.plan(), processor::prefetch);
        }
        now_ns
    }

    /// Asks to make a call. It never sleeps: see [`Permit::wait`].
    #[inline(always)]
    pub fn enter(&self) -> Result<Permit<&Self>, Error> {
        self.enter_with(const { &Call::new() })
    }

    /// Like [`enter`](Self::enter), for a call with an origin, keys or a cost.
    #[inline(always)]
    pub fn enter_with(&self, call: &Call<'_>) -> Result<Permit<&Self>, Error> {
        match self.decide(call, None) {
            Ok(admission) => Ok(Permit::new(self, admission)),
            Err(declined) => Err(self.explain(declined)),
        }
    }

    /// Enters and succeeds in one step. True only if the call may go now.
    #[inline]
    pub fn allow(&self) -> bool {
        self.allow_with(const { &Call::new() }).is_ok()
    }

    /// Like [`allow`](Self::allow), for any call, and it says why not.
    #[inline(always)]
    pub fn allow_with(&self, call: &Call<'_>) -> Result<(), Declined> {
        self.decide_and_succeed(call)
    }

    /// Holds the resource's breakers open or closed for every process, through reloads and restarts.
    pub fn force(&self, force: Force) -> Result<(), Error> {
        let instance = self.instance();
        let set = |id| instance.core().force(id, force, instance.clock.now_ns());
        // The lock keeps the resource from being reclaimed between finding and forcing it. A writer
        // that holds it for long is most likely stopped, and must not keep an operator out.
        match WriteLock::take(instance, instance.lock_timeout.min(FORCE_LOCK_TIMEOUT)) {
            Ok(lock) => _ = set(lock.resource(self.resource())?),
            Err(Error::Busy) => self.with_resource(|id| set(id).then_some(()))?,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// How the rules want this resource's calls run. It holds until [`Engine::version`] changes.
    pub fn advice(&self) -> Result<Advice, Error> {
        self.with_resource(|id| self.instance().core().advice(id))
    }

    /// Decides whether to repeat a call that has failed `attempts` times, and returns the pause
    /// before doing so. `retry_after` is what the server asked for, and `remaining` the time left
    /// until the caller's deadline.
    pub fn retry(
        &self,
        attempts: u32,
        retry_after: Option<Duration>,
        remaining: Option<Duration>,
    ) -> Result<Duration, GiveUp> {
        let instance = self.instance();
        let process = instance.process().map_err(|_| GiveUp::Attempts)?;
        let request = RetryRequest {
            attempts,
            retry_after_ns: retry_after.map_or(0, as_ns),
            remaining_ns: remaining.map(as_ns),
            entropy: instance.entropy(),
        };
        instance
            .core()
            .retry(self.id(), request, instance.clock.now_ns(), &process)
            .map(Duration::from_nanos)
    }

    /// Counts a fallback that was run in place of a call.
    pub fn count_fallback(&self) {
        self.count(Counter::Fallbacks);
    }

    /// The error that [`enter`](Self::enter) makes of a plain answer.
    #[inline(always)]
    pub fn explain(&self, declined: Declined) -> Error {
        match declined {
            Declined::Refused(refusal) => {
                // Their number is a power of two, like that of stripes.
                let (stand_ins, cpu) = (&self.0.stand_ins, self.instance().cpu_hint.get());
                let kept = stand_ins.get(cpu & stand_ins.len().wrapping_sub(1)).unwrap_or(self);
                Error::Rejected(Rejected::new(kept.clone(), refusal))
            }
            Declined::Fault(fault) => fault.into(),
        }
    }

    /// The name and the message of the rule with a [`Refusal::rule`](crate::Refusal::rule) id. An id always stands for
    /// the same words. `None` if the resource no longer has that rule.
    pub fn label(&self, rule: u32) -> Option<(String, String)> {
        let mut buffer = [0; Self::MAX_LABEL_BYTES];
        let (name, message) = self.label_into(rule, &mut buffer)?;
        Some((
            String::from_utf8_lossy(name).into_owned(),
            String::from_utf8_lossy(message).into_owned(),
        ))
    }

    /// Like [`label`](Self::label), without allocating. What does not fit is cut off.
    pub fn label_into<'b>(&self, rule: u32, buffer: &'b mut [u8]) -> Option<(&'b [u8], &'b [u8])> {
        self.instance()
            .core()
            .label(self.id(), rule, buffer)
            .map(|label| (label.name, label.message))
    }
}

/// Permits as plain values, for bindings. Rust programs want [`Guard::enter`].
impl Guard {
    /// Asks to make a call. An admitted call must be given to [`exit`](Self::exit).
    #[inline(always)]
    pub fn admit(&self, call: &Call<'_>) -> Result<Admission, Declined> {
        self.decide(call, None)
    }

    #[inline(always)]
    pub(super) fn with_permit<T>(
        &self,
        act: impl FnOnce(&Instance, &Process<'_>) -> Result<T, ExitError>,
    ) -> Result<Result<T, ExitError>, Fault> {
        self.instance().with_permit(act)
    }

    /// Ends a call of any guard of this engine, from any thread, and returns the outcome that was
    /// counted: a call that overran its timeout is a timeout however it ended.
    #[inline(never)]
    pub fn exit(
        &self,
        permit: PermitId,
        outcome: Outcome,
    ) -> Result<Result<Outcome, ExitError>, Fault> {
        self.end::<false>(permit, outcome)
    }

    /// Like [`exit`](Self::exit) and cheaper, if no other thread can be using the permit.
    #[inline(never)]
    pub fn exit_owned(
        &self,
        permit: PermitId,
        outcome: Outcome,
    ) -> Result<Result<Outcome, ExitError>, Fault> {
        self.end::<true>(permit, outcome)
    }

    /// Each way out is a last call, so that the routine one keeps nothing for the others.
    #[inline(always)]
    pub(super) fn end<const IS_OWNED: bool>(
        &self,
        permit: PermitId,
        outcome: Outcome,
    ) -> Result<Result<Outcome, ExitError>, Fault> {
        let instance = self.instance();
        if let Some(now_ns) = instance.clock.trusted_cycles_ns()
            && let Some(process) = instance.joined()
            && let Some(counted) =
                instance.core().exit_routinely(permit, IS_OWNED, outcome, now_ns, &process)
        {
            return Ok(Ok(counted));
        }
        instance.end(permit, IS_OWNED, outcome)
    }

    /// Counts a call as timed out while its work still runs. It keeps its seats until it exits. It
    /// may race with [`exit`](Self::exit), and fails if that came first.
    pub fn time_out(&self, permit: PermitId) -> Result<Result<(), ExitError>, Fault> {
        self.with_permit(|instance, process| {
            instance.core().time_out(permit, instance.clock.now_ns(), process)
        })
    }

    /// When a call's work may start on the engine's clock, and its timeout or zero, in nanoseconds.
    /// The start is zero while the call is paused, unless that came before its paced turn.
    pub fn schedule_of(&self, permit: PermitId) -> Result<Result<(u64, u64), ExitError>, Fault> {
        self.with_permit(|instance, process| instance.core().schedule_of(permit, process))
    }

    /// The whole permit for a [short](PermitId::short) one.
    #[inline]
    pub fn lengthen(&self, short: u32) -> PermitId {
        self.instance().core().lengthen(short)
    }
}

impl Instance {
    #[inline(always)]
    fn with_permit<T>(
        &self,
        act: impl FnOnce(&Self, &Process<'_>) -> Result<T, ExitError>,
    ) -> Result<Result<T, ExitError>, Fault> {
        match act(self, &self.process()?) {
            // A close blanks the memory, and so makes a live permit look stale.
            Err(error) => self.check_open().map(|()| Err(error)),
            done => Ok(done),
        }
    }

    #[cold]
    #[inline(never)]
    fn end(
        &self,
        permit: PermitId,
        is_owned: bool,
        outcome: Outcome,
    ) -> Result<Result<Outcome, ExitError>, Fault> {
        self.with_permit(|_, process| match is_owned {
            true => self.core().exit_owned(permit, outcome, self.clock.now_ns(), process),
            false => self.core().exit(permit, outcome, self.clock.now_ns(), process),
        })
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Guard").field(&self.resource()).finish()
    }
}
