"""The decorator. Each test runs on a plain function and on a coroutine function."""

import asyncio
import contextlib
import functools
import gc
import inspect
import weakref
from datetime import timedelta

import pytest
from support import counts, eventually

import resilience
from resilience import BadResult, Engine, Rejected, Rule, Timeout
from resilience._context import NO_CHAIN, current_chain

RETRY = {"attempts": 3, "backoff": "1s", "jitter": False}


@pytest.fixture(params=["def", "async def"])
def protect(request):
    """Protects `work` as one kind of function, and gives a plain function that calls it."""

    def as_function(guard, work, **options):
        return guard.protect(**options)(work)

    def as_coroutine(guard, work, **options):
        @guard.protect(**options)
        async def protected(*args, **kwargs):
            await asyncio.sleep(0)
            return work(*args, **kwargs)

        return lambda *args, **kwargs: asyncio.run(protected(*args, **kwargs))

    return as_function if request.param == "def" else as_coroutine


def give(result):
    if isinstance(result, BaseException):
        raise result
    return result


def in_turn(*results):
    """Work that returns or raises each of `results`."""
    pending = iter(results)
    return lambda: give(next(pending))


def test_outcomes(protect, guard_with):
    guard = guard_with()
    call = protect(guard, give, fail_on=(OSError, LookupError), ignore=KeyError)
    assert call(42) == call(result=42) == 42
    for error in (OSError(), IndexError(), KeyError(), ValueError(), SystemExit()):
        with pytest.raises(type(error)) as raised:
            call(error)
        assert raised.value is error
    assert counts(guard) == {"succeeded": 2, "failed": 2, "cancelled": 3}


def test_errors_can_be_told_apart_by_a_function(protect, guard_with):
    guard = guard_with(retry=RETRY)
    options = {
        "ignore": lambda error: error.errno == 404,
        "fail_on": lambda error: error.errno >= 400,
        "retry_on": lambda error: error.errno == 503,
        "fallback": lambda cause: cause.errno,
    }
    assert protect(guard, in_turn(OSError(503, ""), OSError(500, "")), **options)() == 500
    for number in (404, 302):
        with pytest.raises(OSError):
            protect(guard, give, **options)(OSError(number, ""))
    with pytest.raises(AttributeError):
        protect(guard, give, **options)(KeyError())
    assert counts(guard) == {"failed": 3, "cancelled": 2}


def test_an_inner_refusal_is_no_failure_however_it_is_wrapped(protect, guard_with):
    guard, refusal = guard_with(retry=RETRY), Rejected("inner", "limit", None, None, None)
    wrapped = OSError()
    wrapped.__cause__ = refusal
    call = protect(guard, give, retry_on=Exception, fallback=lambda cause: cause)
    for error in (refusal, wrapped, ExceptionGroup("", [refusal, wrapped])):
        assert call(error) is error
    assert counts(guard) == {"cancelled": 3}
    protect(guard, give, fallback=id)(ExceptionGroup("", [refusal, OSError()]))
    assert guard.stats().failed == 1


@pytest.mark.parametrize("name", ["is_failure", "key", "cost", "origin"])
def test_a_hook_that_gives_its_answer_later_is_an_error(protect, guard_with, name):
    guard = guard_with()
    with pytest.raises(TypeError, match=name):
        protect(guard, give, **{name: lambda _: (each for each in ())})(1)
    assert counts(guard).keys() <= {"cancelled"}


def test_the_fallback_gets_the_cause(protect, guard_with):
    guard = guard_with(breaker={"consecutive_errors": 2})
    call = protect(guard, give, fallback=lambda cause: cause, ignore=KeyError)
    with pytest.raises(KeyError):
        call(KeyError())
    errors = [OSError(), OSError()]
    assert [call(error) for error in errors] == errors
    assert call(42).reason == "breaker"
    assert guard.stats().fallbacks == 3
    with pytest.raises(Rejected):
        protect(guard, give)(42)
    echo = protect(guard, max, fallback=lambda _, *a, **k: (a, k), fallback_takes_arguments=True)
    assert echo(1, key=2) == ((1,), {"key": 2})
    with pytest.raises(ZeroDivisionError):
        protect(guard, give, fallback=lambda cause: 1 / 0)(42)


def test_a_result_can_be_a_failure(protect, guard_with):
    guard = guard_with(retry=RETRY)
    options = {"is_failure": lambda status: status >= 500}
    assert protect(guard, give, **options)(503) == 503
    assert protect(guard, give, **options, fallback=lambda cause: -cause.result)(503) == -503
    assert protect(guard, in_turn(503, 200), **options, retry_on=BadResult)() == 200
    with pytest.raises(TypeError):
        protect(guard, give, **options, fallback=repr)(None)
    assert counts(guard) == {"succeeded": 1, "failed": 3, "cancelled": 1}


