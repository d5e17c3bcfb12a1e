//! The steps that count calls over time: buckets, windows and the retry budget.

use super::admit::{Attempt, Stop};
use super::built_in::HOSTED;
use super::select::Selected;
use super::step::{Kind, LimitWords, Link};
use super::{Engine, Platform};
use crate::atomic::{Acquire, compete};
use crate::primitives::bucket::{Request, TUNING_BIT};
use crate::primitives::retry::Budget;
use crate::primitives::warm_up::{Warmth, WarmthWords};
use crate::primitives::window::Window;
use crate::{BucketPolicy, Denied, WindowPolicy};

pub(super) fn warmth_words(state: &LimitWords) -> &WarmthWords {
    let [_, _, _, _, _, warmth @ ..] = state;
    warmth
}

#[inline(always)]
pub(super) const fn tuning_of(link: Link) -> u64 {
    if link.has(Link::TUNING) { TUNING_BIT } else { 0 }
}

impl<'a> Engine<'a> {
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn bucket(&self, link: Link) -> Option<BucketPolicy> {
        BucketPolicy::load(self.step(link)?.policy())
    }

    /// A bucket's word in terms of `link`'s settings, whichever it was written under.
    #[inline(always)]
    pub(super) fn priced(&self, link: Link, word: u64, now_ns: u64) -> Option<u64> {
        if word & TUNING_BIT == tuning_of(link) || !link.has(Link::RETUNED) {
            return Some(word);
        }
        self.repriced(link, word, now_ns)
    }

    #[cold]
    fn repriced(&self, link: Link, word: u64, now_ns: u64) -> Option<u64> {
        Some(self.bucket(link)?.reprice(&self.step(link)?.prior()?, word, now_ns) | tuning_of(link))
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn window(&self, link: Link) -> Option<Window<'a>> {
        let step = self.step(link)?;
        Some(WindowPolicy::load(step.policy())?.over(self.state(link)?, step.ring()?))
    }

    pub(super) fn budget(&self, link: Link) -> Option<Budget<'a>> {
        Budget::new(self.state(link)?, self.step(link)?.ring()?)
    }

    #[inline(never)]
    fn warmth(&self, link: Link) -> Option<Warmth<'a>> {
        let step = self.step(link)?;
        let (curve, words) = (step.warm_up()?, warmth_words(self.state(link)?));
        Some(match link.kind() {
            Kind::Bucket => curve.of_bucket(words, &BucketPolicy::load(step.policy())?),
            _ => curve.of_window(words, &WindowPolicy::load(step.policy())?),
        })
    }
}

