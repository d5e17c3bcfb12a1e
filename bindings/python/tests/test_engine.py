"""Opening, loading, watching, reading and closing an engine."""

import copy
import gc
import logging
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import counts, eventually, in_child, run_python

import resilience
from resilience import Engine, EngineClosed, EngineError, Rule, RuleError


def limit(rate, resource="work"):
    return f'[[limit]]\nresource = "{resource}"\nrate = "{rate}"\n'


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text(limit("1/min"))
    return path


def test_files_of_several_formats_load_together(file, tmp_path):
    sentinel, hystrix = tmp_path / "flow.json", tmp_path / "app.properties"
    sentinel.write_text('[{"resource": "search", "count": 2}]')
    hystrix.write_text("hystrix.command.pay.execution.isolation.thread.timeoutInMilliseconds=250")
    engine = Engine([file, str(sentinel), os.fsencode(hystrix)], clock=resilience.ManualClock())
    assert sum(engine.guard("work").allow() for _ in range(5)) == 1
    assert sum(engine.guard("search").allow() for _ in range(5)) == 2
    assert engine.guard("pay").enter().timeout == 0.25


def test_a_bad_file_names_its_line_and_changes_nothing(file):
    engine = Engine(file)
    file.write_text(limit("9/min") + "brust = 3\n")
    with pytest.raises(RuleError, match=r"rules\.toml:4: .*burst") as raised:
        engine.load(file)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.file, error.line) == (str(file), 4)
    assert "brust" in error.cause and "rules.toml" not in error.cause
    assert engine.rules() == [Rule("limit", resource="work", rate="1/min")]
    for bad in (lambda: engine.load_text(""), lambda: Engine(file.with_name("missing.toml"))):
        with pytest.raises(RuleError):
            bad()


def test_a_load_replaces_only_its_source_and_keeps_state(file):
    engine = Engine(file)
    guard, version = engine.guard("work"), engine.version
    assert guard.allow()
    engine.load([Rule("access", resource="work", deny=["crawler"])], source="operator")
    engine.load_text(limit("2/min"))
    assert (engine.sources(), engine.version) == (["default", "operator"], version + 2)
    assert [guard.allow("crawler"), guard.allow(), guard.allow()] == [False, True, False]
    engine.load([], source="operator")
    engine.load_text("[]")
    assert engine.rules() == [] and guard.allow("crawler")