def test_key_origin_and_cost_come_from_the_arguments(protect, guard_with):
    guard = guard_with(limit={"rate": "3/min", "per": "key"}, access={"deny": ["bot"]})
    call = protect(
        guard,
        lambda user, size, app="web": "pass",
        key=lambda user, *_, **__: user,
        cost=lambda _, size, **__: size,
        origin=lambda *_, app="web": app,
        fallback=lambda cause: cause.reason,
    )
    verdicts = [call("ann", 2), call("ann", 2), call("bob", 2), call("ann", 1, app="bot")]
    assert verdicts == ["pass", "limit", "pass", "access"]


def test_only_named_errors_are_retried_and_only_by_a_rule(protect, guard_with, clock):
    guard = guard_with(retry=RETRY)
    work = in_turn(ConnectionError(), ConnectionError(), 42)
    assert protect(guard, work, retry_on=ConnectionError)() == 42
    assert (clock.now, guard.stats().retries) == (3, 2)
    last = ConnectionError()
    work = in_turn(ConnectionError(), ConnectionError(), last, 42)
    assert protect(guard, work, retry_on=ConnectionError, fallback=lambda cause: cause)() is last
    for retried, options in [
        (guard, {}),
        (guard, {"retry_on": KeyError}),
        (guard, {"retry_on": OSError, "ignore": ConnectionError}),
        (guard_with(), {"retry_on": OSError}),
    ]:
        with pytest.raises(ConnectionError):
            protect(retried, in_turn(ConnectionError(), 42), **options)()


def test_each_attempt_is_admitted_and_a_refusal_is_not_retried(protect, guard_with):
    guard = guard_with(retry=RETRY | {"attempts": 9}, limit={"rate": "2/h"})
    last = OSError()
    with pytest.raises(Rejected) as raised:
        protect(guard, in_turn(OSError(), last), retry_on=Exception)()
    assert raised.value.__cause__ is last
    assert counts(guard) == {"failed": 2, "refused": 1}


def test_hours_of_backoff_run_at_once_and_never_overflow(protect, guard_with, clock):
    retry = {"attempts": 1025, "backoff": "2s", "max_backoff": "30s", "jitter": False}
    guard = guard_with(retry=retry)
    with pytest.raises(OSError):
        protect(guard, give, retry_on=OSError)(OSError())
    assert clock.now == 2 + 4 + 8 + 16 + 30 * 1020
    guard = guard_with(retry=retry | {"attempts": 2**32 - 1})
    assert {guard.retry(attempts) for attempts in (5, 64, 65, 1025, 2**32 - 2)} == {30}


@pytest.mark.parametrize(
    ("asked", "pause"), [(7, 7), (None, 1), (-1, 1), (float("nan"), 1), (float("inf"), 0)]
)
def test_a_server_may_lengthen_the_pause(protect, guard_with, clock, asked, pause):
    options = {"retry_on": OSError, "retry_after": lambda error: asked, "fallback": lambda _: 0}
    result = protect(guard_with(retry=RETRY), in_turn(OSError(), 42), **options)()
    assert (clock.now, result) == (pause, 42 if pause else 0)


def test_retries_in_a_full_outage_stay_within_the_budget(protect, guard_with, clock):
    guard = guard_with(retry={"attempts": 3, "backoff": "1ms", "budget": 0.2, "min_retries": 0})
    call = protect(guard, lambda: give(OSError()), retry_on=OSError, fallback=type)
    for _ in range(500):
        call()
        clock.advance(0.01)
    assert 590 <= guard.stats().admitted <= 600


def test_nothing_is_begun_that_would_pass_the_deadline(protect, guard_with, clock):
    guard = guard_with(retry=RETRY)
    with pytest.raises(OSError):
        protect(guard, give, retry_on=OSError, within=2.5)(OSError())
    assert (clock.now, counts(guard)) == (1, {"failed": 2})

    paced = guard_with(limit={"rate": "1/s", "max_wait": "1min"})
    call = protect(paced, resilience.remaining, fallback=type)
    with paced.engine.deadline(1.5), paced.engine.deadline(60):
        assert [call(), call(), call()] == [1.5, 0.5, Rejected]
        clock.advance(0.5)
        assert call() is Timeout
    assert call() is None


def test_later_calls_have_the_timeout_and_the_priority_of_the_first(protect, guard_with, clock):
    guard = guard_with(timeout={"after": "1s"})

    def work(seconds):
        clock.advance(seconds)
        return resilience.remaining(), current_chain().priority

    call = protect(guard, work, priority="low")
    assert [call(seconds) for seconds in (0.25, 0.25, 0.5, 2)] == [
        (left, 4) for left in (0.75, 0.75, 0.5, 0)
    ]
    assert counts(guard) == {"succeeded": 3, "timed_out": 1} and current_chain() is NO_CHAIN


def test_an_error_at_the_callers_deadline_is_no_failure(protect, guard_with, clock):
    guard = guard_with()
    call = protect(guard, lambda: clock.advance(1) or give(OSError()))
    with guard.engine.deadline(1):
        with pytest.raises(OSError):
            call()
        with pytest.raises(Timeout):
            call()
    assert counts(guard) == {"cancelled": 1}


