//! Seeded traffic, and an engine with one rule.

use resilience_core::engine::{
    Action, Alone, Bump, Capacities, Engine, Growth, ResourceId, Role, StepSpec,
};
use resilience_core::{Pair, Rate, Word};

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MS;
pub const DAY: u64 = 86_400 * SECOND;
pub const YEAR: u64 = 365 * DAY;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub fn up_to(&mut self, max: u64) -> u64 {
        self.bits() % (max + 1)
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.bits().is_multiple_of(odds)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.bits() as usize % choices.len()]
    }

    /// From 1 to `max`, with every order of magnitude as likely.
    pub fn magnitude(&mut self, max: u64) -> u64 {
        let bound = max >> self.up_to(max.ilog2().into());
        1 + self.up_to(bound - 1)
    }

    pub fn exponential(&mut self, mean: u64) -> u64 {
        (-((self.bits() >> 11 | 1) as f64 / (1_u64 << 53) as f64).ln() * mean as f64) as u64
    }

    /// From 1 a day to 10^9 a second. Most intervals are not whole nanoseconds.
    pub fn rate(&mut self) -> Rate {
        match self.up_to(9) {
            0 => self.pick(&[Rate::new(1, DAY), Rate::per_second(SECOND)]),
            1 => Rate::per_second(self.pick(&[3, 1500, 300_000_000, 670_000_000, 999_999_999])),
            _ => {
                let period = self.pick(&[MS, 7 * MS + 1, SECOND, 3 * SECOND, 60 * SECOND, DAY]);
                Rate::new(self.magnitude(period), period)
            }
        }
    }
}

pub fn interval_ns(rate: Rate) -> u64 {
    rate.period_ns.div_ceil(rate.count)
}

/// Stamps in bursts and steps of about `step_ns`, with years of idle time among them.
pub struct Stamps {
    pub latest: u64,
    step_ns: u64,
    pub in_order: bool,
}

impl Stamps {
    pub fn new(random: &mut Random, step_ns: u64) -> Self {
        let latest = random.pick(&[0, SECOND, 56 * YEAR]);
        Self { latest, step_ns, in_order: random.one_in(2) }
    }

    pub fn draw(&mut self, random: &mut Random) -> u64 {
        self.latest += match random.up_to(199) {
            0 if self.latest < 70 * YEAR => random.up_to(5 * YEAR),
            1..5 => random.up_to(40 * self.step_ns),
            5..80 => 0,
            80..110 => self.step_ns,
            _ => random.up_to(2 * self.step_ns),
        };
        let is_stale = !self.in_order && random.one_in(5);
        self.latest.saturating_sub(if is_stale { random.magnitude(30 * self.step_ns) } else { 0 })
    }
}

/// Times that no clock gives, and ordinary ones after them.
pub const EXTREME_TIMES: [u64; 8] =
    [0, 1, 3_000_000_000 * SECOND, 1 << 62, 1 << 63, u64::MAX - 1, u64::MAX, 0];

pub fn pairs(count: usize) -> Vec<Pair> {
    (0..count).map(|_| Pair::default()).collect()
}

pub const RESOURCE: ResourceId = ResourceId::new(0, 0);
const GROWTH: Growth =
    Growth { permit_step: 1024, first_key_entries: 0, keyed_rules: 0, stripes: 0 };
const SIZES: Capacities = Capacities { growth: Some(GROWTH), ..Capacities::small(1, 32_000, 1024) };

pub fn engine_memory() -> Vec<Word> {
    (0..SIZES.words()).map(|_| Word::new(0)).collect()
}

pub fn engine_with<'a>(memory: &'a [Word], action: Action, role: Role) -> Engine<'a> {
    engine_of(memory, StepSpec { role, ..StepSpec::new(1, action) })
}

pub fn engine_of<'a>(memory: &'a [Word], spec: StepSpec) -> Engine<'a> {
    let engine = Engine::new(memory, SIZES, 0).unwrap();
    assert!(engine.prepare(&Alone) && engine.open_place(RESOURCE.index, &Alone));
    let mut writer = engine.writer(Bump::new(SIZES), 0, &Alone);
    let step = writer.step(&spec, None).unwrap();
    engine.install(RESOURCE, writer.plan(RESOURCE, &[step]).unwrap());
    engine
}
