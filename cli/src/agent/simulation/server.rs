//! A Redis whose scripts take the time from their last argument.

use std::collections::HashMap;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use redis::{Connection, Value};
use tempfile::TempDir;

#[derive(Default)]
pub struct Saved(Vec<(String, Vec<u8>)>);

pub struct TimedRedis {
    process: Child,
    pub connection: Connection,
    hashes: HashMap<*const u8, String>,
    _folder: TempDir,
}

impl TimedRedis {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("socket");
        let mut command = Command::new("redis-server");
        command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket);
        let process =
            command.stdout(Stdio::null()).spawn().expect("redis-server: run `make cluster-tools`");
        let client = redis::Client::open(format!("unix://{}", socket.display())).unwrap();
        let deadline = Instant::now() + Duration::from_secs(30);
        let connection = loop {
            match client.get_connection() {
                Ok(connection) => break connection,
                Err(error) => assert!(Instant::now() < deadline, "{error}"),
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self { process, connection, hashes: HashMap::new(), _folder: folder }
    }

    pub fn run(
        &mut self,
        source: &'static str,
        key: &str,
        arguments: impl redis::ToRedisArgs,
        now_ns: u64,
    ) -> Value {
        let hash = self.hashes.entry(source.as_ptr()).or_insert_with(|| {
            let timed = source.replace("redis.call('TIME')", "{ 0, table.remove(ARGV) }");
            assert!(!timed.contains("TIME"));
            redis::cmd("SCRIPT").arg("LOAD").arg(timed).query(&mut self.connection).unwrap()
        });
        let mut command = redis::cmd("EVALSHA");
        command.arg(&*hash).arg(1).arg(key).arg(arguments).arg(now_ns / 1000);
        command.query(&mut self.connection).unwrap()
    }

    pub fn lose_data(&mut self) {
        redis::cmd("FLUSHALL").exec(&mut self.connection).unwrap();
    }

    /// Each key and its value, as a snapshot or a replica would have them.
    pub fn save(&mut self) -> Saved {
        let keys: Vec<String> = redis::cmd("KEYS").arg("*").query(&mut self.connection).unwrap();
        let mut dump = |key: &str| redis::cmd("DUMP").arg(key).query(&mut self.connection).unwrap();
        Saved(keys.iter().map(|key| (key.clone(), dump(key))).collect())
    }

    pub fn go_back_to(&mut self, saved: &Saved) {
        self.lose_data();
        for (key, value) in &saved.0 {
            redis::cmd("RESTORE").arg(key).arg(0).arg(value).exec(&mut self.connection).unwrap();
        }
    }
}

impl Drop for TimedRedis {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
