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
fn calls_that_wait_for_their_turn_get_no_other_call_refused_for_want_of_a_seat() {
    let folder = Folder::new();
    let bursts =
        (0..50).map(|at| format!("{},db,1\n", at * 200).repeat(if at == 0 { 80 } else { 10 }));
    folder
        .write("limit.toml", "[[limit]]\nresource = 'db'\nrate = '50/s'\nmax_wait = '1s'")
        .write("seats.toml", "[[bulkhead]]\npattern = 'd.'\nmax = 2")
        .write("calls.csv", format!("time_ms,resource,duration_ms\n{}", String::from_iter(bursts)));
    let verdicts =
        |files| folder.ok(&format!("simulate --calls calls.csv --verdicts --rules {files}"));
    let seated = verdicts("limit.toml seats.toml");
    assert_eq!(seated, verdicts("limit.toml"));
    assert_eq!(seated.lines().filter(|line| line.starts_with("pass")).count(), 541);
}

#[test]
fn hystrixs_files_add_to_each_other_and_a_fault_names_its_own_file() {
    let folder = Folder::new();
    let timeout = "execution.isolation.thread.timeoutInMilliseconds";
    let base = format!("spring.profiles.active=prod\nhystrix.command.default.{timeout}=3000\n");
    let prod = "hystrix.threadpool.default.coreSize: 40\nhystrix.command.pay.groupKey: bank\n";
    folder
        .write("app.properties", format!("{base}hystrix.threadpool.default.coreSize=2"))
        .write("app-prod.yml", prod)
        .write("joined.properties", format!("{base}{prod}"))
        .write("bad.yml", "\n\nhystrix.threadpool.default.coreSize: many")
        .write("limit.toml", "[[limit]]\nresource = 'pay'\nrate = '1/s'");
    let converted = folder.ok("convert app.properties app-prod.yml");
    assert_has(&converted, "resource = \"pay\"\nafter = \"3s\"");
    assert_eq!(converted, folder.ok("convert joined.properties"));

    let report = folder.ok("check app.properties limit.toml app-prod.yml");
    assert!(report.starts_with("app.properties, app-prod.yml: ok, 6 rules\n"), "{report}");
    assert!(!report.contains("not read") && !report.contains("again"), "{report}");
    assert_has(&folder.ok("check app.properties"), "\"app-prod.yml\" is not read");
    assert!(folder.error("check app.properties bad.yml").starts_with("bad.yml:3: "));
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