def test_rules_of_every_kind_are_built_in_code_and_read_back():
    rules = [
        Rule("limit", resource='a"\n支付\0', rate="5/s", per="key", overrides={"vip": "9/s"}),
        Rule("bulkhead", resources=["a", "b"], max=1_000_000, shadow=True),
        Rule("breaker", pattern="up/.+", error_ratio=0.25, **{"except": ["up/health"]}),
        Rule("timeout", resource="a", after="p99.5", min="10ms", max="2s"),
        Rule("retry", resource="a", attempts=4, jitter=False),
        Rule("access", resource="a", allow=["ops"]),
        Rule("system", max_in_flight=9),
    ]
    engine = Engine(rules)
    assert engine.rules() == engine.rules("default") == rules
    assert Engine(text=engine.rules_text()).rules() == rules
    assert eval(repr(rules[0])) == rules[0]
    with pytest.raises(RuleError, match=r"rule 2.*max"):
        engine.load([rules[0], Rule("bulkhead", resource="a", max=-1)])


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda: Engine("a.toml", text="[]"), TypeError, "not both"),
        (lambda: Engine(clock=1), TypeError, "ManualClock"),
        (lambda: Engine(text="[]", format="yaml"), ValueError, "yaml"),
        (lambda: Engine(capacities={"key": 1}), ValueError, "'key' is not one of"),
        (lambda: Engine(capacities={"keys": 2**32}), ValueError, "keys must be from 0"),
        (lambda: Engine([Rule("limit", rate=b"1/s")]), TypeError, "rate must be a str"),
        (lambda: Engine().guard(""), ValueError, "name"),
        (lambda: Engine().guard("\ud800"), ValueError, "UTF-8"),
        (lambda: Engine().guard(b"a"), TypeError, "must be a str"),
        (lambda: Engine().guard("a").force("shut"), ValueError, "'shut'"),
        (lambda: Engine().guard("a").quantile(2), ValueError, "quantile"),
        (lambda: Engine().guard("a").allow(key=1.5), TypeError, "not float"),
        (lambda: Engine().guard("a").allow(origin=1), TypeError, "origin must be a str"),
        (lambda: Engine().guard("a").enter(cost=-1), ValueError, "cost"),
        (lambda: Engine().guard("a").enter(cost=0.5), TypeError, "cost"),
        (lambda: Engine().deadline(float("nan")), ValueError, "deadline"),
        (lambda: resilience.ManualClock().advance(-1), ValueError, "step"),
        (lambda: copy.copy(Engine()), TypeError, "cannot be copied"),
        (lambda: copy.copy(Engine().guard("a").enter()), TypeError, "cannot be copied"),
    ],
)
def test_bad_input_names_its_cause(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse()


def test_a_full_table_names_its_option():
    engine = Engine(capacities={"resources": 4})
    with pytest.raises(EngineError, match="resources") as raised:
        _ = [engine.guard(str(number)).enter() for number in range(10)]
    assert raised.value.kind == "capacity"


def test_statistics(guard_with, clock):
    guard = guard_with(limit={"rate": "1/min", "per": "key"}, breaker={"error_count": 1})
    assert guard.stats().p50 is None and guard.quantile(0.5) is None
    permit = guard.enter(key="eve")
    assert not any(guard.allow(key="eve") for _ in range(50))
    clock.advance(0.25)
    permit.fail()
    stats = guard.stats()
    assert (stats.admitted, stats.failed, stats.refused, stats.refused_by["limit"]) == (
        1,
        1,
        50,
        50,
    )
    assert (stats.breaker, stats.forced, stats.total_time) == ("open", "auto", 0.25)
    assert stats.p99 == guard.quantile(0.995) == pytest.approx(0.25, rel=0.0625)
    assert vars(stats).keys() == resilience.Stats.__annotations__.keys()
    assert guard.engine.stats()["rules"][0]["hot_keys"][0]["key"] == "eve"
    assert 'calls_total{resource="work",outcome="failure"} 1\n' in guard.engine.prometheus()


def test_transitions_and_reloads_are_logged_once(guard_with, clock, caplog):
    caplog.set_level(logging.INFO, "resilience")
    guard = guard_with("a\nb", breaker={"error_count": 1, "open_for": "5s"})
    guard.enter().fail()
    assert len(caplog.records) == 1
    clock.advance(5)
    guard(lambda: None)()
    events = [record.event for record in caplog.records]
    assert guard.engine.events(events[0].number) == events
    guard.engine.load([])
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("WARNING", r"breaker of 'a\nb': closed -> open"),
        ("INFO", r"breaker of 'a\nb': open -> half_open"),
        ("INFO", r"breaker of 'a\nb': half_open -> closed"),
        ("INFO", f"rules reloaded: version {guard.engine.version}"),
    ]
    assert (events[1].time, events[1].rule) == (5, "breaker:a\nb")


def test_a_watcher_follows_a_rename_and_logs_a_bad_file(file, caplog):
    def save(text):
        file.with_suffix(".new").write_text(text)
        file.with_suffix(".new").replace(file)

    engine = Engine()
    with engine.watch(file) as watcher:
        assert engine.rules()[0].settings["rate"] == "1/min"
        save(limit("2/min"))
        eventually(lambda: engine.rules()[0].settings["rate"] == "2/min")
        in_child(watcher.close)
        save(limit("fast"))
        eventually(lambda: "rules.toml:3" in caplog.text)
        assert engine.rules()[0].settings["rate"] == "2/min"
    engine.watch(file.write_text("[]") and file)
    engine.close()
    eventually(lambda: "resilience-watcher" not in {t.name for t in threading.enumerate()})


def test_a_forked_child_follows_the_file_too(file):
    def follow():
        file.write_text(limit("2/min"))
        eventually(lambda: engine.rules()[0].settings["rate"] == "2/min")
        file.write_text(limit("3/min"))
        eventually(lambda: engine.rules()[0].settings["rate"] == "3/min")

    engine = Engine()
    with engine.watch(file):
        in_child(follow)


def test_a_closed_engine_runs_no_fallback_after_a_deadline():
    with Engine() as engine:
        protected = engine.guard("work").protect(fallback=pytest.fail, within=0)(int)
    with pytest.raises(resilience.EngineClosed):
        protected()


