//! One open engine in one process: its memory, its clock and its standing among the others.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use resilience_core::Readings;
use resilience_core::engine::{Engine as Core, Platform};
use resilience_core::limits::SECOND_NS;

use crate::clock::Clock;
use crate::compile::{self, CatalogueCache};
use crate::options::Access;
use crate::os;
use crate::segment::{Membership, Segment, Tables};
use crate::{DEFAULT_SOURCE, Error, Fault, Machine, Options};

pub(crate) struct Instance {
    /// Borrowed from `segment`, and lent out only for as long as `self` is.
    tables: Tables<'static>,
    pub(crate) clock: Clock,
    membership: Membership,
    /// When to see next whether the file is still there. Relaxed: it only elects a caller.
    deletion_check_due_ns: AtomicU64,
    deletion_warning: String,
    /// AcqRel and Acquire pair up, so that only the first close does anything.
    is_closed: AtomicBool,
    is_read_only: bool,
    readings: Arc<dyn Readings + Send + Sync>,
    /// The next jitter of a seeded engine. Relaxed: any value will do.
    seeded_entropy: Option<AtomicU64>,
    pub(crate) lock_timeout: Duration,
    pub(crate) catalogue: CatalogueCache,
    pub(crate) segment: Segment,
}

/// This process, as the core sees it.
#[derive(Clone, Copy)]
pub(crate) struct Process<'a> {
    instance: &'a Instance,
    owner: u16,
}

impl Instance {
    pub(crate) fn open(options: &Options) -> Result<Self, Error> {
        let segment = Segment::open(options)?;
        let (tables, clock) = match Self::view(&segment, options) {
            Ok(view) => view,
            Err(error) => {
                segment.finish_opening();
                return Err(error);
            }
        };
        let source = options.source.as_deref().unwrap_or(DEFAULT_SOURCE);
        let files_tag = options
            .rules
            .as_ref()
            .map_or(0, |rules| compile::files_tag(&tables.core, source, &rules.files));
        let instance = Self {
            tables,
            clock,
            membership: Membership::new(files_tag),
            deletion_check_due_ns: AtomicU64::new(if segment.path().is_some() { 0 } else { u64::MAX }),
            deletion_warning: segment.path().map_or_else(String::new, |path| {
                format!("libresilience: the shared segment {path:?} has been deleted; processes that start from now on will not share this one's limits\n")
            }),
            is_closed: AtomicBool::new(false),
            is_read_only: options.access == Access::Look,
            readings: options.readings.clone().unwrap_or_else(|| Arc::new(Machine::new())),
            seeded_entropy: options.seed.map(AtomicU64::new),
            lock_timeout: options.wait_for_lock(),
            catalogue: CatalogueCache::default(),
            segment,
        };
        let joined = if instance.is_read_only { Ok(()) } else { instance.process().map(drop) };
        instance.segment.finish_opening();
        Ok(joined.map(|()| instance)?)
    }

    fn view(segment: &Segment, options: &Options) -> Result<(Tables<'static>, Clock), Error> {
        let clock = Clock::new(segment.time_base(), options.clock.as_ref()).map_err(|cause| {
            Error::Segment(format!(
                "shared segment {:?}: {cause}",
                segment.path().unwrap_or("".as_ref())
            ))
        })?;
        let tables = segment.tables().ok_or(Fault::Damaged)?;
        // SAFETY: the tables point into the segment's mapping, which stays where it is when the
        // segment moves, and is unmapped only when the instance that holds both is dropped.
        Ok((unsafe { std::mem::transmute::<Tables<'_>, Tables<'static>>(tables) }, clock))
    }

