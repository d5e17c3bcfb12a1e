"""Timeouts and thread isolation of plain functions."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import counts, eventually, handling

import resilience
from resilience import Rejected, Rule, Timeout
from resilience._protect import pool


class Hanging:
    """Work that hangs until it is released, and its callers."""

    def __init__(self, release, callers):
        self.release, self.callers, self.begun = release, callers, []

    def work(self):
        self.begun.append(threading.current_thread())
        self.release.wait()
        return "done"

    def call(self, guard, pooled=True, **options):
        """Begins a call, and returns its future."""
        protect = guard.protect(fallback=type, pooled=pooled, **options)
        return self.callers.submit(protect(self.work))

    def wait_for(self, count):
        eventually(lambda: len(self.begun) == count)


@pytest.fixture
def hanging(release):
    with ThreadPoolExecutor(80) as callers:
        yield Hanging(release, callers)
        release.set()


def test_a_timeout_frees_the_caller_and_not_the_seat(guard_with, clock, hanging):
    guard = guard_with(bulkhead={"max": 1}, timeout={"after": "100ms"})
    caller = hanging.call(guard)
    hanging.wait_for(1)
    clock.set(0.1)
    assert caller.result() is Timeout and issubclass(Timeout, TimeoutError)
    clock.set(0.2)
    assert not guard.allow()
    clock.set(0.5)
    hanging.release.set()
    eventually(lambda: counts(guard) == {"timed_out": 1, "refused": 1})
    assert guard.allow()


def test_a_rule_moves_no_work_unless_it_asks_for_threads(caplog):
    engine, here = resilience.Engine(), threading.current_thread()
    guard = engine.guard("work")
    where = guard(threading.current_thread)
    engine.load([Rule("timeout", resource="work", after="1min")])
    assert where() is where() is here
    assert [record.levelname for record in caplog.records if "pooled=True" in record.message] == [
        "WARNING"
    ]
    engine.load([Rule("bulkhead", resource="work", max=1, isolation="thread")])
    assert where() is where() is not here
    engine.load([])
    assert where() is here is not guard.protect(pooled=True)(threading.current_thread)()


def test_work_that_overruns_on_its_callers_thread_gives_its_result(guard_with, clock):
    guard = guard_with(timeout={"after": "1s"})
    assert guard(lambda: clock.advance(2) or "late")() == "late"
    assert counts(guard) == {"timed_out": 1} and resilience.remaining() is None


@pytest.mark.parametrize("pooled", [False, True])
def test_a_timeout_rule_does_not_bound_how_many_run(guard_with, hanging, pooled):
    guard = guard_with(timeout={"after": "1s"})
    callers = [hanging.call(guard, pooled) for _ in range(80)]
    hanging.wait_for(80)
    hanging.release.set()
    assert [caller.result() for caller in callers] == ["done"] * 80


def test_hung_work_cannot_take_every_thread(guard_with, hanging, monkeypatch):
    monkeypatch.setattr(pool, "MAX_POOL_THREADS", 3)
    guard = guard_with()
    for _ in range(3):
        hanging.call(guard)
    hanging.wait_for(3)
    with pytest.raises(Rejected, match=r"capacity.*3 threads are busy"):
        guard.protect(pooled=True)(hanging.work)()
    assert counts(guard) == {"in_flight": 3, "cancelled": 1}


def test_an_impatient_caller_counts_for_nothing(guard_with, clock, hanging):
    guard = guard_with(timeout={"after": "1min"})
    caller = hanging.call(guard, within=1)
    hanging.wait_for(1)
    clock.advance(1)
    assert caller.result() is Timeout
    hanging.release.set()
    eventually(lambda: counts(guard) == {"cancelled": 1})


def test_a_timeout_is_retried_only_if_it_is_named(guard_with, clock, hanging):
    guard = guard_with(timeout={"after": "1s"}, retry={"attempts": 2})
    caller = hanging.call(guard, retry_on=TimeoutError)
    hanging.wait_for(1)
    clock.advance(1)
    hanging.wait_for(2)
    hanging.release.set()
    assert caller.result() == "done"


def test_an_interrupted_caller_leaves_the_seat_to_the_work(guard_with, release):
    guard = guard_with(timeout={"after": "1s"})

    def work():
        signal.raise_signal(signal.SIGUSR1)
        release.wait()

    # A process that was started in the background ignores SIGINT.
    with handling(signal.SIGUSR1, signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        guard.protect(pooled=True)(work)()
    assert counts(guard) == {"in_flight": 1}
    release.set()
    eventually(lambda: counts(guard) == {"cancelled": 1})


def test_pooled_work_has_its_callers_context(guard_with):
    inner = guard_with(access={"allow": ["ops"]})
    with resilience.context(origin="ops"):
        assert guard_with().protect(pooled=True)(inner.allow)()


def test_work_that_races_its_deadline_is_counted_once(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.0005)
    seats = Rule("bulkhead", resource="work", max=3, queue=3, isolation="thread")
    engine = resilience.Engine([seats, Rule("timeout", resource="work", after="1ms")])
    guard = engine.guard("work")
    call = guard.protect(fallback=type)(threading.Event().wait)
    with ThreadPoolExecutor(6) as callers:
        list(callers.map(call, [number % 15 / 10_000 for number in range(1500)]))
    eventually(lambda: guard.stats().in_flight == 0)
    assert counts(guard).keys() <= {"succeeded", "timed_out", "cancelled", "refused"}
    assert sum(counts(guard).values()) == 1500