impl<'a, P: Platform> Attempt<'_, 'a, P> {
    /// Checks a limit without changing anything. Shadows are judged only when they are taken.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    pub(super) fn check_limit(&self, link: Link) -> Result<(), Stop> {
        if link.has(Link::SHADOW | Link::METER) {
            return Ok(());
        }
        match link.kind() {
            Kind::Bucket | Kind::Window => {}
            Kind::Lease => return self.pass_cluster(link, false),
            _ => return Ok(()),
        }
        let Some(selected) = self.select_open(link)? else { return Ok(()) };
        let link = selected.link;
        if link.kind() == Kind::Window {
            return self
                .window(link)?
                .check(self.now_ns, self.cost(link))
                .map(drop)
                .map_err(|denied| self.window_stop(link, denied));
        }
        let (policy, request) = (self.engine.bucket(link).ok_or(Stop::Damaged)?, self.request());
        self.check_word(selected, |word| self.decide(link, &policy, word, request).map(drop))
    }

    /// Takes the call's cost from a limit, and returns how long the call must wait.
    #[inline(always)]
    pub(super) fn take_limit(&self, link: Link) -> Result<u64, Stop> {
        let Some(selected) = self.select_open(link)? else { return Ok(0) };
        let link = selected.link;
        let wait_ns = match link.kind() {
            Kind::Bucket => self.take_tokens(selected)?,
            Kind::Window if !link.has(Link::GATE | Link::METER) => {
                self.window(link)?
                    .take(self.now_ns, self.call.cost)
                    .map_err(|denied| self.window_stop(link, denied))?;
                0
            }
            _ => return self.take_other(link).map(|()| 0),
        };
        if link.has(Link::WARMS) {
            self.warmth(link)?.record(self.now_ns, self.call.cost);
        }
        Ok(if link.has(Link::SHADOW) { 0 } else { wait_ns })
    }

    #[inline(never)]
    fn take_other(&self, link: Link) -> Result<(), Stop> {
        match link.kind() {
            Kind::Window if link.has(Link::METER) => {
                self.window(link)?.record(self.now_ns, self.call.cost.into())
            }
            Kind::Window => {
                _ = self.window(link)?.check(self.now_ns, self.cost(link)).map_err(Stop::Denied)?
            }
            Kind::Lease => return self.pass_cluster(link, true),
            _ => self.engine.budget(link).ok_or(Stop::Damaged)?.deposit(self.now_ns),
        }
        Ok(())
    }

    #[inline(always)]
    fn select_open(&self, link: Link) -> Result<Option<Selected>, Stop> {
        match self.select(link)? {
            Some(selected) if selected.link.has(Link::SHUT) => Err(Stop::Denied(Denied::NEVER)),
            selected => Ok(selected),
        }
    }

    /// A gate asks whether the other resource has room for one more call, whatever this one costs.
    #[inline(always)]
    fn cost(&self, link: Link) -> u32 {
        if link.has(Link::GATE) { 1 } else { self.call.cost }
    }

    #[inline(always)]
    fn request(&self) -> Request {
        Request::new(self.now_ns, self.call.cost, self.call.max_wait_ns)
    }

    fn warmth(&self, link: Link) -> Result<Warmth<'a>, Stop> {
        self.engine.warmth(link).ok_or(Stop::Damaged)
    }

    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn window(&self, link: Link) -> Result<Window<'a>, Stop> {
        let mut window = self.engine.window(link).ok_or(Stop::Damaged)?;
        if link.has(Link::WARMS) {
            window.limit = self.warmth(link)?.limit(window.limit, self.now_ns, self.call.cost);
        }
        Ok(window)
    }

    /// A window's refusal. The limit of one that warms up changes while the caller waits.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn window_stop(&self, link: Link, denied: Denied) -> Stop {
        let retry = || {
            let warmth = link.has(Link::WARMS).then(|| self.engine.warmth(link))??;
            Some(warmth.retry(self.engine.window(link)?, self.now_ns, self.call.cost, denied))
        };
        Stop::Denied(retry().unwrap_or(denied))
    }

    /// `word` must be loaded before this is called: a word that newer settings have written is
    /// then always seen together with their version.
    #[cfg_attr(target_has_atomic = "64", inline(always))]
    fn decide(
        &self,
        link: Link,
        policy: &BucketPolicy,
        word: u64,
        request: Request,
    ) -> Result<(u64, u64), Stop> {
        if HOSTED && self.engine.version() != self.pin.version {
            return Err(Stop::Reloaded);
        }
        let word = self.engine.priced(link, word, self.now_ns).ok_or(Stop::Damaged)?;
        let (next, wait_ns) = policy.decide(word, request).map_err(Stop::Denied)?;
        Ok((next | tuning_of(link), wait_ns))
    }

    #[inline(always)]
    fn take_tokens(&self, Selected { link, address }: Selected) -> Result<u64, Stop> {
        let engine = self.engine;
        let (policy, mut request) = (engine.bucket(link).ok_or(Stop::Damaged)?, self.request());
        if link.has(Link::WARMS) {
            request = self.warmth(link)?.price(request);
        }
        if let Some(address) = address {
            let decide = |word| self.decide(link, &policy, word, request);
            return engine.keys.update_bucket(
                address,
                self.now_ns,
                &|word| engine.settle(word),
                decide,
                Stop::Full,
            );
        }
        let [state] = engine.state(link).ok_or(Stop::Damaged)?;
        loop {
            // Acquire pairs with `compete`, here and in a reload's repricing.
            let word = state.load(Acquire);
            let (next, wait_ns) = self.decide(link, &policy, word, request)?;
            if compete(state, word, next) {
                return Ok(wait_ns);
            }
        }
    }
}
