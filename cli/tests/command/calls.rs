//! Calls files as people save them.

use crate::support::{Folder, assert_has};

const SIMULATE: &str = "simulate --rules rules.toml --calls calls.csv --verdicts";

/// The second call's wait shows exactly how its time was read.
fn with_calls(calls: impl AsRef<[u8]>) -> Folder {
    let folder = Folder::new();
    folder.write("rules.toml", "[[limit]]\nresource = 'api'\nrate = '1/2s'\nmax_wait = '2s'");
    folder.write("calls.csv", calls);
    folder
}

#[test]
fn every_spelling_gives_the_same_verdicts() {
    for calls in [
        "time_ms,resource\n0,api\n1234.5,api",
        "\u{feff}time_ms,resource\r\n0,api\r\n1234.5,api\r\n",
        "time_ms,resource\r0,api\r1234.5,api\r",
        "sep=;\nTime (ms);Resource;\n0;api;\n;;\n1.234,5;api;\n",
        "Calls on \"Monday\n\nRESOURCE\tTIME_MS\napi\t0\n\napi\t1,234.5\n",
        "time_ms | resource\n0 ms | api\n1 234,5 ms | api\n",
        "time_ms, resource, error\n0, \"api\", FALSE\n# later, twice\n1.2345e3, api, N/A\n",
        "time_ms,resource,cost\n0,api,1.0\ntime_ms,resource,cost\n1234.5,api\n",
        "time_ms,resource,comment\n0,api,\"two\nlines, here\"\n1234.5,api,\n",
        "time_ms,resource\n1700000000000,api\n1700000001234.5,api\n",
    ] {
        assert_eq!(
            with_calls(calls).ok(SIMULATE),
            "verdict,wait_ms\npass,0\npass,765.5\n",
            "{calls:?}"
        );
    }
}

#[test]
fn an_ambiguous_number_needs_its_decimal_mark() {
    let folder = with_calls("time_ms;resource\n0;api\n1,500;api\n");
    assert_has(&folder.error(SIMULATE), "calls.csv:3: time_ms is \"1,500\": it could be 1500");
    assert_has(&folder.ok(&format!("{SIMULATE} --decimal-mark ,")), "pass,1998.5\n");
    assert_has(&folder.ok(&format!("{SIMULATE} --decimal-mark .")), "pass,500\n");
}

#[test]
fn a_bad_file_is_refused_with_line_and_cause() {
    for (calls, message) in [
        ("", "calls.csv: found no header"),
        ("time,resource\n1,api", "calls.csv: found no header"),
        ("title\r\ntime_ms,resource\r\n\r\n5,api\r\n4,api", ":5: time_ms goes back from 5 to 4"),
        ("time_ms,resource\n#N/A,api", ":2: time_ms is missing"),
        ("time_ms,resource\n#VALUE!,api", ":2: time_ms is \"#VALUE!\": it is not a number"),
        ("time_ms,resource\n-1,api", "it cannot be negative"),
        ("time_ms,resource\n1.7E+12,api", "its last digits are lost"),
        ("time_ms,resource\n1700000000000000,api", "times are in milliseconds"),
        ("time_ms,resource\n0,api\n1700000000000,api", ":3: the call ends more than 31 years"),
        ("time_ms,resource\n1,", ":2: a resource needs a name"),
        ("time_ms,resource\n1,5,api", ":2: the row has 3 cells and the header 2"),
        ("time_ms,resource\n1,\"api\n2,api\n", ":2: a quote is not closed"),
        ("time_ms,resource,cost\n1,api,1.5", "cost is \"1.5\": it must be a whole number"),
        ("time_ms,resource,error\n1,api,maybe", "error is \"maybe\""),
        ("time_ms,resource,key,Key\n", ":1: there are two columns for \"Key\""),
        ("time_ms,resource,key1,key2\n", "key columns count from 0"),
    ] {
        assert_has(&with_calls(calls).error(SIMULATE), message);
    }
    assert_has(&with_calls(b"time_ms,resource\n1,caf\xe9").error(SIMULATE), ":2: it is not UTF-8");
    let endless = format!("time_ms,resource\n1,{}", "a".repeat(2 << 20));
    assert_has(&with_calls(endless).error(SIMULATE), ":2: the row is longer than 1 MiB");
}

#[test]
fn what_has_no_effect_gets_a_note() {
    let output = with_calls("time_ms,resource,duration\n0,API,5\n").run(SIMULATE);
    let notes = String::from_utf8_lossy(&output.stderr);
    assert_has(&notes, "ignoring the columns [\"duration\"]");
    assert_has(&notes, "the rules of \"api\" do not cover \"API\"");
}

#[test]
fn a_name_whose_accents_are_encoded_another_way_gets_a_note() {
    let folder = with_calls("time_ms,resource\n0,cafe\u{301}\n");
    folder.write("rules.toml", "[[limit]]\nresource = 'caf\u{e9}'\nrate = '1/s'");
    let notes = String::from_utf8(folder.run(SIMULATE).stderr).unwrap();
    assert_has(&notes, r#"the rules of "café" do not cover "cafe\u{301}""#);
}
