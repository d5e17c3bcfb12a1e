"""Protects a coroutine function. It follows `_functions`, with cancellation in place of a pool."""

from __future__ import annotations

from inspect import isawaitable
from typing import Any

from ._abi import FAILURE, NEVER, QUICK_PERMIT, QUICK_REFUSED
from ._aio import Alarm, sleep, take_turn
from ._context import NO_CHAIN, Within, current_chain
from ._errors import Rejected, Timeout
from ._native import enter_quick, succeed_quick
from ._permit import Permit
from ._policy import Args, Function, Kwargs, Miss, Policy


def protect_coroutine(policy: Policy, function: Function) -> Function:
    """The wrapper. Its own lines serve the usual call, and leave all others to `_run`."""
    guard = policy.guard
    plain_chain = NO_CHAIN if policy.is_direct and not policy.reads_arguments else None

    async def protected(*args: Any, **kwargs: Any) -> Any:
        if current_chain() is plain_chain:
            answer = enter_quick(guard._handle)
        elif policy.is_direct and current_chain().deadline is None:
            answer = policy.ask(args, kwargs)
        elif policy.within_ns is None:
            return await _run(policy, function, args, kwargs, None)
        else:
            with Within(guard.engine, policy.within_ns):
                return await _run(policy, function, args, kwargs, None)
        if answer > QUICK_PERMIT:
            if answer >= QUICK_REFUSED and policy.fallback is None:
                raise guard._rejection(answer)
            return await _run(policy, function, args, kwargs, answer)
        try:
            result = await (function(*args, **kwargs) if kwargs else function(*args))
        except BaseException as error:
            outcome = policy.outcome_of(error)
            guard._end(answer, outcome)
            if not (policy.recovers and outcome == FAILURE and isinstance(error, Exception)):
                raise
            return await _recover(policy, function, args, kwargs, Miss(error))
        if answer := succeed_quick(guard._handle, answer):
            guard._ended(answer)
        return result

    return protected


async def _run(
    policy: Policy, function: Function, args: Args, kwargs: Kwargs, answer: int | None
) -> Any:
    result = await _attempt(policy, function, args, kwargs, answer)
    if type(result) is Miss:
        return await _recover(policy, function, args, kwargs, result)
    return result


async def _recover(
    policy: Policy, function: Function, args: Args, kwargs: Kwargs, miss: Miss
) -> Any:
    attempts = 1
    while (pause_ns := policy.pause_ns_after(miss.cause, attempts)) is not None:
        miss.take()
        await sleep(policy.guard.engine, pause_ns)
        result = await _attempt(policy, function, args, kwargs, None)
        if type(result) is not Miss:
            return result
        miss, attempts = result, attempts + 1
    result = policy.give_up(miss, args, kwargs)
    return await result if policy.fallback is not None and isawaitable(result) else result


async def _attempt(
    policy: Policy, function: Function, args: Args, kwargs: Kwargs, answer: int | None
) -> object:
    try:
        permit = Permit(policy.guard, policy.ask(args, kwargs) if answer is None else answer)
    except (Rejected, Timeout) as cause:
        return Miss(cause)
    await take_turn(permit)
    alarm = None
    try:
        if (left_ns := permit._remaining_ns()) == NEVER:
            result = await function(*args, **kwargs)
        else:
            async with Alarm(permit) as alarm:
                with Within(policy.guard.engine, left_ns):
                    result = await function(*args, **kwargs)
    except BaseException as error:
        if alarm is not None and alarm.has_rung and isinstance(error, Timeout):
            return Miss(error)
        miss = policy.raised(permit, error)
        if miss is None:
            raise
        return miss
    return policy.returned(permit, result)
