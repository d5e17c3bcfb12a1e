"""Tells the results that are values from those that are work for later."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from .alchemy import follow_query, is_query
from .querysets import follow_queryset, is_queryset, is_unevaluated
from .run import Run

Follower: TypeAlias = Callable[[Run, Any], Any]
"""Takes a call and its work, or None if it has yet to be admitted, and gives the result."""

# A program may make classes without end, as mocks do.
_MAX_VALUE_TYPES = 1024


def find_follower(
    result: object, own_follower: Callable[[object], Follower | None], value_types: set[type]
) -> Follower | None:
    """What follows a result: the caller's own choice, or else that of a lazy query.

    If nothing ever will, its type joins `value_types`, which spares the next one this look.
    """
    if follower := own_follower(result):
        return follower
    if is_query(result):
        return follow_query
    if is_queryset(result):
        # Even if this one is a value, the next may be unevaluated.
        return follow_queryset if is_unevaluated(result) else None
    if len(value_types) >= _MAX_VALUE_TYPES:
        value_types.clear()
    value_types.add(type(result))
    return None
