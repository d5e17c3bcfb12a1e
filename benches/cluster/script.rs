//! The server's own time for one run of the lease script, with every host short of tokens.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use resilience::primitives::REPORT_INTERVAL_NS;

use crate::{Fallible, median};

const SCRIPT: &str = include_str!("../../cli/src/fleet/lease.lua");
/// Two seconds: the first fills the window, and the second is measured.
const ROUNDS: u64 = 40;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn client(socket: &Path) -> Command {
    let mut command = Command::new("redis-cli");
    command.arg("-s").arg(socket);
    command
}

fn ask(socket: &Path, words: &[&str]) -> Fallible<String> {
    Ok(String::from_utf8(client(socket).args(words).output()?.stdout)?.trim().to_owned())
}

pub fn run_ns(hosts: u64) -> Fallible<f64> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("socket");
    let mut server = Command::new("redis-server");
    server.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket).stdout(Stdio::null());
    let mut server = Running(server.spawn()?);
    while ask(&socket, &["PING"])? != "PONG" {
        server.0.try_wait()?.map_or(Ok(()), |status| Err(format!("redis-server: {status}")))?;
    }
    let hash = ask(&socket, &["SCRIPT", "LOAD", SCRIPT])?;
    let mut session = client(&socket);
    let mut session =
        Running(session.arg("--csv").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let mut input = session.0.stdin.take().ok_or("no input")?;
    let mut answers = BufReader::new(session.0.stdout.take().ok_or("no output")?).lines();

    let (start, mut admitted, mut times) = (Instant::now(), vec![0; hosts as usize], Vec::new());
    let want = 10_000 / 20 / hosts + 1;
    for round in 0..ROUNDS {
        ask(&socket, &["CONFIG", "RESETSTAT"])?;
        for (host, admitted) in (0..).zip(&mut admitted) {
            let due = Duration::from_nanos(REPORT_INTERVAL_NS * (round * hosts + host) / hosts);
            std::thread::sleep(due.saturating_sub(start.elapsed()));
            let limit = format!("EVALSHA {hash} 1 key {host:016x} window 10000 1000 0");
            writeln!(input, "{limit} {round} 0 {admitted} 0 {want} 1 1 0")?;
            let answer = answers.next().ok_or("no answer")??;
            let allowed = answer.split(',').next().and_then(|first| first.parse::<u64>().ok());
            *admitted += allowed.ok_or(answer)?;
        }
        let stats = ask(&socket, &["INFO", "commandstats"])?;
        let line = stats.lines().find(|line| line.starts_with("cmdstat_evalsha"));
        let field = line.and_then(|line| {
            line.split(',').find_map(|field| field.strip_prefix("usec_per_call="))
        });
        times.push(field.ok_or("no time for EVALSHA")?.parse::<f64>()? * 1e3);
    }
    Ok(median(times.split_off(ROUNDS as usize / 2)))
}
