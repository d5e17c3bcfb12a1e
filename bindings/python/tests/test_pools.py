"""Timeouts and thread isolation of plain functions."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import counts, eventually

import resilience
from resilience import Rejected, Rule, Timeout, _pool


class Hanging:
    """Work that hangs until it is released, and its callers."""

    def __init__(self, release, callers):
        self.release, self.callers, self.begun = release, callers, []

    def work(self):
        self.begun.append(threading.current_thread())
        self.release.wait()
        return "done"

    def call(self, guard, **options):
        """Begins a call, and returns its future once the guard has seen it."""
        seen = guard.stats().admitted + guard.stats().refused
        future = self.callers.submit(guard.protect(fallback=type, **options)(self.work))
        eventually(lambda: guard.stats().admitted + guard.stats().refused > seen)
        return future

    def wait_for(self, count):
        eventually(lambda: len(self.begun) == count)


@pytest.fixture
def hanging(release):
    with ThreadPoolExecutor(80) as callers:
        yield Hanging(release, callers)
        release.set()


def test_y2_a_timeout_frees_the_caller_and_not_the_seat(guard_with, clock, hanging):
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


def test_a_full_pool_queues_then_refuses_and_late_work_never_begins(guard_with, clock, hanging):
    pool = {"max": 2, "queue": 1, "isolation": "thread"}
    guard = guard_with(bulkhead=pool, timeout={"after": "1s"})
    callers = [hanging.call(guard) for _ in range(4)]
    assert callers.pop().result() is Rejected
    hanging.wait_for(2)
    eventually(lambda: any(pool.queue for pool in list(_pool._pools.values())))
    clock.advance(1)
    assert [caller.result() for caller in callers] == [Timeout] * 3
    assert guard.stats().in_flight == 2
    hanging.release.set()
    eventually(lambda: counts(guard) == {"timed_out": 3, "refused": 1})
    assert len(hanging.begun) == 2


def test_resources_share_a_pool_which_follows_reloads(hanging):
    def resize(threads):
        engine.load(
            [Rule("bulkhead", resources=["a", "b"], max=threads, queue=9, isolation="thread")]
        )

    engine = resilience.Engine()
    a, b = engine.guard("a"), engine.guard("b")
    where = a(threading.current_thread)
    assert where() is where() is threading.current_thread()
    resize(1)
    assert threading.current_thread() not in (where(), where())
    callers = [hanging.call(guard) for guard in (a, b, b)]
    eventually(lambda: any(len(pool.queue) == 2 for pool in list(_pool._pools.values())))
    hanging.wait_for(1)
    resize(3)
    callers.append(hanging.call(a))
    hanging.wait_for(3)
    hanging.release.set()
    assert [caller.result() for caller in callers] == ["done"] * 4
    assert len(set(hanging.begun)) == 3
    resize(1)
    assert len({where() for _ in range(9)}) == 1
    engine.load([])
    assert where() is threading.current_thread()


def test_a_timeout_with_no_pool_has_bounded_threads(guard_with, hanging):
    guard = guard_with(timeout={"after": "1s"})
    for _ in range(_pool.DEFAULT_THREADS):
        hanging.call(guard)
    hanging.wait_for(_pool.DEFAULT_THREADS)
    with pytest.raises(Rejected, match=r"capacity.*64 threads are busy"):
        guard(hanging.work)()
    assert counts(guard) == {"in_flight": 64, "cancelled": 1}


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
        signal.raise_signal(signal.SIGINT)
        release.wait()

    with pytest.raises(KeyboardInterrupt):
        guard(work)()
    assert counts(guard) == {"in_flight": 1}
    release.set()
    eventually(lambda: counts(guard) == {"cancelled": 1})


def test_pooled_work_has_its_callers_context(guard_with):
    inner = guard_with(access={"allow": ["ops"]})
    with resilience.context(origin="ops"):
        assert guard_with(timeout={"after": "1s"})(inner.allow)()


def test_work_that_races_its_deadline_is_counted_once(monkeypatch):
    monkeypatch.setattr(_pool, "IDLE_SECONDS", 0.0005)
    pool = Rule("bulkhead", resource="work", max=3, queue=3, isolation="thread")
    engine = resilience.Engine([pool, Rule("timeout", resource="work", after="1ms")])
    guard = engine.guard("work")
    call = guard.protect(fallback=type)(threading.Event().wait)
    with ThreadPoolExecutor(6) as callers:
        list(callers.map(call, [number % 15 / 10_000 for number in range(1500)]))
    eventually(lambda: not any(key[0] is engine for key in list(_pool._pools)))
    assert counts(guard).keys() <= {"succeeded", "timed_out", "refused"}
    assert sum(counts(guard).values()) == 1500
