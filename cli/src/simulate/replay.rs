//! Drives an engine through calls in the order of their times.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use resilience::rules::bounds::MAX_DURATION;
use resilience::{
    Admission, Begun, BreakerState, Call, Capacities, Change, Declined, Engine, Error, Guard,
    ManualClock, Options, Outcome, PermitId, Priority, Readings, Reason, RuleSet, SteppedQueue,
};

use super::server::{self, Server};
use super::summary::Summary;
use super::timeline::Timeline;

const SEED: u64 = 1;
const DAY_NS: u64 = 86_400_000_000_000;

/// One call, and how it goes if it is admitted.
pub struct Arrival<'a> {
    pub time_ns: u64,
    pub resource: &'a str,
    pub call: Call<'a>,
    pub duration_ns: u64,
    pub fails: bool,
}

/// The wait of an admitted call for its seat and its turn, in nanoseconds, or why it was refused.
pub type Verdict = Result<u64, Reason>;

/// The machine that runs a simulation says nothing about the one that is simulated.
struct NoReadings;

impl Readings for NoReadings {}

/// What is kept of a call until its verdict.
struct Entrant {
    serial: u64,
    row: usize,
    /// Its resource's place in the timeline, if that is drawn.
    track: Option<usize>,
    priority: Priority,
    arrival_ns: u64,
    duration_ns: u64,
    fails: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Work {
    arrival_ns: u64,
    duration_ns: u64,
    timeout_ns: u64,
    fails: bool,
    track: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// Its wait for a turn is over.
    Start(Work),
    TimeOut,
    Succeed,
    Fail,
    /// The server's queue was full.
    PushBack,
}

/// Something that will happen to a call in flight. Ties go to the call that entered first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    time_ns: u64,
    serial: u64,
    step: Step,
    permit: u64,
    row: usize,
}

fn check_end(end_ns: u64) -> anyhow::Result<()> {
    ensure!(
        Duration::from_nanos(end_ns) <= MAX_DURATION,
        "the call ends more than 31 years after the first; are all times in milliseconds?"
    );
    Ok(())
}

/// A refusal is a result of the simulation, and a fault ends it.
fn reason_of<T>(answer: Result<T, Declined>) -> anyhow::Result<Result<T, Reason>> {
    match answer {
        Ok(value) => Ok(Ok(value)),
        Err(Declined::Refused(refusal)) => Ok(Err(refusal.reason)),
        Err(Declined::Fault(fault)) => Err(fault.into()),
    }
}

pub struct Replay {
    pub engine: Engine,
    pub summary: Summary,
    pub timeline: Option<Timeline>,
    /// Whether calls only ask for a permit, and do not wait as protected calls do.
    pub uses_permits: bool,
    clock: ManualClock,
    /// The guards of the summary's rows. The last is replaced for each resource that has no row.
    guards: Vec<Option<Guard>>,
    server: server::Settings,
    /// One for each row.
    servers: Vec<Server>,
    due: BinaryHeap<Reverse<Due>>,
    /// Calls that wait for a bulkhead's seat.
    waiting: SteppedQueue<Entrant>,
    /// Those of the latest calls, in their order. One that is waiting has none yet.
    verdicts: VecDeque<Option<Verdict>>,
    /// The midnight before the first call. Counting from it keeps the alignment of windows, and
    /// keeps epoch times far from the end of the engine's clock.
    zero_ns: Option<u64>,
    calls: u64,
    events_seen: u64,
}

impl Replay {
    pub fn new(
        rules: RuleSet,
        capacities: Capacities,
        server: server::Settings,
        timeline: Option<Timeline>,
    ) -> Result<Self, Error> {
        let clock = ManualClock::new();
        let options = Options::new().rules(rules).capacities(capacities).seed(SEED);
        let engine = options.clock(clock.clone()).readings(Arc::new(NoReadings)).open()?;
        Ok(Self {
            waiting: SteppedQueue::new(&engine),
            verdicts: VecDeque::new(),
            engine,
            summary: Summary::default(),
            timeline,
            uses_permits: false,
            clock,
            guards: Vec::new(),
            server,
            servers: Vec::new(),
            due: BinaryHeap::new(),
            zero_ns: None,
            calls: 0,
            events_seen: 0,
        })
    }

