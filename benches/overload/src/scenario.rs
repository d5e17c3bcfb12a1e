//! What happens to a server, and the calls that it is sent.

use crate::random::Random;

/// A stretch of time in which nothing changes.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    /// Its length.
    pub seconds: f64,
    /// Poisson arrivals a second.
    pub rate: f64,
    /// Calls that the server works on at once.
    pub workers: usize,
    /// What service times are multiplied by.
    pub slowdown: f64,
}

/// A server and its traffic.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// It also seeds the calls.
    pub name: String,
    /// In order of time.
    pub phases: Vec<Phase>,
    /// How many of the first phases are not scored.
    pub unscored: usize,
    /// A call that takes longer is of no use to its caller.
    pub deadline_ms: f64,
    /// The share and the mean service time in milliseconds of each kind of call.
    pub kinds: Vec<(f64, f64)>,
    /// The spread of each kind's lognormal service times.
    pub sigma: f64,
    /// How much longer work takes for each whole pool of calls that is waiting.
    pub thrash: f64,
    /// The share of each priority, the highest first.
    pub priorities: Vec<f64>,
    /// How often the guard's process stops, as for garbage collection, and for how many milliseconds.
    pub pauses_ms: Option<(u64, u64)>,
}

/// One call.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// When it comes.
    pub at_ns: u64,
    /// Its service time on a healthy server.
    pub demand_ns: u64,
    /// Its position in [`Scenario::priorities`].
    pub priority: usize,
}

fn phase(seconds: u32, rate: u32, workers: usize) -> Phase {
    Phase { seconds: seconds.into(), rate: rate.into(), workers, slowdown: 1.0 }
}

impl Scenario {
    fn new(name: &str, mean_ms: f64, deadline_ms: f64, phases: &[Phase]) -> Self {
        Self {
            name: name.to_owned(),
            phases: phases.to_vec(),
            unscored: 1,
            deadline_ms,
            kinds: vec![(1.0, mean_ms)],
            sigma: 0.5,
            thrash: 0.0,
            pauses_ms: None,
            priorities: vec![1.0],
        }
    }

    /// The eleven scenarios of the manual's table.
    pub fn named() -> Vec<Self> {
        let (warm, calm, double) = (phase(60, 224, 32), phase(30, 224, 32), phase(60, 640, 32));
        let doubled = |name| Self::new(name, 100.0, 1000.0, &[warm, double, calm]);
        let halved = [phase(60, 448, 64), phase(60, 448, 32), phase(30, 448, 64)];
        let slower = [phase(60, 400, 128), Phase { slowdown: 3.0, ..phase(90, 400, 128) }];
        let sparse = [phase(120, 5, 4), phase(300, 5, 4), phase(300, 20, 4), phase(120, 5, 4)];
        vec![
            Self::new("steady", 100.0, 1000.0, &[warm, phase(120, 224, 32)]),
            doubled("double"),
            Self::new("tenfold", 100.0, 500.0, &[warm, phase(20, 3200, 32), calm]),
            Self::new("halved", 100.0, 1000.0, &halved),
            Self::new("slower", 50.0, 1000.0, &slower),
            Self {
                kinds: vec![(0.9, 10.0), (0.1, 910.0)],
                ..Self::new("mixed", 100.0, 3000.0, &[warm, calm, double, calm])
            },
            Self::new("long", 200.0, 1000.0, &[phase(60, 84, 24), phase(600, 180, 24)]),
            Self { unscored: 0, ..Self::new("cold", 100.0, 1000.0, &[phase(60, 1440, 48)]) },
            Self::new("sparse", 400.0, 3000.0, &sparse),
            Self { priorities: vec![0.15, 0.25, 0.6], ..doubled("classes") },
            Self { thrash: 0.5, ..doubled("thrash") },
        ]
    }

