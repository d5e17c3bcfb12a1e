use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use resilience::{Engine, Options, RuleSet};
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_resilience");

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The files of a folder that have an extension, in order.
pub fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension() == Some(extension.as_ref())).collect();
    paths.sort();
    paths
}

/// A temporary folder that the command runs in.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(arguments.split(' ')).current_dir(&self.0).env_remove("RESILIENCE_SHARED");
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The message of a command that must fail with status 1.
    #[track_caller]
    pub fn error(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!(output.status.code(), Some(1), "{arguments}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// A service's engine on the segment `./segment`.
    pub fn serve(&self, rules: &str) -> Engine {
        let rules = RuleSet::from_text(rules).unwrap();
        Options::new().shared(self.path("segment")).rules(rules).open().unwrap()
    }
}

/// Text with each run of spaces as one, so that a test does not depend on column widths.
pub fn squeezed(text: &str) -> String {
    let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n");
    lines.collect()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(squeezed(text).contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub fn assert_cannot_steer_a_terminal(text: &str) {
    let steers = |letter: char| letter.is_control() && letter != '\n' || letter == '\u{202e}';
    assert!(!text.contains(steers), "{text:?}");
}

/// It clears the screen, sets the title, starts a C1 sequence and reverses the text.
pub const HOSTILE: &str = "a\x1b[2J\x1b]0;owned\x07\u{9b}\u{202e}\r";

/// Repeats an attempt until it works, and fails with its last complaint after a minute.
#[track_caller]
pub fn wait_for<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) => assert!(Instant::now() < deadline, "{complaint}"),
        }
        std::thread::sleep(Duration::from_millis(30));
    }
}
