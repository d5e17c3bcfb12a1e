//! A Redis server that lasts as long as a test.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Running, eventually};

pub struct Redis {
    pub process: Running,
    pub port: u16,
    pub bus_port: u16,
    options: String,
    folder: TempDir,
}

fn free_ports() -> [u16; 2] {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.each_ref().map(|listener| listener.local_addr().unwrap().port())
}

/// `None` if something else has taken one of its ports.
fn launch(folder: &TempDir, options: &str) -> Option<Running> {
    let (config, log) = (folder.path().join("redis.conf"), folder.path().join("log"));
    fs::write(&config, format!("bind 127.0.0.1\nsave ''\nunixsocket admin\n{options}\n")).unwrap();
    let mut command = Command::new("redis-server");
    command.arg(config).current_dir(folder).stdout(File::create(&log).unwrap());
    let mut process = Running(command.spawn().expect("redis-server: run `make cluster-tools`"));
    let read_log = || fs::read_to_string(&log).unwrap().to_lowercase();
    let is_ready = || read_log().contains("ready to accept connections");
    eventually("Redis starts or exits", || is_ready() || process.0.try_wait().unwrap().is_some());
    assert!(is_ready() || read_log().contains("already in use"), "{}", read_log());
    is_ready().then_some(process)
}

impl Redis {
    pub fn start() -> Self {
        Self::with("port $PORT")
    }

    /// `$PORT` and `$BUS` in the lines of `options` stand for free ports.
    pub fn with(options: &str) -> Self {
        loop {
            let (folder, [port, bus_port]) = (TempDir::new().unwrap(), free_ports());
            let options =
                options.replace("$PORT", &port.to_string()).replace("$BUS", &bus_port.to_string());
            if let Some(process) = launch(&folder, &options) {
                return Self { process, port, bus_port, options, folder };
            }
        }
    }

    /// Starts a killed server again on the same port, with no data but that of a `SAVE`.
    pub fn restart(&mut self) {
        eventually("the port is free", || {
            launch(&self.folder, &self.options).map(|process| self.process = process).is_some()
        });
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn run<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let socket = format!("unix://{}", self.folder.path().join("admin").display());
        let mut connection = redis::Client::open(socket).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }
}
