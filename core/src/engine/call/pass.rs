//! Taking a call through the [routines](Rule::routine) of a [resolved](super::resolved) plan.
//!
//! One pass tries each [`Form`] in turn. That is the loop over a plan's steps, unrolled: in a real
//! loop the compiler works out every kind's values beforehand, and has no registers for them.

use super::arrival::{Arrival, Taken};
use super::forms::Form;
use super::resolved::Reading;
use crate::Denied;
use crate::engine::features::seldom;
use crate::engine::rules::{
    Access, Breaker, Bucket, Bulkhead, KeyedWindow, Lease, Retry, Rule, Timeout, Window,
};
use crate::engine::{Platform, Reason};

/// The form at which a pass has stopped, and that step's refusal if it has made one. A bulkhead's
/// routine makes none, so its kind's reason is never a system rule's.
type Stopped = (Form, Option<(Reason, Denied)>);

impl<'a, P: Platform> Arrival<'_, 'a, P> {
    /// Takes from each step if there is a `taken`, and otherwise checks each.
    #[inline(always)]
    pub(super) fn pass(
        &self,
        plan: Reading<'_, 'a>,
        mut taken: Option<&mut Taken<'a>>,
    ) -> Result<(), Stopped> {
        macro_rules! pass {
            ($($form:ident by $kind:ident $(, $hint:ident)?;)*) => {$(
                if plan.forms.has(Form::$form) {
                    $($hint();)?
                    self.pass_step::<$kind>(plan, Form::$form, taken.as_deref_mut())?;
                }
            )*};
        }
        pass! { Access by Access; }
        if self.call.is_inbound() {
            pass! { SystemBulkhead by Bulkhead; }
        }
        pass! { Breaker by Breaker; Bulkhead by Bulkhead; Timeout by Timeout; }
        pass! { KeyedBucket by Bucket; KeyedWindow by KeyedWindow; Bucket by Bucket; }
        if plan.forms.has_any(Form::Window, Form::General) {
            pass! { Window by Window; Lease by Lease, seldom; Retry by Retry; }
            (!plan.forms.has(Form::General)).then_some(()).ok_or((Form::General, None))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn pass_step<R: Rule>(
        &self,
        plan: Reading<'_, 'a>,
        form: Form,
        taken: Option<&mut Taken<'a>>,
    ) -> Result<(), Stopped> {
        // What a limit takes never goes back, so the later one must be known to pass the call. Nor
        // does a refusal stand before that is known, since the one that lasts longer is given.
        let takes = taken.is_some();
        if form.is_keyed() && takes && !self.passes_plain_limit(plan) {
            return Err((form, None));
        }
        match self.try_routine::<R>(plan, form, taken) {
            Some(Ok(())) => Ok(()),
            Some(Err(denied)) if !takes && (!form.is_keyed() || self.passes_plain_limit(plan)) => {
                Err((form, Some((R::REASON, denied))))
            }
            Some(Err(_)) | None => Err((form, None)),
        }
    }

    /// A pass names it 77 times, and a debug build would compile every copy, dead or not.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn try_routine<R: Rule>(
        &self,
        plan: Reading<'_, 'a>,
        form: Form,
        mut taken: Option<&mut Taken<'a>>,
    ) -> Option<Result<(), Denied>> {
        let step = plan.resolved(form)?;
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
            self.try_routine::<Bucket>(plan, Form::Bucket, None)
        } else if plan.forms.has(Form::Window) {
            self.try_routine::<Window>(plan, Form::Window, None)
        } else if plan.forms.has(Form::Lease) {
            self.try_routine::<Lease>(plan, Form::Lease, None)
        } else {
            return true;
        };
        matches!(verdict, Some(Ok(())))
    }
}
