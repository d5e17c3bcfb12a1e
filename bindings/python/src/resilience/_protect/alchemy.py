"""Guards the queries of SQLAlchemy's legacy `Query`, in the way that `querysets` does Django's.

`do_orm_execute` would not do: it returns before the rows are fetched, and a dynamic relationship
drops the execution options that would mark its queries.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from inspect import iscoroutinefunction
from typing import Any

from .._hooks import Function, is_kind
from .queries import Queries, add_layer, call_in_layers, layers_of, overrides
from .run import Run
from .sql import SqlWatch


class _Watch(SqlWatch):
    """A session answers some queries itself, such as a `get` of an object that it holds."""

    def __init__(self, query: Any) -> None:
        super().__init__()
        self._query = query

    def call(self, work: Function) -> Any:
        # The relationship of an object that is in no session is a list in memory.
        if (session := self._query.session) is None:
            return work()
        # A `scoped_session` would pass the listener on to every thread's session.
        session = session() if callable(session) else session

        def note(_: object) -> None:
            self.has_seen_sql = True

        # A session belongs to one thread, so nobody else is calling its listeners.
        event = sys.modules["sqlalchemy.event"]
        event.listen(session, "do_orm_execute", note)
        try:
            return work()
        finally:
            event.remove(session, "do_orm_execute", note)


def is_query(result: object) -> bool:
    """Whether it is one, of SQLAlchemy 1.4 or later. A mock that only claims the class is not."""
    kind: Any = getattr(sys.modules.get("sqlalchemy.orm.query"), "Query", None)
    return hasattr(kind, "load_options") and issubclass(type(result), kind)


def follow_query(run: Run, work: Any) -> Any:
    """Guards the queries of one that a call has returned."""
    # Nothing could await an async fallback when the rows are fetched.
    is_result = not is_kind(iscoroutinefunction, run.policy.fallback)
    return _copy(work, add_layer(run, work), is_result)


def _copy(query: Any, layers: tuple[Queries, ...] = (), is_result: bool = False) -> Any:
    kind: type = getattr(query, "_resilience_base", type(query))
    made: Any = object.__new__(_guarded_class(kind) if layers else kind)
    vars(made).update(vars(query))
    if layers:
        made._resilience_layers, made._resilience_is_result = layers, is_result
    return made


def _query(query: Any, work: Function, is_result: bool = False) -> Any:
    # An error may have ended the caller's transaction, and a retry would then miss its writes.
    return call_in_layers(query, work, _Watch(_copy(query)), is_result=is_result, may_retry=False)


def _execute(method: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    errors = sys.modules["sqlalchemy.exc"]

    def work() -> tuple[Any, Exception | None]:
        try:
            return method(_copy(self), *args, **kwargs), None
        except (errors.NoResultFound, errors.MultipleResultsFound, IndexError) as error:
            # The database has answered, if not with the row that the caller hoped for.
            return None, error

    result, error = _query(self, work)
    try:
        if error is not None:
            raise error
        return result
    finally:
        # Its traceback holds this frame: a cycle, which would keep the session alive.
        del error


def _all(method: Function, self: Any) -> Any:
    plain, rows = _copy(self), []

    def work() -> Any:
        rows.append(method(plain))
        # `is_failure` expects what the function returned.
        return plain

    result = _query(self, work, self._resilience_is_result)
    if not isinstance(result, Iterable):
        raise TypeError(f"the fallback for a Query must give rows, not {result!r}")
    return rows[0] if result is plain else list(result)


def _iterate(method: Function, self: Any) -> Iterator[Any]:
    if self.load_options._yield_per or self.get_execution_options().get("yield_per"):
        items, sql = method(_copy(self)), SqlWatch()
        sql.has_seen_sql = True
        for layer in reversed(layers_of(self)):
            items = layer.items(items, sql)
        yield from items
    else:
        # SQLAlchemy fetches every row before it gives the first, so the loop needs no seat.
        yield from _all(list, self)


def _derive(method: Function, self: Any, /, *args: Any) -> Any:
    return _copy(method(self, *args), layers_of(self))


def _reduce(_: Function, self: Any, protocol: int) -> Any:
    # From protocol 2 on, pickle insists that the class stays the same.
    return _copy(self).__reduce_ex__(1)


# Every other method that makes a query, such as Flask's `paginate`, does so through one of these.
_HANDLERS: dict[Function, str] = {
    _all: "all",
    _iterate: "__iter__",
    _execute: "first one one_or_none scalar value count get __getitem__ update delete",
    _derive: "_generate",
    _reduce: "__reduce_ex__",
}


@cache
def _guarded_class(base: type) -> type:
    # Slots, since SQLAlchemy copies a Query's `__dict__` into statements, which it caches.
    slots = {"__slots__": ("_resilience_layers", "_resilience_is_result")}
    own = slots | {"__copy__": lambda query: _copy(query, layers_of(query))}
    return type(base.__name__, (base,), overrides(base, _HANDLERS) | own)
