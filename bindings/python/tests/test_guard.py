"""Permits, refusals, contexts and `with` blocks."""

import contextvars
import gc
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from support import counts

import resilience
from resilience import Engine, Rejected, Rule


def test_a_long_retry_time_is_written_in_whole_seconds(guard_with):
    guard = guard_with(limit={"rate": "1/day"})
    guard.enter().succeed()
    with pytest.raises(Rejected, match=r"retry after 86400 s$"):
        guard.enter()


def test_a_refusal_tells_all(guard_with, clock):
    guard = guard_with(limit={"rate": "1/min", "burst": 1, "name": "slow", "message": "请稍候"})
    guard.enter().succeed()
    clock.advance(15)
    with pytest.raises(Rejected) as raised:
        guard.enter()
    rejected = pickle.loads(pickle.dumps(raised.value))
    assert (rejected.resource, rejected.reason, rejected.retry_after) == ("work", "limit", 45)
    assert (rejected.rule, rejected.message) == ("slow", "请稍候")
    assert str(rejected) == "'work' was refused by rule 'slow' (limit): 请稍候; retry after 45 s"
    with pytest.raises(Rejected) as raised:
        guard.enter(cost=2)
    assert raised.value.retry_after is None
    cause = "; the limit is zero, or the call costs more than it can ever admit"
    assert str(raised.value).endswith(cause)


def test_a_refusal_has_the_words_of_the_rules_in_force():
    engine = Engine()
    guard = engine.guard("work")
    for number in range(100):
        engine.load([Rule("limit", resource="work", rate="0/s", message=str(number))])
        with pytest.raises(Rejected) as raised:
            guard.enter()
        assert raised.value.message == str(number)


def test_a_second_end_is_an_error_with_no_effect(guard_with):
    guard = guard_with(bulkhead={"max": 2})
    first = guard.enter()
    first.succeed()
    held = [guard.enter()]
    with pytest.raises(resilience.StalePermit):
        first.fail()
    first.time_out()
    held.append(guard.enter())
    assert not guard.allow()
    assert counts(guard) == {"succeeded": 1, "in_flight": 2, "refused": 1}


def test_an_end_that_can_race_with_a_time_out_takes_the_checked_exit(guard_with, monkeypatch):
    """With no GIL to keep the two apart, the quick exit would leak the seat."""
    guard = guard_with(bulkhead={"max": 1})
    permit = guard.enter()
    permit.time_out()
    permit.time_out()
    monkeypatch.delattr("resilience._permit.exit_quick")
    permit.succeed()
    assert counts(guard) == {"timed_out": 1}


def test_a_dropped_permit_is_cancelled(guard_with):
    guard = guard_with(bulkhead={"max": 1})
    guard.enter()
    assert counts(guard) == {"cancelled": 1}


def test_threads_never_get_more_than_the_limit(guard_with):
    guard = guard_with(limit={"rate": "100/s"})
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(lambda _: guard.allow(), range(2000))) == 100


def test_enter_never_sleeps_and_a_block_does(guard_with, clock):
    guard = guard_with(limit={"rate": "10/s", "max_wait": "1s"})
    assert [guard.enter().wait for _ in range(3)] == [0, 0.1, 0.2]
    assert not guard.allow() and clock.now == 0
    with guard:
        assert clock.now == 0.3
    with guard.enter():
        assert clock.now == 0.4


def test_keys_go_by_position_and_by_value(guard_with):
    guard = guard_with(limit={"rate": "1/min", "per": "key", "key_index": 1})
    assert guard.allow(key=("a", 2))
    assert not guard.allow(key=(None, "2")) and not guard.allow(key=("b", b"2"))
    assert guard.allow(key=("a", "2\0")) and guard.allow(key=("a", "\ud800"))
    assert all(guard.allow(key=key) for key in ("a", "a", ("a",), ("a", None), ()))


def test_a_uuid_is_the_same_key_as_its_text(guard_with):
    guard, user = guard_with(limit={"rate": "1/min", "per": "key"}), uuid.UUID(int=7)
    assert guard.allow(key=user) and guard.allow(key=uuid.UUID(int=8))
    assert not guard.allow(key=str(user)) and not guard.allow(key=(user,))


