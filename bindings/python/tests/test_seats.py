"""Waiting for a bulkhead's seat."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import counts, run_python

from resilience import Engine, Rejected, Rule


def guard_of(shared=None, **bulkhead):
    return Engine([Rule("bulkhead", resource="work", **bulkhead)], shared).guard("work")


class Gauge:
    """Counts the calls that run at once, over forked processes."""

    def __init__(self):
        self.figures = multiprocessing.Array("i", 3)

    def __enter__(self):
        with self.figures.get_lock():
            now, most, total = self.figures
            self.figures[:] = now + 1, max(most, now + 1), total + 1

    def __exit__(self, *_):
        with self.figures.get_lock():
            self.figures[0] -= 1


def in_threads(guard, gauge):
    def work():
        with gauge:
            time.sleep(0.01)

    def block():
        with guard:
            work()

    with ThreadPoolExecutor(6) as threads:
        for done in [threads.submit(call) for call in (guard(work), block) * 3]:
            done.result()


def in_tasks(guard, gauge):
    async def work():
        with gauge:
            await asyncio.sleep(0.01)

    async def block():
        async with guard:
            await work()

    async def main():
        await asyncio.gather(*(call() for call in (guard(work), block) * 3))

    asyncio.run(main())


@pytest.mark.parametrize("isolation", [None, "thread"])
def test_max_is_the_most_that_run_over_processes_threads_and_tasks(tmp_path, isolation):
    guard = guard_of(tmp_path / "segment", max=2, queue=30, isolation=isolation)
    gauge, fork = Gauge(), multiprocessing.get_context("fork")
    workers = [fork.Process(target=way, args=(guard, gauge)) for way in (in_threads, in_tasks) * 2]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert list(gauge.figures) == [0, 2, 24] and counts(guard) == {"succeeded": 24}


def test_a_wait_ends_at_max_wait_or_the_deadline_and_enter_never_waits():
    for settings, within in [({"max_wait": "20ms"}, None), ({"max_wait": "1h"}, 0.2)]:
        guard = guard_of(max=1, **settings)
        protect = guard.protect(fallback=lambda cause: cause.reason, within=within)
        with guard:
            assert protect(int)() == asyncio.run(protect(asyncio.sleep)(0)) == "bulkhead"
            with pytest.raises(Rejected):
                guard.enter()
        assert counts(guard) == {"succeeded": 1, "refused": 3}


def test_a_cancelled_waiter_loses_its_place_and_any_seat():
    guard = guard_of(max=1, queue=1)
    call = guard(asyncio.sleep)

    async def main():
        for is_seat_freed_first in (False, True):
            held = guard.enter()
            waiter = asyncio.create_task(call(0))
            await asyncio.sleep(0)
            if is_seat_freed_first:
                held.succeed()
            waiter.cancel()
            await asyncio.wait([waiter])
            held = None
            assert await call(0, "done") == "done"

    asyncio.run(main())
    assert guard.stats().in_flight == 0


def test_time_in_the_queue_is_no_part_of_the_timeout(guard_with, clock):
    guard = guard_with(bulkhead={"max": 1, "queue": 9}, timeout={"after": "450ms"})

    @guard
    async def work():
        await asyncio.sleep(0)
        clock.advance(0.4)

    async def main():
        await asyncio.gather(*(work() for _ in range(9)))

    asyncio.run(main())
    assert counts(guard) == {"succeeded": 9}


def test_tasks_wait_where_there_is_no_descriptor_to_watch(monkeypatch):
    monkeypatch.setattr("resilience._native.notifier_fd", lambda _: -1)
    guard, gauge = guard_of(max=1, queue=9), Gauge()
    in_tasks(guard, gauge)
    assert list(gauge.figures) == [0, 1, 6]


NO_DESCRIPTOR = "import resilience; resilience._native.notifier_fd = lambda _: -1"


@pytest.mark.parametrize("setup", ["", NO_DESCRIPTOR], ids=["descriptor", "thread"])
def test_greenlets_wait_and_use_pools_when_gevent_patches_after_the_import(setup):
    program = """
import resilience
rule = resilience.Rule("bulkhead", resource="work", max=2, queue=30, isolation="thread")
guard, running, most = resilience.Engine([rule]).guard("work"), [], []

@guard
def work():
    running.append(1)
    most.append(len(running))
    time.sleep(0.005)
    running.pop()

import gevent.monkey
gevent.monkey.patch_all()
import time
gevent.joinall([gevent.spawn(work) for _ in range(30)], raise_error=True)
print(max(most), guard.stats().succeeded)
"""
    assert run_python("-c", setup + program) == "2 30\n"