    /// Runs the exits that are due, and then the call.
    pub fn enter(&mut self, arrival: &Arrival<'_>) -> anyhow::Result<()> {
        let zero_ns = *self.zero_ns.get_or_insert(arrival.time_ns / DAY_NS * DAY_NS);
        let now_ns = arrival.time_ns - zero_ns;
        check_end(now_ns.saturating_add(arrival.duration_ns))?;
        self.run_due(now_ns)?;
        self.clock.set(Duration::from_nanos(now_ns));
        self.calls += 1;
        let row = self.summary.row_of(arrival.resource);
        let guard = self.guard(row, arrival.resource)?;
        let timeline = self.timeline.as_mut();
        let entrant = Entrant {
            serial: self.calls,
            row,
            track: timeline
                .and_then(|timeline| timeline.track(&self.engine, arrival.resource, now_ns)),
            priority: arrival.call.priority.unwrap_or_default(),
            arrival_ns: now_ns,
            duration_ns: arrival.duration_ns,
            fails: arrival.fails,
        };
        self.verdicts.push_back(None);
        let Some(guard) = guard else {
            return self.settle(&entrant, Err(Reason::Capacity), now_ns);
        };
        let begun = match self.uses_permits {
            true => guard.admit(&arrival.call).map(Begun::Admitted),
            false => guard.begin(&arrival.call),
        };
        match reason_of(begun)? {
            Ok(Begun::Admitted(admission)) => self.settle(&entrant, Ok(admission), now_ns)?,
            Ok(Begun::Queue) => self.waiting.join(&guard, &arrival.call, entrant),
            Err(reason) => self.settle(&entrant, Err(reason), now_ns)?,
        }
        self.serve_waiting(now_ns)
    }

    /// The verdict of the first call whose verdict has not been taken, once it has one.
    pub fn take_verdict(&mut self) -> Option<Verdict> {
        let verdict = (*self.verdicts.front()?)?;
        self.verdicts.pop_front();
        Some(verdict)
    }

    /// Counts a call's verdict, and starts it if it is admitted.
    fn settle(
        &mut self,
        entrant: &Entrant,
        admitted: Result<Admission, Reason>,
        now_ns: u64,
    ) -> anyhow::Result<()> {
        let &Entrant { serial, row, track, priority, arrival_ns, duration_ns, fails } = entrant;
        let verdict = admitted.map(|admission| now_ns - arrival_ns + admission.wait_ns);
        let position = self.verdicts.len() - 1 - (self.calls - serial) as usize;
        self.verdicts[position] = Some(verdict);
        self.summary.count_entry(row, priority, arrival_ns, verdict);
        if let Some((timeline, track)) = self.timeline.as_mut().zip(track) {
            timeline.count(track, arrival_ns, verdict);
        }
        let Ok(Admission { permit, wait_ns, timeout_ns, .. }) = admitted else { return Ok(()) };
        let work = Work { arrival_ns, duration_ns, timeout_ns, fails, track };
        let (time_ns, step) = (now_ns + wait_ns, Step::Start(work));
        let due = Due { time_ns, serial, step, permit: permit.0, row };
        match wait_ns {
            0 => self.start(due, work)?,
            _ => self.due.push(Reverse(due)),
        }
        Ok(())
    }

