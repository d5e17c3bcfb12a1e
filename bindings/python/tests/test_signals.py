"""An exception from a signal handler, at any moment, leaks nothing and is never lost."""

import asyncio
import gc
import random
import signal
from contextlib import suppress

import pytest
from support import eventually, handling

from resilience import Engine, Rule
from resilience._context import NO_CHAIN, current_chain

SIGNALS = 400
TIMEOUT = Rule("timeout", resource="work", after="1h")

# A time limit by SIGALRM would share the timer.
pytestmark = pytest.mark.timeout(method="thread")


class Late(Exception):
    pass


def fail():
    raise OSError


def in_block(guard):
    with guard:
        pass


def in_keyed_block(guard):
    with guard.enter(key="ann"):
        pass


def pushed_back(guard):
    with guard.enter() as permit:
        permit.push_back()


def failing(guard):
    protected = guard(fail)

    def call():
        with suppress(OSError):
            protected()

    return call


def awaited(guard):
    protected = guard(asyncio.sleep)

    def call():
        for _ in protected(0).__await__():
            pass

    return call


WAYS = {
    "decorator": lambda guard: guard(int),
    "keyed": lambda guard: guard.protect(key=str, cost=lambda: 2)(int),
    "failing": failing,
    "fallback": lambda guard: guard.protect(fallback=id, ignore=Late)(fail),
    "deadline": lambda guard: guard.protect(within=60)(int),
    "timeout": lambda guard: guard.engine.load([TIMEOUT], "later") or guard(int),
    "priority": lambda guard: guard.protect(priority="low")(int),
    "pooled": lambda guard: guard.protect(pooled=True)(int),
    "coroutine": awaited,
    "block": lambda guard: lambda: in_block(guard),
    "permit": lambda guard: lambda: in_keyed_block(guard),
    "pushed back": lambda guard: lambda: pushed_back(guard),
    "dropped": lambda guard: guard.enter,
    "new guard": lambda guard: lambda: in_block(guard.engine.guard("work")),
}


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("way", WAYS)
def test_no_seat_is_leaked_and_no_call_is_ended_twice(way, request):
    guard = Engine([Rule("bulkhead", resource="work", max=1000)]).guard("work")
    held, call, chance, raised = guard.enter(), WAYS[way](guard), random.Random(1), []
    call()

    def interrupt(*_):
        raised.append(1)
        raise Late

    # Python drops an exception that is raised in a finaliser, such as an earlier test's loop's.
    gc.disable()
    request.addfinalizer(gc.enable)
    with handling(signal.SIGALRM, interrupt):
        for _ in range(SIGNALS):
            raised.clear()
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 2e-4))
                while not raised:
                    call()
            except Late:
                continue
            pytest.fail("the handler's exception was swallowed")
    eventually(lambda: guard.stats().in_flight == 1)
    held.succeed()
    stats = guard.stats()
    assert stats.admitted == stats.succeeded + stats.failed + stats.cancelled + stats.timed_out
    assert current_chain() is NO_CHAIN