def test_processes_share_a_segment(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EngineError) as raised:
        Engine(shared="./segment", attach_only=True)
    assert raised.value.kind == "segment"
    with Engine(file, shared=Path("segment")) as engine:
        program = (
            "import resilience as r; print(r.Engine(shared='./segment').guard('work').allow())"
        )
        assert run_python("-c", program) == "True\n"
        assert not engine.guard("work").allow()
        with Engine(text=limit("5/s"), shared="./segment"):
            assert engine.rules()[0].settings["rate"] == "5/s"
        assert engine.rules()[0].settings["rate"] != "5/s"
        with Engine(shared="./segment", read_only=True) as viewer:
            assert viewer.stats()["resources"][0]["refused"] == 1
            with pytest.raises(EngineError, match="read"):
                viewer.load([])
        with pytest.raises(EngineError):
            resilience.remove_segment("./segment")
    resilience.remove_segment("./segment")
    assert not Path("segment").exists()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.usefixtures("quick_switches")
def test_a_child_forked_amid_calls_works_and_leaves_its_parents_permit(tmp_path, shared):
    rules = [Rule("bulkhead", resource="seat", max=1)]
    engine = Engine(rules, shared=tmp_path / "segment" if shared else None)
    seat, pooled = engine.guard("seat"), engine.guard("pool").protect(pooled=True)(os.getpid)
    held, stop = seat.enter(), threading.Event()

    def keep_calling():
        while not stop.is_set():
            pooled()

    def child():
        assert pooled() == os.getpid()
        held.succeed()

    with ThreadPoolExecutor(4) as threads:
        callers = [threads.submit(keep_calling) for _ in range(4)]
        try:
            for _ in range(20):
                in_child(child)
        finally:
            stop.set()
    assert [caller.result() for caller in callers] == [None] * 4
    assert counts(seat) == {"in_flight": 1}
    held.succeed()
    assert seat.allow()


def test_forked_workers_draw_different_pauses(tmp_path):
    guard = Engine([Rule("retry", resource="work", backoff="10s")]).guard("work")
    for _ in range(4):
        in_child(lambda: (tmp_path / str(guard.retry(1))).touch())
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.usefixtures("quick_switches")
def test_closing_is_safe_against_other_threads():
    def call_until_closed(call):
        with pytest.raises(EngineClosed):
            while True:
                call()

    for _ in range(10):
        engine = Engine(text=limit("1000000000/s"))
        guard = engine.guard("work")
        calls = [guard.allow, guard(int), guard.stats, engine.prometheus]
        calls.append(lambda engine=engine: engine.load_text(limit("999999999/s")))
        with ThreadPoolExecutor(len(calls)) as threads:
            callers = [threads.submit(call_until_closed, call) for call in calls]
            eventually(lambda guard=guard: guard.stats().admitted)
            engine.close()
        assert [caller.result() for caller in callers] == [None] * len(calls)


def test_a_call_under_way_outlasts_closing():
    engine = Engine()
    protected = engine.guard("work").protect(fallback=repr)(lambda: engine.close() or 42)
    assert protected() == 42
    with pytest.raises(EngineClosed):
        protected()


def test_garbage_can_use_its_guard_until_its_end_and_then_frees_the_segment(tmp_path):
    seen = []

    def rows(guard, _cycle):
        try:
            yield
        finally:
            seen.append(guard.allow())

    cycle = [Engine([], shared=tmp_path / "segment").guard("work")]
    cycle.append(rows(cycle[0], cycle))
    next(cycle[1])
    del cycle
    gc.collect()
    assert seen == [True]
    resilience.remove_segment(tmp_path / "segment")


def test_a_permit_comes_back_when_it_is_collected_after_its_guard():
    engine = Engine([Rule("bulkhead", resource="work", max=1)])
    cycle = [engine.guard("work")]
    cycle += [cycle[0].enter(), cycle]
    del cycle
    gc.collect()
    assert counts(engine.guard("work")) == {"cancelled": 1}


def test_a_private_engine_says_once_that_its_cluster_limit_is_its_own(capfd, tmp_path):
    rules = [Rule("limit", resource="api", rate="9/s", cluster=True)]
    for options, lines in [({"shared": tmp_path / "segment"}, 0), ({}, 1)]:
        guard = Engine(rules, **options).guard("api")
        for _ in range(3):
            guard.allow()
            time.sleep(0.11)
        assert capfd.readouterr().err.count("holds for this process alone") == lines