    /// Troubles of other shapes than those of the named and the random scenarios.
    pub fn unusual() -> Vec<Self> {
        let slowed = |slowdown, phase| Phase { slowdown, ..phase };
        let lasting = |seconds, phase| Phase { seconds, ..phase };
        let (warm, calm) = (phase(60, 224, 32), phase(30, 224, 32));
        let repeated = |phases: &[Phase], times| [&[warm], &phases.repeat(times)[..]].concat();
        let ramp: Vec<_> = (0..60).map(|step| phase(4, 160 + 6 * step, 32)).collect();
        let spikes = repeated(&[phase(2, 1280, 32), phase(8, 160, 32)], 12);
        let fan_out = [lasting(0.02, phase(1, 5000, 400)), lasting(0.98, phase(1, 20, 400))];
        let bursts = [phase(5, 200, 400), lasting(0.1, phase(1, 700, 400))];
        let wander = [1.0, 1.6, 0.8, 2.5, 1.2, 3.0].map(|by| slowed(by, phase(10, 100, 200)));
        let faster = [slowed(3.0, phase(60, 80, 32)), phase(90, 640, 32), calm];
        let crawl = [phase(30, 200, 500), slowed(20.0, phase(120, 200, 500))];
        let surge = [phase(30, 100, 300), phase(60, 2000, 300)];
        let quick = [phase(5, 2000, 8), phase(10, 12_000, 8), phase(5, 2000, 8)];
        let lone = [phase(60, 10, 1), phase(200, 60, 1), phase(60, 10, 1)];
        vec![
            Self::new("ramp", 100.0, 1000.0, &ramp),
            Self::new("spikes", 100.0, 1000.0, &spikes),
            Self::new("fan-out", 100.0, 1000.0, &fan_out.repeat(120)),
            Self::new("bursts", 100.0, 1000.0, &bursts.repeat(20)),
            Self::new("wander", 30.0, 1000.0, &wander.repeat(3)),
            Self::new("faster", 100.0, 3000.0, &faster),
            Self::new("crawl", 20.0, 5000.0, &crawl),
            Self::new("surge", 100.0, 1000.0, &surge),
            Self::new("quick", 2.0, 50.0, &quick),
            Self::new("one worker", 50.0, 1000.0, &lone),
            Self { unscored: 0, ..Self::new("cold, small", 50.0, 1000.0, &[phase(90, 480, 8)]) },
        ]
    }

    /// A server of random size and speed: calm, then two random troubles, then calm.
    pub fn drawn(number: u64) -> Self {
        let random = &mut Random::new("drawn", number);
        let workers = random.spread(6.0, 150.0).round();
        let capacity = random.pick(&[60.0, 120.0, 250.0]);
        let mean_ms = workers * 1000.0 / capacity;
        let mixes: [&[(f64, f64)]; 4] =
            [&[(1.0, 1.0)], &[(1.0, 1.0)], &[(0.8, 0.25), (0.2, 4.0)], &[(0.5, 0.4), (0.5, 1.6)]];
        let kinds: Vec<_> =
            random.pick(&mixes).iter().map(|(share, times)| (*share, times * mean_ms)).collect();
        let seconds = 2.0 * (mean_ms * 0.06).round().max(30.0);
        let at_load = |load: f64| Phase {
            seconds,
            rate: (capacity * load).round(),
            workers: workers as usize,
            slowdown: 1.0,
        };
        let trouble = |random: &mut Random| match random.pick(&[0, 0, 1, 2, 3]) {
            0 => at_load(random.between(1.2, 4.0)),
            1 => {
                let left = (workers * random.between(0.25, 0.6)).round().max(2.0);
                Phase { workers: left as usize, ..at_load(0.7) }
            }
            2 => Phase {
                slowdown: random.pick(&[1.5, 2.0, 3.0]),
                ..at_load(random.between(0.2, 0.7))
            },
            _ => at_load(random.between(0.9, 1.1)),
        };
        let phases = vec![
            at_load(random.between(0.3, 0.75)),
            trouble(random),
            trouble(random),
            Phase { seconds: seconds / 2.0, ..at_load(random.between(0.3, 0.75)) },
        ];
        Self {
            name: format!("random {number}"),
            phases,
            unscored: random.pick(&[0, 1, 1]),
            deadline_ms: (kinds[kinds.len() - 1].1 * random.between(6.0, 12.0)).round(),
            kinds,
            sigma: random.pick(&[0.2, 0.5, 0.8, 1.0]),
            thrash: random.pick(&[0.0, 0.0, 0.0, 0.1, 0.3]),
            pauses_ms: None,
            priorities: vec![1.0],
        }
    }

