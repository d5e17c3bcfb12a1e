"""Protects a coroutine function. It follows `functions`, with cancellation in place of a pool."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import nullcontext
from inspect import isawaitable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from .._abi import QUICK_PERMIT, QUICK_REFUSED
from .._aio import Alarm, sleep
from .._call import NO_DETAILS
from .._context import NO_CHAIN, Scope, current_chain
from .._errors import Rejected, Timeout
from .._hooks import Function
from .._native import begin_like_quick, give_up_quick, succeed_quick
from .._permit import hold
from .generators import follow_async_items, follow_items
from .policy import Policy
from .run import MISSED, Run
from .values import Follower, find_follower

_NO_SCOPE = nullcontext()
# Not those of `deferred`: most awaitables are values once awaited, as pools and clients are.
_value_types: set[type] = set()


def protect_coroutine(policy: Policy, function: Function) -> Function:
    """The wrapper. Its own lines serve the usual call, and leave all others to `run_async`."""
    guard, is_bare = policy.guard, policy.is_bare
    is_direct = policy.is_direct and not policy.has_priority
    plain_chain = NO_CHAIN if is_bare else None

    async def protected(*args: Any, **kwargs: Any) -> Any:
        answer, details = 0, NO_DETAILS
        try:
            if current_chain() is plain_chain:
                for answer in guard._begins:  # noqa: B007
                    break
            elif is_bare and current_chain().deadline is None:
                for answer in guard._chained_begins:  # noqa: B007
                    break
            else:
                details = policy.details(args, kwargs)
                if not is_direct or current_chain().deadline is not None:
                    return await run_async(Run(policy, function, args, kwargs, details))
                answer = guard._ask(begin_like_quick, details)
            if answer > QUICK_PERMIT:
                if answer >= QUICK_REFUSED and policy.fallback is None:
                    raise guard._rejection(answer, details)
                run = Run(policy, function, args, kwargs, details)
                _, answer = hold(run.permit, answer), 0
                return await run_async(run)
            try:
                result = await (function(*args, **kwargs) if kwargs else function(*args))
            except Exception as error:
                run = Run(policy, function, args, kwargs, details)
                _, answer = hold(run.permit, answer), 0
                return await run_async(run, error=error)
            if type(result) not in _value_types and (follow := _follower_of(result)):
                run = Run(policy, function, args, kwargs, details)
                _, answer = hold(run.permit, answer), 0
                return follow(run, result)
            ended, answer = answer, 0
            if ended := succeed_quick(guard._handle, ended):
                guard._ended(ended)
            return result
        except BaseException:
            if 0 < answer < QUICK_REFUSED:
                give_up_quick(guard._handle, answer & QUICK_PERMIT)
            raise

    return protected


async def run_async(
    run: Run, work: Awaitable[object] | None = None, error: Exception | None = None
) -> Any:
    """The rest of a call, whose first attempt may have given `work` to await, or raised `error`."""
    try:
        with run.scope() or _NO_SCOPE:
            result = await _attempt(run, work) if error is None else run.raised(error)
            error = None
            while result is MISSED:
                if (pause_ns := run.retry()) is None:
                    result = run.give_up()
                    return await result if run.falls_back and isawaitable(result) else result
                await sleep(run.policy.guard.engine, pause_ns)
                result = await _attempt(run, None)
            return result
    except BaseException:
        run.abandon()
        raise


async def _attempt(run: Run, work: Awaitable[object] | None) -> object:
    permit, alarm = run.permit, None
    if work is None:
        try:
            await permit._take_turn_async(run.details)
        except (Rejected, Timeout) as cause:
            return run.not_started(cause)
    try:
        if permit._timeout_ns:
            with Alarm(permit) as alarm, Scope(permit._guard.engine, permit._due_ns):
                result = await _work(run, work)
        else:
            with Alarm(permit) as alarm:
                result = await _work(run, work)
    except Exception as error:
        if alarm is not None and alarm.has_rung:
            return run.missed(permit._late_ending(), error)
        return run.raised(error)
    follow = None if type(result) in _value_types else _follower_of(result)
    return run.returned(result) if follow is None else follow(run, result)


def _work(run: Run, work: Any) -> Any:
    if work is None:
        work = run.function(*run.args, **run.kwargs)
    return work if type(work) is CoroutineType or isawaitable(work) else _ready(work)


async def _ready(value: object) -> object:
    return value


def _follow_second_coroutine(run: Run, work: Any) -> Any:
    function = run.function

    async def both(*args: Any, **kwargs: Any) -> Any:
        return await (await function(*args, **kwargs))

    run.function = both
    return run_async(run, work)


_FOLLOWERS: dict[type, Follower] = {
    CoroutineType: _follow_second_coroutine,
    GeneratorType: follow_items,
    AsyncGeneratorType: follow_async_items,
}


def _own_follower(result: object) -> Follower | None:
    return _FOLLOWERS.get(type(result))


def _follower_of(result: object) -> Follower | None:
    """What follows an awaited result."""
    return find_follower(result, _own_follower, _value_types)
