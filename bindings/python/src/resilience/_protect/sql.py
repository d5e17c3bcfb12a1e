"""Tells whether Django ran SQL for a query. It answers some itself, such as `filter(id__in=[])`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from .._hooks import Function


class SqlWatch:
    """Notes the SQL that this thread runs during a `call`."""

    def __init__(self) -> None:
        self.has_seen_sql = False

    def __call__(self, execute: Function, *arguments: Any) -> Any:
        """One of a connection's `execute_wrappers`."""
        self.has_seen_sql = True
        return execute(*arguments)

    def call(self, work: Function) -> Any:
        """Watches every database, since a router may choose another each time that it is asked."""
        lists = [each.execute_wrappers for each in sys.modules["django.db"].connections.all()]
        for wrappers in lists:
            wrappers.append(self)
        try:
            return work()
        finally:
            # Ours may not be the last, since a handler of `connection_created` can add one.
            for wrappers in lists:
                wrappers.remove(self)

    def follow(self, queryset: Any) -> None:
        """Watches the fetch of a QuerySet's first row, on whichever thread makes it."""
        plain: Any = getattr(queryset, "_iterable_class", None)
        if plain is None:
            # A RawQuerySet always runs its SQL.
            self.has_seen_sql = True
            return

        def watched(iterable: Any) -> Iterator[Any]:
            rows = self.call(lambda: plain.__iter__(iterable))
            yield from self.call(lambda: list(islice(rows, 1)))
            yield from rows

        queryset._iterable_class = type(plain.__name__, (plain,), {"__iter__": watched})
