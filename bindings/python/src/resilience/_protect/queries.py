"""Makes protected calls of the queries that a call has left for later."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from copy import copy
from functools import partial, wraps
from typing import Any, Self

from .._abi import NEUTRAL, SUCCESS
from .._errors import Rejected, Timeout
from .._hooks import Function
from .generators import async_items, iterate
from .policy import Policy
from .run import MISSED, Run
from .sql import SqlWatch
from .steps import Steps

_RUNNING: ContextVar[tuple[object, ...]] = ContextVar("resilience.queries", default=())
"""The resources of the queries under way. One query may make another, as a prefetch does."""


class _Query(Run):
    """One that runs no SQL has learnt nothing of the database, and so is neutral."""

    __slots__ = ("sql",)
    sql: SqlWatch

    def returned(self, result: object) -> object:
        if self.sql.has_seen_sql:
            return super().returned(result)
        self.finish()
        return result

    def finish(self) -> None:
        self.permit._end(SUCCESS if self.sql.has_seen_sql else NEUTRAL)


class Queries:
    """The queries of one call. They stay on their caller's thread, which owns the transaction."""

    def __init__(self, run: Run) -> None:
        self.resource = run.policy.guard.engine, run.policy.guard.resource
        self._policy, self._args, self._kwargs = run.policy, run.args, run.kwargs
        self._details = run.details
        self._is_paid_for = True
        # The fallback and `is_failure` know only the function's own result.
        self._bare = copy(run.policy)
        self._bare.fallback = self._bare.is_failure = None

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _next_run(self, policy: Policy, work: Callable[[], Any], sql: SqlWatch) -> Run:
        run = _Query(policy, lambda *_, **__: work(), self._args, self._kwargs, self._details)
        run.sql = sql
        # The call itself has paid the rate limits for the first query.
        if self._is_paid_for:
            self._is_paid_for = False
            origin, key, _, inbound, priority = self._details
            run.details = origin, key, 0, inbound, priority
        return run

    def call(
        self, work: Callable[[], Any], sql: SqlWatch, *, is_result: bool, may_retry: bool
    ) -> Any:
        """One query. `is_result` says that it gives what the function itself returned."""
        if self.resource in (running := _RUNNING.get()):
            return work()
        run = self._next_run(self._policy if is_result else self._bare, lambda: sql.call(work), sql)
        run.may_retry &= may_retry
        try:
            scope = run.scope()
            arguments = run, (*running, self.resource)
            return scope.run(self._attempts, *arguments) if scope else self._attempts(*arguments)
        finally:
            run.abandon()

    def _attempts(self, run: Run, running: tuple[object, ...]) -> Any:
        while (result := _attempt(run, running)) is MISSED:
            if (pause_ns := run.retry()) is None:
                return run.give_up()
            run.details = self._details
            run.policy.guard.engine._sleep(pause_ns)
        return result

    def items(self, items: Iterator[Any], sql: SqlWatch) -> Iterator[Any]:
        """A query that lasts from its first row to its last."""
        run = self._next_run(self._bare, lambda: items, sql)
        return iterate(run, None, Steps(run))

    def async_items(self, items: AsyncIterator[Any], sql: SqlWatch) -> Any:
        """Like `items`."""
        return async_items(lambda: Steps(self._next_run(self._bare, lambda: items, sql)))()


def layers_of(query: Any) -> tuple[Queries, ...]:
    """The calls that have returned it or what it came from, the outermost first."""
    return getattr(query, "_resilience_layers", ())


def add_layer(run: Run, query: Any) -> tuple[Queries, ...]:
    """Ends a call that has only built a query, and so has learnt nothing of the database."""
    run.permit._end(NEUTRAL)
    queries = Queries(run)
    # One seat is enough for a query that has passed through several functions of one resource.
    return queries, *(each for each in layers_of(query) if each.resource != queries.resource)


def call_in_layers(
    query: Any, work: Function, sql: SqlWatch, *, is_result: bool, may_retry: bool
) -> Any:
    """`Queries.call`, under each of a query's guards."""
    outermost, *inner = layers_of(query)
    for layer in reversed(inner):
        work = partial(layer.call, work, sql, is_result=False, may_retry=may_retry)
    return outermost.call(work, sql, is_result=is_result, may_retry=may_retry)


def overrides(base: type, handlers: dict[Function, str]) -> dict[str, object]:
    """The members of a subclass, whose named methods go to their handlers if it has guards."""
    members: dict[str, object] = {"_resilience_base": base}
    for handle, names in handlers.items():
        for name in names.split():
            if hasattr(base, name):
                members[name] = _override(getattr(base, name), handle)
    return members


def _override(method: Function, handle: Function) -> Function:
    # `wraps` keeps `alters_data`, without which a Django template could call `delete`.
    @wraps(method)
    def override(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if layers_of(self):
            return handle(method, self, *args, **kwargs)
        return method(self, *args, **kwargs)

    return override


def _attempt(run: Run, running: tuple[object, ...]) -> object:
    try:
        run.permit._take_turn(run.details)
    except (Rejected, Timeout) as cause:
        return run.not_started(cause)
    token = _RUNNING.set(running)
    try:
        result = run.function()
    except Exception as error:
        return run.raised(error)
    finally:
        _RUNNING.reset(token)
    return run.returned(result)