    #[inline(always)]
    pub(crate) fn tables(&self) -> &Tables<'_> {
        &self.tables
    }

    #[inline(always)]
    pub(crate) fn core(&self) -> &Core<'_> {
        &self.tables.core
    }

    /// This process's right to change the engine. A forked child gets its own on first use.
    #[inline(always)]
    pub(crate) fn process(&self) -> Result<Process<'_>, Fault> {
        let owner = self.membership.owner().map_or_else(|| self.join(), Ok)?;
        Ok(Process { instance: self, owner })
    }

    #[cold]
    fn join(&self) -> Result<u16, Fault> {
        self.check_open()?;
        if self.is_read_only {
            return Err(Fault::ReadOnly);
        }
        let owner = self.membership.join(&self.segment, self.tables.owners, |owner| {
            compile::free_lock_of(self.tables(), owner);
            self.core()
                .recover_predecessor(self.clock.now_ns(), &Process { instance: self, owner });
        })?;
        // A close that ran meanwhile may have missed the new number.
        self.check_open().inspect_err(|_| self.let_go())?;
        Ok(owner)
    }

    pub(crate) fn check_open(&self) -> Result<(), Fault> {
        if self.is_closed.load(Acquire) { Err(Fault::Closed) } else { Ok(()) }
    }

    /// The fault to report when the engine's words make no sense, as they do not once it is closed.
    pub(crate) fn unreadable(&self) -> Fault {
        self.check_open().err().unwrap_or(Fault::Damaged)
    }

    pub(crate) fn close(&self) {
        if !self.is_closed.swap(true, AcqRel) {
            self.let_go();
        }
    }

    /// The number goes only after the memory, so that no call of this process is still changing
    /// a permit that another process has begun to recover.
    fn let_go(&self) {
        if self.segment.abandon() {
            self.membership.leave(&self.segment);
        }
    }

    /// The time of a call. Once a second it also sees whether the segment's file is still there.
    #[inline(always)]
    pub(crate) fn call_time_ns(&self) -> u64 {
        let now_ns = self.clock.now_ns();
        let due_ns = self.deletion_check_due_ns.load(Relaxed);
        if now_ns >= due_ns {
            self.check_deletion(due_ns, now_ns);
        }
        now_ns
    }

    #[cold]
    fn check_deletion(&self, due_ns: u64, now_ns: u64) {
        let due = &self.deletion_check_due_ns;
        if due.compare_exchange(due_ns, now_ns.saturating_add(SECOND_NS), Relaxed, Relaxed).is_ok()
            && self.segment.is_deleted()
            && due.swap(u64::MAX, Relaxed) != u64::MAX
        {
            os::warn(&self.deletion_warning);
        }
    }

    pub(crate) fn entropy(&self) -> u64 {
        self.seeded_entropy.as_ref().map_or_else(os::random, |next| next.fetch_add(1, Relaxed))
    }

    /// Ends the calls of dead processes now, so that statistics do not show them as in flight.
    pub(crate) fn recover_dead(&self) {
        if let Some(process) =
            self.process().ok().filter(|process| process.patrol_time_ns().is_some())
        {
            self.core().recover_dead(self.clock.now_ns(), &process);
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.membership.leave(&self.segment);
    }
}

impl Readings for Process<'_> {
    fn cpu_permille(&self) -> Option<u32> {
        self.instance.readings.cpu_permille()
    }

    fn load_permille(&self) -> Option<u32> {
        self.instance.readings.load_permille()
    }
}

impl Platform for Process<'_> {
    #[inline(always)]
    fn owner(&self) -> u16 {
        self.owner
    }

    #[inline(always)]
    fn stripe_hint(&self) -> usize {
        // SAFETY: the call takes nothing, and any result is a usable hint.
        (unsafe { libc::sched_getcpu() }) as u16 as usize
    }

    #[inline(always)]
    fn priority(&self) -> crate::Priority {
        crate::current_priority()
    }

    #[inline]
    fn patrol_time_ns(&self) -> Option<u64> {
        let instance = self.instance;
        instance.membership.may_have_others(&instance.segment).then(|| instance.clock.real_ns())
    }

    fn is_alive(&self, owner: u16) -> bool {
        self.instance.segment.is_alive(owner)
    }
}
