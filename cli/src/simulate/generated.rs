//! Loads that need no file. Calls are evenly spaced, so every run is the same.

use std::time::Duration;

use anyhow::ensure;
use resilience::rules::{Rate, parse_duration};
use resilience::{Call, Direction, Key, Priority, RuleSet};

use super::replay::Arrival;
use crate::rule_files::named_resources;

const MAX_CALLS: u128 = 1_000_000_000;
const BURSTS: u128 = 5;
/// The share of the time that bursts take, and of the rate that is left between them: one in this.
const BURST_DIVISOR: u128 = 5;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Shape {
    /// The full rate throughout
    Steady,
    /// From nothing up to the full rate
    Ramp,
    /// Five bursts at the full rate, and a fifth of it between them
    Burst,
    /// The full rate, and every call in the middle third fails
    Outage,
    /// The full rate in the middle third, and a fifth of it before and after
    Surge,
}

#[derive(clap::Args)]
pub struct Load {
    /// Generate calls in this shape
    #[arg(long, value_name = "SHAPE", ignore_case = true)]
    load: Option<Shape>,
    /// A resource to call; may be repeated [default: each one that the rules name]
    #[arg(long, value_name = "NAME")]
    resource: Vec<String>,
    /// The full rate, for each resource
    #[arg(long, default_value = "100/s")]
    rate: Rate,
    /// How long calls keep coming
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    duration: Duration,
    /// How long each call takes
    #[arg(long, value_name = "DURATION", default_value = "10ms", value_parser = parse_duration)]
    call_time: Duration,
    /// How long a call takes to fail in an outage [default: the call time]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    outage_call_time: Option<Duration>,
    /// Give the calls the keys 0, 1, 2 and so on in turn, this many in all
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    keys: u64,
    /// Give the calls these priorities in turn, as in high,low,low
    #[arg(long, value_name = "LEVELS", value_delimiter = ',', default_value = "normal")]
    #[arg(value_parser = super::calls::priority)]
    priorities: Vec<Priority>,
    /// The calls' origin
    #[arg(long, value_name = "NAME")]
    origin: Option<String>,
    /// The calls' entrance
    #[arg(long, value_name = "NAME")]
    entrance: Option<String>,
    /// Mark the calls inbound, so that system rules apply
    #[arg(long)]
    inbound: bool,
}

impl Load {
    /// When calls arrive, in nanoseconds.
    fn times_ns(&self) -> impl Iterator<Item = u128> {
        let (end_ns, period_ns) = (self.duration.as_nanos(), self.rate.period.as_nanos());
        let steady = (0..).map_while(move |call: u128| {
            Some((call, (call * period_ns).checked_div(self.rate.count.into())?))
        });
        let shaped = steady.filter_map(move |(call, time_ns)| match self.load {
            // Under a rate that grows evenly, the calls so far grow with the square of the time.
            Some(Shape::Ramp) => Some((2 * time_ns * end_ns).isqrt()),
            Some(Shape::Burst) => {
                let slice = time_ns * BURSTS * BURST_DIVISOR / end_ns.max(1) % BURST_DIVISOR;
                (slice == BURST_DIVISOR / 2 || call % BURST_DIVISOR == 0).then_some(time_ns)
            }
            Some(Shape::Surge) => {
                let third = time_ns * 3 / end_ns.max(1);
                (third == 1 || call % BURST_DIVISOR == 0).then_some(time_ns)
            }
            _ => Some(time_ns),
        });
        shaped.take_while(move |time_ns| *time_ns < end_ns)
    }

    /// Hands each call to `play`, in order.
    pub fn generate(
        &self,
        rules: &RuleSet,
        play: &mut impl FnMut(&Arrival<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let resources = match self.resource.as_slice() {
            [] => named_resources(rules),
            names => names.iter().map(String::as_str).collect(),
        };
        ensure!(!resources.is_empty(), "the rules name no resource; name one with --resource");
        let end_ns = self.duration.as_nanos();
        let each = end_ns * u128::from(self.rate.count) / self.rate.period.as_nanos();
        ensure!(
            each.saturating_mul(resources.len() as u128) <= MAX_CALLS,
            "a generated load can have {MAX_CALLS} calls; lower --rate or --duration"
        );
        let call = Call::new()
            .direction(Direction::inbound_if(self.inbound))
            .origin(self.origin.as_deref().unwrap_or_default())
            .entrance(self.entrance.as_deref().unwrap_or_default());
        let levels = self.priorities.iter().cycle();
        for ((number, time_ns), priority) in (0_u64..).zip(self.times_ns()).zip(levels) {
            let fails = self.load == Some(Shape::Outage) && time_ns * 3 / end_ns == 1;
            let duration = self.outage_call_time.filter(|_| fails).unwrap_or(self.call_time);
            let key = number.checked_rem(self.keys).map_or(Key::Absent, Key::Unsigned);
            for resource in &resources {
                play(&Arrival {
                    time_ns: time_ns as u64,
                    resource,
                    call: call.key(key).priority(*priority),
                    duration_ns: duration.as_nanos() as u64,
                    fails,
                })?;
            }
        }
        Ok(())
    }
}
