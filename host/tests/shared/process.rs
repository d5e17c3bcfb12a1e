//! Child processes, and places for their segments.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use memmap2::MmapRaw;
use resilience::{Engine, Guard, Options};

pub use crate::child::*;
#[cfg(target_os = "linux")]
pub use crate::isolation::*;
use crate::support::*;

static ORIGIN: [u8; 1] = [0];

/// A temporary folder for a segment.
pub struct Place {
    board: OnceLock<&'static MmapRaw>,
    folder: PathBuf,
    _owner: Option<tempfile::TempDir>,
}

impl Place {
    pub fn new() -> Self {
        #[cfg(windows)]
        run_if_child();
        let owner = tempfile::tempdir().unwrap();
        Self { folder: owner.path().to_owned(), _owner: Some(owner), board: OnceLock::new() }
    }

    /// Another process's place.
    #[cfg(windows)]
    pub fn existing(folder: PathBuf) -> Self {
        Self { folder, _owner: None, board: OnceLock::new() }
    }

    /// Words that a test shares with the children that it spawns afterwards.
    pub fn board<const N: usize>(&self) -> &'static [AtomicU64; N] {
        let board = self.board.get_or_init(|| {
            let mut opener = File::options();
            let file = opener.read(true).write(true).create(true).open(self.at("board")).unwrap();
            if file.metadata().unwrap().len() == 0 {
                file.set_len(4096).unwrap();
            }
            Box::leak(Box::new(MmapRaw::map_raw(&file).unwrap()))
        });
        assert!(8 * N <= board.len());
        // SAFETY: the page is aligned, is large enough, and is never unmapped.
        unsafe { &*board.as_ptr().cast() }
    }

    /// Runs `work` in a new process. It captures nothing, since not every system can fork.
    pub fn spawn(&self, work: fn(&Self)) -> Child {
        self.spawn_with(offset_of(work as *const ()), |place, work| {
            // SAFETY: it is the function that was passed in.
            (unsafe { std::mem::transmute::<*const (), fn(&Self)>(function_at(work)) })(place);
        })
    }

    /// Returns once the child has done `work`. It then keeps the result until it is killed.
    pub fn holding<T>(&self, work: fn(&Self) -> T) -> Child {
        let child = self.spawn_with(offset_of(work as *const ()), |place, work| {
            // SAFETY: it is the function that was passed in.
            let work =
                unsafe { std::mem::transmute::<*const (), fn(&Self) -> T>(function_at(work)) };
            let _kept = work(place);
            fs::create_dir(place.at("ready")).unwrap();
            std::thread::sleep(10 * LONG_WAIT);
        });
        eventually(|| fs::remove_dir(self.at("ready")).is_ok());
        child
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn path(&self) -> PathBuf {
        self.at("segment")
    }

    pub fn options(&self) -> Options {
        Options::new().shared(self.path()).capacities(SMALL).lock_timeout(LONG_WAIT)
    }

    pub fn open(&self, text: &str) -> (Engine, Guard) {
        let engine = self.options().rules(rules(text)).open().unwrap();
        let guard = engine.guard("a").unwrap();
        (engine, guard)
    }

    pub fn attach(&self) -> Guard {
        self.options().open().unwrap().guard("a").unwrap()
    }
}

pub fn overwrite(mut file: &File, at: u64, bytes: &[u8]) {
    file.seek(SeekFrom::Start(at)).and_then(|_| file.write_all(bytes)).unwrap();
}

/// A function's distance from [`ORIGIN`], which is the same in every process of the program.
pub fn offset_of(function: *const ()) -> u64 {
    function.addr().wrapping_sub(ORIGIN.as_ptr().addr()) as u64
}

pub fn function_at(offset: u64) -> *const () {
    std::ptr::with_exposed_provenance(ORIGIN.as_ptr().addr().wrapping_add(offset as usize))
}

pub const ROLE: &str = "RESILIENCE_TEST_ROLE";

/// What [`rerun`] gave this process. `None` in the test's first run.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Runs the current test again, alone in a new process.
pub fn rerun(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
        .env(ROLE, role);
    command
}

#[track_caller]
pub fn assert_passes(mut test: Command) -> String {
    let output = test.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    text
}
