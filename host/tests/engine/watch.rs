//! Following a rule file.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};

use resilience::rules::Format;
use resilience::{Call, Engine, Error, RuleSet, Watcher};

use crate::support::*;

fn write_bulkhead(path: &Path, max: usize) {
    fs::write(path, toml(&format!("[[bulkhead]]; resource='a'; max={max}"))).unwrap();
}

fn seats(engine: &Engine) -> usize {
    fill(&engine.guard("a").unwrap(), Call::new()).len()
}

fn watch(engine: &Engine, path: &Path) -> (Watcher, Receiver<Result<(), Error>>) {
    let (sender, reports) = channel();
    let report = move |result| _ = sender.send(result);
    (engine.watch(path, "default", Format::Auto, report).unwrap(), reports)
}

#[test]
fn it_follows_writes_and_renames_and_outlasts_a_bad_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, draft) = (folder.path().join("rules.toml"), folder.path().join("draft"));
    write_bulkhead(&path, 1);
    let engine = Engine::open(&path).unwrap();
    let (watcher, reports) = watch(&engine, &path);
    let next_report = || reports.recv_timeout(LONG_WAIT).unwrap();

    write_bulkhead(&draft, 2);
    fs::rename(&draft, &path).unwrap();
    assert_eq!((next_report().is_ok(), seats(&engine)), (true, 2));
    fs::write(&path, "").unwrap();
    assert_says(next_report(), "rules.toml");
    assert_eq!(seats(&engine), 2);
    write_bulkhead(&path, 3);
    assert_eq!((next_report().is_ok(), seats(&engine)), (true, 3));
    fs::remove_file(&path).unwrap();
    assert_says(next_report(), "cannot read");
    drop(watcher);
    assert_eq!((reports.recv().is_err(), seats(&engine)), (true, 3));
}

#[test]
fn hystrixs_files_are_read_as_one_whichever_is_opened_or_watched() {
    for (opened, watched, is_shared) in [
        (&[0, 1][..], &[0][..], false),
        (&[0, 1], &[0, 1], true),
        (&[], &[1, 0], false),
        (&[1], &[0], true),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["defaults.properties", "commands.yml"].map(|name| folder.path().join(name));
        write_pool(&paths[0], 2);
        let command = "hystrix.command.a.execution.isolation.thread.timeoutInMilliseconds: 70";
        fs::write(&paths[1], command).unwrap();
        let rules = RuleSet::from_files(opened.iter().map(|at| &paths[*at]), Format::Auto);
        let options = resilience::Options::new().rules(rules.unwrap());
        let options =
            if is_shared { options.shared(folder.path().join("segment")) } else { options };
        let engine = options.open().unwrap();
        let _watchers = Vec::from_iter(watched.iter().map(|at| watch(&engine, &paths[*at])));
        let together = || RuleSet::from_files(&paths, Format::Auto).unwrap().rules().to_vec();
        assert_eq!((engine.rules(None).unwrap(), seats(&engine)), (together(), 2));

        write_pool(&paths[0], 30);
        eventually(|| seats(&engine) == 30);
        assert_eq!(engine.rules(None).unwrap(), together());
    }
}

fn write_pool(path: &Path, size: usize) {
    fs::write(path, format!("hystrix.threadpool.default.coreSize={size}")).unwrap();
}

#[test]
fn a_hystrix_file_keeps_its_place_while_it_is_empty_and_leaves_its_group_when_it_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, third] =
        ["1.properties", "2.yml", "3.properties"].map(|it| folder.path().join(it));
    fs::write(&first, "[]").unwrap();
    fs::write(&second, "hystrix.threadpool.default.coreSize: 2").unwrap();
    let engine = Engine::new(RuleSet::default()).unwrap();
    let watchers = [&first, &second].map(|path| watch(&engine, path));
    let command = "hystrix.command.a.circuitBreaker.enabled=false";
    fs::write(&first, format!("hystrix.threadpool.default.coreSize=1\n{command}")).unwrap();
    eventually(|| engine.guard("a").unwrap().stats().unwrap().breaker.is_none());
    assert_eq!(seats(&engine), 2);

    drop(watchers);
    [first, second].iter().for_each(|path| fs::remove_file(path).unwrap());
    write_pool(&third, 3);
    let _watcher = watch(&engine, &third);
    assert_eq!(engine.rules(None).unwrap(), RuleSet::from_file(&third).unwrap().rules());
}

#[test]
fn a_recycled_worker_that_watches_hystrixs_files_one_by_one_undoes_no_release() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::write(at("base.properties"), "hystrix.command.a.circuitBreaker.enabled=false").unwrap();
    write_pool(&at("old.properties"), 2);
    write_pool(&at("new.properties"), 5);
    let start = |release: &str| {
        let engine = resilience::Options::new().shared(at("segment")).open().unwrap();
        (["base.properties", release].map(|name| watch(&engine, &at(name))), engine)
    };
    let (_old, new) = (start("old.properties"), start("new.properties"));
    assert_eq!(seats(&new.1), 5);
    let _recycled = start("old.properties");
    assert_eq!(seats(&new.1), 5);
}

#[test]
#[cfg(unix)]
fn it_follows_a_config_maps_swapped_link() {
    use std::os::unix::fs::symlink;
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let publish = |version: &str, max| {
        fs::create_dir(at(version)).unwrap();
        write_bulkhead(&at(version).join("rules.toml"), max);
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish("..first", 1);
    symlink("..data/rules.toml", at("rules.toml")).unwrap();
    let engine = resilience::Options::new().shared(at("segment")).open().unwrap();
    let (_watcher, reports) = watch(&engine, &at("rules.toml"));
    assert_eq!(seats(&engine), 1);
    publish("..second", 2);
    fs::remove_dir_all(at("..first")).unwrap();
    reports.recv_timeout(LONG_WAIT).unwrap().unwrap();
    assert_eq!(seats(&engine), 2);
}

#[test]
fn a_private_engine_watches_any_file_whatever_it_had_before() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.toml");
    write_bulkhead(&path, 1);
    let (engine, ..) = manual("[]");
    for _ in 0..2 {
        reload(&engine, "[[bulkhead]]; resource='a'; max=5");
        drop(watch(&engine, &path));
        assert_eq!(seats(&engine), 1);
    }
}

#[test]
fn a_report_may_drop_its_own_watcher() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.toml");
    write_bulkhead(&path, 1);
    let engine = Engine::open(&path).unwrap();
    let ((hand_over, handed), (sender, reports)) = (channel::<Watcher>(), channel());
    let report = move |result: Result<(), Error>| {
        if result.is_err() {
            drop(handed.recv());
            sender.send(()).unwrap();
        }
    };
    hand_over.send(engine.watch(&path, "default", Format::Auto, report).unwrap()).unwrap();
    fs::write(&path, "not a rule").unwrap();
    reports.recv_timeout(LONG_WAIT).unwrap();
}
