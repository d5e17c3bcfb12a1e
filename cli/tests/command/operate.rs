//! The commands that attach to a segment.

use resilience::{Call, Reason};
use serde_json::Value;

use crate::support::{Folder, HOSTILE, assert_cannot_steer_a_terminal, assert_has};

const RULES: &str = "[[limit]]\nname = 'logins'\nresource = 'login'\nrate = '1/h'\nper = 'key'\n\
                     [[breaker]]\nresource = 'pay'\nerror_count = 1\nopen_for = '1h'";

#[test]
fn no_command_creates_a_segment() {
    let folder = Folder::new();
    folder.write("rules.toml", RULES);
    for command in ["stats", "top", "rules", "remove", "load rules.toml", "breaker pay open"] {
        assert_has(&folder.error(&format!("{command} --shared ./segment")), "segment");
        assert!(!folder.path("segment").exists(), "{command}");
    }
}

#[test]
fn stats_show_what_happened_and_change_no_byte() {
    let folder = Folder::new();
    let engine = folder.serve(RULES);
    let login = engine.guard("login").unwrap();
    (0..4).for_each(|_| _ = login.allow_with(&Call::new().key(HOSTILE)));
    engine.guard("pay").unwrap().enter().unwrap().fail();
    assert!(engine.guard(HOSTILE).unwrap().allow());
    let before = std::fs::read(folder.path("segment")).unwrap();

    let table = folder.ok("stats --shared ./segment --show-keys");
    for part in [
        "1 attached, 2 rules",
        " - 1 limit 3\n",
        " open 1 -\n",
        " 3 logins\n",
        "pay: closed -> open",
    ] {
        assert_has(&table, part);
    }
    let json = folder.ok("stats --shared ./segment --json");
    let parsed: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(parsed["resources"][0]["name"], HOSTILE);
    let metrics = folder.ok("stats --shared ./segment --prometheus");
    assert_has(&metrics, "resource=\"login\",reason=\"limit\",enforced=\"true\"} 3");
    assert_has(&folder.ok("rules --shared ./segment"), "name = \"logins\"");
    [table, json, metrics].iter().for_each(|text| assert_cannot_steer_a_terminal(text));
    assert!(before == std::fs::read(folder.path("segment")).unwrap());
}

#[test]
fn hot_keys_are_shortened_unless_the_operator_asks() {
    let (folder, secret) = (Folder::new(), "token-0123456789abcdefghijklmnö");
    let login = folder.serve(RULES).guard("login").unwrap();
    (0..4).for_each(|_| _ = login.allow_with(&Call::new().key(secret)));
    for command in ["stats --shared ./segment", "stats --shared ./segment --json"] {
        let shown = folder.ok(command);
        assert!(shown.contains("toke…lmnö") && !shown.contains("abcdef"), "{shown}");
        assert_has(&folder.ok(&format!("{command} --show-keys")), secret);
    }
}

