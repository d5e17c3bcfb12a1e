"""Guards the queries of a Django `QuerySet`, which run only when its caller asks for rows.

The caller gets a copy, of a subclass. That runs each query on a copy of the original class, so
Django's calls to its own methods do not count again, and a failed attempt leaves nothing behind.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Iterable
from functools import cache, partial
from typing import Any

from .._hooks import Function
from .queries import Queries, add_layer, call_in_layers, layers_of, overrides
from .run import Run
from .sql import SqlWatch

_MODULE = "django.db.models.query"


def is_queryset(result: object) -> bool:
    """Whether it is one, evaluated or not."""
    # Nobody has one before Django's models have been imported.
    module = sys.modules.get(_MODULE)
    return isinstance(result, (getattr(module, "QuerySet", ()), getattr(module, "RawQuerySet", ())))


def is_unevaluated(queryset: Any) -> bool:
    """Whether its rows have yet to be fetched."""
    return queryset._result_cache is None


def follow_queryset(run: Run, work: Any) -> Any:
    """Guards the queries of one that a call has returned."""
    return _copy(work, add_layer(run, work), is_result=True)


def _copy(queryset: Any, layers: tuple[Queries, ...], is_result: bool = False) -> Any:
    """The same QuerySet under other guards. Django's own clone would end a sticky filter."""
    # Reading this applies any deferred filter, which each copy would otherwise apply again.
    _ = queryset.query
    kind: type = getattr(queryset, "_resilience_base", type(queryset))
    made: Any = object.__new__(_guarded_class(kind) if layers else kind)
    vars(made).update(_own_state(queryset))
    if layers:
        made._resilience_layers, made._resilience_is_result = layers, is_result
    return made


def _own_state(queryset: Any) -> dict[str, Any]:
    return {name: it for name, it in vars(queryset).items() if not name.startswith("_resilience_")}


def _query(queryset: Any, work: Function, may_retry: bool, is_result: bool = False) -> Any:
    """Gives `work` a plain copy of the QuerySet, under each of its guards."""
    call = partial(_on_plain_copy, work, queryset)
    return call_in_layers(queryset, call, SqlWatch(), is_result=is_result, may_retry=may_retry)


def _on_plain_copy(work: Function, queryset: Any) -> Any:
    return work(_copy(queryset, ()))


def _needs_no_query(queryset: Any) -> bool:
    return not is_unevaluated(queryset) or _is_none(queryset)


def _is_none(queryset: Any) -> bool:
    return isinstance(queryset, sys.modules[_MODULE].EmptyQuerySet)


def _fetched(queryset: Any) -> Any:
    queryset._fetch_all()
    return queryset


def _fetch(method: Function, self: Any) -> None:
    if _needs_no_query(self):
        method(self)
        return
    rows = _query(self, _fetched, True, self._resilience_is_result)
    if isinstance(rows, Awaitable):
        # Django runs a query where no event loop does, and depends on asgiref itself.
        rows = sys.modules["asgiref.sync"].async_to_sync(_awaited)(rows)
    if not isinstance(rows, Iterable):
        raise TypeError(f"the fallback for a QuerySet must give rows, not {rows!r}")
    self._result_cache, self._prefetch_done = list(rows), True


async def _awaited(result: Awaitable[object]) -> object:
    return await result


def _read(method: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _is_none(self):
        return method(self, *args, **kwargs)
    return _query(self, lambda plain: method(plain, *args, **kwargs), True)


def _read_unless_fetched(method: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    read = method if _needs_no_query(self) else partial(_read, method)
    return read(self, *args, **kwargs)


def _write(method: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    def work(plain: Any) -> Any:
        result = method(plain, *args, **kwargs)
        vars(self).update(vars(plain))
        return result

    # `retry_on` vouches for the function's query, and not for what its caller writes.
    return _query(self, work, False)


def _stream(follow: Function, method: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    plain, sql = _copy(self, ()), SqlWatch()
    sql.follow(plain)
    items = method(plain, *args, **kwargs)
    for layer in () if _is_none(self) else reversed(layers_of(self)):
        items = follow(layer, items, sql)
    return items


def _derive(method: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    made = method(self, *args, **kwargs)
    return made if not is_queryset(made) or layers_of(made) else _copy(made, layers_of(self))


def _reflected(name: str) -> Function:
    """The operator of `plain | guarded`. Python tries it first, since ours is the subclass."""

    def combine(self: Any, left: Any) -> Any:
        if not is_queryset(left) or not hasattr(left, name):
            return NotImplemented
        return _derive(getattr(left, name), self)

    return combine


def _reduce(_: Function, self: Any, protocol: int) -> Any:
    """It is pickled as a plain QuerySet, with the rows that Django would fetch for that."""
    if isinstance(self, sys.modules[_MODULE].QuerySet):
        self._fetch_all()
    # From protocol 2 on, pickle insists that the class stays the same.
    return _copy(self, ()).__reduce_ex__(1)


# Every other method that makes a query, such as `get` or `acount`, does so through one of these.
_HANDLERS: dict[Function, str] = {
    _fetch: "_fetch_all",
    _read: "aggregate explain",
    _read_unless_fetched: "count exists",
    _write: "create bulk_create get_or_create update bulk_update update_or_create delete",
    partial(_stream, Queries.items): "iterator",
    partial(_stream, Queries.async_items): "aiterator",
    _derive: "_clone raw using __or__ __xor__",
    _reduce: "__reduce_ex__",
}


@cache
def _guarded_class(base: type) -> type:
    members = overrides(base, _HANDLERS)
    if hasattr(base, "__or__"):
        members |= {f"__r{name}__": _reflected(f"__{name}__") for name in ("and", "or", "xor")}
    return type(base.__name__, (base,), members)