def test_origin_and_entrance_follow_the_context(guard_with):
    guard = guard_with(limit={"rate": "0/s", "entrance": "shop"}, access={"deny": ["batch"]})
    reason = guard.protect(fallback=lambda cause: cause.reason)(lambda: None)
    with resilience.context(origin="batch"):
        assert reason() == "access" and not guard.allow(key=1)
        assert guard.allow(origin="web")
        with resilience.context(origin="web", entrance="shop"):
            assert reason() == "limit"
            with resilience.context(origin="app"):
                assert reason() == "limit"
        assert contextvars.Context().run(reason) is None
    assert reason() is None


def test_system_rules_apply_to_inbound_calls():
    guard = Engine([Rule("system", max_in_flight=0)]).guard("work")
    assert guard.allow() and not guard.allow(inbound=True)


def test_blocks_nest_and_each_has_its_own_outcome(guard_with):
    guard = guard_with()
    with guard:
        with pytest.raises(OSError), guard, guard:
            assert counts(guard) == {"in_flight": 3}
            raise OSError
        with pytest.raises(KeyboardInterrupt), guard:
            raise KeyboardInterrupt
        with guard as permit:
            permit.fail()
    assert counts(guard) == {"succeeded": 1, "failed": 3, "cancelled": 1}


def test_a_block_gets_its_deadline_and_an_overrun_is_a_timeout(guard_with, clock):
    guard = guard_with(timeout={"after": "1s"})
    with guard as permit:
        clock.advance(0.25)
        assert (permit.timeout, permit.remaining) == (1, 0.75)
        clock.advance(1)
        assert permit.remaining == 0
    assert counts(guard) == {"timed_out": 1}


def test_a_block_in_a_generator_keeps_its_permit_wherever_it_is_resumed(guard_with):
    guard = guard_with(bulkhead={"max": 1, "per": "origin"})

    def rows():
        with guard:
            yield

    first, second = rows(), rows()
    for origin, generator in (("first", first), ("second", second)):
        with resilience.context(origin=origin):
            next(generator)
    contextvars.Context().run(list, first)
    assert guard.allow("first") and not guard.allow("second")


def test_an_exit_stack_ends_its_own_blocks(guard_with):
    guard = guard_with(bulkhead={"max": 1, "per": "origin"})
    with resilience.context(origin="outer"), guard:
        with ExitStack() as stack:
            for origin in ("a", "b"):
                with resilience.context(origin=origin):
                    stack.enter_context(guard)
        assert [guard.allow(origin) for origin in ("a", "b", "outer")] == [True, True, False]
    with pytest.raises(RuntimeError, match="not entered here"):
        guard.__exit__(None, None, None)


def test_a_block_may_be_entered_and_left_by_hand(guard_with):
    guard = guard_with()
    assert hasattr(guard, "__exit__")
    guard.__enter__()
    with guard:
        assert counts(guard) == {"in_flight": 2}
    guard.__exit__(OSError, OSError(), None)
    assert counts(guard) == {"succeeded": 1, "failed": 1}


def test_a_permit_that_is_collected_with_its_guard_frees_its_seat(guard_with):
    guard = guard_with()
    cycle = [guard.engine.guard("work").enter()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert counts(guard) == {"cancelled": 1}


@pytest.mark.usefixtures("quick_switches")
def test_threads_in_one_context_keep_their_own_keys(guard_with):
    guard = guard_with(limit={"rate": "1/min", "per": "key"})

    def admitted(context, thread):
        keys = (f"{thread}-{'é' * (number % 9)}-{number}" for number in range(2000))
        return sum(context.run(guard.allow, key=key) for key in keys)

    with resilience.context(entrance="shop"), ThreadPoolExecutor(4) as threads:
        contexts = [contextvars.copy_context() for _ in range(4)]
        assert list(threads.map(admitted, contexts, range(4))) == [2000] * 4
    assert not guard.allow(key="0-é-1") and not guard.allow(key="3--0")


@pytest.mark.parametrize("seconds", [0.001, 0.3, 7, 86_400, 86_400 * 365])
def test_retry_times_of_every_size_are_never_early(guard_with, seconds):
    guard = guard_with(limit={"rate": f"1/{seconds}s", "burst": 1})
    assert guard.allow()
    for _ in range(2):
        with pytest.raises(Rejected) as raised:
            guard.enter()
        assert seconds <= raised.value.retry_after <= seconds * 1.00001
