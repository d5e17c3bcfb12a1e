//! One open engine in one process: its memory, its clock and its place among the others.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use resilience_core::Readings;
use resilience_core::engine::{Engine as Core, Platform};
use resilience_core::waiters::{Line, LineId};

use crate::call::queue::{Room, Turn};
use crate::clock::Clock;
use crate::compile::{self, CatalogueCache};
use crate::fork_safe_cell::ForkSafeCell;
use crate::options::Access;
use crate::os;
use crate::processor::CpuHint;
use crate::segment::{Membership, Segment, Tables, refusal};
use crate::sources::OwnRules;
use crate::upkeep::Upkeep;
use crate::watch::Watch;
use crate::{Error, Fault, Machine, Options};

/// How many operators' tools can attach when the `processes` are all taken.
const OPERATORS: u32 = 8;

pub(crate) struct Instance {
    /// Borrowed from `segment`. Whoever keeps a part of it must keep the instance too.
    pub(crate) tables: Tables<'static>,
    pub(crate) clock: Clock,
    pub(crate) cpu_hint: CpuHint,
    pub(crate) membership: Membership,
    pub(crate) upkeep: Upkeep,
    /// AcqRel and Acquire pair up, so that only the first close does anything.
    is_closed: AtomicBool,
    is_read_only: bool,
    pub(crate) readings: Arc<dyn Readings + Send + Sync>,
    /// False if the readings are those of a system that has none.
    pub(crate) has_load_average: bool,
    /// The next jitter of a seeded engine. Relaxed: any value will do.
    seeded_entropy: Option<AtomicU64>,
    pub(crate) lock_timeout: Duration,
    pub(crate) catalogue: CatalogueCache,
    pub(crate) own_rules: ForkSafeCell<OwnRules>,
    pub(crate) watches: ForkSafeCell<Vec<Weak<Watch>>>,
    pub(crate) room: Room,
    pub(crate) segment: Segment,
}

/// This process, as the core sees it.
#[derive(Clone, Copy)]
pub(crate) struct Process<'a> {
    pub(crate) instance: &'a Instance,
    owner: u16,
    /// Set while it asks for a call that is willing to wait for a seat.
    pub(crate) turn: Option<&'a Turn>,
}

impl Instance {
    pub(crate) fn open(options: &Options) -> Result<Self, Error> {
        Self::new(Segment::open(options)?, options)
    }

    pub(crate) fn new(segment: Segment, options: &Options) -> Result<Self, Error> {
        let (tables, clock) = match Self::view(&segment, options) {
            Ok(view) => view,
            Err(error) => {
                segment.finish_opening();
                return Err(error);
            }
        };
        // One that asks for more is let in, to replace the segment.
        let processes = segment.capacities().processes.max(options.capacities.processes);
        let spare = if options.access == Access::Operate { OPERATORS } else { 0 };
        let instance = Self {
            tables,
            clock,
            cpu_hint: CpuHint::new(),
            membership: Membership::new(processes + spare),
            upkeep: Upkeep::new(&segment),
            is_closed: AtomicBool::new(false),
            is_read_only: options.access == Access::Look,
            readings: options.readings.clone().unwrap_or_else(|| Arc::new(Machine::new())),
            has_load_average: options.readings.is_some() || os::machine::has_load_average(),
            seeded_entropy: options.seed.map(AtomicU64::new),
            lock_timeout: options.wait_for_lock(),
            catalogue: CatalogueCache::default(),
            own_rules: ForkSafeCell::default(),
            watches: ForkSafeCell::default(),
            room: Room::new(),
            segment,
        };
        let joined = if instance.is_read_only { Ok(()) } else { instance.process().map(drop) };
        instance.segment.finish_opening();
        Ok(joined.map(|()| instance)?)
    }

    /// Gives up the right to change the engine.
    pub(crate) fn into_read_only(mut self) -> Self {
        self.membership.leave(&self.segment, &self.tables);
        self.is_read_only = true;
        self
    }

    fn view(segment: &Segment, options: &Options) -> Result<(Tables<'static>, Clock), Error> {
        let tables = segment.tables().ok_or(Fault::Damaged)?;
        // SAFETY: the tables point into the segment's mapping, which stays where it is when the
        // segment moves, and is unmapped only when the instance that holds both is dropped.
        let tables = unsafe { std::mem::transmute::<Tables<'_>, Tables<'static>>(tables) };
        let (base, is_read_only) = (segment.time_base(), options.access == Access::Look);
        let clock = Clock::new(base, options.clock.as_ref(), tables.upkeep.clock, is_read_only)
            .map_err(|cause| refusal(segment.path().unwrap_or("".as_ref()), cause))?;
        Ok((tables, clock))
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
        self.joined().map_or_else(|| self.join().map(|owner| self.as_owner(owner)), Ok)
    }