#[test]
fn rules_with_hostile_names_print_safely_and_read_back() {
    let folder = Folder::new();
    let name = serde_json::to_string(HOSTILE).unwrap();
    folder.write("flow.json", format!(r#"[{{"resource": {name}, "count": 1, {name}: 1}}]"#));
    let engine = folder.serve("[]");
    folder.ok("load --shared ./segment flow.json");
    let printed = folder.ok("rules --shared ./segment");
    assert_eq!(
        resilience::RuleSet::from_text(&printed).unwrap().rules(),
        engine.rules(None).unwrap()
    );
    assert_cannot_steer_a_terminal(&(printed + &folder.ok("check flow.json")));
}

#[test]
fn load_replaces_one_source_and_a_bad_file_changes_nothing() {
    let folder = Folder::new();
    let search = folder.serve(RULES).guard("search").unwrap();
    folder.write("shut.toml", "[[limit]]\nresource = 'search'\nrate = '0/s'").write("bad.toml", "");
    folder.ok("load --shared ./segment --source oncall shut.toml");
    assert!(!search.allow());
    assert_has(&folder.error("load --shared ./segment --source oncall bad.toml"), "bad.toml");
    assert!(!search.allow());
    assert_has(&folder.ok("rules --shared ./segment"), "logins");
    assert!(!folder.ok("rules --shared ./segment --source oncall").contains("logins"));
    assert_has(&folder.error("rules --shared ./segment --source on-call"), "\"oncall\"");
}

#[test]
fn load_says_what_it_changes_and_for_how_long() {
    let folder = Folder::new();
    let _engine = folder.serve(RULES);
    folder.write(
        "fix.toml",
        "[[limit]]\nname = 'logins'\nresource = 'login'\nrate = '2/h'\nper = 'key'\n\
         [[bulkhead]]\nresource = 'db'\nmax = 8",
    );
    let report = folder.ok("load --shared ./segment fix.toml");
    for part in [
        "changed limit name = \"logins\", resource = \"login\", rate = \"2/h\"",
        "(was rate = \"1/h\")\n",
        "added bulkhead resource = \"db\", max = 8\n",
        "removed breaker resource = \"pay\"",
        "until the service's own rules change, or all of its processes have stopped",
    ] {
        assert_has(&report, part);
    }
    assert_has(&folder.ok("load --shared ./segment fix.toml"), "2 rules, as before");
    let report = folder.ok("load --shared ./segment --source oncall fix.toml");
    assert_has(&report, "until the next load");
    assert!(!report.contains("removed"), "{report}");
}

#[test]
fn a_force_outlives_a_reload_and_a_restart() {
    let folder = Folder::new();
    let engine = folder.serve(RULES);
    folder.ok("breaker --shared ./segment pay open");
    folder.write("new.toml", RULES.replace("1h", "2h")).ok("load --shared ./segment new.toml");
    drop(engine);
    let pay = folder.serve(RULES).guard("pay").unwrap();
    assert_eq!(pay.enter().unwrap_err().rejected().unwrap().reason(), Reason::Breaker);
    assert_has(&folder.ok("stats --shared ./segment"), "forced open");

    folder.ok("breaker --shared ./segment pay close");
    pay.enter().unwrap().fail();
    assert!(pay.allow());
    folder.ok("breaker --shared ./segment pay auto");
    pay.enter().unwrap().fail();
    assert!(!pay.allow());
    let events = folder.ok("stats --shared ./segment");
    for event in ["open -> closed (force:closed)", "closed -> closed (force:auto)"] {
        assert_has(&events, &format!("pay: {event}"));
    }
}

#[test]
fn remove_waits_for_the_last_process() {
    let folder = Folder::new();
    let engine = folder.serve(RULES);
    assert_has(&folder.error("remove --shared ./segment"), "still attached");
    drop(engine);
    // A child that another test is starting holds a copy of the engine's lock until its exec.
    crate::support::wait_for(|| {
        folder
            .run("remove --shared ./segment")
            .status
            .success()
            .then_some(())
            .ok_or("still attached".into())
    });
    assert!(!folder.path("segment").exists());
}

#[test]
fn key_shows_what_one_key_has_left_and_resets_it() {
    let folder = Folder::new();
    let engine = folder.serve(RULES);
    let (login, call) = (engine.guard("login").unwrap(), Call::new().key(-42));
    login.enter_with(&call).unwrap().charge(&call, 2).unwrap();
    assert_has(
        &folder.ok("key --shared ./segment login -42"),
        "logins: 0 of 1 in 1h left, 1 over, all back in ",
    );
    assert_eq!(folder.ok("key --shared ./segment login ann"), "logins: 1 of 1 in 1h left\n");
    assert!(login.allow_with(&call).is_err());
    assert_has(&folder.ok("key --shared ./segment login -42 --reset"), "1 of 1 in 1h left");
    assert!(login.allow_with(&call).is_ok());
    assert_has(&folder.error("key --shared ./segment pay ann --reset"), "no limit of \"pay\"");
    assert_has(&folder.error("key --shared ./segment logn ann"), "no rule names \"logn\"");
    let hostile = folder.ok(&format!("key --shared ./segment login {HOSTILE} --reset"));
    assert_cannot_steer_a_terminal(&hostile);
}

#[test]
fn stats_show_the_present_size_of_an_auto_bulkhead() {
    let folder = Folder::new();
    let db = folder.serve("[[bulkhead]]\nresource = 'db'\nmax = 'auto'").guard("db").unwrap();
    let _permit = db.enter().unwrap();
    assert_has(&folder.ok("stats --shared ./segment"), " 1/32 ");
}

#[test]
fn stats_say_that_a_cluster_limit_has_no_agent() {
    let folder = Folder::new();
    let _engine =
        folder.serve("[[limit]]\nname = 'all'\nresource = 'a'\nrate = '9/s'\ncluster = true");
    assert_has(&folder.ok("stats --shared ./segment"), "the cluster limit \"all\" is local");
}