    /// A server with room for every call, whose calls are slow from the start or suddenly become so.
    pub fn roomy() -> Vec<Self> {
        let from_the_start = |name, mean_ms, sigma, seconds, rate| Self {
            unscored: 0,
            sigma,
            ..Self::new(name, mean_ms, 100.0 * mean_ms, &[phase(seconds, rate, 5000)])
        };
        let step = [phase(30, 100, 5000), Phase { slowdown: 20.0, ..phase(60, 100, 5000) }];
        let streaming = [phase(300, 400, 5000), Phase { slowdown: 3.0, ..phase(60, 400, 5000) }];
        vec![
            from_the_start("start, 1 s calls", 1000.0, 0.5, 60, 100),
            from_the_start("start, 30 s calls", 30_000.0, 0.5, 600, 10),
            from_the_start("start, uneven calls", 20_000.0, 1.0, 600, 20),
            from_the_start("start, long polls", 30_000.0, 0.01, 600, 20),
            Self::new("50 ms to 1 s", 50.0, 60_000.0, &step),
            Self {
                kinds: vec![(0.9998, 50.0), (0.0002, 300_000.0)],
                ..Self::new("slower, with streams", 50.0, 1e7, &streaming)
            },
        ]
    }

    /// A server at a quarter of its capacity or less, behind a process that keeps pausing.
    pub fn pausing() -> Vec<Self> {
        let pausing = |mean_ms: u32, rate, workers, (every_ms, pause_ms)| {
            let name = format!("{rate}/s of {mean_ms} ms, {pause_ms} ms pause in {every_ms}");
            let seconds = [2 + mean_ms / 200 * 10, 20_000 / rate + 6];
            let phases = seconds.map(|seconds| phase(seconds, rate, workers));
            let pauses_ms = Some((every_ms, pause_ms));
            Self { pauses_ms, ..Self::new(&name, mean_ms.into(), 5000.0, &phases) }
        };
        vec![
            pausing(1, 2000, 8, (1000, 20)),
            pausing(1, 2000, 8, (2000, 200)),
            pausing(2, 4000, 200, (100, 30)),
            pausing(10, 1000, 64, (1000, 100)),
            pausing(10, 200, 8, (5000, 500)),
            pausing(100, 500, 200, (3000, 50)),
            pausing(100, 500, 200, (5000, 300)),
            pausing(20, 50, 8, (10_000, 1000)),
            // Pauses that are shorter than a call, of calls that are alike.
            Self { sigma: 0.02, ..pausing(400, 200, 400, (5400, 200)) },
            Self { sigma: 0.02, ..pausing(300, 100, 200, (5000, 250)) },
            Self { sigma: 0.02, ..pausing(400, 2000, 4000, (3100, 150)) },
        ]
    }

    /// When the guard's process sees what happens at `at_ns`. It takes a millisecond to catch up.
    pub fn seen_ns(&self, at_ns: u64) -> u64 {
        let Some((every_ms, pause_ms)) = self.pauses_ms else { return at_ns };
        let (every_ns, behind_ns) = (every_ms * 1_000_000, (pause_ms + 1) * 1_000_000);
        let left_ns = every_ns - at_ns % every_ns;
        if left_ns < behind_ns { at_ns + left_ns - left_ns / (pause_ms + 1) } else { at_ns }
    }