    /// The same, if it has that already.
    #[inline(always)]
    pub(crate) fn joined(&self) -> Option<Process<'_>> {
        self.membership.owner().map(|owner| self.as_owner(owner))
    }

    #[inline(always)]
    const fn as_owner(&self, owner: u16) -> Process<'_> {
        Process { instance: self, owner, turn: None }
    }

    #[cold]
    fn join(&self) -> Result<u16, Fault> {
        let _deferral = os::CancelDeferral::begin();
        self.check_open()?;
        if self.is_read_only {
            return Err(Fault::ReadOnly);
        }
        let owner = self.membership.join(&self.segment, &self.tables, |owner| {
            compile::free_lock_of(self.tables(), owner);
            self.tables().waiters.reclaim_all(owner, |other| other == owner);
            self.core().recover_predecessor(self.clock.now_ns(), &self.as_owner(owner));
        })?;
        self.upkeep.make_due();
        // A close that ran meanwhile may have missed the new number.
        self.check_open().inspect_err(|_| self.let_go())?;
        self.resume_watching();
        Ok(owner)
    }

    pub(crate) fn check_open(&self) -> Result<(), Fault> {
        if self.is_closed.load(Acquire) { Err(Fault::Closed) } else { Ok(()) }
    }

    /// Whether it is closed, on a system where its words then keep their values.
    #[inline(always)]
    pub(crate) fn is_stale(&self) -> bool {
        !os::BLANKING_ZEROES && self.check_open().is_err()
    }

    /// The fault to report when the engine's words make no sense, as they do not once it is closed.
    #[cold]
    pub(crate) fn unreadable(&self) -> Fault {
        self.check_open().err().unwrap_or(Fault::Damaged)
    }

    pub(crate) fn close(&self) {
        let _deferral = os::CancelDeferral::begin();
        self.withdraw();
        if !self.is_closed.swap(true, AcqRel) {
            self.let_go();
        }
    }

    /// The number goes only after the memory, so that no call of this process is still changing
    /// a permit that another process has begun to recover.
    fn let_go(&self) {
        self.membership.prepare_to_leave(&self.tables);
        if self.segment.abandon() {
            self.membership.leave(&self.segment, &self.tables);
        } else {
            self.membership.stop_calls();
        }
    }

    pub(crate) fn entropy(&self) -> u64 {
        self.seeded_entropy.as_ref().map_or_else(os::random, |next| next.fetch_add(1, Relaxed))
    }

    /// Ends the calls of dead processes and counts the overdue ones now, so that a reader sees both.
    pub(crate) fn review_calls(&self) {
        let Ok(process) = self.process() else { return };
        if process.recovery_time_ns().is_some() {
            self.core().recover_dead(self.clock.now_ns(), &process);
        }
        self.core().count_overdue(self.clock.now_ns(), &process);
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.withdraw();
        self.membership.leave(&self.segment, &self.tables);
    }
}

impl Readings for Process<'_> {
    fn cpu_permille(&self) -> Option<u32> {
        self.instance.cpu_permille()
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
        self.instance.cpu_hint.get()
    }

    #[inline(always)]
    fn priority(&self) -> crate::Priority {
        crate::current_priority()
    }

    #[inline(always)]
    fn origin(&self) -> &[u8] {
        // SAFETY: only the core asks, and it keeps no name past the function that it was called by.
        unsafe { crate::call::inherited::borrow_origin() }.as_bytes()
    }

    #[inline(always)]
    fn test_entrance(&self, test: impl FnOnce(&[u8]) -> bool) -> bool {
        crate::call::inherited::read_entrance(|name| test(name.as_bytes()))
    }

    #[inline(always)]
    fn lend<T>(&self, function: impl FnOnce(&Self) -> T) -> T {
        function(&{ *self })
    }

    #[inline]
    fn recovery_time_ns(&self) -> Option<u64> {
        let instance = self.instance;
        instance.membership.may_have_others(&instance.segment).then(|| instance.clock.real_ns())
    }

    fn is_owed(&self, line: LineId, free: u64, priority: crate::Priority) -> bool {
        self.owes_seats(line, free, priority)
    }

    fn will_wait(&self, line: Line, priority: crate::Priority) -> bool {
        self.joins_line(line, priority)
    }

    fn seat_freed(&self, line: LineId) {
        self.offer_seat(line);
    }

    #[inline(always)]
    fn booking(&self) -> resilience_core::engine::Booking {
        self.turn.map(Turn::booking).unwrap_or_default()
    }

    fn is_early(&self, booked: resilience_core::engine::Booked) {
        self.turn.inspect(|turn| turn.note_early(booked));
    }

    fn keeps_skipping(&self, rule: &[u8], lack: resilience_core::engine::Lack) {
        crate::upkeep::warn_of_skipped_rule(rule, lack);
    }

    fn back(&self, words: &[resilience_core::Word]) -> bool {
        self.instance.segment.back_for_call(words, self.instance.clock.real_ns())
    }

    fn is_alive(&self, owner: u16) -> bool {
        self.instance.segment.is_alive(self.instance.tables(), owner)
    }
}
