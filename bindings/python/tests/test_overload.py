"""Priorities, as calls and requests give and inherit them."""

import asyncio

import pytest
from support import call_asgi

import resilience
from resilience import Engine, Rule, asgi


def order_of(make_call):
    """The order in which calls that wait for one seat get it, given `make_call(work, priority)`."""
    guard = Engine([Rule("bulkhead", resource="db", max=1, queue=9)]).guard("db")
    served = []

    @guard
    async def query(priority):
        served.append(priority)

    async def main():
        with guard:
            tasks = []
            for priority in ("low", None, "critical", "high"):
                call = make_call(lambda priority=priority: query(priority), priority)
                tasks.append(asyncio.create_task(call))
                for _ in range(5):
                    await asyncio.sleep(0)
        await asyncio.gather(*tasks)

    asyncio.run(main())
    return served


async def in_context(work, priority):
    with resilience.context(priority=priority):
        await work()


async def in_protected_call(work, priority):
    await Engine().guard("outer").protect(priority=lambda: priority)(work)()


async def in_permits_block(work, priority):
    async with Engine().guard("outer").enter(priority=priority):
        await work()


async def in_generator(work, priority):
    @Engine().guard("outer").protect(priority=priority)
    async def items():
        yield await work()

    async for _ in items():
        pass


async def in_request(work, priority):
    async def app(*_):
        await work()

    await call_asgi(asgi.Middleware(app, Engine(), priority=lambda _: priority), "/")


@pytest.mark.parametrize(
    "way", [in_context, in_protected_call, in_permits_block, in_generator, in_request]
)
def test_nested_calls_inherit_a_priority(way):
    assert order_of(way) == ["critical", "high", None, "low"]


def test_a_wrong_priority_is_an_error(guard_with):
    for use in (guard_with().enter, guard_with().allow, guard_with().protect):
        with pytest.raises(ValueError, match=r"a priority is one of \('critical', 'high'"):
            use(priority="urgent")


def test_a_servers_pause_holds_calls_back(guard_with, clock):
    def refuse():
        raise OSError

    def by_permit():
        with guard.enter() as permit:
            permit.push_back(30)

    guard = guard_with(throttle={})
    for call in (by_permit, guard.protect(retry_after=lambda _: 30, fallback=id)(refuse)):
        call()
        with pytest.raises(resilience.Rejected) as raised:
            guard.enter()
        assert (raised.value.reason, round(raised.value.retry_after)) == ("throttle", 30)
        clock.advance(600)
