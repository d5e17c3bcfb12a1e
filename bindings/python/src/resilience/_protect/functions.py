"""Protects a plain function."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._abi import (
    END_CANCELLED,
    END_NOT_STARTED,
    QUICK_EVENTS,
    QUICK_PERMIT,
    QUICK_POOL,
    QUICK_REFUSED,
    STILL_RUNNING,
)
from .._call import NO_DETAILS
from .._context import NO_CHAIN, Scope, current_chain
from .._errors import Rejected, Timeout
from .._hooks import Function
from .._native import NO_DEADLINE, NO_PAUSE, begin_like_quick, end_attempt_quick, succeed_quick
from .._permit import Permit, hold
from .deferred import Results
from .policy import Policy
from .pool import Task
from .run import MISSED, Run

_NOT_MADE = object()


def protect_function(policy: Policy, function: Function) -> Function:
    """The wrapper. Its own lines serve the usual call, and leave all others to `_run`.

    While `answer` holds a permit, it is this frame's to end. Each hand-over zeroes it in a step
    that no signal can split: see `keeping_answer`.
    """
    guard, results = policy.guard, Results(function)
    is_bare = policy.is_direct and not policy.has_details
    plain_chain = NO_CHAIN if is_bare else None

    def protected(*args: Any, **kwargs: Any) -> Any:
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
                if not policy.is_direct or current_chain().deadline is not None:
                    return _run(Run(policy, function, args, kwargs, details), results)
                answer = guard._ask(begin_like_quick, details)
            if answer > QUICK_PERMIT:
                if answer >= QUICK_REFUSED and policy.fallback is None and results.is_plain:
                    raise guard._rejection(answer, details)
                result = _NOT_MADE
            else:
                try:
                    # Passing keywords on copies them, even if there are none.
                    result = function(*args, **kwargs) if kwargs else function(*args)
                except Exception as error:
                    if not policy.has_plain_errors:
                        run = Run(policy, function, args, kwargs, details)
                        _, answer = hold(run.permit, answer), 0
                        return _run(run, results, _raised(run, error))
                    facts = policy.ending_of(error)
                    ended, answer = answer, 0
                    ended = end_attempt_quick(guard._handle, ended, facts, 1, NO_PAUSE, NO_DEADLINE)
                    if ended >= QUICK_EVENTS:
                        guard._ended(ended)
                    raise
                if type(result) in results.value_types:
                    ended, answer = answer, 0
                    if ended := succeed_quick(guard._handle, ended):
                        guard._ended(ended)
                    return result
            run = Run(policy, function, args, kwargs, details)
            _, answer = hold(run.permit, answer), 0
            return _run(run, results, result)
        except BaseException:
            if 0 < answer < QUICK_REFUSED:
                guard._give_up(answer & QUICK_PERMIT)
            raise

    return protected


def _raised(run: Run, error: Exception) -> object:
    try:
        return run.raised(error)
    except BaseException:
        run.abandon()
        raise


def _run(run: Run, results: Results, first: object = _NOT_MADE) -> Any:
    """The rest of a call. `first` is what its first attempt gave, if that has been made."""
    try:
        scope = run.scope()
        return (
            _attempts(run, results, first)
            if scope is None
            else scope.run(_attempts, run, results, first)
        )
    except BaseException:
        run.abandon()
        raise


def _attempts(run: Run, results: Results, result: object) -> Any:
    if result is _NOT_MADE and not results.is_plain and (later := results.stand_in(run)):
        return later
    while True:
        if result is _NOT_MADE:
            result = _attempt(run)
        if result is not MISSED:
            if follow := results.follower_of(result):
                return follow(run, result)
            if run.returned(result) is not MISSED:
                return result
        if (pause_ns := run.retry()) is None:
            return results.give_up(run)
        run.policy.guard.engine._sleep(pause_ns)
        result = _NOT_MADE


def _attempt(run: Run) -> object:
    """What the work returned, with the permit still held, or `MISSED`."""
    permit = run.permit
    try:
        permit._take_turn(run.details)
    except (Rejected, Timeout) as cause:
        return run.not_started(cause)
    if run.policy.pooled or permit._answer & QUICK_POOL:
        return _attempt_in_pool(run)
    try:
        result = _work(run, permit)
    except Exception as error:
        result = run.raised(error)
    if permit._timeout_ns and (result is MISSED or not hasattr(result, "__await__")):
        permit._warn_of_idle_timeout(
            "a plain function: give its sockets resilience.remaining(), "
            "or let it run on another thread with protect(pooled=True)"
        )
    return result


def _work(run: Run, permit: Permit) -> object:
    if not permit._timeout_ns:
        return run.function(*run.args, **run.kwargs)
    scope = Scope(permit._guard.engine, permit._rule_remaining_ns())
    return scope.run(run.function, *run.args, **run.kwargs)


def _attempt_in_pool(run: Run) -> object:
    permit = run.permit
    task = Task(permit, partial(_work, run, permit))
    try:
        task.start()
        is_done = task.wait()
    except BaseException as error:
        if task.take_work() is None:
            _leave(run, task, END_CANCELLED, None)
        elif isinstance(error, Rejected):
            return run.not_started(error)
        else:
            permit._report(END_NOT_STARTED)
        raise
    if is_done:
        try:
            return task.result()
        except Exception as error:
            return run.raised(error)
    if task.take_work() is not None:
        return run.not_started(permit._guard._timeout())
    return _leave(run, task, permit._late_ending(), permit._guard._timeout())


def _leave(run: Run, task: Task, ending: int, cause: Timeout | None) -> object:
    """Counts the attempt now, and leaves its seat to the work."""
    try:
        if cause is None:
            return run.permit._report(ending | STILL_RUNNING)
        return run.missed(ending | STILL_RUNNING, cause)
    finally:
        run.permit = Permit(run.policy.guard)
        task.let_go()
