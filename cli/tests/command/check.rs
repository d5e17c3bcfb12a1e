//! `check`, `convert` and `completions`.

use crate::support::{Folder, assert_has};

const FLOW: &str = r#"[{"resource": "search", "count": 20, "colour": "red"}]"#;

#[test]
fn check_prints_worst_cases_and_notes() {
    let folder = Folder::new();
    folder.write("flow.json", FLOW);
    folder.write("a.toml", "[[limit]]\nresource = 'up'\nrate = '10/s'\nburst = 5\norigin = 'web'");
    let report = folder.ok("check flow.json a.toml");
    assert_has(
        &report,
        "flow.json: ok, 1 rule\nsearch: admits at most 20 calls in any 1s\nnote: flow.json:1:",
    );
    assert_has(&report, "up from web: lets at most 5 calls start at once and 14 in any 1s");
}

#[test]
fn check_says_how_many_seats_paced_calls_can_hold_and_a_queue_keeps_them_from_refusal() {
    let folder = Folder::new();
    let bulkhead = "[[bulkhead]]\npattern = 'd.'\nmax = 4\n";
    folder
        .write("limit.toml", "[[limit]]\nresource = 'db'\nrate = '50/s'\nmax_wait = '1s'")
        .write("seats.toml", bulkhead)
        .write("queue.toml", format!("{bulkhead}queue = 50"))
        .write("other.toml", "[[bulkhead]]\nresource = 'cache'\nmax = 4")
        .write("system.toml", "[system]\nmax_in_flight = 9")
        .write("calls.csv", format!("time_ms,resource,duration_ms\n{}", "0,db,1\n".repeat(20)));
    let note = "note: db: calls that wait for their turn hold seats, up to 50, out of";
    assert_has(&folder.ok("check limit.toml seats.toml"), &format!("{note} a bulkhead's 4;"));
    assert_has(&folder.ok("check limit.toml system.toml"), &format!("{note} the 9 of"));
    assert!(!folder.ok("check limit.toml queue.toml other.toml").contains("note"));

    let admitted = |file| {
        let simulate = format!("simulate --calls calls.csv --verdicts --rules limit.toml {file}");
        folder.ok(&simulate).lines().filter(|line| line.starts_with("pass")).count()
    };
    assert_eq!((admitted("seats.toml"), admitted("queue.toml")), (4, 20));
}

#[test]
fn check_names_file_line_and_cause_of_every_bad_file() {
    let folder = Folder::new();
    folder.write("flow.json", FLOW).write("bad.toml", "[[limit]]\nresource = 'a'\nrat = '1/s'");
    let message = folder.error("check bad.toml flow.json gone.toml");
    assert_has(&message, "bad.toml:3: ");
    assert_has(&message, "did you mean `rate`?");
    assert_has(&message, "gone.toml: cannot read it");
}

#[test]
fn check_refuses_rules_that_read_well_but_cannot_open() {
    let folder = Folder::new();
    folder.write("many.toml", "[[bulkhead]]\nresource = 'db'\nmax = 1\n".repeat(15));
    folder.ok("convert many.toml");
    let message = folder.error("check many.toml");
    assert!(message.starts_with("many.toml: ") && message.contains("`holds`"), "{message}");
}

#[test]
fn a_closed_pipe_is_quiet_and_hides_no_failure() {
    let folder = Folder::new();
    folder.write("flow.toml", "[[limit]]\nresource = 'a'\nrate = '1/s'");
    let simulate = "simulate --rules flow.toml --load steady --verdicts";
    for (arguments, status) in [(simulate, 0), ("completions zsh", 0), ("check flow.toml gone", 1)]
    {
        let (_, writer) = std::io::pipe().unwrap();
        let output = folder.command(arguments).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr.is_empty()), (Some(status), status == 0));
    }
}

#[test]
fn convert_joins_files_and_keeps_notes_out_of_the_toml() {
    let folder = Folder::new();
    folder.write("flow.json", FLOW).write("system.json", r#"[{"qps": 9, "avgRt": -1}]"#);
    let output = folder.run("convert flow.json system.json");
    let expected =
        "[[limit]]\nresource = \"search\"\nrate = \"20/s\"\n\n[[system]]\nmax_rate = \"9/s\"\n";
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    assert_has(&String::from_utf8_lossy(&output.stderr), "colour");
}

#[test]
fn format_settles_an_ambiguous_file() {
    let folder = Folder::new();
    folder.write("a.json", r#"[{"resource": "db", "threshold": 4}]"#).error("check a.json");
    assert_has(&folder.ok("convert --format isolation a.json"), "max = 4");
}

#[test]
#[cfg(unix)]
fn bash_completes_a_subcommand() {
    let script = Folder::new().ok("completions bash")
        + "COMP_WORDS=(resilience sim); COMP_CWORD=1; _resilience resilience sim; echo $COMPREPLY";
    let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "simulate\n");
}
