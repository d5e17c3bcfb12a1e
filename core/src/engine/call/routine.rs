//! Taking a call through the [routines](Rule::routine) of a [resolved](super::resolved) plan.
//!
//! One pass tries each [`Form`] in turn. That is the loop over a plan's steps, unrolled: in a real
//! loop the compiler works out every kind's values beforehand, and has no registers for them.

use super::admit::Part;
use super::arrival::{Arrival, Taken};
use super::forms::{Form, ROUTINE_HOLDS};
use super::resolved::{Reading, ResolvedPlan};
use crate::Denied;
use crate::atomic::{Acquire, fence};
use crate::engine::features::seldom;
use crate::engine::rules::{
    Access, Breaker, Bucket, Bulkhead, KeyedWindow, Lease, Retry, Rule, Timeout, Window,
};
use crate::engine::tables::permits::Claim;
use crate::engine::tables::resources::Resource;
use crate::engine::{Admission, Call, Counter, Engine, EnterError, Platform, Reason, Refusal};

/// The form at which a pass has stopped, and that step's refusal if it has made one.
type Stopped = (Form, Option<Denied>);

impl<'a, P: Platform> Arrival<'_, 'a, P> {
    /// Takes from each step if there is a `taken`, and otherwise checks each.
    #[inline(always)]
    fn pass(
        &self,
        plan: Reading<'_, 'a>,
        mut taken: Option<&mut Taken<'a>>,
    ) -> Result<(), Stopped> {
        macro_rules! pass {
            ($($form:ident by $kind:ident $(, $hint:ident)?;)*) => {$(
                if plan.forms.has(Form::$form) {
                    $($hint();)?
                    self.pass_step::<$kind, { Form::$form as u8 }>(plan, taken.as_deref_mut())?;
                }
            )*};
        }
        if plan.forms.has_any(Form::Access, Form::SystemBulkhead) {
            seldom();
            pass! { Access by Access; }
            if self.call.inbound {
                pass! { SystemBulkhead by Bulkhead; }
            }
        }
        pass! { Breaker by Breaker; Bulkhead by Bulkhead; }
        if plan.forms.has_any(Form::Timeout, Form::KeyedWindow) {
            seldom();
            pass! { Timeout by Timeout; KeyedBucket by Bucket; KeyedWindow by KeyedWindow; }
        }
        pass! { Bucket by Bucket; }
        if plan.forms.has_any(Form::Window, Form::General) {
            pass! { Window by Window; Lease by Lease, seldom; Retry by Retry; }
            (!plan.forms.has(Form::General)).then_some(()).ok_or((Form::General, None))?;
        }
        Ok(())
    }

    /// Tries the step's routine with only its operands, and then apart, with its settings.
    #[inline(always)]
    fn pass_step<R: Rule, const FORM: u8>(
        &self,
        plan: Reading<'_, 'a>,
        mut taken: Option<&mut Taken<'a>>,
    ) -> Result<(), Stopped> {
        let form = const { Form::numbered(FORM) };
        let mut verdict = None;
        if form.is_short() {
            verdict = self.try_routine::<R>(plan, form, false, taken.as_deref_mut());
        }
        if verdict.is_none() && form == Form::Bulkhead {
            // Every call under an automatic size comes this way, so it is not made apart.
            seldom();
            verdict = self.try_routine::<R>(plan, form, true, taken);
        } else if verdict.is_none() && form.may_be_long() {
            seldom();
            let Self { engine, call, now_ns, platform, .. } = *self;
            let (kept, sequence) = plan.parts();
            verdict = match taken {
                Some(taken) => engine.pass_apart::<R, FORM, true>(
                    kept,
                    sequence,
                    taken.record.index,
                    call,
                    now_ns,
                    platform,
                ),
                None => {
                    engine.pass_apart::<R, FORM, false>(kept, sequence, 0, call, now_ns, platform)
                }
            };
        }
        verdict.ok_or((form, None))?.map_err(|denied| (form, Some(denied)))
    }

    #[inline(always)]
    fn try_routine<R: Rule>(
        &self,
        plan: Reading<'_, 'a>,
        form: Form,
        is_long: bool,
        mut taken: Option<&mut Taken<'a>>,
    ) -> Option<Result<(), Denied>> {
        let step = plan.resolved(form, is_long)?;
        if let Some(taken) = &mut taken {
            plan.is_whole().then_some(())?;
            taken.held = form.hold().unwrap_or(0);
        }
        R::routine(self, taken, step)
    }

    /// Whether the limit that follows a keyed one is known to pass the call.
    #[inline(always)]
    fn passes_plain_limit(&self, plan: Reading<'_, 'a>) -> bool {
        let verdict = if plan.forms.has(Form::Bucket) {
            self.pass_step::<Bucket, { Form::Bucket as u8 }>(plan, None)
        } else if plan.forms.has(Form::Window) {
            self.pass_step::<Window, { Form::Window as u8 }>(plan, None)
        } else if plan.forms.has(Form::Lease) {
            self.pass_step::<Lease, { Form::Lease as u8 }>(plan, None)
        } else {
            Ok(())
        };
        verdict.is_ok()
    }
}

