//! What the simulator does with calls.

use crate::support::{Folder, HOSTILE, assert_cannot_steer_a_terminal, assert_has, in_repository};

fn simulate(rules: &str, calls: &str, options: &str) -> String {
    let folder = Folder::new();
    folder.write("rules", rules).write("calls.csv", calls);
    folder.ok(format!("simulate --rules rules --calls calls.csv {options}").trim())
}

fn verdicts(rules: &str, calls: &str) -> String {
    let csv = simulate(rules, calls, "--verdicts");
    Vec::from_iter(csv.lines().skip(1).map(|row| row.trim_end_matches(",0"))).join(" ")
}

#[test]
fn an_exit_runs_before_an_entry_at_the_same_time() {
    let calls = "time_ms,resource,duration_ms\n0,db,10\n9.999999,db,1\n10,db,1";
    assert_eq!(verdicts("[[bulkhead]]\nresource = 'db'\nmax = 1", calls), "pass bulkhead pass");
}

#[test]
fn two_parameter_rules_each_use_their_own_key() {
    let rules = r#"[{"resource": "a", "paramIdx": 0, "count": 1}, {"resource": "a", "paramIdx": 1, "count": 2}]"#;
    let calls =
        "time_ms,resource,key,key1\n0,a,u,x\n0,a,u,y\n0,a,v,x\n0,a,w,x\n0,a,x,u\n0,a,,x\n0,a,,";
    assert_eq!(verdicts(rules, calls), "pass limit pass limit pass limit pass");
}

#[test]
fn a_timeout_opens_the_breaker_while_the_work_goes_on() {
    let rules =
        "[[timeout]]\nresource = 'a'\nafter = '1s'\n[[breaker]]\nresource = 'a'\nerror_count = 1";
    let calls = "time_ms,resource,duration_ms\n0,a,9000\n999,a,0\n1000,a,0";
    assert_has(&simulate(rules, calls, ""), "\na 3 2 1 0 1 1 0 breaker 1\n");
}

#[test]
fn the_summary_tells_of_shadows_and_of_rules_that_nothing_matched() {
    let rules = "[[limit]]\nname = 'trial'\nresource = 'a'\nrate = '1/s'\nshadow = true\n\
                 [[limit]]\nname = 'typo'\nresource = 'b'\nrate = '1/s'";
    let summary = simulate(rules, "time_ms,resource,error\n0,a,1\n0,a,0\n0,a,0", "");
    assert_has(&summary, "\na 3 3 0 1 0 0 0 -\n");
    assert_has(&summary, "the shadow rule \"trial\" would have refused 2 calls");
    assert_has(&summary, "no call has matched the rule \"typo\"");
}

#[test]
fn a_rule_that_was_called_only_at_time_zero_has_matched() {
    let summary = simulate("[[limit]]\nresource = 'a'\nrate = '1/s'", "time_ms,resource\n0,a", "");
    assert!(!summary.contains("no call"), "{summary}");
}

#[test]
fn resources_come_and_go_in_a_small_engine() {
    let rules = "[[limit]]\npattern = 'r.*'\nrate = '1/s'";
    let rows = (0..40).map(|at| format!("{0},r{at}\n{0},r{at}\n", at * 60_000));
    let summary = simulate(
        rules,
        &format!("time_ms,resource\n{}", String::from_iter(rows)),
        "--max-resources 4",
    );
    assert_eq!(summary.matches("limit 1\n").count(), 40, "{summary}");
    let crowd =
        simulate(rules, "time_ms,resource\n1,r1\n1,r2\n1,r3", "--max-resources 2 --verdicts");
    assert_eq!(crowd, "verdict,wait_ms\npass,0\npass,0\ncapacity,0\n");
}

#[test]
fn this_machines_load_plays_no_part() {
    let folder = Folder::new();
    folder.write("rules.toml", "[system]\nmax_cpu = 0.001\nmax_load = 0.001");
    let summary = folder.ok("simulate --rules rules.toml --load steady --resource a --inbound");
    assert_has(&summary, "\na 6000 6000 0 ");
}

