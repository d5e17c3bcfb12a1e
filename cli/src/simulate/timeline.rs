//! Verdicts and breaker states over time, in fixed memory: a long run gets wider cells.

use resilience::{BreakerState, Engine, Guard, Reason};

use super::replay::Verdict;
use super::server::Answer;

const DEFAULT_TRACKS: usize = 6;
const MAX_CELLS: u64 = 1024;
/// A second, halved six times, so that wider cells are whole seconds.
const FIRST_CELL_NS: u64 = 15_625_000;
pub use resilience::primitives::limits::SECOND_NS;

/// One resource in one stretch of time.
#[derive(Clone, Copy, Default)]
pub struct Cell {
    /// Admitted calls, and then the refusals for each [`Reason`].
    pub calls: [u64; 1 + Reason::ALL.len()],
    /// The last state that its breakers were seen in.
    pub breaker: Option<BreakerState>,
    /// Whether they were seen open, however briefly.
    pub was_open: bool,
    /// Of the calls that came in this time: those that a server answered, and well and in time.
    pub answered: u64,
    pub good: u64,
    /// The sum of those answers' latencies.
    pub latency_seconds: f64,
}

impl Cell {
    pub fn merged(cells: &[Self]) -> Self {
        cells.iter().fold(Self::default(), |early, late| Self {
            calls: std::array::from_fn(|at| early.calls[at] + late.calls[at]),
            breaker: late.breaker.or(early.breaker),
            was_open: early.was_open || late.was_open,
            answered: early.answered + late.answered,
            good: early.good + late.good,
            latency_seconds: early.latency_seconds + late.latency_seconds,
        })
    }
}

pub struct Track {
    pub resource: String,
    pub cells: Vec<Cell>,
    guard: Option<Guard>,
}

impl Track {
    fn new(resource: &str) -> Self {
        let cells = vec![Cell::default(); MAX_CELLS as usize];
        Self { resource: resource.to_owned(), cells, guard: None }
    }

    fn read_breaker(&mut self, at: usize) {
        let cell = &mut self.cells[at];
        cell.breaker = self.guard.as_ref().and_then(|guard| guard.stats().ok()?.breaker);
        cell.was_open |= cell.breaker == Some(BreakerState::Open);
    }
}

pub struct Timeline {
    pub tracks: Vec<Track>,
    pub cell_ns: u64,
    /// Cells up to and including that of the last call.
    pub cells_used: usize,
    /// Whether a resource was left out although the user did not choose.
    pub is_partial: bool,
    is_chosen: bool,
    start_ns: Option<u64>,
}

impl Timeline {
    /// Follows the chosen resources, or else the first few that are called.
    pub fn new(chosen: &[String]) -> Self {
        Self {
            tracks: chosen.iter().map(|resource| Track::new(resource)).collect(),
            cell_ns: FIRST_CELL_NS,
            cells_used: 0,
            is_partial: false,
            is_chosen: !chosen.is_empty(),
            start_ns: None,
        }
    }

    /// The cell of a time, after widening the cells until there is one.
    fn cell_at(&mut self, now_ns: u64) -> usize {
        let elapsed_ns = now_ns - *self.start_ns.get_or_insert(now_ns / SECOND_NS * SECOND_NS);
        while elapsed_ns / self.cell_ns >= MAX_CELLS {
            self.cell_ns *= 2;
            self.cells_used = self.cells_used.div_ceil(2);
            for track in &mut self.tracks {
                track.cells = track.cells.chunks(2).map(Cell::merged).collect();
                track.cells.resize(MAX_CELLS as usize, Cell::default());
            }
        }
        (elapsed_ns / self.cell_ns) as usize
    }

    /// Follows time up to a call's arrival, and returns its resource's track, if that has one.
    pub fn track(&mut self, engine: &Engine, resource: &str, now_ns: u64) -> Option<usize> {
        let at = self.cell_at(now_ns);
        self.cells_used = at + 1;
        let position = self.tracks.iter().position(|track| track.resource == resource);
        let position = match position {
            Some(position) => position,
            None if self.is_chosen || self.tracks.len() == DEFAULT_TRACKS => {
                self.is_partial = !self.is_chosen;
                return None;
            }
            None => {
                self.tracks.push(Track::new(resource));
                self.tracks.len() - 1
            }
        };
        let track = &mut self.tracks[position];
        if track.guard.is_none() {
            track.guard = engine.guard(resource).ok();
            track.read_breaker(at);
        }
        Some(position)
    }

    pub fn count(&mut self, track: usize, arrival_ns: u64, verdict: Verdict) {
        let at = self.cell_at(arrival_ns);
        let kind = verdict.map_or_else(|reason| 1 + reason as usize, |_| 0);
        self.tracks[track].cells[at].calls[kind] += 1;
    }

    pub fn count_answer(&mut self, track: usize, arrival_ns: u64, answer: Answer) {
        let at = self.cell_at(arrival_ns);
        let cell = &mut self.tracks[track].cells[at];
        cell.answered += 1;
        cell.good += u64::from(answer.is_good);
        cell.latency_seconds += answer.latency_ns as f64 / SECOND_NS as f64;
    }

    /// Reads every track, because resources can share a breaker.
    pub fn read_breakers(&mut self, now_ns: u64) {
        let at = self.cell_at(now_ns);
        self.tracks.iter_mut().for_each(|track| track.read_breaker(at));
    }
}