    /// Like [`drawn`](Self::drawn), with every range far wider, and troubles that last less long.
    pub fn drawn_widely(number: u64) -> Self {
        let random = &mut Random::new("widely", number);
        let workers = random.spread(2.0, 600.0).round();
        let mean_ms = random.spread(2.0, 10_000.0);
        let capacity = workers * 1000.0 / mean_ms;
        let mixes: [&[(f64, f64)]; 4] =
            [&[(1.0, 1.0)], &[(1.0, 1.0)], &[(0.95, 0.5), (0.05, 10.5)], &[(0.7, 0.1), (0.3, 3.1)]];
        let kinds: Vec<_> =
            random.pick(&mixes).iter().map(|(share, times)| (*share, times * mean_ms)).collect();
        let seconds = (random.between(100.0, 200.0) * mean_ms / 1000.0).max(3000.0 / capacity);
        let at_load = |load: f64| Phase {
            seconds,
            rate: capacity * load,
            workers: workers as usize,
            slowdown: 1.0,
        };
        let calm = random.between(0.1, 0.8);
        let trouble = |random: &mut Random| match random.pick(&[0, 1, 2, 3, 4]) {
            0 => at_load(random.spread(1.1, 10.0)),
            1 => {
                let left = (workers * random.between(0.15, 0.7)).ceil();
                Phase { workers: left as usize, ..at_load(calm) }
            }
            2 => Phase { slowdown: random.spread(1.5, 12.0), ..at_load(calm) },
            3 => Phase { slowdown: 0.4, ..at_load(random.between(1.0, 5.0)) },
            _ => Phase { workers: 2 * workers as usize, ..at_load(random.between(1.5, 4.0)) },
        };
        Self {
            name: format!("wide {number}"),
            phases: vec![at_load(calm), trouble(random), trouble(random), at_load(calm)]
                .split_off(random.pick(&[0, 0, 0, 1])),
            unscored: 0,
            deadline_ms: kinds[kinds.len() - 1].1 * random.between(10.0, 40.0),
            kinds,
            sigma: random.pick(&[0.05, 0.3, 0.6, 1.2]),
            thrash: random.pick(&[0.0, 0.0, 0.0, 0.1, 0.5]),
            pauses_ms: None,
            priorities: vec![1.0],
        }
    }

    /// Each phase with its start and end, in nanoseconds.
    pub fn spans(&self) -> impl Iterator<Item = (Phase, u64, u64)> {
        self.phases.iter().scan(0, |end_ns, phase| {
            let start_ns = *end_ns;
            *end_ns += (phase.seconds * 1e9) as u64;
            Some((*phase, start_ns, *end_ns))
        })
    }

    /// Calls a second that the server can finish in a phase.
    pub fn capacity(&self, phase: Phase) -> f64 {
        let mean_ms: f64 = self.kinds.iter().map(|(share, mean_ms)| share * mean_ms).sum();
        phase.workers as f64 * 1000.0 / (mean_ms * phase.slowdown)
    }

    /// The calls, in order of time. Every limiter is given the same ones.
    pub fn arrivals(&self, seed: u64) -> Vec<Arrival> {
        let (mut random, mut arrivals) = (Random::new(&self.name, seed), Vec::new());
        for (phase, mut at_ns, end_ns) in self.spans() {
            loop {
                at_ns += 1 + (random.exponential() * 1e9 / phase.rate) as u64;
                if at_ns >= end_ns {
                    break;
                }
                let (_, mean_ms) =
                    self.kinds[random.weighted(self.kinds.iter().map(|kind| kind.0))];
                let demand_ns = 1 + (mean_ms * 1e6 * random.lognormal(self.sigma)) as u64;
                let priority = random.weighted(self.priorities.iter().copied());
                arrivals.push(Arrival { at_ns: self.seen_ns(at_ns), demand_ns, priority });
            }
        }
        arrivals
    }
}