#[test]
fn each_generated_load_has_its_shape() {
    let folder = Folder::new();
    folder.write("rules.toml", "[[limit]]\nresource = 'a'\nrate = '1/min'\nper = 'key'");
    for (options, row) in [
        ("steady --keys 7", "a 300 7 293 0 "),
        ("ramp --keys 0", "a 150 150 0 0 "),
        // Five times: a burst of 12 calls, and the 9 of the other 48 that fall on a half second.
        ("burst --keys 0", "a 105 105 0 0 "),
        ("outage --keys 0", "a 300 300 0 100 "),
    ] {
        let load = "simulate --rules rules.toml --rate 10/s --duration 30s --load";
        assert_has(&folder.ok(&format!("{load} {options}")), row);
    }
    let endless = "simulate --rules rules.toml --load steady --rate 1000000/s --duration 1d";
    assert_has(&folder.error(endless), "lower --rate or --duration");
}

#[test]
fn the_pictures_in_the_docs_are_what_their_examples_draw() {
    for (page, picture) in [("simulate.md", "simulation.svg"), ("overload.md", "overload.svg")] {
        let read = |path| std::fs::read_to_string(path).unwrap();
        let page = read(in_repository("docs").join(page));
        let block = |language| page.split(language).nth(1).unwrap().split("\n```").next().unwrap();
        let (command, summary) = block("```console\n$ resilience ").split_once('\n').unwrap();
        let folder = Folder::new();
        assert_eq!(folder.write("rules.toml", block("```toml\n")).ok(command).trim_end(), summary);
        assert_eq!(read(folder.path(picture)), read(in_repository("docs").join(picture)));
    }
}

#[test]
fn a_throttle_hears_of_a_full_queue_and_low_priorities_go_first() {
    let calls = format!("time_ms,resource,duration_ms\n0,a,1000\n{}", "1,a,0\n".repeat(1000));
    assert_has(
        &simulate("[[throttle]]\nresource = 'a'", &calls, "--workers 1 --queue 0"),
        " throttle 8",
    );
    let calls = "time_ms,resource,duration_ms,priority\n0,a,0,High\n0,a,9,\n0,a,9,low\n0,a,9,high";
    assert_eq!(verdicts("[[bulkhead]]\nresource = 'a'\nmax = 2", calls), "pass pass bulkhead pass");
}

#[test]
fn calls_wait_for_a_seat_by_priority_until_their_time_runs_out() {
    let rules = "[[bulkhead]]\nresource = 'a'\nmax = 1\nmax_wait = '250ms'";
    let calls = "time_ms,resource,duration_ms,priority\n\
                 0,a,100,\n10,a,100,low\n20,a,100,\n30,a,100,high\n40,b,0,\n300,a,0,";
    assert_eq!(verdicts(rules, calls), "pass bulkhead pass,180 pass,70 pass pass");
    let summary = simulate(rules, calls, "--deadline 200ms");
    assert_has(&summary, "\na 5 4 1 0 0 0 180ms bulkhead 1\n");
    assert_has(&summary, "\na high 1 0 70ms\na normal 3 0 180ms\na low 0 1 0\n");
    assert_has(&summary, "\na 3 1 10.0 ");
}

#[test]
fn a_full_seat_queue_drops_its_lowest_call_and_each_key_has_its_own() {
    let rules = "[[bulkhead]]\nresource = 'a'\nmax = 1\nqueue = 1\nper = 'key'";
    let calls = "time_ms,resource,duration_ms,priority,key\n\
                 0,a,50,,x\n0,a,50,,y\n1,a,50,,x\n2,a,50,,x\n3,a,50,high,x\n4,a,50,,y";
    assert_eq!(verdicts(rules, calls), "pass pass bulkhead bulkhead pass,47 pass,46");
}