/// How far its routines have taken a call.
enum Begun {
    Admitted(Admission),
    Refused(Refusal),
    Partly(Part),
}

type Verdict = Result<Admission, EnterError>;

impl<'a> Engine<'a> {
    /// Like [`enter`](Self::enter) and quicker, for a caller that keeps the resource's plan. It
    /// gives what `pack` makes of the verdict, so a result that fits in registers stays in them.
    #[inline(always)]
    pub fn enter_resolved<T>(
        &self,
        plan: &ResolvedPlan<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        pack: impl Fn(Verdict) -> T,
    ) -> T {
        match self.begin::<false>(plan, call, now_ns, platform) {
            Some(begun) => self.carry_on(begun, plan, call, now_ns, platform, pack),
            None => self.enter_afresh(plan, call, now_ns, platform, pack),
        }
    }

    /// Sees to whatever kept a call from beginning, and tries once more.
    #[cold]
    #[inline(never)]
    fn enter_afresh<T>(
        &self,
        plan: &ResolvedPlan<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        pack: impl Fn(Verdict) -> T,
    ) -> T {
        self.keep_up_if_due(plan.id(), now_ns, platform);
        self.resolve(plan);
        match self.begin::<true>(plan, call, now_ns, platform) {
            Some(begun) => self.carry_on(begun, plan, call, now_ns, platform, pack),
            None => pack(self.enter(plan.id(), call, now_ns, platform)),
        }
    }

    #[inline(always)]
    fn carry_on<T>(
        &self,
        begun: Begun,
        plan: &ResolvedPlan<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        pack: impl Fn(Verdict) -> T,
    ) -> T {
        match begun {
            Begun::Admitted(admission) => pack(Ok(admission)),
            Begun::Refused(refusal) => pack(Err(EnterError::Refused(refusal))),
            Begun::Partly(part) => self.enter_rest(part, plan, call, now_ns, platform, pack),
        }
    }

    #[cold]
    #[inline(never)]
    fn enter_rest<T>(
        &self,
        part: Part,
        plan: &ResolvedPlan<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
        pack: impl Fn(Verdict) -> T,
    ) -> T {
        let admission = self.take_rest(part, call, now_ns, platform);
        pack(admission.map_or_else(|| self.enter(plan.id(), call, now_ns, platform), Ok))
    }