    /// Hands a call to its server, which settles how and when it will end.
    fn start(&mut self, due: Due, work: Work) -> anyhow::Result<()> {
        let (end_ns, step) =
            match self.servers[due.row].accept(&self.server, due.time_ns, work.duration_ns) {
                Some(end_ns) => (end_ns, if work.fails { Step::Fail } else { Step::Succeed }),
                None => (due.time_ns, Step::PushBack),
            };
        check_end(end_ns)?;
        let times_out = (1..end_ns - due.time_ns).contains(&work.timeout_ns);
        if times_out {
            let time_ns = due.time_ns + work.timeout_ns;
            self.due.push(Reverse(Due { time_ns, step: Step::TimeOut, ..due }));
        }
        self.due.push(Reverse(Due { time_ns: end_ns, step, ..due }));
        if self.server.is_given() && step != Step::PushBack {
            let answer = self.server.answer(end_ns - work.arrival_ns, work.fails || times_out);
            self.summary.count_answer(due.row, answer);
            if let Some((timeline, track)) = self.timeline.as_mut().zip(work.track) {
                timeline.count_answer(track, work.arrival_ns, answer);
            }
        }
        Ok(())
    }

    /// Lets every call that is waiting or in flight end.
    pub fn finish(&mut self) -> anyhow::Result<()> {
        self.run_due(u64::MAX)
    }

    /// `None` if the engine has no room for the resource.
    fn guard(&mut self, row: usize, resource: &str) -> Result<Option<Guard>, Error> {
        if row == self.guards.len() {
            self.guards.push(None);
            self.servers.push(Server::default());
        }
        let slot = &mut self.guards[row];
        if slot.as_ref().is_none_or(|guard| guard.resource() != resource) {
            match self.engine.guard(resource) {
                Ok(guard) => *slot = Some(guard),
                Err(Error::Capacity(_)) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Ok(slot.clone())
    }

    fn run_due(&mut self, until_ns: u64) -> anyhow::Result<()> {
        loop {
            let expiry_ns = self.waiting.next_expiry_ns().filter(|time_ns| *time_ns <= until_ns);
            let next = self.due.peek().filter(|due| due.0.time_ns <= expiry_ns.unwrap_or(until_ns));
            let now_ns = match (next, expiry_ns) {
                (Some(&Reverse(due)), _) => {
                    self.due.pop();
                    self.run(due)?;
                    due.time_ns
                }
                (None, Some(time_ns)) => {
                    self.clock.set(Duration::from_nanos(time_ns));
                    time_ns
                }
                (None, None) => return Ok(()),
            };
            self.serve_waiting(now_ns)?;
        }
    }

    fn serve_waiting(&mut self, now_ns: u64) -> anyhow::Result<()> {
        for (entrant, answer) in self.waiting.step() {
            self.settle(&entrant, reason_of(answer)?, now_ns)?;
        }
        self.follow_breakers(now_ns);
        Ok(())
    }

    fn run(&mut self, due: Due) -> anyhow::Result<()> {
        self.clock.set(Duration::from_nanos(due.time_ns));
        let guard = self.guards[due.row].as_ref().expect("an admitted call had a guard");
        let permit = PermitId(due.permit);
        let counted = match due.step {
            Step::Start(work) => self.start(due, work).map(|()| Ok(None))?,
            Step::TimeOut => guard.time_out(permit)?.map(|()| None),
            Step::Succeed => guard.exit_owned(permit, Outcome::Success)?.map(Some),
            Step::Fail => guard.exit_owned(permit, Outcome::Failure)?.map(Some),
            Step::PushBack => guard
                .push_back(permit, None)?
                .and(guard.exit_owned(permit, Outcome::Failure)?)
                .map(Some),
        };
        if let Some(outcome) = counted.map_err(|error| anyhow!("{error}"))? {
            self.summary.count_exit(due.row, outcome);
        }
        Ok(())
    }

    fn follow_breakers(&mut self, now_ns: u64) {
        let events = self.engine.event_count();
        if events == self.events_seen {
            return;
        }
        for event in self.engine.events(std::mem::replace(&mut self.events_seen, events)) {
            if let Change::Breaker { resource, to: BreakerState::Open, .. } = event.change {
                self.summary.count_opening(&resource);
            }
        }
        if let Some(timeline) = &mut self.timeline {
            timeline.read_breakers(now_ns);
        }
    }
}
