"""Protects a plain function."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._abi import (
    END_CANCELLED,
    END_NOT_STARTED,
    NEVER,
    QUICK_EVENTS,
    QUICK_PERMIT,
    QUICK_POOL,
    QUICK_REFUSED,
    QUICK_TIMEOUT,
    STILL_RUNNING,
)
from .._call import NO_DETAILS
from .._context import NO_CHAIN, call_in_scope, current_chain
from .._convert import checked
from .._errors import Rejected, Timeout
from .._hooks import Function
from .._native import (
    NO_DEADLINE,
    NO_PAUSE,
    begin_like_quick,
    end_attempt_quick,
    give_up_quick,
    succeed_quick,
    timeout_quick,
)
from .._permit import Permit, hold
from .deferred import Results
from .policy import Policy
from .pool import Task
from .run import MISSED, Run

_NOT_MADE = object()
# The flags of an answer that has a timeout, and needs nothing else.
_ONLY_TIMED = QUICK_TIMEOUT >> 31
_PLAIN_WORK = (
    "a plain function: give its sockets resilience.remaining(), "
    "or let it run on another thread with protect(pooled=True)"
)
_WORK_FOR_LATER = (
    "a query, an iterator or a future that a function returns: "
    "set a timeout in its database or client too"
)


class _Site(Results):
    """All that a wrapper reads. A variable each would cost a rare call as many cache misses."""

    __slots__ = ("function", "guard", "has_run_timed", "last_plain", "plain_chain", "policy")

    def __init__(self, policy: Policy, function: Function) -> None:
        super().__init__(function)
        self.policy, self.function, self.guard = policy, function, policy.guard
        self.plain_chain = NO_CHAIN if policy.is_bare else None
        # Up to this answer, the work needs no scope.
        self.last_plain = 0 if policy.has_priority else QUICK_PERMIT
        # Whether a call under a timeout has given a value, and so has been warned about.
        self.has_run_timed = False


def protect_function(policy: Policy, function: Function) -> Function:
    """The wrapper. Its own lines serve the usual call, and leave all others to `_run`.

    While `answer` holds a permit, it is this frame's to end. Each hand-over zeroes it in a step
    that no signal can split: see `keeping_answer`.
    """
    site = _Site(policy, function)

    def protected(*args: Any, **kwargs: Any) -> Any:
        guard, function = site.guard, site.function
        answer, details, due_ns = 0, NO_DETAILS, NEVER
        try:
            if (chain := current_chain()) is site.plain_chain:
                for answer in guard._begins:  # noqa: B007
                    break
            elif site.plain_chain is not None and chain.deadline is None:
                for answer in guard._chained_begins:  # noqa: B007
                    break
            else:
                details = site.policy.details(args, kwargs)
                try:
                    answer = guard._ask(begin_like_quick, details) if site.policy.is_direct else 0
                except Timeout:
                    answer = 0
                if not answer:
                    return _run(Run(site.policy, function, args, kwargs, details), site)
            if (needs_scope := answer > site.last_plain) and answer > QUICK_PERMIT:
                if answer >= QUICK_REFUSED and site.policy.fallback is None and site.is_plain:
                    raise guard._rejection(answer, details)
                if answer >> 31 != _ONLY_TIMED or not (site.has_run_timed and site.is_plain):
                    run = Run(site.policy, function, args, kwargs, details)
                    _, answer = hold(run.permit, answer), 0
                    return _run(run, site)
                answer &= QUICK_PERMIT
                timeout_ns = checked(timeout_quick(guard._handle, answer))
                due_ns = guard.engine._now_ns() + timeout_ns
            try:
                if needs_scope:
                    result = call_in_scope(guard.engine, due_ns, details[4], function, args, kwargs)
                else:
                    # Passing keywords on copies them, even if there are none.
                    result = function(*args, **kwargs) if kwargs else function(*args)
            except Exception as error:
                if not site.policy.has_plain_errors or chain.deadline is not None:
                    run = Run(site.policy, function, args, kwargs, details)
                    _, answer = hold(run.permit, answer), 0
                    return _run(run, site, _raised(run, error))
                facts = site.policy.ending_of(error)
                ended, answer = answer, 0
                ended = end_attempt_quick(guard._handle, ended, facts, 1, NO_PAUSE, NO_DEADLINE)
                if ended >= QUICK_EVENTS:
                    guard._ended(ended)
                raise
            if type(result) in site.value_types:
                ended, answer = answer, 0
                if ended := succeed_quick(guard._handle, ended):
                    guard._ended(ended)
                return result
            run = Run(site.policy, function, args, kwargs, details)
            _, answer = hold(run.permit, answer), 0
            if due_ns != NEVER:
                run.permit._timeout_ns, run.permit._due_ns = timeout_ns, due_ns
            return _run(run, site, result)
        except BaseException:
            if 0 < answer < QUICK_REFUSED:
                give_up_quick(guard._handle, answer & QUICK_PERMIT)
            raise

    return protected


def _raised(run: Run, error: Exception) -> object:
    try:
        return run.raised(error)
    except BaseException:
        run.abandon()
        raise


def _run(run: Run, site: _Site, first: object = _NOT_MADE) -> Any:
    """The rest of a call. `first` is what its first attempt gave, if that has been made."""
    try:
        scope = run.scope()
        return (
            _attempts(run, site, first) if scope is None else scope.run(_attempts, run, site, first)
        )
    except BaseException:
        run.abandon()
        raise


def _attempts(run: Run, site: _Site, result: object) -> Any:
    if result is _NOT_MADE and not site.is_plain and (later := site.stand_in(run)):
        return later
    while True:
        if result is _NOT_MADE:
            result = _attempt(run, site)
        if result is not MISSED:
            if follow := site.follower_of(result):
                return follow(run, result)
            if run.returned(result) is not MISSED:
                return result
        if (pause_ns := run.retry()) is None:
            return site.give_up(run)
        run.policy.guard.engine._sleep(pause_ns)
        result = _NOT_MADE


def _attempt(run: Run, site: _Site) -> object:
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
        site.has_run_timed = True
        is_for_later = result is not MISSED and site.follower_of(result)
        site.guard._warn_of_idle_timeout(_WORK_FOR_LATER if is_for_later else _PLAIN_WORK)
    return result


def _work(run: Run, permit: Permit) -> object:
    if not permit._timeout_ns:
        return run.function(*run.args, **run.kwargs)
    engine = permit._guard.engine
    return call_in_scope(engine, permit._due_ns, 0, run.function, run.args, run.kwargs)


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
        return run.not_started(permit._guard._too_late())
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