    /// `None`, with nothing changed, if the call needs more than routine from the start. Unless it
    /// `MAY_SEARCH`, that includes a permit record that is not at hand.
    #[inline(always)]
    fn begin<const MAY_SEARCH: bool>(
        &self,
        plan: &ResolvedPlan<'a>,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<Begun> {
        let (plan, stripe) = (plan.read()?, platform.stripe_hint());
        let resource = plan.resource();
        if resource.needs_upkeep(now_ns) {
            return None;
        }
        if resource.is_wary() {
            // It has had its check, and a full table is not searched twice for each refusal.
            (!MAY_SEARCH).then_some(())?;
            if let Some(refusal) =
                self.check_routinely(plan, resource, stripe, call, now_ns, platform)?
            {
                return Some(Begun::Refused(refusal));
            }
        }

        let (snapshot, summary) = (plan.snapshot(resource), plan.summary());
        plan.is_whole().then_some(())?;
        let (index, claim) = (summary.resource(), Claim::new(snapshot.plan(), platform.owner()));
        let row = self.rows.for_call(index, resource, stripe)?;
        let record = if MAY_SEARCH {
            self.pin(index, snapshot, row, false, platform).ok()??
        } else {
            let record = self.permits.claim_recent(row, index, claim, ROUTINE_HOLDS)?;
            self.confirm(record, index, snapshot, row)?
        };
        record.describe(summary.of_call(call.inbound, row.at), now_ns);

        let arrival = self.arrival::<true, _>(index, snapshot.version, call, now_ns, platform);
        let mut taken = Taken::new(record, false);
        let Err((form, _)) = arrival.pass(plan, Some(&mut taken)) else {
            return Some(Begun::Admitted(arrival.admit(row, taken)));
        };
        let (version, timeout_ns) = (snapshot.version, taken.timeout_ns);
        let position = plan.forms.position_of(form);
        Some(Begun::Partly(Part { record: record.index, version, position, timeout_ns }))
    }

    /// The long form of a step's routine. Its arguments are few and flat, so as to go in registers.
    /// One that `TAKES` is for the call that holds `record`.
    #[inline(never)]
    fn pass_apart<R: Rule, const FORM: u8, const TAKES: bool>(
        &self,
        plan: &ResolvedPlan<'a>,
        sequence: u64,
        record: usize,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<Result<(), Denied>> {
        let form = const { Form::numbered(FORM) };
        let plan = plan.read_at(sequence);
        let checking = self.arrival::<false, _>(0, plan.version(), call, now_ns, platform);
        // What a limit takes never goes back, so the later one must be known to pass the call.
        (!form.is_keyed() || checking.passes_plain_limit(plan)).then_some(())?;
        if !TAKES {
            return checking.try_routine::<R>(plan, form, true, None);
        }
        let arrival = self.arrival::<true, _>(0, checking.version, call, now_ns, platform);
        let record = self.permits.record_with(record, ROUTINE_HOLDS)?;
        arrival.try_routine::<R>(plan, form, true, Some(&mut Taken::new(record, false)))
    }

    /// Checks a call against each step, with no record, and counts its refusal. `None` if unsure.
    #[inline(always)]
    fn check_routinely(
        &self,
        plan: Reading<'_, 'a>,
        resource: Resource<'a>,
        stripe: usize,
        call: &Call<'_>,
        now_ns: u64,
        platform: &impl Platform,
    ) -> Option<Option<Refusal>> {
        (!resource.is_forced() && !plan.forms.has(Form::General)).then_some(())?;
        let snapshot = plan.snapshot(resource);
        let arrival = self.arrival::<false, _>(0, snapshot.version, call, now_ns, platform);
        let Err((form, denied)) = arrival.pass(plan, None) else {
            return Some(None);
        };
        let refusal = plan.refusal(form, denied?)?;
        let keyed = form.is_keyed().then(|| Some((plan.summary().resource(), plan.step(form)?)));
        // Pairs with the fence in `pinned_plans`, which comes before any word is reused.
        fence(Acquire);
        plan.is_whole().then_some(())?;
        snapshot.still_holds(self.header).then_some(())?;
        let row = self.rows.for_call(0, resource, stripe)?;
        // The commonest is compiled as a constant.
        match refusal.reason {
            Reason::Limit => row.add(Counter::RefusedLimit, 1),
            reason => {
                seldom();
                row.add(Counter::refused(reason), 1);
            }
        }
        if let Some((index, step)) = keyed.flatten() {
            self.note_under_pin(index, snapshot, row.at, step, call, platform);
        }
        Some(Some(refusal))
    }
}
