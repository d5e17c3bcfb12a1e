//! The agent as a process, on every system. Its work is tested in `tests/agent`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Child;

use resilience::{Capacities, Options};

use crate::support::*;

struct Agent(Child);

impl Drop for Agent {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

/// The page of the agent that has most recently begun to serve.
fn metrics(folder: &Folder) -> Result<String, String> {
    let log = fs::read_to_string(folder.path("log")).unwrap();
    let address = log.rsplit_once("serving http://").and_then(|(_, rest)| rest.split_once('/'));
    let fetch = |address| {
        let (mut stream, mut page) = (TcpStream::connect(address)?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut page).map(|_| page)
    };
    fetch(address.ok_or(&log)?.0).map_err(|error| format!("{error}\n{log}"))
}

#[test]
fn the_agent_moves_to_a_new_segment_and_leaves_nothing_behind_when_it_is_killed() {
    let folder = Folder::new();
    let wait_to_show = |resource: &str| {
        wait_for(|| {
            metrics(&folder).and_then(|page| page.contains(resource).then_some(()).ok_or(page))
        });
    };
    let old = folder.serve("[]");
    let mut command = folder.command("agent --shared ./segment --listen 0");
    let agent = Agent(command.stderr(File::create(folder.path("log")).unwrap()).spawn().unwrap());
    assert!(old.guard("before").unwrap().allow());
    wait_to_show("\"before\"");

    let larger = Capacities { keys: 2 * old.capacities().keys, ..Capacities::default() };
    let new = Options::new().shared(folder.path("segment")).capacities(larger).open().unwrap();
    assert!(new.guard("after").unwrap().allow());
    wait_to_show("\"after\"");
    assert_eq!(new.stats().unwrap().processes, 2);

    drop(agent);
    wait_for(|| match new.stats().unwrap().processes {
        1 => Ok(()),
        count => Err(format!("{count} are attached")),
    });
}
