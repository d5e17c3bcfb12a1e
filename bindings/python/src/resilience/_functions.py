"""Protects a plain function."""

from __future__ import annotations

from typing import Any

from . import _pool
from ._abi import FAILURE, NEUTRAL, QUICK_REFUSED
from ._context import NO_CHAIN, Within, current_chain
from ._errors import Rejected, Timeout
from ._native import enter_quick, succeed_quick
from ._permit import Permit
from ._policy import Args, Function, Kwargs, Miss, Policy


def protect_function(policy: Policy, function: Function) -> Function:
    """The wrapper. Its own lines serve the usual call, and leave all others to `_run`."""
    guard = policy.guard
    plain_chain = NO_CHAIN if policy.is_direct and not policy.reads_arguments else None

    def protected(*args: Any, **kwargs: Any) -> Any:
        if current_chain() is plain_chain:
            answer = enter_quick(guard._handle)
        elif policy.is_direct and current_chain().deadline is None:
            answer = policy.ask(args, kwargs)
        elif policy.within_ns is None:
            return _run(policy, function, args, kwargs, None)
        else:
            with Within(guard.engine, policy.within_ns):
                return _run(policy, function, args, kwargs, None)
        if answer > guard._plain_max:
            if answer >= QUICK_REFUSED and policy.fallback is None:
                raise guard._rejection(answer)
            return _run(policy, function, args, kwargs, answer)
        try:
            # Passing keywords on copies them, even if there are none.
            result = function(*args, **kwargs) if kwargs else function(*args)
        except BaseException as error:
            outcome = policy.outcome_of(error)
            guard._end(answer, outcome)
            if not (policy.recovers and outcome == FAILURE and isinstance(error, Exception)):
                raise
            return _recover(policy, function, args, kwargs, Miss(error))
        if answer := succeed_quick(guard._handle, answer):
            guard._ended(answer)
        return result

    return protected


def _run(policy: Policy, function: Function, args: Args, kwargs: Kwargs, answer: int | None) -> Any:
    result = _attempt(policy, function, args, kwargs, answer)
    return _recover(policy, function, args, kwargs, result) if type(result) is Miss else result


def _recover(policy: Policy, function: Function, args: Args, kwargs: Kwargs, miss: Miss) -> Any:
    attempts = 1
    while (pause_ns := policy.pause_ns_after(miss.cause, attempts)) is not None:
        miss.take()
        policy.guard.engine._sleep(pause_ns)
        result = _attempt(policy, function, args, kwargs, None)
        if type(result) is not Miss:
            return result
        miss, attempts = result, attempts + 1
    return policy.give_up(miss, args, kwargs)


def _attempt(
    policy: Policy, function: Function, args: Args, kwargs: Kwargs, answer: int | None
) -> object:
    """The result of one attempt, or a `Miss`. `answer` is its admission, if it has been asked."""
    guard = policy.guard
    try:
        permit = Permit(guard, policy.ask(args, kwargs) if answer is None else answer).__enter__()
    except (Rejected, Timeout) as cause:
        return Miss(cause)
    try:
        advice = guard._advice or guard._read_advice()
        task = None
        if permit._timeout_ns or advice.pool_threads:
            task = _pool.submit(permit, advice, function, args, kwargs)
    except Rejected as cause:
        permit._end(NEUTRAL)
        return Miss(cause)
    if task is not None and not task.wait():
        return Miss(guard._timeout())
    try:
        result = function(*args, **kwargs) if task is None else task.result()
    except BaseException as error:
        miss = policy.raised(permit, error)
        if miss is None:
            raise
        return miss
    return policy.returned(permit, result)
