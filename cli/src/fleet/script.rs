//! A run of one of our scripts on one key.

use std::sync::LazyLock;

use redis::Cmd;

pub struct Script {
    pub source: String,
    hash: String,
}

impl Script {
    pub fn new(source: &str) -> Self {
        Self { source: source.to_owned(), hash: redis::Script::new(source).get_hash().to_owned() }
    }
}

pub struct Request {
    pub script: &'static LazyLock<Script>,
    /// The key, without the namespace.
    pub name: String,
    pub arguments: Vec<Vec<u8>>,
}

impl Request {
    /// `redis::Script::invoke` would load the script on every node of a cluster, and fail if one is
    /// down. So a server that lacks it is sent its source.
    pub(super) fn command(&self, key: &str, sends_source: bool) -> Cmd {
        let (verb, script) = match sends_source {
            true => ("EVAL", &self.script.source),
            false => ("EVALSHA", &self.script.hash),
        };
        let mut command = redis::cmd(verb);
        command.arg(script).arg(1).arg(key).arg(&self.arguments);
        command
    }
}
