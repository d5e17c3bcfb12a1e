//! `resilience simulate` on any file of calls. The command has no library, so its modules are
//! built in.
#![no_main]
#![allow(dead_code, reason = "the other subcommands use the rest of these modules")]

#[path = "../../cli/src/report.rs"]
mod report;
#[path = "../../cli/src/rule_files.rs"]
mod rule_files;
#[path = "../../cli/src/simulate/mod.rs"]
mod simulate;
#[path = "../../cli/src/table.rs"]
mod table;
#[path = "../../cli/src/text.rs"]
mod text;

use std::fs;

use clap::Parser;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: simulate::Args,
}

libfuzzer_sys::fuzz_target!(|csv: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let (calls, plot) = (folder.path().join("calls.csv"), folder.path().join("plot.svg"));
    fs::write(&calls, csv).unwrap();
    let command = Command::parse_from([
        "simulate",
        concat!("--rules=", env!("CARGO_MANIFEST_DIR"), "/seeds/toml/every-kind.toml"),
        &format!("--calls={}", calls.display()),
        &format!("--plot={}", plot.display()),
        "--max-resources=8",
        "--max-keys=16",
        "--max-permits=16",
    ]);
    let mut summary = Vec::new();
    if simulate::run(&command.args, &mut summary).is_ok() {
        let shown = String::from_utf8(summary).unwrap() + &fs::read_to_string(plot).unwrap();
        assert!(!shown.contains(|character: char| character.is_control() && character != '\n'));
    }
});