#[test]
fn a_seat_queue_that_stands_serves_the_newest_call_first() {
    let rules = "[[bulkhead]]\nresource = 'a'\nmax = 1\nmax_wait = '100ms'";
    let calls = "time_ms,resource,duration_ms\n0,a,120\n0,a,9\n90,a,9\n110,a,9\n117,a,9\n118,a,9";
    assert_eq!(verdicts(rules, calls), "pass bulkhead pass,39 bulkhead bulkhead pass,2");
}

#[test]
fn a_generated_load_can_mix_priorities() {
    let folder = Folder::new();
    folder.write("rules.toml", "[[bulkhead]]\nresource = 'a'\nmax = 4\nmax_wait = '50ms'");
    let command = "simulate --rules rules.toml --load steady --duration 10s --rate 400/s \
                   --workers 2 --priorities high,low,low,low";
    let summary = folder.ok(command);
    assert_has(&summary, "\na high 1000 0 ");
    assert_eq!(folder.ok(command), summary);
    let mistaken = folder.run(&command.replace("high", "top"));
    assert_has(&String::from_utf8(mistaken.stderr).unwrap(), "write critical, high");
}

#[test]
fn names_stay_text_in_the_summary_and_the_plot() {
    let folder = Folder::new();
    folder.write("rules.toml", "[]");
    folder.write("calls.csv", format!("time_ms,resource\n0,\"<script>&{HOSTILE}b\"\n9999999,b"));
    let summary = folder.ok("simulate --rules rules.toml --calls calls.csv --plot plot.svg");
    let svg = std::fs::read_to_string(folder.path("plot.svg")).unwrap();
    assert_cannot_steer_a_terminal(&(summary + &svg));
    assert_has(&svg, ">&lt;script&gt;&amp;a\\u{1b}[2J");
    assert!(svg.len() < 20_000, "a long run must not make a large picture");
}

#[test]
fn a_servers_queue_makes_answers_late() {
    // Two workers end these at 100, 100, 200, 200 and 300 ms.
    let calls = format!("time_ms,resource,duration_ms\n{}1000,a,100", "0,a,100\n".repeat(5));
    let summary = simulate("[]", &calls, "--workers 2 --deadline 200ms");
    assert_has(&summary, "\na 6 6 0 0 0 0 0 -\n");
    assert_has(&summary, "\na 5 1 5.0 96ms 285ms\n");
    let bounded = simulate("[]", &calls, "--workers 2 --queue 1");
    assert_has(&bounded, "\na 6 6 0 2 0 0 0 -\n");
    assert_has(&bounded, "\na 4 0 4.0 ");
}

#[test]
fn time_in_a_servers_queue_counts_towards_a_timeout() {
    let rules = "[[timeout]]\nresource = 'a'\nafter = '150ms'";
    let summary = simulate(rules, "time_ms,resource,duration_ms\n0,a,100\n0,a,100", "--workers 1");
    assert_has(&summary, "\na 2 2 0 0 1 0 0 -\n");
    assert_has(&summary, "\na 1 0 - ");
}

#[test]
fn a_call_that_waits_for_its_turn_holds_no_worker_meanwhile() {
    let rules = "[[limit]]\nresource = 'a'\nrate = '1/s'\nmax_wait = '1s'\nper = 'key'";
    let calls = "time_ms,resource,key,duration_ms\n0,a,x,10\n0,a,x,10\n500,a,y,10";
    assert_has(&simulate(rules, calls, "--workers 1 --deadline 10ms"), "\na 2 1 4.0 ");
}

#[test]
fn options_that_can_have_no_effect_are_explained() {
    let folder = Folder::new();
    folder.write("rules.toml", "[system]\nmax_in_flight = 'auto'");
    let remarks = |options: &str| {
        let command = format!("simulate --rules rules.toml --load steady --resource a {options}");
        String::from_utf8(folder.run(&command).stderr).unwrap()
    };
    assert_has(&remarks("--workers 1"), "give --inbound");
    assert_has(&remarks("--plot plot.svg --plot-resource b"), "nothing called \"b\"");
    assert_has(&remarks("--workers 0"), "0 is not in 1..");
    assert_eq!(remarks("--inbound --plot plot.svg --plot-resource a"), "");
}
