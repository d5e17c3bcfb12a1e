//! How busy one Redis is kept by a fleet of real agents.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use resilience::{Call, Guard, Options, RuleSet};

use crate::Fallible;

pub const HOSTS: usize = 50;
pub const LIMITS: usize = 100;
pub const SATURATED: usize = 5;
pub const KEYS: usize = 10_000;
pub const RATE_PER_SECOND: usize = 1000;
const WARMING: Duration = Duration::from_secs(8);
const MEASURED: Duration = Duration::from_secs(20);

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Calls at an even rate, each to a host that is picked at random.
struct Traffic {
    per_second: usize,
    /// The limits that get them in turn. The one after the last plain limit is keyed.
    limits: std::ops::Range<usize>,
    offered: usize,
    admitted: usize,
}

impl Traffic {
    const fn new(per_second: usize, limits: std::ops::Range<usize>) -> Self {
        Self { per_second, limits, offered: 0, admitted: 0 }
    }

    fn catch_up(&mut self, guards: &[Vec<Guard>], elapsed: Duration) {
        while (self.offered as f64) < elapsed.as_secs_f64() * self.per_second as f64 {
            // The high bits of a multiple of the golden ratio, mixed once more.
            let bits = (self.offered as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let host =
                ((bits ^ bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as usize % HOSTS;
            let guard = &guards[host][self.limits.start + self.offered % self.limits.len()];
            let call = Call::new().key(self.offered % KEYS);
            self.admitted += usize::from(guard.allow_with(&call).is_ok());
            self.offered += 1;
        }
    }
}

fn server_figure(port: &str, name: &str) -> Fallible<f64> {
    let info =
        String::from_utf8(Command::new("redis-cli").args(["-p", port, "INFO"]).output()?.stdout)?;
    let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Ok(value.ok_or(format!("Redis gives no {name}"))?.trim().parse()?)
}

fn server_cpu_seconds(port: &str) -> Fallible<f64> {
    Ok(server_figure(port, "used_cpu_sys")? + server_figure(port, "used_cpu_user")?)
}

fn rules() -> Fallible<RuleSet> {
    let limit =
        |at, settings| format!("[[limit]]\nresource = 'r{at}'\ncluster = true\n{settings}\n");
    let plain = (0..LIMITS).map(|at| limit(at, format!("rate = '{RATE_PER_SECOND}/s'")));
    let keyed = limit(LIMITS, "rate = '120/min'\nper = 'key'".into());
    Ok(RuleSet::from_text(&plain.chain([keyed]).collect::<String>())?)
}

pub struct Shares {
    /// Of Redis's time.
    pub busy: f64,
    /// Of the saturated limits' rate.
    pub admitted: f64,
}

/// `command` is the `resilience` program.
pub fn run(command: &Path) -> Fallible<Shares> {
    let folder = tempfile::tempdir()?;
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let mut server = Command::new("redis-server");
    server.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).stdout(Stdio::null());
    let (mut running, mut guards) = (vec![Running(server.spawn()?)], Vec::new());
    for host in 0..HOSTS {
        let segment = folder.path().join(host.to_string());
        let engine = Options::new().shared(&segment).rules(rules()?).open()?;
        let own = (0..=LIMITS).map(|at| engine.guard(&format!("r{at}")));
        guards.push(own.collect::<Result<Vec<_>, _>>()?);
        // Redis would have a machine of its own, and must not wait behind fifty hosts' agents.
        let mut agent = Command::new("nice");
        agent.args(["-n", "15"]).arg(command);
        agent.args(["agent", "--listen", "0", "--redis", &format!("redis://127.0.0.1:{port}")]);
        running.push(Running(agent.arg("--shared").arg(segment).stderr(Stdio::null()).spawn()?));
    }

    // Twice the rate, a tenth of it, and a call a second for each key.
    let mut traffic = [
        Traffic::new(SATURATED * RATE_PER_SECOND * 2, 0..SATURATED),
        Traffic::new((LIMITS - SATURATED) * RATE_PER_SECOND / 10, SATURATED..LIMITS),
        Traffic::new(KEYS, LIMITS..LIMITS + 1),
    ];
    let start = Instant::now();
    let mut run_until = |end: Duration| -> Fallible<_> {
        while start.elapsed() < end {
            traffic.iter_mut().for_each(|traffic| traffic.catch_up(&guards, start.elapsed()));
            std::thread::sleep(Duration::from_millis(2));
        }
        let counts = traffic.each_ref().map(|it| [it.offered as f64, it.admitted as f64]);
        Ok((start.elapsed().as_secs_f64(), server_cpu_seconds(&port)?, counts))
    };
    let ((from, cpu_before, before), (to, cpu, after)) =
        (run_until(WARMING)?, run_until(WARMING + MEASURED)?);
    let [saturated, quiet, keyed] =
        [0, 1, 2].map(|at| [0, 1].map(|it| after[at][it] - before[at][it]));
    let of_rate = saturated[1] / (to - from) / (SATURATED * RATE_PER_SECOND) as f64;
    println!(
        "saturated limits admitted {:.1}% of their rate, the others {:.2}% of their calls, and keys \
         {:.2}%; Redis holds {:.1} MB",
        100.0 * of_rate,
        100.0 * quiet[1] / quiet[0],
        100.0 * keyed[1] / keyed[0],
        server_figure(&port, "used_memory")? / 1e6,
    );
    // Agents that get no CPU ask less of Redis, which would pass for a good result.
    if !(0.75..=1.01).contains(&of_rate) {
        return Err("the fleet did not keep its pace; run this on an idle machine".into());
    }
    Ok(Shares { busy: (cpu - cpu_before) / (to - from), admitted: of_rate })
}