def test_work_that_comes_after_many_values_is_still_cancelled_at_its_timeout(guard_with, clock):
    guard = guard_with(timeout={"after": "1s"})
    call = guard(lambda make: make())
    assert [call(int) for _ in range(3)] == [0] * 3
    late = call(lambda: clock.advance(1) or asyncio.Event().wait())
    with pytest.raises(resilience.Timeout):
        asyncio.run(late)
    assert counts(guard) == {"succeeded": 3, "timed_out": 1}


def test_the_work_is_told_its_time(protect, guard_with):
    guard = guard_with(timeout={"after": "2s"})
    assert protect(guard, resilience.remaining)() == 2
    assert protect(guard, resilience.remaining, within=1)() == 1


@pytest.mark.parametrize("rules", [{}, {"timeout": {"after": "1h"}}])
def test_a_failure_leaves_no_cycle(guard_with, rules):
    class Large:
        pass

    def work(_):
        raise OSError

    call = guard_with(retry=RETRY, **rules).protect(retry_on=OSError)(work)
    argument = Large()
    alive = weakref.ref(argument)
    gc.disable()
    try:
        with contextlib.suppress(OSError):
            call(argument)
        del argument
        eventually(lambda: alive() is None)
    finally:
        gc.enable()


def test_every_kind_of_callable_keeps_its_kind(guard_with):
    guard = guard_with()

    class Client:
        @guard
        def method(self, value):
            """Words."""
            return self, value

        @guard
        @classmethod
        def made(cls):
            return cls

        async def __call__(self):
            await asyncio.sleep(0)
            raise OSError

    client = Client()
    assert client.method(1) == (client, 1) and client.made() is Client
    assert (Client.method.__doc__, str(inspect.signature(client.method))) == ("Words.", "(value)")
    for function in (client, functools.partial(Client.__call__, client)):
        assert inspect.iscoroutinefunction(guard(function))
        with pytest.raises(OSError):
            asyncio.run(guard(function)())
    assert counts(guard) == {"succeeded": 2, "failed": 2}


@pytest.mark.parametrize(
    ("options", "function", "words"),
    [
        ({"retry_on": [OSError]}, give, "retry_on must be an exception class"),
        ({"ignore": OSError()}, give, "ignore must be an exception class"),
        ({"key": "user"}, give, "key must be a function"),
        ({"fail_on": int}, give, "fail_on must be an exception class"),
        ({"is_failure": asyncio.sleep}, give, "is_failure must be a plain function"),
        ({"retry_on": functools.partial(asyncio.sleep)}, give, "retry_on must be a plain"),
        ({"key": lambda: (yield)}, give, "key must be a plain function"),
        ({"fallback": 0}, give, "fallback must be a function"),
        ({"fallback": asyncio.sleep}, give, "async fallback needs an async function"),
        ({"retry_on": OSError}, lambda: (yield), "generator"),
        ({}, "name", "only a function"),
    ],
)
def test_misuse_is_found_when_decorating(guard_with, options, function, words):
    with pytest.raises(TypeError, match=words):
        guard_with().protect(**options)(function)


@pytest.mark.parametrize("name", ["ignore", "fail_on", "retry_on", "retry_after"])
def test_a_hook_that_trips_over_an_error_hides_no_failure(protect, guard_with, name):
    guard = guard_with()
    with pytest.raises(AttributeError, match="status"):
        protect(guard, give, **{name: lambda error: error.status})(ConnectionError())
    assert counts(guard) == {"failed": 1}


@pytest.mark.parametrize(("asked", "pause"), [("7", 7), (timedelta(seconds=7), 7), ("soon", 1)])
def test_retry_after_may_give_a_header_or_a_timedelta(protect, guard_with, clock, asked, pause):
    guard = guard_with(retry={"attempts": 2, "backoff": "1s", "jitter": False})
    with pytest.raises(ConnectionError):
        protect(guard, give, retry_on=OSError, retry_after=lambda _: asked)(ConnectionError())
    assert (clock.now, counts(guard)) == (pause, {"failed": 2})


def test_a_function_that_calls_its_own_guard_does_not_keep_the_breaker_open(guard_with, clock):
    guard = guard_with(breaker={"consecutive_errors": 1, "open_for": "1s"})
    outer = guard(guard(lambda: 7))
    guard.enter().fail()
    clock.advance(1)
    with pytest.raises(Rejected, match="breaker"):
        outer()
    assert outer() == 7


@pytest.mark.parametrize(("is_same", "state"), [(True, "closed"), (False, "half_open")])
def test_only_a_probes_own_breaker_lets_it_pass_from_another_thread(is_same, state, clock):
    rule = Rule("breaker", pattern=".*", consecutive_errors=1, open_for="1s")
    outer, other = map(Engine([rule], clock=clock).guard, "ab")
    outer.enter().fail()
    clock.advance(1)
    other.enter().fail()

    @outer
    async def work():
        if not is_same:
            # Another task's refusal, which is this thread's last.
            assert not outer.allow()
        await asyncio.to_thread((outer if is_same else other)(int))

    with pytest.raises(Rejected, match="breaker"):
        asyncio.run(work())
    assert outer.stats().breaker == state
